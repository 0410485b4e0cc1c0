//! A bounded set of connections to one source.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, RecycleError, RecycleResult, Timeouts};
use tokio::sync::watch;

use crate::{Connection, Connector, Error, Link, Log, Result};

pub(crate) struct Manager(pub Arc<dyn Connector>);

/// A place in the pool. It is empty once its connection has been aborted.
pub(crate) type Slot = managed::Object<Manager>;

impl managed::Manager for Manager {
    type Type = parking_lot::Mutex<Option<Box<dyn Connection>>>;
    type Error = Error;

    async fn create(&self) -> Result<Self::Type> {
        Ok(Some(self.0.connect().await?).into())
    }

    async fn recycle(&self, slot: &mut Self::Type, _: &Metrics) -> RecycleResult<Error> {
        match slot.get_mut() {
            Some(connection) if !connection.is_closed() => Ok(()),
            _ => Err(RecycleError::message("closed")),
        }
    }
}

#[derive(Clone)]
pub struct Pool {
    name: Arc<str>,
    slots: managed::Pool<Manager>,
    /// Each link holds a receiver until it has been cleaned up.
    lent: watch::Sender<()>,
}

impl Pool {
    pub fn new(name: &str, connector: Arc<dyn Connector>, max_connections: usize) -> Self {
        let slots = managed::Pool::builder(Manager(connector)).max_size(max_connections).build();
        Self { name: name.into(), slots: slots.expect("no timeouts are set"), lent: watch::Sender::new(()) }
    }

    /// One more connection to the same source, for work that must not wait for queries.
    pub fn sibling(&self) -> Self {
        Self::new(&self.name, Arc::clone(&self.slots.manager().0), 1)
    }

    pub fn is_nearby(&self) -> bool {
        self.slots.manager().0.is_nearby()
    }

    pub fn max_connections(&self) -> usize {
        self.slots.status().max_size
    }

    /// Waits for a connection. A caller that holds one of this pool must use [`try_get`](Self::try_get).
    pub async fn get(&self, log: Log) -> Result<Link> {
        match self.slots.get().await {
            Ok(slot) => Ok(self.lend(slot, log)),
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => Err(Error::unreachable(other.to_string())),
        }
    }

    /// A connection, if one is free or can be opened now.
    pub async fn try_get(&self, log: Log) -> Option<Link> {
        let at_once = Timeouts { wait: Some(Duration::ZERO), ..Timeouts::default() };
        Some(self.lend(self.slots.timeout_get(&at_once).await.ok()?, log))
    }

    fn lend(&self, slot: Slot, log: Log) -> Link {
        Link::new(Arc::clone(&self.name), slot, log, self.lent.subscribe())
    }

    /// Closes the connections that are not in use, which may have died with one that was.
    pub fn close_idle(&self) {
        self.slots.retain(|_, _| false);
    }

    /// Waits until every link has been returned, with its statement stopped and its transaction ended.
    pub async fn settled(&self) {
        self.lent.closed().await;
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pool({})", self.name)
    }
}
