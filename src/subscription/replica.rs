//! One table as its follower has it: what is committed, and the changes since.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use farjoin_connector::Pool;
use farjoin_postgres::replication::catalog::Description;
use farjoin_postgres::replication::{Lsn, Relation, decode, generate};
use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio::time::Instant;

use super::changes::{self, Event, Fault, Shape};
use super::load::Loaded;
use super::queue::Queue;
use crate::batches::blocking;
use crate::catalog::source::Source;
use crate::catalog::subscription::{Replica, State};
use crate::catalog::{Key, Object, Role};
use crate::store::compact::{self, Effort};
use crate::store::{Id, Table};
use crate::{Error, Result, Session};

/// Changes are applied once they take this many bytes, though not committed inside a transaction.
pub(super) const PENDING_BYTES: usize = 8 << 20;
/// What a change takes in memory besides its bytes.
pub(super) const CHANGE_OVERHEAD: usize = 100;

/// What applying changes needs.
pub(super) struct Tools {
    pub session: Session,
    pub source: Arc<Source>,
    pub pool: Pool,
    pub state: datafusion::execution::SessionState,
}

/// A copy that is being made, and the changes that have come since before its snapshot.
pub(super) struct Copying {
    pub description: Description,
    pub queue: Queue,
    pub id: Id,
    /// It is stopped when this is dropped.
    pub _task: SpawnedTask<()>,
    pub loaded: Option<Loaded>,
}

pub(super) struct Tracked {
    pub key: Key,
    pub replica: Replica,
    /// As it stood between two transactions, which is what a reload leaves to readers.
    whole: Arc<Table>,
    table: Table,
    pending: Vec<Bytes>,
    /// The layout of the pending rows.
    layout: Option<(Arc<Relation>, Shape)>,
    pub copying: Option<Copying>,
    pub failed_at: Option<Instant>,
    /// Whether it differs from what is committed.
    pub is_changed: bool,
}

fn queue_failure(error: std::io::Error) -> Error {
    Error::file(std::env::temp_dir(), error)
}

impl Tracked {
    pub fn new(key: &Key, table: &Arc<Table>, replica: &Replica) -> Self {
        let (pending, layout, copying, failed_at, is_changed) = Default::default();
        let (key, replica, whole, table) = (key.clone(), replica.clone(), Arc::clone(table), Table::clone(table));
        Self { key, replica, whole, table, pending, layout, copying, failed_at, is_changed }
    }

    /// The source's id of the table whose changes it wants.
    pub fn source_id(&self) -> Option<u32> {
        let live = self.replica.description.as_ref().filter(|_| self.replica.state == State::Live);
        self.copying.as_ref().map(|copying| &copying.description).or(live).map(|description| description.id)
    }

    pub fn wants_copy(&self) -> bool {
        matches!(self.replica.state, State::Loading | State::Reloading) && self.copying.is_none()
    }

    /// Stops following, at the last whole transaction.
    pub fn stop(&mut self, state: State) {
        (self.table, self.pending, self.layout, self.copying) = (Table::clone(&self.whole), Vec::new(), None, None);
        self.failed_at = matches!(state, State::Failed(_)).then(Instant::now);
        self.is_changed |= self.replica.state != state;
        self.replica.state = state;
    }

    pub fn take(&mut self, xid: u32, event: Event) -> Result<()> {
        if let Some(copying) = &mut self.copying {
            return copying.queue.push(xid, &event).map_err(queue_failure);
        } else if self.replica.state == State::Live && self.add(event).is_none() {
            self.stop(State::Reloading);
        }
        Ok(())
    }

    /// Fails if the row has another shape than the copy.
    fn add(&mut self, event: Event) -> Option<()> {
        self.is_changed = true;
        let Event::Row(relation, bytes) = event else {
            (self.table.parts, self.pending) = Default::default();
            return Some(());
        };
        if self.layout.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, &relation)) {
            let description = self.replica.description.as_ref()?;
            let (positions, key) = (description.positions(&relation)?, description.key(&self.replica.entry()).ok()?);
            self.layout.as_ref().is_none_or(|(_, shape)| shape.positions == positions).then_some(())?;
            self.layout = Some((relation, Shape { positions, key, padded: self.replica.padded.clone() }));
        }
        self.pending.push(bytes);
        Some(())
    }

    /// The rows with the generated columns that the log lacks.
    async fn completed(&self, rows: RecordBatch, shape: &Shape, tools: &Tools) -> Result<RecordBatch, Fault> {
        let lacking = (0..rows.num_columns()).filter(|column| !shape.positions.contains(column)).collect_vec();
        let Some(description) =
            self.replica.description.as_ref().filter(|_| !lacking.is_empty() && rows.num_rows() > 0)
        else {
            return Ok(rows);
        };
        let computed =
            async { generate(&mut tools.pool.get(Arc::new(drop)).await?, description, &lacking, &rows).await };
        let texts = computed.await.map_err(|error| tools.source.failure(error));
        let texts = texts.map_err(|error| if error.is_transient() { Fault::Other(error) } else { Fault::Astray })?;
        let (schema, mut columns, _) = rows.into_parts();
        for (n, column) in lacking.into_iter().enumerate() {
            let mut values = texts.iter().map(|row| row.0.get(n)?.as_deref().map(str::as_bytes));
            columns[column] = decode(&mut values, schema.field(column), shape.padded.contains(&column))?;
        }
        Ok(RecordBatch::try_new(schema, columns).map_err(Error::from)?)
    }

    async fn try_apply(&mut self, tools: &Tools) -> Result<(), Fault> {
        let Some((_, shape)) = self.layout.clone().filter(|_| !self.pending.is_empty()) else { return Ok(()) };
        let (mut table, pending, own) = (self.table.clone(), std::mem::take(&mut self.pending), shape.clone());
        let (rows, mut table) =
            blocking(move || Ok(changes::apply(&mut table, &pending, &own).map(|rows| (rows, table)))).await??;
        let rows = self.completed(rows, &shape, tools).await?;
        table.append(tools.session.loader(&table, &tools.state)?.load(stream::iter([Ok(rows)]).boxed()).await?);
        self.table = table;
        Ok(())
    }

    /// Stages the pending changes.
    pub async fn apply(&mut self, tools: &Tools) -> Result<()> {
        match self.try_apply(tools).await {
            Err(Fault::Other(error)) if !matches!(error, Error::File { .. }) || self.is_sound() => return Err(error),
            Err(_) => self.stop(State::Reloading),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Whether its files can be read, so that a failure was not theirs.
    fn is_sound(&self) -> bool {
        self.whole.batches().all(|batch| batch.is_ok())
    }

    /// Takes a finished copy, once the log has passed all that it saw, and gives it the rest.
    pub async fn go_live(&mut self, position: Lsn, tools: &Tools) -> Result<()> {
        let is_due = |copying: &mut Copying| copying.loaded.as_ref().is_some_and(|loaded| loaded.end < position);
        let Some(Copying { description, queue, loaded: Some(loaded), .. }) = self.copying.take_if(is_due) else {
            return Ok(());
        };
        let Loaded { table, padded, snapshot, .. } = loaded;
        let replica = Replica { state: State::Live, description: Some(description), padded, ..self.replica.clone() };
        let (mut live, mut bytes) = (Self::new(&self.key, &Arc::new(table), &replica), 0);
        for queued in queue.replay().map_err(queue_failure)? {
            let (xid, event) = queued.map_err(queue_failure)?;
            if !snapshot.saw(xid) {
                bytes += if let Event::Row(_, row) = &event { row.len() + CHANGE_OVERHEAD } else { 0 };
                live.take(xid, event)?;
            }
            if bytes > PENDING_BYTES {
                bytes = live.apply(tools).await.map(|()| 0)?;
            }
        }
        live.apply(tools).await?;
        if live.replica.state == State::Live {
            *self = Self { is_changed: true, ..live };
        }
        Ok(())
    }

    /// What to commit, between two transactions.
    pub async fn seal(&mut self, tools: &Tools) -> Result<Object> {
        // One stretch at a time, so that the lag stays short.
        let mut due = compact::due(&self.table.parts, Effort::Due);
        due.truncate(usize::from(self.replica.state == State::Live));
        if !due.is_empty()
            && let Ok(table) =
                compact::rewritten(&self.table, due, &tools.session.loader(&self.table, &tools.state)?).await
        {
            self.table = table;
        }
        (self.whole, self.is_changed) = (Arc::new(self.table.clone()), false);
        Ok(Object::Table(Arc::clone(&self.whole), Role::Subscribed(Arc::new(self.replica.clone()))))
    }
}
