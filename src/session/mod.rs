//! Runs statements.

pub(crate) mod access;
mod define;
pub(crate) mod fit;
mod inspect;
mod query;
#[cfg(feature = "server")]
mod remote_client;
mod rows;
pub(crate) mod select;
mod transaction;
mod write_back;

use std::sync::Arc;

use arrow::array::RecordBatch;
use farjoin_connector::{Connector, Link, Name, RemoteStatement};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::access::Access;
use crate::catalog::source::{Source, SourceOptions};
use crate::catalog::{Catalog, Kind, Object};
use crate::run::SessionHandles;
use crate::settings::{Setting, Settings};
use crate::statement::Parameters;
use crate::statement::{self, Existing, Statement};
use crate::store::{Layout, Table};
use crate::{Database, Error, Progress, Reason, Result, Rows, Script, files};
pub(crate) use inspect::plan_rows;
pub use query::Query;
#[cfg(feature = "server")]
pub(crate) use query::with_stack_for;
pub(crate) use rows::mark;
pub use transaction::TransactionState;

/// One user's connection to a [`Database`]. It needs a Tokio runtime, and never prints or exits.
pub struct Session {
    pub(crate) database: Database,
    pub(crate) access: Access,
    defaults: Settings,
    settings: Mutex<Settings>,
    pub(crate) handles: SessionHandles,
    standing: Mutex<transaction::Standing>,
}

/// What one statement works from.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub catalog: Catalog,
    pub settings: Settings,
    pub parameters: &'a Parameters,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("settings", &self.settings()).finish_non_exhaustive()
    }
}

impl Session {
    pub(crate) fn new(database: Database) -> Self {
        let ((access, handles, standing), defaults) = (Default::default(), Settings::default());
        Self { database, access, settings: defaults.clone().into(), defaults, handles, standing }
    }

    /// Runs a script of statements up to its first error, and discards their rows.
    pub async fn execute(&self, script: &str) -> Result<()> {
        for statement in Script::new(script) {
            self.query(statement).stream().await?.try_for_each(async |_| Ok(())).await?;
        }
        Ok(())
    }

    /// Prepares to run one statement of any kind.
    pub fn query(&self, sql: impl Into<String>) -> Query<'_> {
        Query { session: self, sql: sql.into(), parameters: Parameters::default() }
    }

    /// Makes these rows a table, in place of any other of that name. There must be at least one batch, for the columns.
    ///
    /// As `temp.name` it is this session's alone.
    pub async fn register_batches(&self, name: &str, batches: Vec<RecordBatch>) -> Result<()> {
        let schema = batches.first().map(RecordBatch::schema).ok_or_else(|| {
            Error::invalid("register_batches needs a batch, even an empty one, for the table's columns")
        })?;
        if batches.iter().any(|batch| batch.schema_ref().fields() != schema.fields()) {
            return Err(Error::invalid(format!("the batches for table \"{name}\" do not all have the same columns")));
        }
        let (path, settings): (Vec<_>, _) = (name.split('.').map(Name::unquoted).collect(), self.settings());
        let mut table = Table::new(Layout::new(schema.fields(), Vec::new(), Vec::new(), settings.time_zone.clone())?);
        let fit = fit::Fit::whole(&schema, Arc::clone(table.schema()), settings.time_zone.clone())?;
        let rows = stream::iter(batches).map(|batch| fit.apply(&batch));
        table.append(self.loader(&table, &self.state(&settings)?)?.load(rows.boxed()).await?);
        self.change(|catalog| {
            let key = catalog.new_key(&path, false)?;
            catalog.admits(&key, Kind::Table, Existing::Replace)?;
            catalog.put(key, name.rsplit('.').next().unwrap_or(name), Object::plain(table.clone()));
            Ok(())
        })
        .await
    }

    /// Attaches a source through a connector of your own, in place of any other of that name.
    pub async fn attach(&self, name: &str, connector: Arc<dyn Connector>) -> Result<()> {
        let source = Source::new(name, connector, SourceOptions::new(&Vec::new())?, &self.database.0.prompt);
        self.add_source(source, Existing::Replace).await
    }

    /// Has this called for each remote statement as it ends, while `SET trace = on`.
    pub fn on_trace(&self, tracer: impl Fn(&RemoteStatement) + Send + Sync + 'static) {
        *self.handles.tracer.lock() = Some(Arc::new(tracer));
    }

    /// The rows of `system.remote_queries`.
    pub fn remote_statements(&self) -> Vec<RemoteStatement> {
        self.handles.history.statements()
    }

    /// How far the latest statement has come. Another task may ask while it runs.
    pub fn progress(&self) -> Progress {
        self.handles.meter.read()
    }

    pub(crate) async fn link_to(&self, source: &Source) -> Result<Link> {
        source.pool.get(self.start(&self.settings()).0.log()).await.map_err(|error| source.failure(error))
    }

    pub(crate) fn settings(&self) -> Settings {
        self.local_settings().unwrap_or_else(|| self.settings.lock().clone())
    }

    /// Without a value, the setting returns to its default.
    pub(crate) fn set(&self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let changed = |mut settings: Settings| {
            match (name, value) {
                ("all", None) => settings = self.defaults.clone(),
                _ => Setting::named(name)?.set(&mut settings, value, &self.defaults)?,
            }
            if !settings.is_within(&self.defaults) {
                self.access.allows(&format!("lift {name}"))?;
            }
            Ok::<_, Error>(settings)
        };
        if local || self.local_settings().is_some() {
            self.set_locally(changed(self.settings())?);
        }
        let mut lasting = self.settings.lock();
        if !local {
            *lasting = changed(lasting.clone())?;
        }
        Ok(())
    }

    pub(crate) async fn run(&self, sql: &str, parameters: &Parameters) -> Result<Rows> {
        self.handles.meter.restart();
        let statement = statement::parse(sql).inspect_err(|_| self.fail_transaction())?;
        let command = statement.command();
        let rows = if let Statement::Transaction(step) = statement {
            self.step(step).await.map(|()| Rows::none())?
        } else {
            let attempt = self.attempt(statement.only_reads())?;
            let scope = Scope { catalog: self.catalog()?, settings: self.settings(), parameters };
            self.authorize(&statement, &scope)?;
            self.dispatch(statement, &scope)
                .await
                .inspect(|_| attempt.succeeded())
                .map_err(|error| self.discreet(error))?
        };
        Ok(rows.named(command))
    }

    async fn dispatch(&self, statement: Statement, scope: &Scope<'_>) -> Result<Rows> {
        let done = |()| Rows::none();
        match statement {
            Statement::Query(query) | Statement::Copy { query, path: None, .. } => {
                self.bind(scope, query, None).await?.rows().await
            }
            Statement::Describe(query) => self.describe(scope, query).await,
            Statement::Explain { query, analyze, verbose } => self.explain(scope, query, analyze, verbose).await,
            Statement::Set { name, value, local } => self.set(&name, value.as_deref(), local).map(done),
            Statement::Show(name) => self.show(name.as_deref()),
            Statement::ShowTables { from } => self.show_tables(scope, &from).await,
            Statement::ShowSchemas { from } => self.show_schemas(scope, from.as_ref()).await,
            Statement::Copy { query, path: Some(path), options } => {
                let target = files::write::Target::new(&path, &options)?;
                let rows = self.bind(scope, query, None).await?.rows().await?;
                target.write(rows, &self.handles.meter).await.map(Rows::changed)
            }
            Statement::Transaction(step) => self.step(step).await.map(done),
            Statement::Attach { address, name, options, existing } => {
                self.attach_at(scope, &name.text, &address, &options, existing).await.map(done)
            }
            Statement::CreateSchema { name, existing } => self.create_schema(&name, existing).await.map(done),
            Statement::CreateTable(new) => self.create_table(scope, *new).await,
            Statement::CreateIndex(path) => {
                rows::plain(&scope.catalog, &path)?;
                let note = "no index is made: a table's PARTITION BY and ORDER BY are what speed up look-ups";
                self.handles.meter.note(|done| done.notes.push(note.to_owned()));
                Ok(Rows::none())
            }
            Statement::CreateView(new) => self.create_view(scope, *new).await,
            Statement::Drop { kind, paths, if_exists, cascade } => {
                self.drop_all(scope, kind, &paths, if_exists, cascade).await.map(done)
            }
            Statement::Alter { kind, path, if_exists, action, other } => {
                self.change(|catalog| define::alter(catalog, kind, &path, if_exists, action, &other)).await.map(done)
            }
            Statement::Insert { path, columns, query } => {
                self.insert(scope, &path, &columns, query).await.map(Rows::changed)
            }
            Statement::Update { path, columns, query } => {
                self.update(scope, &path, &columns, query).await.map(Rows::changed)
            }
            Statement::Delete { path, query } => self.delete(scope, &path, query).await.map(Rows::changed),
            Statement::Truncate(paths) => self.change(|catalog| rows::truncate(catalog, &paths)).await.map(done),
            Statement::Checkpoint => self.checkpoint(scope).await.map(done),
            Statement::Subscription(name, action) => self.subscribe(&name, action).await.map(done),
            Statement::Refresh(refresh) => self.refresh(scope, refresh).await,
            Statement::User(name, change) => self.change_user(&name, &change).await.map(done),
            Statement::Client(command) => {
                Err(Error::of(Reason::Unsupported, format!("this {} is for a client of farjoin serve", command.name())))
            }
        }
    }
}
