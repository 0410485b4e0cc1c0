//! A source's table as DataFusion's optimizer sees it. The planner then takes its scans over.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use farjoin_connector::{Column, Table};

use crate::run::reader::Reader;

#[derive(Debug)]
pub(crate) enum Origin {
    Table(Arc<Table>),
    /// The user's own SQL, which is sent as it is.
    Verbatim {
        sql: Arc<str>,
        columns: Vec<Column>,
    },
}

impl Origin {
    pub fn columns(&self) -> &[Column] {
        match self {
            Self::Table(table) => &table.columns,
            Self::Verbatim { columns, .. } => columns,
        }
    }
}

#[derive(Debug)]
pub(crate) struct RemoteTable {
    pub reader: Arc<Reader>,
    pub origin: Origin,
    /// Whether a hint calls it the large side.
    pub large: bool,
}

/// A table of which DataFusion knows only the columns.
#[derive(Debug)]
pub(crate) struct Unscanned<T> {
    pub schema: SchemaRef,
    pub table: T,
}

#[async_trait]
impl<T: std::fmt::Debug + Send + Sync + 'static> TableProvider for Unscanned<T> {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        not_impl_err!("a source's table in this place, or under another query planner than farjoin's")
    }
}
