//! `CREATE TABLE`, `INSERT` and `DROP TABLE` at a source.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields, Schema};
use farjoin_connector::{Link, Load, Table, TableName, Writer};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Session;
use super::fit::{Fit, Rounding};
use super::select::Prepared;
use crate::batches::spool::SpoolWriter;
use crate::catalog::source::Source;
use crate::run::Run;
use crate::run::reader::find_table;
use crate::statement::Existing;
use crate::{Error, Result, Rows};

/// A table at a source that may be written.
pub(super) struct Destination {
    source: Arc<Source>,
    name: TableName,
}

impl Session {
    pub(super) fn destination(&self, source: Arc<Source>, name: TableName) -> Result<Destination> {
        if !source.options.writable {
            let name = &source.name;
            return Err(Error::invalid(format!(
                "source \"{name}\" is read-only; attach it with (READ_WRITE) to change it"
            )));
        }
        self.outside_transaction("a change at a source").map(|()| Destination { source, name })
    }

    pub(super) async fn remote_table(&self, at: &Destination) -> Result<Option<Table>> {
        find_table(&at.source, &mut at.link(&self.start(&self.settings()).0).await?, &at.name).await
    }

    pub(super) async fn drop_remote(&self, at: &Destination, if_exists: bool) -> Result<()> {
        let mut writer = Writer::new(at.link(&self.start(&self.settings()).0).await?);
        match find_table(&at.source, writer.link(), &at.name).await? {
            None if if_exists => Ok(()),
            None => Err(at.missing()),
            Some(table) => {
                writer.drop_table(&table.entry).await.map_err(|error| at.source.failure(error))?;
                writer.commit().await.map_err(|error| at.source.failure(error))
            }
        }
    }

    /// Says whether `CREATE TABLE` has anything to do, and what it replaces.
    pub(super) async fn admits_remote(&self, at: &Destination, existing: Existing) -> Result<Option<Option<Table>>> {
        match (self.remote_table(at).await?, existing) {
            (Some(_), Existing::Keep) => Ok(None),
            (Some(_), Existing::Refuse) => Err(Error::invalid(format!("table \"{at}\" already exists"))),
            (found, _) => Ok(Some(found)),
        }
    }

    pub(super) async fn create_remote(
        &self,
        at: &Destination,
        (fields, rounding): (Fields, Rounding),
        query: Option<Prepared>,
        replaced: Option<Table>,
    ) -> Result<usize> {
        let (mut writer, rows) = self.writer_for(at, query, replaced.is_some()).await?;
        let load = writer.create_table(&at.name, &fields, replaced.map(|table| table.entry)).await;
        self.load(at, writer, &load.map_err(|error| at.source.failure(error))?, rows, rounding).await
    }

    pub(super) async fn insert_remote(&self, at: &Destination, load: &Load, query: Prepared) -> Result<usize> {
        let (writer, rows) = self.writer_for(at, Some(query), false).await?;
        self.load(at, writer, load, rows, Rounding::Allowed).await
    }

    /// A connection, and the rows for it. They are put aside first if their query could stand in the
    /// writer's way, by its locks or by holding the last connection.
    async fn writer_for(
        &self,
        at: &Destination,
        query: Option<Prepared>,
        drops: bool,
    ) -> Result<(Writer, Option<Rows>)> {
        let (run, state) = (self.start(&self.settings()), self.state(&self.settings())?);
        let Some(query) = query else { return Ok((Writer::new(at.link(&run.0).await?), None)) };
        let sources = query.sources();
        if sources.is_empty() {
            return Ok((Writer::new(at.link(&run.0).await?), Some(query.rows().await?)));
        } else if !drops
            && !sources.contains(&at.source.rank)
            && let Some(link) = at.source.pool.try_get(run.0.log()).await
        {
            return Ok((Writer::new(link), Some(query.rows().await?)));
        }
        let mut rows = query.rows().await?;
        let (schema, mut spool) = (rows.schema(), SpoolWriter::new(rows.schema(), &state.task_ctx()));
        while let Some(batch) = rows.try_next().await? {
            spool.push(batch)?;
        }
        drop(rows);
        let rows = Rows::new(schema, stream::iter(spool.finish()?.batches()).map_err(Error::from));
        Ok((Writer::new(at.link(&run.0).await?), Some(rows)))
    }

    async fn load(
        &self,
        at: &Destination,
        mut writer: Writer,
        load: &Load,
        rows: Option<Rows>,
        rounding: Rounding,
    ) -> Result<usize> {
        let (mut count, mut failure) = (0, None);
        if let Some(rows) = rows {
            self.handles.meter.enter(format!("writing {at}"));
            let fields = load.columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
            let zone = self.settings().time_zone;
            let fit = Fit::whole(&rows.schema(), Arc::new(Schema::new(fields.collect_vec())), zone)?.with(rounding);
            let batches = rows.map(|batch| {
                let batch = batch.and_then(|batch: RecordBatch| fit.apply(&batch));
                batch.inspect(|batch| self.handles.meter.note(|done| done.rows_written += batch.num_rows())).map_err(
                    |error| {
                        failure = Some(error);
                        farjoin_connector::Error::refused("its rows failed")
                    },
                )
            });
            let loaded = writer.load(load, batches.boxed()).await;
            count = loaded.map_err(|error| failure.unwrap_or_else(|| at.source.failure(error)))?;
        }
        writer.commit().await.map_err(|error| at.source.failure(error)).map(|()| count)
    }
}

impl Destination {
    async fn link(&self, run: &Run) -> Result<Link> {
        self.source.pool.get(run.log()).await.map_err(|error| self.source.failure(error))
    }

    pub fn missing(&self) -> Error {
        Error::invalid(format!("there is no table \"{self}\""))
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.source.name, self.name)
    }
}
