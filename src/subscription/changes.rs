//! What a run of changes to one table comes to: the stored rows that go, and the rows that are added.
//!
//! A row that changes many times is written once. Rows are told apart by the text of their keys.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use farjoin_connector::Error as SourceError;
use farjoin_postgres::replication::{Change, Relation, Value, decode};
use itertools::Itertools;

use crate::store::{Deletion, RowId, Table};

pub(super) enum Event {
    Row(Arc<Relation>, Bytes),
    Truncate,
}

/// Why changes could not be applied.
pub(super) enum Fault {
    /// They do not fit the copy, which is then made again.
    Astray,
    Other(crate::Error),
}

impl From<SourceError> for Fault {
    fn from(_: SourceError) -> Self {
        Self::Astray
    }
}

impl From<crate::Error> for Fault {
    fn from(error: crate::Error) -> Self {
        Self::Other(error)
    }
}

/// How rows in the log map onto a table.
#[derive(Clone)]
pub(super) struct Shape {
    /// For each value in the log, its column.
    pub positions: Vec<usize>,
    pub key: Vec<usize>,
    pub padded: Vec<usize>,
}

/// A row that the changes add, unless a later one takes it away again.
struct Added {
    is_alive: bool,
    /// The stored row that it goes back to, by its place among those that go.
    origin: Option<usize>,
    /// An earlier row with the same key, in a table that has no unique one.
    twin: Option<usize>,
}

#[derive(Default)]
struct Net<'a> {
    /// The keys of the stored rows that go, one after another.
    removed: Vec<Value<'a>>,
    added: Vec<Added>,
    /// The values of the added rows, one row after another.
    values: Vec<Value<'a>>,
}

/// A key's values. One alone, as most are, needs no list.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'a>(Value<'a>, Vec<Value<'a>>);

fn net<'a>(changes: &'a [Bytes], key: &[usize], width: usize) -> Result<Net<'a>, Fault> {
    let identity = |row: &[Value<'a>]| Identity(row[key[0]], key[1..].iter().map(|n| row[*n]).collect());
    let (mut net, mut change) = (Net::default(), Change::default());
    let mut latest: HashMap<Identity, usize, datafusion::common::hash_utils::RandomState> = HashMap::default();
    latest.reserve(changes.len());
    for bytes in changes {
        change.parse(bytes, width)?;
        let (mut origin, mut before) = (None, None);
        if change.removes {
            let old = if change.old.is_empty() { &change.new } else { &change.old };
            before = latest.remove(&identity(old));
            if let Some(before) = before {
                (net.added[before].is_alive, origin) = (false, net.added[before].origin);
                latest.extend(net.added[before].twin.map(|twin| (identity(old), twin)));
            } else {
                origin = Some(net.removed.len() / key.len());
                net.removed.extend(key.iter().map(|n| old[*n]));
            }
        }
        if change.adds {
            for (n, value) in change.new.iter_mut().enumerate().filter(|(_, value)| **value == Value::Unchanged) {
                let sent = change.old.get(n).copied().filter(|old| matches!(old, Value::Text(_)));
                *value = sent.or(before.map(|before| net.values[before * width + n])).unwrap_or(Value::Unchanged);
            }
            let twin = latest.insert(identity(&change.new), net.added.len());
            net.added.push(Added { is_alive: true, origin, twin });
            net.values.extend(&change.new);
        }
    }
    Ok(net)
}

fn text<'a>(value: &Value<'a>) -> Option<&'a [u8]> {
    if let Value::Text(text) = value { Some(text) } else { None }
}

/// Puts the stored values in where an update left a large one as it was.
fn with_unchanged(
    sent: ArrayRef,
    kept: Vec<(usize, Option<RowId>)>,
    table: &Table,
    column: usize,
) -> Result<ArrayRef, Fault> {
    if kept.is_empty() {
        return Ok(sent);
    }
    let (mut picks, mut arrays) = ((0..sent.len()).map(|row| (0, row)).collect_vec(), vec![sent]);
    for (row, stored) in kept {
        let (values, at) = table.value(stored.ok_or(Fault::Astray)?, column)?;
        picks[row] = (arrays.len(), at);
        arrays.push(values);
    }
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect_vec(), &picks).map_err(crate::Error::from)?)
}

/// Deletes the stored rows that the changes take away, and returns those to add. Columns that the log lacks are NULL.
pub(super) fn apply(table: &mut Table, changes: &[Bytes], shape: &Shape) -> Result<RecordBatch, Fault> {
    let (schema, width): (SchemaRef, _) = (Arc::clone(table.schema()), shape.positions.len());
    let in_log = |column: &usize| shape.positions.iter().position(|own| own == column);
    let key =
        shape.key.iter().map(in_log).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()).ok_or(Fault::Astray)?;
    let net = net(changes, &key, width)?;
    let read = |values: &mut dyn Iterator<Item = _>, column: usize| {
        decode(values, schema.field(column), shape.padded.contains(&column))
    };
    let removed =
        |(n, column): (usize, &usize)| read(&mut net.removed.iter().skip(n).step_by(key.len()).map(text), *column);
    let keys: Vec<_> = shape.key.iter().enumerate().map(removed).try_collect()?;
    let stored = if net.removed.is_empty() { Vec::new() } else { table.find(&shape.key, &keys)? };
    let rows = || net.values.chunks(width).zip(&net.added).filter(|(_, added)| added.is_alive);
    let column = |column: usize| match in_log(&column) {
        None => Ok(new_null_array(schema.field(column).data_type(), rows().count())),
        Some(n) => {
            let kept = rows().enumerate().filter(|(_, (row, _))| row[n] == Value::Unchanged);
            let kept = kept.map(|(at, (_, added))| (at, added.origin.and_then(|origin| stored[origin])));
            with_unchanged(read(&mut rows().map(|(row, _)| text(&row[n])), column)?, kept.collect(), table, column)
        }
    };
    let columns = (0..schema.fields().len()).map(column).try_collect()?;
    let mut deletion = Deletion::default();
    for row in &stored {
        deletion.add(table, row.ok_or(Fault::Astray)?);
    }
    deletion.apply(table);
    Ok(RecordBatch::try_new(schema, columns).map_err(crate::Error::from)?)
}
