use std::sync::{Arc, OnceLock};

use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::{SessionState, SessionStateBuilder};
use farjoin_connector::Pool;
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::{Result, Session, planner, semantics, settings};

/// Tables, views and attached sources, shared by its sessions. Clones are handles to the same one.
#[derive(Clone)]
pub struct Database(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    catalog: Mutex<Arc<Catalog>>,
    /// Functions and rules. Each statement adds its own settings to a copy.
    pub state: SessionState,
    memory: OnceLock<Arc<dyn MemoryPool>>,
}

impl Database {
    /// A database that lives in memory.
    pub fn in_memory() -> Result<Self> {
        let builder = SessionStateBuilder::new().with_default_features().with_optimizer_rules(planner::early_rules());
        Ok(Self(Arc::new(Shared {
            catalog: Mutex::default(),
            state: semantics::install(builder).build(),
            memory: OnceLock::new(),
        })))
    }

    /// Opens a session, which has its own settings and its own `system.remote_queries`.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// Waits until every statement that has ended or been dropped has also stopped at its sources.
    /// A program calls this before it exits, so that it leaves nothing running there.
    pub async fn settle(&self) {
        let pools: Vec<Pool> = self.0.catalog().sources().map(|source| source.pool.clone()).collect();
        futures::future::join_all(pools.iter().map(Pool::settled)).await;
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

impl Shared {
    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.lock())
    }

    /// Makes a change whole or not at all. Statements that have begun keep the catalog that they had.
    pub fn change(&self, change: impl FnOnce(&mut Catalog) -> Result<()>) -> Result<()> {
        let mut current = self.catalog.lock();
        let mut next = Catalog::clone(&current);
        change(&mut next)?;
        *current = Arc::new(next);
        Ok(())
    }

    /// The memory of all sessions that set no limit of their own.
    pub fn memory(&self) -> Arc<dyn MemoryPool> {
        Arc::clone(self.memory.get_or_init(|| Arc::new(FairSpillPool::new(settings::default_memory_limit()))))
    }
}
