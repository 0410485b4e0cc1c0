//! Cuts a block into records and cells.
//!
//! Some hundred cells are found at a time, and then read column by column, while they are in the cache.

use std::borrow::Cow;
use std::ops::Range;

use wide::u8x16;

use super::blocks::{Block, Fault, lines_in};
use crate::files::heading::Cell;

/// Where a cell's text is.
type Span = Range<usize>;

/// A cell in which nothing at all was written.
const ABSENT: Span = usize::MAX..usize::MAX;
const CELLS_AT_ONCE: usize = 768;

/// The places of delimiters and line ends. The end of the text counts as a line end.
#[derive(Clone, Copy)]
struct Ends<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// A bit for each of the 64 bytes before `until` that is such a place and has not been passed.
    marks: u64,
    until: usize,
}

#[inline(always)]
fn marks(bytes: &[u8], at: usize, delimiter: u8) -> u64 {
    #[cold]
    fn padded(rest: &[u8]) -> [u8; 64] {
        std::array::from_fn(|n| rest.get(n).copied().unwrap_or(b'\n'))
    }
    let rest = bytes.get(at..).unwrap_or_default();
    let window = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
    let mut marks = 0;
    for (n, part) in window.as_chunks::<16>().0.iter().enumerate() {
        let (part, splat) = (u8x16::from_array(*part), u8x16::splat);
        let ends = part.simd_eq(splat(delimiter)) | part.simd_eq(splat(b'\n')) | part.simd_eq(splat(b'\r'));
        marks |= u64::from(ends.to_bitmask()) << (16 * n);
    }
    marks
}

impl Ends<'_> {
    #[inline(always)]
    fn next(&mut self) -> usize {
        while self.marks == 0 {
            (self.marks, self.until) = (marks(self.bytes, self.until, self.delimiter), self.until + 64);
        }
        let end = self.until - 64 + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        end
    }

    /// The first at or after `from`.
    #[inline(always)]
    fn next_from(&mut self, from: usize) -> usize {
        match (from + 64).checked_sub(self.until) {
            Some(passed @ ..64) => self.marks &= u64::MAX << passed,
            _ => (self.marks, self.until) = (0, from),
        }
        self.next()
    }
}

pub(super) struct Records<'a> {
    source: &'a str,
    /// The source, and after it the cells whose doubled quotes were made single.
    text: Cow<'a, str>,
    first_line: usize,
    at: usize,
    ends: Ends<'a>,
    /// The cells of the records that are at hand, and where each record starts.
    cells: Vec<Span>,
    starts: Vec<usize>,
}

impl<'a> Records<'a> {
    pub fn new(block: &'a Block, delimiter: u8) -> Result<Self, Fault> {
        let source = block.text()?;
        let ends = Ends { bytes: source.as_bytes(), delimiter, until: 0, marks: 0 };
        let (cells, starts) = Default::default();
        Ok(Self { source, text: source.into(), first_line: block.first_line, at: 0, ends, cells, starts })
    }

    /// The line on which a row that is at hand starts.
    pub fn line(&self, row: usize) -> usize {
        self.first_line + lines_in(&self.source.as_bytes()[..self.starts[row]])
    }

    /// A fault in the latest record.
    fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault { line: self.line(self.starts.len() - 1), problem: problem.into() }
    }

    /// The next record, however wide it is.
    pub fn next(&mut self) -> Result<Option<Vec<Cell>>, Fault> {
        let count = self.read(None)?;
        let owned = |span: &Span| self.text.get(span.clone()).map(str::to_owned);
        Ok((count > 0).then(|| self.cells.iter().map(owned).collect()))
    }

    /// Brings the next rows to hand, and returns their number.
    pub fn next_rows(&mut self, width: usize) -> Result<usize, Fault> {
        self.read(Some(width))
    }

    /// One column of the rows that are at hand.
    #[inline]
    pub fn column(&self, column: usize, width: usize) -> impl Iterator<Item = Option<&str>> {
        let text = &*self.text;
        self.cells.chunks_exact(width).map(move |row| text.get(row[column].clone()))
    }

    /// Takes the blank from the start of each cell that follows a delimiter.
    pub fn unspace(&mut self, width: usize) {
        for span in self.cells.chunks_exact_mut(width).flat_map(|row| &mut row[1..]) {
            match self.text.get(span.clone()) {
                Some("" | " ") => *span = ABSENT,
                Some(text) if text.starts_with(' ') => span.start += 1,
                _ => {}
            }
        }
    }

    pub fn take_for_null(&mut self, null: &str) {
        self.cells
            .iter_mut()
            .filter(|span| self.text.get(Span::clone(span)) == Some(null))
            .for_each(|span| *span = ABSENT);
    }

    /// Records with nothing in them are passed over. Without a width, one is read.
    #[inline(always)]
    fn read(&mut self, width: Option<usize>) -> Result<usize, Fault> {
        // What changes with every cell is kept out of `self`, and so in registers.
        let (bytes, mut at, mut ends, mut cells) =
            (self.source.as_bytes(), self.at, self.ends, std::mem::take(&mut self.cells));
        let most = width.map_or(1, |width| CELLS_AT_ONCE.div_ceil(width.max(1)));
        cells.clear();
        self.starts.clear();
        while self.starts.len() < most && at < bytes.len() {
            let (start, first) = (at, cells.len());
            self.starts.push(start);
            loop {
                let end;
                if bytes.get(at) == Some(&b'"') {
                    let (span, close) = self.quoted(at + 1)?;
                    end = ends.next_from(close + 1);
                    if !bytes[close + 1..end].trim_ascii().is_empty() {
                        return Err(self.fault("text follows a closing quote; a quote inside quotes is written twice"));
                    }
                    cells.push(span);
                } else {
                    end = ends.next();
                    cells.push(if end == at { ABSENT } else { at..end });
                }
                at = end + 1;
                if bytes.get(end) != Some(&ends.delimiter) {
                    break;
                }
            }
            let is_filled = bytes[start] > b'"' && bytes[start] != ends.delimiter;
            if !is_filled && self.is_blank(&cells[first..]) {
                cells.truncate(first);
                self.starts.pop();
            } else if let Some(width) = width.filter(|width| cells.len() != first + width) {
                self.check_width(&cells[first..], width)?;
                cells.truncate(first + width);
            }
        }
        (self.at, self.ends, self.cells) = (at, ends, cells);
        Ok(self.starts.len())
    }

    fn is_blank(&self, record: &[Span]) -> bool {
        let is_blank = |span: &Span| self.text.get(span.clone()).is_none_or(|text| text.trim_ascii().is_empty());
        record.iter().all(is_blank) && !matches!(record, [only] if only.is_empty() && *only != ABSENT)
    }

    fn check_width(&self, record: &[Span], width: usize) -> Result<(), Fault> {
        if record.get(width..).is_some_and(|further| further.iter().all(|span| *span == ABSENT)) {
            return Ok(());
        }
        let fix = "if the file is sound, name its delimiter or the rows to skip in read_csv()";
        Err(self.fault(format!("it has {} cells where the first row has {width}; {fix}", record.len())))
    }

    /// The text from `start` to the closing quote, and the place of that quote.
    fn quoted(&mut self, start: usize) -> Result<(Span, usize), Fault> {
        let (bytes, mut close, mut doubled) = (self.source.as_bytes(), start, false);
        loop {
            close += memchr::memchr(b'"', &bytes[close..]).ok_or_else(|| self.fault("a quote is never closed"))?;
            if bytes.get(close + 1) != Some(&b'"') {
                break;
            }
            (close, doubled) = (close + 2, true);
        }
        if !doubled {
            return Ok((start..close, close));
        }
        let (from, text) = (self.text.len(), self.text.to_mut());
        text.extend(itertools::intersperse(self.source[start..close].split("\"\""), "\""));
        Ok((from..text.len(), close))
    }
}
