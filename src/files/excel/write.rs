//! A result as a workbook. A value that a cell would alter is written as text, and text is never a formula.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use farjoin_connector::ValueText;
use farjoin_connector::values::{MICROS_PER_DAY, parse_time, parse_timestamp};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::{EXACT_DIGITS, UNIX_EPOCH, significant_digits, time_of_day};
use crate::files::write::{Failure, Sink};

const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: usize = 1 << 14;
/// From 1 March 1900, since Excel counts a 29 February before that, to the end of 9999.
const DAYS: std::ops::Range<i64> = 61..2_958_466;

pub(in crate::files) struct ExcelWriter<W> {
    out: W,
    book: Workbook,
    /// How each column's numbers are shown.
    formats: Vec<Format>,
    next_row: u32,
}

impl<W> ExcelWriter<W> {
    pub fn new(out: W, schema: &Schema, sheet_name: Option<&str>, header: bool) -> Result<Self, Failure> {
        if schema.fields().len() > MAX_COLUMNS {
            return Err(format!("a sheet holds at most {MAX_COLUMNS} columns").into());
        }
        let (mut book, mut formats) = (Workbook::new(), Vec::new());
        let sheet = book.add_worksheet_with_constant_memory()?;
        sheet_name.map(|name| sheet.set_name(name)).transpose()?;
        for (field, column) in schema.fields().iter().zip(0..) {
            let shown = match field.data_type() {
                DataType::Date32 => "yyyy-mm-dd".to_owned(),
                DataType::Timestamp(..) => "yyyy-mm-dd hh:mm:ss".to_owned(),
                DataType::Time64(_) => "hh:mm:ss".to_owned(),
                DataType::Decimal128(_, scale @ 1..=10) => format!("0.{}", "0".repeat(scale.unsigned_abs().into())),
                whole if whole.is_integer() => "0".to_owned(),
                _ => "General".to_owned(),
            };
            let least = if field.data_type().is_string() { 20 } else { shown.len().max(12) };
            sheet.set_column_width(column, field.name().chars().count().clamp(least, 60) as f64 + 2.0)?;
            formats.push(Format::new().set_num_format(shown));
            if header {
                sheet.write_string_with_format(0, column, field.name(), &Format::new().set_bold())?;
            }
        }
        sheet.set_freeze_panes(header.into(), 0)?;
        Ok(Self { out, book, formats, next_row: header.into() })
    }
}

/// The number that a cell would hold for this value, if it reads back as the same.
fn as_number(text: &str, data_type: &DataType) -> Option<f64> {
    let days = |whole: i64, micros: i64| {
        Some(whole as f64 + micros as f64 / MICROS_PER_DAY as f64).filter(|days| time_of_day(*days) == micros)
    };
    match data_type {
        DataType::Date32 | DataType::Timestamp(_, None) => {
            let at = parse_timestamp(text)?;
            let whole = Some(at.div_euclid(MICROS_PER_DAY) + UNIX_EPOCH).filter(|whole| DAYS.contains(whole))?;
            days(whole, at.rem_euclid(MICROS_PER_DAY))
        }
        DataType::Time64(_) => days(0, parse_time(text)?),
        _ if data_type.is_floating() => text.parse().ok().filter(|x: &f64| x.is_finite()),
        _ if data_type.is_numeric() && significant_digits(text) <= EXACT_DIGITS => text.parse().ok(),
        _ => None,
    }
}

fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    text: &str,
    data_type: &DataType,
    format: &Format,
) -> Result<(), XlsxError> {
    match as_number(text, data_type) {
        Some(number) => sheet.write_number_with_format(row, column, number, format),
        None if *data_type == DataType::Boolean => sheet.write_boolean(row, column, text == "true"),
        None => sheet.write_string(row, column, text),
    }
    .map(drop)
}

impl<W: Write + Send> Sink for ExcelWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        let sheet = self.book.worksheet_from_index(0)?;
        let printers = batch.columns().iter().map(ValueText::new).collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            if self.next_row == MAX_ROWS {
                return Err("a sheet holds at most 1,048,576 rows; write CSV or Parquet, or fewer rows".into());
            }
            for (printer, field, format, column) in
                itertools::izip!(&printers, batch.schema_ref().fields(), &self.formats, 0..)
            {
                let Some(text) = printer.get(row)? else { continue };
                write_cell(sheet, (self.next_row, column), &text, field.data_type(), format)
                    .map_err(|error| format!("row {}, column \"{}\": {error}", self.next_row + 1, field.name()))?;
            }
            self.next_row += 1;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<(), Failure> {
        self.book.save_to_writer(&mut self.out)?;
        Ok(self.out.flush()?)
    }
}
