//! Stand-ins for those of DataFusion's optimizer rules that as they are can change an answer.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, Filter, GroupingSet, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::utils::is_restrict_null_predicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::joins::{EliminateSteadyJoins, ExtractPlainKeys};
use super::lists::SimplifyFenced;
use super::once::Once;
use super::projections::OptimizeDistinctProjections;
use super::uniqueness::{OnlyWholeKeys, TRUSTING};
use crate::{Error, Reason};

const MOST_REPEATED: usize = 10_000;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rule itself or its stand-in, after what must prepare for it.
pub(crate) fn mended(rule: Rule) -> impl Iterator<Item = Rule> {
    let stand_ins: [Rule; 5] = [
        Arc::new(EliminateSteadyJoins),
        Arc::new(OptimizeDistinctProjections),
        Arc::new(SimplifyFenced),
        Arc::new(ExtractPlainKeys),
        Arc::new(PushDownTurnedFilter),
    ];
    let first = TRUSTING.contains(&rule.name()).then(|| Arc::new(OnlyWholeKeys) as Rule);
    first.into_iter().chain([stand_ins.into_iter().find(|stand_in| stand_in.name() == rule.name()).unwrap_or(rule)])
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

/// Whether a condition that reads no column stands where it must stay, though the optimizer would move it below:
/// on an aggregate that returns a row even of no rows, or on rows that others read too.
fn has_fixed_constant(mut plan: &LogicalPlan) -> bool {
    let mut any_constant = false;
    while let LogicalPlan::Filter(filter) = plan {
        any_constant |= split_conjunction(&filter.predicate).iter().any(|condition| !condition.any_column_refs());
        plan = &filter.input;
    }
    let is_total =
        matches!(plan, LogicalPlan::Aggregate(total) if matches!(total.group_expr[..], [] | [Expr::GroupingSet(_)]));
    any_constant && (is_total || Once::of(plan).is_some())
}

/// Whether a filter would grow large below a projection. It doubles below each of a chain of `SELECT n + n AS n`.
fn would_swell(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let LogicalPlan::Projection(projection) = &*filter.input else { return false };
    let mut added = 0;
    for (column, count) in filter.predicate.column_refs_counts() {
        let Some(n) = projection.schema.maybe_index_of_column(column) else { continue };
        let _ = projection.expr[n].apply(|part| {
            added += if matches!(part, Expr::Column(_) | Expr::Alias(_)) { 0 } else { count - 1 };
            Ok(TreeNodeRecursion::Continue)
        });
    }
    added > MOST_REPEATED
}

/// Keeps `random() < 0.1` where it is, with the other conditions below it. Below a join or a GROUP BY it would be drawn for other rows.
fn volatile_on_top(mut plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut conditions = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        conditions.splice(..0, split_conjunction(&filter.predicate));
        plan = &filter.input;
    }
    if !conditions.iter().any(|condition| condition.is_volatile()) {
        return Ok(None);
    }
    let (volatile, steady): (Vec<_>, Vec<_>) = conditions.into_iter().cloned().partition(Expr::is_volatile);
    let filtered = |input, condition| Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter);
    [steady, volatile].into_iter().filter_map(conjunction).try_fold(plan.clone(), filtered).map(Some)
}

/// An aggregate's first columns, each with whether it is in every grouping set.
pub(crate) fn group_keys(aggregate: &Aggregate) -> Vec<(Expr, bool)> {
    let always = |key: &Expr| match &aggregate.group_expr[..] {
        [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.iter().all(|set| set.contains(key)),
        other => !matches!(other, [Expr::GroupingSet(_)]),
    };
    let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
    keys.into_iter().map(|key| (key.clone(), always(key))).collect()
}

/// `Filter(month = 3) → GROUP BY month, ROLLUP(shop)` filters the rows instead, which the optimizer
/// does only for a plain GROUP BY. A filter on `shop` may be copied below only if it drops the totals,
/// whose `shop` is NULL.
fn below_grouping_sets(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = plan else { return Ok(None) };
    let LogicalPlan::Aggregate(aggregate) = &*filter.input else { return Ok(None) };
    if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
        return Ok(None);
    }
    let (keys, mut above, mut below) = (group_keys(aggregate), Vec::new(), Vec::new());
    let key = |column: &Column| {
        keys.get(aggregate.schema.maybe_index_of_column(column)?).filter(|(key, _)| !key.is_volatile())
    };
    for condition in split_conjunction(&filter.predicate) {
        let columns = condition.column_refs();
        let is_plain = !condition.is_volatile()
            && !condition.exists(|expr| {
                Ok(matches!(
                    expr,
                    Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::OuterReferenceColumn(..)
                ))
            })?;
        let used = columns
            .iter()
            .map(|column| key(column))
            .collect::<Option<Vec<_>>>()
            .filter(|used| is_plain && !used.is_empty());
        let moves = used.as_ref().is_some_and(|used| used.iter().all(|(_, always)| *always));
        let drops_totals = || {
            columns.len() == 1
                && is_restrict_null_predicate(condition.clone(), columns.iter().copied()).unwrap_or_default()
        };
        if moves || (used.is_some() && drops_totals()) {
            let on_rows = |expr| match &expr {
                Expr::Column(column) if let Some((key, _)) = key(column) => Ok(Transformed::yes(key.clone().unalias())),
                _ => Ok(Transformed::no(expr)),
            };
            below.push(condition.clone().transform_up(on_rows)?.data);
        }
        above.extend((!moves).then(|| condition.clone()));
    }
    let Some(below) = conjunction(below) else { return Ok(None) };
    let input = Arc::new(LogicalPlan::Filter(Filter::try_new(below, Arc::clone(&aggregate.input))?));
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new_with_schema(
        input,
        aggregate.group_expr.clone(),
        aggregate.aggr_expr.clone(),
        Arc::clone(&aggregate.schema),
    )?);
    Ok(Some(match conjunction(above) {
        Some(above) => LogicalPlan::Filter(Filter::try_new(above, Arc::new(grouped))?),
        None => grouped,
    }))
}

impl OptimizerRule for PushDownTurnedFilter {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter::new().apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if would_swell(&plan) {
            let limit = format!(
                "the statement is past the limit of {MOST_REPEATED} operations repeated in a condition on computed columns"
            );
            return Err(Error::of(Reason::Limit, limit).into());
        } else if has_fixed_constant(&plan) {
            return Ok(Transformed::no(plan));
        }
        if let Some(apart) = volatile_on_top(&plan)? {
            return Ok(Transformed::yes(apart));
        }
        let turned = turn_constants(plan)?;
        match below_grouping_sets(&turned)? {
            Some(moved) => Ok(Transformed::yes(moved)),
            None => PushDownFilter::new().rewrite(turned, config),
        }
    }
}
