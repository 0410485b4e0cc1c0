//! Cuts a block into records and cells.
//!
//! A few thousand cells are found at a time, and then read column by column, while they are in the cache.

use std::borrow::Cow;
use std::ops::Range;

use super::blocks::{Block, Fault, lines_in};
use crate::files::heading::Cell;

/// Where a cell's text is.
type Span = Range<usize>;

/// A cell in which nothing at all was written.
const ABSENT: Span = usize::MAX..usize::MAX;
const CELLS_AT_ONCE: usize = 4096;

/// The places of delimiters and line ends, found for 64 bytes at a time.
struct Ends<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// The end of the bytes that `marks` has a bit for.
    until: usize,
    marks: u64,
}

impl Ends<'_> {
    fn look_from(&mut self, at: usize) {
        let (rest, mut last) = (&self.bytes[at.min(self.bytes.len())..], [b'\n'; 64]);
        let window = rest.first_chunk().unwrap_or_else(|| {
            last[..rest.len()].copy_from_slice(rest);
            &last
        });
        let mut flags = [0; 64];
        for (flag, byte) in flags.iter_mut().zip(window) {
            *flag = u8::from((*byte == self.delimiter) | (*byte == b'\n') | (*byte == b'\r'));
        }
        // The product gathers the lowest bit of each of eight bytes in its highest byte.
        let bits = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        self.marks = flags.as_chunks().0.iter().rev().fold(0, |marks, eight| marks << 8 | bits(eight));
        self.until = at + 64;
    }

    /// The end of the text counts as a line end.
    #[inline(always)]
    fn next(&mut self) -> usize {
        while self.marks == 0 {
            self.look_from(self.until);
        }
        let end = self.until - 64 + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        end
    }

    /// The first at or after `from`.
    fn next_from(&mut self, from: usize) -> usize {
        match (from + 64).checked_sub(self.until) {
            Some(passed @ ..64) => self.marks &= u64::MAX << passed,
            _ => self.look_from(from),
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
    pub fn next(&mut self) -> Result<Option<Vec<Cell<'static>>>, Fault> {
        self.cells.clear();
        self.starts.clear();
        let owned = |this: &Self, span: &Span| this.text.get(span.clone()).map(|text| text.to_owned().into());
        Ok(self.add_record()?.then(|| self.cells.iter().map(|span| owned(self, span)).collect()))
    }

    /// Brings the next rows to hand, and returns their number.
    pub fn next_rows(&mut self, width: usize) -> Result<usize, Fault> {
        self.cells.clear();
        self.starts.clear();
        while self.cells.len().max(self.starts.len()) < CELLS_AT_ONCE && self.add_record()? {
            let end = self.starts.len() * width;
            if self.cells.get(end..).is_none_or(|further| further.iter().any(|span| *span != ABSENT)) {
                let fix = "if the file is sound, name its delimiter or the rows to skip in read_csv()";
                let found = self.cells.len() + width - end;
                return Err(self.fault(format!("it has {found} cells where the first row has {width}; {fix}")));
            }
            self.cells.truncate(end);
        }
        Ok(self.starts.len())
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

    /// Adds the next record that has anything in it, and says whether there was one.
    #[inline]
    fn add_record(&mut self) -> Result<bool, Fault> {
        let (bytes, first) = (self.source.as_bytes(), self.cells.len());
        while self.at < bytes.len() {
            self.starts.push(self.at);
            let mut at = self.at;
            loop {
                let (span, end) = if bytes.get(at) == Some(&b'"') {
                    self.quoted(at + 1)?
                } else {
                    let end = self.ends.next();
                    (if end == at { ABSENT } else { at..end }, end)
                };
                self.cells.push(span);
                at = end + 1;
                if bytes.get(end) != Some(&self.ends.delimiter) {
                    break;
                }
            }
            self.at = at;
            let is_filled = |span: &Span| {
                self.text.as_bytes().get(span.clone()).is_some_and(|text| !text.iter().all(u8::is_ascii_whitespace))
            };
            let record = &self.cells[first..];
            if record.iter().any(is_filled) || matches!(record, [only] if only.is_empty() && *only != ABSENT) {
                return Ok(true);
            }
            self.cells.truncate(first);
            self.starts.pop();
        }
        Ok(false)
    }

    /// The text from `start` to the closing quote, and the end of its cell.
    fn quoted(&mut self, start: usize) -> Result<(Span, usize), Fault> {
        let (bytes, mut close, mut doubled) = (self.source.as_bytes(), start, false);
        loop {
            close += memchr::memchr(b'"', &bytes[close..]).ok_or_else(|| self.fault("a quote is never closed"))?;
            if bytes.get(close + 1) != Some(&b'"') {
                break;
            }
            (close, doubled) = (close + 2, true);
        }
        let end = self.ends.next_from(close + 1);
        if !bytes[close + 1..end].trim_ascii().is_empty() {
            return Err(self.fault("text follows a closing quote; a quote inside quotes is written twice"));
        } else if !doubled {
            return Ok((start..close, end));
        }
        let (from, text) = (self.text.len(), self.text.to_mut());
        text.extend(itertools::intersperse(self.source[start..close].split("\"\""), "\""));
        Ok((from..text.len(), end))
    }
}
