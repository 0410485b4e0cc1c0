//! Completes commands, files, keywords, and the names of sources, schemas, tables and columns.

use std::path::{Path, PathBuf};

use farjoin::{Lexeme, Script};
use itertools::Itertools;
use reedline::{CompletionResult, CompletionStatus, Span, Suggestion};

use super::commands;
use super::highlight::{is_keyword, keywords};
use super::names::Names;

/// The words that a table's name follows.
const BEFORE_TABLE: [&str; 10] =
    ["from", "join", "into", "update", "table", "view", "describe", "copy", "truncate", "detach"];

pub(super) struct Completer(pub Names);

/// The text's names, each with its dots, and its other pieces that mean anything.
fn pieces(text: &str) -> Vec<String> {
    let (mut pieces, mut is_joined) = (Vec::<String>::new(), false);
    for (kind, text) in Script::lexemes(text) {
        let is_part = matches!(kind, Lexeme::Word | Lexeme::QuotedName) || text == ".";
        match pieces.last_mut() {
            Some(name) if is_part && is_joined => name.push_str(text),
            _ if matches!(kind, Lexeme::Blank | Lexeme::Comment) => {}
            _ => pieces.push(text.to_owned()),
        }
        is_joined = is_part;
    }
    pieces
}

fn precedes_table(word: &str) -> bool {
    BEFORE_TABLE.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// The tables and files that a statement names, each with the name that its columns go by.
fn tables(line: &str) -> Vec<(String, String)> {
    let pieces = pieces(line);
    let table = |at: usize| {
        let name = pieces.get(at + 1).filter(|name| {
            !is_keyword(name) && !name.ends_with(['.', '(']) && !name.starts_with("'/dev/") && *name != "'-'"
        })?;
        let alias = pieces[at + 2..].iter().find(|word| !word.eq_ignore_ascii_case("as"));
        let alias = alias.filter(|word| !is_keyword(word) && word.starts_with(char::is_alphabetic));
        Some((name.clone(), alias.map_or(name.rsplit('.').next()?, String::as_str).to_lowercase()))
    };
    pieces.iter().positions(|word| precedes_table(word)).filter_map(table).collect()
}

fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain && !is_keyword(name) { name.to_owned() } else { farjoin::connector::quoted(name) }
}

/// The names in the folder of a path that is being typed. Those of files get `end`.
fn files(typed: &str, end: &str) -> Vec<String> {
    let (folder, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let path = match (folder.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => Path::new(".").join(PathBuf::from(folder)),
    };
    let name = |entry: std::fs::DirEntry| {
        let name =
            entry.file_name().into_string().ok().filter(|name| !name.starts_with('.') || start.starts_with('.'))?;
        Some(format!("{}{}", name.replace('\'', &end.repeat(2)), if entry.path().is_dir() { "/" } else { end }))
    };
    path.read_dir().into_iter().flatten().flatten().filter_map(name).collect()
}

impl Completer {
    /// The start of what is being completed, what it could be, and whether more may come.
    fn candidates(&self, line: &str, before: &str) -> (usize, Vec<String>, bool) {
        let (kind, last) = Script::lexemes(before).last().unwrap_or((Lexeme::Blank, ""));
        let command = before.trim_start().starts_with(['\\', '.']).then(|| before.trim_start().split_once(' '));
        let in_path = |typed: &str, end| {
            (before.len() - typed.rsplit('/').next().unwrap_or_default().len(), files(typed, end), true)
        };
        match command {
            Some(None) => {
                return (
                    before.len() - before.trim_start().len(),
                    commands::spellings().map(str::to_owned).collect(),
                    true,
                );
            }
            Some(Some((word, typed))) if commands::takes_file(word) => return in_path(typed.trim_start(), ""),
            _ if kind == Lexeme::Text && (last.len() == 1 || !last.ends_with('\'')) => {
                return in_path(last.trim_start_matches('\''), "'");
            }
            _ => {}
        }
        let start = before.len() - if matches!(kind, Lexeme::Word | Lexeme::QuotedName) { last.len() } else { 0 };
        let mut earlier = pieces(&before[..start]);
        let qualifier =
            earlier.pop_if(|_| before[..start].ends_with('.')).map(|name| name.trim_end_matches('.').to_owned());
        let columns = |(table, _): &(String, String)| (format!("DESCRIBE SELECT * FROM {table}"), 0);
        let (tables, wants_table) =
            (tables(line), command.is_some() || earlier.last().is_some_and(|word| precedes_table(word)));
        let wanted = match &qualifier {
            Some(alias)
                if !wants_table && let Some(table) = tables.iter().find(|table| table.1 == alias.to_lowercase()) =>
            {
                vec![columns(table)]
            }
            Some(place) if place.contains('.') => vec![(format!("SHOW TABLES FROM {place}"), 1)],
            Some(place) => vec![(format!("SHOW TABLES FROM {place}"), 1), (format!("SHOW SCHEMAS FROM {place}"), 0)],
            None if wants_table => ["SHOW TABLES FROM main", "SHOW SCHEMAS", "SELECT source FROM system.sources"]
                .into_iter()
                .zip([1, 0, 0])
                .map(|(sql, n)| (sql.to_owned(), n))
                .collect(),
            None if matches!(&earlier[..], [word] if ["set", "reset", "show"].contains(&&*word.to_lowercase())) => {
                vec![("SHOW ALL".to_owned(), 0)]
            }
            None => tables.iter().map(columns).collect(),
        };
        let (names, is_all) = self.0.get(&wanted);
        let mut names = names.iter().map(|name| quoted(name)).collect_vec();
        if qualifier.is_none() && !wants_table && (start < before.len() || names.is_empty()) {
            let in_case = |word: &str| {
                if before[start..].starts_with(char::is_lowercase) { word.to_lowercase() } else { word.to_owned() }
            };
            names.extend(keywords().map(in_case));
        }
        (start, names, is_all)
    }
}

impl reedline::Completer for Completer {
    fn complete(&mut self, line: &str, position: usize) -> CompletionResult {
        let (start, names, is_all) = self.candidates(line, &line[..position]);
        let bare = |name: &str| name.trim_start_matches('"').to_lowercase();
        let typed = bare(&line[start..position]);
        let fitting =
            names.into_iter().filter(|name| bare(name).starts_with(&typed) && crate::terminal::visible(name) == *name);
        let suggest = |value| Suggestion { value, span: Span::new(start, position), ..Suggestion::default() };
        let suggestions = fitting.sorted().dedup().map(suggest).collect_vec();
        if is_all { CompletionResult::fresh(suggestions) } else { CompletionResult::Pending }
    }

    fn poll_completion(&mut self) -> CompletionStatus {
        self.0.status()
    }
}
