//! Parquet files. DataFusion reads them; they are written here, with their columns encoded side by side.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use farjoin_connector::used_bytes;
use itertools::Itertools;
use parking_lot::Mutex;

use super::write::{Failure, Sink};
use crate::Error;

/// A row group is ended at this size or at this many rows, which bounds the writer's memory.
const GROUP_BYTES: usize = 8 << 20;
const GROUP_ROWS: usize = 1 << 18;
/// Each column of each group has a record that is held until the end, so the groups of a wide table are larger.
const LEAST_COLUMN_BYTES: usize = 32 << 10;
/// Each group's columns try a dictionary anew, until it is this large.
const DICTIONARY_BYTES: usize = 128 << 10;
/// The most of all columns' dictionaries together, and of the values in their open pages.
const ALL_DICTIONARY_BYTES: usize = 2 << 20;
const ALL_PAGE_VALUES: usize = 1 << 20;
/// So many bytes are gathered and then encoded side by side, which makes starting threads worthwhile.
const GATHERED_BYTES: usize = 2 << 20;

pub(super) async fn open(
    paths: &[PathBuf],
    state: &SessionState,
) -> datafusion::common::Result<Arc<dyn TableProvider>> {
    let url = |path: &PathBuf| {
        let url = url::Url::from_file_path(path.canonicalize()?)
            .map_err(|()| Error::file(path, "its path cannot be written as a URL"))?;
        ListingTableUrl::try_new(url, None)
    };
    let format = ParquetFormat::new().with_options(state.default_table_options().parquet);
    let options = ListingOptions::new(Arc::new(format)).with_file_extension("");
    let (urls, mut schemas) = (paths.iter().map(url).collect::<Result<Vec<_>, _>>()?, Vec::new());
    for url in &urls {
        schemas.push(Arc::unwrap_or_clone(options.infer_schema(state, url).await?));
    }
    let schema = Arc::new(Schema::try_merge(schemas)?);
    Ok(Arc::new(ListingTable::try_new(
        ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options).with_schema(schema),
    )?))
}

pub(super) struct ParquetWriter {
    file: SerializedFileWriter<BufWriter<File>>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    /// Those of the open row group, and its rows.
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    threads: usize,
}

impl ParquetWriter {
    pub fn new(out: BufWriter<File>, schema: &SchemaRef, threads: usize) -> Result<Self, Failure> {
        if let Some(span) = schema.fields().iter().find(|field| matches!(field.data_type(), DataType::Interval(_))) {
            return Err(format!(
                "column \"{}\" is an interval, which Parquet cannot hold; cast it to text",
                span.name()
            )
            .into());
        }
        let width = schema.fields().len().max(1);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES.min(ALL_DICTIONARY_BYTES / width))
            .set_data_page_row_count_limit(DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT.min(ALL_PAGE_VALUES.div_ceil(width)))
            .build();
        let (file, factory) =
            ArrowWriter::try_new(out, Arc::clone(schema), Some(properties))?.into_serialized_writer()?;
        let (columns, rows, gathered, gathered_bytes) = Default::default();
        Ok(Self { file, factory, schema: Arc::clone(schema), columns, rows, gathered, gathered_bytes, threads })
    }

    fn end_group(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.rows) > 0 {
            let mut group = self.file.next_row_group()?;
            self.columns.drain(..).try_for_each(|column| column.close()?.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<(), Failure> {
        if self.gathered.is_empty() {
            return Ok(());
        } else if self.rows == 0 {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let mut leaves = self.columns.iter().map(|_| Vec::new()).collect_vec();
        for batch in self.gathered.drain(..) {
            let columns = self.schema.fields().iter().zip(batch.columns());
            let own = columns.map(|(field, values)| compute_leaves(field, values)).flatten_ok();
            leaves.iter_mut().zip(own).try_for_each(|(leaves, leaf)| leaf.map(|leaf| leaves.push(leaf)))?;
            self.rows += batch.num_rows();
        }
        let threads =
            if std::mem::take(&mut self.gathered_bytes) < GATHERED_BYTES { 1 } else { self.threads.min(leaves.len()) };
        let queue = Mutex::new(self.columns.iter_mut().zip(&leaves));
        let work = || {
            std::iter::from_fn(|| queue.lock().next())
                .try_for_each(|(column, leaves)| leaves.iter().try_for_each(|leaf| column.write(leaf)))
        };
        std::thread::scope(|scope| {
            let others = (1..threads).map(|_| scope.spawn(work)).collect_vec();
            others.into_iter().fold(work(), |outcome, other| {
                outcome.and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })?;
        let bytes: usize = self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        if self.rows >= GROUP_ROWS || bytes >= GROUP_BYTES.max(self.columns.len() * LEAST_COLUMN_BYTES) {
            self.end_group()?;
        }
        Ok(())
    }
}

impl Sink for ParquetWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        self.gathered.push(batch.clone());
        // A batch of few rows may hold on to many more.
        self.gathered_bytes += used_bytes(batch).max(GATHERED_BYTES / 16);
        if self.gathered_bytes >= GATHERED_BYTES { self.encode() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<(), Failure> {
        self.encode()?;
        self.end_group()?;
        Ok(self.file.into_inner()?.flush()?)
    }
}
