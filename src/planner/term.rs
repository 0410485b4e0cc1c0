//! A value at a source.

use std::sync::Arc;

use arrow::datatypes::DataType;
use farjoin_connector::query::{Alias, Expr, Form};
use farjoin_connector::{Column, Compares, Dialect, Table};

/// Text up to this many characters is never stored out of line, so a range of pages bounds its size.
const SHORT_TEXT: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct Term {
    pub value: Expr,
    pub read: Form,
    pub compares: Compares,
    pub data_type: DataType,
    pub nullable: bool,
    /// The table and column that it is, if it is just that.
    pub origin: Option<(Arc<Table>, usize)>,
    pub role: Role,
}

#[derive(Debug, Clone)]
pub(crate) enum Role {
    /// A value of each row.
    Row,
    /// A value of each group, with the term that it was before the grouping.
    GroupKey(Box<Term>),
    Aggregate,
}

impl Term {
    pub fn column(column: &Column, alias: Alias, data_type: &DataType, origin: Option<(Arc<Table>, usize)>) -> Self {
        let (value, compares) = (Expr::Column(alias, column.name.clone()), column.compares.clone());
        Self {
            value,
            read: column.read,
            compares,
            data_type: data_type.clone(),
            nullable: column.nullable,
            origin,
            role: Role::Row,
        }
    }

    /// A value that the source computes from exact ones.
    pub fn computed(value: Expr, data_type: DataType, dialect: &Dialect) -> Self {
        let compares = if data_type == DataType::Utf8 {
            Compares::new(dialect.functions.bytewise, None)
        } else {
            Compares::IDENTICALLY
        };
        Self { value, read: Form::SAME, compares, data_type, nullable: true, origin: None, role: Role::Row }
    }

    pub fn read(&self) -> Expr {
        self.read.of(self.value.clone())
    }

    pub fn exact(&self) -> Option<Expr> {
        self.compares.exact.map(|form| form.of(self.value.clone()))
    }

    /// The form in which it groups and sorts as it does here. A float has none: which of 0 and -0 stands for both may differ.
    pub fn orderable(&self) -> Option<Expr> {
        self.exact().filter(|_| !self.data_type.is_floating())
    }

    pub fn is_null(&self) -> Expr {
        let is_raw = self.compares.lookup.is_some_and(|lookup| lookup.precision == farjoin_connector::Precision::Exact);
        // A column that is read as it is may still have values that are read as NULL, as a zero date is.
        let is_raw = is_raw || (self.data_type == DataType::Utf8 && self.read == Form::SAME);
        if is_raw { self.value.clone() } else { self.exact().unwrap_or(self.read()) }.is_null()
    }

    pub fn catalog_column(&self) -> Option<&Column> {
        self.origin.as_ref().map(|(table, position)| &table.columns[*position])
    }

    /// Whether every value is small.
    pub fn is_short(&self) -> bool {
        self.data_type != DataType::Utf8
            || self.catalog_column().and_then(|column| column.length).is_some_and(|length| length <= SHORT_TEXT)
    }

    /// The term that a WHERE clause beside this one's GROUP BY can test.
    pub fn before_grouping(&self) -> Option<&Self> {
        match &self.role {
            Role::Row => Some(self),
            Role::GroupKey(term) => Some(term),
            Role::Aggregate => None,
        }
    }
}
