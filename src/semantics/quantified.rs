//! `EXISTS`, `IN`, `ANY` and `ALL`, where turning their subquery into a join would change the answer.
//!
//! A total has a row even of no rows, which a join on the correlated columns loses; and a LIMIT counts the
//! rows of one outer row, where the join would drop it. The first becomes a scalar subquery, and the second is refused.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit, scalar_subquery, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::coercion::rewrite_expressions;

#[derive(Debug)]
pub(super) struct QuantifiedSubqueries;

impl AnalyzerRule for QuantifiedSubqueries {
    fn name(&self) -> &str {
        "farjoin_quantified_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mended = plan.transform_up_with_subqueries(|node| match &node {
            LogicalPlan::Aggregate(totals)
                if matches!(totals.group_expr[..], [Expr::GroupingSet(_)]) && is_correlated(&totals.input) =>
            {
                not_impl_err!("ROLLUP, CUBE or GROUPING SETS in a correlated subquery")
            }
            _ if node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop => {
                rewrite_expressions(node, mend).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(mended.data)
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// Whether a correlated total has its row, and that row's first value.
fn total(subquery: &Subquery) -> Result<Option<(Expr, Expr)>> {
    let LogicalPlan::Projection(top) = &*subquery.subquery else { return Ok(None) };
    let (having, totals) = match &*top.input {
        LogicalPlan::Filter(filter) => (Some(&filter.predicate), &filter.input),
        _ => (None, &top.input),
    };
    if !is_correlated_total(totals) {
        return Ok(None);
    }
    let scalar = |expr: &Expr| {
        let plan = LogicalPlanBuilder::from(Arc::clone(totals)).project([expr.clone().unalias().alias("total")])?;
        plan.build().map(|plan| scalar_subquery(Arc::new(plan)))
    };
    let has_row = having.map(scalar).transpose()?.map_or(lit(true), Expr::is_true);
    Ok(Some((has_row, scalar(&top.expr[0])?)))
}

fn is_correlated_total(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(totals) if totals.group_expr.is_empty() && is_correlated(&totals.input))
}

fn check(rows: &LogicalPlan) -> Result<()> {
    if rows.exists(|node| Ok(is_correlated_total(node)))? {
        not_impl_err!("EXISTS, IN, ANY or ALL over further work on the totals of a correlated subquery")
    } else if rows.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_)) && is_correlated(node)))? {
        not_impl_err!("this LIMIT or OFFSET in a correlated subquery; number its rows with row_number() and join")
    } else {
        Ok(())
    }
}

fn mend(expr: Expr) -> Result<Expr> {
    let compared = |subject: &Expr, op, (has_row, value), otherwise: bool| {
        when(has_row, binary_expr(subject.clone(), op, value)).otherwise(lit(otherwise))
    };
    match expr {
        Expr::Exists(exists) if let Some((has_row, _)) = total(&exists.subquery)? => {
            Ok(if exists.negated { !has_row } else { has_row })
        }
        Expr::Exists(exists) => {
            let rows = match &*exists.subquery.subquery {
                LogicalPlan::Limit(limit) if limit.skip.is_none() => &limit.input,
                _ => &exists.subquery.subquery,
            };
            check(rows).map(|()| Expr::Exists(exists))
        }
        Expr::InSubquery(member) if let Some(row) = total(&member.subquery)? => {
            compared(&member.expr, if member.negated { Operator::NotEq } else { Operator::Eq }, row, member.negated)
        }
        Expr::InSubquery(member) => check(&member.subquery.subquery).map(|()| Expr::InSubquery(member)),
        Expr::SetComparison(set) if let Some(row) = total(&set.subquery)? => {
            compared(&set.expr, set.op, row, set.quantifier == SetQuantifier::All)
        }
        // Under its own name, the column of `k = ANY (SELECT k FROM t)` would be taken for the outer one.
        Expr::SetComparison(mut set) => {
            check(&set.subquery.subquery)?;
            set.subquery = super::subquery::renamed(set.subquery)?;
            Ok(Expr::SetComparison(set))
        }
        other => Ok(other),
    }
}
