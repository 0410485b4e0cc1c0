//! `unnest` repeats its input's rows, but DataFusion goes on taking the keys of a GROUP BY below it for unique,
//! and drops a DISTINCT or a join above. So the columns pass through a function that it knows nothing of.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, LogicalPlan, Projection, Volatility, create_udf};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(super) struct ForgetUniqueness;

impl AnalyzerRule for ForgetUniqueness {
    fn name(&self) -> &str {
        "farjoin_forget_uniqueness"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut has_changed = false;
        let groups = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)));
        let mended = plan.transform_up_with_subqueries(|mut plan| {
            if let LogicalPlan::Unnest(unnest) = &mut plan
                && unnest.input.exists(groups)?
            {
                (unnest.input, has_changed) = (Arc::new(veiled(&unnest.input)?), true);
            }
            if has_changed { plan.recompute_schema().map(Transformed::yes) } else { Ok(Transformed::no(plan)) }
        })?;
        Ok(mended.data)
    }
}

/// The same value, of which DataFusion then knows neither the order nor whether it is unique.
pub(super) fn veil(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (own, same) = (expr.get_type(schema)?, |values: &[ColumnarValue]| Ok(values[0].clone()));
    Ok(create_udf("same", vec![own.clone()], own, Volatility::Immutable, Arc::new(same)).call(vec![expr]))
}

fn veiled(input: &Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let columns = input.schema().iter().map(|(table, field)| {
        veil(Expr::from((table, field)), input.schema()).map(|same| same.alias_qualified(table.cloned(), field.name()))
    });
    Ok(LogicalPlan::Projection(Projection::try_new(columns.collect::<Result<_>>()?, Arc::clone(input))?))
}
