//! Finds the blocks that filters and join keys leave worth reading.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use itertools::Itertools;

use super::segment::{Bounds, Segment};
use super::{Keys, Table};

/// Integer keys that span at most this many values are looked up in a bitmap.
const MAX_SPAN: i64 = 1 << 25;

/// What some filters say of a segment's blocks. A test that cannot be made keeps them all.
pub(super) struct Pruner {
    schema: SchemaRef,
    by_bounds: Option<Arc<PruningPredicate>>,
    /// The filters that read nothing but partition keys, on a batch of those.
    by_partition: Option<(PhysicalExprRef, SchemaRef)>,
}

impl Pruner {
    pub fn new(filters: &[Expr], table: &Table, keys: &Keys, schema: &SchemaRef, session: &dyn Session) -> Self {
        let compile = |filters: Vec<Expr>, schema: &SchemaRef| {
            session.create_physical_expr(conjunction(filters)?, &DFSchema::try_from(Arc::clone(schema)).ok()?).ok()
        };
        let by_bounds = compile(filters.to_vec(), schema)
            .and_then(|filter| PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).build(filter));
        let names = (0..keys.partition.len()).map(|n| format!("\0key {n}")).collect_vec();
        let on_keys = |filter: &Expr| {
            let as_key = |expr: Expr| match keys.partition.iter().position(|(key, _)| *key == expr) {
                Some(n) => Ok(Transformed::yes(Expr::Column(Column::new_unqualified(&names[n])))),
                None => Ok(Transformed::no(expr)),
            };
            let filter = filter.clone().transform_down(as_key).ok()?.data;
            let reads_keys = filter.any_column_refs() && filter.column_refs().iter().all(|c| names.contains(&c.name));
            reads_keys.then_some(filter)
        };
        // A key of instants that was computed in another zone is another key.
        let same_zone = session.config_options().execution.time_zone.as_deref() == Some(&table.layout.zone);
        let by_partition = table.parts.first().filter(|_| same_zone).and_then(|part| {
            let values = part.segment.partition_values().iter().zip(&names);
            let fields = values.map(|(values, name)| Field::new(name, values.data_type().clone(), true));
            let schema = Arc::new(Schema::new(fields.collect_vec()));
            Some((compile(filters.iter().filter_map(on_keys).collect(), &schema)?, schema))
        });
        Self { schema: Arc::clone(schema), by_bounds, by_partition }
    }

    pub fn keeps(&self, segment: &Segment) -> Vec<bool> {
        let statistics = Statistics { segment, schema: &self.schema };
        let kept = self.by_bounds.as_ref().and_then(|predicate| predicate.prune(&statistics).ok());
        let mut kept = kept.unwrap_or_else(|| vec![true; segment.blocks()]);
        let holds = self.by_partition.as_ref().and_then(|(filter, schema)| {
            let values = RecordBatch::try_new(Arc::clone(schema), segment.partition_values().to_vec()).ok()?;
            filter.evaluate(&values).ok()?.into_array(segment.blocks()).ok()?.as_boolean_opt().cloned()
        });
        kept.iter_mut().zip(holds.iter().flatten()).for_each(|(kept, holds)| *kept &= holds == Some(true));
        kept
    }
}

struct Statistics<'a> {
    segment: &'a Segment,
    schema: &'a Schema,
}

impl Statistics<'_> {
    fn bound(&self, column: &Column, pick: fn(&Bounds) -> &ArrayRef) -> Option<ArrayRef> {
        let (position, field) = self.schema.column_with_name(&column.name)?;
        cast(pick(self.segment.bounds(position)?), field.data_type()).ok()
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, |bounds| &bounds.min)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, |bounds| &bounds.max)
    }

    fn num_containers(&self) -> usize {
        self.segment.blocks()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.segment.bounds(self.schema.index_of(&column.name).ok()?)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(self.segment.all_block_rows())
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// The values of one column that a join or a list asks for.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub column: usize,
    /// Sorted, in a type that holds every value of the column.
    values: ArrayRef,
    with_null: bool,
    /// The least of some integers that lie close together, and a bit for each from there on.
    bitmap: Option<(i64, Vec<u64>)>,
}

impl Wanted {
    /// `values` has no NULL.
    pub fn new(column: usize, values: &ArrayRef, with_null: bool) -> Option<Self> {
        let values = arrow::compute::sort(values, None).ok()?;
        let bitmap = values.data_type().is_signed_integer().then(|| {
            let numbers = cast(&values, &DataType::Int64).ok()?;
            let numbers = numbers.as_primitive::<Int64Type>().values();
            let least = *numbers.first()?;
            let span = numbers.last()?.checked_sub(least).filter(|span| *span < MAX_SPAN)?;
            let mut bits = vec![0; usize::try_from(span / 64 + 1).ok()?];
            for offset in numbers.iter().filter_map(|n| usize::try_from(n - least).ok()) {
                bits[offset / 64] |= 1 << (offset % 64);
            }
            Some((least, bits))
        });
        Some(Self { column, values, with_null, bitmap: bitmap.flatten() })
    }

    /// For each block, the positions of the values that lie within its bounds. There are none if it has no bounds.
    pub fn candidates(&self, segment: &Segment) -> Option<Vec<std::ops::Range<usize>>> {
        let bounds = segment.bounds(self.column)?;
        let search = |bound: &ArrayRef, unknown: usize, is_before: fn(std::cmp::Ordering) -> bool| {
            let bound = cast(bound, self.values.data_type()).ok()?;
            let compare = make_comparator(&self.values, &bound, SortOptions::default()).ok()?;
            let first = |block| partition_point(0..self.values.len(), |value| is_before(compare(value, block)));
            Some((0..bound.len()).map(|block| if bound.is_null(block) { unknown } else { first(block) }).collect_vec())
        };
        let starts = search(&bounds.min, 0, std::cmp::Ordering::is_lt)?;
        let ends = search(&bounds.max, self.values.len(), std::cmp::Ordering::is_le)?;
        Some(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    pub(super) fn keeps(&self, segment: &Segment) -> Vec<bool> {
        let (Some(candidates), Some(bounds)) = (self.candidates(segment), segment.bounds(self.column)) else {
            return vec![true; segment.blocks()];
        };
        let nulls = bounds.nulls.as_primitive::<arrow::datatypes::UInt64Type>().values();
        candidates.iter().zip(nulls).map(|(found, nulls)| !found.is_empty() || (self.with_null && *nulls > 0)).collect()
    }

    /// The rows that may have one of the values, if that is cheap to tell.
    pub(super) fn rows(&self, column: &ArrayRef) -> Option<BooleanBuffer> {
        let (least, bits) = self.bitmap.as_ref().filter(|_| !self.with_null)?;
        let has = |value: i64| {
            let offset = value.wrapping_sub(*least).cast_unsigned();
            let word = usize::try_from(offset / 64).ok().and_then(|word| bits.get(word));
            word.is_some_and(|word| word >> (offset % 64) & 1 == 1)
        };
        fn each<T: Copy>(values: &[T], has: impl Fn(T) -> bool) -> BooleanBuffer {
            let word = |chunk: &[T]| {
                chunk.iter().enumerate().fold(0_u64, |word, (n, value)| word | u64::from(has(*value)) << n)
            };
            BooleanBuffer::new(values.chunks(64).map(word).collect_vec().into(), 0, values.len())
        }
        match column.data_type() {
            DataType::Int32 => Some(each(column.as_primitive::<Int32Type>().values(), |n| has(n.into()))),
            DataType::Int64 => Some(each(column.as_primitive::<Int64Type>().values(), has)),
            _ => None,
        }
    }
}

/// The first position at which `is_before` no longer holds.
pub(crate) fn partition_point(mut range: std::ops::Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}
