//! Clauses whose names and positions DataFusion would resolve otherwise than SQL does.

use sqlparser::ast::{
    Distinct, ExceptSelectItem, Expr, Ident, OrderByExpr, OrderByKind, PipeOperator, Query, Select, SelectItem,
    SetExpr, TableFactor, Value, WildcardAdditionalOptions,
};

use super::rewrite::{cast_name, column_name, is_named};
use super::walk::{Walker, own_expressions, walk};
use crate::{Error, Reason, Result};

/// `DISTINCT ON (1)` means the first column.
pub(super) fn resolve_positions(select: &mut Select) -> Result<()> {
    let Some(Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    for key in keys {
        let Expr::Value(position) = &*key else { continue };
        let Value::Number(position, _) = &position.value else { continue };
        let items = select.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        let found = position.parse().ok().and_then(|position: usize| items.clone().nth(position.checked_sub(1)?));
        *key = found
            .cloned()
            .ok_or_else(|| Error::invalid(format!("DISTINCT ON ({position}) names no column; write its name")))?;
    }
    Ok(())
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

/// A WITH table is computed at each use, so one that draws random numbers would differ between them.
pub(super) fn check_drawn_once(query: &mut Query) -> Result<()> {
    #[derive(Default)]
    struct Survey {
        draws: bool,
        tables: Vec<String>,
    }
    impl Walker for Survey {
        fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
            if let TableFactor::Table { name, .. } = table {
                self.tables.extend(name.0.last().and_then(|part| Some(part.as_ident()?.value.clone())));
            }
            Ok(())
        }

        fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
            self.draws |= matches!(expr, Expr::Function(call) if ["random", "rand", "uuid"].iter().any(|name| is_named(call, name)));
            Ok(())
        }
    }
    let mut drawing: Vec<String> = Vec::new();
    for table in query.with.iter_mut().filter(|with| !with.recursive).flat_map(|with| &mut with.cte_tables) {
        let mut own = Survey::default();
        walk(&mut table.query, &mut own)?;
        if own.draws || own.tables.iter().any(|read| drawing.contains(read)) {
            drawing.push(table.alias.name.value.clone());
        }
    }
    let mut all = Survey::default();
    if !drawing.is_empty() {
        walk(query, &mut all)?;
    }
    let Some(name) = drawing.iter().find(|name| all.tables.iter().filter(|read| read == name).count() > 1) else {
        return Ok(());
    };
    let problem = format!("WITH table {name} has random values and is read more than once; make it a TEMP table");
    Err(Error::of(Reason::Unsupported, problem))
}
