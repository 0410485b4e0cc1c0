//! Hides from a window what DataFusion has worked out about its rows. From `s = upper(s)`, or from a constant
//! key, it plans an order that it then fails to find.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use crate::batches::leaf::Plan;
use crate::batches::pipe::Pipe;

/// It must run before sorts are placed. Windows that follow one another still share theirs.
#[derive(Debug)]
pub(super) struct HideOrderFromWindows;

impl PhysicalOptimizerRule for HideOrderFromWindows {
    fn name(&self) -> &str {
        "farjoin_hide_order_from_windows"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let is_window = |node: &Plan| node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>();
        let hidden = plan.transform_up(|node| match node.children()[..] {
            [input] if is_window(&node) && !is_window(input) => {
                let input = Unknown.above(Arc::clone(input));
                replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(hidden.data)
    }
}

/// Its input's rows, of which nothing is known.
#[derive(Debug, Clone)]
struct Unknown;

impl Pipe for Unknown {
    const NAME: &str = "UnknownExec";

    fn output(input: &Plan) -> (usize, EmissionType) {
        (input.output_partitioning().partition_count(), input.pipeline_behavior())
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        input.execute(partition, context)
    }
}
