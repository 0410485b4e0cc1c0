//! A tree of inner joins, taken apart into its inputs and the conditions among them.

use std::sync::Arc;

use datafusion::common::{DFSchemaRef, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, find_valid_equijoin_key_pair, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinConstraint, LogicalPlan, Operator};
use itertools::Itertools;

/// A set of inputs, one bit each.
pub(super) type Inputs = u64;

/// One of several expressions that must all be equal. It reads one input.
#[derive(Debug, Clone)]
pub(super) struct Member {
    pub input: usize,
    pub expr: Expr,
}

#[derive(Debug)]
pub(super) struct JoinGraph {
    pub inputs: Vec<LogicalPlan>,
    pub classes: Vec<Vec<Member>>,
    /// The other conditions, each with the inputs that it reads.
    pub conditions: Vec<(Inputs, Expr)>,
    /// The columns that the tree returned.
    pub schema: DFSchemaRef,
}

pub(super) fn bit(input: usize) -> Inputs {
    1 << input
}

fn as_inner(plan: &LogicalPlan) -> Option<&Join> {
    let LogicalPlan::Join(join) = plan else { return None };
    let movable = |expr: &Expr| !expr.is_volatile() && !super::push::has_subquery(expr);
    let plain = join.join_type == JoinType::Inner
        && (join.null_equality == NullEquality::NullEqualsNothing || join.on.is_empty());
    (plain && join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter).all(movable)).then_some(join)
}

#[recursive::recursive]
fn flatten(plan: &LogicalPlan, inputs: &mut Vec<LogicalPlan>, pairs: &mut Vec<(Expr, Expr)>, others: &mut Vec<Expr>) {
    match plan {
        LogicalPlan::Projection(projection)
            if as_inner(&projection.input).is_some() && projection.expr.iter().all(|e| e.try_as_col().is_some()) =>
        {
            flatten(&projection.input, inputs, pairs, others);
        }
        _ if let Some(join) = as_inner(plan) => {
            flatten(&join.left, inputs, pairs, others);
            flatten(&join.right, inputs, pairs, others);
            pairs.extend(join.on.iter().cloned());
            others.extend(join.filter.iter().flat_map(split_conjunction).cloned());
        }
        _ => inputs.push(plan.clone()),
    }
}

impl JoinGraph {
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        as_inner(plan)?;
        let (mut inputs, mut pairs, mut others) = Default::default();
        flatten(plan, &mut inputs, &mut pairs, &mut others);
        // A projection that was taken out may have hidden a second column of some name.
        let distinct = inputs
            .iter()
            .try_fold(datafusion::common::DFSchema::empty(), |all, input| all.join(input.schema()))
            .is_ok();
        if !distinct || inputs.len() > Inputs::BITS as usize {
            return None;
        }
        let mut graph = Self { inputs, classes: Vec::new(), conditions: Vec::new(), schema: Arc::clone(plan.schema()) };
        for (left, right) in pairs {
            match (graph.member(&left), graph.member(&right)) {
                (Some(left), Some(right)) => graph.equate(left, right),
                _ => others.push(left.eq(right)),
            }
        }
        graph.conditions = others.into_iter().map(|condition| (graph.read_by(&condition), condition)).collect();
        Some(graph)
    }

    pub fn map_leaves(self, rewrite: impl FnMut(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { inputs: self.inputs.into_iter().map(rewrite).try_collect()?, ..self })
    }

    fn read_by(&self, expr: &Expr) -> Inputs {
        let reads = |input: &LogicalPlan| expr.column_refs().iter().any(|column| input.schema().has_column(column));
        self.inputs.iter().positions(reads).map(bit).sum()
    }

    fn member(&self, expr: &Expr) -> Option<Member> {
        let inputs = self.read_by(expr);
        inputs.is_power_of_two().then(|| Member { input: inputs.trailing_zeros() as usize, expr: expr.clone() })
    }

    fn equate(&mut self, left: Member, right: Member) {
        let related =
            |class: &mut Vec<Member>| class.iter().any(|member| member.expr == left.expr || member.expr == right.expr);
        let joined = self.classes.extract_if(.., related).flatten().collect_vec();
        self.classes.push(joined.into_iter().chain([left, right]).unique_by(|member| member.expr.clone()).collect());
    }

    /// The classes with members on both sides, and those members.
    pub fn between(&self, left: Inputs, right: Inputs) -> impl Iterator<Item = (Vec<&Member>, Vec<&Member>)> {
        self.classes.iter().filter_map(move |class| {
            let on = |side: Inputs| class.iter().filter(|member| side & bit(member.input) != 0).collect_vec();
            Some((on(left), on(right))).filter(|(left, right)| !left.is_empty() && !right.is_empty())
        })
    }

    /// The conditions that can be checked once these two sides are joined, and no sooner.
    pub fn completed(&self, left: Inputs, right: Inputs) -> impl Iterator<Item = &Expr> {
        let all = Inputs::MAX >> (Inputs::BITS as usize - self.inputs.len());
        let within = |inputs: Inputs, side: Inputs| inputs & !side == 0 && side.count_ones() > 1;
        let due = move |inputs: Inputs| {
            if inputs == 0 {
                left | right == all
            } else {
                within(inputs, left | right) && !within(inputs, left) && !within(inputs, right)
            }
        };
        self.conditions.iter().filter(move |(inputs, _)| due(*inputs)).map(|(_, condition)| condition)
    }

    /// Joins the plans of two disjoint sets of inputs, on all that relates them.
    pub fn join(
        &self,
        (left, left_plan): (Inputs, LogicalPlan),
        (right, right_plan): (Inputs, LogicalPlan),
    ) -> Result<Join> {
        let mut on = Vec::new();
        for (lefts, rights) in self.between(left, right) {
            // The members of one input have not been compared with each other yet. Those of several have.
            let unlinked = |members: &[&Member]| {
                if members.iter().map(|member| member.input).all_equal() { members.len() } else { 1 }
            };
            on.extend(lefts[..unlinked(&lefts)].iter().map(|member| (member.expr.clone(), rights[0].expr.clone())));
            on.extend(rights[1..unlinked(&rights)].iter().map(|member| (lefts[0].expr.clone(), member.expr.clone())));
        }
        let mut filters = Vec::new();
        for condition in self.completed(left, right) {
            let pair = match condition {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                    find_valid_equijoin_key_pair(left, right, left_plan.schema(), right_plan.schema())?
                }
                _ => None,
            };
            match pair {
                Some(pair) => on.push(pair),
                None => filters.push(condition.clone()),
            }
        }
        let (left, right) = (Arc::new(left_plan), Arc::new(right_plan));
        Join::try_new(
            left,
            right,
            on,
            conjunction(filters),
            JoinType::Inner,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )
    }
}
