//! `INSERT`, `UPDATE` and `DELETE`, each as a query for its rows.

use sqlparser::ast::{self, Expr, Ident, SelectItem, SetExpr, TableFactor, TableWithJoins};

use super::parser::{Parsed, Parser, template, unsupported};
use super::{Path, QueryText, Statement};
use crate::store::provider::ROW_ID;

impl Parser<'_> {
    pub(super) fn insert(&self, insert: ast::Insert) -> Parsed<Statement> {
        let is_plain = insert.on.is_none()
            && insert.returning.is_none()
            && insert.output.is_none()
            && insert.or.is_none()
            && insert.partitioned.is_none()
            && !(insert.overwrite || insert.replace_into || insert.ignore);
        let (ast::TableObject::TableName(name), Some(query), true) = (&insert.table, insert.source, is_plain) else {
            return unsupported("an INSERT other than INSERT INTO table [(columns)] and a query or VALUES");
        };
        let columns = insert.columns.iter().flat_map(|name| self.spellings.path(name)).collect();
        Ok(Statement::Insert { path: self.spellings.path(name), columns, query: self.text_of(query) })
    }

    /// `SELECT items FROM target WITH ORDINALITY, others WHERE condition`, where `items` is given the target's alias.
    fn rows_of(
        &self,
        mut target: TableWithJoins,
        others: Vec<TableWithJoins>,
        condition: Option<Expr>,
        items: impl FnOnce(Ident) -> Vec<SelectItem>,
    ) -> Parsed<(Path, QueryText)> {
        let (TableFactor::Table { name, alias, args: None, with_ordinality, .. }, []) =
            (&mut target.relation, &target.joins[..])
        else {
            return unsupported("changing anything but one table; name others in FROM or USING");
        };
        *with_ordinality = true;
        let own = alias.as_ref().map(|alias| &alias.name).or(name.0.last().and_then(|part| part.as_ident()));
        let (path, items) = (self.spellings.path(name), items(own.cloned().unwrap_or(Ident::new(""))));
        let mut query = template("SELECT 1");
        if let SetExpr::Select(select) = &mut *query.body {
            (select.projection, select.selection) = (items, condition);
            select.from = std::iter::once(target).chain(others).collect();
        }
        Ok((path, self.text_of(query)))
    }

    pub(super) fn update(&self, update: ast::Update) -> Parsed<Statement> {
        if update.returning.is_some() || update.output.is_some() || update.or.is_some() || update.limit.is_some() {
            return unsupported("RETURNING, OR and LIMIT on an UPDATE");
        }
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for ast::Assignment { target, value } in update.assignments {
            let (names, given) = match (target, value) {
                (ast::AssignmentTarget::ColumnName(name), value) => (vec![name], vec![value]),
                (ast::AssignmentTarget::Tuple(names), Expr::Tuple(given)) if names.len() == given.len() => {
                    (names, given)
                }
                _ => return unsupported("setting a list of columns to anything but a list of as many values"),
            };
            columns.extend(names.iter().filter_map(|name| self.spellings.path(name).pop()));
            values.extend(given);
        }
        let others = match update.from {
            Some(ast::UpdateTableFromKind::BeforeSet(tables) | ast::UpdateTableFromKind::AfterSet(tables)) => tables,
            None => Vec::new(),
        };
        let items = |alias: Ident| {
            let all = ast::SelectItemQualifiedWildcardKind::ObjectName(vec![alias].into());
            let value =
                |(n, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', format!("\0new {n}")) };
            let all = SelectItem::QualifiedWildcard(all, ast::WildcardAdditionalOptions::default());
            std::iter::once(all).chain(values.into_iter().enumerate().map(value)).collect()
        };
        let (path, query) = self.rows_of(update.table, others, update.selection, items)?;
        Ok(Statement::Update { path, columns, query })
    }

    pub(super) fn delete(&self, delete: ast::Delete) -> Parsed<Statement> {
        let (ast::FromTable::WithFromKeyword(mut from) | ast::FromTable::WithoutKeyword(mut from)) = delete.from;
        let is_plain =
            delete.returning.is_none() && delete.output.is_none() && delete.limit.is_none() && delete.tables.is_empty();
        let (Some(target), [], true) = (from.pop(), &from[..], is_plain) else {
            return unsupported("a DELETE other than DELETE FROM table [USING tables] [WHERE condition]");
        };
        let takes_all = delete.using.is_none() && delete.selection.is_none();
        let items = |alias| vec![SelectItem::UnnamedExpr(Expr::CompoundIdentifier(vec![alias, Ident::new(ROW_ID)]))];
        let (path, query) = self.rows_of(target, delete.using.unwrap_or_default(), delete.selection, items)?;
        Ok(Statement::Delete { path, query: (!takes_all).then_some(query) })
    }
}
