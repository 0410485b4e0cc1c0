//! DataFusion turns a correlated subquery into a join, and then tells the subquery's columns apart
//! by their bare names: `a.k` and `b.k` become one. So those that it will need get names of their own.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias};
use datafusion::optimizer::AnalyzerRule;
use itertools::Itertools;

#[derive(Debug)]
pub(super) struct NameCorrelatedColumns;

impl AnalyzerRule for NameCorrelatedColumns {
    fn name(&self) -> &str {
        "farjoin_name_correlated_columns"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut count = 0;
        let renamed = plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => {
                rename(filter, &mut count).map(Transformed::yes)
            }
            LogicalPlan::SubqueryAlias(alias) if let Some(hoisted) = hoisted(&alias, &mut count)? => {
                Ok(Transformed::yes(hoisted))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(renamed.data)
    }
}

/// `(SELECT k FROM t WHERE t.k = outer.k) x` filters `x` instead. DataFusion cannot bring columns out through an alias.
fn hoisted(table: &SubqueryAlias, count: &mut usize) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = &*table.input else { return Ok(None) };
    let mut below = &projection.input;
    while let LogicalPlan::Projection(picked) = &**below
        && picked.expr.iter().all(|column| column.try_as_col().is_some())
    {
        below = &picked.input;
    }
    let LogicalPlan::Filter(filter) = &**below else { return Ok(None) };
    let (outer, own): (Vec<_>, Vec<_>) =
        split_conjunction_owned(filter.predicate.clone()).into_iter().partition(Expr::contains_outer);
    let Some(outer) = conjunction(outer) else { return Ok(None) };
    let mut rows = LogicalPlanBuilder::from(Arc::clone(&filter.input));
    if let Some(own) = conjunction(own) {
        rows = rows.filter(own)?;
    }
    let needed = outer.column_refs().into_iter().sorted().cloned().map(Expr::Column);
    let rows = rows.project(projection.expr.iter().cloned().chain(needed))?.alias(table.alias.clone())?.build()?;
    let qualify = |expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(Column::new(Some(table.alias.clone()), column.name)))),
        other => Ok(Transformed::no(other)),
    };
    let filtered = rename(Filter::try_new(outer.transform_up(qualify)?.data, Arc::new(rows))?, count)?;
    LogicalPlanBuilder::from(filtered).project(table.schema.columns().into_iter().map(Expr::Column))?.build().map(Some)
}

fn rename(filter: Filter, count: &mut usize) -> Result<LogicalPlan> {
    *count += 1;
    let mut columns: Vec<Expr> = filter.input.schema().columns().into_iter().map(Expr::Column).collect();
    let mut rename = |expr| {
        let Expr::Column(column) = expr else { return Ok(Transformed::no(expr)) };
        let name = format!("{} #{count}", column.flat_name());
        let copy = Expr::Column(column).alias(&name);
        if !columns.contains(&copy) {
            columns.push(copy);
        }
        Ok(Transformed::yes(Expr::Column(Column::new_unqualified(name))))
    };
    let condition = |condition: Expr| {
        if condition.contains_outer() { Ok(condition.transform_up(&mut rename)?.data) } else { Ok(condition) }
    };
    let conditions =
        split_conjunction_owned(filter.predicate.clone()).into_iter().map(condition).collect::<Result<Vec<_>>>()?;
    let input = LogicalPlan::Projection(Projection::try_new(columns, filter.input)?);
    Ok(LogicalPlan::Filter(Filter::try_new(conjunction(conditions).unwrap_or(filter.predicate), Arc::new(input))?))
}
