//! A table's rows as a value, and the changes that make new values of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use farjoin_connector::ValueText;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::segment::Segment;
use super::{Id, new_id};
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SortKey {
    pub sql: String,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A table's columns and how its rows are arranged.
#[derive(Debug)]
pub(crate) struct Layout {
    pub schema: SchemaRef,
    /// Expressions in SQL.
    pub partition_by: Vec<String>,
    pub order_by: Vec<SortKey>,
    /// The time zone in which the keys are computed, whoever adds rows.
    pub zone: Arc<str>,
    pub keys: OnceLock<Arc<Keys>>,
}

/// A layout's keys, ready to be computed from a batch of its rows.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    /// Each also as a query would have it, on columns with no qualifier.
    pub partition: Vec<(Expr, PhysicalExprRef)>,
    pub order: Vec<(PhysicalExprRef, SortOptions)>,
}

impl Layout {
    pub fn new(fields: &Fields, partition_by: Vec<String>, order_by: Vec<SortKey>, zone: Arc<str>) -> Result<Self> {
        if let Some(name) = fields.iter().map(|field| field.name()).duplicates().next() {
            return Err(Error::invalid(format!(
                "a table cannot have two columns named \"{name}\"; rename one with AS"
            )));
        }
        // A column of bare NULLs is text, as in PostgreSQL.
        let field = |field: &Arc<Field>| match field.data_type() {
            arrow::datatypes::DataType::Null => Field::new(field.name(), arrow::datatypes::DataType::Utf8, true),
            other => Field::new(field.name(), crate::semantics::in_zone(other, &zone), field.is_nullable()),
        };
        let schema = Schema::new(crate::semantics::without_dictionaries(fields).iter().map(field).collect_vec());
        Ok(Self { schema: Arc::new(schema), partition_by, order_by, zone, keys: OnceLock::new() })
    }
}

/// Where a row is in one value of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowId(pub u64);

impl RowId {
    pub fn new(part: usize, block: usize, row: usize) -> Self {
        Self((part as u64) << 40 | (block as u64) << 16 | row as u64)
    }

    pub(super) fn place(self) -> (usize, usize, usize) {
        let bits = |shift: u32, count: u32| usize::try_from(self.0 >> shift & ((1 << count) - 1)).unwrap_or_default();
        (bits(40, 24), bits(16, 24), bits(0, 16))
    }
}

/// A segment as one table has it.
#[derive(Debug, Clone)]
pub(crate) struct Part {
    pub segment: Arc<Segment>,
    /// The rows that are left, for each block that has lost any. It is empty for a block that has lost all.
    pub(super) left: Arc<BTreeMap<usize, BooleanBuffer>>,
    /// It only ever grows, so it tells apart the states that one segment goes through.
    pub deleted: usize,
}

impl Part {
    pub fn new(segment: Arc<Segment>) -> Self {
        Self { segment, left: Arc::default(), deleted: 0 }
    }

    pub fn rows(&self) -> usize {
        self.segment.rows - self.deleted
    }

    pub fn rows_in(&self, block: usize) -> usize {
        self.left.get(&block).map_or(self.segment.block_rows(block), BooleanBuffer::count_set_bits)
    }

    /// The blocks that have any rows left.
    pub fn blocks(&self) -> impl Iterator<Item = usize> {
        (0..self.segment.blocks()).filter(|block| self.left.get(block).is_none_or(|left| !left.is_empty()))
    }

    pub fn left_in(&self, block: usize) -> Option<&BooleanBuffer> {
        self.left.get(&block)
    }

    /// Some columns of a block's rows that are left.
    pub fn read(&self, block: usize, columns: &[usize]) -> Result<RecordBatch> {
        let batch = self.segment.read(block, columns)?;
        Ok(match self.left.get(&block) {
            Some(left) => filter_record_batch(&batch, &BooleanArray::new(left.clone(), None))?,
            None => batch,
        })
    }

    pub(super) fn keep(&mut self, block: usize, left: BooleanBuffer) {
        let count = left.count_set_bits();
        self.deleted += self.rows_in(block) - count;
        Arc::make_mut(&mut self.left).insert(block, if count == 0 { BooleanBuffer::new_unset(0) } else { left });
    }
}

/// The rows of a table that share the values of its partition keys.
pub(crate) struct Partition {
    pub values: Vec<Option<String>>,
    pub rows: usize,
    pub bytes: usize,
    /// Its blocks, each with the position of its part.
    pub blocks: Vec<(usize, usize)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Table {
    /// It stays through every change of rows, and differs for a table that replaces this one.
    pub id: Id,
    pub layout: Arc<Layout>,
    pub parts: Vec<Part>,
}

impl Table {
    pub fn new(layout: Layout) -> Self {
        Self { id: new_id(), layout: Arc::new(layout), parts: Vec::new() }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.layout.schema
    }

    pub fn rows(&self) -> usize {
        self.parts.iter().map(Part::rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.segment.bytes).sum()
    }

    /// All rows, in order.
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let (parts, columns) = (self.parts.clone(), (0..self.schema().fields().len()).collect_vec());
        let blocks = parts.into_iter().flat_map(|part| part.blocks().map(|block| (part.clone(), block)).collect_vec());
        blocks.map(move |(part, block)| part.read(block, &columns))
    }

    pub fn append(&mut self, segments: Vec<Arc<Segment>>) {
        self.parts.extend(segments.into_iter().map(Part::new));
    }

    pub fn delete_blocks(&mut self, blocks: impl IntoIterator<Item = (usize, usize)>) {
        blocks.into_iter().for_each(|(part, block)| self.parts[part].keep(block, BooleanBuffer::new_unset(0)));
        self.parts.retain(|part| part.rows() > 0);
    }

    /// In the order of their values. A table with no partition keys has one, unless it is empty.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let mut found: BTreeMap<Vec<u8>, Partition> = BTreeMap::new();
        for (position, part) in self.parts.iter().enumerate() {
            let values: &[ArrayRef] = part.segment.partition_values();
            let encoded = (!values.is_empty()).then(|| super::load::comparable(values)).transpose()?;
            let printers: Vec<_> = values.iter().map(ValueText::new).try_collect()?;
            for block in part.blocks() {
                let partition =
                    match found.entry(encoded.iter().flat_map(|rows| rows.row(block).data()).copied().collect()) {
                        std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                        new => {
                            let values = printers.iter().map(|printer| printer.get(block)).try_collect()?;
                            new.or_insert(Partition { values, rows: 0, bytes: 0, blocks: Vec::new() })
                        }
                    };
                partition.rows += part.rows_in(block);
                partition.bytes += part.segment.block_bytes(block);
                partition.blocks.push((position, block));
            }
        }
        Ok(found.into_values().collect())
    }

    /// This table's changes since `base`, made to `latest`. There is none if both changed one segment.
    pub fn rebased(&self, base: &Self, latest: &Self) -> Option<Self> {
        if self.id != base.id || latest.id != base.id {
            return None;
        }
        let states = |table: &Self| -> HashMap<Id, usize> {
            table.parts.iter().map(|part| (part.segment.id, part.deleted)).collect()
        };
        let (before, mine, theirs) = (states(base), states(self), states(latest));
        let changed = |states: &HashMap<Id, usize>, id: &Id| states.get(id) != before.get(id);
        if before.keys().any(|id| changed(&mine, id) && changed(&theirs, id)) {
            return None;
        }
        let own = self.parts.iter().filter(|part| !changed(&theirs, &part.segment.id));
        let others = latest.parts.iter().filter(|part| changed(&theirs, &part.segment.id));
        Some(Self { parts: own.chain(others).cloned().collect(), ..self.clone() })
    }
}

/// Rows that are to be deleted. It takes a bit for each row of the blocks that they are in.
#[derive(Default)]
pub(crate) struct Deletion {
    left: HashMap<(usize, usize), usize>,
    blocks: Vec<((usize, usize), BooleanBufferBuilder)>,
    /// The position in `blocks` that the last row had.
    latest: usize,
    pub rows: usize,
}

impl Deletion {
    /// Says whether the row was still there.
    pub fn add(&mut self, table: &Table, row: RowId) -> bool {
        let (part, block, row) = row.place();
        if self.blocks.get(self.latest).is_none_or(|(place, _)| *place != (part, block)) {
            self.latest = *self.left.entry((part, block)).or_insert_with(|| {
                let (own, mut left) = (&table.parts[part], BooleanBufferBuilder::new(0));
                match own.left_in(block) {
                    Some(known) => left.append_buffer(known),
                    None => left.append_n(own.segment.block_rows(block), true),
                }
                self.blocks.push(((part, block), left));
                self.blocks.len() - 1
            });
        }
        let left = &mut self.blocks[self.latest].1;
        let was_there = left.get_bit(row);
        left.set_bit(row, false);
        self.rows += usize::from(was_there);
        was_there
    }

    pub fn apply(self, table: &mut Table) {
        self.blocks.into_iter().for_each(|((part, block), mut left)| table.parts[part].keep(block, left.finish()));
        table.parts.retain(|part| part.rows() > 0);
    }
}
