//! Reads text as PostgreSQL does, for the types whose notation Arrow does not know.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Decimal256Array, IntervalMonthDayNanoArray, StringArray};
use arrow::compute::kernels::cast_utils::{IntervalParseConfig, IntervalUnit, parse_interval_month_day_nano_config};
use arrow::datatypes::{ArrowNativeTypeOp, DataType, IntervalMonthDayNano};
use arrow::error::ArrowError;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use farjoin_connector::values::{NUMERIC, NUMERIC_SCALE, parse_bytes, parse_decimal, parse_interval};

/// The name of [`uuid`].
pub(crate) const UUID: &str = "as uuid";

fn each<'a, T, A: FromIterator<Option<T>>>(
    texts: &'a StringArray,
    kind: &str,
    read: impl Fn(&'a str) -> Option<T>,
) -> Result<A, ArrowError> {
    let unfit = |text: &str| ArrowError::CastError(format!("'{text}' is no {kind}"));
    texts.iter().map(|text| text.map(|text| read(text).ok_or_else(|| unfit(text))).transpose()).collect()
}

/// Reads `1 week 2 days 03:04:05`. A bare number is seconds.
pub(crate) fn interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.replace("- ", "-").replace("+ ", "");
    let (clock, words): (Vec<_>, Vec<_>) = text.split_whitespace().partition(|word| word.contains(':'));
    let clock = match clock[..] {
        [] => IntervalMonthDayNano::ZERO,
        [clock] if words.is_empty() => return parse_interval(clock),
        [clock] if words.last()?.ends_with(char::is_alphabetic) => parse_interval(clock)?,
        _ => return None,
    };
    let (words, config) = (words.join(" "), IntervalParseConfig::new(IntervalUnit::Second));
    parse_interval_month_day_nano_config(&words, config).ok()?.add_checked(clock).ok()
}

/// `12:30:00` for `123000`, which Arrow would take for microseconds.
fn with_colons(time: &str) -> Option<String> {
    let time = time.trim();
    match time.len() {
        _ if time.contains(':') => Some(time.to_owned()),
        4 | 6 => {
            Some([time.get(..2)?, time.get(2..4)?, time.get(4..).filter(|s| !s.is_empty()).unwrap_or("00")].join(":"))
        }
        _ => None,
    }
}

/// The values in a type that Arrow can cast on to `to`.
pub(super) fn read(texts: &StringArray, to: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match to {
        DataType::Binary => Arc::new(each::<_, BinaryArray>(texts, "bytea", |text| parse_bytes(text.as_bytes()))?),
        DataType::Interval(_) => Arc::new(each::<_, IntervalMonthDayNanoArray>(texts, "interval", interval)?),
        DataType::Time64(_) => Arc::new(each::<_, StringArray>(texts, "time", with_colons)?),
        _ if texts.iter().flatten().any(|text| text.contains(['e', 'E'])) => {
            let read = |text: &str| parse_decimal(text.trim(), 76, NUMERIC_SCALE);
            Arc::new(each::<_, Decimal256Array>(texts, "numeric", read)?.with_data_type(NUMERIC))
        }
        _ => Arc::new(texts.clone()),
    })
}

/// A uuid is text here, so every spelling of one must become the same.
pub(crate) fn canonical_uuids(texts: &StringArray) -> Result<StringArray, ArrowError> {
    each(texts, "uuid", |text| {
        let hex = text.trim_matches(['{', '}']).replace('-', "").to_ascii_lowercase();
        let is_sound = hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_sound.then(|| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    })
}

pub(super) fn uuid() -> Arc<ScalarUDF> {
    let call = |arguments: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(Arc::new(canonical_uuids(ColumnarValue::values_to_arrays(arguments)?[0].as_string())?)))
    };
    Arc::new(create_udf(UUID, vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(call)))
}
