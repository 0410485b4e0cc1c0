//! Writes out named windows. DataFusion drops the `w` of `OVER (w ORDER BY day)`, and knows no names in ORDER BY.

use sqlparser::ast::{Expr, Ident, NamedWindowDefinition, NamedWindowExpr, VisitMut, WindowSpec, WindowType};

use super::walk::own_expressions;
use crate::{Error, Result};

/// A window may build only on those that are defined before it.
fn named(name: &Ident, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let position = known.iter().position(|window| window.0.value == name.value);
    let position =
        position.ok_or_else(|| Error::unknown("window", &name.value, known.iter().map(|window| &window.0.value)))?;
    match &known[position].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &known[..position]),
        NamedWindowExpr::WindowSpec(own) => completed(own.clone(), &known[..position]),
    }
}

#[recursive::recursive]
fn completed(own: WindowSpec, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else { return Ok(own) };
    let base = named(name, known)?;
    if !own.partition_by.is_empty()
        || !(own.order_by.is_empty() || base.order_by.is_empty())
        || base.window_frame.is_some()
    {
        return Err(Error::invalid(format!(
            "a window that builds on {name} may only add the ORDER BY and the frame that it lacks"
        )));
    }
    Ok(WindowSpec { order_by: [base.order_by, own.order_by].concat(), window_frame: own.window_frame, ..base })
}

pub(super) fn write_out(node: &mut impl VisitMut, known: &[NamedWindowDefinition]) -> Result<()> {
    let mut outcome = Ok(());
    own_expressions(node, &mut |expr| {
        let Expr::Function(call) = expr else { return };
        let window = match call.over.take() {
            Some(WindowType::NamedWindow(name)) => named(&name, known),
            Some(WindowType::WindowSpec(own)) => completed(own, known),
            None => return,
        };
        match window {
            Ok(window) => call.over = Some(WindowType::WindowSpec(window)),
            Err(error) => outcome = Err(error),
        }
    });
    outcome
}
