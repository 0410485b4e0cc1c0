//! A borrowed connection. It logs what is sent, and leaves nothing behind at the source however it is dropped.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio::sync::watch;

use crate::dialect::KeyTable;
use crate::pool::Slot;
use crate::query::{Alias, Form, Relation, Select, Set};
use crate::{Batches, Connection, Dialect, Error, Load, Log, Purpose, RemoteStatement, Request, Result, Row, literal};

pub struct Link {
    source: Arc<str>,
    log: Log,
    loan: Option<Loan>,
}

struct Loan {
    connection: Box<dyn Connection>,
    slot: Slot,
    /// Set while a statement runs, and for good once the link has broken.
    busy: bool,
    /// Statements that undo this loan, to be run last first.
    undo: Vec<String>,
    /// The same for what would outlast the connection. Any of them may fail.
    ensured: Vec<String>,
    holds_commits: bool,
    /// Set when a statement fails outside our transaction. A driver may have left one of its own aborted.
    tainted: bool,
    _lent: watch::Receiver<()>,
}

impl Loan {
    async fn settle(mut self) {
        self.undo.reverse();
        if self.busy
            || self.tainted
            || (!self.undo.is_empty() && self.connection.rows(&self.undo).await.is_err())
            || (self.holds_commits && self.connection.hold_commits(false).await.is_err())
        {
            self.connection.abort().await;
        } else {
            *self.slot.get_mut() = Some(self.connection);
        }
        if let Some(pool) = Slot::pool(&self.slot).filter(|_| !self.ensured.is_empty())
            && let Ok(mut connection) = pool.manager().0.connect().await
        {
            while let Some(sql) = self.ensured.pop() {
                let _ = connection.rows(&[sql]).await;
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let (Some(loan), Ok(runtime)) = (self.loan.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(loan.settle());
        }
    }
}

/// Logs a statement when dropped.
struct Entry {
    statement: RemoteStatement,
    started: Instant,
    log: Log,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let sql = std::mem::take(&mut self.statement.sql);
        (self.log)(RemoteStatement { sql, elapsed: self.started.elapsed(), ..self.statement.clone() });
    }
}

impl Link {
    pub(crate) fn new(source: Arc<str>, mut slot: Slot, log: Log, lent: watch::Receiver<()>) -> Self {
        let connection = slot.get_mut().take().expect("the pool hands out only filled slots");
        Self {
            source,
            log,
            loan: Some(Loan {
                connection,
                slot,
                busy: false,
                undo: Vec::new(),
                ensured: Vec::new(),
                holds_commits: false,
                tainted: false,
                _lent: lent,
            }),
        }
    }

    fn loan(&mut self) -> &mut Loan {
        self.loan.as_mut().expect("the loan lasts until the link is dropped")
    }

    pub fn connection(&self) -> &dyn Connection {
        self.loan.as_ref().expect("the loan lasts until the link is dropped").connection.as_ref()
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.connection().dialect()
    }

    /// Whether a statement was left running or the link broke. Such a link is good only for dropping.
    pub fn is_spent(&mut self) -> bool {
        self.loan().busy
    }

    fn entry(&self, purpose: Purpose, sql: String, keys: usize) -> Entry {
        let (source, elapsed) = (Arc::clone(&self.source), std::time::Duration::ZERO);
        let statement = RemoteStatement { source, purpose, sql, keys, rows: 0, bytes: 0, elapsed };
        Entry { statement, started: Instant::now(), log: Arc::clone(&self.log) }
    }

    /// Calls the connection, minding whether the call comes to its end.
    pub async fn call<T>(
        &mut self,
        call: impl for<'c> FnOnce(&'c mut dyn Connection) -> futures::future::BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        let loan = self.loan();
        loan.busy = true;
        let result = call(loan.connection.as_mut()).await;
        loan.tainted |= result.is_err() && loan.undo.is_empty();
        loan.busy = matches!(result, Err(Error::Unreachable { .. }));
        result
    }

    /// Runs statements in order, in one round trip where the driver can, and returns all their rows.
    pub async fn run(&mut self, purpose: Purpose, statements: Vec<String>) -> Result<Vec<Row>> {
        self.run_with_keys(purpose, statements, 0).await
    }

    pub async fn query(&mut self, purpose: Purpose, sql: String) -> Result<Vec<Row>> {
        self.run(purpose, vec![sql]).await
    }

    async fn run_with_keys(&mut self, purpose: Purpose, statements: Vec<String>, keys: usize) -> Result<Vec<Row>> {
        let mut entry = self.entry(purpose, statements.join("; "), keys);
        let rows = self.call(|connection| Box::pin(async move { connection.rows(&statements).await })).await?;
        entry.statement.rows = rows.len();
        entry.statement.bytes = rows.iter().flat_map(|row| &row.0).flatten().map(String::len).sum();
        Ok(rows)
    }

    /// Keeps the driver from committing by itself, until the link is dropped.
    pub async fn hold_commits(&mut self) -> Result<()> {
        self.loan().holds_commits = true;
        self.call(|connection| connection.hold_commits(true)).await
    }

    /// Has a statement run when the link is dropped, ahead of those that were deferred earlier.
    pub fn defer(&mut self, sql: impl Into<String>) {
        self.loan().undo.push(sql.into());
    }

    /// Takes back the latest deferred statement.
    pub(crate) fn forget_deferred(&mut self) {
        self.loan().undo.pop();
    }

    /// Has a statement tried after the link is dropped, on a connection of its own.
    pub(crate) fn ensure(&mut self, sql: String) {
        self.loan().ensured.push(sql);
    }

    pub(crate) fn forget_ensured(&mut self) {
        self.loan().ensured.clear();
    }

    pub(crate) async fn load(&mut self, load: &Load, batches: Batches<'_>) -> Result<usize> {
        let mut entry = self.entry(Purpose::Write, self.connection().load_statement(load), 0);
        let batches = batches.inspect_ok(|batch| {
            entry.statement.rows += batch.num_rows();
            entry.statement.bytes += used_bytes(batch);
        });
        let loan = self.loan();
        loan.busy = true;
        loan.connection.load(load, batches.boxed()).await?;
        loan.busy = false;
        Ok(entry.statement.rows)
    }

    pub fn fetch(&mut self, request: Request, keys: usize) -> Batches<'_> {
        let entry = self.entry(Purpose::Scan, request.sql.clone(), keys);
        let Loan { connection, busy, .. } = self.loan();
        *busy = true;
        let state = (connection.fetch(request), entry, busy);
        futures::stream::try_unfold(state, |(mut batches, mut entry, busy)| async move {
            let Some(batch) = batches.next().await.transpose()? else {
                *busy = false;
                return Ok(None);
            };
            entry.statement.rows += batch.num_rows();
            entry.statement.bytes += used_bytes(&batch);
            Ok(Some((batch, (batches, entry, busy))))
        })
        .boxed()
    }

    /// Loads keys into a temporary table that lasts as long as this link. It has the type and
    /// collation of the one column of `like`, a query that returns no rows.
    pub async fn stage(&mut self, sql: &KeyTable, like: Select, keys: &ArrayRef, form: Form) -> Result<Set> {
        const ROWS_PER_INSERT: usize = 1000;
        let dialect = self.dialect();
        let name = sql.name.fill(&[&self.loan().undo.len().to_string()]);
        let column = vec![crate::query::Expr::output(Alias(0), 0)];
        let shape = Select { columns: column, ..Select::from(Relation::Derived(Box::new(like), Alias(0))) };
        self.query(Purpose::Stage, sql.create.fill(&[&name, &dialect.print(&shape)])).await?;
        self.defer(sql.drop.fill(&[&name]));
        let row = |row| {
            let mut value = String::new();
            form.write(&mut value, |value, _| literal::write(value, dialect, keys, row));
            sql.row.fill(&[&value])
        };
        let mut inserts = Vec::new();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for n in 0..keys.len() {
            rows.push(row(n));
            bytes += rows.last().map_or(0, String::len);
            if n + 1 == keys.len() || rows.len() == ROWS_PER_INSERT || bytes > dialect.max_statement_bytes / 2 {
                inserts.push(sql.insert.fill(&[&name, &rows.drain(..).join(sql.between_rows)]));
                bytes = 0;
            }
        }
        self.run_with_keys(Purpose::Stage, inserts, keys.len()).await?;
        Ok(Set::Staged(name))
    }
}

/// The size of these rows, and not of the buffers that they may be a slice of.
pub fn used_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or_default()).sum()
}
