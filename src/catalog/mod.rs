//! What names mean: local tables and views in schemas, attached sources, and the system tables.

mod merge;
pub(crate) mod object;
pub(crate) mod password;
pub(crate) mod source;
mod stored;
pub(crate) mod subscription;
pub(crate) mod system;

use std::collections::BTreeMap;
use std::sync::Arc;

use farjoin_connector::{Name, TableName};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::suggestion;
use crate::statement::Existing;
pub(crate) use crate::statement::Kind;
use crate::store::{Id, new_id};
use crate::{Error, Reason, Result};
pub(crate) use object::{Object, Role, User, View};
use source::Source;

pub(crate) const DEFAULT_SCHEMA: &str = "main";
const SYSTEM_SCHEMA: &str = "system";
const TEMP_SCHEMA: &str = "temp";
/// No SQL can name it.
const USER_SCHEMA: &str = "\0users";
const BUILT_IN: [&str; 3] = [DEFAULT_SCHEMA, SYSTEM_SCHEMA, TEMP_SCHEMA];

/// A folded name. Schemas and sources themselves have no schema.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key {
    pub schema: String,
    pub name: String,
}

impl Key {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: Name::fold(schema), name: Name::fold(name) }
    }

    pub fn top(name: &str) -> Self {
        Self::new("", name)
    }

    pub fn system(name: &str) -> Self {
        Self::new(SYSTEM_SCHEMA, name)
    }

    pub fn user(name: &str) -> Self {
        Self::new(USER_SCHEMA, name)
    }

    pub fn is_user(&self) -> bool {
        self.schema == USER_SCHEMA
    }

    pub fn is_temp(&self) -> bool {
        self.schema == TEMP_SCHEMA
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.schema.as_str() {
            "" | DEFAULT_SCHEMA | TEMP_SCHEMA | USER_SCHEMA => f.write_str(&self.name),
            schema => write!(f, "{schema}.{}", self.name),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub spelling: String,
    /// Every change gives it a new one.
    pub stamp: Id,
    pub object: Object,
}

/// Where a table's name points, whether or not anything is there.
pub(crate) enum Place {
    Local(Key),
    System(String),
    Remote(Arc<Source>, TableName),
}

/// One version of a database's catalog, with a session's TEMP tables. Clones share their entries.
#[derive(Debug, Clone, Default)]
pub(crate) struct Catalog(Arc<BTreeMap<Key, Entry>>);

impl Catalog {
    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.0.get(key)
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.0.get(key).map(|entry| &entry.object)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.0.iter()
    }

    /// The tables and views that users made.
    pub fn relations(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries().filter(|(key, _)| !key.schema.is_empty() && key.schema != SYSTEM_SCHEMA && !key.is_user())
    }

    pub fn in_schema(&self, schema: &str) -> impl Iterator<Item = (&Key, &Entry)> {
        self.0.range(Key::new(schema, "")..).take_while(move |(key, _)| key.schema == schema)
    }

    pub fn schemas(&self) -> impl Iterator<Item = &str> {
        let made =
            self.in_schema("").filter(|(_, entry)| entry.object.holds_tables()).map(|(key, _)| key.name.as_str());
        BUILT_IN.into_iter().chain(made)
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        if let Object::User(user) = self.get(&Key::user(name))? { Some(user) } else { None }
    }

    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.in_schema(USER_SCHEMA).map(|(key, _)| key.name.as_str())
    }

    pub fn has_schema(&self, name: &str) -> bool {
        BUILT_IN.contains(&name) || self.get(&Key::top(name)).is_some_and(Object::holds_tables)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.in_schema("")
            .filter_map(|(_, entry)| if let Object::Source(source) = &entry.object { Some(source) } else { None })
    }

    pub fn source(&self, name: &str) -> Result<Arc<Source>> {
        match self.get(&Key::top(name)) {
            Some(Object::Source(source)) => Ok(Arc::clone(source)),
            _ if crate::statement::looks_like_address(name) => {
                Err(Error::invalid("a source goes by the name that ATTACH gave it"))
            }
            _ => Err(Error::unknown("source", name, self.sources().map(|source| &*source.name))),
        }
    }

    pub fn locate(&self, path: &[Name]) -> Result<Place> {
        let first = path.first().map(|name| Name::fold(&name.text)).unwrap_or_default();
        Ok(match (path, self.get(&Key::top(&first))) {
            ([_], _) if self.0.contains_key(&Key::new(TEMP_SCHEMA, &first)) => {
                Place::Local(Key::new(TEMP_SCHEMA, &first))
            }
            ([_], _) => Place::Local(Key::new(DEFAULT_SCHEMA, &first)),
            ([_, schema @ .., table], Some(Object::Source(source))) if schema.len() <= 1 => {
                Place::Remote(Arc::clone(source), TableName { schema: schema.first().cloned(), table: table.clone() })
            }
            ([_, table], _) if first == SYSTEM_SCHEMA => Place::System(Name::fold(&table.text)),
            ([_, table], _) if self.has_schema(&first) => Place::Local(Key::new(&first, &table.text)),
            // A client that knows only two parts has a source's other schemas listed as `"source.schema"`.
            ([both, table], None)
                if let Some((source, schema)) = both.text.split_once('.')
                    && let Ok(source) = self.source(source) =>
            {
                Place::Remote(
                    source,
                    TableName { schema: Some(Name { text: schema.to_owned(), quoted: true }), table: table.clone() },
                )
            }
            (_, None) if path.len() <= 3 && !self.has_schema(&first) => {
                let known = self.sources().map(|source| &*source.name).chain(self.schemas());
                return Err(Error::unknown("source or schema", &path[0].text, known));
            }
            _ => return Err(Error::invalid(format!("the name {} has too many parts", path.iter().join(".")))),
        })
    }

    /// The key of something local that is to be changed.
    pub fn key(&self, path: &[Name]) -> Result<Key> {
        match self.locate(path)? {
            Place::Local(key) => Ok(key),
            Place::System(_) => Err(Error::invalid("the system tables are read-only")),
            Place::Remote(source, _) => Err(Error::invalid(format!(
                "at source \"{}\" only CREATE TABLE, INSERT and DROP TABLE can be run, and only if it is READ_WRITE",
                source.name
            ))),
        }
    }

    /// The key of something that is to be made. A TEMP table and a shared one may not have one name.
    pub fn new_key(&self, path: &[Name], temp: bool) -> Result<Key> {
        let key = self.key(path)?;
        let shared = Key::new(DEFAULT_SCHEMA, &key.name);
        match (temp || (key.is_temp() && path.len() > 1), key.is_temp() || key == shared) {
            (true, false) => Err(Error::invalid("a TEMP table has no schema")),
            (true, true) if self.0.contains_key(&shared) => Err(Error::invalid(format!(
                "a shared table \"{key}\" already exists, and a TEMP table may not hide it"
            ))),
            (true, true) => Ok(Key::new(TEMP_SCHEMA, &key.name)),
            (false, _) if key.is_temp() => Err(Error::invalid(format!("a TEMP table \"{key}\" already exists"))),
            (false, _) if self.get(&Key::top(&key.schema)).is_some_and(|schema| schema.kind() != Kind::Schema) => {
                Err(Error::invalid(format!("\"{}\" is a subscription, and holds only its own tables", key.schema)))
            }
            (false, _) => Ok(key),
        }
    }

    pub fn missing(&self, kind: Kind, key: &Key) -> Error {
        let known =
            self.entries().filter(|(known, _)| known.schema.is_empty() == key.schema.is_empty() && !known.is_user());
        let mut hint = suggestion(&key.to_string(), known.map(|(known, _)| known.to_string()));
        if let (Kind::Table, DEFAULT_SCHEMA, "", Some(source)) = (kind, &*key.schema, &*hint, self.sources().next()) {
            hint = format!("; a source's table is written {}.{key}", source.name);
        }
        Error::of(
            if key.schema.is_empty() { Reason::Missing } else { Reason::MissingTable },
            format!("there is no {kind} \"{key}\"{hint}"),
        )
    }

    /// What has this name, which must be of this kind.
    pub fn expect(&self, key: &Key, kind: Kind) -> Result<&Object> {
        match self.get(key) {
            Some(object) if object.kind() == kind => Ok(object),
            Some(other) => {
                Err(Error::invalid(format!("\"{key}\" is a {}, not a {kind}{}", other.kind(), other.kind().advice())))
            }
            None => Err(self.missing(kind, key)),
        }
    }

    /// Whether a statement that makes this has anything to do.
    pub fn admits(&self, key: &Key, kind: Kind, existing: Existing) -> Result<bool> {
        let built_in = (key.schema.is_empty() && BUILT_IN.contains(&&*key.name)).then_some(Kind::Schema);
        match (self.get(key).map(Object::kind).or(built_in), existing) {
            (None, _) => Ok(true),
            (Some(old), Existing::Keep) if old == kind || !key.schema.is_empty() => Ok(false),
            (Some(old), Existing::Replace) if old == kind => Ok(true),
            (Some(old), _) => Err(Error::of(Reason::Exists, format!("{old} \"{key}\" already exists"))),
        }
    }

    pub fn put(&mut self, key: Key, spelling: &str, object: Object) {
        Arc::make_mut(&mut self.0).insert(key, Entry { spelling: spelling.to_owned(), stamp: new_id(), object });
    }

    /// Puts this in place of what has the name, which keeps its spelling.
    pub fn update(&mut self, key: &Key, object: Object) {
        let spelling = self.entry(key).map_or(key.name.clone(), |entry| entry.spelling.clone());
        self.put(key.clone(), &spelling, object);
    }

    pub fn remove(&mut self, key: &Key) -> Option<Object> {
        Arc::make_mut(&mut self.0).remove(key).map(|entry| entry.object)
    }

    /// The views that need something, directly or not, each after all that it needs.
    pub fn dependents(&self, key: &Key) -> Vec<Key> {
        fn visit(catalog: &Catalog, key: &Key, seen: &mut Vec<Key>, found: &mut Vec<Key>) {
            for (dependent, _) in catalog.entries().filter(|(_, entry)| entry.object.needs().contains(key)) {
                if !seen.contains(dependent) {
                    seen.push(dependent.clone());
                    visit(catalog, dependent, seen, found);
                    found.push(dependent.clone());
                }
            }
        }
        let mut found = Vec::new();
        visit(self, key, &mut vec![key.clone()], &mut found);
        found.reverse();
        found
    }

    /// Removes something with all that is in it, and with `cascade` all that needs it.
    pub fn drop_object(&mut self, key: &Key, cascade: bool) {
        let members = self.in_schema(&key.name).filter(|_| key.schema.is_empty()).map(|(member, _)| member.clone());
        for key in members.chain([key.clone()]).collect_vec() {
            let mut dependents = if cascade { self.dependents(&key) } else { Vec::new() };
            // Only its own statement can clear its source of it.
            dependents.retain(|dependent| !dependent.schema.is_empty());
            dependents.iter().chain([&key]).for_each(|key| drop(self.remove(key)));
        }
    }

    /// The shared entries, and the TEMP ones.
    pub fn split(&self) -> (Self, Self) {
        if self.in_schema(TEMP_SCHEMA).next().is_none() {
            return (self.clone(), Self::default());
        }
        let (temp, shared) =
            self.entries().map(|(key, entry)| (key.clone(), entry.clone())).partition(|(key, _)| key.is_temp());
        (Self(Arc::new(shared)), Self(Arc::new(temp)))
    }

    pub fn with(mut self, temp: &Self) -> Self {
        for (key, entry) in temp.entries() {
            Arc::make_mut(&mut self.0).insert(key.clone(), entry.clone());
        }
        self
    }
}
