//! The simple and the extended protocol, as calls on a session.

use std::sync::Arc;

use datafusion::scalar::ScalarValue;
use farjoin_connector::Name;
use farjoin_connector::values::storable;
use farjoin_postgres::types::{self, Type};
use futures::{SinkExt, StreamExt};
use itertools::Itertools;
use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::command::{Command, Prepared};
use super::connection::Connection;
use super::copy;
use super::cursor::Cursor;
use super::values::{self, Column, Formats};
use super::wire::{Fault, Outcome};
use crate::catalog::system::{batch, texts};
use crate::session::plan_rows;
use crate::session::with_stack_for;
use crate::statement::{ClientCommand, Options, Step};
use crate::{Error, Rows, Script, TransactionState};

/// For each connection.
const MAX_PREPARED: usize = 4096;
const MAX_PREPARED_BYTES: usize = 64 << 20;
const MAX_PORTALS: usize = 64;

/// A statement with its values, and its rows once it has started.
pub(super) struct Portal {
    statement: Arc<Prepared>,
    values: Vec<ScalarValue>,
    formats: Formats,
    cursor: Option<Cursor>,
    /// Whether it outlasts its transaction.
    pub held: bool,
}

impl Portal {
    fn new(statement: Arc<Prepared>, values: Vec<ScalarValue>, formats: Formats) -> Self {
        Self { statement, values, formats, cursor: None, held: false }
    }
}

fn no_portal(name: &str) -> Fault {
    Fault::Refused("34000", format!("there is no cursor \"{name}\""))
}

fn no_statement(name: &str) -> Fault {
    Fault::Refused("26000", format!("there is no prepared statement \"{name}\""))
}

impl Connection {
    /// `running` is left at the statement that failed.
    pub async fn simple<'a>(&mut self, script: &'a str, running: &mut &'a str) -> Outcome {
        let statements = Script::new(script).collect_vec();
        let is_alone = statements.len() == 1;
        if statements.is_empty() {
            return self.outbox.send(EmptyQueryResponse::new());
        }
        for sql in statements {
            *running = sql;
            let mut portal = Portal::new(Prepared::new(sql, &[], &self.session).await?, Vec::new(), Formats::default());
            if let Command::Client(ClientCommand::Fetch { name, .. }) = &portal.statement.command {
                portal.formats = self.portals.get(name).ok_or_else(|| no_portal(name))?.formats.clone();
            }
            self.enter(&portal.statement.command, is_alone).await?;
            if let Some(columns) = self.columns(&mut portal).await? {
                self.outbox.send(portal.formats.describe(&columns))?;
            }
            self.execute(&mut portal, usize::MAX).await?;
        }
        Ok(())
    }

    /// A portal is taken out while it runs, so that one that fails or is cancelled is gone.
    pub async fn extended(&mut self, request: Request) -> Outcome {
        match request {
            Request::Parse(parse) => self.parse(parse).await,
            Request::Bind(bind) => self.bind(bind),
            Request::Describe(of) if of.target_type == b'S' => {
                let name = of.name.unwrap_or_default();
                self.describe(&Arc::clone(self.statements.get(&name).ok_or_else(|| no_statement(&name))?)).await
            }
            Request::Describe(of) => {
                let (name, mut portal) = self.take_portal(of.name)?;
                match self.columns(&mut portal).await? {
                    Some(columns) => self.outbox.send(portal.formats.describe(&columns))?,
                    None => self.outbox.send(NoData::new())?,
                }
                self.keep_portal(name, portal)
            }
            Request::Execute(execute) => {
                let (name, mut portal) = self.take_portal(execute.name)?;
                let most = usize::try_from(execute.max_rows).ok().filter(|most| *most > 0);
                self.enter(&portal.statement.command, false).await?;
                self.execute(&mut portal, most.unwrap_or(usize::MAX)).await?;
                if portal.cursor.is_some() { self.keep_portal(name, portal) } else { Ok(()) }
            }
            Request::Close(close) => {
                let name = close.name.unwrap_or_default();
                if close.target_type == b'S' {
                    drop(self.statements.remove(&name))
                } else {
                    drop(self.portals.remove(&name))
                }
                self.outbox.send(CloseComplete::new())
            }
            _ => Err(Fault::protocol("a message is out of place")),
        }
    }

    /// The changes up to the end of a message or a Sync are one transaction, unless the client makes its own.
    async fn enter(&mut self, command: &Command, is_alone: bool) -> Outcome {
        match command {
            Command::LocalChange | Command::Client(ClientCommand::CopyIn { .. })
                if !is_alone && self.session.transaction_state() == TransactionState::None =>
            {
                self.session.step(Step::Begin { read_only: None }).await?;
                self.is_implicit = true;
            }
            Command::OtherChange | Command::Client(ClientCommand::Discard) => self.end_implicit().await?,
            Command::Step(Step::Begin { .. } | Step::Commit | Step::Rollback) => self.is_implicit = false,
            _ => {}
        }
        Ok(())
    }

    pub async fn end_implicit(&mut self) -> Outcome {
        if std::mem::take(&mut self.is_implicit) {
            let has_failed = self.session.transaction_state() == TransactionState::Failed;
            self.session.step(if has_failed { Step::Rollback } else { Step::Commit }).await?;
        }
        Ok(())
    }

    fn take_portal(&mut self, name: Option<String>) -> Outcome<(String, Portal)> {
        let name = name.unwrap_or_default();
        self.portals.remove_entry(&name).ok_or_else(|| no_portal(&name))
    }

    fn keep_portal(&mut self, name: String, portal: Portal) -> Outcome {
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(Fault::Refused("42P03", format!("cursor \"{name}\" already exists")));
        } else if !name.is_empty() && self.portals.len() >= MAX_PORTALS {
            return Err(Fault::Refused("54000", format!("a connection may have {MAX_PORTALS} cursors open")));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    async fn parse(&mut self, parse: Parse) -> Outcome {
        let name = parse.name.unwrap_or_default();
        let bytes = || self.statements.iter().map(|(name, known)| name.len() + known.sql.len()).sum::<usize>();
        if !name.is_empty() && self.statements.contains_key(&name) {
            return Err(Fault::Refused("42P05", format!("prepared statement \"{name}\" already exists")));
        } else if !name.is_empty() && (self.statements.len() >= MAX_PREPARED || bytes() > MAX_PREPARED_BYTES) {
            let limit = format!(
                "a connection may have {MAX_PREPARED} prepared statements, of {} MB in all",
                MAX_PREPARED_BYTES >> 20
            );
            return Err(Fault::Refused("54000", limit));
        }
        self.statements.remove(&name);
        let several = |_| Error::Syntax("a prepared statement must be a single one".to_owned());
        let sql = Script::new(&parse.query).at_most_one().map_err(several)?.unwrap_or_default();
        self.statements.insert(name, Prepared::new(sql, &parse.type_oids, &self.session).await?);
        self.outbox.send(ParseComplete::new())
    }

    fn bind(&mut self, bind: Bind) -> Outcome {
        let name = bind.statement_name.unwrap_or_default();
        let statement = Arc::clone(self.statements.get(&name).ok_or_else(|| no_statement(&name))?);
        let (given, wanted) = (bind.parameters.len(), statement.declared.len());
        if given != wanted {
            return Err(Fault::Refused(
                "08P01",
                format!("{given} values are bound to a statement with {wanted} parameters"),
            ));
        }
        let (formats, zone) = (Formats(bind.parameter_format_codes), self.session.settings().time_zone);
        let kind = |n: usize| statement.described.get().map(|(kinds, _)| &kinds[n]).or(statement.declared[n].as_ref());
        let values = bind
            .parameters
            .iter()
            .enumerate()
            .map(|(n, bytes)| values::parameter(n + 1, bytes.as_deref(), kind(n), formats.of(n), &zone));
        let portal =
            Portal::new(Arc::clone(&statement), values.try_collect()?, Formats(bind.result_column_format_codes));
        self.keep_portal(bind.portal_name.unwrap_or_default(), portal)?;
        self.outbox.send(BindComplete::new())
    }

    async fn describe(&mut self, statement: &Arc<Prepared>) -> Outcome {
        if statement.described.get().is_none() {
            let mut known = statement
                .declared
                .iter()
                .map(|kind| {
                    kind.as_ref().map(|kind| types::data_type(kind, -1).unwrap_or(arrow::datatypes::DataType::Utf8))
                })
                .collect_vec();
            let sql = match &statement.command {
                Command::Client(ClientCommand::Declare { sql, .. }) => Some(sql),
                Command::Query => Some(&statement.sql),
                Command::Explain
                | Command::Listing
                | Command::LocalChange
                | Command::OtherChange
                | Command::CopyOut(_) => Some(&statement.sql).filter(|_| known.contains(&None)),
                _ => None,
            };
            let mut schema = None;
            if let Some(sql) = sql {
                schema = with_stack_for(sql.len(), self.session.shape(sql, &mut known)).await?;
            }
            let columns = match (&statement.command, schema) {
                (Command::Query, Some(schema)) => Column::all(&schema),
                (Command::Explain, _) => Column::all(&plan_rows(&[])?.schema()),
                _ => {
                    let mut trial =
                        Portal::new(Arc::clone(statement), vec![ScalarValue::Null; known.len()], Formats::default());
                    self.columns(&mut trial).await?.unwrap_or_default()
                }
            };
            let inferred = known.iter().map(|known| {
                known.as_ref().and_then(|known| types::type_of(&storable(known))).map_or(Type::TEXT, |(kind, _)| kind)
            });
            let kinds = statement
                .declared
                .iter()
                .zip(inferred)
                .map(|(declared, inferred)| declared.clone().unwrap_or(inferred));
            statement.described.get_or_init(|| (kinds.collect(), columns));
        }
        let (kinds, columns) = statement.described.get().cloned().unwrap_or_default();
        self.outbox.send(ParameterDescription::new(kinds.iter().map(Type::oid).collect()))?;
        if columns.is_empty() {
            self.outbox.send(NoData::new())
        } else {
            self.outbox.send(Formats::default().describe(&columns))
        }
    }

    async fn start(&mut self, statement: &Prepared, values: &[ScalarValue]) -> Outcome<Rows> {
        let session = &self.session;
        match &statement.command {
            Command::Catalog(query) => {
                session.attempt(true)?.succeeded();
                let (rows, notes) = query.run(session, self.parameters.all(session), values).await?;
                notes.iter().try_for_each(|note| self.outbox.notice(note))?;
                Ok(rows.named("SELECT"))
            }
            Command::Show(name) => {
                let found = self
                    .parameters
                    .all(session)
                    .into_iter()
                    .filter(|(known, ..)| known.eq_ignore_ascii_case(name))
                    .collect_vec();
                Ok(Rows::of(batch([(name.as_str(), texts(&found, |found| found.1.clone()))])?).named("SHOW"))
            }
            _ => {
                let query = values.iter().cloned().fold(session.query(&statement.sql), crate::Query::bind);
                let rows = query.stream().await?;
                session.progress().notes.iter().try_for_each(|note| self.outbox.notice(note))?;
                Ok(rows)
            }
        }
    }

    /// Starts a portal that returns rows.
    async fn columns(&mut self, portal: &mut Portal) -> Outcome<Option<Vec<Column>>> {
        if portal.cursor.is_none() && portal.statement.command.returns_rows() {
            let cursor = Cursor::new(self.start(&portal.statement, &portal.values).await?);
            let kinds = |columns: &[Column]| columns.iter().map(|column| column.kind.oid()).collect_vec();
            if portal.statement.described.get().is_some_and(|(_, told)| kinds(told) != kinds(&cursor.columns)) {
                return Err(Fault::Refused("0A000", "cached plan must not change result type".to_owned()));
            }
            portal.cursor = Some(cursor);
        }
        let cursor = match &portal.statement.command {
            Command::Client(ClientCommand::Fetch { name, .. }) => {
                &self.portals.get(name).ok_or_else(|| no_portal(name))?.cursor
            }
            _ => &portal.cursor,
        };
        Ok(cursor.as_ref().map(|cursor| cursor.columns.clone()))
    }

    async fn execute(&mut self, portal: &mut Portal, most: usize) -> Outcome {
        self.columns(portal).await?;
        let tag = match (&portal.statement.command, &mut portal.cursor) {
            (_, Some(cursor)) => {
                match (cursor.send(most, &portal.formats, &mut self.outbox).await?, cursor.rows.command()) {
                    (sent, _) if sent == most => return self.outbox.send(PortalSuspended::new()),
                    (sent, "SELECT") => format!("SELECT {sent}"),
                    (_, other) => other.to_owned(),
                }
            }
            (Command::Empty, _) => return self.outbox.send(EmptyQueryResponse::new()),
            // An error here would hide the one that failed the transaction.
            (Command::Step(Step::Commit), _) if self.session.transaction_state() == TransactionState::Failed => {
                self.session.step(Step::Rollback).await.map(|()| "ROLLBACK".to_owned())?
            }
            (Command::Set(name, value), _) => self.parameters.set(name, value.as_deref()).map(|()| "SET".to_owned())?,
            (Command::CopyOut(style), _) => {
                let cursor = Cursor::new(self.start(&portal.statement, &portal.values).await?);
                format!("COPY {}", style.send(cursor, &mut self.outbox).await?)
            }
            (Command::Client(command), _) => {
                self.session.attempt(true)?.succeeded();
                let count = self.client_command(command, &portal.values, &portal.formats).await?;
                count.map_or(command.name().to_owned(), |count| format!("{} {count}", command.name()))
            }
            _ => {
                let rows = self.start(&portal.statement, &portal.values).await?;
                match (rows.command(), rows.rows_changed()) {
                    ("INSERT", Some(count)) => format!("INSERT 0 {count}"),
                    (command @ ("UPDATE" | "DELETE" | "COPY"), Some(count)) => format!("{command} {count}"),
                    ("CREATE TABLE" | "CREATE MATERIALIZED VIEW", Some(count)) => format!("SELECT {count}"),
                    (command, _) => command.to_owned(),
                }
            }
        };
        self.outbox.send(CommandComplete::new(tag))
    }

    /// Returns the number of rows, for one that moves any.
    async fn client_command(
        &mut self,
        command: &ClientCommand,
        values: &[ScalarValue],
        formats: &Formats,
    ) -> Outcome<Option<usize>> {
        match command {
            ClientCommand::CopyIn { path, columns, options } => {
                return self.copy_in(path, columns, options).await.map(Some);
            }
            ClientCommand::Declare { name, binary, held, sql } => {
                let statement = Prepared::new(sql, &[], &self.session).await?;
                let mut declared =
                    Portal { held: *held, ..Portal::new(statement, values.to_vec(), Formats(vec![(*binary).into()])) };
                self.columns(&mut declared).await?;
                self.keep_portal(name.clone(), declared)?;
            }
            ClientCommand::Fetch { name, rows } => {
                let (name, mut declared) = self.take_portal(Some(name.clone()))?;
                let sent = declared
                    .cursor
                    .as_mut()
                    .ok_or_else(|| no_portal(&name))?
                    .send(*rows, formats, &mut self.outbox)
                    .await?;
                return self.keep_portal(name, declared).map(|()| Some(sent));
            }
            ClientCommand::Close(Some(name)) => drop(self.take_portal(Some(name.clone()))?),
            ClientCommand::Close(None) => self.portals.clear(),
            ClientCommand::Deallocate(Some(name)) => {
                drop(self.statements.remove(name).ok_or_else(|| no_statement(name))?)
            }
            ClientCommand::Deallocate(None) => self.statements.clear(),
            ClientCommand::Discard => {
                self.session.outside_transaction("DISCARD ALL")?;
                (self.portals, self.statements) = Default::default();
                self.session = Arc::new(self.session.renewed());
            }
        }
        Ok(None)
    }

    async fn copy_in(&mut self, path: &[Name], named: &[Name], options: &Options) -> Outcome<usize> {
        let (style, columns) = (copy::Style::new(options)?, self.session.copied_columns(path, named)?);
        self.outbox.send(style.invitation(columns.fields().len()))?;
        self.outbox.flush().await?;
        let (mut data, received) = futures::channel::mpsc::channel(4);
        let rows = style.rows(received.boxed(), &columns, self.session.settings().time_zone)?;
        // The data ends only at CopyDone. Any other way out drops the load before it can see an end.
        let feed = async {
            loop {
                match self.requests.recv().await.ok_or(Fault::Gone)?? {
                    Request::CopyData(message) => drop(data.send(Ok(message.data)).await),
                    Request::CopyDone(_) => break,
                    Request::CopyFail(why) => {
                        return Err(Fault::Refused("57014", format!("COPY from stdin failed: {}", why.message)));
                    }
                    Request::Flush(_) | Request::Sync(_) => {}
                    _ => return Err(Fault::protocol("a message is out of place in a COPY")),
                }
            }
            data.close_channel();
            Ok(())
        };
        let load = async { Ok(self.session.copy_in(path, named, rows).await?) };
        tokio::try_join!(feed, load).map(|((), count)| count)
    }
}
