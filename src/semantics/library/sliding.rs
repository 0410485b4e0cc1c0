//! A total over a moving frame that never subtracts. Taking a float out of a sum does not undo adding it: after
//! `1e20` or a NaN has passed through, what is left is wrong for good.
//!
//! It is a queue made of two stacks. When the older runs out, the newer rows are moved to it, each with the
//! total of itself and all after it. So every row is added twice, whatever the size of the frame.

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

/// For functions whose state is a few numbers, and can be read without harm.
#[derive(Debug)]
pub(super) struct Sliding {
    function: AggregateFunctionExpr,
    /// The states, with that of the oldest row last.
    older: Vec<Vec<ScalarValue>>,
    newer: Vec<Vec<ArrayRef>>,
    of_newer: Box<dyn Accumulator>,
}

impl Sliding {
    pub fn new(function: AggregateFunctionExpr) -> Result<Self> {
        Ok(Self { of_newer: function.create_accumulator()?, function, older: Vec::new(), newer: Vec::new() })
    }

    fn whole(&mut self) -> Result<Box<dyn Accumulator>> {
        let mut whole = self.function.create_accumulator()?;
        for state in self.older.last().into_iter().chain([&self.of_newer.state()?]) {
            whole.merge_batch(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)?;
        }
        Ok(whole)
    }

    fn move_newer(&mut self) -> Result<()> {
        let mut rest = self.function.create_accumulator()?;
        for columns in self.newer.drain(..).rev() {
            for row in (0..columns[0].len()).rev() {
                rest.update_batch(&columns.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>())?;
                self.older.push(rest.state()?);
            }
        }
        self.function.create_accumulator().map(|empty| self.of_newer = empty)
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer.push(values.to_vec());
        self.of_newer.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                self.move_newer()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.whole()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.whole()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a frame has no parts to merge")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + (self.older.capacity() + self.newer.capacity()) * 4 * size_of::<ScalarValue>()
    }
}
