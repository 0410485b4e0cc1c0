//! Turns a stream of rows into segments, within a bounded memory.
//!
//! Rows are gathered into runs. Each run is grouped by partition, sorted, and becomes one segment,
//! while the next is gathered. So adding rows costs the same whatever the table already holds.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{BatchCoalescer, SortColumn, concat_batches, lexsort_to_indices, take, take_record_batch};
use arrow::datatypes::{Field, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use farjoin_connector::{BATCH_ROWS, used_bytes};
use futures::stream::{BoxStream, FuturesOrdered};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::segment::Segment;
use super::{Folder, Keys};
use crate::batches::spool::SpoolWriter;
use crate::batches::{blocking, evaluated, grace, sliced};
use crate::{Error, Result};

pub(super) const MAX_RUN_BYTES: usize = 64 << 20;
/// Batches and partitions with fewer rows than this make poor blocks.
const FEW_ROWS: usize = BATCH_ROWS / 8;

type Input<'a> = BoxStream<'a, Result<RecordBatch>>;

#[derive(Clone)]
pub(crate) struct Loader {
    pub keys: Arc<Keys>,
    pub folder: Option<Arc<Folder>>,
    pub context: Arc<TaskContext>,
}

/// Rows as bytes that sort as they do, NULLs last.
pub(crate) fn comparable(columns: &[ArrayRef]) -> Result<Rows> {
    let last = arrow::compute::SortOptions::default().nulls_last();
    let fields = columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), last));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}

/// Keys to group by, with one zero for floats.
pub(crate) fn evaluate<'a>(
    keys: impl IntoIterator<Item = &'a PhysicalExprRef>,
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    Ok(evaluated(keys, batch)?.iter().map(normalize_float_zero).collect())
}

/// The rows that share their values, by position.
pub(crate) fn groups(values: &[ArrayRef], rows: usize) -> Result<Vec<Vec<u32>>> {
    let mut members = vec![Vec::new(); usize::from(values.is_empty())];
    if values.is_empty() {
        members[0].extend((0..).take(rows));
        return Ok(members);
    }
    let fields = values.iter().map(|values| Field::new("", values.data_type().clone(), true));
    let mut distinct = new_group_values(Arc::new(Schema::new(fields.collect_vec())), &GroupOrdering::None)?;
    let (mut found, mut positions) = (Vec::new(), 0..);
    for start in (0..rows).step_by(BATCH_ROWS) {
        let slices = values.iter().map(|values| values.slice(start, BATCH_ROWS.min(rows - start)));
        distinct.intern(&slices.collect_vec(), &mut found)?;
        members.resize(distinct.len(), Vec::new());
        found.iter().zip(&mut positions).for_each(|(group, row)| members[*group].push(row));
    }
    Ok(members)
}

/// The next run, and whether it is full.
async fn gather(input: &mut Input<'_>, most_bytes: usize) -> Result<(Vec<RecordBatch>, bool)> {
    let (mut run, mut bytes) = (Vec::new(), 0);
    while bytes < most_bytes {
        let Some(batch) = input.try_next().await? else { return Ok((run, false)) };
        // Sorting takes about this much for each row.
        bytes += used_bytes(&batch) + 8 * batch.num_rows();
        run.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
    }
    Ok((run, true))
}

impl Loader {
    /// The rows must have the table's schema.
    pub async fn load(&self, input: Input<'_>) -> Result<Vec<Arc<Segment>>> {
        let threads = self.context.session_config().target_partitions().min(8);
        let limit = match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            _ => usize::MAX,
        };
        // Each run that is being written is held twice over.
        let run_bytes = (limit / 2 / (2 * threads + 1)).min(MAX_RUN_BYTES);
        let mut input = input.fuse().boxed();
        let (mut run, is_full) = gather(&mut input, run_bytes).await?;
        if is_full && self.is_scattered(&run)? {
            input = self.clustered(run, input, run_bytes).await?;
            run = gather(&mut input, run_bytes).await?.0;
        }
        let (mut writing, mut segments) = (FuturesOrdered::new(), Vec::new());
        while !run.is_empty() {
            if writing.len() == threads {
                segments.extend(writing.try_next().await?);
            }
            let loader = self.clone();
            writing.push_back(blocking(move || loader.segment(run).map(Arc::new)));
            run = gather(&mut input, run_bytes).await?.0;
        }
        segments.extend(writing.try_collect::<Vec<_>>().await?);
        Ok(segments)
    }

    fn partition_keys(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.keys.partition.iter().map(|(_, key)| key)
    }

    /// Whether a run's rows are spread thinly over many partitions, going by its last batches.
    fn is_scattered(&self, run: &[RecordBatch]) -> Result<bool> {
        if self.keys.partition.is_empty() {
            return Ok(false);
        }
        let sample = concat_batches(run[0].schema_ref(), run.iter().rev().take(8))?;
        let partitions = groups(&evaluate(self.partition_keys(), &sample)?, sample.num_rows())?.len();
        Ok(partitions * FEW_ROWS / 4 > run.iter().map(RecordBatch::num_rows).sum())
    }

    /// The same rows by way of temporary files, with those of each partition close together.
    async fn clustered(
        &self,
        first: Vec<RecordBatch>,
        mut rest: Input<'_>,
        run_bytes: usize,
    ) -> Result<Input<'static>> {
        let mut spool = SpoolWriter::new(first[0].schema(), &self.context);
        first.into_iter().try_for_each(|batch| spool.push(batch))?;
        while let Some(batch) = rest.try_next().await? {
            spool.push(batch)?;
        }
        let spool = spool.finish()?;
        let (count, keys) = ((2 * spool.bytes / run_bytes + 1).min(grace::MAX_BUCKETS), self.partition_keys().cloned());
        let buckets = grace::cut(&spool, &keys.collect_vec(), count, 0, &self.context).await?;
        Ok(stream::iter(buckets.into_iter().flat_map(|bucket| bucket.batches())).map_err(Error::from).fuse().boxed())
    }

    fn segment(&self, run: Vec<RecordBatch>) -> Result<Segment> {
        let is_plain = self.keys.partition.is_empty() && self.keys.order.is_empty();
        let (blocks, values) = if is_plain { (as_they_come(run)?, Vec::new()) } else { self.arranged(run)? };
        Segment::new(blocks, values, self.folder.as_deref())
    }

    fn sort_values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(evaluated(self.keys.order.iter().map(|(key, _)| key), batch)?)
    }

    fn sort_order(&self, values: Vec<ArrayRef>) -> Result<UInt32Array> {
        let column = |(values, (_, options)): (_, &(_, _))| SortColumn { values, options: Some(*options) };
        Ok(lexsort_to_indices(&values.into_iter().zip(&self.keys.order).map(column).collect_vec(), None)?)
    }

    /// The blocks, and for each partition key its value in each of them.
    fn arranged(&self, mut run: Vec<RecordBatch>) -> Result<(Vec<RecordBatch>, Vec<ArrayRef>)> {
        let schema = run[0].schema();
        // A parallel scan delivers a sorted table's batches out of turn, and sorting sorted rows is nearly free.
        if !self.keys.order.is_empty() {
            let firsts = concat_batches(&schema, &run.iter().map(|batch| batch.slice(0, 1)).collect_vec())?;
            run = self
                .sort_order(self.sort_values(&firsts)?)?
                .values()
                .iter()
                .map(|n| run[*n as usize].clone())
                .collect();
        }
        let whole = concat_batches(&schema, &run)?;
        drop(run);
        let values = evaluate(self.partition_keys(), &whole)?;
        let sort_values = self.sort_values(&whole)?;
        let (mut blocks, mut firsts) = (Vec::new(), Vec::new());
        for members in groups(&values, whole.num_rows())? {
            let mut members = UInt32Array::from(members);
            if !sort_values.is_empty() {
                let order =
                    self.sort_order(sort_values.iter().map(|values| take(values, &members, None)).try_collect()?)?;
                members = order.values().iter().map(|n| members.value(*n as usize)).collect_vec().into();
            }
            for start in (0..members.len()).step_by(BATCH_ROWS) {
                blocks.push(take_record_batch(&whole, &members.slice(start, BATCH_ROWS.min(members.len() - start)))?);
                firsts.push(members.value(start));
            }
        }
        let firsts = UInt32Array::from(firsts);
        Ok((blocks, values.iter().map(|values| take(values, &firsts, None)).try_collect()?))
    }
}

/// Merges small batches and cuts large ones.
fn as_they_come(run: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let mut merged = BatchCoalescer::new(run[0].schema(), BATCH_ROWS).with_biggest_coalesce_batch_size(Some(FEW_ROWS));
    run.into_iter().flat_map(|batch| sliced(batch, BATCH_ROWS)).try_for_each(|batch| merged.push_batch(batch))?;
    merged.finish_buffered_batch()?;
    Ok(std::iter::from_fn(|| merged.next_completed_batch()).collect())
}
