//! The first phase of a GROUP BY, for as long as it has few groups.
//!
//! DataFusion's is made for any number, and spends most of its time hashing and comparing text. Here a
//! short key is one integer in a table that stays in the cache. Once there are too many groups, their
//! partial results are passed on and DataFusion's operator takes the rest of the stream.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, replace_children_if_necessary};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::substitute::Substitute;
use crate::batches::evaluated;
use crate::batches::leaf::{Batches, Plan, resumed};
use crate::batches::numbering::{Numbered, Numbering};
use crate::store::dictionary::unpacked;
use crate::store::scan::StoredScanExec;

/// Partial results that grow with their rows, as lists do, are left to an operator that accounts for them.
const MAX_STATE_BYTES: usize = 2 << 20;

fn suits(stock: &AggregateExec) -> bool {
    let keys = stock.group_expr();
    *stock.mode() == AggregateMode::Partial
        && *stock.input_order_mode() == InputOrderMode::Linear
        && stock.limit_options().is_none()
        && keys.is_single()
        && !keys.is_empty()
        && stock.schema().fields()[..keys.expr().len()].iter().all(|key| Numbering::takes(key.data_type()))
        && stock.aggr_expr().iter().all(|total| total.groups_accumulator_supported() && total.order_bys().is_empty())
}

#[derive(Debug)]
pub(super) struct FewGroups(AggregateExec);

impl FewGroups {
    /// The columns that are keys as they stand, and are read by nothing else.
    fn plain_keys(&self) -> Vec<usize> {
        let (plain, computed): (Vec<_>, Vec<_>) =
            self.0.group_expr().input_exprs().into_iter().partition(|key| key.is::<Column>());
        let arguments = self.0.aggr_expr().iter().flat_map(|total| total.expressions());
        let others = arguments.chain(self.0.filter_expr().iter().flatten().cloned()).chain(computed);
        let read = others.flat_map(|expr| collect_columns(&expr)).collect_vec();
        plain.iter().flat_map(collect_columns).filter(|key| !read.contains(key)).map(|key| key.index()).collect()
    }
}

struct Groups {
    stock: AggregateExec,
    numbering: Numbering,
    /// The keys of the groups, in the runs in which they were first seen.
    keys: Vec<Vec<ArrayRef>>,
    totals: Vec<Box<dyn GroupsAccumulator>>,
}

impl Groups {
    /// Says whether it took the rows.
    fn add(&mut self, batch: &RecordBatch) -> Result<bool> {
        if self.totals.iter().map(|total| total.size()).sum::<usize>() > MAX_STATE_BYTES {
            return Ok(false);
        }
        let keys = evaluated(self.stock.group_expr().expr().iter().map(|(key, _)| key), batch)?;
        let Some(Numbered { numbers, firsts, count }) = self.numbering.of(&keys)? else { return Ok(false) };
        if !firsts.is_empty() {
            self.keys.push(take_arrays(&keys, &firsts, None)?.iter().map(unpacked).collect());
        }
        for (total, written, filter) in
            itertools::izip!(&mut self.totals, self.stock.aggr_expr(), self.stock.filter_expr())
        {
            let (values, filter) = (evaluated(&written.expressions(), batch)?, evaluated(filter, batch)?);
            total.update_batch(&values, numbers, filter.first().map(|passes| passes.as_boolean()), count)?;
        }
        Ok(true)
    }

    fn results(&mut self) -> Result<Option<RecordBatch>> {
        let Some(width) = self.keys.first().map(Vec::len) else { return Ok(None) };
        let key = |n: usize| concat(&self.keys.iter().map(|run| run[n].as_ref()).collect_vec());
        let mut columns: Vec<_> = (0..width).map(key).try_collect()?;
        for total in &mut self.totals {
            columns.extend(total.state(EmitTo::All)?);
        }
        Ok(Some(RecordBatch::try_new(self.stock.schema(), columns)?))
    }
}

impl Substitute for FewGroups {
    fn of(stock: &Plan) -> Option<Self> {
        stock.downcast_ref::<AggregateExec>().filter(|stock| suits(stock)).cloned().map(Self)
    }

    fn batches(&self, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let mut input = match self.0.input().downcast_ref::<StoredScanExec>() {
            Some(scan) => scan.batches(partition, self.plain_keys()),
            None => self.0.input().execute(partition, Arc::clone(&context))?.boxed(),
        };
        let totals = self.0.aggr_expr().iter().map(|total| total.create_groups_accumulator()).try_collect()?;
        let mut groups = Groups { stock: self.0.clone(), numbering: Numbering::default(), keys: Vec::new(), totals };
        let batches = async move {
            let mut rest = stream::empty().boxed();
            while let Some(batch) = input.try_next().await? {
                if !groups.add(&batch)? {
                    let (schema, own) = (groups.stock.input().schema(), groups.stock.input().schema());
                    let left = stream::iter([Ok(batch)]).chain(input).map(move |batch| uncoded(&batch?, &own));
                    let (stock, left) = (Arc::new(groups.stock.clone()), resumed(&schema, left.boxed())?);
                    rest = replace_children_if_necessary(stock, vec![left])?.execute(0, context)?.boxed();
                    break;
                }
            }
            Result::<_>::Ok(stream::iter(groups.results().transpose()).chain(rest))
        };
        Ok(stream::once(batches).try_flatten().boxed())
    }
}

/// The batch in the types of `schema`, from which only keys that a scan left as codes can differ.
fn uncoded(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(values, field): (&ArrayRef, &FieldRef)| {
        if values.data_type() == field.data_type() { Arc::clone(values) } else { unpacked(values) }
    };
    Ok(RecordBatch::try_new(Arc::clone(schema), batch.columns().iter().zip(schema.fields()).map(column).collect())?)
}
