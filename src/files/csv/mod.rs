//! Delimited text. One pass over the whole file checks its rows and finds its types, and a scan then reads it again.

mod blocks;
mod layout;
mod records;
mod typing;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use farjoin_connector::BatchBuilder;
use itertools::Itertools;

use super::options::ReadOptions;
use super::table::{Contents, FileTable, Part, Parts, inspected};
use crate::run::Run;
use crate::{Error, Result};
use blocks::{Block, Fault};
pub(super) use layout::DELIMITERS;
use layout::Layout;
use records::Records;
use typing::Evidence;
pub(super) use typing::Reading;

#[derive(Debug)]
struct CsvFile {
    path: PathBuf,
    layout: Layout,
    given: Arc<ReadOptions>,
}

impl CsvFile {
    fn open(path: PathBuf, given: &Arc<ReadOptions>) -> Result<Self> {
        let first = blocks::blocks(super::text(&path, given.encoding)?, given.delimiter.unwrap_or(b',')).next();
        let first = first.ok_or_else(|| Error::file(&path, "the file is empty"))?;
        let layout = first.and_then(|first| Layout::detect(&first, given));
        Ok(Self { layout: layout.map_err(|fault| Error::file(&path, fault))?, path, given: Arc::clone(given) })
    }

    /// Brings a block's rows to hand some at a time, and returns their number.
    fn read(
        &self,
        block: Result<Block, Fault>,
        skip: usize,
        mut each: impl FnMut(&Records) -> Result<(), Fault>,
    ) -> Result<usize> {
        let read = || {
            let (block, width, mut count) = (block?, self.layout.names.len(), 0);
            let mut records = Records::new(&block, self.layout.delimiter)?;
            (0..skip).try_for_each(|_| records.next().map(drop))?;
            while let rows @ 1.. = records.next_rows(width)? {
                if self.layout.spaced {
                    records.unspace(width);
                }
                if let Some(null) = &self.given.null {
                    records.take_for_null(null);
                }
                each(&records)?;
                count += rows;
            }
            Ok(count)
        };
        read().map_err(|fault: Fault| Error::file(&self.path, fault))
    }

    fn inspect(&self, block: Result<Block, Fault>, skip: usize) -> Result<(usize, Vec<Evidence>)> {
        let mut columns = vec![Evidence::default(); self.layout.names.len()];
        let rows = self.read(block, skip, |records| {
            for (n, column) in columns.iter_mut().enumerate() {
                column.add(records.column(n, self.layout.names.len()), |row| records.line(row));
            }
            Ok(())
        })?;
        Ok((rows, columns))
    }
}

/// Each block with its file, and the records to skip in it.
fn blocks_of(files: Vec<Arc<CsvFile>>) -> impl Iterator<Item = Result<(Arc<CsvFile>, Result<Block, Fault>, usize)>> {
    let open = |file: Arc<CsvFile>| {
        let skips = std::iter::once(file.layout.skip).chain(std::iter::repeat(0));
        let blocks = blocks::blocks(super::text(&file.path, file.given.encoding)?, file.layout.delimiter);
        Ok(blocks.zip(skips).map(move |(block, skip)| (Arc::clone(&file), block, skip)))
    };
    files.into_iter().map(open).flatten_ok()
}

#[derive(Debug)]
struct CsvFiles {
    files: Vec<Arc<CsvFile>>,
    schema: SchemaRef,
    readings: Vec<Option<Reading>>,
}

pub(super) fn open(paths: Vec<PathBuf>, given: ReadOptions, run: &Run) -> Result<FileTable> {
    let given = Arc::new(given);
    let files: Vec<_> = paths.into_iter().map(|path| CsvFile::open(path, &given).map(Arc::new)).try_collect()?;
    let CsvFile { path, layout: Layout { names, delimiter, .. }, .. } = &*files[0];
    if let Some(other) = files.iter().find(|file| file.layout.names != *names) {
        return Err(super::other_columns(&other.path, path));
    }
    let declared = given.declared_types(names).map_err(|error| Error::file(path, error))?;
    let (mut rows, mut columns) = (0, vec![Evidence::default(); names.len()]);
    for block in
        inspected(blocks_of(files.clone()).map_ok(|(file, block, skip)| move || file.inspect(block, skip)), run)
    {
        let (count, found) = block?;
        rows += count;
        columns.iter_mut().zip(found).for_each(|(column, found)| column.merge(found));
    }
    // Where nothing shows that commas are decimal marks, `192.168.100.200` is no number.
    if *delimiter != b';'
        && !given.ruled_out.contains(&Reading::Point)
        && !columns.iter().any(Evidence::has_decimal_comma)
    {
        columns.iter_mut().for_each(|column| column.rule_out(Reading::Comma));
    }
    // A column that could be read two ways follows the others of its file.
    let sole = |reading, rival| columns.iter().any(|column| column.allows(reading) && !column.allows(rival));
    let pairs = [(Reading::Point, Reading::Comma), (Reading::DayFirst, Reading::MonthFirst)];
    let losers = pairs
        .into_iter()
        .flat_map(|(a, b)| [(a, b), (b, a)])
        .filter(|(a, b)| sole(*a, *b) && !sole(*b, *a))
        .map(|(_, loser)| loser)
        .collect_vec();
    let (mut fields, mut readings) = (Vec::new(), Vec::new());
    for (name, column, declared) in itertools::izip!(names, &mut columns, declared) {
        given.ruled_out.iter().chain(&losers).for_each(|reading| column.rule_out(*reading));
        if column
            .doubt(Reading::Point, Reading::Comma)
            .is_some_and(|(_, value)| *delimiter != b';' && value.contains('.'))
        {
            column.rule_out(Reading::Comma);
        }
        let (reading, found) = column.conclude();
        if declared != Some(DataType::Utf8) {
            check_doubts(path, name, column)?;
        }
        readings.push(reading.filter(|_| declared != Some(DataType::Utf8)));
        fields.push(Field::new(name, declared.unwrap_or(found), true));
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(FileTable { schema: Arc::clone(&schema), rows, contents: Arc::new(CsvFiles { files, schema, readings }) })
}

fn check_doubts(path: &Path, name: &str, column: &Evidence) -> Result<()> {
    let doubts = [
        (
            column.doubt(Reading::Point, Reading::Comma),
            "has a decimal mark or a thousands separator",
            "decimal => '.' or ','",
        ),
        (
            column.doubt(Reading::DayFirst, Reading::MonthFirst),
            "starts with the day or the month",
            "date_order => 'dmy' or 'mdy'",
        ),
    ];
    let Some(((line, value), doubt, option)) =
        doubts.into_iter().find_map(|(found, doubt, option)| Some((found?, doubt, option)))
    else {
        return Ok(());
    };
    let problem = format!("nothing says whether {value} in column \"{name}\" {doubt}; use read_csv(path, {option})");
    Err(Error::file(path, Fault { line: *line, problem }))
}

impl CsvFiles {
    fn decode(
        &self,
        file: &CsvFile,
        block: Result<Block, Fault>,
        skip: usize,
        columns: &[usize],
    ) -> Result<RecordBatch> {
        let schema = Arc::new(self.schema.project(columns)?);
        let mut builder = BatchBuilder::new(Arc::clone(&schema));
        let rows = file.read(block, skip, |records| {
            for (n, column) in columns.iter().enumerate() {
                let reading = self.readings[*column];
                let plain = move |text| {
                    let text = Some(str::trim_ascii(text)).filter(|text| !text.is_empty())?;
                    Some(reading.and_then(|reading| reading.plain(text)).unwrap_or(text.into()))
                };
                let pushed = builder.push_texts(n, records.column(*column, self.readings.len()), plain);
                pushed.map_err(|(row, error)| Fault { line: records.line(row), problem: error.to_string() })?;
            }
            Ok(())
        })?;
        let batch = builder.end_rows(rows).and_then(|full| full.map_or_else(|| builder.flush(), |full| Ok(Some(full))));
        Ok(batch.map_err(|error| Error::file(&file.path, error))?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
    }
}

impl Contents for CsvFiles {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        Box::new(blocks_of(self.files.clone()).map_ok(move |(file, block, skip)| {
            let (files, columns) = (Arc::clone(&self), columns.clone());
            Box::new(move || files.decode(&file, block, skip, &columns)) as Part
        }))
    }
}
