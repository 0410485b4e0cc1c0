//! Arithmetic on dates and timestamps as PostgreSQL does it, over the years 1 to 9999 and both infinities.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Int64Array, IntervalMonthDayNanoArray, TimestampMicrosecondArray,
};
use arrow::compute::try_binary;
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
    TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use farjoin_connector::values::{MICROS_PER_DAY, TIMESTAMP};
use num_traits::ToPrimitive;

use super::arithmetic::Operation;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The timestamp type that can hold a date or timestamp.
fn moment(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Timestamp(_, zone) => Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
        DataType::Date32 | DataType::Date64 => Some(TIMESTAMP),
        _ => None,
    }
}

pub(super) fn types(operation: Operation, left: &DataType, right: &DataType) -> Option<[DataType; 3]> {
    use DataType::{Date32, Float64, Int64, Interval};
    use Operation::{Add, Divide, Multiply, Subtract};
    Some(match (operation, left, right) {
        // Text is an interval where it is added, and otherwise of the other side's type.
        (Add, at, text) | (Add, text, at) if text.is_string() && matches!(at, DataType::Timestamp(..)) => {
            return if left.is_string() { types(Add, &INTERVAL, at) } else { types(Add, at, &INTERVAL) };
        }
        (Subtract, at, text) | (Subtract, text, at) if text.is_string() && moment(at).is_some() => {
            return types(Subtract, at, at);
        }
        (Subtract, Date32, Date32) => [Date32, Date32, Int64],
        (Add | Subtract, Date32, days) if days.is_integer() => [Date32, Int64, Date32],
        (Add, days, Date32) if days.is_integer() => [Int64, Date32, Date32],
        (Multiply, Interval(_), times) if times.is_integer() => [INTERVAL, Int64, INTERVAL],
        (Multiply, times, Interval(_)) if times.is_integer() => [Int64, INTERVAL, INTERVAL],
        (Multiply | Divide, Interval(_), factor) if factor.is_numeric() => [INTERVAL, Float64, INTERVAL],
        (Multiply, factor, Interval(_)) if factor.is_numeric() => [Float64, INTERVAL, INTERVAL],
        (Add | Subtract, at, Interval(_)) => [moment(at)?, INTERVAL, moment(at)?],
        (Add, Interval(_), at) => [INTERVAL, moment(at)?, moment(at)?],
        (Subtract, left, right) => {
            let common = Some(moment(left)?)
                .filter(|left| *left != TIMESTAMP)
                .or(moment(right))
                .filter(|_| moment(right).is_some())?;
            [common.clone(), common, INTERVAL]
        }
        _ => return None,
    })
}

fn out_of_range() -> ArrowError {
    ArrowError::ArithmeticOverflow("a date, timestamp or interval is out of range".to_owned())
}

fn is_infinite(micros: i64) -> bool {
    micros == i64::MIN || micros == i64::MAX
}

pub(super) fn compute(operation: Operation, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let sign: i32 = if operation == Operation::Subtract { -1 } else { 1 };
    let finite = |days: i32| (days != i32::MIN && days != i32::MAX).then_some(i64::from(days));
    Ok(match (left.data_type(), right.data_type()) {
        (DataType::Date32, DataType::Date32) => {
            let days = |a, b| finite(a).zip(finite(b)).map(|(a, b)| a - b).ok_or_else(out_of_range);
            Arc::new(
                try_binary(left.as_primitive::<Date32Type>(), right.as_primitive::<Date32Type>(), days)? as Int64Array
            )
        }
        (DataType::Date32, _) => {
            let shift = |date, days: i64| match finite(date) {
                None => Ok(date),
                Some(date) => {
                    i32::try_from(i128::from(date) + i128::from(days) * i128::from(sign)).map_err(|_| out_of_range())
                }
            };
            Arc::new(
                try_binary(left.as_primitive::<Date32Type>(), right.as_primitive::<Int64Type>(), shift)? as Date32Array
            )
        }
        (DataType::Interval(_), DataType::Int64) => {
            let scale = |span: IntervalMonthDayNano, times: i64| {
                let part = |part: i32| i32::try_from(times.checked_mul(part.into())?).ok();
                let scaled = || {
                    Some(IntervalMonthDayNano::new(
                        part(span.months)?,
                        part(span.days)?,
                        span.nanoseconds.checked_mul(times)?,
                    ))
                };
                scaled().ok_or_else(out_of_range)
            };
            let spans = left.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(try_binary(spans, right.as_primitive::<Int64Type>(), scale)? as IntervalMonthDayNanoArray)
        }
        (DataType::Interval(_), DataType::Float64) => {
            let scale = |span, by: f64| match operation {
                Operation::Divide if by == 0.0 => Err(ArrowError::DivideByZero),
                Operation::Divide => scaled(span, |part| part / by).ok_or_else(out_of_range),
                _ => scaled(span, |part| part * by).ok_or_else(out_of_range),
            };
            let spans = left.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(try_binary(spans, right.as_primitive::<Float64Type>(), scale)? as IntervalMonthDayNanoArray)
        }
        (DataType::Timestamp(..), DataType::Timestamp(..)) => {
            let span = |a: i64, b: i64| {
                let micros =
                    a.checked_sub(b).filter(|_| !is_infinite(a) && !is_infinite(b)).ok_or_else(out_of_range)?;
                let days = i32::try_from(micros / MICROS_PER_DAY).map_err(|_| out_of_range())?;
                Ok(IntervalMonthDayNano::new(0, days, micros % MICROS_PER_DAY * 1000))
            };
            let (left, right) =
                (left.as_primitive::<TimestampMicrosecondType>(), right.as_primitive::<TimestampMicrosecondType>());
            Arc::new(try_binary(left, right, span)? as IntervalMonthDayNanoArray)
        }
        (DataType::Timestamp(..), _) => {
            let clock = Clock::of(left.data_type())?;
            let shift = |at, span| {
                if is_infinite(at) { Ok(at) } else { shift(&clock, at, span, sign).ok_or_else(out_of_range) }
            };
            let spans = right.as_primitive::<IntervalMonthDayNanoType>();
            let shifted: TimestampMicrosecondArray =
                try_binary(left.as_primitive::<TimestampMicrosecondType>(), spans, shift)?;
            Arc::new(shifted.with_data_type(left.data_type().clone()))
        }
        _ => return compute(operation, right, left),
    })
}

/// What is left of a month goes to the days, and what is left of a day to the time.
pub(super) fn scaled(span: IntervalMonthDayNano, scale: impl Fn(f64) -> f64) -> Option<IntervalMonthDayNano> {
    // A third of a month is 10 days, not a hair less.
    let tidy = |number: f64| (number * 1e6).round() / 1e6;
    let (months, days) = (scale(span.months.into()), scale(span.days.into()));
    let of_months = tidy(months.fract() * 30.0);
    let seconds = tidy((days.fract() + of_months.fract()) * 86_400.0);
    let micros = scale((span.nanoseconds / 1000) as f64) + seconds % 86_400.0 * 1e6;
    let days = days.trunc() + of_months.trunc() + (seconds / 86_400.0).trunc();
    Some(IntervalMonthDayNano::new(
        months.to_i32()?,
        days.to_i32()?,
        micros.round_ties_even().to_i64()?.checked_mul(1000)?,
    ))
}

/// Months and days move the wall clock; the rest is elapsed time.
pub(super) fn shift(clock: &Clock, at: i64, span: IntervalMonthDayNano, sign: i32) -> Option<i64> {
    let mut at = at;
    if span.months != 0 || span.days != 0 {
        let (local, months) = (clock.local(at)?, Months::new(span.months.unsigned_abs()));
        let local = if span.months.signum() == sign {
            local.checked_add_months(months)
        } else {
            local.checked_sub_months(months)
        }?;
        at = clock.instant(local.checked_add_signed(TimeDelta::try_days(i64::from(span.days) * i64::from(sign))?)?)?;
    }
    at.checked_add(span.nanoseconds / 1000 * i64::from(sign))
}

/// Converts between a timestamp type's microseconds and the time on the wall.
pub(super) struct Clock(pub Option<Tz>);

impl Clock {
    pub fn of(data_type: &DataType) -> Result<Self, ArrowError> {
        match data_type {
            DataType::Timestamp(_, Some(zone)) if &**zone != "UTC" => Ok(Self(Some(zone.parse()?))),
            _ => Ok(Self(None)),
        }
    }

    pub fn local(&self, micros: i64) -> Option<NaiveDateTime> {
        let at = DateTime::from_timestamp_micros(micros)?;
        Some(self.0.map_or(at.naive_utc(), |zone| at.with_timezone(&zone).naive_local()))
    }

    /// A time that a change of clocks repeats is the later one; one that it skips has the earlier offset.
    pub fn instant(&self, local: NaiveDateTime) -> Option<i64> {
        let Some(zone) = self.0 else { return Some(local.and_utc().timestamp_micros()) };
        let at = |local| zone.from_local_datetime(&local).latest().map(|at| at.timestamp_micros());
        at(local).or_else(|| Some(at(local.checked_sub_signed(TimeDelta::days(1))?)? + MICROS_PER_DAY))
    }
}

/// Replaces DataFusion's, which works in nanoseconds and so only near the present.
pub(super) fn date_trunc() -> Arc<ScalarUDF> {
    Arc::new(
        ScalarUDF::new_from_impl(DateTrunc(Signature::user_defined(Volatility::Immutable))).with_aliases(["datetrunc"]),
    )
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateTrunc(Signature);

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        "date_trunc"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [unit, at] if unit.is_string() && (moment(at).is_some() || at.is_string() || at.is_null()) => {
                Ok(vec![DataType::Utf8, moment(at).unwrap_or(TIMESTAMP)])
            }
            _ => plan_err!("date_trunc takes a unit, and a date or timestamp"),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.coerce_types(types)?.swap_remove(1))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ColumnarValue::Scalar(ScalarValue::Utf8(Some(unit))) = &call.args[0] else {
            return exec_err!("the unit of date_trunc must be a constant");
        };
        fn month(year: i32, month: u32) -> Option<NaiveDateTime> {
            Some(NaiveDate::from_ymd_opt(year, month, 1)?.into())
        }
        let truncate: fn(NaiveDateTime) -> Option<NaiveDateTime> = match unit.to_lowercase().trim_end_matches('s') {
            "microsecond" => Some,
            "millisecond" => |at| at.with_nanosecond(at.nanosecond() / 1_000_000 * 1_000_000),
            "second" => |at| at.with_nanosecond(0),
            "minute" => |at| at.date().and_hms_opt(at.hour(), at.minute(), 0),
            "hour" => |at| at.date().and_hms_opt(at.hour(), 0, 0),
            "day" => |at| Some(at.date().and_time(NaiveTime::MIN)),
            "week" => |at| Some(at.date().week(chrono::Weekday::Mon).checked_first_day()?.into()),
            "month" => |at| month(at.year(), at.month()),
            "quarter" => |at| month(at.year(), at.month0() / 3 * 3 + 1),
            "year" => |at| month(at.year(), 1),
            "decade" => |at| month(at.year() - at.year().rem_euclid(10), 1),
            "century" => |at| month(at.year() - (at.year() - 1).rem_euclid(100), 1),
            _ => return exec_err!("date_trunc has no unit \"{unit}\""),
        };
        // Within the hour the offset stays as it is, even where the wall clock repeats that hour.
        let keeps_offset = ["second", "minute", "hour"].iter().any(|small| unit.to_lowercase().contains(small));
        let moments = call.args[1].to_array(call.number_rows)?;
        let clock = Clock::of(moments.data_type())?;
        let truncated = |at| {
            let local = clock.local(at)?;
            let start = truncate(local)?;
            if keeps_offset { Some(at - (local - start).num_microseconds()?) } else { clock.instant(start) }
        };
        let moments = moments.as_primitive::<TimestampMicrosecondType>();
        let result = moments.try_unary::<_, TimestampMicrosecondType, _>(|at| {
            if is_infinite(at) { Ok(at) } else { truncated(at).ok_or_else(out_of_range) }
        })?;
        Ok(ColumnarValue::Array(Arc::new(result.with_data_type(moments.data_type().clone()))))
    }
}
