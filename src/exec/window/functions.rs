//! Each window function's results for rows whose frames are complete.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{PlainAggregateWindowExpr, StandardWindowExpr, WindowUDFExpr};
use itertools::Itertools;

use super::{Marked, Start};
use crate::batches::evaluated;
use crate::semantics::library::{UNFILTERED_WINDOWS, is_extreme};

#[derive(Debug, Clone)]
pub(super) enum Function {
    Place(fn(&Place) -> u64, Place),
    Total(Box<Total>),
}

/// Where the latest row stands in its partition.
#[derive(Debug, Clone, Default)]
pub(super) struct Place {
    row: u64,
    rank: u64,
    dense_rank: u64,
}

impl Place {
    fn advance(&mut self, start: Start) -> &Self {
        if start == Start::Partition {
            *self = Self::default();
        }
        self.row += 1;
        if start >= Start::Peers {
            (self.rank, self.dense_rank) = (self.row, self.dense_rank + 1);
        }
        self
    }
}

impl Function {
    pub fn of(written: &dyn WindowExpr) -> Option<Self> {
        let Some(standard) = written.as_any().downcast_ref::<StandardWindowExpr>() else {
            return Total::of(written.as_any().downcast_ref()?).map(|total| Self::Total(total.into()));
        };
        let read: fn(&Place) -> u64 =
            match standard.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?.fun().name() {
                "row_number" => |place| place.row,
                "rank" => |place| place.rank,
                "dense_rank" => |place| place.dense_rank,
                _ => return None,
            };
        Some(Self::Place(read, Place::default()))
    }

    /// A row's frame ends before the next row that begins this much.
    pub fn frame_end(&self) -> Start {
        if let Self::Total(total) = self { total.end } else { Start::Row }
    }

    /// A column for each batch.
    pub fn results(&mut self, rows: &Marked) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Place(read, place) => {
                let column = |range: Range<usize>| {
                    let places = rows.starts[range].iter().map(|start| read(place.advance(*start)));
                    Arc::new(UInt64Array::from_iter_values(places)) as ArrayRef
                };
                Ok(rows.ranges().map(column).collect())
            }
            Self::Total(total) => total.results(rows),
        }
    }
}

/// An aggregate of the rows from the start of a partition. Those that have one frame are a *step*. Each step is
/// aggregated as a group, and then has the partial results of the steps before it added to its own.
#[derive(Debug, Clone)]
pub(super) struct Total {
    function: AggregateFunctionExpr,
    end: Start,
    /// For each partial result, how to add it up, and its values for the last steps.
    running: Vec<(AddUp, Option<ArrayRef>)>,
}

type AddUp = fn(&ArrayRef, Option<&ArrayRef>, &[bool]) -> Result<ArrayRef>;

/// Running sums that go on from the last of `before`, and begin anew at each of `firsts`.
fn add_up<T: ArrowPrimitiveType>(own: &ArrayRef, before: Option<&ArrayRef>, firsts: &[bool]) -> Result<ArrayRef> {
    let mut sum = before.and_then(|before| before.as_primitive::<T>().iter().next_back()?);
    let sums = own.as_primitive::<T>().iter().zip(firsts).map(|(value, is_first)| {
        sum = match (sum.filter(|_| !is_first), value) {
            (Some(sum), Some(value)) => Some(sum.add_checked(value)?),
            (sum, value) => sum.or(value),
        };
        Ok(sum)
    });
    Ok(Arc::new(sums.collect::<Result<PrimitiveArray<T>>>()?.with_data_type(own.data_type().clone())))
}

impl Total {
    fn of(written: &PlainAggregateWindowExpr) -> Option<Self> {
        let (function, frame) = (written.get_aggregate_expr(), written.get_window_frame());
        let is_extreme = is_extreme(function.fun().name());
        let end = match (&frame.end_bound, frame.units) {
            (bound, _) if bound.is_unbounded() => Start::Partition,
            (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) if !is_extreme => Start::Row,
            (WindowFrameBound::CurrentRow, _) if !is_extreme => Start::Peers,
            _ => return None,
        };
        let adding = |part: &DataType| match part {
            DataType::Int64 => Some(add_up::<Int64Type> as AddUp),
            DataType::UInt64 => Some(add_up::<UInt64Type> as AddUp),
            DataType::Float64 => Some(add_up::<Float64Type> as AddUp),
            DataType::Decimal256(..) => Some(add_up::<Decimal256Type> as AddUp),
            _ => None,
        };
        let parts = if end == Start::Partition { Vec::new() } else { function.state_fields().ok()? };
        let running = parts.iter().map(|part| Some((adding(part.data_type())?, None))).collect::<Option<_>>()?;
        // The operator does not tell whether a function has a FILTER.
        (UNFILTERED_WINDOWS.contains(&function.fun().name())
            && frame.start_bound.is_unbounded()
            && !function.is_distinct()
            && function.groups_accumulator_supported())
        .then(|| Self { function: function.clone(), end, running })
    }

    fn results(&mut self, rows: &Marked) -> Result<Vec<ArrayRef>> {
        let mut firsts = Vec::new();
        let step = |start: &Start| {
            firsts.extend((*start >= self.end).then_some(*start == Start::Partition));
            firsts.len() - 1
        };
        let (steps, mut totals) =
            (rows.starts.iter().map(step).collect_vec(), self.function.create_groups_accumulator()?);
        for (batch, range) in rows.batches.iter().zip(rows.ranges()) {
            let values = evaluated(&self.function.expressions(), batch)?;
            // An accumulator takes every group that it is told of for one that has rows.
            totals.update_batch(&values, &steps[range.clone()], None, steps[range.end - 1] + 1)?;
        }
        if !self.running.is_empty() {
            let mut parts = totals.state(EmitTo::All)?;
            for (part, (add_up, before)) in parts.iter_mut().zip(&mut self.running) {
                *part = add_up(part, before.as_ref(), &firsts)?;
                *before = Some(Arc::clone(part));
            }
            totals.merge_batch(&parts, &(0..firsts.len()).collect_vec(), firsts.len())?;
        }
        let results = totals.evaluate(EmitTo::All)?;
        let column = |range: Range<usize>| match results.len() == steps.len() {
            true => Ok(results.slice(range.start, range.len())),
            false => {
                let steps = UInt64Array::from_iter_values(steps[range].iter().map(|step| *step as u64));
                Ok(take(&results, &steps, None)?)
            }
        };
        rows.ranges().map(column).collect()
    }
}
