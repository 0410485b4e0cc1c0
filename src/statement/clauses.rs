//! Clauses whose names and positions DataFusion would resolve otherwise than SQL does.

use itertools::Itertools;
use sqlparser::ast::{
    Distinct, ExceptSelectItem, Expr, GroupByExpr, Ident, LimitClause, OrderByExpr, OrderByKind, PipeOperator, Query,
    Select, SelectItem, SetExpr, TableFactor, Value, WildcardAdditionalOptions,
};

use super::rewrite::{cast_name, column_name};
use super::walk::{Walker, own_expressions, walk};
use crate::semantics::once::with_table_mark;
use crate::{Error, Reason, Result};

/// There is none of a wildcard.
fn value_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// `DISTINCT ON (1)` and `ROLLUP (1)` mean the first column.
pub(super) fn resolve_positions(select: &mut Select) -> Result<()> {
    let mut keys = Vec::new();
    if let Some(Distinct::On(on)) = &mut select.distinct {
        keys.extend(on);
    }
    if let GroupByExpr::Expressions(groups, _) = &mut select.group_by {
        for group in groups {
            if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = group {
                keys.extend(sets.iter_mut().flatten());
            }
        }
    }
    for key in keys {
        let Expr::Value(position) = &*key else { continue };
        let Value::Number(position, _) = &position.value else { continue };
        let items = select.projection.iter().map_while(value_of);
        let found = position.parse().ok().and_then(|position: usize| items.clone().nth(position.checked_sub(1)?));
        *key = found
            .cloned()
            .ok_or_else(|| Error::invalid(format!("the key {position} names no column; write its name")))?;
    }
    Ok(())
}

/// `FETCH FIRST 5 ROWS ONLY` is `LIMIT 5`.
pub(super) fn resolve_fetch(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take() else { return Ok(()) };
    let none = || LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
    match query.limit_clause.get_or_insert_with(none) {
        LimitClause::LimitOffset { limit: limit @ None, .. } if !fetch.with_ties && !fetch.percent => {
            *limit = fetch.quantity.or(Some(Expr::value(Value::Number("1".to_owned(), false))));
            Ok(())
        }
        _ => Err(Error::of(Reason::Unsupported, "not supported: FETCH with a LIMIT, with PERCENT or WITH TIES")),
    }
}

/// `GROUP BY (a, b)` has two keys, where DataFusion makes one struct.
pub(super) fn open_keys(select: &mut Select) {
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        let open = |key| match key {
            Expr::Tuple(parts) if !parts.is_empty() => parts,
            other => vec![other],
        };
        *keys = std::mem::take(keys).into_iter().flat_map(open).collect();
    }
}

fn reads(expr: &Expr, is_it: &dyn Fn(&Expr) -> bool) -> bool {
    let mut found = false;
    own_expressions(&mut expr.clone(), &mut |part| found |= is_it(part));
    found
}

/// Whether a key of ORDER BY reads an input column whose name an output column has taken for something else.
fn reads_hidden(key: &Expr, item: &SelectItem) -> bool {
    let (value, name) = match item {
        SelectItem::ExprWithAlias { expr, alias } => (expr, alias),
        SelectItem::UnnamedExpr(expr)
            if column_name(expr).is_none()
                && let Some(name) = cast_name(expr) =>
        {
            (expr, name)
        }
        _ => return false,
    };
    let is_it = |part: &Expr| column_name(part).is_some_and(|own| own.value == name.value);
    // A bare name is known to be the input's only if the output column reads it too.
    let means_input =
        |part: &Expr| matches!(part, Expr::CompoundIdentifier(_)) || (!is_it(value) && reads(value, &is_it));
    !matches!(key, Expr::Identifier(_)) && reads(key, &|part| is_it(part) && means_input(part))
}

/// Inside an expression of ORDER BY, a name means the input's column even if an output column has taken it, as in
/// `SELECT sum(n) AS n … ORDER BY sum(n) / 2`. Such a key becomes a further output column, which is dropped after sorting.
pub(super) fn resolve_order(query: &mut Query) {
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) =
        (&mut *query.body, query.order_by.as_mut().map(|order| &mut order.kind))
    else {
        return;
    };
    for (n, OrderByExpr { expr: key, .. }) in keys.iter_mut().enumerate() {
        // Under DISTINCT, DataFusion does not find a cast among the output columns, but it knows their positions.
        if matches!(select.distinct, Some(Distinct::Distinct))
            && !matches!(key, Expr::Identifier(_) | Expr::Value(_))
            && let Some(position) = select.projection.iter().map_while(value_of).position(|value| value == key)
        {
            *key = Expr::value(Value::Number((position + 1).to_string(), false));
        }
        if !select.projection.iter().any(|item| reads_hidden(key, item)) {
            continue;
        }
        let output = select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if expr == key => Some(alias.clone()),
            _ => None,
        });
        let alias = output.clone().unwrap_or_else(|| Ident::with_quote('"', format!("\0key {n}")));
        if output.is_none() && select.distinct.is_some() {
            continue;
        }
        let expr = std::mem::replace(key, Expr::Identifier(alias.clone()));
        if output.is_none() {
            select.projection.push(SelectItem::ExprWithAlias { expr, alias: alias.clone() });
            let opt_except = Some(ExceptSelectItem { first_element: alias, additional_elements: Vec::new() });
            let others = SelectItem::Wildcard(WildcardAdditionalOptions { opt_except, ..Default::default() });
            query.pipe_operators.insert(0, PipeOperator::Select { exprs: vec![others] });
        }
    }
}

/// The tables that a query names, and those of them that it names inside a subquery of an expression.
#[derive(Default)]
struct Names {
    all: Vec<String>,
    nested: Vec<String>,
    depth: usize,
}

impl Names {
    fn of(query: &mut Query) -> Result<Self> {
        let mut names = Self::default();
        walk(query, &mut names).map(|()| names)
    }
}

impl Walker for Names {
    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        if let TableFactor::Table { name, .. } = table
            && let Some(name) = name.0.last().and_then(|part| part.as_ident())
        {
            self.all.push(name.value.clone());
            self.nested.extend((self.depth > 0).then(|| name.value.clone()));
        }
        Ok(())
    }

    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        self.depth += 1;
        Ok(())
    }

    fn leave_expr(&mut self, _: &mut Expr) -> Result<()> {
        self.depth -= 1;
        Ok(())
    }
}

/// Marks the tables of a WITH if any is named twice or from a subquery, so that they can be found in the plan.
pub(super) fn mark_with_tables(query: &mut Query) -> Result<()> {
    let names = if query.with.is_some() { Names::of(query)? } else { Names::default() };
    let Some(with) = query.with.as_mut() else { return Ok(()) };
    let is_any = |names: &[String]| with.cte_tables.iter().any(|table| names.contains(&table.alias.name.value));
    let is_nested = is_any(&names.nested);
    if is_nested || is_any(&names.all.into_iter().duplicates().collect_vec()) {
        for table in &mut with.cte_tables {
            if !(with.recursive && Names::of(&mut table.query)?.all.contains(&table.alias.name.value)) {
                table.query.pipe_operators.push(PipeOperator::As { alias: Ident::with_quote('"', with_table_mark()) });
            }
        }
    }
    Ok(())
}
