//! The statements that change a table's rows.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::execution::SessionState;
use farjoin_connector::{Load, Name};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use sqlparser::ast;

use super::fit::{Fit, check_width, positions};
use super::select::Prepared;
use super::write_back::Destination;
use super::{Scope, Session};
use crate::catalog::{Catalog, Key, Kind, Object, Place};
use crate::statement::{Path, QueryText, expression};
use crate::store::load::Loader;
use crate::store::segment::Segment;
use crate::store::{Deletion, RowId, Table};
use crate::{Result, Rows};

/// A table whose rows a user may change.
pub(super) fn plain(catalog: &Catalog, path: &[Name]) -> Result<(Key, Arc<Table>)> {
    let key = catalog.key(path)?;
    let table = catalog.expect(&key, Kind::Table)?.table().cloned();
    table.ok_or_else(|| catalog.missing(Kind::Table, &key)).map(|table| (key, table))
}

fn changeable(catalog: &Catalog, path: &[Name]) -> Result<(Key, Table)> {
    plain(catalog, path).map(|(key, table)| (key, Arc::unwrap_or_clone(table)))
}

pub(super) fn columns_of(schema: &Schema, named: &[Name]) -> Result<Vec<usize>> {
    positions(named, &schema.fields().iter().map(|field| field.name().as_str()).collect_vec())
}

pub(super) fn truncate(catalog: &mut Catalog, paths: &[Path]) -> Result<()> {
    for path in paths {
        let (key, table) = changeable(catalog, path)?;
        catalog.update(&key, Object::plain(Table { parts: Vec::new(), ..table }));
    }
    Ok(())
}

/// Marks the rows whose ids are in a column, and says which were still there.
pub(crate) fn mark(deletion: &mut Deletion, table: &Table, batch: &RecordBatch, column: usize) -> BooleanArray {
    let ids = batch.column(column).as_primitive::<UInt64Type>().values();
    BooleanArray::from(ids.iter().map(|id| deletion.add(table, RowId(*id))).collect_vec())
}

impl Session {
    pub(crate) fn loader(&self, table: &Table, state: &SessionState) -> Result<Loader> {
        let keys = expression::keys(&table.layout, state)?;
        Ok(Loader { keys, folder: self.database.0.folder(), context: state.task_ctx() })
    }

    /// Stages a query's rows, once `fit` has given them the table's columns.
    pub(crate) async fn fill(
        &self,
        key: &Key,
        loader: &Loader,
        rows: Rows,
        mut fit: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send,
    ) -> Result<Vec<Arc<Segment>>> {
        self.handles.meter.enter(format!("writing {key}"));
        let batches = rows.map(|batch| {
            fit(batch?).inspect(|batch| self.handles.meter.note(|done| done.rows_written += batch.num_rows()))
        });
        loader.load(batches.boxed()).await
    }

    async fn save(&self, scope: &Scope<'_>, key: &Key, table: Table, rows: usize) -> Result<usize> {
        let mut changed = scope.catalog.clone();
        if rows > 0 {
            changed.update(key, Object::plain(table));
        }
        self.commit(&scope.catalog, changed).await.map(|()| rows)
    }

    /// Binds the rows for columns of these types, which a bare VALUES list takes on.
    pub(super) async fn bind_inserted(
        &self,
        scope: &Scope<'_>,
        query: QueryText,
        types: Vec<&DataType>,
    ) -> Result<Prepared> {
        if let ast::SetExpr::Values(values) = &*query.query.body {
            values.rows.iter().try_for_each(|row| check_width(row.content.len(), types.len()))?;
        }
        let field = |(n, data_type): (usize, &DataType)| {
            Field::new(n.to_string(), crate::semantics::in_zone(data_type, &scope.settings.time_zone), true)
        };
        self.bind(scope, query, Some(Arc::new(Schema::new(types.into_iter().enumerate().map(field).collect_vec()))))
            .await
    }

    pub(super) async fn remote_load(&self, at: &Destination, named: &[Name]) -> Result<Load> {
        let table = self.remote_table(at).await?.ok_or_else(|| at.missing())?;
        let columns = positions(named, &table.columns.iter().map(|column| column.name.as_str()).collect_vec())?;
        Ok(Load { columns: columns.iter().map(|n| table.columns[*n].clone()).collect(), table: table.entry })
    }

    pub(super) async fn insert(
        &self,
        scope: &Scope<'_>,
        path: &[Name],
        named: &[Name],
        query: QueryText,
    ) -> Result<usize> {
        if let Place::Remote(source, name) = scope.catalog.locate(path)? {
            let at = self.destination(source, name)?;
            let load = self.remote_load(&at, named).await?;
            let prepared =
                self.bind_inserted(scope, query, load.columns.iter().map(|c| &c.data_type).collect()).await?;
            return self.insert_remote(&at, &load, prepared).await;
        }
        let schema = Arc::clone(plain(&scope.catalog, path)?.1.schema());
        let types = columns_of(&schema, named)?.into_iter().map(|n| schema.field(n).data_type()).collect();
        let prepared = self.bind_inserted(scope, query, types).await?;
        self.append(scope, path, named, &prepared.state.clone(), prepared.rows().await?).await
    }

    pub(super) async fn append(
        &self,
        scope: &Scope<'_>,
        path: &[Name],
        named: &[Name],
        state: &SessionState,
        rows: Rows,
    ) -> Result<usize> {
        let (key, mut table) = changeable(&scope.catalog, path)?;
        let (schema, loader) = (Arc::clone(table.schema()), self.loader(&table, state)?);
        let columns = columns_of(&schema, named)?;
        let fit = Fit::new(&rows.schema(), schema, &columns, Arc::clone(&scope.settings.time_zone))?;
        let segments = self.fill(&key, &loader, rows, |batch| fit.apply(&batch)).await?;
        let count = segments.iter().map(|segment| segment.rows).sum();
        table.append(segments);
        self.save(scope, &key, table, count).await
    }

    /// A row that the FROM list matches several times is updated once.
    pub(super) async fn update(
        &self,
        scope: &Scope<'_>,
        path: &[Name],
        named: &[Name],
        query: QueryText,
    ) -> Result<usize> {
        let (key, mut table) = changeable(&scope.catalog, path)?;
        let (schema, width) = (Arc::clone(table.schema()), table.schema().fields().len());
        let assigned = columns_of(&schema, named)?;
        let source = |column| assigned.iter().position(|own| *own == column).map_or(column, |n| width + 1 + n);
        let sources = (0..width).map(source).collect_vec();
        let prepared = self.bind(scope, query, None).await?;
        let (loader, rows) = (self.loader(&table, &prepared.state)?, prepared.rows().await?);
        let fit = Fit::whole(&rows.schema().project(&sources)?, schema, Arc::clone(&scope.settings.time_zone))?;
        let mut deletion = Deletion::default();
        let new_rows = |batch: RecordBatch| {
            let first_seen = mark(&mut deletion, &table, &batch, width);
            fit.apply(&filter_record_batch(&batch.project(&sources)?, &first_seen)?)
        };
        let (segments, count) = (self.fill(&key, &loader, rows, new_rows).await?, deletion.rows);
        deletion.apply(&mut table);
        table.append(segments);
        self.save(scope, &key, table, count).await
    }

    pub(super) async fn delete(&self, scope: &Scope<'_>, path: &[Name], query: Option<QueryText>) -> Result<usize> {
        let (key, mut table) = changeable(&scope.catalog, path)?;
        let Some(query) = query else {
            let count = table.rows();
            return self.save(scope, &key, Table { parts: Vec::new(), ..table }, count).await;
        };
        let (mut rows, mut deletion) = (self.bind(scope, query, None).await?.rows().await?, Deletion::default());
        while let Some(batch) = rows.try_next().await? {
            mark(&mut deletion, &table, &batch, 0);
        }
        let count = deletion.rows;
        deletion.apply(&mut table);
        self.save(scope, &key, table, count).await
    }
}
