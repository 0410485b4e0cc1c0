//! Our own ways to run some of DataFusion's operators. To the rest of the plan, each is the operator that it replaces.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};

use super::few_groups::FewGroups;
use super::sort::PackedSort;
use super::window::Windows;
use crate::batches::leaf::{Batches, Plan};

pub(super) trait Substitute: Debug + Send + Sync {
    /// There is none unless it can do this operator's work.
    fn of(stock: &Plan) -> Option<Self>
    where
        Self: Sized;

    fn batches(&self, partition: usize, context: Arc<TaskContext>) -> Result<Batches>;
}

pub(super) fn fastest(stock: Plan) -> Plan {
    fn boxed<S: Substitute + 'static>(stock: &Plan) -> Option<Box<dyn Substitute>> {
        Some(Box::new(S::of(stock)?))
    }
    match [boxed::<FewGroups>, boxed::<PackedSort>, boxed::<Windows>].iter().find_map(|of| of(&stock)) {
        Some(own) => Arc::new(SubstituteExec { stock, own }),
        None => stock,
    }
}

#[derive(Debug)]
struct SubstituteExec {
    stock: Plan,
    own: Box<dyn Substitute>,
}

impl DisplayAs for SubstituteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for SubstituteExec {
    fn name(&self) -> &str {
        "SubstituteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    fn apply_expressions(
        &self,
        each: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(each)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        replace_children_if_necessary(Arc::clone(&self.stock), children).map(fastest)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.own.batches(partition, context)?)))
    }
}
