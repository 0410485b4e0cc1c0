//! Prints results on standard output.

use std::io::{Write, stdout};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use farjoin::arrow::array::RecordBatch;
use farjoin::arrow::datatypes::Schema;
use farjoin::{Rows, TextFormat, TextWriter, ValueText};
use futures::TryStreamExt;

use crate::Failure;

/// A table is aligned this many rows at a time, so that a long result needs no more memory than a short one.
const ROWS_PER_TABLE: usize = 10_000;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Jsonl,
    Markdown,
}

pub struct Output {
    pub format: Format,
    pub header: bool,
    pub null: Option<String>,
}

/// Text with its control characters spelled out.
pub fn visible(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if c.is_control() {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

impl Output {
    pub async fn print(&self, mut rows: Rows) -> Result<(), Failure> {
        let schema = rows.schema();
        // Nothing is printed for a statement that fails before its first row.
        let mut next = rows.try_next().await?;
        let (format, null) = match self.format {
            _ if schema.fields().is_empty() => return Ok(()),
            Format::Table => return self.print_tables(&schema, next, rows).await,
            Format::Csv => (TextFormat::Delimited(b','), ""),
            Format::Tsv => (TextFormat::Delimited(b'\t'), ""),
            Format::Json => (TextFormat::Json, ""),
            Format::Jsonl => (TextFormat::JsonLines, ""),
            Format::Markdown => (TextFormat::Markdown, "NULL"),
        };
        let mut writer = TextWriter::new(stdout(), format, &schema, self.header, self.null.as_deref().unwrap_or(null));
        while let Some(batch) = next {
            tokio::task::block_in_place(|| writer.write(&batch))?;
            next = rows.try_next().await?;
        }
        Ok(writer.finish().map(drop)?)
    }

    async fn print_tables(
        &self,
        schema: &Schema,
        mut next: Option<RecordBatch>,
        mut rows: Rows,
    ) -> Result<(), Failure> {
        let mut cells: Vec<Vec<String>> = Vec::new();
        while let Some(batch) = next {
            self.add_rows(&batch, &mut cells)?;
            next = rows.try_next().await?;
        }
        self.print_table(schema, cells)
    }

    fn add_rows(&self, batch: &RecordBatch, cells: &mut Vec<Vec<String>>) -> Result<(), Failure> {
        let columns =
            batch.columns().iter().map(ValueText::new).collect::<Result<Vec<_>, _>>().map_err(farjoin::Error::from)?;
        for row in 0..batch.num_rows() {
            if cells.len() == ROWS_PER_TABLE {
                self.print_table(batch.schema_ref(), std::mem::take(cells))?;
            }
            let cell = |column: &ValueText| {
                Ok(visible(column.get(row)?.as_deref().or(self.null.as_deref()).unwrap_or("NULL")))
            };
            cells.push(columns.iter().map(cell).collect::<farjoin::Result<_>>()?);
        }
        Ok(())
    }

    fn print_table(&self, schema: &Schema, cells: Vec<Vec<String>>) -> Result<(), Failure> {
        // A plan is drawn already.
        if let [only] = &schema.fields()[..]
            && only.metadata().contains_key(farjoin::PREFORMATTED)
        {
            return Ok(cells.iter().flatten().try_for_each(|line| writeln!(stdout(), "{line}"))?);
        }
        let mut table = Table::new();
        table.load_preset(presets::UTF8_FULL_CONDENSED).set_style(comfy_table::TableComponent::VerticalLines, '│');
        table.set_content_arrangement(ContentArrangement::Dynamic).add_rows(cells);
        if self.header {
            table.set_header(schema.fields().iter().map(|field| visible(field.name())));
        }
        for (column, _) in
            table.column_iter_mut().zip(schema.fields()).filter(|(_, field)| field.data_type().is_numeric())
        {
            column.set_cell_alignment(CellAlignment::Right);
        }
        Ok(writeln!(stdout(), "{table}")?)
    }
}
