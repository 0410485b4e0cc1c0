//! The tasks that follow subscriptions for one database handle.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{amend, follower};
use crate::catalog::subscription::{Failure, Subscription};
use crate::store::{Id, Lock};
use crate::{Database, Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long a follower has to end its commit and acknowledge it.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// A follower, which stops when the last of these is dropped.
pub(super) struct Task {
    _stop: watch::Sender<()>,
    handle: JoinHandle<()>,
}

/// The handles of a [`Database`] own this, and the followers' own handles do not.
#[derive(Default)]
pub(crate) struct Tasks {
    running: Mutex<HashMap<Id, Weak<Task>>>,
    kept: Mutex<Vec<Arc<Task>>>,
    follows_all: AtomicBool,
}

/// Lets go of a follower, and waits for it to stop if nobody else wants it.
pub(super) async fn release(task: Arc<Task>) {
    if let Some(Task { _stop, handle }) = Arc::into_inner(task) {
        drop(_stop);
        let _ = handle.await;
    }
}

impl Database {
    /// Keeps every enabled subscription up to date, until the last handle to this database is dropped or it is closed.
    ///
    /// Without it, those of a database in a folder move only during `SYNC`. One that another process follows is left to it.
    pub fn follow(&self) {
        let (shared, tasks) = (Arc::downgrade(&self.0), Arc::downgrade(&self.1));
        let watch = async move {
            while let Some((shared, tasks)) =
                shared.upgrade().zip(tasks.upgrade()).filter(|(_, tasks)| tasks.follows_all.load(Ordering::Relaxed))
            {
                let _ = Self(shared, tasks).keep_following();
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        if !self.1.follows_all.swap(true, Ordering::Relaxed) {
            tokio::spawn(watch);
        }
    }

    pub(super) fn keep_following(&self) -> Result<()> {
        if self.keeps_followers() {
            self.0
                .catalog()?
                .subscriptions()
                .filter(|(_, own)| own.enabled)
                .for_each(|(name, own)| drop(self.follower(name, own)));
        }
        Ok(())
    }

    /// In memory a slot lasts only as long as its follower.
    fn keeps_followers(&self) -> bool {
        self.1.follows_all.load(Ordering::Relaxed) || self.0.folder().is_none()
    }

    pub(super) fn follower(&self, name: &str, subscription: &Subscription) -> Arc<Task> {
        let mut running = self.1.running.lock();
        running.retain(|_, task| task.upgrade().is_some_and(|task| !task.handle.is_finished()));
        let task = running.get(&subscription.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let ((stop, stopped), own) = (watch::channel(()), Self(Arc::clone(&self.0), Arc::default()));
            Arc::new(Task { _stop: stop, handle: tokio::spawn(own.run(name.to_owned(), subscription.id, stopped)) })
        });
        running.insert(subscription.id, Arc::downgrade(&task));
        let mut kept = self.1.kept.lock();
        kept.retain(|known| !known.handle.is_finished() && !Arc::ptr_eq(known, &task));
        kept.extend(self.keeps_followers().then(|| Arc::clone(&task)));
        task
    }

    /// The right to follow a subscription, unless another process has it. In memory there is no other.
    fn try_lock(&self, id: Id) -> Result<Option<Option<Lock>>> {
        self.0
            .folder()
            .map_or(Ok(Some(None)), |folder| Ok(folder.try_lock(&format!("subscription-{id:016x}"))?.map(Some)))
    }

    /// Waits until nothing follows a subscription that is disabled, and keeps it so.
    pub(super) async fn await_follower(&self, subscription: &Subscription) -> Result<Option<Lock>> {
        loop {
            let own = self.1.running.lock().get(&subscription.id).and_then(Weak::upgrade);
            if own.is_none_or(|task| task.handle.is_finished())
                && let Some(lock) = self.try_lock(subscription.id)?
            {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn is_enabled(&self, name: &str, id: Id) -> bool {
        self.0
            .catalog()
            .map_or(true, |catalog| catalog.subscription(name).is_some_and(|own| own.id == id && own.enabled))
    }

    /// A follower stops by itself between two commits. One that is waiting for something else is dropped.
    async fn run(self, name: String, id: Id, stopped: watch::Receiver<()>) {
        let is_wanted = || stopped.has_changed().is_ok() && self.is_enabled(&name, id);
        let overdue = async {
            while is_wanted() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            tokio::time::sleep(STOP_PATIENCE).await;
        };
        let work = async {
            let (mut pause, mut signal) = (FIRST_PAUSE, stopped.clone());
            while is_wanted() {
                let started = tokio::time::Instant::now();
                let outcome = match self.try_lock(id) {
                    Ok(Some(_lock)) => follower::follow(self.session(), &name, stopped.clone()).await,
                    other => other.map(drop),
                };
                pause = if outcome.is_ok() || started.elapsed() > 2 * LONGEST_PAUSE {
                    FIRST_PAUSE
                } else {
                    (pause * 2).min(LONGEST_PAUSE)
                };
                if let Err(error) = outcome {
                    let _ = self.report(&name, &error).await;
                }
                let _ = tokio::time::timeout(pause, signal.changed()).await;
            }
        };
        tokio::select! {
            () = work => {}
            () = overdue => {}
        }
    }

    async fn report(&self, name: &str, error: &Error) -> Result<()> {
        let message = if let Error::Source { cause, .. } = error { cause.to_string() } else { error.to_string() };
        let failure = Failure { message, is_transient: error.is_transient() || matches!(error, Error::Conflict(_)) };
        let note = |own: &mut Subscription| (own.failures, own.failure) = (own.failures + 1, Some(failure.clone()));
        self.session().change(|catalog| amend(catalog, name, note)).await
    }

    /// Stops following. A database in memory also removes from their sources what its subscriptions made there.
    pub(crate) async fn stop_following(&self) {
        self.1.follows_all.store(false, Ordering::Relaxed);
        if let (None, Ok(catalog)) = (self.0.folder(), self.0.catalog()) {
            for name in catalog.subscriptions().map(|(name, _)| name.to_owned()).collect::<Vec<_>>() {
                let _ = self.session().drop_subscription(&name, true, true).await;
            }
        }
        let kept = std::mem::take(&mut *self.1.kept.lock());
        futures::future::join_all(kept.into_iter().map(release)).await;
    }
}
