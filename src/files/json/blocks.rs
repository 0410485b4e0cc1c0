//! Cuts JSON into blocks of whole objects, one after another.

use std::io::{self, Read};

const BLOCK_BYTES: u64 = 1 << 20;

pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// The lines before it, and the bytes before it on its first line.
    before: (usize, usize),
}

impl Block {
    /// The error with its place in the file.
    pub fn explain(&self, error: &serde_json::Error) -> String {
        let (message, (lines, bytes)) = (error.to_string(), self.before);
        let problem = message.rsplit_once(" at line ").map_or(message.as_str(), |(problem, _)| problem);
        let column = error.column() + if error.line() == 1 { bytes } else { 0 };
        format!("{problem} at line {} column {column}", lines + error.line())
    }
}

/// Where the text that has been looked at ends.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Blanks out the brackets and commas of an array around the objects. Returns the end of the last whole one.
    fn unwrap(&mut self, bytes: &mut [u8]) -> Option<usize> {
        let mut end = None;
        for (at, byte) in bytes.iter_mut().enumerate() {
            match *byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'"' => self.in_string ^= true,
                other if self.in_string => self.escaped = other == b'\\',
                b'{' => self.depth += 1,
                b'}' => {
                    self.depth = self.depth.saturating_sub(1);
                    end = if self.depth == 0 { Some(at + 1) } else { end };
                }
                b'[' if self.depth == 0 && !self.in_array => (self.in_array, *byte) = (true, b' '),
                b',' | b']' if self.depth == 0 && self.in_array => (self.in_array, *byte) = (*byte == b',', b' '),
                _ => {}
            }
        }
        end
    }
}

/// The end of the last object but one, in lines that hold an object each. No string holds a line end,
/// and inside a value no brace follows another without a comma, so this needs no look at the rest.
fn end_of_line(bytes: &[u8]) -> Option<usize> {
    let end = memchr::memmem::rfind(bytes, b"\n{")?;
    let is_plain = |line: &[u8]| line.trim_ascii().starts_with(b"{") && line.trim_ascii().ends_with(b"}");
    (is_plain(&bytes[..end]) && memchr::memmem::find(&bytes[..end], b"\n[").is_none()).then_some(end)
}

pub(super) fn blocks(mut text: impl Read) -> impl Iterator<Item = io::Result<Block>> {
    let (mut bytes, mut nesting, mut seen, mut before, mut ended) = (Vec::new(), Nesting::default(), 0, (0, 0), false);
    let mut next = move || {
        while !std::mem::replace(&mut ended, true) {
            bytes.reserve(usize::try_from(BLOCK_BYTES).unwrap_or_default());
            let is_last = (text.by_ref().take(BLOCK_BYTES).read_to_end(&mut bytes)? as u64) < BLOCK_BYTES;
            let quick = (seen == 0 && !nesting.in_array && !is_last).then(|| end_of_line(&bytes)).flatten();
            let end = quick.or_else(|| {
                let from = std::mem::replace(&mut seen, bytes.len());
                nesting.unwrap(&mut bytes[from..]).map(|end| from + end)
            });
            if is_last && nesting.in_array {
                return Err(io::Error::other("the file ends inside its array"));
            }
            ended = is_last;
            if let Some(end) = if is_last { Some(bytes.len()) } else { end } {
                let rest = bytes.split_off(end);
                let block = Block { bytes: std::mem::replace(&mut bytes, rest), before };
                let lines = memchr::memchr_iter(b'\n', &block.bytes).count();
                let last_line = memchr::memrchr(b'\n', &block.bytes).map_or(before.1 + end, |at| end - at - 1);
                (before, seen) = ((before.0 + lines, last_line), seen.saturating_sub(end));
                return Ok(Some(block));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
