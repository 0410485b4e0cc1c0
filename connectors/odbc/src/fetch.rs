//! Reads a result into Arrow: in blocks where every value has a known bound, and otherwise value by
//! value, which never cuts one.

use std::sync::mpsc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use farjoin_connector::{BATCH_BYTES, BATCH_ROWS, BatchBuilder, BatchSender, Cell, Error, Result};
use odbc_api::buffers::{BufferDesc, ColumnarDynBuffer};
use odbc_api::{Cursor, Nullable};

use crate::cursor::unclosed;
use crate::failure;
use crate::profile::{HEX_MARK, Profile};

/// Longer columns are read value by value, as a block of them would be mostly empty.
const MAX_BOUND_BYTES: usize = 16 << 10;

/// How a value is asked for, where that is not as narrow text or as bytes.
#[derive(Clone, Copy, PartialEq)]
enum Lossless {
    Float,
    WideText,
}

fn lossless(reported: odbc_api::DataType, data_type: &DataType, profile: &Profile) -> Option<Lossless> {
    use odbc_api::DataType::{WChar, WLongVarchar, WVarchar};
    match (reported, data_type) {
        _ if profile.text_holds => None,
        (WChar { .. } | WVarchar { .. } | WLongVarchar { .. }, DataType::Utf8) => Some(Lossless::WideText),
        _ => data_type.is_floating().then_some(Lossless::Float),
    }
}

/// A driver that was built for another manager sends UTF-32, in which every second unit is next to nothing.
fn narrowed(units: &[u16], field: &Field) -> Result<String> {
    let (pairs, rest) = units.as_chunks();
    let is_wider = rest.is_empty() && pairs.iter().all(|[_, high]| *high <= 1) && !pairs.is_empty();
    let text = String::from_utf16(units).ok().filter(|_| !is_wider);
    text.ok_or_else(|| Error::value(field.name(), "holds wide text, which the driver did not send as UTF-16"))
}

/// The buffer for a column, if its values are bounded.
fn buffer(
    cursor: &mut impl Cursor,
    column: u16,
    data_type: &DataType,
    profile: &Profile,
) -> Result<Option<BufferDesc>> {
    let reported = cursor.col_data_type(column).map_err(failure)?;
    let is_integer = matches!(
        reported,
        odbc_api::DataType::TinyInt
            | odbc_api::DataType::SmallInt
            | odbc_api::DataType::Integer
            | odbc_api::DataType::BigInt
    );
    let text = |max_str_len| Some(BufferDesc::Text { max_str_len });
    let lossless = lossless(reported, data_type, profile);
    Ok(match data_type {
        _ if lossless == Some(Lossless::Float) => Some(BufferDesc::F64 { nullable: true }),
        // A driver would wrap or round anything else into one.
        _ if data_type.is_signed_integer() && is_integer && profile.typed => Some(BufferDesc::I64 { nullable: true }),
        DataType::Date32 if is_integer && profile.numbers_dates => Some(BufferDesc::I64 { nullable: true }),
        DataType::Utf8 | DataType::Binary => {
            let size = reported
                .display_size()
                .map(usize::from)
                .filter(|size| profile.sizes_hold && size * 4 <= MAX_BOUND_BYTES);
            size.and_then(|size| match (data_type, lossless) {
                (_, Some(_)) => Some(BufferDesc::WText { max_str_len: size * 2 }),
                (DataType::Utf8, _) => text(size * 4),
                _ => Some(BufferDesc::Binary { max_bytes: size }),
            })
        }
        _ if !profile.typed => None,
        DataType::Decimal256(..) if !profile.sizes_hold => None,
        DataType::Decimal128(..) | DataType::Decimal256(..) => text(if profile.sizes_hold { 80 } else { 160 }),
        _ => text(48),
    })
}

pub(crate) fn send_rows(cursor: impl Cursor, schema: SchemaRef, profile: &Profile, sender: &BatchSender) -> Result<()> {
    let mut cursor = unclosed(cursor);
    let buffers =
        (1..).zip(schema.fields()).map(|(column, field)| buffer(&mut cursor, column, field.data_type(), profile));
    match buffers.collect::<Result<Option<Vec<_>>>>()? {
        Some(buffers) => in_blocks(cursor, buffers, schema, sender),
        None => by_value(cursor, schema, profile, sender),
    }
}

/// One thread has the driver fill a block while another decodes the one before.
fn in_blocks(
    mut cursor: impl Cursor,
    mut buffers: Vec<BufferDesc>,
    schema: SchemaRef,
    sender: &BatchSender,
) -> Result<()> {
    if buffers.is_empty() {
        buffers.push(BufferDesc::Text { max_str_len: 24 });
    }
    let rows = (BATCH_BYTES / buffers.iter().map(BufferDesc::bytes_per_row).sum::<usize>()).clamp(1, BATCH_ROWS);
    let new_block = || ColumnarDynBuffer::from_descs(rows, buffers.iter().copied());
    let ((filled, to_decode), (decoded, to_fill)) = (mpsc::sync_channel::<ColumnarDynBuffer>(1), mpsc::channel());
    std::thread::scope(|scope| {
        let decoder = scope.spawn(move || {
            let mut builder = BatchBuilder::new(SchemaRef::clone(&schema));
            for block in to_decode {
                for (column, field) in schema.fields().iter().enumerate() {
                    decode(&block, column, field, &mut builder)?;
                }
                builder.end_rows(block.num_rows())?.map_or(Ok(()), |batch| sender.send(batch))?;
                let _ = decoded.send(block);
            }
            builder.flush()?.map_or(Ok(()), |batch| sender.send(batch))
        });
        let fetch = move || {
            loop {
                let mut bound = cursor.bind_buffer(to_fill.try_recv().unwrap_or_else(|_| new_block()))?;
                let more = bound.fetch_with_truncation_check(true).map(|block| block.is_some());
                let (unbound, block) = bound.unbind()?;
                cursor = unbound;
                if !more? || filled.send(block).is_err() {
                    return Ok(());
                }
            }
        };
        let fetched = fetch().map_err(failure);
        decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(fetched)
    })
}

/// Reads 20240229. A date with a zero month or day is NULL.
fn date<'a>(number: i64) -> Cell<'a> {
    let days = || {
        let digits = u32::try_from(number).ok()?;
        chrono::NaiveDate::from_ymd_opt(i32::try_from(digits / 10_000).ok()?, digits / 100 % 100, digits % 100)
    };
    match days() {
        Some(date) => Cell::Date(date.to_epoch_days()),
        None if number % 100 == 0 || number / 100 % 100 == 0 => Cell::Null,
        None => Cell::Integer(number),
    }
}

fn decode(block: &ColumnarDynBuffer, column: usize, field: &Field, builder: &mut BatchBuilder) -> Result<()> {
    let values = || block.column(column);
    if let Some(mut integers) = values().as_nullable_slice::<i64>() {
        let cell = if *field.data_type() == DataType::Date32 { date } else { Cell::Integer };
        integers.try_for_each(|value| builder.push(column, value.copied().map_or(Cell::Null, cell)))
    } else if let Some(texts) = values().as_text() {
        texts.iter().try_for_each(|value| builder.push(column, value.map_or(Cell::Null, Cell::Text)))
    } else if let Some(mut floats) = values().as_nullable_slice::<f64>() {
        floats.try_for_each(|value| builder.push(column, value.copied().map_or(Cell::Null, Cell::Float)))
    } else if let Some(texts) = values().as_wide_text() {
        texts.iter().try_for_each(|units| {
            let text = units.map(|units| narrowed(units.as_slice(), field)).transpose()?;
            builder.push(column, text.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes())))
        })
    } else if let Some(bytes) = values().as_binary() {
        bytes.iter().try_for_each(|value| builder.push(column, value.map_or(Cell::Null, Cell::Bytes)))
    } else {
        Err(Error::refused("a column was bound to a buffer of an unknown kind"))
    }
}

fn by_value(mut cursor: impl Cursor, schema: SchemaRef, profile: &Profile, sender: &BatchSender) -> Result<()> {
    let (mut builder, mut value) = (BatchBuilder::new(SchemaRef::clone(&schema)), Vec::with_capacity(256));
    let ways = (1..).zip(schema.fields()).map(|(number, field)| {
        cursor.col_data_type(number).map(|reported| lossless(reported, field.data_type(), profile))
    });
    let ways = ways.collect::<Result<Vec<_>, _>>().map_err(failure)?;
    while let Some(mut row) = cursor.next_row().map_err(failure)? {
        for ((column, field), number) in schema.fields().iter().enumerate().zip(1..) {
            let is_binary = *field.data_type() == DataType::Binary;
            let is_there = match ways[column] {
                Some(Lossless::Float) => {
                    let mut float = Nullable::<f64>::null();
                    row.get_data(number, &mut float).map_err(failure)?;
                    builder.push(column, float.into_opt().map_or(Cell::Null, Cell::Float))?;
                    continue;
                }
                Some(Lossless::WideText) => {
                    let mut units = Vec::with_capacity(256);
                    let is_there = row.get_wide_text(number, &mut units).map_err(failure)?;
                    value = narrowed(&units, field)?.into_bytes();
                    is_there
                }
                None if is_binary => row.get_binary(number, &mut value).map_err(failure)?,
                None => row.get_text(number, &mut value).map_err(failure)?,
            };
            if let (false, [HEX_MARK, hex @ ..]) = (is_binary, &value[..]) {
                let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
                value = hex.chunks(2).map(byte).collect::<Option<_>>().unwrap_or(value);
            }
            let cell = match field.data_type() {
                _ if !is_there => Cell::Null,
                DataType::Binary => Cell::Bytes(&value),
                DataType::Date32
                    if profile.numbers_dates
                        && let Ok(number) = String::from_utf8_lossy(&value).parse() =>
                {
                    date(number)
                }
                _ => Cell::Text(&value),
            };
            builder.push(column, cell)?;
            // The buffer is filled with zeros before each read, so one long value must not slow all that follow.
            value.clear();
            value.shrink_to(1024);
        }
        builder.end_rows(1)?.map_or(Ok(()), |batch| sender.send(batch))?;
    }
    builder.flush()?.map_or(Ok(()), |batch| sender.send(batch))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_text_is_read_only_as_utf_16() {
        let read = |units: &[u16]| narrowed(units, &Field::new("c", DataType::Utf8, true)).ok();
        assert_eq!(read(&"Zoë 日🙂".encode_utf16().collect::<Vec<_>>()).as_deref(), Some("Zoë 日🙂"));
        assert_eq!([read(&[]), read(&[0x61, 0, 0xf642, 1]), read(&[0xd83d])], [Some(String::new()), None, None]);
    }
}
