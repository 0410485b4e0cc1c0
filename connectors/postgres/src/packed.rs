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
    // Every value takes a byte at least.
    let most = input.0.len() / decoders.len().max(1);
    decoders.iter_mut().for_each(|decoder| decoder.expect(rows.min(most)));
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

fn unpack_pairs(bytes: &[u8], rows: usize, decoders: [&mut Decoder; 2]) -> Result<(), Malformed> {
    /// So many are decoded at once, in a loop that has no branch, unless one is the escape.
    const RUN: usize = 256;
    // A negative second integer has flipped the first one's bits.
    let halves = |&[a, b, c, d, e, f, g, h]: &[u8; 8]| {
        let second = i32::from_be_bytes([e, f, g, h]);
        (i32::from_be_bytes([a, b, c, d]) ^ (second >> 31), second)
    };
    let [Decoder::Int32(firsts), Decoder::Int32(seconds)] = decoders else { return Err(Malformed::SHORT) };
    let (mut input, mut left, mut first, mut second) = (Input(bytes), rows, [0; RUN], [0; RUN]);
    while left > 0 {
        let pairs = input.0.as_chunks::<8>().0.iter().take(left.min(RUN));
        let plain = pairs.take_while(|pair| i64::from_be_bytes(**pair) != i64::MIN).count();
        if plain == 0 {
            input.take(8)?;
            for values in [&mut *firsts, &mut *seconds] {
                let is_there = input.take(1)? == [1];
                values.append_option(is_there.then(|| input.i32()).transpose()?);
            }
        } else {
            for (pair, (first, second)) in
                input.take(8 * plain)?.as_chunks().0.iter().zip(first.iter_mut().zip(&mut second))
            {
                (*first, *second) = halves(pair);
            }
            firsts.append_slice(&first[..plain]);
            seconds.append_slice(&second[..plain]);
        }
        left -= plain.max(1);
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

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Int32Type;

    use super::*;

    #[test]
    fn pairs_keep_their_signs_and_nulls() -> Result<(), Malformed> {
        let mut random = fastrand::Rng::with_seed(5);
        let mut value = || match random.u16(..600) {
            0 => None,
            n => Some([i32::MIN, -1, 0, i32::MAX, random.i32(..)][usize::from(n).min(4)]),
        };
        let mut pairs: Vec<_> = (0..3000).map(|_| [value(), value()]).collect();
        pairs.extend([[Some(i32::MIN), Some(0)], [Some(i32::MAX), Some(-1)], [None, None]]);
        let mut bytes = Vec::new();
        for pair in &pairs {
            let both = pair[0].zip(pair[1]).map_or(i64::MIN, |(a, b)| i64::from(a) << 32 ^ i64::from(b));
            bytes.extend(both.to_be_bytes());
            for own in pair.iter().filter(|_| both == i64::MIN) {
                bytes.push(own.is_some().into());
                bytes.extend(own.iter().flat_map(|own| own.to_be_bytes()));
            }
        }
        let mut decoders = [(); 2].map(|()| Decoder::Int32(Default::default()));
        unpack_pairs(&bytes, pairs.len(), decoders.each_mut())?;
        for (n, decoder) in decoders.iter_mut().enumerate() {
            assert!(decoder.finish()?.as_primitive::<Int32Type>().iter().eq(pairs.iter().map(|pair| pair[n])));
        }
        assert!(unpack_pairs(&bytes[1..], pairs.len(), decoders.each_mut()).is_err());
        Ok(())
    }
}
