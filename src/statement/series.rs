//! `generate_series` and `unnest`, as PostgreSQL has them.

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName,
    Select, SelectItem, SetExpr, TableAliasColumnDef, TableFactor, Value,
};

use super::casts::cast;
use super::notation::{binary, take};
use super::parser::template;
use super::rewrite::{call, column_name, is_named};
use super::walk::own_expressions;

const SERIES: &str = "generate_series";
const INTERVAL: DataType = DataType::Interval { fields: None, precision: None };

fn is_series(name: &ObjectName) -> bool {
    matches!(&name.0[..], [only] if only.as_ident().is_some_and(|own| own.value == SERIES))
}

/// The bounds and the step of a series of moments.
fn of_moments(arguments: &mut [FunctionArg]) -> Option<[&mut Expr; 3]> {
    use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Plain};
    let [Unnamed(Plain(first)), Unnamed(Plain(last)), Unnamed(Plain(step))] = arguments else { return None };
    let is_span = match &*step {
        Expr::Value(step) => matches!(step.value, Value::SingleQuotedString(_)),
        other => matches!(other, Expr::Interval(_) | Expr::Cast { data_type: DataType::Interval { .. }, .. }),
    };
    is_span.then_some([first, last, step])
}

/// Dates become timestamps, as a step may be shorter than a day.
fn type_moments(series: &mut Function) {
    if let FunctionArguments::List(list) = &mut series.args
        && let Some([first, last, step]) = of_moments(&mut list.args)
    {
        let mut nothing = Expr::value(Value::SingleQuotedString("0 seconds".to_owned()));
        cast(&mut nothing, INTERVAL);
        cast(step, INTERVAL);
        [first, last].into_iter().for_each(|bound| *bound = binary(take(bound), BinaryOperator::Plus, nothing.clone()));
    }
}

/// `SELECT generate_series(1, 3)` is three rows, where DataFusion makes one list.
pub(super) fn spread(select: &mut Select) {
    own_expressions(&mut select.projection, &mut |expr| match expr {
        Expr::Function(own) if is_series(&own.name) => {
            type_moments(own);
            *expr = call("unnest", [take(expr)]);
        }
        // It was written with one already.
        Expr::Function(own)
            if is_named(own, "unnest")
                && let FunctionArguments::List(list) = &own.args
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(inner @ Expr::Function(made)))] = &list.args[..]
                && made.name == ObjectName::from(Ident::with_quote('"', "unnest")) =>
        {
            *expr = inner.clone();
        }
        _ => {}
    });
}

/// The one column of `generate_series(1, 3) AS n` is `n`. As a table, DataFusion's takes only constant integers,
/// so any other series is selected.
pub(super) fn as_table(table: &mut TableFactor) {
    let (arguments, alias) = match table {
        TableFactor::Table { name, args: Some(args), alias, with_ordinality: false, .. } if is_series(name) => {
            (Some(&mut args.args), alias)
        }
        TableFactor::Function { name, args, alias, with_ordinality: false, .. } if is_series(name) => {
            (Some(args), alias)
        }
        TableFactor::UNNEST { array_exprs, alias, .. } if array_exprs.len() == 1 => (None, alias),
        _ => return,
    };
    if let Some(alias) = alias.as_mut().filter(|alias| alias.columns.is_empty()) {
        alias.columns.push(TableAliasColumnDef { name: alias.name.clone(), data_type: None });
    }
    let (Some(arguments), mut lateral) = (arguments, false) else { return };
    own_expressions(arguments, &mut |part| lateral |= column_name(part).is_some() || matches!(part, Expr::Subquery(_)));
    if lateral || of_moments(arguments).is_some() {
        let mut subquery = template(&format!("SELECT {SERIES}(0) AS value"));
        if let SetExpr::Select(select) = &mut *subquery.body
            && let [SelectItem::ExprWithAlias { expr: Expr::Function(series), .. }] = &mut select.projection[..]
            && let FunctionArguments::List(list) = &mut series.args
        {
            list.args = std::mem::take(arguments);
        }
        *table = TableFactor::Derived { lateral, subquery, alias: alias.take(), sample: None };
    }
}
