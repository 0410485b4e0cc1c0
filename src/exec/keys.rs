//! The distinct values of a join key, taken from the very rows that are then joined.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter, filter_record_batch, is_not_null};
use arrow::datatypes::{Field, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use crate::batches::spool::Spool;

#[derive(Debug, Clone)]
pub(super) enum Keys {
    Known {
        values: ArrayRef,
        with_null: bool,
    },
    /// Counting stopped at this many.
    TooMany(usize),
}

impl Keys {
    pub fn collect(
        rows: &Arc<Spool>,
        key: &PhysicalExprRef,
        schema: &Schema,
        null_matches: bool,
        most_keys: usize,
        most_bytes: usize,
    ) -> Result<Self> {
        let field = Field::new("key", key.data_type(schema)?, true);
        let mut distinct = new_group_values(Arc::new(Schema::new(vec![field.clone()])), &GroupOrdering::None)?;
        let mut groups = Vec::new();
        for batch in rows.batches() {
            let batch = batch?;
            distinct.intern(&[key.evaluate(&batch)?.into_array(batch.num_rows())?], &mut groups)?;
            // NULL is a group, but no key.
            if distinct.len() - usize::from(!distinct.is_empty()) > most_keys || distinct.size() > most_bytes {
                return Ok(Self::TooMany(distinct.len() - 1));
            }
        }
        let values = if distinct.is_empty() {
            arrow::array::new_empty_array(field.data_type())
        } else {
            distinct.emit(EmitTo::All)?.swap_remove(0)
        };
        let with_null = null_matches && values.logical_null_count() > 0;
        Ok(Self::Known { values: filter(&values, &is_not_null(&values)?)?, with_null })
    }
}

/// Keeps the rows that one batch of keys asked for. A source that compares loosely returns a row
/// to every batch with a key that it calls equal.
pub(super) struct OwnKeys {
    key: PhysicalExprRef,
    values: ArrayRef,
    with_null: bool,
}

impl OwnKeys {
    pub fn new(key: PhysicalExprRef, values: ArrayRef, with_null: bool) -> Self {
        Self { key, values, with_null }
    }

    /// The filter. It is made only when its statement runs, to keep one batch's table in memory at a time.
    pub fn filter(self, schema: &Schema) -> Result<impl Fn(RecordBatch) -> Result<RecordBatch> + use<>> {
        let data_type = self.key.data_type(schema)?;
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let encode = move |values: ArrayRef| converter.convert_columns(&[normalize_float_zero(&values)]);
        let own: HashSet<Box<[u8]>> =
            encode(cast(&self.values, &data_type)?)?.iter().map(|row| row.data().into()).collect();
        Ok(move |batch: RecordBatch| {
            let keys = self.key.evaluate(&batch)?.into_array(batch.num_rows())?;
            let encoded = encode(Arc::clone(&keys))?;
            let keep = encoded
                .iter()
                .enumerate()
                .map(|(n, row)| if keys.is_null(n) { self.with_null } else { own.contains(row.data()) });
            Ok(filter_record_batch(&batch, &BooleanArray::from(keep.collect::<Vec<_>>()))?)
        })
    }
}
