//! The copy of one table, on a snapshot that says which transactions of the log it already has.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Field;
use datafusion::logical_expr::LogicalPlanBuilder;
use farjoin_connector::query::Expr;
use farjoin_connector::{Error as SourceError, Name, Pool, TableEntry, TableName, quoted};
use farjoin_postgres::replication::catalog::{self as remote, Description};
use farjoin_postgres::replication::{Lsn, Snapshot};
use itertools::Itertools;

use crate::catalog::Key;
use crate::catalog::source::Source;
use crate::exec::physical_plan;
use crate::planner::remote_scan::RemoteScan;
use crate::session::Scope;
use crate::session::fit::Fit;
use crate::statement::QueryText;
use crate::store::{Layout, SortKey, Table};
use crate::{Error, Result, Session};

pub(super) struct Load {
    pub session: Session,
    pub source: Arc<Source>,
    /// For short statements, apart from the source's own connections.
    pub pool: Pool,
    pub publication: String,
    pub key: Key,
    pub entry: TableEntry,
    pub description: Description,
}

pub(super) struct Loaded {
    pub table: Table,
    pub padded: Vec<usize>,
    pub snapshot: Snapshot,
    /// Every transaction that the snapshot saw committed before this.
    pub end: Lsn,
}

impl Load {
    async fn link(&self) -> Result<farjoin_connector::Link, SourceError> {
        self.pool.get(Arc::new(drop)).await
    }

    /// A transaction that is open now may have changed the table before it was published, or before its
    /// changes were being queued. The snapshot must see all of those.
    async fn await_open_transactions(&self) -> Result<(), SourceError> {
        let (next, mut pause) = (remote::next_transaction(&mut self.link().await?).await?, Duration::from_millis(1));
        while !remote::has_ended_before(&mut self.link().await?, next).await? {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        Ok(())
    }

    /// There is none if the table has changed since it was described.
    pub async fn run(self) -> Result<Option<Loaded>> {
        let (Self { session, source, entry, description, .. }, failed) = (&self, |error| self.source.failure(error));
        self.await_open_transactions().await.map_err(failed)?;
        let (schema, exactly) =
            (entry.schema.as_deref().unwrap_or_default(), |text: &str| Name { text: text.to_owned(), quoted: true });
        let sql = format!("SELECT * FROM {}", [&source.name, schema, &entry.name].map(quoted).join("."));
        let scope =
            Scope { catalog: session.catalog()?, settings: session.settings(), parameters: &Default::default() };
        let prepared = session.bind(&scope, QueryText::parse(&sql)?, None).await?;
        let reader = prepared.run().reader(&scope.catalog.source(&source.name)?).await?;
        let remote_table =
            reader.find(&TableName { schema: Some(exactly(schema)), table: exactly(&entry.name) }).await?;
        let mut lease = reader.lease().await?;
        let snapshot = remote::snapshot(&mut lease).await.map_err(failed)?;
        let seen =
            remote::describe(&mut lease, &self.publication, std::slice::from_ref(entry)).await.map_err(failed)?;
        drop(lease);
        let position = |name: &String| remote_table.columns.iter().position(|column| column.name == *name);
        let positions = description.columns.iter().map(|column| position(&column.name)).collect::<Option<Vec<_>>>();
        let Some(positions) = positions.filter(|_| seen == [Some(description.clone())]) else { return Ok(None) };

        let columns = positions.iter().map(|n| &remote_table.columns[*n]).collect_vec();
        let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true)).collect();
        let by = |n: usize| SortKey { sql: quoted(&columns[n].name), descending: false, nulls_first: false };
        let order_by = description.key(entry).map_err(failed)?.into_iter().map(by).collect();
        let mut table = Table::new(Layout::new(&fields, Vec::new(), order_by, Arc::clone(&scope.settings.time_zone))?);
        let plan = prepared
            .place(LogicalPlanBuilder::from(prepared.bound.query.plan.clone()).select(positions)?.build()?)
            .await?;
        let mut scan =
            RemoteScan::of(&plan).cloned().ok_or_else(|| Error::invalid("the table has no columns to copy"))?;
        scan.select_mut().filters.extend(description.condition().map(Expr::Printed));
        let plan = physical_plan(&scan.into_plan(), &prepared.state, prepared.run()).await?;
        let (loader, rows) = (session.loader(&table, &prepared.state)?, prepared.execute(plan)?);
        let fit = Fit::whole(&rows.schema(), Arc::clone(table.schema()), Arc::clone(&scope.settings.time_zone))?;
        table.append(session.fill(&self.key, &loader, rows, |batch| fit.apply(&batch)).await?);
        let end = remote::mark(&mut self.link().await.map_err(failed)?, "").await.map_err(failed)?;
        Ok(Some(Loaded { table, padded: columns.iter().positions(|column| column.padded).collect(), snapshot, end }))
    }
}
