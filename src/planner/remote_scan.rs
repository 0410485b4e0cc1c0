//! The plan node for all that one statement to a source does.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DFSchemaRef, FunctionalDependencies, Result};
use datafusion::logical_expr::{self as local, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use farjoin_connector::Table;
use farjoin_connector::query::{Alias, Expr, Relation, Select};
use parking_lot::Mutex;

use super::key_target::KeyTarget;
use super::term::{Role, Term};
use crate::run::reader::Reader;
use crate::settings::{JoinReduction, Settings};

/// The size of a table that nothing is known of. Too large a guess costs less than too small a one.
const UNKNOWN_ROWS: f64 = 1e6;

#[derive(Debug, Clone)]
pub(crate) struct RemoteScan {
    pub id: u32,
    pub reader: Arc<Reader>,
    /// Its tables, as the user wrote them.
    pub label: String,
    pub body: Body,
    /// What each column of `schema` is at the source.
    pub terms: Vec<Term>,
    pub schema: DFSchemaRef,
    /// Whether anything but a column list may be sent.
    pub open: bool,
    pub grouped: bool,
    /// Whether a hint calls it the large side.
    pub large: bool,
    /// Its rows before any keys, and how that is known.
    pub rows: f64,
    pub basis: &'static str,
    pub uses_index: bool,
    /// The size of each table, where a probe found it.
    pub sizes: Vec<(Arc<Table>, f64)>,
    /// The source's time for anything beyond reading its tables, in the units of [`super::cost`].
    pub work: f64,
    pub slots: Vec<KeySlot>,
    /// The share of its rows that the keys are expected to keep.
    pub keyed_share: f64,
    /// Filters that can be sent once a scalar subquery has its value.
    pub late_filters: Vec<local::Expr>,
    /// The reasons behind the plan, for EXPLAIN.
    pub notes: Vec<String>,
    pub report: Arc<Mutex<Report>>,
}

#[derive(Debug, Clone)]
pub(crate) enum Body {
    /// Its select list is filled in last, from the terms.
    Query(Box<Select>),
    Verbatim(Arc<str>),
}

/// A place for the values of one key of one join.
#[derive(Debug, Clone)]
pub(crate) struct KeySlot {
    pub join: u32,
    pub key: usize,
    /// The key, from the scan's columns.
    pub expr: local::Expr,
    pub target: KeyTarget,
}

/// What happened when the scan ran, for EXPLAIN ANALYZE.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub strategy: Vec<String>,
    pub first_sql: Option<String>,
    pub statements: usize,
    pub rows: usize,
}

impl Report {
    pub fn sent(&mut self, sql: &str) {
        self.first_sql.get_or_insert_with(|| sql.to_owned());
        self.statements += 1;
    }
}

impl RemoteScan {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }

    /// What DataFusion believed to be unique in the nodes that it replaces is dropped, as nothing could correct it here.
    pub fn into_plan(mut self) -> LogicalPlan {
        if !self.schema.functional_dependencies().is_empty()
            && let Ok(bare) = self.schema.as_ref().clone().with_functional_dependencies(FunctionalDependencies::empty())
        {
            self.schema = Arc::new(bare);
        }
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    pub fn noting(mut self, note: String) -> Self {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
        self
    }

    pub fn select(&self) -> Option<&Select> {
        if let Body::Query(select) = &self.body { Some(select) } else { None }
    }

    /// The query to add to. Only an open scan is added to, and it always has one.
    pub fn select_mut(&mut self) -> &mut Select {
        match &mut self.body {
            Body::Query(select) => select,
            Body::Verbatim(_) => unreachable!("the user's own SQL is never open"),
        }
    }

    /// The whole query, or else the user's own SQL.
    pub fn statement(&self) -> Result<Select, Arc<str>> {
        match &self.body {
            Body::Verbatim(sql) => Err(Arc::clone(sql)),
            // With no column and no key, an aggregate would stop being one.
            Body::Query(select) if self.grouped && self.terms.is_empty() => Ok(Select {
                columns: vec![Expr::Form(farjoin_connector::query::Form("COUNT(*)"), Vec::new())],
                ..(**select).clone()
            }),
            Body::Query(select) => {
                Ok(Select { columns: self.terms.iter().map(Term::read).collect(), ..(**select).clone() })
            }
        }
    }

    /// Its columns under the names that an error should give.
    pub fn source_schema(&self) -> SchemaRef {
        let fields = self.schema.fields().iter().zip(&self.terms).map(|(field, term)| {
            let name = term.catalog_column().map_or(field.name(), |column| &column.name);
            field.as_ref().clone().with_name(name)
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn is_limited(&self) -> bool {
        self.select().is_some_and(|select| select.limit.is_some())
    }

    /// Whether each row of it is a row of its FROM clause.
    pub fn is_plain(&self) -> bool {
        !self.grouped && !self.is_limited()
    }

    /// Whether joins, grouping and ordering can be added.
    pub fn is_relational(&self) -> bool {
        self.open && self.reader.dialect.functions.relational
    }

    /// The same rows, from a subquery.
    pub fn nested(mut self, alias: Alias) -> Self {
        if let Ok(mut inner) = self.statement() {
            if !self.terms.is_empty() {
                inner.columns = self.terms.iter().map(|term| term.value.clone()).collect();
            }
            for (position, term) in self.terms.iter_mut().enumerate() {
                (term.value, term.role) = (Expr::output(alias, position), Role::Row);
            }
            self.body = Body::Query(Box::new(Select::from(Relation::Derived(Box::new(inner), alias))));
            self.grouped = false;
        }
        self
    }

    /// Its only table, if it reads one as it is.
    pub fn table(&self) -> Option<&Arc<Table>> {
        if let Relation::Table(table, _) = &self.select()?.from { Some(table) } else { None }
    }

    pub fn table_rows(&self, table: &Table) -> f64 {
        let probed = self.sizes.iter().find(|(known, _)| known.entry == table.entry).map(|(_, rows)| *rows);
        probed.unwrap_or_else(|| recorded_rows(table)).max(1.0)
    }

    pub fn expected_rows(&self) -> f64 {
        self.rows * self.keyed_share
    }

    /// The distinct values of a column, if the source's statistics say.
    pub fn distinct(&self, term: &Term) -> Option<f64> {
        term.origin.as_ref().and_then(|(table, position)| self.reader.distinct(table, *position))
    }

    /// The share of the rows that this many keys keep. Without statistics, a column is taken to be unique.
    pub fn share_of(&self, target: &KeyTarget, keys: f64) -> f64 {
        let rows = target.term.origin.as_ref().map_or(self.rows, |(table, _)| self.table_rows(table));
        (keys / self.distinct(&target.term).unwrap_or(rows).max(1.0)).min(1.0)
    }

    /// The cap and the strategy, which a source may set for itself.
    pub fn key_settings(&self, settings: &Settings) -> (usize, JoinReduction) {
        let source = &self.reader.source.options;
        let mode = source.join_reduction.filter(|_| settings.join_reduction != JoinReduction::Off);
        (
            source.in_clause_max_keys.unwrap_or(settings.in_clause_max_keys).get(),
            mode.unwrap_or(settings.join_reduction),
        )
    }
}

/// A table's size by its catalog alone.
pub(crate) fn recorded_rows(table: &Table) -> f64 {
    const PAGE_BYTES: f64 = 8192.0;
    let by_pages = table.pages.map(|pages| pages.total as f64 * PAGE_BYTES / (28.0 + 8.0 * table.columns.len() as f64));
    table.rows.or(by_pages).unwrap_or(UNKNOWN_ROWS)
}

impl PartialEq for RemoteScan {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.schema == other.schema
    }
}

impl Eq for RemoteScan {}

impl PartialOrd for RemoteScan {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.id.cmp(&other.id)).filter(|order| order.is_ne() || self == other)
    }
}

impl std::hash::Hash for RemoteScan {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for RemoteScan {
    fn name(&self) -> &str {
        "RemoteScan"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<local::Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Remote scan of {}", self.label)
    }

    fn with_exprs_and_inputs(&self, _: Vec<local::Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
