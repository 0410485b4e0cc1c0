//! A query's way from text to rows.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::{TryStreamExt, stream};

use super::Session;
use crate::catalog::local::relabel;
use crate::exec::run::RunGuard;
use crate::statement::QueryText;
use crate::statement::bind::{Binder, Bound, Parameters};
use crate::{Error, Result, Rows, planner, semantics};

/// A query whose tables are known, with a transaction open at each of its sources.
pub(super) struct Prepared {
    run: RunGuard,
    state: SessionState,
    bound: Bound,
}

impl Session {
    pub(super) fn start(&self) -> Result<(RunGuard, SessionState)> {
        let settings = self.settings();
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
        Ok((RunGuard::new(settings, Arc::clone(&self.history), self.tracer.lock().clone()), state))
    }

    /// A pooled connection may have died unseen, or a table been altered this very moment. Nothing
    /// has been read yet, so that is tried once more.
    pub(super) async fn bind(
        &self,
        text: QueryText,
        parameters: &Parameters,
        target: Option<SchemaRef>,
    ) -> Result<Prepared> {
        let mut retried = false;
        loop {
            let ((run, state), catalog) = (self.start()?, self.database.0.catalog());
            let bound = Binder { catalog: &catalog, state: &state, run: &run.0, parameters }
                .bind(text.clone(), target.clone())
                .await;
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
            .zip(&self.bound.headings)
            .map(|(field, heading)| Field::new(heading, field.data_type().clone(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// The result's columns, without planning how to get them.
    pub fn schema(&self) -> Result<SchemaRef> {
        let analyzed =
            self.state.analyzer().execute_and_check(self.bound.plan.clone(), self.state.config_options(), |_, _| {})?;
        Ok(self.spelled(analyzed.schema().as_arrow()))
    }

    pub async fn plans(&self) -> Result<(LogicalPlan, Arc<dyn ExecutionPlan>)> {
        let logical = planner::plan(self.bound.plan.clone(), &self.state, &self.run.0).await?;
        let physical = planner::physical_plan(&logical, &self.state, &self.run.0).await?;
        Ok((logical, physical))
    }

    pub async fn rows(self) -> Result<Rows> {
        let (_, physical) = self.plans().await?;
        self.execute(physical)
    }

    pub fn execute(self, plan: Arc<dyn ExecutionPlan>) -> Result<Rows> {
        let schema = self.spelled(&plan.schema());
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
        Ok(Rows::new(schema, batches))
    }
}
