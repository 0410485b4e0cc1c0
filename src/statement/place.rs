//! Finds the part of a statement that an error is about.

use std::ops::Range;

use farjoin_connector::Name;

use crate::{Error, Lexeme, Script};

/// The byte at a line and a column, both counted in characters from 1.
pub(super) fn offset(text: &str, line: u64, column: u64) -> usize {
    let before = |count: u64| usize::try_from(count.saturating_sub(1)).unwrap_or(usize::MAX);
    let start: usize = text.split_inclusive('\n').take(before(line)).map(str::len).sum();
    text[start..].char_indices().nth(before(column)).map_or(text.len(), |(at, _)| start + at)
}

fn syntax_place(message: &str, sql: &str) -> Option<Range<usize>> {
    let start = match message.rsplit_once(" at Line: ").and_then(|(_, place)| place.split_once(", Column: ")) {
        Some((line, column)) => offset(sql, line.parse().ok()?, column.parse().ok()?),
        None if message.ends_with("found: EOF") => return Some(sql.trim_end().len()..sql.trim_end().len()),
        None => return None,
    };
    Some(start..start + Script::lexemes(&sql[start..]).next().map_or(0, |(_, text)| text.len()))
}

/// The first place where a name stands, with all of its parts.
fn name_place(name: &str, sql: &str) -> Option<Range<usize>> {
    let (wanted, mut at, mut parts) = (Name::fold(name), 0, Vec::<(usize, String)>::new());
    for (kind, text) in Script::lexemes(sql) {
        let start = at;
        at += text.len();
        match kind {
            Lexeme::Word | Lexeme::QuotedName | Lexeme::Text => {
                let part = Name::fold(text.trim_matches(['"', '`', '\'']));
                parts.iter_mut().for_each(|(_, path)| path.extend([".", &part]));
                parts.push((start, part));
                parts.drain(..parts.len().saturating_sub(4));
                if let Some((start, _)) = parts.iter().find(|(_, path)| *path == wanted) {
                    return Some(*start..at);
                }
            }
            _ if text == "." => {}
            _ => parts.clear(),
        }
    }
    None
}

impl Error {
    /// The bytes of the failed statement that this is about, where that is known.
    ///
    /// There are none in a statement that [holds a secret](Script::holds_secret), which should not be shown.
    pub fn place(&self, sql: &str) -> Option<Range<usize>> {
        let message = self.to_string();
        let named = |after: &str, quote: char| message.split_once(after)?.1.split(quote).nth(1);
        match self {
            _ if Script::holds_secret(sql) => None,
            Self::Syntax(message) => syntax_place(message, sql),
            Self::File { path, .. } => name_place(path, sql),
            Self::Invalid(..) | Self::Engine(_) => {
                let names = [named("there is no ", '"'), named(" has no table", '"'), named("Invalid function", '\'')];
                name_place(names.into_iter().flatten().next()?, sql)
            }
            _ => None,
        }
    }
}
