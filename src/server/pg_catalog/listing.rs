//! The tables of a session and of its sources, in schemas as a PostgreSQL client sees them.
//!
//! A source's default schema has the source's name, and each of its others is `"source.schema"`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use farjoin_connector::{Name, TableEntry};
use itertools::Itertools;

use crate::catalog::{DEFAULT_SCHEMA, Object, Role};
use crate::session::Scope;
use crate::{Result, Session};

/// A source that takes longer is left out, so that it does not hold up a listing of the others.
const PATIENCE: Duration = Duration::from_secs(5);
/// PostgreSQL's own objects have the oids below this.
const FIRST_OID: u32 = 16_384;

#[derive(Default)]
pub(super) struct Relation {
    pub schema: String,
    pub name: String,
    /// As in `pg_class.relkind`.
    pub kind: &'static str,
    pub rows: Option<usize>,
    pub bytes: Option<usize>,
    pub definition: Option<String>,
    /// Known without asking a source.
    pub columns: Option<SchemaRef>,
}

impl Relation {
    pub fn is_temp(&self) -> bool {
        self.schema == "temp"
    }

    /// Whether its name alone finds it.
    pub fn is_visible(&self) -> bool {
        self.schema == DEFAULT_SCHEMA || self.is_temp()
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub schemas: BTreeMap<u32, String>,
    pub relations: BTreeMap<u32, Relation>,
}

/// Clients carry an oid from one query to the next, so it follows from the name.
fn number<T>(all: &mut BTreeMap<u32, T>, name: &str, value: T) {
    let first = FIRST_OID + (crc32fast::hash(name.as_bytes()) >> 2);
    all.insert((first..).find(|oid| !all.contains_key(oid)).unwrap_or(first), value);
}

async fn of_source(session: &Session, scope: &Scope<'_>, source: &str) -> Result<Vec<Relation>> {
    let usual = session.list(scope, source, None).await?;
    let all = session.list(scope, source, Some(&Name::unquoted("%"))).await?;
    let is_listed: HashSet<_> = usual.iter().cloned().collect();
    let others = all.into_iter().filter(|entry| !is_listed.contains(entry));
    let named = |entry: TableEntry| (format!("{source}.{}", entry.schema.as_deref().unwrap_or_default()), entry);
    let entries = usual.into_iter().map(|entry| (source.to_owned(), entry)).chain(others.map(named));
    let relation =
        |(schema, entry): (String, TableEntry)| Relation { schema, name: entry.name, kind: "r", ..Relation::default() };
    Ok(entries.filter(|(_, entry)| !entry.is_internal()).map(relation).collect())
}

impl Listing {
    /// Also returns a note on each source that is left out.
    pub async fn read(session: &Arc<Session>) -> Result<(Self, Vec<String>)> {
        let scope =
            Scope { catalog: session.catalog()?, settings: session.settings(), parameters: &Default::default() };
        let local = scope.catalog.relations().map(|(key, entry)| {
            let (kind, view) = match &entry.object {
                Object::View(view) => ("v", Some(view)),
                Object::Table(_, Role::Materialized(view, _)) => ("m", Some(view)),
                _ => ("r", None),
            };
            let table = entry.object.table();
            Relation {
                schema: key.schema.clone(),
                name: entry.spelling.clone(),
                kind,
                rows: table.map(|table| table.rows()),
                bytes: table.map(|table| table.bytes()),
                // It may hold a path, or SQL for a source.
                definition: view.filter(|_| !session.access.is_reader()).map(|view| view.sql.clone()),
                columns: table.map(|table| Arc::clone(table.schema())),
            }
        });
        let (mut relations, mut notes) = (local.collect_vec(), Vec::new());
        let sources = scope.catalog.sources().map(|source| &*source.name).collect_vec();
        let lists = sources
            .iter()
            .map(|source| tokio::time::timeout(PATIENCE, of_source(session, &scope, source)))
            .collect_vec();
        for (source, listed) in sources.iter().zip(futures::future::join_all(lists).await) {
            match listed {
                Ok(Ok(listed)) => relations.extend(listed),
                Ok(Err(error)) => notes.push(format!("tables are left out: {}", session.discreet(error))),
                Err(_) => {
                    notes.push(format!("tables are left out: source \"{source}\" did not answer in {PATIENCE:?}"))
                }
            }
        }
        let mut listing = Self::default();
        let made = scope.catalog.schemas().filter(|schema| !["system", "temp"].contains(schema));
        for schema in made.chain(sources).chain(relations.iter().map(|relation| relation.schema.as_str())).unique() {
            number(&mut listing.schemas, schema, schema.to_owned());
        }
        for relation in relations {
            number(&mut listing.relations, &format!("{}.{}", relation.schema, relation.name), relation);
        }
        Ok((listing, notes))
    }
}
