//! A statement's result.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};

use crate::Result;

/// A statement's result, as a stream of Arrow batches. Dropping it stops the statement, at its sources too.
pub struct Rows {
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
    command: &'static str,
    changed: Option<usize>,
    threads: usize,
}

impl Rows {
    pub(crate) fn new(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { schema, batches: batches.fuse().boxed(), command: "", changed: None, threads: 1 }
    }

    pub(crate) fn none() -> Self {
        Self::new(Arc::new(Schema::empty()), stream::empty())
    }

    pub(crate) fn changed(rows: usize) -> Self {
        Self { changed: Some(rows), ..Self::none() }
    }

    pub(crate) fn of(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), stream::iter([Ok(batch)]))
    }

    /// The same result, with its batches passed through something.
    pub(crate) fn through<S>(self, pass: impl FnOnce(Self) -> S) -> Self
    where
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
    {
        Self {
            command: self.command,
            changed: self.changed,
            threads: self.threads,
            ..Self::new(self.schema(), pass(self))
        }
    }

    pub(crate) fn named(self, command: &'static str) -> Self {
        Self { command, ..self }
    }

    pub(crate) fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// How many may work on these rows at once.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// The kind of statement, such as `SELECT` or `CREATE TABLE`.
    pub fn command(&self) -> &'static str {
        self.command
    }

    /// How many rows the statement wrote or deleted, if it is one that does.
    pub fn rows_changed(&self) -> Option<usize> {
        self.changed
    }

    /// The result's columns. A statement with no result has none.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rows").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}
