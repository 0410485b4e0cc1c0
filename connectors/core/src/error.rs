/// The result of talking to a source.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong at a source, sorted by the caller's next move.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The source could not be reached, the link broke, or a table changed under the statement.
    /// Worth a retry.
    #[error("{message}")]
    Unreachable {
        message: String,
        #[source]
        cause: Option<Cause>,
    },
    /// The address or the credentials need correcting.
    #[error("{0}")]
    Address(String),
    /// The source wants a password, and the address has none.
    #[error("{0}")]
    NeedsPassword(String),
    /// The source refused a statement.
    #[error("{message}{}", sqlstate.as_ref().map(|code| format!(" (SQLSTATE {code})")).unwrap_or_default())]
    Refused { message: String, sqlstate: Option<String> },
    /// A value has no exact form in its column's type.
    #[error("column \"{column}\" {problem}")]
    Value { column: String, problem: String },
}

impl Error {
    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::Unreachable { message: message.into(), cause: None }
    }

    pub(crate) fn altered(table: &str) -> Self {
        Self::unreachable(format!("table \"{table}\" was altered as the statement began; run it again"))
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), sqlstate: None }
    }

    /// Whether the source refused a statement with one of these SQLSTATEs.
    pub fn has_state(&self, states: &[&str]) -> bool {
        matches!(self, Self::Refused { sqlstate: Some(state), .. } if states.contains(&state.as_str()))
    }

    pub fn value(column: &str, problem: impl Into<String>) -> Self {
        Self::Value { column: column.to_owned(), problem: problem.into() }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::refused(format!("its reply is malformed: {error}"))
    }
}
