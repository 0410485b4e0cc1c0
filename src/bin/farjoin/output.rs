//! Prints results on standard output.

use std::io::{IsTerminal, Write, stdout};

use farjoin::arrow::array::AsArray;
use farjoin::{Rows, TextFormat};
use futures::TryStreamExt;

use crate::Failure;
use crate::progress::Spinner;
use crate::table::{Look, Table};
use crate::terminal::{self, Visible, visible};

/// Most rows that are kept for a pager.
const MAX_PAGED_ROWS: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "aligned", alias = "box", alias = "duckbox")]
    Table,
    /// A line for each value
    #[value(alias = "line")]
    Expanded,
    Csv,
    #[value(alias = "tabs")]
    Tsv,
    Json,
    #[value(alias = "jsonlines")]
    Jsonl,
    Markdown,
}

#[derive(Clone)]
pub struct Output {
    pub format: Format,
    pub header: bool,
    pub null: Option<String>,
    /// A longer table is shown by its first and last rows.
    pub preview: Option<usize>,
    /// Whether a table that does not fit the screen is for a pager, and so is not cut to fit.
    pub pages: bool,
}

#[derive(Default)]
pub struct Printed {
    pub rows: usize,
    pub shown: usize,
    pub is_cut: bool,
    /// What is still to be shown in a pager.
    pub page: Option<String>,
}

impl Output {
    pub async fn print(&self, mut rows: Rows, spinner: &Spinner) -> Result<Printed, Failure> {
        let (format, null) = match self.format {
            _ if rows.schema().fields().is_empty() => return Ok(rows.try_next().await.map(|_| Printed::default())?),
            Format::Table | Format::Expanded => return self.print_tables(rows, spinner).await,
            Format::Csv => (TextFormat::Delimited(b','), ""),
            Format::Tsv => (TextFormat::Delimited(b'\t'), ""),
            Format::Json => (TextFormat::Json, ""),
            Format::Jsonl => (TextFormat::JsonLines, ""),
            Format::Markdown => (TextFormat::Markdown, "NULL"),
        };
        let mut out: Box<dyn Write + Send> =
            if stdout().is_terminal() { Box::new(Visible(stdout())) } else { Box::new(stdout()) };
        let mut pieces = std::pin::pin!(format.print(rows, self.header, self.null.as_deref().unwrap_or(null)));
        let mut count = 0;
        while let Some(piece) = pieces.try_next().await? {
            spinner.make_way();
            count += piece.rows;
            tokio::task::block_in_place(|| out.write_all(piece.text.as_bytes()))?;
        }
        out.flush()?;
        Ok(Printed { rows: count, shown: count, ..Printed::default() })
    }

    async fn print_tables(&self, mut rows: Rows, spinner: &Spinner) -> Result<Printed, Failure> {
        let mut next = rows.try_next().await?;
        let (schema, screen, mut printed) = (rows.schema(), terminal::size(), Printed::default());
        // A plan is drawn already.
        if let ([only], Some(plan)) = (&schema.fields()[..], &next)
            && only.metadata().contains_key(farjoin::PREFORMATTED)
        {
            spinner.make_way();
            plan.column(0)
                .as_string::<i32>()
                .iter()
                .flatten()
                .try_for_each(|line| writeln!(stdout(), "{}", visible(line)))?;
            return Ok(Printed { rows: plan.num_rows(), shown: plan.num_rows(), ..printed });
        }
        let look = Look {
            header: self.header,
            types: screen.is_some(),
            colour: terminal::has_colour(&stdout()),
            null: visible(self.null.as_deref().unwrap_or("NULL")),
            width: screen.filter(|_| !self.pages).map(|(_, width)| width),
        };
        let most = if self.pages { Some(MAX_PAGED_ROWS) } else { self.preview };
        loop {
            let mut table = Table::new(&schema, most);
            while let Some(batch) = next.take() {
                next = table.push(&batch)?;
                if next.is_some() {
                    break;
                }
                next = rows.try_next().await?;
            }
            let drawing = if self.format == Format::Table {
                table.draw(&look)
            } else {
                table.draw_expanded(&look, printed.rows)
            }?;
            (printed.rows, printed.shown) = (printed.rows + table.rows, printed.shown + table.shown());
            printed.is_cut |= drawing.is_cut;
            spinner.make_way();
            let overflows = |(height, width)| {
                drawing.text.lines().count() >= height
                    || drawing.text.lines().any(|line| console::measure_text_width(line) > width)
            };
            if self.pages && screen.is_some_and(overflows) {
                return Ok(Printed { page: Some(drawing.text), ..printed });
            }
            stdout().write_all(drawing.text.as_bytes())?;
            if next.is_none() {
                return Ok(printed);
            }
        }
    }
}
