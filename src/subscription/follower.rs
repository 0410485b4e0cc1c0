//! Reads one subscription's log, and commits its tables together with the position that they stand at.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use farjoin_connector::Link;
use farjoin_postgres::replication::catalog as remote;
use farjoin_postgres::replication::{LogStream, Lsn, Message, Relation};
use itertools::Itertools;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::changes::Event;
use super::load::{Load, Loaded};
use super::queue::Queue;
use super::replica::{CHANGE_OVERHEAD, Copying, PENDING_BYTES, Tools, Tracked};
use super::{amend, check_writable, start, subscription};
use crate::catalog::subscription::{State, Subscription};
use crate::catalog::{Object, Role};
use crate::store::{Id, new_id};
use crate::{Error, Result, Session};

/// Changes gather this long, so that many transactions share one commit.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// How often a position is committed when nothing else has changed, for the source to free its log.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
/// How often the source's catalog is looked at, besides at each SYNC. Some changes of shape leave nothing in the log.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// Each is a parallel scan itself.
const COPIES_AT_ONCE: usize = 2;

/// A position whose rows have been committed with it. Nothing else is ever acknowledged.
struct Durable(Lsn);

struct Follower {
    tools: Tools,
    name: String,
    /// As it was last committed.
    subscription: Arc<Subscription>,
    log: LogStream,
    tables: BTreeMap<Id, Tracked>,
    /// By the source's ids.
    routes: HashMap<u32, Id>,
    relations: HashMap<u32, Arc<Relation>>,
    /// The transaction that is arriving.
    xid: Option<u32>,
    position: Lsn,
    /// The latest mark of a SYNC.
    marked: Lsn,
    is_urgent: bool,
    pending_bytes: usize,
    settled: Instant,
    committed: Instant,
    checked: Instant,
    /// Each copy sends its outcome, with the id that it was started under.
    outcomes: mpsc::UnboundedSender<(Id, Result<Option<Loaded>>)>,
}

/// Returns when it is told to stop, or its subscription is disabled.
pub(super) async fn follow(session: Session, name: &str, mut stopped: watch::Receiver<()>) -> Result<()> {
    let catalog = session.catalog()?;
    let source = catalog.source(subscription(&catalog, name)?.source())?;
    let tools = Tools { state: session.state(&session.settings())?, pool: source.pool.sibling(), session, source };
    let log = start::open(&tools.session, name, &tools.source, &mut tools.link().await?).await?;
    let (subscription, now) = (subscription(&tools.session.catalog()?, name)?, Instant::now());
    // A SYNC may be waiting whose own mark came before the slot.
    remote::mark(&mut tools.link().await?, &subscription.slot()).await.map_err(|error| tools.source.failure(error))?;
    let (tables, routes, relations, xid, is_urgent, pending_bytes) = Default::default();
    let (outcomes, mut ended) = mpsc::unbounded_channel();
    let (name, position, marked) = (name.to_owned(), subscription.position, subscription.synced);
    let mut follower = Follower {
        tools,
        name,
        subscription,
        log,
        tables,
        routes,
        relations,
        xid,
        position,
        marked,
        is_urgent,
        pending_bytes,
        settled: now,
        committed: now,
        checked: now,
        outcomes,
    };
    let mut is_wanted = follower.settle().await?;
    while is_wanted {
        tokio::select! {
            biased;
            _ = stopped.changed() => break,
            Some((copy, outcome)) = ended.recv() => follower.end_copy(copy, outcome)?,
            messages = follower.log.next() => {
                for message in messages.map_err(|error| follower.tools.source.failure(error))? {
                    follower.take(message)?;
                    is_wanted = is_wanted && follower.keep_up().await?;
                }
            }
            () = tokio::time::sleep(COMMIT_INTERVAL / 2) => {}
        }
        is_wanted = is_wanted && follower.keep_up().await?;
    }
    follower.log.close().await;
    Ok(())
}

impl Tools {
    async fn link(&self) -> Result<Link> {
        self.pool.get(Arc::new(drop)).await.map_err(|error| self.source.failure(error))
    }
}

impl Follower {
    fn route(&mut self, table: u32, event: Event) -> Result<()> {
        let tracked = self.routes.get(&table).and_then(|id| self.tables.get_mut(id));
        tracked.map_or(Ok(()), |tracked| tracked.take(self.xid.unwrap_or_default(), event))
    }

    fn take(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Begin { xid } => self.xid = Some(xid),
            Message::Commit { end } => (self.xid, self.position) = (None, self.position.max(end)),
            Message::Relation(relation) => drop(self.relations.insert(relation.table, Arc::new(relation))),
            Message::Change { table, bytes } => {
                self.pending_bytes += bytes.len() + CHANGE_OVERHEAD;
                let relation = self
                    .relations
                    .get(&table)
                    .ok_or_else(|| Error::invalid("the log has a row of a table that it has not described"))?;
                self.route(table, Event::Row(Arc::clone(relation), bytes))?;
            }
            Message::Truncate(tables) => tables.into_iter().try_for_each(|table| self.route(table, Event::Truncate))?,
            Message::Mark { at, text } => {
                self.marked = if text == self.subscription.slot() { self.marked.max(at) } else { self.marked };
                self.is_urgent = true;
            }
            // A server that is shutting down asks, and waits until all that it sent is acknowledged.
            Message::Idle { end, wants_reply } if self.xid.is_none() => {
                self.position = self.position.max(end);
                self.is_urgent |= wants_reply;
            }
            Message::Idle { .. } => {}
        }
        Ok(())
    }

    /// Says whether to go on.
    async fn keep_up(&mut self) -> Result<bool> {
        if self.xid.is_none() && (self.is_urgent || self.settled.elapsed() >= COMMIT_INTERVAL) {
            return self.settle().await;
        } else if self.pending_bytes > PENDING_BYTES {
            self.apply().await?;
        }
        Ok(true)
    }

    async fn apply(&mut self) -> Result<()> {
        for tracked in self.tables.values_mut().filter(|tracked| tracked.is_changed) {
            tracked.apply(&self.tools).await?;
        }
        self.pending_bytes = 0;
        Ok(())
    }

    /// All that must happen between two transactions. Says whether to go on.
    async fn settle(&mut self) -> Result<bool> {
        let catalog = self.tools.session.catalog()?;
        let is_same = |now: &Arc<Subscription>| {
            now.enabled && (now.id, now.position) == (self.subscription.id, self.subscription.position)
        };
        let same_source =
            catalog.source(self.subscription.source()).is_ok_and(|now| now.rank == self.tools.source.rank);
        if !catalog.subscription(&self.name).is_some_and(is_same) || !same_source {
            return Ok(false);
        }
        let mut known = std::mem::take(&mut self.tables);
        for (key, table, replica) in catalog.replicas(&self.name) {
            self.tables
                .insert(replica.id, known.remove(&replica.id).unwrap_or_else(|| Tracked::new(key, table, replica)));
        }
        let is_synced = self.marked > self.subscription.synced;
        if is_synced || self.checked.elapsed() >= CHECK_INTERVAL {
            self.check(is_synced).await?;
        }
        self.apply().await?;
        for tracked in self.tables.values_mut().filter(|tracked| tracked.copying.is_some()) {
            tracked.go_live(self.position, &self.tools).await?;
        }
        self.start_copies().await?;
        self.routes = self.tables.iter().filter_map(|(id, tracked)| Some((tracked.source_id()?, *id))).collect();
        let has_moved =
            self.position > self.subscription.position && (self.is_urgent || self.committed.elapsed() >= IDLE_INTERVAL);
        if is_synced || has_moved || self.tables.values().any(|tracked| tracked.is_changed) {
            let Durable(position) = self.commit().await?;
            self.log.acknowledge(position);
        }
        (self.is_urgent, self.settled) = (false, Instant::now());
        Ok(true)
    }

    /// Has the tables copied again that are no longer as they were described, or that failed a while ago.
    async fn check(&mut self, retries_all: bool) -> Result<()> {
        let (mut link, publication, failed) =
            (self.tools.link().await?, self.subscription.publication(), |error| self.tools.source.failure(error));
        if remote::published(&mut link, &publication).await.map_err(failed)?.is_none() {
            return Err(failed(farjoin_connector::Error::unreachable(format!("publication {publication} is gone"))));
        }
        let entries = self.tables.values().map(|tracked| tracked.replica.entry()).collect_vec();
        for (tracked, now) in
            self.tables.values_mut().zip(remote::describe(&mut link, &publication, &entries).await.map_err(failed)?)
        {
            match (&tracked.replica.state, &tracked.copying) {
                (State::Failed(_), _)
                    if retries_all || tracked.failed_at.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL) =>
                {
                    tracked.stop(State::Loading)
                }
                (State::Live, _) if tracked.replica.description != now => tracked.stop(State::Reloading),
                (state, Some(copying)) if Some(&copying.description) != now.as_ref() => tracked.stop(state.clone()),
                _ => {}
            }
        }
        self.checked = Instant::now();
        Ok(())
    }

    fn end_copy(&mut self, copy: Id, outcome: Result<Option<Loaded>>) -> Result<()> {
        self.is_urgent = true;
        let mut tables = self.tables.values_mut();
        let Some(tracked) = tables.find(|tracked| tracked.copying.as_ref().is_some_and(|own| own.id == copy)) else {
            return Ok(());
        };
        match (outcome, &mut tracked.copying) {
            (Ok(loaded @ Some(_)), Some(copying)) => copying.loaded = loaded,
            (Ok(_), copying) => *copying = None,
            (Err(error), _) if error.is_transient() => return Err(error),
            (Err(error), _) => tracked.stop(State::Failed(error.to_string())),
        }
        Ok(())
    }

    async fn start_copies(&mut self) -> Result<()> {
        let mut running = self
            .tables
            .values()
            .filter(|tracked| tracked.copying.as_ref().is_some_and(|own| own.loaded.is_none()))
            .count();
        for tracked in self.tables.values_mut().filter(|tracked| tracked.wants_copy()) {
            if running == COPIES_AT_ONCE {
                break;
            }
            match begin_copy(&self.tools, &self.subscription, tracked, self.outcomes.clone()).await {
                Ok(copying) => (tracked.copying, running) = (Some(copying), running + 1),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracked.stop(State::Failed(error.to_string())),
            }
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<Durable> {
        let mut sealed = Vec::new();
        for (id, tracked) in self.tables.iter_mut().filter(|(_, tracked)| tracked.is_changed) {
            sealed.push((*id, tracked.key.clone(), tracked.seal(&self.tools).await?));
        }
        let (name, before, (position, synced)) = (&self.name, &self.subscription, (self.position, self.marked));
        let advance = |own: &mut Subscription| (own.position, own.synced, own.failure) = (position, synced, None);
        self.tools.session.change(|catalog| {
            // An earlier follower that was dropped in the middle of a commit may have got it through.
            if subscription(catalog, name).is_ok_and(|now| (now.id, now.position) != (before.id, before.position)) {
                return Err(Error::Conflict(format!("subscription \"{name}\" has moved on")));
            }
            for (id, key, object) in &sealed {
                if matches!(catalog.get(key), Some(Object::Table(_, Role::Subscribed(replica))) if replica.id == *id) {
                    catalog.update(key, object.clone());
                }
            }
            amend(catalog, name, advance)
        })
        .await?;
        advance(Arc::make_mut(&mut self.subscription));
        self.committed = Instant::now();
        Ok(Durable(position))
    }
}

async fn begin_copy(
    tools: &Tools,
    subscription: &Subscription,
    tracked: &Tracked,
    outcomes: mpsc::UnboundedSender<(Id, Result<Option<Loaded>>)>,
) -> Result<Copying> {
    let (entry, publication, failed) =
        (tracked.replica.entry(), subscription.publication(), |error| tools.source.failure(error));
    let mut link = tools.link().await?;
    let mut found =
        remote::describe(&mut link, &publication, std::slice::from_ref(&entry)).await.map_err(failed)?.pop().flatten();
    // A table that was dropped and made again has left the publication.
    if !start::usable(subscription, &entry, found.clone()).map_err(failed)?.is_published {
        check_writable(&tools.source)?;
        remote::set_published(&mut link, &publication, &entry, true).await.map_err(failed)?;
        found = remote::describe(&mut link, &publication, std::slice::from_ref(&entry))
            .await
            .map_err(failed)?
            .pop()
            .flatten();
    }
    let description = start::usable(subscription, &entry, found).map_err(failed)?;
    if !description.is_published {
        return Err(Error::invalid(format!(
            "table {} is published as a part of its partitioned table; subscribe to that alone",
            entry.name
        )));
    }
    let queue = Queue::new().map_err(|error| Error::file(std::env::temp_dir(), error))?;
    let (session, source, pool, key) =
        (tools.session.database.session(), Arc::clone(&tools.source), tools.pool.clone(), tracked.key.clone());
    let (id, load) =
        (new_id(), Load { session, source, pool, publication, key, entry, description: description.clone() });
    let task = SpawnedTask::spawn(async move { drop(outcomes.send((id, load.run().await))) });
    Ok(Copying { id, description, queue, _task: task, loaded: None })
}
