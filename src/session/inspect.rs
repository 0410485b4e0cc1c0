//! EXPLAIN, DESCRIBE and SHOW.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::displayable;
use farjoin_connector::Name;
use futures::TryStreamExt;
use sqlparser::ast;

use super::Session;
use crate::catalog::local::LocalTable;
use crate::catalog::system::texts;
use crate::planner::explain;
use crate::settings::{SETTINGS, Setting};
use crate::statement::QueryText;
use crate::statement::bind::Parameters;
use crate::statement::names::Spellings;
use crate::{Error, Result, Rows};

impl Session {
    pub(super) async fn explain(
        &self,
        statement: ast::Statement,
        spellings: &Arc<Spellings>,
        parameters: &Parameters,
    ) -> Result<Rows> {
        let ast::Statement::Explain { describe_alias, mut analyze, mut verbose, statement, options, .. } = statement
        else {
            return Ok(Rows::none());
        };
        for option in options.into_iter().flatten() {
            let on = option.arg.is_none_or(|value| crate::settings::switch(&value.to_string()) == Ok(true));
            match option.name.value.as_str() {
                "analyze" => analyze = on,
                "verbose" => verbose = on,
                other => return Err(Error::unknown("EXPLAIN option", other, ["ANALYZE", "VERBOSE"])),
            }
        }
        let query = match *statement {
            ast::Statement::Query(query) => query,
            ast::Statement::CreateTable(ast::CreateTable { query: Some(query), .. })
            | ast::Statement::Insert(ast::Insert { source: Some(query), .. })
                if !analyze =>
            {
                query
            }
            _ => {
                return Err(Error::invalid(
                    "EXPLAIN takes a query; to analyze an INSERT or CREATE TABLE, give it their SELECT",
                ));
            }
        };
        let text = QueryText { query, spellings: Arc::clone(spellings) };
        if describe_alias != ast::DescribeAlias::Explain {
            return self.describe(text, parameters).await;
        }
        let started = Instant::now();
        let prepared = self.bind(text, parameters, None).await?;
        let (logical, physical) = prepared.plans().await?;
        let operators = displayable(physical.as_ref()).indent(false).to_string();
        let mut summary = None;
        if analyze {
            let rows = prepared.execute(physical)?.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await?;
            summary = Some(format!("Returned {} in {:.1?}", explain::count(rows, "row"), started.elapsed()));
        }
        let mut lines = explain::lines(&logical, analyze);
        lines.extend(summary.into_iter().chain(operators.lines().filter(|_| verbose).map(str::to_owned)));
        let field = Field::new("plan", DataType::Utf8, false)
            .with_metadata([(crate::PREFORMATTED.to_owned(), String::new())].into());
        let batch = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![texts(&lines, String::clone)])?;
        Ok(Rows::of(LocalTable { schema: batch.schema(), batches: vec![batch] }))
    }

    pub(super) async fn describe(&self, text: QueryText, parameters: &Parameters) -> Result<Rows> {
        let fields = self.bind(text, parameters, None).await?.schema()?.fields().to_vec();
        let types = texts(&fields, |field| crate::semantics::type_name(field.data_type()));
        Ok(Rows::of(LocalTable::from_columns([
            ("column_name", texts(&fields, |field| field.name().clone())),
            ("data_type", types),
        ])?))
    }

    pub(super) fn show(&self, name: Option<&str>) -> Result<Rows> {
        let settings = self.settings();
        let value = |setting: &Setting| (setting.show)(&settings);
        Ok(Rows::of(match name.map(Setting::named).transpose()? {
            Some(setting) => LocalTable::from_columns([(setting.name, texts(&[setting], |setting| value(setting)))])?,
            None => LocalTable::from_columns([
                ("name", texts(SETTINGS, |setting| setting.name)),
                ("value", texts(SETTINGS, value)),
                ("meaning", texts(SETTINGS, |setting| setting.meaning)),
            ])?,
        }))
    }

    pub(super) async fn show_tables(&self, from: &[Name]) -> Result<Rows> {
        let catalog = self.database.0.catalog();
        let tables: Vec<(String, String)> = match from.split_first() {
            Some((source, schema)) if !catalog.has_schema(source) => {
                let (source, (run, _)) = (catalog.source(source)?, self.start()?);
                run.0.choose_sources(vec![Arc::clone(&source)]);
                let entries = run.0.reader(&source).await?.list(schema.first()).await?;
                entries.into_iter().map(|entry| (entry.schema.unwrap_or_default(), entry.name)).collect()
            }
            _ => {
                let wanted = |schema: &str| from.first().is_none_or(|wanted| Name::fold(&wanted.text) == schema);
                catalog
                    .objects()
                    .filter(|(schema, ..)| wanted(schema))
                    .map(|(schema, name, _)| (schema.to_owned(), name.to_owned()))
                    .collect()
            }
        };
        Ok(Rows::of(LocalTable::from_columns([
            ("schema_name", texts(&tables, |t| t.0.clone())),
            ("table_name", texts(&tables, |t| t.1.clone())),
        ])?))
    }
}
