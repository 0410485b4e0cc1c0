//! `VALUES` lists.

use std::collections::HashSet;

use itertools::Itertools;
use sqlparser::ast::{
    DataType, Expr, Ident, Query, SelectItem, SetExpr, SetOperator, SetQuantifier, TimezoneInfo, TypedString,
    UnaryOperator, Value, Values,
};

use super::casts::cast;
use super::parser::template;
use super::walk::own_expressions;

fn is_float(expr: &Expr) -> bool {
    match expr {
        Expr::Cast { data_type, .. } => {
            matches!(data_type, DataType::Double(_) | DataType::DoublePrecision | DataType::Float(_) | DataType::Float8)
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } | Expr::Nested(expr) => is_float(expr),
        _ => false,
    }
}

/// A column that has a float in it is a column of floats.
pub(super) fn spread_floats(values: &mut Values) {
    let floats: HashSet<usize> = values.rows.iter().flat_map(|row| row.content.iter().positions(is_float)).collect();
    let cells = values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate());
    cells.filter(|(n, _)| floats.contains(n)).for_each(|(_, cell)| cast(cell, DataType::DoublePrecision));
}

/// The type of a cell that is written as a date, a time, a timestamp or an interval, and its rank among those.
fn temporal_type(expr: &Expr) -> Option<(u8, DataType)> {
    let written = match expr {
        Expr::Cast { data_type, .. } | Expr::TypedString(TypedString { data_type, .. }) => data_type,
        Expr::Interval(_) => &DataType::Interval { fields: None, precision: None },
        _ => return None,
    };
    match *written {
        DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            Some((2, DataType::Timestamp(None, TimezoneInfo::Tz)))
        }
        DataType::Timestamp(..) => Some((1, DataType::Timestamp(None, TimezoneInfo::None))),
        DataType::Date | DataType::Time(None, _) | DataType::Interval { .. } => Some((0, written.clone())),
        _ => None,
    }
}

/// Text in a column of dates or the like is read as one of them.
pub(super) fn spread_temporal_types(values: &mut Values) {
    let typed = values.rows.iter().flat_map(|row| row.content.iter().map(temporal_type).enumerate());
    let mut types = typed.filter_map(|(n, own)| Some((n, own?))).into_grouping_map().max_by_key(|_, (rank, _)| *rank);
    // A cell that is computed may have a wider type.
    let is_computed = |cell: &Expr| !matches!(cell, Expr::Value(_)) && temporal_type(cell).is_none();
    for n in values.rows.iter().flat_map(|row| row.content.iter().positions(is_computed)) {
        types.remove(&n);
    }
    for (n, cell) in values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate()) {
        if let (Some((_, data_type)), Expr::Value(text)) = (types.get(&n), &*cell)
            && matches!(text.value, Value::SingleQuotedString(_))
        {
            cast(cell, data_type.clone());
        }
    }
}

/// DataFusion computes the cells as it plans, which is too early for a subquery. So each row becomes a SELECT.
pub(super) fn select_subqueries(query: &mut Query) {
    let SetExpr::Values(values) = &mut *query.body else { return };
    let mut any = false;
    own_expressions(values, &mut |part| {
        any |= matches!(part, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
    });
    if !any {
        return;
    }
    let SetExpr::Select(bare) = *template("SELECT 1").body else { return };
    let item = |(n, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("column{n}")) };
    let selects = std::mem::take(&mut values.rows).into_iter().map(|row| {
        let projection = (1..).zip(row.content).map(item).collect();
        Box::new(SetExpr::Select(Box::new(sqlparser::ast::Select { projection, ..*bare.clone() })))
    });
    let both = |left, right| {
        Box::new(SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: SetQuantifier::All, left, right })
    };
    if let Some(all) = selects.tree_reduce(both) {
        query.body = all;
    }
}
