//! Encodes rows for `COPY … FROM STDIN`.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, i256,
};
use bytes::BufMut;
use farjoin_connector::query::Form;
use farjoin_connector::values::{MICROS_PER_DAY, NUMERIC};
use farjoin_connector::{Error, Load, Result, ValueText};

use crate::copy::SIGNATURE;
use crate::decode::{EPOCH_DAYS, NEGATIVE};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Binary,
    /// For the types that are read as text, whose binary forms only the server knows, and for arrays.
    Text,
}

impl Encoding {
    pub fn of(load: &Load) -> Self {
        let is_plain = load.columns.iter().all(|column| column.read == Form::SAME && !column.data_type.is_nested());
        if is_plain { Self::Binary } else { Self::Text }
    }

    pub fn statement(self, target: &str) -> String {
        format!("COPY {target} FROM STDIN{}", if self == Self::Binary { " (FORMAT binary)" } else { "" })
    }

    pub fn header(self) -> Vec<u8> {
        if self == Self::Binary { [SIGNATURE, &[0; 8]].concat() } else { Vec::new() }
    }

    pub fn trailer(self) -> Vec<u8> {
        if self == Self::Binary { (-1_i16).to_be_bytes().into() } else { Vec::new() }
    }

    pub fn rows(self, batch: &RecordBatch) -> Result<Vec<u8>> {
        if self == Self::Binary { binary_rows(batch) } else { text_rows(batch) }
    }
}

/// Appends the value in a row that is not NULL, with its length, unless the server has no form for it.
type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Option<()> + 'a>;

fn sized(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.put_i32(bytes.len().try_into().ok()?);
    out.extend_from_slice(bytes);
    Some(())
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    values: &ArrayRef,
    bytes: impl Fn(T::Native) -> Option<[u8; N]> + 'static,
) -> Encoder<'_> {
    let values = values.as_primitive::<T>();
    Box::new(move |row, out| sized(&bytes(values.value(row))?, out))
}

fn encoder(values: &ArrayRef) -> Option<Encoder<'_>> {
    Some(match *values.data_type() {
        DataType::Boolean => Box::new(|row, out| sized(&[values.as_boolean().value(row).into()], out)),
        DataType::Int16 => fixed::<Int16Type, _>(values, |n| Some(n.to_be_bytes())),
        DataType::Int32 => fixed::<Int32Type, _>(values, |n| Some(n.to_be_bytes())),
        DataType::Int64 => fixed::<Int64Type, _>(values, |n| Some(n.to_be_bytes())),
        DataType::Float32 => fixed::<Float32Type, _>(values, |x| Some(x.to_be_bytes())),
        DataType::Float64 => fixed::<Float64Type, _>(values, |x| Some(x.to_be_bytes())),
        DataType::Time64(_) => fixed::<Time64MicrosecondType, _>(values, |at| Some(at.to_be_bytes())),
        DataType::Date32 => fixed::<Date32Type, _>(values, |days| match days {
            i32::MIN | i32::MAX => Some(days.to_be_bytes()),
            _ => Some(days.checked_sub(EPOCH_DAYS)?.to_be_bytes()),
        }),
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, _>(values, |at| match at {
            i64::MIN | i64::MAX => Some(at.to_be_bytes()),
            _ => Some(at.checked_sub(i64::from(EPOCH_DAYS) * MICROS_PER_DAY)?.to_be_bytes()),
        }),
        DataType::Interval(_) => fixed::<IntervalMonthDayNanoType, 16>(values, |span| {
            let micros = (span.nanoseconds % 1000 == 0).then_some(span.nanoseconds / 1000)?;
            [&micros.to_be_bytes()[..], &span.days.to_be_bytes(), &span.months.to_be_bytes()].concat().try_into().ok()
        }),
        DataType::Decimal128(_, scale) => {
            let values = values.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| numeric(i256::from_i128(values.value(row)), scale, false, out))
        }
        DataType::Decimal256(_, scale) => {
            let (trims, values) = (*values.data_type() == NUMERIC, values.as_primitive::<Decimal256Type>());
            Box::new(move |row, out| numeric(values.value(row), scale, trims, out))
        }
        DataType::Utf8 => {
            let values = values.as_string::<i32>();
            Box::new(|row, out| sized(values.value(row).as_bytes(), out))
        }
        DataType::Binary => Box::new(|row, out| sized(values.as_binary::<i32>().value(row), out)),
        _ => return None,
    })
}

/// With `trims`, the zeros at the end of the fraction are not part of the number.
fn numeric(value: i256, scale: i8, trims: bool, out: &mut Vec<u8>) -> Option<()> {
    let (mut rest, scale) = (value.checked_abs()?, u16::try_from(scale).ok()?);
    let mut lowest = |base: u16| match rest.to_i128().and_then(|rest| u64::try_from(rest).ok()) {
        Some(0) => None,
        Some(small) => {
            rest = i256::from_i128((small / u64::from(base)).into());
            u16::try_from(small % u64::from(base)).ok()
        }
        None => {
            let (whole, base) = (rest, i256::from_i128(base.into()));
            rest = whole / base;
            u16::try_from((whole - rest * base).as_i128()).ok()
        }
    };
    // Digits in base 10,000 from the last, which the scale may fill only in part.
    let (mut digits, mut count, spare) = ([0; 21], 0, 10_u16.pow((scale.next_multiple_of(4) - scale).into()));
    let mut next = lowest(10_000 / spare).map(|digit| digit * spare);
    while let Some(digit) = next {
        (digits[count], count, next) = (digit, count + 1, lowest(10_000));
    }
    let zeros = digits[..count].iter().take_while(|digit| **digit == 0).count();
    let digits = &digits[zeros..count];
    let shown = match digits.first() {
        _ if !trims => scale,
        None => 0,
        Some(last) => {
            let in_last = [10, 100, 1000].iter().filter(|power| last % **power == 0).count();
            scale.next_multiple_of(4).saturating_sub((zeros * 4 + in_last).try_into().ok()?)
        }
    };
    out.put_i32((8 + 2 * digits.len()).try_into().ok()?);
    out.put_u16(digits.len().try_into().ok()?);
    out.put_i16(i16::try_from(count).ok()? - 1 - scale.div_ceil(4).cast_signed());
    out.put_i16(if value.is_negative() { NEGATIVE } else { 0 });
    out.put_u16(shown);
    digits.iter().rev().for_each(|digit| out.put_u16(*digit));
    Some(())
}

fn binary_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    let unfit = |n: usize| Error::value(batch.schema_ref().field(n).name(), "holds a value that PostgreSQL cannot");
    let column = |(n, values)| Ok((encoder(values).ok_or_else(|| unfit(n))?, values.nulls()));
    let columns = batch.columns().iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    let width = i16::try_from(columns.len()).map_err(|_| Error::refused("a table cannot have so many columns"))?;
    let mut out = Vec::with_capacity(batch.num_rows() * (2 + 12 * columns.len()));
    for row in 0..batch.num_rows() {
        out.put_i16(width);
        for (n, (encode, nulls)) in columns.iter().enumerate() {
            match nulls {
                Some(nulls) if nulls.is_null(row) => out.put_i32(-1),
                _ => encode(row, &mut out).ok_or_else(|| unfit(n))?,
            }
        }
    }
    Ok(out)
}

/// Values as the server's input functions read them.
pub(crate) fn input_text(values: &ArrayRef) -> Result<StringArray> {
    let Some(lists) = values.as_list_opt::<i32>() else { return Ok(ValueText::new(values)?.all()?) };
    let literal = |elements: ArrayRef| {
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let elements = input_text(&elements)?;
        let elements: Vec<_> = elements.iter().map(|text| text.map_or("NULL".to_owned(), quoted)).collect();
        Ok(format!("{{{}}}", elements.join(",")))
    };
    lists.iter().map(|list| list.map(literal).transpose()).collect()
}

fn text_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = batch.columns().iter().map(input_text).collect::<Result<Vec<_>>>()?;
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        for (n, column) in columns.iter().enumerate() {
            if column.is_null(row) {
                out.extend_from_slice(b"\\N");
            } else {
                for byte in column.value(row).bytes() {
                    match byte {
                        b'\\' => out.extend_from_slice(b"\\\\"),
                        b'\t' => out.extend_from_slice(b"\\t"),
                        b'\n' => out.extend_from_slice(b"\\n"),
                        b'\r' => out.extend_from_slice(b"\\r"),
                        plain => out.push(plain),
                    }
                }
            }
            out.push(if n + 1 == columns.len() { b'\n' } else { b'\t' });
        }
    }
    Ok(out)
}
