//! DataFusion takes a key that is unique in one table of a join for unique among the groups of that join. It then drops
//! `day` from `ORDER BY k, day` or from a further `GROUP BY k, day`. So what it knows is put right before it is used.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Dependency, FunctionalDependence, FunctionalDependencies, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// The rules that trust it.
pub(super) const TRUSTING: [&str; 3] = ["optimize_projections", "eliminate_duplicated_expr", "eliminate_join"];

#[derive(Debug)]
pub(super) struct OnlyWholeKeys;

impl OptimizerRule for OnlyWholeKeys {
    fn name(&self) -> &str {
        "farjoin_only_whole_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if plan.schema().functional_dependencies().is_empty() {
            return Ok(Transformed::no(plan));
        }
        let LogicalPlan::Aggregate(mut groups) = plan else { return plan.recompute_schema().map(Transformed::yes) };
        let (keys, fields) = (0..groups.schema.fields().len() - groups.aggr_expr.len(), groups.schema.fields());
        let nullable = fields[keys.clone()].iter().any(|key| key.is_nullable());
        let whole = FunctionalDependence::new(keys.collect(), (0..fields.len()).collect(), nullable)
            .with_mode(Dependency::Single);
        let known = if matches!(groups.group_expr[..], [] | [Expr::GroupingSet(_)]) { Vec::new() } else { vec![whole] };
        groups.schema =
            Arc::new(groups.schema.as_ref().clone().with_functional_dependencies(FunctionalDependencies::new(known))?);
        Ok(Transformed::yes(LogicalPlan::Aggregate(groups)))
    }
}
