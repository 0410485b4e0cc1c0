//! `COPY … TO`: files that appear whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::FileWriter;
use flate2::write::GzEncoder;
use futures::{Stream, TryStreamExt};
use tempfile::NamedTempFile;

use super::Format;
use super::excel::write::ExcelWriter;
use super::options::delimiter;
use super::parquet::ParquetWriter;
use super::text::TextFormat;
use crate::batches::blocking;
use crate::progress::Meter;
use crate::semantics::without_dictionaries;
use crate::settings::{bad_value, switch};
use crate::statement::Options;
use crate::{Error, Result, Rows};

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;
type Out = BufWriter<File>;

/// The writer of one format.
pub(super) trait Sink<T = RecordBatch>: Send {
    fn write(&mut self, part: &T) -> Result<(), Failure>;
    fn finish(self: Box<Self>) -> Result<(), Failure>;
}

/// Where text goes, and what ends it.
struct Text<W>(W, fn(W) -> std::io::Result<()>);

impl<W: Write + Send> Sink<String> for Text<W> {
    fn write(&mut self, text: &String) -> Result<(), Failure> {
        Ok(self.0.write_all(text.as_bytes())?)
    }

    fn finish(self: Box<Self>) -> Result<(), Failure> {
        Ok(self.1(self.0)?)
    }
}

fn text_sink(out: Out, path: &Path) -> Box<dyn Sink<String>> {
    if super::is_gzip(path) {
        Box::new(Text(GzEncoder::new(out, flate2::Compression::fast()), |out| out.finish()?.flush()))
    } else {
        Box::new(Text(out, |mut out| out.flush()))
    }
}

impl Sink for FileWriter<Out> {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        let columns = batch.columns().iter().zip(self.schema().fields());
        let columns = columns.map(|(values, field)| arrow::compute::cast(values, field.data_type()));
        Ok(self.write(&RecordBatch::try_new(Arc::clone(self.schema()), columns.collect::<Result<_, _>>()?)?)?)
    }

    fn finish(self: Box<Self>) -> Result<(), Failure> {
        Ok(self.into_inner()?.flush()?)
    }
}

/// How `COPY … TO` writes.
#[derive(Debug, Clone)]
pub(crate) struct Style {
    pub format: Format,
    delimiter: Option<u8>,
    pub header: bool,
    pub null: String,
    sheet: Option<String>,
}

impl Style {
    /// `format` gives the one to use if no option does.
    pub fn new(options: &Options, format: impl FnOnce() -> Result<Format>) -> Result<Self> {
        let given = |name| options.iter().find(|(option, _)| option == name).map(|(_, value)| value.as_str());
        let format = given("format").map_or_else(format, Format::named)?;
        let known: &[&str] = match format {
            Format::Csv | Format::Tsv => &["format", "header", "delimiter", "null"],
            Format::Excel => &["format", "header", "sheet"],
            _ => &["format"],
        };
        if let Some((option, _)) = options.iter().find(|(option, _)| !known.contains(&option.as_str())) {
            return Err(Error::unknown("COPY option for this format", option, known));
        }
        let delimiter =
            given("delimiter").map(|value| delimiter(value).map_err(|wanted| bad_value("delimiter", value, wanted)));
        let header = given("header").map(|value| switch(value).map_err(|wanted| bad_value("header", value, wanted)));
        Ok(Self {
            format,
            delimiter: delimiter.transpose()?,
            header: header.transpose()?.unwrap_or(true),
            null: given("null").unwrap_or_default().to_owned(),
            sheet: given("sheet").map(str::to_owned),
        })
    }

    pub fn text(&self) -> Option<TextFormat> {
        match self.format {
            Format::Csv => Some(TextFormat::Delimited(self.delimiter.unwrap_or(b','))),
            Format::Tsv => Some(TextFormat::Delimited(self.delimiter.unwrap_or(b'\t'))),
            Format::Json => Some(TextFormat::Json),
            Format::JsonLines => Some(TextFormat::JsonLines),
            Format::Parquet | Format::Arrow | Format::Excel | Format::Sas => None,
        }
    }

    fn sink(&self, out: Out, schema: &SchemaRef, path: &Path, threads: usize) -> Result<Box<dyn Sink>, Failure> {
        let is_old_workbook = path
            .extension()
            .is_some_and(|end| ["xls", "xlsb", "xlsm", "ods"].iter().any(|e| end.eq_ignore_ascii_case(e)));
        Ok(match self.format {
            _ if super::is_gzip(path) => return Err("only text is written with gzip".into()),
            Format::Parquet => Box::new(ParquetWriter::new(out, schema, threads)?),
            // A file has one dictionary for each column, and batches may each have their own.
            Format::Arrow => Box::new(FileWriter::try_new(out, &Schema::new(without_dictionaries(schema.fields())))?),
            Format::Excel if !is_old_workbook => {
                Box::new(ExcelWriter::new(out, schema, self.sheet.as_deref(), self.header)?)
            }
            _ => return Err("this format is only read; write .csv, .xlsx, .parquet, .jsonl or .arrow".into()),
        })
    }
}

pub(crate) struct Target {
    path: PathBuf,
    style: Style,
}

impl Target {
    pub fn new(path: &str, options: &Options) -> Result<Self> {
        let style = Style::new(options, || Format::of(path))?;
        // Renaming onto a link or a device would replace it.
        let path = super::expand_home(path);
        let path = path.canonicalize().unwrap_or(path);
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::file(path, "it is not a regular file"));
        }
        Ok(Self { path, style })
    }

    fn failed(&self, error: impl Into<Failure>) -> Error {
        Error::file(&self.path, error.into())
    }

    fn stage(&self) -> std::io::Result<(NamedTempFile, Out)> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let staged = tempfile::Builder::new().prefix(".farjoin-").make_in(folder, |path| File::create_new(path))?;
        if let Ok(replaced) = self.path.metadata() {
            staged.as_file().set_permissions(replaced.permissions())?;
        }
        let out = BufWriter::new(staged.as_file().try_clone()?);
        Ok((staged, out))
    }

    /// Returns the number of rows.
    pub async fn write(&self, rows: Rows, meter: &Meter) -> Result<usize> {
        let (staged, out) = self.stage().map_err(|error| self.failed(error))?;
        meter.enter(format!("writing {}", self.path.display()));
        let count = match self.style.text() {
            Some(format) => {
                let pieces = format.print(rows, self.style.header, &self.style.null);
                self.pour(pieces.map_ok(|piece| (piece.rows, piece.text)), text_sink(out, &self.path), meter).await?
            }
            None => {
                let sink = self.style.sink(out, &rows.schema(), &self.path, rows.threads());
                let batches = rows.map_ok(|batch| (batch.num_rows(), batch));
                self.pour(batches, sink.map_err(|error| self.failed(error))?, meter).await?
            }
        };
        let synced = blocking(move || Ok(staged.as_file().sync_data().map(|()| staged))).await?;
        synced.and_then(|staged| Ok(staged.persist(&self.path)?)).map(|_| count).map_err(|error| self.failed(error))
    }

    /// Each part comes with its number of rows, and is written on another thread while the next is made.
    async fn pour<T: Send + 'static>(
        &self,
        parts: impl Stream<Item = Result<(usize, T)>>,
        mut sink: Box<dyn Sink<T>>,
        meter: &Meter,
    ) -> Result<usize> {
        let mut parts = std::pin::pin!(parts);
        let (mut count, mut next) = (0, parts.try_next().await?);
        while let Some((rows, part)) = next {
            count += rows;
            let written = blocking(move || Ok(sink.write(&part).map(|()| sink)));
            let written = async { written.await?.map_err(|error| self.failed(error)) };
            (sink, next) = tokio::try_join!(written, parts.try_next())?;
            meter.note(|done| done.rows_written = count);
        }
        blocking(move || Ok(sink.finish())).await?.map(|()| count).map_err(|error| self.failed(error))
    }
}
