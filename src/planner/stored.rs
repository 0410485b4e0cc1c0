//! What a scan of a local table is told of the plan above it.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::route;
use crate::store::provider::{KeySlot, StoredTable};

/// A smaller table is read faster than a join's keys are counted.
const PRUNED_ROWS: usize = 50_000;

/// The scans below a plan whose column a key is: each scan's number, that column, and the table's rows.
pub(super) fn columns_of(plan: &LogicalPlan, key: &Expr, null_matches: bool) -> Vec<(StoredTable, usize)> {
    let column = |(leaf, key): (&LogicalPlan, Expr)| {
        let (_, table) = StoredTable::of(leaf)?;
        table.column(&key).map(|column| (table, column))
    };
    route::leaves(plan, key, null_matches).into_iter().filter_map(column).collect()
}

pub(super) fn is_worth_keys(table: &StoredTable, small_rows: f64) -> bool {
    table.table.rows() >= PRUNED_ROWS && small_rows * 8.0 <= table.table.rows() as f64
}

/// The node, with the slots that are for it.
pub(super) fn with_slots(node: LogicalPlan, slots: &[(u32, KeySlot)]) -> Transformed<LogicalPlan> {
    let Some((scan, mut table)) = StoredTable::of(&node) else { return Transformed::no(node) };
    table.slots.extend(slots.iter().filter(|(scan, _)| *scan == table.scan).map(|(_, slot)| *slot));
    Transformed::yes(table.scanned_by(scan))
}

/// Has a scan keep each partition in one stream, if it is grouped by its partition keys.
///
/// The streams are then declared to be cut by a hash of the keys, which they are not. Only one of
/// DataFusion's own joins or a UNION could tell, by pairing them with another input's.
pub(super) fn group_by_partition(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut grouped, mut pairs_streams) = (Vec::new(), false);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Join(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => pairs_streams = true,
            LogicalPlan::Aggregate(node) => {
                let keys: Vec<_> = node.group_expr.iter().flat_map(|key| columns_of(&node.input, key, true)).collect();
                let has =
                    |table: &StoredTable, column| keys.iter().any(|key| (key.0.scan, key.1) == (table.scan, column));
                let is_covered = |table: &&StoredTable| {
                    table
                        .partition_columns()
                        .is_some_and(|columns| columns.into_iter().all(|column| has(table, column)))
                };
                grouped.extend(keys.iter().map(|(table, _)| table).filter(is_covered).map(|table| table.scan));
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if pairs_streams || grouped.is_empty() {
        return Ok(plan);
    }
    let mark = |node: LogicalPlan| match StoredTable::of(&node).filter(|(_, table)| grouped.contains(&table.scan)) {
        Some((scan, table)) => Ok(Transformed::yes(StoredTable { grouped: true, ..table }.scanned_by(scan))),
        None => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(mark)?.data)
}
