//! A connector of your own. Its database speaks SQLite's SQL, so it need only move statements and rows.
//!
//! One for another kind of database would also bring a `Dialect`.

use std::sync::Arc;

use async_trait::async_trait;
use farjoin::connector::dialect::sqlite::SQLITE;
use farjoin::connector::{
    BatchBuilder, Batches, Cell, Column, Connection, Connector, Dialect, Error, Request, Result, Row,
};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use rusqlite::types::Value;

/// Every connection has its own table of squares.
#[derive(Debug)]
struct Squares;

struct Open(rusqlite::Connection);

fn refused(error: rusqlite::Error) -> Error {
    Error::refused(error.to_string())
}

#[async_trait]
impl Connector for Squares {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let open = Open(rusqlite::Connection::open_in_memory().map_err(refused)?);
        open.run("CREATE TABLE squares (n integer PRIMARY KEY, square integer)")?;
        open.run(
            "WITH s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s LIMIT 50000) INSERT INTO squares SELECT n, n * n FROM s",
        )?;
        Ok(Box::new(open))
    }
}

impl Open {
    fn run(&self, sql: &str) -> Result<Vec<Row>> {
        let mut statement = self.0.prepare(sql).map_err(refused)?;
        let width = statement.column_count();
        let text = |value| match value {
            Value::Integer(number) => Some(number.to_string()),
            Value::Text(text) => Some(text),
            _ => None,
        };
        let rows =
            statement.query_map([], |row| (0..width).map(|n| row.get(n).map(text)).collect::<Result<_, _>>().map(Row));
        rows.and_then(Iterator::collect).map_err(refused)
    }
}

#[async_trait]
impl Connection for Open {
    fn dialect(&self) -> &'static Dialect {
        &SQLITE
    }

    async fn rows(&mut self, statements: &[String]) -> Result<Vec<Row>> {
        Ok(statements.iter().map(|sql| self.run(sql)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn fetch(&mut self, request: Request) -> Batches<'_> {
        let read = || {
            let (mut builder, mut batches) = (BatchBuilder::new(Arc::clone(&request.schema)), Vec::new());
            for Row(values) in self.run(&request.sql)? {
                for (n, value) in values.iter().enumerate().take(request.schema.fields().len()) {
                    builder.push(n, value.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes())))?;
                }
                batches.extend(builder.end_rows(1)?);
            }
            Ok::<_, Error>(stream::iter(batches.into_iter().chain(builder.flush()?).map(Ok)))
        };
        stream::iter([read()]).try_flatten().boxed()
    }

    async fn describe(&mut self, _sql: &str) -> Result<(Vec<Column>, String)> {
        Err(Error::refused("it takes no remote_query()"))
    }

    fn abort(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = farjoin::Database::in_memory()?.session();
    session.attach("math", Arc::new(Squares)).await?;
    let batches =
        session.query("SELECT sum(square) FROM (VALUES (3), (4)) v(n) JOIN math.squares USING (n)").collect().await?;
    let sum = farjoin::ValueText::new(batches[0].column(0))?.get(0)?;
    let sent = session
        .remote_statements()
        .into_iter()
        .rfind(|sent| sent.purpose == farjoin::Purpose::Scan)
        .ok_or("nothing was sent")?;
    println!("{sum:?}\n{}", sent.sql);
    assert_eq!((sum.as_deref(), sent.rows), (Some("25"), 2));
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
