use std::fmt;

/// Text in double quotes, with its own doubled: a name in standard SQL, or a cell of CSV.
pub fn quoted(text: &str) -> String {
    ["\"", &text.replace('"', "\"\""), "\""].concat()
}

/// A name as the user typed it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name {
    pub text: String,
    pub quoted: bool,
}

impl Name {
    pub fn unquoted(text: impl Into<String>) -> Self {
        Self { text: text.into(), quoted: false }
    }

    /// The form in which names are compared.
    pub fn fold(text: &str) -> String {
        text.to_lowercase()
    }

    /// The candidates that this name could mean. Letter case matters only where quotes pick one
    /// exact spelling.
    pub fn select<T>(&self, candidates: impl IntoIterator<Item = T>, spelling: impl Fn(&T) -> &str) -> Vec<T> {
        let folded = Self::fold(&self.text);
        let mut fitting: Vec<T> = candidates.into_iter().filter(|c| Self::fold(spelling(c)) == folded).collect();
        if self.quoted && fitting.iter().any(|c| spelling(c) == self.text) {
            fitting.retain(|c| spelling(c) == self.text);
        }
        fitting
    }

    /// A LIKE pattern for `lower(name)` that admits every spelling of this name, and maybe more.
    /// Sources disagree on the case of non-ASCII letters and on escapes, so those are wildcards.
    pub fn pattern(&self) -> String {
        let plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        self.text.chars().map(|c| if plain(c) { c.to_ascii_lowercase() } else { '%' }).collect()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A table of a source. Without a schema it is in the source's default one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: Option<Name>,
    pub table: Name,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        self.table.fmt(f)
    }
}
