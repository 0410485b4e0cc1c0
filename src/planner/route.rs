//! Finds the remote scans that can take a join's keys.
//!
//! A key may be sent below a node if leaving out the rows that lack it changes only those of the
//! node's own rows that lack it too. That holds of a filter, a GROUP BY on the key, or a branch of
//! UNION ALL. It does not hold of a LIMIT, or of a window that is not partitioned by the key.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::allow::{Allow, KeptLocal};
use super::key_target::KeyTarget;
use super::remote_scan::RemoteScan;
use crate::semantics::arithmetic::Operation;
use crate::semantics::cast;

pub(super) struct Route<'a> {
    pub scan: &'a RemoteScan,
    /// The key, from the scan's columns.
    pub expr: Expr,
    pub target: Result<KeyTarget, String>,
}

/// The scans that `key`, an expression on the plan's columns, comes from or must equal.
pub(super) fn targets<'a>(plan: &'a LogicalPlan, key: &Expr, null_matches: bool) -> Vec<Route<'a>> {
    let mut routes = Vec::new();
    if key.any_column_refs() && !key.is_volatile() && !super::push::has_subquery(key) {
        descend(plan, key.clone(), null_matches, &mut routes);
    }
    routes
}

/// Rewrites an expression on a node's columns into one on its input's, if all of them have one.
pub(super) fn substitute(expr: &Expr, schema: &DFSchema, below: impl Fn(usize) -> Option<Expr>) -> Option<Expr> {
    let mut complete = true;
    let rewritten = expr.clone().transform_up(|expr| {
        let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
        let found = schema.maybe_index_of_column(column).and_then(&below).filter(|found| !found.is_volatile());
        complete &= found.is_some();
        Ok(Transformed::yes(found.map_or(expr, |found| found.unalias_nested().data)))
    });
    rewritten.ok().filter(|_| complete).map(|rewritten| rewritten.data)
}

pub(super) fn column_at(plan: &LogicalPlan, position: usize) -> Option<Expr> {
    (position < plan.schema().fields().len()).then(|| Expr::from(plan.schema().qualified_field(position)))
}

/// Whether the expression is NULL where its columns are.
pub(super) fn is_strict(expr: &Expr) -> bool {
    let lenient = |expr: &Expr| match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) => false,
        Expr::ScalarFunction(call) if matches!(call.name(), "lower" | "upper" | "substr" | "left") => false,
        other => cast::parts(other).is_none() && Operation::parts(other).is_none(),
    };
    expr.any_column_refs() && !expr.exists(|expr| Ok(lenient(expr))).unwrap_or(true)
}

#[recursive::recursive]
fn descend<'a>(plan: &'a LogicalPlan, key: Expr, null_matches: bool, routes: &mut Vec<Route<'a>>) {
    let mut through = |input: &'a LogicalPlan, below: &dyn Fn(usize) -> Option<Expr>| {
        if let Some(key) = substitute(&key, plan.schema(), below)
            .filter(|key| key.any_column_refs() && !super::push::has_subquery(key))
        {
            descend(input, key, null_matches, routes);
        }
    };
    match plan {
        LogicalPlan::Projection(projection) => through(&projection.input, &|n| projection.expr.get(n).cloned()),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => {}
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().for_each(|input| through(input, &|n| column_at(input, n)));
        }
        LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
            through(&aggregate.input, &|n| aggregate.group_expr.get(n).cloned());
        }
        LogicalPlan::Window(window) => {
            let partitions = |function: &Expr, column: &Expr| matches!(function.clone().unalias_nested().data, Expr::WindowFunction(function) if function.params.partition_by.contains(column));
            through(&window.input, &|n| {
                column_at(&window.input, n).filter(|column| window.window_expr.iter().all(|f| partitions(f, column)))
            });
        }
        LogicalPlan::Join(join) => through_join(join, &key, null_matches, routes),
        _ => routes.extend(RemoteScan::of(plan).map(|scan| {
            let target = match scan.select() {
                None => Err("remote_query() is sent as it is".to_owned()),
                Some(_) if !scan.open => Err("pushdown is off".to_owned()),
                Some(_) if scan.is_limited() => Err("they would change which rows its LIMIT keeps".to_owned()),
                Some(_) => KeyTarget::new(&Allow::rows_of(scan), &key).map_err(|reason: KeptLocal| reason.to_string()),
            };
            Route { scan, expr: key, target }
        })),
    }
}

fn through_join<'a>(join: &'a Join, key: &Expr, null_matches: bool, routes: &mut Vec<Route<'a>>) {
    for is_left in [true, false] {
        let (own, other) = if is_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
        let returned = match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => is_left,
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => !is_left,
            _ => true,
        };
        if !returned || !key.column_refs().iter().all(|column| own.schema().has_column(column)) {
            continue;
        }
        // A row left out of the optional side of an outer join becomes a row of NULLs, which must lack the key too.
        let optional = join.join_type == JoinType::Full
            || join.join_type == if is_left { JoinType::Right } else { JoinType::Left };
        if optional && (null_matches || !is_strict(key)) {
            continue;
        }
        descend(own, key.clone(), null_matches, routes);
        // The other side's rows matter only beside rows that have the key, and so must have it too.
        let pairs = || join.on.iter().map(|(left, right)| if is_left { (left, right) } else { (right, left) });
        let partner = |expr: &Expr| pairs().find(|(near, _)| *near == expr).map(|(_, far)| far.clone());
        let across = partner(key).or_else(|| substitute(key, own.schema(), |n| partner(&column_at(own, n)?)));
        if let Some(key) = across.filter(|key| !join.null_aware && !key.is_volatile() && key.any_column_refs()) {
            descend(other, key, null_matches, routes);
        }
    }
}
