//! The queries that can be sent to a source. Whoever builds one has decided that it may be sent;
//! the dialect only prints it.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::Table;

/// SQL with numbered holes, such as `lower({0})`. It is part of the program, never user's text,
/// and binds as tightly as a function call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Form(pub &'static str);

impl Form {
    pub const SAME: Self = Self("{0}");

    pub fn of(self, argument: Expr) -> Expr {
        if self == Self::SAME { argument } else { Expr::Form(self, vec![argument]) }
    }

    /// Appends the form to `sql`, calling `hole` to write each argument.
    pub(crate) fn write(self, sql: &mut String, mut hole: impl FnMut(&mut String, usize)) {
        let mut rest = self.0;
        while let Some((before, after)) = rest.split_once('{') {
            sql.push_str(before);
            rest = match after.as_bytes() {
                [digit @ b'0'..=b'9', b'}', ..] => {
                    hole(sql, usize::from(digit - b'0'));
                    &after[2..]
                }
                _ => {
                    sql.push('{');
                    after
                }
            };
        }
        sql.push_str(rest);
    }

    /// Fills the holes with SQL that is already printed.
    pub fn fill(self, arguments: &[&str]) -> String {
        let mut sql = String::new();
        self.write(&mut sql, |sql, n| sql.push_str(arguments[n]));
        sql
    }
}

/// Tells apart the relations of one query. It is printed as a short alias.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Alias(pub u32);

#[derive(Debug, Clone)]
pub struct Select {
    pub columns: Vec<Expr>,
    pub from: Relation,
    /// Conditions that all must hold, ahead of any grouping.
    pub filters: Vec<Expr>,
    pub group_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub limit: Option<u64>,
}

impl Select {
    /// Whether a filter is an `EXISTS` or a `NOT EXISTS`.
    pub fn has_subquery(&self) -> bool {
        let exists = |filter: &Expr| matches!(filter, Expr::Exists(_));
        self.filters.iter().any(|filter| exists(filter) || matches!(filter, Expr::Not(inner) if exists(inner)))
    }

    pub fn from(from: Relation) -> Self {
        Self { columns: Vec::new(), from, filters: Vec::new(), group_by: Vec::new(), order_by: Vec::new(), limit: None }
    }

    /// The number of rows of this query, counting no further than `bound`.
    pub fn count_up_to(mut self, bound: u64) -> Self {
        self.columns.clear();
        self.limit = Some(self.limit.map_or(bound, |limit| limit.min(bound)));
        let counted = Relation::Derived(Box::new(self), Alias(0));
        Self { columns: vec![Expr::Form(Form("COUNT(*)"), Vec::new())], ..Self::from(counted) }
    }
}

#[derive(Debug, Clone)]
pub enum Relation {
    Table(Arc<Table>, Alias),
    /// A subquery, whose columns are named by [`Expr::output`].
    Derived(Box<Select>, Alias),
    Join {
        kind: JoinKind,
        left: Box<Relation>,
        right: Box<Relation>,
        on: Vec<Expr>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
}

#[derive(Debug, Clone)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    /// Absent when the key is never NULL.
    pub nulls_first: Option<bool>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Column(Alias, String),
    /// The only element of an array.
    Constant(ArrayRef),
    Binary(Box<Expr>, Operator, Box<Expr>),
    /// True when all are, so also when there are none.
    All(Vec<Expr>),
    /// True when any is, so false when there are none.
    Any(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Set),
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Exists(Subquery),
    Form(Form, Vec<Expr>),
    /// SQL that the source itself printed, on the columns of the only table.
    Printed(String),
}

impl Expr {
    /// A column of a [`Relation::Derived`].
    pub fn output(alias: Alias, position: usize) -> Self {
        Self::Column(alias, format!("c{position}"))
    }

    pub fn binary(self, operator: Operator, right: Self) -> Self {
        Self::Binary(Box::new(self), operator, Box::new(right))
    }

    pub fn is_null(self) -> Self {
        Self::IsNull(Box::new(self))
    }
}

impl std::ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

/// A query inside an expression. It equals only itself and its clones.
#[derive(Debug, Clone)]
pub struct Subquery(pub Arc<Select>);

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The right side of IN. It holds no NULL and is never empty.
#[derive(Debug, Clone, PartialEq)]
pub enum Set {
    /// Constants, each in a form.
    List(ArrayRef, Form),
    /// One array constant, for a dialect that stages keys that way.
    Array(ArrayRef),
    /// A key table that [`Link::stage`](crate::Link::stage) made.
    Staged(String),
    /// Keys that are not known yet, in a query that is only shown.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
}
