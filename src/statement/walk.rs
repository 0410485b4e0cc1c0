//! Walks a syntax tree.
//!
//! sqlparser's walk is generic, and is over a megabyte of code for each type of visitor. All of ours share one.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, Select, TableFactor, VisitMut, VisitorMut};

use crate::{Error, Result};

/// What is done on the way down to a node's children, and on the way back.
pub(crate) trait Walker {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }

    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }

    fn enter_select(&mut self, _: &mut Select) -> Result<()> {
        Ok(())
    }

    fn leave_select(&mut self, _: &mut Select) -> Result<()> {
        Ok(())
    }

    fn enter_table(&mut self, _: &mut TableFactor) -> Result<()> {
        Ok(())
    }

    fn leave_table(&mut self, _: &mut TableFactor) -> Result<()> {
        Ok(())
    }

    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }

    fn leave_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }
}

/// Stops at the first error.
pub(crate) fn walk(node: &mut impl VisitMut, walker: &mut dyn Walker) -> Result<()> {
    node.visit(&mut Shared(walker)).break_value().map_or(Ok(()), |error| Err(*error))
}

/// Calls `each` from the leaves up, but not in subqueries, which have names and aggregates of their own.
pub(crate) fn own_expressions(node: &mut impl VisitMut, each: &mut dyn FnMut(&mut Expr)) {
    struct Own<'a> {
        each: &'a mut dyn FnMut(&mut Expr),
        depth: usize,
    }
    impl Walker for Own<'_> {
        fn enter_query(&mut self, _: &mut Query) -> Result<()> {
            self.depth += 1;
            Ok(())
        }

        fn leave_query(&mut self, _: &mut Query) -> Result<()> {
            self.depth -= 1;
            Ok(())
        }

        fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
            if self.depth == 0 {
                (self.each)(expr);
            }
            Ok(())
        }
    }
    // It has no error to stop at.
    let _ = walk(node, &mut Own { each, depth: 0 });
}

struct Shared<'a>(&'a mut dyn Walker);

type Flow = ControlFlow<Box<Error>>;

fn flow(outcome: Result<()>) -> Flow {
    outcome.map_or_else(|error| Flow::Break(error.into()), Flow::Continue)
}

impl VisitorMut for Shared<'_> {
    type Break = Box<Error>;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(self.0.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(self.0.leave_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(self.0.enter_select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(self.0.leave_select(select))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        flow(self.0.enter_table(table))
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        flow(self.0.leave_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.0.enter_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.0.leave_expr(expr))
    }
}
