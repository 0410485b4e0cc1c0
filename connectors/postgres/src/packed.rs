//! The packed transfer. The server joins each column's binary values into one `bytea`, which leaves
//! out COPY's four bytes of length per value and its message per row.
//!
//! A fixed-width value is sent as it is, except for one rare value per type, the escape. That is
//! followed by a byte: 0 for NULL, 1 for the value itself. Numerics say their own length, and text
//! ends in a zero byte, which it cannot contain; in both, NULL is the otherwise impossible byte 0xff.

use arrow::datatypes::{DataType, Schema};
use farjoin_connector::query::{Expr, Form};
use farjoin_connector::{Error, Result};

use crate::decode::{Decoder, Input, Malformed, exactly};

const NULL: u8 = 0xff;

enum Framing {
    Fixed { escape: &'static [u8] },
    Numeric,
    Text,
}

struct Packing {
    framing: Framing,
    nullable: Form,
    never_null: Form,
}

macro_rules! fixed {
    ($send:literal, $escape_sql:literal, $escape_hex:literal, $escape:expr) => {
        Packing {
            framing: Framing::Fixed { escape: const { &$escape } },
            nullable: Form(concat!(
                "string_agg(CASE WHEN {0} <> '",
                $escape_sql,
                "' THEN ",
                $send,
                "({0}) WHEN {0} IS NULL THEN E'\\\\x",
                $escape_hex,
                "00' ELSE E'\\\\x",
                $escape_hex,
                "01' END, NULL)"
            )),
            never_null: Form(concat!("string_agg(", $send, "({0}), NULL)")),
        }
    };
}

fn packing(data_type: &DataType) -> Option<Packing> {
    Some(match data_type {
        DataType::Boolean => fixed!("boolsend", "t", "01", [1]),
        DataType::Int16 => fixed!("int2send", "-32768", "8000", i16::MIN.to_be_bytes()),
        DataType::Int32 => fixed!("int4send", "-2147483648", "80000000", i32::MIN.to_be_bytes()),
        DataType::Int64 => fixed!("int8send", "-9223372036854775808", "8000000000000000", i64::MIN.to_be_bytes()),
        DataType::Float32 => fixed!("float4send", "-Infinity", "ff800000", f32::NEG_INFINITY.to_be_bytes()),
        DataType::Float64 => fixed!("float8send", "-Infinity", "fff0000000000000", f64::NEG_INFINITY.to_be_bytes()),
        DataType::Date32 => fixed!("date_send", "-infinity", "80000000", i32::MIN.to_be_bytes()),
        DataType::Timestamp(_, None) => {
            fixed!("timestamp_send", "-infinity", "8000000000000000", i64::MIN.to_be_bytes())
        }
        DataType::Timestamp(..) => fixed!("timestamptz_send", "-infinity", "8000000000000000", i64::MIN.to_be_bytes()),
        DataType::Decimal128(..) => {
            let form = Form(r"string_agg(coalesce(numeric_send({0}), E'\\xff'), NULL)");
            Packing { framing: Framing::Numeric, nullable: form, never_null: form }
        }
        DataType::Utf8 => {
            let form = Form(r"string_agg(coalesce(textsend({0}), E'\\xff'), E'\\x00')");
            Packing { framing: Framing::Text, nullable: form, never_null: form }
        }
        _ => return None,
    })
}

/// The select list that packs these columns, after their row count.
pub(crate) fn columns(columns: &[Expr], schema: &Schema) -> Option<Vec<Expr>> {
    let packed = columns.iter().zip(schema.fields()).map(|(column, field)| {
        let packing = packing(field.data_type())?;
        Some(if field.is_nullable() { packing.nullable } else { packing.never_null }.of(column.clone()))
    });
    std::iter::once(Some(Expr::Form(Form("count(*)"), Vec::new()))).chain(packed).collect()
}

/// Reads one row of packed columns, and returns how many rows it held.
pub(crate) fn read(input: &mut Input<'_>, decoders: &mut [Decoder], schema: &Schema) -> Result<usize> {
    let count = input.value().and_then(|count| exactly(count.unwrap_or_default())).ok();
    let rows = count.and_then(|count| usize::try_from(i64::from_be_bytes(count)).ok());
    let rows = rows.ok_or_else(|| Error::refused("its packed rows lack their count"))?;
    for (decoder, field) in decoders.iter_mut().zip(schema.fields()) {
        let mut unpack = || {
            let framing = packing(field.data_type()).ok_or(Malformed::SHORT)?.framing;
            unpack(input.value()?.unwrap_or_default(), rows, &framing, field.is_nullable(), decoder)
        };
        unpack().map_err(|problem| problem.of(field))?;
    }
    Ok(rows)
}

fn unpack(
    bytes: &[u8],
    rows: usize,
    framing: &Framing,
    nullable: bool,
    decoder: &mut Decoder,
) -> Result<(), Malformed> {
    let mut input = Input(bytes);
    match framing {
        Framing::Fixed { escape } => {
            for _ in 0..rows {
                let value = input.take(escape.len())?;
                let is_null = nullable && value[0] == escape[0] && value == *escape && input.take(1)? == [0];
                decoder.push((!is_null).then_some(value))?;
            }
        }
        Framing::Numeric => {
            for _ in 0..rows {
                match *input.0 {
                    [NULL, ..] => input.take(1).and_then(|_| decoder.push(None))?,
                    [high, low, ..] => {
                        decoder.push(Some(input.take(8 + 2 * usize::from(u16::from_be_bytes([high, low])))?))?
                    }
                    _ => return Err(Malformed::SHORT),
                }
            }
        }
        Framing::Text => {
            let mut values = input.take(bytes.len())?.split(|byte| *byte == 0);
            for _ in 0..rows {
                let value = values.next().ok_or(Malformed::SHORT)?;
                decoder.push((value != [NULL]).then_some(value))?;
            }
        }
    }
    if input.0.is_empty() { Ok(()) } else { Err(Malformed::SHORT) }
}
