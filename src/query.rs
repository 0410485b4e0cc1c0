use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::scalar::ScalarValue;
use farjoin_connector::Name;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use crate::statement::bind::Parameters;
use crate::{Error, Result, Session};

const STACK_PER_BYTE: usize = 32 << 10;

/// Syntax trees are cloned, compared and dropped by recursion, so a long statement is planned on a stack of its own.
pub(crate) fn with_stack_for<T>(sql_bytes: usize, work: impl Future<Output = T>) -> impl Future<Output = T> {
    let (stack, mut work) = (sql_bytes.min(2048) * STACK_PER_BYTE, Box::pin(work));
    std::future::poll_fn(move |context| stacker::maybe_grow(stack, stack, || work.as_mut().poll(context)))
}

/// One statement and its parameters, made by [`Session::query`].
#[must_use = "nothing runs until stream or collect is awaited"]
pub struct Query<'a> {
    pub(crate) session: &'a Session,
    pub(crate) sql: String,
    pub(crate) parameters: Parameters,
}

impl Query<'_> {
    /// Gives the next of `$1`, `$2` and so on its value.
    pub fn bind(mut self, value: impl Into<ScalarValue>) -> Self {
        self.parameters.positional.push(value.into());
        self
    }

    /// Gives `$name` its value.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> farjoin::Result<()> {
    /// use futures::TryStreamExt;
    ///
    /// let session = farjoin::Database::in_memory()?.session();
    /// let query = session.query("SELECT n FROM generate_series(1, 9) s(n) WHERE n > $least");
    /// let mut rows = query.bind_named("least", 6).stream().await?;
    /// let mut count = 0;
    /// while let Some(batch) = rows.try_next().await? {
    ///     count += batch.num_rows();
    /// }
    /// assert_eq!(count, 3);
    /// # Ok(())
    /// # }
    /// ```
    pub fn bind_named(mut self, name: &str, value: impl Into<ScalarValue>) -> Self {
        self.parameters.named.insert(Name::fold(name), value.into());
        self
    }

    /// Starts the statement. One that returns no rows is done when this returns.
    pub async fn stream(self) -> Result<Rows> {
        with_stack_for(self.sql.len(), self.start()).await
    }

    async fn start(self) -> Result<Rows> {
        let Some(limit) = self.session.settings().statement_timeout else {
            return self.session.run(&self.sql, &self.parameters).await;
        };
        let deadline = Instant::now() + limit.min(Duration::from_secs(u32::MAX.into()));
        let timed_out = move |_| Error::Timeout(limit);
        let rows = tokio::time::timeout_at(deadline, self.session.run(&self.sql, &self.parameters))
            .await
            .map_err(timed_out)??;
        let (schema, command, changed) = (rows.schema(), rows.command, rows.changed);
        let batches = stream::try_unfold(rows, move |mut rows| async move {
            let next = if Instant::now() < deadline {
                tokio::time::timeout_at(deadline, rows.try_next()).await.ok()
            } else {
                None
            };
            Ok(next.ok_or(Error::Timeout(limit))??.map(|batch| (batch, rows)))
        });
        Ok(Rows { command, changed, ..Rows::new(schema, batches) })
    }

    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.stream().await?.try_collect().await
    }
}

/// A statement's result, as a stream of Arrow batches. Dropping it stops the statement, at its sources too.
pub struct Rows {
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
    command: &'static str,
    changed: Option<usize>,
}

impl Rows {
    pub(crate) fn new(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { schema, batches: batches.fuse().boxed(), command: "", changed: None }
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

    pub(crate) fn named(self, command: &'static str) -> Self {
        Self { command, ..self }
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
