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
/// Two integers as one bigint, since the server's time goes mostly into the call for each value.
/// If either is NULL, the escape is followed by each with a byte that says whether it is there.
const PAIR: Form = Form(
    r"string_agg(coalesce(int8send(nullif((CAST({0} AS bigint) << 32) # {1}, '-9223372036854775808')), E'\\x8000000000000000'::bytea || coalesce(E'\\x01' || int4send({0}), E'\\x00') || coalesce(E'\\x01' || int4send({1}), E'\\x00')), NULL)",
);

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
                "string_agg(coalesce(",
                $send,
                "(nullif({0}, '",
                $escape_sql,
                "')), CASE WHEN {0} IS NULL THEN E'\\\\x",
                $escape_hex,
                "00'::bytea ELSE E'\\\\x",
                $escape_hex,
                "01' END), NULL)"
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

/// The columns that share one `bytea`.
#[derive(Clone, Copy)]
enum Group {
    One(usize),
    Pair(usize, usize),
}

fn groups(schema: &Schema) -> Vec<Group> {
    let (integers, others): (Vec<_>, Vec<_>) =
        (0..schema.fields().len()).partition(|n| *schema.field(*n).data_type() == DataType::Int32);
    let (pairs, odd) = integers.as_chunks::<2>();
    pairs.iter().map(|[a, b]| Group::Pair(*a, *b)).chain(odd.iter().chain(&others).copied().map(Group::One)).collect()
}

/// The select list that packs these columns, after their row count.
pub(crate) fn columns(columns: &[Expr], schema: &Schema) -> Option<Vec<Expr>> {
    let packed = groups(schema).into_iter().map(|group| match group {
        Group::Pair(a, b) => Some(Expr::Form(PAIR, vec![columns[a].clone(), columns[b].clone()])),
        Group::One(n) => {
            let packing = packing(schema.field(n).data_type())?;
            Some(
                if schema.field(n).is_nullable() { packing.nullable } else { packing.never_null }
                    .of(columns[n].clone()),
            )
        }
    });
    std::iter::once(Some(Expr::Form(Form("count(*)"), Vec::new()))).chain(packed).collect()
}

/// Reads one row of packed columns, and returns how many rows it held.
pub(crate) fn read(input: &mut Input<'_>, decoders: &mut [Decoder], schema: &Schema) -> Result<usize> {
    let count = input.value().and_then(|count| exactly(count.unwrap_or_default())).ok();
    let rows = count.and_then(|count| usize::try_from(i64::from_be_bytes(count)).ok());
    let rows = rows.ok_or_else(|| Error::refused("its packed rows lack their count"))?;
    for group in groups(schema) {
        let (Group::One(first) | Group::Pair(first, _)) = group;
        let field = schema.field(first);
        let mut unpack = || {
            let bytes = input.value()?.unwrap_or_default();
            match group {
                Group::Pair(a, b) => {
                    unpack_pairs(bytes, rows, decoders.get_disjoint_mut([a, b]).or(Err(Malformed::SHORT))?)
                }
                Group::One(n) => {
                    let framing = packing(field.data_type()).ok_or(Malformed::SHORT)?.framing;
                    unpack(bytes, rows, &framing, field.is_nullable(), &mut decoders[n])
                }
            }
        };
        unpack().map_err(|problem| problem.of(field))?;
    }
    Ok(rows)
}

fn unpack_pairs(bytes: &[u8], rows: usize, mut decoders: [&mut Decoder; 2]) -> Result<(), Malformed> {
    let mut input = Input(bytes);
    for _ in 0..rows {
        let both = i64::from_be_bytes(exactly(input.take(8)?)?);
        if both == i64::MIN {
            for decoder in &mut decoders {
                let is_there = input.take(1)? == [1];
                decoder.push(is_there.then(|| input.take(4)).transpose()?)?;
            }
        } else {
            // A negative second integer has flipped the first one's bits.
            let second = both << 32 >> 32;
            decoders[0].push(Some(&(both ^ second).to_be_bytes()[..4]))?;
            decoders[1].push(Some(&second.to_be_bytes()[4..]))?;
        }
    }
    if input.0.is_empty() { Ok(()) } else { Err(Malformed::SHORT) }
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
