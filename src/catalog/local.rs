//! A table in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use farjoin_connector::BATCH_ROWS;
use itertools::Itertools;

use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct LocalTable {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl LocalTable {
    pub fn new(schema: SchemaRef) -> Result<Self> {
        match schema.fields().iter().map(|field| field.name()).duplicates().next() {
            Some(name) => {
                Err(Error::invalid(format!("a table cannot have two columns named \"{name}\"; rename one with AS")))
            }
            None => Ok(Self { schema, batches: Vec::new() }),
        }
    }

    pub fn from_columns<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<Self> {
        let schema = Schema::new(
            columns.iter().map(|(name, values)| Field::new(*name, values.data_type().clone(), true)).collect_vec(),
        );
        let batch = RecordBatch::try_new(Arc::new(schema), columns.into_iter().map(|(_, values)| values).collect())?;
        Ok(Self { schema: batch.schema(), batches: vec![batch] })
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Adds rows that have this table's column types. Small batches are merged, so that many small inserts scan well.
    pub fn append(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let mut merged = BatchCoalescer::new(Arc::clone(&self.schema), BATCH_ROWS)
            .with_biggest_coalesce_batch_size(Some(BATCH_ROWS / 8));
        let last = self.batches.pop_if(|last| last.num_rows() < BATCH_ROWS / 8);
        for batch in last.into_iter().chain(batches) {
            let mut columns = self.schema.fields().iter().zip(batch.columns());
            if let Some((field, _)) = columns.find(|(field, values)| !field.is_nullable() && values.null_count() > 0) {
                return Err(Error::invalid(format!("column \"{}\" is NOT NULL", field.name())));
            }
            merged.push_batch(relabel(&batch, &self.schema)?)?;
        }
        merged.finish_buffered_batch()?;
        self.batches.extend(std::iter::from_fn(|| merged.next_completed_batch()));
        Ok(())
    }

    pub fn provider(&self, threads: usize) -> Result<Arc<dyn TableProvider>> {
        // A small table keeps its order.
        let share = self.batches.len().div_ceil(threads).max(16);
        let mut partitions = self.batches.chunks(share).map(<[_]>::to_vec).collect_vec();
        partitions.resize(partitions.len().max(1), Vec::new());
        Ok(Arc::new(MemTable::try_new(Arc::clone(&self.schema), partitions)?))
    }
}

/// The same columns under other names.
pub(crate) fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), batch.columns().to_vec(), &options)?)
}
