//! Runs its input for the first of several readers, and gives them all those rows.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use crate::batches::leaf::Plan;
use crate::batches::pipe::Pipe;
use crate::batches::relabel;
use crate::batches::spool::Spool;

type Collecting = Shared<BoxFuture<'static, Result<Arc<Spool>, Arc<DataFusionError>>>>;

#[derive(Debug, Clone, Default)]
pub(super) struct SharedRows(Arc<OnceLock<Collecting>>);

impl Pipe for SharedRows {
    const NAME: &str = "OnceExec";

    fn output(_: &Plan) -> (usize, EmissionType) {
        (1, EmissionType::Final)
    }

    fn execute(&self, input: &Plan, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, schema) = (Arc::clone(input), input.schema());
        let collect = || async move { Spool::collect(input, &context).await.map_err(Arc::new) }.boxed().shared();
        let rows = self.0.get_or_init(collect).clone().map_err(DataFusionError::Shared);
        let batches = rows.map_ok(|rows| stream::iter(rows.batches())).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&schema),
            batches.map(move |batch| Ok(relabel(&batch?, &schema)?)),
        )))
    }
}
