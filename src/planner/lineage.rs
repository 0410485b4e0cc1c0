//! The tables that a query reads, and for each the keys of its result that can be traced to it.
//!
//! A key is traced to a table if the result's rows with some value of it depend only on that table's
//! rows with the same value. So a change there touches only the values of the rows that changed.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{self as local, LogicalPlan, Projection, TableScan};
use farjoin_connector::query::{Expr, Form};
use itertools::Itertools;

use super::allow::Allow;
use super::remote_scan::RemoteScan;
use super::term::{Role, Term};
use super::{push, route};
use crate::run::Run;

pub(crate) struct Input {
    pub scan: TableScan,
    /// The scan, under the filter that is on it, if any.
    pub plan: LogicalPlan,
    pub keys: Vec<Option<local::Expr>>,
}

/// `keys` are expressions on the columns of a plan that DataFusion has optimized.
pub(crate) fn inputs(plan: &LogicalPlan, keys: Vec<Option<local::Expr>>) -> Result<Vec<Input>> {
    let mut found = Vec::new();
    walk(plan, keys, &mut found).map(|()| found)
}

#[recursive::recursive]
fn walk(plan: &LogicalPlan, keys: Vec<Option<local::Expr>>, found: &mut Vec<Input>) -> Result<()> {
    let stands_alone = |condition: &local::Expr| {
        use local::Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery};
        condition
            .exists(|expr| Ok(matches!(expr, Exists(_) | InSubquery(_) | ScalarSubquery(_) | OuterReferenceColumn(..))))
    };
    let scan = match plan {
        LogicalPlan::Filter(filter) if !stands_alone(&filter.predicate)? => &filter.input,
        other => other,
    };
    if let LogicalPlan::TableScan(scan) = scan {
        if source_as_provider(&scan.source)?.downcast_ref::<CteWorkTable>().is_none() {
            found.push(Input { scan: scan.clone(), plan: plan.clone(), keys });
        }
        return Ok(());
    }
    plan.apply_subqueries(|subquery| {
        walk(subquery, vec![None; keys.len()], found).map(|()| TreeNodeRecursion::Continue)
    })?;
    let steps =
        keys.iter().map(|key| key.as_ref().map(|key| route::below(plan, key, true)).unwrap_or_default()).collect_vec();
    for (n, input) in plan.inputs().into_iter().enumerate() {
        let own =
            |steps: &Vec<(usize, local::Expr)>| steps.iter().find(|(input, _)| *input == n).map(|(_, key)| key.clone());
        walk(input, steps.iter().map(own).collect(), found)?;
    }
    Ok(())
}

impl Input {
    pub fn traced(&self) -> impl Iterator<Item = &local::Expr> + Clone {
        self.keys.iter().flatten()
    }

    /// Differs whenever other rows, columns or keys would be summed up.
    pub fn description(&self) -> String {
        let filter = if let LogicalPlan::Filter(filter) = &self.plan { Some(&filter.predicate) } else { None };
        let parts = self.keys.iter().map(Option::as_ref).chain([filter]).map(|expr| expr.into_iter().join(""));
        format!("{} {} {}", self.scan.table_name, self.scan.projected_schema.as_arrow(), parts.format(";"))
    }

    fn with_keys(&self, plan: LogicalPlan, rest: Vec<Column>) -> Result<LogicalPlan> {
        let columns = self.traced().cloned().chain(rest.into_iter().map(local::Expr::Column));
        let columns = columns.enumerate().map(|(n, column)| column.alias(format!("\0{n}")));
        Ok(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(plan))?))
    }

    /// The traced keys, and then every column that the query reads.
    pub fn rows(&self) -> Result<LogicalPlan> {
        self.with_keys(self.plan.clone(), self.plan.schema().columns())
    }

    /// The traced keys, a count of rows and a sum of their hashes, if its source can add those up.
    pub fn summed_at_source(&self, run: &Run) -> Result<Option<LogicalPlan>> {
        let pushed = self.plan.clone().transform_up(|node| push::rows(node, run).map(Transformed::yes))?.data;
        // A filter that stays here is left out. More rows are hashed, and no change is missed.
        let scan = RemoteScan::of(pushed.inputs().first().copied().unwrap_or(&pushed));
        let Some(scan) = scan.filter(|scan| scan.is_relational() && scan.is_plain()) else { return Ok(None) };
        let (dialect, allow) = (scan.reader.dialect, Allow::rows_of(scan));
        let Some(hash) = dialect.functions.row_hash else { return Ok(None) };
        let group = |key: &local::Expr| {
            let term = allow.term(key).ok()?;
            Some(Term { value: term.orderable()?, role: Role::GroupKey(Box::new(term.clone())), ..term })
        };
        // A key that the source cannot compute is computed here, from groups of the columns that it reads.
        let whole: Option<Vec<_>> = self
            .traced()
            .enumerate()
            .map(|(n, key)| Some((Column::new_unqualified(format!("\0key {n}")), group(key)?)))
            .collect();
        let columns = self.traced().flat_map(local::Expr::column_refs).cloned().sorted().dedup();
        let by_columns =
            || columns.map(|column| Some((column.clone(), group(&local::Expr::Column(column))?))).collect();
        let is_whole = whole.is_some();
        let Some(mut columns): Option<Vec<_>> = whole.or_else(by_columns) else { return Ok(None) };
        let mut grouped = RemoteScan { grouped: true, ..scan.clone() };
        grouped.select_mut().group_by = columns.iter().map(|(_, key)| key.value.clone()).collect();
        let values = scan.terms.iter().map(|term| (hash.value)(&term.data_type).of(term.read()));
        let row = values
            .tree_reduce(|a, b| Expr::Form(Form("{0}, {1}"), vec![a, b]))
            .unwrap_or(Expr::Form(Form("1"), Vec::new()));
        let totals = ["\0rows", "\0hashes"].map(Column::new_unqualified);
        for (name, total) in
            totals.iter().zip([dialect.functions.count.of(Expr::Form(Form("*"), Vec::new())), hash.sum.of(row)])
        {
            columns.push((
                name.clone(),
                Term { role: Role::Aggregate, ..Term::computed(total, DataType::Int64, dialect) },
            ));
        }
        let field = |(column, term): &(Column, Term)| {
            (column.relation.clone(), Arc::new(Field::new(&column.name, term.data_type.clone(), true)))
        };
        grouped.schema =
            Arc::new(DFSchema::new_with_metadata(columns.iter().map(field).collect(), Default::default())?);
        grouped.terms = columns.into_iter().map(|(_, term)| term).collect();
        if is_whole { Ok(grouped.into_plan()) } else { self.with_keys(grouped.into_plan(), totals.into()) }.map(Some)
    }
}
