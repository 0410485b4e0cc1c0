//! The join that sends keys. It collects the small side, hands its keys to the remote scans in the
//! large side, and only then builds the plan that joins the two.
//!
//! The keys travel in the plan: the scans that take them are replaced by copies that have them.
//! The join is made here all the same, so a source's filter need only keep every row that matches.

use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{IsNotNullExpr, lit};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::keys::Keys;
use super::scan::RemoteScanExec;
use super::thin::{Thinning, asked_side, is_crowded};
use crate::batches::grace;
use crate::batches::leaf::Plan;
use crate::batches::pipe::Pipe;
use crate::batches::spool::{Spool, free_memory};
use crate::planner::explain::count;
use crate::planner::keyed_join::JoinChoice;
use crate::store::scan::StoredScanExec;

/// The left and the right rows that share some keys.
type Pair = (Arc<Spool>, Arc<Spool>);

/// A collected side this large is not built on before the other side has been looked at.
const MANY_ROWS: usize = 100_000;
/// A hash table of this many rows is built by several threads.
const PARALLEL_BUILD_ROWS: usize = 2_000_000;
/// The most that a hash table and its bookkeeping take for each row.
const HASH_BYTES_PER_ROW: usize = 48;
/// Cutting again is of no use once the rows that are left share a key.
const MAX_CUTS: u64 = 3;

#[derive(Debug)]
pub(crate) struct JoinSpec {
    pub choice: Arc<JoinChoice>,
    pub on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub filter: Option<JoinFilter>,
    pub join_type: JoinType,
    pub null_equality: NullEquality,
    /// Whether it is a NOT IN, which no row passes once the right side has a NULL.
    pub null_aware: bool,
    pub projection: Vec<usize>,
}

type Preparation = BoxFuture<'static, Result<Work, Arc<DataFusionError>>>;

#[derive(Clone)]
enum Work {
    Whole(Plan),
    Buckets(Arc<[Pair]>),
}

pub(crate) struct KeyedJoinExec {
    spec: Arc<JoinSpec>,
    left: Plan,
    right: Plan,
    properties: Arc<PlanProperties>,
    work: OnceLock<Shared<Preparation>>,
}

impl KeyedJoinExec {
    pub fn new(spec: Arc<JoinSpec>, left: Plan, right: Plan, partitions: usize) -> Result<Self> {
        let schema =
            spec.hash_join(Arc::clone(&left), Arc::clone(&right), JoinSide::Left, PartitionMode::CollectLeft)?.schema();
        let properties =
            crate::batches::leaf::properties(schema, Partitioning::UnknownPartitioning(partitions), EmissionType::Both);
        Ok(Self { spec, left, right, properties, work: OnceLock::new() })
    }
}

fn build_bytes(rows: &Spool) -> usize {
    rows.bytes * 2 + rows.rows * HASH_BYTES_PER_ROW
}

impl JoinSpec {
    fn keys(&self, side: JoinSide) -> Vec<PhysicalExprRef> {
        self.on.iter().map(|(left, right)| Arc::clone(if side == JoinSide::Left { left } else { right })).collect()
    }

    fn hash_join(&self, left: Plan, right: Plan, build: JoinSide, mode: PartitionMode) -> Result<Plan> {
        let join = HashJoinExecBuilder::new(left, right, self.on.clone(), self.join_type)
            .with_filter(self.filter.clone())
            .with_null_equality(self.null_equality)
            .with_partition_mode(mode)
            .with_projection(Some(self.projection.clone()))
            .build()?;
        if build == JoinSide::Left { Ok(Arc::new(join)) } else { join.swap_inputs(mode) }
    }

    /// Joins collected rows, built into a hash table, with a stream of the other side's.
    fn build_on(&self, side: JoinSide, rows: &Arc<Spool>, other: Plan, partitions: usize) -> Result<Plan> {
        let repartition =
            |plan, partitioning| Ok::<Plan, DataFusionError>(Arc::new(RepartitionExec::try_new(plan, partitioning)?));
        let is_parallel = rows.rows >= PARALLEL_BUILD_ROWS && partitions > 2;
        let (mut built, mut other) = (rows.plan(if is_parallel { partitions } else { 1 })?, other);
        if let Some(asked) = asked_side(self.join_type)
            && let plan = if asked == side { &mut built } else { &mut other }
            && let Some(thinning) = Thinning::of(asked, self.keys(asked), self.filter.as_ref(), &plan.schema())
            && is_crowded(rows, &self.keys(side))?
        {
            *plan = thinning.above(Arc::clone(plan));
        }
        let (built, probing, mode) = if is_parallel {
            let by_key = |plan, side| repartition(plan, Partitioning::Hash(self.keys(side), partitions));
            (by_key(built, side)?, by_key(other, side.negate())?, PartitionMode::Partitioned)
        } else if other.output_partitioning().partition_count() > partitions {
            (built, repartition(other, Partitioning::RoundRobinBatch(partitions))?, PartitionMode::CollectLeft)
        } else {
            (built, other, PartitionMode::CollectLeft)
        };
        let (left, right) = if side == JoinSide::Left { (built, probing) } else { (probing, built) };
        self.hash_join(left, right, side, mode)
    }

    /// Gives the small side's keys to the scans that wait for them.
    fn send_keys(&self, small: &Arc<Spool>, large: Plan, context: &TaskContext) -> Result<Plan> {
        let (choice, schema) = (&self.choice, &small.schema);
        let null_matches = self.null_aware || self.null_equality == NullEquality::NullEqualsNull;
        let mut keys = Vec::new();
        for (key, most) in self.keys(choice.small).iter().zip(&choice.most_keys) {
            keys.push(
                most.map(|most| Keys::collect(small, key, schema, null_matches, most, free_memory(context) / 4))
                    .transpose()?,
            );
        }
        if self.null_aware {
            // Whether the right side is empty, or has a NULL, is part of the answer.
            match &mut keys[..] {
                [Some(Keys::Known { with_null: true, .. })] => keys.clear(),
                [Some(Keys::Known { with_null, .. })] => *with_null = true,
                _ => {}
            }
        }
        let known = |key: usize| match keys.get(key)? {
            Some(Keys::Known { values, with_null }) => Some((Arc::clone(values), *with_null)),
            _ => None,
        };
        let keyed = large.transform_up(|plan| {
            let remote = plan.downcast_ref::<RemoteScanExec>().and_then(|scan| scan.with_keys(choice.id, &keys));
            let stored = plan.downcast_ref::<StoredScanExec>().and_then(|scan| scan.with_keys(choice.id, known));
            let keyed = remote.map(|scan| Arc::new(scan) as Plan).or(stored.map(|scan| Arc::new(scan) as Plan));
            Ok(keyed.map_or(Transformed::no(plan), Transformed::yes))
        })?;
        Ok(keyed.data)
    }

    /// Reduces NOT IN to a plain anti join, by leaving out the left rows whose answer is unknown.
    fn known_rows(&self, left: Plan, right: &Arc<Spool>) -> Result<Plan> {
        let (left_key, right_key) = &self.on[0];
        let mut condition: PhysicalExprRef =
            if right.rows == 0 { lit(true) } else { Arc::new(IsNotNullExpr::new(Arc::clone(left_key))) };
        for batch in right.batches() {
            let batch = batch?;
            if right_key.evaluate(&batch)?.into_array(batch.num_rows())?.logical_null_count() > 0 {
                condition = lit(false);
            }
        }
        Ok(Arc::new(FilterExec::try_new(condition, left)?))
    }

    async fn prepare(&self, left: Plan, right: Plan, partitions: usize, context: &Arc<TaskContext>) -> Result<Work> {
        let mut side = self.choice.small;
        let (small, large) = if side == JoinSide::Left { (left, right) } else { (right, left) };
        let mut small = Spool::collect(small, context).await?;
        let mut report = vec![format!(
            "collected {}{}",
            count(small.rows, "row"),
            if small.is_spilled() { ", spilled to disk" } else { "" }
        )];
        let mut large = self.send_keys(&small, large, context)?;
        if self.null_aware {
            if side == JoinSide::Left {
                (large, small, side) =
                    (small.plan(partitions)?, Spool::collect(large, context).await?, JoinSide::Right);
            }
            large = self.known_rows(large, &small)?;
        }
        let fits = |rows: &Spool| build_bytes(rows) < free_memory(context) / 2;
        let work = if fits(&small) && (small.rows < MANY_ROWS || self.choice.large_rows >= small.rows as f64) {
            Work::Whole(self.build_on(side, &small, large, partitions)?)
        } else {
            let mut large = Spool::collect(large, context).await?;
            if build_bytes(&large) < build_bytes(&small) {
                report.push(format!(
                    "the other side turned out smaller, with {}, and was built on",
                    count(large.rows, "row")
                ));
                (small, large, side) = (large, small, side.negate());
            }
            if fits(&small) {
                Work::Whole(self.build_on(side, &small, large.plan(partitions)?, partitions)?)
            } else {
                let pair = if side == JoinSide::Left { (small, large) } else { (large, small) };
                let buckets = self.cut(pair, free_memory(context) / (2 * partitions + 1), 1, context).await?;
                report.push(format!(
                    "neither side fit in memory_limit: joined on disk in {}",
                    count(buckets.len(), "part")
                ));
                Work::Buckets(buckets.into())
            }
        };
        *self.choice.report.lock() = report;
        Ok(work)
    }

    fn cut<'a>(
        &'a self,
        (left, right): Pair,
        budget: usize,
        depth: u64,
        context: &'a TaskContext,
    ) -> BoxFuture<'a, Result<Vec<Pair>>> {
        Box::pin(async move {
            let needed = build_bytes(&left).min(build_bytes(&right));
            if needed <= budget || depth > MAX_CUTS {
                return Ok(vec![(left, right)]);
            }
            let buckets = (needed / budget.max(1) * 2).clamp(2, grace::MAX_BUCKETS);
            let lefts = grace::cut(&left, &self.keys(JoinSide::Left), buckets, depth, context).await?;
            let rights = grace::cut(&right, &self.keys(JoinSide::Right), buckets, depth, context).await?;
            drop((left, right));
            let mut pairs = Vec::new();
            for pair in lefts.into_iter().zip(rights) {
                pairs.extend(self.cut(pair, budget, depth + 1, context).await?);
            }
            Ok(pairs)
        })
    }

    fn join_bucket(&self, (left, right): &Pair, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let plan = match build_bytes(left) <= build_bytes(right) {
            true => self.build_on(JoinSide::Left, left, right.plan(1)?, 1)?,
            false => self.build_on(JoinSide::Right, right, left.plan(1)?, 1)?,
        };
        execute_stream(plan, context)
    }
}

impl std::fmt::Debug for KeyedJoinExec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for KeyedJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "KeyedJoinExec: join_type={}, small={}", self.spec.join_type, self.spec.choice.small)
    }
}

impl ExecutionPlan for KeyedJoinExec {
    fn name(&self) -> &str {
        "KeyedJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.left, &self.right]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        let streamed = |side| self.spec.choice.small != side && self.spec.choice.large_rows >= MANY_ROWS as f64;
        vec![streamed(JoinSide::Left), streamed(JoinSide::Right)]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let (left, right) = (Arc::clone(&children[0]), Arc::clone(&children[1]));
        Ok(Arc::new(Self::new(Arc::clone(&self.spec), left, right, self.properties.partitioning.partition_count())?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.properties.partitioning.partition_count();
        let work = self.work.get_or_init(|| {
            let (spec, left, right, context) =
                (Arc::clone(&self.spec), Arc::clone(&self.left), Arc::clone(&self.right), Arc::clone(&context));
            async move { spec.prepare(left, right, partitions, &context).await.map_err(Arc::new) }.boxed().shared()
        });
        let (work, spec) = (work.clone(), Arc::clone(&self.spec));
        let batches = async move {
            Ok::<_, DataFusionError>(match work.await.map_err(DataFusionError::Shared)? {
                Work::Whole(plan) if partition < plan.output_partitioning().partition_count() => {
                    plan.execute(partition, context)?.boxed()
                }
                Work::Whole(_) => stream::empty().boxed(),
                Work::Buckets(buckets) => {
                    let own = stream::iter((partition..buckets.len()).step_by(partitions));
                    own.map(move |n| spec.join_bucket(&buckets[n], Arc::clone(&context))).try_flatten().boxed()
                }
            })
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}
