//! The operator that makes its rows from those of one input, and promises nothing of their order.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};

use super::leaf::{Plan, properties};

pub(crate) trait Pipe: Clone + Debug + Send + Sync + 'static {
    const NAME: &str;

    /// The number of its partitions, and when their rows come.
    fn output(input: &Plan) -> (usize, EmissionType);

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream>;

    fn above(self, input: Plan) -> Plan {
        let (partitions, emission) = Self::output(&input);
        let properties = properties(input.schema(), Partitioning::UnknownPartitioning(partitions), emission);
        Arc::new(PipeExec { pipe: self, input, properties })
    }
}

#[derive(Debug)]
struct PipeExec<P> {
    pipe: P,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl<P: Pipe> DisplayAs for PipeExec<P> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(P::NAME)
    }
}

impl<P: Pipe> ExecutionPlan for PipeExec<P> {
    fn name(&self) -> &str {
        P::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    /// Keeps the optimizer from spreading rows that are only passed on.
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
        Ok(self.pipe.clone().above(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.pipe.execute(&self.input, partition, context)
    }
}
