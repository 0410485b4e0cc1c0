//! `unnest` repeats its input's rows, but DataFusion goes on taking the keys of a GROUP BY below it for unique,
//! and drops a DISTINCT or a join above. So the columns pass through a function that it knows nothing of.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;

use super::function::veil;
use super::rebuild::{columns_of, keeping_names, project};

#[derive(Debug)]
pub(super) struct ForgetUniqueness;

impl AnalyzerRule for ForgetUniqueness {
    fn name(&self) -> &str {
        "farjoin_forget_uniqueness"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut has_changed = false;
        let groups = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)));
        let mended = plan.transform_up_with_subqueries(|mut plan| {
            if let LogicalPlan::Unnest(unnest) = &mut plan
                && unnest.input.exists(groups)?
            {
                (unnest.input, has_changed) = (Arc::new(veiled(&unnest.input)?), true);
            }
            if has_changed { plan.recompute_schema().map(Transformed::yes) } else { Ok(Transformed::no(plan)) }
        })?;
        Ok(mended.data)
    }
}

fn veiled(input: &LogicalPlan) -> Result<LogicalPlan> {
    let values = columns_of(input.schema()).into_iter().map(veil);
    project(input.clone(), keeping_names(values.collect(), input.schema()))
}
