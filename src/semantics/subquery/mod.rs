//! Subqueries. DataFusion makes joins of those in a few [plain](scope::is_plain) shapes, given the help of
//! [`member`] and [`naming`]. It refuses the others or answers them wrongly, so [`flatten`] makes their joins.

mod domain;
mod flatten;
mod member;
mod naming;
mod scope;

pub(super) use flatten::FlattenSubqueries;
pub(super) use member::ThreeValuedIn;
pub(super) use naming::NameCorrelatedColumns;
pub(super) use scope::outer_columns;
