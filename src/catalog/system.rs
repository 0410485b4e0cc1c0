//! The `system` schema.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use farjoin_connector::RemoteStatement;
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Catalog, Entry, Key};
use crate::store::{SortKey, Table};
use crate::{Error, Result};

pub(crate) const NAMES: [&str; 7] =
    ["partitions", "refreshes", "remote_queries", "sources", "subscriptions", "tables", "users"];

/// A session's history is cut to its latest statements at this many bytes.
const HISTORY_BYTES: usize = 16 << 20;

/// The remote statements of a session.
#[derive(Debug, Default)]
pub(crate) struct History(Mutex<(VecDeque<RemoteStatement>, usize)>);

impl History {
    pub fn push(&self, mut statement: RemoteStatement) {
        let size = |statement: &RemoteStatement| size_of::<RemoteStatement>() + statement.sql.len();
        if size(&statement) > HISTORY_BYTES / 16 {
            statement.sql = crate::error::abridge(&statement.sql);
        }
        let (statements, bytes) = &mut *self.0.lock();
        *bytes += size(&statement);
        statements.push_back(statement);
        while *bytes > HISTORY_BYTES {
            *bytes -= statements.pop_front().as_ref().map_or(0, size);
        }
    }

    pub fn statements(&self) -> Vec<RemoteStatement> {
        self.0.lock().0.iter().cloned().collect()
    }
}

pub(crate) fn texts<T, S: AsRef<str>>(rows: &[T], text: impl Fn(&T) -> S) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(text)))
}

pub(crate) fn optional_texts<T, S: AsRef<str>>(rows: &[T], text: impl Fn(&T) -> Option<S>) -> ArrayRef {
    Arc::new(rows.iter().map(text).collect::<StringArray>())
}

pub(crate) fn counts<T>(rows: &[T], count: impl Fn(&T) -> Option<usize>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| i64::try_from(count(row)?).ok()).collect::<Int64Array>())
}

pub(crate) fn millis<T>(rows: &[T], time: impl Fn(&T) -> std::time::Duration) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| (time(row).as_secs_f64() * 1e6).round() / 1e3)))
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

/// The columns of the log of refreshes, which is a stored table.
pub(crate) fn refreshes() -> SchemaRef {
    let columns = [
        ("id", DataType::Int64),
        ("schema_name", DataType::Utf8),
        ("view_name", DataType::Utf8),
        ("mode", DataType::Utf8),
        ("started", farjoin_connector::values::timestamp_in(farjoin_connector::values::UTC)),
        ("partitions_rebuilt", DataType::Int64),
        ("rows", DataType::Int64),
        ("elapsed_ms", DataType::Float64),
        ("note", DataType::Utf8),
        ("error", DataType::Utf8),
    ];
    Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
}

pub(crate) async fn table(name: &str, catalog: &Catalog, history: &History) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let rows = match name {
        "remote_queries" => remote_queries(&history.statements())?,
        "sources" => {
            let rows: Vec<_> = catalog.sources().collect();
            batch([
                ("source", texts(&rows, |source| source.name.to_string())),
                (
                    "read_write",
                    Arc::new(BooleanArray::from(rows.iter().map(|source| source.options.writable).collect_vec())),
                ),
                ("max_connections", counts(&rows, |source| Some(source.pool.max_connections()))),
            ])?
        }
        "subscriptions" => super::subscription::status(catalog).await?,
        "tables" => tables(&catalog.relations().collect_vec())?,
        "users" => batch([("user_name", texts(&catalog.users().collect_vec(), |name| *name))])?,
        "partitions" => partitions(catalog)?,
        "refreshes" => {
            let log = catalog.get(&Key::system(name)).and_then(|log| log.table());
            return Ok((refreshes(), log.iter().flat_map(|log| log.batches()).try_collect()?));
        }
        _ => return Err(Error::unknown("system table", name, NAMES)),
    };
    Ok((rows.schema(), vec![rows]))
}

/// An error may hold an address, or a part of someone else's statement.
pub(crate) fn without_errors(rows: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    if let Some((n, _)) = rows.schema_ref().column_with_name("error") {
        columns[n] = Arc::new(
            columns[n].as_string::<i32>().iter().map(|error| error.and(Some("hidden"))).collect::<StringArray>(),
        );
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

fn remote_queries(rows: &[RemoteStatement]) -> Result<RecordBatch> {
    batch([
        ("source", texts(rows, |row| row.source.to_string())),
        ("purpose", texts(rows, |row| row.purpose.to_string())),
        ("sql", texts(rows, |row| row.sql.clone())),
        ("keys", counts(rows, |row| Some(row.keys))),
        ("rows", counts(rows, |row| Some(row.rows))),
        ("bytes", counts(rows, |row| Some(row.bytes))),
        ("elapsed_ms", millis(rows, |row| row.elapsed)),
    ])
}

fn tables(rows: &[(&Key, &Entry)]) -> Result<RecordBatch> {
    let count = |of: fn(&Table) -> usize| counts(rows, |(_, entry)| entry.object.table().map(|table| of(table)));
    let keys = |of: fn(&Table) -> String| {
        optional_texts(rows, |(_, entry)| entry.object.table().map(|table| of(table)).filter(|keys| !keys.is_empty()))
    };
    fn sorted(key: &SortKey) -> String {
        format!("{}{}", key.sql, if key.descending { " DESC" } else { "" })
    }
    batch([
        ("schema_name", texts(rows, |(key, _)| key.schema.clone())),
        ("table_name", texts(rows, |(_, entry)| entry.spelling.clone())),
        ("kind", texts(rows, |(_, entry)| entry.object.kind().to_string())),
        ("rows", count(Table::rows)),
        ("bytes", count(Table::bytes)),
        ("segments", count(|table| table.parts.len())),
        ("partition_by", keys(|table| table.layout.partition_by.join(", "))),
        ("order_by", keys(|table| table.layout.order_by.iter().map(sorted).join(", "))),
    ])
}

fn partitions(catalog: &Catalog) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (key, entry) in catalog.relations() {
        let table = entry.object.table().filter(|table| !table.layout.partition_by.is_empty());
        rows.extend(table.map(|table| table.partitions()).transpose()?.into_iter().flatten().map(|p| (key, entry, p)));
    }
    let name = |values: &[Option<String>]| match values {
        [only] => only.clone(),
        _ => Some(values.iter().map(|value| value.as_deref().unwrap_or("NULL")).join(", ")),
    };
    batch([
        ("schema_name", texts(&rows, |row| row.0.schema.clone())),
        ("table_name", texts(&rows, |row| row.1.spelling.clone())),
        ("partition", optional_texts(&rows, |row| name(&row.2.values))),
        ("rows", counts(&rows, |row| Some(row.2.rows))),
        ("bytes", counts(&rows, |row| Some(row.2.bytes))),
    ])
}
