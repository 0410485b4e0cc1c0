//! What a session sees, and how its changes become everyone's.
//!
//! A transaction works on the catalog as it stood at `BEGIN`, and `COMMIT` makes the difference in
//! one step. Outside one, each statement does the same by itself.

use super::Session;
use crate::catalog::{Catalog, Entry, Key, Object, Role};
use crate::settings::Settings;
use crate::statement::Step;
use crate::store::compact::{self, Effort};
use crate::{Error, Reason, Result};

/// How often a change that took no work is made again, after another writer came between.
const ATTEMPTS: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionState {
    None,
    Open,
    /// A statement in it failed, and it can only be rolled back.
    Failed,
}

#[derive(Default)]
pub(super) struct Standing {
    temp: Catalog,
    transaction: Option<Transaction>,
}

struct Transaction {
    base: Catalog,
    view: Catalog,
    /// The session's settings at BEGIN.
    first_settings: Settings,
    savepoints: Vec<Savepoint>,
    /// Those in force after a SET LOCAL.
    settings: Option<Settings>,
    read_only: bool,
    failed: bool,
}

struct Savepoint {
    name: String,
    view: Catalog,
    settings: Settings,
    local_settings: Option<Settings>,
}

/// Fails the open transaction when dropped, as when its statement is cancelled.
pub(crate) struct Attempt<'a>(&'a Session);

impl Attempt<'_> {
    pub fn succeeded(self) {
        std::mem::forget(self);
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.fail_transaction();
    }
}

fn has_failed() -> Error {
    Error::of(Reason::FailedTransaction, "a statement in this transaction failed; end it with ROLLBACK")
}

impl Session {
    pub fn transaction_state(&self) -> TransactionState {
        match &self.standing.lock().transaction {
            None => TransactionState::None,
            Some(transaction) if transaction.failed => TransactionState::Failed,
            Some(_) => TransactionState::Open,
        }
    }

    /// For a statement whose effect could not be rolled back.
    pub(crate) fn outside_transaction(&self, what: &str) -> Result<()> {
        match self.transaction_state() {
            TransactionState::None => Ok(()),
            _ => Err(Error::invalid(format!("{what} cannot be rolled back, and so cannot run inside a transaction"))),
        }
    }

    pub(crate) fn fail_transaction(&self) {
        self.standing.lock().transaction.iter_mut().for_each(|transaction| transaction.failed = true);
    }

    pub(super) fn local_settings(&self) -> Option<Settings> {
        self.standing.lock().transaction.as_ref()?.settings.clone()
    }

    pub(super) fn set_locally(&self, settings: Settings) {
        if let Some(open) = &mut self.standing.lock().transaction {
            open.settings = Some(settings);
        }
    }

    pub(crate) fn attempt(&self, only_reads: bool) -> Result<Attempt<'_>> {
        let (attempt, by_default) = (Attempt(self), self.settings.lock().read_only);
        let refusal = match &self.standing.lock().transaction {
            Some(transaction) if transaction.failed => Some(has_failed()),
            open if open.as_ref().map_or(by_default, |open| open.read_only) && !only_reads => {
                Some(Error::of(Reason::ReadOnlyTransaction, "the transaction is read-only"))
            }
            _ => None,
        };
        refusal.map_or(Ok(attempt), Err)
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let standing = self.standing.lock();
        match &standing.transaction {
            Some(transaction) => Ok(transaction.view.clone()),
            None => Ok(self.database.0.catalog()?.with(&standing.temp)),
        }
    }

    pub(crate) async fn step(&self, step: Step) -> Result<()> {
        let Some(Transaction { base, view, .. }) = self.take_step(step)? else { return Ok(()) };
        self.commit(&base, view).await
    }

    /// Returns the transaction that is to be committed.
    fn take_step(&self, step: Step) -> Result<Option<Transaction>> {
        let (base, mut lasting) = (self.catalog()?, self.settings.lock());
        let current = &mut self.standing.lock().transaction;
        let position = |open: &Transaction, name: &str| {
            let found = open.savepoints.iter().rposition(|known| known.name == name);
            found.ok_or_else(|| Error::unknown("savepoint", name, open.savepoints.iter().map(|known| &known.name)))
        };
        match (step, &mut *current) {
            (Step::Begin { read_only }, None) => {
                *current = Some(Transaction {
                    view: base.clone(),
                    base,
                    first_settings: lasting.clone(),
                    savepoints: Vec::new(),
                    settings: None,
                    read_only: read_only.unwrap_or(lasting.read_only),
                    failed: false,
                });
            }
            (Step::Rollback | Step::Commit | Step::Set { .. }, None) => {}
            (Step::Rollback, Some(open)) => (*lasting, *current) = (open.first_settings.clone(), None),
            (Step::Commit, Some(open @ Transaction { failed: true, .. })) => {
                (*lasting, *current) = (open.first_settings.clone(), None);
                return Err(Error::of(
                    Reason::FailedTransaction,
                    "the transaction was rolled back, as a statement in it had failed",
                ));
            }
            (Step::Commit, Some(_)) => return Ok(current.take()),
            (_, None) => return Err(Error::invalid("savepoints are for a transaction; start one with BEGIN")),
            (Step::RollbackTo(name), Some(open)) => {
                let position = position(open, &name)?;
                open.savepoints.truncate(position + 1);
                let Savepoint { view, settings, local_settings, .. } = &open.savepoints[position];
                (open.view, open.failed) = (view.clone(), false);
                (*lasting, open.settings) = (settings.clone(), local_settings.clone());
            }
            (_, Some(Transaction { failed: true, .. })) => return Err(has_failed()),
            (Step::Begin { .. }, Some(_)) => {}
            (Step::Set { read_only }, Some(open)) => open.read_only = read_only.unwrap_or(open.read_only),
            (Step::Savepoint(name), Some(open)) => {
                let (view, settings, local_settings) = (open.view.clone(), lasting.clone(), open.settings.clone());
                open.savepoints.push(Savepoint { name, view, settings, local_settings });
            }
            (Step::Release(name), Some(open)) => open.savepoints.truncate(position(open, &name)?),
        }
        Ok(None)
    }

    async fn apply(&self, base: &Catalog, changed: &Catalog) -> Result<()> {
        let is_own = |key: &Key| {
            key.is_temp() || matches!(&self.access, super::Access::Reader(user, _) if *key == Key::user(user))
        };
        if self.access.is_reader() && !changed.changes(base).all(|(key, ..)| is_own(key)) {
            self.access.allows("change what is shared")?;
        }
        if let Some(open) = &mut self.standing.lock().transaction {
            open.view = changed.rebased(base, &open.view)?;
            return Ok(());
        }
        let ((base, temp_base), (changed, temp)) = (base.split(), changed.split());
        if changed.changes(&base).next().is_some() {
            self.database.0.commit(base, changed).await?;
        }
        let mut standing = self.standing.lock();
        standing.temp = temp.rebased(&temp_base, &standing.temp)?;
        Ok(())
    }

    /// Makes the changes from `base` to `changed`, and then compacts the tables that they leave in need of it.
    pub(crate) async fn commit(&self, base: &Catalog, changed: Catalog) -> Result<()> {
        self.apply(base, &changed).await?;
        for (key, before, after) in changed.changes(base) {
            let table = |entry: Option<&Entry>| entry.and_then(|entry| Some(entry.object.table()?.id));
            if table(before).is_some() && table(before) == table(after) {
                // The change stands, and compacting is tried again after the next.
                let _ = self.compact(key, Effort::Due).await;
            }
        }
        Ok(())
    }

    /// Makes a change that is cheap to work out again.
    pub(crate) async fn change(&self, change: impl Fn(&mut Catalog) -> Result<()>) -> Result<()> {
        let mut attempts = 0;
        loop {
            let base = self.catalog()?;
            let mut changed = base.clone();
            change(&mut changed)?;
            match self.commit(&base, changed).await {
                Err(Error::Conflict(_)) if attempts < ATTEMPTS => attempts += 1,
                outcome => return outcome,
            }
        }
    }

    pub(crate) async fn compact(&self, key: &Key, effort: Effort) -> Result<()> {
        let base = self.catalog()?;
        let Some(Object::Table(table, role)) = base.get(key) else { return Ok(()) };
        // Its follower does that, and counts on being its only writer.
        if matches!(role, Role::Subscribed(_)) {
            return Ok(());
        }
        // A transaction compacts only the segments that it added, so that it conflicts with no more than it must.
        let shared = self.standing.lock().transaction.as_ref().and_then(|open| open.base.get(key)?.table().cloned());
        let is_shared = |part: &crate::store::Part| {
            shared.iter().flat_map(|t| &t.parts).any(|known| known.segment.id == part.segment.id)
        };
        let first = shared.as_ref().and_then(|_| table.parts.iter().rposition(is_shared)).map_or(0, |last| last + 1);
        let due: Vec<_> = compact::due(&table.parts[first..], effort)
            .into_iter()
            .map(|at| first + at.start..first + at.end)
            .collect();
        if due.is_empty() {
            return Ok(());
        }
        self.handles.meter.enter(format!("compacting {key}"));
        let loader = self.loader(table, &self.state(&self.settings())?)?;
        let mut changed = base.clone();
        changed.update(key, Object::Table(compact::rewritten(table, due, &loader).await?.into(), role.clone()));
        self.apply(&base, &changed).await
    }

    pub(super) async fn checkpoint(&self, scope: &super::Scope<'_>) -> Result<()> {
        for (key, _) in scope.catalog.entries() {
            match self.compact(key, Effort::Thorough).await {
                Ok(()) | Err(Error::Conflict(_)) => {}
                failed => return failed,
            }
        }
        self.database.0.clean()
    }
}
