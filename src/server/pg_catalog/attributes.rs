//! `pg_attribute`, as a table that asks a source only for the columns of the tables that a query looks up.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parking_lot::Mutex;
use rusqlite::types::Value;
use rusqlite::vtab::{Context, Filters, IndexConstraintOp, IndexInfo, Module, VTab, VTabConnection, VTabCursor};
use rusqlite::{Connection, ffi};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::listing::Listing;
use crate::server::values::{Column, size_of};
use crate::{Error, Session};

struct Attribute {
    relation: u32,
    position: i64,
    column: Column,
    nullable: bool,
}

impl Attribute {
    /// The precision and scale of a decimal, one after the other.
    fn digits(&self) -> Option<i32> {
        (self.column.modifier >= 4).then_some(self.column.modifier - 4)
    }
}

type Field = (&'static str, fn(&Attribute) -> Value);

const FIELDS: [Field; 24] = [
    ("attrelid INTEGER", |a| a.relation.into()),
    ("attname TEXT", |a| a.column.name.clone().into()),
    ("atttypid INTEGER", |a| a.column.kind.oid().into()),
    ("attnum SMALLINT", |a| a.position.into()),
    ("attlen SMALLINT", |a| size_of(&a.column.kind).into()),
    ("atttypmod INT", |a| a.column.modifier.into()),
    ("attnotnull BOOLEAN", |a| (!a.nullable).into()),
    ("atthasdef BOOLEAN", |_| false.into()),
    ("attisdropped BOOLEAN", |_| false.into()),
    ("attislocal BOOLEAN", |_| true.into()),
    ("attidentity TEXT", |_| String::new().into()),
    ("attgenerated TEXT", |_| String::new().into()),
    ("attcompression TEXT", |_| String::new().into()),
    ("attstorage TEXT", |_| "p".to_owned().into()),
    ("attcollation INTEGER", |_| 0.into()),
    ("attndims INT", |_| 0.into()),
    ("attstattarget INT", |_| (-1).into()),
    ("attfdwoptions TEXT", |_| Value::Null),
    ("attoptions TEXT", |_| Value::Null),
    ("attacl TEXT", |_| Value::Null),
    ("_position INT", |a| a.position.into()),
    ("_length INT", |_| Value::Null),
    ("_precision INT", |a| a.digits().map(|digits| digits >> 16).into()),
    ("_scale INT", |a| a.digits().map(|digits| digits & 0x7ff).into()),
];

/// What one query knows of tables.
pub(super) struct Lookup {
    pub session: Arc<Session>,
    pub runtime: Handle,
    /// Closes when the query is dropped.
    pub wanted: watch::Receiver<()>,
    pub listing: OnceLock<Listing>,
    pub described: Mutex<HashMap<u32, Option<SchemaRef>>>,
    pub notes: Mutex<Vec<String>>,
}

impl Lookup {
    /// Runs work from SQLite's thread.
    pub fn wait<T>(&self, work: impl Future<Output = crate::Result<T>>) -> crate::Result<T> {
        let mut wanted = self.wanted.clone();
        self.runtime.block_on(async {
            tokio::select! {
                outcome = work => outcome,
                _ = wanted.changed() => Err(Error::invalid("the statement has ended")),
            }
        })
    }

    /// One table that cannot be described, as a broken view, does not fail a listing of all.
    fn attributes(&self, oid: u32) -> Vec<Attribute> {
        let Some(relation) = self.listing.get().and_then(|listing| listing.relations.get(&oid)) else {
            return Vec::new();
        };
        let describe = || {
            let sql = format!(
                "SELECT * FROM {}",
                [&relation.schema, &relation.name].map(|name| farjoin_connector::quoted(name)).join(".")
            );
            let failed =
                |error| self.notes.lock().push(format!("the columns of {} are left out: {error}", relation.name));
            self.wait(self.session.columns(&sql)).map_err(failed).ok()
        };
        let schema =
            relation.columns.clone().or_else(|| self.described.lock().entry(oid).or_insert_with(describe).clone());
        let fields = schema.iter().flat_map(|schema| schema.fields()).zip(1..);
        fields
            .map(|(field, position)| Attribute {
                relation: oid,
                position,
                column: Column::of(field),
                nullable: field.is_nullable(),
            })
            .collect()
    }
}

// A panic ends the query, and with it all that is kept here.
impl std::panic::RefUnwindSafe for Lookup {}

pub(super) fn install(connection: &Connection, lookup: Arc<Lookup>) -> rusqlite::Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    connection.create_module(c"pg_attribute", &MODULE, Some(lookup))
}

#[repr(C)]
struct Table {
    base: ffi::sqlite3_vtab,
    lookup: Arc<Lookup>,
}

// SAFETY: the pointers in `base` are SQLite's, and are used only through the connection that owns the table.
unsafe impl Send for Table {}

// SAFETY: it is `repr(C)` and starts with SQLite's header, as the trait asks.
unsafe impl VTab for Table {
    type Aux = Arc<Lookup>;
    type Cursor<'a> = Scan<'a>;

    fn connect(
        _: &mut VTabConnection,
        lookup: Option<&Arc<Lookup>>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> rusqlite::Result<(Cow<'static, CStr>, Self)> {
        let definition =
            CString::new(format!("CREATE TABLE x ({})", FIELDS.iter().map(|(declared, _)| declared).join(", ")))?;
        Ok((
            definition.into(),
            Self { base: Default::default(), lookup: Arc::clone(lookup.ok_or(rusqlite::Error::InvalidQuery)?) },
        ))
    }

    fn best_index(&self, info: &mut IndexInfo) -> rusqlite::Result<bool> {
        let by_relation = info.constraints().position(|c| {
            c.is_usable() && c.column() == 0 && c.operator() == IndexConstraintOp::SQLITE_INDEX_CONSTRAINT_EQ
        });
        by_relation.into_iter().for_each(|n| info.constraint_usage(n).set_argv_index(1));
        // So dear that it comes after every filter on the table's name.
        info.set_estimated_cost(if by_relation.is_some() { 1e6 } else { 1e18 });
        Ok(true)
    }

    fn open(&self) -> rusqlite::Result<Scan<'_>> {
        Ok(Scan { base: Default::default(), lookup: &self.lookup, rows: Vec::new(), at: 0 })
    }
}

#[repr(C)]
struct Scan<'a> {
    base: ffi::sqlite3_vtab_cursor,
    lookup: &'a Lookup,
    rows: Vec<Attribute>,
    at: usize,
}

// SAFETY: as for the table.
unsafe impl VTabCursor for Scan<'_> {
    fn filter(&mut self, _: c_int, _: Option<&CStr>, given: &Filters<'_>) -> rusqlite::Result<()> {
        let oids: Vec<u32> = match given.iter().next().map(Value::try_from) {
            None => self.lookup.listing.get().iter().flat_map(|listing| listing.relations.keys().copied()).collect(),
            Some(Ok(Value::Integer(oid))) => u32::try_from(oid).into_iter().collect(),
            Some(Ok(Value::Text(oid))) => oid.parse().into_iter().collect(),
            Some(_) => Vec::new(),
        };
        (self.rows, self.at) = (oids.into_iter().flat_map(|oid| self.lookup.attributes(oid)).collect(), 0);
        Ok(())
    }

    fn next(&mut self) -> rusqlite::Result<()> {
        self.at += 1;
        Ok(())
    }

    fn eof(&self) -> bool {
        self.at >= self.rows.len()
    }

    fn column(&self, context: &mut Context, column: c_int) -> rusqlite::Result<()> {
        let field = usize::try_from(column).ok().and_then(|column| FIELDS.get(column));
        context.set_result(field.map_or(Value::Null, |(_, value)| value(&self.rows[self.at])))
    }

    fn rowid(&self) -> rusqlite::Result<i64> {
        Ok(i64::from(self.rows[self.at].relation) << 24 | self.rows[self.at].position)
    }
}
