//! The ranges of a column that a condition on a rising function of it comes to, for an index or a block's bounds to use:
//! `date_trunc('month', day) = '2024-03-01'` implies `day >= '2024-03-01' AND day <= '2024-03-31'`.
//!
//! The ends are found by halving, with the function itself, so none needs an inverse.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use farjoin_connector::values::MICROS_PER_DAY;
use itertools::Itertools;

use super::arithmetic::Operation;
use super::cast::{parts, widens};

/// More ranges than this become one.
const MAX_RANGES: usize = 100;
/// The years 1000 to 9999, as days since 1970.
const DAYS: (i64, i64) = (-354_285, 2_932_896);

#[derive(Clone, Copy, PartialEq)]
enum Rise {
    /// It never falls, and is NULL only of NULL.
    Always,
    /// That holds between the years 1000 and 9999, and no value that it has there is had elsewhere.
    InOurYears,
}

fn integer(expr: &Expr) -> Option<i64> {
    let value = expr.as_literal().filter(|value| value.data_type().is_integer())?;
    i64::try_from(value.cast_to(&DataType::Int64).ok()?).ok()
}

fn without_widening(mut expr: &Expr) -> &Expr {
    while let Some((inner, DataType::Int32 | DataType::Int64)) = parts(expr) {
        expr = inner;
    }
    expr
}

/// The moment whose `unit` an expression is.
fn part_of<'a>(expr: &'a Expr, unit: &str) -> Option<&'a Expr> {
    match without_widening(expr) {
        Expr::ScalarFunction(call) if call.name() == "date_part" => {
            let is_unit = call.args.first()?.as_literal()?.try_as_str()??.eq_ignore_ascii_case(unit);
            call.args.get(1).filter(|_| is_unit)
        }
        _ => None,
    }
}

fn rise(expr: &Expr, column: &DataType) -> Option<Rise> {
    let is_moment =
        |data_type: &DataType| matches!(data_type, DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _));
    let in_our_years = |moment| rise(moment, column).map(|_| Rise::InOurYears);
    match expr {
        Expr::Column(_) => Some(Rise::Always),
        _ if let Some(moment) = part_of(expr, "year") => in_our_years(moment),
        _ if let Some((inner, to)) = parts(expr) => rise(inner, column)
            .filter(|_| (is_moment(column) && is_moment(to)) || (to.is_integer() && widens(column, to))),
        _ if let Some((Operation::Divide, left, right)) = Operation::parts(expr) => {
            rise(left, column).filter(|_| column.is_integer() && integer(right).is_some_and(|divisor| divisor > 0))
        }
        // The year times a hundred, and the month.
        _ if let Some((Operation::Add, years, month)) = Operation::parts(expr)
            && let Some((Operation::Multiply, year, factor)) = Operation::parts(without_widening(years)) =>
        {
            let moment = part_of(year, "year").filter(|moment| Some(*moment) == part_of(month, "month"))?;
            in_our_years(moment).filter(|_| integer(factor).is_some_and(|factor| factor >= 12))
        }
        Expr::ScalarFunction(call) if let [first, second] = &call.args[..] => {
            match (call.name(), second.as_literal().and_then(|format| format.try_as_str()?)) {
                ("date_trunc", _) if first.as_literal().is_some() => rise(second, column),
                ("to_char", Some("%Y" | "%Y%m" | "%Y-%m" | "%Y%m%d" | "%Y-%m-%d")) => in_our_years(first),
                _ => None,
            }
        }
        _ => None,
    }
}

struct Rising {
    column: Column,
    schema: Arc<Schema>,
    function: PhysicalExprRef,
    rise: Rise,
    /// The least and the greatest value that is tried.
    domain: (i64, i64),
    /// A zone's clock can step back, so its ranges are this much wider.
    margin: i64,
}

impl Rising {
    fn new(expr: &Expr, schema: &Schema) -> Option<Self> {
        let column = expr.column_refs().into_iter().exactly_one().ok()?.clone();
        let data_type =
            schema.fields().iter().filter(|field| *field.name() == column.name).exactly_one().ok()?.data_type();
        let is_plain = parts(expr)
            .map_or(expr, |(inner, to)| if widens(data_type, to) { inner } else { expr })
            .try_as_col()
            .is_some();
        let rise = rise(expr, data_type).filter(|_| !is_plain)?;
        let micros = (DAYS.0 * MICROS_PER_DAY, DAYS.1 * MICROS_PER_DAY);
        let (domain, margin) = match data_type {
            DataType::Date32 => (DAYS, 0),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                (micros, if zone.as_deref().is_none_or(|zone| zone == "UTC") { 0 } else { MICROS_PER_DAY })
            }
            DataType::Int32 => ((i32::MIN.into(), i32::MAX.into()), 0),
            DataType::Int64 => ((i64::MIN + 1, i64::MAX - 1), 0),
            _ => return None,
        };
        let schema = Arc::new(Schema::new(vec![Field::new(&column.name, data_type.clone(), true)]));
        let qualified = DFSchema::from_field_specific_qualified_schema(vec![column.relation.clone()], &schema).ok()?;
        let function =
            create_physical_expr(expr, &qualified, &ExecutionProps::new(), &PhysicalPlanningContext::default()).ok()?;
        Some(Self { column, schema, function, rise, domain, margin })
    }

    fn typed(&self, numbers: Vec<i64>) -> Option<ArrayRef> {
        let (numbers, to) = (Arc::new(Int64Array::from(numbers)) as ArrayRef, self.schema.field(0).data_type());
        cast(&if *to == DataType::Date32 { cast(&numbers, &DataType::Int32).ok()? } else { numbers }, to).ok()
    }

    /// For each value, the first of the column's whose result reaches it, or with `past` exceeds it.
    fn first(&self, values: &ArrayRef, past: bool) -> Option<Vec<i64>> {
        let mut spans = vec![(self.domain.0, self.domain.1 + 1); values.len()];
        let middle = |(low, high): &(i64, i64)| (low.midpoint(*high)).min(high - 1).max(self.domain.0);
        while spans.iter().any(|(low, high)| low < high) {
            let tried =
                RecordBatch::try_new(Arc::clone(&self.schema), vec![self.typed(spans.iter().map(middle).collect())?]);
            let results = self
                .function
                .evaluate(&tried.ok()?)
                .ok()?
                .into_array(values.len())
                .ok()
                .filter(|all| all.null_count() == 0)?;
            let compare = make_comparator(&results, values, SortOptions::default()).ok()?;
            for (n, span) in spans.iter_mut().enumerate().filter(|(_, (low, high))| low < high) {
                let is_before = compare(n, n).is_lt() || (past && compare(n, n).is_eq());
                *span = if is_before { (middle(span) + 1, span.1) } else { (span.0, middle(span)) };
            }
        }
        Some(spans.into_iter().map(|(low, _)| low).collect())
    }

    /// From `start` up to but not including `end`. An end of the domain is no bound.
    fn within(&self, start: i64, end: i64) -> Option<Expr> {
        let bound = |at| ScalarValue::try_from_array(&self.typed(vec![at])?, 0).ok().map(lit);
        let (column, (start, end)) = (Expr::Column(self.column.clone()), (start - self.margin, end + self.margin));
        let is_inside = |at: &i64| self.domain.0 < *at && *at <= self.domain.1;
        let from = Some(start).filter(is_inside).and_then(bound).map(|start| column.clone().gt_eq(start));
        conjunction(from.into_iter().chain(Some(end).filter(is_inside).and_then(bound).map(|end| column.lt(end))))
    }

    fn among(&self, values: Vec<ScalarValue>) -> Option<Expr> {
        let values = ScalarValue::iter_to_array(values.into_iter().filter(|value| !value.is_null())).ok()?;
        let ranges = self.first(&values, false)?.into_iter().zip(self.first(&values, true)?).sorted();
        let mut ranges = ranges.coalesce(|a, b| if b.0 <= a.1 { Ok((a.0, b.1)) } else { Err((a, b)) }).collect_vec();
        // A value that it does not have in our years may be had outside them.
        let is_found = |(start, end): &(i64, i64)| self.domain.0 < *start && start < end && *end <= self.domain.1;
        if self.rise == Rise::InOurYears && !ranges.iter().all(is_found) {
            return None;
        } else if ranges.len() > MAX_RANGES {
            ranges = vec![(ranges[0].0, ranges[ranges.len() - 1].1)];
        }
        disjunction(ranges.into_iter().map(|(start, end)| self.within(start, end)).collect::<Option<Vec<_>>>()?)
    }
}

/// A condition on plain columns that holds wherever this one does.
pub(crate) fn implied(condition: &Expr, schema: &Schema) -> Option<Expr> {
    let each = |parts: Vec<&Expr>| parts.into_iter().map(|part| implied(part, schema)).collect_vec();
    match condition {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
            conjunction(each(split_conjunction(condition)).into_iter().flatten())
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
            let parts = Some(split_binary(condition, Operator::Or)).filter(|parts| parts.len() <= MAX_RANGES)?;
            disjunction(each(parts).into_iter().collect::<Option<Vec<_>>>()?)
        }
        Expr::IsNull(operand) => Rising::new(operand, schema)
            .filter(|rising| rising.rise == Rise::Always)
            .map(|rising| Expr::Column(rising.column).is_null()),
        Expr::InList(list) if !list.negated => Rising::new(&list.expr, schema)?
            .among(list.list.iter().map(|value| value.as_literal().cloned()).collect::<Option<_>>()?),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (value, rising) = (right.as_literal().filter(|value| !value.is_null())?, Rising::new(left, schema)?);
            let first = |past| rising.first(&value.to_array().ok()?, past)?.pop();
            match op {
                Operator::Eq => rising.among(vec![value.clone()]),
                // Years of five digits or with a sign are out of order as text.
                _ if value.data_type().is_string() => None,
                Operator::Gt | Operator::GtEq => rising.within(first(*op == Operator::Gt)?, rising.domain.1 + 1),
                Operator::Lt | Operator::LtEq => rising.within(rising.domain.0, first(*op == Operator::LtEq)?),
                _ => None,
            }
        }
        _ => None,
    }
}
