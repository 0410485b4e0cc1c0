//! One value of a local table, as DataFusion's planner sees it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, Operator, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use parking_lot::Mutex;

use super::prune::{Pruner, Wanted};
use super::scan::{Span, StoredScanExec};
use super::{Keys, Table, narrow};

/// The name of the further column that holds each row's [`RowId`](super::RowId).
pub(crate) const ROW_ID: &str = "\0row";

/// A column whose wanted values one key of one join will supply.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeySlot {
    pub join: u32,
    pub key: usize,
    pub column: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct StoredTable {
    pub table: Arc<Table>,
    pub keys: Arc<Keys>,
    /// The table's columns, under the names and in the zone that the query knows them by.
    pub schema: SchemaRef,
    /// Tells apart the scans of one statement.
    pub scan: u32,
    pub slots: Vec<KeySlot>,
    /// Whether each partition should stay in one stream.
    pub grouped: bool,
    /// How many of its blocks the latest plan reads, for EXPLAIN.
    pub blocks_read: Arc<Mutex<usize>>,
}

impl StoredTable {
    pub fn new(table: Arc<Table>, keys: Arc<Keys>, mut fields: Vec<Field>, with_row_ids: bool) -> Self {
        fields.extend(with_row_ids.then(|| Field::new(ROW_ID, DataType::UInt64, false)));
        let schema = Arc::new(Schema::new(fields));
        Self { table, keys, schema, scan: 0, slots: Vec::new(), grouped: false, blocks_read: Arc::default() }
    }

    pub fn of(plan: &LogicalPlan) -> Option<(&TableScan, Self)> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        Some((scan, Self::in_scan(scan)?))
    }

    pub fn in_scan(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
    }

    /// The scan with this in place of its table.
    pub fn scanned_by(self, scan: &TableScan) -> LogicalPlan {
        LogicalPlan::TableScan(TableScan {
            source: datafusion::datasource::provider_as_source(Arc::new(self)),
            ..scan.clone()
        })
    }

    /// The position of the column that an expression is, or widens.
    pub fn column(&self, expr: &Expr) -> Option<usize> {
        let (inner, to) = crate::semantics::cast::parts(expr).map_or((expr, None), |(inner, to)| (inner, Some(to)));
        let (position, field) = self.schema.column_with_name(&inner.try_as_col()?.name)?;
        let is_exact = |to: &DataType| {
            to.is_numeric() && !to.is_floating() && crate::semantics::cast::widens(field.data_type(), to)
        };
        to.is_none_or(is_exact).then_some(position)
    }

    /// The columns that are the partition keys, if all are plain ones.
    pub fn partition_columns(&self) -> Option<Vec<usize>> {
        let column = |(key, _): &(Expr, _)| self.schema.index_of(&key.try_as_col()?.name).ok();
        self.keys.partition.iter().map(column).collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty())
    }

    fn range(&self, filter: &Expr) -> Option<Span> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let (column, field) = self.schema.column_with_name(&left.try_as_col()?.name)?;
        let is_alike = |value: &&ScalarValue| value.data_type() == *field.data_type() && !value.is_null();
        let value = right.as_literal().filter(is_alike).filter(|_| narrow::can_narrow(field.data_type()))?;
        let value = narrow::value(&value.to_array().ok()?, 0);
        let range = match op {
            Operator::Eq => value..=value,
            Operator::Lt => i128::MIN..=value.saturating_sub(1),
            Operator::LtEq => i128::MIN..=value,
            Operator::Gt => value.saturating_add(1)..=i128::MAX,
            Operator::GtEq => value..=i128::MAX,
            _ => return None,
        };
        Some((column, range))
    }

    fn list(&self, filter: &Expr) -> Option<Wanted> {
        let Expr::InList(list) = filter else { return None };
        let values = list.list.iter().map(|value| value.as_literal().filter(|value| !value.is_null()).cloned());
        let values = ScalarValue::iter_to_array(values.collect::<Option<Vec<_>>>()?).ok()?;
        Wanted::new(self.column(&list.expr).filter(|_| !list.negated)?, &values, false)
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(self.table.rows())))
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let prunes = self.table.parts.iter().map(|part| part.segment.blocks()).sum::<usize>() > 1;
        let support =
            if prunes { TableProviderFilterPushDown::Inexact } else { TableProviderFilterPushDown::Unsupported };
        Ok(vec![support; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let implied = filters.iter().filter_map(|filter| crate::semantics::ranges::implied(filter, &self.schema));
        let pruner = Pruner::new(
            &filters.iter().cloned().chain(implied).collect_vec(),
            &self.table,
            &self.keys,
            &self.schema,
            session,
        );
        let mut blocks = Vec::new();
        for (position, part) in self.table.parts.iter().enumerate() {
            let kept = pruner.keeps(&part.segment);
            blocks.extend(part.blocks().filter(|block| kept[*block]).map(|block| (position, block)));
        }
        let columns = columns.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let ranges = filters.iter().filter_map(|filter| self.range(filter)).collect();
        let scan = StoredScanExec::new(self.clone(), columns, blocks, ranges, session.config().target_partitions())?;
        Ok(Arc::new(scan.wanting(filters.iter().filter_map(|filter| self.list(filter)).collect_vec())))
    }
}
