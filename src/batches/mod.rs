//! Batches of rows on their way between operators.

pub(crate) mod grace;
pub(crate) mod leaf;
pub(crate) mod numbering;
pub(crate) mod pipe;
pub(crate) mod spool;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::physical_expr::PhysicalExprRef;

/// The same columns under other names.
pub(crate) fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> crate::Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), batch.columns().to_vec(), &options)?)
}

/// Its rows, at most so many at a time.
pub(crate) fn sliced(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

/// A column for each expression.
pub(crate) fn evaluated<'a>(
    exprs: impl IntoIterator<Item = &'a PhysicalExprRef>,
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>, DataFusionError> {
    exprs.into_iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// Starts work that blocks on a thread of its own.
pub(crate) fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> crate::Result<T> + Send + 'static,
) -> futures::future::BoxFuture<'static, crate::Result<T>> {
    let work = tokio::task::spawn_blocking(work);
    Box::pin(async { work.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? })
}
