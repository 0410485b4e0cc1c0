//! One statement's transaction at one source, and the connections that share it.
//!
//! The first connection is held throughout. Others import its snapshot, and are taken only when
//! one is free, so a statement never waits for the pool while it holds a part of it.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use farjoin_connector::dialect::Reading;
use farjoin_connector::{Column, Dialect, Link, Log, Name, Table, TableEntry, TableName};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::catalog::source::Source;
use crate::error::suggestion;
use crate::{Error, Reason, Result};

pub(crate) struct Reader {
    pub source: Arc<Source>,
    pub dialect: &'static Dialect,
    pub buffers_results: bool,
    log: Log,
    links: Mutex<Links>,
    returned: Notify,
    /// Whoever waits for a connection holds a receiver.
    waiters: watch::Sender<()>,
    someone_waits: Notify,
    reading: Mutex<Reading>,
    found: Mutex<HashMap<TableName, Arc<Table>>>,
    snapshot: OnceLock<String>,
    /// The distinct values in each column of the tables that were probed.
    distinct: Mutex<HashMap<TableEntry, Vec<Option<f64>>>>,
}

struct Links {
    idle: Vec<Link>,
    /// Why no more are lent.
    ended: Option<Error>,
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Reader({})", self.source.name)
    }
}

/// The use of one of a reader's connections.
pub(crate) struct Lease<'a> {
    reader: &'a Reader,
    link: Option<Link>,
}

impl Deref for Lease<'_> {
    type Target = Link;

    fn deref(&self) -> &Link {
        self.link.as_ref().expect("it is held until the lease is dropped")
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Link {
        self.link.as_mut().expect("it is held until the lease is dropped")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut links = self.reader.links.lock();
        if self.is_spent() {
            let broke = farjoin_connector::Error::unreachable("the link broke");
            links.ended.get_or_insert_with(|| self.reader.source.failure(broke));
        } else if links.ended.is_none() {
            links.idle.extend(self.link.take());
        }
        self.reader.returned.notify_waiters();
    }
}

/// The one table that a name means, if there is any.
pub(crate) async fn find_table(source: &Source, link: &mut Link, name: &TableName) -> Result<Option<Table>> {
    let mut tables = link.dialect().catalog.find(link, name).await.map_err(|error| source.failure(error))?;
    if tables.len() > 1 {
        let quoted = |table: &Table| {
            table.entry.schema.iter().chain([&table.entry.name]).map(|part| farjoin_connector::quoted(part)).join(".")
        };
        let names = tables.iter().map(quoted).join(" or ");
        return Err(Error::invalid(format!("table {name} of source \"{}\" is ambiguous: write {names}", source.name)));
    }
    Ok(tables.pop())
}

impl Reader {
    pub async fn connect(source: Arc<Source>, log: Log) -> Result<Self> {
        let link = source.pool.get(Arc::clone(&log)).await.map_err(|error| source.failure(error))?;
        let (returned, someone_waits, reading, found, snapshot, distinct) = Default::default();
        let (dialect, buffers_results) = (link.dialect(), link.connection().buffers_results());
        let (links, waiters) = (Mutex::new(Links { idle: vec![link], ended: None }), watch::Sender::new(()));
        Ok(Self {
            source,
            dialect,
            buffers_results,
            log,
            links,
            returned,
            waiters,
            someone_waits,
            reading,
            found,
            snapshot,
            distinct,
        })
    }

    pub fn failure(&self, error: farjoin_connector::Error) -> Error {
        self.source.failure(error)
    }

    /// Lends no more connections, and gives this reason to whoever asks.
    pub fn fail(&self, error: Error) {
        self.links.lock().ended.get_or_insert(error);
        self.returned.notify_waiters();
    }

    pub fn close(&self) {
        self.fail(Error::invalid("the statement has ended"));
        self.links.lock().idle.clear();
    }

    fn idle(&self) -> Result<Option<Lease<'_>>> {
        let mut links = self.links.lock();
        links
            .ended
            .clone()
            .map_or_else(|| Ok(links.idle.pop().map(|link| Lease { reader: self, link: Some(link) })), Err)
    }

    /// A connection in the statement's transaction. If all are in use, their scans make way.
    pub async fn lease(&self) -> Result<Lease<'_>> {
        if let Some(lease) = self.idle()? {
            return Ok(lease);
        }
        let returned = async {
            let _waiting = self.waiters.subscribe();
            self.someone_waits.notify_waiters();
            loop {
                let returned = self.returned.notified();
                if let Some(lease) = self.idle()? {
                    return Ok(lease);
                }
                returned.await;
            }
        };
        tokio::select! {
            lease = returned => lease,
            Some(lease) = self.spare() => Ok(lease),
        }
    }

    /// A connection that nobody has to give up, if there is one.
    pub async fn spare(&self) -> Option<Lease<'_>> {
        if let Some(lease) = self.idle().ok()? {
            return Some(lease);
        }
        let (snapshot, reading) = (self.snapshot.get()?, self.reading.lock().clone());
        let mut link = self.source.pool.try_get(Arc::clone(&self.log)).await?;
        self.dialect.catalog.share(&mut link, &reading, snapshot).await.ok()?;
        Some(Lease { reader: self, link: Some(link) })
    }

    pub fn is_contended(&self) -> bool {
        self.waiters.receiver_count() > 0
    }

    /// Waits until someone else waits for a connection.
    pub async fn contended(&self) {
        loop {
            let someone_waits = self.someone_waits.notified();
            if self.is_contended() {
                return;
            }
            someone_waits.await;
        }
    }

    pub async fn find(&self, name: &TableName) -> Result<Arc<Table>> {
        if let Some(table) = self.found.lock().get(name) {
            return Ok(Arc::clone(table));
        }
        let found = find_table(&self.source, &mut *self.lease().await?, name).await?;
        let Some(table) = found.map(Arc::new) else {
            let known = self.list(name.schema.as_ref()).await?;
            let hint = suggestion(&name.table.text, known.iter().map(|entry| &entry.name));
            return Err(Error::of(
                Reason::MissingTable,
                format!("source \"{}\" has no table \"{name}\"{hint}", self.source.name),
            ));
        };
        self.reading.lock().tables.push(Arc::clone(&table));
        self.found.lock().insert(name.clone(), Arc::clone(&table));
        Ok(table)
    }

    pub async fn list(&self, schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        self.dialect.catalog.list(&mut *self.lease().await?, schema).await.map_err(|error| self.failure(error))
    }

    /// The columns of the user's own SQL, and the statement that fetches them.
    pub async fn describe(&self, sql: &str) -> Result<(Vec<Column>, String)> {
        self.reading.lock().guarded = true;
        let sql = sql.to_owned();
        let described =
            self.lease().await?.call(|connection| Box::pin(async move { connection.describe(&sql).await })).await;
        described.map_err(|error| self.failure(error))
    }

    pub async fn begin(&self) -> Result<()> {
        let reading = self.reading.lock().clone();
        let snapshot = self
            .dialect
            .catalog
            .begin(&mut *self.lease().await?, &reading)
            .await
            .map_err(|error| self.failure(error))?;
        if let Some(snapshot) = snapshot {
            self.snapshot.get_or_init(|| snapshot);
        }
        Ok(())
    }

    /// Reads a table's statistics, once.
    pub async fn load_statistics(&self, table: &Table) -> Result<()> {
        if !self.distinct.lock().contains_key(&table.entry) {
            let distinct = self.dialect.catalog.distinct_values(&mut *self.lease().await?, table).await;
            self.distinct.lock().insert(table.entry.clone(), distinct.map_err(|error| self.failure(error))?);
        }
        Ok(())
    }

    pub fn distinct(&self, table: &Table, column: usize) -> Option<f64> {
        *self.distinct.lock().get(&table.entry)?.get(column)?
    }

    pub fn note_distinct(&self, table: &Table, column: usize, values: f64) {
        self.distinct.lock().entry(table.entry.clone()).or_insert_with(|| vec![None; table.columns.len()])[column] =
            Some(values);
    }
}
