//! `system.refreshes`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, TimestampMicrosecondArray};
use futures::{StreamExt, stream};

use super::rebuild::Report;
use crate::catalog::system::{self, counts, millis, optional_texts, texts};
use crate::catalog::{Key, Object};
use crate::store::{Layout, Table};
use crate::{Database, Error, Result, Session, TransactionState};

pub(super) struct Event {
    schema: String,
    view: String,
    mode: &'static str,
    started: (i64, Instant),
    pub done: Option<(Report, Duration)>,
}

impl Event {
    pub fn new(schema: &str, view: &str, mode: &'static str) -> Self {
        let started = (chrono::Utc::now().timestamp_micros(), Instant::now());
        Self { schema: schema.to_owned(), view: view.to_owned(), mode, started, done: None }
    }
}

/// The refreshes of one statement. If it is dropped, they are logged as cancelled.
pub(super) struct Pending<'a> {
    session: &'a Session,
    pub events: Vec<Event>,
}

impl<'a> Pending<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, events: Vec::new() }
    }

    /// A refresh stands or falls whether or not it can be logged.
    pub async fn write(mut self, failure: Option<&Error>) {
        let (events, database) = (std::mem::take(&mut self.events), self.session.database.clone());
        let in_transaction = self.session.transaction_state() != TransactionState::None;
        let failure = failure.map(ToString::to_string);
        let _ = append(database, events, failure, in_transaction).await;
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.events.is_empty(), tokio::runtime::Handle::try_current()) {
            let failure = Some("it was cancelled, or timed out".to_owned());
            runtime.spawn(append(self.session.database.clone(), std::mem::take(&mut self.events), failure, false));
        }
    }
}

/// The log is no part of any transaction, so that it keeps failures and makes no two refreshes conflict.
async fn append(database: Database, events: Vec<Event>, failure: Option<String>, in_transaction: bool) -> Result<()> {
    let (session, key) = (database.session(), Key::system("refreshes"));
    let done = |event: &'_ Event| event.done.as_ref().filter(|_| failure.is_none()).map(|(report, _)| report.clone());
    let note = |event: &Event| {
        let staged = in_transaction.then(|| "it ran in a transaction, which may yet have been rolled back".to_owned());
        done(event).and_then(|report| report.note.into_iter().chain(staged).reduce(|a, b| format!("{a}; {b}")))
    };
    loop {
        let base = session.catalog()?;
        let mut log = match base.get(&key).and_then(Object::table) {
            Some(log) => Table::clone(log),
            None => Table::new(Layout::new(system::refreshes().fields(), Vec::new(), Vec::new(), "UTC".into())?),
        };
        let started = TimestampMicrosecondArray::from_iter_values(events.iter().map(|event| event.started.0));
        let columns = vec![
            counts(&(log.rows() + 1..).take(events.len()).collect::<Vec<_>>(), |id| Some(*id)),
            texts(&events, |event| event.schema.clone()),
            texts(&events, |event| event.view.clone()),
            texts(&events, |event| event.mode),
            Arc::new(started.with_timezone("UTC")),
            counts(&events, |event| Some(done(event).map_or(0, |report| report.partitions))),
            counts(&events, |event| Some(done(event).map_or(0, |report| report.rows))),
            millis(&events, |event| event.done.as_ref().map_or(event.started.1.elapsed(), |(_, elapsed)| *elapsed)),
            optional_texts(&events, note),
            optional_texts(&events, |_| failure.clone()),
        ];
        let rows = stream::iter([Ok(RecordBatch::try_new(Arc::clone(log.schema()), columns)?)]);
        log.append(session.loader(&log, &database.0.state)?.load(rows.boxed()).await?);
        // Two that were merged would have one id.
        let mut changed = base.clone();
        changed.update(&key, Object::Table(Arc::new(log), crate::catalog::Role::Log));
        match session.commit(&base, changed).await {
            Err(Error::Conflict(_)) => {}
            outcome => return outcome,
        }
    }
}
