//! The kinds of thing that have names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Key;
use super::source::Source;
use super::subscription::{Replica, Subscription};
use crate::statement::Kind;
use crate::store::{Id, Table};

#[derive(Debug, Clone)]
pub(crate) enum Object {
    Schema,
    Source(Arc<Source>),
    Table(Arc<Table>, Role),
    View(Arc<View>),
    /// It is also the schema of its tables.
    Subscription(Arc<Subscription>),
    User(User),
}

/// A read-only user of the server.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct User {
    /// Differs for one who is dropped and made again.
    pub id: Id,
    /// What proves the password.
    pub verifier: Arc<str>,
}

/// Who changes a table's rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Plain,
    Materialized(Arc<View>, Arc<Marks>),
    Subscribed(Arc<Replica>),
    /// farjoin itself, one writer at a time.
    Log,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub sql: String,
    /// The names given to its first columns.
    pub columns: Vec<String>,
    /// The tables, views and sources that it names.
    pub needs: Vec<Key>,
}

/// The values of partition keys, as text.
pub(crate) type KeyValues = Vec<Option<String>>;

/// What a materialized view's inputs were when it was last brought up to date with all of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// Sums up its own SQL, that of the views in it, and how its inputs are read. Zero if no marks were taken.
    pub definition: u32,
    pub inputs: Vec<InputMarks>,
    /// The partitions that have been rebuilt since then by name, from inputs that no mark describes.
    pub unmarked: BTreeSet<KeyValues>,
}

/// For each value of the keys that can be traced to an input, its rows and the sum of their hashes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(KeyValues, (i64, i64))>", into = "Vec<(KeyValues, (i64, i64))>")]
pub(crate) struct InputMarks(pub BTreeMap<KeyValues, (i64, i64)>);

impl From<Vec<(KeyValues, (i64, i64))>> for InputMarks {
    fn from(pairs: Vec<(KeyValues, (i64, i64))>) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<InputMarks> for Vec<(KeyValues, (i64, i64))> {
    fn from(marks: InputMarks) -> Self {
        marks.0.into_iter().collect()
    }
}

impl Object {
    pub fn plain(table: Table) -> Self {
        Self::Table(Arc::new(table), Role::Plain)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Schema => Kind::Schema,
            Self::Source(_) => Kind::Source,
            Self::Table(_, Role::Plain | Role::Log) => Kind::Table,
            Self::Table(_, Role::Materialized(..)) => Kind::MaterializedView,
            Self::Table(_, Role::Subscribed(_)) => Kind::SubscribedTable,
            Self::View(_) => Kind::View,
            Self::Subscription(_) => Kind::Subscription,
            Self::User(_) => Kind::User,
        }
    }

    pub fn table(&self) -> Option<&Arc<Table>> {
        if let Self::Table(table, _) = self { Some(table) } else { None }
    }

    pub(super) fn holds_tables(&self) -> bool {
        matches!(self, Self::Schema | Self::Subscription(_))
    }

    pub fn needs(&self) -> &[Key] {
        match self {
            Self::View(view) | Self::Table(_, Role::Materialized(view, _)) => &view.needs,
            Self::Subscription(subscription) => &subscription.needs,
            _ => &[],
        }
    }
}
