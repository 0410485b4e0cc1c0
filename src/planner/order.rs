//! Orders inner joins by cost, whatever order they were written in.
//!
//! It builds the cheapest plan for ever larger sets of inputs. Joining a set to a remote input
//! sends it keys, so that input costs what the keys leave of it. A set of tables of one source
//! has a second plan, in which the source joins them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::cost::{self, Reduced};
use super::join_graph::{Inputs, JoinGraph, Member, bit};
use super::remote_scan::RemoteScan;
use super::size::{Size, Sizes, combinations, selectivity};
use super::{merge, route};
use crate::run::Run;
use crate::settings::JoinReduction;

/// Only this many of the cheapest sets of each size are built on, which bounds the search.
const BEAM: usize = 40;

#[derive(Clone)]
struct Candidate {
    inputs: Inputs,
    shape: Arc<Shape>,
    rows: f64,
    cost: f64,
}

enum Shape {
    /// One input, or several that their source joins.
    Fetched(LogicalPlan),
    Joined(Candidate, Candidate),
}

struct Search<'a> {
    graph: &'a JoinGraph,
    sizes: &'a Sizes,
    run: &'a Run,
    input_sizes: Vec<Size>,
}

pub(super) fn cheapest(graph: JoinGraph, sizes: &Sizes, run: &Run) -> Result<LogicalPlan> {
    let search =
        Search { graph: &graph, sizes, run, input_sizes: graph.inputs.iter().map(|input| sizes.of(input)).collect() };
    let plan = search.build(&search.best()?)?;
    let columns = graph.schema.columns().into_iter().map(Expr::Column).collect();
    super::push::columns(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?))
}

/// The remote scans of a plan.
fn scans(plan: &LogicalPlan) -> Vec<&RemoteScan> {
    RemoteScan::of(plan).map_or_else(|| plan.inputs().into_iter().flat_map(scans).collect(), |scan| vec![scan])
}

impl Search<'_> {
    fn best(&self) -> Result<Candidate> {
        let fetched = |inputs, plan: LogicalPlan, rows| Candidate {
            inputs,
            rows,
            cost: scans(&plan).into_iter().map(cost::unreduced).sum(),
            shape: Arc::new(Shape::Fetched(plan)),
        };
        let singles = self
            .graph
            .inputs
            .iter()
            .enumerate()
            .map(|(n, input)| fetched(bit(n), input.clone(), self.input_sizes[n].rows));
        let mut levels: Vec<Vec<Candidate>> = vec![Vec::new(), singles.collect()];
        let count = self.graph.inputs.len();
        for size in 2..=count {
            // Sets are keyed by whether their source joins them, as such a set can take keys as a whole.
            let mut found: BTreeMap<(Inputs, bool), Candidate> = BTreeMap::new();
            let splits = (1..size).filter(|right| count <= 12 || *right == 1);
            let pairs = splits
                .flat_map(|right| itertools::iproduct!(&levels[size - right], &levels[right]))
                .filter(|(a, b)| a.inputs & b.inputs == 0);
            let related = |(a, b): &(&Candidate, &Candidate)| {
                self.graph.between(a.inputs, b.inputs).next().is_some()
                    || self.graph.completed(a.inputs, b.inputs).next().is_some()
            };
            let any_related = pairs.clone().any(|pair| related(&pair));
            for (left, right) in pairs.filter(|pair| !any_related || related(pair)) {
                let joined = self.joined(left, right);
                if right.inputs.is_power_of_two()
                    && !found.contains_key(&(joined.inputs, true))
                    && let Some(plan) = self.merged(left, right)?
                {
                    found.insert((joined.inputs, true), fetched(joined.inputs, plan, joined.rows));
                }
                if found.get(&(joined.inputs, false)).is_none_or(|best| joined.cost < best.cost) {
                    found.insert((joined.inputs, false), joined);
                }
            }
            let (remote, mut local): (Vec<_>, Vec<_>) =
                found.into_values().partition(|found| matches!(*found.shape, Shape::Fetched(_)));
            local.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            levels.push(remote.into_iter().take(BEAM).chain(local.into_iter().take(BEAM)).collect());
        }
        let whole =
            levels.swap_remove(count).into_iter().min_by(|a, b| self.preference(a).total_cmp(&self.preference(b)));
        Ok(whole.expect("any set can be joined to any input that it lacks"))
    }

    /// A tree that is one remote scan lets an aggregate or a limit above it be sent too.
    fn preference(&self, candidate: &Candidate) -> f64 {
        if matches!(*candidate.shape, Shape::Fetched(_)) { candidate.cost / 3.0 } else { candidate.cost }
    }

    fn merged(&self, left: &Candidate, right: &Candidate) -> Result<Option<LogicalPlan>> {
        let (Shape::Fetched(a), Shape::Fetched(b)) = (&*left.shape, &*right.shape) else { return Ok(None) };
        if !RemoteScan::of(a).zip(RemoteScan::of(b)).is_some_and(|(a, b)| merge::can_join(a, b)) {
            return Ok(None);
        }
        let plan = merge::join(self.graph.join((left.inputs, a.clone()), (right.inputs, b.clone()))?, self.sizes)?;
        Ok(RemoteScan::of(&plan).is_some().then_some(plan))
    }

    fn values(&self, member: &Member) -> super::size::Values {
        self.input_sizes[member.input].values(&member.expr, self.graph.inputs[member.input].schema())
    }

    /// Joins two plans here, collecting `small` and sending its keys to `large`.
    fn joined(&self, small: &Candidate, large: &Candidate) -> Candidate {
        let (mut pairs, mut saving) = (Vec::new(), 0_f64);
        for (own, others) in self.graph.between(small.inputs, large.inputs) {
            let fewest = |members: &[&Member]| {
                members.iter().map(|member| self.values(member)).min_by(|a, b| a.most().total_cmp(&b.most()))
            };
            pairs.extend(fewest(&own).zip(fewest(&others)));
            let keys = own
                .iter()
                .map(|member| self.values(member).most().min(self.input_sizes[member.input].rows))
                .fold(small.rows, f64::min);
            if let Shape::Fetched(plan) = &*large.shape {
                saving = others.iter().map(|member| self.saving(plan, &member.expr, keys)).fold(saving, f64::max);
            }
        }
        let kept: f64 = self.graph.completed(small.inputs, large.inputs).map(selectivity).product();
        let rows = (small.rows * large.rows / combinations(pairs) * kept).max(1.0);
        let probing = large.rows * (1.0 - saving / large.cost.max(1.0));
        let cost =
            small.cost + large.cost - saving + small.rows * cost::LOCAL_BUILD + (probing + rows) * cost::LOCAL_ROW;
        Candidate {
            inputs: small.inputs | large.inputs,
            shape: Arc::new(Shape::Joined(small.clone(), large.clone())),
            rows,
            cost,
        }
    }

    fn saving(&self, plan: &LogicalPlan, key: &Expr, keys: f64) -> f64 {
        let saving = |route: route::Route| {
            let (cap, mode) = route.scan.key_settings(&self.run.settings);
            let sent = mode != JoinReduction::Off && (mode != JoinReduction::InClause || keys <= cap as f64);
            let target = route.target.ok().filter(|_| sent)?;
            Some((cost::unreduced(route.scan) - Reduced::at_once(keys).cost(route.scan, &target)).max(0.0))
        };
        route::targets(plan, key, false).into_iter().filter_map(saving).sum()
    }

    #[recursive::recursive]
    fn build(&self, candidate: &Candidate) -> Result<LogicalPlan> {
        match &*candidate.shape {
            Shape::Fetched(plan) => Ok(plan.clone()),
            Shape::Joined(left, right) => {
                let join = self.graph.join((left.inputs, self.build(left)?), (right.inputs, self.build(right)?))?;
                // Where the source could have joined them, the plan says why it does not.
                Ok(match merge::join(join.clone(), self.sizes)? {
                    noted @ LogicalPlan::Join(_) => noted,
                    _ => LogicalPlan::Join(join),
                })
            }
        }
    }
}
