//! Cuts a script into statements without parsing them, so that each can run before the next is read.

/// The statements of a script, without their semicolons.
///
/// ```
/// let mut script = farjoin::Script::new("SELECT ';'; -- done\n SELECT 2");
/// assert_eq!(script.next(), Some("SELECT ';'"));
/// assert_eq!(script.next(), Some("SELECT 2"));
/// assert!(!farjoin::Script::is_complete("SELECT 'a;"));
/// ```
#[derive(Debug, Clone)]
pub struct Script<'a> {
    rest: &'a str,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.strip_prefix('\u{feff}').unwrap_or(text) }
    }

    /// Whether the text ends between statements.
    pub fn is_complete(text: &str) -> bool {
        let mut script = Script::new(text);
        while !script.rest.is_empty() {
            if let (Some(_), false) = script.cut() {
                return false;
            }
        }
        true
    }

    /// Takes the text up to the next semicolon. Returns the statement in it, and whether there was a semicolon.
    fn cut(&mut self) -> (Option<&'a str>, bool) {
        let (text, mut at, mut start) = (self.rest, 0, None);
        while at < text.len() && text.as_bytes()[at] != b';' {
            let (length, is_blank) = lexeme(&text[at..]);
            start = start.or((!is_blank).then_some(at));
            at += length;
        }
        self.rest = text.get(at + 1..).unwrap_or_default();
        (start.map(|start| &text[start..at]), at < text.len())
    }
}

impl<'a> Iterator for Script<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        while !self.rest.is_empty() {
            if let (Some(statement), _) = self.cut() {
                return Some(statement);
            }
        }
        None
    }
}

/// The length of the comment, quoted text, word or character at the start, and whether it means nothing.
fn lexeme(text: &str) -> (usize, bool) {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let first = text.chars().next().unwrap_or_default();
    match text.as_bytes() {
        [b'-', b'-', ..] => (through(2, "\n"), true),
        [b'/', b'*', ..] => block_comment(text.as_bytes()).map_or((text.len(), false), |length| (length, true)),
        [b'\'' | b'"' | b'`', ..] => (through(1, &text[..1]), false),
        [b'e' | b'E', b'\'', ..] => {
            let mut at = 2;
            loop {
                match text.as_bytes().get(at..).unwrap_or_default() {
                    [] => return (text.len(), false),
                    [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
                    [b'\'', ..] => return (at + 1, false),
                    _ => at += 1,
                }
            }
        }
        [b'$', ..] => match text[1..].find(|c| !is_word(c)) {
            Some(tag) if text[1 + tag..].starts_with('$') => (through(tag + 2, &text[..tag + 2]), false),
            _ => (1, false),
        },
        _ if is_word(first) => (text.find(|c| !is_word(c) && c != '$').unwrap_or(text.len()), false),
        _ => (first.len_utf8(), first.is_whitespace()),
    }
}

fn block_comment(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match bytes.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}
