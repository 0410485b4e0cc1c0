//! Cuts delimited text into blocks of whole records, and records into cells.

use std::borrow::Cow;
use std::io::Read;

use crate::files::heading::Cell;

const BLOCK_BYTES: u64 = 1 << 20;
/// A longer record is taken for a quote that was never closed.
const MAX_RECORD_BYTES: usize = 256 << 20;

/// What is wrong, and on which line.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub(super) struct Fault {
    pub line: usize,
    pub problem: String,
}

pub(super) struct Block {
    bytes: Vec<u8>,
    first_line: usize,
}

fn lines_in(bytes: &[u8]) -> usize {
    let count = |byte| memchr::memchr_iter(byte, bytes).count();
    Some(count(b'\n')).filter(|lines| *lines > 0).unwrap_or_else(|| count(b'\r'))
}

impl Block {
    pub fn records(&self, delimiter: u8) -> Result<Records<'_>, Fault> {
        let text = std::str::from_utf8(&self.bytes).map_err(|error| Fault {
            line: self.first_line + lines_in(&self.bytes[..error.valid_up_to()]),
            problem: "it is not UTF-8; name the encoding, as in read_csv(path, encoding => 'windows-1252')".to_owned(),
        })?;
        Ok(Records { text, at: 0, start: 0, delimiter, first_line: self.first_line })
    }
}

/// Reads blocks that end between records.
pub(super) fn blocks(mut text: impl Read, delimiter: u8) -> impl Iterator<Item = Result<Block, Fault>> {
    let (mut bytes, mut line, mut ended) = (Vec::new(), 1, false);
    std::iter::from_fn(move || {
        while !ended {
            let fault = |problem: String| Some(Err(Fault { line, problem }));
            let wanted = BLOCK_BYTES.max(bytes.len() as u64);
            bytes.reserve(usize::try_from(wanted).unwrap_or_default());
            ended = true;
            let end = match text.by_ref().take(wanted).read_to_end(&mut bytes) {
                Err(error) => return fault(error.to_string()),
                Ok(_) if bytes.len() > MAX_RECORD_BYTES => {
                    return fault("a record is over 256 MB long; is a quote never closed?".to_owned());
                }
                Ok(read) if (read as u64) < wanted => bytes.len(),
                Ok(_) => {
                    ended = false;
                    last_record_end(&bytes, delimiter)
                }
            };
            if end > 0 {
                let rest = bytes.split_off(end);
                let block = Block { bytes: std::mem::replace(&mut bytes, rest), first_line: line };
                line += lines_in(&block.bytes);
                return Some(Ok(block));
            }
        }
        None
    })
}

fn last_record_end(bytes: &[u8], delimiter: u8) -> usize {
    // A carriage return at the very end may be half of a line end.
    let line_end = |from: usize, to: usize| {
        memchr::memrchr2(b'\n', b'\r', &bytes[from..to])
            .map(|at| from + at + 1)
            .filter(|end| bytes[end - 1] == b'\n' || *end < bytes.len())
    };
    let (mut end, mut outside_from) = (0, Some(0));
    for quote in memchr::memchr_iter(b'"', bytes) {
        outside_from = match outside_from {
            None => Some(quote + 1),
            // A quote opens only at the start of a cell, or as the second of a pair.
            Some(from)
                if quote == from || matches!(bytes[quote - 1], b'\n' | b'\r') || bytes[quote - 1] == delimiter =>
            {
                end = line_end(from, quote).unwrap_or(end);
                None
            }
            outside => outside,
        };
    }
    outside_from.and_then(|from| line_end(from, bytes.len())).unwrap_or(end)
}

/// Looks at eight bytes at a time. Most cells are too short for a call to `memchr` to pay.
#[inline(always)]
fn cell_length(bytes: &[u8], delimiter: u8) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (n, word) in words.iter().enumerate() {
        // The lowest bit that this sets is in the first byte that equals `byte`.
        let marks = |byte: u8| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        if let ends @ 1.. = marks(delimiter) | marks(b'\n') | marks(b'\r') {
            return n * 8 + ends.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| ![delimiter, b'\n', b'\r'].contains(byte)).count()
}

pub(super) struct Records<'a> {
    text: &'a str,
    at: usize,
    start: usize,
    delimiter: u8,
    first_line: usize,
}

impl<'a> Records<'a> {
    /// The line on which the latest record starts.
    pub fn line(&self) -> usize {
        self.first_line + lines_in(&self.text.as_bytes()[..self.start])
    }

    pub fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault { line: self.line(), problem: problem.into() }
    }

    /// Reads the next record that has anything in it, and says whether there was one.
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<bool, Fault> {
        let bytes = self.text.as_bytes();
        while self.at < bytes.len() {
            self.start = self.at;
            cells.clear();
            loop {
                let cell = if bytes.get(self.at) == Some(&b'"') {
                    Some(self.quoted()?)
                } else {
                    Some(self.plain()).filter(|text| !text.is_empty()).map(Cow::Borrowed)
                };
                cells.push(cell);
                self.at += 1;
                if bytes.get(self.at - 1) != Some(&self.delimiter) {
                    break;
                }
            }
            if cells.iter().flatten().any(|cell| !cell.trim_ascii().is_empty())
                || matches!(cells[..], [Some(Cow::Borrowed(""))])
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn plain(&mut self) -> &'a str {
        let rest = &self.text[self.at..];
        let length = cell_length(rest.as_bytes(), self.delimiter);
        self.at += length;
        &rest[..length]
    }

    fn quoted(&mut self) -> Result<Cow<'a, str>, Fault> {
        let (start, bytes, mut doubled) = (self.at + 1, self.text.as_bytes(), false);
        let mut end = start;
        loop {
            end += memchr::memchr(b'"', &bytes[end..]).ok_or_else(|| self.fault("a quote is never closed"))?;
            if bytes.get(end + 1) != Some(&b'"') {
                break;
            }
            (end, doubled) = (end + 2, true);
        }
        self.at = end + 1;
        if !self.plain().trim_ascii().is_empty() {
            return Err(self.fault("text follows a closing quote; a quote inside quotes is written twice"));
        }
        let text = &self.text[start..end];
        Ok(if doubled { text.replace("\"\"", "\"").into() } else { text.into() })
    }
}
