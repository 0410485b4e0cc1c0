//! The type that a parameter takes from where it stands, for a client that asks before it gives values.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::Result;
use crate::semantics::arithmetic::Operation;

/// Functions whose arguments all have one type.
const ALIKE: [&str; 4] = ["coalesce", "greatest", "least", "nullif"];

fn number(expr: &Expr) -> Option<usize> {
    let Expr::Placeholder(placeholder) = expr else { return None };
    placeholder.id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// What an expression wants of its direct parts.
fn wants<'a>(expr: &'a Expr, schema: &DFSchema) -> Vec<(&'a Expr, Option<DataType>)> {
    let type_of = |expr: &Expr| expr.get_type(schema).ok().filter(|found| !found.is_null());
    let alike = |parts: Vec<&'a Expr>| {
        let found = parts.iter().find_map(|part| type_of(part));
        parts.into_iter().map(|part| (part, found.clone())).collect::<Vec<_>>()
    };
    match expr {
        Expr::Cast(cast) => vec![(&cast.expr, type_of(expr))],
        Expr::Not(operand) => vec![(operand, Some(DataType::Boolean))],
        Expr::BinaryExpr(binary) => alike(vec![&binary.left, &binary.right]),
        Expr::Between(between) => alike(vec![&between.expr, &between.low, &between.high]),
        Expr::InList(list) => alike(list.list.iter().chain([&*list.expr]).collect()),
        Expr::Case(case) => {
            alike(case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(|part| &**part).collect())
        }
        _ if let Some((_, left, right)) = Operation::parts(expr) => alike(vec![left, right])
            .into_iter()
            .map(|(part, found)| (part, found.filter(DataType::is_numeric)))
            .collect(),
        Expr::ScalarFunction(call) if ALIKE.contains(&call.name()) => alike(call.args.iter().collect()),
        Expr::ScalarFunction(call) if let ("array_has", [list, element]) = (call.name(), &call.args[..]) => {
            vec![(list, type_of(element).map(|element| DataType::new_list(element, true)))]
        }
        _ => Vec::new(),
    }
}

/// For each of `count` parameters, the first type that the plan wants of it.
pub(super) fn parameter_types(plan: &LogicalPlan, count: usize) -> Result<Vec<Option<DataType>>> {
    let mut types = vec![None; count];
    let mut note = |expr: &Expr, wanted: Option<DataType>| {
        if let Some(known @ None) = number(expr).and_then(|number| types.get_mut(number)) {
            *known = wanted;
        }
    };
    plan.apply_with_subqueries(|node| {
        let mut schema = DFSchema::empty();
        node.inputs().iter().for_each(|input| schema.merge(input.schema()));
        node.apply_expressions(|expr| {
            match node {
                LogicalPlan::Limit(_) => note(expr, Some(DataType::Int64)),
                LogicalPlan::Filter(_) => note(expr, Some(DataType::Boolean)),
                _ => {}
            }
            expr.apply(|expr| {
                wants(expr, &schema).into_iter().for_each(|(part, wanted)| note(part, wanted));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(types)
}
