//! Entries as the records of a ledger.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::password::Prompt;
use super::source::Source;
use super::subscription::Subscription;
use super::{Catalog, Entry, Key, Object, Role, User, View};
use crate::statement::Options;
use crate::store::{Ledger, Record};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Stored {
    schema: String,
    name: String,
    is: Definition,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Definition {
    Schema,
    Source {
        address: Option<String>,
        options: Options,
    },
    Table(Role),
    View(Arc<View>),
    Subscription(Arc<Subscription>),
    /// As format 1 has one, by the verifier alone.
    User(Arc<str>),
    Account(User),
}

fn record(key: &Key, entry: &Entry) -> Record {
    let is = match &entry.object {
        Object::Schema => Definition::Schema,
        Object::Source(source) => {
            Definition::Source { address: source.stored_address.clone(), options: source.options.given.clone() }
        }
        Object::Table(_, role) => Definition::Table(role.clone()),
        Object::View(view) => Definition::View(Arc::clone(view)),
        Object::Subscription(subscription) => Definition::Subscription(Arc::clone(subscription)),
        Object::User(user) => Definition::Account(user.clone()),
    };
    let definition =
        serde_json::json!(Stored { schema: key.schema.clone(), name: entry.spelling.clone(), is }).to_string();
    Record { stamp: entry.stamp, definition, table: entry.object.table().cloned() }
}

impl Catalog {
    /// The records to remove and to add, for a ledger that holds `base` to hold this.
    pub fn records_since(&self, base: &Self) -> (Vec<Record>, Vec<Record>) {
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (key, before, after) in self.changes(base) {
            removed.extend(before.map(|entry| Record {
                stamp: entry.stamp,
                definition: String::new(),
                table: entry.object.table().cloned(),
            }));
            added.extend(after.map(|entry| record(key, entry)));
        }
        (removed, added)
    }

    /// A ledger's latest version. What it has in common with the `known` catalogs is shared with them.
    pub fn read(ledger: &Ledger, known: &[Self], prompt: &Prompt) -> Result<(i64, Self)> {
        let mut entries: HashMap<_, _> = known
            .iter()
            .flat_map(Self::entries)
            .map(|(key, entry)| (entry.stamp, (key.clone(), entry.clone())))
            .collect();
        let tables = known.iter().flat_map(Self::entries).filter_map(|(_, entry)| entry.object.table()).collect_vec();
        let (version, stamps, records) = ledger.read(&entries.keys().copied().collect(), &tables)?;
        for Record { stamp, definition, table } in records {
            let unreadable = || Error::invalid("the database's catalog has a record that this farjoin cannot read");
            let Stored { schema, name, is } = serde_json::from_str(&definition).map_err(|_| unreadable())?;
            let object = match is {
                Definition::Schema => Object::Schema,
                Definition::Source { address, options } => {
                    // One that is attached here already has its connections, and maybe a password.
                    let mut attached = known.iter().filter_map(|catalog| catalog.source(&name).ok());
                    match attached.find(|source| source.stored_address == address && source.options.given == options) {
                        Some(source) => Object::Source(source),
                        None => Object::Source(Arc::new(Source::remembered(&name, address, &options, prompt)?)),
                    }
                }
                Definition::Table(role) => Object::Table(table.ok_or_else(unreadable)?, role),
                Definition::View(view) => Object::View(view),
                Definition::Subscription(subscription) => Object::Subscription(subscription),
                Definition::User(verifier) => Object::User(User { id: 0, verifier }),
                Definition::Account(user) => Object::User(user),
            };
            entries.insert(stamp, (Key::new(&schema, &name), Entry { spelling: name, stamp, object }));
        }
        Ok((version, Self(Arc::new(stamps.iter().filter_map(|stamp| entries.remove(stamp)).collect()))))
    }
}
