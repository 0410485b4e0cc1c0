//! Hides from a window what DataFusion has worked out about its rows. From `s = upper(s)`, or from a constant
//! key, it plans an order that it then fails to find.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
    replace_children_if_necessary,
};

use crate::batches::leaf::properties;

type Plan = Arc<dyn ExecutionPlan>;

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
                let input = UnknownExec::plan(Arc::clone(input));
                replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(hidden.data)
    }
}

/// Its input's rows, of which nothing is known.
#[derive(Debug)]
struct UnknownExec(Plan, Arc<PlanProperties>);

impl UnknownExec {
    fn plan(input: Plan) -> Plan {
        let parts = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = properties(input.schema(), parts, input.pipeline_behavior());
        Arc::new(Self(input, properties))
    }
}

impl DisplayAs for UnknownExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for UnknownExec {
    fn name(&self) -> &str {
        "UnknownExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.1
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
