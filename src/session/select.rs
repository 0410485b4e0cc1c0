//! A query's way from text to rows.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::{TryStreamExt, stream};

use super::{Scope, Session};
use crate::batches::relabel;
use crate::bind::{Binder, Bound};
use crate::run::{Run, RunGuard};
use crate::settings::Settings;
use crate::statement::QueryText;
use crate::{Error, Result, Rows, exec, planner, semantics};

/// A query whose tables are known, with a transaction open at each of its sources.
pub(crate) struct Prepared {
    run: RunGuard,
    pub state: SessionState,
    pub bound: Bound,
}

impl Session {
    pub(crate) fn start(&self, settings: &Settings) -> RunGuard {
        RunGuard::new(settings.clone(), self.handles.clone())
    }

    pub(crate) fn state(&self, settings: &Settings) -> Result<SessionState> {
        let mut config = SessionConfig::new()
            .with_target_partitions(settings.threads.get())
            .with_create_default_catalog_and_schema(false);
        semantics::configure(&mut config, &settings.time_zone);
        let memory = match settings.memory_limit {
            None => self.database.0.memory(),
            Some(limit) => {
                // Every operator must be able to hold a few batches within its share.
                let share = limit / settings.threads;
                config = config
                    .with_sort_spill_reservation_bytes((share / 16).min(10 << 20))
                    .with_batch_size((share >> 15).clamp(128, 8192));
                Arc::new(FairSpillPool::new(limit))
            }
        };
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(memory).build_arc()?;
        let state = SessionStateBuilder::new_from_existing(self.database.0.state.clone())
            .with_config(config)
            .with_runtime_env(runtime);
        let mut state = state.build();
        state.mark_start_execution();
        Ok(state)
    }

    /// A pooled connection may have died unseen, or a table been altered this very moment. Nothing
    /// has been read yet, so that is tried once more.
    pub(crate) async fn bind(&self, scope: &Scope<'_>, text: QueryText, target: Option<SchemaRef>) -> Result<Prepared> {
        let mut retried = false;
        loop {
            let (run, state) = (self.start(&scope.settings), self.state(&scope.settings)?);
            let binder = Binder {
                catalog: &scope.catalog,
                state: &state,
                run: &run.0,
                parameters: scope.parameters,
                access: &self.access,
            };
            let bound = binder.bind(text.clone(), target.clone()).await;
            match bound {
                Err(error) if error.is_transient() && !retried && run.0.connected().next().is_some() => {
                    run.0.connected().for_each(|source| source.pool.close_idle());
                    retried = true;
                }
                bound => return Ok(Prepared { bound: bound?, run, state }),
            }
        }
    }
}

impl Prepared {
    fn spelled(&self, schema: &Schema) -> SchemaRef {
        let fields = schema
            .fields()
            .iter()
            .zip(&self.bound.query.headings)
            .map(|(field, heading)| Field::new(heading, field.data_type().clone(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// The result's columns, without planning how to get them.
    pub fn schema(&self) -> Result<SchemaRef> {
        let analyzed = self.state.analyzer().execute_and_check(
            self.bound.query.plan.clone(),
            self.state.config_options(),
            |_, _| {},
        )?;
        Ok(self.spelled(analyzed.schema().as_arrow()))
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run.0
    }

    /// The ranks of the sources that it reads.
    pub fn sources(&self) -> Vec<u64> {
        self.run.0.connected().map(|source| source.rank).collect()
    }

    /// Decides what each source is asked, for the bound plan or one that is built on it.
    pub async fn place(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(planner::placed(planner::optimized(&plan, &self.state)?, &self.state, self.run()).await?)
    }

    pub async fn plans(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Arc<dyn ExecutionPlan>)> {
        let logical = self.place(plan).await?;
        let physical = exec::physical_plan(&logical, &self.state, self.run()).await?;
        Ok((logical, physical))
    }

    /// Runs a placed plan and keeps the transactions open, for another on the same snapshot.
    pub async fn batches(&self, placed: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        Ok(execute_stream(exec::physical_plan(placed, &self.state, self.run()).await?, self.state.task_ctx())?)
    }

    pub async fn rows(self) -> Result<Rows> {
        let (_, physical) = self.plans(self.bound.query.plan.clone()).await?;
        self.execute(physical)
    }

    pub fn execute(self, plan: Arc<dyn ExecutionPlan>) -> Result<Rows> {
        let (schema, threads) = (self.spelled(&plan.schema()), self.run.0.settings.threads.get());
        self.run.0.handles.meter.note(|done| {
            if done.stage == "planning" {
                done.stage = "running".to_owned()
            }
        });
        let batches = execute_stream(plan, self.state.task_ctx())?;
        let batches =
            stream::try_unfold((batches, self.run, Arc::clone(&schema)), |(mut batches, run, schema)| async move {
                match batches.try_next().await {
                    Ok(Some(batch)) => Ok(Some((relabel(&batch, &schema)?, (batches, run, schema)))),
                    end => {
                        drop(batches);
                        run.finish().await;
                        end.map(|_| None).map_err(Error::from)
                    }
                }
            });
        Ok(Rows::new(schema, batches).with_threads(threads))
    }
}
