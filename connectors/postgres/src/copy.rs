//! The framing of binary COPY. The server sends each row as one message.

use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use bytes::{BufMut, Bytes, BytesMut};
use farjoin_connector::{BATCH_BYTES, BATCH_ROWS, Batches, Error, Layout, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio_postgres::types::{FromSql, Type};

use crate::decode::{Decoder, Input, Malformed};
use crate::packed;

/// The key of metadata that marks a column of text which comes as uuids.
pub const AS_UUID: &str = "farjoin.uuid";
pub const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

/// The rows in messages that each hold whole ones.
pub fn batches<'a>(
    messages: impl Stream<Item = Result<Bytes>> + Send + Unpin + 'a,
    schema: SchemaRef,
    layout: Layout,
) -> Result<Batches<'a>> {
    let reader = Reader::new(schema, layout)?;
    let batches = futures::stream::try_unfold((messages.fuse(), reader), |(mut messages, mut reader)| async move {
        while reader.rows < BATCH_ROWS && reader.bytes < BATCH_BYTES {
            match messages.try_next().await? {
                Some(message) => reader.read(&message)?,
                None if reader.phase == Phase::Ended => break,
                None => return Err(Error::unreachable("the link broke: the rows stopped short of their end")),
            }
        }
        Ok(reader.finish()?.map(|batch| (batch, (messages, reader))))
    });
    Ok(batches.boxed())
}

/// A query's row as COPY would have sent it.
pub fn row(row: &tokio_postgres::Row) -> Result<Bytes, tokio_postgres::Error> {
    let mut out = BytesMut::with_capacity(2 + row.raw_size_bytes());
    out.put_i16(i16::try_from(row.len()).unwrap_or(i16::MAX));
    for column in 0..row.len() {
        let value = row.try_get::<_, Option<Raw>>(column)?.map(|Raw(bytes)| bytes);
        out.put_i32(value.map_or(-1, |bytes| i32::try_from(bytes.len()).unwrap_or(i32::MAX)));
        out.put_slice(value.unwrap_or_default());
    }
    Ok(out.freeze())
}

/// Such rows, between COPY's header and its trailer.
pub fn framed(rows: impl Stream<Item = Result<Bytes>>) -> impl Stream<Item = Result<Bytes>> {
    let [header, trailer] =
        [[SIGNATURE, &[0; 8]].concat(), vec![0xff; 2]].map(|bytes| futures::stream::iter([Ok(bytes.into())]));
    header.chain(rows).chain(trailer)
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[derive(PartialEq)]
enum Phase {
    Header,
    Rows,
    Ended,
}

struct Reader {
    schema: SchemaRef,
    layout: Layout,
    decoders: Vec<Decoder>,
    phase: Phase,
    rows: usize,
    bytes: usize,
}

impl Reader {
    fn new(schema: SchemaRef, layout: Layout) -> Result<Self> {
        let decoders = schema.fields().iter().map(|field| match field.metadata().contains_key(AS_UUID) {
            true => Some(Decoder::Uuid(BinaryBuilder::new())),
            false => Decoder::new(field.data_type()),
        });
        let decoders = decoders.collect::<Option<_>>().ok_or_else(|| Error::refused("a column has no binary form"))?;
        Ok(Self { schema, layout, decoders, phase: Phase::Header, rows: 0, bytes: 0 })
    }

    fn read(&mut self, message: &[u8]) -> Result<()> {
        let framing = |Malformed(_)| Error::refused("its reply to COPY is malformed");
        let mut input = Input(message);
        self.bytes += message.len();
        if self.phase == Phase::Header {
            if input.take(SIGNATURE.len()).map_err(framing)? != SIGNATURE {
                return Err(framing(Malformed::SHORT));
            }
            input.i32().and_then(|_flags| input.value()).map_err(framing)?;
            self.phase = Phase::Rows;
        }
        while !input.0.is_empty() {
            let Ok(width) = usize::try_from(input.i16().map_err(framing)?) else {
                self.phase = Phase::Ended;
                continue;
            };
            if self.layout == Layout::Packed {
                self.rows += packed::read(&mut input, &mut self.decoders, &self.schema)?;
                continue;
            }
            if width != self.decoders.len().max(1) {
                return Err(framing(Malformed::SHORT));
            }
            if self.decoders.is_empty() {
                input.value().map_err(framing)?;
            }
            for (n, decoder) in self.decoders.iter_mut().enumerate() {
                input
                    .value()
                    .and_then(|value| decoder.push(value))
                    .map_err(|problem| problem.of(self.schema.field(n)))?;
            }
            self.rows += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let columns = self.decoders.iter_mut().zip(self.schema.fields());
        let columns = columns
            .map(|(decoder, field)| decoder.finish().map_err(|problem| problem.of(field)))
            .collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        (self.rows, self.bytes) = (0, 0);
        Ok(Some(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field, IntervalUnit, Schema};
    use farjoin_connector::values::{NUMERIC, TIME, TIMESTAMP};

    use super::*;

    /// Whatever a server sends, the reader returns rows or an error.
    #[test]
    fn no_reply_panics() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(7);
        let types = [
            DataType::Int32,
            DataType::Boolean,
            DataType::Float64,
            DataType::Utf8,
            DataType::Decimal128(10, 2),
            NUMERIC,
            DataType::Date32,
            TIME,
            TIMESTAMP,
            DataType::Interval(IntervalUnit::MonthDayNano),
            DataType::new_list(DataType::Int16, true),
        ];
        let (mut read, mut refused) = (0, 0);
        for round in 0..200_000 {
            let schema = Arc::new(Schema::new(vec![Field::new("c", types[round % types.len()].clone(), true)]));
            let layout = if random.bool() { Layout::Rows } else { Layout::Packed };
            let mut reader = Reader { phase: Phase::Rows, ..Reader::new(schema, layout)? };
            let mut message = vec![0, 1];
            if layout == Layout::Packed {
                message.extend([0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, random.u8(..3)]);
            }
            let length = random.u8(..32);
            message.extend([0, 0, 0, length]);
            message.extend((0..length).map(|_| [0, 0, 0, 1, 0x80, 0xff, random.u8(..)][random.usize(..7)]));
            match reader.read(&message).and_then(|()| reader.finish()) {
                Ok(_) => read += 1,
                Err(_) => refused += 1,
            }
        }
        assert!(read > 1000 && refused > 1000, "{read} read, {refused} refused");
        Ok(())
    }
}
