//! Finds out whether the slot still continues where the tables stand, and makes a new one if not.

use std::sync::Arc;
use std::time::Duration;

use farjoin_connector::{Error as SourceError, Link, TableEntry};
use farjoin_postgres::replication::catalog::{self as remote, Description};
use farjoin_postgres::replication::{Backlog, Feed, LogStream, Wire};

use super::{amend, subscription};
use crate::catalog::source::Source;
use crate::catalog::subscription::{Replica, State, Subscription};
use crate::catalog::{Catalog, Object, Role};
use crate::{Result, Session};

pub(super) fn with_role_advice(error: SourceError) -> SourceError {
    match error {
        SourceError::Refused { message, sqlstate } if sqlstate.as_deref() == Some("42501") => {
            SourceError::Refused { message: format!("{message}; run ALTER ROLE … REPLICATION there"), sqlstate }
        }
        other => other,
    }
}

/// The description of a table that can be followed, once it is published if the publication is ours.
pub(super) fn usable(
    subscription: &Subscription,
    table: &TableEntry,
    found: Option<Description>,
) -> Result<Description, SourceError> {
    let name = format!("{}.{}", table.schema.as_deref().unwrap_or_default(), table.name);
    match (found, &subscription.publication) {
        (None, _) => Err(SourceError::refused(format!("table {name} is gone"))),
        (Some(found), Some(publication)) if !found.is_published => {
            Err(SourceError::refused(format!("table {name} is not in publication {publication}; add it there")))
        }
        (Some(found), None) if found.has_heirs => Err(SourceError::refused(format!(
            "table {name} has tables that inherit from it, whose rows a copy would lack; subscribe to a PUBLICATION of them all"
        ))),
        (Some(found), _) => found.key(table).map(|_| found),
    }
}

fn forget_position(catalog: &mut Catalog, name: &str) -> Result<()> {
    let live = catalog.replicas(name).filter(|(.., replica)| replica.state == State::Live);
    let stale = live.map(|(key, table, replica)| {
        (key.clone(), Arc::clone(table), Replica { state: State::Reloading, ..Replica::clone(replica) })
    });
    for (key, table, replica) in stale.collect::<Vec<_>>() {
        catalog.update(&key, Object::Table(table, Role::Subscribed(Arc::new(replica))));
    }
    amend(catalog, name, |own| (own.position, own.synced) = Default::default())
}

/// The log from the subscription's position on. `link` is an ordinary connection to its source.
pub(super) async fn open(session: &Session, name: &str, source: &Source, link: &mut Link) -> Result<LogStream> {
    let (catalog, failed) = (session.catalog()?, |error| source.failure(error));
    let own = subscription(&catalog, name)?;
    let (slot, publication) = (own.slot(), own.publication());
    let mut wire = Wire::open(link.connection()).await.map_err(with_role_advice).map_err(failed)?;
    let (cluster, end_of_log) = wire.identify().await.map_err(failed)?;
    let found = loop {
        match remote::slot(link, &slot).await.map_err(failed)? {
            Some(found) if found.holder.is_some() => tokio::time::sleep(Duration::from_millis(20)).await,
            found => break found,
        }
    };
    let is_published = remote::published(link, &publication).await.map_err(failed)?.is_some();
    // A slot that is further on has let go of changes that are not here, as after a restore of this folder.
    let confirmed = found.and_then(|found| found.confirmed);
    let continues = confirmed.is_some_and(|confirmed| confirmed <= own.position);
    let mut position = own.position;
    if !(continues && is_published && own.cluster == cluster && own.position <= end_of_log) {
        session.change(|catalog| forget_position(catalog, name)).await?;
        remote::drop_slot(link, &slot).await.map_err(failed)?;
        // A slot fails on changes from before its publication.
        if !is_published && own.publication.is_some() {
            return Err(failed(SourceError::refused(format!("publication {publication} is gone"))));
        } else if !is_published {
            super::check_writable(source)?;
            let tables: Vec<_> = catalog.replicas(name).map(|(.., replica)| replica.entry()).collect();
            let found = remote::describe(link, &publication, &tables).await.map_err(failed)?;
            let safe =
                tables.into_iter().zip(found).filter(|(table, found)| usable(&own, table, found.clone()).is_ok());
            remote::create_publication(link, &publication, &safe.map(|(table, _)| table).collect::<Vec<_>>())
                .await
                .map_err(failed)?;
        }
        position = wire.create_slot(&slot, session.database.0.folder().is_none()).await.map_err(failed)?;
        let start =
            |own: &mut Subscription| (own.position, own.cluster, own.failure) = (position, cluster.clone(), None);
        session.change(|catalog| amend(catalog, name, start)).await?;
    }
    let mut backlog = None;
    if let Some(until) = Backlog::end(position, end_of_log).filter(|_| confirmed == Some(position)) {
        backlog = source.pool.sibling().try_get(Arc::new(drop)).await.map(|link| Backlog { link, until });
    }
    Ok(LogStream::start(wire, Feed { slot, publication }, position, backlog))
}
