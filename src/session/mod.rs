//! Runs statements.

mod define;
mod inspect;
mod select;

use std::sync::Arc;

use arrow::array::RecordBatch;
use farjoin_connector::{Connector, Name, RemoteStatement};
use parking_lot::Mutex;
use sqlparser::ast;

use crate::catalog::Object;
use crate::catalog::local::LocalTable;
use crate::catalog::source::Source;
use crate::catalog::system::History;
use crate::exec::run::Tracer;
use crate::settings::{Setting, Settings};
use crate::statement::bind::Parameters;
use crate::statement::{self, Existing, QueryText, Statement};
use crate::{Database, Error, Query, Result, Rows, Script, files};

/// One user's connection to a [`Database`]. It needs a Tokio runtime, and never prints or exits.
pub struct Session {
    database: Database,
    settings: Mutex<Settings>,
    history: Arc<History>,
    tracer: Mutex<Option<Tracer>>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("settings", &self.settings()).finish_non_exhaustive()
    }
}

impl Session {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, settings: Mutex::default(), history: Arc::default(), tracer: Mutex::default() }
    }

    /// Runs a script of statements up to its first error, and discards their rows.
    pub async fn execute(&self, script: &str) -> Result<()> {
        for statement in Script::new(script) {
            futures::TryStreamExt::try_for_each(self.query(statement).stream().await?, async |_| Ok(())).await?;
        }
        Ok(())
    }

    /// Prepares to run one statement of any kind.
    pub fn query(&self, sql: impl Into<String>) -> Query<'_> {
        Query { session: self, sql: sql.into(), parameters: Parameters::default() }
    }

    /// Makes these rows a table, in place of any other of that name. There must be at least one batch, for the columns.
    pub fn register_batches(&self, name: &str, batches: Vec<RecordBatch>) -> Result<()> {
        let first = batches.first().ok_or_else(|| {
            Error::invalid("register_batches needs a batch, even an empty one, for the table's columns")
        })?;
        if batches.iter().any(|batch| batch.schema_ref().fields() != first.schema_ref().fields()) {
            return Err(Error::invalid(format!("the batches for table \"{name}\" do not all have the same columns")));
        }
        let table =
            Object::Table(Arc::new(LocalTable { batches: batches.clone(), ..LocalTable::new(first.schema())? }));
        self.database.0.change(|catalog| {
            catalog.put(&name.split('.').map(Name::unquoted).collect::<Vec<_>>(), table, Existing::Replace)
        })
    }

    /// Attaches a source through a connector of your own.
    pub async fn attach(&self, name: &str, connector: Arc<dyn Connector>) -> Result<()> {
        self.add_source(Source::new(name, connector, &Vec::new())?, Existing::Refuse).await
    }

    /// Has this called for each remote statement as it ends, while `SET trace = on`.
    pub fn on_trace(&self, tracer: impl Fn(&RemoteStatement) + Send + Sync + 'static) {
        *self.tracer.lock() = Some(Arc::new(tracer));
    }

    /// The rows of `system.remote_queries`.
    pub fn remote_statements(&self) -> Vec<RemoteStatement> {
        self.history.statements()
    }

    pub(crate) fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    /// Connects once, so that a wrong address fails here and not in some later query.
    async fn add_source(&self, source: Source, existing: Existing) -> Result<()> {
        if existing != Existing::Keep || self.database.0.catalog().source(&Name::unquoted(&*source.name)).is_err() {
            source.pool.get(Arc::new(drop)).await.map_err(|error| source.failure(error))?;
            source.pool.settled().await;
        }
        self.database.0.change(|catalog| catalog.attach(source, existing))
    }

    pub(crate) async fn run(&self, sql: &str, parameters: &Parameters) -> Result<Rows> {
        let (statement, spellings) = statement::parse(sql)?;
        let text = |query| QueryText { query, spellings: Arc::clone(&spellings) };
        match statement {
            Statement::Attach { address, name, options, existing } => {
                self.add_source(Source::at(&name.text, &address, &options)?, existing).await?
            }
            Statement::Detach { name, if_exists } => {
                self.database.0.change(|catalog| catalog.detach(&name, if_exists))?
            }
            Statement::Set { name, value } => {
                Setting::named(&name)?.set(&mut self.settings.lock(), value.as_deref())?
            }
            Statement::Show(name) => return self.show(name.as_deref()),
            Statement::ShowTables { from } => return self.show_tables(&from).await,
            Statement::Copy { query, path, options } => {
                let target = files::write::Target::new(&path, &options)?;
                target.write(self.bind(text(query), parameters, None).await?.rows().await?).await?;
            }
            Statement::Sql(statement) => match *statement {
                ast::Statement::Query(query) => return self.bind(text(query), parameters, None).await?.rows().await,
                ast::Statement::ExplainTable { table_name, .. } => {
                    return self.describe(text(statement::select_all(table_name)), parameters).await;
                }
                explain @ ast::Statement::Explain { .. } => return self.explain(explain, &spellings, parameters).await,
                other => self.define(other, &spellings, parameters).await?,
            },
        }
        Ok(Rows::none())
    }
}
