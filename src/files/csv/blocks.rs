//! Cuts delimited text into blocks of whole records.

use std::io::Read;

/// The first block is the sample in which the header is found. Others are to stay in the cache.
const FIRST_BLOCK_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 256 << 10;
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
    pub first_line: usize,
}

pub(super) fn lines_in(bytes: &[u8]) -> usize {
    let count = |byte| memchr::memchr_iter(byte, bytes).count();
    Some(count(b'\n')).filter(|lines| *lines > 0).unwrap_or_else(|| count(b'\r'))
}

impl Block {
    pub fn text(&self) -> Result<&str, Fault> {
        std::str::from_utf8(&self.bytes).map_err(|error| Fault {
            line: self.first_line + lines_in(&self.bytes[..error.valid_up_to()]),
            problem: "it is not UTF-8; name the encoding, as in read_csv(path, encoding => 'windows-1252')".to_owned(),
        })
    }
}

/// Reads blocks that end between records.
pub(super) fn blocks(mut text: impl Read, delimiter: u8) -> impl Iterator<Item = Result<Block, Fault>> {
    let (mut bytes, mut line, mut ended) = (Vec::new(), 1, false);
    std::iter::from_fn(move || {
        while !ended {
            let fault = |problem: String| Some(Err(Fault { line, problem }));
            let wanted = (bytes.len() as u64).max(if line == 1 { FIRST_BLOCK_BYTES } else { BLOCK_BYTES });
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
