//! What a subscription asks of the source's catalog, and the little that it changes there.

use std::time::Duration;

use farjoin_connector::dialect::postgres::BINARY;
use farjoin_connector::{Error, Link, Purpose, Result, Row, TableEntry};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::message::MARK_PREFIX;
use super::wire::malformed;
use super::{Lsn, Relation, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    number: i16,
    type_id: u32,
    modifier: i32,
    /// Renaming a label changes values, and sends no rows.
    labels: Option<String>,
    pub(super) declared: String,
    pub(super) collation: Option<String>,
    /// How it is generated, if it is.
    pub formula: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Leaf {
    name: String,
    /// Changes when the table is rewritten, which sends no rows either.
    file: u32,
    /// Changes when it, or a partition above it, is detached and attached again.
    #[serde(default)]
    attached: String,
    is_full: bool,
    key: Vec<String>,
}

/// All that a copy of a table depends on. If any of it changes, the table is copied again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub id: u32,
    /// Those that are published.
    pub columns: Vec<Attribute>,
    key: Vec<String>,
    /// The tables that hold its rows: its partitions, or itself.
    leaves: Vec<Leaf>,
    is_logged_table: bool,
    pub has_heirs: bool,
    has_policies: bool,
    pub is_published: bool,
    /// Changes when it leaves the publication and comes back.
    membership: Option<u32>,
    /// Changes with the publication's options and schemas, and when the table moves between schemas.
    #[serde(default)]
    setting: String,
    row_filter: Option<String>,
}

impl Description {
    /// The columns that tell rows apart in the log, by position, or what would have to change for there to be any.
    pub fn key(&self, table: &TableEntry) -> Result<Vec<usize>> {
        let refuse = |problem: String| Err(Error::refused(format!("table {} {problem}", BINARY.table_name(table))));
        let agrees = |leaf: &&Leaf| {
            leaf.is_full || (!self.key.is_empty() && leaf.key.iter().sorted().eq(self.key.iter().sorted()))
        };
        if !self.is_logged_table {
            return refuse("is not an ordinary, logged table, and so has no changes in the log".to_owned());
        } else if self.has_policies {
            return refuse("has row security, which the log ignores; subscribe as a role with BYPASSRLS".to_owned());
        } else if let Some(Leaf { name, .. }) = self.leaves.iter().find(|leaf| !agrees(leaf)) {
            return refuse(format!(
                "has no replica identity, and publishing it would make its own updates fail; \
                 give it a primary key, or run ALTER TABLE {name} REPLICA IDENTITY FULL"
            ));
        }
        let position =
            |name: &String| self.columns.iter().position(|column| column.name == *name && column.formula.is_none());
        match self.key.iter().map(position).collect::<Option<Vec<_>>>() {
            Some(key) if !key.is_empty() => Ok(key),
            _ if self.leaves.iter().all(|leaf| leaf.is_full) => {
                Ok(self.columns.iter().positions(|c| c.formula.is_none()).collect())
            }
            _ => refuse("has a replica identity that is generated or not published; set it to FULL".to_owned()),
        }
    }

    /// The rows that belong in a copy, as a condition that the source itself printed.
    pub fn condition(&self) -> Option<String> {
        let own = self.has_heirs.then(|| format!("tableoid = {}", self.id));
        own.into_iter().chain(self.row_filter.clone()).reduce(|a, b| format!("{a} AND ({b})"))
    }

    /// For each value of a row in the log, its column here. There is none if the table has another shape there.
    pub fn positions(&self, relation: &Relation) -> Option<Vec<usize>> {
        let position = |(name, type_id, modifier): &(String, u32, i32)| {
            self.columns.iter().position(|own| (&own.name, own.type_id, own.modifier) == (name, *type_id, *modifier))
        };
        let positions = relation.columns.iter().map(position).collect::<Option<Vec<_>>>()?;
        self.columns
            .iter()
            .enumerate()
            .all(|(n, column)| column.formula.is_some() || positions.contains(&n))
            .then_some(positions)
    }
}

async fn one(link: &mut Link, sql: String) -> Result<Row> {
    Ok(link.query(Purpose::Catalog, sql).await?.pop().unwrap_or(Row(Vec::new())))
}

/// Fails, with the fix, unless the server can be subscribed to.
pub async fn check_server(link: &mut Link) -> Result<()> {
    let sql = "SELECT current_setting('server_version_num')::int >= 140000, NOT pg_is_in_recovery(), current_setting('wal_level') = 'logical'";
    let fixes = [
        "subscriptions need PostgreSQL 14 or later",
        "it is a standby; subscribe to the primary",
        "its wal_level is not logical; run ALTER SYSTEM SET wal_level = logical there, and restart it",
    ];
    let row = one(link, sql.to_owned()).await?;
    fixes.into_iter().enumerate().find(|(n, _)| !row.flag(*n)).map_or(Ok(()), |(_, fix)| Err(Error::refused(fix)))
}

/// The columns of the index that the relation `r` is identified by, or else of its primary key.
const KEY: &str = "coalesce((SELECT json_agg(a.attname ORDER BY k.n) FROM pg_catalog.pg_index i, unnest(i.indkey) WITH ORDINALITY k(attnum, n), \
    pg_catalog.pg_attribute a WHERE i.indrelid = r.oid AND i.indimmediate AND i.indisvalid AND k.n <= i.indnkeyatts \
    AND CASE r.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END \
    AND a.attrelid = r.oid AND a.attnum = k.attnum), '[]')";

/// Each table as a publication has it or would have it, unless it is gone.
pub async fn describe(link: &mut Link, publication: &str, tables: &[TableEntry]) -> Result<Vec<Option<Description>>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let name = |(n, table): (usize, &TableEntry)| {
        format!("({n}, {}, {})", BINARY.text(table.schema.as_deref().unwrap_or_default()), BINARY.text(&table.name))
    };
    let (names, publication) = (tables.iter().enumerate().map(name).join(", "), BINARY.text(publication));
    // Lists of columns and filters of rows came with PostgreSQL 15, and are read through JSON for that.
    let sql = format!(
        "WITH p AS MATERIALIZED (SELECT schemaname, tablename, to_jsonb(t) AS more FROM pg_catalog.pg_publication_tables t WHERE pubname = {publication}), \
         own AS MATERIALIZED (SELECT concat(o.xmin, (SELECT string_agg(' ' || objid, '' ORDER BY objid) FROM pg_catalog.pg_depend \
           WHERE refclassid = 'pg_catalog.pg_publication'::regclass AND refobjid = o.oid AND classid = to_regclass('pg_catalog.pg_publication_namespace'))) AS stamp \
           FROM pg_catalog.pg_publication o WHERE pubname = {publication}) \
         SELECT CASE WHEN r.oid IS NOT NULL THEN json_build_object('id', r.oid::bigint, 'key', {KEY}, \
         'columns', (SELECT coalesce(json_agg(json_build_object('name', attname, 'number', attnum, 'type_id', atttypid::bigint, 'modifier', atttypmod, \
           'labels', (SELECT md5(string_agg(enumlabel, ',' ORDER BY oid)) FROM pg_catalog.pg_enum WHERE enumtypid = atttypid), \
           'declared', pg_catalog.format_type(atttypid, atttypmod), 'collation', CASE WHEN attcollation NOT IN (0, 100) THEN attcollation::regcollation::text END, \
           'formula', CASE WHEN attgenerated <> '' THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef WHERE adrelid = r.oid AND adnum = attnum) END \
           ) ORDER BY attnum), '[]') FROM pg_catalog.pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped \
           AND (coalesce(p.more -> 'attnames' ? attname, true) OR (attgenerated <> '' AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute \
             WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND NOT p.more -> 'attnames' ? attname)))), \
         'leaves', (WITH RECURSIVE tree(oid, relkind, path) AS (SELECT r.oid, r.relkind, concat((SELECT min(xmin::text) FROM pg_catalog.pg_inherits WHERE inhrelid = r.oid)) \
             UNION ALL SELECT inhrelid, (SELECT relkind FROM pg_catalog.pg_class WHERE oid = inhrelid), concat(path, ' ', pg_inherits.xmin) \
             FROM tree JOIN pg_catalog.pg_inherits ON inhparent = tree.oid WHERE tree.relkind = 'p') \
           SELECT coalesce(json_agg(json_build_object('name', r.oid::regclass::text, 'file', r.relfilenode::bigint, 'attached', tree.path, 'is_full', r.relreplident = 'f', 'key', {KEY}) ORDER BY r.oid), '[]') \
           FROM tree, LATERAL (SELECT * FROM pg_catalog.pg_class WHERE oid = tree.oid OFFSET 0) r WHERE tree.relkind <> 'p'), \
         'is_logged_table', r.relkind IN ('r', 'p') AND r.relpersistence = 'p', 'has_heirs', r.relkind = 'r' AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = r.oid), \
         'has_policies', r.relrowsecurity AND row_security_active(r.oid), 'is_published', p.more IS NOT NULL, 'row_filter', p.more ->> 'rowfilter', \
         'setting', concat((TABLE own), ';', (SELECT min(xmin::text) FROM pg_catalog.pg_depend \
           WHERE classid = 'pg_catalog.pg_class'::regclass AND objid = r.oid AND refclassid = 'pg_catalog.pg_namespace'::regclass)), \
         'membership', (SELECT m.oid::bigint FROM pg_catalog.pg_publication_rel m JOIN pg_catalog.pg_publication o ON o.oid = m.prpubid \
           WHERE m.prrelid = r.oid AND o.pubname = {publication})) END \
         FROM (VALUES {names}) w(n, schema, name) LEFT JOIN pg_catalog.pg_namespace s ON s.nspname = w.schema::name \
         LEFT JOIN pg_catalog.pg_class r ON r.relnamespace = s.oid AND r.relname = w.name::name \
         LEFT JOIN p ON p.schemaname = w.schema::name AND p.tablename = w.name::name ORDER BY w.n"
    );
    let read =
        |row: &Row| row.0.first().and_then(Option::as_deref).map(serde_json::from_str).transpose().map_err(malformed);
    link.run(Purpose::Catalog, vec!["SET LOCAL jit = off".to_owned(), sql]).await?.iter().map(read).collect()
}

/// The tables of a publication, if there is one of that name.
pub async fn published(link: &mut Link, publication: &str) -> Result<Option<Vec<TableEntry>>> {
    let sql = format!(
        "SELECT schemaname, tablename, pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_catalog.pg_publication \
         LEFT JOIN pg_catalog.pg_publication_tables USING (pubname) WHERE pubname = {} ORDER BY 1, 2",
        BINARY.text(publication)
    );
    let rows = link.query(Purpose::Catalog, sql).await?;
    if rows.iter().any(|row| !row.flag(2)) {
        let fix = format!(
            "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate')",
            BINARY.quote(publication)
        );
        return Err(Error::refused(format!(
            "its publication leaves out some kinds of change, so a copy would go wrong; run {fix}"
        )));
    }
    let entry = |row: &Row| Some(TableEntry { schema: Some(row.0[0].clone()?), name: row.text(1).to_owned() });
    Ok((!rows.is_empty()).then(|| rows.iter().filter_map(entry).collect()))
}

async fn change(link: &mut Link, sql: String) -> Result<()> {
    match link.run(Purpose::Write, vec!["SET TRANSACTION READ WRITE".to_owned(), sql]).await {
        Err(Error::Refused { message, sqlstate }) if sqlstate.as_deref() == Some("42501") => {
            let fix = "publishing needs CREATE on the database and ownership of each table; or have their owner publish them, and subscribe to that PUBLICATION";
            Err(Error::Refused { message: format!("{message}; {fix}"), sqlstate })
        }
        outcome => outcome.map(drop),
    }
}

pub async fn create_publication(link: &mut Link, publication: &str, tables: &[TableEntry]) -> Result<()> {
    let tables = tables.iter().map(|table| format!("ONLY {}", BINARY.table_name(table))).join(", ");
    let tables = if tables.is_empty() { tables } else { format!("FOR TABLE {tables}") };
    change(link, format!("CREATE PUBLICATION {} {tables} WITH (publish_via_partition_root)", BINARY.quote(publication)))
        .await
}

/// Adds a table to a publication or takes it out, unless that has been done.
pub async fn set_published(link: &mut Link, publication: &str, table: &TableEntry, is_published: bool) -> Result<()> {
    let verb = if is_published { "ADD" } else { "DROP" };
    match change(
        link,
        format!("ALTER PUBLICATION {} {verb} TABLE ONLY {}", BINARY.quote(publication), BINARY.table_name(table)),
    )
    .await
    {
        Err(error) if error.has_state(if is_published { &["42710"] } else { &["42704", "42P01"] }) => Ok(()),
        outcome => outcome,
    }
}

pub async fn drop_publication(link: &mut Link, publication: &str) -> Result<()> {
    change(link, format!("DROP PUBLICATION IF EXISTS {}", BINARY.quote(publication))).await
}

pub struct Slot {
    /// The server process that uses it.
    pub holder: Option<i32>,
    /// None if it has lost log that it needs, or is still being made.
    pub confirmed: Option<Lsn>,
    pub retained_bytes: Option<usize>,
    pub end_of_log: Lsn,
}

pub async fn slot(link: &mut Link, name: &str) -> Result<Option<Slot>> {
    let sql = format!(
        "SELECT active_pid, CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn END, pg_current_wal_lsn() - restart_lsn, pg_current_wal_lsn() \
         FROM pg_catalog.pg_replication_slots WHERE slot_name = {}",
        BINARY.text(name)
    );
    let row = one(link, sql).await?;
    Ok(row.number(3).map(|end_of_log| Slot {
        holder: row.number(0),
        confirmed: row.number(1),
        retained_bytes: row.number(2),
        end_of_log,
    }))
}

/// For a slot that none of our processes uses. Whatever still holds it has outlived its client.
pub async fn drop_slot(link: &mut Link, name: &str) -> Result<()> {
    while let Some(Slot { holder, .. }) = slot(link, name).await? {
        let call = holder.map_or(format!("pg_drop_replication_slot({})", BINARY.text(name)), |pid| {
            format!("pg_terminate_backend({pid})")
        });
        match link.query(Purpose::Write, format!("SELECT {call}")).await {
            Err(error) if !error.has_state(&["55006", "42704"]) && holder.is_none() => return Err(error),
            _ => tokio::time::sleep(Duration::from_millis(if holder.is_some() { 20 } else { 0 })).await,
        }
    }
    Ok(())
}

/// Commits a mark to the log. All that had committed before the call lies before the position that it returns.
pub async fn mark(link: &mut Link, text: &str) -> Result<Lsn> {
    let emit = format!("SELECT pg_logical_emit_message(true, '{MARK_PREFIX}', CAST({} AS text))", BINARY.text(text));
    let rows = link.run(Purpose::Catalog, vec!["SET LOCAL synchronous_commit = local".to_owned(), emit]).await?;
    rows.first().and_then(|row| row.number(0)).ok_or_else(|| malformed(()))
}

/// That of the open transaction, or of this moment.
pub async fn snapshot(link: &mut Link) -> Result<Snapshot> {
    one(link, "SELECT pg_current_snapshot()".to_owned()).await?.text(0).parse().map_err(malformed)
}

/// An id past those of all transactions that are open now.
pub async fn next_transaction(link: &mut Link) -> Result<u64> {
    one(link, "SELECT pg_current_xact_id()".to_owned()).await?.text(0).parse().map_err(malformed)
}

/// Whether every transaction before this one has ended.
pub async fn has_ended_before(link: &mut Link, transaction: u64) -> Result<bool> {
    Ok(snapshot(link).await?.oldest >= transaction)
}
