//! Clauses whose names and positions DataFusion would resolve otherwise than SQL does.

use sqlparser::ast::{Distinct, Expr, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, Value};

use super::rewrite::{column_name, is_named};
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

/// Inside an expression of ORDER BY, a name means the input's column even if an output column has taken it,
/// as in `SELECT sum(n) AS n … ORDER BY sum(n)`.
pub(super) fn resolve_order(query: &mut Query) -> Result<()> {
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) =
        (&*query.body, query.order_by.as_mut().map(|order| &mut order.kind))
    else {
        return Ok(());
    };
    let outputs = || {
        select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } => Some((expr, alias)),
            _ => None,
        })
    };
    let reads = |expr: &Expr, is_it: &dyn Fn(&Expr) -> bool| {
        let mut found = false;
        own_expressions(&mut expr.clone(), &mut |part| found |= is_it(part));
        found
    };
    for key in keys.iter_mut().filter(|key| column_name(&key.expr).is_none()) {
        let hiding = outputs().find(|(expr, alias)| {
            let is_it = |part: &Expr| column_name(part).is_some_and(|name| name.value == alias.value);
            reads(&key.expr, &|part| matches!(part, Expr::Identifier(_)) && is_it(part))
                && !is_it(expr)
                && reads(expr, &is_it)
        });
        let Some((_, hidden)) = hiding else { continue };
        let (_, alias) = outputs().find(|(expr, _)| **expr == key.expr).ok_or_else(|| {
            let advice = "give the output column another name";
            Error::invalid(format!("{} in ORDER BY is both an input and an output column; {advice}", hidden.value))
        })?;
        key.expr = Expr::Identifier(alias.clone());
    }
    Ok(())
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
