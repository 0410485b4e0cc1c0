//! There is one NaN, which is greater than every number, and `-0` equals `0`.
//!
//! Arrow orders floats by their bits, so a NaN with a sign comes first. Processors make such NaNs, of `inf - inf` for
//! one. They are replaced wherever they can arise or come in, which leaves comparisons as the planner knows them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use num_traits::Float;

use super::arithmetic::Operation;
use super::function::{Returns, function};

const NAN_MAKERS: [&str; 14] =
    ["sqrt", "ln", "log", "log2", "log10", "power", "sin", "cos", "tan", "cot", "asin", "acos", "acosh", "atanh"];

pub(crate) fn with_one_nan(values: ArrayRef) -> ArrayRef {
    fn mended<T: ArrowPrimitiveType<Native: Float>>(values: ArrayRef) -> ArrayRef {
        let floats = values.as_primitive::<T>();
        if !floats.values().iter().fold(false, |any, x| any | x.is_nan()) {
            return values;
        }
        Arc::new(floats.unary::<_, T>(|x| if x.is_nan() { T::Native::nan() } else { x }))
    }
    match values.data_type() {
        DataType::Float32 => mended::<Float32Type>(values),
        DataType::Float64 => mended::<Float64Type>(values),
        _ => values,
    }
}

/// The value, through [`with_one_nan`] if it is a float.
pub(crate) fn one_nan(value: Expr, own: &DataType) -> Expr {
    if !own.is_floating() {
        return value;
    }
    function("float", Returns::Same, |values| Ok(with_one_nan(Arc::clone(&values[0])))).call(vec![value])
}

/// Mends one expression whose parts have their types.
pub(super) fn mend(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let makes_nan = match &mut expr {
        Expr::Negative(_) => true,
        Expr::ScalarFunction(call) => NAN_MAKERS.contains(&call.name()),
        Expr::Cast(cast) => cast.expr.get_type(schema)?.is_string() && cast.expr.as_literal().is_none(),
        // DISTINCT goes by the bits, and adding zero takes the sign from a zero.
        Expr::AggregateFunction(call) if call.params.distinct => {
            for argument in &mut call.params.args {
                let own = argument.get_type(schema)?;
                if own.is_floating() {
                    *argument = Operation::Add.of(std::mem::take(argument), cast(lit(0.0), own));
                }
            }
            false
        }
        _ => false,
    };
    if makes_nan { expr.get_type(schema).map(|own| one_nan(expr, &own)) } else { Ok(expr) }
}
