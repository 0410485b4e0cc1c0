//! farjoin's sources and planner, in a DataFusion context that someone else set up.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, Session as EngineSession, TableProvider};
use datafusion::common::Result as EngineResult;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionContext;
use farjoin_connector::{Name, Table, TableName};
use futures::{StreamExt, TryStreamExt, stream};

use crate::batches::leaf::{Batches, streamed};
use crate::batches::relabel;
use crate::catalog::source::Source;
use crate::run::reader::find_table;
use crate::run::remote::{Origin, RemoteTable, Unscanned};
use crate::{Error, Result, Session, exec, planner};

impl Session {
    /// Makes each source that is attached now a schema of `context`, and has its joins to them reduced.
    ///
    /// The context keeps its own SQL, functions and arithmetic. This session's settings and `system.remote_queries` apply.
    pub fn add_to(self: &Arc<Self>, context: &SessionContext) -> Result<()> {
        let state = context.state();
        let name = &state.config_options().catalog.default_catalog;
        let catalog = context.catalog(name).ok_or_else(|| Error::unknown("catalog", name, context.catalog_names()))?;
        for source in self.catalog()?.sources() {
            catalog.register_schema(
                &Name::fold(&source.name),
                Arc::new(Tables { session: Arc::clone(self), source: Arc::clone(source) }),
            )?;
        }
        let planner = Arc::new(Planner { session: Arc::clone(self), theirs: Arc::clone(state.query_planner()) });
        *context.state_ref().write() =
            SessionStateBuilder::new_from_existing(state).with_query_planner(planner).build();
        Ok(())
    }
}

fn schema_of(table: &Table) -> SchemaRef {
    Arc::new(Schema::new(
        table.columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true)).collect::<Vec<_>>(),
    ))
}

#[derive(Debug)]
struct Tables {
    session: Arc<Session>,
    source: Arc<Source>,
}

#[async_trait]
impl SchemaProvider for Tables {
    /// Listing them would have to wait for the source.
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }

    async fn table(&self, name: &str) -> EngineResult<Option<Arc<dyn TableProvider>>> {
        let (source, name) =
            (Arc::clone(&self.source), TableName { schema: None, table: Name { text: name.to_owned(), quoted: true } });
        let found = find_table(&source, &mut self.session.link_to(&source).await?, &name).await?;
        Ok(found.map(|table| Arc::new(Unscanned { schema: schema_of(&table), table: Named { source, name } }) as _))
    }
}

/// A source's table in a plan that is not running.
#[derive(Debug)]
struct Named {
    source: Arc<Source>,
    name: TableName,
}

fn named(node: &LogicalPlan) -> Option<Arc<Unscanned<Named>>> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    (source_as_provider(&scan.source).ok()? as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()
}

#[derive(Debug)]
struct Planner {
    session: Arc<Session>,
    theirs: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn EngineSession,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let mut tables = Vec::new();
        plan.apply_with_subqueries(|node| {
            tables.extend(named(node));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(own) = state.as_any().downcast_ref::<SessionState>().filter(|_| !tables.is_empty()) else {
            return self.theirs.create_physical_plan(plan, state).await;
        };
        let (session, schema) = (Arc::clone(&self.session), Arc::clone(plan.schema().inner()));
        let job = Job { session, state: own.clone(), plan: plan.clone(), tables, schema: Arc::clone(&schema) };
        streamed(&schema, 1, None, move |_, context| stream::once(job.clone().start(context)).try_flatten().boxed())
    }
}

/// Sources are probed when it runs, inside the transactions that it then reads in.
#[derive(Debug, Clone)]
struct Job {
    session: Arc<Session>,
    state: SessionState,
    plan: LogicalPlan,
    tables: Vec<Arc<Unscanned<Named>>>,
    schema: SchemaRef,
}

impl Job {
    async fn start(self, context: Arc<TaskContext>) -> EngineResult<Batches> {
        let (run, mut opened) = (self.session.start(&self.session.settings()), Vec::new());
        run.0.choose_sources(self.tables.iter().map(|named| Arc::clone(&named.table.source)).collect());
        for Unscanned { schema, table } in self.tables.iter().map(AsRef::as_ref) {
            let reader = run.0.reader(&table.source).await?;
            let found = reader.find(&table.name).await?;
            if schema_of(&found) != *schema {
                return Err(
                    Error::invalid(format!("table {} was altered after the query was planned", table.name)).into()
                );
            }
            let table = RemoteTable { reader, origin: Origin::Table(found), large: false };
            opened.push(provider_as_source(Arc::new(Unscanned { schema: Arc::clone(schema), table })));
        }
        run.0.begin().await?;
        let open = |node: LogicalPlan| match (
            named(&node).and_then(|own| self.tables.iter().position(|table| Arc::ptr_eq(table, &own))),
            node,
        ) {
            (Some(n), LogicalPlan::TableScan(scan)) => {
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: Arc::clone(&opened[n]), ..scan })))
            }
            (_, other) => Ok(Transformed::no(other)),
        };
        let placed =
            planner::placed(self.plan.clone().transform_up_with_subqueries(open)?.data, &self.state, &run.0).await?;
        let batches = execute_stream(exec::physical_plan(&placed, &self.state, &run.0).await?, context)?;
        let (schema, end) = (Arc::clone(&self.schema), stream::once(run.finish()).filter_map(async |()| None));
        Ok(batches.map(move |batch| Ok(relabel(&batch?, &schema)?)).chain(end).boxed())
    }
}
