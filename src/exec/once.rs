//! Runs its input for the first of several readers, and gives them all those rows.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use crate::batches::leaf::properties;
use crate::batches::relabel;
use crate::batches::spool::Spool;

type Plan = Arc<dyn ExecutionPlan>;
pub(super) type SharedRows = Arc<OnceLock<Shared<BoxFuture<'static, Result<Arc<Spool>, Arc<DataFusionError>>>>>>;

#[derive(Debug)]
pub(super) struct OnceExec {
    input: Plan,
    rows: SharedRows,
    properties: Arc<PlanProperties>,
}

impl OnceExec {
    pub fn plan(input: Plan, rows: SharedRows) -> Plan {
        let properties = properties(input.schema(), Partitioning::UnknownPartitioning(1), EmissionType::Final);
        Arc::new(Self { input, rows, properties })
    }
}

impl DisplayAs for OnceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OnceExec {
    fn name(&self) -> &str {
        "OnceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    /// Keeps the optimizer from spreading rows that are only collected.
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
        Ok(Self::plan(children.swap_remove(0), Arc::clone(&self.rows)))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, schema) = (Arc::clone(&self.input), self.schema());
        let collect = || async move { Spool::collect(input, &context).await.map_err(Arc::new) }.boxed().shared();
        let rows = self.rows.get_or_init(collect).clone().map_err(DataFusionError::Shared);
        let batches = rows.map_ok(|rows| stream::iter(rows.batches())).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map(move |batch| Ok(relabel(&batch?, &schema)?)),
        )))
    }
}
