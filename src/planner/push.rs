//! Folds a node into the remote scan below it: `Limit(5) → Filter(k > 1) → Scan(t)` becomes
//! `Scan(t WHERE k > 1 LIMIT 5)`.
//!
//! Only a scan directly below takes anything. So a filter that stays here, also to check a
//! superset again, keeps a limit above it from being sent, which all five rows might fail.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    self as local, FetchType, Filter, Limit, LogicalPlan, LogicalPlanBuilder, Projection, SkipType, Sort, TableScan,
};
use farjoin_connector::Precision;
use farjoin_connector::dialect;
use farjoin_connector::query::{Alias, Relation, Select, SortKey};

use super::allow::{Allow, KeptLocal, differs};
use super::remote_scan::{Body, RemoteScan, recorded_rows};
use super::size::selectivity;
use super::term::Term;
use crate::run::Run;
use crate::run::remote::{Origin, RemoteTable, Unscanned};
use crate::semantics::ranges;
use crate::store::provider::StoredTable;

/// Most conditions in a WHERE clause, within every source's limit on the depth of an expression.
const MAX_FILTERS: usize = 200;

pub(super) fn rows(node: LogicalPlan, run: &Run) -> Result<LogicalPlan> {
    let below = node.inputs().first().and_then(|input| RemoteScan::of(input)).filter(|scan| scan.open).cloned();
    match (node, below) {
        (LogicalPlan::TableScan(scan), _) => table(scan, run),
        (LogicalPlan::Filter(node), Some(scan)) => filter(node, scan, run),
        (LogicalPlan::Limit(node), Some(scan)) => limit(node, scan),
        (LogicalPlan::Sort(node), Some(scan)) => Ok(top(node, scan)),
        (node, _) => columns(node),
    }
}

/// Folds in the nodes that only pick or rename columns.
pub(super) fn columns(node: LogicalPlan) -> Result<LogicalPlan> {
    let Some(scan) = node.inputs().first().and_then(|input| RemoteScan::of(input)) else { return Ok(node) };
    let terms = match &node {
        LogicalPlan::SubqueryAlias(_) => Some(scan.terms.clone()),
        LogicalPlan::Projection(projection) if scan.select().is_some() => {
            let position = |expr: &local::Expr| {
                scan.schema.maybe_index_of_column(expr.clone().unalias_nested().data.try_as_col()?)
            };
            projection.expr.iter().map(|expr| Some(scan.terms[position(expr)?].clone())).collect()
        }
        _ => None,
    };
    Ok(terms
        .map(|terms| RemoteScan { terms, schema: Arc::clone(node.schema()), ..scan.clone() }.into_plan())
        .unwrap_or(node))
}

fn table(node: TableScan, run: &Run) -> Result<LogicalPlan> {
    if let Some(stored) = StoredTable::in_scan(&node) {
        return Ok(StoredTable { scan: run.next_id(), blocks_read: Arc::default(), ..stored }.scanned_by(&node));
    }
    let provider = source_as_provider(&node.source)?;
    let Some(Unscanned { schema, table: remote }) = provider.downcast_ref::<Unscanned<RemoteTable>>() else {
        return Ok(LogicalPlan::TableScan(node));
    };
    let id = run.next_id();
    let (body, table) = match &remote.origin {
        Origin::Table(table) => {
            (Body::Query(Box::new(Select::from(Relation::Table(Arc::clone(table), Alias(id))))), Some(table))
        }
        Origin::Verbatim { sql, .. } => (Body::Verbatim(Arc::clone(sql)), None),
    };
    let described = remote.origin.columns().iter().zip(schema.fields()).enumerate();
    let term = |(n, (column, field)): (usize, (_, &arrow::datatypes::FieldRef))| {
        Term::column(column, Alias(id), field.data_type(), table.map(|table| (Arc::clone(table), n)))
    };
    let scan = RemoteScan {
        id,
        reader: Arc::clone(&remote.reader),
        label: node.table_name.table().to_owned(),
        body,
        terms: described.map(term).collect(),
        schema: Arc::new(DFSchema::try_from_qualified_schema(node.table_name, schema)?),
        open: run.settings.pushdown && table.is_some(),
        grouped: false,
        large: remote.large,
        rows: table.map_or(super::size::UNKNOWN_LOCAL_ROWS, |table| recorded_rows(table)),
        basis: if table.is_some_and(|table| table.rows.is_some()) { "by its catalog" } else { "a guess" },
        uses_index: false,
        sizes: table.map(|table| (Arc::clone(table), recorded_rows(table))).into_iter().collect(),
        work: 0.0,
        slots: Vec::new(),
        keyed_share: 1.0,
        late_filters: Vec::new(),
        notes: Vec::new(),
        report: Arc::default(),
    };
    let wanted = node.projected_schema.columns().into_iter().map(local::Expr::Column).collect();
    columns(LogicalPlan::Projection(Projection::try_new(wanted, Arc::new(scan.into_plan()))?))
}

pub(crate) fn has_subquery(expr: &local::Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, local::Expr::ScalarSubquery(_)))).unwrap_or(true)
}

fn filter(node: Filter, mut scan: RemoteScan, run: &Run) -> Result<LogicalPlan> {
    let mut kept = Vec::new();
    for condition in split_conjunction(&node.predicate) {
        let mut verdict = Allow::rows_of(&scan).filter(condition);
        // A filter on what a limit or an aggregate returns goes around a subquery.
        if scan.is_limited()
            || (scan.grouped
                && (verdict == Err(KeptLocal::Aggregated)
                    || scan.select().is_some_and(|select| select.group_by.is_empty())))
        {
            let nested = scan.clone().nested(Alias(run.next_id()));
            verdict = Allow::rows_of(&nested).filter(condition);
            if verdict.is_ok() {
                scan = nested;
            }
        }
        let range = ranges::implied(condition, scan.schema.as_arrow()).filter(|_| scan.is_plain());
        if let Some((range, _)) = range.and_then(|range| Allow::rows_of(&scan).filter(&range).ok())
            && scan
                .select()
                .is_some_and(|select| select.filters.len() < MAX_FILTERS && !select.filters.contains(&range))
        {
            scan.select_mut().filters.push(range);
        }
        match verdict {
            Ok((sent, precision)) if scan.select_mut().filters.len() < MAX_FILTERS => {
                if !scan.select_mut().filters.contains(&sent) {
                    scan.select_mut().filters.push(sent);
                    (scan.rows, scan.basis) = (scan.rows * selectivity(condition), "a guess");
                }
                if precision == Precision::Superset {
                    kept.push(condition.clone());
                    scan = scan.noting(format!(
                        "checked again here: {}, as the source may keep more rows",
                        condition.schema_name()
                    ));
                }
            }
            Err(reason) if !has_subquery(condition) => {
                kept.push(condition.clone());
                scan = scan.noting(format!("kept here: {}, as {reason}", condition.schema_name()));
            }
            _ => kept.push(condition.clone()),
        }
    }
    match conjunction(kept) {
        Some(predicate) => LogicalPlanBuilder::from(scan.into_plan()).filter(predicate)?.build(),
        None => Ok(scan.into_plan()),
    }
}

fn limit_to(mut scan: RemoteScan, rows: usize) -> Arc<LogicalPlan> {
    let rows = i64::try_from(rows).unwrap_or(i64::MAX).unsigned_abs();
    if scan.reader.dialect.limit != dialect::Limit::Unknown {
        let select = scan.select_mut();
        select.limit = Some(select.limit.map_or(rows, |limit| limit.min(rows)));
        scan.rows = scan.rows.min(rows as f64);
    }
    Arc::new(scan.into_plan())
}

fn limit(node: Limit, scan: RemoteScan) -> Result<LogicalPlan> {
    let (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) = (node.get_skip_type()?, node.get_fetch_type()?)
    else {
        return Ok(LogicalPlan::Limit(node));
    };
    Ok(LogicalPlan::Limit(Limit { input: limit_to(scan, skip.saturating_add(fetch)), ..node }))
}

/// The source picks the first rows, and they are sorted again here, where their order is promised.
fn top(node: Sort, mut scan: RemoteScan) -> LogicalPlan {
    let Some(fetch) = node.fetch.filter(|_| scan.is_relational() && !scan.is_limited()) else {
        return LogicalPlan::Sort(node);
    };
    let allow = Allow::output_of(&scan);
    let key = |sort: &local::SortExpr| {
        let term = allow.term(&sort.expr)?;
        let expr = term.orderable().ok_or_else(|| differs(&term))?;
        Ok::<_, KeptLocal>(SortKey {
            expr,
            descending: !sort.asc,
            nulls_first: term.nullable.then_some(sort.nulls_first),
        })
    };
    // A number in ORDER BY would mean a position.
    let input =
        match node.expr.iter().filter(|sort| sort.expr.any_column_refs() || sort.expr.is_volatile()).map(key).collect()
        {
            Ok(keys) => {
                scan.select_mut().order_by = keys;
                limit_to(scan, fetch)
            }
            Err(reason) => Arc::new(scan.noting(format!("sorted here, as {reason}")).into_plan()),
        };
    LogicalPlan::Sort(Sort { input, ..node })
}

/// Tells a scan of the filters above it that wait only for a scalar subquery. They are still checked here.
pub(super) fn late_filters(node: LogicalPlan) -> LogicalPlan {
    let LogicalPlan::Filter(mut filter) = node else { return node };
    let aggregates_all =
        |scan: &RemoteScan| scan.grouped && scan.select().is_some_and(|select| select.group_by.is_empty());
    if let Some(scan) =
        RemoteScan::of(&filter.input).filter(|scan| scan.open && !scan.is_limited() && !aggregates_all(scan))
    {
        let late = split_conjunction(&filter.predicate)
            .into_iter()
            .filter(|condition| has_subquery(condition) && !condition.is_volatile());
        filter.input = Arc::new(RemoteScan { late_filters: late.cloned().collect(), ..scan.clone() }.into_plan());
    }
    LogicalPlan::Filter(filter)
}
