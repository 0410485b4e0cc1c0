//! Decides, once the true keys are known, which statements fetch a scan's rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::sort;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use farjoin_connector::dialect::Staging;
use farjoin_connector::query::{Relation, Select, Set};
use farjoin_connector::{Layout, Precision};

use super::keys::{Keys, OwnKeys};
use super::paging::Paging;
use super::scan::RemoteScanExec;
use crate::planner::allow::Allow;
use crate::planner::cost;
use crate::planner::explain::count;
use crate::planner::key_target::KeyTarget;
use crate::planner::remote_scan::RemoteScan;
use crate::planner::size::whole;
use crate::settings::JoinReduction;

/// Most keys in one array constant. The server takes about 330 bytes a key to plan it.
const MAX_ARRAY_KEYS: usize = 1_000_000;
/// A range of pages is one statement, and when packed one message.
const PAGES_PER_RANGE: u64 = 1024;
/// Ranges pay once this share of a table comes back. Below it the server's own parallel scan is faster.
const SPLIT_SHARE: f64 = 0.04;
/// Testing a range that keeps more of the rows than this costs more than it saves.
const MAX_RANGE_SHARE: f64 = 0.9;
/// A driver that keeps a whole result in memory reads more rows than this in pages.
const PAGED_ROWS: f64 = 100_000.0;
/// So many rows take less time than a round trip to a distant source.
const FEW_ROWS: f64 = 50_000.0;

/// One statement, or a few that must follow one another on a connection.
pub(super) enum Job {
    Verbatim(Arc<str>),
    Query {
        select: Box<Select>,
        layout: Layout,
        keys: usize,
        own_keys: Option<OwnKeys>,
    },
    /// Loads the keys into a temporary table. If the source refuses that, they go in batches.
    Staged {
        select: Box<Select>,
        filter: Box<KeyFilter>,
        keys: usize,
        batch_keys: usize,
    },
    Paged {
        paging: Box<Paging>,
        keys: usize,
    },
}

/// The keys for one of a scan's slots, in the column's type.
#[derive(Clone)]
pub(super) struct KeyFilter {
    pub target: KeyTarget,
    key: datafusion::physical_expr::PhysicalExprRef,
    name: String,
    pub values: ArrayRef,
    pub with_null: bool,
    /// The share of the rows that these keys are expected to keep.
    share: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum PastCap {
    Unreduced,
    Batches,
    Staged,
}

impl KeyFilter {
    fn sorted(self) -> Result<Self> {
        Ok(Self { values: sort(&self.values, None)?, ..self })
    }

    /// How many keys fit in one statement.
    fn per_statement(&self, scan: &RemoteScan, cap: usize) -> usize {
        let bytes = self.values.to_data().get_slice_memory_size().unwrap_or_default() / self.values.len().max(1);
        let written = 2 * bytes + self.target.bytes_per_constant();
        (scan.reader.dialect.max_statement_bytes / scan.slots.len().max(1) / (written + written / 4)).clamp(1, cap)
    }

    /// One statement for each run of keys. NULL goes to the first.
    pub fn batches(
        &self,
        scan: &RemoteScan,
        select: &Select,
        size: usize,
        other_keys: usize,
        as_array: bool,
    ) -> Vec<Job> {
        let starts = (0..self.values.len().max(1)).step_by(size);
        let shared = starts.len() > 1 && self.target.precision() == Precision::Superset;
        let job = |start| {
            let (values, with_null) =
                (self.values.slice(start, size.min(self.values.len() - start)), self.with_null && start == 0);
            let mut select = Box::new(select.clone());
            select.filters.extend(self.target.range_ahead(&values, with_null, scan));
            let set = if as_array { Set::Array(Arc::clone(&values)) } else { self.target.list(Arc::clone(&values)) };
            select.filters.push(self.target.among((!values.is_empty()).then_some(set), with_null));
            let keys = values.len() + other_keys;
            Job::Query {
                select,
                layout: Layout::Rows,
                keys,
                own_keys: shared.then(|| OwnKeys::new(Arc::clone(&self.key), values, with_null)),
            }
        };
        starts.map(job).collect()
    }
}

struct Chooser<'a> {
    exec: &'a RemoteScanExec,
    scan: &'a RemoteScan,
    select: Select,
    cap: usize,
    /// The keys in `select` so far, and the share of the rows that they keep.
    keys: usize,
    share: f64,
    uses_index: bool,
    report: Vec<String>,
}

pub(super) fn choose(exec: &RemoteScanExec, context: &TaskContext) -> Result<Vec<Job>> {
    let scan = &*exec.scan;
    let select = match scan.statement() {
        Ok(select) => select,
        Err(sql) => return Ok(vec![Job::Verbatim(sql)]),
    };
    let cap = scan.key_settings(&exec.run.settings).0;
    let mut chooser =
        Chooser { exec, scan, select, cap, keys: 0, share: 1.0, uses_index: scan.uses_index, report: Vec::new() };
    let jobs = chooser.jobs(context)?;
    scan.report.lock().strategy = chooser.report;
    Ok(jobs)
}

impl Chooser<'_> {
    fn jobs(&mut self, context: &TaskContext) -> Result<Vec<Job>> {
        let allow = Allow::rows_of(self.scan);
        self.select
            .filters
            .extend(self.exec.late_filters()?.iter().filter_map(|late| Some(allow.filter(late).ok()?.0)));
        let mut filters = self.key_filters()?;
        if let Some(empty) = filters.iter().find(|filter| filter.values.is_empty() && !filter.with_null) {
            self.report.push(format!("no keys for {}: nothing was fetched", empty.name));
            return Ok(Vec::new());
        }
        filters.sort_by(|a, b| a.share.total_cmp(&b.share));
        let (lists, past_cap): (Vec<_>, Vec<_>) =
            filters.into_iter().partition(|f| f.values.len() <= f.per_statement(self.scan, self.cap));
        for filter in lists {
            self.add_list(filter.sorted()?);
        }
        let Some(filter) = past_cap.into_iter().next() else { return Ok(self.whole()) };
        let keys = format!("{} for {}, past the cap of {}", count(filter.values.len(), "key"), filter.name, self.cap);
        let (way, why) = self.past_cap(&filter, context)?;
        let batch_keys = filter.per_statement(self.scan, self.cap);
        let (jobs, how) = match (way, &self.scan.reader.dialect.staging) {
            (PastCap::Unreduced, _) => (self.whole(), "not sent".to_owned()),
            (PastCap::Batches, _) => {
                let jobs = filter.sorted()?.batches(self.scan, &self.select, batch_keys, self.keys, false);
                let how = format!("sent in {} IN clauses", jobs.len());
                (jobs, how)
            }
            (PastCap::Staged, Staging::Array) => {
                let size = filter.per_statement(self.scan, MAX_ARRAY_KEYS);
                let size = filter.values.len().div_ceil(filter.values.len().div_ceil(size));
                (
                    filter.sorted()?.batches(self.scan, &self.select, size, self.keys, true),
                    "staged as an array".to_owned(),
                )
            }
            (PastCap::Staged, _) => {
                let job = Job::Staged {
                    select: Box::new(self.select.clone()),
                    filter: Box::new(filter.sorted()?),
                    keys: self.keys,
                    batch_keys,
                };
                (vec![job], "staged in a temporary table".to_owned())
            }
        };
        self.report.insert(0, format!("{keys}: {how} ({why})"));
        Ok(jobs)
    }

    fn key_filters(&mut self) -> Result<Vec<KeyFilter>> {
        let mut filters = Vec::new();
        for (slot, planned) in self.exec.slots.iter().zip(&self.scan.slots) {
            let (name, target) = (planned.expr.schema_name().to_string(), planned.target.clone());
            match &slot.keys {
                None => self.report.push(format!("keys for {name} not sent: NOT IN of a NULL needs every row")),
                Some(Keys::TooMany(seen)) => self.report.push(format!(
                    "at least {} for {name}: not sent (past the cap or memory_limit)",
                    count(*seen, "key")
                )),
                Some(Keys::Known { values, with_null }) => match target.sendable(values, self.scan.reader.dialect)? {
                    None => {
                        self.report.push(format!("keys for {name} not sent: one cannot be written for this source"))
                    }
                    Some(values) => {
                        let share = self.scan.share_of(&target, values.len() as f64);
                        filters.push(KeyFilter {
                            target,
                            key: Arc::clone(&slot.key),
                            name,
                            values,
                            with_null: *with_null,
                            share,
                        });
                    }
                },
            }
        }
        Ok(filters)
    }

    fn add_list(&mut self, filter: KeyFilter) {
        self.report.push(format!("{} for {} sent in an IN clause", count(filter.values.len(), "key"), filter.name));
        self.keys += filter.values.len();
        // The keys of one join tend to pick the same rows, so their shares are not multiplied.
        self.share = self.share.min(filter.share);
        self.uses_index |= cost::index_serves(self.scan, &filter.target, filter.values.len() as f64);
        if let Some(Job::Query { select, .. }) = filter.batches(self.scan, &self.select, usize::MAX, 0, false).pop() {
            self.select = *select;
        }
    }

    fn past_cap(&mut self, filter: &KeyFilter, context: &TaskContext) -> Result<(PastCap, String)> {
        let can_stage = match self.scan.reader.dialect.staging {
            Staging::None => false,
            Staging::Array => filter.target.takes_arrays(),
            Staging::Table(_) => self.scan.reader.source.options.temp_tables,
        };
        let forced = |way| Ok((way, "as join_reduction says".to_owned()));
        match self.scan.key_settings(&self.exec.run.settings).1 {
            JoinReduction::Staged if can_stage => return forced(PastCap::Staged),
            JoinReduction::Staged => return Ok((PastCap::Batches, "they cannot be staged at this source".to_owned())),
            JoinReduction::Batches => return forced(PastCap::Batches),
            JoinReduction::InClause | JoinReduction::Off => return forced(PastCap::Unreduced),
            JoinReduction::Auto => {}
        }
        let keys = filter.values.len();
        let range = filter.target.range(&filter.values)?.filter(|_| !filter.with_null);
        // Without statistics, a range that the keys do not fill may well be that of the whole column.
        let is_telling = |span: &f64| self.scan.distinct(&filter.target.term).is_some() || *span <= 2.0 * keys as f64;
        let span = range.as_ref().and_then(|range| range.span).filter(is_telling);
        let range_share = span.map_or(1.0, |span| self.scan.share_of(&filter.target, span));
        let statements = |size: usize| keys.div_ceil(filter.per_statement(self.scan, size));
        let reduced = |statements, staged| cost::Reduced {
            keys: keys as f64,
            statements,
            staged,
            other_share: self.share,
            narrowed: self.uses_index,
        };
        let arrays = matches!(self.scan.reader.dialect.staging, Staging::Array);
        let mut ways = vec![
            (PastCap::Unreduced, cost::in_range(self.scan, &filter.target, self.share, range_share, self.uses_index)),
            (PastCap::Batches, reduced(statements(self.cap), false).cost(self.scan, &filter.target)),
        ];
        if can_stage {
            ways.push((
                PastCap::Staged,
                reduced(if arrays { statements(MAX_ARRAY_KEYS) } else { 1 }, true).cost(self.scan, &filter.target),
            ));
        }
        // The statements are printed one at a time, but each holds its keys a few times over.
        if keys.min(MAX_ARRAY_KEYS) * 64 > crate::batches::spool::free_memory(context) {
            ways.retain(|(way, _)| *way != PastCap::Staged);
        }
        ways.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut why = format!(
            "the cheapest way with {} and about {:.0}% of the rows expected",
            if filter.target.is_indexed() { "an index" } else { "no index" },
            filter.share * 100.0
        );
        if let (PastCap::Unreduced, Some(range)) =
            (ways[0].0, range.filter(|_| span.is_none() || range_share < MAX_RANGE_SHARE))
        {
            self.select.filters.extend(range.conditions);
            self.share = self.share.min(range_share);
            why.push_str("; their range was sent");
        }
        Ok((ways[0].0, why))
    }

    /// The statement as it stands, cut into ranges or pages if many rows come back.
    fn whole(&mut self) -> Vec<Job> {
        let (scan, keys) = (self.scan, self.keys);
        let query = |select, layout| Job::Query { select: Box::new(select), layout, keys, own_keys: None };
        let rows = scan.rows * self.share;
        // Without an index a large table takes long whatever comes back, and a hinted one has no statistics to tell.
        let is_quick = self.uses_index || scan.sizes.iter().all(|(_, rows)| *rows <= 20.0 * FEW_ROWS);
        let plain = if is_quick && rows <= FEW_ROWS { Layout::Few } else { Layout::Rows };
        let (Relation::Table(table, alias), true) = (&self.select.from, scan.is_plain()) else {
            return vec![query(self.select.clone(), plain)];
        };
        if scan.reader.buffers_results
            && (rows > PAGED_ROWS || keys == 0)
            && !self.uses_index
            && let Some(paging) = Paging::new(&self.select, table, *alias, scan.schema.inner())
        {
            self.report.push("read in pages by its key, as the driver keeps a whole result in memory".to_owned());
            return vec![Job::Paged { paging: Box::new(paging), keys }];
        }
        let share = if self.select.filters.is_empty() { 1.0 } else { rows / scan.table_rows(table) };
        let splits =
            self.exec.run.settings.pushdown && share >= SPLIT_SHARE && !self.uses_index && !scan.terms.is_empty();
        let Some(pages) = table.pages.filter(|pages| splits && pages.total > PAGES_PER_RANGE) else {
            return vec![query(self.select.clone(), plain)];
        };
        // A range covers that part of every leaf. The last is open, so all rows are read whatever the size said.
        let wanted = (PAGES_PER_RANGE as f64 / share.clamp(0.25, 1.0)) * pages.largest_leaf as f64 / pages.total as f64;
        let step = whole(wanted).max(1) as u64;
        let ranges = pages.largest_leaf.div_ceil(step);
        let packs = scan.terms.iter().all(|term| term.is_short());
        self.report.push(format!(
            "read in {ranges} ranges of pages{}, as much of the table comes back",
            if packs { ", packed" } else { "" }
        ));
        let range = |n: u64| {
            let mut select = self.select.clone();
            select.filters.insert(
                0,
                scan.reader.dialect.catalog.page_range(*alias, n * step, (n + 1 < ranges).then_some((n + 1) * step)),
            );
            query(select, if packs { Layout::Packed } else { Layout::Rows })
        };
        (0..ranges).map(range).collect()
    }
}
