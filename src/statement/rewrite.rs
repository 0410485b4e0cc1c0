//! The last changes to a query's syntax tree, once its tables are known.

use std::collections::HashSet;

use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use sqlparser::ast::{
    BinaryOperator, DataType, ExactNumberInfo, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, Value,
};

use super::casts::{self, cast};
use super::names::{Headings, Spellings, internal_names};
use super::notation::take;
use super::parser::template;
use super::walk::{Walker, own_expressions, walk};
use super::{Parameters, clauses, ignored, members, notation, series, shorthands, values, windows};
use crate::Result;

/// Names every output column, and numbers the parameters. Returns their names and values in that order.
pub(super) fn finish(
    query: &mut Query,
    spellings: &Spellings,
    headings: &mut Headings,
    parameters: &Parameters,
    is_inserted: bool,
) -> Result<(Vec<String>, Vec<ScalarValue>)> {
    let mut rewriter = Rewriter {
        spellings,
        headings,
        parameters,
        is_inserted,
        values: Vec::new(),
        placeholders: Vec::new(),
        titles: Vec::new(),
    };
    super::copies::check(query)?;
    walk(query, &mut rewriter)?;
    super::depth::check(query).map(|()| (rewriter.placeholders, rewriter.values))
}

struct Rewriter<'a> {
    spellings: &'a Spellings,
    headings: &'a mut Headings,
    parameters: &'a Parameters,
    /// Whether the query is a VALUES list whose every value takes the type of a column.
    is_inserted: bool,
    values: Vec<ScalarValue>,
    placeholders: Vec<String>,
    /// For each open SELECT, the heading of each item that needs a name.
    titles: Vec<Vec<Option<String>>>,
}

impl Rewriter<'_> {
    fn note_columns(&mut self, alias: &TableAlias) {
        for column in &alias.columns {
            self.headings.add_alias(&column.name.value, self.spellings.name(&column.name).text);
        }
    }

    fn title(&self, item: &SelectItem) -> Option<String> {
        match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(self.spellings.name(alias).text),
            SelectItem::UnnamedExpr(expr) if column_name(expr).is_none() => {
                Some(cast_name(expr).map_or_else(|| without_subqueries(expr), |name| self.spellings.name(name).text))
            }
            _ => None,
        }
    }
}

/// An expression as a heading. The tables in its subqueries have lost their names by now.
fn without_subqueries(expr: &Expr) -> String {
    let mut expr = expr.clone();
    own_expressions(&mut expr, &mut |part| {
        if let Expr::Subquery(rows) | Expr::Exists { subquery: rows, .. } | Expr::InSubquery { subquery: rows, .. } =
            part
        {
            *rows = template("SELECT \"…\"");
        }
    });
    expr.to_string().replace("SELECT \"…\"", "SELECT …")
}

pub(super) fn column_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

/// A cast of a column has that column's name.
pub(super) fn cast_name(mut inner: &Expr) -> Option<&Ident> {
    while let Expr::Cast { expr, .. } | Expr::Collate { expr, .. } | Expr::Nested(expr) = inner {
        inner = expr;
    }
    column_name(inner)
}

pub(super) fn is_named(call: &Function, name: &str) -> bool {
    matches!(&call.name.0[..], [only] if only.as_ident().is_some_and(|own| own.value == name))
}

/// The arguments of a call that returns the first of them that is not NULL.
fn coalesced(call: &mut Function) -> Option<&mut Vec<FunctionArg>> {
    let (takes_any, takes_two) = (is_named(call, "coalesce"), is_named(call, "nvl") || is_named(call, "ifnull"));
    match &mut call.args {
        FunctionArguments::List(list) if takes_any || (takes_two && list.args.len() == 2) => {
            Some(&mut list.args).filter(|arguments| !arguments.is_empty())
        }
        _ => None,
    }
}

/// Makes one `coalesce` of a chain of them.
fn flatten(call: &mut Function) {
    let Some(arguments) = coalesced(call) else { return };
    let flat = |mut argument: FunctionArg| {
        let inner = if let FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(inner))) = &mut argument {
            coalesced(inner)
        } else {
            None
        };
        inner.map(std::mem::take).unwrap_or_else(|| vec![argument])
    };
    *arguments = std::mem::take(arguments).into_iter().flat_map(flat).collect();
    call.name = Ident::new("coalesce").into();
}

pub(super) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: vec![Ident::with_quote('"', name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn is_arithmetic(operator: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(operator, Plus | Minus | Multiply | Divide | Modulo)
}

/// `'no. ' || n + 1` adds first. The parser binds `||` as tightly as `*`.
#[recursive::recursive]
fn within_concatenation(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    use BinaryOperator::StringConcat;
    let (left, op, right) = match (left, right) {
        (Expr::BinaryOp { left: first, op: StringConcat, right: last }, right) => {
            (*first, StringConcat, within_concatenation(*last, op, right))
        }
        (left, Expr::BinaryOp { left: first, op: StringConcat, right: last }) => {
            (within_concatenation(left, op, *first), StringConcat, *last)
        }
        (left, right) => (left, op, right),
    };
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

impl Walker for Rewriter<'_> {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        if let SetExpr::Select(select) = &*query.body {
            windows::write_out(&mut query.order_by, &select.named_window)?;
        }
        if let (SetExpr::Values(values), false) = (&mut *query.body, self.is_inserted) {
            values::spread_temporal_types(values);
        }
        values::select_subqueries(query);
        clauses::resolve_fetch(query)?;
        clauses::resolve_order(query);
        clauses::mark_with_tables(query)
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        ignored::in_select(select)?;
        clauses::resolve_positions(select)?;
        select.selection.iter_mut().for_each(members::as_exists);
        self.titles.push(select.projection.iter().map(|item| self.title(item)).collect());
        clauses::open_keys(select);
        series::spread(select);
        let known = std::mem::take(&mut select.named_window);
        windows::write_out(select, &known)
    }

    /// DataFusion needs the columns of a SELECT to have different names, which SQL does not.
    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        let titles = self.titles.pop().unwrap_or_default();
        let written =
            select.projection.iter().zip(&titles).filter(|(item, _)| matches!(item, SelectItem::ExprWithAlias { .. }));
        let mut aliases =
            internal_names(written.filter_map(|(_, title)| title.as_deref()).collect_vec().into_iter()).into_iter();
        let has_wildcard = select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        let plain = select
            .projection
            .iter()
            .filter_map(|item| if let SelectItem::UnnamedExpr(expr) = item { column_name(expr) } else { None });
        let mut taken: HashSet<String> = plain.map(|name| name.value.clone()).collect();
        let mut columns: Vec<Expr> = Vec::new();
        for (item, title) in select.projection.iter_mut().zip(titles) {
            let (expr, mut name, title) = match (&mut *item, title) {
                (SelectItem::ExprWithAlias { expr, .. }, Some(title)) => {
                    (expr, aliases.next().unwrap_or_default(), title)
                }
                (SelectItem::UnnamedExpr(expr), Some(title)) => {
                    (expr, title.to_lowercase() + if has_wildcard { ":1" } else { "" }, title)
                }
                (SelectItem::UnnamedExpr(expr), None) if let Some(name) = column_name(expr) => {
                    // Two columns of one name are different only if both say which table they are of.
                    let qualified = |expr: &Expr| matches!(expr, Expr::CompoundIdentifier(_));
                    let repeats = |earlier: &Expr| {
                        column_name(earlier) == Some(name)
                            && (earlier == expr || !qualified(earlier) || !qualified(expr))
                    };
                    if !has_wildcard && !columns.iter().any(repeats) {
                        columns.push(expr.clone());
                        continue;
                    }
                    let (name, title) = (name.value.clone(), self.spellings.name(name).text);
                    (expr, name, title)
                }
                _ => continue,
            };
            while !taken.insert(name.clone()) {
                name.push_str(":1");
            }
            self.headings.add_alias(&name, title);
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::with_quote('"', name) };
        }
        Ok(())
    }

    fn enter_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        series::as_table(factor);
        Ok(())
    }

    fn leave_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        ignored::in_table(factor)?;
        if let TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            self.note_columns(alias);
        }
        Ok(())
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        if let (SetExpr::Values(values), false) = (&mut *query.body, self.is_inserted) {
            values::spread_floats(values);
        }
        Ok(())
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        shorthands::write_out(expr);
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        members::refuse(expr)?;
        notation::mend(expr)?;
        casts::mend(expr)?;
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(parts) => parts,
            Expr::BinaryOp { left, op, right } if is_arithmetic(op) => {
                let [left, right] = [left, right].map(|side| take(side));
                *expr = within_concatenation(left, op.clone(), right);
                return Ok(());
            }
            Expr::Function(call) => {
                flatten(call);
                return ignored::in_call(call).map(|()| shorthands::give_sign(expr));
            }
            Expr::Value(value) => {
                match &mut value.value {
                    Value::Placeholder(name) => {
                        if !self.placeholders.contains(name) {
                            self.values.push(self.parameters.get(name)?);
                            self.placeholders.push(name.clone());
                        }
                        *name = format!("${}", self.placeholders.iter().take_while(|known| *known != name).count() + 1);
                    }
                    Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                        value.value = Value::SingleQuotedString(std::mem::take(digits));
                        cast(expr, DataType::DoublePrecision);
                    }
                    // DataFusion would make it unsigned. One less is the least bigint, after a minus.
                    Value::Number(digits, _) if digits.parse::<u64>().is_ok_and(|n| n > 1 << 63) => {
                        cast(expr, DataType::Decimal(ExactNumberInfo::Precision(20)));
                    }
                    _ => {}
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        if let Some((column, tables)) = parts.split_last_mut()
            && column.quote_style.is_some()
            && let Some(name) =
                self.headings.clash(tables.last().map(|table| table.value.as_str()), &self.spellings.name(column).text)
        {
            column.value = name;
        }
        Ok(())
    }
}
