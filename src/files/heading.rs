//! Finds the header of a text file or a sheet, from its first records.

use std::borrow::Cow;

use super::options::ReadOptions;

pub(super) const SAMPLE_RECORDS: usize = 200;

/// A cell's text. It is absent if nothing at all was written, and so differs from `""`.
pub(super) type Cell<'a> = Option<Cow<'a, str>>;

#[derive(Debug, Clone)]
pub(super) struct Heading {
    /// The records before the first row: titles and the header.
    pub skip: usize,
    pub has_header: bool,
    pub names: Vec<String>,
}

fn filled(record: &[Cell]) -> usize {
    record.iter().flatten().filter(|cell| !cell.trim().is_empty()).count()
}

/// Whether a cell is a value, as no column's name would be.
pub(super) fn is_value(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.chars().all(|c| c.is_ascii_digit() || " +-.,:/".contains(c))
}

impl Heading {
    /// `width` is the usual number of cells. There is no heading if there are no records.
    pub fn find(records: &[Vec<Cell>], width: usize, options: &ReadOptions) -> Option<Self> {
        // A title is one cell above a record that has several.
        let is_title = |record: &Vec<Cell>| width > 1 && filled(record) == 1 && record[0].is_some();
        let titles = records.iter().take_while(|record| is_title(record)).count();
        let named = records
            .get(titles)
            .is_some_and(|record| filled(record) > 1 && !record.iter().flatten().any(|cell| is_value(cell)));
        let titles = options.skip.unwrap_or(if named && options.header != Some(false) { titles } else { 0 });
        let top = records.get(titles)?;
        // A number heads a column only where the first cell is a name, as in `country,2023,2024` over `FR,1,2`.
        let values = top.iter().flatten().filter(|cell| is_value(cell)).count();
        let is_year = |cell: &str| cell.trim().parse().is_ok_and(|year: u16| (1900..2200).contains(&year));
        let has_header = options.header.unwrap_or(
            values == 0 || (values < filled(top) && top.iter().flatten().all(|cell| !is_value(cell) || is_year(cell))),
        );
        // A delimiter at the end of every line starts no column.
        let used = |record: &Vec<Cell>| record.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let width = records[titles..].iter().map(used).max().unwrap_or_default();
        let names = top.iter().take(width).map(|cell| cell.as_deref().filter(|_| has_header).unwrap_or_default());
        Some(Self { skip: titles + usize::from(has_header), has_header, names: distinct(names) })
    }

    /// The names of this many columns.
    pub fn widened(&self, width: usize) -> Vec<String> {
        distinct(self.names.iter().map(String::as_str).chain(std::iter::repeat("")).take(width))
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut copies = std::collections::HashMap::new();
    let mut free = |(name, n): (&str, usize)| {
        let wanted = Some(name.trim()).filter(|name| !name.is_empty()).map_or(format!("column{n}"), str::to_owned);
        let mut name = wanted.clone();
        while copies.contains_key(&name) {
            name = format!("{wanted}_{}", copies.entry(wanted.clone()).and_modify(|count| *count += 1).or_default());
        }
        copies.insert(name.clone(), 1_usize);
        name
    };
    names.zip(1..).map(&mut free).collect()
}
