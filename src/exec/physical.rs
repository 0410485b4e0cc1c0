//! Turns farjoin's plan nodes into operators.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinSide, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use parking_lot::Mutex;

use super::join::{JoinSpec, KeyedJoinExec};
use super::once::SharedRows;
use super::scan::RemoteScanExec;
use super::substitute::fastest;
use crate::batches::pipe::Pipe;
use crate::planner::keyed_join::KeyedJoin;
use crate::planner::push::has_subquery;
use crate::planner::remote_scan::RemoteScan;
use crate::run::Run;
use crate::semantics::once::Once;

pub(crate) async fn physical_plan(
    plan: &LogicalPlan,
    state: &SessionState,
    run: &Arc<Run>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let operators = Operators { run: Arc::clone(run), shared: Mutex::default() };
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(operators)]);
    Ok(planner
        .create_physical_plan(plan, state)
        .await?
        .transform_up(|stock| super::thin::in_nested_loops(fastest(stock)).map(Transformed::yes))?
        .data)
}

struct Operators {
    run: Arc<Run>,
    /// By the numbers of the [`Once`] nodes.
    shared: Mutex<HashMap<u64, SharedRows>>,
}

type Compile<'a> = &'a dyn Fn(&Expr, &DFSchema) -> Result<PhysicalExprRef>;

#[async_trait]
impl ExtensionPlanner for Operators {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let compile =
            |expr: &Expr, schema: &DFSchema| create_physical_expr(expr, schema, session.execution_props(), context);
        if let Some(scan) = node.as_any().downcast_ref::<RemoteScan>() {
            let keys = scan.slots.iter().map(|slot| compile(&slot.expr, &scan.schema)).collect::<Result<_>>()?;
            return Ok(Some(Arc::new(RemoteScanExec::new(
                scan.clone(),
                Arc::clone(&self.run),
                keys,
                late_values(scan, &compile)?,
            ))));
        }
        if let Some(once) = node.as_any().downcast_ref::<Once>() {
            let rows = self.shared.lock().entry(once.number).or_default().clone();
            return Ok(Some(rows.above(Arc::clone(&inputs[0]))));
        }
        let Some(KeyedJoin { join, projection, choice, .. }) = node.as_any().downcast_ref() else { return Ok(None) };
        let pair = |(left, right): &(Expr, Expr)| {
            Ok((compile(left, join.left.schema())?, compile(right, join.right.schema())?))
        };
        let spec = JoinSpec {
            choice: Arc::clone(choice),
            on: join.on.iter().map(pair).collect::<Result<_>>()?,
            filter: join.filter.as_ref().map(|filter| join_filter(filter, join, &compile)).transpose()?,
            join_type: join.join_type,
            null_equality: join.null_equality,
            null_aware: join.null_aware,
            projection: projection.clone(),
        };
        let (left, right) = (Arc::clone(&inputs[0]), Arc::clone(&inputs[1]));
        Ok(Some(Arc::new(KeyedJoinExec::new(Arc::new(spec), left, right, self.run.settings.threads.get())?)))
    }
}

/// The largest parts of the late filters that have a subquery and no column.
fn late_values(scan: &RemoteScan, compile: Compile) -> Result<Vec<(Expr, PhysicalExprRef)>> {
    let mut values = Vec::new();
    for filter in &scan.late_filters {
        filter.apply(|expr| {
            if expr.any_column_refs() || !has_subquery(expr) {
                return Ok(TreeNodeRecursion::Continue);
            }
            values.push((expr.clone(), compile(expr, &DFSchema::empty())?));
            Ok(TreeNodeRecursion::Jump)
        })?;
    }
    Ok(values)
}

fn join_filter(filter: &Expr, join: &Join, compile: Compile) -> Result<JoinFilter> {
    let (used, mut fields, mut indices) = (filter.column_refs(), Vec::new(), Vec::new());
    for (side, schema) in [(JoinSide::Left, join.left.schema()), (JoinSide::Right, join.right.schema())] {
        let mut positions: Vec<_> = used.iter().filter_map(|column| schema.maybe_index_of_column(column)).collect();
        positions.sort_unstable();
        positions.dedup();
        for index in positions {
            let (qualifier, field) = schema.qualified_field(index);
            fields.push((qualifier.cloned(), Arc::clone(field)));
            indices.push(ColumnIndex { index, side });
        }
    }
    let schema = DFSchema::new_with_metadata(fields, Default::default())?;
    Ok(JoinFilter::new(compile(filter, &schema)?, indices, Arc::clone(schema.inner())))
}
