//! Finds rows by their keys, in a table that is ordered by them.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays};
use itertools::Itertools;

use super::prune::{Wanted, partition_point};
use super::{RowId, Table};
use crate::Result;

impl Table {
    /// For each row of `keys`, a row that has those values in `columns`, and none twice.
    /// The table must be ordered by these columns, ascending and with NULLs last.
    pub fn find(&self, columns: &[usize], keys: &[ArrayRef]) -> Result<Vec<Option<RowId>>> {
        let options = SortOptions::default().nulls_last();
        let sort = keys.iter().map(|values| SortColumn { values: values.clone(), options: Some(options) });
        let order = lexsort_to_indices(&sort.collect_vec(), None)?;
        let (keys, mut found) = (take_arrays(keys, &order, None)?, vec![None; order.len()]);
        let wanted = Wanted::new(columns[0], &keys[0], false).filter(|_| keys[0].null_count() == 0);
        // A row that changes is likely to have changed lately.
        let mut missing = order.len();
        for (position, part) in self.parts.iter().enumerate().rev() {
            let candidates = wanted.as_ref().and_then(|wanted| wanted.candidates(&part.segment));
            for block in part.blocks() {
                let range = candidates.as_ref().map_or(0..order.len(), |candidates| candidates[block].clone());
                if range.is_empty() || missing == 0 {
                    continue;
                }
                let (rows, left) = (part.segment.read(block, columns)?, part.left_in(block));
                let each: Vec<_> = keys
                    .iter()
                    .zip(rows.columns())
                    .map(|(keys, rows)| make_comparator(keys, rows, options))
                    .try_collect()?;
                let compare = |key, row| {
                    each.iter().map(|compare| compare(key, row)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
                };
                let (first, mut row, count) =
                    (partition_point(range.clone(), |key| compare(key, 0).is_lt()), 0, rows.num_rows());
                for key in first..range.end {
                    let place = &mut found[order.value(key) as usize];
                    if place.is_some() {
                        continue;
                    } else if row < count && compare(key, row).is_gt() {
                        row = partition_point(row + 1..count, |row| compare(key, row).is_gt());
                    }
                    while row < count && place.is_none() && compare(key, row).is_eq() {
                        *place = left.is_none_or(|left| left.value(row)).then(|| RowId::new(position, block, row));
                        row += 1;
                    }
                    missing -= usize::from(place.is_some());
                    if row == count {
                        break;
                    }
                }
            }
        }
        Ok(found)
    }

    /// The block of one column that a row is in, and its place there.
    pub fn value(&self, id: RowId, column: usize) -> Result<(ArrayRef, usize)> {
        let (part, block, row) = id.place();
        Ok((self.parts[part].segment.read(block, &[column])?.column(0).clone(), row))
    }
}
