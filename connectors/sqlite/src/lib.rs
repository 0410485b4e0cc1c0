//! The SQLite connector of farjoin, on a bundled SQLite.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use async_trait::async_trait;
use farjoin_connector::dialect::sqlite::{SQLITE, column};
use farjoin_connector::{
    BatchBuilder, BatchSender, Batches, Cell, Column, Connection, Connector, Dialect, Error, Load, Parameters, Request,
    Result, Row, blocking_batches, expand_variables, run_blocking,
};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, Statement};

/// How long a read waits for another program's write to end.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// How many of SQLite's instructions run between two looks at whether to stop.
const STEPS_PER_CHECK: i32 = 10_000;

/// A database file.
#[derive(Debug)]
pub struct Sqlite {
    path: String,
    writable: bool,
}

impl Sqlite {
    /// Opens the file for reading only. It is never created.
    pub fn new(path: &str) -> Self {
        Self { path: path.to_owned(), writable: false }
    }

    /// Opens the file for writing too, and creates it if need be.
    pub fn create(path: &str) -> Self {
        Self { writable: true, ..Self::new(path) }
    }
}

#[async_trait]
impl Connector for Sqlite {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let (path, writable) = (expand_variables(&self.path)?, self.writable);
        let aborted = Arc::new(AtomicBool::new(false));
        let stop = Arc::clone(&aborted);
        let database = run_blocking(move || {
            if let (Err(error), false) = (std::fs::metadata(&path), writable) {
                return Err(Error::Address(format!("cannot open {path}: {error}")));
            }
            let open = || {
                let flags = if writable {
                    OpenFlags::default()
                } else {
                    OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX
                };
                let mut database = rusqlite::Connection::open_with_flags(&path, flags)?;
                database.busy_timeout(BUSY_TIMEOUT)?;
                database.progress_handler(STEPS_PER_CHECK, Some(move || stop.load(Ordering::Relaxed)))?;
                // Opening reads nothing, so this is what finds a file that is no database.
                database.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
                Ok(database)
            };
            open().map_err(|error: rusqlite::Error| Error::Address(format!("cannot open {path}: {error}")))
        });
        Ok(Box::new(SqliteConnection { database: Arc::new(Mutex::new(database.await?)), aborted }))
    }

    fn stored_address(&self) -> Option<String> {
        let path = if self.path.starts_with("${") {
            self.path.clone().into()
        } else {
            std::path::absolute(&self.path).ok()?
        };
        Some(format!("sqlite:{}", path.to_str()?))
    }

    fn is_nearby(&self) -> bool {
        true
    }
}

struct SqliteConnection {
    database: Arc<Mutex<rusqlite::Connection>>,
    aborted: Arc<AtomicBool>,
}

#[async_trait]
impl Connection for SqliteConnection {
    fn dialect(&self) -> &'static Dialect {
        &SQLITE
    }

    async fn rows(&mut self, statements: &[String]) -> Result<Vec<Row>> {
        let (database, statements) = (Arc::clone(&self.database), statements.to_vec());
        run_blocking(move || {
            let database = database.lock();
            let mut all = Vec::new();
            for sql in statements {
                let mut statement = database.prepare(&sql).map_err(failure)?;
                let width = statement.column_count();
                let rows =
                    statement.query_map([], |row| Ok(Row((0..width).map(|n| text(row.get_ref_unwrap(n))).collect())));
                for row in rows.map_err(failure)? {
                    all.push(row.map_err(failure)?);
                }
            }
            Ok(all)
        })
        .await
    }

    fn fetch(&mut self, request: Request) -> Batches<'_> {
        let database = Arc::clone(&self.database);
        blocking_batches(move |sender| send_rows(&database.lock(), request, &sender))
    }

    async fn load(&mut self, load: &Load, mut batches: Batches<'_>) -> Result<()> {
        let load = Arc::new(load.clone());
        while let Some(batch) = batches.try_next().await? {
            let (database, load) = (Arc::clone(&self.database), Arc::clone(&load));
            run_blocking(move || insert(&database.lock(), &load, &batch)).await?;
        }
        Ok(())
    }

    async fn describe(&mut self, sql: &str) -> Result<(Vec<Column>, String)> {
        let (database, sql) = (Arc::clone(&self.database), sql.trim_end().trim_end_matches(';').to_owned());
        run_blocking(move || {
            let database = database.lock();
            // As a subquery it can be nothing but a query: ATTACH and VACUUM INTO reach other files.
            prepare(&database, &format!("SELECT * FROM ({sql}\n)"))?;
            let statement = prepare(&database, &sql)?;
            let columns =
                statement.columns().map(|c| column(c.name(), c.decl_type().unwrap_or_default())).collect::<Vec<_>>();
            let names = (0..columns.len()).map(|n| format!("c{n}")).collect::<Vec<_>>();
            let read = columns.iter().zip(&names).map(|(column, name)| column.read.fill(&[name])).collect::<Vec<_>>();
            let fetch = format!(
                "WITH farjoin_query({}) AS ({sql}\n) SELECT {} FROM farjoin_query",
                names.join(", "),
                read.join(", ")
            );
            Ok((columns, fetch))
        })
        .await
    }

    fn abort(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.aborted.store(true, Ordering::Relaxed);
        Box::pin(async {})
    }
}

fn prepare<'a>(database: &'a rusqlite::Connection, sql: &str) -> Result<Statement<'a>> {
    database.prepare(sql).map_err(failure)
}

fn send_rows(database: &rusqlite::Connection, request: Request, sender: &BatchSender) -> Result<()> {
    let mut statement = prepare(database, &request.sql)?;
    let width = request.schema.fields().len();
    let mut builder = BatchBuilder::new(request.schema);
    let mut rows = statement.query([]).map_err(failure)?;
    while let Some(row) = rows.next().map_err(failure)? {
        for column in 0..width {
            let cell = match row.get_ref(column).map_err(failure)? {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(n) => Cell::Integer(n),
                ValueRef::Real(x) => Cell::Float(x),
                ValueRef::Text(text) => Cell::Text(text),
                ValueRef::Blob(bytes) => Cell::Bytes(bytes),
            };
            builder.push(column, cell)?;
        }
        builder.end_rows(1)?.map_or(Ok(()), |batch| sender.send(batch))?;
    }
    builder.flush()?.map_or(Ok(()), |batch| sender.send(batch))
}

fn insert(database: &rusqlite::Connection, load: &Load, batch: &RecordBatch) -> Result<()> {
    let columns =
        batch.columns().iter().zip(&load.columns).map(|(values, column)| Parameters::new(values, column, &SQLITE));
    let (columns, mut statement) = (columns.collect::<Result<Vec<_>>>()?, prepare(database, &load.insert(&SQLITE))?);
    for row in 0..batch.num_rows() {
        let values = columns.iter().zip(batch.columns()).map(|(column, given)| match column {
            _ if given.is_null(row) => ValueRef::Null,
            Parameters::Integers(values) => ValueRef::Integer(values.value(row)),
            Parameters::Floats(values) => ValueRef::Real(values.value(row)),
            Parameters::Text(values) => ValueRef::Text(values.value(row).as_bytes()),
            Parameters::Bytes(values) => ValueRef::Blob(values.value(row)),
        });
        statement.execute(rusqlite::params_from_iter(values)).map_err(failure)?;
    }
    Ok(())
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(n) => Some(n.to_string()),
        ValueRef::Real(x) => Some(x.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}

fn failure(error: rusqlite::Error) -> Error {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => Error::refused(msg),
        busy if busy.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => Error::Unreachable {
            message: "another program holds the database locked".to_owned(),
            cause: Some(busy.into()),
        },
        other => Error::refused(other.to_string()),
    }
}
