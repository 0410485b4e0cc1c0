//! A plan as lines for a person.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use farjoin_connector::query::{self as remote, Set};
use itertools::Itertools;

use super::keyed_join::KeyedJoin;
use super::remote_scan::RemoteScan;
use super::size::whole;
use crate::error::abridge;
use crate::store::provider::StoredTable;

/// `1,200 rows`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",");
    format!("{groups} {noun}{}", if number == 1 { "" } else { "s" })
}

/// With `analyzed`, the plan has run, and the lines say what happened.
pub(crate) fn lines(plan: &LogicalPlan, analyzed: bool) -> Vec<String> {
    let mut lines = Vec::new();
    write(plan, "", "", analyzed, &mut lines);
    lines
}

fn list<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    abridge(&exprs.into_iter().map(|expr| expr.clone().unalias_nested().data.schema_name().to_string()).join(", "))
}

#[recursive::recursive]
fn write(plan: &LogicalPlan, first: &str, rest: &str, analyzed: bool, lines: &mut Vec<String>) {
    let (title, details) = match plan {
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) => {
            return write(plan.inputs()[0], first, rest, analyzed, lines);
        }
        LogicalPlan::Projection(node)
            if node.expr.iter().all(|expr| expr.clone().unalias_nested().data.try_as_col().is_some()) =>
        {
            return write(&node.input, first, rest, analyzed, lines);
        }
        LogicalPlan::Projection(node) => (format!("Compute {}", list(&node.expr)), Vec::new()),
        LogicalPlan::Filter(node) => (format!("Filter {}", list([&node.predicate])), Vec::new()),
        LogicalPlan::Aggregate(node) if node.group_expr.is_empty() => {
            (format!("Aggregate {}", list(&node.aggr_expr)), Vec::new())
        }
        LogicalPlan::Aggregate(node) => {
            (format!("Group by {}: {}", list(&node.group_expr), list(&node.aggr_expr)), Vec::new())
        }
        LogicalPlan::TableScan(node) => {
            let details = StoredTable::in_scan(node).map(|table| stored_details(&table, analyzed));
            (format!("Local scan of {}", node.table_name.table()), details.unwrap_or_default())
        }
        LogicalPlan::Join(join) if join.on.is_empty() => {
            (join_title(join), vec!["keys are not sent: it has no equality between its sides".to_owned()])
        }
        LogicalPlan::Join(join) => {
            (join_title(join), vec!["keys are not sent: its condition has a subquery".to_owned()])
        }
        _ if let Some(node) = KeyedJoin::of(plan) => (join_title(&node.join), join_details(node, analyzed)),
        _ if let Some(scan) = RemoteScan::of(plan) => {
            (format!("Remote scan of {}", scan.label), scan_details(scan, analyzed))
        }
        other => (abridge(&other.display().to_string()), Vec::new()),
    };
    let mut children = plan.inputs().into_iter().cloned().collect_vec();
    let _ = plan.apply_subqueries(|subquery| {
        children.push(subquery.clone());
        Ok(TreeNodeRecursion::Continue)
    });
    lines.push(format!("{first}{title}"));
    lines.extend(
        details.iter().map(|detail| format!("{rest}{} {detail}", if children.is_empty() { "  " } else { "│ " })),
    );
    for (n, child) in children.iter().enumerate() {
        let (branch, trunk) = if n + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        write(child, &format!("{rest}{branch}"), &format!("{rest}{trunk}"), analyzed, lines);
    }
}

fn join_title(join: &Join) -> String {
    let equals = if join.null_equality == NullEquality::NullEqualsNull { "IS NOT DISTINCT FROM" } else { "=" };
    let pairs = join.on.iter().map(|(left, right)| format!("{} {equals} {}", list([left]), list([right])));
    let kind = match join.join_type {
        _ if join.null_aware => "NOT IN".to_owned(),
        JoinType::LeftSemi | JoinType::RightSemi => "Semi".to_owned(),
        JoinType::LeftAnti | JoinType::RightAnti => "Anti".to_owned(),
        other => other.to_string(),
    };
    match pairs.chain(join.filter.iter().map(|filter| list([filter]))).join(" AND ") {
        condition if condition.is_empty() => "Cross join".to_owned(),
        condition => format!("{kind} join on {condition}"),
    }
}

fn join_details(node: &KeyedJoin, analyzed: bool) -> Vec<String> {
    let choice = &node.choice;
    let side = if choice.small == JoinSide::Left { "first" } else { "second" };
    let mut details =
        vec![format!("small side: the {side}, about {}, as {}", count(whole(choice.small_rows), "row"), choice.basis)];
    details.extend(choice.notes.iter().cloned());
    details.extend(choice.report.lock().iter().filter(|_| analyzed).cloned());
    details
}

fn stored_details(scan: &StoredTable, analyzed: bool) -> Vec<String> {
    let (read, all) = (*scan.blocks_read.lock(), scan.table.parts.iter().map(|part| part.blocks().count()).sum());
    let keys = if scan.slots.is_empty() || analyzed { "" } else { ", before the join's keys prune more" };
    Vec::from_iter((all > 1).then(|| format!("reads {} of {}{keys}", count(read, "block"), count(all, "block"))))
}

fn scan_details(scan: &RemoteScan, analyzed: bool) -> Vec<String> {
    let report = scan.report.lock();
    let planned = scan.statement().map_or_else(
        |sql| sql.to_string(),
        |mut select| {
            let keys = |slot: &super::remote_scan::KeySlot| slot.target.among(Some(Set::Unknown), false);
            select.filters.extend(scan.slots.iter().map(keys).collect::<Vec<remote::Expr>>());
            scan.reader.dialect.print(&select)
        },
    );
    let mut details =
        vec![format!("SQL: {}", report.first_sql.clone().filter(|_| analyzed).unwrap_or_else(|| abridge(&planned)))];
    details.push(match scan.large {
        true => "estimate: none, as a hint calls it large".to_owned(),
        false => format!(
            "estimate: {} ({}){}",
            count(whole(scan.rows), "row"),
            scan.basis,
            if scan.slots.is_empty() { "" } else { ", before keys" }
        ),
    });
    details.extend(scan.notes.iter().cloned());
    details.extend(
        scan.late_filters
            .iter()
            .map(|filter| format!("sent if it can be, once its subquery has a value: {}", list([filter]))),
    );
    if analyzed {
        details.extend(report.strategy.iter().cloned());
        details.push(format!("fetched {} in {}", count(report.rows, "row"), count(report.statements, "statement")));
    }
    details
}
