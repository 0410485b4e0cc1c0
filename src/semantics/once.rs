//! Rows that are computed once, wherever the plan reads them.
//!
//! DataFusion computes a WITH table at each use, which lets keys and filters reach its sources. That would give two
//! answers where a second run could differ from the first: by `random()`, a LIMIT, ties, or the order of a float sum.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, not_impl_err};
use datafusion::logical_expr::{Distinct, Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::optimizer::AnalyzerRule;
use itertools::Itertools;

use super::subquery::outer_columns;

const MARK: &str = "with #";

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// An alias for the inside of a WITH table, by which its uses are known for the same.
pub(crate) fn with_table_mark() -> String {
    format!("{MARK}{}", next_number())
}

/// The optimizer moves nothing through it, so all nodes of one number keep the same rows. The first to be read runs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Once {
    pub number: u64,
    input: LogicalPlan,
}

impl Once {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }

    /// A plan whose every copy returns the same rows.
    pub(super) fn unless_steady(input: LogicalPlan) -> Result<LogicalPlan> {
        let once = |input| LogicalPlan::Extension(Extension { node: Arc::new(Self { number: next_number(), input }) });
        Ok(if is_steady(&input)? { input } else { once(input) })
    }
}

pub(super) fn draws(node: &LogicalPlan) -> bool {
    node.expressions().iter().any(Expr::is_volatile)
}

fn is_steady(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        let varies = match node {
            _ if Once::of(node).is_some() => return Ok(TreeNodeRecursion::Jump),
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => true,
            LogicalPlan::Aggregate(totals) => {
                let mut typed = totals.aggr_expr.iter().rev().zip(totals.schema.fields().iter().rev());
                typed.any(|(total, field)| match total.clone().unalias_nested().data {
                    Expr::AggregateFunction(call) if ["sum", "avg"].contains(&call.func.name()) => {
                        field.data_type().is_floating()
                    }
                    Expr::AggregateFunction(call) => {
                        !["count", "min", "max", "bool_and", "bool_or"].contains(&call.func.name())
                    }
                    _ => true,
                })
            }
            _ => false,
        };
        Ok(if varies || draws(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(search != TreeNodeRecursion::Stop)
}

impl UserDefinedLogicalNodeCore for Once {
    fn name(&self) -> &str {
        "Once"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Computed once for all its uses, as a second run could differ")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { number: self.number, input: inputs.swap_remove(0) })
    }
}

#[derive(Debug)]
pub(super) struct ShareWithTables;

fn mark(node: &LogicalPlan) -> Option<&str> {
    let LogicalPlan::SubqueryAlias(table) = node else { return None };
    table.alias.table().strip_prefix(MARK)
}

impl AnalyzerRule for ShareWithTables {
    fn name(&self) -> &str {
        "farjoin_share_with_tables"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut marks = Vec::new();
        plan.apply_with_subqueries(|node| {
            // A subquery between it and the query that it reads could take the columns for its own.
            if mark(node).is_some() && !outer_columns(node)?.is_empty() {
                return not_impl_err!(
                    "a WITH table that reads the outer query, in a WITH that is used twice or from a subquery"
                );
            }
            marks.extend(mark(node).map(str::to_owned));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let mut shared: HashMap<_, Option<LogicalPlan>> =
            marks.into_iter().duplicates().map(|mark| (mark, None)).collect();
        if shared.is_empty() {
            return Ok(plan);
        }
        let replaced =
            plan.transform_up_with_subqueries(|node| match mark(&node).and_then(|mark| shared.get_mut(mark)) {
                Some(Some(known)) => Ok(Transformed::yes(known.clone())),
                Some(first) => Ok(Transformed::yes(first.insert(Once::unless_steady(node)?).clone())),
                None => Ok(Transformed::no(node)),
            })?;
        Ok(replaced.data)
    }
}
