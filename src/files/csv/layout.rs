//! Finds a file's delimiter and its header, from its first records.

use itertools::Itertools;

use super::blocks::{Block, Fault};
use super::records::Records;
use crate::files::heading::{Cell, Heading, SAMPLE_RECORDS, is_value};
use crate::files::options::ReadOptions;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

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
fn sample(block: &Block, delimiter: u8, skip: usize) -> Result<Vec<Vec<Cell<'_>>>, Fault> {
    let mut records = Records::new(block, delimiter)?;
    Ok(std::iter::from_fn(|| records.next().ok()?).take(skip + SAMPLE_RECORDS).collect())
}

/// The usual number of cells, and how many records have it.
fn usual_width(records: &[Vec<Cell>]) -> (usize, usize) {
    records.iter().map(Vec::len).counts().into_iter().max_by_key(|(width, count)| (*count, *width)).unwrap_or_default()
}

impl Layout {
    pub fn detect(first: &Block, options: &ReadOptions) -> Result<Self, Fault> {
        let mut best: Option<(_, u8, Vec<Vec<Cell>>)> = None;
        for candidate in options.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
            let records = sample(first, candidate, options.skip.unwrap_or_default())?;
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
        let Some(Heading { skip, has_header, names }) = Heading::find(&records, usual_width(&records).0, options)
        else {
            Records::new(first, delimiter)?.next()?;
            return Err(Fault { line: 1, problem: "the file has no header and no rows".to_owned() });
        };
        let spaced = has_header
            && names.len() > 1
            && records[skip - 1..].iter().all(|record| record[1..].iter().flatten().all(|cell| cell.starts_with(' ')));
        Ok(Self { delimiter, skip, spaced, names })
    }
}
