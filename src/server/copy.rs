//! `COPY … TO STDOUT` and `COPY … FROM STDIN`, in PostgreSQL's three formats.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::{Bytes, BytesMut};
use farjoin_connector::Layout;
use farjoin_connector::values::storable;
use farjoin_postgres::copy::{self, SIGNATURE};
use farjoin_postgres::encode::{Encoding, Lines, RowWriter};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};

use super::cursor::Cursor;
use super::values;
use super::wire::{MAX_MESSAGE_BYTES, Outbox, Outcome};
use crate::settings::{bad_value, switch};
use crate::statement::Options;
use crate::{Error, Reason, Result, Rows};

/// Rows are decoded once this much has come.
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Style {
    encoding: Encoding,
    lines: Lines,
    header: bool,
}

impl Style {
    pub fn new(options: &Options) -> Result<Self> {
        let format = options
            .iter()
            .find(|(name, _)| name == "format")
            .map_or("text".to_owned(), |(_, format)| format.to_lowercase());
        let encoding = if format == "binary" { Encoding::Binary } else { Encoding::Text };
        let mut style = Self { encoding, lines: Lines::new(format == "csv"), header: false };
        for (name, value) in options {
            match (name.as_str(), value.as_bytes()) {
                ("format", _) if ["text", "csv", "binary"].contains(&&*format) => {}
                ("format", _) => return Err(bad_value(name, value, "text, csv or binary")),
                ("header", _) => style.header = switch(value).map_err(|wanted| bad_value(name, value, wanted))?,
                ("null", _) => style.lines.null.clone_from(value),
                ("delimiter", [byte]) if !byte.is_ascii_alphanumeric() && !b"\r\n\\\".".contains(byte) => {
                    style.lines.delimiter = *byte
                }
                ("delimiter", _) => return Err(bad_value(name, value, "one sign")),
                _ => return Err(Error::unknown("COPY option", name, ["format", "header", "null", "delimiter"])),
            }
        }
        Ok(style)
    }

    /// The fields of the message that starts a COPY.
    fn formats(&self, width: usize) -> (i8, i16, Vec<i16>) {
        let is_binary = self.encoding == Encoding::Binary;
        (is_binary.into(), width.try_into().unwrap_or(i16::MAX), vec![is_binary.into(); width])
    }

    /// Each row is one message, as clients count on.
    fn write(&self, batch: &RecordBatch, outbox: &mut Outbox) -> Outcome {
        let mut writer = RowWriter::new(batch, |_| self.encoding)?;
        (0..batch.num_rows()).try_for_each(|row| {
            outbox.frame(b'd', |out| {
                if self.encoding == Encoding::Binary {
                    writer.fields(row, out)
                } else {
                    writer.line(row, &self.lines, out)
                }
            })
        })
    }

    pub async fn send(&self, mut cursor: Cursor, outbox: &mut Outbox) -> Outcome<usize> {
        let (format, width, formats) = self.formats(cursor.columns.len());
        outbox.send(CopyOutResponse::new(format, width, formats))?;
        if self.header && self.encoding == Encoding::Text {
            let names = cursor
                .columns
                .iter()
                .map(|column| ("", Arc::new(StringArray::from(vec![column.name.as_str()])) as ArrayRef));
            self.write(&RecordBatch::try_from_iter(names).map_err(Error::from)?, outbox)?;
        }
        let mut count = 0;
        if self.encoding == Encoding::Binary {
            // The header goes with the first row, or else with the trailer.
            let first = |batch: &RecordBatch, outbox: &mut Outbox| {
                let mut writer = RowWriter::new(batch, |_| Encoding::Binary)?;
                (0..batch.num_rows()).try_for_each(|row| {
                    outbox.frame(b'd', |out| {
                        out.extend(Encoding::Binary.header());
                        writer.fields(row, out)
                    })
                })
            };
            count = cursor.drain(1, outbox, first).await?;
        }
        count += cursor.drain(usize::MAX, outbox, |batch, outbox| self.write(batch, outbox)).await?;
        let last = [if count == 0 { self.encoding.header() } else { Vec::new() }, self.encoding.trailer()].concat();
        if !last.is_empty() {
            outbox.send(pgwire::messages::copy::CopyData::new(last.into()))?;
        }
        outbox.send(CopyDone::new()).map(|()| count)
    }

    pub fn invitation(&self, width: usize) -> CopyInResponse {
        let (format, width, formats) = self.formats(width);
        CopyInResponse::new(format, width, formats)
    }

    /// The length of the whole rows at the start.
    fn whole_rows(&self, bytes: &[u8], is_first: bool) -> usize {
        if self.encoding == Encoding::Binary {
            let mut ends = std::iter::successors(Some(if is_first { SIGNATURE.len() + 8 } else { 0 }), |start| {
                binary_row_end(bytes, *start)
            });
            return ends.by_ref().skip(1).last().unwrap_or(0);
        }
        let (mut end, mut is_inside) = (0, false);
        for (at, byte) in bytes.iter().enumerate() {
            end = if *byte == b'\n' && !is_inside { at + 1 } else { end };
            is_inside = if self.lines.is_csv { is_inside ^ (*byte == b'"') } else { !is_inside && *byte == b'\\' };
        }
        end
    }

    /// A client may cut its data anywhere.
    fn blocks(self, data: BoxStream<'static, Result<Bytes>>) -> BoxStream<'static, Result<Bytes>> {
        let next = move |(mut data, mut buffer, is_first): (
            stream::Fuse<BoxStream<'static, Result<Bytes>>>,
            BytesMut,
            bool,
        )| {
            let style = self.clone();
            async move {
                let mut wanted = BLOCK_BYTES;
                while let Some(bytes) = data.try_next().await? {
                    buffer.extend_from_slice(&bytes);
                    match (buffer.len() >= wanted).then(|| style.whole_rows(&buffer, is_first)) {
                        None => {}
                        Some(0) if buffer.len() > MAX_MESSAGE_BYTES => {
                            return Err(Error::of(
                                Reason::Limit,
                                format!("a row of the COPY is over {} MB", MAX_MESSAGE_BYTES >> 20),
                            ));
                        }
                        Some(0) => wanted = buffer.len() * 2,
                        Some(end) => return Ok(Some((buffer.split_to(end).freeze(), (data, buffer, false)))),
                    }
                }
                Ok((!buffer.is_empty()).then(|| (buffer.split().freeze(), (data, buffer, false))))
            }
        };
        stream::try_unfold((data.fuse(), BytesMut::new(), true), next).boxed()
    }

    /// The rows in a client's data, for these columns.
    pub fn rows(self, data: BoxStream<'static, Result<Bytes>>, columns: &Schema, zone: Arc<str>) -> Outcome<Rows> {
        let field = |field: &Arc<Field>| Field::new(field.name(), storable(field.data_type()), true);
        let schema: SchemaRef = Arc::new(Schema::new(columns.fields().iter().map(field).collect_vec()));
        let (blocks, own) = (self.clone().blocks(data), Arc::clone(&schema));
        if self.encoding == Encoding::Binary {
            let blocks = blocks.map_err(|error| farjoin_connector::Error::refused(error.to_string()));
            let failed = |error| Error::invalid(format!("the data of the COPY is no use: {error}"));
            return Ok(Rows::new(own, copy::batches(blocks, schema, Layout::Rows)?.map_err(failed)));
        }
        let mut reader = LineReader { skips: self.header, lines: self.lines, schema, zone, line: 0 };
        Ok(Rows::new(own, blocks.map(move |block| reader.read(&block?))))
    }
}

/// The end of the row, or of the trailer, that starts here.
fn binary_row_end(bytes: &[u8], start: usize) -> Option<usize> {
    let width = i16::from_be_bytes(*bytes.get(start..)?.first_chunk()?);
    let skip = |at: usize, _| {
        Some(at + 4 + usize::try_from(i32::from_be_bytes(*bytes.get(at..)?.first_chunk()?)).unwrap_or(0))
    };
    (0..width).try_fold(start + 2, skip).filter(|end| *end <= bytes.len())
}

struct LineReader {
    lines: Lines,
    schema: SchemaRef,
    zone: Arc<str>,
    /// Whether the next line is the header.
    skips: bool,
    line: usize,
}

impl LineReader {
    /// Takes one value up to its delimiter or the line's end, without quotes and escapes.
    fn value(&self, rest: &mut &[u8], value: &mut Vec<u8>) -> Result<(), &'static str> {
        let mut is_quoted = false;
        loop {
            let (byte, length) = match **rest {
                [] if is_quoted => return Err("a quote is never closed"),
                [] => return Ok(()),
                [byte, ..] if !is_quoted && (byte == self.lines.delimiter || byte == b'\n') => return Ok(()),
                [b'\r', b'\n', ..] if !is_quoted => (None, 1),
                [b'"', b'"', ..] if is_quoted => (Some(b'"'), 2),
                [b'"', ..] if self.lines.is_csv => {
                    is_quoted = !is_quoted;
                    (None, 1)
                }
                [b'\\', _, ..] if !self.lines.is_csv => escaped(&rest[1..]),
                [byte, ..] => (Some(byte), 1),
            };
            value.extend(byte);
            *rest = &rest[length..];
        }
    }

    fn read(&mut self, mut rest: &[u8]) -> Result<RecordBatch> {
        let (mut columns, mut value) =
            (self.schema.fields().iter().map(|_| BinaryBuilder::new()).collect_vec(), Vec::new());
        // psql passes on the line that ends the data in a script.
        while !matches!(rest, b"" | b"\\." | b"\\.\n" | b"\\.\r\n") {
            self.line += 1;
            let failed = |problem: &str| Error::invalid(format!("line {} of the COPY: {problem}", self.line));
            let width = columns.len();
            for (n, column) in columns.iter_mut().enumerate() {
                let before = rest;
                value.clear();
                self.value(&mut rest, &mut value).map_err(failed)?;
                let written = &before[..before.len() - rest.len()];
                if !self.skips {
                    column.append_option(
                        (written.strip_suffix(b"\r").unwrap_or(written) != self.lines.null.as_bytes())
                            .then_some(&value),
                    );
                }
                if (rest.split_off_first() == Some(&self.lines.delimiter)) != (n + 1 < width) {
                    return Err(failed(&format!("it does not have {width} values")));
                }
            }
            self.skips = false;
        }
        let column = |(mut bytes, field): (BinaryBuilder, &Arc<Field>)| {
            let texts = StringArray::try_from_binary(bytes.finish()).map_err(Error::from);
            let values = texts.and_then(|texts| values::parse(Arc::new(texts), field, &self.zone));
            values
                .map(|values| (field.name().clone(), values))
                .map_err(|error| Error::invalid(format!("column \"{}\": {error}", field.name())))
        };
        let columns: Vec<_> = columns.into_iter().zip(self.schema.fields()).map(column).try_collect()?;
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

/// The byte that the text after a backslash stands for, and the length of both.
fn escaped(text: &[u8]) -> (Option<u8>, usize) {
    let (start, radix, most) = if text[0] == b'x' { (1, 16, 2) } else { (0, 8, 3) };
    let digits = text[start..].iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix)).collect_vec();
    if !digits.is_empty() {
        return (
            Some(digits.iter().fold(0, |sum, digit| sum * radix + digit).to_le_bytes()[0]),
            1 + start + digits.len(),
        );
    }
    (Some(b"btnvfr".iter().zip(8..).find(|(letter, _)| **letter == text[0]).map_or(text[0], |(_, code)| code)), 2)
}
