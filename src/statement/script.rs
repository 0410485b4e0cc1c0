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

    /// The pieces that a text is made of, for highlighting it. A quote that is never closed runs to the end.
    pub fn lexemes(mut text: &str) -> impl Iterator<Item = (Lexeme, &str)> {
        std::iter::from_fn(move || {
            let (length, kind) = (!text.is_empty()).then(|| lexeme(text))?;
            let piece;
            (piece, text) = text.split_at(length);
            Some((kind, piece))
        })
    }

    /// Whether the text may have a literal password in it, and so should be neither shown nor stored.
    pub fn holds_secret(text: &str) -> bool {
        let text = text.to_lowercase();
        let is_literal = |value: &str| !value.trim_start_matches([' ', '{', '\'']).starts_with("${");
        let in_url = text.split("://").skip(1).any(|rest| {
            let before_host = rest.rsplit_once('@').map(|(before, _)| before);
            before_host.and_then(|user| user.split_once(':')).is_some_and(|(_, password)| is_literal(password))
        });
        let keys = ["password", "pwd", "pass", "token", "secret", "key"];
        let keys = &keys[..if text.contains("attach") || text.contains("odbc:") { keys.len() } else { 2 }];
        let is_given = |rest: &str| {
            let rest = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').trim_start();
            rest.strip_prefix('=').is_some_and(is_literal)
        };
        let is_quoted = |rest: &str| rest.trim_start().starts_with(['\'', '$']) || rest.trim_start().starts_with("e'");
        in_url
            || keys.iter().any(|key| text.split(key).skip(1).any(is_given))
            || text.split("password").skip(1).any(is_quoted)
    }

    /// Takes the text up to the next semicolon. Returns the statement in it, and whether there was a semicolon.
    fn cut(&mut self) -> (Option<&'a str>, bool) {
        let (text, mut at, mut start) = (self.rest, 0, None);
        while at < text.len() && text.as_bytes()[at] != b';' {
            let (length, kind) = lexeme(&text[at..]);
            let is_blank = matches!(kind, Lexeme::Blank | Lexeme::Comment);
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lexeme {
    Blank,
    Comment,
    /// A constant in quotes.
    Text,
    QuotedName,
    /// A keyword, a name or a number.
    Word,
    Symbol,
}

/// The length of the comment, quoted text, word or character at the start.
fn lexeme(text: &str) -> (usize, Lexeme) {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let first = text.chars().next().unwrap_or_default();
    match text.as_bytes() {
        [b'-', b'-', ..] => (through(2, "\n"), Lexeme::Comment),
        [b'/', b'*', ..] => {
            block_comment(text.as_bytes()).map_or((text.len(), Lexeme::Text), |length| (length, Lexeme::Comment))
        }
        [b'\'', ..] => (through(1, "'"), Lexeme::Text),
        [b'"' | b'`', ..] => (through(1, &text[..1]), Lexeme::QuotedName),
        [b'e' | b'E', b'\'', ..] => {
            let mut at = 2;
            loop {
                match text.as_bytes().get(at..).unwrap_or_default() {
                    [] => return (text.len(), Lexeme::Text),
                    [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
                    [b'\'', ..] => return (at + 1, Lexeme::Text),
                    _ => at += 1,
                }
            }
        }
        [b'$', ..] => match text[1..].find(|c| !is_word(c)) {
            Some(tag) if text[1 + tag..].starts_with('$') => (through(tag + 2, &text[..tag + 2]), Lexeme::Text),
            _ => (1, Lexeme::Symbol),
        },
        _ if is_word(first) => (text.find(|c| !is_word(c) && c != '$').unwrap_or(text.len()), Lexeme::Word),
        _ => (first.len_utf8(), if first.is_whitespace() { Lexeme::Blank } else { Lexeme::Symbol }),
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
