//! The rows of local tables, in memory or in a folder.
//!
//! A [`Table`] is a value: a list of immutable segments, each with the rows that have been deleted
//! from it. A change makes a new value that shares the rest, so a reader keeps the one that it began with.

pub(crate) mod compact;
pub(crate) mod dictionary;
mod encoded;
mod folder;
mod ledger;
pub(crate) mod load;
mod lookup;
mod narrow;
pub(crate) mod provider;
mod prune;
pub(crate) mod scan;
pub(crate) mod segment;
mod table;

use std::hash::{BuildHasher, RandomState};

pub(crate) use folder::{Folder, Lock};
pub(crate) use ledger::{Ledger, Record};
pub(crate) use table::{Deletion, Keys, Layout, Part, RowId, SortKey, Table};

/// A number that nothing else in any process has.
pub(crate) type Id = i64;

pub(crate) fn new_id() -> Id {
    (RandomState::new().hash_one(()) >> 1).cast_signed()
}
