//! Reads a table in pages by its primary key, for a driver that keeps a whole result in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use farjoin_connector::query::{Alias, Expr, Form, Operator, Select, SortKey};
use farjoin_connector::{Domain, Lookup, Table};

/// A page is sized, from the one before it, to about this many bytes.
const PAGE_BYTES: usize = 8 << 20;
const FIRST_PAGE_ROWS: usize = 256;

pub(super) struct Paging {
    select: Select,
    /// The scan's columns, and then the key's.
    pub schema: SchemaRef,
    /// Each column of the key, and the form of a constant beside it. Both compare as the source does, as only it compares them.
    key: Vec<(Expr, Form)>,
    after: Option<Expr>,
    page_rows: usize,
    rows: usize,
    bytes: usize,
}

impl Paging {
    pub fn new(select: &Select, table: &Table, alias: Alias, schema: &Schema) -> Option<Self> {
        let (mut select, mut fields, mut key) = (select.clone(), schema.fields().to_vec(), Vec::new());
        for column in table.primary_key.iter().map(|position| &table.columns[*position]) {
            let Lookup { column: Form::SAME, constant, .. } = column.compares.lookup? else { return None };
            // The last key of a page must mean the same when it is sent back.
            let is_lossy = column.data_type.is_floating() || column.compares.domain == Domain::Ascii;
            if is_lossy || matches!(column.data_type, DataType::Boolean) {
                return None;
            }
            let value = Expr::Column(alias, column.name.clone());
            // Where a column is read in a form that loses values, as zero dates are lost, the key is read as text.
            let (read, data_type) = if column.data_type.is_temporal() {
                (Form("CONCAT({0})"), DataType::Utf8)
            } else {
                (column.read, column.data_type.clone())
            };
            select.columns.push(read.of(value.clone()));
            select.order_by.push(SortKey { expr: value.clone(), descending: false, nulls_first: None });
            fields.push(Arc::new(Field::new(&column.name, data_type, true)));
            key.push((value, constant));
        }
        let schema = Arc::new(Schema::new(fields));
        (!key.is_empty()).then_some(Self {
            select,
            schema,
            key,
            after: None,
            page_rows: FIRST_PAGE_ROWS,
            rows: 0,
            bytes: 0,
        })
    }

    pub fn page(&self) -> Select {
        let mut select = self.select.clone();
        select.filters.extend(self.after.clone());
        Select { limit: Some(self.page_rows as u64), ..select }
    }

    /// Notes a batch of the page, and returns it without the key.
    pub fn take(&mut self, batch: &RecordBatch) -> Result<RecordBatch, arrow::error::ArrowError> {
        let width = batch.num_columns() - self.key.len();
        self.rows += batch.num_rows();
        self.bytes += batch.get_array_memory_size();
        let last = batch.columns()[width..].iter().map(|column| column.slice(batch.num_rows() - 1, 1));
        self.after = self.key.iter().zip(last).rev().fold(None, |later, ((column, form), last)| {
            let last = form.of(Expr::Constant(last));
            let compare = |operator| column.clone().binary(operator, last.clone());
            Some(match later {
                None => compare(Operator::Greater),
                Some(later) => {
                    Expr::Any(vec![compare(Operator::Greater), Expr::All(vec![compare(Operator::Equal), later])])
                }
            })
        });
        batch.project(&(0..width).collect::<Vec<_>>())
    }

    /// Moves to the next page, if the last one was full.
    pub fn turn(&mut self) -> bool {
        let full = self.rows == self.page_rows;
        self.page_rows = (PAGE_BYTES / (self.bytes / self.rows.max(1)).max(32)).clamp(1, self.page_rows * 16);
        (self.rows, self.bytes) = (0, 0);
        full
    }
}
