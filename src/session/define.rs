//! The statements that make, rename and remove sources, schemas, tables and views.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use farjoin_connector::{Name, Secret};
use futures::future::OptionFuture;
use itertools::Itertools;

use super::fit::{Fit, Rounding};
use super::select::Prepared;
use super::{Scope, Session};
use crate::catalog::source::Source;
use crate::catalog::{Catalog, DEFAULT_SCHEMA, Key, Kind, Object, Place, View};
use crate::statement::Parameters;
use crate::statement::{Alteration, Existing, NewColumn, NewTable, NewView, Options, Path, QueryText, declared_type};
use crate::store::{Layout, Table};
use crate::{Error, Result, Rows};

fn spelling(path: &[Name]) -> &str {
    path.last().map_or("", |name| &name.text)
}

impl Session {
    pub(super) async fn attach_at(
        &self,
        scope: &Scope<'_>,
        name: &str,
        address: &Secret,
        options: &Options,
        existing: Existing,
    ) -> Result<()> {
        let at = |options| Source::at(name, address, options, &self.database.0.prompt);
        let source = at(options)?;
        match scope.catalog.source(name) {
            // The password that was left out when it was remembered is taken again.
            Ok(known)
                if existing == Existing::Keep
                    && crate::Script::holds_secret(&format!("attach {}", address.expose())) =>
            {
                if known.stored_address != source.stored_address {
                    return Ok(());
                }
                self.add_source(at(&known.options.given)?, Existing::Replace).await
            }
            _ => self.add_source(source, existing).await,
        }
    }

    /// Connects once, so that a wrong address fails here and not in some later query.
    pub(super) async fn add_source(&self, source: Source, existing: Existing) -> Result<()> {
        let (key, source) = (Key::top(&source.name), Arc::new(source));
        if !self.catalog()?.admits(&key, Kind::Source, existing)? {
            return Ok(());
        }
        self.handles.meter.enter(format!("connecting to {}", source.name));
        source.pool.get(Arc::new(drop)).await.map_err(|error| source.failure(error))?;
        source.pool.settled().await;
        self.change(|catalog| {
            if catalog.admits(&key, Kind::Source, existing)? {
                catalog.put(key.clone(), &source.name, Object::Source(Arc::clone(&source)));
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn create_schema(&self, name: &Name, existing: Existing) -> Result<()> {
        self.change(|catalog| {
            if catalog.admits(&Key::top(&name.text), Kind::Schema, existing)? {
                catalog.put(Key::top(&name.text), &name.text, Object::Schema);
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn create_table(&self, scope: &Scope<'_>, new: NewTable) -> Result<Rows> {
        let NewTable { mut creation, columns, like, query } = new;
        let zone = &scope.settings.time_zone;
        let field =
            |column: &NewColumn| Ok(Field::new(&column.name, declared_type(&column.data_type, zone)?, column.nullable));
        let mut declared: Fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?.into();
        if let Some(like) = like {
            let key = scope.catalog.key(&like)?;
            let model = scope
                .catalog
                .get(&key)
                .and_then(Object::table)
                .ok_or_else(|| scope.catalog.missing(Kind::Table, &key))?;
            declared = model.schema().fields().clone();
            if creation.partition_by.is_empty() && creation.order_by.is_empty() {
                (creation.partition_by, creation.order_by) =
                    (model.layout.partition_by.clone(), model.layout.order_by.clone());
            }
        }
        if let Place::Remote(source, name) = scope.catalog.locate(&creation.path)? {
            if creation.temp || !creation.partition_by.is_empty() || !creation.order_by.is_empty() {
                return Err(Error::invalid("TEMP, PARTITION BY and ORDER BY are for local tables"));
            }
            let at = self.destination(source, name)?;
            let Some(replaced) = self.admits_remote(&at, creation.existing).await? else { return Ok(Rows::none()) };
            let prepared = self.bind_any(scope, query).await?;
            let columns = match &prepared {
                Some(prepared) if declared.is_empty() => (prepared.schema()?.fields().clone(), Rounding::Refused),
                _ => (declared, Rounding::Allowed),
            };
            return self.create_remote(&at, columns, prepared, replaced).await.map(Rows::changed);
        }
        let key = scope.catalog.new_key(&creation.path, creation.temp)?;
        if !scope.catalog.admits(&key, Kind::Table, creation.existing)? {
            return Ok(Rows::none());
        }
        let (has_query, prepared) = (query.is_some(), self.bind_any(scope, query).await?);
        let state =
            prepared.as_ref().map_or_else(|| self.state(&scope.settings), |prepared| Ok(prepared.state.clone()))?;
        let rows = OptionFuture::from(prepared.map(Prepared::rows)).await.transpose()?;
        let found = rows.as_ref().filter(|_| declared.is_empty()).map(Rows::schema);
        let fields = found.as_ref().map_or(&declared, |found| found.fields());
        let mut table = Table::new(Layout::new(fields, creation.partition_by, creation.order_by, Arc::clone(zone))?);
        let loader = self.loader(&table, &state)?;
        if let Some(rows) = rows {
            let fit = Fit::whole(&rows.schema(), Arc::clone(table.schema()), Arc::clone(zone))?;
            table.append(self.fill(&key, &loader, rows, |batch| fit.apply(&batch)).await?);
        }
        let (count, mut changed) = (has_query.then(|| table.rows()), scope.catalog.clone());
        changed.put(key.clone(), spelling(&creation.path), Object::plain(table));
        self.commit_creation(scope, changed, &key, creation.existing).await?;
        Ok(count.map_or_else(Rows::none, Rows::changed))
    }

    async fn bind_any(&self, scope: &Scope<'_>, query: Option<QueryText>) -> Result<Option<Prepared>> {
        OptionFuture::from(query.map(|query| self.bind(scope, query, None))).await.transpose()
    }

    /// `IF NOT EXISTS` has nothing to complain of if another writer made the same thing first.
    async fn commit_creation(&self, scope: &Scope<'_>, changed: Catalog, key: &Key, existing: Existing) -> Result<()> {
        match self.commit(&scope.catalog, changed).await {
            Err(Error::Conflict(_)) if existing == Existing::Keep && self.catalog()?.get(key).is_some() => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn create_view(&self, scope: &Scope<'_>, new: NewView) -> Result<Rows> {
        let NewView { creation, materialized, columns, sql } = new;
        let key = scope.catalog.new_key(&creation.path, creation.temp)?;
        if !scope.catalog.admits(
            &key,
            if materialized { Kind::MaterializedView } else { Kind::View },
            creation.existing,
        )? {
            return Ok(Rows::none());
        }
        let unbound = Scope { parameters: &Parameters::default(), ..scope.clone() };
        let prepared = self.bind(&unbound, QueryText::parse(&sql)?, None).await?;
        let (width, needs) = (prepared.schema()?.fields().len(), prepared.bound.needs.clone());
        if columns.len() > width {
            return Err(Error::invalid(format!(
                "the view names {} columns, and its query returns {width}",
                columns.len()
            )));
        } else if needs.contains(&key)
            || scope.catalog.dependents(&key).iter().any(|dependent| needs.contains(dependent))
        {
            return Err(Error::invalid(format!("view \"{key}\" would read itself")));
        } else if let Some(need) = needs.iter().find(|need| need.is_temp() && !key.is_temp()) {
            return Err(Error::invalid(format!("a shared view cannot read the TEMP table \"{need}\"")));
        }
        let (view, mut changed) = (Arc::new(View { sql, columns, needs }), scope.catalog.clone());
        drop(prepared);
        let object =
            if materialized { self.materialize(&unbound, &key, view, &creation).await? } else { Object::View(view) };
        let count = object.table().map(|table| table.rows());
        changed.put(key.clone(), spelling(&creation.path), object);
        self.commit_creation(scope, changed, &key, creation.existing).await?;
        Ok(count.map_or_else(Rows::none, Rows::changed))
    }

    pub(super) async fn drop_all(
        &self,
        scope: &Scope<'_>,
        kind: Kind,
        paths: &[Path],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        if let (Kind::Table, [path]) = (kind, paths)
            && let Ok(Place::Remote(source, name)) = scope.catalog.locate(path)
        {
            return self.drop_remote(&self.destination(source, name)?, if_exists).await;
        }
        self.change(|catalog| paths.iter().try_for_each(|path| drop_one(catalog, kind, path, if_exists, cascade))).await
    }
}

fn drop_one(catalog: &mut Catalog, kind: Kind, path: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
    let key = match (kind, path) {
        (Kind::Source, [name]) if !if_exists => catalog.source(&name.text).map(|_| Key::top(&name.text))?,
        (Kind::Source | Kind::Schema, _) => Key::top(&path.iter().join(".")),
        (_, [schema, _]) if if_exists && catalog.locate(&[schema.clone(), schema.clone()]).is_err() => return Ok(()),
        (Kind::Table, _) if let Place::Remote(source, _) = catalog.locate(path)? => {
            return Err(Error::invalid(format!(
                "a table of source \"{}\" is dropped in a statement of its own",
                source.name
            )));
        }
        _ => catalog.key(path)?,
    };
    if kind == Kind::Schema && catalog.get(&key).is_none() && catalog.has_schema(&key.name) {
        return Err(Error::invalid(format!("schema \"{key}\" is built in, and cannot be dropped")));
    } else if if_exists && catalog.get(&key).is_none() {
        return Ok(());
    }
    catalog.expect(&key, kind)?;
    if kind == Kind::Schema && !cascade && catalog.in_schema(&key.name).next().is_some() {
        return Err(Error::invalid(format!("schema \"{key}\" is not empty; add CASCADE to drop all in it")));
    }
    catalog.drop_object(&key, cascade);
    Ok(())
}

pub(super) fn alter(
    catalog: &mut Catalog,
    kind: Kind,
    path: &[Name],
    if_exists: bool,
    action: Alteration,
    other: &[Name],
) -> Result<()> {
    let key = catalog.key(path)?;
    if if_exists && catalog.get(&key).is_none() {
        return Ok(());
    }
    let object = catalog.expect(&key, kind)?.clone();
    if action == Alteration::Swap {
        let other = catalog.key(other)?;
        let partner = catalog.expect(&other, kind)?.clone();
        if key.is_temp() != other.is_temp() {
            return Err(Error::invalid("a TEMP table and a shared one cannot be swapped; use PROMOTE AS"));
        } else if catalog.dependents(&key).contains(&other) && kind != Kind::Table
            || catalog.dependents(&other).contains(&key)
        {
            return Err(Error::invalid(format!(
                "one of \"{key}\" and \"{other}\" reads the other, and would read itself"
            )));
        }
        catalog.update(&key, partner);
        catalog.update(&other, object);
        return Ok(());
    } else if action == Alteration::Promote && !key.is_temp() {
        return Err(Error::invalid(format!("\"{key}\" is shared already; use RENAME TO or SWAP WITH")));
    }
    catalog.remove(&key);
    let target = match (action, other) {
        (Alteration::Promote, [name]) => Key::new(DEFAULT_SCHEMA, &name.text),
        (Alteration::Rename, [name]) if key.schema != DEFAULT_SCHEMA && !key.is_temp() => {
            Key::new(&key.schema, &name.text)
        }
        _ => catalog.new_key(other, action == Alteration::Rename && key.is_temp())?,
    };
    if target.is_temp() && !key.is_temp() {
        return Err(Error::invalid("a shared table cannot become a TEMP one"));
    }
    catalog.admits(&target, kind, if action == Alteration::Promote { Existing::Replace } else { Existing::Refuse })?;
    catalog.put(target, spelling(other), object);
    Ok(())
}
