//! Makes groups and totals follow [`floats`](super::floats) and [`spans`]. An aggregate holds nothing but its keys
//! and its functions, so what must be done to their results goes in a projection above it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, Window};
use datafusion::optimizer::AnalyzerRule;

use super::floats::one_nan;
use super::rebuild::{columns_of, keeping_names, project, under_alias};
use super::spans;
use super::temporal::INTERVAL;

/// Functions that return one of their values as it is.
const PICKERS: [&str; 7] = ["min", "max", "first_value", "last_value", "nth_value", "lag", "lead"];

#[derive(Debug)]
pub(super) struct MendGroups;

impl AnalyzerRule for MendGroups {
    fn name(&self) -> &str {
        "farjoin_mend_groups"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let has = |node: &LogicalPlan, is_it: fn(&DataType) -> bool| {
            node.schema().fields().iter().any(|f| is_it(f.data_type()))
        };
        let mended = plan.transform_up_with_subqueries(|node| match &node {
            LogicalPlan::Distinct(Distinct::All(input)) if has(&node, |own| *own == INTERVAL) => {
                grouped(Aggregate::try_new(Arc::clone(input), columns_of(input.schema()), Vec::new())?)
                    .map(Transformed::yes)
            }
            _ if !has(&node, |own| *own == INTERVAL || own.is_floating()) => Ok(Transformed::no(node)),
            LogicalPlan::Aggregate(own) => grouped(own.clone()).map(Transformed::yes),
            LogicalPlan::Window(own) => windowed(own.clone()).map(Transformed::yes),
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(mended.data)
    }
}

/// Changes a function, and `result`, which reads its column.
fn mend(function: &mut Expr, result: &mut Expr, own: &DataType) {
    let (name, arguments) = match function {
        Expr::Alias(alias) => return mend(&mut alias.expr, result, own),
        Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &mut call.params.args),
        _ => return,
    };
    if *own == INTERVAL && matches!(name, "min" | "max") {
        (arguments[0], *result) = (spans::packed(arguments[0].clone()), spans::unpacked(std::mem::take(result)));
    } else if !PICKERS.contains(&name) {
        *result = one_nan(std::mem::take(result), own);
    }
}

/// The functions' columns are the last of a node. Returns what reads each of the node's columns.
fn mend_all(functions: &mut [Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
    let mut results = columns_of(schema);
    for (function, (result, field)) in functions.iter_mut().rev().zip(results.iter_mut().zip(schema.fields()).rev()) {
        *function = under_alias(std::mem::take(function), |function| mend(function, result, field.data_type()))?;
    }
    Ok(results)
}

fn grouped(own: Aggregate) -> Result<LogicalPlan> {
    let (mut keys, mut totals) = (own.group_expr.clone(), own.aggr_expr.clone());
    let mut results = mend_all(&mut totals, &own.schema)?;
    for (n, (key, field)) in keys.iter_mut().zip(own.schema.fields()).enumerate() {
        if *field.data_type() == INTERVAL && !matches!(key, Expr::GroupingSet(_)) {
            let (span, name) = (std::mem::take(key).unalias(), format!("interval #{n}"));
            (*key, results[n]) = (spans::length(span.clone()), Expr::Column(Column::from_name(&name)));
            totals.push(min(span).alias(name));
        }
    }
    if results == columns_of(&own.schema) {
        return Ok(LogicalPlan::Aggregate(own));
    }
    project(LogicalPlan::Aggregate(Aggregate::try_new(own.input, keys, totals)?), keeping_names(results, &own.schema))
}

fn windowed(own: Window) -> Result<LogicalPlan> {
    let mut functions = own.window_expr.clone();
    let results = mend_all(&mut functions, &own.schema)?;
    if results == columns_of(&own.schema) {
        return Ok(LogicalPlan::Window(own));
    }
    project(LogicalPlan::Window(Window::try_new(functions, own.input)?), keeping_names(results, &own.schema))
}
