//! The partitions that a refresh rebuilds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, lit};
use farjoin_connector::ValueText;
use itertools::Itertools;

use crate::Result;
use crate::catalog::object::KeyValues;
use crate::semantics::cast::convert;
use crate::store::load::groups;

/// A key with more values than this is not filtered on, and the rows that are not wanted are dropped here.
const MAX_LISTED: usize = 4500;

/// Each distinct row of some columns as text, with the positions that have it.
pub(super) fn distinct(columns: &[ArrayRef], rows: usize) -> Result<Vec<(KeyValues, Vec<u32>)>> {
    let printers: Vec<_> = columns.iter().map(ValueText::new).try_collect()?;
    let named = |members: Vec<u32>| {
        Ok((printers.iter().map(|printer| printer.get(members[0] as usize)).try_collect()?, members))
    };
    groups(columns, rows)?.into_iter().filter(|members| !members.is_empty()).map(named).collect()
}

/// For some of the partition keys, by position, the values that they must have together.
#[derive(Debug, Default)]
pub(super) struct Chosen(BTreeMap<Vec<usize>, BTreeSet<KeyValues>>);

impl Chosen {
    pub fn add(&mut self, keys: Vec<usize>, values: impl IntoIterator<Item = KeyValues>) {
        self.0.entry(keys).or_default().extend(values);
        self.0.retain(|_, values| !values.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = &KeyValues> {
        self.0.values().flatten()
    }

    pub fn has(&self, partition: &KeyValues) -> bool {
        self.0
            .iter()
            .any(|(keys, values)| values.contains(&keys.iter().map(|key| partition[*key].clone()).collect_vec()))
    }

    /// The rows of a batch that are in these partitions, given its keys.
    pub fn keep(&self, batch: &RecordBatch, keys: &[ArrayRef]) -> Result<RecordBatch> {
        let mut kept = vec![false; batch.num_rows()];
        for (_, members) in distinct(keys, batch.num_rows())?.iter().filter(|(partition, _)| self.has(partition)) {
            members.iter().for_each(|row| kept[*row as usize] = true);
        }
        Ok(filter_record_batch(batch, &BooleanArray::from(kept))?)
    }

    /// A list for each key, which together keep these partitions and maybe more.
    pub fn condition(&self, keys: &[(Expr, DataType)]) -> Option<Expr> {
        let list = |(position, (key, data_type)): (usize, &(Expr, DataType))| {
            let mut wanted = BTreeSet::new();
            for (constrained, values) in &self.0 {
                let at = constrained.iter().position(|own| *own == position)?;
                wanted.extend(values.iter().map(|values| values[at].as_deref()));
            }
            let null = wanted.remove(&None).then(|| key.clone().is_null());
            let texts: StringArray = Some(wanted).filter(|wanted| wanted.len() <= MAX_LISTED)?.into_iter().collect();
            let values = convert(&(Arc::new(texts.clone()) as ArrayRef), data_type).ok()?;
            // A value that does not read back as itself cannot be asked for.
            ValueText::new(&values).and_then(|values| values.all()).ok().filter(|printed| *printed == texts)?;
            let values: Vec<_> =
                (0..values.len()).map(|n| ScalarValue::try_from_array(&values, n).map(lit)).try_collect().ok()?;
            disjunction((!values.is_empty()).then(|| key.clone().in_list(values, false)).into_iter().chain(null))
        };
        conjunction(keys.iter().enumerate().filter_map(list))
    }
}
