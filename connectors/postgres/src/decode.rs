//! Decodes PostgreSQL's binary values into Arrow arrays, exactly or not at all.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, ArrowPrimitiveType, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder,
    Decimal256Builder, Float32Builder, Float64Builder, Int16Builder, Int32Builder, Int64Builder,
    IntervalMonthDayNanoBuilder, ListArray, NullBufferBuilder, PrimitiveBuilder, StringArray, Time64MicrosecondBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, IntervalMonthDayNano, i256};
use farjoin_connector::Error;
use farjoin_connector::values::{MICROS_PER_DAY, fits_precision, rescale};

/// PostgreSQL counts from 2000, Arrow from 1970.
pub(crate) const EPOCH_DAYS: i32 = 10_957;
/// The sign of a numeric below zero.
pub(crate) const NEGATIVE: i16 = 0x4000;

/// The powers of ten that fit 64 bits.
const POWERS: [i64; 19] = {
    let (mut powers, mut n) = ([1; 19], 1);
    while n < powers.len() {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

/// Why a value cannot be read, worded to follow its column's name.
#[derive(Debug)]
pub(crate) struct Malformed(pub &'static str);

impl Malformed {
    pub const SHORT: Self = Self("arrived in an unexpected form");
    const TOO_FAR: Self = Self("holds a moment or span too large for its type here");
    const TOO_LONG: Self = Self("holds a number with more digits than its type here; round it in remote_query()");

    pub fn of(self, field: &Field) -> Error {
        Error::value(field.name(), self.0)
    }
}

type Result<T> = std::result::Result<T, Malformed>;

/// Bytes that are read from the front.
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Malformed::SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        exactly(self.take(N)?)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// A length and that many bytes, or NULL.
    #[inline]
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.i32()?).ok().map(|length| self.take(length)).transpose()
    }
}

#[inline]
pub(crate) fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| Malformed::SHORT)
}

pub(crate) enum Decoder {
    Boolean(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Decimal128(Decimal128Builder, u8, i8),
    Decimal256(Decimal256Builder, u8, i8),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Interval(IntervalMonthDayNanoBuilder),
    /// Checked for UTF-8 a batch at a time.
    Text(BinaryBuilder),
    /// Sent as its 16 bytes, and read as text.
    Uuid(BinaryBuilder),
    Binary(BinaryBuilder),
    List(Box<List>),
}

fn hyphenated(uuid: [u8; 16]) -> [u8; 36] {
    let mut text = [b'-'; 36];
    for (byte, at) in uuid.into_iter().zip([0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34]) {
        [text[at], text[at + 1]] = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
    text
}

pub(crate) struct List {
    field: FieldRef,
    elements: Decoder,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl Decoder {
    pub fn new(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Int16 => Self::Int16(Int16Builder::new()),
            DataType::Int32 => Self::Int32(Int32Builder::new()),
            DataType::Int64 => Self::Int64(Int64Builder::new()),
            DataType::Float32 => Self::Float32(Float32Builder::new()),
            DataType::Float64 => Self::Float64(Float64Builder::new()),
            DataType::Decimal128(p, s) => {
                Self::Decimal128(Decimal128Builder::new().with_data_type(data_type.clone()), *p, *s)
            }
            DataType::Decimal256(p, s) => {
                Self::Decimal256(Decimal256Builder::new().with_data_type(data_type.clone()), *p, *s)
            }
            DataType::Date32 => Self::Date(Date32Builder::new()),
            DataType::Time64(_) => Self::Time(Time64MicrosecondBuilder::new()),
            DataType::Timestamp(..) => {
                Self::Timestamp(TimestampMicrosecondBuilder::new().with_data_type(data_type.clone()))
            }
            DataType::Interval(_) => Self::Interval(IntervalMonthDayNanoBuilder::new()),
            DataType::Utf8 => Self::Text(BinaryBuilder::new()),
            DataType::Binary => Self::Binary(BinaryBuilder::new()),
            DataType::List(field) => Self::List(Box::new(List {
                field: Arc::clone(field),
                elements: Self::new(field.data_type())?,
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            })),
            _ => return None,
        })
    }

    /// Makes just enough room for the first values of a batch. Growing by steps would copy them.
    pub fn expect(&mut self, rows: usize) {
        fn sized<T: ArrowPrimitiveType>(values: &mut PrimitiveBuilder<T>, rows: usize) {
            if values.is_empty() {
                *values = PrimitiveBuilder::with_capacity(rows).with_data_type(values.finish().data_type().clone());
            }
        }
        match self {
            Self::Int32(values) => sized(values, rows),
            Self::Int64(values) => sized(values, rows),
            Self::Float64(values) => sized(values, rows),
            Self::Decimal128(values, ..) => sized(values, rows),
            Self::Date(values) => sized(values, rows),
            Self::Timestamp(values) => sized(values, rows),
            _ => {}
        }
    }

    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) -> Result<()> {
        fn read<const N: usize, T>(value: Option<&[u8]>, decode: impl Fn([u8; N]) -> T) -> Result<Option<T>> {
            Ok(value.map(exactly).transpose()?.map(decode))
        }
        match self {
            Self::Boolean(values) => values.append_option(read(value, |[byte]| byte != 0)?),
            Self::Uuid(values) => values.append_option(read(value, hyphenated)?),
            Self::Int16(values) => values.append_option(read(value, i16::from_be_bytes)?),
            Self::Int32(values) => values.append_option(read(value, i32::from_be_bytes)?),
            Self::Int64(values) => values.append_option(read(value, i64::from_be_bytes)?),
            // PostgreSQL has one NaN, above every number. Arrow would sort one with its sign bit set below them.
            Self::Float32(values) => {
                values.append_option(read(value, f32::from_be_bytes)?.map(|x| if x.is_nan() { f32::NAN } else { x }))
            }
            Self::Float64(values) => {
                values.append_option(read(value, f64::from_be_bytes)?.map(|x| if x.is_nan() { f64::NAN } else { x }))
            }
            Self::Decimal128(values, p, s) => {
                values.append_option(value.map(|bytes| numeric(bytes, *p, *s)).transpose()?.map(i256::as_i128))
            }
            Self::Decimal256(values, p, s) => {
                values.append_option(value.map(|bytes| numeric(bytes, *p, *s)).transpose()?)
            }
            Self::Date(values) => values.append_option(read(value, i32::from_be_bytes)?.map(date).transpose()?),
            Self::Time(values) => values.append_option(read(value, i64::from_be_bytes)?),
            Self::Timestamp(values) => {
                values.append_option(read(value, i64::from_be_bytes)?.map(timestamp).transpose()?)
            }
            Self::Interval(values) => values.append_option(value.map(interval).transpose()?),
            Self::Text(values) | Self::Binary(values) => values.append_option(value),
            Self::List(list) => list.push(value)?,
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Int16(values) => Arc::new(values.finish()),
            Self::Int32(values) => Arc::new(values.finish()),
            Self::Int64(values) => Arc::new(values.finish()),
            Self::Float32(values) => Arc::new(values.finish()),
            Self::Float64(values) => Arc::new(values.finish()),
            Self::Decimal128(values, ..) => Arc::new(values.finish()),
            Self::Decimal256(values, ..) => Arc::new(values.finish()),
            Self::Date(values) => Arc::new(values.finish()),
            Self::Time(values) => Arc::new(values.finish()),
            Self::Timestamp(values) => Arc::new(values.finish()),
            Self::Interval(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Text(values) | Self::Uuid(values) => Arc::new(
                StringArray::try_from_binary(values.finish()).map_err(|_| Malformed("holds text that is not UTF-8"))?,
            ),
            Self::List(list) => {
                let offsets = OffsetBuffer::from_lengths(list.lengths.drain(..));
                let array =
                    ListArray::try_new(Arc::clone(&list.field), offsets, list.elements.finish()?, list.nulls.finish());
                Arc::new(array.map_err(|_| Malformed::SHORT)?) as Arc<dyn Array>
            }
        })
    }
}

/// One value in its binary form, as an array of this field's type.
pub fn binary_value(bytes: &[u8], field: &Field) -> farjoin_connector::Result<ArrayRef> {
    let decoder = Decoder::new(field.data_type()).ok_or(Malformed::SHORT);
    decoder
        .and_then(|mut decoder| decoder.push(Some(bytes)).and_then(|()| decoder.finish()))
        .map_err(|problem| problem.of(field))
}

impl List {
    fn push(&mut self, value: Option<&[u8]>) -> Result<()> {
        let mut length = 0;
        if let Some(mut input) = value.map(Input) {
            let (dimensions, _has_nulls, _element_type) = (input.i32()?, input.i32()?, input.i32()?);
            if dimensions != 0 {
                length = usize::try_from(input.i32()?).map_err(|_| Malformed::SHORT)?;
                if dimensions != 1 || input.i32()? != 1 {
                    return Err(Malformed(
                        "holds an array with several dimensions or another start than 1; cast it to text in remote_query()",
                    ));
                }
            }
            (0..length).try_for_each(|_| self.elements.push(input.value()?))?;
        }
        self.lengths.push(length);
        self.nulls.append(value.is_some());
        Ok(())
    }
}

fn date(days: i32) -> Result<i32> {
    match days {
        i32::MIN | i32::MAX => Ok(days),
        _ => days.checked_add(EPOCH_DAYS).ok_or(Malformed::TOO_FAR),
    }
}

fn timestamp(micros: i64) -> Result<i64> {
    match micros {
        i64::MIN | i64::MAX => Ok(micros),
        _ => micros
            .checked_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY)
            .filter(|at| *at < i64::MAX)
            .ok_or(Malformed::TOO_FAR),
    }
}

fn interval(bytes: &[u8]) -> Result<IntervalMonthDayNano> {
    let mut input = Input(bytes);
    let nanos = i64::from_be_bytes(input.array()?).checked_mul(1000).ok_or(Malformed::TOO_FAR)?;
    let (days, months) = (input.i32()?, input.i32()?);
    Ok(IntervalMonthDayNano::new(months, days, nanos))
}

/// A numeric is digits in base 10,000, after their count, the first one's weight, a sign and a display scale.
#[inline(always)]
fn numeric(bytes: &[u8], precision: u8, scale: i8) -> Result<i256> {
    let mut input = Input(bytes);
    let (count, weight, sign, _display_scale) = (input.i16()?, input.i16()?, input.i16()?, input.i16()?);
    if sign != 0 && sign != NEGATIVE {
        return Err(Malformed("holds NaN or infinity, which no decimal can; cast it to float8 in remote_query()"));
    }
    let digits = input.0.as_chunks::<2>().0;
    if usize::try_from(count) != Ok(digits.len()) {
        return Err(Malformed::SHORT);
    }
    let mut digits = digits.iter().map(|digit| u16::from_be_bytes(*digit));
    let shift = (i64::from(weight) + 1 - i64::from(count)) * 4 + i64::from(scale);
    // Most amounts fit 64 bits, where this takes a tenth of the time.
    if count <= 3 && (-3..=4).contains(&shift) {
        let whole = digits.fold(0, |sum, digit| sum * 10_000 + i64::from(digit));
        // Dividing by a constant is a multiplication.
        let (scaled, dropped) = match shift {
            -3 => (whole / 1000, whole % 1000),
            -2 => (whole / 100, whole % 100),
            -1 => (whole / 10, whole % 10),
            _ => (whole * POWERS[usize::try_from(shift).unwrap_or_default()], 0),
        };
        let fits = dropped == 0 && POWERS.get(usize::from(precision)).is_none_or(|bound| scaled < *bound);
        return fits
            .then(|| i256::from_i128(if sign == NEGATIVE { -scaled } else { scaled }.into()))
            .ok_or(Malformed::TOO_LONG);
    }
    let value = {
        // Only the last digit can reach past the scale, and by its zeros it may reach past 256 bits too.
        let last = digits.next_back().and_then(|digit| rescale(i256::from_i128(digit.into()), shift));
        let leading =
            digits.try_fold(i256::ZERO, |sum, digit| rescale(sum, 4)?.checked_add(i256::from_i128(digit.into())));
        if count == 0 {
            Some(i256::ZERO)
        } else {
            leading.zip(last).and_then(|(leading, last)| rescale(leading, shift + 4)?.checked_add(last))
        }
    };
    let value = value.filter(|value| fits_precision(*value, precision)).ok_or(Malformed::TOO_LONG)?;
    Ok(if sign == NEGATIVE { value.wrapping_neg() } else { value })
}
