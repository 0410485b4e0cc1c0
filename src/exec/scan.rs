//! The operator that reads from a source.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};

use super::keys::Keys;
use super::{delivery, strategy};
use crate::batches::leaf;
use crate::planner::remote_scan::RemoteScan;
use crate::run::Run;

/// A key that a join will supply, as the scan's rows give it.
#[derive(Debug, Clone)]
pub(super) struct Slot {
    pub key: PhysicalExprRef,
    pub keys: Option<Keys>,
}

#[derive(Debug, Clone)]
pub(crate) struct RemoteScanExec {
    pub(super) scan: Arc<RemoteScan>,
    pub(super) run: Arc<Run>,
    /// One for each of the scan's key slots.
    pub(super) slots: Vec<Slot>,
    /// The parts of the scan's late filters that scalar subqueries decide.
    late_values: Vec<(Expr, PhysicalExprRef)>,
    properties: Arc<PlanProperties>,
}

impl RemoteScanExec {
    pub fn new(
        scan: RemoteScan,
        run: Arc<Run>,
        keys: Vec<PhysicalExprRef>,
        late_values: Vec<(Expr, PhysicalExprRef)>,
    ) -> Self {
        let properties = leaf::properties(
            Arc::clone(scan.schema.inner()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
        );
        let slots = keys.into_iter().map(|key| Slot { key, keys: None }).collect();
        Self { scan: Arc::new(scan), run, slots, late_values, properties }
    }

    /// A copy that has the keys of a join, if it waits for them.
    pub(super) fn with_keys(&self, join: u32, keys: &[Option<Keys>]) -> Option<Self> {
        let mut keyed = self.scan.slots.iter().any(|slot| slot.join == join).then(|| self.clone())?;
        for (slot, planned) in keyed.slots.iter_mut().zip(&self.scan.slots).filter(|(_, planned)| planned.join == join)
        {
            slot.keys = keys.get(planned.key).cloned().flatten();
        }
        Some(keyed)
    }

    /// The late filters, with the subqueries' values in place.
    pub(super) fn late_filters(&self) -> Result<Vec<Expr>> {
        let one_row = RecordBatch::try_new_with_options(
            Arc::new(Schema::empty()),
            Vec::new(),
            &arrow::array::RecordBatchOptions::new().with_row_count(Some(1)),
        )?;
        let fill = |expr: Expr| match self.late_values.iter().find(|(late, _)| *late == expr) {
            Some((_, value)) => {
                Ok(Transformed::yes(lit(ScalarValue::try_from_array(&value.evaluate(&one_row)?.into_array(1)?, 0)?)))
            }
            None => Ok(Transformed::no(expr)),
        };
        self.scan.late_filters.iter().map(|filter| Ok(filter.clone().transform_down(fill)?.data)).collect()
    }
}

impl DisplayAs for RemoteScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "RemoteScanExec: {}", self.scan.label)
    }
}

impl ExecutionPlan for RemoteScanExec {
    fn name(&self) -> &str {
        "RemoteScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(crate::planner::size::whole(self.scan.expected_rows()));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scan = self.clone();
        let batches = async move {
            let jobs = strategy::choose(&scan, &context)?;
            Ok::<_, datafusion::error::DataFusionError>(delivery::start(scan, jobs, context))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}
