//! Rows as an aligned table, or as one record after another.

use std::collections::VecDeque;
use std::fmt::Write;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use farjoin::ValueText;
use farjoin::arrow::array::RecordBatch;
use farjoin::arrow::datatypes::Schema;
use itertools::Itertools;

use crate::terminal::visible;

/// A column is cut no narrower than this to make room for others.
const NARROW: usize = 16;
/// A long result is aligned in parts of at most this many rows and about this many bytes, which bounds its memory.
const PART_ROWS: usize = 10_000;
const PART_BYTES: usize = 4 << 20;
/// What a cell takes beside its text.
const CELL_BYTES: usize = 8;
const GAP: &str = "…";

/// How a table is drawn.
#[derive(Clone)]
pub struct Look {
    pub header: bool,
    pub types: bool,
    pub colour: bool,
    pub null: String,
    /// The room that there is, if values may be cut to fit it.
    pub width: Option<usize>,
}

struct Column {
    name: String,
    type_name: String,
    alignment: Alignment,
}

type Row = Vec<Option<String>>;

/// Rows as text. Past a limit it keeps the first and the last of them.
pub struct Table {
    columns: Vec<Column>,
    head: Vec<Row>,
    tail: VecDeque<RecordBatch>,
    tail_rows: usize,
    /// Most rows in the head, and in the tail.
    half: Option<usize>,
    /// The bytes of each column's longest value, to which the others are padded.
    longest: Vec<usize>,
    pub rows: usize,
}

pub struct Drawing {
    pub text: String,
    /// Whether a value or a column is not all there.
    pub is_cut: bool,
}

fn cells(batch: &RecordBatch) -> farjoin::Result<impl Iterator<Item = farjoin::Result<Row>>> {
    let columns: Vec<_> = batch.columns().iter().map(ValueText::new).try_collect()?;
    let cell = |column: &ValueText, row| Ok(column.get(row)?.as_deref().map(visible));
    Ok((0..batch.num_rows()).map(move |row| columns.iter().map(|column| cell(column, row)).collect()))
}

fn all_cells(batch: &RecordBatch) -> farjoin::Result<Vec<Row>> {
    cells(batch)?.collect()
}

impl Table {
    pub fn new(schema: &Schema, most_rows: Option<usize>) -> Self {
        let column = |field: &farjoin::arrow::datatypes::FieldRef| Column {
            name: visible(field.name()),
            type_name: visible(&farjoin::type_name(field.data_type())),
            alignment: if field.data_type().is_numeric() { Alignment::Right } else { Alignment::Left },
        };
        let (columns, half) = (schema.fields().iter().map(column).collect(), most_rows.map(|most| most.div_ceil(2)));
        let longest = vec![0; schema.fields().len()];
        Self { columns, head: Vec::new(), tail: VecDeque::new(), tail_rows: 0, half, longest, rows: 0 }
    }

    /// Returns the rows that belong in the next part.
    pub fn push(&mut self, batch: &RecordBatch) -> farjoin::Result<Option<RecordBatch>> {
        if let Some(half) = self.half {
            return self.keep_ends(batch, half).map(|()| None);
        }
        for (n, row) in cells(batch)?.enumerate() {
            let row = row?;
            for (longest, cell) in self.longest.iter_mut().zip(&row) {
                *longest = cell.as_ref().map_or(0, String::len).max(*longest);
            }
            let width: usize = self.longest.iter().map(|longest| longest + CELL_BYTES).sum();
            if self.rows == PART_ROWS || self.rows * width > PART_BYTES {
                return Ok(Some(batch.slice(n, batch.num_rows() - n)));
            }
            self.head.push(row);
            self.rows += 1;
        }
        Ok(None)
    }

    fn keep_ends(&mut self, batch: &RecordBatch, half: usize) -> farjoin::Result<()> {
        let taken = batch.num_rows().min(half - self.head.len());
        self.head.extend(all_cells(&batch.slice(0, taken))?);
        self.tail.push_back(batch.slice(taken, batch.num_rows() - taken));
        (self.rows, self.tail_rows) = (self.rows + batch.num_rows(), self.tail_rows + batch.num_rows() - taken);
        while let Some(first) = self.tail.pop_front_if(|_| self.tail_rows > half) {
            let dropped = first.num_rows().min(self.tail_rows - half);
            self.tail_rows -= dropped;
            if dropped < first.num_rows() {
                self.tail.push_front(first.slice(dropped, first.num_rows() - dropped));
            }
        }
        Ok(())
    }

    pub fn shown(&self) -> usize {
        self.head.len() + self.tail_rows
    }

    /// The rows with their numbers, and `None` in place of those that are left out.
    fn lines(&self) -> farjoin::Result<Vec<Option<(usize, Row)>>> {
        let tail = self.tail.iter().map(all_cells).flatten_ok().collect::<farjoin::Result<Vec<_>>>()?;
        let (head, tail) = ((1..).zip(self.head.clone()), (self.rows - tail.len() + 1..).zip(tail));
        Ok(head.map(Some).chain((self.shown() < self.rows).then_some(None)).chain(tail.map(Some)).collect())
    }

    /// Each column's width, or none for one that there is no room for. The first and the last columns stay longest.
    fn fitted(natural: &[usize], room: usize) -> Vec<Option<usize>> {
        let at_most = |cap: usize| natural.iter().map(|width| Some(cap.min(*width))).collect_vec();
        let needed = |widths: &[Option<usize>]| {
            widths.iter().flatten().map(|width| width + 3).sum::<usize>()
                + 1
                + if widths.contains(&None) { 4 } else { 0 }
        };
        if let Some(widths) = (NARROW..=room).rev().map(at_most).find(|widths| needed(widths) <= room) {
            return widths;
        }
        let (all, mut widths) = (at_most(NARROW), vec![None; natural.len()]);
        for n in (0..natural.len()).interleave((0..natural.len()).rev()).take(natural.len()) {
            widths[n] = all[n];
            if n > 0 && needed(&widths) > room {
                widths[n] = None;
                break;
            }
        }
        widths
    }

    pub fn draw(&self, look: &Look) -> farjoin::Result<Drawing> {
        let lines = self.lines()?;
        let mut natural = self
            .columns
            .iter()
            .map(|column| {
                let (name, type_name) = (measure_text_width(&column.name), measure_text_width(&column.type_name));
                (name * usize::from(look.header)).max(type_name * usize::from(look.header && look.types)).max(1)
            })
            .collect_vec();
        for (_, row) in lines.iter().flatten() {
            for (width, cell) in natural.iter_mut().zip(row) {
                *width = measure_text_width(cell.as_deref().unwrap_or(&look.null)).max(*width);
            }
        }
        let widths =
            look.width.map_or_else(|| natural.iter().copied().map(Some).collect(), |room| Self::fitted(&natural, room));
        let is_cut = widths.iter().zip(&natural).any(|(width, natural)| *width != Some(*natural));
        // The columns that are left out become one.
        let shown = widths.iter().copied().enumerate().dedup_by(|a, b| a.1.is_none() && b.1.is_none()).collect_vec();
        let (plain, faint) = (console::Style::new(), console::Style::new().dim().force_styling(look.colour));
        let rule = |[left, middle, right]: [&str; 3]| {
            let bars = shown.iter().map(|(_, width)| "─".repeat(width.unwrap_or(1) + 2)).join(middle);
            format!("{}\n", faint.apply_to(format!("{left}{bars}{right}")))
        };
        let bar = faint.apply_to("│").to_string();
        let line = |cell: &dyn Fn(usize) -> (String, console::Style)| {
            let padded = |(n, width): &(usize, Option<usize>)| {
                let ((text, style), width) =
                    (width.map_or((GAP.to_owned(), faint.clone()), |_| cell(*n)), width.unwrap_or(1));
                let text = if measure_text_width(&text) > width {
                    truncate_str(&text, width, GAP)
                } else {
                    text.as_str().into()
                };
                style.apply_to(pad_str(&text, width, self.columns[*n].alignment, None)).to_string()
            };
            format!("{bar} {} {bar}\n", shown.iter().map(padded).join(&format!(" {bar} ")))
        };
        let mut text = rule(["┌", "┬", "┐"]);
        if look.header {
            text += &line(&|n| (self.columns[n].name.clone(), console::Style::new().bold().force_styling(look.colour)));
            text.extend(look.types.then(|| line(&|n| (self.columns[n].type_name.clone(), faint.clone()))));
            text.extend((self.rows > 0).then(|| rule(["├", "┼", "┤"])));
        }
        for row in &lines {
            text += &line(&|n| match row.as_ref().map(|(_, row)| &row[n]) {
                Some(Some(value)) => (value.clone(), plain.clone()),
                Some(None) => (look.null.clone(), faint.clone()),
                None => ("⋮".to_owned(), faint.clone()),
            });
        }
        Ok(Drawing { text: text + &rule(["└", "┴", "┘"]), is_cut })
    }

    /// A line for each value, which is never cut. The first row has the number after `earlier`.
    pub fn draw_expanded(&self, look: &Look, earlier: usize) -> farjoin::Result<Drawing> {
        let width = self.columns.iter().map(|column| measure_text_width(&column.name)).max().unwrap_or_default();
        let (faint, mut text) = (console::Style::new().dim().force_styling(look.colour), String::new());
        for line in self.lines()? {
            let Some((number, row)) = line else {
                text.push_str("⋮\n");
                continue;
            };
            let _ = writeln!(
                text,
                "{}",
                faint.apply_to(format!("── row {} {}", earlier + number, "─".repeat(width.min(40))))
            );
            for (column, cell) in self.columns.iter().zip(row) {
                let value = cell.unwrap_or_else(|| faint.apply_to(&look.null).to_string());
                let _ = writeln!(
                    text,
                    "{} {} {value}",
                    pad_str(&column.name, width, Alignment::Left, None),
                    faint.apply_to("│")
                );
            }
        }
        Ok(Drawing { text, is_cut: false })
    }
}
