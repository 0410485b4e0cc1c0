//! The one place where values become SQL text.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, DecimalType, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type,
    UInt64Type,
};
use chrono::{DateTime, Datelike};

use crate::Domain;
use crate::dialect::{Dialect, Escapes};
use crate::values::{MICROS_PER_DAY, NUMERIC};

/// Whether a constant can be looked for in a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Sendable,
    /// No value of the column equals it, and the source might refuse to be asked.
    Absent,
    /// It cannot be written for this source.
    Unwritable,
}

impl Dialect {
    pub fn fit(&self, values: &dyn Array, row: usize, domain: &Domain) -> Fit {
        let writable = match values.data_type() {
            _ if values.is_null(row) => true,
            DataType::Utf8 => return self.fit_text(values.as_string::<i32>().value(row), domain),
            DataType::Float32 | DataType::Float64 => self.literals.infinities || float(values, row).is_finite(),
            DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _) => match micros(values, row) {
                i64::MIN | i64::MAX => self.literals.infinities,
                micros => DateTime::from_timestamp_micros(micros).is_some_and(|at| (1..=9999).contains(&at.year())),
            },
            DataType::Time64(TimeUnit::Microsecond) => (0..MICROS_PER_DAY).contains(&micros(values, row)),
            DataType::Decimal256(..) if *domain == Domain::ShortNumbers => {
                let digits = values.as_primitive::<Decimal256Type>().value(row).to_string();
                digits.trim_matches(['-', '0']).len() <= 18
            }
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale >= 0,
            other => other.is_integer() || matches!(other, DataType::Boolean | DataType::Binary),
        };
        if writable { Fit::Sendable } else { Fit::Unwritable }
    }

    fn fit_text(&self, text: &str, domain: &Domain) -> Fit {
        let present = match domain {
            Domain::Any | Domain::Ascii | Domain::ShortNumbers => true,
            Domain::Unpadded => !text.ends_with(' '),
            Domain::Labels(labels) => labels.iter().any(|label| label == text),
            Domain::Uuid => {
                let fits = |(at, byte)| match at {
                    8 | 13 | 18 | 23 => byte == b'-',
                    _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
                };
                text.len() == 36 && text.bytes().enumerate().all(fits)
            }
        };
        let escapes = self.literals.escapes;
        if !present || (escapes == Escapes::Postgres && text.contains('\0')) || (self.empty_is_null && text.is_empty())
        {
            Fit::Absent
        } else if (*domain == Domain::Ascii && text.contains(|c: char| !c.is_ascii() || "?\\~".contains(c)))
            || (escapes == Escapes::None && needs_escape(text))
            || (escapes == Escapes::Standard && text.contains('\0'))
            || (escapes == Escapes::Needless && text.contains(|c: char| c.is_ascii_control()))
        {
            Fit::Unwritable
        } else {
            Fit::Sendable
        }
    }

    /// A text constant, for the statements that a dialect writes by hand.
    pub fn text(&self, text: &str) -> String {
        let mut sql = String::new();
        write_text(&mut sql, self, text);
        sql
    }
}

fn needs_escape(text: &str) -> bool {
    text.contains(|c: char| c == '\\' || c.is_ascii_control())
}

fn float(values: &dyn Array, row: usize) -> f64 {
    match values.data_type() {
        DataType::Float32 => values.as_primitive::<Float32Type>().value(row).into(),
        _ => values.as_primitive::<Float64Type>().value(row),
    }
}

fn micros(values: &dyn Array, row: usize) -> i64 {
    match values.data_type() {
        DataType::Date32 => match values.as_primitive::<Date32Type>().value(row) {
            i32::MAX => i64::MAX,
            i32::MIN => i64::MIN,
            days => i64::from(days).checked_mul(MICROS_PER_DAY).unwrap_or(i64::MAX - 1),
        },
        DataType::Time64(_) => values.as_primitive::<Time64MicrosecondType>().value(row),
        _ => values.as_primitive::<TimestampMicrosecondType>().value(row),
    }
}

/// Writes a value that [`Dialect::fit`] found sendable.
pub(crate) fn write(sql: &mut String, dialect: &Dialect, values: &ArrayRef, row: usize) {
    let literals = &dialect.literals;
    let form = match values.data_type() {
        _ if values.is_null(row) => return sql.push_str("NULL"),
        DataType::Utf8 => return write_text(sql, dialect, values.as_string::<i32>().value(row)),
        DataType::Boolean => return sql.push_str(literals.booleans[usize::from(values.as_boolean().value(row))]),
        DataType::Binary => literals.binary,
        DataType::Int16 => literals.small_integer,
        DataType::Float32 | DataType::Float64 => literals.float,
        DataType::Date32 => literals.date,
        DataType::Time64(_) => literals.time,
        DataType::Timestamp(_, None) => literals.timestamp,
        DataType::Timestamp(_, Some(_)) => literals.instant,
        _ => return write_bare(sql, values, row),
    };
    form.write(sql, |sql, _| write_bare(sql, values, row));
}

/// Writes PostgreSQL's `'{1,2,3}'`, which takes its type from the column beside it.
pub(crate) fn write_array(sql: &mut String, dialect: &Dialect, values: &ArrayRef) {
    let mut array = String::from("{");
    for row in 0..values.len() {
        if row > 0 {
            array.push(',');
        }
        match values.data_type() {
            DataType::Utf8 => {
                let text = values.as_string::<i32>().value(row);
                let _ = write!(array, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            }
            DataType::Boolean => array.push(if values.as_boolean().value(row) { 't' } else { 'f' }),
            other => {
                array.push_str(if *other == DataType::Binary { "\\\\x" } else { "" });
                write_bare(&mut array, values, row);
                array.push_str(if matches!(other, DataType::Timestamp(_, Some(_))) { "+00" } else { "" });
            }
        }
    }
    array.push('}');
    write_text(sql, dialect, &array);
}

/// Writes a value in digits, letters and punctuation that can end no string.
fn write_bare(sql: &mut String, values: &ArrayRef, row: usize) {
    let _ = match values.data_type() {
        DataType::Int8 => write!(sql, "{}", values.as_primitive::<Int8Type>().value(row)),
        DataType::Int16 => write!(sql, "{}", values.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => write!(sql, "{}", values.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => write!(sql, "{}", values.as_primitive::<Int64Type>().value(row)),
        DataType::UInt8 => write!(sql, "{}", values.as_primitive::<UInt8Type>().value(row)),
        DataType::UInt16 => write!(sql, "{}", values.as_primitive::<UInt16Type>().value(row)),
        DataType::UInt32 => write!(sql, "{}", values.as_primitive::<UInt32Type>().value(row)),
        DataType::UInt64 => write!(sql, "{}", values.as_primitive::<UInt64Type>().value(row)),
        DataType::Float32 | DataType::Float64 => write!(sql, "{:e}", float(values, row)),
        DataType::Decimal128(precision, scale) => sql.write_str(&Decimal128Type::format_decimal(
            values.as_primitive::<Decimal128Type>().value(row),
            *precision,
            *scale,
        )),
        numeric @ DataType::Decimal256(precision, scale) => {
            let text =
                Decimal256Type::format_decimal(values.as_primitive::<Decimal256Type>().value(row), *precision, *scale);
            sql.write_str(if *numeric == NUMERIC { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
        }
        DataType::Binary => write_hex(sql, values.as_binary::<i32>().value(row)),
        temporal @ (DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..)) => {
            let micros = micros(values, row);
            match (DateTime::from_timestamp_micros(micros), temporal) {
                (None, _) => sql.write_str(if micros < 0 { "-infinity" } else { "infinity" }),
                (Some(at), DataType::Date32) => write!(sql, "{}", at.date_naive()),
                (Some(at), DataType::Time64(_)) => write!(sql, "{}", at.time()),
                (Some(at), _) => write!(sql, "{}", at.naive_utc()),
            }
        }
        other => unreachable!("{other} is never sendable"),
    };
}

fn write_hex(sql: &mut String, bytes: &[u8]) -> std::fmt::Result {
    bytes.iter().try_for_each(|byte| write!(sql, "{byte:02x}"))
}

fn write_text(sql: &mut String, dialect: &Dialect, text: &str) {
    let literals = &dialect.literals;
    let doubled = text.replace('\'', "''");
    match literals.escapes {
        Escapes::Hex(form) if needs_escape(text) => form.write(sql, |sql, _| _ = write_hex(sql, text.as_bytes())),
        // Escapes, and not the bytes themselves, since ODBC drivers may rewrite line ends.
        Escapes::Postgres | Escapes::Backslash if needs_escape(text) => {
            sql.push_str(if literals.escapes == Escapes::Postgres { "E'" } else { "'" });
            for c in doubled.chars() {
                let _ = match c {
                    '\\' => sql.write_str("\\\\"),
                    c if c.is_ascii_control() => write!(sql, "\\x{:02x}", u32::from(c)),
                    c => sql.write_char(c),
                };
            }
            sql.push('\'');
        }
        _ => _ = write!(sql, "{}'{doubled}'", literals.text_prefix),
    }
}
