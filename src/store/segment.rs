//! An immutable run of blocks. A block has up to 8,192 rows, all of one partition.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use farjoin_connector::used_bytes;
use itertools::Itertools;

use super::encoded::Encoded;
use super::{Folder, Id, dictionary, narrow, new_id};
use crate::{Error, Result};

/// A longer value is not kept as a bound.
const MAX_BOUND_BYTES: usize = 128;

/// What each block has in one column. A bound that is NULL is not known.
#[derive(Debug, Clone)]
pub(crate) struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: ArrayRef,
}

#[derive(Debug)]
enum Data {
    Memory(Vec<RecordBatch>),
    Encoded(Box<Encoded>),
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub id: Id,
    pub rows: usize,
    pub bytes: usize,
    block_rows: UInt64Array,
    block_bytes: UInt64Array,
    partition_values: Vec<ArrayRef>,
    bounds: Vec<OnceLock<Option<Bounds>>>,
    data: Data,
}

fn count(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

/// Floats have none, since NaN and the two zeros are not ordered as they compare.
fn bounds_of(blocks: &[RecordBatch], column: usize) -> Option<Bounds> {
    let data_type = blocks.first()?.column(column).data_type();
    let is_ordered =
        (data_type.is_primitive() && !data_type.is_floating() && !matches!(data_type, DataType::Interval(_)))
            || matches!(data_type, DataType::Utf8 | DataType::Boolean);
    if !is_ordered {
        return None;
    }
    let each = |new: fn(&DataType) -> Option<Box<dyn Accumulator>>| {
        let bound = |block: &RecordBatch| {
            let mut bound = new(data_type)?;
            bound.update_batch(&block.columns()[column..=column]).ok()?;
            Some(match bound.evaluate().ok()? {
                ScalarValue::Utf8(text) => ScalarValue::Utf8(text.filter(|text| text.len() <= MAX_BOUND_BYTES)),
                other => other,
            })
        };
        ScalarValue::iter_to_array(blocks.iter().map(bound).collect::<Option<Vec<_>>>()?).ok()
    };
    Some(Bounds {
        min: each(|data_type| Some(Box::new(MinAccumulator::try_new(data_type).ok()?)))?,
        max: each(|data_type| Some(Box::new(MaxAccumulator::try_new(data_type).ok()?)))?,
        nulls: Arc::new(blocks.iter().map(|block| block.column(column).null_count() as u64).collect::<UInt64Array>()),
    })
}

impl Segment {
    /// With a folder the blocks are written there, and are removed again unless the segment is committed.
    pub(super) fn new(
        blocks: Vec<RecordBatch>,
        partition_values: Vec<ArrayRef>,
        folder: Option<&Folder>,
    ) -> Result<Self> {
        let (id, schema) = (new_id(), blocks[0].schema());
        let block_rows = blocks.iter().map(|block| block.num_rows() as u64).collect();
        let block_bytes = blocks.iter().map(|block| used_bytes(block) as u64).collect();
        let columns = 0..schema.fields().len();
        let (bounds, data) = match folder {
            Some(folder) => {
                let bounds = columns.map(|column| bounds_of(&blocks, column)).collect_vec();
                let encoded = Encoded::write(id, &blocks, &bounds, folder)?;
                (bounds.into_iter().map_into().collect(), Data::Encoded(encoded.into()))
            }
            None => (columns.map(|_| OnceLock::new()).collect(), Data::Memory(blocks)),
        };
        Ok(Self::assemble(id, [block_rows, block_bytes], partition_values, bounds, data))
    }

    fn assemble(
        id: Id,
        [block_rows, block_bytes]: [UInt64Array; 2],
        partition_values: Vec<ArrayRef>,
        bounds: Vec<OnceLock<Option<Bounds>>>,
        data: Data,
    ) -> Self {
        let [rows, bytes] = [&block_rows, &block_bytes].map(|each| count(each.values().iter().sum()));
        Self { id, rows, bytes, block_rows, block_bytes, partition_values, bounds, data }
    }

    /// A row for each block, with all that is known of it without reading it.
    pub(super) fn index(&self) -> Result<RecordBatch> {
        let mut columns: Vec<(String, ArrayRef)> = vec![
            ("rows".into(), Arc::new(self.block_rows.clone())),
            ("bytes".into(), Arc::new(self.block_bytes.clone())),
        ];
        columns
            .extend(self.partition_values.iter().enumerate().map(|(n, values)| (format!("key {n}"), values.clone())));
        for (n, Bounds { min, max, nulls }) in (0..self.bounds.len()).filter_map(|n| Some((n, self.bounds(n)?.clone())))
        {
            columns.extend([(format!("min {n}"), min), (format!("max {n}"), max), (format!("nulls {n}"), nulls)]);
        }
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    pub(super) fn restore(id: Id, index: &RecordBatch, schema: &SchemaRef, encoded: Encoded) -> Option<Self> {
        let column = |kind: &str, n: usize| index.column_by_name(&format!("{kind} {n}")).cloned();
        let sizes = |name| index.column_by_name(name)?.as_primitive_opt::<UInt64Type>().cloned();
        let bounds = |n| Some(Bounds { min: column("min", n)?, max: column("max", n)?, nulls: column("nulls", n)? });
        Some(Self::assemble(
            id,
            [sizes("rows")?, sizes("bytes")?],
            (0..).map_while(|n| column("key", n)).collect(),
            (0..schema.fields().len()).map(|n| bounds(n).into()).collect_vec(),
            Data::Encoded(encoded.into()),
        ))
    }

    pub(super) fn encoded(&self) -> Option<&Encoded> {
        if let Data::Encoded(encoded) = &self.data { Some(encoded) } else { None }
    }

    pub fn blocks(&self) -> usize {
        self.block_rows.len()
    }

    pub fn block_rows(&self, block: usize) -> usize {
        count(self.block_rows.value(block))
    }

    pub fn all_block_rows(&self) -> ArrayRef {
        Arc::new(self.block_rows.clone())
    }

    pub fn block_bytes(&self, block: usize) -> usize {
        count(self.block_bytes.value(block))
    }

    /// For each partition key, its value in each block.
    pub fn partition_values(&self) -> &[ArrayRef] {
        &self.partition_values
    }

    pub fn bounds(&self, column: usize) -> Option<&Bounds> {
        let compute = || if let Data::Memory(blocks) = &self.data { bounds_of(blocks, column) } else { None };
        self.bounds.get(column)?.get_or_init(compute).as_ref()
    }

    /// Some columns of all of a block's rows, as they are stored: [narrow], or as a [dictionary].
    pub(super) fn stored(&self, block: usize, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        match &self.data {
            Data::Memory(blocks) => Ok(columns.iter().map(|n| Arc::clone(blocks[block].column(*n))).collect()),
            Data::Encoded(encoded) => encoded.read(block, columns),
        }
    }

    /// Stored values of one column of a block, in the table's type.
    pub(super) fn plain(&self, values: &ArrayRef, block: usize, column: usize) -> Result<ArrayRef> {
        let own = self.encoded().map(|encoded| encoded.schema.field(column).data_type());
        match own.filter(|own| narrow::is_narrowed(values.data_type(), own)) {
            Some(own) => {
                let bounds =
                    self.bounds(column).ok_or_else(|| Error::invalid("a stored column has lost its bounds"))?;
                Ok(narrow::widened(values, own, bounds, block)?)
            }
            None => Ok(dictionary::unpacked(values)),
        }
    }

    /// Some columns of all of a block's rows.
    pub fn read(&self, block: usize, columns: &[usize]) -> Result<RecordBatch> {
        match &self.data {
            Data::Memory(blocks) => Ok(blocks[block].project(columns)?),
            Data::Encoded(encoded) => {
                let stored = encoded.read(block, columns)?;
                let plain =
                    stored.iter().zip(columns).map(|(values, n)| self.plain(values, block, *n)).try_collect()?;
                let rows = RecordBatchOptions::new().with_row_count(Some(self.block_rows(block)));
                Ok(RecordBatch::try_new_with_options(Arc::new(encoded.schema.project(columns)?), plain, &rows)?)
            }
        }
    }
}
