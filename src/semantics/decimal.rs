//! Decimal arithmetic that never rounds or wraps. Only a quotient is rounded, half away from zero.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, i256};
use arrow::error::ArrowError;
use farjoin_connector::values::{NUMERIC, NUMERIC_SCALE, decimal_type, fits_precision, power_of_ten, rescale};
use num_bigint::BigInt;

use super::arithmetic::Operation;

const QUOTIENT_PLACES: i32 = 16;

/// The digits on each side of a number's point.
#[derive(Debug, Clone, Copy)]
pub(super) struct Digits {
    pub whole: i32,
    pub scale: i32,
}

impl Digits {
    /// Those of an integer or decimal type.
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (precision, scale) = match *data_type {
            DataType::Int8 | DataType::UInt8 => (3, 0),
            DataType::Int16 | DataType::UInt16 => (5, 0),
            DataType::Int32 | DataType::UInt32 => (10, 0),
            DataType::Int64 => (19, 0),
            DataType::UInt64 => (20, 0),
            DataType::Decimal32(p, s)
            | DataType::Decimal64(p, s)
            | DataType::Decimal128(p, s)
            | DataType::Decimal256(p, s) => (p, s),
            _ => return None,
        };
        Some(Self { whole: i32::from(precision) - i32::from(scale), scale: scale.max(0).into() })
    }

    pub fn data_type(self) -> DataType {
        decimal_type(self.whole + self.scale, self.scale)
    }

    pub fn max(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), scale: self.scale.max(other.scale) }
    }
}

pub(super) fn result_type(operation: Operation, left: &DataType, right: &DataType) -> Option<DataType> {
    let (a, b) = (Digits::of(left)?, Digits::of(right)?);
    let digits = match operation {
        _ if *left == NUMERIC || *right == NUMERIC => return Some(NUMERIC),
        Operation::Add | Operation::Subtract => Digits { whole: a.max(b).whole + 1, ..a.max(b) },
        Operation::Multiply => Digits { whole: a.whole + b.whole, scale: a.scale + b.scale },
        Operation::Divide => Digits { whole: a.whole + b.scale, scale: a.max(b).scale.max(QUOTIENT_PLACES) },
        Operation::Remainder => a.max(b),
    };
    // Real values seldom fill their types, so while 26 whole digits remain the faster type is kept.
    let narrow = matches!((left, right), (DataType::Decimal128(..), DataType::Decimal128(..))) && digits.scale <= 12;
    Some(
        Digits { whole: if narrow { digits.whole.min(38 - digits.scale) } else { digits.whole }, ..digits }.data_type(),
    )
}

fn overflow(result: &DataType) -> ArrowError {
    let name = if *result == NUMERIC {
        "numeric, with 38 digits on either side of the point; round a factor that has many places".to_owned()
    } else {
        result.to_string()
    };
    ArrowError::ArithmeticOverflow(format!("the result is out of range for {name}"))
}

fn parts(data_type: &DataType) -> (u8, i32) {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => (precision, scale.into()),
        _ => (0, 0),
    }
}

/// Computes on two decimal arrays of one length.
pub(super) fn compute(
    operation: Operation,
    left: &dyn Array,
    right: &dyn Array,
    result: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let ((_, left_scale), (_, right_scale), (precision, scale)) =
        (parts(left.data_type()), parts(right.data_type()), parts(result));
    if let (Some(left), Some(right), DataType::Decimal128(..)) =
        (left.as_primitive_opt(), right.as_primitive_opt(), result)
        && let Some(values) =
            compute_small(operation, left, right, (scale - left_scale, scale - right_scale), precision)
    {
        return Ok(Arc::new(values.with_data_type(result.clone())));
    }
    let wide =
        |array: &dyn Array, scale: i32| cast(array, &DataType::Decimal256(76, i8::try_from(scale).unwrap_or_default()));
    let (left, right) = (wide(left, left_scale)?, wide(right, right_scale)?);
    let compute = |a: i256, b: i256| {
        if matches!(operation, Operation::Divide | Operation::Remainder) && b == i256::ZERO {
            return Err(ArrowError::DivideByZero);
        }
        let value = compute_one(operation, (a, left_scale), (b, right_scale), result);
        value.filter(|value| fits_precision(*value, precision)).ok_or_else(|| overflow(result))
    };
    let values: Decimal256Array =
        try_binary(left.as_primitive::<Decimal256Type>(), right.as_primitive::<Decimal256Type>(), compute)?;
    Ok(match result {
        DataType::Decimal128(..) => {
            Arc::new(values.unary::<_, Decimal128Type>(i256::as_i128).with_data_type(result.clone()))
        }
        _ => Arc::new(values.with_data_type(result.clone())),
    })
}

/// The common case: every operand fits 64 bits, so that no step can overflow 128.
fn compute_small(
    operation: Operation,
    left: &Decimal128Array,
    right: &Decimal128Array,
    shifts: (i32, i32),
    precision: u8,
) -> Option<Decimal128Array> {
    fn each(left: &[i128], right: &[i128], bound: u128, compute: impl Fn(i128, i128) -> i128) -> Option<Vec<i128>> {
        #[expect(clippy::cast_possible_truncation, reason = "the result is discarded if anything was cut")]
        let low = |value: i128| i128::from(value as i64);
        let mut fits = true;
        let values = left.iter().zip(right).map(|(&a, &b)| {
            let value = compute(low(a), low(b));
            fits &= (low(a) == a) & (low(b) == b) & (value.unsigned_abs() < bound);
            value
        });
        let values = values.collect();
        fits.then_some(values)
    }
    let factor = |shift| 10_i64.checked_pow(u32::try_from(shift).ok()?).map(i128::from);
    let (a, b, bound) = (left.values(), right.values(), 10_u128.pow(precision.into()));
    let values = match (operation, factor(shifts.0)?, factor(shifts.1)?) {
        (Operation::Add, f, g) => each(a, b, bound, |a, b| a * f + b * g),
        (Operation::Subtract, f, g) => each(a, b, bound, |a, b| a * f - b * g),
        (Operation::Multiply, ..) => each(a, b, bound, |a, b| a * b),
        _ => None,
    }?;
    Some(Decimal128Array::new(values.into(), NullBuffer::union(left.nulls(), right.nulls())))
}

/// Drops the zeros at the end of a fraction.
fn trim((mut value, mut scale): (i256, i32)) -> (i256, i32) {
    for step in [32, 16, 8, 4, 2, 1] {
        if let Some(shorter) = (scale >= step).then(|| rescale(value, (-step).into())).flatten() {
            (value, scale) = (shorter, scale - step);
        }
    }
    (value, scale)
}

fn compute_one(operation: Operation, left: (i256, i32), right: (i256, i32), result: &DataType) -> Option<i256> {
    let scale = parts(result).1;
    let aligned = |(value, from): (i256, i32)| rescale(value, (scale - from).into());
    match operation {
        Operation::Add => aligned(left)?.checked_add(aligned(right)?),
        Operation::Subtract => aligned(left)?.checked_sub(aligned(right)?),
        Operation::Remainder => aligned(left)?.checked_rem(aligned(right)?),
        Operation::Multiply if left.1 + right.1 == scale => left.0.checked_mul(right.0),
        Operation::Multiply => {
            let ((a, a_scale), (b, b_scale)) = (trim(left), trim(right));
            aligned((a.checked_mul(b)?, a_scale + b_scale))
        }
        Operation::Divide if *result == NUMERIC => {
            // Using all 38 places would leave none for a product, so it keeps 16 past any leading zeros.
            let (left, right) = (trim(left), trim(right));
            let magnitude = |(value, scale): (i256, i32)| {
                (0..77).take_while(|n| power_of_ten(*n) <= Some(value.wrapping_abs())).fold(-scale, |sum, _| sum + 1)
            };
            let places = (QUOTIENT_PLACES + (magnitude(right) - magnitude(left)).max(0)).max(left.1).max(right.1);
            let places = places.min(NUMERIC_SCALE.into());
            aligned((quotient(left, right, places)?, places))
        }
        Operation::Divide => quotient(left, right, scale),
    }
}

fn quotient((a, a_scale): (i256, i32), (b, b_scale): (i256, i32), scale: i32) -> Option<i256> {
    // One more place than is kept decides the rounding.
    let shift = scale + 1 + b_scale - a_scale;
    let tenths = match rescale(a, shift.max(0).into()).zip(rescale(b, (-shift).max(0).into())) {
        Some((a, b)) => a.checked_div(b)?,
        None => {
            let big = |value: i256, shift: i32| {
                BigInt::from_signed_bytes_le(&value.to_le_bytes()) * BigInt::from(10).pow(shift.max(0).unsigned_abs())
            };
            i256::from_string(&(big(a, shift) / big(b, -shift)).to_string())?
        }
    };
    tenths.checked_add(tenths.signum().wrapping_mul(i256::from_i128(5)))?.checked_div(i256::from_i128(10))
}
