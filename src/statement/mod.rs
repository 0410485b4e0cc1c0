//! From text to statements: farjoin's own commands, and SQL with its names folded.

mod casts;
mod changes;
mod clauses;
mod client;
mod commands;
mod copies;
mod depth;
pub(crate) mod expression;
mod ignored;
mod infer;
mod kind;
pub(crate) mod limits;
mod members;
pub(crate) mod names;
mod notation;
mod parameters;
mod parser;
pub(crate) mod place;
pub(crate) mod provider;
mod qualifiers;
pub(crate) mod references;
mod rewrite;
pub(crate) mod script;
mod series;
mod shorthands;
mod tables;
mod tokens;
mod using;
mod values;
pub(crate) mod walk;
mod windows;

use std::sync::Arc;

use farjoin_connector::{Name, Secret};
use sqlparser::ast;

use crate::store::SortKey;
pub(crate) use kind::Kind;
use names::Spellings;
pub(crate) use parameters::Parameters;
pub(crate) use parser::{column_types, looks_like_address, parse};
pub(crate) use provider::declared_type;

/// Options as `(name, value)`, where a name alone stands for `true`.
pub(crate) type Options = Vec<(String, String)>;
/// A name with its qualifiers.
pub(crate) type Path = Vec<Name>;

pub(crate) enum Statement {
    Query(QueryText),
    Describe(QueryText),
    Explain {
        query: QueryText,
        analyze: bool,
        verbose: bool,
    },
    /// Without a value, the setting returns to its default.
    Set {
        name: String,
        value: Option<String>,
        /// Whether it ends with the transaction.
        local: bool,
    },
    /// Without a name, all settings.
    Show(Option<String>),
    ShowTables {
        from: Path,
    },
    ShowSchemas {
        from: Option<Name>,
    },
    /// Without a path, to the client.
    Copy {
        query: QueryText,
        path: Option<String>,
        options: Options,
    },
    Transaction(Step),
    Attach {
        address: Secret,
        name: Name,
        options: Options,
        existing: Existing,
    },
    CreateSchema {
        name: Name,
        existing: Existing,
    },
    CreateTable(Box<NewTable>),
    CreateView(Box<NewView>),
    /// Tools such as pandas send it after they make a table.
    CreateIndex(Path),
    Drop {
        kind: Kind,
        paths: Vec<Path>,
        if_exists: bool,
        cascade: bool,
    },
    Alter {
        kind: Kind,
        path: Path,
        if_exists: bool,
        action: Alteration,
        other: Path,
    },
    Insert {
        path: Path,
        columns: Vec<Name>,
        query: QueryText,
    },
    /// Its query returns the table's columns, each row's id, and then the new values of `columns`.
    Update {
        path: Path,
        columns: Vec<Name>,
        query: QueryText,
    },
    /// Its query returns the ids of the rows.
    Delete {
        path: Path,
        query: Option<QueryText>,
    },
    Truncate(Vec<Path>),
    Checkpoint,
    Refresh(Refresh),
    Subscription(Name, Subscribe),
    User(Name, UserChange),
    Client(ClientCommand),
}

pub(crate) enum UserChange {
    Create(Secret),
    Password(Secret),
    Drop { if_exists: bool },
}

/// A statement that only a connection to the server can run. No name stands for all.
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub(crate) enum ClientCommand {
    CopyIn { path: Path, columns: Vec<Name>, options: Options },
    Declare { name: String, binary: bool, held: bool, sql: String },
    Fetch { name: String, rows: usize },
    Close(Option<String>),
    Deallocate(Option<String>),
    Discard,
}

pub(crate) enum Subscribe {
    Create {
        source: Name,
        tables: Tables,
        existing: Existing,
    },
    Sync,
    Enable(bool),
    Add(Vec<Path>),
    Remove(Vec<Path>),
    /// With `force`, also if its source cannot be cleared of it.
    Drop {
        if_exists: bool,
        cascade: bool,
        force: bool,
    },
}

pub(crate) enum Tables {
    Listed(Vec<Path>),
    Publication(Name),
}

pub(crate) enum Step {
    Begin { read_only: Option<bool> },
    Set { read_only: Option<bool> },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Alteration {
    Rename,
    Swap,
    Promote,
}

/// What the `CREATE` of a table and of a view have in common.
pub(crate) struct Creation {
    pub path: Path,
    pub existing: Existing,
    pub temp: bool,
    pub partition_by: Vec<String>,
    pub order_by: Vec<SortKey>,
}

pub(crate) struct NewColumn {
    pub name: String,
    pub data_type: ast::DataType,
    pub nullable: bool,
}

pub(crate) struct NewTable {
    pub creation: Creation,
    pub columns: Vec<NewColumn>,
    pub like: Option<Path>,
    pub query: Option<QueryText>,
}

pub(crate) struct NewView {
    pub creation: Creation,
    pub materialized: bool,
    pub columns: Vec<String>,
    pub sql: String,
}

pub(crate) struct Refresh {
    pub path: Path,
    pub mode: RefreshMode,
    pub cascade: bool,
    /// Whether it only says what it would do.
    pub explain: bool,
}

#[derive(Clone)]
pub(crate) enum RefreshMode {
    Complete,
    /// A condition in SQL.
    Where(String),
    Prune,
    Using(QueryText),
}

/// What to do about something that already has the name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Refuse,
    Keep,
    Replace,
}

impl Existing {
    pub fn new(if_not_exists: bool, or_replace: bool) -> Self {
        if or_replace {
            Self::Replace
        } else if if_not_exists {
            Self::Keep
        } else {
            Self::Refuse
        }
    }
}

/// A query, and how its names were typed.
#[derive(Debug, Clone)]
pub(crate) struct QueryText {
    pub query: Box<ast::Query>,
    pub spellings: Arc<Spellings>,
}

impl QueryText {
    pub fn parse(sql: &str) -> crate::Result<Self> {
        match parse(sql)? {
            Statement::Query(text) => Ok(text),
            _ => Err(crate::Error::Syntax("expected a query".to_owned())),
        }
    }
}

impl ClientCommand {
    pub fn name(&self) -> &'static str {
        match self {
            Self::CopyIn { .. } => "COPY",
            Self::Declare { .. } => "DECLARE CURSOR",
            Self::Fetch { .. } => "FETCH",
            Self::Close(_) => "CLOSE CURSOR",
            Self::Deallocate(Some(_)) => "DEALLOCATE",
            Self::Deallocate(None) => "DEALLOCATE ALL",
            Self::Discard => "DISCARD ALL",
        }
    }
}

impl Statement {
    /// The words by which PostgreSQL would report it done.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Query(_) | Self::Describe(_) => "SELECT",
            Self::Explain { .. } | Self::Refresh(Refresh { explain: true, .. }) => "EXPLAIN",
            Self::Set { .. } | Self::Transaction(Step::Set { .. }) => "SET",
            Self::Show(_) | Self::ShowTables { .. } | Self::ShowSchemas { .. } => "SHOW",
            Self::Copy { .. } => "COPY",
            Self::Transaction(Step::Begin { .. }) => "BEGIN",
            Self::Transaction(Step::Commit) => "COMMIT",
            Self::Transaction(Step::Rollback | Step::RollbackTo(_)) => "ROLLBACK",
            Self::Transaction(Step::Savepoint(_)) => "SAVEPOINT",
            Self::Transaction(Step::Release(_)) => "RELEASE",
            Self::Attach { .. } => "ATTACH",
            Self::CreateSchema { .. } => "CREATE SCHEMA",
            Self::CreateTable(_) => "CREATE TABLE",
            Self::CreateIndex(_) => "CREATE INDEX",
            Self::CreateView(view) if view.materialized => "CREATE MATERIALIZED VIEW",
            Self::CreateView(_) => "CREATE VIEW",
            Self::Drop { kind: Kind::Source, .. } => "DETACH",
            Self::Drop { kind: Kind::Schema, .. } => "DROP SCHEMA",
            Self::Drop { kind: Kind::View, .. } => "DROP VIEW",
            Self::Drop { kind: Kind::MaterializedView, .. } => "DROP MATERIALIZED VIEW",
            Self::Drop { .. } => "DROP TABLE",
            Self::Alter { .. } => "ALTER TABLE",
            Self::Insert { .. } => "INSERT",
            Self::Update { .. } => "UPDATE",
            Self::Delete { .. } => "DELETE",
            Self::Truncate(_) => "TRUNCATE TABLE",
            Self::Checkpoint => "CHECKPOINT",
            Self::Refresh(_) => "REFRESH MATERIALIZED VIEW",
            Self::Subscription(_, Subscribe::Create { .. }) => "CREATE SUBSCRIPTION",
            Self::Subscription(_, Subscribe::Sync) => "SYNC SUBSCRIPTION",
            Self::Subscription(_, Subscribe::Drop { .. }) => "DROP SUBSCRIPTION",
            Self::Subscription(..) => "ALTER SUBSCRIPTION",
            Self::User(_, UserChange::Create(_)) => "CREATE ROLE",
            Self::User(_, UserChange::Password(_)) => "ALTER ROLE",
            Self::User(_, UserChange::Drop { .. }) => "DROP ROLE",
            Self::Client(command) => command.name(),
        }
    }

    /// Whether it changes nothing but its own session's settings.
    pub fn only_reads(&self) -> bool {
        matches!(self.command(), "SELECT" | "EXPLAIN" | "SET" | "SHOW") || matches!(self, Self::Copy { path: None, .. })
    }
}
