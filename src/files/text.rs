//! Results as text.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use farjoin_connector::ValueText;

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
                            // With one column, no delimiter would show which is the file's.
                            || (self.keys.len() == 1 && value.bytes().any(|b| super::csv::DELIMITERS.contains(&b)))
                            || value.bytes().any(|b| b == delimiter || matches!(b, b'"' | b'\n' | b'\r')) =>
                    {
                        text.push_str(&farjoin_connector::quoted(value));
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
                    Some(value) if is_text && !value.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) => {
                        text.extend(["\"", value, "\""]);
                    }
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
pub(crate) fn nested_json(column: &arrow::array::ArrayRef) -> Result<arrow::array::ArrayRef, arrow::error::ArrowError> {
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
