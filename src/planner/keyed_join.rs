//! The plan node for an equi-join whose small side has been chosen.

use std::sync::Arc;

use datafusion::common::{DFSchemaRef, JoinSide, Result};
use datafusion::logical_expr::{Expr, Extension, Join, LogicalPlan, UserDefinedLogicalNodeCore};
use parking_lot::Mutex;

#[derive(Debug, Clone)]
pub(crate) struct KeyedJoin {
    pub join: Join,
    /// The columns of the join that are returned.
    pub projection: Vec<usize>,
    pub schema: DFSchemaRef,
    pub choice: Arc<JoinChoice>,
}

#[derive(Debug)]
pub(crate) struct JoinChoice {
    pub id: u32,
    pub small: JoinSide,
    /// Why that side is the small one.
    pub basis: &'static str,
    pub small_rows: f64,
    /// What the other side is expected to return, once it has the keys.
    pub large_rows: f64,
    /// For each key that some scan takes, how many of its values are worth counting.
    pub most_keys: Vec<Option<usize>>,
    pub notes: Vec<String>,
    /// What happened when the join ran, for EXPLAIN ANALYZE.
    pub report: Mutex<Vec<String>>,
}

impl KeyedJoin {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }
}

impl PartialEq for KeyedJoin {
    fn eq(&self, other: &Self) -> bool {
        self.choice.id == other.choice.id
    }
}

impl Eq for KeyedJoin {}

impl PartialOrd for KeyedJoin {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.choice.id.partial_cmp(&other.choice.id)
    }
}

impl std::hash::Hash for KeyedJoin {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.choice.id.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for KeyedJoin {
    fn name(&self) -> &str {
        "KeyedJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.join.left, &self.join.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// It is made after the last rule that rewrites expressions.
    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Keyed {} join", self.join.join_type)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (right, left) = (Arc::new(inputs.swap_remove(1)), Arc::new(inputs.swap_remove(0)));
        Ok(Self { join: Join { left, right, ..self.join.clone() }, ..self.clone() })
    }
}
