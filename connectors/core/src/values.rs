//! The Arrow types and special values on which all of farjoin agrees.

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, IntervalMonthDayNano, TimeUnit, i256,
};

/// Places after the point in [`NUMERIC`].
pub const NUMERIC_SCALE: i8 = 38;
/// A number with no declared scale: 38 digits on either side of the point.
pub const NUMERIC: DataType = DataType::Decimal256(DECIMAL256_MAX_PRECISION, NUMERIC_SCALE);
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The zone that connectors put on instants.
pub const UTC: &str = "UTC";

/// The nearest of the types that sources are read as.
pub fn storable(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Null | DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::Int8 | DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Float16 => DataType::Float32,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Date64 => DataType::Date32,
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Time32(_) | DataType::Time64(_) => TIME,
        DataType::Duration(_) | DataType::Interval(_) => {
            DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano)
        }
        DataType::Dictionary(_, values) => storable(values),
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            DataType::new_list(storable(element.data_type()), true)
        }
        other => other.clone(),
    }
}

pub fn timestamp_in(zone: &str) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))
}

/// The narrowest type for a declared `decimal(precision, scale)`.
pub fn decimal_type(precision: i32, scale: i32) -> DataType {
    let whole = (precision - scale).max(0);
    let scale = scale.max(0);
    match (u8::try_from((whole + scale).max(1)), i8::try_from(scale)) {
        (Ok(precision), Ok(scale)) if precision <= DECIMAL128_MAX_PRECISION => DataType::Decimal128(precision, scale),
        (Ok(precision), Ok(scale)) if precision <= DECIMAL256_MAX_PRECISION => DataType::Decimal256(precision, scale),
        _ => NUMERIC,
    }
}

/// Ten to the given power, if it fits.
pub fn power_of_ten(exponent: u32) -> Option<i256> {
    static POWERS: std::sync::LazyLock<Vec<i256>> = std::sync::LazyLock::new(|| {
        std::iter::successors(Some(i256::ONE), |power| power.checked_mul(i256::from_i128(10))).collect()
    });
    POWERS.get(exponent as usize).copied()
}

/// Whether an unscaled decimal has at most `precision` digits.
pub fn fits_precision(value: i256, precision: u8) -> bool {
    power_of_ten(precision.into()).is_some_and(|bound| value < bound && value > bound.wrapping_neg())
}

/// Reads `-12.50` or `1.25e3` as an unscaled decimal. Unlike Arrow's parser, it never rounds.
pub fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<i256> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|byte| char::from(byte).to_digit(10));
    let leading = digits.by_ref().take(38).try_fold(0_i128, |sum, digit| Some(sum * 10 + i128::from(digit?)))?;
    let value = digits.try_fold(i256::from_i128(leading), |sum, digit| {
        sum.checked_mul(i256::from_i128(10))?.checked_add(i256::from_i128(digit?.into()))
    })?;
    let shift = i64::from(scale) + i64::from(exponent) - i64::try_from(fraction.len()).ok()?;
    let value = rescale(value, shift)?;
    fits_precision(value, precision).then(|| if mantissa.starts_with('-') { value.wrapping_neg() } else { value })
}

/// The digits of a number such as `-12.50` and how many follow the point, if there are at most 18. Most numbers are so, and this is quick.
#[inline]
pub fn short_number(text: &[u8]) -> Option<(i64, usize)> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.is_empty() || unsigned.len() > 18 {
        return None;
    }
    let (mut digits, mut places) = (0, 0);
    for (at, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if places == 0 && at > 0 && at + 1 < unsigned.len() => places = unsigned.len() - at - 1,
            _ => return None,
        }
    }
    Some((if unsigned.len() < text.len() { -digits } else { digits }, places))
}

#[inline]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| u32::from(tens - b'0') * 10 + u32::from(ones - b'0'))
}

/// The days before each month of a common year, and its own.
const MONTHS: [(u32, u32); 12] = {
    let (mut months, mut n) = ([(0, 31); 12], 1);
    while n < 12 {
        months[n] = (months[n - 1].0 + months[n - 1].1, [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][n]);
        n += 1;
    }
    months
};

/// The days since 1970 of exactly `2024-03-01`.
#[inline(always)]
pub fn short_date(text: &[u8]) -> Option<i32> {
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return None };
    let (year, month, day) = (two_digits(a, b)? * 100 + two_digits(c, d)?, two_digits(e, f)?, two_digits(g, h)?);
    // chrono takes several times as long, and so is asked only about the end of February.
    let (before, length) = *MONTHS.get(month.wrapping_sub(1) as usize)?;
    if day.wrapping_sub(1) >= length {
        return chrono::NaiveDate::from_ymd_opt(year.cast_signed(), month, day).map(|date| date.to_epoch_days());
    }
    // The years whose February has passed, counted from 400 years earlier to stay above zero.
    let years = year + 400 - u32::from(month <= 2);
    Some((year * 365 + years / 4 - years / 100 + years / 400 + before + day).cast_signed() - 719_625)
}

/// The microseconds since 1970 of exactly `2024-03-01 12:30:00`.
#[inline]
fn short_timestamp(text: &[u8]) -> Option<i64> {
    let (date, &[b' ' | b'T', a, b, b':', c, d, b':', e, f]) = text.split_at_checked(10)? else { return None };
    let (hours, minutes, seconds) = (two_digits(a, b)?, two_digits(c, d)?, two_digits(e, f)?);
    let micros =
        i64::from(short_date(date)?) * MICROS_PER_DAY + i64::from(hours * 3600 + minutes * 60 + seconds) * 1_000_000;
    (hours < 24 && minutes < 60 && seconds < 60).then_some(micros)
}

/// Multiplies by ten to the power of `shift`, unless that overflows or drops a digit.
pub fn rescale(value: i256, shift: i64) -> Option<i256> {
    if shift == 0 || value == i256::ZERO {
        return Some(value);
    }
    let factor = power_of_ten(u32::try_from(shift.unsigned_abs()).ok()?)?;
    if shift > 0 {
        value.checked_mul(factor)
    } else {
        (value.wrapping_rem(factor) == i256::ZERO).then(|| value.wrapping_div(factor))
    }
}

/// Reads a date as days since 1970, with the extremes standing for `infinity` and `-infinity`.
pub fn parse_date(text: &str) -> Option<i32> {
    match text {
        "infinity" => Some(i32::MAX),
        "-infinity" => Some(i32::MIN),
        _ => {
            let micros = parse_timestamp(text)?;
            (micros % MICROS_PER_DAY == 0).then(|| i32::try_from(micros / MICROS_PER_DAY).ok())?
        }
    }
}

/// Reads `2024-03-01[ 12:30[:00[.5]][Z|+02[:00]]][ BC]` as microseconds since 1970 in UTC.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(i64::MIN),
        _ if let Some(micros) = short_timestamp(text.as_bytes()) => return Some(micros),
        _ => {}
    }
    let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let mut parts = date.split('-');
    let year = i32::try_from(number(parts.next()?, 4..=6)?).ok()?;
    let (month, day) = (number(parts.next()?, 2..=2)?, number(parts.next()?, 2..=2)?);
    let date = chrono::NaiveDate::from_ymd_opt(if before_christ { 1 - year } else { year }, month, day)?;
    let (time, offset) = match time.find(['Z', '+', '-']).map(|at| time.split_at(at)) {
        None => (time, 0),
        Some((time, "Z")) => (time, 0),
        Some((time, zone)) => {
            // No other offset is read, since SQLite could not compare it.
            let (hours, minutes) = zone[1..].split_once(':').unwrap_or((&zone[1..], "00"));
            let (hours, minutes) =
                (number(hours, 2..=2).filter(|n| *n <= 14)?, number(minutes, 2..=2).filter(|n| *n < 60)?);
            (
                time.trim_end(),
                i64::from(hours * 60 + minutes) * if zone.starts_with('-') { -60_000_000 } else { 60_000_000 },
            )
        }
    };
    let midnight = date.and_time(chrono::NaiveTime::MIN).and_utc().timestamp_micros();
    parts.next().is_none().then_some(midnight + parse_time(time)? - offset)
}

/// Reads `12:30[:00[.5]]` as microseconds since midnight. Digits past the microsecond must be zero.
pub fn parse_time(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = clock.split(':').map(|part| number(part, 2..=2));
    let (hours, minutes, seconds) = (parts.next()??, parts.next()??, parts.next().unwrap_or(Some(0))?);
    let (kept, dropped) = fraction.split_at_checked(fraction.len().min(6))?;
    let micros = number(kept, 1..=6)? * 10_u32.pow(6 - u32::try_from(kept.len()).ok()?);
    let valid =
        hours < 24 && minutes < 60 && seconds < 60 && parts.next().is_none() && dropped.bytes().all(|b| b == b'0');
    valid.then(|| i64::from(hours * 3600 + minutes * 60 + seconds) * 1_000_000 + i64::from(micros))
}

/// Reads `1 year -2 mons +3 days -04:05:06.5`.
pub fn parse_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let (mut words, mut span) = (text.split(' '), IntervalMonthDayNano::ZERO);
    while let Some(word) = words.next() {
        if let Some((hours, rest)) = word.split_once(':') {
            let micros = parse_time(&format!("00:{rest}"))?;
            let micros = hours
                .trim_start_matches(['-', '+'])
                .parse::<i64>()
                .ok()?
                .checked_mul(3_600_000_000)?
                .checked_add(micros)?;
            span.nanoseconds = span.nanoseconds.checked_add(micros.checked_mul(if hours.starts_with('-') {
                -1000
            } else {
                1000
            })?)?;
            continue;
        }
        match (word.parse::<i32>().ok()?, words.next()?.trim_end_matches('s')) {
            (years, "year") => span.months = span.months.checked_add(years.checked_mul(12)?)?,
            (months, "mon") => span.months = span.months.checked_add(months)?,
            (days, "day") => span.days = span.days.checked_add(days)?,
            _ => return None,
        }
    }
    Some(span)
}

/// Reads `\x00ff`, or text in which `\\` is a backslash and `\377` a byte.
pub fn parse_bytes(mut text: &[u8]) -> Option<Vec<u8>> {
    let byte = |digits: &[u8], radix| {
        u8::try_from(digits.iter().try_fold(0, |sum, digit| Some(sum * radix + char::from(*digit).to_digit(radix)?))?)
            .ok()
    };
    if let Some(hex) = text.strip_prefix(b"\\x") {
        return hex.chunks(2).map(|pair| byte(pair, 16).filter(|_| pair.len() == 2)).collect();
    }
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(first) = text.split_off_first() {
        bytes.push(match (first, text.first()) {
            (b'\\', Some(b'\\')) => *text.split_off_first()?,
            (b'\\', _) => byte(text.split_off(..3)?, 8)?,
            (plain, _) => *plain,
        });
    }
    Some(bytes)
}

fn number(digits: &str, length: std::ops::RangeInclusive<usize>) -> Option<u32> {
    (length.contains(&digits.len()) && !digits.starts_with('+')).then(|| digits.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_or_refused() {
        let parsed = |text| parse_decimal(text, 5, 2).and_then(i256::to_i128);
        assert_eq!(parsed("-0.25"), Some(-25));
        assert_eq!(parsed("1.2500"), Some(125));
        assert_eq!(parsed(".5"), Some(50));
        assert_eq!(parsed("1.5e2"), Some(15000));
        for refused in ["0.125", "1000", "", "-", ".", "1.2.3", "NaN", "1e400", "1e-3"] {
            assert_eq!(parsed(refused), None, "{refused}");
        }
    }

    #[test]
    fn timestamps_are_exact_or_refused() {
        assert_eq!(parse_timestamp("1970-01-02"), Some(MICROS_PER_DAY));
        assert_eq!(parse_timestamp("1970-01-01T02:00:00.5+02:00"), Some(500_000));
        assert_eq!(parse_timestamp("1969-12-31 23:59:59.9999990"), Some(-1));
        assert_eq!(parse_date("0001-12-31 BC"), Some(-719_163));
        assert_eq!(parse_date("1970-01-01 00:00:01"), None);
        for refused in ["1970-02-30", "1970-1-1", "1970-01-01 00:00:00.0000001", "1970-01-01 10:00+0200", "17"] {
            assert_eq!(parse_timestamp(refused), None, "{refused}");
        }
    }

    #[test]
    fn short_dates_are_those_of_the_calendar() {
        for (year, month, day) in itertools::iproduct!((0..2500).chain([9999]), 0..14, [0, 1, 28, 29, 30, 31, 32]) {
            let expected = chrono::NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(short_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()), expected);
        }
    }
}
