//! The shell's own commands, as psql and as DuckDB spell them.

use std::ops::ControlFlow;
use std::path::Path;

use clap::ValueEnum;

use crate::Failure;
use crate::output::Format;
use crate::runner::{Runner, read_script};
use crate::terminal::note;

#[derive(Clone, Copy, PartialEq)]
enum Command {
    Help,
    Quit,
    Describe,
    Tables,
    Schemas,
    Sources,
    Include,
    Timing,
    Expanded,
    Pager,
    Format,
    Header,
    Null,
    Preview,
    Set,
    Option,
}

/// Each with its spellings, its argument, and what it does. Help leaves out one that does not say.
const COMMANDS: [(Command, &[&str], &str, &str); 16] = [
    (Command::Tables, &["\\dt", ".tables", "\\dv", "\\dm"], "[SOURCE[.SCHEMA]]", "list tables and views"),
    (Command::Describe, &["\\d", ".schema"], "[TABLE]", "list a table's or a file's columns"),
    (Command::Schemas, &["\\dn", ".schemas"], "[SOURCE]", "list schemas"),
    (Command::Sources, &["\\l", ".databases", ".sources", "\\des"], "", "list the attached sources"),
    (Command::Include, &["\\i", ".read", "\\include"], "FILE", "run a script"),
    (Command::Set, &["\\set", ".var"], "[NAME VALUE]", "give $NAME a value, or list them"),
    (Command::Format, &["\\format", ".mode"], "FORMAT", "table, csv, tsv, json, jsonl, markdown"),
    (Command::Expanded, &["\\x", ".expanded"], "[on|off]", "a line for each value"),
    (Command::Pager, &["\\pager", ".pager"], "[on|off]", "whole results, in $PAGER"),
    (Command::Preview, &["\\maxrows", ".maxrows"], "N", "rows shown of a result; 0 is all"),
    (Command::Header, &["\\t", ".headers", ".header"], "[on|off]", "the row of column names"),
    (Command::Null, &["\\null", ".nullvalue"], "TEXT", "what NULL is printed as"),
    (Command::Timing, &["\\timing", ".timer"], "[on|off]", "the time of each statement"),
    (Command::Help, &["\\?", ".help", "\\h", "help"], "", "this help"),
    (Command::Quit, &["\\q", ".quit", ".exit", "quit", "exit"], "", "leave"),
    (Command::Option, &["\\pset"], "", ""),
];

const SQL_HELP: &str = "
  ATTACH 'postgresql://user@host/db' AS shop;   -- or 'sqlite:a.db', 'odbc:DSN=x'
  SELECT * FROM 'list.xlsx' a JOIN shop.orders b ON a.id = b.customer;
  COPY (SELECT …) TO 'out.xlsx';   EXPLAIN SELECT …;   SHOW ALL;
Tab completes, Ctrl-R searches the history, and Ctrl-C cancels a statement.";

pub(super) fn spellings() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().flat_map(|(_, spellings, ..)| spellings.iter().copied())
}

pub(super) fn is_command(text: &str) -> bool {
    let word = text.trim().trim_end_matches(';').to_lowercase();
    word.starts_with(['\\', '.']) || spellings().any(|known| known == word)
}

pub(super) fn takes_file(command: &str) -> bool {
    find(command) == Some(Command::Include)
}

fn find(word: &str) -> Option<Command> {
    let word = word.trim_end_matches('+').to_lowercase();
    COMMANDS.iter().find(|(_, spellings, ..)| spellings.contains(&word.as_str())).map(|(command, ..)| *command)
}

fn help() {
    for (_, spellings, argument, meaning) in COMMANDS.iter().filter(|(.., meaning)| !meaning.is_empty()) {
        note(&format!("  {:<9}{:<11}{argument:<18}{meaning}", spellings[0], spellings[1]));
    }
    note(SQL_HELP);
}

/// With no argument, the opposite of how it is.
fn switch(argument: &str, now: bool, name: &str) -> Result<bool, Failure> {
    let on = match argument.to_lowercase().as_str() {
        "" => !now,
        "on" | "true" | "1" | "always" | "auto" => true,
        "off" | "false" | "0" => false,
        _ => return Err(Failure::Other(format!("expected on or off, not \"{argument}\""))),
    };
    note(&format!("{name} is {}.", if on { "on" } else { "off" }));
    Ok(on)
}

fn split(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(first, rest)| (first, rest.trim()))
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')).unwrap_or(text)
}

pub(super) async fn run(runner: &mut Runner, text: &str) -> Result<ControlFlow<()>, Failure> {
    let (word, mut argument) = split(text.trim().trim_end_matches(';').trim_end());
    let unknown = || Failure::Other(format!("there is no command {word}; \\? lists them"));
    let mut command = find(word).ok_or_else(unknown)?;
    if command == Command::Option {
        let option;
        (option, argument) = split(argument);
        command = find(&format!("\\{option}")).or(find(&format!(".{option}"))).ok_or_else(unknown)?;
    }
    let show = |what: &str| match argument.trim_end_matches(".*") {
        "" => format!("SHOW {what}"),
        place => format!("SHOW {what} FROM {place}"),
    };
    let output = &mut runner.output;
    match command {
        Command::Quit => return Ok(ControlFlow::Break(())),
        Command::Help | Command::Option => help(),
        Command::Tables | Command::Describe if argument.is_empty() => {
            list(runner, "SELECT schema_name, table_name, kind, rows FROM system.tables").await?;
            note("\\l lists the sources, and \\dt SOURCE the tables of one.");
        }
        Command::Describe if !argument.ends_with(".*") => {
            list(runner, &format!("DESCRIBE SELECT * FROM {argument}")).await?
        }
        Command::Tables | Command::Describe => list(runner, &show("TABLES")).await?,
        Command::Schemas => list(runner, &show("SCHEMAS")).await?,
        Command::Sources => list(runner, "SELECT * FROM system.sources").await?,
        Command::Include if argument.is_empty() => return Err(Failure::Other(format!("{word} needs a file"))),
        Command::Include => {
            let path = Path::new(unquoted(argument));
            runner.script(&read_script(path)?, Some(path)).await?;
        }
        Command::Timing => runner.summary = Some(switch(argument, runner.summary == Some(true), "Timing")?),
        Command::Expanded => {
            let on = switch(argument, output.format == Format::Expanded, "Expanded display")?;
            output.format = if on { Format::Expanded } else { Format::Table };
        }
        Command::Pager => output.pages = switch(argument, output.pages, "The pager")?,
        // psql's \t turns on rows without a header.
        Command::Header if word == "\\t" => output.header = !switch(argument, !output.header, "Rows only")?,
        Command::Header => output.header = switch(argument, output.header, "The header")?,
        Command::Null => output.null = Some(unquoted(argument).to_owned()),
        Command::Format => {
            let known = || Failure::Other("a format is table, expanded, csv, tsv, json, jsonl or markdown".to_owned());
            output.format = Format::from_str(argument, true).map_err(|_| known())?;
        }
        Command::Preview => {
            let rows: i64 = argument.parse().map_err(|_| Failure::Other(format!("{word} needs a number")))?;
            output.preview = usize::try_from(rows).ok().filter(|rows| *rows > 0);
        }
        Command::Set if argument.is_empty() => {
            runner.variables.iter().for_each(|(name, value)| note(&format!("${name} = '{value}'")))
        }
        Command::Set => {
            let (name, value) = split(argument);
            runner.variables.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
            runner.variables.push((name.to_owned(), unquoted(value).to_owned()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// A listing is shown whole, in a pager if need be.
async fn list(runner: &Runner, sql: &str) -> Result<(), Failure> {
    let mut whole = runner.clone();
    (whole.output.pages, whole.summary) = (true, None);
    whole.script(sql, None).await.map_err(|failure| match failure {
        Failure::Statement(error, _) => error.into(),
        other => other,
    })
}
