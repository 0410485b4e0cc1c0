//! What the catalog keeps of a subscription and its tables.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use farjoin_connector::TableEntry;
use farjoin_postgres::replication::Lsn;
use farjoin_postgres::replication::catalog::{self, Description};
use serde::{Deserialize, Serialize};

use super::system::{batch, counts, optional_texts, texts};
use super::{Catalog, Key, Object, Role};
use crate::store::{Id, Table};
use crate::{Error, Result};

/// How long `system.subscriptions` waits for a source.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub id: Id,
    /// Its source.
    pub needs: [Key; 1],
    /// Its own has the name of its slot.
    pub publication: Option<String>,
    pub enabled: bool,
    /// The identity of the source's cluster.
    pub cluster: String,
    /// Its live tables have every transaction that committed before this. It is zero until there is a slot.
    pub position: Lsn,
    /// The latest mark of a SYNC that has been seen to.
    pub synced: Lsn,
    /// How often following has failed, and why it did last if it has not worked since.
    pub failures: u64,
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub message: String,
    pub is_transient: bool,
}

impl Subscription {
    pub fn source(&self) -> &str {
        &self.needs[0].name
    }

    pub fn slot(&self) -> String {
        format!("farjoin_{:016x}", self.id)
    }

    pub fn publication(&self) -> String {
        self.publication.clone().unwrap_or_else(|| self.slot())
    }
}

/// A subscribed table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replica {
    /// Differs for one that is dropped and added again.
    pub id: Id,
    pub schema: String,
    pub name: String,
    pub state: State,
    /// The source's table, as of the copy.
    pub description: Option<Description>,
    /// The columns whose text the log pads with blanks.
    pub padded: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Loading,
    Live,
    /// It keeps its old rows meanwhile.
    Reloading,
    Failed(String),
}

impl Replica {
    pub fn entry(&self) -> TableEntry {
        TableEntry { schema: Some(self.schema.clone()), name: self.name.clone() }
    }

    pub fn check_readable(&self, key: &Key) -> Result<()> {
        match &self.state {
            State::Live | State::Reloading => Ok(()),
            State::Loading => Err(Error::invalid(format!(
                "table \"{key}\" is not loaded yet; SYNC SUBSCRIPTION {} waits for it",
                key.schema
            ))),
            State::Failed(why) => {
                Err(Error::invalid(format!("table \"{key}\" has stopped following its source: {why}")))
            }
        }
    }
}

impl Catalog {
    pub fn subscription(&self, name: &str) -> Option<&Arc<Subscription>> {
        if let Object::Subscription(subscription) = self.get(&Key::top(name))? { Some(subscription) } else { None }
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (&str, &Arc<Subscription>)> {
        self.in_schema("").filter_map(|(key, _)| Some((key.name.as_str(), self.subscription(&key.name)?)))
    }

    pub fn replicas<'a>(
        &'a self,
        subscription: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a Arc<Table>, &'a Arc<Replica>)> {
        self.in_schema(subscription).filter_map(|(key, entry)| match &entry.object {
            Object::Table(table, Role::Subscribed(replica)) => Some((key, table, replica)),
            _ => None,
        })
    }
}

/// `system.subscriptions`. The lag and the retained log are asked of each source now, since they grow most while nothing follows it.
pub(super) async fn status(catalog: &Catalog) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (name, subscription) in catalog.subscriptions() {
        let pool = catalog.source(subscription.source())?.pool.sibling();
        let slot = async { catalog::slot(&mut pool.get(Arc::new(drop)).await.ok()?, &subscription.slot()).await.ok()? };
        let slot = tokio::time::timeout(PATIENCE, slot).await.ok().flatten();
        let lag = slot
            .as_ref()
            .and_then(|slot| usize::try_from(slot.end_of_log.0.saturating_sub(subscription.position.0)).ok());
        let log = (lag.filter(|_| subscription.position != Lsn::default()), slot.and_then(|slot| slot.retained_bytes));
        rows.extend(catalog.replicas(name).map(|(_, table, replica)| (name, subscription, table, replica, log)));
    }
    let state = |subscription: &Subscription, replica: &Replica| match replica.state {
        State::Failed(_) => "failed",
        _ if !subscription.enabled => "disabled",
        State::Loading => "loading",
        State::Reloading => "reloading",
        State::Live if subscription.failure.is_some() => "reconnecting",
        State::Live => "live",
    };
    let error = |subscription: &Subscription, replica: &Replica| match &replica.state {
        State::Failed(why) => Some(why.clone()),
        _ => subscription.failure.as_ref().map(|failure| failure.message.clone()),
    };
    batch([
        ("subscription", texts(&rows, |row| row.0)),
        ("table_name", texts(&rows, |row| row.3.name.clone())),
        ("state", texts(&rows, |row| state(row.1, row.3))),
        ("rows", counts(&rows, |row| Some(row.2.rows()))),
        ("lag_bytes", counts(&rows, |row| row.4.0)),
        ("retained_wal_bytes", counts(&rows, |row| row.4.1)),
        ("error", optional_texts(&rows, |row| error(row.1, row.3))),
        ("source", texts(&rows, |row| row.1.source().to_owned())),
        ("slot", texts(&rows, |row| row.1.slot())),
    ])
}
