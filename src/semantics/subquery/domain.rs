//! Runs a correlated plan for all outer values at once.
//!
//! The *domain* is the distinct values of the outer columns that the plan reads. It is joined in at the plan's
//! leaves, and each operator above is made to keep the values apart: `LIMIT 1` becomes the first row of each.
//! The method is that of Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).

use std::sync::Arc;

use datafusion::common::{Column, JoinType, Result, not_impl_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder,
    Operator, SkipType, Sort, Subquery, Union, Unnest, Window, binary_expr, lit, when,
};
use itertools::Itertools;

use super::scope::{outer_columns, replace_outer_columns};
use crate::semantics::coercion::rewrite_expressions;
use crate::semantics::order::with_sort_keys;
use crate::semantics::rebuild::{columns_of, keeping_names, project, under_alias};

pub(super) struct Domain {
    rows: LogicalPlan,
    /// Its columns, whose names nothing else has, and the outer ones that they stand for.
    pub columns: Vec<Column>,
    pub outer: Vec<Column>,
}

/// Holds for rows of the same value of the domain, where NULL is a value like any other.
pub(super) fn same_values(left: &[Column], right: &[Column]) -> Option<Expr> {
    let same =
        |(a, b): (&Column, &Column)| binary_expr(a.clone().into(), Operator::IsNotDistinctFrom, b.clone().into());
    conjunction(left.iter().zip(right).map(same))
}

impl Domain {
    pub fn new(rows: &LogicalPlan, outer: Vec<Column>, number: usize) -> Result<Self> {
        let columns = outer.iter().map(|column| Column::from_name(format!("{} #{number}", column.flat_name())));
        let columns = columns.collect_vec();
        let values = outer.iter().zip(&columns).map(|(outer, own)| Expr::from(outer.clone()).alias(&own.name));
        let rows = LogicalPlan::Distinct(Distinct::All(Arc::new(project(rows.clone(), values)?)));
        Ok(Self { rows, columns, outer })
    }

    pub fn keys(&self) -> impl Iterator<Item = Expr> {
        self.columns.iter().cloned().map(Expr::Column)
    }

    /// The plan's rows for each value of the domain, with that value in further columns.
    pub fn applied(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.columns.is_empty() {
            return Ok(plan);
        }
        let renamed = replace_outer_columns(plan, &mut |expr| match expr {
            Expr::OuterReferenceColumn(field, column) if let Some(n) = self.outer.iter().position(|c| *c == column) => {
                Expr::OuterReferenceColumn(field, self.columns[n].clone())
            }
            other => other,
        })?;
        self.pushed(&renamed)
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> Result<bool> {
        Ok(outer_columns(plan)?.iter().any(|column| self.columns.contains(column)))
    }

    #[recursive::recursive]
    fn pushed(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if !self.is_read_by(plan)? {
            return LogicalPlanBuilder::from(plan.clone()).cross_join(self.rows.clone())?.build();
        }
        let node = rewrite_expressions(plan.clone(), |expr| match expr {
            Expr::OuterReferenceColumn(_, column) if self.columns.contains(&column) => Ok(Expr::Column(column)),
            other => Ok(other),
        })?;
        match node {
            LogicalPlan::Subquery(lateral) => self.pushed(&lateral.subquery),
            LogicalPlan::Projection(own) => project(self.pushed(&own.input)?, own.expr.into_iter().chain(self.keys())),
            LogicalPlan::SubqueryAlias(alias) => {
                let columns = keeping_names(columns_of(alias.input.schema()), &alias.schema);
                project(self.pushed(&alias.input)?, columns.chain(self.keys()))
            }
            LogicalPlan::Limit(limit) => self.limited(&limit),
            LogicalPlan::Sort(sort) => Ok(LogicalPlan::Sort(Sort { input: self.pushed(&sort.input)?.into(), ..sort })),
            LogicalPlan::Filter(own) => {
                LogicalPlanBuilder::from(self.pushed(&own.input)?).filter(own.predicate)?.build()
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                LogicalPlanBuilder::from(self.pushed(&input)?).distinct()?.build()
            }
            LogicalPlan::Distinct(Distinct::On(own)) => {
                let order =
                    own.sort_expr.map(|order| self.keys().map(|key| key.sort(true, false)).chain(order).collect());
                let (on, columns) = (self.keys().chain(own.on_expr), own.select_expr.into_iter().chain(self.keys()));
                let first =
                    DistinctOn::try_new(on.collect(), columns.collect(), order, self.pushed(&own.input)?.into())?;
                Ok(LogicalPlan::Distinct(Distinct::On(first)))
            }
            LogicalPlan::Union(union) => {
                let part = |input: &Arc<LogicalPlan>| {
                    let columns = keeping_names(columns_of(input.schema()), &union.schema).chain(self.keys());
                    project(self.pushed(input)?, columns).map(Arc::new)
                };
                Union::try_new_with_loose_types(union.inputs.iter().map(part).try_collect()?).map(LogicalPlan::Union)
            }
            LogicalPlan::Unnest(own) => {
                Unnest::try_new(self.pushed(&own.input)?.into(), own.exec_columns, own.options).map(LogicalPlan::Unnest)
            }
            LogicalPlan::Aggregate(own) => self.grouped(own),
            LogicalPlan::Window(own) => self.windowed(own),
            LogicalPlan::Join(own) => self.joined(own),
            _ => {
                not_impl_err!("a column of the outer query in VALUES or in a recursive WITH; write SELECT … UNION ALL")
            }
        }
    }

    fn limited(&self, limit: &Limit) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!("a LIMIT or OFFSET in a correlated subquery that is not a constant");
        };
        let (rows, order) = with_sort_keys(&limit.input)?.unwrap_or_else(|| (limit.input.as_ref().clone(), Vec::new()));
        let columns = columns_of(limit.input.schema()).into_iter().chain(self.keys());
        let (rows, name) = (self.pushed(&rows)?, format!("row for {}", self.columns[0].name));
        let numbers = row_number().partition_by(self.keys().collect());
        let numbers = if order.is_empty() { numbers } else { numbers.order_by(order) }.build()?;
        let number = || Expr::Column(Column::from_name(&name));
        let last = fetch.map_or(usize::MAX, |fetch| fetch.saturating_add(skip));
        let is_kept = number().gt(lit(skip as u64)).and(number().lt_eq(lit(last as u64)));
        project(LogicalPlanBuilder::from(rows).window([numbers.alias(&name)])?.filter(is_kept)?.build()?, columns)
    }

    /// A total has its row even for a value that no row has.
    fn grouped(&self, own: Aggregate) -> Result<LogicalPlan> {
        if own.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return not_impl_err!("ROLLUP, CUBE or GROUPING SETS in a correlated subquery");
        }
        // In SQL that is a total of the outer query's rows.
        let is_outer = |total: &Expr| {
            total.any_column_refs() && total.column_refs().iter().all(|read| self.columns.contains(read))
        };
        if own.aggr_expr.iter().any(is_outer) {
            return not_impl_err!(
                "a total of the outer query's columns alone, in a subquery; compute it in that query"
            );
        }
        let keys = own.group_expr.iter().cloned().chain(self.keys()).collect();
        let groups = Aggregate::try_new(self.pushed(&own.input)?.into(), keys, own.aggr_expr.clone())?;
        if !own.group_expr.is_empty() {
            return Ok(LogicalPlan::Aggregate(groups));
        }
        let found = self.columns.iter().map(|key| Column::from_name(format!("found {}", key.name))).collect_vec();
        let renamed = self.keys().zip(&found).map(|(key, found)| key.alias(&found.name));
        let groups = project(LogicalPlan::Aggregate(groups), columns_of(&own.schema).into_iter().chain(renamed))?;
        let mut totals = Vec::new();
        for (total, column) in own.aggr_expr.into_iter().zip(own.schema.iter()) {
            let (value, of_none) = match total.unalias_nested().data {
                Expr::AggregateFunction(call) => (Expr::from(column), call.func.default_value(column.1.data_type())?),
                _ => return not_impl_err!("this total in a correlated subquery"),
            };
            totals.push(if of_none.is_null() {
                value
            } else {
                when(value.clone().is_null(), lit(of_none)).otherwise(value)?
            });
        }
        let all = LogicalPlanBuilder::from(self.rows.clone()).join_on(
            groups,
            JoinType::Left,
            same_values(&self.columns, &found),
        )?;
        project(all.build()?, keeping_names(totals, &own.schema).chain(self.keys()))
    }

    fn windowed(&self, own: Window) -> Result<LogicalPlan> {
        let apart = |function: Expr| {
            under_alias(function, |function| {
                *function = std::mem::take(function).unalias_nested().data;
                if let Expr::WindowFunction(call) = function {
                    call.params.partition_by.splice(..0, self.keys());
                }
            })
        };
        let functions = own.window_expr.into_iter().map(apart).try_collect()?;
        Window::try_new(functions, self.pushed(&own.input)?.into()).map(LogicalPlan::Window)
    }

    /// The left side takes the domain. A right side that reads it has then become a LATERAL table.
    fn joined(&self, own: Join) -> Result<LogicalPlan> {
        let (left, mut right, join_type) = match own.join_type {
            JoinType::Full => return not_impl_err!("a FULL JOIN that reads a column of the outer query"),
            JoinType::Right => (own.right, own.left, JoinType::Left),
            kind => (own.left, own.right, kind),
        };
        let on = own.on.into_iter().map(|(a, b)| if own.join_type == JoinType::Right { (b, a) } else { (a, b) });
        if self.is_read_by(&right)? {
            let (outer_ref_columns, spans) = Default::default();
            right = Arc::new(LogicalPlan::Subquery(Subquery { subquery: right, outer_ref_columns, spans }));
        }
        let (left, constraint) = (self.pushed(&left)?.into(), own.join_constraint);
        Join::try_new(left, right, on.collect(), own.filter, join_type, constraint, own.null_equality, own.null_aware)
            .map(LogicalPlan::Join)
    }
}
