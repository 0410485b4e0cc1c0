//! What a session does for a client at the other end of a connection.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::scalar::ScalarValue;
use farjoin_connector::Name;
use itertools::Itertools;
use sqlparser::ast;

use super::rows::{columns_of, plain};
use super::{Access, Scope, Session};
use crate::catalog::Place;
use crate::settings::Settings;
use crate::statement::Parameters;
use crate::statement::{self, QueryText, Statement};
use crate::{Database, Result, Rows};

/// The number of a parameter that is a whole item of a select list.
fn bare_parameter(item: &ast::SelectItem) -> Option<usize> {
    let (ast::SelectItem::UnnamedExpr(ast::Expr::Value(value))
    | ast::SelectItem::ExprWithAlias { expr: ast::Expr::Value(value), .. }) = item
    else {
        return None;
    };
    let ast::Value::Placeholder(name) = &value.value else { return None };
    name.get(1..)?.parse::<usize>().ok()?.checked_sub(1)
}

fn nulls(types: &[Option<DataType>]) -> Result<Parameters> {
    let null = |known: &Option<DataType>| known.as_ref().map_or(Ok(ScalarValue::Null), ScalarValue::try_new_null);
    Ok(Parameters { positional: types.iter().map(null).try_collect()?, ..Parameters::default() })
}

impl Session {
    /// Its settings start as `defaults`, whose limits a read-only user cannot lift.
    pub(crate) fn of(database: Database, access: Access, defaults: Settings) -> Self {
        Self { access, settings: defaults.clone().into(), defaults, ..Self::new(database) }
    }

    pub(crate) fn renewed(&self) -> Self {
        Self::of(self.database.clone(), self.access.clone(), self.defaults.clone())
    }

    fn scope<'a>(&self, parameters: &'a Parameters) -> Result<Scope<'a>> {
        Ok(Scope { catalog: self.catalog()?, settings: self.settings(), parameters })
    }

    /// Gives types to the parameters that have none, and returns the columns of a query. Nothing is run.
    pub(crate) async fn shape(&self, sql: &str, types: &mut [Option<DataType>]) -> Result<Option<SchemaRef>> {
        let (statement, attempt) = (statement::parse(sql)?, self.attempt(true)?);
        let shape = async {
            let parameters = nulls(types)?;
            let scope = self.scope(&parameters)?;
            self.authorize(&statement, &scope)?;
            let is_query = matches!(statement, Statement::Query(_));
            let (query, filled) = match statement {
                Statement::Insert { path, columns, query } | Statement::Update { path, columns, query } => {
                    (Some(query), self.filled(&scope, &path, &columns).await?)
                }
                Statement::Query(query)
                | Statement::Describe(query)
                | Statement::Explain { query, .. }
                | Statement::Copy { query, .. } => (Some(query), Vec::new()),
                Statement::Delete { query, .. } => (query, Vec::new()),
                Statement::CreateTable(new) => (new.query, Vec::new()),
                _ => (None, Vec::new()),
            };
            if let Some(query) = query.clone().filter(|_| types.contains(&None)) {
                self.infer(&scope, query, &filled, types).await?;
            }
            types.iter_mut().filter(|known| known.is_none()).for_each(|known| *known = Some(DataType::Utf8));
            let Some(query) = query.filter(|_| is_query) else { return Ok(None) };
            self.bind(&Scope { parameters: &nulls(types)?, ..scope }, query, None).await?.schema().map(Some)
        };
        shape.await.inspect(|_| attempt.succeeded()).map_err(|error| self.discreet(error))
    }

    /// The columns of a query. If it fails, the open transaction does not.
    pub(crate) async fn columns(&self, sql: &str) -> Result<SchemaRef> {
        let parameters = Parameters::default();
        self.bind(&self.scope(&parameters)?, QueryText::parse(sql)?, None)
            .await
            .map_err(|error| self.discreet(error))?
            .schema()
    }

    /// The types of the columns that a statement gives values to.
    async fn filled(&self, scope: &Scope<'_>, path: &[Name], named: &[Name]) -> Result<Vec<DataType>> {
        if let Place::Remote(source, name) = scope.catalog.locate(path)? {
            let load = self.remote_load(&self.destination(source, name)?, named).await?;
            return Ok(load.columns.into_iter().map(|column| column.data_type).collect());
        }
        let schema = Arc::clone(plain(&scope.catalog, path)?.1.schema());
        Ok(columns_of(&schema, named)?.into_iter().map(|n| schema.field(n).data_type().clone()).collect())
    }

    async fn infer(
        &self,
        scope: &Scope<'_>,
        query: QueryText,
        filled: &[DataType],
        types: &mut [Option<DataType>],
    ) -> Result<()> {
        let items = query.query.body.as_select().into_iter().flat_map(|select| &select.projection);
        let bare = items
            .rev()
            .zip(filled.iter().rev())
            .filter_map(|(item, wanted)| Some((bare_parameter(item)?, wanted.clone())));
        let bare = bare.collect_vec();
        let prepared = match filled {
            [] => self.bind(scope, query, None).await?,
            _ => self.bind_inserted(scope, query, filled.iter().collect()).await?,
        };
        for (number, wanted) in bare.into_iter().chain(prepared.bound.query.parameter_types) {
            types.get_mut(number).map(|known| known.get_or_insert(wanted));
        }
        Ok(())
    }

    /// The columns that rows for a local table must have.
    pub(crate) fn copied_columns(&self, path: &[Name], named: &[Name]) -> Result<SchemaRef> {
        let (key, table) = plain(&self.catalog()?, path)?;
        if !key.is_temp() {
            self.access.allows("change a shared table")?;
        }
        self.attempt(false)?.succeeded();
        Ok(Arc::new(table.schema().project(&columns_of(table.schema(), named)?)?))
    }

    pub(crate) async fn copy_in(&self, path: &[Name], named: &[Name], rows: Rows) -> Result<usize> {
        let parameters = Parameters::default();
        let scope = self.scope(&parameters)?;
        self.append(&scope, path, named, &self.state(&scope.settings)?, rows).await
    }
}
