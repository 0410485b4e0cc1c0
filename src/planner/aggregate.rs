//! Starts an aggregate at the source.
//!
//! Where all of it can be sent, `Aggregate(k; sum(v)) → Scan(t)` becomes `Scan(t GROUP BY k)`.
//! Otherwise, and below a join, the source groups by every column that is still needed and returns
//! partial results, which are combined here:
//! `Aggregate(a.tier; avg(t.v)) → Join(a.k = t.k)` becomes
//! `sum(s) / sum(n) → Aggregate(a.tier) → Join → Scan(t: k, sum(v) s, count(v) n GROUP BY k)`.
//!
//! Not for a function that needs each row, such as `median`, nor for a sum of floats, whose
//! rounding depends on who adds them. And not where nearly every row would be a group.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    self as local, Aggregate, ExprSchemable, Filter, Join, LogicalPlan, Projection, cast, lit, when,
};
use farjoin_connector::Compares;
use farjoin_connector::dialect::Sum;
use farjoin_connector::query::{Alias, Expr, Form};
use farjoin_connector::values::NUMERIC;
use itertools::Itertools;

use super::allow::{Allow, KeptLocal, differs};
use super::cost;
use super::remote_scan::RemoteScan;
use super::route::{column_at, is_strict, substitute};
use super::term::{Role, Term};
use crate::run::Run;
use crate::semantics::arithmetic::Operation;
use crate::semantics::total::Total;

/// Grouping is sent if it is expected to leave at most this share of the rows.
const MAX_GROUP_SHARE: f64 = 0.5;
/// Under this many rows either way is quick, and moving fewer is the better habit.
const FEW_ROWS: f64 = 1e6;
/// Past this many groups of few rows each, the source's hash table misses its cache, and it stops working in parallel.
const MANY_GROUPS: f64 = 20_000.0;

pub(super) fn push(node: Aggregate, run: &Run) -> Result<LogicalPlan> {
    let original = LogicalPlan::Aggregate(node.clone());
    let Some(flat) = Flat::of(&node) else { return Ok(original) };
    let mut reachable = Vec::new();
    find_scans(&flat.input, false, &mut reachable);
    let Some((scan, optional)) = reachable.into_iter().max_by(|a, b| a.0.rows.total_cmp(&b.0.rows)) else {
        return Ok(original);
    };
    match Split::new(&flat, scan, optional, run).plan(&node) {
        Ok(plan) => Ok(plan),
        Err(reason) => replace_scan(original, &scan.clone().noting(format!("aggregated here, as {reason}"))),
    }
}

/// A semi or anti join asks only whether a row is there, so the source need not repeat one.
pub(super) fn distinct_side(mut join: Join, run: &Run) -> Result<LogicalPlan> {
    let asks_only = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark);
    if asks_only && RemoteScan::of(&join.right).is_some_and(|scan| scan.is_plain() && !scan.terms.is_empty()) {
        let columns = join.right.schema().columns().into_iter().map(local::Expr::Column).collect();
        let distinct = push(Aggregate::try_new(Arc::clone(&join.right), columns, Vec::new())?, run)?;
        if RemoteScan::of(&distinct).is_some() {
            join.right = Arc::new(distinct);
        }
    }
    Ok(LogicalPlan::Join(join))
}

fn replace_scan(plan: LogicalPlan, with: &RemoteScan) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| match RemoteScan::of(&node) {
        Some(scan) if scan.id == with.id => Ok(Transformed::yes(with.clone().into_plan())),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(replace)?.data)
}

/// An aggregate, seen through the projections and aliases below it.
struct Flat {
    input: Arc<LogicalPlan>,
    groups: Vec<local::Expr>,
    calls: Vec<AggregateFunction>,
}

impl Flat {
    fn of(node: &Aggregate) -> Option<Self> {
        let (mut input, mut exprs) = (Arc::clone(&node.input), [&node.group_expr[..], &node.aggr_expr[..]].concat());
        loop {
            let (below, columns) = match &*input {
                LogicalPlan::Projection(projection) => (Arc::clone(&projection.input), projection.expr.clone()),
                LogicalPlan::SubqueryAlias(alias) => {
                    (Arc::clone(&alias.input), (0..).map_while(|n| column_at(&alias.input, n)).collect())
                }
                _ => break,
            };
            exprs = exprs
                .iter()
                .map(|expr| substitute(expr, input.schema(), |n| columns.get(n).cloned()))
                .collect::<Option<_>>()?;
            input = below;
        }
        if exprs.iter().any(|expr| expr.is_volatile() || super::push::has_subquery(expr)) {
            return None;
        }
        let mut exprs = exprs.into_iter().map(|expr| expr.unalias_nested().data);
        let groups = exprs.by_ref().take(node.group_expr.len()).collect();
        let calls = exprs
            .map(|expr| if let local::Expr::AggregateFunction(call) = expr { Some(call) } else { None })
            .collect::<Option<_>>()?;
        Some(Self { input, groups, calls })
    }
}

fn is_picking(projection: &Projection) -> bool {
    projection.expr.iter().all(|expr| expr.try_as_col().is_some())
}

/// The scans whose rows reach the top of the plan, each with whether an outer join may put NULLs in their place.
fn find_scans<'a>(plan: &'a LogicalPlan, optional: bool, found: &mut Vec<(&'a RemoteScan, bool)>) {
    match plan {
        LogicalPlan::Projection(projection) if is_picking(projection) => find_scans(&projection.input, optional, found),
        LogicalPlan::Filter(filter) if !filter.predicate.is_volatile() => find_scans(&filter.input, optional, found),
        LogicalPlan::Join(join) if !plan.expressions().iter().any(local::Expr::is_volatile) => {
            use JoinType::*;
            if !matches!(join.join_type, RightSemi | RightAnti | RightMark) {
                find_scans(&join.left, optional || matches!(join.join_type, Right | Full), found);
            }
            if !matches!(join.join_type, LeftSemi | LeftAnti | LeftMark) {
                find_scans(&join.right, optional || matches!(join.join_type, Left | Full), found);
            }
        }
        _ => found.extend(RemoteScan::of(plan).filter(|scan| scan.is_relational()).map(|scan| (scan, optional))),
    }
}

/// Rebuilds the path to a scan around its replacement, without the projections that would hide the new columns.
/// Collects the conditions on the way.
fn rebuild(plan: &LogicalPlan, scan: &RemoteScan, conditions: &mut Vec<local::Expr>) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(RemoteScan::of(node).is_some_and(|found| found.id == scan.id)))? {
        return Ok(plan.clone());
    }
    let mut below = |input: &LogicalPlan| rebuild(input, scan, conditions).map(Arc::new);
    let rebuilt = match plan {
        LogicalPlan::Projection(projection) => return rebuild(&projection.input, scan, conditions),
        LogicalPlan::Filter(filter) => {
            LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), below(&filter.input)?)?)
        }
        LogicalPlan::Join(join) => {
            let Join { on, filter, join_type, join_constraint, null_equality, null_aware, .. } = join.clone();
            LogicalPlan::Join(Join::try_new(
                below(&join.left)?,
                below(&join.right)?,
                on,
                filter,
                join_type,
                join_constraint,
                null_equality,
                null_aware,
            )?)
        }
        _ => return Ok(scan.clone().into_plan()),
    };
    conditions.extend(rebuilt.expressions());
    Ok(rebuilt)
}

/// Why an aggregate is not sent.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Inexact(#[from] KeptLocal),
    #[error("{0}() needs every row")]
    NeedsRows(String),
    #[error("nearly every row would be a group")]
    ManyGroups,
    #[error("fetching the rows is cheaper than the source's work on them")]
    Dearer,
    #[error("it cannot be split")]
    Unsplittable,
}

impl From<datafusion::error::DataFusionError> for Refusal {
    fn from(_: datafusion::error::DataFusionError) -> Self {
        Self::Unsplittable
    }
}

/// An aggregate being divided between a scan and this machine.
struct Split<'a> {
    flat: &'a Flat,
    /// The scan, as a subquery if it was grouped or limited.
    scan: RemoteScan,
    optional: bool,
    /// The columns of the grouped scan.
    keys: Vec<(Column, Term)>,
    partials: Vec<(Column, Term)>,
    /// The aggregates that are still computed here.
    merges: Vec<local::Expr>,
    /// The call that is being split, after which its partial results are named.
    call: String,
    /// The source's time for each row.
    work: f64,
}

impl<'a> Split<'a> {
    fn new(flat: &'a Flat, scan: &RemoteScan, optional: bool, run: &Run) -> Self {
        let scan = if scan.is_plain() { scan.clone() } else { scan.clone().nested(Alias(run.next_id())) };
        Self {
            flat,
            scan,
            optional,
            keys: Vec::new(),
            partials: Vec::new(),
            merges: Vec::new(),
            call: "count(*)".to_owned(),
            work: 20.0,
        }
    }

    fn allow(&self) -> Allow<'_> {
        Allow::rows_of(&self.scan)
    }

    /// Whether the source can compute this for each row, ahead of the joins.
    fn is_own(&self, expr: &local::Expr) -> bool {
        expr.column_refs().iter().all(|column| self.scan.schema.has_column(column))
            && (!self.optional || is_strict(expr))
    }

    fn column(&self, kind: &str, n: usize) -> Column {
        Column::new_unqualified(format!("{kind} #{}.{n}", self.scan.id))
    }

    fn add_key(&mut self, expr: &local::Expr) -> Result<local::Expr, KeptLocal> {
        let term = self.allow().term(expr)?;
        // Where equal values are identical, the column groups as it is, and an index may serve.
        let is_raw = term.compares.lookup.is_some_and(|lookup| lookup.precision == farjoin_connector::Precision::Exact)
            && term.read == Form::SAME;
        let value = term
            .orderable()
            .map(|exact| if is_raw { term.value.clone() } else { exact })
            .ok_or_else(|| differs(&term))?;
        let column = expr.try_as_col().cloned().unwrap_or_else(|| self.column("key", self.keys.len()));
        if !self.keys.iter().any(|(known, _)| *known == column) {
            self.work += cost::value(&term.data_type) / 2.0;
            let compares = if is_raw { term.compares.clone() } else { Compares::new(term.compares.exact, None) };
            self.keys
                .push((column.clone(), Term { value, compares, role: Role::GroupKey(Box::new(term.clone())), ..term }));
        }
        Ok(local::Expr::Column(column))
    }

    /// Makes keys of the scan's columns in an expression that is computed here.
    fn keep_columns(&mut self, expr: &local::Expr) -> Result<(), KeptLocal> {
        let own = expr
            .column_refs()
            .into_iter()
            .filter(|column| self.scan.schema.has_column(column))
            .cloned()
            .sorted()
            .collect_vec();
        own.into_iter().try_for_each(|column| self.add_key(&local::Expr::Column(column)).map(drop))
    }

    fn add_partial(&mut self, value: Expr, data_type: DataType) -> local::Expr {
        let known = self.partials.iter().position(|(_, term)| term.value == value).unwrap_or_else(|| {
            self.work += cost::value(&data_type) / 2.0;
            let term = Term { role: Role::Aggregate, ..Term::computed(value, data_type, self.scan.reader.dialect) };
            self.partials.push((self.column(&self.call, self.partials.len()), term));
            self.partials.len() - 1
        });
        local::Expr::Column(self.partials[known].0.clone())
    }

    fn count_rows(&mut self) -> local::Expr {
        let form = self.scan.reader.dialect.functions.count;
        self.add_partial(form.of(Expr::Form(Form("*"), Vec::new())), DataType::Int64)
    }

    /// How many of the scan's rows a row of the join stands for. A row of NULLs stands for one.
    fn weight(&mut self) -> Result<local::Expr> {
        let rows = self.count_rows();
        if self.optional { when(rows.clone().is_null(), lit(1_i64)).otherwise(rows) } else { Ok(rows) }
    }

    fn merge(&mut self, call: local::Expr) -> local::Expr {
        let name = self.column("total", self.merges.len());
        self.merges.push(call.alias(&name.name));
        local::Expr::Column(name)
    }

    /// The argument of a call at the source, with its FILTER folded in.
    fn argument(&self, call: &AggregateFunction) -> Option<(Expr, Term)> {
        let ([argument], false) = (&call.params.args[..], call.params.distinct) else { return None };
        let term = self.allow().term(argument).ok().filter(|_| self.is_own(argument))?;
        // A count needs only to know of NULL.
        let value = if call.func.name() == "count" { term.exact().unwrap_or(term.read()) } else { term.orderable()? };
        let Some(filter) = &call.params.filter else { return Some((value, term)) };
        let filter = self.allow().exact_condition(filter).ok().filter(|_| self.is_own(filter))?;
        Some((Expr::Case { branches: vec![(filter, value)], otherwise: None }, term))
    }

    /// A call's partial result from the source: a count, a least or greatest value, or a sum of type `sum_type`.
    fn partial(&mut self, call: &AggregateFunction, name: &str, sum_type: Option<&DataType>) -> Option<local::Expr> {
        let functions = &self.scan.reader.dialect.functions;
        if name == "count" && counts_rows(call) {
            return (!self.optional).then(|| self.count_rows());
        }
        let (value, term) = self.argument(call)?;
        self.call = format!("{name}({})", call.params.args[0].schema_name());
        let typed = |value, data_type| (functions.cast)(data_type).unwrap_or(Form::SAME).of(value);
        Some(match (name, functions.sum, sum_type) {
            ("count", ..) if !term.nullable && call.params.filter.is_none() => self.count_rows(),
            ("count", ..) => self.add_partial(functions.count.of(value), DataType::Int64),
            ("min" | "max", ..) if !matches!(term.data_type, DataType::Boolean | DataType::Binary) => {
                let column = self
                    .add_partial(Form(if name == "min" { "min({0})" } else { "max({0})" }).of(value), term.data_type);
                self.partials
                    .iter_mut()
                    .filter(|(known, _)| column.try_as_col() == Some(known))
                    .for_each(|(_, partial)| partial.read = term.read);
                column
            }
            ("sum", Sum::Exact { integers, decimals }, Some(to)) => {
                // The source widens an integer for itself, and sums a narrow one faster.
                let narrow = call
                    .params
                    .args
                    .first()
                    .and_then(crate::semantics::cast::parts)
                    .filter(|_| call.params.filter.is_none());
                let narrow = narrow
                    .and_then(|(operand, _)| self.allow().term(operand).ok())
                    .filter(|operand| operand.data_type.is_integer());
                let value = narrow.and_then(|operand| operand.exact()).unwrap_or(value);
                self.add_partial(
                    typed(if term.data_type.is_integer() { integers } else { decimals }.of(value), to),
                    to.clone(),
                )
            }
            ("sum", Sum::Halves { high, low }, Some(to)) if term.data_type.is_integer() => {
                let [high, low] = [high, low].map(|half| {
                    cast(self.add_partial(half.of(value.clone()), DataType::Int64), DataType::Decimal128(19, 0))
                });
                cast(
                    Operation::Add
                        .of(Operation::Multiply.of(high, lit(ScalarValue::Decimal128(Some(1 << 32), 10, 0))), low),
                    to.clone(),
                )
            }
            _ => return None,
        })
    }

    fn count(&mut self, call: &AggregateFunction) -> Result<local::Expr, Refusal> {
        let each = match self.partial(call, "count", None) {
            Some(partial) => partial,
            None => {
                let counted = call
                    .params
                    .args
                    .iter()
                    .map(|argument| argument.clone().is_not_null())
                    .chain(call.params.filter.as_deref().cloned());
                let counted = counted.reduce(local::Expr::and).unwrap_or(lit(true));
                self.keep_columns(&counted)?;
                if counts_rows(call) { self.weight()? } else { when(counted, self.weight()?).end()? }
            }
        };
        let total = self.merge(Total::SUM.function().call(vec![each]));
        Ok(when(total.clone().is_null(), lit(0_i64)).otherwise(total)?)
    }

    fn sum(&mut self, call: &AggregateFunction, wide: &DataType) -> Result<local::Expr, Refusal> {
        let each = match self.partial(call, "sum", Some(wide)) {
            Some(partial) => partial,
            None => {
                let weighted = Operation::Multiply.of(
                    cast(call.params.args[0].clone(), wide.clone()),
                    cast(self.weight()?, DataType::Decimal128(19, 0)),
                );
                let each = call
                    .params
                    .filter
                    .as_deref()
                    .map_or(Ok(weighted.clone()), |filter| when(filter.clone(), weighted).end())?;
                self.keep_columns(&each)?;
                each
            }
        };
        Ok(self.merge(Total::SUM.function().call(vec![each])))
    }

    /// A call's result, from the merges.
    fn combined(&mut self, call: &AggregateFunction) -> Result<local::Expr, Refusal> {
        let (name, whole) = (call.func.name(), local::Expr::AggregateFunction(call.clone()));
        let wide = call
            .params
            .args
            .first()
            .and_then(|argument| Total::wide_type(&argument.get_type(self.flat.input.schema()).ok()?));
        match (name, wide) {
            ("min" | "max", _) if let Some(partial) = self.partial(call, name, None) => {
                Ok(self.merge(call.func.call(vec![partial])))
            }
            // These do not mind how often a row comes.
            _ if call.params.distinct || matches!(name, "min" | "max" | "bool_and" | "bool_or") => {
                self.keep_columns(&whole)?;
                Ok(self.merge(whole))
            }
            ("count", _) => self.count(call),
            ("sum", Some(wide)) => self.sum(call, &wide),
            // In any other wide type the quotient would be rounded twice.
            ("avg", Some(wide @ DataType::Decimal128(..))) | ("avg", Some(wide @ NUMERIC)) => {
                Ok(Operation::Divide.of(self.sum(call, &wide)?, cast(self.count(call)?, DataType::Decimal128(19, 0))))
            }
            _ => Err(Refusal::NeedsRows(name.to_owned())),
        }
    }

    /// Every result straight from the source, if it can give them all.
    fn direct(&mut self, node: &Aggregate) -> Option<Vec<local::Expr>> {
        RemoteScan::of(&self.flat.input)?;
        let mut results = Vec::new();
        for group in &self.flat.groups {
            results.push(self.add_key(group).ok().filter(|_| group.any_column_refs())?);
        }
        for (call, field) in self.flat.calls.iter().zip(&node.schema.fields()[results.len()..]) {
            let exact = Some(field.data_type()).filter(|sum| Total::wide_type(sum).is_some());
            results.push(self.partial(call, call.func.name(), exact)?);
        }
        Some(results)
    }

    fn plan(mut self, node: &Aggregate) -> Result<LogicalPlan, Refusal> {
        let (input, results) = match self.direct(node) {
            Some(results) => (self.grouped_scan("all of it can be sent")?.into_plan(), results),
            None => {
                (self.keys, self.partials, self.work) = (Vec::new(), Vec::new(), 20.0);
                self.partly(node)?
            }
        };
        let restore = |(result, (qualifier, field)): (local::Expr, (Option<&_>, &Arc<Field>))| {
            Ok(result.cast_to(field.data_type(), input.schema())?.alias_qualified(qualifier.cloned(), field.name()))
        };
        let results = results.into_iter().zip(node.schema.iter()).map(restore).collect::<Result<_>>()?;
        Ok(super::push::columns(LogicalPlan::Projection(Projection::try_new(results, Arc::new(input))?))?)
    }

    fn partly(&mut self, node: &Aggregate) -> Result<(LogicalPlan, Vec<local::Expr>), Refusal> {
        let mut conditions = Vec::new();
        rebuild(&self.flat.input, &self.scan, &mut conditions)?;
        conditions.iter().try_for_each(|condition| self.keep_columns(condition))?;
        let mut groups = Vec::new();
        for group in &self.flat.groups {
            groups.push(match self.is_own(group) && group.any_column_refs() {
                true if let Ok(key) = self.add_key(group) => key,
                _ => self.keep_columns(group).map(|()| group.clone())?,
            });
        }
        let results: Vec<_> = self.flat.calls.iter().map(|call| self.combined(call)).try_collect()?;
        // With no key, the source returns a row even of no rows, which only a bare aggregate can take.
        let is_bare = groups.is_empty()
            && RemoteScan::of(&self.flat.input).is_some()
            && self.flat.calls.iter().all(|call| counts_rows(call) || self.argument(call).is_some());
        if self.keys.is_empty() && !is_bare {
            return Err(Refusal::Unsplittable);
        }
        let input = rebuild(&self.flat.input, &self.grouped_scan("the rest is done here")?, &mut Vec::new())?;
        let merged =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, std::mem::take(&mut self.merges))?);
        let group_columns = node.schema.fields().len() - results.len();
        if merged
            .schema()
            .fields()
            .iter()
            .filter(|field| !field.name().starts_with(&format!("total #{}.", self.scan.id)))
            .count()
            != group_columns
        {
            return Err(Refusal::Unsplittable);
        }
        let results = (0..group_columns).filter_map(|n| column_at(&merged, n)).chain(results).collect();
        Ok((merged, results))
    }

    fn grouped_scan(&self, rest: &str) -> Result<RemoteScan, Refusal> {
        let scan = &self.scan;
        let distinct = |(_, key): &(Column, Term)| scan.distinct(key);
        let known: f64 = self.keys.iter().filter_map(distinct).product();
        let groups = if self.keys.iter().all(|key| distinct(key).is_some()) { known.min(scan.rows) } else { scan.rows };
        let arithmetic = |call: &AggregateFunction| call.params.args.iter().map(decimal_operations).sum::<f64>();
        let work = self.work + self.flat.calls.iter().map(arithmetic).sum::<f64>() * cost::value(&NUMERIC);
        let crowded = known > MANY_GROUPS.max(scan.rows / 50.0);
        let work = if crowded { work + cost::REMOTE_BUILD } else { work };
        let has_join = RemoteScan::of(&self.flat.input).is_none();
        if known > scan.rows * MAX_GROUP_SHARE && !self.keys.is_empty() && (has_join || scan.rows > FEW_ROWS) {
            return Err(Refusal::ManyGroups);
        } else if scan.rows > FEW_ROWS && work > 1.25 * cost::row(scan, &scan.terms) {
            return Err(Refusal::Dearer);
        }
        let columns = || self.keys.iter().chain(&self.partials);
        let field = |(column, term): &(Column, Term)| {
            (column.relation.clone(), Arc::new(Field::new(&column.name, term.data_type.clone(), term.nullable)))
        };
        let mut grouped = RemoteScan {
            terms: columns().map(|(_, term)| term.clone()).collect(),
            schema: Arc::new(DFSchema::new_with_metadata(columns().map(field).collect(), Default::default())?),
            grouped: true,
            rows: groups,
            basis: "groups at most",
            work: scan.work + scan.rows * work,
            ..scan.clone()
        };
        grouped.select_mut().group_by = self.keys.iter().map(|(_, key)| key.value.clone()).collect();
        Ok(grouped.noting(format!("aggregated at the source, which moves fewer rows; {rest}")))
    }
}

/// Whether the call is `count(*)`.
fn counts_rows(call: &AggregateFunction) -> bool {
    let constant = |argument: &local::Expr| argument.as_literal().is_some_and(|value| !value.is_null());
    call.func.name() == "count"
        && !call.params.distinct
        && call.params.filter.is_none()
        && call.params.args.iter().all(constant)
}

/// How many operations on decimals an expression has at most. The source makes each on a number of any length.
fn decimal_operations(expr: &local::Expr) -> f64 {
    let mut operations = 0.0;
    let _ = expr.apply(|expr| {
        let is_integer =
            |operand: &local::Expr| operand.as_literal().is_some_and(|value| value.data_type().is_integer());
        operations +=
            f64::from(Operation::parts(expr).is_some_and(|(_, left, right)| !is_integer(left) && !is_integer(right)));
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    });
    operations
}
