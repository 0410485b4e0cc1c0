//! Stand-ins for two of DataFusion's optimizer rules, which as they are can change an answer.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rule itself, or its stand-in.
pub(crate) fn mended(rule: Rule) -> Rule {
    let stand_ins: [Rule; 2] = [Arc::new(ExtractPlainKeys), Arc::new(PushDownTurnedFilter)];
    stand_ins.into_iter().find(|stand_in| stand_in.name() == rule.name()).unwrap_or(rule)
}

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
struct ExtractPlainKeys;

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

/// The optimizer takes `k = 1 AND 1 = k` for a contradiction, and `5 <= k` for tighter than `5 < k`.
/// So constants are moved to the right before it looks.
#[derive(Debug)]
struct PushDownTurnedFilter;

fn turn_constants(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(mut filter) = plan else { return Ok(plan) };
    let turn = |expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if left.as_literal().is_some()
                && right.try_as_col().is_some()
                && let Some(turned) = op.swap() =>
        {
            Ok(Transformed::yes(Expr::BinaryExpr(BinaryExpr::new(right, turned, left))))
        }
        other => Ok(Transformed::no(other)),
    };
    filter.predicate = filter.predicate.transform_up(turn)?.data;
    filter.input = Arc::new(turn_constants(Arc::unwrap_or_clone(filter.input))?);
    Ok(LogicalPlan::Filter(filter))
}

/// Whether a condition that reads no column stands on an aggregate that returns a row even of no
/// rows. The optimizer would move it below, where it can no longer remove that row.
fn filters_total(mut plan: &LogicalPlan) -> bool {
    let mut any_constant = false;
    while let LogicalPlan::Filter(filter) = plan {
        any_constant |= split_conjunction(&filter.predicate).iter().any(|condition| !condition.any_column_refs());
        plan = &filter.input;
    }
    any_constant
        && matches!(plan, LogicalPlan::Aggregate(total) if matches!(total.group_expr[..], [] | [Expr::GroupingSet(_)]))
}

impl OptimizerRule for PushDownTurnedFilter {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter::new().apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if filters_total(&plan) {
            return Ok(Transformed::no(plan));
        }
        PushDownFilter::new().rewrite(turn_constants(plan)?, config)
    }
}
