//! The casts that Arrow gets wrong for SQL: it truncates to integers, wraps far dates, knows no
//! infinity, makes a date of a number, and prints a timestamp with a `T`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, TimestampMicrosecondArray, new_null_array};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Field, FieldRef, Float32Type, Float64Type, IntervalUnit, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, NaiveDate};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use farjoin_connector::ValueText;
use farjoin_connector::values::{MICROS_PER_DAY, NUMERIC, TIME, TIMESTAMP, UTC, parse_timestamp};

use super::decimal::Digits;
use super::temporal::Clock;

fn is_moment(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _))
}

fn is_read(from: &DataType, to: &DataType) -> bool {
    from.is_string()
        && (to.is_decimal()
            || *to == TIME
            || matches!(to, DataType::Binary | DataType::Interval(IntervalUnit::MonthDayNano)))
}

/// Whether some values of one type lose digits, or their time of day, in the other.
pub(super) fn rounds(from: &DataType, to: &DataType) -> bool {
    Digits::of(from).zip(Digits::of(to)).is_some_and(|(from, to)| from.scale > to.scale)
        || (from.is_floating() && (to.is_integer() || to.is_decimal()))
        || matches!((from, to), (DataType::Timestamp(TimeUnit::Microsecond, _), DataType::Date32))
}

/// Arrow would take the number for days or microseconds since 1970, or give its bytes as this machine has them.
fn is_senseless(from: &DataType, to: &DataType) -> bool {
    (from.is_numeric() && (is_moment(to) || *to == TIME || to.is_binary())) || (is_moment(from) && to.is_numeric())
}

/// Whether this cast is made here. A cast that loses digits is, so that the optimizer never unwraps it.
fn is_ours(from: &DataType, to: &DataType) -> bool {
    let printed = from.is_temporal() || from.is_floating() || *from == NUMERIC || from.is_binary();
    from != to
        && (rounds(from, to)
            || (from.is_decimal() && to.is_floating())
            || is_read(from, to)
            || is_senseless(from, to)
            || matches!((from, to), (DataType::Float64, DataType::Float32))
            || (printed && to.is_string())
            || ((is_moment(from) || from.is_string()) && is_moment(to)))
}

/// Replaces a cast of DataFusion's with ours where they differ.
pub(super) fn mend(cast: datafusion::logical_expr::Cast, from: &DataType) -> Expr {
    let to = cast.field.data_type().clone();
    if !is_ours(from, &to) {
        return Expr::Cast(cast);
    }
    ScalarUDF::new_from_impl(Convert { to, signature: Signature::any(1, Volatility::Immutable) }).call(vec![*cast.expr])
}

/// Takes apart a cast of either kind.
pub(crate) fn parts(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(cast) => Some((&cast.expr, cast.field.data_type())),
        Expr::ScalarFunction(call) => Some((call.args.first()?, &call.func.inner().downcast_ref::<Convert>()?.to)),
        _ => None,
    }
}

/// Whether every value of one type is a value of the other, in the same order.
pub(crate) fn widens(from: &DataType, to: &DataType) -> bool {
    let in_utc =
        |data_type: &DataType| is_moment(data_type) && Clock::of(data_type).is_ok_and(|clock| clock.0.is_none());
    match (Digits::of(from), Digits::of(to)) {
        _ if from == to || (from.is_string() && to.is_string()) => true,
        _ if let DataType::Dictionary(_, values) = to => widens(from, values),
        (Some(a), Some(b)) if to.is_decimal() => a.whole <= b.whole && a.scale <= b.scale,
        (Some(a), Some(b)) => {
            from.is_integer() && a.whole < b.whole && (to.is_signed_integer() || from.is_unsigned_integer())
        }
        (Some(a), None) => *to == DataType::Float64 && a.whole + a.scale <= 15,
        _ => {
            matches!((from, to), (DataType::Float32, DataType::Float64))
                || (in_utc(from) && in_utc(to) && *to != DataType::Date32)
        }
    }
}

/// The name of [`written`].
pub(crate) const WRITTEN: &str = "cast as";

/// Stands for a cast that the user wrote, as `"cast as"(x, CAST(NULL AS type))`, until types are
/// coerced. DataFusion names a cast after its operand, and so could not group by both.
pub(super) fn written() -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(Written(Signature::any(2, Volatility::Immutable))))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Written(Signature);

impl ScalarUDFImpl for Written {
    fn name(&self) -> &str {
        WRITTEN
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(format!("CAST({} AS {})", args[0].schema_name(), parts(&args[1]).map_or(&DataType::Null, |(_, to)| to)))
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[1].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Convert { to: call.args[1].data_type(), signature: self.0.clone() }.invoke_with_args(call)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Convert {
    to: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        "cast"
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(format!("CAST({} AS {})", args[0].schema_name(), self.to))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), self.to.clone(), args.arg_fields[0].is_nullable())))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Array(values) => ColumnarValue::Array(convert(values, &self.to)?),
            ColumnarValue::Scalar(value) => {
                ColumnarValue::Scalar(ScalarValue::try_from_array(&convert(&value.to_array()?, &self.to)?, 0)?)
            }
        })
    }
}

fn strictly(values: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Casts as SQL does, failing on a value that does not fit.
pub(crate) fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let from = values.data_type();
    if !is_ours(from, to) {
        return strictly(values, to);
    }
    match Digits::of(from) {
        _ if is_senseless(from, to) && values.null_count() == values.len() => Ok(new_null_array(to, values.len())),
        _ if is_senseless(from, to) => {
            let [from, to] = [from, to].map(super::type_name);
            let advice = "go by way of text, or use to_timestamp() or extract()";
            Err(ArrowError::CastError(format!("{from} cannot become {to}; {advice}")))
        }
        None if *to == DataType::Float32 => narrow_floats(values),
        None if from.is_floating() && to.is_string() => strictly(&super::floats::as_text(values)?, to),
        _ if to.is_string() => strictly(&print(values)?, to),
        _ if is_read(from, to) => strictly(&super::text::read(strictly(values, &DataType::Utf8)?.as_string(), to)?, to),
        _ if is_moment(to) => convert_moments(values, to),
        Some(digits) if to.is_integer() => {
            strictly(&strictly(values, &Digits { whole: digits.whole + 1, scale: 0 }.data_type())?, to)
        }
        // Dividing by a power of ten is exact only while both are exact floats.
        Some(digits) if to.is_floating() && (digits.whole + digits.scale > 15 || *to == DataType::Float32) => {
            strictly(&print(values)?, to)
        }
        Some(_) => strictly(values, to),
        None if to.is_integer() => {
            let floats = strictly(values, &DataType::Float64)?;
            strictly(&floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even), to)
        }
        // As in PostgreSQL, a float stands for the digits that it is sure of, so 0.1 + 0.2 becomes 0.3.
        None => {
            let (places, floats) =
                (if *from == DataType::Float64 { 14 } else { 5 }, strictly(values, &DataType::Float64)?);
            let sure = |x: f64| format!("{x:.places$e}").parse().unwrap_or(x).to_string();
            strictly(&floats.as_primitive::<Float64Type>().iter().map(|x| x.map(sure)).collect::<StringArray>(), to)
        }
    }
}

fn narrow_floats(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    #[expect(clippy::cast_possible_truncation, reason = "a real is rounded")]
    let narrow = |wide: f64| match wide as f32 {
        own if own.is_infinite() == wide.is_infinite() && (own == 0.0) == (wide == 0.0) => Ok(own),
        _ => Err(ArrowError::ArithmeticOverflow(format!("{wide:e} is out of range for real"))),
    };
    Ok(Arc::new(values.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?))
}

fn print(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(Arc::new(ValueText::new(values)?.all()?))
}

/// Reads `20240301`, `2024-3-1` and `2024/03/01`.
fn loose_date(text: &str) -> Option<i64> {
    let format = match text.as_bytes() {
        [_, _, _, _, b'-', ..] => "%Y-%m-%d",
        [_, _, _, _, b'/', ..] => "%Y/%m/%d",
        [_, _, _, _, _, _, _, _] => "%Y%m%d",
        _ => return None,
    };
    Some(i64::from(NaiveDate::parse_from_str(text, format).ok()?.to_epoch_days()) * MICROS_PER_DAY)
}

/// Goes through microseconds on the wall clock, unless both sides are instants.
fn convert_moments(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let too_far = || ArrowError::CastError(format!("a value is out of range for {to}"));
    let unless_infinite = |at: i64, convert: &dyn Fn(i64) -> Option<i64>| {
        if at == i64::MIN || at == i64::MAX { Ok(at) } else { convert(at).ok_or_else(too_far) }
    };
    let clock = Clock::of(to)?;
    let from_wall =
        |at| if clock.0.is_none() { Some(at) } else { clock.instant(DateTime::from_timestamp_micros(at)?.naive_utc()) };
    let micros: TimestampMicrosecondArray = match values.data_type() {
        DataType::Date32 => values.as_primitive::<Date32Type>().try_unary(|days| match days {
            i32::MIN => Ok(i64::MIN),
            i32::MAX => Ok(i64::MAX),
            _ => i64::from(days).checked_mul(MICROS_PER_DAY).and_then(from_wall).ok_or_else(too_far),
        })?,
        DataType::Timestamp(_, Some(_)) if matches!(to, DataType::Timestamp(_, Some(_))) => {
            values.as_primitive().clone()
        }
        from @ DataType::Timestamp(..) => {
            let own = Clock::of(from)?;
            let to_wall =
                |at| if own.0.is_none() { Some(at) } else { Some(own.local(at)?.and_utc().timestamp_micros()) };
            values
                .as_primitive::<TimestampMicrosecondType>()
                .try_unary(|at| unless_infinite(at, &|at| from_wall(to_wall(at)?)))?
        }
        _ => {
            let parse = |text: &str| {
                let text = text.trim();
                // To PostgreSQL a name such as CET is one offset all year.
                if let Some((wall, zone)) = text.rsplit_once(' ').filter(|(_, zone)| zone.contains('/') || *zone == UTC)
                    && let Ok(zone) = zone.parse()
                    && let Some(wall) = parse_timestamp(wall).and_then(DateTime::from_timestamp_micros)
                {
                    let zone = Some(zone).filter(|_| matches!(to, DataType::Timestamp(_, Some(_))));
                    return Clock(zone).instant(wall.naive_utc()).ok_or_else(too_far);
                }
                let offset = text.get(11..).and_then(|time| time.find(['Z', '+', '-'])).map(|at| at + 11);
                // An offset means nothing to a type without a zone.
                let (text, offset) = match offset {
                    Some(at) if !matches!(to, DataType::Timestamp(_, Some(_))) => (text[..at].trim_end(), None),
                    offset => (text, offset),
                };
                match (parse_timestamp(text).or_else(|| loose_date(text)), offset, clock.0) {
                    (Some(at), Some(_), _) => Ok(at),
                    (Some(at), None, _) => unless_infinite(at, &from_wall),
                    (None, _, Some(zone)) => Ok(string_to_datetime(&zone, text)?.timestamp_micros()),
                    (None, _, None) => Ok(string_to_datetime(&chrono::Utc, text)?.timestamp_micros()),
                }
            };
            strictly(values, &DataType::Utf8)?
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(parse).transpose())
                .collect::<Result<_, _>>()?
        }
    };
    Ok(match to {
        DataType::Date32 => {
            Arc::new(micros.with_data_type(TIMESTAMP).try_unary::<_, Date32Type, _>(|at| match at {
                i64::MIN => Ok(i32::MIN),
                i64::MAX => Ok(i32::MAX),
                _ => i32::try_from(at.div_euclid(MICROS_PER_DAY)).map_err(|_| too_far()),
            })?)
        }
        _ => Arc::new(micros.with_data_type(to.clone())),
    })
}
