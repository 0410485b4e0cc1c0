//! What a statement means to a connection. Most are the session's to run.

use std::sync::{Arc, OnceLock};

use farjoin_postgres::types::Type;

use super::values::Column;
use super::wire::Outcome;
use super::{copy, parameters, pg_catalog};
use crate::catalog::Place;
use crate::session::with_stack_for;
use crate::statement::{self, ClientCommand, Path, Statement, Step};
use crate::{Lexeme, Script, Session};

pub(super) enum Command {
    Empty,
    Query,
    Explain,
    /// It returns rows, and running it is the cheapest way to learn their columns.
    Listing,
    /// It changes only what a transaction can roll back.
    LocalChange,
    /// It reaches a source or a file, or commits by itself.
    OtherChange,
    Step(Step),
    Catalog(Arc<pg_catalog::Query>),
    CopyOut(copy::Style),
    Set(String, Option<String>),
    Show(String),
    Client(ClientCommand),
}

impl Command {
    pub fn returns_rows(&self) -> bool {
        matches!(self, Self::Query | Self::Explain | Self::Listing | Self::Catalog(_) | Self::Show(_))
    }

    fn of(sql: &str, session: &Session) -> Outcome<Self> {
        if sql.is_empty() {
            return Ok(Self::Empty);
        } else if let Some(query) = pg_catalog::Query::of(sql, session)? {
            return Ok(Self::Catalog(Arc::new(query)));
        }
        let is_remote =
            |path: &Path| matches!(session.catalog().and_then(|catalog| catalog.locate(path)), Ok(Place::Remote(..)));
        Ok(match statement::parse(sql)? {
            Statement::Query(_) => Self::Query,
            Statement::Copy { path: None, options, .. } => Self::CopyOut(copy::Style::new(&options)?),
            Statement::Set { name, value, .. } if parameters::is_known(&name) => Self::Set(name, value),
            Statement::Show(Some(name)) if parameters::is_known(&name) => Self::Show(name),
            Statement::Transaction(step) => Self::Step(step),
            Statement::Insert { path, .. } if is_remote(&path) => Self::OtherChange,
            Statement::CreateTable(new) if is_remote(&new.creation.path) => Self::OtherChange,
            Statement::Drop { paths, .. } if paths.iter().any(is_remote) => Self::OtherChange,
            Statement::Copy { .. } | Statement::Subscription(..) | Statement::Checkpoint => Self::OtherChange,
            Statement::Client(command) => Self::Client(command),
            other if other.command() == "EXPLAIN" => Self::Explain,
            other if ["SHOW", "SELECT"].contains(&other.command()) => Self::Listing,
            _ => Self::LocalChange,
        })
    }
}

pub(super) struct Prepared {
    pub sql: String,
    pub command: Command,
    /// For each parameter, the type that the client gave it, if any.
    pub declared: Vec<Option<Type>>,
    /// What the client was told of its parameters and columns, and so counts on.
    pub described: OnceLock<(Vec<Type>, Vec<Column>)>,
}

impl Prepared {
    pub async fn new(sql: &str, oids: &[u32], session: &Session) -> Outcome<Arc<Self>> {
        let command = with_stack_for(sql.len(), async { Command::of(sql, session) }).await?;
        let mut previous = "";
        let numbers = Script::lexemes(sql).filter_map(|(kind, text)| {
            let follows_sign = std::mem::replace(&mut previous, text) == "$";
            text.parse::<u16>().ok().filter(|_| follows_sign && kind == Lexeme::Word)
        });
        let count = oids.len().max(numbers.max().unwrap_or_default().into());
        let declared =
            (0..count).map(|n| Type::from_oid(*oids.get(n)?).filter(|given| *given != Type::UNKNOWN)).collect();
        Ok(Arc::new(Self { sql: sql.to_owned(), command, declared, described: OnceLock::new() }))
    }
}
