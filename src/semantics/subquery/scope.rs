//! Which columns a subquery takes from outside, and whether DataFusion can be left to join it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::{SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, FetchType, LogicalPlan, Operator, SkipType, Subquery};
use itertools::Itertools;

use crate::semantics::coercion::rewrite_expressions;
use crate::semantics::guards::can_fail;
use crate::semantics::temporal::INTERVAL;

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        Expr::InSubquery(member) => Some(&member.subquery),
        Expr::SetComparison(comparison) => Some(&comparison.subquery),
        _ => None,
    }
}

/// Whether it has a LATERAL table, which sees the columns to the left of its join.
pub(super) fn is_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) => {
            plan.inputs().into_iter().any(is_lateral)
        }
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

type Replace<'a> = &'a mut dyn FnMut(Expr) -> Expr;

/// Replaces each reference to a column that nothing in the plan provides. `hidden` has those that nearer scopes do.
#[recursive::recursive]
fn replace_unless(plan: LogicalPlan, hidden: &[Column], replace: Replace) -> Result<LogicalPlan> {
    let with = |inputs: &[&LogicalPlan]| {
        hidden.iter().cloned().chain(inputs.iter().flat_map(|input| input.schema().columns())).collect_vec()
    };
    let inputs = plan.inputs();
    let in_subqueries = if has_subquery(&plan)? { with(&inputs) } else { Vec::new() };
    let on_right = matches!(&plan, LogicalPlan::Join(join) if is_lateral(&join.right)).then(|| with(&inputs[..1]));
    let mut scopes = [hidden, on_right.as_deref().unwrap_or(hidden)].into_iter();
    let plan = plan
        .map_children(|input| replace_unless(input, scopes.next().unwrap_or(hidden), replace).map(Transformed::yes))?
        .data
        .map_subqueries(|subquery| replace_unless(subquery, &in_subqueries, replace).map(Transformed::yes))?
        .data;
    rewrite_expressions(plan, |expr| match &expr {
        Expr::OuterReferenceColumn(_, column) if !hidden.contains(column) => Ok(replace(expr)),
        _ => Ok(expr),
    })
}

pub(super) fn replace_outer_columns(plan: LogicalPlan, replace: Replace) -> Result<LogicalPlan> {
    replace_unless(plan, &[], replace)
}

/// The columns of enclosing queries that it reads.
pub(in crate::semantics) fn outer_columns(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    let any = plan.apply_with_subqueries(|node| Ok(stop_if(node.contains_outer_reference())))?;
    if any == TreeNodeRecursion::Stop {
        replace_outer_columns(plan.clone(), &mut |expr| {
            if let Expr::OuterReferenceColumn(_, column) = &expr {
                columns.push(column.clone());
            }
            expr
        })?;
    }
    Ok(columns.into_iter().unique().collect())
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}

/// Whether it compares with an enclosing query by more than equality, so that many of its rows could meet each of those.
pub(super) fn has_loose_tie(plan: &LogicalPlan) -> Result<bool> {
    let is_loose =
        |tie: &Expr| tie.contains_outer() && !matches!(tie, Expr::BinaryExpr(test) if test.op == Operator::Eq);
    plan.exists(|node| {
        Ok(matches!(node, LogicalPlan::Filter(own) if split_conjunction(&own.predicate).into_iter().any(is_loose)))
    })
}

pub(super) fn has_subquery(node: &LogicalPlan) -> Result<bool> {
    Ok(node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop)
}

/// Whether the subquery's least and greatest values decide it, as they do `x > ALL (…)`. DataFusion compares all pairs.
pub(super) fn is_by_extremes(set: &SetComparison) -> bool {
    let own = set.subquery.subquery.schema().field(0).data_type();
    let is_ordered = matches!(set.op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
        || matches!(
            (set.op, set.quantifier),
            (Operator::NotEq, SetQuantifier::Any) | (Operator::Eq, SetQuantifier::All)
        );
    is_ordered && (own.is_numeric() || own.is_string() || own.is_temporal()) && *own != INTERVAL
}

/// Whether DataFusion answers this subquery rightly where it stands in this node. Its only tie to the outer
/// query must be in its WHERE; and that of a scalar one must be equalities of columns, below a total.
pub(super) fn is_plain(expr: &Expr, node: &LogicalPlan) -> Result<bool> {
    let Some(Subquery { subquery, outer_ref_columns, .. }) = subquery_of(expr) else { return Ok(true) };
    let is_scalar = matches!(expr, Expr::ScalarSubquery(_));
    let is_in_place =
        matches!(node, LogicalPlan::Filter(_)) || (is_scalar && matches!(node, LogicalPlan::Projection(_)));
    if outer_columns(subquery)?.is_empty() {
        if matches!(expr, Expr::SetComparison(set) if is_by_extremes(set)) {
            return Ok(false);
        }
        // DataFusion takes it for correlated if it has a LATERAL table.
        return Ok(is_in_place || (is_scalar && outer_ref_columns.is_empty()));
    }
    let mut rows = subquery;
    if let (Expr::Exists(_), LogicalPlan::Limit(limit)) = (expr, &**rows)
        && matches!(
            (limit.get_skip_type()?, limit.get_fetch_type()?),
            (SkipType::Literal(0), FetchType::Literal(Some(1..)))
        )
    {
        rows = &limit.input;
    }
    if let (false, LogicalPlan::Distinct(Distinct::All(input))) = (is_scalar, &**rows) {
        rows = input;
    }
    let is_own = |node: &Arc<LogicalPlan>| Result::<_>::Ok(!node.contains_outer_reference() && !has_subquery(node)?);
    while let LogicalPlan::Projection(projection) = &**rows
        && is_own(rows)?
        // DataFusion computes it also for values that no outer row has, and for no rows.
        && !projection.expr.iter().any(|column| can_fail(column, projection.input.schema()))
    {
        rows = &projection.input;
    }
    match &**rows {
        _ if !is_scalar => {}
        LogicalPlan::Aggregate(total) if total.group_expr.is_empty() && is_own(rows)? => rows = &total.input,
        _ => return Ok(false),
    }
    let LogicalPlan::Filter(filter) = &**rows else { return Ok(false) };
    let (ties, others): (Vec<_>, Vec<_>) =
        split_conjunction(&filter.predicate).into_iter().partition(|e| e.contains_outer());
    let mut is_plain = is_in_place && outer_columns(&filter.input)?.is_empty();
    for tie in ties {
        is_plain &= !tie.is_volatile() && !tie.exists(|part| Ok(subquery_of(part).is_some()))?;
        is_plain &= !is_scalar || is_equality_of_columns(tie);
    }
    for other in others {
        let reaches_out = |part: &Expr| {
            let columns = subquery_of(part).map(|inner| outer_columns(&inner.subquery)).transpose()?;
            Ok(columns.into_iter().flatten().any(|column| !filter.input.schema().has_column(&column)))
        };
        is_plain &= !other.exists(reaches_out)?;
    }
    Ok(is_plain)
}

fn is_equality_of_columns(tie: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = tie else { return false };
    [(left, right), (right, left)].iter().any(|(own, outer)| own.try_as_col().is_some() && !outer.any_column_refs())
}
