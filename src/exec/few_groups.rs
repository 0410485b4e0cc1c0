//! The first phase of a GROUP BY, for as long as it has few groups.
//!
//! DataFusion's is made for any number, and spends most of its time hashing and comparing text. Here a
//! short key is one integer in a table that stays in the cache. Once there are too many groups, their
//! partial results are passed on and DataFusion's operator takes the rest of the stream.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::{concat, take_arrays};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties, replace_children_if_necessary,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::evaluated;
use super::leaf::streamed;
use super::numbering::Numbering;

/// Partial results that grow with their rows, as lists do, are left to an operator that accounts for them.
const MAX_STATE_BYTES: usize = 2 << 20;

type Plan = Arc<dyn ExecutionPlan>;

/// Puts the operator in, wherever it can do the work.
pub(crate) fn install(plan: Plan) -> Result<Plan> {
    let replace = |plan: Plan| match plan.downcast_ref::<AggregateExec>().filter(|stock| suits(stock)) {
        Some(stock) => Ok(Transformed::yes(Arc::new(FewGroupsExec(stock.clone())) as Plan)),
        None => Ok(Transformed::no(plan)),
    };
    Ok(plan.transform_up(replace)?.data)
}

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
struct FewGroupsExec(AggregateExec);

struct Groups {
    stock: AggregateExec,
    numbering: Numbering,
    /// The keys of the groups, in the runs in which they were first seen.
    keys: Vec<Vec<ArrayRef>>,
    count: usize,
    totals: Vec<Box<dyn GroupsAccumulator>>,
}

impl Groups {
    /// Says whether it took the rows.
    fn add(&mut self, batch: &RecordBatch) -> Result<bool> {
        if self.totals.iter().map(|total| total.size()).sum::<usize>() > MAX_STATE_BYTES {
            return Ok(false);
        }
        let keys = evaluated(self.stock.group_expr().expr().iter().map(|(key, _)| key), batch)?;
        let Some((groups, count)) = self.numbering.of(&keys)? else { return Ok(false) };
        if count > self.count {
            let is_first = |group: &usize| (*group == self.count).then(|| self.count += 1).is_some();
            let firsts = UInt64Array::from_iter_values(groups.iter().positions(is_first).map(|row| row as u64));
            self.keys.push(take_arrays(&keys, &firsts, None)?);
        }
        for (total, written, filter) in
            itertools::izip!(&mut self.totals, self.stock.aggr_expr(), self.stock.filter_expr())
        {
            let (values, filter) = (evaluated(&written.expressions(), batch)?, evaluated(filter, batch)?);
            total.update_batch(&values, groups, filter.first().map(|passes| passes.as_boolean()), count)?;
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

impl DisplayAs for FewGroupsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for FewGroupsExec {
    fn name(&self) -> &str {
        "FewGroupsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.0.children()
    }

    fn apply_expressions(
        &self,
        each: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(each)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        install(with_input(&self.0, children)?)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut input = self.0.input().execute(partition, Arc::clone(&context))?;
        let totals = self.0.aggr_expr().iter().map(|total| total.create_groups_accumulator()).try_collect()?;
        let mut groups =
            Groups { stock: self.0.clone(), numbering: Numbering::default(), keys: Vec::new(), count: 0, totals };
        let batches = async move {
            let mut rest = stream::empty().boxed();
            while let Some(batch) = input.try_next().await? {
                if !groups.add(&batch)? {
                    let (schema, left) = (input.schema(), Mutex::new(Some(stream::iter([Ok(batch)]).chain(input))));
                    let left =
                        streamed(&schema, 1, None, move |_, _| stream::iter(left.lock().take()).flatten().boxed())?;
                    rest = with_input(&groups.stock, vec![left])?.execute(0, context)?.boxed();
                    break;
                }
            }
            Result::<_>::Ok(stream::iter(groups.results().transpose()).chain(rest))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}

fn with_input(stock: &AggregateExec, input: Vec<Plan>) -> Result<Plan> {
    replace_children_if_necessary(Arc::new(stock.clone()), input)
}
