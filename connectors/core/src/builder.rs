//! Builds Arrow batches from drivers that return loosely typed cells.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Decimal256Builder, Float32Builder,
    Float64Builder, Int64Builder, RecordBatch, RecordBatchOptions, StringBuilder, UInt64Builder,
};
use arrow::compute::kernels::cast::num_cast;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, SchemaRef, i256};

use crate::values::{
    fits_precision, parse_date, parse_decimal, parse_time, parse_timestamp, rescale, short_date, short_number,
};
use crate::{BATCH_BYTES, BATCH_ROWS, Error, Result};

#[derive(Debug, Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Float(f64),
    /// Days since 1970.
    Date(i32),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
}

enum Values {
    Boolean(BooleanBuilder),
    /// Every integer type but the widest unsigned one.
    Integer(Int64Builder),
    Unsigned(UInt64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Decimal128(Decimal128Builder, u8, i8),
    Decimal256(Decimal256Builder, u8, i8),
    Date(Date32Builder),
    Micros(Int64Builder, fn(&str) -> Option<i64>),
    Binary(BinaryBuilder),
    Text(StringBuilder),
}

impl Values {
    fn new(data_type: &DataType) -> Self {
        match *data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::UInt64 => Self::Unsigned(UInt64Builder::new()),
            _ if data_type.is_integer() => Self::Integer(Int64Builder::new()),
            DataType::Float32 => Self::Float32(Float32Builder::new()),
            DataType::Float64 => Self::Float64(Float64Builder::new()),
            DataType::Decimal128(p, s) => {
                Self::Decimal128(Decimal128Builder::new().with_data_type(data_type.clone()), p, s)
            }
            DataType::Decimal256(p, s) => {
                Self::Decimal256(Decimal256Builder::new().with_data_type(data_type.clone()), p, s)
            }
            DataType::Date32 => Self::Date(Date32Builder::new()),
            DataType::Time64(_) => Self::Micros(Int64Builder::new(), parse_time),
            DataType::Timestamp(..) => Self::Micros(Int64Builder::new(), parse_timestamp),
            DataType::Binary => Self::Binary(BinaryBuilder::new()),
            _ => Self::Text(StringBuilder::new()),
        }
    }

    /// Appends the cell, unless it has no exact form in this type.
    #[inline(always)]
    fn push(&mut self, cell: Cell<'_>) -> Option<()> {
        fn text(bytes: &[u8]) -> Option<&str> {
            std::str::from_utf8(bytes).ok()
        }
        fn parsed<T: std::str::FromStr>(bytes: &[u8]) -> Option<T> {
            text(bytes)?.parse().ok()
        }
        let decimal = |precision, scale: i8| match cell {
            Cell::Integer(n) => {
                rescale(i256::from_i128(n.into()), scale.into()).filter(|n| fits_precision(*n, precision))
            }
            Cell::Text(digits) => parse_decimal(text(digits)?, precision, scale),
            _ => None,
        };
        match (self, cell) {
            (values, Cell::Null) => values.push_null(),
            (Self::Integer(values), Cell::Integer(n)) => values.append_value(n),
            (Self::Integer(values), Cell::Text(digits)) if let Some((n, 0)) = short_number(digits) => {
                values.append_value(n)
            }
            (Self::Decimal128(values, 19.., scale), Cell::Text(digits))
                if let Some((n, places)) = short_number(digits)
                    && usize::try_from(*scale) == Ok(places) =>
            {
                values.append_value(n.into())
            }
            (Self::Date(values), Cell::Text(date)) if let Some(days) = short_date(date) => values.append_value(days),
            (Self::Integer(values), Cell::Text(digits)) => values.append_value(parsed(digits)?),
            (Self::Unsigned(values), Cell::Text(digits)) => values.append_value(parsed(digits)?),
            (Self::Boolean(values), Cell::Integer(0) | Cell::Text(b"0" | b"\0" | b"f" | b"false")) => {
                values.append_value(false)
            }
            (Self::Boolean(values), Cell::Integer(1) | Cell::Text(b"1" | b"\x01" | b"t" | b"true")) => {
                values.append_value(true)
            }
            (Self::Float32(values), Cell::Text(digits)) => {
                // Digits that are too great would be read as infinity.
                let fits = |x: &f32| x.is_finite() || !digits.iter().any(u8::is_ascii_digit);
                values.append_value(parsed(digits).filter(fits)?)
            }
            (Self::Float32(values), Cell::Float(x)) => {
                values.append_value(num_cast::<_, f32>(x).filter(|own| own.is_finite() == x.is_finite())?)
            }
            (Self::Float64(values), Cell::Float(x)) => values.append_value(x),
            (Self::Float64(values), Cell::Integer(n)) if n.unsigned_abs() <= 1 << 53 => values.append_value(n as f64),
            (Self::Float64(values), Cell::Text(digits)) => values.append_value(parsed(digits)?),
            (Self::Decimal128(values, p, s), _) => values.append_value(decimal(*p, *s)?.to_i128()?),
            (Self::Decimal256(values, p, s), _) => values.append_value(decimal(*p, *s)?),
            (Self::Date(values), Cell::Date(days)) => values.append_value(days),
            (Self::Date(values), Cell::Text(date)) => values.append_value(parse_date(text(date)?)?),
            (Self::Micros(values, parse), Cell::Text(moment)) => values.append_value(parse(text(moment)?)?),
            (Self::Binary(values), Cell::Bytes(bytes) | Cell::Text(bytes)) => values.append_value(bytes),
            (Self::Text(values), Cell::Text(bytes)) => values.append_value(text(bytes)?),
            (Self::Text(values), Cell::Integer(n)) => values.append_value(n.to_string()),
            (Self::Text(values), Cell::Float(x)) => values.append_value(format!("{x:?}")),
            _ => return None,
        }
        Some(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(values) => values.append_null(),
            Self::Integer(values) | Self::Micros(values, _) => values.append_null(),
            Self::Unsigned(values) => values.append_null(),
            Self::Float32(values) => values.append_null(),
            Self::Float64(values) => values.append_null(),
            Self::Decimal128(values, ..) => values.append_null(),
            Self::Decimal256(values, ..) => values.append_null(),
            Self::Date(values) => values.append_null(),
            Self::Binary(values) => values.append_null(),
            Self::Text(values) => values.append_null(),
        }
    }

    fn finish(&mut self, field: &Field) -> Result<ArrayRef> {
        let array: ArrayRef = match self {
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Integer(values) | Self::Micros(values, _) => Arc::new(values.finish()),
            Self::Unsigned(values) => Arc::new(values.finish()),
            Self::Float32(values) => Arc::new(values.finish()),
            Self::Float64(values) => Arc::new(values.finish()),
            Self::Decimal128(values, ..) => Arc::new(values.finish()),
            Self::Decimal256(values, ..) => Arc::new(values.finish()),
            Self::Date(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Text(values) => Arc::new(values.finish()),
        };
        cast_with_options(&array, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
            .map_err(|error| Error::value(field.name(), format!("holds a value outside its type: {error}")))
    }
}

pub struct BatchBuilder {
    schema: SchemaRef,
    columns: Vec<Values>,
    rows: usize,
    bytes: usize,
}

impl BatchBuilder {
    pub fn new(schema: SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|field| Values::new(field.data_type())).collect();
        Self { schema, columns, rows: 0, bytes: 0 }
    }

    #[inline]
    pub fn push(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        if let Cell::Text(bytes) | Cell::Bytes(bytes) = cell {
            self.bytes += bytes.len();
        }
        self.columns[column].push(cell).ok_or_else(|| misfit(self.schema.field(column), cell))
    }

    /// Adds many cells of text to one column. Outside a column of text, `plain` respells a value or says that it is NULL.
    /// An error comes with the position of its cell.
    pub fn push_texts<'a>(
        &mut self,
        column: usize,
        cells: impl Iterator<Item = Option<&'a str>>,
        plain: impl Fn(&'a str) -> Option<Cow<'a, str>>,
    ) -> Result<(), (usize, Error)> {
        let values = &mut self.columns[column];
        if let Values::Text(texts) = values {
            let before = texts.values_slice().len();
            texts.extend(cells);
            self.bytes += texts.values_slice().len() - before;
            return Ok(());
        }
        for (position, cell) in cells.enumerate() {
            let text = cell.and_then(&plain);
            let cell = text.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes()));
            values.push(cell).ok_or_else(|| (position, misfit(self.schema.field(column), cell)))?;
        }
        Ok(())
    }

    /// Ends this many rows, and returns a batch if one is full.
    pub fn end_rows(&mut self, rows: usize) -> Result<Option<RecordBatch>> {
        self.rows += rows;
        if self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.flush() } else { Ok(None) }
    }

    /// The rows since the last batch, if there are any.
    pub fn flush(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let columns = self.columns.iter_mut().zip(self.schema.fields()).map(|(values, field)| values.finish(field));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        (self.rows, self.bytes) = (0, 0);
        Ok(Some(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns.collect::<Result<_>>()?,
            &options,
        )?))
    }
}

#[cold]
fn misfit(field: &Field, cell: Cell<'_>) -> Error {
    let shown = match cell {
        Cell::Null => "NULL".to_owned(),
        Cell::Integer(n) => n.to_string(),
        Cell::Float(x) => format!("{x:?}"),
        Cell::Text(text) => format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(60)])),
        Cell::Date(_) => "a date".to_owned(),
        Cell::Bytes(_) => "a binary value".to_owned(),
    };
    let problem = format!("holds {shown}, which is malformed or out of range for its type, {}", field.data_type());
    Error::value(field.name(), problem)
}
