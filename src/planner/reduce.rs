//! Picks each equi-join's small side, and marks the scans in its large side that will take the keys.
//!
//! `Join(a.k = t.k) → [a, Scan(t)]` becomes `KeyedJoin(small: a) → [a, Scan(t WHERE k IN (keys))]`.
//! Keys are never sent to a side whose rows the join returns without a partner, as the left side
//! of a LEFT JOIN or of a NOT EXISTS.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::keyed_join::{JoinChoice, KeyedJoin};
use super::remote_scan::{KeySlot, RemoteScan};
use super::route::{self, Route};
use super::size::Sizes;
use super::stored;
use crate::run::Run;
use crate::settings::JoinReduction;
use crate::store::provider;

/// Local rows are so much cheaper than fetched ones that a side this many times larger is still
/// collected, if only its keys can be sent.
const COLLECT_RATIO: f64 = 8.0;
/// Most keys that are ever counted.
const MAX_KEYS: usize = 20_000_000;

pub(super) fn join(node: LogicalPlan, sizes: &Sizes, run: &Run) -> Result<LogicalPlan> {
    let (join, projection) = match &node {
        LogicalPlan::Join(join) => (join, Some((0..join.schema.fields().len()).collect())),
        LogicalPlan::Projection(projection) if let LogicalPlan::Join(join) = &*projection.input => (
            join,
            projection
                .expr
                .iter()
                .map(|expr| join.schema.maybe_index_of_column(expr.try_as_col()?))
                .collect::<Option<Vec<_>>>(),
        ),
        _ => return Ok(node),
    };
    let expressions = || join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
    let is_stock = join.on.is_empty()
        || (join.null_aware && join.filter.is_some())
        || expressions().any(super::push::has_subquery);
    let Some(projection) = projection.filter(|_| !is_stock) else { return Ok(node) };
    let mut join = join.clone();
    let choice = Arc::new(choose(&mut join, sizes, run)?);
    Ok(KeyedJoin { join, projection, schema: Arc::clone(node.schema()), choice }.into_plan())
}

fn side(join: &Join, side: JoinSide) -> &Arc<LogicalPlan> {
    if side == JoinSide::Left { &join.left } else { &join.right }
}

fn keys(join: &Join, side: JoinSide) -> impl Iterator<Item = &Expr> {
    join.on.iter().map(move |(left, right)| if side == JoinSide::Left { left } else { right })
}

/// Whether the join returns nothing for this side's rows that have no partner.
fn may_lose_rows(join_type: JoinType, side: JoinSide) -> bool {
    match join_type {
        JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => true,
        JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => side == JoinSide::Right,
        JoinType::Right | JoinType::RightAnti | JoinType::RightMark => side == JoinSide::Left,
        JoinType::Full => false,
    }
}

/// For each key, its routes into one side.
fn routes<'a>(join: &'a Join, large: JoinSide, run: &Run) -> Vec<(usize, Route<'a>)> {
    let null_matches = join.null_aware || join.null_equality == NullEquality::NullEqualsNull;
    let of_key =
        |(n, key)| route::targets(side(join, large), key, null_matches).into_iter().map(move |route| (n, route));
    let mut routes: Vec<_> = keys(join, large).enumerate().flat_map(of_key).collect();
    for (_, route) in &mut routes {
        if !may_lose_rows(join.join_type, large) {
            route.target = Err("the join returns its rows whether they match or not".to_owned());
        } else if route.scan.key_settings(&run.settings).1 == JoinReduction::Off {
            route.target = Err("join_reduction is off".to_owned());
        } else if keys(join, large.negate()).any(Expr::is_volatile) {
            route.target = Err("the key is volatile".to_owned());
        }
    }
    routes
}

fn choose(join: &mut Join, sizes: &Sizes, run: &Run) -> Result<JoinChoice> {
    let (left, right) = (sizes.of(&join.left), sizes.of(&join.right));
    let size = |side| if side == JoinSide::Left { &left } else { &right };
    let fetched = |side| {
        routes(join, side, run)
            .iter()
            .filter(|(_, route)| route.target.is_ok())
            .map(|(_, route)| route.scan.expected_rows())
            .reduce(f64::max)
    };
    let mut small = if left.rows <= right.rows { JoinSide::Left } else { JoinSide::Right };
    let mut basis = "it is expected to have fewer rows";
    if let (None, Some(rows)) = (fetched(small.negate()), fetched(small))
        && size(small.negate()).rows <= (rows * COLLECT_RATIO).max(run.settings.in_clause_max_keys.get() as f64)
    {
        (small, basis) = (small.negate(), "its keys can be sent");
    }
    let (id, large) = (run.next_id(), small.negate());
    let (mut most_keys, mut notes, mut slots) = (vec![None; join.on.len()], Vec::new(), Vec::new());
    for (key, Route { scan, expr, target }) in routes(join, large, run) {
        if scan.large {
            basis = "a hint calls the other side large";
        }
        match target {
            Err(reason) => notes.push(format!("keys are not sent to {}: {reason}", scan.label)),
            Ok(target) => {
                let (cap, mode) = scan.key_settings(&run.settings);
                most_keys[key] = most_keys[key].max(Some(if mode == JoinReduction::InClause { cap } else { MAX_KEYS }));
                let count =
                    keys(join, small).nth(key).map_or(1.0, |key| size(small).keys(key, side(join, small).schema()));
                notes.push(format!("its distinct keys are sent to {} as {}", scan.label, expr.schema_name()));
                slots.push((scan.id, scan.share_of(&target, count), KeySlot { join: id, key, expr, target }));
            }
        }
    }
    let (null_matches, mut stored_slots) =
        (join.null_aware || join.null_equality == NullEquality::NullEqualsNull, Vec::new());
    let prunes =
        may_lose_rows(join.join_type, large) && run.settings.pushdown && !keys(join, small).any(Expr::is_volatile);
    for (key, expr) in
        keys(join, large).enumerate().filter(|_| prunes && run.settings.join_reduction != JoinReduction::Off)
    {
        for (table, column) in stored::columns_of(side(join, large), expr, null_matches) {
            if stored::is_worth_keys(&table, size(small).rows) {
                most_keys[key] = most_keys[key].max(Some(table.table.rows() / 8));
                stored_slots.push((table.scan, provider::KeySlot { join: id, key, column }));
            }
        }
    }
    let has_remote = |side: &LogicalPlan| side.exists(|node| Ok(RemoteScan::of(node).is_some()));
    if notes.is_empty() && has_remote(side(join, large))? {
        notes.push(
            "keys are not sent: a LIMIT, a window, an aggregate or an outer join lies between the key and any source"
                .to_owned(),
        );
    } else if notes.is_empty() && has_remote(side(join, small))? {
        notes.push("keys are not sent: the remote side is the small one".to_owned());
    }
    let mark = |node: LogicalPlan| {
        let Some(mut scan) = RemoteScan::of(&node).filter(|scan| slots.iter().any(|(id, ..)| *id == scan.id)).cloned()
        else {
            return Ok(stored::with_slots(node, &stored_slots));
        };
        for (_, share, slot) in slots.iter().filter(|(id, ..)| *id == scan.id) {
            scan.keyed_share = scan.keyed_share.min(*share);
            scan.slots.push(slot.clone());
        }
        Ok(Transformed::yes(scan.into_plan()))
    };
    let marked = Arc::new(side(join, large).as_ref().clone().transform_up(mark)?.data);
    let (small_rows, large_rows) = (size(small).rows, sizes.of(&marked).rows);
    *(if large == JoinSide::Left { &mut join.left } else { &mut join.right }) = marked;
    notes.dedup();
    Ok(JoinChoice { id, small, basis, small_rows, large_rows, most_keys, notes, report: Default::default() })
}
