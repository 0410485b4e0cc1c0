//! What a connector implements.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use crate::query::Select;
use crate::{Column, Dialect, Error, Load, Result, Secret, TableEntry};

/// The rows of one statement. A stream that ends without an error has delivered all of them.
pub type Batches<'a> = BoxStream<'a, Result<RecordBatch>>;

/// A row of a small result, with every value as text.
#[derive(Debug, Clone)]
pub struct Row(pub Vec<Option<String>>);

impl Row {
    /// The value at a position, with NULL as empty text.
    pub fn text(&self, position: usize) -> &str {
        self.0.get(position).and_then(Option::as_deref).unwrap_or_default()
    }

    pub fn number<T: std::str::FromStr>(&self, position: usize) -> Option<T> {
        self.text(position).parse().ok()
    }

    pub fn flag(&self, position: usize) -> bool {
        matches!(self.text(position), "t" | "1")
    }
}

/// A statement whose rows are wanted in Arrow form.
#[derive(Debug, Clone)]
pub struct Request {
    pub sql: String,
    /// The result's columns. With none, only the rows are counted.
    pub schema: SchemaRef,
    pub layout: Layout,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Rows,
    /// So few rows are expected that a round trip costs more than they do.
    Few,
    /// Column by column, which is worth it for many rows and possible for a bounded number.
    Packed,
    /// The user wrote the SQL.
    Verbatim,
}

/// A database that can be connected to.
#[async_trait]
pub trait Connector: Debug + Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// The same database under this password, for one whose `connect` can fail with [`Error::NeedsPassword`].
    fn with_password(&self, _password: Secret) -> Option<Arc<dyn Connector>> {
        None
    }

    /// An address that `ATTACH` takes for this database from any folder, with no literal password in it.
    /// A source that has none is forgotten when the program ends.
    fn stored_address(&self) -> Option<String> {
        None
    }

    /// Whether the database is on this machine, where moving a row costs only processor time.
    fn is_nearby(&self) -> bool {
        false
    }
}

/// One session at a source. It runs one statement at a time.
///
/// Any of these futures may be dropped half way. The connection is then aborted and never used again.
#[async_trait]
pub trait Connection: std::any::Any + Send {
    fn dialect(&self) -> &'static Dialect;

    /// Runs statements in order and returns all their rows.
    async fn rows(&mut self, statements: &[String]) -> Result<Vec<Row>>;

    /// Prints a query for [`fetch`](Self::fetch). The layout is a wish.
    fn request(&self, select: Select, schema: SchemaRef, _layout: Layout) -> Request {
        Request { sql: self.dialect().print(&select), schema, layout: Layout::Rows }
    }

    fn fetch(&mut self, request: Request) -> Batches<'_>;

    /// The statement that [`load`](Self::load) runs.
    fn load_statement(&self, load: &Load) -> String {
        load.insert(self.dialect())
    }

    /// Inserts rows in bulk, inside the open transaction.
    async fn load(&mut self, _load: &Load, _batches: Batches<'_>) -> Result<()> {
        Err(Error::refused("it cannot be written to"))
    }

    /// The columns that the user's own SQL would return, and the statement that fetches them.
    async fn describe(&mut self, sql: &str) -> Result<(Vec<Column>, String)>;

    /// The driver's list of the tables in schemas that match a LIKE pattern, for a dialect that cannot query its catalog.
    async fn tables(&mut self, _schema: &str) -> Result<Vec<TableEntry>> {
        Err(Error::refused("it cannot list its tables"))
    }

    /// The columns of a table's primary key, by the driver's catalog.
    async fn primary_key(&mut self, _table: &TableEntry) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Stops a driver that commits by itself from doing so, or rolls back and lets it again.
    async fn hold_commits(&mut self, _hold: bool) -> Result<()> {
        Ok(())
    }

    /// Whether the driver keeps a whole result in memory, so that large ones are read in pages.
    fn buffers_results(&self) -> bool {
        false
    }

    /// Whether the connection is known to be dead. It must not block.
    fn is_closed(&self) -> bool {
        false
    }

    /// Stops the running statement, if any, and closes the connection.
    fn abort(self: Box<Self>) -> BoxFuture<'static, ()>;
}
