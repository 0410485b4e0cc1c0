//! PostgreSQL's catalog, statistics and snapshots.

use std::sync::Arc;

use arrow::array::StringArray;
use async_trait::async_trait;
use itertools::Itertools;

use super::BINARY;
use super::types::{PgType, Transfer};
use crate::dialect::{Catalog, Estimate, Reading, entry};
use crate::query::{Alias, Expr, Form, Operator, Select};
use crate::table::Pages;
use crate::{Column, Error, Link, Name, Purpose, Result, Row, Table, TableEntry, TableName};

pub(super) struct PostgresCatalog {
    pub transfer: Transfer,
}

/// Describes the type of the attribute `a`, in the columns that [`pg_type`] reads.
const TYPE: &str = "pg_catalog.format_type(a.atttypid, a.atttypmod), \
    CASE WHEN b.typnamespace = 11 OR b.typname = 'citext' THEN b.typname END, b.modifier, b.is_array, \
    CASE WHEN b.typtype = 'e' THEN (SELECT coalesce(string_agg(encode(convert_to(enumlabel, 'UTF8'), 'hex'), ',' ORDER BY oid), '') \
    FROM pg_catalog.pg_enum WHERE enumtypid = b.oid) END, \
    a.attcollation IN (0, 100) OR (SELECT collisdeterministic FROM pg_catalog.pg_collation WHERE oid = a.attcollation), \
    current_setting('server_encoding') = 'UTF8', a.atttypid <> b.oid";
const TYPE_COLUMNS: usize = 8;
/// Follows the attribute `a` through domains and one array to its base type `b`.
const BASE_TYPE: &str = "LEFT JOIN LATERAL (WITH RECURSIVE s(oid, modifier, is_array, depth) AS (\
    SELECT a.atttypid, a.atttypmod, false, 0 UNION ALL \
    SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END, greatest(t.typtypmod, s.modifier), s.is_array OR t.typtype <> 'd', depth + 1 \
    FROM s, LATERAL (SELECT * FROM pg_catalog.pg_type WHERE oid = s.oid OFFSET 0) t \
    WHERE t.typtype = 'd' OR (t.typcategory = 'A' AND t.typname LIKE '!_%' ESCAPE '!' AND NOT s.is_array)) \
    SELECT t.oid, t.typname, t.typnamespace, t.typtype, s.modifier, s.is_array \
    FROM (SELECT * FROM s ORDER BY depth DESC LIMIT 1) s JOIN pg_catalog.pg_type t ON t.oid = s.oid) b ON true";
/// Changes when a column of the relation `c` is added, dropped, renamed or retyped.
const SHAPE: &str = "(SELECT md5(string_agg(concat_ws(' ', attname, atttypid, atttypmod, attcollation, attnotnull), ',' ORDER BY attnum)) \
    FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0)";
const READABLE: &str = "c.relkind IN ('r', 'p', 'v', 'm', 'f')";

fn pg_type(row: &Row, at: usize) -> PgType<'_> {
    let label = |hex: &str| {
        let bytes = (0..hex.len()).step_by(2).filter_map(|n| u8::from_str_radix(hex.get(n..n + 2)?, 16).ok());
        String::from_utf8_lossy(&bytes.collect_vec()).into_owned()
    };
    PgType {
        name: row.text(at + 1),
        modifier: row.number(at + 2).unwrap_or(-1),
        is_array: row.flag(at + 3),
        labels: row.0.get(at + 4).and_then(Option::as_ref).map(|labels| labels.split(',').map(label).collect()),
        deterministic: row.flag(at + 5),
        server_is_utf8: row.flag(at + 6),
        is_derived: row.flag(at + 7),
    }
}

/// The query that describes types given as (oid, modifier), and the reader of its rows.
pub fn describe_types(types: &[(u32, i32)]) -> (String, fn(&Row, &str) -> Column) {
    let values = types
        .iter()
        .enumerate()
        .map(|(n, (oid, modifier))| format!("({n}, {oid}::oid, {modifier}, 0::oid)"))
        .join(", ");
    let sql = format!(
        "SELECT {TYPE} FROM (VALUES {values}) a(n, atttypid, atttypmod, attcollation) {BASE_TYPE} ORDER BY a.n"
    );
    (sql, |row, name| pg_type(row, 0).column(Transfer::Binary).named(name, row.text(0)))
}

fn in_schema(schema: Option<&Name>) -> String {
    match schema {
        Some(schema) => format!("lower(n.nspname) LIKE {}", BINARY.text(&schema.pattern())),
        None => "pg_catalog.pg_table_is_visible(c.oid)".to_owned(),
    }
}

fn regclass(table: &Table) -> String {
    format!("CAST({} AS regclass)", BINARY.text(&BINARY.table_name(&table.entry)))
}

impl PostgresCatalog {
    /// The statements that open a reading transaction, up to where it takes its snapshot.
    ///
    /// Tables are locked first, because one that is rewritten after the snapshot reads as empty.
    fn opening(reading: &Reading, lock_option: &str) -> Vec<String> {
        let mut statements = vec!["BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY".to_owned()];
        // Compiling costs more than it saves on the plain scans that are sent.
        statements.extend(super::local_settings().chain(["SET LOCAL jit = 'off'".to_owned()]));
        let locked = reading.tables.iter().filter(|table| table.lockable).map(|table| BINARY.table_name(&table.entry));
        let locked = locked.sorted().dedup().join(", ");
        if !locked.is_empty() {
            statements.push(format!("LOCK TABLE {locked} IN ACCESS SHARE MODE{lock_option}"));
        }
        statements
    }

    /// The size of a partitioned or inherited table, if all its leaves are ordinary tables.
    async fn measure_leaves(link: &mut Link, table: &mut Table) -> Result<()> {
        let sql = format!(
            "WITH RECURSIVE tree(oid) AS (SELECT CAST({} AS oid) UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN tree ON inhparent = tree.oid) \
             SELECT sum(pages), max(pages), bool_and(relkind IN ('r', 'p')), sum(reltuples) FILTER (WHERE relkind = 'r' AND reltuples >= 0) \
             FROM (SELECT relkind, CAST(reltuples AS float8), pg_relation_size(oid) / current_setting('block_size')::int AS pages \
             FROM tree JOIN pg_catalog.pg_class USING (oid)) leaves",
            regclass(table)
        );
        for row in link.query(Purpose::Catalog, sql).await? {
            let pages = row.number(0).zip(row.number(1)).filter(|_| row.flag(2) && table.pages.is_some());
            table.pages = pages.map(|(total, largest_leaf)| Pages { total, largest_leaf });
            table.rows = row.number(3);
        }
        Ok(())
    }
}

#[async_trait]
impl Catalog for PostgresCatalog {
    async fn find(&self, link: &mut Link, name: &TableName) -> Result<Vec<Table>> {
        // Ranges of pages need PostgreSQL 14, and the right to read the whole table.
        let sql = format!(
            "SELECT c.nspname, c.relname, c.tuples, c.pages, c.lockable, c.relhassubclass, c.shape, \
             a.attname, a.attnotnull, a.attnum = ANY (c.indexed), concat(a.atttypid, ' ', a.attcollation), {TYPE} \
             FROM (SELECT c.oid, n.nspname, c.relname, c.relhassubclass, {SHAPE} AS shape, \
             CASE WHEN c.relpages > 0 AND c.reltuples >= 0 AND c.relkind <> 'f' THEN CAST(c.reltuples AS float8) / c.relpages * pg_relation_size(c.oid) / current_setting('block_size')::int END AS tuples, \
             CASE WHEN c.relkind IN ('r', 'm', 'p') AND has_table_privilege(c.oid, 'SELECT') AND current_setting('server_version_num')::int >= 140000 \
             THEN pg_relation_size(c.oid) / current_setting('block_size')::int END AS pages, \
             c.relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT') AS lockable, \
             ARRAY(SELECT indkey[0] FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL) AS indexed \
             FROM (SELECT * FROM pg_catalog.pg_class c WHERE {READABLE} AND lower(c.relname) LIKE {pattern} OFFSET 0) c \
             JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE {schema} OFFSET 0) c \
             LEFT JOIN LATERAL (SELECT * FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) a ON true \
             {BASE_TYPE} ORDER BY c.oid, a.attnum",
            pattern = BINARY.text(&name.table.pattern()),
            schema = in_schema(name.schema.as_ref()),
        );
        let rows = link.query(Purpose::Catalog, sql).await?;
        let described = rows.chunk_by(|a, b| a.0[..2] == b.0[..2]).map(|rows| {
            let column = |row: &Row| Column {
                nullable: !row.flag(8),
                indexed: row.flag(9),
                family: Some(row.text(10).to_owned()),
                ..pg_type(row, row.0.len() - TYPE_COLUMNS).column(self.transfer).named(row.text(7), row.text(11))
            };
            let columns = rows.iter().filter(|row| row.0[7].is_some()).map(column).collect();
            let first = &rows[0];
            let table = Table {
                rows: first.number(2),
                pages: first.number(3).map(|total| Pages { total, largest_leaf: total }),
                lockable: first.flag(4),
                shape: first.text(6).to_owned(),
                ..Table::new(entry(first), columns)
            };
            (table, first.flag(5))
        });
        let mut tables = Vec::new();
        for (mut table, has_children) in name.select(described.collect(), |(table, _)| &table.entry) {
            if has_children {
                Self::measure_leaves(link, &mut table).await?;
            }
            // Constraints are not enforced on a foreign table, nor inherited for certain.
            let enforced = table.pages.is_some() && !has_children;
            table.columns.iter_mut().for_each(|column| column.nullable |= !enforced);
            tables.push(table);
        }
        Ok(tables)
    }

    async fn list(&self, link: &mut Link, schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        let sql = format!(
            "SELECT n.nspname, c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
             WHERE {READABLE} AND {} {} ORDER BY 1, 2",
            in_schema(schema),
            if schema.is_none() { "AND n.nspname <> 'pg_catalog'" } else { "" },
        );
        Ok(link.query(Purpose::Catalog, sql).await?.iter().map(entry).collect())
    }

    async fn begin(&self, link: &mut Link, reading: &Reading) -> Result<Option<String>> {
        let mut statements = Self::opening(reading, "");
        let unlocked = reading.tables.iter().filter(|table| !table.lockable);
        statements.extend(unlocked.map(|table| format!("SELECT 1 FROM {} LIMIT 0", BINARY.table_name(&table.entry))));
        // A table that could be locked only after the snapshot must still be the file that the snapshot saw.
        statements.extend(reading.tables.iter().map(|table| {
            format!(
                "SELECT max({SHAPE}) FROM pg_catalog.pg_class c WHERE c.oid = {} AND c.relfilenode IN (0, pg_relation_filenode(c.oid))",
                regclass(table)
            )
        }));
        statements.push("SELECT pg_export_snapshot()".to_owned());
        link.hold_commits().await?;
        link.defer("ROLLBACK");
        let rows = link.run(Purpose::Catalog, statements).await?;
        match reading.tables.iter().zip(&rows).find(|(table, row)| table.shape != row.text(0)) {
            Some((table, _)) => Err(Error::altered(&table.entry.name)),
            None => Ok(rows.last().map(|row| row.text(0).to_owned())),
        }
    }

    async fn share(&self, link: &mut Link, reading: &Reading, snapshot: &str) -> Result<()> {
        // Waiting could queue behind an ALTER TABLE that itself waits for the first connection.
        if reading.guarded || reading.tables.iter().any(|table| !table.lockable) {
            return Err(Error::refused("not every table can be locked without waiting"));
        }
        let mut statements = Self::opening(reading, " NOWAIT");
        statements.insert(1, format!("SET TRANSACTION SNAPSHOT {}", BINARY.text(snapshot)));
        link.hold_commits().await?;
        link.defer("ROLLBACK");
        link.run(Purpose::Catalog, statements).await.map(drop)
    }

    async fn estimate(&self, link: &mut Link, select: &Select, table: Option<&Table>) -> Result<Option<Estimate>> {
        let plan = link.query(Purpose::Probe, format!("EXPLAIN {}", BINARY.print(select))).await?;
        let rows = plan.first().and_then(|top| top.text(0).rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok());
        let analyzed = table.is_none_or(|table| table.rows.is_some());
        let uses_index = plan.iter().any(|line| line.text(0).trim_start().starts_with("Index Cond:"));
        Ok(rows.map(|rows| Estimate { rows, sees_filters: analyzed, uses_index }))
    }

    async fn distinct_values(&self, link: &mut Link, table: &Table) -> Result<Vec<Option<f64>>> {
        if table.rows.is_none() {
            return Ok(vec![None; table.columns.len()]);
        }
        let sql = format!(
            "SELECT attname, n_distinct FROM pg_catalog.pg_stats WHERE schemaname = {} AND tablename = {} ORDER BY inherited DESC",
            BINARY.text(table.entry.schema.as_deref().unwrap_or_default()),
            BINARY.text(&table.entry.name),
        );
        let rows = link.query(Purpose::Probe, sql).await?;
        let of = |column: &Column| match rows.iter().find(|row| row.text(0) == column.name)?.number::<f64>(1)? {
            // A negative number is a share of the rows.
            share if share < 0.0 => Some(-share * table.rows?),
            count => (count > 0.0).then_some(count),
        };
        Ok(table.columns.iter().map(of).collect())
    }

    /// On a partitioned table the range applies to each leaf, so its privileges and policies hold.
    fn page_range(&self, table: Alias, start: u64, end: Option<u64>) -> Expr {
        let bound = |operator, page: u64| {
            let position = Expr::Constant(Arc::new(StringArray::from(vec![format!("({page},0)")])));
            Expr::Column(table, "ctid".to_owned()).binary(operator, Form("CAST({0} AS tid)").of(position))
        };
        Expr::All(
            [bound(Operator::GreaterOrEqual, start)]
                .into_iter()
                .chain(end.map(|end| bound(Operator::Less, end)))
                .collect(),
        )
    }
}
