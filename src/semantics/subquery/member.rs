//! `x IN (subquery)` is NULL when nothing matches and either side has a NULL. DataFusion knows that
//! only of an uncorrelated `NOT IN` directly under WHERE, so other uses are spelled out with EXISTS.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, exists, lit, when,
};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(in crate::semantics) struct ThreeValuedIn;

impl AnalyzerRule for ThreeValuedIn {
    fn name(&self) -> &str {
        "farjoin_three_valued_in"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let schema = merge_schema(&plan.inputs());
            match plan {
                LogicalPlan::Filter(_) => {
                    plan.map_expressions(|predicate| in_filter(predicate, true, &schema).map(Transformed::yes))
                }
                other => Ok(Transformed::no(other)),
            }
        })?;
        Ok(rewritten.data)
    }
}

/// Rewrites a condition for which NULL is as good as false.
#[recursive::recursive]
fn in_filter(condition: Expr, is_conjunct: bool, schema: &DFSchema) -> Result<Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let side = |side: Box<Expr>| in_filter(*side, is_conjunct && op == Operator::And, schema).map(Box::new);
            Ok(Expr::BinaryExpr(BinaryExpr::new(side(left)?, op, side(right)?)))
        }
        Expr::Not(inner) => match *inner {
            Expr::InSubquery(member) => {
                in_filter(Expr::InSubquery(InSubquery { negated: !member.negated, ..member }), is_conjunct, schema)
            }
            other => spell_out_all(!other, schema),
        },
        Expr::InSubquery(member) if !member.negated => Ok(Expr::InSubquery(if is_conjunct {
            member
        } else {
            InSubquery { subquery: renamed(member.subquery)?, ..member }
        })),
        Expr::InSubquery(member)
            if is_conjunct && member.subquery.outer_ref_columns.is_empty() && stays_key(&member.expr) =>
        {
            Ok(Expr::InSubquery(member))
        }
        other => spell_out_all(other, schema),
    }
}

/// Whether it is sure not to be folded to a constant, which DataFusion would compare as if it could not be NULL.
fn stays_key(subject: &Expr) -> bool {
    match subject {
        Expr::Column(_) => true,
        Expr::Cast(cast) => stays_key(&cast.expr),
        Expr::ScalarFunction(call) => matches!(&call.args[..], [only] if stays_key(only)),
        _ => false,
    }
}

fn spell_out_all(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let spelled = expr.transform_up(|expr| match expr {
        Expr::InSubquery(member) => spell_out(member, schema).map(Transformed::yes),
        // Under its own name, the column of `k = ANY (SELECT k FROM t)` would be taken for the outer one.
        Expr::SetComparison(mut set) => {
            set.subquery = renamed(set.subquery)?;
            Ok(Transformed::yes(Expr::SetComparison(set)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(spelled.data)
}

/// Under OR, DataFusion finds the subquery's column by its bare name, and fails if it finds that twice.
fn renamed(subquery: Subquery) -> Result<Subquery> {
    let element =
        Expr::from(subquery.subquery.schema().qualified_field(0)).alias_qualified(Some("list"), "listed value");
    Ok(Subquery {
        subquery: Arc::new(LogicalPlanBuilder::from(subquery.subquery).project([element])?.build()?),
        ..subquery
    })
}

fn spell_out(member: InSubquery, schema: &DFSchema) -> Result<Expr> {
    let (rows, subject, negated) = (Arc::clone(&member.subquery.subquery), member.expr.clone(), member.negated);
    let found = Expr::InSubquery(InSubquery { negated: false, subquery: renamed(member.subquery)?, ..member });
    let answer = three_valued(found, &subject, schema, rows, |rows| Ok(exists(rows)))?;
    Ok(if negated { !answer } else { answer })
}

/// The answer to `subject = ANY (rows)` or another such comparison, given whether any row was `found` to pass it.
pub(super) fn three_valued(
    found: Expr,
    subject: &Expr,
    schema: &DFSchema,
    rows: Arc<LogicalPlan>,
    mut exists: impl FnMut(Arc<LogicalPlan>) -> Result<Expr>,
) -> Result<Expr> {
    let (element, mut unknown) = (Expr::from(rows.schema().qualified_field(0)), lit(false));
    if element.nullable(rows.schema())? {
        unknown = exists(Arc::new(LogicalPlanBuilder::from(Arc::clone(&rows)).filter(element.is_null())?.build()?))?;
    }
    if subject.nullable(schema)? {
        unknown = unknown.or(subject.clone().is_null().and(exists(rows)?));
    }
    when(found, lit(true)).when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
}
