//! Names of tables before a `*` or a column, written so that DataFusion finds them.

use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use sqlparser::ast::{
    Expr, Ident, ObjectNamePart, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor,
    TableWithJoins,
};

use super::references::number_of;
use super::walk::{Walker, walk};
use crate::Result;

type Tables<'a> = &'a [(LogicalPlan, TableReference)];

/// What the items of a FROM clause go by.
fn names(select: &Select, tables: Tables) -> Vec<TableReference> {
    fn chain(from: &TableWithJoins) -> impl Iterator<Item = &TableFactor> {
        from.joins.iter().map(|join| &join.relation).chain([&from.relation])
    }
    let (mut factors, mut names) = (select.from.iter().flat_map(chain).collect_vec(), Vec::new());
    while let Some(factor) = factors.pop() {
        match factor {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. } => {
                names.push(TableReference::bare(&*alias.name.value))
            }
            TableFactor::Table { name, .. } => names.extend(match number_of(name) {
                Some(number) => tables.get(number).map(|(_, name)| name.clone()),
                None => name.0.last().and_then(ObjectNamePart::as_ident).map(|name| TableReference::bare(&*name.value)),
            }),
            TableFactor::NestedJoin { table_with_joins: nested, .. } => factors.extend(chain(nested)),
            _ => {}
        }
    }
    names
}

fn parts(name: &TableReference) -> impl Iterator<Item = Ident> {
    name.to_vec().into_iter().map(|part| Ident::with_quote('"', part))
}

/// Writes `orders.*` as `shop.orders.*`. DataFusion finds a column by the last part of its table's name, but not all columns.
pub(super) fn of_wildcards(query: &mut Query, tables: Tables) -> Result<()> {
    struct Wildcards<'a>(Tables<'a>);
    impl Walker for Wildcards<'_> {
        fn enter_select(&mut self, select: &mut Select) -> Result<()> {
            let names = names(select, self.0);
            for item in &mut select.projection {
                if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(written), _) = item
                    && let [ObjectNamePart::Identifier(table)] = &written.0[..]
                    && let Ok(name) = names.iter().filter(|name| name.table() == table.value).exactly_one()
                {
                    *written = parts(name).collect_vec().into();
                }
            }
            Ok(())
        }
    }
    walk(query, &mut Wildcards(tables))
}

/// In a subquery whose table has a column `customer`, DataFusion takes `customer.id` for a field of that, and not for
/// the outer table's column. A further, empty qualifier is no column's name, and is passed over in matching a table's.
pub(super) fn of_outer_columns(query: &mut Query, tables: Tables) -> Result<()> {
    walk(query, &mut OuterColumns { tables, scopes: Vec::new() })
}

struct OuterColumns<'a> {
    tables: Tables<'a>,
    /// For each open SELECT its names, and none for each open query.
    scopes: Vec<Option<Vec<TableReference>>>,
}

impl Walker for OuterColumns<'_> {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        self.scopes.push(None);
        Ok(())
    }

    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        self.scopes.pop();
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        self.scopes.push(Some(names(select, self.tables)));
        Ok(())
    }

    fn leave_select(&mut self, _: &mut Select) -> Result<()> {
        self.scopes.pop();
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let (Expr::CompoundIdentifier(written), [outer @ .., Some(own)]) = (expr, &self.scopes[..])
            && let [table, column] = &written[..]
            && own.iter().all(|name| name.table() != table.value)
            && let Some(name) = outer.iter().rev().flatten().flatten().find(|name| name.table() == table.value)
        {
            *written = [Ident::with_quote('"', "")].into_iter().chain(parts(name)).chain([column.clone()]).collect();
        }
        Ok(())
    }
}
