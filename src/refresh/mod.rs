//! Materialized views: tables that are filled from a query, wholly or one partition at a time.
//!
//! A refresh stages its rows and then commits like any other writer, so readers never wait for it
//! and one that fails leaves the old rows.

mod chosen;
mod log;
mod marks;
mod rebuild;

use std::sync::Arc;
use std::time::Instant;

use crate::catalog::object::Marks;
use crate::catalog::{Catalog, Key, Kind, Object, Role, View};
use crate::session::{Scope, plan_rows};
use crate::statement::{Creation, Refresh, RefreshMode};
use crate::store::{Layout, Table};
use crate::{Result, Rows, Session};
use log::Event;
use rebuild::{Materialized, Rebuild};

impl RefreshMode {
    fn name(&self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Where(_) => "where",
            Self::Prune => "prune",
            Self::Using(_) => "prune using",
        }
    }
}

fn materialized(catalog: &Catalog, key: &Key) -> Option<Materialized> {
    let Some(Object::Table(table, Role::Materialized(view, marks))) = catalog.get(key) else { return None };
    Some(Materialized {
        key: key.clone(),
        view: Arc::clone(view),
        table: Table::clone(table),
        marks: Marks::clone(marks),
    })
}

impl Session {
    /// A new view, with its first rows.
    pub(crate) async fn materialize(
        &self,
        scope: &Scope<'_>,
        key: &Key,
        view: Arc<View>,
        how: &Creation,
    ) -> Result<Object> {
        let (partition_by, order_by, zone) =
            (how.partition_by.clone(), how.order_by.clone(), scope.settings.time_zone.clone());
        let table = Table::new(Layout::new(&Default::default(), partition_by, order_by, zone)?);
        let empty = Materialized { key: key.clone(), view, table, marks: Marks::default() };
        let rebuild = Rebuild::plan(self, scope, empty, &RefreshMode::Complete).await?;
        Ok(rebuild.run().await?.0.into_object())
    }

    pub(crate) async fn refresh(&self, scope: &Scope<'_>, refresh: Refresh) -> Result<Rows> {
        let key = scope.catalog.key(&refresh.path)?;
        scope.catalog.expect(&key, Kind::MaterializedView)?;
        let followers = if refresh.cascade { scope.catalog.dependents(&key) } else { Vec::new() };
        let after =
            if matches!(refresh.mode, RefreshMode::Complete) { RefreshMode::Complete } else { RefreshMode::Prune };
        let steps = std::iter::once((key, refresh.mode)).chain(followers.into_iter().map(|key| (key, after.clone())));
        let mut steps: Vec<_> =
            steps.filter_map(|(key, mode)| Some((materialized(&scope.catalog, &key)?, mode))).collect();
        if refresh.explain {
            let (first, mode) = steps.remove(0);
            let mut lines = Rebuild::plan(self, scope, first, &mode).await?.explain().await?;
            lines.extend(
                steps
                    .iter()
                    .map(|(view, mode)| format!("Then refresh {} ({}), in the same commit", view.key, mode.name())),
            );
            return plan_rows(&lines);
        }
        let mut log = log::Pending::new(self);
        let outcome = self.refresh_all(scope, steps, &mut log.events).await;
        log.write(outcome.as_ref().err()).await;
        outcome.map(Rows::changed)
    }

    /// Returns the rows that the first view was given.
    async fn refresh_all(
        &self,
        scope: &Scope<'_>,
        steps: Vec<(Materialized, RefreshMode)>,
        events: &mut Vec<Event>,
    ) -> Result<usize> {
        let mut changed = scope.clone();
        for (view, mode) in steps {
            let (key, started) = (view.key.clone(), Instant::now());
            let spelling = scope.catalog.entry(&key).map_or("", |entry| &entry.spelling);
            events.push(Event::new(&key.schema, spelling, mode.name()));
            let (view, report) = Rebuild::plan(self, &changed, view, &mode).await?.run().await?;
            self.handles.meter.note(|done| done.notes.extend(report.note.iter().map(|note| format!("{key}: {note}"))));
            if report.is_change {
                changed.catalog.update(&key, view.into_object());
            }
            events.last_mut().into_iter().for_each(|event| event.done = Some((report.clone(), started.elapsed())));
        }
        self.commit(&scope.catalog, changed.catalog).await?;
        Ok(events.first().and_then(|event| event.done.as_ref()).map_or(0, |(report, _)| report.rows))
    }
}
