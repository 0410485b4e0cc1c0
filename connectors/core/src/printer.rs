//! Prints a query tree in any dialect.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef};

use crate::dialect::{Dialect, Limit};
use crate::query::{Alias, Expr, Form, JoinKind, Operator, Relation, Select, Set, SortKey};
use crate::{TableEntry, literal};

impl Dialect {
    pub fn print(&self, select: &Select) -> String {
        let mut sql = String::new();
        Printer { dialect: self, qualified: !is_simple(select) }.select(&mut sql, select, false);
        sql
    }

    pub fn quote(&self, name: &str) -> String {
        let (open, close) = self.quotes;
        format!("{open}{}{close}", name.replace(close, &format!("{close}{close}")))
    }

    pub fn table_name(&self, entry: &TableEntry) -> String {
        match &entry.schema {
            Some(schema) => format!("{}.{}", self.quote(schema), self.quote(&entry.name)),
            None => self.quote(&entry.name),
        }
    }
}

/// Whether the query's columns need no alias. In ORDER BY they do: there a bare name would mean
/// the output column of that name, in whatever form it is read.
fn is_simple(select: &Select) -> bool {
    matches!(select.from, Relation::Table(..)) && select.order_by.is_empty() && !select.has_subquery()
}

struct Printer<'a> {
    dialect: &'a Dialect,
    qualified: bool,
}

fn separated<T>(sql: &mut String, items: impl IntoIterator<Item = T>, by: &str, mut write: impl FnMut(&mut String, T)) {
    for (n, item) in items.into_iter().enumerate() {
        if n > 0 {
            sql.push_str(by);
        }
        write(sql, item);
    }
}

impl Printer<'_> {
    fn select(&self, sql: &mut String, select: &Select, name_columns: bool) {
        sql.push_str("SELECT ");
        if let (Some(rows), Limit::Top) = (select.limit, self.dialect.limit) {
            let _ = write!(sql, "TOP ({rows}) ");
        }
        separated(sql, select.columns.iter().enumerate(), ", ", |sql, (n, column)| {
            self.expr(sql, column);
            if name_columns {
                let _ = write!(sql, " AS {}", self.dialect.quote(&format!("c{n}")));
            }
        });
        if select.columns.is_empty() {
            sql.push_str(if name_columns { "1 AS c0" } else { "1" });
        }
        sql.push_str(" FROM ");
        self.relation(sql, &select.from);
        if !select.filters.is_empty() {
            sql.push_str(" WHERE ");
            self.conjunction(sql, &select.filters);
        }
        if !select.group_by.is_empty() {
            sql.push_str(" GROUP BY ");
            separated(sql, &select.group_by, ", ", |sql, key| self.expr(sql, key));
        }
        if !select.order_by.is_empty() {
            sql.push_str(" ORDER BY ");
            separated(sql, &select.order_by, ", ", |sql, key| self.sort_key(sql, key));
        }
        let _ = match (select.limit, self.dialect.limit) {
            (Some(rows), Limit::Clause) => write!(sql, " LIMIT {rows}"),
            (Some(rows), Limit::FetchFirst) => write!(sql, " FETCH FIRST {rows} ROWS ONLY"),
            _ => Ok(()),
        };
    }

    fn sort_key(&self, sql: &mut String, key: &SortKey) {
        if let (Some(first), false) = (key.nulls_first, self.dialect.nulls_clause) {
            sql.push_str("CASE WHEN ");
            self.operand(sql, &key.expr);
            sql.push_str(if first { " IS NULL THEN 0 ELSE 1 END, " } else { " IS NULL THEN 1 ELSE 0 END, " });
        }
        self.expr(sql, &key.expr);
        if key.descending {
            sql.push_str(" DESC");
        }
        if let (Some(first), true) = (key.nulls_first, self.dialect.nulls_clause) {
            sql.push_str(if first { " NULLS FIRST" } else { " NULLS LAST" });
        }
    }

    fn relation(&self, sql: &mut String, relation: &Relation) {
        match relation {
            Relation::Table(table, Alias(alias)) => {
                sql.push_str(&self.dialect.table_name(&table.entry));
                if self.qualified {
                    let _ = write!(sql, " t{alias}");
                }
            }
            Relation::Derived(select, Alias(alias)) => {
                sql.push('(');
                self.select(sql, select, true);
                let _ = write!(sql, ") t{alias}");
            }
            Relation::Join { kind, left, right, on } => {
                self.relation(sql, left);
                sql.push_str(match kind {
                    JoinKind::Inner => " JOIN ",
                    JoinKind::Left => " LEFT JOIN ",
                });
                let nested = matches!(**right, Relation::Join { .. });
                Form(if nested { "({0})" } else { "{0}" }).write(sql, |sql, _| self.relation(sql, right));
                sql.push_str(" ON ");
                self.conjunction(sql, on);
            }
        }
    }

    fn conjunction(&self, sql: &mut String, conditions: &[Expr]) {
        if conditions.is_empty() {
            sql.push_str("1 = 1");
        }
        separated(sql, conditions, " AND ", |sql, condition| match condition {
            Expr::Any(_) => self.operand(sql, condition),
            _ => self.expr(sql, condition),
        });
    }

    /// Prints an expression so that no neighbouring operator can split it.
    fn operand(&self, sql: &mut String, expr: &Expr) {
        let whole = matches!(expr, Expr::Column(..) | Expr::Constant(_) | Expr::Form(..) | Expr::Case { .. });
        Form(if whole { "{0}" } else { "({0})" }).write(sql, |sql, _| self.expr(sql, expr));
    }

    fn expr(&self, sql: &mut String, expr: &Expr) {
        match expr {
            Expr::Column(Alias(alias), name) => {
                if self.qualified {
                    let _ = write!(sql, "t{alias}.");
                }
                sql.push_str(&self.dialect.quote(name));
            }
            Expr::Constant(value) => literal::write(sql, self.dialect, value, 0),
            Expr::Binary(left, operator, right) => {
                self.operand(sql, left);
                sql.push_str(symbol(*operator));
                self.operand(sql, right);
            }
            Expr::All(conditions) => self.conjunction(sql, conditions),
            Expr::Any(conditions) if conditions.is_empty() => sql.push_str("1 = 0"),
            Expr::Any(conditions) => separated(sql, conditions, " OR ", |sql, c| self.expr(sql, c)),
            Expr::Not(inner) => Form("NOT ({0})").write(sql, |sql, _| self.expr(sql, inner)),
            Expr::IsNull(inner) => Form("{0} IS NULL").write(sql, |sql, _| self.operand(sql, inner)),
            Expr::In(needle, set) => self.membership(sql, needle, set),
            Expr::Case { branches, otherwise } => {
                sql.push_str("CASE");
                for (when, then) in branches {
                    Form(" WHEN {0} THEN {1}").write(sql, |sql, n| self.expr(sql, [when, then][n]));
                }
                if let Some(otherwise) = otherwise {
                    sql.push_str(" ELSE ");
                    self.expr(sql, otherwise);
                }
                sql.push_str(" END");
            }
            Expr::Exists(query) => Form("EXISTS ({0})").write(sql, |sql, _| self.select(sql, &query.0, false)),
            Expr::Printed(text) => sql.extend(["(", text, ")"]),
            Expr::Form(form, arguments) => form.write(sql, |sql, n| self.operand(sql, &arguments[n])),
        }
    }

    fn membership(&self, sql: &mut String, needle: &Expr, set: &Set) {
        match set {
            Set::List(values, form) => {
                let most = self.dialect.max_in_list;
                let starts = (0..values.len()).step_by(most);
                Form(if starts.len() > 1 { "({0})" } else { "{0}" }).write(sql, |sql, _| {
                    separated(sql, starts.clone(), " OR ", |sql, start| {
                        self.list(sql, needle, &values.slice(start, most.min(values.len() - start)), *form);
                    });
                });
            }
            Set::Array(values) => {
                self.operand(sql, needle);
                Form(" = ANY ({0})").write(sql, |sql, _| literal::write_array(sql, self.dialect, values));
            }
            Set::Unknown => Form("{0} IN (…keys…)").write(sql, |sql, _| self.operand(sql, needle)),
            Set::Staged(table) => {
                self.operand(sql, needle);
                let _ = write!(sql, " IN (SELECT {} FROM {table})", self.dialect.quote("c0"));
            }
        }
    }

    fn list(&self, sql: &mut String, needle: &Expr, values: &ArrayRef, form: Form) {
        self.operand(sql, needle);
        sql.push_str(" IN (");
        separated(sql, 0..values.len(), ", ", |sql, row| {
            form.write(sql, |sql, _| literal::write(sql, self.dialect, values, row));
        });
        sql.push(')');
    }
}

fn symbol(operator: Operator) -> &'static str {
    match operator {
        Operator::Equal => " = ",
        Operator::NotEqual => " <> ",
        Operator::Less => " < ",
        Operator::LessOrEqual => " <= ",
        Operator::Greater => " > ",
        Operator::GreaterOrEqual => " >= ",
        Operator::Add => " + ",
        Operator::Subtract => " - ",
        Operator::Multiply => " * ",
    }
}
