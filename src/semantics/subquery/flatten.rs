//! Makes a join of each subquery that is not plain, and of each LATERAL table.
//!
//! `SELECT (SELECT v FROM u WHERE u.k = t.k) FROM t` finds the subquery's rows for the distinct `t.k`, and
//! joins them back to `t`. So `t` is read twice, or kept if a second reading could differ.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, Result, ScalarValue, exec_err, not_impl_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::domain::{Domain, same_values};
use super::member::three_valued;
use super::scope::{has_loose_tie, has_subquery, is_by_extremes, is_lateral, is_plain, outer_columns, subquery_of};
use crate::semantics::function::{Returns, function};
use crate::semantics::guards::keep_case;
use crate::semantics::library::mend_aggregate;
use crate::semantics::once::Once;
use crate::semantics::rebuild::{columns_of, project};
use crate::{Error, Reason};

/// Subqueries in tables of subqueries double the plan at each level.
const MOST_REPEATED: usize = 5000;

#[derive(Debug)]
pub(in crate::semantics) struct FlattenSubqueries;

impl AnalyzerRule for FlattenSubqueries {
    fn name(&self) -> &str {
        "farjoin_flatten_subqueries"
    }

    /// From the top down, so that by its turn each subquery reads only the query right around it.
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut flattener = Flattener::default();
        let flattened = plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::Join(join)
                if is_lateral(&join.right)
                    && let Some(flat) = flattener.lateral(&join)? =>
            {
                Ok(Transformed::yes(flat))
            }
            node if has_subquery(&node)? && any_hard(&node.expressions(), &node)? => {
                flattener.node(node).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(flattened.data)
    }
}

fn any_hard(exprs: &[Expr], node: &LogicalPlan) -> Result<bool> {
    exprs.iter().try_fold(false, |any, expr| Ok(any || expr.exists(|part| Ok(!is_plain(part, node)?))?))
}

#[derive(Default)]
struct Flattener {
    domains: usize,
    repeated: usize,
}

/// The rows of the outer query, as they were and with the subqueries' values so far.
struct Outer {
    first: LogicalPlan,
    rows: LogicalPlan,
}

impl Outer {
    fn new(rows: LogicalPlan) -> Result<Self> {
        Once::unless_steady(rows).map(|rows| Self { first: rows.clone(), rows })
    }
}

impl Flattener {
    fn domain(&mut self, rows: &LogicalPlan, columns: Vec<Column>) -> Result<Domain> {
        rows.apply_with_subqueries(|_| {
            self.repeated += usize::from(!columns.is_empty());
            Ok(TreeNodeRecursion::Continue)
        })?;
        if self.repeated > MOST_REPEATED {
            let limit = format!("the statement is past the limit of {MOST_REPEATED} steps repeated for its subqueries");
            return Err(Error::of(Reason::Limit, limit).into());
        }
        self.domains += 1;
        Domain::new(rows, columns, self.domains)
    }

    fn lateral(&mut self, join: &Join) -> Result<Option<LogicalPlan>> {
        let mut columns = outer_columns(&join.right)?;
        columns.retain(|column| join.left.schema().has_column(column));
        if columns.is_empty() {
            return Ok(None);
        } else if matches!(join.join_type, JoinType::Right | JoinType::Full) {
            return not_impl_err!("a RIGHT or FULL JOIN to a LATERAL table that reads the other side");
        }
        let left = Once::unless_steady(join.left.as_ref().clone())?;
        let domain = self.domain(&left, columns)?;
        let (right, mut on, mut filter) =
            (domain.applied(join.right.as_ref().clone())?, join.on.clone(), join.filter.clone());
        if join.null_equality == NullEquality::NullEqualsNull {
            on.extend(domain.outer.iter().cloned().map(Expr::Column).zip(domain.keys()));
        } else {
            filter = conjunction(same_values(&domain.outer, &domain.columns).into_iter().chain(filter));
        }
        let (left, right, constraint) = (left.into(), right.into(), join.join_constraint);
        let flat = Join::try_new(left, right, on, filter, join.join_type, constraint, join.null_equality, false)?;
        project(LogicalPlan::Join(flat), columns_of(&join.schema)).map(Some)
    }

    /// The result is a projection, whose inputs are then seen to in turn.
    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let columns = columns_of(node.schema());
        let filtered = |rows, conditions: Vec<Expr>| match conjunction(conditions) {
            Some(condition) => LogicalPlanBuilder::from(rows).filter(condition)?.build(),
            None => Ok(rows),
        };
        let flat = match &node {
            // Other conditions go first, to spare the subqueries rows. Those tied to a further query stay where it finds them.
            LogicalPlan::Filter(filter) => {
                let (mut first, mut hard, mut last) = (Vec::new(), Vec::new(), Vec::new());
                for condition in split_conjunction_owned(filter.predicate.clone()) {
                    let is_hard = any_hard(std::slice::from_ref(&condition), &node)?;
                    if is_hard {
                        &mut hard
                    } else if condition.contains_outer() {
                        &mut last
                    } else {
                        &mut first
                    }
                    .push(condition);
                }
                let mut outer = Outer::new(filtered(filter.input.as_ref().clone(), first)?)?;
                let hard = hard.into_iter().map(|condition| self.expr(condition, &node, &mut outer));
                let conditions = hard.chain(last.into_iter().map(Ok)).collect::<Result<_>>()?;
                filtered(outer.rows, conditions)?
            }
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                let pairs = LogicalPlan::Join(Join { filter: None, ..join.clone() });
                filtered(pairs, join.filter.iter().cloned().collect())?
            }
            _ => self.in_inputs(node)?,
        };
        project(flat, columns)
    }

    /// Each subquery is joined to the input whose columns it reads.
    fn in_inputs(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let mut inputs = node.inputs().into_iter().cloned().map(Outer::new).collect::<Result<Vec<_>>>()?;
        let (names, shape) = (NamePreserver::new(&node), node.clone());
        let mut place = |part: Expr| {
            let Some(subquery) = subquery_of(&part) else { return Ok(Transformed::no(part)) };
            let mut read = outer_columns(&subquery.subquery)?;
            read.extend(part.column_refs().into_iter().cloned());
            match inputs.iter_mut().find(|input| read.iter().all(|column| input.rows.schema().has_column(column))) {
                Some(outer) => self.expr(part, &shape, outer).map(Transformed::yes),
                None => not_impl_err!("this subquery in VALUES, or in an outer join's ON that reads both its sides"),
            }
        };
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(&mut place)?.update_data(|expr| name.restore(expr)))
        })?;
        let mut inputs = inputs.into_iter();
        node.data
            .map_children(|own| Ok(Transformed::yes(inputs.next().map_or(own, |input| input.rows))))?
            .data
            .recompute_schema()
    }

    fn expr(&mut self, expr: Expr, node: &LogicalPlan, outer: &mut Outer) -> Result<Expr> {
        let flattened = expr.transform_up(|part| {
            let value = match part {
                _ if is_plain(&part, node)? => return Ok(Transformed::no(part)),
                Expr::ScalarSubquery(subquery) => self.scalar(subquery.subquery, outer)?,
                Expr::Exists(exists) => negated(exists.negated, self.exists(exists.subquery.subquery, outer)?),
                Expr::InSubquery(member) => {
                    negated(member.negated, self.any(*member.expr, Operator::Eq, member.subquery.subquery, outer)?)
                }
                Expr::SetComparison(set) => {
                    let is_all = set.quantifier == SetQuantifier::All;
                    let op = if is_all { set.op.negate() } else { Some(set.op) };
                    let Some(op) = op else { return not_impl_err!("{} ALL", set.op) };
                    let any = if is_by_extremes(&set) { Self::any_by_extremes } else { Self::any };
                    negated(is_all, any(self, *set.expr, op, set.subquery.subquery, outer)?)
                }
                other => other,
            };
            Ok(Transformed::yes(value))
        })?;
        Ok(flattened.data)
    }

    /// Adds to the outer rows these totals of the subquery's. They are NULL where a correlated one has no rows.
    fn totals<const N: usize>(&mut self, rows: LogicalPlan, totals: [Expr; N], outer: &mut Outer) -> Result<[Expr; N]> {
        let columns = outer_columns(&rows)?;
        if !columns.iter().all(|column| outer.first.schema().has_column(column)) {
            *outer = Outer::new(outer.rows.clone())?;
        }
        let domain = self.domain(&outer.first, columns)?;
        let names: [_; N] = std::array::from_fn(|n| format!("subquery #{}.{n}", self.domains));
        let named = totals.into_iter().zip(&names).map(|(total, name)| total.alias(name));
        let rows = LogicalPlanBuilder::from(domain.applied(rows)?).aggregate(domain.keys(), named)?.build()?;
        let on = same_values(&domain.outer, &domain.columns);
        let kind = if on.is_some() { JoinType::Left } else { JoinType::Inner };
        outer.rows = LogicalPlanBuilder::from(std::mem::take(&mut outer.rows)).join_on(rows, kind, on)?.build()?;
        Ok(names.map(|name| Expr::Column(Column::from_name(name))))
    }

    fn exists(&mut self, rows: Arc<LogicalPlan>, outer: &mut Outer) -> Result<Expr> {
        let (is_correlated, is_loose) = (!outer_columns(&rows)?.is_empty(), has_loose_tie(&rows)?);
        let rows = LogicalPlanBuilder::from(rows);
        let one = match is_correlated {
            // The optimizer makes a semi join of this.
            true if is_loose => rows.project([lit(1)])?.distinct()?,
            true => rows,
            false => rows.limit(0, Some(1))?,
        };
        let [rows] = self.totals(one.build()?, [count(lit(1))], outer)?;
        Ok(rows.gt(lit(0_i64)).is_true())
    }

    fn scalar(&mut self, rows: Arc<LogicalPlan>, outer: &mut Outer) -> Result<Expr> {
        let value = Expr::from(rows.schema().qualified_field(0));
        let totals = self.totals(Arc::unwrap_or_clone(rows), [first_value(value, Vec::new()), count(lit(1))], outer)?;
        let only = |totals: &[ArrayRef]| match totals[1].as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            true => exec_err!("a subquery that is used as a value returned more than one row"),
            false => Ok(Arc::clone(&totals[0])),
        };
        Ok(function("only", Returns::Same, only).call(totals.into()))
    }

    fn any_by_extremes(
        &mut self,
        subject: Expr,
        op: Operator,
        rows: Arc<LogicalPlan>,
        outer: &mut Outer,
    ) -> Result<Expr> {
        let value = Expr::from(rows.schema().qualified_field(0));
        let [least, greatest] = [min, max].map(|extreme| mend_aggregate(extreme(value.clone()), rows.schema()));
        let totals = [least?, greatest?, count(value), count(lit(1))];
        let [least, greatest, values, all] = self.totals(Arc::unwrap_or_clone(rows), totals, outer)?;
        let found = binary_expr(subject.clone(), op, least).or(binary_expr(subject.clone(), op, greatest));
        let answer = when(all.clone().gt(lit(0_i64)).is_not_true(), lit(false))
            .when(found, lit(true))
            .when(all.gt(values).or(subject.is_null()), lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))?;
        keep_case(answer, outer.rows.schema())
    }

    fn any(&mut self, subject: Expr, op: Operator, rows: Arc<LogicalPlan>, outer: &mut Outer) -> Result<Expr> {
        let schema = Arc::clone(outer.rows.schema());
        let from_inside = subject.clone().transform_up(|part| match &part {
            Expr::Column(column) => {
                Ok(Transformed::yes(Expr::OuterReferenceColumn(part.to_field(&*schema)?.1, column.clone())))
            }
            _ => Ok(Transformed::no(part)),
        })?;
        let matches = binary_expr(from_inside.data, op, Expr::from(rows.schema().qualified_field(0)));
        let matching = LogicalPlanBuilder::from(Arc::clone(&rows)).filter(matches)?.build()?;
        let found = self.exists(Arc::new(matching), outer)?;
        three_valued(found, &subject, &schema, rows, |rows| self.exists(rows, outer))
    }
}

fn negated(is_negated: bool, value: Expr) -> Expr {
    if is_negated { !value } else { value }
}
