//! One session through a driver. Its calls block, so each runs on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use farjoin_connector::query::Select;
use farjoin_connector::{
    Batches, Column, Connection, Dialect, Error, Layout, Load, Request, Result, Row, TableEntry, blocking_batches,
    run_blocking,
};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use odbc_api::handles::{AsStatementRef, Statement, StatementImpl};
use odbc_api::{ConnectionOptions, Cursor, Preallocated, ResultSetMetadata, sys};
use parking_lot::Mutex;

use crate::address::Address;
use crate::calls::{Calls, terminated};
use crate::profile::{self, Profile, Stop};
use crate::{cursor, describe, failure, fetch, insert, registry};

const LOGIN_SECONDS: u32 = 10;
/// A request to cancel is lost if it overtakes its statement, so it is repeated this often, this far apart.
const CANCEL_ATTEMPTS: u32 = 20;
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct OdbcConnection {
    session: Arc<Session>,
    profile: Profile,
    /// For a driver that cannot cancel safely: where a second connection can stop this one's statement, and how.
    kill: Option<(Address, String)>,
}

struct Session {
    connection: Mutex<odbc_api::Connection<'static>>,
    calls: Calls,
    state: Mutex<State>,
}

enum State {
    Idle,
    /// The address of the running statement's handle. It is freed only after the state has changed.
    Running(usize),
    Aborted,
}

/// Ends [`State::Running`] when dropped.
struct Running<'a>(&'a Mutex<State>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        *self.0.lock() = State::Idle;
    }
}

impl Session {
    fn with_statement<T>(&self, work: impl FnOnce(&mut Preallocated<StatementImpl<'_>>) -> Result<T>) -> Result<T> {
        let connection = self.connection.lock();
        let mut statement = connection.preallocate().map_err(failure)?;
        let outcome = self.watch(&connection, &mut statement, work);
        cursor::free(statement.into_handle());
        outcome
    }

    /// Runs work on a statement, which can be cancelled meanwhile.
    fn watch<S: AsStatementRef, T>(
        &self,
        connection: &odbc_api::Connection,
        statement: &mut S,
        work: impl FnOnce(&mut S) -> Result<T>,
    ) -> Result<T> {
        match &mut *self.state.lock() {
            State::Aborted => return Err(Error::unreachable("the statement was cancelled")),
            state => *state = State::Running(statement.as_stmt_ref().as_sys().0.expose_provenance()),
        }
        let _running = Running(&self.state);
        match work(statement) {
            Err(Error::Refused { message, .. }) if connection.is_dead().unwrap_or_default() => {
                Err(Error::unreachable(format!("the link broke: {message}")))
            }
            outcome => outcome,
        }
    }

    fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        self.with_statement(|statement| {
            self.calls.execute(statement, sql).map_err(failure)?.map_or(Ok(Vec::new()), text_rows)
        })
    }
}

fn text_rows(cursor: impl Cursor) -> Result<Vec<Row>> {
    let mut cursor = cursor::unclosed(cursor);
    let width = u16::try_from(cursor.num_result_cols().map_err(failure)?).unwrap_or_default();
    let (mut rows, mut value) = (Vec::new(), Vec::new());
    while let Some(mut row) = cursor.next_row().map_err(failure)? {
        let mut cell =
            |n| Ok(row.get_text(n, &mut value).map_err(failure)?.then(|| String::from_utf8_lossy(&value).into_owned()));
        rows.push(Row((1..=width).map(&mut cell).collect::<Result<_>>()?));
    }
    Ok(rows)
}

impl OdbcConnection {
    pub fn open(given: Address) -> Result<Self> {
        let mut address = given.clone();
        let environment = odbc_api::environment().map_err(failure)?;
        let library = registry::resolve(&mut address)?;
        profile::set_attributes(&library, &mut address);
        let options = ConnectionOptions { login_timeout_sec: Some(LOGIN_SECONDS), ..ConnectionOptions::default() };
        let connection = environment
            .connect_with_connection_string(&terminated(address.connection_string().expose()), options)
            .map_err(|error| {
                let error = failure(error);
                let message = format!(
                    "cannot connect: {}",
                    address.scrub(error.to_string().trim_start_matches("the link broke: "))
                );
                // PostgreSQL's driver gives a refusal the state of a broken link, and passes on the server's word for it.
                let is_refusal = message.contains("FATAL") || message.contains("no password");
                if matches!(error, Error::Unreachable { .. }) && !is_refusal {
                    Error::unreachable(message)
                } else if !address.has_secret() && ["28000", "28P01", "password"].iter().any(|s| message.contains(s)) {
                    Error::NeedsPassword(message)
                } else {
                    Error::Address(message)
                }
            })?;
        let quote = connection.identifier_quote_char().map_err(failure)?;
        let profile = Profile::of(&connection.database_management_system_name().map_err(failure)?, quote);
        let session =
            Session { connection: Mutex::new(connection), calls: Calls::of(&library), state: Mutex::new(State::Idle) };
        profile.dialect.on_connect.iter().try_for_each(|sql| session.rows(sql).map(drop))?;
        if let Some(why) = profile.refusal.map(|sql| session.rows(sql)).transpose()?.iter().flatten().next() {
            return Err(Error::Address(why.text(0).to_owned()));
        }
        let kill = match profile.stop {
            Stop::Kill(sql) => session.rows(sql)?.first().map(|row| (given, row.text(0).to_owned())),
            Stop::Cancel | Stop::AtNextRows => None,
        };
        Ok(Self { session: Arc::new(session), profile, kill })
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Session) -> Result<T> + Send + 'static) -> Result<T> {
        let session = Arc::clone(&self.session);
        run_blocking(move || work(&session)).await
    }
}

#[async_trait]
impl Connection for OdbcConnection {
    fn dialect(&self) -> &'static Dialect {
        self.profile.dialect
    }

    async fn rows(&mut self, statements: &[String]) -> Result<Vec<Row>> {
        let statements = statements.to_vec();
        self.run(move |session| {
            Ok(statements.iter().map(|sql| session.rows(sql)).collect::<Result<Vec<_>>>()?.concat())
        })
        .await
    }

    fn request(&self, mut select: Select, schema: SchemaRef, _: Layout) -> Request {
        for (column, field) in select.columns.iter_mut().zip(schema.fields()) {
            *column = (self.profile.printed)(field.data_type()).of(column.clone());
        }
        Request { sql: self.dialect().print(&select), schema, layout: Layout::Rows }
    }

    fn fetch(&mut self, request: Request) -> Batches<'_> {
        let (session, profile) = (Arc::clone(&self.session), self.profile);
        blocking_batches(move |sender| {
            session.with_statement(|statement| {
                let cursor = session
                    .calls
                    .execute(statement, &request.sql)
                    .map_err(failure)?
                    .ok_or_else(|| Error::refused("the statement returned no result"))?;
                fetch::send_rows(cursor, request.schema, &profile, &sender)
            })
        })
    }

    async fn load(&mut self, load: &Load, mut batches: Batches<'_>) -> Result<()> {
        let (load, profile) = (Arc::new(load.clone()), self.profile);
        while let Some(batch) = batches.try_next().await? {
            let load = Arc::clone(&load);
            let inserted = self.run(move |session| {
                let connection = session.connection.lock();
                let mut statement =
                    session.calls.prepare(&connection, &load.insert(profile.dialect)).map_err(failure)?;
                let insert = |statement: &mut _| insert::insert(statement, &load, &batch, &profile);
                let outcome = session.watch(&connection, &mut statement, insert);
                cursor::free(statement.into_handle());
                outcome
            });
            inserted.await?;
        }
        Ok(())
    }

    /// As a subquery, and with no second statement, it can be nothing but a query.
    async fn describe(&mut self, sql: &str) -> Result<(Vec<Column>, String)> {
        let (sql, profile) = (sql.trim_end().trim_end_matches(';').to_owned(), self.profile);
        if sql.contains(';') {
            return Err(Error::refused("a query through ODBC may have no semicolon in it, not even in quotes"));
        }
        let shape = format!("SELECT * FROM ({sql}\n) q WHERE 1 = 0");
        let columns = self.run(move |session| {
            session.with_statement(|statement| match session.calls.execute(statement, &shape).map_err(failure)? {
                Some(mut cursor) => describe::columns(&mut cursor, &profile, session.calls).map_err(failure),
                None => Err(Error::refused("remote_query() needs a query that returns columns")),
            })
        });
        // A driver may append to the statement, which a comment at its end would swallow.
        let (columns, sql) = (columns.await?, sql + "\n");
        if !profile.prints_queries {
            return Ok((columns, sql));
        }
        let names = (0..columns.len()).map(|n| format!("c{n}")).collect_vec();
        let printed =
            columns.iter().zip(&names).map(|(column, name)| (profile.printed)(&column.data_type).fill(&[name]));
        let sql = format!("SELECT {} FROM ({sql}) q({})", printed.format(", "), names.join(", "));
        Ok((columns, sql))
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<TableEntry>> {
        let schema = schema.to_owned();
        let rows = self.run(move |session| {
            // Its name is cut short if the driver does not tell the length beforehand.
            let catalog = session.connection.lock().current_catalog().ok().filter(|name| !name.contains('\0'));
            let catalog = catalog.unwrap_or_default();
            session.with_statement(|statement| {
                text_rows(statement.tables_cursor(&catalog, &schema, "%", "TABLE,VIEW").map_err(failure)?)
            })
        });
        let entry = |row: &Row| TableEntry {
            schema: Some(row.text(1).to_owned()).filter(|schema| !schema.is_empty()),
            name: row.text(2).to_owned(),
        };
        Ok(rows.await?.iter().map(entry).collect())
    }

    async fn primary_key(&mut self, table: &TableEntry) -> Result<Vec<String>> {
        let table = table.clone();
        let rows = self.run(move |session| {
            session.with_statement(|statement| {
                statement
                    .primary_keys_cursor(None, table.schema.as_deref(), &table.name)
                    .map_or(Ok(Vec::new()), text_rows)
            })
        });
        Ok(rows.await?.iter().map(|row| row.text(3).to_owned()).collect())
    }

    async fn hold_commits(&mut self, hold: bool) -> Result<()> {
        self.run(move |session| {
            let connection = session.connection.lock();
            if hold { Ok(()) } else { connection.rollback() }
                .and_then(|()| connection.set_autocommit(!hold))
                .map_err(failure)
        })
        .await
    }

    fn buffers_results(&self) -> bool {
        self.profile.buffers_results
    }

    fn abort(self: Box<Self>) -> BoxFuture<'static, ()> {
        let stop = move || {
            let mut killer = None;
            for _ in 0..CANCEL_ATTEMPTS {
                match &mut *self.session.state.lock() {
                    State::Running(_) if let Some((address, kill)) = &self.kill => {
                        let killer = match &mut killer {
                            Some(killer) => killer,
                            None => killer.insert(Self::open(address.clone())?),
                        };
                        killer.session.rows(kill)?;
                    }
                    State::Running(_) if matches!(self.profile.stop, Stop::AtNextRows) => {}
                    // SAFETY: the handle stays valid while the state is locked, and ODBC allows this call from another thread.
                    State::Running(handle) => {
                        _ = unsafe { sys::SQLCancel(sys::HStmt(std::ptr::with_exposed_provenance_mut(*handle))) }
                    }
                    state => {
                        *state = State::Aborted;
                        break;
                    }
                }
                self.session.connection.try_lock_for(CANCEL_INTERVAL);
            }
            Ok(())
        };
        Box::pin(async { drop(run_blocking(stop).await) })
    }
}
