//! Commits are optimistic: a writer changes its own copy of the catalog, and that change is then made to the latest.

use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};

use super::{Catalog, Entry, Key, Object, Role};
use crate::store::new_id;
use crate::{Error, Result};

fn stamp(entry: Option<&Entry>) -> Option<i64> {
    entry.map(|entry| entry.stamp)
}

/// Two writers may both change the rows of a plain table, if not those of one segment.
fn merge_rows(base: &Entry, mine: &Entry, latest: &Entry) -> Option<Entry> {
    let rows = |entry: &'_ Entry| {
        if let Object::Table(table, Role::Plain) = &entry.object { Some(Arc::clone(table)) } else { None }
    };
    let merged = rows(mine)?.rebased(&*rows(base)?, &*rows(latest)?)?;
    Some(Entry { spelling: latest.spelling.clone(), stamp: new_id(), object: Object::plain(merged) })
}

impl Catalog {
    /// The names that mean something else than they do in `base`, each with its entry there and here.
    pub fn changes<'a>(
        &'a self,
        base: &'a Self,
    ) -> impl Iterator<Item = (&'a Key, Option<&'a Entry>, Option<&'a Entry>)> {
        let pairs = base.entries().merge_join_by(self.entries(), |a, b| a.0.cmp(b.0));
        let change = |pair: EitherOrBoth<(&'a Key, &'a Entry)>| {
            let key = pair.as_ref().into_left().0;
            let (before, after) = pair.map_any(|(_, entry)| entry, |(_, entry)| entry).left_and_right();
            (stamp(before) != stamp(after)).then_some((key, before, after))
        };
        pairs.filter_map(change)
    }

    /// `latest`, with the changes that lead from `base` to this.
    pub fn rebased(&self, base: &Self, latest: &Self) -> Result<Self> {
        if Arc::ptr_eq(&base.0, &latest.0) {
            return Ok(self.clone());
        }
        let mut merged = latest.clone();
        for (key, before, mine) in self.changes(base) {
            let theirs = latest.entry(key);
            let entry = if stamp(theirs) == stamp(before) {
                mine.cloned()
            } else {
                let kind = [mine, theirs, before].into_iter().flatten().map(|entry| entry.object.kind()).next();
                let what = format!("{} \"{key}\" was changed by another writer meanwhile", kind.iter().join(""));
                Some(
                    before
                        .zip(mine)
                        .zip(theirs)
                        .and_then(|((a, b), c)| merge_rows(a, b, c))
                        .ok_or(Error::Conflict(what))?,
                )
            };
            match entry {
                Some(entry) => Arc::make_mut(&mut merged.0).insert(key.clone(), entry),
                None => Arc::make_mut(&mut merged.0).remove(key),
            };
        }
        Ok(merged)
    }

    /// Fails if the changes since `base` leave anything without its schema, or a view without what it reads.
    pub fn check(&self, base: &Self) -> Result<()> {
        for (key, before, after) in self.changes(base) {
            let needed_by = |(_, entry): &(&Key, &Entry)| entry.object.needs().contains(key);
            match (before, after) {
                (Some(gone), None) if let Some((view, entry)) = self.entries().find(needed_by) => {
                    let (kind, gone) = (entry.object.kind(), gone.object.kind());
                    let or = if view.schema.is_empty() { "" } else { "; DROP … CASCADE drops both" };
                    return Err(Error::invalid(format!(
                        "{kind} \"{view}\" needs {gone} \"{key}\"; drop that first{or}"
                    )));
                }
                (_, None) if key.schema.is_empty() && self.in_schema(&key.name).next().is_some() => {
                    return Err(Error::Conflict(format!("schema \"{key}\" was given a table meanwhile")));
                }
                (_, Some(_)) if !key.schema.is_empty() && !key.is_user() && !self.has_schema(&key.schema) => {
                    return Err(Error::Conflict(format!("schema \"{}\" was dropped meanwhile", key.schema)));
                }
                (_, Some(new)) if let Some(need) = new.object.needs().iter().find(|need| self.get(need).is_none()) => {
                    let why = if need.is_temp() { "is a TEMP table" } else { "is gone" };
                    return Err(Error::invalid(format!(
                        "{} \"{key}\" needs \"{need}\", which {why}",
                        new.object.kind()
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
