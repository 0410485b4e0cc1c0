//! The operator that reads a local table.
//!
//! It has one stream, in the table's order, unless the plan above it gains from more.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, cast, filter_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use itertools::Itertools;

use super::provider::StoredTable;
use super::prune::Wanted;
use super::{Part, RowId, narrow};
use crate::batches::leaf::{self, Batches};

/// Partitions are kept whole only if no stream then has this many times its share of the rows.
const MAX_SKEW: f64 = 1.25;
/// Fewer rows than this stay in one stream, and so in their order.
const MANY_ROWS: usize = 100_000;

/// The position of a part, and a block of it.
type Block = (usize, usize);
/// A column, and the values of it that a filter above the scan can keep.
pub(super) type Span = (usize, RangeInclusive<i128>);

#[derive(Debug, Clone)]
pub(crate) struct StoredScanExec {
    source: Arc<StoredTable>,
    columns: Arc<[usize]>,
    streams: Arc<[Vec<Block>]>,
    wanted: Vec<Arc<Wanted>>,
    ranges: Vec<Span>,
    properties: Arc<PlanProperties>,
}

fn properties(schema: SchemaRef, partitioning: Partitioning) -> Arc<PlanProperties> {
    leaf::properties(schema, partitioning, EmissionType::Incremental)
}

impl StoredScanExec {
    pub(super) fn new(
        source: StoredTable,
        columns: Vec<usize>,
        blocks: Vec<Block>,
        ranges: Vec<Span>,
        threads: usize,
    ) -> Result<Self> {
        let schema = Arc::new(source.schema.project(&columns)?);
        let properties = properties(schema, Partitioning::UnknownPartitioning(1));
        let (source, columns) = (Arc::new(source), columns.into());
        let scan = Self { source, columns, streams: [blocks].into(), wanted: Vec::new(), ranges, properties };
        Ok(scan.by_partition(threads).unwrap_or(scan))
    }

    fn rows(&self, blocks: &[Block]) -> usize {
        blocks.iter().map(|(part, block)| self.source.table.parts[*part].rows_in(*block)).sum()
    }

    /// Deals whole partitions out to the streams, so that a GROUP BY on their keys need not move rows between them.
    fn by_partition(&self, threads: usize) -> Option<Self> {
        let key = |column: &usize| {
            let position = self.columns.iter().position(|own| own == column)?;
            Some(Arc::new(Column::new(self.source.schema.field(*column).name(), position)) as PhysicalExprRef)
        };
        let keys = self.source.partition_columns().filter(|_| self.source.grouped && threads > 1)?;
        let (keys, kept) =
            (keys.iter().map(key).collect::<Option<_>>()?, self.streams[0].iter().collect::<HashSet<_>>());
        let mut partitions =
            self.source.table.partitions().ok()?.into_iter().map(|partition| partition.blocks).collect_vec();
        partitions.iter_mut().for_each(|blocks| blocks.retain(|block| kept.contains(block)));
        partitions.sort_by_cached_key(|blocks| std::cmp::Reverse(self.rows(blocks)));
        let mut streams = vec![(0, Vec::new()); threads];
        for blocks in partitions {
            let (rows, stream) = streams.iter_mut().min_by_key(|(rows, _)| *rows)?;
            *rows += self.rows(&blocks);
            stream.extend(blocks);
        }
        let (rows, streams): (Vec<usize>, Vec<_>) = streams.into_iter().unzip();
        let is_even = *rows.iter().max()? as f64 * threads as f64 <= MAX_SKEW * rows.iter().sum::<usize>() as f64;
        let properties = properties(self.schema(), Partitioning::Hash(keys, threads));
        is_even.then(|| Self { streams: streams.into(), properties, ..self.clone() })
    }

    /// Leaves out blocks and rows that have none of these values.
    pub(super) fn wanting(mut self, wanted: Vec<Wanted>) -> Self {
        for wanted in wanted {
            let kept = self.source.table.parts.iter().map(|part| wanted.keeps(&part.segment)).collect_vec();
            let keep =
                |blocks: &Vec<Block>| blocks.iter().copied().filter(|(part, block)| kept[*part][*block]).collect();
            self.streams = self.streams.iter().map(keep).collect();
            self.wanted.push(Arc::new(wanted));
        }
        *self.source.blocks_read.lock() = self.streams.iter().map(Vec::len).sum();
        self
    }

    /// A copy that has the keys of a join, if it waits for them. `known` gives a key's values, and whether NULL is one.
    pub fn with_keys(&self, join: u32, known: impl Fn(usize) -> Option<(ArrayRef, bool)>) -> Option<Self> {
        let wanted = self.source.slots.iter().filter(|slot| slot.join == join).filter_map(|slot| {
            known(slot.key).and_then(|(values, with_null)| Wanted::new(slot.column, &values, with_null))
        });
        Some(wanted.collect_vec()).filter(|wanted| !wanted.is_empty()).map(|wanted| self.clone().wanting(wanted))
    }

    /// One of its streams. Text in the `coded` columns is left as a dictionary where a file has it so.
    pub fn batches(&self, stream: usize, mut coded: Vec<usize>) -> Batches {
        coded.retain(|n| self.wanted.iter().all(|wanted| wanted.column != self.columns[*n]));
        let scan = self.clone();
        let batches = (0..self.streams[stream].len()).map(move |n| scan.read(scan.streams[stream][n], &coded));
        Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }

    /// The rows that the ranges leave, if they are few enough to be picked before they are widened.
    fn in_ranges(&self, part: &Part, block: usize, stored: &[ArrayRef]) -> Option<BooleanBuffer> {
        let within = |(column, range): &Span| {
            let values = &stored[self.columns.iter().position(|own| own == column)?];
            narrow::within(values, range, part.segment.bounds(*column)?, block)
        };
        let kept = self.ranges.iter().filter_map(within).reduce(|a, b| &a & &b)?;
        let kept = part.left_in(block).map_or(kept.clone(), |left| &kept & left);
        (kept.count_set_bits() <= kept.len() / 4).then_some(kept)
    }

    fn read(&self, (position, block): Block, coded: &[usize]) -> Result<RecordBatch> {
        let (part, width) = (&self.source.table.parts[position], self.source.table.schema().fields().len());
        let stored = self.columns.iter().copied().filter(|column| *column < width).collect_vec();
        let (mut rows, mut schema, mut left) = (part.segment.block_rows(block), self.schema(), part.left_in(block));
        let mut arrays = if stored.is_empty() { Vec::new() } else { part.segment.stored(block, &stored)? };
        if let Some(at) = self.columns.iter().position(|column| *column == width) {
            let first = RowId::new(position, block, 0).0;
            arrays.insert(at, Arc::new(UInt64Array::from_iter_values(first..first + rows as u64)));
        }
        if let Some(kept) = self.in_ranges(part, block, &arrays) {
            let kept = FilterBuilder::new(&BooleanArray::new(kept, None)).optimize().build();
            (arrays, rows, left) = (arrays.iter().map(|array| kept.filter(array)).try_collect()?, kept.count(), None);
        }
        for (n, (array, column)) in
            arrays.iter_mut().zip(&*self.columns).enumerate().filter(|(_, (_, column))| **column < width)
        {
            if coded.contains(&n) && array.as_any_dictionary_opt().is_some() {
                let mut fields = schema.fields().to_vec();
                fields[n] = Arc::new(schema.field(n).clone().with_data_type(array.data_type().clone()));
                schema = Arc::new(Schema::new(fields));
            } else if array.data_type() != schema.field(n).data_type() {
                *array = cast(&part.segment.plain(array, block, *column)?, schema.field(n).data_type())?;
            }
        }
        let matching = self.wanted.iter().filter_map(|wanted| {
            wanted.rows(&arrays[self.columns.iter().position(|column| *column == wanted.column)?])
        });
        let kept = matching.chain(left.cloned()).reduce(|a, b| &a & &b);
        let batch =
            RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))?;
        Ok(kept.map_or(Ok(batch.clone()), |kept| filter_record_batch(&batch, &BooleanArray::new(kept, None)))?)
    }
}

impl DisplayAs for StoredScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "StoredScanExec: blocks={:?}", self.streams.iter().map(Vec::len).collect_vec())
    }
}

impl ExecutionPlan for StoredScanExec {
    fn name(&self) -> &str {
        "StoredScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn repartitioned(&self, count: usize, _: &ConfigOptions) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let [blocks] = &*self.streams else { return Ok(None) };
        let streams = (0..count).map(|first| blocks.iter().copied().skip(first).step_by(count).collect()).collect();
        let properties = properties(self.schema(), Partitioning::UnknownPartitioning(count));
        Ok((self.rows(blocks) >= MANY_ROWS).then(|| Arc::new(Self { streams, properties, ..self.clone() }) as _))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let streams = args.partition().map_or(&self.streams[..], |stream| &self.streams[stream..=stream]);
        let rows = Precision::Exact(streams.iter().map(|blocks| self.rows(blocks)).sum());
        let is_exact = self.wanted.is_empty() && self.ranges.is_empty() && self.source.slots.is_empty();
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(if is_exact {
            rows
        } else {
            rows.to_inexact()
        })))
    }

    fn execute(&self, stream: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.batches(stream, Vec::new()))))
    }
}
