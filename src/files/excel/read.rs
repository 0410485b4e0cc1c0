//! One sheet as a table. Its cells' own kinds give the types, so text stays text.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use calamine::{Data, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets};
use chrono::{NaiveDate, NaiveTime, TimeDelta};
use farjoin_connector::values::{MICROS_PER_DAY, TIME, TIMESTAMP, decimal_type, parse_timestamp};
use farjoin_connector::{BatchBuilder, Cell, Name};
use itertools::Itertools;

use super::{EXACT_DIGITS, significant_digits, time_of_day};
use crate::files::heading::{Heading, SAMPLE_RECORDS, Sample};
use crate::files::options::ReadOptions;
use crate::files::table::{Contents, FileTable, Parts, ready};
use crate::{Error, Result};

/// A column with more places than this was computed, and is read as floats.
const MAX_PLACES: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Decimal { places: usize },
    Float,
    Boolean,
    Date,
    Timestamp,
    Time,
    Text,
}

impl Kind {
    fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Decimal { places: a }, Self::Decimal { places: b }) => Self::Decimal { places: a.max(b) },
            (Self::Decimal { .. } | Self::Float, Self::Decimal { .. } | Self::Float) => Self::Float,
            _ if self == other => self,
            (Self::Date | Self::Timestamp, Self::Date | Self::Timestamp) => Self::Timestamp,
            _ => Self::Text,
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Decimal { places } => match i32::try_from(places).unwrap_or_default() {
                0 => DataType::Int64,
                places => decimal_type(19 + places, places),
            },
            Self::Float => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp => TIMESTAMP,
            Self::Time => TIME,
            Self::Text => DataType::Utf8,
        }
    }
}

/// A filled cell, in the plain notation of its kind.
struct Value {
    row: u32,
    column: usize,
    kind: Kind,
    text: Box<str>,
}

fn number(text: String) -> (Kind, String) {
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let is_exact = significant_digits(&text) <= EXACT_DIGITS && fraction.len() <= MAX_PLACES;
    let is_whole = fraction.is_empty() && whole.len() <= EXACT_DIGITS + 1;
    (
        if (is_exact || is_whole) && whole.len() <= 18 {
            Kind::Decimal { places: fraction.len() }
        } else {
            Kind::Float
        },
        text,
    )
}

fn moment(cell: &ExcelDateTime) -> Option<(Kind, String)> {
    let (days, micros) = (cell.as_f64(), time_of_day(cell.as_f64()));
    if !(0.0..3e6).contains(&days) {
        return None;
    } else if days < 1.0 && micros < MICROS_PER_DAY {
        return Some((Kind::Time, (NaiveTime::MIN + TimeDelta::microseconds(micros)).to_string()));
    } else if cell.is_duration() {
        let seconds = days.trunc() * 86_400.0 + (micros / 1_000_000) as f64;
        return Some((
            Kind::Text,
            format!("{}:{:02}:{:02}", (seconds / 3600.0).trunc(), (seconds / 60.0).trunc() % 60.0, seconds % 60.0),
        ));
    }
    // The library knows the workbook's epoch. It rounds to a millisecond, which may start the next day.
    let (year, month, day, hour, ..) = cell.to_ymd_hms_milli();
    let carried = TimeDelta::days((hour == 0 && micros > MICROS_PER_DAY / 2).into());
    let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())? - carried;
    let at = date.and_time(NaiveTime::MIN) + TimeDelta::microseconds(micros);
    Some(if at.time() == NaiveTime::MIN {
        (Kind::Date, at.date().to_string())
    } else {
        (Kind::Timestamp, at.to_string())
    })
}

fn plain(data: Data) -> Option<(Kind, String)> {
    Some(match data {
        Data::Empty => return None,
        Data::String(text) if text.is_empty() => return None,
        Data::Int(n) => number(n.to_string()),
        Data::Float(x) if x.is_finite() => number((x + 0.0).to_string()),
        Data::Bool(flag) => (Kind::Boolean, flag.to_string()),
        Data::DateTime(cell) => moment(&cell).unwrap_or_else(|| number(cell.as_f64().to_string())),
        Data::DateTimeIso(text) if parse_timestamp(&text).is_some() => {
            (if text.contains('T') { Kind::Timestamp } else { Kind::Date }, text)
        }
        other => (Kind::Text, other.to_string()),
    })
}

/// The filled cells of a sheet, row by row.
fn values(path: &Path, sheet: Option<&str>) -> Result<Vec<Value>> {
    let failed = |error: calamine::Error| Error::file(path, format!("it is no workbook that can be read: {error}"));
    let mut book = calamine::open_workbook_auto(path).map_err(failed)?;
    let sheets = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).collect_vec();
    let found = match sheet {
        None => sheets.iter().find(|sheet| sheet.visible == SheetVisible::Visible),
        Some(name) => Name::unquoted(name)
            .select(&sheets, |sheet| &sheet.name)
            .pop()
            .or_else(|| sheets.get(name.parse::<usize>().ok()?.checked_sub(1)?)),
    };
    let Some(name) = found.map(|sheet| sheet.name.clone()) else {
        let known = sheets.iter().map(|sheet| format!("'{}'", sheet.name)).join(", ");
        return Err(Error::file(path, format!("it has no sheet '{}'; its sheets are {known}", sheet.unwrap_or(""))));
    };
    let mut values = Vec::new();
    let mut add = |(row, column): (u32, u32), data| {
        values.extend(plain(data).map(|(kind, text)| Value { row, column: column as usize, kind, text: text.into() }));
    };
    if let Sheets::Xlsx(book) = &mut book {
        // A whole range would take room for every empty cell up to the farthest filled one.
        let mut cells = book.worksheet_cells_reader(&name).map_err(|error| failed(error.into()))?;
        while let Some(cell) = cells.next_cell().map_err(|error| failed(error.into()))? {
            add(cell.get_position(), cell.get_value().clone().into());
        }
    } else {
        let range = book.worksheet_range(&name).map_err(failed)?;
        let (top, left) = range.start().unwrap_or_default();
        for (cells, row) in range.rows().zip(top..) {
            cells.iter().zip(left..).for_each(|(cell, column)| add((row, column), cell.clone()));
        }
    }
    values.sort_by_key(|value| (value.row, value.column));
    // Empty columns are no part of the table.
    let used = values.iter().map(|value| value.column).unique().sorted().collect_vec();
    values.iter_mut().for_each(|value| value.column = used.partition_point(|column| *column < value.column));
    Ok(values)
}

fn rows(values: &[Value]) -> impl Iterator<Item = &[Value]> {
    values.chunk_by(|a, b| a.row == b.row)
}

/// A sheet's column names, and the cells below them.
fn table(path: &Path, options: &ReadOptions) -> Result<(Vec<String>, Vec<Value>)> {
    let mut values = values(path, options.sheet.as_deref())?;
    let width = values.iter().map(|value| value.column + 1).max().unwrap_or_default();
    let record = |row: &'_ [Value]| {
        let mut cells = vec![None; width];
        row.iter().for_each(|value| cells[value.column] = Some(value.text.to_string()));
        cells
    };
    let first = rows(&values).take(SAMPLE_RECORDS.saturating_add(options.skip.unwrap_or_default()));
    let (records, lines) = first.map(|row| (record(row), row[0].row as usize + 1)).unzip();
    let heading = Heading::find(&Sample { records, lines, width }, options)
        .map_err(|(row, problem)| Error::file(path, format!("row {row}: {problem}")))?
        .ok_or_else(|| {
            Error::file(path, "the sheet has no rows; choose another with read_xlsx(path, sheet => 'name')")
        })?;
    let skipped: usize = rows(&values).take(heading.skip).map(<[_]>::len).sum();
    values.drain(..skipped);
    values.retain(|value| options.null.as_deref() != Some(&value.text));
    let width = values.iter().map(|value| value.column + 1).fold(heading.names.len(), usize::max);
    Ok((heading.widened(width), values))
}

#[derive(Debug)]
struct Batches(Vec<RecordBatch>);

pub(in crate::files) fn open(paths: &[PathBuf], options: &ReadOptions) -> Result<FileTable> {
    let sheets: Vec<(Vec<String>, Vec<Value>)> = paths.iter().map(|path| table(path, options)).try_collect()?;
    let names = &sheets[0].0;
    if let Some((path, _)) = paths.iter().zip(&sheets).find(|(_, sheet)| sheet.0 != *names) {
        return Err(crate::files::other_columns(path, &paths[0]));
    }
    let mut kinds: Vec<Option<Kind>> = vec![None; names.len()];
    for value in sheets.iter().flat_map(|(_, values)| values) {
        kinds[value.column] = Some(kinds[value.column].map_or(value.kind, |kind| kind.with(value.kind)));
    }
    let declared = options.declared_types(names).map_err(|error| Error::file(&paths[0], error))?;
    let field = |(name, kind, declared): (_, Option<Kind>, Option<DataType>)| {
        Field::new(name, declared.unwrap_or(kind.unwrap_or(Kind::Text).data_type()), true)
    };
    let schema = Arc::new(Schema::new(itertools::izip!(names, kinds, declared).map(field).collect_vec()));
    let (mut builder, mut batches) = (BatchBuilder::new(Arc::clone(&schema)), Vec::new());
    for (path, (_, values)) in paths.iter().zip(&sheets) {
        for row in rows(values) {
            let failed = |error| Error::file(path, format!("row {}: {error}", row[0].row + 1));
            let mut filled = row.iter().dedup_by(|a, b| a.column == b.column).peekable();
            for column in 0..names.len() {
                let value = filled.next_if(|value| value.column == column);
                builder
                    .push(column, value.map_or(Cell::Null, |value| Cell::Text(value.text.as_bytes())))
                    .map_err(failed)?;
            }
            batches.extend(builder.end_rows(1).map_err(failed)?);
        }
        batches.extend(builder.flush().map_err(|error| Error::file(path, error))?);
    }
    Ok(FileTable {
        schema,
        rows: batches.iter().map(RecordBatch::num_rows).sum(),
        contents: Arc::new(Batches(batches)),
    })
}

impl Contents for Batches {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        ready(self.0.clone().into_iter().map(move |batch| Ok(batch.project(&columns)?)))
    }
}
