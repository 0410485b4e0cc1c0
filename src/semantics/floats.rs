//! There is one NaN, which is greater than every number, and `-0` equals `0`.
//!
//! Arrow orders floats by their bits, so a NaN with a sign comes first. Processors make such NaNs, of `inf - inf` for
//! one. They are replaced wherever they can arise or come in, which leaves comparisons as the planner knows them.

use std::fmt::{Display, LowerExp};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{AggregateFunctionParams, WindowFunctionParams};
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr};
use num_traits::Float;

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

const UNSIGNED_ZERO: &str = "unsigned zero";

/// Sorts, windows and DISTINCT go by the bits, so their keys lose the sign of a zero.
pub(super) fn unsign<'a>(keys: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    for key in keys {
        if key.get_type(schema)?.is_floating()
            && !matches!(key, Expr::ScalarFunction(call) if call.name() == UNSIGNED_ZERO)
        {
            let unsigned = function(UNSIGNED_ZERO, Returns::Same, |values| Ok(normalize_float_zero(&values[0])));
            *key = unsigned.call(vec![std::mem::take(key)]);
        }
    }
    Ok(())
}

/// Rows that tie on the last key may come in any order.
pub(super) fn mend_order(keys: &mut [SortExpr], schema: &DFSchema) -> Result<()> {
    unsign(keys.iter_mut().rev().skip(1).map(|key| &mut key.expr), schema)
}

/// Mends one expression whose parts have their types.
pub(super) fn mend(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let makes_nan = match &mut expr {
        Expr::Negative(_) => true,
        Expr::ScalarFunction(call) => NAN_MAKERS.contains(&call.name()),
        Expr::Cast(cast) => cast.expr.get_type(schema)?.is_string() && cast.expr.as_literal().is_none(),
        Expr::AggregateFunction(call) if call.params.distinct => {
            let AggregateFunctionParams { args, order_by, .. } = &mut call.params;
            unsign(args.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr)), schema).map(|()| false)?
        }
        Expr::AggregateFunction(call) => mend_order(&mut call.params.order_by, schema).map(|()| false)?,
        Expr::WindowFunction(call) => {
            let WindowFunctionParams { partition_by, order_by, args, distinct, .. } = &mut call.params;
            unsign(args.iter_mut().filter(|_| *distinct), schema)?;
            unsign(partition_by.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr)), schema)
                .map(|()| false)?
        }
        _ => false,
    };
    if makes_nan { expr.get_type(schema).map(|own| one_nan(expr, &own)) } else { Ok(expr) }
}

/// As PostgreSQL casts them: `1` and `1e+15`, where results show `1.0` and `1000000000000000.0`.
pub(super) fn as_text(floats: &ArrayRef) -> Result<StringArray, ArrowError> {
    fn written<T: Float + Display + LowerExp + FromStr>(float: T, plain_digits: i32) -> String {
        let parts = |text: String| {
            text.split_once('e').and_then(|(digits, power)| Some((digits.to_owned(), power.parse().ok()?)))
        };
        let Some((shortest, power)): Option<(_, i32)> = parts(format!("{float:e}")) else {
            return float.to_string().replace("inf", "Infinity");
        };
        // Of two shortest spellings that are equally near, Rust gives the greater and PostgreSQL the even one.
        let places = shortest.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let is_plain = (-4..plain_digits).contains(&power);
        let even = match is_plain {
            true => format!("{float:.0$}", places.saturating_add_signed(-(power as isize))),
            false => format!("{float:.places$e}"),
        };
        match (is_plain, even.parse().is_ok_and(|own: T| own == float)) {
            (true, true) => even,
            (true, false) => float.to_string(),
            (false, fits) => {
                format!("{}e{power:+03}", parts(even).filter(|_| fits).map_or(shortest, |(digits, _)| digits))
            }
        }
    }
    Ok(match floats.as_primitive_opt::<Float64Type>() {
        Some(doubles) => doubles.iter().map(|float| Some(written(float?, 15))).collect(),
        None => {
            let reals = arrow::compute::cast(floats, &DataType::Float32)?;
            reals.as_primitive::<Float32Type>().iter().map(|float| Some(written(float?, 6))).collect()
        }
    })
}
