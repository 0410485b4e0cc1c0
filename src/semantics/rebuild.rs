//! Pieces for rules that put a node's columns back as its parent knew them.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

pub(super) fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

/// The values under the names of the schema's columns.
pub(super) fn keeping_names(values: Vec<Expr>, schema: &DFSchema) -> impl Iterator<Item = Expr> {
    values.into_iter().zip(schema.columns()).map(|(value, name)| match value.try_as_col() {
        Some(own) if *own == name => value,
        _ => value.alias_qualified(name.relation, name.name),
    })
}

pub(super) fn project(rows: LogicalPlan, columns: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(columns.into_iter().collect(), Arc::new(rows)).map(LogicalPlan::Projection)
}

/// Changes an expression that makes a column, which keeps its name.
pub(super) fn under_alias(mut column: Expr, change: impl FnOnce(&mut Expr)) -> Result<Expr> {
    let name = column.name_for_alias()?;
    change(&mut column);
    column.alias_if_changed(name)
}
