//! Refuses tests that would swell as they are written out. `(a, b) IN (…)` repeats its row for each member, and
//! one such test in the row of another multiplies.

use sqlparser::ast::{Expr, Query};

use super::limits::too_large;
use super::shorthands::patterns;
use super::walk::{Walker, walk};
use crate::Result;

/// A query may grow to this many times its size, and by this many operations more.
const MAX_GROWTH: usize = 8;
const MAX_REPEATED: usize = 10_000;

pub(super) fn check(query: &mut Query) -> Result<()> {
    let mut sizes = Sizes { open: vec![Operands::default()], written: 0 };
    walk(query, &mut sizes)?;
    if sizes.open[0].all > sizes.written * MAX_GROWTH + MAX_REPEATED {
        return Err(too_large("operations that its tests of rows and lists repeat", MAX_REPEATED));
    }
    Ok(())
}

/// The sizes of an expression's operands, once they are written out.
#[derive(Default)]
struct Operands {
    first: Option<usize>,
    all: usize,
}

struct Sizes {
    open: Vec<Operands>,
    written: usize,
}

impl Walker for Sizes {
    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        self.open.push(Operands::default());
        self.written += 1;
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let Operands { first, all } = self.open.pop().unwrap_or_default();
        let (first, is_row) = (first.unwrap_or_default(), |operand: &Expr| matches!(operand, Expr::Tuple(_)));
        let repeated = match &*expr {
            Expr::InList { expr: row, list, .. } if is_row(row) => first.saturating_mul(list.len()),
            Expr::BinaryOp { left, .. } if is_row(left) => all,
            Expr::AnyOp { right, .. } if !matches!(**right, Expr::Subquery(_)) => all.saturating_mul(2),
            other => patterns(other).map_or(0, |(patterns, _)| first.saturating_mul(patterns.len())),
        };
        if let Some(outer) = self.open.last_mut() {
            let size = all.saturating_add(repeated).saturating_add(1);
            (outer.first, outer.all) = (outer.first.or(Some(size)), outer.all.saturating_add(size));
        }
        Ok(())
    }
}
