//! Sends a join of two scans of one source to that source: `Join → [Scan(a), Scan(b)]` becomes `Scan(a JOIN b)`.
//!
//! Not when the source would compare its keys differently, and not when it multiplies rows, since
//! fetching both sides then moves less.

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Join, LogicalPlan, Operator, binary_expr};
use farjoin_connector::Precision;
use farjoin_connector::query::{Expr, JoinKind, Relation, Select, Subquery};

use super::allow::{Allow, KeptLocal};
use super::cost;
use super::remote_scan::RemoteScan;
use super::size::Sizes;

/// A join may return this many times its larger input and still not count as multiplying.
const GROWTH: f64 = 1.3;
/// Most tables in one statement. SQLite takes 64, and MariaDB 61.
const MAX_TABLES: usize = 16;

pub(super) fn can_join(a: &RemoteScan, b: &RemoteScan) -> bool {
    let joinable = |scan: &RemoteScan| scan.is_relational() && scan.is_plain();
    Arc::ptr_eq(&a.reader, &b.reader) && joinable(a) && joinable(b) && a.sizes.len() + b.sizes.len() <= MAX_TABLES
}

pub(super) fn multiplies(rows: f64, left: f64, right: f64) -> bool {
    rows > left.max(right) * GROWTH
}

/// Merges a join if that is exact and moves less, and otherwise notes why not.
pub(super) fn join(mut join: Join, sizes: &Sizes) -> Result<LogicalPlan> {
    let (Some(left), Some(right)) = (RemoteScan::of(&join.left), RemoteScan::of(&join.right)) else {
        return Ok(LogicalPlan::Join(join));
    };
    if !can_join(left, right) || join.on.is_empty() {
        return Ok(LogicalPlan::Join(join));
    }
    let rows = sizes.of(&LogicalPlan::Join(join.clone())).rows;
    let outcome = match multiplies(rows, sizes.of(&join.left).rows, sizes.of(&join.right).rows) {
        true => Err("it multiplies rows".to_owned()),
        false => merged(&join, left, right, rows.min(left.rows.max(right.rows) * GROWTH))
            .map_err(|reason| reason.to_string()),
    };
    Ok(match outcome {
        Ok(scan) => scan.into_plan(),
        Err(reason) => {
            join.right =
                Arc::new(right.clone().noting(format!("joined here with {}, as {reason}", left.label)).into_plan());
            LogicalPlan::Join(join)
        }
    })
}

fn merged(join: &Join, left: &RemoteScan, right: &RemoteScan, rows: f64) -> Result<RemoteScan, KeptLocal> {
    let refused = || {
        KeptLocal::Operation(if join.null_aware { "NOT IN".to_owned() } else { format!("a {} join", join.join_type) })
    };
    let schema = left.schema.join(&right.schema).map_err(|_| refused())?;
    let terms = [&left.terms[..], &right.terms[..]].concat();
    let allow = Allow::new(left.reader.dialect, &schema, &terms);
    let equals =
        if join.null_equality == NullEquality::NullEqualsNull { Operator::IsNotDistinctFrom } else { Operator::Eq };
    if join.null_aware
        || equals != Operator::Eq && join.on.iter().any(|(key, _)| allow.term(key).is_ok_and(|term| term.nullable))
    {
        // The source could match NULLs only by comparing every pair of rows.
        return Err(KeptLocal::Operation("a join in which NULLs take part".to_owned()));
    }
    let pairs = join.on.iter().map(|(left, right)| binary_expr(left.clone(), Operator::Eq, right.clone()));
    let conditions = pairs.chain(join.filter.iter().flat_map(split_conjunction).cloned());
    let exact = |condition| match allow.filter(&condition)? {
        (sent, Precision::Exact) => Ok(sent),
        (_, Precision::Superset) => Err(KeptLocal::Comparison("a value of it".to_owned())),
    };
    let mut on: Vec<Expr> = conditions.map(exact).collect::<Result<_, _>>()?;
    let flipped = matches!(join.join_type, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti);
    let (outer, inner) = if flipped { (right, left) } else { (left, right) };
    let (mut scan, inner_select) = (outer.clone(), inner.select().ok_or_else(refused)?.clone());
    let has_subquery = inner_select.has_subquery();
    let select = scan.select_mut();
    let mut joined = |kind, on| {
        select.from = Relation::Join {
            kind,
            left: Box::new(select.from.clone()),
            right: Box::new(inner_select.from.clone()),
            on,
        };
    };
    match join.join_type {
        JoinType::Inner => {
            joined(JoinKind::Inner, on);
            select.filters.extend(inner_select.filters);
            scan.terms = terms;
        }
        JoinType::Left | JoinType::Right if !has_subquery => {
            on.extend(inner_select.filters.clone());
            joined(JoinKind::Left, on);
            let optional = if flipped { 0..left.terms.len() } else { left.terms.len()..terms.len() };
            scan.terms = terms;
            scan.terms[optional].iter_mut().for_each(|term| term.nullable = true);
        }
        JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftAnti | JoinType::RightAnti => {
            let exists = Expr::Exists(Subquery(Arc::new(Select {
                filters: [on, inner_select.filters.clone()].concat(),
                ..inner_select
            })));
            select.filters.push(if matches!(join.join_type, JoinType::LeftSemi | JoinType::RightSemi) {
                exists
            } else {
                !exists
            });
        }
        _ => return Err(refused()),
    }
    scan.schema = Arc::clone(&join.schema);
    scan.label = format!("{}, {}", left.label, right.label);
    scan.large |= inner.large;
    scan.work +=
        inner.work + left.rows.min(right.rows) * cost::REMOTE_BUILD + left.rows.max(right.rows) * cost::REMOTE_PROBE;
    (scan.rows, scan.basis, scan.uses_index) = (rows, "from its tables' sizes", false);
    scan.sizes.extend(inner.sizes.iter().cloned());
    scan.notes.extend(inner.notes.iter().cloned());
    Ok(scan.noting("joined at the source, which is exact and moves fewer rows".to_owned()))
}
