//! The `system` schema.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use farjoin_connector::RemoteStatement;
use parking_lot::Mutex;

use super::local::LocalTable;
use super::{Catalog, Object};
use crate::{Error, Result};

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

fn counts<T>(rows: &[T], count: impl Fn(&T) -> Option<usize>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| i64::try_from(count(row)?).ok()).collect::<Int64Array>())
}

pub(crate) fn table(name: &str, catalog: &Catalog, history: &History) -> Result<LocalTable> {
    match name {
        "remote_queries" => {
            let rows = history.statements();
            let millis = rows.iter().map(|row| (row.elapsed.as_secs_f64() * 1e6).round() / 1e3);
            LocalTable::from_columns([
                ("source", texts(&rows, |row| row.source.to_string())),
                ("purpose", texts(&rows, |row| row.purpose.to_string())),
                ("sql", texts(&rows, |row| row.sql.clone())),
                ("keys", counts(&rows, |row| Some(row.keys))),
                ("rows", counts(&rows, |row| Some(row.rows))),
                ("bytes", counts(&rows, |row| Some(row.bytes))),
                ("elapsed_ms", Arc::new(Float64Array::from_iter_values(millis))),
            ])
        }
        "sources" => {
            let rows: Vec<_> = catalog.sources().collect();
            LocalTable::from_columns([
                ("source", texts(&rows, |source| source.name.to_string())),
                ("max_connections", counts(&rows, |source| Some(source.pool.max_connections()))),
            ])
        }
        "tables" => {
            let rows: Vec<_> = catalog.objects().collect();
            LocalTable::from_columns([
                ("schema_name", texts(&rows, |row| row.0)),
                ("table_name", texts(&rows, |row| row.1)),
                ("kind", texts(&rows, |row| row.2.kind())),
                ("rows", counts(&rows, |row| if let Object::Table(table) = row.2 { Some(table.rows()) } else { None })),
            ])
        }
        _ => Err(Error::unknown("system table", name, ["remote_queries", "sources", "tables"])),
    }
}
