//! Results as text, and as files that appear whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use futures::TryStreamExt;

use super::Format;
use crate::settings::{bad_value, switch};
use crate::statement::Options;
use crate::{Error, Result, Rows, ValueText};

/// A Parquet row group is ended at this size, which bounds the writer's memory.
const ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextFormat {
    /// CSV with this delimiter.
    Delimited(u8),
    /// One array of objects.
    Json,
    JsonLines,
    Markdown,
}

/// Writes batches as text while they come.
pub struct TextWriter<W> {
    out: W,
    format: TextFormat,
    null: String,
    /// Each column's name as a JSON key.
    keys: Vec<String>,
    text: String,
    any_row: bool,
}

impl<W: Write> TextWriter<W> {
    /// `null` stands for NULL, except in JSON. Text that equals it is quoted.
    pub fn new(out: W, format: TextFormat, schema: &Schema, header: bool, null: &str) -> Self {
        let keys = schema
            .fields()
            .iter()
            .map(|field| format!("{}:", serde_json::Value::from(field.name().as_str())))
            .collect();
        let mut writer = Self { out, format, null: null.to_owned(), keys, text: String::new(), any_row: false };
        if header && matches!(format, TextFormat::Delimited(_) | TextFormat::Markdown) {
            for (n, field) in schema.fields().iter().enumerate() {
                writer.cell(n, Some(field.name()), true);
            }
            writer.end_row();
            if format == TextFormat::Markdown {
                writer.text.extend(
                    schema
                        .fields()
                        .iter()
                        .map(|field| if field.data_type().is_numeric() { "|--:" } else { "|---" })
                        .chain(["|\n"]),
                );
            }
        }
        writer
    }

    fn cell(&mut self, column: usize, value: Option<&str>, is_text: bool) {
        let text = &mut self.text;
        match (self.format, value) {
            (TextFormat::Delimited(delimiter), _) => {
                text.extend((column > 0).then_some(char::from(delimiter)));
                match value {
                    Some(value)
                        if value.is_empty()
                            || value == self.null
                            || value.bytes().any(|b| b == delimiter || matches!(b, b'"' | b'\n' | b'\r')) =>
                    {
                        text.extend(["\"", &value.replace('"', "\"\""), "\""]);
                    }
                    _ => text.push_str(value.unwrap_or(&self.null)),
                }
            }
            (TextFormat::Markdown, _) => {
                text.push_str("| ");
                for c in value.unwrap_or(&self.null).chars() {
                    match c {
                        '\n' => text.push_str("<br>"),
                        '|' | '\\' | '<' | '*' | '`' | '[' | '&' => text.extend(['\\', c]),
                        c if c.is_control() => text.extend(c.escape_default()),
                        c => text.push(c),
                    }
                }
                text.push(' ');
            }
            (TextFormat::Json | TextFormat::JsonLines, _) => {
                let opening = if self.format == TextFormat::JsonLines {
                    "{"
                } else if self.any_row {
                    ",\n{"
                } else {
                    "[{"
                };
                text.extend([if column == 0 { opening } else { "," }, &self.keys[column]]);
                match value {
                    Some(value) if is_text || value.ends_with(['N', 'y']) => {
                        text.push_str(&serde_json::Value::from(value).to_string())
                    }
                    _ => text.push_str(value.unwrap_or("null")),
                }
            }
        }
    }

    fn end_row(&mut self) {
        self.text.push_str(match self.format {
            TextFormat::Delimited(_) => "\n",
            TextFormat::Markdown => "|\n",
            TextFormat::Json => "}",
            TextFormat::JsonLines => "}\n",
        });
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let is_json = matches!(self.format, TextFormat::Json | TextFormat::JsonLines);
        let as_written = |column: &arrow::array::ArrayRef| {
            if is_json && column.data_type().is_nested() { nested_json(column) } else { Ok(column.clone()) }
        };
        let columns =
            batch.columns().iter().map(as_written).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
        let printers = columns.iter().map(ValueText::new).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
        let is_text =
            |data_type: &DataType| !data_type.is_numeric() && !data_type.is_nested() && *data_type != DataType::Boolean;
        let is_text: Vec<bool> = batch.columns().iter().map(|column| is_text(column.data_type())).collect();
        let mut value = String::new();
        for row in 0..batch.num_rows() {
            for (n, printer) in printers.iter().enumerate() {
                value.clear();
                let written = (!printer.is_null(row))
                    .then(|| printer.write(row, &mut value))
                    .transpose()
                    .map_err(io::Error::other)?;
                self.cell(n, written.map(|()| value.as_str()), is_text[n]);
            }
            self.end_row();
            self.any_row = true;
        }
        self.out.write_all(self.text.as_bytes())?;
        self.text.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        if self.format == TextFormat::Json {
            self.text.push_str(if self.any_row { "]\n" } else { "[]\n" });
        }
        self.out.write_all(self.text.as_bytes())?;
        self.out.flush().map(|()| self.out)
    }
}

/// Lists and structs as their JSON text.
fn nested_json(column: &arrow::array::ArrayRef) -> Result<arrow::array::ArrayRef, arrow::error::ArrowError> {
    use arrow::json::writer::{EncoderOptions, make_encoder};
    let (field, options) = (
        std::sync::Arc::new(arrow::datatypes::Field::new("", column.data_type().clone(), true)),
        EncoderOptions::default().with_explicit_nulls(true),
    );
    let mut encoder = make_encoder(&field, column, &options)?;
    let encode = |row| {
        let mut json = Vec::new();
        (!encoder.is_null(row))
            .then(|| encoder.encode(row, &mut json))
            .map(|()| String::from_utf8_lossy(&json).into_owned())
    };
    Ok(std::sync::Arc::new((0..column.len()).map(encode).collect::<arrow::array::StringArray>()))
}

pub(super) fn delimiter(value: &str) -> Result<u8, &'static str> {
    match value.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(*byte),
        _ => Err("one character, such as ';'"),
    }
}

/// Where `COPY … TO` writes, and how.
pub(crate) struct Target {
    path: PathBuf,
    /// Parquet has none.
    text: Option<TextFormat>,
    header: bool,
    null: String,
}

impl Target {
    pub fn new(path: &str, options: &Options) -> Result<Self> {
        let given = |name| options.iter().find(|(option, _)| option == name).map(|(_, value)| value.as_str());
        let known = ["format", "header", "delimiter", "null"];
        if let Some((option, _)) = options.iter().find(|(option, _)| !known.contains(&option.as_str())) {
            return Err(Error::unknown("COPY option", option, known));
        }
        let delimited = |default| {
            given("delimiter")
                .map_or(Ok(default), |value| delimiter(value).map_err(|wanted| bad_value("delimiter", value, wanted)))
        };
        let text = match given("format").map_or_else(|| Format::of(path), Format::named)? {
            Format::Csv => Some(TextFormat::Delimited(delimited(b',')?)),
            Format::Tsv => Some(TextFormat::Delimited(delimited(b'\t')?)),
            Format::Json => Some(TextFormat::Json),
            Format::JsonLines => Some(TextFormat::JsonLines),
            Format::Parquet => None,
        };
        let header = given("header")
            .map_or(Ok(true), |value| switch(value).map_err(|wanted| bad_value("header", value, wanted)))?;
        // Renaming onto a link or a device would replace it.
        let path = Path::new(path).canonicalize().unwrap_or_else(|_| path.into());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::file(path, "it is not a regular file"));
        }
        Ok(Self { path, text, header, null: given("null").unwrap_or_default().to_owned() })
    }

    pub async fn write(&self, rows: Rows) -> Result<()> {
        let failed = |error: io::Error| Error::file(&self.path, error);
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create = |path: &Path| std::fs::File::create_new(path);
        let staged = tempfile::Builder::new().prefix(".farjoin-").make_in(folder, create).map_err(failed)?;
        if let Ok(replaced) = self.path.metadata() {
            staged.as_file().set_permissions(replaced.permissions()).map_err(failed)?;
        }
        let out = BufWriter::new(staged.as_file());
        match self.text {
            Some(format) if super::is_gzip(&self.path) => {
                let out = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
                self.write_text(out, format, rows).await?.finish().and_then(|mut out| out.flush()).map_err(failed)?;
            }
            Some(format) => drop(self.write_text(out, format, rows).await?),
            None => self.write_parquet(out, rows).await?,
        }
        staged.as_file().sync_data().map_err(failed)?;
        staged.persist(&self.path).map(drop).map_err(|error| failed(error.error))
    }

    async fn write_text<W: Write>(&self, out: W, format: TextFormat, mut rows: Rows) -> Result<W> {
        let mut writer = TextWriter::new(out, format, &rows.schema(), self.header, &self.null);
        while let Some(batch) = rows.try_next().await? {
            writer.write(&batch).map_err(|error| Error::file(&self.path, error))?;
        }
        writer.finish().map_err(|error| Error::file(&self.path, error))
    }

    async fn write_parquet(&self, out: impl Write + Send, mut rows: Rows) -> Result<()> {
        let failed = |error| Error::file(&self.path, error);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let mut writer = ArrowWriter::try_new(out, rows.schema(), Some(properties.build())).map_err(failed)?;
        while let Some(batch) = rows.try_next().await? {
            writer.write(&batch).map_err(failed)?;
        }
        writer.into_inner().map_err(failed)?.flush().map_err(|error| Error::file(&self.path, error))
    }
}
