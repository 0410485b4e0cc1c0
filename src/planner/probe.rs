//! Sizes the inputs of joins, at nearly no cost: by statistics and the source's own estimate, and
//! by a bounded count only where those are missing or blind and the answer could change the plan.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Filter, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext, execute_stream};
use farjoin_connector::Purpose;
use farjoin_connector::dialect::Limit;
use farjoin_connector::query::{Alias, Expr, Form, Relation, Select};
use futures::TryStreamExt;

use super::remote_scan::RemoteScan;
use super::route;
use super::size::{Size, Sizes, UNKNOWN_LOCAL_ROWS, Values};
use crate::run::Run;

/// A count stops here: a side with this many rows is not the small one.
const COUNT_BOUND: u64 = 20_000;
/// The rows that are read to see how much a filter keeps, or how often a key repeats.
const SAMPLE_ROWS: usize = 16_384;
/// A filtered or grouped table of this size is probed even outside a join, to choose how to read it.
const LARGE_ROWS: f64 = 100_000.0;

#[derive(Default)]
struct Survey {
    scans: Vec<RemoteScan>,
    local: Vec<LogicalPlan>,
    joins: usize,
    groups: bool,
    /// The columns on which two tables of one source meet.
    meeting: Vec<(RemoteScan, super::term::Term)>,
}

fn survey(plan: &LogicalPlan) -> Result<Survey> {
    let mut survey = Survey::default();
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(_) => survey.local.push(node.clone()),
            LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::TableScan(_)) => {
                survey.local.push(node.clone())
            }
            LogicalPlan::Aggregate(aggregate) => survey.groups |= !aggregate.group_expr.is_empty(),
            LogicalPlan::Join(join) => {
                survey.joins += 1;
                for (left, right) in &join.on {
                    let (left, right) =
                        (route::targets(&join.left, left, false), route::targets(&join.right, right, false));
                    if let (Some(left), Some(right)) = (left.first(), right.first())
                        && Arc::ptr_eq(&left.scan.reader, &right.scan.reader)
                    {
                        survey.meeting.extend(
                            [left, right]
                                .into_iter()
                                .filter_map(|side| Some((side.scan.clone(), side.target.clone().ok()?.term))),
                        );
                    }
                }
            }
            other => survey.scans.extend(RemoteScan::of(other).filter(|scan| scan.open).cloned()),
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(survey)
}

pub(super) async fn probe(plan: LogicalPlan, state: &SessionState, run: &Run) -> Result<(LogicalPlan, Sizes)> {
    let survey = survey(&plan)?;
    let mut sizes = Sizes::default();
    // A filter comes before its scan, whose size it needs.
    for node in survey.local.iter().rev().filter(|_| survey.joins > 0) {
        let size = match node {
            LogicalPlan::TableScan(scan) => local_size(scan, state).await?,
            LogicalPlan::Filter(filter) if survey.joins > 1 => match sampled_size(filter, &sizes, state).await {
                Some(size) => size,
                None => continue,
            },
            _ => continue,
        };
        sizes.0.insert(node.clone(), size);
    }
    let hinted = survey.joins == 1 && survey.scans.iter().any(|scan| scan.large);
    // Beside local rows that fit one IN clause, the remote side's exact size changes nothing.
    let cap = run.settings.in_clause_max_keys.get() as f64;
    let settled = survey.joins == 0 || (survey.scans.len() == 1 && sizes.0.values().all(|size| size.rows <= cap));
    let mut probed = HashMap::new();
    for scan in survey.scans.iter().filter(|scan| !hinted && !scan.large) {
        let is_filtered = scan.select().is_some_and(|select| !select.filters.is_empty());
        let is_large = scan.sizes.iter().any(|(_, rows)| *rows >= LARGE_ROWS) && !scan.is_limited();
        if survey.joins > 0
            || (is_large && (survey.groups || is_filtered && scan.table().is_some_and(|table| table.pages.is_some())))
        {
            for (table, _) in scan.sizes.iter().filter(|_| survey.joins > 0 || survey.groups) {
                scan.reader.load_statistics(table).await?;
            }
            probed.insert(scan.id, remote_size(scan.clone(), settled).await?);
        }
    }
    for (scan, term) in &survey.meeting {
        if let Some(scan) = probed.get(&scan.id).filter(|scan| scan.is_relational() && scan.distinct(term).is_none()) {
            sample_repeats(scan, term).await?;
        }
    }
    let replace = |node: LogicalPlan| match RemoteScan::of(&node).and_then(|scan| probed.remove(&scan.id)) {
        Some(scan) => Ok(Transformed::yes(scan.into_plan())),
        None => Ok(Transformed::no(node)),
    };
    Ok((plan.transform_up_with_subqueries(replace)?.data, sizes))
}

async fn local_size(scan: &TableScan, state: &SessionState) -> Result<Size> {
    let provider = source_as_provider(&scan.source)?;
    let statistics = match provider.statistics() {
        Some(statistics) => Arc::new(statistics.project(scan.projection.as_ref())),
        None => {
            let mut state = state.clone();
            state.config_mut().options_mut().execution.collect_statistics = true;
            let plan = provider.scan(&state, scan.projection.as_ref(), &[], None).await?;
            StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?
        }
    };
    let rows = statistics.num_rows.get_value().map_or(UNKNOWN_LOCAL_ROWS, |rows| *rows as f64).max(1.0);
    let mut size = Size::unknown(rows, &scan.projected_schema);
    for (values, column) in size.columns.iter_mut().zip(&statistics.column_statistics) {
        let bounds = column
            .min_value
            .get_value()
            .zip(column.max_value.get_value())
            .filter(|(min, _)| min.data_type().is_integer());
        let span = bounds.and_then(|(min, max): (&ScalarValue, _)| min.distance_u64(max));
        *values = Values { distinct: span.map(|span| rows.min(span as f64 + 1.0)), table_rows: rows };
    }
    Ok(size)
}

/// Runs a filter on the first rows of its table. A failure here is left for the query itself to meet, or not.
async fn sampled_size(filter: &Filter, sizes: &Sizes, state: &SessionState) -> Option<Size> {
    let LogicalPlan::TableScan(scan) = &*filter.input else { return None };
    if super::push::has_subquery(&filter.predicate)
        || source_as_provider(&scan.source).ok()?.table_type() != datafusion::logical_expr::TableType::Base
    {
        return None;
    }
    let unfiltered =
        LogicalPlan::TableScan(TableScan { filters: Vec::new(), fetch: Some(SAMPLE_ROWS), ..scan.clone() });
    let sample = LogicalPlanBuilder::from(unfiltered)
        .limit(0, Some(SAMPLE_ROWS))
        .ok()?
        .filter(filter.predicate.clone())
        .ok()?
        .build()
        .ok()?;
    let plan = state.query_planner().create_physical_plan(&sample, state).await.ok()?;
    let kept = execute_stream(plan, state.task_ctx())
        .ok()?
        .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()))
        .await
        .ok()?;
    let whole = sizes.of(&filter.input);
    Some(Size { rows: (whole.rows * (kept as f64).max(0.5) / whole.rows.min(SAMPLE_ROWS as f64)).max(1.0), ..whole })
}

async fn remote_size(mut scan: RemoteScan, settled: bool) -> crate::Result<RemoteScan> {
    let (reader, table) = (Arc::clone(&scan.reader), scan.table().cloned());
    let Ok(select) = scan.statement() else { return Ok(scan) };
    let is_whole = select.filters.is_empty() && scan.is_plain();
    // A table whose pages were just counted is as large as the source's planner would say.
    if is_whole && table.as_ref().is_some_and(|table| table.pages.is_some() && table.rows.is_some()) {
        return Ok(scan);
    }
    let mut link = reader.lease().await?;
    let estimate = reader
        .dialect
        .catalog
        .estimate(&mut link, &select, table.as_deref())
        .await
        .map_err(|error| reader.failure(error))?;
    let mut guessed_share = scan.rows / scan.sizes.first().map_or(scan.rows, |(_, rows)| rows.max(1.0));
    if let Some(estimate) = estimate {
        if estimate.sees_filters {
            guessed_share = 1.0;
        }
        if let (true, Some((_, rows))) = (is_whole || !estimate.sees_filters, scan.sizes.first_mut()) {
            *rows = estimate.rows;
        }
        (scan.rows, scan.basis, scan.uses_index) =
            (estimate.rows * guessed_share, "the source's estimate", estimate.uses_index);
    }
    let trusted =
        estimate.is_some_and(|estimate| estimate.sees_filters || (is_whole && estimate.rows > COUNT_BOUND as f64));
    if !trusted && !settled && reader.dialect.limit != Limit::Unknown {
        let counted = link.query(Purpose::Probe, reader.dialect.print(&select.count_up_to(COUNT_BOUND))).await;
        match counted.map_err(|error| reader.failure(error))?.first().and_then(|row| row.number::<u64>(0)) {
            Some(rows) if rows < COUNT_BOUND => (scan.rows, scan.basis) = (rows as f64, "counted"),
            _ => scan.rows = scan.rows.max(COUNT_BOUND as f64),
        }
        if let (true, Some((_, rows))) = (is_whole, scan.sizes.first_mut()) {
            *rows = scan.rows;
        }
    }
    Ok(scan)
}

/// Sees how often a column's values repeat in its first rows, so that a join that multiplies rows is known for one.
async fn sample_repeats(scan: &RemoteScan, term: &super::term::Term) -> crate::Result<()> {
    let (Some((table, position)), Some(select), Some(value)) =
        (&term.origin, scan.select().filter(|_| scan.table().is_some()), term.orderable())
    else {
        return Ok(());
    };
    let first = Select { columns: vec![value], limit: Some(SAMPLE_ROWS as u64), ..Select::from(select.from.clone()) };
    let columns = [Form("COUNT({0})"), Form("COUNT(DISTINCT {0})")].map(|form| form.of(Expr::output(Alias(0), 0)));
    let sql = scan
        .reader
        .dialect
        .print(&Select { columns: columns.into(), ..Select::from(Relation::Derived(Box::new(first), Alias(0))) });
    let rows =
        scan.reader.lease().await?.query(Purpose::Probe, sql).await.map_err(|error| scan.reader.failure(error))?;
    if let Some((seen, distinct)) = rows.first().and_then(|row| row.number::<f64>(0).zip(row.number::<f64>(1))) {
        scan.reader.note_distinct(table, *position, (scan.table_rows(table) * distinct / seen.max(1.0)).max(1.0));
    }
    Ok(())
}
