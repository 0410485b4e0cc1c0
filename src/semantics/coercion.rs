//! Gives values that meet one type, ahead of DataFusion's own coercion, which then has nothing left
//! to get wrong: it would turn floats into decimals, and dates and text into nanoseconds.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Subquery, Union, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use farjoin_connector::values::NUMERIC;
use itertools::Itertools;

use super::arithmetic::{Operation, beside};
use super::decimal::Digits;
use super::function::veil;
use super::rebuild::project;
use super::temporal::INTERVAL;
use super::{floats, guards, library, spans, type_name};

/// Functions whose arguments meet.
const CHOOSERS: [&str; 4] = ["coalesce", "nullif", "greatest", "least"];

#[derive(Debug)]
pub(super) struct Coercion;

impl AnalyzerRule for Coercion {
    fn name(&self) -> &str {
        "farjoin_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = options.execution.time_zone.as_deref().unwrap_or("UTC").into();
        let mended = coerce(plan, &zone)?.transform_up_with_subqueries(|plan| {
            let schema = merge_schema(&plan.inputs());
            let mend = |expr| match expr {
                Expr::Cast(cast) => cast.expr.get_type(&schema).map(|from| super::cast::mend(cast, &from)),
                other => Ok(other),
            };
            rewrite_expressions(plan, mend).map(Transformed::yes)
        })?;
        Ok(mended.data)
    }
}

/// A node's inputs come before its subqueries, which must see their columns as they then are.
#[recursive::recursive]
fn coerce(plan: LogicalPlan, zone: &Arc<str>) -> Result<LogicalPlan> {
    check_recursion(&plan)?;
    let plan = plan.map_children(|input| coerce(input, zone).map(Transformed::yes))?.data;
    let schema = merge_schema(&plan.inputs());
    let plan = plan.map_subqueries(|subquery| coerce(within(subquery, &schema)?, zone).map(Transformed::yes))?.data;
    let mut stock = TypeCoercionRewriter::new(&schema);
    let plan = rewrite_expressions(unify_inputs(plan)?, |expr| {
        let expr = library::mend(spans::mend(expr, &schema)?, &schema, zone)?;
        let typed = library::with_stock_coalesce(stock.f_up(unify(expr, &schema)?)?.data);
        let typed = library::without_order(without_null_member(fold_arguments(typed)));
        floats::mend(guards::keep_case(typed, &schema)?, &schema)
    })?;
    stock.coerce_plan(plan)?.recompute_schema()
}

/// DataFusion casts each further round of a recursive WITH to the types of the first, even if that rounds.
fn check_recursion(plan: &LogicalPlan) -> Result<()> {
    let LogicalPlan::RecursiveQuery(query) = plan else { return Ok(()) };
    let LogicalPlan::Projection(round) = &*query.recursive_term else { return Ok(()) };
    for (column, field) in round.expr.iter().zip(plan.schema().fields()) {
        if let Expr::Cast(cast) = column.clone().unalias()
            && let from = cast.expr.get_type(round.input.schema())?
            && super::cast::rounds(&from, field.data_type())
        {
            let (name, first, later) = (field.name(), type_name(field.data_type()), type_name(&from));
            let wider = if from.is_decimal() { "numeric" } else { &later };
            return plan_err!(
                "column {name} of {} starts as {first} but goes on as {later}; cast its start to {wider}",
                query.name
            );
        }
    }
    Ok(())
}

/// Gives references to an outer query's columns their types. A column of a UNION had that of its first part.
fn within(subquery: LogicalPlan, outer: &DFSchema) -> Result<LogicalPlan> {
    let retype = |expr| match expr {
        Expr::OuterReferenceColumn(_, column) if let Some(n) = outer.maybe_index_of_column(&column) => {
            Ok(Expr::OuterReferenceColumn(Arc::clone(outer.field(n)), column))
        }
        other => Ok(other),
    };
    Ok(subquery.transform_up_with_subqueries(|node| rewrite_expressions(node, retype).map(Transformed::yes))?.data)
}

/// `k IN (1, NULL)` becomes `k IN (1) OR NULL`. The optimizer joins lists as if NULL were a value like any other.
fn without_null_member(expr: Expr) -> Expr {
    fn is_null(member: &Expr) -> bool {
        member.as_literal().is_some_and(ScalarValue::is_null)
            || matches!(member, Expr::Cast(cast) if is_null(&cast.expr))
    }
    match expr {
        Expr::InList(mut within) if within.list.iter().any(is_null) => {
            within.list.retain(|member| !is_null(member));
            let unknown = lit(ScalarValue::Boolean(None));
            match (within.list.is_empty(), within.negated) {
                (true, _) => unknown,
                (false, true) => Expr::InList(within).and(unknown),
                (false, false) => Expr::InList(within).or(unknown),
            }
        }
        other => other,
    }
}

/// Rewrites a node's expressions from the leaves up, keeping the names of its columns.
pub(super) fn rewrite_expressions(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&plan);
    let mut column = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr).map(Transformed::yes))?.update_data(|expr| name.restore(expr)))
    };
    let rewritten = plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut column),
        _ => column(expr),
    })?;
    Ok(rewritten.data)
}

/// The type in which these meet, where DataFusion would choose a worse one.
fn common_type(types: &[DataType]) -> Option<DataType> {
    let types = types.iter().filter(|data_type| !data_type.is_null()).unique().collect_vec();
    let typed = || types.iter().copied().filter(|data_type| !data_type.is_string());
    if types.len() < 2 {
        None
    } else if typed().all(DataType::is_numeric) && typed().any(DataType::is_floating) {
        Some(DataType::Float64)
    } else if typed().all(DataType::is_numeric) && typed().any(DataType::is_decimal) {
        let digits = types.iter().map(|data_type| Digits::of(data_type)).collect::<Option<Vec<_>>>();
        Some(digits.and_then(|digits| digits.into_iter().reduce(Digits::max)).map_or(NUMERIC, Digits::data_type))
    } else if typed().all(|data_type| matches!(data_type, DataType::Date32 | DataType::Timestamp(..))) {
        let stamps = typed().filter_map(|data_type| match data_type {
            DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
            _ => None,
        });
        let (unit, zone) =
            stamps.reduce(|(unit, zone), (other_unit, other_zone)| (unit.max(other_unit), zone.or(other_zone)))?;
        Some(DataType::Timestamp(unit.max(TimeUnit::Microsecond), zone))
    } else {
        None
    }
}

fn cast_all(exprs: Vec<&mut Expr>, also: Option<DataType>, schema: &DFSchema) -> Result<Option<DataType>> {
    let mut types: Vec<_> = exprs.iter().map(|expr| expr.get_type(schema)).try_collect()?;
    types.extend(also);
    let mut exprs = exprs;
    if let Some(decimal) = types.iter().find(|data_type| data_type.is_decimal()).cloned() {
        for (expr, data_type) in exprs.iter_mut().zip(&mut types) {
            **expr = beside(std::mem::take(*expr), &decimal);
            *data_type = expr.get_type(schema)?;
        }
    }
    let common = common_type(&types);
    for (expr, own) in exprs.into_iter().zip(&types) {
        if let Some(common) = common.clone().filter(|common| common != own) {
            *expr = cast(std::mem::take(expr), common);
        }
    }
    Ok(common)
}

/// Gives them one type, where DataFusion would choose a worse one.
pub(super) fn meet(exprs: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    cast_all(exprs, None, schema).map(drop)
}

fn is_zero(expr: &Expr) -> bool {
    match super::cast::parts(expr) {
        Some((inner, _)) => is_zero(inner),
        None => matches!(
            expr.as_literal().map(|value| value.cast_to(&DataType::Float64)),
            Some(Ok(ScalarValue::Float64(Some(0.0))))
        ),
    }
}

fn unify(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let meet = |exprs: Vec<&mut Expr>| meet(exprs, schema);
    match &mut expr {
        Expr::BinaryExpr(binary) if binary.op == Operator::StringConcat => {
            for side in [&mut *binary.left, &mut *binary.right] {
                let data_type = side.get_type(schema)?;
                if data_type.is_numeric() || data_type.is_temporal() {
                    *side = cast(std::mem::take(side), DataType::Utf8);
                }
            }
        }
        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => {
            library::keep_places(&mut binary.left);
            meet(vec![&mut binary.left, &mut binary.right])?
        }
        // The SQL planner could not tell the operands' types, as of a column that NATURAL JOIN merged.
        Expr::BinaryExpr(binary)
            if let Some(operation) = Operation::of_operator(binary.op)
                && operation.types(&binary.left.get_type(schema)?, &binary.right.get_type(schema)?).is_some() =>
        {
            return Ok(operation.of(std::mem::take(&mut binary.left), std::mem::take(&mut binary.right)));
        }
        Expr::Between(between) => meet(vec![&mut between.expr, &mut between.low, &mut between.high])?,
        Expr::InList(list) => {
            let has_zero = list.list.iter().any(is_zero);
            meet(list.list.iter_mut().chain([&mut *list.expr]).collect())?;
            // A list's members are matched by their bits.
            let own = list.expr.get_type(schema)?;
            if has_zero && own.is_floating() {
                list.list.extend([0.0, -0.0].map(|zero: f64| cast(lit(zero), own.clone())));
            }
        }
        Expr::Case(case) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            meet(thens.into_iter().chain(case.else_expr.as_deref_mut()).collect())?;
            if let Some(subject) = &mut case.expr {
                meet(whens.into_iter().chain([&mut **subject]).collect())?;
            }
        }
        // It is NULL if it has no row, whatever its column may hold.
        Expr::ScalarSubquery(value) if !value.subquery.schema().field(0).is_nullable() => return Ok(veil(expr)),
        Expr::InSubquery(member) => unify_subquery(&mut member.expr, &mut member.subquery, schema)?,
        Expr::SetComparison(comparison) => unify_subquery(&mut comparison.expr, &mut comparison.subquery, schema)?,
        Expr::ScalarFunction(call) if call.name() == super::cast::WRITTEN => {
            return Ok(cast(std::mem::take(&mut call.args[0]), call.args[1].get_type(schema)?));
        }
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => meet(call.args.iter_mut().collect())?,
        Expr::ScalarFunction(call)
            if call.name() == "make_array"
                && call.args.iter().all(|member| member.get_type(schema).is_ok_and(|own| own.is_temporal())) =>
        {
            meet(call.args.iter_mut().collect())?
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "now" | "to_timestamp") => {
            if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = expr.get_type(schema)? {
                let coerced = TypeCoercionRewriter::new(schema).f_up(expr)?.data;
                return Ok(cast(coerced, DataType::Timestamp(TimeUnit::Microsecond, zone)));
            }
        }
        Expr::Negative(operand) => {
            let data_type = operand.get_type(schema)?;
            if data_type.is_integer() {
                return Ok(Operation::Subtract.of(lit(ScalarValue::new_zero(&data_type)?), std::mem::take(operand)));
            }
        }
        _ => {}
    }
    Ok(expr)
}

/// A function's type may depend on a constant argument, as that of `round` does, and must not change when a cast of it is folded.
fn fold_arguments(mut expr: Expr) -> Expr {
    if let Expr::ScalarFunction(call) = &mut expr {
        for argument in &mut call.args {
            if let Expr::Cast(cast) = argument
                && let Some(value) = cast
                    .expr
                    .as_literal()
                    .filter(|value| value.data_type().is_integer() && cast.field.data_type().is_integer())
                && let Ok(value) = value.cast_to(cast.field.data_type())
            {
                *argument = lit(value);
            }
        }
    }
    expr
}

fn unify_subquery(needle: &mut Expr, subquery: &mut Subquery, schema: &DFSchema) -> Result<()> {
    let column = subquery.subquery.schema().fields().first().map(|field| field.data_type().clone());
    let common = cast_all(vec![needle], column, schema)?;
    subquery.subquery = cast_columns(Arc::clone(&subquery.subquery), &[common])?;
    if let [field] = &subquery.subquery.schema().fields()[..]
        && *field.data_type() == INTERVAL
    {
        let length = spans::length(Expr::from(subquery.subquery.schema().qualified_field(0)));
        subquery.subquery = Arc::new(project(subquery.subquery.as_ref().clone(), [length])?);
        *needle = spans::length(std::mem::take(needle).cast_to(&INTERVAL, schema)?);
    }
    Ok(())
}

fn cast_columns(plan: Arc<LogicalPlan>, types: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let mut changed = false;
    let columns = plan.schema().iter().enumerate().map(|(n, (qualifier, field))| {
        let column = Expr::from((qualifier, field));
        let Some(to) = types.get(n).cloned().flatten().filter(|to| to != field.data_type()) else { return column };
        changed = true;
        cast(column, to).alias_qualified(qualifier.cloned(), field.name())
    });
    let columns = columns.collect();
    Ok(if changed { Arc::new(LogicalPlan::Projection(Projection::try_new(columns, plan)?)) } else { plan })
}

fn unify_inputs(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match plan {
        LogicalPlan::Union(union) => {
            let column = |n| union.inputs.iter().map(|input| input.schema().field(n).data_type().clone()).collect_vec();
            // Beside integers, text is read as integers. DataFusion would make text of them all.
            let integers = |types: &[DataType]| {
                (types.iter().any(DataType::is_string) && types.iter().any(DataType::is_integer))
                    .then_some(DataType::Int64)
            };
            let types = (0..union.schema.fields().len()).map(column);
            let types = types.map(|types| common_type(&types).or_else(|| integers(&types))).collect_vec();
            let inputs = union.inputs.iter().map(|input| cast_columns(Arc::clone(input), &types)).try_collect()?;
            LogicalPlan::Union(if types.iter().any(Option::is_some) {
                Union::try_new_with_loose_types(inputs)?
            } else {
                union
            })
        }
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                if let Some(common) =
                    common_type(&[left.get_type(join.left.schema())?, right.get_type(join.right.schema())?])
                {
                    *left = std::mem::take(left).cast_to(&common, join.left.schema())?;
                    *right = std::mem::take(right).cast_to(&common, join.right.schema())?;
                }
                spans::by_length(vec![left], join.left.schema())?;
                spans::by_length(vec![right], join.right.schema())?;
            }
            LogicalPlan::Join(join)
        }
        LogicalPlan::Sort(mut sort) => {
            for key in &mut sort.expr {
                spans::by_length(vec![&mut key.expr], sort.input.schema())?;
            }
            floats::mend_order(&mut sort.expr, sort.input.schema())?;
            LogicalPlan::Sort(sort)
        }
        LogicalPlan::Distinct(Distinct::On(mut first)) => {
            for key in first.sort_expr.iter_mut().flatten().map(|key| &mut key.expr).chain(&mut first.on_expr) {
                spans::by_length(vec![key], first.input.schema())?;
            }
            if let Some(later) = first.sort_expr.as_mut().and_then(|keys| keys.get_mut(first.on_expr.len()..)) {
                floats::mend_order(later, first.input.schema())?;
            }
            LogicalPlan::Distinct(Distinct::On(first))
        }
        LogicalPlan::Filter(mut filter) if filter.predicate.get_type(filter.input.schema())?.is_null() => {
            filter.predicate = cast(filter.predicate, DataType::Boolean);
            LogicalPlan::Filter(filter)
        }
        other => other,
    })
}
