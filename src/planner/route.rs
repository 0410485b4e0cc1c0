//! Finds the scans that can take a join's keys.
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
use crate::semantics::optimizer::group_keys;

pub(super) struct Route<'a> {
    pub scan: &'a RemoteScan,
    /// The key, from the scan's columns.
    pub expr: Expr,
    pub target: Result<KeyTarget, String>,
}

/// The scans that `key`, an expression on the plan's columns, comes from or must equal.
pub(super) fn targets<'a>(plan: &'a LogicalPlan, key: &Expr, null_matches: bool) -> Vec<Route<'a>> {
    let route = |(leaf, key): (&'a LogicalPlan, Expr)| {
        let scan = RemoteScan::of(leaf)?;
        let target = match scan.select() {
            None => Err("remote_query() is sent as it is".to_owned()),
            Some(_) if !scan.open => Err("pushdown is off".to_owned()),
            Some(_) if scan.is_limited() => Err("they would change which rows its LIMIT keeps".to_owned()),
            Some(_) => KeyTarget::new(&Allow::rows_of(scan), &key).map_err(|reason: KeptLocal| reason.to_string()),
        };
        Some(Route { scan, expr: key, target })
    };
    leaves(plan, key, null_matches).into_iter().filter_map(route).collect()
}

/// The same for every kind of scan, each with the key on its own columns.
#[recursive::recursive]
pub(super) fn leaves<'a>(plan: &'a LogicalPlan, key: &Expr, null_matches: bool) -> Vec<(&'a LogicalPlan, Expr)> {
    let inputs = plan.inputs();
    if inputs.is_empty() {
        return Vec::from_iter(can_travel(key).then(|| (plan, key.clone())));
    }
    below(plan, key, null_matches).into_iter().flat_map(|(n, key)| leaves(inputs[n], &key, null_matches)).collect()
}

fn can_travel(key: &Expr) -> bool {
    key.any_column_refs() && !key.is_volatile() && !super::push::has_subquery(key)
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

/// The inputs of a node that the key may be sent to, by position, each with the key on its own columns.
pub(super) fn below(plan: &LogicalPlan, key: &Expr, null_matches: bool) -> Vec<(usize, Expr)> {
    let through =
        |input: usize, below: &dyn Fn(usize) -> Option<Expr>| Some((input, substitute(key, plan.schema(), below)?));
    let mut steps = match plan {
        _ if !can_travel(key) => Vec::new(),
        LogicalPlan::Projection(projection) => Vec::from_iter(through(0, &|n| projection.expr.get(n).cloned())),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => Vec::new(),
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => plan
            .inputs()
            .into_iter()
            .enumerate()
            .filter_map(|(at, input)| through(at, &|n| column_at(input, n)))
            .collect(),
        LogicalPlan::Aggregate(aggregate) => {
            let groups = group_keys(aggregate);
            Vec::from_iter(through(0, &|n| groups.get(n).filter(|(_, always)| *always).map(|(key, _)| key.clone())))
        }
        LogicalPlan::Window(window) => {
            let partitions = |function: &Expr, column: &Expr| matches!(function.clone().unalias_nested().data, Expr::WindowFunction(function) if function.params.partition_by.contains(column));
            Vec::from_iter(through(0, &|n| {
                column_at(&window.input, n).filter(|column| window.window_expr.iter().all(|f| partitions(f, column)))
            }))
        }
        LogicalPlan::Join(join) => through_join(join, key, null_matches),
        _ => Vec::new(),
    };
    steps.retain(|(_, key)| can_travel(key));
    steps
}

fn through_join(join: &Join, key: &Expr, null_matches: bool) -> Vec<(usize, Expr)> {
    let mut steps = Vec::new();
    for is_left in [true, false] {
        let own = if is_left { &join.left } else { &join.right };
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
        steps.push((usize::from(!is_left), key.clone()));
        // The other side's rows matter only beside rows that have the key, and so must have it too.
        let pairs = || join.on.iter().map(|(left, right)| if is_left { (left, right) } else { (right, left) });
        let partner = |expr: &Expr| pairs().find(|(near, _)| *near == expr).map(|(_, far)| far.clone());
        let across = partner(key).or_else(|| substitute(key, own.schema(), |n| partner(&column_at(own, n)?)));
        steps.extend(across.filter(|_| !join.null_aware).map(|key| (usize::from(is_left), key)));
    }
    steps
}
