//! DataFusion turns a correlated subquery into a join, and then tells the subquery's columns apart
//! by their bare names: `a.k` and `b.k` become one. So those that it will need get names of their own.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};
use datafusion::optimizer::AnalyzerRule;

use crate::semantics::rebuild::columns_of;

#[derive(Debug)]
pub(in crate::semantics) struct NameCorrelatedColumns;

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
            other => Ok(Transformed::no(other)),
        })?;
        Ok(renamed.data)
    }
}

fn rename(filter: Filter, count: &mut usize) -> Result<LogicalPlan> {
    *count += 1;
    let mut columns = columns_of(filter.input.schema());
    let mut rename = |expr| {
        let Expr::Column(column) = expr else { return Ok(Transformed::no(expr)) };
        let name = format!("{} (tie {count})", column.flat_name());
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
