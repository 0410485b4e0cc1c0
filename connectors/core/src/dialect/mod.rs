//! What differs between databases: mostly data for the one printer and the one allow-list, and a
//! [`Catalog`] for the statements that describe tables.

mod driver_catalog;
pub mod farjoin;
pub mod mysql;
pub mod postgres;
pub mod sqlite;
pub mod vendors;
mod writing;

use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;

pub use writing::{Definitions, Writing};

use crate::query::{Expr, Form, Select};
use crate::{Link, Result, Row, Table, TableEntry, TableName};

pub struct Dialect {
    pub name: &'static str,
    pub quotes: (char, char),
    pub literals: Literals,
    pub limit: Limit,
    /// Whether ORDER BY takes NULLS FIRST and NULLS LAST.
    pub nulls_clause: bool,
    /// Whether the source turns empty text into NULL.
    pub empty_is_null: bool,
    pub max_in_list: usize,
    pub max_statement_bytes: usize,
    pub staging: Staging,
    /// Statements that pin a new connection's time zone and formats.
    pub on_connect: &'static [&'static str],
    pub functions: Functions,
    pub writing: Writing,
    pub catalog: &'static dyn Catalog,
}

impl std::fmt::Debug for Dialect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// How constants are written. Each form wraps the value in plain digits or ISO notation.
pub struct Literals {
    pub escapes: Escapes,
    pub text_prefix: &'static str,
    /// False, then true.
    pub booleans: [&'static str; 2],
    pub small_integer: Form,
    pub float: Form,
    pub binary: Form,
    pub date: Form,
    pub time: Form,
    pub timestamp: Form,
    /// A timestamp with a time zone, given in UTC.
    pub instant: Form,
    /// Whether floats, dates and timestamps can be infinite.
    pub infinities: bool,
}

/// How text with backslashes or control characters is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Escapes {
    /// Such text is not sent.
    None,
    /// A backslash is plain text. Control characters are not sent: SQL Server drops a line end after a backslash.
    Needless,
    /// Everything but the quote is plain text.
    Standard,
    /// In an `E'…'` string, which no server setting reads differently.
    Postgres,
    Backslash,
    /// As its UTF-8 bytes in hexadecimal.
    Hex(Form),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Clause,
    FetchFirst,
    Top,
    /// The source is never asked to stop early.
    Unknown,
}

/// How a set of keys too large for an IN list reaches the source.
pub enum Staging {
    None,
    Array,
    Table(KeyTable),
}

/// The statements on a session-private table `{0}` with the one column `c0`.
pub struct KeyTable {
    pub name: Form,
    /// Makes the table in the shape of the query `{1}`.
    pub create: Form,
    pub insert: Form,
    pub row: Form,
    pub between_rows: &'static str,
    pub drop: Form,
}

/// The operations whose result at the source is known to equal ours. What is absent stays local.
pub struct Functions {
    /// Whether joins, grouping and ordering may be sent, for columns that compare exactly.
    pub relational: bool,
    /// The form that gives a value this type, or leaves it as it is where the source computes in
    /// a type at least as wide.
    pub cast: fn(&DataType) -> Option<Form>,
    /// Whether `+`, `-` and `*` are exact on integers, and to how many places on decimals.
    pub integer_arithmetic: bool,
    pub decimal_places: Option<i8>,
    /// Truncating division and its remainder, on integers.
    pub divide: Option<Form>,
    pub remainder: Option<Form>,
    /// Bytewise LIKE on text `{0}` in its exact form, the translation of a LIKE pattern into `{1}`, and a test
    /// for any text that it matches wrongly.
    pub like: Option<(Form, Pattern, Option<Form>)>,
    /// Makes computed text compare by its bytes.
    pub bytewise: Option<Form>,
    /// The `{2}` characters from position `{1}`, both positive.
    pub substring: Option<Form>,
    pub year: Option<Form>,
    /// Truncates the timestamp `{1}` to the unit `{0}`, in UTC.
    pub date_trunc: Option<Form>,
    pub case_folding: Option<CaseFolding>,
    pub count: Form,
    pub sum: Sum,
    pub row_hash: Option<RowHash>,
}

/// How the source sums up rows, so that any change to them changes the sum.
#[derive(Clone, Copy)]
pub struct RowHash {
    /// The form in which a value of this type is listed.
    pub value: fn(&DataType) -> Form,
    /// Adds up a hash of each row's list, as a 64-bit integer.
    pub sum: Form,
}

/// Translates a LIKE pattern whose escape is a backslash, if it can.
pub type Pattern = fn(&str) -> Option<String>;

/// `lower` and `upper`, which agree with ours on ASCII text.
#[derive(Clone, Copy)]
pub struct CaseFolding {
    pub lower: Form,
    pub upper: Form,
    /// True of text on which they may not.
    pub beyond_ascii: Form,
}

#[derive(Clone, Copy)]
pub enum Sum {
    Unknown,
    /// Sums integers and decimals without overflow.
    Exact {
        integers: Form,
        decimals: Form,
    },
    /// Sums only integers, in 64 bits, so it is asked for the multiples of 2^32 and for the rest.
    Halves {
        high: Form,
        low: Form,
    },
}

/// How many rows a query returns, by the source's own guess.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub rows: f64,
    /// Whether statistics on the filtered columns went into it. If not, it is the table's size.
    pub sees_filters: bool,
    /// Whether an index finds the rows.
    pub uses_index: bool,
}

/// What a statement needs of its transaction.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub tables: Vec<Arc<Table>>,
    /// Whether the user's own SQL will run, and must not write.
    pub guarded: bool,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    /// The tables that the name could mean. It reads no more of the catalog than that takes.
    async fn find(&self, link: &mut Link, name: &TableName) -> Result<Vec<Table>>;

    /// The tables of a schema, or of the default one.
    async fn list(&self, link: &mut Link, schema: Option<&crate::Name>) -> Result<Vec<TableEntry>>;

    /// Opens the transaction in which a statement reads. It ends when the link is dropped.
    /// Returns the name under which other connections can share its snapshot, if they can.
    async fn begin(&self, link: &mut Link, reading: &Reading) -> Result<Option<String>>;

    /// Opens a transaction on the snapshot that [`begin`](Self::begin) named, without waiting for a lock.
    async fn share(&self, _link: &mut Link, _reading: &Reading, _snapshot: &str) -> Result<()> {
        Err(crate::Error::refused("it cannot share a snapshot"))
    }

    /// A nearly free guess. `table` is the only one that the query reads, if there is only one.
    async fn estimate(&self, link: &mut Link, select: &Select, table: Option<&Table>) -> Result<Option<Estimate>>;

    /// The number of distinct values in each column, where statistics say.
    async fn distinct_values(&self, _link: &mut Link, table: &Table) -> Result<Vec<Option<f64>>> {
        Ok(vec![None; table.columns.len()])
    }

    /// The condition that keeps the rows on these pages of a table that has [`Table::pages`].
    fn page_range(&self, _table: crate::query::Alias, _start: u64, _end: Option<u64>) -> Expr {
        Expr::All(Vec::new())
    }
}

impl TableName {
    /// Narrows a catalog's candidates to those that this name means.
    pub(crate) fn select<T>(&self, candidates: Vec<T>, entry: impl Fn(&T) -> &TableEntry) -> Vec<T> {
        let in_schema = match &self.schema {
            Some(schema) => schema.select(candidates, |c| entry(c).schema.as_deref().unwrap_or_default()),
            None => candidates,
        };
        self.table.select(in_schema, |c| &entry(c).name)
    }
}

fn entry(row: &Row) -> TableEntry {
    TableEntry { schema: Some(row.text(0).to_owned()), name: row.text(1).to_owned() }
}

/// A LIKE pattern as it is, unless it ends in a lone escape, on which sources disagree.
fn same_pattern(pattern: &str) -> Option<String> {
    (pattern.len() - pattern.trim_end_matches('\\').len()).is_multiple_of(2).then(|| pattern.to_owned())
}

/// The numbers in a declared type such as `decimal(12, 2)`.
fn type_arguments(declared: &str) -> Vec<i32> {
    let inside = declared.split_once('(').and_then(|(_, rest)| rest.split_once(')')).map_or("", |(inside, _)| inside);
    inside.split(',').map_while(|number| number.trim().parse().ok()).collect()
}
