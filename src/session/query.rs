//! One statement, from its text to its rows.

use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::scalar::ScalarValue;
use farjoin_connector::Name;
use futures::future::BoxFuture;
use futures::{TryStreamExt, stream};
use tokio::time::Instant;

use crate::statement::Parameters;
use crate::{Error, Result, Rows, Session};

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

impl<'a> Query<'a> {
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
        self.boxed().await
    }

    /// Without this, all that the future awaits would be compiled again in each crate that uses farjoin.
    fn boxed(self) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(with_stack_for(self.sql.len(), self.start()))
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
        let timed = move |mut rows: Rows| async move {
            let next = if Instant::now() < deadline {
                tokio::time::timeout_at(deadline, rows.try_next()).await.ok()
            } else {
                None
            };
            Ok(next.ok_or(Error::Timeout(limit))??.map(|batch| (batch, rows)))
        };
        Ok(rows.through(|rows| stream::try_unfold(rows, timed)))
    }

    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.stream().await?.try_collect().await
    }
}
