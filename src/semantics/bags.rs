//! `INTERSECT ALL` and `EXCEPT ALL` count each row's copies. DataFusion plans them as plain semi and
//! anti joins, which do not, so the copies are numbered and the numbers must match too.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, col};
use datafusion::optimizer::AnalyzerRule;

use super::floats::unsign;
use super::rebuild::columns_of;

#[derive(Debug)]
pub(super) struct CountCopies;

impl AnalyzerRule for CountCopies {
    fn name(&self) -> &str {
        "farjoin_count_copies"
    }

    /// Ahead of the optimizer, only a set operation makes such a join. Without ALL its left side is distinct.
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_bag_operation = |join: &Join| {
            matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                && join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(datafusion::logical_expr::Distinct::All(_)))
        };
        let counted = plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Join(join) if is_bag_operation(&join) => count_copies(join).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        })?;
        Ok(counted.data)
    }
}

fn count_copies(join: Join) -> Result<LogicalPlan> {
    let (lefts, rights): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    let numbered = |side: Arc<LogicalPlan>, mut keys: Vec<Expr>, name: &str| {
        unsign(&mut keys, side.schema())?;
        LogicalPlanBuilder::from(side)
            .window([row_number().partition_by(keys).build()?.alias(name)])?
            .build()
            .map(Arc::new)
    };
    let (left, right) = (numbered(join.left, lefts, "left_copy")?, numbered(join.right, rights, "right_copy")?);
    let on = join.on.into_iter().chain([(col("left_copy"), col("right_copy"))]).collect();
    let counted =
        Join::try_new(left, right, on, None, join.join_type, join.join_constraint, join.null_equality, false)?;
    LogicalPlanBuilder::from(LogicalPlan::Join(counted)).project(columns_of(&join.schema))?.build()
}
