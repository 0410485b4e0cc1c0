//! Lets a test guard what could fail, as in `n <> 0 AND total / n > 1`. DataFusion computes both sides of an AND
//! for all rows, and makes ANDs of a CASE whose branches are conditions.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit, when};

use super::arithmetic::Operation;
use super::cast;

/// Functions that fail on some ordinary values.
const PARTIAL: [&str; 8] = ["sqrt", "ln", "log", "log10", "to_date", "to_timestamp", "read by", "only"];

pub(super) fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let fails = |part: &Expr| match (Operation::parts(part), cast::parts(part), part) {
        (Some((Operation::Divide | Operation::Remainder, _, divisor)), ..) => divisor.any_column_refs(),
        (_, Some((from, to)), _) => {
            from.any_column_refs() && from.get_type(schema).is_ok_and(|from| from.is_string() && !to.is_string())
        }
        (.., Expr::ScalarFunction(call)) => PARTIAL.contains(&call.name()),
        _ => false,
    };
    expr.exists(|part| Ok(fails(part))).unwrap_or_default()
}

/// `CASE WHEN a THEN b` becomes `CASE true WHEN a THEN b`, which the optimizer leaves as it is.
pub(super) fn keep_case(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if matches!(&expr, Expr::Case(case) if case.expr.is_none())
        && can_fail(&expr, schema)
        && expr.get_type(schema)? == arrow::datatypes::DataType::Boolean
        && let Expr::Case(case) = &mut expr
    {
        case.expr = Some(Box::new(lit(true)));
    }
    Ok(expr)
}

/// Has a filter's conditions that can fail see only the rows that pass its others. It must follow the simplifier.
pub(crate) fn guard_filter(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(mut filter) = plan else { return Ok(Transformed::no(plan)) };
    let has_subquery =
        |condition: &Expr| condition.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or(true);
    let (risky, mut kept): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate.clone())
        .into_iter()
        .partition(|condition| can_fail(condition, filter.input.schema()));
    let guard =
        conjunction(kept.iter().filter(|condition| !condition.is_volatile() && !has_subquery(condition)).cloned());
    let tests: Vec<_> = guard.into_iter().chain(risky.iter().cloned()).collect();
    if risky.is_empty() || tests.len() < 2 {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    }
    let mut guarded = when(tests[0].clone().is_not_true(), lit(false));
    for test in &tests[1..] {
        guarded = guarded.when(test.clone().is_not_true(), lit(false));
    }
    kept.push(guarded.otherwise(lit(true))?);
    filter.predicate = conjunction(kept).unwrap_or(filter.predicate);
    Ok(Transformed::yes(LogicalPlan::Filter(filter)))
}
