//! Live copies of PostgreSQL tables. `docs/subscriptions.md` argues why a crash loses and repeats nothing.
//!
//! The statements here only change the catalog and wait on it. One [follower](follower) for each
//! subscription, in whichever process holds its lock, does the work.

mod changes;
mod follower;
mod load;
mod queue;
mod replica;
mod start;
pub(crate) mod tasks;

use std::sync::Arc;
use std::time::Duration;

use farjoin_connector::{Link, Name, TableEntry, TableName};
use farjoin_postgres::replication::catalog as remote;
use farjoin_postgres::replication::{Lsn, Wire};

use crate::catalog::source::Source;
use crate::catalog::subscription::{Replica, State, Subscription};
use crate::catalog::{Catalog, Key, Kind, Object, Role};
use crate::run::reader::find_table;
use crate::statement::{Existing, Path, Subscribe, Tables};
use crate::store::{Layout, Table, new_id};
use crate::{Error, Result, Session};

/// A SYNC gives up once following has failed this often, however passing the cause.
const ATTEMPTS: u64 = 6;

fn subscription(catalog: &Catalog, name: &str) -> Result<Arc<Subscription>> {
    catalog.expect(&Key::top(name), Kind::Subscription)?;
    catalog.subscription(name).cloned().ok_or_else(|| catalog.missing(Kind::Subscription, &Key::top(name)))
}

fn amend(catalog: &mut Catalog, name: &str, change: impl FnOnce(&mut Subscription)) -> Result<()> {
    let mut changed = Arc::unwrap_or_clone(subscription(catalog, name)?);
    change(&mut changed);
    catalog.update(&Key::top(name), Object::Subscription(Arc::new(changed)));
    Ok(())
}

fn add_tables(catalog: &mut Catalog, name: &str, tables: &[TableEntry]) -> Result<()> {
    for TableEntry { schema, name: table } in tables {
        let (key, schema) = (Key::new(name, table), schema.clone().unwrap_or_default());
        if catalog.get(&key).is_some() {
            return Err(Error::invalid(format!(
                "subscription \"{name}\" has a table \"{table}\" already; one of that name needs a subscription of its own"
            )));
        }
        let replica = Replica {
            id: new_id(),
            schema,
            name: table.clone(),
            state: State::Loading,
            description: None,
            padded: Vec::new(),
        };
        let empty = Table::new(Layout::new(&Default::default(), Vec::new(), Vec::new(), "UTC".into())?);
        catalog.put(key, table, Object::Table(Arc::new(empty), Role::Subscribed(Arc::new(replica))));
    }
    Ok(())
}

fn check_writable(source: &Source) -> Result<()> {
    let advice = "attach it with (READ_WRITE), or subscribe to a PUBLICATION that is there";
    source.options.writable.then_some(()).ok_or_else(|| {
        Error::invalid(format!("a publication cannot be changed at read-only source \"{}\"; {advice}", source.name))
    })
}

async fn find_tables(source: &Source, link: &mut Link, paths: &[Path]) -> Result<Vec<TableEntry>> {
    let mut tables = Vec::new();
    for path in paths {
        let name = match &path[..] {
            [table] => TableName { schema: None, table: table.clone() },
            [.., schema, table] => TableName { schema: Some(schema.clone()), table: table.clone() },
            [] => continue,
        };
        let missing = || Error::invalid(format!("source \"{}\" has no table \"{name}\"", source.name));
        tables.push(find_table(source, link, &name).await?.ok_or_else(missing)?.entry);
    }
    Ok(tables)
}

/// Fails, with the fix, unless each table can be copied and followed.
async fn check_tables(
    link: &mut Link,
    subscription: &Subscription,
    tables: &[TableEntry],
) -> farjoin_connector::Result<()> {
    let (dialect, mut reads) = (link.dialect(), Vec::new());
    for (table, found) in tables.iter().zip(remote::describe(link, &subscription.publication(), tables).await?) {
        let found = start::usable(subscription, table, found)?;
        let columns: Vec<_> = found.columns.iter().map(|column| dialect.quote(&column.name)).collect();
        reads.push(format!("SELECT {} FROM {} LIMIT 0", columns.join(", "), dialect.table_name(table)));
    }
    link.run(farjoin_connector::Purpose::Catalog, reads).await.map(drop)
}

impl Session {
    pub(crate) async fn subscribe(&self, name: &Name, action: Subscribe) -> Result<()> {
        self.outside_transaction("a statement on a subscription")?;
        let (spelling, name) = (&name.text, &Name::fold(&name.text));
        match action {
            Subscribe::Create { source, tables, existing } => {
                self.create_subscription(spelling, &source.text, tables, existing).await
            }
            Subscribe::Sync => self.sync(name).await,
            Subscribe::Enable(enabled) => {
                self.change(|catalog| amend(catalog, name, |subscription| subscription.enabled = enabled)).await?;
                self.database.keep_following()
            }
            Subscribe::Add(paths) => self.add_to_subscription(name, &paths).await,
            Subscribe::Remove(paths) => self.remove_from_subscription(name, &paths).await,
            Subscribe::Drop { if_exists, .. } if if_exists && self.catalog()?.get(&Key::top(name)).is_none() => Ok(()),
            Subscribe::Drop { cascade, force, .. } => self.drop_subscription(name, cascade, force).await,
        }
    }

    /// It is in the catalog before anything is made at the source, so that a kill leaves nothing there that is not known here.
    async fn create_subscription(
        &self,
        spelling: &str,
        source: &str,
        tables: Tables,
        existing: Existing,
    ) -> Result<()> {
        let (key, catalog) = (Key::top(spelling), self.catalog()?);
        if !catalog.admits(&key, Kind::Subscription, existing)? {
            return Ok(());
        }
        let source = catalog.source(source)?;
        let (mut link, failed) = (self.link_to(&source).await?, |error| source.failure(error));
        Wire::open(link.connection()).await.map_err(start::with_role_advice).map_err(failed)?;
        remote::check_server(&mut link).await.map_err(failed)?;
        let (publication, tables) = match tables {
            Tables::Listed(paths) => {
                (None, check_writable(&source).and(Ok(find_tables(&source, &mut link, &paths)))?.await?)
            }
            Tables::Publication(name) => {
                let name = if name.quoted { name.text } else { name.text.to_ascii_lowercase() };
                let missing = || Error::invalid(format!("source \"{}\" has no publication \"{name}\"", source.name));
                (Some(name.clone()), remote::published(&mut link, &name).await.map_err(failed)?.ok_or_else(missing)?)
            }
        };
        let (cluster, position, synced, failures, failure) = Default::default();
        let needs = [Key::top(&source.name)];
        let new = Arc::new(Subscription {
            id: new_id(),
            needs,
            publication,
            enabled: true,
            cluster,
            position,
            synced,
            failures,
            failure,
        });
        check_tables(&mut link, &new, &tables).await.map_err(failed)?;
        drop(link);
        self.change(|catalog| {
            catalog.admits(&key, Kind::Subscription, Existing::Refuse)?;
            catalog.put(key.clone(), spelling, Object::Subscription(Arc::clone(&new)));
            add_tables(catalog, &key.name, &tables)
        })
        .await?;
        self.handles.meter.enter("making a slot, once the source's open transactions have ended".to_owned());
        let made = self.follow_until(&key.name, 1, |_, subscription| Ok(subscription.position != Lsn::default())).await;
        if made.is_err() {
            self.drop_subscription(&key.name, false, false).await?;
        }
        made
    }

    /// Has a subscription followed, here or elsewhere, until the catalog says that it has come far enough.
    async fn follow_until(
        &self,
        name: &str,
        attempts: u64,
        is_done: impl Fn(&Catalog, &Subscription) -> Result<bool>,
    ) -> Result<()> {
        let (first, mut pause) = (subscription(&self.catalog()?, name)?, Duration::from_millis(1));
        let task = self.database.follower(name, &first);
        let outcome = loop {
            let catalog = self.catalog()?;
            let now = subscription(&catalog, name)?;
            let failures = now.failures.saturating_sub(first.failures);
            match now.failure.as_ref().filter(|failure| failures >= if failure.is_transient { attempts } else { 1 }) {
                _ if !now.enabled || now.id != first.id => {
                    break Err(Error::invalid(format!(
                        "subscription \"{name}\" is disabled; ENABLE it with ALTER SUBSCRIPTION"
                    )));
                }
                Some(failure) if failure.is_transient => {
                    break Err(catalog
                        .source(now.source())?
                        .failure(farjoin_connector::Error::unreachable(&failure.message)));
                }
                Some(failure) => break Err(Error::invalid(format!("subscription \"{name}\": {}", failure.message))),
                None if let Some(outcome) = is_done(&catalog, &now).map(|done| done.then_some(())).transpose() => {
                    break outcome;
                }
                None => tokio::time::sleep(pause).await,
            }
            pause = (pause * 2).min(Duration::from_millis(10));
        };
        tasks::release(task).await;
        outcome
    }

    async fn sync(&self, name: &str) -> Result<()> {
        let catalog = self.catalog()?;
        let subscription = subscription(&catalog, name)?;
        let source = catalog.source(subscription.source())?;
        let mark = remote::mark(&mut self.link_to(&source).await?, &subscription.slot())
            .await
            .map_err(|error| source.failure(error))?;
        let is_done = |catalog: &Catalog, now: &Subscription| {
            let loading =
                catalog.replicas(name).find(|(.., replica)| matches!(replica.state, State::Loading | State::Reloading));
            self.handles.meter.enter(
                loading.map_or(format!("catching up with {}", source.name), |(key, ..)| format!("loading {key}")),
            );
            if now.synced < mark || loading.is_some() {
                return Ok(false);
            }
            catalog.replicas(name).try_for_each(|(key, _, replica)| replica.check_readable(key)).map(|()| true)
        };
        self.follow_until(name, ATTEMPTS, is_done).await
    }

    async fn add_to_subscription(&self, name: &str, paths: &[Path]) -> Result<()> {
        let mut catalog = self.catalog()?;
        let subscription = subscription(&catalog, name)?;
        let source = catalog.source(subscription.source())?;
        let mut link = self.link_to(&source).await?;
        let tables = find_tables(&source, &mut link, paths).await?;
        add_tables(&mut catalog, name, &tables)?;
        check_tables(&mut link, &subscription, &tables).await.map_err(|error| source.failure(error))?;
        for table in tables.iter().filter(|_| subscription.publication.is_none()) {
            check_writable(&source)?;
            remote::set_published(&mut link, &subscription.publication(), table, true)
                .await
                .map_err(|error| source.failure(error))?;
        }
        self.change(|catalog| self::subscription(catalog, name).and_then(|_| add_tables(catalog, name, &tables))).await
    }

    async fn remove_from_subscription(&self, name: &str, paths: &[Path]) -> Result<()> {
        let catalog = self.catalog()?;
        let subscription = subscription(&catalog, name)?;
        let keys: Vec<_> = paths.iter().filter_map(|path| Some(Key::new(name, &path.last()?.text))).collect();
        self.change(|catalog| {
            keys.iter()
                .try_for_each(|key| catalog.remove(key).map(drop).ok_or_else(|| catalog.missing(Kind::Table, key)))
        })
        .await?;
        let source = catalog.source(subscription.source())?;
        let removed =
            catalog.replicas(name).filter(|(key, ..)| keys.contains(key) && subscription.publication.is_none());
        for table in removed.map(|(.., replica)| replica.entry()).collect::<Vec<_>>() {
            let mut link = self.link_to(&source).await?;
            remote::set_published(&mut link, &subscription.publication(), &table, false)
                .await
                .map_err(|error| source.failure(error))?;
        }
        Ok(())
    }

    /// It leaves the catalog only after the source is clear of it.
    pub(crate) async fn drop_subscription(&self, name: &str, cascade: bool, force: bool) -> Result<()> {
        let (key, catalog) = (Key::top(name), self.catalog()?);
        let (subscription, mut without) = (subscription(&catalog, name)?, catalog.clone());
        without.drop_object(&key, cascade);
        without.check(&catalog)?;
        let source = catalog.source(subscription.source())?;
        let link = match self.link_to(&source).await {
            Err(error) if !force => return Err(error),
            link => link,
        };
        self.change(|catalog| amend(catalog, name, |subscription| subscription.enabled = false)).await?;
        let _lock = self.database.await_follower(&subscription).await?;
        let cleared = async {
            let (mut link, failed) = (link?, |error| source.failure(error));
            remote::drop_slot(&mut link, &subscription.slot()).await.map_err(failed)?;
            if subscription.publication.is_none() {
                remote::drop_publication(&mut link, &subscription.slot()).await.map_err(failed)?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = cleared.await {
            let left = format!(
                "the slot and any publication named {} may be left at the source: {error}",
                subscription.slot()
            );
            force.then(|| self.handles.meter.note(|done| done.notes.push(left))).ok_or(error)?;
        }
        self.change(|catalog| {
            catalog.drop_object(&key, cascade);
            Ok(())
        })
        .await
    }
}
