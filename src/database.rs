use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::{SessionState, SessionStateBuilder};
use farjoin_connector::{Pool, Secret};
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::catalog::password::Prompt;
use crate::store::{Folder, Ledger};
use crate::subscription::tasks::Tasks;
use crate::{Result, Session, batches, planner, semantics, settings};

/// Tables, views and attached sources, shared by its sessions. Clones are handles to the same one.
#[derive(Clone)]
pub struct Database(pub(crate) Arc<Shared>, pub(crate) Arc<Tasks>);

pub(crate) struct Shared {
    latest: Mutex<Latest>,
    ledger: Option<Ledger>,
    pub prompt: Prompt,
    /// Functions and rules. Each statement adds its own settings to a copy.
    pub state: SessionState,
    memory: OnceLock<Arc<dyn MemoryPool>>,
}

#[derive(Default)]
struct Latest {
    version: Option<i64>,
    catalog: Catalog,
    /// The catalogs that this process is committing. Reading one back takes its entries as they are.
    pending: Vec<Weak<Catalog>>,
}

impl Database {
    fn new(ledger: Option<Ledger>) -> Self {
        let builder = SessionStateBuilder::new().with_default_features().with_optimizer_rules(planner::early_rules());
        let (latest, prompt, memory) = Default::default();
        Self(
            Arc::new(Shared { latest, ledger, prompt, state: semantics::install(builder).build(), memory }),
            Arc::default(),
        )
    }

    /// A database that lives in memory.
    pub fn in_memory() -> Result<Self> {
        Ok(Self::new(None))
    }

    /// The database in a folder, which is made if there is none. Any number of processes may have it open.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// farjoin::Database::open(&folder)?.session().execute("CREATE TABLE t AS SELECT 1 AS k").await?;
    /// let batches = farjoin::Database::open(&folder)?.session().query("FROM t").collect().await?;
    /// assert_eq!(batches[0].num_rows(), 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let database = Self::new(Some(Ledger::open(Folder::open(folder.as_ref())?)?));
        database.0.clean().map(|()| database)
    }

    /// Opens a session, which has its own settings, TEMP tables and `system.remote_queries`.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// Has this asked, with a source's name, for a password that its address lacks. It may block.
    /// A password that works is kept in memory only.
    pub fn on_password(&self, ask: impl Fn(&str) -> Option<Secret> + Send + Sync + 'static) {
        self.0.prompt.set(Arc::new(ask));
    }

    /// Stops following subscriptions, and [settles](Self::settle). A program calls this before it exits, so that
    /// it leaves nothing running at its sources. A database in memory also drops its subscriptions.
    pub async fn close(&self) {
        self.stop_following().await;
        self.settle().await;
    }

    /// Waits until every statement that has ended or been dropped has also stopped at its sources.
    pub async fn settle(&self) {
        let pools: Vec<Pool> = self.0.latest.lock().catalog.sources().map(|source| source.pool.clone()).collect();
        futures::future::join_all(pools.iter().map(Pool::settled)).await;
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

impl Shared {
    pub fn folder(&self) -> Option<Arc<Folder>> {
        self.ledger.as_ref().map(|ledger| Arc::clone(&ledger.folder))
    }

    /// The latest version, whichever process committed it.
    pub fn catalog(&self) -> Result<Catalog> {
        let version = self.ledger.as_ref().map(Ledger::version).transpose()?;
        let mut latest = self.latest.lock();
        if let Some(ledger) = self.ledger.as_ref().filter(|_| latest.version < version) {
            let pending = latest.pending.iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone);
            let known: Vec<_> = pending.chain([latest.catalog.clone()]).collect();
            let (version, catalog) = Catalog::read(ledger, &known, &self.prompt)?;
            (latest.version, latest.catalog) = (Some(version), catalog);
        }
        Ok(latest.catalog.clone())
    }

    /// Makes the changes that lead from `base` to `changed`, whole or not at all.
    pub async fn commit(self: &Arc<Self>, base: Catalog, changed: Catalog) -> Result<()> {
        let merge =
            move |latest: &Catalog| changed.rebased(&base, latest).and_then(|next| next.check(latest).map(|()| next));
        if self.ledger.is_none() {
            let mut latest = self.latest.lock();
            latest.catalog = merge(&latest.catalog)?;
            return Ok(());
        }
        let database = Arc::clone(self);
        batches::blocking(move || database.write(merge)).await
    }

    fn write(&self, merge: impl FnOnce(&Catalog) -> Result<Catalog>) -> Result<()> {
        let mut written = None;
        let change = || {
            let latest = self.catalog()?;
            let next = written.insert(Arc::new(merge(&latest)?));
            let pending = &mut self.latest.lock().pending;
            pending.retain(|catalog| catalog.strong_count() > 0);
            pending.push(Arc::downgrade(next));
            Ok(next.records_since(&latest))
        };
        self.ledger.as_ref().map(|ledger| ledger.commit(change)).transpose()?;
        // The commit stands, whatever reading it back may meet.
        let _ = self.catalog();
        Ok(())
    }

    /// Removes the files that writers left when they were killed.
    pub fn clean(&self) -> Result<()> {
        let tables = || Ok(self.catalog()?.entries().filter_map(|(_, entry)| entry.object.table().cloned()).collect());
        self.ledger.as_ref().map_or(Ok(()), |ledger| tables().and_then(|_: Vec<_>| ledger.clean(tables)))
    }

    /// The memory of all sessions that set no limit of their own.
    pub fn memory(&self) -> Arc<dyn MemoryPool> {
        Arc::clone(self.memory.get_or_init(|| Arc::new(FairSpillPool::new(settings::default_memory_limit()))))
    }
}
