//! Thins the side of a join that is only asked whether it has a match, as by `EXISTS`.
//!
//! The joins look at every pair of rows with one key. But of each key's rows one answers for all, and under a
//! further condition such as `u.day > t.day`, the least and the greatest do.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, partition, take_arrays, take_record_batch};
use arrow::datatypes::Schema;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::batches::evaluated;
use crate::batches::leaf::Plan;
use crate::batches::pipe::Pipe;
use crate::batches::spool::Spool;
use crate::semantics::cast::widens;

/// Fewer rows than this make few pairs, whatever their keys.
const FEW_ROWS: usize = 256;
/// Thinning pays once a key has about this many rows.
const ROWS_PER_KEY: usize = 8;
/// The rows that are kept are passed on at this size.
const MOST_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(super) struct Thinning {
    keys: Vec<PhysicalExprRef>,
    /// The column that the condition compares.
    compared: Option<usize>,
}

/// The side whose rows are not in the result.
pub(super) fn asked_side(join: JoinType) -> Option<JoinSide> {
    match join {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => Some(JoinSide::Right),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => Some(JoinSide::Left),
        _ => None,
    }
}

/// The column of this side that is compared with something of the other, if that is the whole condition.
fn compared_column(filter: &JoinFilter, side: JoinSide) -> Option<usize> {
    use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
    let test = filter.expression().downcast_ref::<BinaryExpr>()?;
    let origin = |column: &Column| &filter.column_indices()[column.index()];
    let is_own = |operand: &&PhysicalExprRef| collect_columns(operand).iter().any(|own| origin(own).side == side);
    let mut own = [test.left(), test.right()].into_iter().filter(is_own).exactly_one().ok()?;
    if let Some(cast) = own.downcast_ref::<CastExpr>()
        && widens(&cast.expr().data_type(filter.schema()).ok()?, cast.cast_type())
    {
        own = cast.expr();
    }
    let is_ordered =
        matches!(test.op(), Lt | LtEq | Gt | GtEq | NotEq) && !own.data_type(filter.schema()).ok()?.is_nested();
    own.downcast_ref::<Column>().filter(|_| is_ordered).map(|column| origin(column).index)
}

/// Whether these rows have many to a key. The keys are counted by those whose hashes are lowest.
pub(super) fn is_crowded(rows: &Arc<Spool>, keys: &[PhysicalExprRef]) -> Result<bool> {
    if rows.rows < FEW_ROWS {
        return Ok(false);
    }
    let (mut sample, one_in) = (HashSet::<u64, RandomState>::default(), rows.rows / FEW_ROWS);
    let highest = u64::MAX / one_in as u64;
    for batch in rows.batches() {
        let batch = batch?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&evaluated(keys, &batch)?, &RandomState::default(), &mut hashes)?;
        sample.extend(hashes.into_iter().filter(|hash| *hash <= highest));
        if sample.len() * one_in * ROWS_PER_KEY >= rows.rows {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A join with no keys has all its rows under one.
pub(super) fn in_nested_loops(plan: Plan) -> Result<Plan> {
    let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() else { return Ok(plan) };
    let Some(side) = asked_side(*join.join_type()) else { return Ok(plan) };
    let Some(thinning) = Thinning::of(side, Vec::new(), join.filter(), &join.left().schema()) else { return Ok(plan) };
    let mut sides = vec![Arc::clone(join.left()), Arc::clone(join.right())];
    let asked = &mut sides[usize::from(side == JoinSide::Right)];
    *asked = thinning.above(Arc::clone(asked));
    replace_children_if_necessary(plan, sides)
}

impl Thinning {
    /// There is none if the condition could tell more of a key's rows apart.
    pub fn of(
        side: JoinSide,
        keys: Vec<PhysicalExprRef>,
        filter: Option<&JoinFilter>,
        schema: &Schema,
    ) -> Option<Self> {
        let compared = filter.map_or(Some(None), |filter| compared_column(filter, side).map(Some))?;
        let is_plain = keys.iter().all(|key| key.data_type(schema).is_ok_and(|own| !own.is_nested() && !own.is_null()));
        (is_plain && (compared.is_some() || !keys.is_empty())).then_some(Self { keys, compared })
    }

    /// Each key's first row by the compared column, and its last. No NULL passes the condition.
    fn thin(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        let rows = concat_batches(&batches[0].schema(), batches)?;
        let (keys, compared) = (evaluated(&self.keys, &rows)?, self.compared.map(|column| rows.column(column)));
        let by = keys.iter().chain(compared).map(|values| SortColumn { values: Arc::clone(values), options: None });
        let order = lexsort_to_indices(&by.collect_vec(), None)?;
        let runs = match keys.is_empty() {
            true => Vec::from([0..order.len(); 1]),
            false => partition(&take_arrays(&keys, &order, None)?)?.ranges(),
        };
        let nulls = compared.and_then(|values| values.logical_nulls());
        let ends = runs.into_iter().flat_map(|run| {
            let mut run = order.values()[run].iter().copied();
            let first = run.find(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row as usize)));
            first.into_iter().chain(run.next_back().filter(|_| compared.is_some()))
        });
        Ok(take_record_batch(&rows, &UInt32Array::from_iter_values(ends))?)
    }
}

impl Pipe for Thinning {
    const NAME: &str = "ThinExec";

    fn output(input: &Plan) -> (usize, EmissionType) {
        (input.output_partitioning().partition_count(), EmissionType::Both)
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (own, mut held, mut rows, mut kept) = (self.clone(), Vec::new(), 0, 0);
        let batches = input.execute(partition, context)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        // Rows are thinned again once they have doubled, so each is sorted only a few times.
        let thinned = batches.map(move |batch| {
            let batch = batch?;
            let is_last = batch.is_none();
            rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
            held.extend(batch);
            if held.is_empty() || (!is_last && rows < 2 * kept.max(FEW_ROWS)) {
                return Ok(None);
            }
            let thinned = own.thin(&std::mem::take(&mut held))?;
            if is_last || thinned.get_array_memory_size() > MOST_BYTES {
                (rows, kept) = (0, 0);
                return Ok(Some(thinned));
            }
            (rows, kept) = (thinned.num_rows(), thinned.num_rows());
            held.push(thinned);
            Ok(None)
        });
        let thinned = thinned.try_filter_map(|batch| std::future::ready(Ok(batch)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), thinned)))
    }
}
