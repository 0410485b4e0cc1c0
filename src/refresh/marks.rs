//! Sums up a view's inputs, so that the next refresh can tell what has changed in them.
//!
//! Rows at a source or in a file are hashed. Those of a local table are not read: a segment never
//! changes, so how many rows each one still has of a partition says whether that is the same.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::DFSchema;
use futures::TryStreamExt;
use itertools::Itertools;

use super::chosen::distinct;
use crate::batches::blocking;
use crate::catalog::object::{InputMarks, KeyValues};
use crate::planner::lineage::Input;
use crate::session::select::Prepared;
use crate::statement::expression::unqualified;
use crate::store::load::{comparable, evaluate};
use crate::store::provider::StoredTable;
use crate::{Result, planner};

fn hash(bytes: &[u8]) -> i64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish().cast_signed()
}

impl InputMarks {
    fn add(&mut self, partition: KeyValues, rows: i64, hashes: i64) {
        if rows > 0 {
            let (count, sum) = self.0.entry(partition).or_default();
            (*count, *sum) = (*count + rows, sum.wrapping_add(hashes));
        }
    }

    /// Adds each row of the keys with what `of` gives for it.
    fn add_rows(&mut self, keys: &[ArrayRef], rows: usize, of: impl Fn(usize) -> (i64, i64)) -> Result<()> {
        let keys = keys.iter().map(datafusion::common::utils::normalize_float_zero).collect_vec();
        for (partition, members) in distinct(&keys, rows)? {
            let each = members.iter().map(|row| of(*row as usize));
            let (rows, hashes) = each.fold((0, 0_i64), |all, own| (all.0 + own.0, all.1.wrapping_add(own.1)));
            self.add(partition, rows, hashes);
        }
        Ok(())
    }

    /// The values whose rows differ between the two.
    pub(super) fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = KeyValues> + 'a {
        let all = self.0.keys().merge(other.0.keys()).dedup();
        all.filter(|values| self.0.get(*values) != other.0.get(*values)).cloned()
    }
}

pub(super) fn is_stored(input: &Input) -> bool {
    StoredTable::in_scan(&input.scan).is_some()
}

pub(super) async fn take(input: &Input, prepared: &Prepared) -> Result<InputMarks> {
    if let Some(table) = StoredTable::in_scan(&input.scan) {
        return of_stored(input, table, prepared).await;
    }
    let (summed, keys, mut marks) =
        (input.summed_at_source(prepared.run())?, input.traced().count(), InputMarks::default());
    let is_summed = summed.is_some();
    let plan = match summed {
        Some(plan) => plan,
        None => planner::placed(input.rows()?, &prepared.state, prepared.run()).await?,
    };
    let mut batches = prepared.batches(&plan).await?;
    while let Some(batch) = batches.try_next().await? {
        let ((keys, rest), rows) = (batch.columns().split_at(keys), batch.num_rows());
        if is_summed {
            let [counts, sums] = [0, 1].map(|n| rest[n].as_primitive::<Int64Type>());
            marks.add_rows(keys, rows, |row| (counts.value(row), sums.value(row)))?;
        } else {
            let encoded = (!rest.is_empty()).then(|| comparable(rest)).transpose()?;
            marks.add_rows(keys, rows, |row| (1, encoded.as_ref().map_or(0, |rows| hash(rows.row(row).data()))))?;
        }
    }
    Ok(marks)
}

async fn of_stored(input: &Input, stored: StoredTable, prepared: &Prepared) -> Result<InputMarks> {
    let keys: Vec<_> = input.traced().cloned().map(unqualified).try_collect()?;
    let own = |key| stored.keys.partition.iter().position(|(own, _)| own == key);
    let same_zone = *stored.table.layout.zone == *prepared.run().settings.time_zone;
    let known: Option<Vec<_>> = keys.iter().map(|key| own(key).filter(|_| same_zone)).collect();
    let columns: Vec<_> =
        keys.iter().flat_map(|key| key.column_refs()).map(|c| stored.schema.index_of(&c.name)).try_collect()?;
    let columns = columns.into_iter().sorted().dedup().collect_vec();
    let schema = Arc::new(stored.schema.project(&columns)?);
    let compile = |key| prepared.state.create_physical_expr(key, &DFSchema::try_from(Arc::clone(&schema))?);
    let compiled: Vec<_> = keys.iter().cloned().map(compile).try_collect()?;
    blocking(move || {
        let mut marks = InputMarks::default();
        for part in &stored.table.parts {
            let token = hash(&part.segment.id.to_le_bytes());
            let weigh = |rows: usize| i64::try_from(rows).map_or((0, 0), |rows| (rows, token.wrapping_mul(rows)));
            if let Some(known) = &known {
                let values = known.iter().map(|key| Arc::clone(&part.segment.partition_values()[*key])).collect_vec();
                marks.add_rows(&values, part.segment.blocks(), |block| weigh(part.rows_in(block)))?;
                continue;
            }
            for block in part.blocks() {
                let arrays = part.read(block, &columns)?.into_parts().1;
                let arrays = arrays
                    .iter()
                    .zip(schema.fields())
                    .map(|(array, field)| arrow::compute::cast(array, field.data_type()));
                let batch = RecordBatch::try_new(Arc::clone(&schema), arrays.try_collect()?)?;
                marks.add_rows(&evaluate(&compiled, &batch)?, batch.num_rows(), |_| (1, token))?;
            }
        }
        Ok(marks)
    })
    .await
}
