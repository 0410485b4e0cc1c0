//! Values as text, the same in output, in files and in `CAST(… AS varchar)`.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::values::NUMERIC;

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
}

impl<'a> ValueText<'a> {
    pub fn new(array: &'a ArrayRef) -> Result<Self, ArrowError> {
        Ok(Self { array, nulls: array.logical_nulls(), arrow: ArrayFormatter::try_new(array, &OPTIONS)? })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<(), ArrowError> {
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
    let start = out.len();
    for (count, unit) in [(span.months / 12, "year"), (span.months % 12, "mon"), (span.days, "day")] {
        if count != 0 {
            let _ = write!(out, "{count} {unit}{} ", if count == 1 { "" } else { "s" });
        }
    }
    if span.nanoseconds == 0 && out.len() > start {
        out.pop();
        return;
    }
    let (sign, nanos) = (if span.nanoseconds < 0 { "-" } else { "" }, span.nanoseconds.unsigned_abs());
    let (seconds, fraction) = (nanos / 1_000_000_000, nanos % 1_000_000_000);
    let _ = write!(out, "{sign}{:02}:{:02}:{:02}.{fraction:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    trim_fraction(out, start);
}
