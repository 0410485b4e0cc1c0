//! Results as text.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use farjoin_connector::{ValueText, used_bytes};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::csv::DELIMITERS;
use crate::batches::sliced;
use crate::{Error, Result, Rows};

/// Each holds a batch and its text, and more would wait for the output.
const MAX_THREADS: usize = 6;
/// A batch is printed in pieces of about this many of its bytes.
const PIECE_BYTES: usize = 512 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextFormat {
    /// CSV with this delimiter.
    Delimited(u8),
    /// One array of objects.
    Json,
    JsonLines,
    Markdown,
}

/// A piece of a result's text.
#[derive(Debug)]
pub struct TextPiece {
    pub text: String,
    /// The number of rows in it.
    pub rows: usize,
}

impl TextFormat {
    /// The rows as text, while they come. Nothing precedes an error that comes before the first row.
    ///
    /// `null` stands for NULL, except in JSON. Text that equals it is quoted.
    pub fn print(self, rows: Rows, header: bool, null: &str) -> impl Stream<Item = Result<TextPiece>> + Send + use<> {
        let (schema, threads) = (rows.schema(), rows.threads().min(MAX_THREADS));
        let printer = Arc::new(Printer::new(self, &schema, null));
        let mut head = Some(if header { printer.header(&schema) } else { String::new() });
        let parts = rows.map_ok(|batch| {
            let rows = batch.num_rows().div_ceil(used_bytes(&batch) / PIECE_BYTES + 1).max(1);
            stream::iter(sliced(batch, rows).map(Ok::<_, Error>))
        });
        let pieces = parts.try_flatten().map(move |part| {
            let printer = Arc::clone(&printer);
            async move {
                let printing = SpawnedTask::spawn(async move { Ok(Some(printer.rows(&part?)?)) });
                printing.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
            }
        });
        pieces.buffered(threads).chain(stream::iter([Ok(None)])).map_ok(move |piece| {
            let is_end = piece.is_none();
            let mut piece = piece.unwrap_or(TextPiece { text: String::new(), rows: 0 });
            match (self, head.take(), is_end) {
                (Self::Json, Some(_), true) => piece.text.push_str("[]\n"),
                (Self::Json, None, true) => piece.text.push_str("]\n"),
                (Self::Json, Some(_), false) => piece.text.replace_range(..",\n".len(), "["),
                (_, head, _) => piece.text.insert_str(0, &head.unwrap_or_default()),
            }
            piece
        })
    }
}

struct Printer {
    format: TextFormat,
    null: String,
    /// What comes before each column's value, and after the last.
    before: Vec<String>,
    end: &'static str,
    /// The bytes that cannot stand in a value as they are.
    is_special: [bool; 256],
}

impl Printer {
    fn new(format: TextFormat, schema: &Schema, null: &str) -> Self {
        let before = schema.fields().iter().enumerate().map(|(n, field)| {
            let key = || serde_json::Value::from(field.name().as_str());
            match (format, n) {
                (TextFormat::Delimited(_), 0) => String::new(),
                (TextFormat::Delimited(delimiter), _) => char::from(delimiter).to_string(),
                (TextFormat::Markdown, 0) => "| ".to_owned(),
                (TextFormat::Markdown, _) => " | ".to_owned(),
                (TextFormat::Json, 0) => format!(",\n{{{}:", key()),
                (TextFormat::JsonLines, 0) => format!("{{{}:", key()),
                (TextFormat::Json | TextFormat::JsonLines, _) => format!(",{}:", key()),
            }
        });
        let is_special = |byte: u8| match format {
            // With one column, no delimiter would show which is the file's.
            TextFormat::Delimited(_) if schema.fields().len() == 1 && DELIMITERS.contains(&byte) => true,
            TextFormat::Delimited(delimiter) => byte == delimiter || b"\"\n\r".contains(&byte),
            // The controls beyond ASCII all start with 0xc2.
            TextFormat::Markdown => byte.is_ascii_control() || b"|\\<*`[&\xc2".contains(&byte),
            TextFormat::Json | TextFormat::JsonLines => matches!(byte, ..b' ' | b'"' | b'\\'),
        };
        let (end, null) = match format {
            TextFormat::Delimited(_) => ("\n", null.to_owned()),
            TextFormat::Markdown => (" |\n", in_markdown(null)),
            TextFormat::Json => ("}", "null".to_owned()),
            TextFormat::JsonLines => ("}\n", "null".to_owned()),
        };
        let is_special = std::array::from_fn(|byte| u8::try_from(byte).is_ok_and(is_special));
        Self { format, null, before: before.collect(), end, is_special }
    }

    fn is_json(&self) -> bool {
        matches!(self.format, TextFormat::Json | TextFormat::JsonLines)
    }

    fn header(&self, schema: &Schema) -> String {
        let mut text = String::new();
        if self.is_json() {
            return text;
        }
        for (before, field) in self.before.iter().zip(schema.fields()) {
            text.extend([before.as_str(), field.name()]);
            self.escape(text.len() - field.name().len(), true, &mut text);
        }
        text.push_str(self.end);
        if self.format == TextFormat::Markdown {
            let rules =
                schema.fields().iter().map(|field| if field.data_type().is_numeric() { "|--:" } else { "|---" });
            text.extend(rules.chain(["|\n"]));
        }
        text
    }

    /// Respells the value that is at the end of the text, if it cannot stand as it is.
    #[inline]
    fn escape(&self, start: usize, is_text: bool, text: &mut String) {
        let value = &text[start..];
        let is_plain = || !value.bytes().any(|byte| self.is_special[usize::from(byte)]);
        let escaped = match self.format {
            TextFormat::Delimited(_) if !value.is_empty() && *value != self.null && is_plain() => return,
            TextFormat::Delimited(_) => farjoin_connector::quoted(value),
            TextFormat::Markdown if is_plain() => return,
            TextFormat::Markdown => in_markdown(value),
            // NaN and Infinity are no numbers in JSON.
            _ if !is_text && !value.ends_with(['N', 'y']) => return,
            _ if is_plain() => {
                text.insert(start, '"');
                return text.push('"');
            }
            _ => serde_json::Value::from(value).to_string(),
        };
        text.replace_range(start.., &escaped);
    }

    fn rows(&self, batch: &RecordBatch) -> Result<TextPiece, ArrowError> {
        let as_written = |column: &ArrayRef| {
            if self.is_json() && column.data_type().is_nested() { nested_json(column) } else { Ok(column.clone()) }
        };
        let columns = batch.columns().iter().map(as_written).collect::<Result<Vec<_>, _>>()?;
        let values = columns.iter().map(ValueText::new).collect::<Result<Vec<_>, _>>()?;
        let is_text = |own: &DataType| !own.is_numeric() && !own.is_nested() && *own != DataType::Boolean;
        let is_text: Vec<bool> = batch.columns().iter().map(|column| is_text(column.data_type())).collect();
        let mut text = String::with_capacity(used_bytes(batch));
        for row in 0..batch.num_rows() {
            for (before, values, is_text) in itertools::izip!(&self.before, &values, &is_text) {
                text.push_str(before);
                if values.is_null(row) {
                    text.push_str(&self.null);
                } else {
                    let start = text.len();
                    values.write(row, &mut text)?;
                    self.escape(start, *is_text, &mut text);
                }
            }
            text.push_str(self.end);
        }
        Ok(TextPiece { text, rows: batch.num_rows() })
    }
}

fn in_markdown(value: &str) -> String {
    let mut text = String::new();
    for c in value.chars() {
        match c {
            '\n' => text.push_str("<br>"),
            '|' | '\\' | '<' | '*' | '`' | '[' | '&' => text.extend(['\\', c]),
            c if c.is_control() => text.extend(c.escape_default()),
            c => text.push(c),
        }
    }
    text
}

/// Lists and structs as their JSON text.
pub(crate) fn nested_json(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    use arrow::json::writer::{EncoderOptions, make_encoder};
    let (field, options) = (
        Arc::new(arrow::datatypes::Field::new("", column.data_type().clone(), true)),
        EncoderOptions::default().with_explicit_nulls(true),
    );
    let mut encoder = make_encoder(&field, column, &options)?;
    let encode = |row| {
        let mut json = Vec::new();
        (!encoder.is_null(row))
            .then(|| encoder.encode(row, &mut json))
            .map(|()| String::from_utf8_lossy(&json).into_owned())
    };
    Ok(Arc::new((0..column.len()).map(encode).collect::<arrow::array::StringArray>()))
}
