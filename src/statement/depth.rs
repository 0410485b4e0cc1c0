//! Refuses tests that are nested deep in the operands of other tests.
//!
//! DataFusion writes out the operand of `BETWEEN` or `coalesce` twice, and looks twice at that of others, so
//! its time doubles with each such level.

use sqlparser::ast::{BinaryOperator, Expr, Query};

use super::limits::too_large;
use super::walk::{Walker, walk};
use crate::Result;

const MAX_TESTS: usize = 10;

pub(super) fn check(query: &mut Query) -> Result<()> {
    walk(query, &mut Depth::default())
}

#[derive(Default)]
struct Depth {
    tests: usize,
    /// Those of the enclosing queries.
    outer: Vec<usize>,
}

fn is_test(expr: &Expr) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
    fn is_choice(expr: &Expr) -> bool {
        if let Expr::Nested(inner) = expr { is_choice(inner) } else { matches!(expr, Expr::Case { .. }) }
    }
    match expr {
        Expr::BinaryOp { op, .. } => matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship),
        Expr::Case { conditions, .. } => conditions.iter().any(|when| is_choice(&when.condition)),
        Expr::Function(call) => ["coalesce", "nvl2"].iter().any(|name| super::rewrite::is_named(call, name)),
        other => matches!(
            other,
            Expr::Between { .. }
                | Expr::InList { .. }
                | Expr::Like { .. }
                | Expr::IsNull(_)
                | Expr::IsNotNull(_)
                | Expr::IsTrue(_)
                | Expr::IsNotTrue(_)
                | Expr::IsFalse(_)
                | Expr::IsNotFalse(_)
                | Expr::IsDistinctFrom(..)
                | Expr::IsNotDistinctFrom(..)
        ),
    }
}

impl Walker for Depth {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        self.outer.push(std::mem::take(&mut self.tests));
        Ok(())
    }

    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        self.tests = self.outer.pop().unwrap_or_default();
        Ok(())
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.tests += usize::from(is_test(expr));
        (self.tests <= MAX_TESTS)
            .then_some(())
            .ok_or_else(|| too_large("tests inside the operands of tests", MAX_TESTS))
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.tests -= usize::from(is_test(expr));
        Ok(())
    }
}
