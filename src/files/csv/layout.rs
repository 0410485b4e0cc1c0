//! Finds a file's delimiter and its header, from its first records.

use itertools::Itertools;

use super::records::{Block, Cell, Fault};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_RECORDS: usize = 200;

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub delimiter: u8,
    /// The records before the first row: titles and the header.
    pub skip: usize,
    /// Whether a blank follows every delimiter, and so is no part of a cell.
    pub spaced: bool,
    pub names: Vec<String>,
}

/// The first records, up to any that is malformed.
fn sample(block: &Block, delimiter: u8) -> Result<Vec<Vec<Cell<'_>>>, Fault> {
    let (mut records, mut cells) = (block.records(delimiter)?, Vec::new());
    Ok(std::iter::from_fn(|| records.next(&mut cells).ok()?.then(|| cells.clone())).take(SAMPLE_RECORDS).collect())
}

/// The usual number of cells, and how many records have it.
fn usual_width(records: &[Vec<Cell>]) -> (usize, usize) {
    records.iter().map(Vec::len).counts().into_iter().max_by_key(|(width, count)| (*count, *width)).unwrap_or_default()
}

fn filled(record: &[Cell]) -> usize {
    record.iter().flatten().filter(|cell| !cell.trim().is_empty()).count()
}

/// Whether a cell is a value, as no column's name would be.
fn is_value(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.chars().all(|c| c.is_ascii_digit() || " +-.,:/".contains(c))
}

impl Layout {
    pub fn detect(
        first: &Block,
        delimiter: Option<u8>,
        header: Option<bool>,
        skip: Option<usize>,
    ) -> Result<Self, Fault> {
        let mut best: Option<(_, u8, Vec<Vec<Cell>>)> = None;
        for candidate in delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
            let records = sample(first, candidate)?;
            let (width, count) = usual_width(&records);
            // Under a one-word heading, commas in the rows are the values' own.
            let headed = records
                .iter()
                .find(|record| record.len() == width)
                .is_some_and(|record| !record.iter().flatten().any(|cell| is_value(cell)));
            let splits = width > 1
                && (headed || records[0].len() == width)
                && !(count == 1 && records.len() > 1 && records[0].len() == 1);
            let score = (
                splits,
                if splits { count } else { records.iter().filter(|record| record.len() == 1).count() },
                headed,
                width,
            );
            if best.as_ref().is_none_or(|(best, ..)| score > *best) {
                best = Some((score, candidate, records));
            }
        }
        let (_, delimiter, records) = best.expect("there is always a candidate");
        let width = usual_width(&records).0;
        // A title is one cell above a record that has several.
        let is_title = |record: &Vec<Cell>| width > 1 && filled(record) == 1 && record[0].is_some();
        let titles = records.iter().take_while(|record| is_title(record)).count();
        let named = records
            .get(titles)
            .is_some_and(|record| filled(record) > 1 && !record.iter().flatten().any(|cell| is_value(cell)));
        let titles = skip.unwrap_or(if named && header != Some(false) { titles } else { 0 });
        let Some(top) = records.get(titles) else {
            first.records(delimiter)?.next(&mut Vec::new())?;
            return Err(Fault { line: 1, problem: "the file has no header and no rows".to_owned() });
        };
        // A number heads a column only where the first cell is a name, as in `country,2023,2024` over `FR,1,2`.
        let values = top.iter().flatten().filter(|cell| is_value(cell)).count();
        let is_year = |cell: &str| cell.trim().parse().is_ok_and(|year: u16| (1900..2200).contains(&year));
        let has_header = header.unwrap_or(
            values == 0 || (values < filled(top) && top.iter().flatten().all(|cell| !is_value(cell) || is_year(cell))),
        );
        let mut names: Vec<String> = Vec::new();
        // A delimiter at the end of every line starts no column.
        let used = |record: &Vec<Cell>| record.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let width = records[titles..].iter().map(used).max().unwrap_or_default();
        let spaced = has_header
            && width > 1
            && records[titles..].iter().all(|record| record[1..].iter().flatten().all(|cell| cell.starts_with(' ')));
        for (n, cell) in top.iter().enumerate().take(width) {
            let name = cell
                .as_deref()
                .map(str::trim)
                .filter(|name| has_header && !name.is_empty())
                .map_or(format!("column{}", n + 1), str::to_owned);
            let free = std::iter::once(name.clone())
                .chain((2..).map(|copy| format!("{name}_{copy}")))
                .find(|name| !names.contains(name));
            names.extend(free);
        }
        Ok(Self { delimiter, skip: titles + usize::from(has_header), spaced, names })
    }
}
