//! `generate_series` and `unnest`, as PostgreSQL has them.

use sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Select, SelectItem, SetExpr,
    TableAliasColumnDef, TableFactor, Value,
};

use super::notation::take;
use super::parser::template;
use super::rewrite::{call, column_name, is_named};
use super::walk::own_expressions;

const SERIES: &str = "generate_series";

fn is(name: &ObjectName, wanted: &str) -> bool {
    matches!(&name.0[..], [only] if only.as_ident().is_some_and(|own| own.value == wanted))
}

/// `SELECT generate_series(1, 3)` is three rows, where DataFusion makes one list.
pub(super) fn spread(select: &mut Select) {
    own_expressions(&mut select.projection, &mut |expr| match expr {
        Expr::Function(own) if is_named(own, SERIES) => *expr = call("unnest", [take(expr)]),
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

fn is_of_integers(part: &Expr) -> bool {
    match part {
        Expr::Value(own) if let Value::Number(digits, _) = &own.value => digits.parse::<u64>().is_ok(),
        Expr::Value(own) => matches!(own.value, Value::Placeholder(_) | Value::Null),
        other => matches!(other, Expr::BinaryOp { .. } | Expr::UnaryOp { .. } | Expr::Nested(_) | Expr::Cast { .. }),
    }
}

/// The one column of `generate_series(1, 3) AS n` is `n`. As tables, DataFusion's take little but constants, and
/// its series only integers. So those of anything else are selected.
pub(super) fn as_table(table: &mut TableFactor) {
    let (function, mut arguments, alias) = match table {
        TableFactor::Table { name, args: Some(args), alias, with_ordinality: false, .. } if is(name, SERIES) => {
            (SERIES, args.args.clone(), alias)
        }
        TableFactor::Function { name, args, alias, with_ordinality: false, .. }
            if let Some(function) = [SERIES, "unnest"].into_iter().find(|function| is(name, function)) =>
        {
            (function, args.clone(), alias)
        }
        TableFactor::UNNEST { array_exprs, alias, with_offset: false, with_ordinality: false, .. }
            if let [list] = &array_exprs[..] =>
        {
            ("unnest", vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(list.clone()))], alias)
        }
        _ => return,
    };
    if let Some(alias) = alias.as_mut().filter(|alias| alias.columns.is_empty()) {
        alias.columns.push(TableAliasColumnDef { name: alias.name.clone(), data_type: None });
    }
    let (mut lateral, mut is_plain) = (false, function == SERIES);
    own_expressions(&mut arguments, &mut |part| {
        lateral |= column_name(part).is_some() || matches!(part, Expr::Subquery(_));
        is_plain &= is_of_integers(part);
    });
    let mut subquery =
        template(&format!("SELECT {function}(0) AS {}", if function == SERIES { "value" } else { "\"unnest\"" }));
    if !is_plain
        && let SetExpr::Select(select) = &mut *subquery.body
        && let [SelectItem::ExprWithAlias { expr: Expr::Function(call), .. }] = &mut select.projection[..]
        && let FunctionArguments::List(list) = &mut call.args
    {
        list.args = arguments;
        *table = TableFactor::Derived { lateral, subquery, alias: alias.take(), sample: None };
    }
}
