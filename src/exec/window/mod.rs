//! The usual window functions, a batch at a time: numbering, ranks, running totals, and totals of a partition.
//!
//! DataFusion's keep a state for each partition, and make each row's result on its own.

mod functions;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, partition};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::functions::Function;
use super::substitute::Substitute;
use crate::batches::evaluated;
use crate::batches::leaf::{Batches, Plan};

/// The most that begins with a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Start {
    Row,
    Peers,
    Partition,
}

/// Rows in their order, with what each begins.
#[derive(Default)]
struct Marked {
    batches: Vec<RecordBatch>,
    starts: Vec<Start>,
}

impl Marked {
    fn push(&mut self, batch: RecordBatch, starts: &[Start]) {
        self.batches.extend((!starts.is_empty()).then_some(batch));
        self.starts.extend(starts);
    }

    /// Each batch's part of `starts`.
    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.batches.iter().scan(0, |end, batch| Some(std::mem::replace(end, *end + batch.num_rows())..*end))
    }
}

#[derive(Debug)]
pub(super) struct Windows {
    input: Plan,
    schema: SchemaRef,
    partition_by: Vec<PhysicalExprRef>,
    order_by: Vec<PhysicalExprRef>,
    functions: Vec<Function>,
}

impl Substitute for Windows {
    fn of(stock: &Plan) -> Option<Self> {
        let (input, written) = match stock.downcast_ref::<BoundedWindowAggExec>() {
            Some(own) if own.input_order_mode == InputOrderMode::Sorted => (own.input(), own.window_expr()),
            _ => stock.downcast_ref::<WindowAggExec>().map(|own| (own.input(), own.window_expr()))?,
        };
        let keys = |own: &Arc<dyn WindowExpr>| (own.partition_by().to_vec(), own.order_by().to_vec());
        let (partition_by, order_by) = written.iter().map(keys).all_equal_value().ok()?;
        Some(Self {
            input: Arc::clone(input),
            schema: stock.schema(),
            partition_by,
            order_by: order_by.into_iter().map(|key| key.expr).collect(),
            functions: written.iter().map(|own| Function::of(own.as_ref())).collect::<Option<_>>()?,
        })
    }

    fn batches(&self, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let keys = |exprs: &[PhysicalExprRef]| Keys { exprs: exprs.to_vec(), last: None };
        let mut pass = Pass {
            schema: Arc::clone(&self.schema),
            keys: [(keys(&self.order_by), Start::Peers), (keys(&self.partition_by), Start::Partition)],
            functions: self.functions.clone(),
            held: Marked::default(),
        };
        let input = self.input.execute(partition, context)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let finished = input.map(move |batch| match batch? {
            Some(batch) => pass.add(&batch),
            None => pass.release(),
        });
        Ok(finished.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed())
    }
}

struct Keys {
    exprs: Vec<PhysicalExprRef>,
    /// Their values in the row before the next batch.
    last: Option<Vec<ArrayRef>>,
}

impl Keys {
    /// The rows whose keys are not those of the row before.
    fn changes(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let mut columns = evaluated(&self.exprs, batch)?;
        let last = self.last.replace(columns.iter().map(|column| column.slice(batch.num_rows() - 1, 1)).collect());
        for (column, before) in columns.iter_mut().zip(last.iter().flatten()) {
            *column = concat(&[before, column])?;
        }
        let runs = if columns.is_empty() { Vec::new() } else { partition(&columns)?.ranges() };
        let later = runs.into_iter().skip(1).map(|run| run.start - usize::from(last.is_some()));
        Ok(last.is_none().then_some(0).into_iter().chain(later).collect())
    }
}

struct Pass {
    schema: SchemaRef,
    keys: [(Keys, Start); 2],
    functions: Vec<Function>,
    /// The rows whose frames may take in rows that are yet to come.
    held: Marked,
}

impl Pass {
    fn add(&mut self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let mut starts = vec![Start::Row; batch.num_rows()];
        for (keys, start) in self.keys.iter_mut().filter(|_| batch.num_rows() > 0) {
            keys.changes(batch)?.into_iter().for_each(|row| starts[row] = *start);
        }
        let complete = match self.functions.iter().map(Function::frame_end).max() {
            None | Some(Start::Row) => Some(starts.len()),
            Some(end) => starts.iter().rposition(|start| *start >= end),
        };
        let cut = complete.unwrap_or(0);
        self.held.push(batch.slice(0, cut), &starts[..cut]);
        let finished = if complete.is_some() { self.release()? } else { Vec::new() };
        self.held.push(batch.slice(cut, starts.len() - cut), &starts[cut..]);
        Ok(finished)
    }

    fn release(&mut self) -> Result<Vec<RecordBatch>> {
        let rows = std::mem::take(&mut self.held);
        let mut columns = rows.batches.iter().map(|batch| batch.columns().to_vec()).collect_vec();
        for function in self.functions.iter_mut().filter(|_| !rows.starts.is_empty()) {
            columns.iter_mut().zip(function.results(&rows)?).for_each(|(columns, result)| columns.push(result));
        }
        columns.into_iter().map(|columns| Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)).collect()
    }
}
