//! A running statement whose rows a client takes as it wants them.

use arrow::array::RecordBatch;
use farjoin_postgres::encode::RowWriter;
use futures::TryStreamExt;

use super::values::{Column, Formats, sendable};
use super::wire::{Outbox, Outcome};
use crate::Rows;

/// A writer cannot wait for the client, so it is made anew for this many rows.
const ROWS_PER_STEP: usize = 1024;

pub(super) struct Cursor {
    pub columns: Vec<Column>,
    pub rows: Rows,
    /// What is left of the latest batch.
    rest: Option<RecordBatch>,
}

impl Cursor {
    pub fn new(rows: Rows) -> Self {
        Self { columns: Column::all(&rows.schema()), rows, rest: None }
    }

    /// Has up to `most` rows written, and returns how many there were.
    pub async fn drain(
        &mut self,
        most: usize,
        outbox: &mut Outbox,
        write: impl Fn(&RecordBatch, &mut Outbox) -> Outcome,
    ) -> Outcome<usize> {
        let mut sent = 0;
        while sent < most {
            let batch = match self.rest.take() {
                Some(rest) => rest,
                None if let Some(batch) = self.rows.try_next().await? => sendable(&batch)?,
                None => break,
            };
            let count = batch.num_rows().min(most - sent).min(ROWS_PER_STEP);
            self.rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            write(&batch.slice(0, count), outbox)?;
            sent += count;
            if outbox.is_full() {
                outbox.flush().await?;
            }
        }
        Ok(sent)
    }

    pub async fn send(&mut self, most: usize, formats: &Formats, outbox: &mut Outbox) -> Outcome<usize> {
        let write = |batch: &RecordBatch, outbox: &mut Outbox| {
            let mut writer = RowWriter::new(batch, |column| formats.of(column))?;
            (0..batch.num_rows()).try_for_each(|row| outbox.frame(b'D', |out| writer.fields(row, out)))
        };
        self.drain(most, outbox, write).await
    }
}
