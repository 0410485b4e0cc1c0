//! Keeps the optimizer from dropping a projection that is spelled like the one above it.
//!
//! It takes `SELECT n + 1 AS n FROM (SELECT n + 1 AS n FROM …)` for a single one. So the lower gets a column
//! that nothing reads, which sets the two apart and which the same rule then removes.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{LogicalPlan, Projection, lit};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct OptimizeDistinctProjections;

/// Whether it gives a new value to the name of a column that it reads.
fn redefines(projection: &Projection) -> bool {
    let own = projection.schema.columns().into_iter().zip(&projection.expr);
    let read: HashSet<_> = projection.expr.iter().flat_map(|expr| expr.column_refs()).collect();
    own.filter(|(name, expr)| expr.try_as_col() != Some(name)).any(|(name, _)| read.contains(&name))
}

impl OptimizerRule for OptimizeDistinctProjections {
    fn name(&self) -> &str {
        "optimize_projections"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let set_apart = |mut node| {
            let LogicalPlan::Projection(upper) = &mut node else { return Ok(Transformed::no(node)) };
            let lower = match &*upper.input {
                LogicalPlan::Projection(lower) if redefines(lower) => lower,
                _ => return Ok(Transformed::no(node)),
            };
            let unread = lit(true).alias(config.alias_generator().next("\0unread"));
            let columns = lower.expr.iter().cloned().chain([unread]).collect();
            upper.input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(&lower.input))?));
            Ok(Transformed::yes(node))
        };
        OptimizeProjections::new().rewrite(plan.transform_up_with_subqueries(set_apart)?.data, config)
    }
}
