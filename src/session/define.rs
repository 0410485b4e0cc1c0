//! The statements that change local schemas, tables and views.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use farjoin_connector::Name;
use futures::TryStreamExt;
use itertools::Itertools;
use sqlparser::ast::{self, ColumnOption, ObjectType, Statement};

use super::Session;
use crate::catalog::local::LocalTable;
use crate::catalog::{Object, View};
use crate::semantics::cast::convert;
use crate::statement::bind::{Parameters, declared_type};
use crate::statement::names::Spellings;
use crate::statement::{Existing, QueryText};
use crate::{Error, Result, Rows};

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("not supported: {what}"))
}

impl Session {
    pub(super) async fn define(
        &self,
        statement: Statement,
        spellings: &Arc<Spellings>,
        parameters: &Parameters,
    ) -> Result<()> {
        let database = &self.database.0;
        match statement {
            Statement::CreateTable(create) => self.create_table(create, spellings, parameters).await,
            Statement::Insert(insert) => self.insert(insert, spellings, parameters).await,
            Statement::CreateView(create) if !create.materialized && !create.temporary => {
                let text = QueryText { query: create.query, spellings: Arc::clone(spellings) };
                let width = self.bind(text.clone(), &Parameters::default(), None).await?.schema()?.fields().len();
                let columns = create.columns.iter().map(|column| spellings.name(&column.name).text).collect_vec();
                if columns.len() > width {
                    return Err(Error::invalid(format!(
                        "the view names {} columns, and its query returns {width}",
                        columns.len()
                    )));
                }
                let (view, existing) = (
                    Object::View(Arc::new(View { text, columns })),
                    Existing::new(create.if_not_exists, create.or_replace),
                );
                database.change(|catalog| catalog.put(&spellings.path(&create.name), view, existing))
            }
            Statement::CreateSchema { schema_name: ast::SchemaName::Simple(name), if_not_exists, .. } => {
                match &spellings.path(&name)[..] {
                    [name] => database.change(|catalog| catalog.create_schema(name, if_not_exists)),
                    _ => Err(Error::invalid("a schema's name has one part")),
                }
            }
            Statement::Drop { object_type, if_exists, names, cascade, .. } => database.change(|catalog| {
                names.iter().map(|name| spellings.path(name)).try_for_each(|path| match (object_type, &path[..]) {
                    (ObjectType::Table, _) => catalog.remove(&path, "table", if_exists),
                    (ObjectType::View, _) => catalog.remove(&path, "view", if_exists),
                    (ObjectType::Schema, [name]) => catalog.drop_schema(name, if_exists, cascade),
                    _ => Err(unsupported(format!("DROP {object_type}"))),
                })
            }),
            other => Err(unsupported(
                other.to_string().split(' ').take_while(|word| word.chars().all(|c| c.is_ascii_uppercase())).join(" "),
            )),
        }
    }

    async fn create_table(
        &self,
        create: ast::CreateTable,
        spellings: &Arc<Spellings>,
        parameters: &Parameters,
    ) -> Result<()> {
        let (path, existing) = (spellings.path(&create.name), Existing::new(create.if_not_exists, create.or_replace));
        let options = create.columns.iter().flat_map(|column| &column.options).map(|option| &option.option);
        let unenforced = options
            .filter(|option| !matches!(option, ColumnOption::Null | ColumnOption::NotNull))
            .map(ToString::to_string);
        if let Some(constraint) = unenforced.chain(create.constraints.iter().map(ToString::to_string)).next() {
            return Err(unsupported(format!("{constraint} on a local table")));
        } else if create.temporary || create.external || create.partition_by.is_some() || create.order_by.is_some() {
            return Err(unsupported("TEMP, EXTERNAL, PARTITION BY and ORDER BY on a local table"));
        } else if create.columns.is_empty() && create.query.is_none() {
            return Err(Error::invalid("CREATE TABLE needs a list of columns, or AS and a query"));
        } else if !self.database.0.catalog().admits(&path, "table", existing)? {
            return Ok(());
        }
        let field = |column: &ast::ColumnDef| {
            let nullable = column.options.iter().all(|option| option.option != ColumnOption::NotNull);
            Ok::<_, Error>(Field::new(
                spellings.name(&column.name).text,
                declared_type(&column.data_type, &self.settings().time_zone)?,
                nullable,
            ))
        };
        let mut fields: Vec<Field> = create.columns.iter().map(field).try_collect()?;
        let text = create.query.map(|query| QueryText { query, spellings: Arc::clone(spellings) });
        let rows = match text {
            Some(text) => Some(self.bind(text, parameters, None).await?.rows().await?),
            None => None,
        };
        if let (true, Some(rows)) = (fields.is_empty(), &rows) {
            // A column of bare NULLs is text, as in PostgreSQL.
            let typed = |field: &Field| {
                field.clone().with_data_type(if field.data_type().is_null() {
                    DataType::Utf8
                } else {
                    field.data_type().clone()
                })
            };
            fields = rows.schema().fields().iter().map(|field| typed(field)).collect();
        }
        let mut table = LocalTable::new(Arc::new(Schema::new(fields)))?;
        if let Some(rows) = rows {
            table.append(fit(rows, &table.schema, &(0..table.schema.fields().len()).collect_vec()).await?)?;
        }
        self.database.0.change(|catalog| catalog.put(&path, Object::Table(Arc::new(table)), existing))
    }

    async fn insert(&self, insert: ast::Insert, spellings: &Arc<Spellings>, parameters: &Parameters) -> Result<()> {
        let is_plain = insert.on.is_none()
            && insert.returning.is_none()
            && insert.or.is_none()
            && !insert.overwrite
            && !insert.replace_into
            && !insert.ignore;
        let (ast::TableObject::TableName(name), Some(query), true) = (&insert.table, insert.source, is_plain) else {
            return Err(unsupported("an INSERT other than INSERT INTO table [(columns)] and a query or VALUES"));
        };
        let (path, catalog) = (spellings.path(name), self.database.0.catalog());
        let Some(Object::Table(table)) = catalog.get(&path)? else { return Err(catalog.missing("table", &path)) };
        let (schema, fields) = (Arc::clone(&table.schema), table.schema.fields());
        let position = |name: Name| match name.select(fields.iter().enumerate(), |(_, field)| field.name())[..] {
            [(position, _)] => Ok(position),
            _ => Err(Error::unknown("column", &name.text, fields.iter().map(|field| field.name()))),
        };
        let mut columns: Vec<usize> =
            insert.columns.iter().flat_map(|name| spellings.path(name)).map(position).try_collect()?;
        if columns.is_empty() {
            columns.extend(0..fields.len());
        } else if !columns.iter().all_unique() {
            return Err(Error::invalid("the INSERT names a column twice"));
        }
        if let ast::SetExpr::Values(values) = &*query.body {
            values.rows.iter().try_for_each(|row| check_width(row.content.len(), columns.len()))?;
        }
        let target = columns
            .iter()
            .enumerate()
            .map(|(n, column)| Field::new(n.to_string(), fields[*column].data_type().clone(), true));
        let target = Arc::new(Schema::new(target.collect_vec()));
        let rows = self
            .bind(QueryText { query, spellings: Arc::clone(spellings) }, parameters, Some(target))
            .await?
            .rows()
            .await?;
        let batches = fit(rows, &schema, &columns).await?;
        self.database.0.change(|catalog| match catalog.table_mut(&path)? {
            table if Arc::ptr_eq(&table.schema, &schema) => Arc::make_mut(table).append(batches),
            _ => {
                Err(Error::invalid(format!("table \"{name}\" was replaced while the INSERT ran; nothing was inserted")))
            }
        })
    }
}

fn check_width(given: usize, wanted: usize) -> Result<()> {
    if given == wanted {
        Ok(())
    } else {
        Err(Error::invalid(format!("the rows have {given} values, for {wanted} columns")))
    }
}

/// Casts rows to these columns of a table, and fills the others with NULL.
async fn fit(rows: Rows, table: &SchemaRef, columns: &[usize]) -> Result<Vec<RecordBatch>> {
    check_width(rows.schema().fields().len(), columns.len())?;
    let loose = Arc::new(Schema::new(
        table.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect_vec(),
    ));
    let fit = |batch: RecordBatch| {
        let column =
            |(position, field): (usize, &Arc<Field>)| match columns.iter().position(|column| *column == position) {
                Some(given) => convert(batch.column(given), field.data_type())
                    .map_err(|error| Error::invalid(format!("column \"{}\": {error}", field.name()))),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            };
        Ok(RecordBatch::try_new(Arc::clone(&loose), table.fields().iter().enumerate().map(column).try_collect()?)?)
    };
    rows.and_then(|batch| std::future::ready(fit(batch))).try_collect().await
}
