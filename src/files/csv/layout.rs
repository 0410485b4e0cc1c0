//! Finds a file's delimiter and its header, from its first records.

use itertools::Itertools;

use super::blocks::{Block, Fault};
use super::records::Records;
use crate::files::heading::{Heading, SAMPLE_RECORDS, Sample, has_value, is_spaced};
use crate::files::options::ReadOptions;

pub(in crate::files) const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub delimiter: u8,
    /// The records before the first row: titles and the header.
    pub skip: usize,
    /// Whether a blank follows every delimiter, and so is no part of a cell.
    pub spaced: bool,
    pub names: Vec<String>,
}

/// How much of a file a delimiter cuts into cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cuts {
    Little,
    /// The rows then prove ragged, which is better than one column of whole lines.
    Header,
    Rows,
}

/// The first records as one delimiter has them, up to any that is malformed.
struct Candidate {
    delimiter: u8,
    sample: Sample,
    /// The greatest fits best: what it cuts, how many records agree, and whether it leaves no quotes inside cells.
    fit: (Cuts, usize, bool),
}

impl Candidate {
    fn new(block: &Block, delimiter: u8, skip: Option<usize>) -> Result<Self, Fault> {
        let (mut reader, mut sample) = (Records::new(block, delimiter)?, Sample::default());
        while sample.records.len() < skip.unwrap_or_default().saturating_add(SAMPLE_RECORDS)
            && let Ok(Some(record)) = reader.next()
        {
            sample.records.push(record);
            // Counting lines takes a look at all before them.
            sample.lines.extend((sample.lines.len() < SAMPLE_RECORDS).then(|| reader.line(0)));
        }
        let records = sample.records.get(skip.unwrap_or_default()..).unwrap_or_default();
        let widths = records.iter().map(Vec::len).counts();
        let (width, count) = widths.iter().map(|(a, b)| (*a, *b)).max_by_key(|(a, b)| (*b, *a)).unwrap_or_default();
        let is_headed = records.iter().find(|record| record.len() == width).is_some_and(|record| !has_value(record));
        // Under a one-word heading, commas in the rows are the values' own.
        let may_be_titled = is_headed && skip.is_none() && count > 1;
        let (cuts, agreeing) = match records.first() {
            Some(top) if width > 1 && (top.len() == width || may_be_titled || (count == 1 && top.len() > 1)) => {
                (Cuts::Rows, count)
            }
            Some(top) if top.len() > 1 && !has_value(top) => (Cuts::Header, count),
            _ => (Cuts::Little, widths.get(&1).copied().unwrap_or_default()),
        };
        let fit = (cuts, agreeing, !records.iter().flatten().flatten().any(|cell| cell.contains('"')));
        Ok(Self { delimiter, sample: Sample { width, ..sample }, fit })
    }

    /// Whether a rival that fits as well can be taken for a part of the values: a tab seldom is, and a decimal comma is.
    fn explains(&self, rival: &Self) -> bool {
        let is_decimal = |cell: &str| {
            let digits = |(before, after): (&str, &str)| {
                before.ends_with(|c: char| c.is_ascii_digit()) && after.starts_with(|c: char| c.is_ascii_digit())
            };
            cell.split(',').tuple_windows().all(digits)
        };
        let rows = self.sample.records.iter().skip(1);
        self.delimiter == b'\t' || (rival.delimiter == b',' && rows.flatten().flatten().all(|cell| is_decimal(cell)))
    }
}

fn best(first: &Block, options: &ReadOptions) -> Result<Candidate, Fault> {
    let delimiters = options.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]);
    let all: Vec<_> = delimiters.into_iter().map(|own| Candidate::new(first, own, options.skip)).try_collect()?;
    let mut best = all.into_iter().max_set_by_key(|candidate| candidate.fit);
    match &best[..] {
        // One column is read as if its delimiter were a comma, unless it has some.
        [own, ..] if own.fit.0 == Cuts::Little => Ok(best.swap_remove(best.len() - 1)),
        [own, rivals @ ..] if let Some(rival) = rivals.iter().find(|rival| !own.explains(rival)) => {
            let [a, b] = [own, rival].map(|candidate| char::from(candidate.delimiter));
            let problem =
                format!("both {a} and {b} fit as its delimiter; use read_csv(path, delimiter => '{a}' or '{b}')");
            Err(Fault { line: 1, problem })
        }
        _ => Ok(best.swap_remove(0)),
    }
}

impl Layout {
    pub fn detect(first: &Block, options: &ReadOptions) -> Result<Self, Fault> {
        let Candidate { delimiter, sample, .. } = best(first, options)?;
        let heading = Heading::find(&sample, options).map_err(|(line, problem)| Fault { line, problem })?;
        let Some(Heading { skip, has_header, names }) = heading else {
            Records::new(first, delimiter)?.next()?;
            return Err(Fault { line: 1, problem: "the file has no header and no rows".to_owned() });
        };
        let spaced = has_header && names.len() > 1 && sample.records[skip - 1..].iter().all(|own| is_spaced(own));
        Ok(Self { delimiter, skip, spaced, names })
    }
}
