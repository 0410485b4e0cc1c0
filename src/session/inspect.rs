//! EXPLAIN, DESCRIBE and SHOW.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::displayable;
use farjoin_connector::{Name, TableEntry};
use futures::TryStreamExt;
use itertools::Itertools;

use super::{Scope, Session};
use crate::catalog::system::{self, batch, texts};
use crate::planner::explain;
use crate::settings::{SETTINGS, Setting};
use crate::statement::QueryText;
use crate::{Result, Rows};

pub(crate) fn plan_rows(lines: &[String]) -> Result<Rows> {
    let field = Field::new("plan", DataType::Utf8, false)
        .with_metadata([(crate::PREFORMATTED.to_owned(), String::new())].into());
    Ok(Rows::of(RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![texts(lines, String::clone)])?))
}

impl Session {
    pub(super) async fn explain(
        &self,
        scope: &Scope<'_>,
        query: QueryText,
        analyze: bool,
        verbose: bool,
    ) -> Result<Rows> {
        let started = Instant::now();
        let prepared = self.bind(scope, query, None).await?;
        let (logical, physical) = prepared.plans(prepared.bound.query.plan.clone()).await?;
        let operators = displayable(physical.as_ref()).indent(false).to_string();
        let mut summary = None;
        if analyze {
            let rows = prepared.execute(physical)?.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await?;
            summary = Some(format!("Returned {} in {:.1?}", explain::count(rows, "row"), started.elapsed()));
        }
        let mut lines = explain::lines(&logical, analyze);
        lines.extend(summary.into_iter().chain(operators.lines().filter(|_| verbose).map(str::to_owned)));
        plan_rows(&lines)
    }

    pub(super) async fn describe(&self, scope: &Scope<'_>, query: QueryText) -> Result<Rows> {
        let fields = self.bind(scope, query, None).await?.schema()?.fields().to_vec();
        let types = texts(&fields, |field| crate::semantics::type_name(field.data_type()));
        batch([("column_name", texts(&fields, |field| field.name().clone())), ("data_type", types)]).map(Rows::of)
    }

    pub(super) fn show(&self, name: Option<&str>) -> Result<Rows> {
        let settings = self.settings();
        let value = |setting: &Setting| (setting.show)(&settings);
        Ok(Rows::of(match name.map(Setting::named).transpose()? {
            Some(setting) => batch([(setting.name, texts(&[setting], |setting| value(setting)))])?,
            None => batch([
                ("name", texts(SETTINGS, |setting| setting.name)),
                ("value", texts(SETTINGS, value)),
                ("meaning", texts(SETTINGS, |setting| setting.meaning)),
            ])?,
        }))
    }

    /// The tables of a source's schemas that fit a pattern, or of its default one.
    pub(crate) async fn list(&self, scope: &Scope<'_>, source: &str, schema: Option<&Name>) -> Result<Vec<TableEntry>> {
        let (source, run) = (scope.catalog.source(source)?, self.start(&scope.settings));
        run.0.choose_sources(vec![Arc::clone(&source)]);
        run.0.reader(&source).await?.list(schema).await
    }

    pub(super) async fn show_tables(&self, scope: &Scope<'_>, from: &[Name]) -> Result<Rows> {
        let wanted = from.first().map(|schema| Name::fold(&schema.text));
        let tables: Vec<(String, String)> = match wanted {
            Some(source) if !scope.catalog.has_schema(&source) => {
                let listed = self.list(scope, &from[0].text, from.get(1)).await?;
                let mut tables =
                    listed.into_iter().map(|entry| (entry.schema.unwrap_or_default(), entry.name)).collect();
                if let Some(schema) = from.get(1) {
                    tables = schema.select(tables, |(schema, _): &(String, _)| schema);
                }
                tables
            }
            Some(schema) if schema == "system" => system::NAMES.map(|name| (schema.clone(), name.to_owned())).into(),
            _ => {
                let shown =
                    scope.catalog.relations().filter(|(key, _)| wanted.as_ref().is_none_or(|own| *own == key.schema));
                shown.map(|(key, entry)| (key.schema.clone(), entry.spelling.clone())).collect()
            }
        };
        batch([("schema_name", texts(&tables, |t| t.0.clone())), ("table_name", texts(&tables, |t| t.1.clone()))])
            .map(Rows::of)
    }

    /// A source's schemas are those that have tables.
    pub(super) async fn show_schemas(&self, scope: &Scope<'_>, source: Option<&Name>) -> Result<Rows> {
        let schemas = match source {
            Some(source) => {
                let tables = self.list(scope, &source.text, Some(&Name::unquoted("%"))).await?;
                tables.into_iter().filter_map(|entry| entry.schema).sorted().dedup().collect_vec()
            }
            None => scope.catalog.schemas().map(str::to_owned).sorted().collect(),
        };
        batch([("schema_name", texts(&schemas, String::clone))]).map(Rows::of)
    }
}
