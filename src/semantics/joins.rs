//! Keeps the optimizer from losing a join, or a part of its condition.

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::once::draws;

/// Makes `IS NOT DISTINCT FROM` a join's key, once the optimizer is done.
pub(crate) fn extract_null_safe_keys(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let extracted = plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Join(join) if join.on.is_empty() => ExtractEquijoinPredicate.rewrite(node, config),
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(extracted.data)
}

/// The optimizer forgets that a join is null-safe when it rearranges it, so meanwhile such a condition stays a filter.
#[derive(Debug)]
pub(super) struct ExtractPlainKeys;

impl OptimizerRule for ExtractPlainKeys {
    fn name(&self) -> &str {
        "extract_equijoin_predicate"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(before) = &plan else { return Ok(Transformed::no(plan)) };
        let extracted = ExtractEquijoinPredicate.rewrite(plan.clone(), config)?;
        let is_null_safe = |null_equality| null_equality == NullEquality::NullEqualsNull;
        let touches = is_null_safe(before.null_equality)
            || matches!(&extracted.data, LogicalPlan::Join(after) if is_null_safe(after.null_equality));
        Ok(if touches { Transformed::no(plan) } else { extracted })
    }
}

/// A join's key that has been folded to a constant becomes its filter. Rearranging joins would lose it.
pub(super) fn without_constant_keys(plan: LogicalPlan) -> LogicalPlan {
    let LogicalPlan::Join(mut join) = plan else { return plan };
    let (is_kept, equal) = (
        join.null_aware,
        if join.null_equality == NullEquality::NullEqualsNull { Operator::IsNotDistinctFrom } else { Operator::Eq },
    );
    let constant =
        join.on.extract_if(.., |(left, right)| !(is_kept || left.any_column_refs() && right.any_column_refs()));
    join.filter = conjunction(
        join.filter.take().into_iter().chain(constant.map(|(left, right)| binary_expr(left, equal, right))),
    );
    LogicalPlan::Join(join)
}

/// The optimizer takes the copies that a join makes of a row for equal, which below `SELECT DISTINCT random()` they are not.
#[derive(Debug)]
pub(super) struct EliminateSteadyJoins;

impl OptimizerRule for EliminateSteadyJoins {
    fn name(&self) -> &str {
        "eliminate_join"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let search = plan.apply_with_subqueries(|node| {
            Ok(if draws(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if search == TreeNodeRecursion::Stop {
            Ok(Transformed::no(plan))
        } else {
            EliminateJoin::new().rewrite(plan, config)
        }
    }
}
