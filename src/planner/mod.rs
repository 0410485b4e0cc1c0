//! Decides what each source is asked, after DataFusion's optimizer has done its part.
//!
//! 1. [`push`] turns each scan of a source into a [`remote_scan::RemoteScan`] and gives it the filters that [`allow`] lets through.
//! 2. [`probe`] sizes the inputs of joins.
//! 3. [`order`], [`merge`] and [`aggregate`] arrange joins and send whole joins and aggregates, by [`size`] and [`cost`].
//! 4. [`reduce`] picks each join's small side, and [`route`] finds the scans that can take its keys.

mod aggregate;
pub(crate) mod allow;
pub(crate) mod cost;
pub(crate) mod explain;
mod join_graph;
pub(crate) mod key_target;
pub(crate) mod keyed_join;
pub(crate) mod lineage;
mod merge;
mod order;
mod probe;
pub(crate) mod push;
mod reduce;
pub(crate) mod remote_scan;
mod route;
pub(crate) mod size;
mod stored;
mod term;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Optimizer, OptimizerRule};

use crate::run::Run;
use crate::semantics::guards::guard_filter;
use crate::semantics::joins::extract_null_safe_keys;
use crate::semantics::optimizer::mended;
use crate::semantics::order::windows_by_keys;
use size::Sizes;

/// DataFusion's rules that put projections between other nodes. They would hide what can be sent, so they run afterwards.
const LATE_RULES: [&str; 3] =
    ["common_sub_expression_eliminate", "extract_leaf_expressions", "push_down_leaf_projections"];

pub(crate) fn early_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    Optimizer::new().rules.into_iter().filter(|rule| !LATE_RULES.contains(&rule.name())).flat_map(mended).collect()
}

/// DataFusion's part.
pub(crate) fn optimized(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    extract_null_safe_keys(state.optimize(plan)?, state)
}

pub(crate) async fn placed(plan: LogicalPlan, state: &SessionState, run: &Arc<Run>) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| push::rows(node, run).map(Transformed::yes))?.data;
    let (plan, sizes) = probe::probe(plan, state, run).await?;
    let plan = arrange(plan, &sizes, run)?.transform_up_with_subqueries(guard_filter)?.data;
    let late = Optimizer::new()
        .rules
        .into_iter()
        .filter(|rule| [LATE_RULES[0], "optimize_projections"].contains(&rule.name()));
    let plan = Optimizer::with_rules(late.flat_map(mended).collect()).optimize(plan, state, |_, _| {})?;
    let plan = plan.transform_up_with_subqueries(windows_by_keys)?.data;
    let plan = plan.transform_up_with_subqueries(|node| push::columns(node).map(Transformed::yes))?.data;
    let plan = plan.transform_down_with_subqueries(|node| reduce::join(node, &sizes, run).map(Transformed::yes))?.data;
    stored::group_by_partition(
        plan.transform_up_with_subqueries(|node| Ok(Transformed::yes(push::late_filters(node))))?.data,
    )
}

/// Sends what it can of each node, from the leaves up. A tree of inner joins is taken as one node.
#[recursive::recursive]
fn arrange(plan: LogicalPlan, sizes: &Sizes, run: &Arc<Run>) -> Result<LogicalPlan> {
    use datafusion::common::tree_node::TreeNode;
    let below = |plan| arrange(plan, sizes, run).map(Transformed::yes);
    if let Some(graph) = join_graph::JoinGraph::of(&plan) {
        return order::cheapest(graph.map_leaves(|leaf| arrange(leaf, sizes, run))?, sizes, run);
    }
    let plan = plan.map_subqueries(below)?.data.map_children(below)?.data;
    match plan {
        LogicalPlan::Join(join) => match merge::join(join, sizes)? {
            LogicalPlan::Join(join) => aggregate::distinct_side(join, run),
            merged => Ok(merged),
        },
        LogicalPlan::Aggregate(node) => aggregate::push(node, run),
        other => push::rows(other, run),
    }
}
