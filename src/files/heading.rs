//! Finds the header of a text file or a sheet, from its first records.

use super::options::ReadOptions;

pub(super) const SAMPLE_RECORDS: usize = 200;

/// A cell's text. It is absent if nothing at all was written, and so differs from `""`.
pub(super) type Cell = Option<String>;

/// The first records that are not empty.
#[derive(Default)]
pub(super) struct Sample {
    pub records: Vec<Vec<Cell>>,
    /// The lines or rows that they are on.
    pub lines: Vec<usize>,
    /// The usual number of cells.
    pub width: usize,
}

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
fn is_value(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.chars().all(|c| c.is_ascii_digit() || " +-.,:/".contains(c))
}

pub(super) fn has_value(record: &[Cell]) -> bool {
    record.iter().flatten().any(|cell| is_value(cell))
}

/// Whether a blank follows every delimiter.
pub(super) fn is_spaced(record: &[Cell]) -> bool {
    record.iter().skip(1).flatten().all(|cell| cell.starts_with(' '))
}

/// What cannot be told, and its line.
type Doubt = (usize, String);

impl Sample {
    /// Whether it has a name above numbers or dates, as a header does and a row would not.
    fn heads_values(&self, at: usize) -> bool {
        let is_of_values = |column: usize| {
            let cells = self.records[at + 1..].iter().filter_map(|record| record.get(column)?.as_deref());
            let (values, all) =
                cells.fold((0, 0), |(values, all), cell| (values + usize::from(is_value(cell)), all + 1));
            2 * values > all
        };
        !has_value(&self.records[at])
            && (0..self.width).any(|n| self.records[at].get(n).is_some_and(Option::is_some) && is_of_values(n))
    }

    /// Whether the first record is the upper row of a header, whose cells span columns.
    fn has_upper_header(&self) -> bool {
        let [upper, lower, ..] = &self.records[..] else { return false };
        filled(upper) < filled(lower) && filled(lower) == self.width && self.heads_values(1)
    }

    /// The number of records above the header. One cell above several is a title, or else the one name of a
    /// header, and taking it for the first would lose a row.
    fn titles(&self) -> Result<usize, Doubt> {
        let Self { records, lines, width } = self;
        let is_set_off = |at: usize| lines.get(at - 1..=at).is_some_and(|pair| pair[1] > pair[0] + 1);
        let is_note = |text: &String| text.starts_with("sep=") || (text.starts_with("# ") && text.contains(':'));
        let notes = records.iter().take_while(|record| record[0].as_ref().is_some_and(is_note)).count();
        let is_one_cell = |record: &Vec<Cell>| filled(record) == 1 && record[0].is_some();
        let is_short = |record: &&Vec<Cell>| is_one_cell(record) || record.len() != *width;
        let short = notes + records[notes..].iter().take_while(is_short).count();
        if short == 0 && self.has_upper_header() {
            return Ok(1);
        }
        let titles = if *width == 1 {
            (notes + 1..short.min(notes + 4)).find(|at| is_set_off(*at)).unwrap_or(notes)
        } else {
            short
        };
        let Some(header) = records.get(titles).filter(|header| titles > notes && !has_value(header)) else {
            return Ok(notes);
        };
        let (title, are_cells) = (&records[titles - 1], records[notes..titles].iter().all(is_one_cell));
        // Nobody leaves most columns unnamed, or writes a list of one column with as many delimiters in each row.
        let is_worded = title.len() > 1 || title[0].as_ref().is_some_and(|text| text.trim().contains(' '));
        let is_wide = filled(header) > 2 && is_worded && !is_spaced(header);
        match (is_set_off(titles), self.heads_values(titles)) {
            (true, true) => Ok(titles),
            _ if filled(header) < 2 => Ok(notes),
            (true, false) => Ok(titles),
            _ if !are_cells => Ok(notes),
            (_, heads_values) if heads_values || is_wide => Ok(titles),
            _ => {
                let advice = format!("give the option skip => {titles} if it is a title, or skip => {notes}");
                Err((
                    lines.get(notes).copied().unwrap_or_default(),
                    format!("nothing says whether this is a title or the header; {advice}"),
                ))
            }
        }
    }
}

impl Heading {
    /// There is none if there are no records.
    pub fn find(sample: &Sample, options: &ReadOptions) -> Result<Option<Self>, Doubt> {
        let titles = match options.skip {
            None if options.header != Some(false) => sample.titles()?,
            given => given.unwrap_or_default(),
        };
        let records = &sample.records;
        let Some(top) = records.get(titles) else { return Ok(None) };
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
        Ok(Some(Self { skip: titles + usize::from(has_header), has_header, names: distinct(names) }))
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
