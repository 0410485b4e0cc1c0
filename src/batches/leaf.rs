//! Streams of rows as plans.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Those of an operator whose rows come in no order.
pub(crate) fn properties(schema: SchemaRef, partitioning: Partitioning, emission: EmissionType) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(EquivalenceProperties::new(schema), partitioning, emission, Boundedness::Bounded))
}

/// A plan whose partitions are the streams that `start` makes, given their numbers.
pub(crate) fn streamed(
    schema: &SchemaRef,
    partitions: usize,
    limit: Option<usize>,
    start: impl Fn(usize, Arc<TaskContext>) -> Batches + Send + Sync + 'static,
) -> Result<Plan> {
    let start: Arc<Start> = Arc::new(start);
    let partition = |number| Arc::new(Partition { schema: Arc::clone(schema), number, start: Arc::clone(&start) }) as _;
    Ok(Arc::new(StreamingTableExec::try_new(
        Arc::clone(schema),
        (0..partitions).map(partition).collect(),
        None,
        [],
        false,
        limit,
    )?))
}

/// A plan that is run once, and returns what is left of a stream.
pub(crate) fn resumed(schema: &SchemaRef, batches: Batches) -> Result<Plan> {
    let batches = Mutex::new(Some(batches));
    streamed(schema, 1, None, move |_, _| stream::iter(batches.lock().take()).flatten().boxed())
}

type Start = dyn Fn(usize, Arc<TaskContext>) -> Batches + Send + Sync;

struct Partition {
    schema: SchemaRef,
    number: usize,
    start: Arc<Start>,
}

impl std::fmt::Debug for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "partition {}", self.number)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), (self.start)(self.number, context)))
    }
}
