//! Arrow compares intervals by their months first. As in PostgreSQL, they go by their lengths here, in which a
//! month is 30 days and a day 24 hours.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, IntervalMonthDayNano, IntervalMonthDayNanoType, i256,
};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::RawBinaryExpr;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, when};
use farjoin_connector::values::MICROS_PER_DAY;
use sqlparser::ast::BinaryOperator;

use super::function::{Returns, function};
use super::temporal::INTERVAL;

const LENGTH: DataType = DataType::Decimal128(38, 0);
const PACKED: DataType = DataType::Decimal256(76, 0);

fn nanoseconds(span: IntervalMonthDayNano) -> i128 {
    (i128::from(span.months) * 30 + i128::from(span.days)) * i128::from(MICROS_PER_DAY) * 1000
        + i128::from(span.nanoseconds)
}

pub(super) fn length(span: Expr) -> Expr {
    let body = |spans: &[ArrayRef]| {
        let spans = spans[0].as_primitive::<IntervalMonthDayNanoType>();
        Ok(Arc::new(spans.unary::<_, Decimal128Type>(nanoseconds).with_data_type(LENGTH)) as ArrayRef)
    };
    function("length of", Returns::This(LENGTH), body).call(vec![span])
}

/// A number that is ordered as the interval is, with the interval's own fields below its length.
pub(super) fn packed(span: Expr) -> Expr {
    let body = |spans: &[ArrayRef]| {
        let pack = |span: IntervalMonthDayNano| {
            let calendar = u128::from(span.months.cast_unsigned()) << 32 | u128::from(span.days.cast_unsigned());
            i256::from_parts(calendar << 64 | u128::from(span.nanoseconds.cast_unsigned()), nanoseconds(span))
        };
        Ok(Arc::new(
            spans[0].as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal256Type>(pack).with_data_type(PACKED),
        ) as ArrayRef)
    };
    function("packed", Returns::This(PACKED), body).call(vec![span])
}

#[expect(clippy::cast_possible_truncation, reason = "each cast picks one field's bits")]
pub(super) fn unpacked(number: Expr) -> Expr {
    let body = |numbers: &[ArrayRef]| {
        let unpack = |number: i256| {
            let fields = number.to_parts().0;
            IntervalMonthDayNano::new((fields >> 96) as i32, (fields >> 64) as i32, fields as i64)
        };
        Ok(Arc::new(numbers[0].as_primitive::<Decimal256Type>().unary::<_, IntervalMonthDayNanoType>(unpack))
            as ArrayRef)
    };
    function("unpacked", Returns::This(INTERVAL), body).call(vec![number])
}

/// Text that is compared with an interval is one. In a select list, DataFusion asks for the type before it coerces.
pub(super) fn read_text(mut raw: RawBinaryExpr, schema: &DFSchema) -> RawBinaryExpr {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let is_text = |side: &Expr| side.as_literal().is_some_and(|value| value.data_type().is_string());
    let (text, other) = if is_text(&raw.left) { (&mut raw.left, &raw.right) } else { (&mut raw.right, &raw.left) };
    if matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
        && is_text(text)
        && other.get_type(schema).is_ok_and(|own| own == INTERVAL)
    {
        *text = cast(std::mem::take(text), INTERVAL);
    }
    raw
}

/// Mends one expression whose parts have their types.
pub(super) fn mend(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let each = |spans: Vec<&mut Expr>| spans.into_iter().try_for_each(|span| by_length(vec![span], schema));
    let is_span = |value: &Expr| value.get_type(schema).is_ok_and(|own| own == INTERVAL);
    match &mut expr {
        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => {
            by_length(vec![&mut binary.left, &mut binary.right], schema)?
        }
        Expr::Between(between) => by_length(vec![&mut between.expr, &mut between.low, &mut between.high], schema)?,
        Expr::InList(list) => by_length([&mut *list.expr].into_iter().chain(&mut list.list).collect(), schema)?,
        Expr::Case(case) if case.expr.is_some() => {
            by_length(
                case.when_then_expr
                    .iter_mut()
                    .map(|(when, _)| when)
                    .chain(&mut case.expr)
                    .map(|span| &mut **span)
                    .collect(),
                schema,
            )?;
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least") && call.args.iter().all(is_span) => {
            call.args = std::mem::take(&mut call.args).into_iter().map(packed).collect();
            return Ok(unpacked(expr));
        }
        Expr::ScalarFunction(call)
            if call.name() == "nullif" && call.args.len() == 2 && call.args.iter().all(is_span) =>
        {
            let differs = length(call.args[0].clone()).eq(length(call.args[1].clone())).is_not_true();
            return when(differs, call.args[0].clone()).end();
        }
        Expr::AggregateFunction(call) => {
            let is_counted = call.params.distinct && call.func.name() == "count";
            let counted = call.params.args.iter_mut().filter(|_| is_counted);
            each(call.params.order_by.iter_mut().map(|key| &mut key.expr).chain(counted).collect())?;
        }
        Expr::WindowFunction(call) => {
            let is_counted = call.params.distinct && call.fun.name() == "count";
            each(call.params.args.iter_mut().filter(|_| is_counted).collect())?;
            each(
                call.params.order_by.iter_mut().map(|key| &mut key.expr).chain(&mut call.params.partition_by).collect(),
            )?;
        }
        _ => {}
    }
    Ok(expr)
}

/// Replaces these by their lengths, if they are intervals or text for them.
pub(super) fn by_length(spans: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    let types = spans.iter().map(|span| span.get_type(schema)).collect::<Result<Vec<_>>>()?;
    if !types.contains(&INTERVAL) || !types.iter().all(|own| *own == INTERVAL || own.is_string() || own.is_null()) {
        return Ok(());
    }
    spans
        .into_iter()
        .try_for_each(|span| std::mem::take(span).cast_to(&INTERVAL, schema).map(|own| *span = length(own)))
}
