//! The record of what was sent to a source.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Finding tables, and opening the transaction that reads them.
    Catalog,
    /// Sizing a join.
    Probe,
    Scan,
    /// Loading keys into a temporary table.
    Stage,
    /// Changing a table.
    Write,
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Catalog => "catalog",
            Self::Probe => "probe",
            Self::Scan => "scan",
            Self::Stage => "stage",
            Self::Write => "write",
        })
    }
}

/// A statement that has ended, whether it was finished, failed or abandoned.
#[derive(Debug, Clone)]
pub struct RemoteStatement {
    pub source: Arc<str>,
    pub purpose: Purpose,
    pub sql: String,
    /// The join keys that it carried or used.
    pub keys: usize,
    pub rows: usize,
    /// The size of the rows once decoded.
    pub bytes: usize,
    pub elapsed: Duration,
}

/// Told of each statement as it ends.
pub type Log = Arc<dyn Fn(RemoteStatement) + Send + Sync>;
