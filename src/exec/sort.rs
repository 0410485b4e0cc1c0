//! A sort of rows that fit in memory.
//!
//! DataFusion's sorts each batch and merges them all, comparing whole keys. Here the bytes in which keys differ are
//! packed into integers, and those are sorted. Once memory runs short, its operator takes over the rows, and spills.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::substitute::Substitute;
use crate::batches::leaf::{Batches, Plan, resumed};
use crate::batches::spool::free_memory;
use crate::batches::{blocking, evaluated, sliced};

/// An entry is this many bytes of a row's key, above the four of its number.
const PACKED_BYTES: usize = 12;
/// How far into the keys one pass looks for bytes that differ.
const WINDOW: usize = 64;
/// So few rows are sorted by their whole keys.
const FEW_ROWS: usize = 48;
/// Rows are numbered as if each batch had this many.
const BATCH_ROWS: usize = 8192;
/// Gathering rows takes a look at each batch, and a sort cannot be stopped midway.
const MOST_BATCHES: usize = 4096;

#[derive(Debug)]
pub(super) struct PackedSort(SortExec);

impl Substitute for PackedSort {
    fn of(stock: &Plan) -> Option<Self> {
        let stock = stock.downcast_ref::<SortExec>().filter(|stock| stock.fetch().is_none())?;
        let is_sorted = stock.input().equivalence_properties().ordering_satisfy(stock.expr().clone()).ok()?;
        (!is_sorted && converter(stock).is_ok()).then(|| Self(stock.clone()))
    }

    fn batches(&self, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let input = self.0.input().execute(partition, Arc::clone(&context))?.boxed();
        Ok(stream::once(sorted(self.0.clone(), input, context)).try_flatten().boxed())
    }
}

fn converter(stock: &SortExec) -> Result<RowConverter> {
    let (schema, mut fields) = (stock.schema(), Vec::new());
    for key in stock.expr() {
        fields.push(SortField::new_with_options(key.expr.data_type(&schema)?, key.options));
    }
    Ok(RowConverter::new(fields)?)
}

#[expect(clippy::cast_possible_truncation, reason = "the number is an entry's low bytes")]
fn number(entry: u128) -> u32 {
    entry as u32
}

/// A row's batch, and its place in that.
fn place(number: u32) -> (usize, usize) {
    (number as usize / BATCH_ROWS, number as usize % BATCH_ROWS)
}

/// The rows' numbers in the order of their keys. No key is the start of another, so a short one may be padded.
fn order(keys: &[Rows]) -> Vec<u32> {
    let key = |entry: u128| {
        let (batch, row) = place(number(entry));
        keys[batch].row(row).data()
    };
    let mut entries = Vec::with_capacity(keys.iter().map(Rows::num_rows).sum());
    for (batch, keys) in keys.iter().enumerate() {
        entries.extend((0..keys.num_rows()).map(|row| (batch * BATCH_ROWS + row) as u128));
    }
    // Each run's keys are equal up to its offset.
    let mut runs = vec![(0..entries.len(), 0)];
    while let Some((range, offset)) = runs.pop() {
        let run = &mut entries[range.clone()];
        let rest = |entry: u128| key(entry).get(offset..).unwrap_or_default();
        if run.len() <= FEW_ROWS {
            run.sort_unstable_by_key(|entry| (rest(*entry), *entry));
            continue;
        }
        let (mut first, mut differs, mut longest) = ([0; WINDOW], [0_u8; WINDOW], 0);
        first.iter_mut().zip(rest(run[0])).for_each(|(first, byte)| *first = *byte);
        let mut shortest = usize::MAX;
        for own in run.iter().map(|entry| rest(*entry)) {
            itertools::izip!(&mut differs, &first, own).for_each(|(differs, first, byte)| *differs |= first ^ byte);
            (shortest, longest) = (shortest.min(own.len()), longest.max(own.len()));
        }
        let telling = (0..WINDOW.min(longest)).filter(|at| differs[*at] != 0 || *at >= shortest);
        let telling = telling.take(PACKED_BYTES).collect_vec();
        for entry in &mut *run {
            let (own, mut packed) = (rest(*entry), entry.to_be_bytes());
            packed[..PACKED_BYTES].fill(0);
            packed.iter_mut().zip(&telling).for_each(|(byte, at)| *byte = own.get(*at).copied().unwrap_or(0));
            *entry = u128::from_be_bytes(packed);
        }
        run.sort_unstable();
        let (seen, mut start) = (telling.get(PACKED_BYTES - 1).map_or(WINDOW, |last| last + 1), range.start);
        for tied in run.chunk_by(|a, b| a >> 32 == b >> 32).filter(|_| seen < longest) {
            runs.extend((tied.len() > 1).then(|| (start..start + tied.len(), offset + seen)));
            start += tied.len();
        }
    }
    entries.into_iter().map(number).collect()
}

fn gathered(batches: Vec<RecordBatch>, order: Vec<u32>, size: usize, memory: MemoryReservation) -> Batches {
    let starts = (0..order.len()).step_by(size);
    let gather = move |start: usize| {
        let _held = &memory;
        let rows = order[start..].iter().copied().take(size).map(place).collect_vec();
        Ok(interleave_record_batch(&batches.iter().collect_vec(), &rows)?)
    };
    stream::iter(starts.map(gather)).boxed()
}

async fn sorted(stock: SortExec, mut input: Batches, context: Arc<TaskContext>) -> Result<Batches> {
    let (converter, mut counter) = (converter(&stock)?, RecordBatchMemoryCounter::new());
    let memory = MemoryConsumer::new("sorted rows").register(context.memory_pool());
    // The operator that takes over needs room beside what has been read.
    let budget = free_memory(&context) / (4 * stock.input().output_partitioning().partition_count());
    let (mut batches, mut keys) = (Vec::new(), Vec::new());
    while let Some(whole) = input.try_next().await? {
        let mut bytes = counter.count_batch(&whole);
        for batch in sliced(whole, BATCH_ROWS) {
            let own = converter.convert_columns(&evaluated(stock.expr().iter().map(|key| &key.expr), &batch)?)?;
            bytes += own.size() + batch.num_rows() * size_of::<u128>();
            keys.push(own);
            batches.push(batch);
        }
        if batches.len() > MOST_BATCHES || memory.size() + bytes > budget || memory.try_grow(bytes).is_err() {
            let all = resumed(&stock.schema(), stream::iter(batches).map(Ok).chain(input).boxed())?;
            return Ok(SortExec::new(stock.expr().clone(), all).execute(0, context)?.boxed());
        }
    }
    let order = if keys.len() > 2 { blocking(move || Ok(order(&keys))).await? } else { order(&keys) };
    Ok(gathered(batches, order, context.session_config().batch_size(), memory))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use arrow::compute::SortOptions;
    use arrow::datatypes::DataType;

    use super::*;

    #[test]
    fn the_order_is_that_of_the_whole_keys() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        for (shared, letters, descending) in itertools::iproduct!([0, 7, 70, 200], [1, 3, 30], [false, true]) {
            let mut text = |_| {
                let tail: String = (0..random.usize(..=letters)).map(|_| ['\0', 'a'][random.usize(..2)]).collect();
                (random.u8(..) > 9).then(|| "x".repeat(shared) + &tail)
            };
            let texts: ArrayRef = Arc::new((0..3000).map(&mut text).collect::<StringArray>());
            let numbers: ArrayRef = Arc::new((0..3000).map(|_| random.i64(-2..300)).collect::<Int64Array>());
            let options = SortOptions { descending, nulls_first: false };
            let fields = [DataType::Utf8, DataType::Int64].map(|own| SortField::new_with_options(own, options));
            let keys = RowConverter::new(fields.into())?.convert_columns(&[texts, numbers])?;
            let expected = (0..3000).sorted_by_key(|row| keys.row(*row)).collect_vec();
            assert_eq!(order(&[keys]).into_iter().map(|number| place(number).1).collect_vec(), expected);
        }
        Ok(())
    }
}
