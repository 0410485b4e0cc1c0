//! One refresh of one view: finds what to rebuild, and rebuilds it from the same snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility};
use futures::TryStreamExt;
use itertools::Itertools;

use super::chosen::{Chosen, distinct};
use super::marks;
use crate::bind;
use crate::catalog::object::{KeyValues, Marks};
use crate::catalog::{Key, Object, Role, View};
use crate::planner::explain::{self, count};
use crate::planner::lineage;
use crate::semantics::cast::convert;
use crate::session::fit::Fit;
use crate::session::select::Prepared;
use crate::session::{Scope, mark};
use crate::statement::Parameters;
use crate::statement::expression::{self, Subject, unsteady_function};
use crate::statement::{QueryText, RefreshMode};
use crate::store::load::evaluate;
use crate::store::{Deletion, Keys, Layout, Table};
use crate::{Error, Result, Session, planner};

pub(super) struct Materialized {
    pub key: Key,
    pub view: Arc<View>,
    pub table: Table,
    pub marks: Marks,
}

impl Materialized {
    pub fn into_object(self) -> Object {
        Object::Table(Arc::new(self.table), Role::Materialized(self.view, Arc::new(self.marks)))
    }
}

#[derive(Clone)]
pub(super) struct Report {
    /// Those that had rows before, or have now.
    pub partitions: usize,
    pub rows: usize,
    pub note: Option<String>,
    /// Whether there is anything to commit.
    pub is_change: bool,
}

enum Extent {
    Whole,
    Partitions(Chosen),
    /// The rows for which a condition holds.
    Rows(String),
}

pub(super) struct Rebuild<'a> {
    session: &'a Session,
    parameters: &'a Parameters,
    subject: Materialized,
    prepared: Prepared,
    keys: Arc<Keys>,
    extent: Extent,
    /// Why it does more than was asked.
    note: Option<String>,
    /// The inputs as they are now, if they were looked at.
    marks: Option<Marks>,
}

impl<'a> Rebuild<'a> {
    pub async fn plan(
        session: &'a Session,
        scope: &Scope<'a>,
        mut subject: Materialized,
        mode: &RefreshMode,
    ) -> Result<Self> {
        let mut own = scope.clone();
        own.settings.time_zone = Arc::clone(&subject.table.layout.zone);
        own.catalog = if subject.key.is_temp() { own.catalog } else { own.catalog.split().0 };
        // A log is read ahead of the rows that it tells of.
        let named = match mode {
            RefreshMode::Using(query) => Some(named(session, scope, query.clone(), &subject).await?),
            _ => None,
        };
        let prepared = session.bind(&own, QueryText::parse(&subject.view.sql)?, None).await?;
        let (found, given) = (prepared.schema()?, subject.view.columns.iter().map(Some).chain(std::iter::repeat(None)));
        let name = |(field, given): (&Arc<Field>, Option<&String>)| {
            field.as_ref().clone().with_name(given.unwrap_or(field.name()))
        };
        let (fields, old) = (found.fields().iter().zip(given).map(name).collect::<Fields>(), &subject.table.layout);
        let layout = Layout::new(&fields, old.partition_by.clone(), old.order_by.clone(), Arc::clone(&old.zone))?;
        let is_reshaped = layout.schema != old.schema;
        if is_reshaped && matches!(mode, RefreshMode::Where(_) | RefreshMode::Using(_)) {
            let key = &subject.key;
            return Err(Error::invalid(format!(
                "the columns of \"{key}\" have changed; refresh it completely or with PRUNE"
            )));
        } else if is_reshaped {
            subject.table = Table::new(layout);
        }
        let keys = expression::keys(&subject.table.layout, &prepared.state)?;
        let (extent, parameters) = (Extent::Whole, scope.parameters);
        let mut rebuild = Self { session, parameters, subject, prepared, keys, extent, note: None, marks: None };
        match (mode, named) {
            (_, Some(chosen)) => rebuild.extent = Extent::Partitions(chosen),
            (RefreshMode::Where(condition), _) => rebuild.extent = Extent::Rows(condition.clone()),
            _ => match rebuild.changes(is_reshaped).await? {
                _ if matches!(mode, RefreshMode::Complete) => {}
                Ok(chosen) => rebuild.extent = Extent::Partitions(chosen),
                Err(reason) => rebuild.note = Some(format!("rebuilt completely, as {reason}")),
            },
        }
        Ok(rebuild)
    }

    fn select(&self, plan: LogicalPlan, items: &[&str], condition: &str) -> Result<LogicalPlan> {
        let subject = Subject { plan, name: &self.subject.key.name, columns: self.subject.table.schema() };
        subject.select(items, condition, &self.prepared.state, self.parameters)
    }

    /// The view's columns and then its partition keys, and those keys as columns of that.
    fn with_keys(&self) -> Result<(LogicalPlan, Vec<Expr>)> {
        let items = std::iter::once("*").chain(self.subject.table.layout.partition_by.iter().map(String::as_str));
        let plan = self.select(self.prepared.bound.query.plan.clone(), &items.collect_vec(), "")?;
        let keys = plan.schema().columns().into_iter().skip(self.subject.table.schema().fields().len());
        Ok((plan, keys.map(Expr::Column).collect()))
    }

    /// Takes new marks. Returns the partitions that differ from the old ones, or why that cannot be told.
    async fn changes(&mut self, is_reshaped: bool) -> Result<Result<Chosen, String>> {
        self.marks = Some(Marks::default());
        if let Some(function) = unsteady_function(&self.prepared.bound.query.plan, Volatility::Stable) {
            return Ok(Err(format!("the result of {function}() changes by itself")));
        }
        let (plan, keys) = self.with_keys()?;
        let plan = planner::optimized(&plan, &self.prepared.state)?;
        let inputs = lineage::inputs(&plan, keys.into_iter().map(Some).collect())?;
        let label = |input: &lineage::Input| input.scan.table_name.table().to_owned();
        // Hashing all of it would only double the work of reading all of it.
        if self.keys.partition.is_empty() && !inputs.iter().all(marks::is_stored) {
            return Ok(Err("it has no partitions".to_owned()));
        }
        let described = inputs.iter().map(lineage::Input::description);
        let definition = std::iter::once(self.subject.view.sql.clone())
            .chain(self.prepared.bound.views.clone())
            .chain(described)
            .join("\n");
        let mut now = Marks { definition: crc32fast::hash(definition.as_bytes()).max(1), ..Marks::default() };
        for input in &inputs {
            self.session.handles.meter.enter(format!("looking for changes in {}", label(input)));
            match marks::take(input, &self.prepared).await {
                // The view itself may never compute a key of the rows that it leaves out.
                Err(error @ Error::Engine(_)) => {
                    return Ok(Err(format!("a row of {} has no key: {error}", label(input))));
                }
                taken => now.inputs.push(taken?),
            }
        }
        let (now, before) = (self.marks.insert(now), &self.subject.marks);
        if is_reshaped || now.definition != before.definition || now.inputs.len() != before.inputs.len() {
            return Ok(Err("its definition, or that of something that it reads, has changed".to_owned()));
        }
        let mut chosen = Chosen::default();
        chosen.add((0..self.keys.partition.len()).collect(), before.unmarked.iter().cloned());
        for (input, now, before) in itertools::izip!(&inputs, &now.inputs, &before.inputs) {
            if input.traced().next().is_none() && now != before {
                return Ok(Err(format!("{} has changed, and its rows cannot be traced to partitions", label(input))));
            }
            chosen.add(input.keys.iter().positions(Option::is_some).collect(), now.differences(before));
        }
        Ok(Ok(chosen))
    }

    /// The query for the new rows. It may return more of them than are wanted.
    fn query(&self) -> Result<LogicalPlan> {
        let whole = self.prepared.bound.query.plan.clone();
        match &self.extent {
            Extent::Whole => Ok(whole),
            Extent::Rows(condition) => self.select(whole, &["*"], condition),
            Extent::Partitions(chosen) => {
                let ((plan, keys), schema) = (self.with_keys()?, self.subject.table.schema());
                let types: Vec<_> = self.keys.partition.iter().map(|(_, key)| key.data_type(schema)).try_collect()?;
                let condition = chosen.condition(&keys.into_iter().zip(types).collect_vec());
                let Some(condition) = condition else { return Ok(whole) };
                Ok(LogicalPlanBuilder::from(plan).filter(condition)?.select(0..schema.fields().len())?.build()?)
            }
        }
    }

    pub async fn explain(self) -> Result<Vec<String>> {
        const SHOWN: usize = 20;
        let name = |values: &KeyValues| values.iter().map(|value| value.as_deref().unwrap_or("NULL")).join(", ");
        let extent = match &self.extent {
            Extent::Partitions(chosen) if chosen.is_empty() => {
                return Ok(vec![format!("Refresh {}: nothing has changed", self.subject.key)]);
            }
            Extent::Whole => self.note.clone().unwrap_or("all of it".to_owned()),
            Extent::Rows(condition) => format!("the rows where {condition}"),
            Extent::Partitions(chosen) => {
                let (all, keys) = (chosen.values().count(), self.subject.table.layout.partition_by.join(", "));
                let more = if all > SHOWN { "; …" } else { "" };
                format!(
                    "{} by {keys}: {}{more}",
                    count(all, "partition"),
                    chosen.values().take(SHOWN).map(name).join("; ")
                )
            }
        };
        let (plan, _) = self.prepared.plans(self.query()?).await?;
        Ok(std::iter::once(format!("Refresh {}: {extent}", self.subject.key))
            .chain(explain::lines(&plan, false))
            .collect())
    }

    /// The table without the rows that are to be replaced.
    async fn cleared(&self) -> Result<Table> {
        let mut table = self.subject.table.clone();
        match &self.extent {
            Extent::Whole => table.parts.clear(),
            Extent::Partitions(chosen) => {
                let gone = table.partitions()?.into_iter().filter(|partition| chosen.has(&partition.values));
                table.delete_blocks(gone.flat_map(|partition| partition.blocks).collect_vec());
            }
            Extent::Rows(condition) => {
                let source = provider_as_source(bind::stored(Arc::new(table.clone()), &self.prepared.state, true)?);
                let plan =
                    self.select(LogicalPlanBuilder::scan("stored", source, None)?.build()?, &["*"], condition)?;
                if let Some(function) = unsteady_function(&plan, Volatility::Volatile) {
                    return Err(Error::invalid(format!("the condition of a refresh cannot use {function}()")));
                }
                let ids = LogicalPlanBuilder::from(plan).select([table.schema().fields().len()])?.build()?;
                let (mut ids, mut deletion) =
                    (self.prepared.batches(&self.prepared.place(ids).await?).await?, Deletion::default());
                while let Some(batch) = ids.try_next().await? {
                    mark(&mut deletion, &table, &batch, 0);
                }
                deletion.apply(&mut table);
            }
        }
        Ok(table)
    }

    pub async fn run(self) -> Result<(Materialized, Report)> {
        if matches!(&self.extent, Extent::Partitions(chosen) if chosen.is_empty()) {
            return Ok((self.subject, Report { partitions: 0, rows: 0, note: None, is_change: false }));
        }
        let (mut table, (_, plan)) = (self.cleared().await?, self.prepared.plans(self.query()?).await?);
        let Self { session, mut subject, prepared, keys, extent, mut note, marks, .. } = self;
        let (loader, rows) = (session.loader(&table, &prepared.state)?, prepared.execute(plan)?);
        let fit = Fit::whole(&rows.schema(), Arc::clone(table.schema()), Arc::clone(&table.layout.zone))?;
        let wanted = |batch: RecordBatch| match (fit.apply(&batch)?, &extent) {
            (batch, Extent::Partitions(chosen)) => {
                chosen.keep(&batch, &evaluate(keys.partition.iter().map(|(_, key)| key), &batch)?)
            }
            (batch, _) => Ok(batch),
        };
        let mut added = Table { parts: Vec::new(), ..table.clone() };
        added.append(session.fill(&subject.key, &loader, rows, wanted).await?);
        let sizes = |table: &Table| {
            Ok::<BTreeSet<_>, Error>(table.partitions()?.into_iter().map(|p| (p.values, p.rows)).collect())
        };
        let (before, left) = (sizes(&subject.table)?, sizes(&table)?);
        let touched: BTreeSet<_> =
            before.difference(&left).chain(&sizes(&added)?).map(|(values, _)| values.clone()).collect();
        if let (Extent::Partitions(chosen), None) = (&extent, &marks)
            && let idle @ 1.. = chosen.values().filter(|named| !touched.contains(*named)).count()
        {
            note = Some(format!("USING named {} of no partition, before or after", count(idle, "value")));
        }
        let report = Report { partitions: touched.len(), rows: added.rows(), note, is_change: true };
        match marks {
            Some(marks) => subject.marks = marks,
            None => subject.marks.unmarked.extend(touched),
        }
        table.parts.extend(added.parts);
        Ok((Materialized { table, ..subject }, report))
    }
}

/// The partitions that a query names, by the values of their keys.
async fn named(session: &Session, scope: &Scope<'_>, query: QueryText, subject: &Materialized) -> Result<Chosen> {
    let (prepared, table) = (session.bind(scope, query, None).await?, &subject.table);
    let (keys, given) =
        (expression::keys(&table.layout, &prepared.state)?, prepared.bound.query.plan.schema().fields().len());
    if keys.partition.len() != given {
        let written = if keys.partition.is_empty() { "none".to_owned() } else { table.layout.partition_by.join(", ") };
        return Err(Error::invalid(format!(
            "USING must return a column for each partition key of \"{}\": {written}",
            subject.key
        )));
    }
    let (_, plan) =
        prepared.plans(LogicalPlanBuilder::from(prepared.bound.query.plan.clone()).distinct()?.build()?).await?;
    let (mut rows, mut chosen) = (prepared.execute(plan)?, Chosen::default());
    while let Some(batch) = rows.try_next().await? {
        let typed = |(values, (_, key)): (_, &(_, Arc<dyn datafusion::physical_expr::PhysicalExpr>))| {
            Ok::<_, Error>(datafusion::common::utils::normalize_float_zero(&convert(
                values,
                &key.data_type(table.schema())?,
            )?))
        };
        let values: Vec<_> = batch.columns().iter().zip(&keys.partition).map(typed).try_collect()?;
        chosen.add((0..given).collect(), distinct(&values, batch.num_rows())?.into_iter().map(|(values, _)| values));
    }
    Ok(chosen)
}
