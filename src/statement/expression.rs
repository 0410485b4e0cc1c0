//! SQL about one table that is at hand already: its partition and sort keys, and conditions on its rows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use itertools::Itertools;

use super::Parameters;
use super::names::Headings;
use super::provider::Planning;
use super::{QueryText, references};
use crate::semantics::lists;
use crate::store::{Keys, Layout};
use crate::{Error, Result};

/// A table under a name, with its columns as they are spelled.
pub(crate) struct Subject<'a> {
    pub plan: LogicalPlan,
    pub name: &'a str,
    pub columns: &'a Schema,
}

impl Subject<'_> {
    /// `SELECT items FROM it WHERE condition`, before types are coerced.
    pub fn select(
        &self,
        items: &[&str],
        condition: &str,
        state: &SessionState,
        parameters: &Parameters,
    ) -> Result<LogicalPlan> {
        let items = items
            .iter()
            .zip(0..)
            .map(|(sql, n)| if *sql == "*" { "*".to_owned() } else { format!("({sql}\n) AS \"\0{n}\"") });
        let filter = if condition.is_empty() { String::new() } else { format!("WHERE ({condition}\n)") };
        let mut text = QueryText::parse(&format!("SELECT {} FROM t {filter}", items.format(", ")))?;
        if references::extract(&mut text.query, &text.spellings)?.len() > 1 {
            return Err(Error::invalid("no other table can be read here; for a refresh, write PRUNE USING (query)"));
        }
        let mut headings = Headings::default();
        let names = headings.add_table(self.name, self.columns.fields());
        let own = self.plan.schema().columns().into_iter().map(Expr::Column).enumerate();
        let renamed = own.map(|(n, column)| names.get(n).map_or(column.clone(), |name| column.alias(name)));
        let plan = LogicalPlanBuilder::from(self.plan.clone()).project(renamed)?.build()?;
        let relations = vec![(plan, TableReference::bare(self.name))];
        Ok(Planning { state, parameters, headings, relations }.finish(text, None)?.plan)
    }
}

/// The name of a function in a plan that is at least this unsteady.
pub(crate) fn unsteady_function(plan: &LogicalPlan, least: Volatility) -> Option<String> {
    let mut found = None;
    let mut look = |expr: &Expr| {
        if let Expr::ScalarFunction(call) = expr
            && call.func.signature().volatility >= least
        {
            found = Some(call.name().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut look)));
    found
}

pub(crate) fn unqualified(expr: Expr) -> Result<Expr> {
    let bare = |expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(Column::new_unqualified(column.name)))),
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.unalias_nested().data.transform_up(bare)?.data)
}

/// A layout's keys. They are compiled once.
pub(crate) fn keys(layout: &Layout, state: &SessionState) -> Result<Arc<Keys>> {
    let written =
        layout.partition_by.iter().chain(layout.order_by.iter().map(|key| &key.sql)).map(String::as_str).collect_vec();
    if let Some(keys) = layout.keys.get().cloned().or(written.is_empty().then(Arc::default)) {
        return Ok(keys);
    }
    let mut config = state.config().clone().with_create_default_catalog_and_schema(false);
    crate::semantics::configure(&mut config, &layout.zone);
    let state = SessionStateBuilder::new_from_existing(state.clone()).with_config(config).build();
    let empty =
        EmptyRelation { produce_one_row: false, schema: Arc::new(DFSchema::try_from(Arc::clone(&layout.schema))?) };
    let subject = Subject { plan: LogicalPlan::EmptyRelation(empty), name: "t", columns: &layout.schema };
    let plan = subject.select(&written, "", &state, &Parameters::default())?;
    if let Some(function) = unsteady_function(&plan, Volatility::Stable) {
        return Err(Error::invalid(format!("PARTITION BY and ORDER BY cannot use {function}(), whose result changes")));
    }
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let (LogicalPlan::Projection(keys), [LogicalPlan::SubqueryAlias(_)]) = (&plan, &plan.inputs()[..]) else {
        return Err(Error::invalid("PARTITION BY and ORDER BY take expressions on the columns of one row"));
    };
    let schema = Arc::new(keys.input.schema().as_ref().clone().strip_qualifiers());
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(&schema))
        .with_config_options(Arc::clone(state.config_options()));
    let simplifier = ExprSimplifier::new(context.build());
    let compile = |(expr, sql): (&Expr, &&str)| {
        let expr = lists::simplified(unqualified(expr.clone())?, |expr| simplifier.simplify(expr))?;
        if !expr.any_column_refs() {
            return Err(Error::invalid(format!("the key {sql} is a constant; name a column")));
        }
        Ok((expr.clone(), state.create_physical_expr(expr, &schema)?))
    };
    let mut partition: Vec<_> = keys.expr.iter().zip(&written).map(compile).try_collect()?;
    let order = partition.split_off(layout.partition_by.len()).into_iter().zip(&layout.order_by);
    let order = order.map(|((_, key), by)| (key, SortOptions::new(by.descending, by.nulls_first))).collect();
    for ((_, key), sql) in partition.iter().zip(&written) {
        let data_type = key.data_type(&layout.schema)?;
        if data_type.is_nested() || matches!(data_type, DataType::Interval(_)) {
            return Err(Error::invalid(format!(
                "{sql} is a {}, which cannot be a partition key",
                crate::type_name(&data_type)
            )));
        }
    }
    Ok(Arc::clone(layout.keys.get_or_init(|| Arc::new(Keys { partition, order }))))
}
