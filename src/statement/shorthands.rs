//! PostgreSQL's functions and tests that are short for others, and DataFusion's whose results need another type.

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName,
};

use super::casts::cast;
use super::notation::{joined, take};
use super::rewrite::is_named;

/// These count without a sign. Beside any other integer such a number would become a decimal.
const UNSIGNED: [&str; 13] = [
    "row_number",
    "rank",
    "dense_rank",
    "ntile",
    "regr_count",
    "approx_distinct",
    "array_length",
    "array_ndims",
    "array_position",
    "array_indexof",
    "cardinality",
    "list_length",
    "list_position",
];

fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(own)) => Some(own),
        _ => None,
    });
    plain.collect::<Option<_>>().unwrap_or_default()
}

fn is_bytewise(collation: &ObjectName) -> bool {
    matches!(&collation.0[..], [only] if only.as_ident().is_some_and(|own| ["c", "posix"].contains(&&*own.value.to_lowercase())))
}

/// Those of `s LIKE ANY (ARRAY['a%', 'b%'])`, and what joins their tests. The parser takes `ALL (…)` for a call.
pub(super) fn patterns(test: &Expr) -> Option<(&[Expr], BinaryOperator)> {
    let (Expr::Like { any, pattern, .. } | Expr::ILike { any, pattern, .. }) = test else { return None };
    let (mut list, between) = match &**pattern {
        _ if *any => (&**pattern, BinaryOperator::Or),
        Expr::Function(call) if is_named(call, "all") => (*arguments(call).first()?, BinaryOperator::And),
        _ => return None,
    };
    while let Expr::Nested(inner) = list {
        list = inner;
    }
    let Expr::Array(list) = list else { return None };
    (!list.elem.is_empty()).then_some((&list.elem, between))
}

fn each_pattern(test: &Expr) -> Option<Expr> {
    let ((patterns, between), mut bare) = (patterns(test)?, test.clone());
    if let Expr::Like { any, pattern, .. } | Expr::ILike { any, pattern, .. } = &mut bare {
        (*any, _) = (false, take(pattern));
    }
    let tests = patterns.iter().map(|own| {
        let mut test = bare.clone();
        if let Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } = &mut test {
            **pattern = own.clone();
        }
        test
    });
    Some(joined(tests, &between))
}

/// Before the expression's parts are seen to.
pub(super) fn write_out(expr: &mut Expr) {
    match expr {
        Expr::Collate { expr: text, collation } if is_bytewise(collation) => *expr = Expr::Nested(take(text).into()),
        Expr::Function(call) => match arguments(call)[..] {
            [moment] if is_named(call, "date") => {
                *expr = moment.clone();
                cast(expr, DataType::Date);
            }
            [zone, moment] if is_named(call, "timezone") => {
                *expr = Expr::AtTimeZone { timestamp: moment.clone().into(), time_zone: zone.clone().into() };
            }
            _ => {}
        },
        _ if let Some(tests) = each_pattern(expr) => *expr = tests,
        _ => {}
    }
}

/// After the expression's parts are seen to.
pub(super) fn give_sign(expr: &mut Expr) {
    if matches!(expr, Expr::Function(call) if UNSIGNED.iter().any(|name| is_named(call, name))) {
        cast(expr, DataType::BigInt(None));
    }
}
