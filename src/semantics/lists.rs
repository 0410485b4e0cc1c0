//! Keeps the optimizer from joining `IN` lists.
//!
//! It takes `k IN (1, 2) AND k IN (a, b)` for false, as if members that are spelled differently had to
//! differ, and as if neither they nor `k` could be NULL. So where one column is in several tests of
//! membership, all that is or may become a list stands behind a fence while the optimizer simplifies.
//! So does `floor(random() * 10)`, which it would compare by two bounds, each with a draw of its own.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;

use super::coercion::rewrite_expressions;
use super::joins::without_constant_keys;

/// The name of an alias, which the optimizer does not look through. No name in SQL holds this character.
const FENCE: &str = "\0fence";

fn is_pattern(op: Operator) -> bool {
    matches!(op, Operator::RegexMatch | Operator::RegexNotMatch)
}

/// Whether an expression has two tests that could end as lists of one thing, or draws a number.
fn is_at_risk(expr: &Expr) -> Result<bool> {
    let mut tested = Vec::new();
    expr.apply(|part| {
        let is_test = match part {
            Expr::BinaryExpr(BinaryExpr { op, .. }) => is_pattern(*op) || matches!(op, Operator::Eq | Operator::NotEq),
            Expr::Case(case) => case.expr.is_some(),
            other => matches!(other, Expr::InList(_) | Expr::Like(_)),
        };
        if is_test {
            let columns = part.column_refs();
            tested.extend((matches!(part, Expr::InList(_)) && columns.is_empty()).then_some(None));
            tested.extend(columns.into_iter().map(Some));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(expr.is_volatile() || !tested.into_iter().all_unique())
}

/// Takes the fence from a child that its parent's own fence is enough for.
fn open(child: &mut Expr, is_covered: fn(&Expr) -> bool) {
    if let Expr::Alias(fence) = child
        && fence.name == FENCE
        && is_covered(&fence.expr)
    {
        *child = std::mem::take(&mut *fence.expr);
    }
}

fn fence(mut expr: Expr) -> Expr {
    fn is_or(expr: &Expr) -> bool {
        matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }))
    }
    match &mut expr {
        // A chain stays whole, so that what its terms share is still factored out.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            open(left, is_or);
            open(right, is_or);
        }
        Expr::Not(negated) => open(negated, |negated| !is_or(negated)),
        Expr::BinaryExpr(binary) if is_pattern(binary.op) => {}
        Expr::InList(_) => {}
        Expr::ScalarFunction(call) if call.args.iter().any(Expr::is_volatile) => {}
        _ => return expr,
    }
    expr.alias(FENCE)
}

fn unfence(mut expr: Expr) -> Expr {
    open(&mut expr, |_| true);
    expr
}

/// Runs DataFusion's simplifier on one expression.
pub(crate) fn simplified(expr: Expr, simplify: impl FnOnce(Expr) -> Result<Expr>) -> Result<Expr> {
    let throughout = |expr: Expr, change: fn(Expr) -> Expr| {
        expr.transform_up(|part| Ok(Transformed::yes(change(part)))).map(|changed| changed.data)
    };
    if is_at_risk(&expr)? { throughout(simplify(throughout(expr, fence)?)?, unfence) } else { simplify(expr) }
}

#[derive(Debug)]
pub(super) struct SimplifyFenced;

impl OptimizerRule for SimplifyFenced {
    fn name(&self) -> &str {
        "simplify_expressions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        SimplifyExpressions::new().apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let search = plan.apply_expressions(|expr| {
            Ok(if is_at_risk(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if search != TreeNodeRecursion::Stop {
            return SimplifyExpressions::new().rewrite(plan, config)?.map_data(|plan| Ok(without_constant_keys(plan)));
        }
        let fenced = rewrite_expressions(plan, |expr| Ok(fence(expr)))?;
        SimplifyExpressions::new()
            .rewrite(fenced, config)?
            .map_data(|plan| rewrite_expressions(plan, |expr| Ok(unfence(expr))).map(without_constant_keys))
    }
}
