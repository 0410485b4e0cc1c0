//! Encodes rows as PostgreSQL's protocol has them.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, i256,
};
use bytes::BufMut;
use farjoin_connector::query::Form;
use farjoin_connector::values::{MICROS_PER_DAY, NUMERIC};
use farjoin_connector::{Error, Load, Result, ValueText};
use itertools::Itertools;

use crate::copy::SIGNATURE;
use crate::decode::{EPOCH_DAYS, NEGATIVE};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    Binary,
    /// For the types that are read as text, whose binary forms only the server knows, and for arrays.
    Text,
}

impl Encoding {
    pub(crate) fn of(load: &Load) -> Self {
        let is_plain = load.columns.iter().all(|column| column.read == Form::SAME && !column.data_type.is_nested());
        if is_plain { Self::Binary } else { Self::Text }
    }

    pub(crate) fn statement(self, target: &str) -> String {
        format!("COPY {target} FROM STDIN{}", if self == Self::Binary { " (FORMAT binary)" } else { "" })
    }

    pub fn header(self) -> Vec<u8> {
        if self == Self::Binary { [SIGNATURE, &[0; 8]].concat() } else { Vec::new() }
    }

    pub fn trailer(self) -> Vec<u8> {
        if self == Self::Binary { (-1_i16).to_be_bytes().into() } else { Vec::new() }
    }

    pub(crate) fn rows(self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let (mut writer, lines) = (RowWriter::new(batch, |_| self)?, Lines::new(false));
        let mut out = Vec::with_capacity(batch.num_rows() * (2 + 12 * batch.num_columns()));
        for row in 0..batch.num_rows() {
            if self == Self::Binary { writer.fields(row, &mut out) } else { writer.line(row, &lines, &mut out) }?;
        }
        Ok(out)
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
        DataType::List(_) => array(values.as_list())?,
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

fn array(lists: &ListArray) -> Option<Encoder<'_>> {
    let (elements, (kind, _)) = (encoder(lists.values())?, crate::types::type_of(&lists.value_type())?);
    Some(Box::new(move |row, out| {
        let [from, to] = [row, row + 1].map(|n| usize::try_from(lists.value_offsets()[n]).unwrap_or_default());
        let (mut body, has_nulls) = (Vec::new(), (from..to).any(|n| lists.values().is_null(n)));
        let header = [(from < to).into(), has_nulls.into(), kind.oid(), (to - from).try_into().ok()?, 1];
        header[..if from < to { 5 } else { 3 }].iter().for_each(|number| body.put_u32(*number));
        for n in from..to {
            if lists.values().is_null(n) { body.put_i32(-1) } else { elements(n, &mut body)? }
        }
        sized(&body, out)
    }))
}

/// Appends a value that is not NULL, as PostgreSQL prints it.
type Printer<'a> = Box<dyn Fn(usize, &mut String) -> Option<()> + 'a>;

fn printer(values: &ArrayRef) -> Option<Printer<'_>> {
    if let Some(flags) = values.as_boolean_opt() {
        return Some(Box::new(|row, out| write!(out, "{}", if flags.value(row) { 't' } else { 'f' }).ok()));
    }
    let Some(lists) = values.as_list_opt::<i32>() else {
        let text = ValueText::new(values).ok()?;
        return Some(Box::new(move |row, out| text.write(row, out).ok()));
    };
    let is_special = |c: char| c.is_whitespace() || "{},\"\\".contains(c);
    let quoted =
        move |text: &str| match text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
            true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            false => text.to_owned(),
        };
    Some(Box::new(move |row, out| {
        let elements = input_text(&lists.value(row)).ok()?;
        write!(out, "{{{}}}", elements.iter().map(|text| text.map_or("NULL".to_owned(), quoted)).format(",")).ok()
    }))
}

/// Values as the server's input functions read them.
pub(crate) fn input_text(values: &ArrayRef) -> Result<StringArray> {
    let unfit = || Error::refused("a value has no form as text");
    let print = printer(values).ok_or_else(unfit)?;
    let text = |row| {
        let mut text = String::new();
        print(row, &mut text).map(|()| text).ok_or_else(unfit)
    };
    (0..values.len()).map(|row| values.is_valid(row).then(|| text(row)).transpose()).collect()
}

enum Writer<'a> {
    Binary(Encoder<'a>),
    Text(Printer<'a>),
}

/// How the rows of a COPY are written as text.
#[derive(Debug, Clone)]
pub struct Lines {
    pub is_csv: bool,
    pub delimiter: u8,
    pub null: String,
}

impl Lines {
    pub fn new(is_csv: bool) -> Self {
        let (delimiter, null) = if is_csv { (b',', "") } else { (b'\t', "\\N") };
        Self { is_csv, delimiter, null: null.to_owned() }
    }

    fn cell(&self, text: &str, out: &mut Vec<u8>) {
        let is_special = |byte: u8| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        if self.is_csv && (text == self.null || text == "\\." || text.bytes().any(is_special)) {
            return out.extend(farjoin_connector::quoted(text).bytes());
        } else if self.is_csv {
            return out.extend_from_slice(text.as_bytes());
        }
        for byte in text.bytes() {
            match byte {
                b'\t' => out.extend_from_slice(b"\\t"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                _ if byte == b'\\' || byte == self.delimiter => out.extend([b'\\', byte]),
                plain => out.push(plain),
            }
        }
    }
}

/// Writes the rows of one batch.
pub struct RowWriter<'a> {
    batch: &'a RecordBatch,
    columns: Vec<(Writer<'a>, Option<&'a NullBuffer>)>,
    text: String,
}

fn unfit(batch: &RecordBatch, column: usize) -> Error {
    Error::value(batch.schema_ref().field(column).name(), "holds a value that PostgreSQL cannot")
}

impl<'a> RowWriter<'a> {
    pub fn new(batch: &'a RecordBatch, encoding: impl Fn(usize) -> Encoding) -> Result<Self> {
        let column = |(n, values): (usize, &'a ArrayRef)| {
            let writer = match encoding(n) {
                Encoding::Binary => encoder(values).map(Writer::Binary),
                Encoding::Text => printer(values).map(Writer::Text),
            };
            Ok::<_, Error>((writer.ok_or_else(|| unfit(batch, n))?, values.nulls()))
        };
        Ok(Self { batch, columns: batch.columns().iter().enumerate().map(column).try_collect()?, text: String::new() })
    }

    /// A count and then each value after its length, as both a DataRow and binary COPY have it.
    pub fn fields(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.put_i16(
            i16::try_from(self.columns.len()).map_err(|_| Error::refused("a row cannot have so many columns"))?,
        );
        for (n, (writer, nulls)) in self.columns.iter().enumerate() {
            let written = match writer {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => {
                    out.put_i32(-1);
                    continue;
                }
                Writer::Binary(encode) => encode(row, out),
                Writer::Text(print) => {
                    self.text.clear();
                    print(row, &mut self.text).and_then(|()| sized(self.text.as_bytes(), out))
                }
            };
            written.ok_or_else(|| unfit(self.batch, n))?;
        }
        Ok(())
    }

    /// For a writer whose columns are all in text.
    pub fn line(&mut self, row: usize, lines: &Lines, out: &mut Vec<u8>) -> Result<()> {
        for (n, (writer, nulls)) in self.columns.iter().enumerate() {
            self.text.clear();
            match writer {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => out.extend_from_slice(lines.null.as_bytes()),
                Writer::Text(print) if print(row, &mut self.text).is_some() => lines.cell(&self.text, out),
                _ => return Err(unfit(self.batch, n)),
            }
            out.push(if n + 1 == self.columns.len() { b'\n' } else { lines.delimiter });
        }
        Ok(())
    }
}
