//! `(a, b) IN (SELECT …)`, which DataFusion takes for one column only.

use sqlparser::ast::{BinaryOperator, Expr, Ident, Query, SetExpr, TableAliasColumnDef, TableFactor};

use super::notation::binary;
use super::parser::template;
use crate::{Error, Reason, Result};

/// Writes the test with EXISTS wherever NULL is as good as false in this condition.
#[recursive::recursive]
pub(super) fn as_exists(condition: &mut Expr) {
    match condition {
        Expr::Nested(inner) => as_exists(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            as_exists(left);
            as_exists(right);
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
            if let (Expr::Tuple(parts), Expr::Subquery(subquery)) = (&**left, &mut **right) {
                *condition = Expr::Exists { subquery: matching(parts.clone(), subquery), negated: false };
            }
        }
        Expr::InSubquery { expr, subquery, negated: false } if let Expr::Tuple(parts) = &**expr => {
            *condition = Expr::Exists { subquery: matching(parts.clone(), subquery), negated: false };
        }
        _ => {}
    }
}

/// The rows whose columns equal these parts. Their names hide none that a part could read.
fn matching(parts: Vec<Expr>, rows: &mut Box<Query>) -> Box<Query> {
    let mut query = template("SELECT 1 FROM (SELECT 1) AS listed");
    if let SetExpr::Select(select) = &mut *query.body
        && let TableFactor::Derived { subquery, alias: Some(alias), .. } = &mut select.from[0].relation
    {
        let names: Vec<_> = (0..parts.len()).map(|n| Ident::with_quote('"', format!("\0part {n}"))).collect();
        std::mem::swap(subquery, rows);
        alias.name = Ident::with_quote('"', "\0listed");
        alias.columns = names.iter().map(|name| TableAliasColumnDef { name: name.clone(), data_type: None }).collect();
        let listed = Expr::Tuple(names.into_iter().map(Expr::Identifier).collect());
        select.selection = Some(binary(listed, BinaryOperator::Eq, Expr::Tuple(parts)));
    }
    query
}

/// For the tests that are left.
pub(super) fn refuse(test: &Expr) -> Result<()> {
    let advice = "not supported: (a, b) IN, ANY or ALL (SELECT …), unless it is a plain IN in WHERE; write it with EXISTS or NOT EXISTS";
    match test {
        Expr::InSubquery { expr, .. } | Expr::AnyOp { left: expr, .. } | Expr::AllOp { left: expr, .. }
            if matches!(**expr, Expr::Tuple(_)) =>
        {
            Err(Error::of(Reason::Unsupported, advice))
        }
        _ => Ok(()),
    }
}
