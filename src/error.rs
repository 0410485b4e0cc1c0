use std::sync::Arc;
use std::time::Duration;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use itertools::Itertools;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statement failed, sorted by the caller's next move.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The SQL does not parse.
    #[error("syntax error: {0}")]
    Syntax(String),
    /// The statement names something that is not there, or asks for something that cannot be done.
    #[error("{1}")]
    Invalid(Reason, String),
    /// A source failed. [`Error::is_transient`] says whether to try again.
    #[error("source \"{name}\": {cause}{}", sql.as_deref().map(|sql| format!("\n  sent: {}", abridge(sql))).unwrap_or_default())]
    Source {
        name: Arc<str>,
        #[source]
        cause: Arc<farjoin_connector::Error>,
        /// The statement that the source refused.
        sql: Option<Arc<str>>,
    },
    #[error("{path}: {cause}")]
    File {
        path: String,
        #[source]
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// Another writer changed the same thing first. Nothing of this statement or its transaction was kept.
    #[error("conflict: {0}; nothing was changed, so run it again")]
    Conflict(String),
    #[error("the statement timed out after {0:?} (statement_timeout)")]
    Timeout(Duration),
    /// Planning or computing failed here, as on an overflow.
    #[error("{}", describe(.0))]
    Engine(#[source] Arc<DataFusionError>),
}

/// Why a statement is [invalid](Error::Invalid).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    MissingTable,
    /// Something else than a table is not there.
    Missing,
    Exists,
    /// The user may not do it.
    Denied,
    ReadOnlyTransaction,
    FailedTransaction,
    NotNull,
    /// It is past one of the stated limits.
    Limit,
    Unsupported,
    Other,
}

impl Reason {
    fn sqlstate(self) -> &'static str {
        match self {
            Self::MissingTable => "42P01",
            Self::Missing => "42704",
            Self::Exists => "42P07",
            Self::Denied => "42501",
            Self::ReadOnlyTransaction => "25006",
            Self::FailedTransaction => "25P02",
            Self::NotNull => "23502",
            Self::Limit => "54000",
            Self::Unsupported => "0A000",
            Self::Other => "42000",
        }
    }
}

impl Error {
    /// Whether a source was unreachable or its link broke, so that the statement is worth a retry.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Source { cause, .. } if matches!(**cause, farjoin_connector::Error::Unreachable { .. }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::of(Reason::Other, message)
    }

    pub(crate) fn of(reason: Reason, message: impl Into<String>) -> Self {
        Self::Invalid(reason, message.into())
    }

    /// The five characters by which PostgreSQL would report it.
    pub fn sqlstate(&self) -> &str {
        use farjoin_connector::Error as Cause;
        match self {
            Self::Syntax(_) => "42601",
            Self::Invalid(reason, _) => reason.sqlstate(),
            // The class of connection faults would make a client give up its own connection.
            Self::Source { cause, .. } => match &**cause {
                Cause::Refused { sqlstate: Some(state), .. } if state.starts_with(['2', '4']) && state.len() == 5 => {
                    state
                }
                Cause::Refused { .. } => "HV000",
                Cause::Value { .. } => "22000",
                _ => "HV00N",
            },
            Self::File { .. } => "58030",
            Self::Conflict(_) => "40001",
            Self::Timeout(_) => "57014",
            Self::Engine(error) => match error.find_root() {
                DataFusionError::SchemaError(error, _) if matches!(**error, SchemaError::FieldNotFound { .. }) => {
                    "42703"
                }
                DataFusionError::SchemaError(..) => "42702",
                DataFusionError::ArrowError(error, _) => match **error {
                    ArrowError::DivideByZero => "22012",
                    ArrowError::ArithmeticOverflow(_) => "22003",
                    ArrowError::CastError(_) | ArrowError::ParseError(_) => "22P02",
                    _ => "22000",
                },
                DataFusionError::ResourcesExhausted(_) => "53200",
                DataFusionError::NotImplemented(_) => "0A000",
                DataFusionError::Plan(_) | DataFusionError::SQL(..) => "42000",
                DataFusionError::Execution(_) => "22000",
                _ => "XX000",
            },
        }
    }

    pub(crate) fn file(
        path: impl AsRef<std::path::Path>,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::File { path: path.as_ref().display().to_string(), cause: cause.into().into() }
    }

    /// Says that there is no such `kind` of thing, and which of the known ones may have been meant.
    pub(crate) fn unknown<S: AsRef<str>>(kind: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        Self::of(Reason::Missing, format!("there is no {kind} \"{name}\"{}", suggestion(name, known)))
    }
}

pub(crate) fn suggestion<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let name = name.to_lowercase();
    let distance = |known: &S| strsim::osa_distance(&name, &known.as_ref().to_lowercase());
    let nearest = known.into_iter().min_by_key(distance).filter(|known| distance(known) <= (name.len() / 3).max(1));
    nearest.map(|known| format!("; did you mean \"{}\"?", known.as_ref())).unwrap_or_default()
}

/// Cuts the middle out of SQL that carries a long list of keys.
pub(crate) fn abridge(sql: &str) -> String {
    const HEAD: usize = 900;
    const TAIL: usize = 300;
    if sql.len() <= HEAD + TAIL {
        return sql.to_owned();
    }
    format!("{} … {}", &sql[..sql.floor_char_boundary(HEAD)], &sql[sql.ceil_char_boundary(sql.len() - TAIL)..])
}

fn describe(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SchemaError(error, _) => match &**error {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let spellings = valid_fields.iter().filter_map(|valid| crate::spelling::clashing_spelling(&valid.name));
                let spellings =
                    spellings.filter(|spelling| spelling.to_lowercase() == field.name).unique().collect_vec();
                if spellings.len() > 1 {
                    return format!(
                        "column {} is ambiguous: write \"{}\" in double quotes",
                        field.name,
                        spellings.join("\" or \"")
                    );
                }
                // Its first qualifier is empty if its table is one of an outer query.
                if let Some(outer) = field.flat_name().strip_prefix('.').filter(|_| field.relation.is_some()) {
                    return format!("there is no column \"{outer}\"");
                }
                let table = field.relation.as_ref().map(|relation| relation.table());
                let tables =
                    valid_fields.iter().filter_map(|valid| Some(valid.relation.as_ref()?.table())).collect_vec();
                if let Some(table) = table.filter(|table| !tables.contains(table)) {
                    return Error::unknown("table or alias", table, tables).to_string();
                }
                let in_table = |valid: &&datafusion::common::Column| {
                    table.is_none() || valid.relation.as_ref().map(|r| r.table()) == table
                };
                let hint = suggestion(&field.name, valid_fields.iter().filter(in_table).map(|valid| &valid.name));
                format!("there is no column \"{}\"{hint}", field.flat_name())
            }
            other => other.to_string(),
        },
        DataFusionError::ArrowError(error, _) => match &**error {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            other => other.to_string(),
        },
        DataFusionError::ResourcesExhausted(detail) => format!("the statement needs more than memory_limit: {detail}"),
        DataFusionError::NotImplemented(what) => format!("not supported: {what}"),
        other => other.message().into_owned(),
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let ours = causes.find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        ours.unwrap_or_else(|| Self::Engine(Arc::new(error)))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
