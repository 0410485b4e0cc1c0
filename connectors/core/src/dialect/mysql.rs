//! MariaDB, and MySQL from version 8.

use arrow::datatypes::DataType;
use async_trait::async_trait;
use itertools::Itertools;

use super::{
    CaseFolding, Catalog, Dialect, Escapes, Estimate, Functions, KeyTable, Limit, Literals, Reading, RowHash, Staging,
    Sum, entry, type_arguments,
};
use crate::query::{Form, Select};
use crate::values::{TIMESTAMP, UTC, decimal_type, timestamp_in};
use crate::{Column, Compares, Domain, Error, Link, Lookup, Name, Purpose, Result, Row, Table, TableEntry, TableName};

/// The server sorts and groups text by its first `max_sort_length` bytes, which each session sets to four times this.
const MAX_SORTED_CHARACTERS: usize = 2048;

const fn dialect(name: &'static str, catalog: &'static MysqlCatalog, row_hash: RowHash) -> Dialect {
    Dialect {
        name,
        quotes: ('`', '`'),
        literals: Literals {
            // What a backslash means depends on sql_mode.
            escapes: Escapes::Hex(Form("_utf8mb4 X'{0}'")),
            text_prefix: "",
            booleans: ["FALSE", "TRUE"],
            small_integer: Form::SAME,
            float: Form::SAME,
            binary: Form("X'{0}'"),
            date: Form("DATE '{0}'"),
            time: Form("TIME '{0}'"),
            timestamp: Form("TIMESTAMP '{0}'"),
            instant: Form("TIMESTAMP '{0}'"),
            infinities: false,
        },
        limit: Limit::Clause,
        nulls_clause: false,
        empty_is_null: false,
        max_in_list: usize::MAX,
        // A statement past max_allowed_packet kills the connection, and the least default is 4 MB.
        max_statement_bytes: 3 << 20,
        staging: Staging::Table(KeyTable {
            name: Form("farjoin_keys_{0}"),
            create: Form("CREATE TEMPORARY TABLE {0} AS {1}"),
            insert: Form("INSERT INTO {0} VALUES {1}"),
            row: Form("({0})"),
            between_rows: ", ",
            drop: Form("DROP TEMPORARY TABLE {0}"),
        }),
        on_connect: &[
            "SET time_zone = '+00:00', sql_mode = '', sql_auto_is_null = 0, sql_select_limit = DEFAULT",
            // MariaDB would answer a subquery for 'A' with what it found for 'a'. To MySQL, which has no such cache, this is a comment.
            "SET max_sort_length = 8192 /*M! , optimizer_switch = 'subquery_cache=off' */",
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        ],
        functions: Functions {
            relational: true,
            cast: |to| match to {
                DataType::Date32 => Some(Form("CAST({0} AS DATE)")),
                DataType::Timestamp(..) => Some(Form("CAST({0} AS DATETIME(6))")),
                DataType::Float64 => Some(Form("({0} + 0e0)")),
                DataType::Utf8 | DataType::Decimal128(..) => Some(Form::SAME),
                _ => to.is_signed_integer().then_some(Form::SAME),
            },
            integer_arithmetic: true,
            decimal_places: Some(30),
            divide: Some(Form("({0} DIV {1})")),
            remainder: Some(Form("({0} MOD {1})")),
            like: Some((Form("({0} LIKE {1} ESCAPE '!')"), like_pattern, None)),
            bytewise: Some(catalog.bytewise),
            substring: Some(Form("SUBSTRING({0}, {1}, {2})")),
            year: Some(Form("YEAR({0})")),
            date_trunc: None,
            case_folding: Some(CaseFolding {
                lower: Form("LOWER({0})"),
                upper: Form("UPPER({0})"),
                beyond_ascii: Form("(LENGTH({0}) <> CHAR_LENGTH({0}))"),
            }),
            count: Form("COUNT({0})"),
            sum: Sum::Exact { integers: Form("SUM({0})"), decimals: Form("SUM({0})") },
            row_hash: Some(row_hash),
        },
        writing: super::writing::MYSQL,
        catalog,
    }
}

/// A double as text. Any other way, MySQL cuts it to 22 characters.
pub const WHOLE_DOUBLE: Form = Form("CONCAT(CAST({0} AS JSON))");

// Their plain binary collation still ignores trailing blanks. A long value is hashed by itself, since text past
// max_allowed_packet is NULL.
pub static MARIADB: Dialect = dialect(
    "MariaDB",
    &MysqlCatalog { bytewise: Form("(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_nopad_bin)"), adopts_collation: true },
    RowHash {
        value: |data_type| match data_type {
            DataType::Utf8 | DataType::Binary => Form("COALESCE(MD5({0}), '-')"),
            _ => Form("COALESCE(CAST({0} AS CHAR), '-')"),
        },
        sum: Form(
            "CAST(SUM(CAST(CONV(LEFT(MD5(CONCAT_WS(',', {0})), 15), 16, 10) AS SIGNED)) MOD 9223372036854775807 AS SIGNED)",
        ),
    },
);
// Version 9.6 has no MD5.
pub static MYSQL: Dialect = dialect(
    "MySQL",
    &MysqlCatalog { bytewise: Form("(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_0900_bin)"), adopts_collation: false },
    RowHash {
        value: |data_type| match data_type {
            DataType::Utf8 | DataType::Binary => Form("COALESCE(SHA2({0}, 256), '-')"),
            DataType::Float64 => Form("COALESCE(CONCAT(CAST({0} AS JSON)), '-')"),
            _ => Form("COALESCE(CAST({0} AS CHAR), '-')"),
        },
        sum: Form(
            "CAST(SUM(CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {0}), 256), 15), 16, 10) AS SIGNED)) MOD 9223372036854775807 AS SIGNED)",
        ),
    },
);

fn like_pattern(like: &str) -> Option<String> {
    let (mut pattern, mut chars) = (String::new(), like.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => pattern.extend(['!', chars.next()?]),
            '!' => pattern.push_str("!!"),
            c => pattern.push(c),
        }
    }
    Some(pattern)
}

struct MysqlCatalog {
    bytewise: Form,
    /// Whether a constant that is converted to a column's character set takes that column's collation. If not, it
    /// has the character set's own.
    adopts_collation: bool,
}

impl MysqlCatalog {
    /// The one table that maps their types. `declared` is a whole type, such as `int(10) unsigned`.
    fn column(&self, declared: &str, charset: &str, collation: &str, length: Option<usize>) -> Column {
        /// A date with a zero month or day is NULL. The server itself would count it as a value.
        const VALID: Form = Form("CASE WHEN MONTH({0}) > 0 AND DAYOFMONTH({0}) > 0 THEN {0} END");
        let plain = |data_type| Column::new(data_type, Compares::IDENTICALLY);
        let through = |data_type, form| {
            Column::new(data_type, Compares::new(Some(form), Some(Lookup { ranges: true, ..Lookup::LOOSE })))
                .read_as(form)
        };
        let local = |form| Column::new(DataType::Utf8, Compares::LOCALLY_ONLY).read_as(Form(form));
        let unsigned = declared.contains("unsigned");
        match declared.split(['(', ' ']).next().unwrap_or_default() {
            "bigint" if unsigned => plain(DataType::UInt64),
            // A difference of unsigned numbers is an error when it is negative.
            "tinyint" | "smallint" | "mediumint" | "int" | "year" if unsigned || declared.starts_with("year") => {
                let signed = Form("CAST({0} AS SIGNED)");
                // A year would take the constant 70 for 1970.
                let lookup = (!declared.starts_with("year")).then_some(Lookup { ranges: true, ..Lookup::EXACT });
                Column::new(DataType::Int64, Compares::new(Some(signed), lookup)).read_as(signed)
            }
            "tinyint" | "smallint" => plain(DataType::Int16),
            "mediumint" | "int" => plain(DataType::Int32),
            "bigint" => plain(DataType::Int64),
            "bit" => Column::new(DataType::UInt64, Compares::LOCALLY_ONLY).read_as(Form("CAST({0} AS UNSIGNED)")),
            "decimal" if let [precision, scale] = type_arguments(declared)[..] => plain(decimal_type(precision, scale)),
            // With a declared scale they are compared and printed rounded.
            "float" | "double" => {
                let data_type = if declared.starts_with("float") { DataType::Float32 } else { DataType::Float64 };
                let double = Form("({0} + 0e0)");
                Column::new(data_type, Compares::new(Some(double), None)).read_as(double)
            }
            // Its reader knows a zero month or day, which is far cheaper than asking the server.
            "date" => through(DataType::Date32, VALID).read_as(Form::SAME),
            "datetime" => through(TIMESTAMP, VALID),
            "timestamp" => through(timestamp_in(UTC), VALID),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                // One constant that the column's character set lacks would fail the whole statement.
                let (constant, domain) = match charset {
                    "utf8mb4" => (Form::SAME, Domain::Any),
                    "utf8" | "utf8mb3" => (Form("CONVERT({0} USING utf8)"), Domain::Any),
                    "latin1" => (Form("CONVERT({0} USING latin1)"), Domain::Any),
                    _ => (Form::SAME, Domain::Ascii),
                };
                let sorts = length.is_some_and(|length| length <= MAX_SORTED_CHARACTERS);
                // Two character sets have other bytes for some of ASCII.
                let is_searchable = !matches!(charset, "swe7" | "armscii8");
                let is_usual = ["latin1_swedish_ci", "utf8_general_ci", "utf8mb3_general_ci"].contains(&collation);
                let lookup = (is_searchable && (constant == Form::SAME || self.adopts_collation || is_usual))
                    .then_some(Lookup { constant, ..Lookup::LOOSE });
                let compares = Compares::new(sorts.then_some(self.bytewise), lookup).within(domain);
                Column { length, ..Column::new(DataType::Utf8, compares) }
            }
            "enum" | "set" | "uuid" | "inet4" | "inet6" => {
                Column::new(DataType::Utf8, Compares::new(Some(self.bytewise), None)).read_as(self.bytewise)
            }
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Column::new(DataType::Binary, Compares::new(None, Some(Lookup::LOOSE)))
            }
            "vector" => Column::new(DataType::Binary, Compares::LOCALLY_ONLY).read_as(Form("CAST({0} AS BINARY)")),
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "geomcollection" => local("ST_AsText({0})"),
            // Also `time`, which is a span of up to 838 hours.
            _ => local("CAST({0} AS CHAR)"),
        }
    }
}

fn in_schema(schema: Option<&Name>) -> String {
    schema.map_or("table_schema = DATABASE()".to_owned(), |schema| {
        format!("LOWER(table_schema) LIKE {}", MARIADB.text(&schema.pattern()))
    })
}

fn is_table(entry: &TableEntry) -> String {
    format!(
        "table_schema = {} AND table_name = {}",
        MARIADB.text(entry.schema.as_deref().unwrap_or_default()),
        MARIADB.text(&entry.name)
    )
}

/// The same, for a server that matches the names of its catalog in any case.
fn is_exactly(row: &Row, table: &TableEntry) -> bool {
    entry(row) == *table
}

/// A view's text that is made of constants has no more right to its collation than our constant has, and the server
/// refuses to compare the two. No index could serve it anyway.
async fn drop_unsound_lookups(link: &mut Link, view: &TableEntry, columns: &mut [Column]) -> Result<()> {
    /// What COERCIBILITY says of a table's column.
    const STORED: &str = "2";
    let is_searched = |column: &&mut Column| column.data_type == DataType::Utf8 && column.compares.lookup.is_some();
    let texts: Vec<_> = columns.iter_mut().filter(is_searched).collect();
    if texts.is_empty() {
        return Ok(());
    }
    let ranks = texts.iter().map(|column| format!("COERCIBILITY(MAX({}))", MARIADB.quote(&column.name))).join(", ");
    let sql = format!("SELECT {ranks} FROM {} WHERE FALSE", MARIADB.table_name(view));
    // The user may have the right to read only some of them.
    let ranks = match link.query(Purpose::Catalog, sql).await {
        Err(Error::Refused { .. }) => Vec::new(),
        other => other?,
    };
    for (n, column) in texts.into_iter().enumerate() {
        if ranks.first().is_none_or(|ranks| ranks.text(n) != STORED) {
            (column.compares.lookup, column.family) = (None, None);
        }
    }
    Ok(())
}

#[async_trait]
impl Catalog for MysqlCatalog {
    async fn find(&self, link: &mut Link, name: &TableName) -> Result<Vec<Table>> {
        // Asking for names alone opens no table.
        let names = format!(
            "SELECT table_schema, table_name, CASE table_type WHEN 'VIEW' THEN @@div_precision_increment END \
             FROM information_schema.tables WHERE {} AND LOWER(table_name) LIKE {}",
            in_schema(name.schema.as_ref()),
            MARIADB.text(&name.table.pattern())
        );
        let mut tables = Vec::new();
        let names = link.query(Purpose::Catalog, names).await?;
        for (found, quotient_places) in
            name.select(names.iter().map(|row| (entry(row), row.number::<i8>(2))).collect(), |(entry, _)| entry)
        {
            let of = |columns: &str, view: &str, rest: &str| {
                format!(
                    "SELECT table_schema, table_name, {columns} FROM information_schema.{view} WHERE {} {rest}",
                    is_table(&found)
                )
            };
            let columns = of(
                "column_name, column_type, character_set_name, character_maximum_length, is_nullable, collation_name",
                "columns",
                "ORDER BY ordinal_position",
            );
            let columns = link.query(Purpose::Catalog, columns).await?;
            let keys = link
                .query(
                    Purpose::Catalog,
                    of(
                        "column_name, seq_in_index, index_name",
                        "statistics",
                        "AND index_type = 'BTREE' ORDER BY seq_in_index",
                    ),
                )
                .await?;
            let keys = || keys.iter().filter(|key| is_exactly(key, &found));
            let column = |row: &Row| {
                let mut column =
                    self.column(row.text(3), row.text(4), row.text(7), row.number(5)).named(row.text(2), row.text(3));
                // A view's quotient is compared and summed with more places than it is read with.
                if let DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) = column.data_type
                    && quotient_places.is_some_and(|least| scale >= least.max(1))
                {
                    column.compares = Compares::LOCALLY_ONLY;
                }
                let indexed = keys().any(|key| key.text(2) == column.name && key.flag(3));
                // Different bytes may be read as one character.
                let charset = row.0[4].as_ref().filter(|_| column.compares.domain != Domain::Ascii);
                let family = charset.map(|charset| format!("{charset} {}", row.text(7)));
                Column { nullable: row.text(6) == "YES" || column.data_type.is_temporal(), indexed, family, ..column }
            };
            let mut columns: Vec<Column> = columns.iter().filter(|row| is_exactly(row, &found)).map(column).collect();
            if quotient_places.is_some() {
                drop_unsound_lookups(link, &found, &mut columns).await?;
            }
            let position = |key: &Row| columns.iter().position(|column| column.name == key.text(2));
            let primary_key = keys().filter(|key| key.text(4) == "PRIMARY").filter_map(position).collect();
            tables.push(Table { primary_key, ..Table::new(found.clone(), columns) });
        }
        Ok(tables)
    }

    async fn list(&self, link: &mut Link, schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        let sql = format!(
            "SELECT table_schema, table_name FROM information_schema.tables WHERE {} ORDER BY 1, 2",
            in_schema(schema)
        );
        Ok(link.query(Purpose::Catalog, sql).await?.iter().map(entry).collect())
    }

    /// A read-only transaction could not make a table for keys, so it is one only when the user's own SQL runs.
    async fn begin(&self, link: &mut Link, reading: &Reading) -> Result<Option<String>> {
        link.defer("ROLLBACK");
        let sql =
            format!("START TRANSACTION WITH CONSISTENT SNAPSHOT{}", if reading.guarded { ", READ ONLY" } else { "" });
        link.query(Purpose::Catalog, sql).await.map(|_| None)
    }

    /// The estimate heeds only the conditions that an index serves.
    async fn estimate(&self, link: &mut Link, select: &Select, table: Option<&Table>) -> Result<Option<Estimate>> {
        let plan = link.query(Purpose::Probe, format!("EXPLAIN {}", link.dialect().print(select))).await?;
        let ([step], Some(_)) = (&plan[..], table) else { return Ok(None) };
        // MySQL has a column for partitions before the kind of access, and one for filtering after the rows.
        let (access, rows) = if step.0.len() > 10 { (4, 9) } else { (3, 8) };
        let uses_index = !matches!(step.text(access), "ALL" | "index");
        Ok(step.number(rows).map(|rows| Estimate { rows, sees_filters: uses_index, uses_index }))
    }

    async fn distinct_values(&self, link: &mut Link, table: &Table) -> Result<Vec<Option<f64>>> {
        if table.columns.iter().all(|column| !column.indexed) {
            return Ok(vec![None; table.columns.len()]);
        }
        let sql = format!(
            "SELECT column_name, cardinality FROM information_schema.statistics WHERE {} AND seq_in_index = 1",
            is_table(&table.entry)
        );
        let rows = link.query(Purpose::Probe, sql).await?;
        // A table that was just filled still has the count of its first few rows.
        let of = |column: &Column| {
            rows.iter().find(|row| row.text(0) == column.name)?.number(1).filter(|distinct| *distinct > 1.0)
        };
        Ok(table.columns.iter().map(of).collect())
    }
}
