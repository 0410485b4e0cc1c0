//! Functions of dates and timestamps.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type, Int64Type, IntervalMonthDayNanoType, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ScalarUDF, cast, lit};
use farjoin_connector::values::{TIMESTAMP, UTC, timestamp_in};

use super::patterns;
use crate::semantics::arithmetic::Operation;
use crate::semantics::function::{Returns, function};
use crate::semantics::temporal::INTERVAL;

/// Stands around `x AT TIME ZONE z`, which DataFusion plans as a cast, until the type of `x` is known.
pub(crate) const AT_ZONE: &str = "at time zone";
/// Rounds a timestamp to so many places.
pub(crate) const ROUNDED: &str = "rounded to";

pub(super) const NAMES: [&str; 5] = [AT_ZONE, "date_part", "to_char", "to_date", "to_timestamp"];

pub(super) fn functions() -> [ScalarUDF; 2] {
    [function(AT_ZONE, Returns::Same, |values| Ok(Arc::clone(&values[0]))), function(ROUNDED, Returns::Same, rounded)]
}

/// PostgreSQL rounds a half away from the year 2000.
fn rounded(values: &[ArrayRef]) -> Result<ArrayRef> {
    const YEAR_2000: i64 = 946_684_800_000_000;
    let round = |at: i64, places: i64| {
        let step = 10_i64.pow(6 - u32::try_from(places).unwrap_or(6).min(6));
        let nudged = at.checked_add(if at < YEAR_2000 { (step - 1) / 2 } else { step / 2 }).filter(|_| at != i64::MIN);
        nudged.map_or(at, |at| at - at.rem_euclid(step))
    };
    let (moments, places) =
        (values[0].as_primitive::<TimestampMicrosecondType>(), values[1].as_primitive::<Int64Type>());
    let rounded: TimestampMicrosecondArray = binary(moments, places, round)?;
    Ok(Arc::new(rounded.with_data_type(values[0].data_type().clone())))
}

/// Here a year has 365¼ days, and each further month 30.
fn seconds_of(spans: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(Arc::new(spans[0].as_primitive::<IntervalMonthDayNanoType>().unary::<_, Float64Type>(|span| {
        let days = f64::from(span.months / 12) * 365.25 + f64::from(span.months % 12 * 30) + f64::from(span.days);
        days * 86_400.0 + span.nanoseconds as f64 / 1e9
    })))
}

pub(super) fn mend(call: &ScalarFunction, types: &[DataType], zone: &Arc<str>) -> Option<Expr> {
    fn constant(expr: &Expr) -> Option<&str> {
        expr.as_literal()?.try_as_str()?
    }
    let is_strftime = |pattern: &Expr| constant(pattern).is_some_and(|pattern| pattern.contains('%'));
    let text = |expr: &Expr| cast(expr.clone(), DataType::Utf8);
    Some(match (call.name(), &call.args[..]) {
        (AT_ZONE, [Expr::Cast(there), moment]) if let DataType::Timestamp(_, Some(own)) = there.field.data_type() => {
            let moved = |from, to, last| cast(cast(cast(moment.clone(), timestamp_in(from)), timestamp_in(to)), last);
            match types[1] {
                DataType::Timestamp(_, None) => moved(own, zone, timestamp_in(zone)),
                _ => moved(zone, own, TIMESTAMP),
            }
        }
        ("date_part", [unit, moment]) => {
            let micros = |places| {
                let micros = call.func.call(vec![lit("microsecond"), moment.clone()]);
                Operation::Multiply.of(micros, lit(ScalarValue::Decimal128(Some(1), places, places.cast_signed())))
            };
            match constant(unit)?.to_lowercase().trim_end_matches('s') {
                "second" => micros(6),
                "millisecond" => micros(3),
                "epoch" if types[1] == INTERVAL => {
                    function("seconds of", Returns::This(DataType::Float64), seconds_of).call(vec![moment.clone()])
                }
                _ => return None,
            }
        }
        ("to_timestamp", [seconds]) if types[0].is_numeric() => {
            let wide = match &types[0] {
                exact if exact.is_decimal() => exact.clone(),
                float if float.is_floating() => DataType::Float64,
                _ => DataType::Int64,
            };
            let million =
                cast(lit(1_000_000_i64), if wide.is_decimal() { DataType::Decimal128(7, 0) } else { wide.clone() });
            let micros = cast(Operation::Multiply.of(cast(seconds.clone(), wide), million), DataType::Int64);
            let instant = |micros: &[ArrayRef]| Ok(arrow::compute::cast(&micros[0], &timestamp_in(UTC))?);
            cast(
                function("since 1970", Returns::This(timestamp_in(UTC)), instant).call(vec![micros]),
                timestamp_in(zone),
            )
        }
        (_, [_, pattern]) if is_strftime(pattern) => return None,
        ("to_char", [moment, pattern]) => {
            let function = function("to_char", Returns::This(DataType::Utf8), patterns::print);
            function.call(vec![cast(moment.clone(), TIMESTAMP), text(pattern)])
        }
        (name @ ("to_date" | "to_timestamp"), [written, pattern]) => {
            let read =
                function("read by", Returns::This(TIMESTAMP), patterns::read).call(vec![text(written), text(pattern)]);
            cast(read, if name == "to_date" { DataType::Date32 } else { timestamp_in(zone) })
        }
        _ => return None,
    })
}
