//! Values as text, the same in output, in files and in `CAST(… AS varchar)`.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::Datelike;

use crate::values::{MICROS_PER_DAY, NUMERIC, UTC};

const OPTIONS: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_null("NULL")
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

/// Writes the values of one column as text, mostly as PostgreSQL does.
pub struct ValueText<'a> {
    array: &'a ArrayRef,
    nulls: Option<NullBuffer>,
    arrow: ArrayFormatter<'a>,
    common: Option<Common<'a>>,
}

/// The types of most values, which Arrow's formatter writes several times slower.
enum Common<'a> {
    Text(&'a StringArray),
    Integer(&'a [i32]),
    BigInteger(&'a [i64]),
    Decimal(&'a [i128], usize),
    Date(&'a [i32]),
    /// With what follows each.
    Timestamp(&'a [i64], &'static str),
}

impl<'a> Common<'a> {
    fn of(array: &'a ArrayRef) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Utf8 => Self::Text(array.as_string()),
            DataType::Int32 => Self::Integer(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::BigInteger(array.as_primitive::<Int64Type>().values()),
            DataType::Decimal128(_, scale) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().values(), usize::try_from(*scale).ok()?)
            }
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) if zone.as_deref().is_none_or(|zone| zone == UTC) => {
                Self::Timestamp(
                    array.as_primitive::<TimestampMicrosecondType>().values(),
                    if zone.is_some() { "+00" } else { "" },
                )
            }
            _ => return None,
        })
    }

    /// It writes nothing of a value that is out of the common.
    #[inline]
    fn write(&self, row: usize, out: &mut String) -> Option<()> {
        match *self {
            Self::Text(texts) => out.push_str(texts.value(row)),
            Self::Integer(values) => out.push_str(itoa::Buffer::new().format(values[row])),
            Self::BigInteger(values) => out.push_str(itoa::Buffer::new().format(values[row])),
            Self::Decimal(values, scale) => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(u64::try_from(values[row].unsigned_abs()).ok()?);
                let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
                out.extend((values[row] < 0).then_some('-'));
                out.push_str(if whole.is_empty() { "0" } else { whole });
                out.extend((scale > 0).then_some('.'));
                out.extend(std::iter::repeat_n('0', scale - fraction.len()));
                out.push_str(fraction);
            }
            Self::Date(days) => write_date(days[row], out)?,
            Self::Timestamp(micros, zone) => {
                let time = micros[row].rem_euclid(MICROS_PER_DAY);
                let [seconds, fraction] =
                    [time / 1_000_000, time % 1_000_000].map(|part| u32::try_from(part).unwrap_or_default());
                write_date(micros[row].div_euclid(MICROS_PER_DAY).try_into().ok()?, out)?;
                write_pairs([(" ", seconds / 3600), (":", seconds / 60 % 60), (":", seconds % 60)], out);
                if fraction > 0 {
                    write_pairs([(".", fraction / 10_000), ("", fraction / 100 % 100), ("", fraction % 100)], out);
                    out.truncate(out.trim_end_matches('0').len());
                }
                out.push_str(zone);
            }
        }
        Some(())
    }
}

/// Numbers of two digits, each after its mark.
#[inline]
fn write_pairs<const N: usize>(pairs: [(&str, u32); N], out: &mut String) {
    for (mark, number) in pairs {
        out.push_str(mark);
        out.extend([number / 10 % 10, number % 10].map(|digit| char::from_digit(digit, 10).unwrap_or_default()));
    }
}

fn write_date(days: i32, out: &mut String) -> Option<()> {
    let date = chrono::NaiveDate::from_epoch_days(days).filter(|date| (1..=9999).contains(&date.year()))?;
    let year = date.year().cast_unsigned();
    write_pairs([("", year / 100), ("", year % 100), ("-", date.month()), ("-", date.day())], out);
    Some(())
}

impl<'a> ValueText<'a> {
    pub fn new(array: &'a ArrayRef) -> Result<Self, ArrowError> {
        Ok(Self {
            array,
            nulls: array.logical_nulls(),
            arrow: ArrayFormatter::try_new(array, &OPTIONS)?,
            common: Common::of(array),
        })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<(), ArrowError> {
        if self.common.as_ref().and_then(|common| common.write(row, out)).is_some() {
            return Ok(());
        }
        let start = out.len();
        let infinite = match self.array.data_type() {
            DataType::Date32 => infinity(self.array.as_primitive::<Date32Type>().value(row), i32::MIN, i32::MAX),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                infinity(self.array.as_primitive::<TimestampMicrosecondType>().value(row), i64::MIN, i64::MAX)
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                write_interval(self.array.as_primitive::<IntervalMonthDayNanoType>().value(row), out);
                return Ok(());
            }
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                out.push_str("\\x");
                None
            }
            _ => None,
        };
        match infinite {
            Some(word) => out.push_str(word),
            None => self.arrow.value(row).write(out)?,
        }
        match self.array.data_type() {
            DataType::Timestamp(_, Some(_)) if infinite.is_none() => {
                let offset = out.split_off(out.len() - "+00:00".len());
                trim_fraction(out, start);
                out.push_str(offset.strip_suffix(":00").unwrap_or(&offset));
            }
            DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_) => trim_fraction(out, start),
            DataType::Float32 | DataType::Float64 if out[start..].ends_with("inf") => {
                out.truncate(out.len() - "inf".len());
                out.push_str("Infinity");
            }
            numeric if *numeric == NUMERIC => trim_fraction(out, start),
            _ => {}
        }
        Ok(())
    }

    /// The whole column.
    pub fn all(&self) -> Result<StringArray, ArrowError> {
        let (mut texts, mut text) = (StringBuilder::new(), String::new());
        for row in 0..self.array.len() {
            text.clear();
            texts.append_option((!self.is_null(row)).then(|| self.write(row, &mut text)).transpose()?.map(|()| &text));
        }
        Ok(texts.finish())
    }

    /// The value, or `None` for NULL.
    pub fn get(&self, row: usize) -> Result<Option<String>, ArrowError> {
        let mut text = String::new();
        (!self.is_null(row)).then(|| self.write(row, &mut text).map(|()| text)).transpose()
    }
}

fn infinity<T: PartialEq>(value: T, min: T, max: T) -> Option<&'static str> {
    (value == min).then_some("-infinity").or((value == max).then_some("infinity"))
}

fn trim_fraction(out: &mut String, start: usize) {
    if out[start..].contains('.') {
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
    }
}

fn write_interval(span: IntervalMonthDayNano, out: &mut String) {
    // A field after a negative one has its sign, lest the minus be taken for both.
    let (start, mut plus) = (out.len(), "");
    for (count, unit) in [(span.months / 12, "year"), (span.months % 12, "mon"), (span.days, "day")] {
        if count != 0 {
            let _ = write!(
                out,
                "{}{count} {unit}{} ",
                if count > 0 { plus } else { "" },
                if count == 1 { "" } else { "s" }
            );
            plus = if count < 0 { "+" } else { "" };
        }
    }
    if span.nanoseconds == 0 && out.len() > start {
        out.pop();
        return;
    }
    let (sign, nanos) = (if span.nanoseconds < 0 { "-" } else { plus }, span.nanoseconds.unsigned_abs());
    let (seconds, fraction) = (nanos / 1_000_000_000, nanos % 1_000_000_000);
    let _ = write!(out, "{sign}{:02}:{:02}:{:02}.{fraction:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    trim_fraction(out, start);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Date32Array, Decimal128Array, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn common_values_are_written_as_all_others_are() -> Result<(), ArrowError> {
        let mut random = fastrand::Rng::with_seed(3);
        let mut number = |bits: u32| random.i64(..) >> random.u32(64 - bits..64);
        let numbers: Vec<i64> = (0..5000).map(|n| number(59) / 10_i64.pow(n % 8) * 10_i64.pow(n % 8)).collect();
        let decimals = |scale| {
            Decimal128Array::from_iter_values(numbers.iter().map(|n| i128::from(*n) * 100))
                .with_precision_and_scale(38, scale)
        };
        let stamps = TimestampMicrosecondArray::from(numbers.clone());
        let days = Date32Array::from_iter_values((0..5000).flat_map(|_| number(24).try_into()));
        let arrays: [ArrayRef; 6] = [
            Arc::new(decimals(0)?),
            Arc::new(decimals(3)?),
            Arc::new(decimals(25)?),
            Arc::new(stamps.clone().with_timezone(UTC)),
            Arc::new(stamps),
            Arc::new(days),
        ];
        for array in &arrays {
            assert_eq!(ValueText::new(array)?.all()?, ValueText { common: None, ..ValueText::new(array)? }.all()?);
        }
        Ok(())
    }
}
