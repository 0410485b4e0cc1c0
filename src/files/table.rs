//! A file as a table. It is read in order, while its parts are decoded side by side.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};

use super::workers::in_order;
use crate::Result;
use crate::batches::leaf::streamed;
use crate::run::Run;

/// Work that makes the next rows.
pub(super) type Part = Box<dyn FnOnce() -> Result<RecordBatch> + Send>;
pub(super) type Parts = Box<dyn Iterator<Item = Result<Part>> + Send>;

/// The parts of a file whose reader makes its batches itself.
pub(super) fn ready(batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Parts {
    Box::new(batches.map(|batch| batch.map(|batch| Box::new(move || Ok(batch)) as Part)))
}

/// The outcomes of work on a file's blocks, in order, each with its number of rows. It blocks while some are done side by side.
pub(super) fn inspected<T: Send + 'static>(
    jobs: impl Iterator<Item = Result<impl FnOnce() -> Result<(usize, T)> + 'static>> + Send + 'static,
    run: &Run,
) -> impl Iterator<Item = Result<(usize, T)>> {
    let outcomes = in_order(jobs, run.settings.threads.get()).boxed();
    futures::executor::block_on_stream(outcomes).map(|outcome| {
        run.check().and(outcome).inspect(|(rows, _)| run.handles.meter.note(|done| done.rows_inspected += rows))
    })
}

pub(super) trait Contents: std::fmt::Debug + Send + Sync {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts;
}

#[derive(Debug)]
pub(super) struct FileTable {
    pub schema: SchemaRef,
    pub rows: usize,
    pub contents: Arc<dyn Contents>,
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.rows)))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let columns = columns.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (schema, contents) = (Arc::new(self.schema.project(&columns)?), Arc::clone(&self.contents));
        streamed(&schema, 1, limit, move |_, context| {
            let batches =
                in_order(Arc::clone(&contents).parts(columns.clone()), context.session_config().target_partitions());
            batches.map_err(DataFusionError::from).boxed()
        })
    }
}
