//! Spells `JOIN … USING (k)` out as `ON`, with `k` standing for the merged column.
//!
//! DataFusion takes `k` for the left side's column, which is wrong of a RIGHT or FULL join, and
//! calls it ambiguous in WHERE.

use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, VisitMut,
    WildcardAdditionalOptions,
};

use super::notation::binary;
use super::references::number_of;
use super::walk::{Walker, own_expressions, walk};
use crate::{Error, Result};

pub(super) fn spell_out(query: &mut Query, tables: &[(LogicalPlan, TableReference)]) -> Result<()> {
    walk(query, &mut Speller { tables })
}

struct Speller<'a> {
    tables: &'a [(LogicalPlan, TableReference)],
}

/// An item of a FROM clause.
struct Side<'a> {
    name: Vec<Ident>,
    /// Known if it is a table under its own column names.
    plan: Option<&'a LogicalPlan>,
    /// Its columns that were merged, and which `*` leaves out.
    merged: Vec<Ident>,
}

/// Each merged column's name and value.
type Merged = Vec<(Ident, Expr)>;

impl Side<'_> {
    fn take(&mut self, column: &Ident) -> Expr {
        self.merged.push(column.clone());
        Expr::CompoundIdentifier(self.name.iter().chain([column]).cloned().collect())
    }
}

/// The constraint, and whether the join keeps unmatched rows of its left and of its right side.
fn constraint(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, bool, bool)> {
    match operator {
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => Some((constraint, false, false)),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => Some((constraint, true, false)),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => Some((constraint, false, true)),
        JoinOperator::FullOuter(constraint) => Some((constraint, true, true)),
        _ => None,
    }
}

impl<'a> Speller<'a> {
    fn side(&self, factor: &TableFactor) -> Option<Side<'a>> {
        let quoted = |name: &str| Ident::with_quote('"', name);
        let (table, alias) = match factor {
            TableFactor::Table { name, alias, .. } => (Some(name), alias),
            TableFactor::Derived { alias, .. } => (None, alias),
            _ => return None,
        };
        let known = table.and_then(number_of).map(|number| &self.tables[number]);
        let name = match (alias, known) {
            (Some(alias), _) => vec![alias.name.clone()],
            (None, Some((_, name))) => name.to_vec().iter().map(|part| quoted(part)).collect(),
            (None, None) if matches!(factor, TableFactor::Table { args: None, .. }) => {
                vec![table?.0.last()?.as_ident()?.clone()]
            }
            (None, None) => return None,
        };
        let plan = known.filter(|_| alias.as_ref().is_none_or(|alias| alias.columns.is_empty())).map(|(plan, _)| plan);
        Some(Side { name, plan, merged: Vec::new() })
    }

    /// Rewrites one chain of joins. Returns its merged columns, and what `*` means of it.
    fn chain(&self, from: &mut TableWithJoins) -> Option<(Merged, Vec<SelectItem>)> {
        let (mut sides, mut merged) = (vec![self.side(&from.relation)?], Merged::new());
        for join in &mut from.joins {
            let mut right = self.side(&join.relation)?;
            let is_cross = matches!(join.join_operator, JoinOperator::CrossJoin(_));
            match constraint(&mut join.join_operator) {
                Some((JoinConstraint::Natural, ..)) => return None,
                Some((JoinConstraint::On(on), ..)) => substitute(on, &merged),
                Some((constraint, keeps_left, keeps_right))
                    if let JoinConstraint::Using(columns) = constraint.clone() =>
                {
                    let mut equalities = Vec::new();
                    for (n, column) in columns.iter().enumerate() {
                        let column = column.0.last()?.as_ident()?;
                        let left = match merged.iter().position(|(name, _)| name.value == column.value) {
                            Some(earlier) => merged.remove(earlier).1,
                            None => owner(&mut sides, column)?.take(column),
                        };
                        let own = right.take(column);
                        equalities.push(binary(left.clone(), BinaryOperator::Eq, own.clone()));
                        let value = if !keeps_right {
                            left
                        } else if keeps_left {
                            either(left, own)
                        } else {
                            own
                        };
                        merged.insert(n.min(merged.len()), (column.clone(), value));
                    }
                    *constraint =
                        JoinConstraint::On(equalities.into_iter().reduce(|a, b| binary(a, BinaryOperator::And, b))?);
                }
                None if !is_cross => return None,
                _ => {}
            }
            sides.push(right);
        }
        let rest = |side: Side| {
            let excluded = side.merged.into_iter().map(|column| ObjectName::from(vec![column])).collect::<Vec<_>>();
            let opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
            let options = WildcardAdditionalOptions { opt_exclude, ..Default::default() };
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(side.name.into()), options)
        };
        let all = merged.iter().map(|(name, value)| item(name, value)).chain(sides.into_iter().map(rest)).collect();
        Some((merged, all))
    }

    fn select(&self, select: &mut Select) -> Result<Merged> {
        let (mut merges, mut is_wrong) = (false, false);
        for (constraint, _, keeps_right) in select
            .from
            .iter_mut()
            .flat_map(|from| &mut from.joins)
            .filter_map(|join| constraint(&mut join.join_operator))
        {
            merges |= matches!(constraint, JoinConstraint::Using(_));
            is_wrong |= keeps_right && matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural);
        }
        let mut from = if merges { select.from.clone() } else { Vec::new() };
        let is_plain = |item: &SelectItem| !matches!(item, SelectItem::Wildcard(options) if *options != WildcardAdditionalOptions::default());
        let chains = (merges && select.projection.iter().all(is_plain))
            .then(|| from.iter_mut().map(|from| self.chain(from)).collect::<Option<Vec<_>>>());
        let Some((merged, all)) = chains.flatten().map(|chains| chains.into_iter().unzip::<_, _, Vec<_>, Vec<_>>())
        else {
            return if is_wrong {
                Err(Error::invalid("not supported: this RIGHT or FULL join by USING or NATURAL; write it with ON"))
            } else {
                Ok(Merged::new())
            };
        };
        let (merged, all) = (merged.concat(), all.concat());
        let items = std::mem::take(&mut select.projection).into_iter().flat_map(|mut own| match &own {
            SelectItem::Wildcard(_) => all.clone(),
            SelectItem::UnnamedExpr(Expr::Identifier(name))
                if let Some((_, value)) = merged.iter().find(|(known, _)| known.value == name.value) =>
            {
                vec![item(name, value)]
            }
            _ => {
                substitute(&mut own, &merged);
                vec![own]
            }
        });
        let items = items.collect();
        select.from.clear();
        substitute(select, &merged);
        (select.from, select.projection) = (from, items);
        Ok(merged)
    }
}

/// The one side on the left that has this column.
fn owner<'s, 'a>(sides: &'s mut [Side<'a>], column: &Ident) -> Option<&'s mut Side<'a>> {
    let has = |side: &Side| side.plan.map(|plan| plan.schema().has_column_with_unqualified_name(&column.value));
    let wanted = if sides.iter().any(|side| has(side) == Some(true)) { Some(true) } else { None };
    let mut candidates = sides.iter_mut().filter(|side| has(side) == wanted);
    candidates.next().filter(|_| candidates.next().is_none())
}

fn item(name: &Ident, value: &Expr) -> SelectItem {
    match value {
        Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(value.clone()),
        _ => SelectItem::ExprWithAlias { expr: value.clone(), alias: name.clone() },
    }
}

fn either(left: Expr, right: Expr) -> Expr {
    super::rewrite::call("coalesce", [left, right])
}

/// Replaces the merged columns' bare names, except in subqueries, which have names of their own.
fn substitute(node: &mut impl VisitMut, merged: &Merged) {
    own_expressions(node, &mut |expr| {
        if let Expr::Identifier(name) = &expr
            && let Some((_, value)) = merged.iter().find(|(known, _)| known.value == name.value)
        {
            *expr = value.clone();
        }
    });
}

impl Walker for Speller<'_> {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        if let SetExpr::Select(select) = &mut *query.body {
            let mut merged = self.select(select)?;
            // In ORDER BY a name is first that of an output column.
            let is_alias = |name: &Ident| {
                select
                    .projection
                    .iter()
                    .any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name.value))
            };
            merged.retain(|(name, _)| !is_alias(name));
            substitute(&mut query.order_by, &merged);
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        self.select(select).map(drop)
    }
}
