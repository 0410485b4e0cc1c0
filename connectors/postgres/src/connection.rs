//! One session at a PostgreSQL server.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use farjoin_connector::dialect::farjoin::FARJOIN;
use farjoin_connector::dialect::postgres::{BINARY, cast, describe_types};
use farjoin_connector::query::{Expr, Relation, Select};
use farjoin_connector::{
    Batches, Column, Compares, Connection, Dialect, Domain, Error, Layout, Load, Request, Result, Row,
};
use futures::future::BoxFuture;
use futures::{SinkExt, StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::encode::Encoding;
use crate::socket::Endpoint;
use crate::types::{self, Type};
use crate::{copy, packed};

/// How long an abort waits to hear that the statement has stopped.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
/// A request to cancel is lost if it overtakes its statement, so it is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct PostgresConnection {
    client: Client,
    driver: JoinHandle<Result<(), tokio_postgres::Error>>,
    pub endpoint: Endpoint,
    is_farjoin: bool,
}

impl PostgresConnection {
    pub fn new(
        client: Client,
        driver: JoinHandle<Result<(), tokio_postgres::Error>>,
        endpoint: Endpoint,
        is_farjoin: bool,
    ) -> Self {
        Self { client, driver, endpoint, is_farjoin }
    }

    /// farjoin sends each column in the type that it describes, and what has no other as JSON.
    async fn describe_at_farjoin(&self, sql: &str) -> Result<(Vec<Column>, String)> {
        let column = |column: &tokio_postgres::Column| {
            let data_type = types::data_type(column.type_(), column.type_modifier()).unwrap_or(DataType::Utf8);
            let is_plain = !data_type.is_nested() && ![Type::JSON, Type::INTERVAL].contains(column.type_());
            let plain = Column::new(data_type, if is_plain { Compares::IDENTICALLY } else { Compares::LOCALLY_ONLY });
            Column { family: Some(String::new()), ..plain.named(column.name(), column.type_().name()) }
        };
        let statement = self.client.prepare(sql).await.map_err(failure)?;
        Ok((statement.columns().iter().map(column).collect(), copy_statement(&format!("{sql}\n"))))
    }
}

fn copy_statement(query: &str) -> String {
    format!("COPY ({query}) TO STDOUT (FORMAT binary)")
}

/// Has a plain scan send uuids as their bytes, which spares the server printing them. Returns the columns, with those marked.
fn with_bare_uuids(select: &mut Select, schema: &SchemaRef) -> SchemaRef {
    let (Relation::Table(table, alias), [], []) = (&select.from, &select.group_by[..], &select.order_by[..]) else {
        return Arc::clone(schema);
    };
    let mut fields = schema.fields().to_vec();
    for uuids in table.columns.iter().filter(|column| column.compares.domain == Domain::Uuid) {
        let bare = Expr::Column(*alias, uuids.name.clone());
        let is_it = |column: &Expr| matches!(column, Expr::Form(form, parts) if *form == uuids.read && matches!(&parts[..], [Expr::Column(_, name)] if *name == uuids.name));
        for (column, field) in select.columns.iter_mut().zip(&mut fields).filter(|(column, _)| is_it(column)) {
            *column = bare.clone();
            *field = Arc::new(field.as_ref().clone().with_metadata([(copy::AS_UUID.to_owned(), String::new())].into()));
        }
    }
    Arc::new(Schema::new(fields))
}

#[async_trait]
impl Connection for PostgresConnection {
    fn dialect(&self) -> &'static Dialect {
        if self.is_farjoin { &FARJOIN } else { &BINARY }
    }

    async fn rows(&mut self, statements: &[String]) -> Result<Vec<Row>> {
        let messages = self.client.simple_query(&statements.join("; ")).await.map_err(failure)?;
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(Row((0..row.len()).map(|n| row.get(n).map(str::to_owned)).collect())),
            _ => None,
        };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    fn request(&self, mut select: Select, schema: SchemaRef, layout: Layout) -> Request {
        // Binary COPY names no types. Those of plain columns were checked when the transaction began.
        let is_table = matches!(select.from, Relation::Table(..));
        for (column, field) in select.columns.iter_mut().zip(schema.fields()) {
            if let (false, Some(cast)) = (is_table && matches!(column, Expr::Column(..)), cast(field.data_type()))
                && !matches!(column, Expr::Form(form, _) if *form == cast)
            {
                *column = cast.of(column.clone());
            }
        }
        // On meeting a type that is not built in, the driver would wait for a query that is behind this one.
        if layout == Layout::Few
            && !self.is_farjoin
            && schema.fields().iter().all(|field| cast(field.data_type()).is_some())
        {
            return Request { sql: self.dialect().print(&select), schema, layout };
        }
        let packed =
            (layout == Layout::Packed && !self.is_farjoin).then(|| packed::columns(&select.columns, &schema)).flatten();
        let layout = if packed.is_some() { Layout::Packed } else { Layout::Rows };
        let schema = if packed.is_some() { schema } else { with_bare_uuids(&mut select, &schema) };
        select.columns = packed.unwrap_or(select.columns);
        Request { sql: copy_statement(&self.dialect().print(&select)), schema, layout }
    }

    fn fetch(&mut self, request: Request) -> Batches<'_> {
        let batches = async move {
            if request.layout == Layout::Few {
                // The driver takes two round trips over a COPY, as it prepares it first.
                let rows = self.client.query_typed_raw(&request.sql, [] as [(i32, Type); 0]).await.map_err(failure)?;
                let rows = rows.map(|row| row.and_then(|row| copy::row(&row)).map_err(failure));
                return copy::batches(Box::pin(copy::framed(rows)), request.schema, Layout::Rows);
            }
            let messages = Box::pin(self.client.copy_out(&request.sql).await.map_err(failure)?);
            copy::batches(messages.map(|message| message.map_err(failure)), request.schema, request.layout)
        };
        batches.try_flatten_stream().boxed()
    }

    fn load_statement(&self, load: &Load) -> String {
        Encoding::of(load).statement(&load.target(&BINARY))
    }

    async fn load(&mut self, load: &Load, mut batches: Batches<'_>) -> Result<()> {
        let encoding = Encoding::of(load);
        let mut sink = Box::pin(self.client.copy_in(&self.load_statement(load)).await.map_err(failure)?);
        sink.feed(Bytes::from(encoding.header())).await.map_err(failure)?;
        while let Some(batch) = batches.try_next().await? {
            sink.feed(encoding.rows(&batch)?.into()).await.map_err(failure)?;
        }
        sink.feed(encoding.trailer().into()).await.map_err(failure)?;
        sink.close().await.map_err(failure)
    }

    async fn describe(&mut self, sql: &str) -> Result<(Vec<Column>, String)> {
        let sql = sql.trim_end().trim_end_matches(';');
        if self.is_farjoin {
            return self.describe_at_farjoin(sql).await;
        }
        // A pooler keeps a prepared statement on one server connection only inside a transaction.
        self.rows(&["BEGIN READ ONLY".to_owned()]).await?;
        let prepared = self.client.prepare(sql).await.map_err(failure).map(|statement| {
            statement
                .columns()
                .iter()
                .map(|c| (c.name().to_owned(), (c.type_().oid(), c.type_modifier())))
                .collect_vec()
        });
        self.rows(&["ROLLBACK".to_owned()]).await?;
        let (names, types): (Vec<_>, Vec<_>) = prepared?.into_iter().unzip();
        if names.is_empty() {
            return Err(Error::refused("remote_query() needs a query that returns columns"));
        }
        let (query, read) = describe_types(&types);
        let columns = self.rows(&[query]).await?.iter().zip(&names).map(|(row, name)| read(row, name)).collect_vec();
        let aliases = (0..columns.len()).map(|n| format!("c{n}")).collect_vec();
        let typed = columns.iter().zip(&aliases).map(|(column, alias)| {
            let read = column.read.fill(&[alias]);
            cast(&column.data_type).map_or(read.clone(), |cast| cast.fill(&[&read]))
        });
        let fetch = format!("SELECT {} FROM ({sql}\n) q({})", typed.format(", "), aliases.join(", "));
        Ok((columns, copy_statement(&fetch)))
    }

    fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Closing alone would leave a statement running until it next writes. The connection stays
    /// open meanwhile, because a pooler forwards a request to cancel only for a client that it has.
    /// Nor is a request ever left half way, on which PgBouncer 1.18 exits.
    fn abort(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (token, mut stopped) = (self.client.cancel_token(), std::pin::pin!(self.client.check_connection()));
            let cancel = async {
                while self.endpoint.cancel(&token).await.is_ok()
                    && timeout(CANCEL_INTERVAL, &mut stopped).await.is_err()
                {}
            };
            let _ = timeout(CANCEL_PATIENCE, cancel).await;
            self.driver.abort();
        })
    }
}

pub(crate) fn with_causes(error: &tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => [Some(error.message()), error.detail(), error.hint()].into_iter().flatten().join("; "),
        None => error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
    }
}

pub(crate) fn failure(error: tokio_postgres::Error) -> Error {
    refusal(with_causes(&error), error.code().map(|code| code.code().to_owned()), Some(error))
}

pub(crate) fn refusal(message: String, sqlstate: Option<String>, cause: Option<tokio_postgres::Error>) -> Error {
    // Connection faults, a server that stops or is full, and a standby's conflict with recovery.
    let passes = |code: &String| ["08", "57P", "53300", "40001"].iter().any(|class| code.starts_with(class));
    match sqlstate.filter(|code| !passes(code)) {
        None => Error::Unreachable { message: format!("the link broke: {message}"), cause: cause.map(Into::into) },
        sqlstate => Error::Refused { message, sqlstate },
    }
}
