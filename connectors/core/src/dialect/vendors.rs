//! Dialects that are written from their vendors' documentation and are tested against no live server, and
//! the cautious one for any other driver. They send only what is plainly safe: text is never more
//! than a positive superset, and nothing is computed but counts, sums, minima and maxima.

use arrow::datatypes::DataType;

use super::driver_catalog::DriverCatalog;
use super::{Dialect, Escapes, Functions, KeyTable, Limit, Literals, Staging, Sum, writing};
use crate::query::Form;
use crate::{Column, Compares, Domain, Lookup};

/// Exact numbers and dates compare as ours. Text may be compared loosely, and long text not at all.
fn standard_compares(column: &Column) -> Compares {
    match column.data_type {
        DataType::Utf8 if column.length.is_some() => {
            let lookup =
                if column.padded { Lookup { column: Form("RTRIM({0})"), ..Lookup::LOOSE } } else { Lookup::LOOSE };
            Compares::new(None, Some(lookup))
        }
        DataType::Date32 | DataType::Decimal128(..) | DataType::Decimal256(..) => Compares::IDENTICALLY,
        _ if column.data_type.is_integer() => Compares::IDENTICALLY,
        _ => Compares::LOCALLY_ONLY,
    }
}

/// For a vendor that compares a padded column to a constant without the padding, and has plain timestamps by these names.
fn vendor_compares(column: &Column, timestamps: &[&str]) -> Compares {
    let type_name = column.remote_type.to_uppercase();
    match column.data_type {
        DataType::Timestamp(..) if timestamps.contains(&type_name.as_str()) => Compares::IDENTICALLY,
        _ if column.padded && column.length.is_some() => Compares::new(None, Some(Lookup::LOOSE)),
        _ => standard_compares(column),
    }
}

const LITERALS: Literals = Literals {
    escapes: Escapes::None,
    text_prefix: "",
    booleans: ["0", "1"],
    small_integer: Form::SAME,
    float: Form::SAME,
    binary: Form("X'{0}'"),
    date: Form("DATE '{0}'"),
    time: Form("TIME '{0}'"),
    timestamp: Form("TIMESTAMP '{0}'"),
    instant: Form("TIMESTAMP '{0}'"),
    infinities: false,
};

const FUNCTIONS: Functions = Functions {
    relational: true,
    cast: |_| None,
    integer_arithmetic: false,
    decimal_places: None,
    divide: None,
    remainder: None,
    like: None,
    bytewise: None,
    substring: None,
    year: None,
    date_trunc: None,
    case_folding: None,
    count: Form("COUNT({0})"),
    sum: Sum::Exact { integers: Form("SUM({0})"), decimals: Form("SUM({0})") },
    row_hash: None,
};

const KEY_TABLE: KeyTable = KeyTable {
    name: Form("farjoin_keys_{0}"),
    create: Form("CREATE TEMPORARY TABLE {0} AS {1}"),
    insert: Form("INSERT INTO {0} VALUES {1}"),
    row: Form("({0})"),
    between_rows: ", ",
    drop: Form("DROP TABLE {0}"),
};

const CATALOG: DriverCatalog = DriverCatalog {
    default_schema: None,
    row_count: None,
    indexed_columns: None,
    begin: &[],
    compares: |column| {
        standard_compares(column).within(if column.data_type.is_numeric() {
            Domain::ShortNumbers
        } else {
            Domain::Ascii
        })
    },
    unpadded: Form("{fn RTRIM({0})}"),
};

const BASE: Dialect = Dialect {
    name: "standard SQL",
    quotes: ('"', '"'),
    literals: Literals { date: Form("{d '{0}'}"), time: Form("{t '{0}'}"), timestamp: Form("{ts '{0}'}"), ..LITERALS },
    limit: Limit::Unknown,
    nulls_clause: false,
    empty_is_null: false,
    max_in_list: 1000,
    max_statement_bytes: 30_000,
    staging: Staging::None,
    on_connect: &[],
    functions: Functions { relational: false, sum: Sum::Unknown, ..FUNCTIONS },
    writing: writing::STANDARD,
    catalog: &CATALOG,
};

pub static STANDARD: Dialect = BASE;
/// The same, for a driver that quotes names in backticks.
pub static STANDARD_BACKTICKS: Dialect = Dialect { quotes: ('`', '`'), ..BASE };

pub static SQL_SERVER: Dialect = Dialect {
    name: "SQL Server",
    writing: writing::SQL_SERVER,
    quotes: ('[', ']'),
    literals: Literals {
        escapes: Escapes::Needless,
        text_prefix: "N",
        binary: Form("0x{0}"),
        date: Form("CAST('{0}' AS date)"),
        time: Form("CAST('{0}' AS time)"),
        timestamp: Form("CAST('{0}' AS datetime2)"),
        ..LITERALS
    },
    limit: Limit::Top,
    max_in_list: usize::MAX,
    max_statement_bytes: 1 << 20,
    staging: Staging::Table(KeyTable {
        name: Form("#farjoin_keys_{0}"),
        create: Form("SELECT * INTO {0} FROM ({1}) shape"),
        ..KEY_TABLE
    }),
    on_connect: &["SET ANSI_NULLS ON"],
    // COUNT is an int, and SUM has the type of what it adds.
    functions: Functions {
        count: Form("COUNT_BIG({0})"),
        sum: Sum::Exact { integers: Form("SUM(CAST({0} AS decimal(38, 0)))"), decimals: Form("SUM({0})") },
        ..FUNCTIONS
    },
    catalog: &DriverCatalog {
        default_schema: Some("SELECT SCHEMA_NAME()"),
        row_count: Some(Form(
            "SELECT SUM(rows) FROM sys.partitions WHERE object_id = OBJECT_ID(QUOTENAME({0}) + '.' + QUOTENAME({1})) AND index_id < 2",
        )),
        indexed_columns: Some(Form(
            "SELECT COL_NAME(object_id, column_id) FROM sys.index_columns WHERE object_id = OBJECT_ID(QUOTENAME({0}) + '.' + QUOTENAME({1})) AND key_ordinal = 1",
        )),
        // The old datetime counts in steps of 1/300 s, which no constant in microseconds equals.
        compares: |column| vendor_compares(column, &["DATETIME2"]),
        unpadded: Form("RTRIM({0})"),
        ..CATALOG
    },
    ..BASE
};

pub static ORACLE: Dialect = Dialect {
    name: "Oracle",
    writing: writing::ORACLE,
    literals: Literals { escapes: Escapes::Needless, binary: Form("HEXTORAW('{0}')"), ..LITERALS },
    limit: Limit::FetchFirst,
    nulls_clause: true,
    empty_is_null: true,
    max_statement_bytes: 1 << 20,
    staging: Staging::Table(KeyTable {
        name: Form("ORA$PTT_FARJOIN_{0}"),
        create: Form("CREATE PRIVATE TEMPORARY TABLE {0} ON COMMIT PRESERVE DEFINITION AS {1}"),
        insert: Form("INSERT INTO {0} {1}"),
        row: Form("SELECT {0} FROM DUAL"),
        between_rows: " UNION ALL ",
        ..KEY_TABLE
    }),
    on_connect: &["ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' NLS_COMP = BINARY"],
    functions: FUNCTIONS,
    catalog: &DriverCatalog {
        default_schema: Some("SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM DUAL"),
        row_count: Some(Form("SELECT num_rows FROM all_tables WHERE owner = {0} AND table_name = {1}")),
        indexed_columns: Some(Form(
            "SELECT column_name FROM all_ind_columns WHERE table_owner = {0} AND table_name = {1} AND column_position = 1",
        )),
        begin: &["SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"],
        // Its DATE has a time of day. A blank CHAR is NULL once trimmed, here and in `IS NULL` alike.
        compares: |column| vendor_compares(column, &["DATE", "TIMESTAMP"]),
        unpadded: Form("RTRIM({0})"),
    },
    ..BASE
};

pub static SNOWFLAKE: Dialect = Dialect {
    name: "Snowflake",
    writing: writing::SNOWFLAKE,
    literals: Literals {
        escapes: Escapes::Backslash,
        booleans: ["FALSE", "TRUE"],
        timestamp: Form("CAST('{0}' AS TIMESTAMP_NTZ)"),
        ..LITERALS
    },
    limit: Limit::Clause,
    nulls_clause: true,
    max_in_list: 16_384,
    max_statement_bytes: 900_000,
    staging: Staging::Table(KEY_TABLE),
    on_connect: &["ALTER SESSION SET TIMEZONE = 'UTC', QUOTED_IDENTIFIERS_IGNORE_CASE = FALSE"],
    functions: FUNCTIONS,
    catalog: &DriverCatalog {
        default_schema: Some("SELECT CURRENT_SCHEMA()"),
        row_count: Some(Form(
            "SELECT row_count FROM information_schema.tables WHERE table_schema = {0} AND table_name = {1}",
        )),
        // Its CHAR is a VARCHAR, and is never padded.
        compares: |column| vendor_compares(column, &["TIMESTAMP", "TIMESTAMP_NTZ"]),
        unpadded: Form::SAME,
        ..CATALOG
    },
    ..BASE
};

pub static DB2: Dialect = Dialect {
    name: "Db2",
    writing: writing::DB2,
    literals: Literals { escapes: Escapes::Needless, binary: Form("BX'{0}'"), ..LITERALS },
    limit: Limit::FetchFirst,
    max_in_list: 10_000,
    max_statement_bytes: 1 << 20,
    staging: Staging::Table(KeyTable {
        name: Form("SESSION.FARJOIN_KEYS_{0}"),
        create: Form("DECLARE GLOBAL TEMPORARY TABLE {0} AS ({1}) WITH NO DATA ON COMMIT PRESERVE ROWS NOT LOGGED"),
        ..KEY_TABLE
    }),
    functions: Functions {
        count: Form("COUNT_BIG({0})"),
        sum: Sum::Exact { integers: Form("SUM(CAST({0} AS DECIMAL(31, 0)))"), decimals: Form("SUM({0})") },
        ..FUNCTIONS
    },
    catalog: &DriverCatalog {
        default_schema: Some("SELECT CURRENT SCHEMA FROM SYSIBM.SYSDUMMY1"),
        row_count: Some(Form("SELECT card FROM syscat.tables WHERE tabschema = {0} AND tabname = {1}")),
        indexed_columns: Some(Form(
            "SELECT c.colname FROM syscat.indexes i JOIN syscat.indexcoluse c ON c.indschema = i.indschema AND c.indname = i.indname \
             WHERE i.tabschema = {0} AND i.tabname = {1} AND c.colseq = 1",
        )),
        compares: |column| vendor_compares(column, &["TIMESTAMP"]),
        unpadded: Form("RTRIM({0})"),
        ..CATALOG
    },
    ..BASE
};

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Date32Array, Int64Array, StringArray};

    use super::*;
    use crate::query::{Alias, Expr, Operator, Relation, Select, Set, SortKey};
    use crate::{Fit, Table, TableEntry};

    fn column(name: &str) -> Expr {
        Expr::Column(Alias(1), name.to_owned())
    }

    fn from_table() -> Select {
        let entry = TableEntry { schema: Some("s".to_owned()), name: "a]\"b".to_owned() };
        Select::from(Relation::Table(Arc::new(Table::new(entry, Vec::new())), Alias(1)))
    }

    #[test]
    fn each_writes_names_constants_order_and_limits_its_own_way() {
        let names: ArrayRef = Arc::new(StringArray::from(vec!["o'neil", "Zoë"]));
        let day = Expr::Constant(Arc::new(Date32Array::from(vec![19_782])));
        let select = Select {
            columns: vec![column("k")],
            filters: vec![
                Expr::In(Box::new(column("n")), Set::List(names, Form::SAME)),
                column("d").binary(Operator::Less, day),
            ],
            order_by: vec![SortKey { expr: column("k"), descending: false, nulls_first: Some(false) }],
            limit: Some(5),
            ..from_table()
        };
        let standard = r#"SELECT t1."k" FROM "s"."a]""b" t1 WHERE t1."n" IN ('o''neil', 'Zoë') AND t1."d" <"#;
        let nulls_last = r#"ORDER BY CASE WHEN t1."k" IS NULL THEN 1 ELSE 0 END, t1."k""#;
        assert_eq!(
            SQL_SERVER.print(&select),
            "SELECT TOP (5) t1.[k] FROM [s].[a]]\"b] t1 WHERE t1.[n] IN (N'o''neil', N'Zoë') AND t1.[d] < CAST('2024-02-29' AS date) \
             ORDER BY CASE WHEN t1.[k] IS NULL THEN 1 ELSE 0 END, t1.[k]"
        );
        assert_eq!(
            ORACLE.print(&select),
            format!(r#"{standard} DATE '2024-02-29' ORDER BY t1."k" NULLS LAST FETCH FIRST 5 ROWS ONLY"#)
        );
        assert_eq!(
            SNOWFLAKE.print(&select),
            format!(r#"{standard} DATE '2024-02-29' ORDER BY t1."k" NULLS LAST LIMIT 5"#)
        );
        assert_eq!(DB2.print(&select), format!("{standard} DATE '2024-02-29' {nulls_last} FETCH FIRST 5 ROWS ONLY"));
        assert_eq!(STANDARD.print(&select), format!("{standard} {{d '2024-02-29'}} {nulls_last}"));
    }

    #[test]
    fn a_long_list_is_cut_at_the_limit() {
        let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(1..=1001));
        let sql = ORACLE.print(&Select {
            filters: vec![Expr::In(Box::new(column("k")), Set::List(keys, Form::SAME))],
            ..from_table()
        });
        assert!(sql.contains(r#"WHERE ("k" IN (1, 2,"#) && sql.ends_with(r#"999, 1000) OR "k" IN (1001))"#), "{sql}");
    }

    #[test]
    fn an_unknown_source_gets_no_number_that_it_might_round() {
        let digits = ["15", "-150000000000000000000001"].map(arrow::datatypes::i256::from_string);
        let numbers = arrow::array::Decimal256Array::from(digits.to_vec());
        let column = Column::new(crate::values::NUMERIC, Compares::LOCALLY_ONLY);
        let domain = (CATALOG.compares)(&column).domain.of_bounds();
        assert_eq!([0, 1].map(|row| STANDARD.fit(&numbers, row, &domain)), [Fit::Sendable, Fit::Unwritable]);
    }

    #[test]
    fn text_is_sent_only_where_it_keeps_its_meaning() {
        let texts = StringArray::from(vec!["", "a\\b", "a\\\nb"]);
        let fits = |dialect: &Dialect| [0, 1, 2].map(|row| dialect.fit(&texts, row, &Domain::Any));
        assert_eq!(fits(&ORACLE), [Fit::Absent, Fit::Sendable, Fit::Unwritable]);
        assert_eq!(fits(&SQL_SERVER), [Fit::Sendable, Fit::Sendable, Fit::Unwritable]);
        assert_eq!(fits(&STANDARD), [Fit::Sendable, Fit::Unwritable, Fit::Unwritable]);
        assert_eq!(SNOWFLAKE.text("a\\'\n"), r"'a\\''\x0a'");
        assert_eq!(DB2.text("a\\'"), r"'a\'''");
    }
}
