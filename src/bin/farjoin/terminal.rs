//! What goes to a person: notes, errors and pages, with no control character of the data obeyed.

use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::process::{Command, Stdio};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use itertools::Itertools;

/// Also the marks that reorder the text around them.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spelled_out(text: &str, kept: &[char]) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut shown, c| {
        if is_control(c) && !kept.contains(&c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

/// Text with its control characters spelled out.
pub fn visible(text: &str) -> String {
    spelled_out(text, &[])
}

/// Passes whole pieces of text on, with all control characters but tabs and line ends spelled out.
pub struct Visible<W>(pub W);

impl<W: Write> Write for Visible<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(spelled_out(&String::from_utf8_lossy(bytes), &['\n', '\t']).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    let is_set = |name, refused: fn(&str) -> bool| std::env::var(name).is_ok_and(|value| refused(&value));
    stream.is_terminal() && !is_set("NO_COLOR", |value| !value.is_empty()) && !is_set("TERM", |value| value == "dumb")
}

/// The rows and columns of standard output, if it is a terminal.
pub fn size() -> Option<(usize, usize)> {
    console::Term::stdout().size_checked().map(|(rows, columns)| (rows.into(), columns.into()))
}

/// Writes to standard error.
pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "{}", spelled_out(message, &['\n']));
}

pub fn faint_note(message: &str) {
    let faint = console::Style::new().dim().force_styling(has_colour(&io::stderr()));
    let _ = writeln!(io::stderr(), "{}", faint.apply_to(visible(message)));
}

/// The statement that an error is about.
#[derive(Debug)]
pub struct Excerpt {
    pub sql: String,
    pub place: Range<usize>,
    /// The script's file, and the line of it on which the statement starts.
    pub origin: Option<(String, usize)>,
}

pub fn error(message: &str, excerpt: Option<&Excerpt>) {
    let message = spelled_out(message, &['\n']);
    let Some(Excerpt { sql, place, origin }) = excerpt else {
        let red = console::Style::new().red().bold().force_styling(has_colour(&io::stderr()));
        let _ = writeln!(io::stderr(), "{}: {message}", red.apply_to("error"));
        return;
    };
    // The excerpt says where, and by the lines of the file.
    let title = message.rsplit_once(" at Line: ").map_or(message.as_str(), |(title, _)| title);
    let parts = [&sql[..place.start], &sql[place.clone()], &sql[place.end..]];
    let [before, marked, after] = parts.map(|part| spelled_out(&part.replace('\r', ""), &['\n', '\t']));
    let snippet = Snippet::source(format!("{before}{marked}{after}"))
        .line_start(origin.as_ref().map_or(1, |(_, line)| *line))
        .path(origin.as_ref().map(|(path, _)| visible(path)))
        .annotation(AnnotationKind::Primary.span(before.len()..before.len() + marked.len()));
    let renderer = if has_colour(&io::stderr()) { Renderer::styled() } else { Renderer::plain() };
    let renderer = renderer.term_width(console::Term::stderr().size_checked().map_or(140, |(_, width)| width.into()));
    let _ = writeln!(io::stderr(), "{}", renderer.render(&[Level::ERROR.primary_title(title).element(snippet)]));
}

/// Shows text in `$PAGER` or `less`, or prints it if that cannot be run.
pub fn page(text: &str) -> io::Result<()> {
    let line = std::env::var("PAGER").ok().filter(|line| !line.trim().is_empty()).unwrap_or("less".to_owned());
    let words = line.split_whitespace().collect_vec();
    let mut pager = Command::new(words[0]);
    pager.args(&words[1..]).stdin(Stdio::piped()).env("LESS", std::env::var("LESS").unwrap_or("-FRSX".to_owned()));
    let Ok(mut pager) = pager.spawn() else { return io::stdout().write_all(text.as_bytes()) };
    // Whoever leaves the pager early has all that they wanted.
    let _ = pager.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
    pager.wait().map(drop)
}
