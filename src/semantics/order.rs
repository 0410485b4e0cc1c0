//! `SELECT string_agg(…) FROM (SELECT … ORDER BY day)` is meant to see its rows in that order, and so is a
//! `row_number() OVER ()`. DataFusion drops a sort that nothing asks for by name, so these are given its keys.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, Window};
use datafusion::optimizer::AnalyzerRule;
use itertools::Itertools;

use super::function::veil;
use super::rebuild::{columns_of, project, under_alias};

const AGGREGATES: [&str; 4] = ["array_agg", "string_agg", "first_value", "last_value"];
/// With no ORDER BY of their own, all rows are peers for these, whatever order they come in.
const RANKS: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];

/// The rows of a plan that keeps the order of a sort below it, with that sort's keys as further columns.
pub(super) fn with_sort_keys(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
    let last = |plan: &LogicalPlan, count: usize| columns_of(plan.schema()).into_iter().tail(count);
    let (rows, keys) = match plan {
        LogicalPlan::Sort(sort) => {
            // Seen through, a column that is there twice could lose DataFusion the order of a UNION.
            let width = sort.input.schema().fields().len();
            let named = (width..).zip(&sort.expr).map(|(n, key)| veil(key.expr.clone()).alias(format!("order #{n}")));
            (project(plan.clone(), columns_of(plan.schema()).into_iter().chain(named))?, sort.expr.clone())
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            let Some((input, keys)) = with_sort_keys(plan.inputs()[0])? else { return Ok(None) };
            let rows = match plan {
                LogicalPlan::Projection(own) => {
                    project(input.clone(), own.expr.iter().cloned().chain(last(&input, keys.len())))
                }
                LogicalPlan::SubqueryAlias(own) => LogicalPlanBuilder::from(input).alias(own.alias.clone())?.build(),
                _ => plan.with_new_exprs(plan.expressions(), vec![input]),
            };
            (rows?, keys)
        }
        _ => return Ok(None),
    };
    let keys = last(&rows, keys.len()).zip(&keys).map(|(column, key)| key.with_expr(column)).collect();
    Ok(Some((rows, keys)))
}

#[derive(Debug)]
pub(super) struct KeepOrder;

/// The ORDER BY that a function lacks, if its answer depends on one.
fn missing_order(function: &mut Expr) -> Option<&mut Vec<SortExpr>> {
    let order = match function {
        Expr::Alias(alias) => return missing_order(&mut alias.expr),
        Expr::AggregateFunction(call) if AGGREGATES.contains(&call.func.name()) && !call.params.distinct => {
            &mut call.params.order_by
        }
        Expr::WindowFunction(call) if !RANKS.contains(&call.fun.name()) => &mut call.params.order_by,
        _ => return None,
    };
    order.is_empty().then_some(order)
}

fn ordered(functions: Vec<Expr>, keys: &[SortExpr]) -> Result<Vec<Expr>> {
    let order = |function| {
        under_alias(function, |function| missing_order(function).into_iter().for_each(|order| *order = keys.to_vec()))
    };
    functions.into_iter().map(order).collect()
}

impl AnalyzerRule for KeepOrder {
    fn name(&self) -> &str {
        "farjoin_keep_order"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let lacks = |function: &Expr| missing_order(&mut function.clone()).is_some();
        let mended = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Aggregate(own)
                if own.aggr_expr.iter().any(lacks)
                    && let Some((rows, keys)) = with_sort_keys(&own.input)? =>
            {
                let totals = Aggregate::try_new(Arc::new(rows), own.group_expr, ordered(own.aggr_expr, &keys)?)?;
                Ok(Transformed::yes(LogicalPlan::Aggregate(totals)))
            }
            // The functions of one node share their keys.
            LogicalPlan::Window(own)
                if own.window_expr.iter().all(lacks)
                    && let Some((rows, keys)) = with_sort_keys(&own.input)? =>
            {
                let window = Window::try_new(ordered(own.window_expr, &keys)?, Arc::new(rows))?;
                project(LogicalPlan::Window(window), columns_of(&own.schema)).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(mended.data)
    }
}

/// DataFusion sorts a node's rows for its first window alone, and asserts that the others have the same keys. Ours
/// may have been widened, and where it shares a computed key it names it in only some.
pub(crate) fn windows_by_keys(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(own) = node else { return Ok(Transformed::no(node)) };
    let (mut functions, mut rows) = (Vec::new(), Arc::unwrap_or_clone(own.input));
    for function in own.window_expr {
        let mut keys = None;
        let plain = |function: &mut Expr| {
            *function = std::mem::take(function).unalias_nested().data;
            if let Expr::WindowFunction(call) = function {
                keys = Some((call.params.partition_by.clone(), call.params.order_by.clone()));
            }
        };
        let function = under_alias(function, plain)?;
        functions.push((keys, function));
    }
    for (_, alike) in &functions.into_iter().chunk_by(|(keys, _)| keys.clone()) {
        rows = LogicalPlan::Window(Window::try_new(alike.map(|(_, function)| function).collect(), Arc::new(rows))?);
    }
    Ok(Transformed::yes(rows))
}
