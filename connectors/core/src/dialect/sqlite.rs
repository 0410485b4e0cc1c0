//! SQLite, bundled or reached through ODBC.
//!
//! A column holds whatever was put in it. Its declared type says what farjoin expects, and a value
//! of another kind is an error when it is read.

use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::{
    CaseFolding, Catalog, Dialect, Escapes, Estimate, Functions, KeyTable, Limit, Literals, Reading, Staging, Sum,
    type_arguments,
};
use crate::query::{Form, Select};
use crate::values::{NUMERIC, TIMESTAMP, decimal_type};
use crate::{Column, Compares, Link, Lookup, Name, Purpose, Result, Row, Table, TableEntry, TableName};

const QUOTED: Form = Form("'{0}'");
const BYTEWISE: Form = Form("({0} COLLATE BINARY)");
const AS_TEXT: Form = Form("(CAST({0} AS TEXT) COLLATE BINARY)");

pub static SQLITE: Dialect = Dialect {
    name: "SQLite",
    quotes: ('"', '"'),
    literals: Literals {
        escapes: Escapes::Hex(Form("(CAST(x'{0}' AS TEXT) || '')")),
        text_prefix: "",
        booleans: ["0", "1"],
        small_integer: Form::SAME,
        float: Form::SAME,
        binary: Form("x'{0}'"),
        date: QUOTED,
        time: QUOTED,
        timestamp: QUOTED,
        instant: QUOTED,
        infinities: false,
    },
    limit: Limit::Clause,
    nulls_clause: true,
    empty_is_null: false,
    max_in_list: usize::MAX,
    max_statement_bytes: 256 << 20,
    staging: Staging::Table(KeyTable {
        name: Form("farjoin_keys_{0}"),
        create: Form("CREATE TEMP TABLE {0} AS {1}"),
        insert: Form("INSERT INTO temp.{0} VALUES {1}"),
        row: Form("({0})"),
        between_rows: ", ",
        drop: Form("DROP TABLE temp.{0}"),
    }),
    on_connect: &[],
    functions: Functions {
        relational: true,
        cast: |to| (to.is_signed_integer() || matches!(to, DataType::Utf8 | DataType::Date32)).then_some(Form::SAME),
        integer_arithmetic: true,
        decimal_places: None,
        divide: Some(Form("({0} / {1})")),
        remainder: Some(Form("({0} % {1})")),
        // Its LIKE ignores case, and its functions on text stop at a zero byte.
        like: Some((Form("({0} GLOB {1})"), glob_pattern, Some(Form("(instr({0}, char(0)) > 0)")))),
        bytewise: Some(BYTEWISE),
        substring: None,
        year: Some(Form("CAST(substr({0}, 1, 4) AS INTEGER)")),
        date_trunc: None,
        case_folding: Some(CaseFolding {
            lower: Form("lower({0})"),
            upper: Form("upper({0})"),
            beyond_ascii: Form("(length(CAST({0} AS BLOB)) <> length({0}))"),
        }),
        count: Form("count({0})"),
        // A value that is no integer makes the second sum a float, which is refused when read.
        sum: Sum::Halves {
            high: Form("sum({0} / 4294967296)"),
            low: Form("sum(CASE typeof({0}) WHEN 'integer' THEN {0} % 4294967296 ELSE {0} END)"),
        },
        row_hash: None,
    },
    writing: super::writing::SQLITE,
    catalog: &SqliteCatalog,
};

fn glob_pattern(like: &str) -> Option<String> {
    let mut glob = String::new();
    let mut chars = like.chars();
    while let Some(c) = chars.next() {
        match (c, if c == '\\' { chars.next()? } else { c }) {
            (_, '\0') => return None,
            ('%', _) => glob.push('*'),
            ('_', _) => glob.push('?'),
            (_, special @ ('*' | '?' | '[')) => glob.extend(['[', special, ']']),
            (_, plain) => glob.push(plain),
        }
    }
    Some(glob)
}

/// Maps a declared type, by the rules that give a column its affinity and in their order.
pub fn column(name: &str, declared: &str) -> Column {
    /// A float holds 15 significant digits of the decimal that was stored.
    const DIGITS: Form = Form("CASE typeof({0}) WHEN 'real' THEN printf('%.15g', {0}) ELSE {0} END");
    let upper = declared.to_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| upper.contains(part));
    let column = if has(&["INT"]) {
        Column::new(DataType::Int64, Compares::IDENTICALLY)
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        Column::new(DataType::Utf8, Compares::new(Some(BYTEWISE), Some(Lookup::LOOSE)))
    } else if has(&["BLOB"]) {
        let bytes = Form("CAST({0} AS BLOB)");
        Column::new(DataType::Binary, Compares::new(Some(bytes), None)).read_as(bytes)
    } else if has(&["REAL", "FLOA", "DOUB"]) {
        // Its parser of decimal text may miss a float's last bit.
        Column::new(DataType::Float64, Compares::new(None, Some(Lookup::through(Form("printf('%.12g', {0} + 0.0)")))))
    } else if has(&["BOOL"]) {
        let flag = Form("CASE {0} WHEN 't' THEN 1 WHEN 'true' THEN 1 WHEN 'f' THEN 0 WHEN 'false' THEN 0 ELSE {0} END");
        Column::new(DataType::Boolean, Compares::new(Some(flag), None))
    } else if has(&["DATETIME", "TIMESTAMP"]) {
        // Its functions read an offset only with its minutes, and PostgreSQL writes `+00`.
        let seconds = Form("coalesce(datetime({0}), datetime({0} || ':00'))");
        Column::new(TIMESTAMP, Compares::new(None, Some(Lookup::through(seconds))))
    } else if upper == "DATE" {
        Column::new(DataType::Date32, Compares::new(Some(Form("coalesce(date({0}), date({0} || ':00'), {0})")), None))
    } else if has(&["DEC", "NUMERIC", "NUMBER"]) {
        let data_type = match type_arguments(declared)[..] {
            [precision, scale] => decimal_type(precision, scale),
            _ => NUMERIC,
        };
        Column::new(data_type, Compares::new(None, Some(Lookup::through(Form("printf('%.15g', {0})"))))).read_as(DIGITS)
    } else {
        Column::new(DataType::Utf8, Compares::new(Some(AS_TEXT), None)).read_as(AS_TEXT)
    };
    column.named(name, declared)
}

struct SqliteCatalog;

impl SqliteCatalog {
    async fn describe(link: &mut Link, entry: TableEntry) -> Result<Table> {
        let name = SQLITE.text(&entry.name);
        let sql = format!(
            "SELECT c.name, c.type, (c.pk = 1 AND upper(c.type) = 'INTEGER') OR EXISTS (SELECT 1 FROM pragma_index_list({name}) l, \
             pragma_index_info(l.name) i WHERE NOT l.partial AND i.seqno = 0 AND i.name = c.name), \
             (SELECT encoding = 'UTF-8' FROM pragma_encoding), (SELECT max(name = {name}) AND max(sql LIKE '%UNION%') FROM sqlite_master WHERE type = 'view') \
             FROM pragma_table_xinfo({name}) c WHERE c.hidden <> 1 ORDER BY c.cid"
        );
        let describe = |row: &Row| {
            let mut column =
                Column { indexed: row.flag(2), family: Some(String::new()), ..column(row.text(0), row.text(1)) };
            // A view's column has the declared type of one part of a UNION, and the values of all.
            let as_declared = match column.data_type {
                DataType::Int64 => Some(Form("CAST({0} AS INTEGER)")),
                DataType::Utf8 => Some(AS_TEXT),
                _ => None,
            };
            if let Some(form) = as_declared.filter(|_| row.flag(4)) {
                column.compares = Compares::new(Some(form), None);
            }
            // In UTF-16 the bytes sort differently, and a constant in hexadecimal is other text.
            if !row.flag(3) && matches!(column.data_type, DataType::Utf8 | DataType::Binary) {
                column.compares = Compares::LOCALLY_ONLY;
            }
            column
        };
        Ok(Table::new(entry, link.query(Purpose::Catalog, sql).await?.iter().map(describe).collect()))
    }

    async fn matching(link: &mut Link, pattern: &str) -> Result<Vec<TableEntry>> {
        let sql = format!(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name LIKE {} ORDER BY 1",
            SQLITE.text(pattern)
        );
        let entry = |row: &Row| TableEntry { schema: Some("main".to_owned()), name: row.text(0).to_owned() };
        Ok(link.query(Purpose::Catalog, sql).await?.iter().map(entry).collect())
    }
}

#[async_trait]
impl Catalog for SqliteCatalog {
    async fn find(&self, link: &mut Link, name: &TableName) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for entry in name.select(Self::matching(link, &name.table.pattern()).await?, |entry| entry) {
            tables.push(Self::describe(link, entry).await?);
        }
        Ok(tables)
    }

    async fn list(&self, link: &mut Link, _schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        Self::matching(link, "%").await
    }

    async fn begin(&self, link: &mut Link, reading: &Reading) -> Result<Option<String>> {
        if reading.guarded {
            link.defer("PRAGMA query_only = 0");
            link.query(Purpose::Catalog, "PRAGMA query_only = 1".to_owned()).await?;
        }
        link.defer("ROLLBACK");
        link.query(Purpose::Catalog, "BEGIN".to_owned()).await?;
        Ok(None)
    }

    /// The span of row ids is two index look-ups. A view, or a table without them, has no estimate.
    async fn estimate(&self, link: &mut Link, _select: &Select, table: Option<&Table>) -> Result<Option<Estimate>> {
        let Some(table) = table else { return Ok(None) };
        let kind = format!(
            "SELECT type = 'table' AND sql NOT LIKE '%WITHOUT%ROWID%' AND sql NOT LIKE 'CREATE VIRTUAL%' FROM sqlite_master WHERE name = {}",
            SQLITE.text(&table.entry.name)
        );
        if !link.query(Purpose::Probe, kind).await?.first().is_some_and(|row| row.flag(0)) {
            return Ok(None);
        }
        let name = SQLITE.table_name(&table.entry);
        let span =
            format!("SELECT coalesce((SELECT max(_rowid_) FROM {name}) - (SELECT min(_rowid_) FROM {name}) + 1, 0)");
        let rows = link.query(Purpose::Probe, span).await?.first().and_then(|row| row.number(0));
        Ok(rows.map(|rows| Estimate { rows, sees_filters: false, uses_index: false }))
    }
}
