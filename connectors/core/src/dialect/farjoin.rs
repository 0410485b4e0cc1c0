//! Another farjoin, behind `farjoin serve`.

use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::{
    Catalog, Dialect, Escapes, Estimate, Functions, Limit, Literals, Reading, Staging, Sum, entry, same_pattern,
};
use crate::query::{Form, Select};
use crate::{Column, Error, Link, Name, Purpose, Result, Row, Table, TableEntry, TableName};

const QUOTED: Form = Form("'{0}'");

pub static FARJOIN: Dialect = Dialect {
    name: "farjoin",
    quotes: ('"', '"'),
    literals: Literals {
        escapes: Escapes::Standard,
        text_prefix: "",
        booleans: ["FALSE", "TRUE"],
        small_integer: Form::SAME,
        float: QUOTED,
        binary: Form("x'{0}'"),
        date: Form("CAST('{0}' AS date)"),
        time: Form("CAST('{0}' AS time)"),
        timestamp: Form("CAST('{0}' AS timestamp)"),
        instant: Form("CAST('{0}' AS timestamptz)"),
        infinities: true,
    },
    limit: Limit::Clause,
    nulls_clause: true,
    empty_is_null: false,
    max_in_list: 50_000,
    max_statement_bytes: 8 << 20,
    staging: Staging::None,
    on_connect: &[],
    functions: Functions {
        relational: true,
        cast: super::postgres::cast,
        integer_arithmetic: true,
        decimal_places: None,
        divide: Some(Form("({0} / {1})")),
        remainder: Some(Form("({0} % {1})")),
        like: Some((Form("({0} LIKE {1})"), same_pattern, None)),
        bytewise: Some(Form::SAME),
        substring: Some(Form("substr({0}, {1}, {2})")),
        year: None,
        date_trunc: Some(Form("date_trunc({0}, {1})")),
        case_folding: Some(super::postgres::CASE_FOLDING),
        count: Form("count({0})"),
        sum: Sum::Exact { integers: Form("sum(CAST({0} AS decimal(20, 0)))"), decimals: Form("sum({0})") },
        row_hash: None,
    },
    writing: super::writing::FARJOIN,
    catalog: &FarjoinCatalog,
};

struct FarjoinCatalog;

impl FarjoinCatalog {
    /// Each table's schema, name and rows.
    async fn matching(link: &mut Link, schema: Option<&Name>, table: &str) -> Result<Vec<Row>> {
        let [schema, table] = [&schema.map_or("main".to_owned(), Name::pattern), table].map(|text| FARJOIN.text(text));
        let sql = format!(
            "SELECT schema_name, table_name, rows FROM system.tables \
             WHERE schema_name LIKE {schema} AND lower(table_name) LIKE {table} ORDER BY 1, 2"
        );
        link.query(Purpose::Catalog, sql).await
    }

    async fn columns(link: &mut Link, table: &TableEntry) -> Result<Vec<Column>> {
        let sql = format!("SELECT * FROM {}", FARJOIN.table_name(table));
        Ok(link.call(|connection| Box::pin(async move { connection.describe(&sql).await })).await?.0)
    }
}

#[async_trait]
impl Catalog for FarjoinCatalog {
    async fn find(&self, link: &mut Link, name: &TableName) -> Result<Vec<Table>> {
        let rows = Self::matching(link, name.schema.as_ref(), &name.table.pattern()).await?;
        let mut tables = Vec::new();
        for (entry, rows) in
            name.select(rows.iter().map(|row| (entry(row), row.number(2))).collect(), |(entry, _)| entry)
        {
            let columns = Self::columns(link, &entry).await?;
            tables.push(Table { rows, ..Table::new(entry, columns) });
        }
        Ok(tables)
    }

    async fn list(&self, link: &mut Link, schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        Ok(Self::matching(link, schema, "%").await?.iter().map(entry).collect())
    }

    /// A table may have been swapped for one of another shape since it was found.
    async fn begin(&self, link: &mut Link, reading: &Reading) -> Result<Option<String>> {
        link.defer("ROLLBACK");
        link.run(Purpose::Catalog, ["BEGIN READ ONLY", "SET LOCAL time_zone = 'UTC'"].map(str::to_owned).into())
            .await?;
        fn shape(column: &Column) -> (&str, &DataType) {
            (&column.name, &column.data_type)
        }
        for table in &reading.tables {
            if Self::columns(link, &table.entry).await?.iter().map(shape).ne(table.columns.iter().map(shape)) {
                return Err(Error::altered(&table.entry.name));
            }
        }
        Ok(None)
    }

    async fn estimate(&self, _link: &mut Link, _select: &Select, table: Option<&Table>) -> Result<Option<Estimate>> {
        Ok(table.and_then(|table| table.rows).map(|rows| Estimate { rows, sees_filters: false, uses_index: false }))
    }
}
