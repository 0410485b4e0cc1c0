//! How many rows a plan is expected to return, from what the probes found.

use std::collections::HashMap;

use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, LogicalPlan, Operator};

use super::remote_scan::RemoteScan;

/// The size of a local input that cannot be measured. It counts as small: collecting it can spill, and costs no source anything.
pub(super) const UNKNOWN_LOCAL_ROWS: f64 = 1000.0;
/// The least size of a table that a hint calls large.
const HINTED_ROWS: f64 = 1e10;

/// What is known of a column's values before any filter.
#[derive(Debug, Clone, Copy)]
pub(super) struct Values {
    pub distinct: Option<f64>,
    /// The rows of the table that it came from.
    pub table_rows: f64,
}

impl Values {
    pub fn most(self) -> f64 {
        self.distinct.unwrap_or(self.table_rows).max(1.0)
    }

    /// How many values two joined columns are drawn from. Without statistics the smaller table may
    /// hold them all, or be a short list of the larger one's, and the guess lies between.
    pub fn shared_with(self, other: Self) -> f64 {
        if self.distinct.is_none() && other.distinct.is_none() {
            return (self.table_rows * other.table_rows).sqrt().max(1.0);
        }
        let fewer = self.table_rows.min(other.table_rows);
        self.distinct.unwrap_or(fewer).max(other.distinct.unwrap_or(fewer)).max(1.0)
    }
}

#[derive(Debug, Clone)]
pub(super) struct Size {
    pub rows: f64,
    pub columns: Vec<Values>,
}

impl Size {
    pub fn unknown(rows: f64, schema: &DFSchema) -> Self {
        Self { rows, columns: vec![Values { distinct: None, table_rows: rows }; schema.fields().len()] }
    }

    pub fn values(&self, expr: &Expr, schema: &DFSchema) -> Values {
        let columns =
            expr.column_refs().into_iter().filter_map(|column| self.columns.get(schema.maybe_index_of_column(column)?));
        columns
            .copied()
            .max_by(|a, b| a.most().total_cmp(&b.most()))
            .unwrap_or(Values { distinct: Some(1.0), table_rows: self.rows })
    }

    /// How many distinct keys these rows have.
    pub fn keys(&self, expr: &Expr, schema: &DFSchema) -> f64 {
        self.values(expr, schema).most().min(self.rows)
    }
}

/// The measured sizes of local scans, and of the filters on them.
#[derive(Debug, Default)]
pub(super) struct Sizes(pub HashMap<LogicalPlan, Size>);

/// An estimate as a count.
#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
pub(crate) fn whole(estimate: f64) -> usize {
    estimate.round() as usize
}

/// The share of rows that a condition is guessed to keep.
#[recursive::recursive]
pub(super) fn selectivity(condition: &Expr) -> f64 {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => selectivity(left) * selectivity(right),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            (selectivity(left) + selectivity(right)).min(1.0)
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) | Expr::IsNull(_) => 0.05,
        Expr::BinaryExpr(BinaryExpr { op: Operator::NotEq, .. }) | Expr::IsNotNull(_) => 0.95,
        Expr::InList(list) if !list.negated => (0.05 * list.list.len() as f64).min(0.5),
        Expr::Like(like) => {
            if like.negated {
                0.9
            } else {
                0.1
            }
        }
        _ => 0.35,
    }
}

/// How many combinations of key values two sides are drawn from. The columns of a composite key
/// are seldom independent, so there are no more than the smaller table has rows.
pub(super) fn combinations(pairs: impl IntoIterator<Item = (Values, Values)>) -> f64 {
    let (mut product, mut largest, mut bound) = (1.0, 1_f64, 1_f64);
    for (left, right) in pairs {
        product *= left.shared_with(right);
        largest = largest.max(left.shared_with(right));
        bound = bound.max(left.table_rows.min(right.table_rows));
    }
    product.min(largest.max(bound))
}

impl Sizes {
    #[recursive::recursive]
    pub fn of(&self, plan: &LogicalPlan) -> Size {
        let measured = matches!(plan, LogicalPlan::TableScan(_))
            || matches!(plan, LogicalPlan::Filter(f) if matches!(*f.input, LogicalPlan::TableScan(_)));
        if let Some(size) = measured.then(|| self.0.get(plan)).flatten() {
            return size.clone();
        } else if let Some(scan) = RemoteScan::of(plan) {
            return of_scan(scan);
        }
        let inputs: Vec<Size> = plan.inputs().into_iter().map(|input| self.of(input)).collect();
        let keeping = |rows: f64| Size { rows, ..inputs[0].clone() };
        let size = match plan {
            LogicalPlan::Filter(filter) => keeping(inputs[0].rows * selectivity(&filter.predicate)),
            LogicalPlan::SubqueryAlias(_) => keeping(inputs[0].rows),
            LogicalPlan::Sort(sort) => {
                keeping(sort.fetch.map_or(inputs[0].rows, |fetch| inputs[0].rows.min(fetch as f64)))
            }
            LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
                Ok(FetchType::Literal(Some(fetch))) => keeping(inputs[0].rows.min(fetch as f64)),
                _ => keeping(inputs[0].rows),
            },
            LogicalPlan::Projection(projection) => Size {
                rows: inputs[0].rows,
                columns: projection.expr.iter().map(|expr| inputs[0].values(expr, projection.input.schema())).collect(),
            },
            LogicalPlan::Aggregate(aggregate) => {
                let keys: Vec<_> =
                    aggregate.group_expr.iter().map(|key| inputs[0].values(key, aggregate.input.schema())).collect();
                let mut size = Size::unknown(
                    keys.iter().map(|key| key.most()).product::<f64>().min(inputs[0].rows),
                    plan.schema(),
                );
                size.columns.iter_mut().zip(keys).for_each(|(column, key)| *column = key);
                size
            }
            LogicalPlan::Join(join) => of_join(join, &inputs[0], &inputs[1]),
            LogicalPlan::Values(values) => Size::unknown(values.values.len() as f64, plan.schema()),
            LogicalPlan::EmptyRelation(_) => Size::unknown(1.0, plan.schema()),
            _ if inputs.is_empty() => Size::unknown(UNKNOWN_LOCAL_ROWS, plan.schema()),
            _ => Size::unknown(inputs.iter().map(|input| input.rows).sum(), plan.schema()),
        };
        Size { rows: size.rows.max(1.0), ..size }
    }
}

fn of_scan(scan: &RemoteScan) -> Size {
    if scan.large && !scan.is_limited() {
        let values = Values { distinct: Some(HINTED_ROWS), table_rows: HINTED_ROWS };
        return Size { rows: HINTED_ROWS * scan.keyed_share, columns: vec![values; scan.terms.len()] };
    }
    let values = |term: &super::term::Term| Values {
        distinct: scan.distinct(term),
        table_rows: term.origin.as_ref().map_or(scan.rows, |(table, _)| scan.table_rows(table)),
    };
    Size { rows: scan.expected_rows().max(1.0), columns: scan.terms.iter().map(values).collect() }
}

fn of_join(join: &Join, left: &Size, right: &Size) -> Size {
    let pairs = join.on.iter().map(|(l, r)| (left.values(l, join.left.schema()), right.values(r, join.right.schema())));
    let pairs = left.rows * right.rows / combinations(pairs) * join.filter.as_ref().map_or(1.0, selectivity);
    let both = || [&left.columns[..], &right.columns[..]].concat();
    let marked = |side: &Size| [&side.columns[..], &[Values { distinct: Some(2.0), table_rows: side.rows }]].concat();
    let (rows, columns) = match join.join_type {
        JoinType::Inner => (pairs, both()),
        JoinType::Left => (pairs.max(left.rows), both()),
        JoinType::Right => (pairs.max(right.rows), both()),
        JoinType::Full => (pairs.max(left.rows + right.rows), both()),
        JoinType::LeftSemi => (pairs.min(left.rows), left.columns.clone()),
        JoinType::RightSemi => (pairs.min(right.rows), right.columns.clone()),
        JoinType::LeftAnti => ((left.rows - pairs).max(left.rows / 3.0), left.columns.clone()),
        JoinType::RightAnti => ((right.rows - pairs).max(right.rows / 3.0), right.columns.clone()),
        JoinType::LeftMark => (left.rows, marked(left)),
        JoinType::RightMark => (right.rows, marked(right)),
    };
    Size { rows, columns }
}
