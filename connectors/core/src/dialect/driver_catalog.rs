//! A catalog that is read through the driver's own calls, and a few queries where the vendor is known.

use async_trait::async_trait;

use super::{Catalog, Estimate, Reading};
use crate::query::{Form, Select};
use crate::{Column, Compares, Link, Name, Purpose, Result, Table, TableEntry, TableName};

/// Each query takes a table's schema as `{0}` and its name as `{1}`, both as text constants.
pub(super) struct DriverCatalog {
    pub default_schema: Option<&'static str>,
    pub row_count: Option<Form>,
    /// Returns the first column of each index.
    pub indexed_columns: Option<Form>,
    /// Statements that open a reading transaction.
    pub begin: &'static [&'static str],
    /// How the source compares a column that the driver has described.
    pub compares: fn(&Column) -> Compares,
    /// Takes the padding off a `char(n)` column.
    pub unpadded: Form,
}

impl DriverCatalog {
    /// Runs a query on the vendor's catalog. A role that may not read it does without.
    async fn ask(link: &mut Link, purpose: Purpose, query: Option<Form>, table: &TableEntry) -> Result<Vec<String>> {
        let (Some(query), dialect) = (query, link.dialect()) else { return Ok(Vec::new()) };
        let sql = query.fill(&[&dialect.text(table.schema.as_deref().unwrap_or_default()), &dialect.text(&table.name)]);
        match link.query(purpose, sql).await {
            Err(crate::Error::Refused { .. }) => Ok(Vec::new()),
            rows => Ok(rows?.iter().map(|row| row.text(0).to_owned()).collect()),
        }
    }
}

#[async_trait]
impl Catalog for DriverCatalog {
    async fn find(&self, link: &mut Link, name: &TableName) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for entry in name.select(self.list(link, name.schema.as_ref()).await?, |entry| entry) {
            let (all, keyed) = (format!("SELECT * FROM {}", link.dialect().table_name(&entry)), entry.clone());
            let (columns, _) = link.call(|connection| Box::pin(async move { connection.describe(&all).await })).await?;
            let key = link.call(|connection| Box::pin(async move { connection.primary_key(&keyed).await })).await?;
            let mut indexed = Self::ask(link, Purpose::Catalog, self.indexed_columns, &entry).await?;
            indexed.extend(key.into_iter().take(1));
            let column = |column: Column| {
                let read = if column.padded { self.unpadded } else { column.read };
                Column { compares: (self.compares)(&column), indexed: indexed.contains(&column.name), read, ..column }
            };
            tables.push(Table::new(entry, columns.into_iter().map(column).collect()));
        }
        Ok(tables)
    }

    async fn list(&self, link: &mut Link, schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        let default = match self.default_schema.filter(|_| schema.is_none()) {
            Some(sql) => {
                link.query(Purpose::Catalog, sql.to_owned()).await?.first().map(|row| row.text(0).trim_end().to_owned())
            }
            None => None,
        };
        // A driver's patterns mind letter case, so a named schema is looked for among all.
        let pattern = default.clone().filter(|schema| !schema.is_empty()).unwrap_or("%".to_owned());
        let tables = link.call(|connection| Box::pin(async move { connection.tables(&pattern).await })).await?;
        Ok(match (schema, default) {
            (Some(schema), _) => schema.select(tables, |table| table.schema.as_deref().unwrap_or_default()),
            (None, Some(default)) if !default.is_empty() => {
                tables.into_iter().filter(|table| table.schema.as_ref() == Some(&default)).collect()
            }
            _ => tables,
        })
    }

    /// Whatever runs is rolled back. A driver that has no transactions refuses to hold them, and is read without.
    async fn begin(&self, link: &mut Link, _reading: &Reading) -> Result<Option<String>> {
        match link.hold_commits().await {
            Err(crate::Error::Refused { .. }) => {}
            held => held?,
        }
        link.run(Purpose::Catalog, self.begin.iter().map(|sql| (*sql).to_owned()).collect()).await.map(|_| None)
    }

    async fn estimate(&self, link: &mut Link, _select: &Select, table: Option<&Table>) -> Result<Option<Estimate>> {
        let Some(table) = table else { return Ok(None) };
        let rows = Self::ask(link, Purpose::Probe, self.row_count, &table.entry).await?;
        let rows = rows.first().and_then(|rows| rows.parse().ok()).filter(|rows| *rows >= 0.0);
        Ok(rows.map(|rows| Estimate { rows, sees_filters: false, uses_index: false }))
    }
}
