//! Rows that are kept to be read again: in memory while the limit allows, and in a file past it.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;

use super::leaf::streamed;

/// The memory that the statement's pool has left.
pub(crate) fn free_memory(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit.saturating_sub(context.memory_pool().reserved()),
        _ => usize::MAX,
    }
}

pub(crate) struct SpoolWriter {
    spool: Spool,
    /// Most bytes to keep in memory.
    budget: usize,
    counter: RecordBatchMemoryCounter,
    writer: Option<StreamWriter<BufWriter<File>>>,
}

#[derive(Debug)]
pub(crate) struct Spool {
    pub schema: SchemaRef,
    memory: Vec<RecordBatch>,
    reservation: MemoryReservation,
    file: Option<NamedTempFile>,
    pub rows: usize,
    pub bytes: usize,
}

impl SpoolWriter {
    /// Keeps up to a sixth of the free memory, which leaves room to build a hash table of it.
    pub fn new(schema: SchemaRef, context: &TaskContext) -> Self {
        let reservation = MemoryConsumer::new("collected rows").register(context.memory_pool());
        let spool = Spool { schema, memory: Vec::new(), reservation, file: None, rows: 0, bytes: 0 };
        Self { spool, budget: free_memory(context) / 6, counter: RecordBatchMemoryCounter::new(), writer: None }
    }

    pub fn on_disk(schema: SchemaRef, context: &TaskContext) -> Self {
        Self { budget: 0, ..Self::new(schema, context) }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let spool = &mut self.spool;
        spool.rows += batch.num_rows();
        spool.bytes += farjoin_connector::used_bytes(&batch);
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let held = self.counter.count_batch(&batch);
                if spool.reservation.size() + held < self.budget && spool.reservation.try_grow(held).is_ok() {
                    spool.memory.push(batch);
                    return Ok(());
                }
                let file = spool.file.insert(NamedTempFile::with_prefix("farjoin-")?);
                let writer = self.writer.insert(StreamWriter::try_new_buffered(file.reopen()?, &spool.schema)?);
                spool.memory.drain(..).try_for_each(|earlier| writer.write(&earlier))?;
                spool.reservation.free();
                writer
            }
        };
        Ok(writer.write(&batch)?)
    }

    pub fn finish(self) -> Result<Arc<Spool>> {
        self.writer.map(|mut writer| writer.finish().and_then(|()| writer.flush())).transpose()?;
        Ok(Arc::new(self.spool))
    }
}

impl Spool {
    pub async fn collect(plan: Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Result<Arc<Self>> {
        let mut writer = SpoolWriter::new(plan.schema(), context);
        let mut batches = execute_stream(plan, Arc::clone(context))?;
        while let Some(batch) = batches.try_next().await? {
            writer.push(batch)?;
        }
        writer.finish()
    }

    pub fn is_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Every `step`th batch, from `first`.
    fn share(self: &Arc<Self>, first: usize, step: usize) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        let spool = Arc::clone(self);
        let Some(file) = &self.file else {
            return Box::new((first..self.memory.len()).step_by(step).map(move |n| Ok(spool.memory[n].clone())));
        };
        match file.reopen().map_err(Into::into).and_then(|file| StreamReader::try_new(BufReader::new(file), None)) {
            Ok(reader) => Box::new(reader.map(|batch| Ok(batch?))),
            Err(error) => Box::new(std::iter::once(Err(error.into()))),
        }
    }

    pub fn batches(self: &Arc<Self>) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        self.share(0, 1)
    }

    /// A plan that returns these rows in at most this many partitions.
    pub fn plan(self: &Arc<Self>, partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let step = partitions.min(self.memory.len()).max(1);
        let spool = Arc::clone(self);
        streamed(&self.schema, step, None, move |first, _| stream::iter(spool.share(first, step)).boxed())
    }
}
