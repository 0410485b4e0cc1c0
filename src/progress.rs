//! How far a session's statement has come.

use parking_lot::Mutex;

/// The running statement's work so far, or the whole of the last one's.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Progress {
    /// What it began last, such as `fetching from shop.orders`.
    pub stage: String,
    /// Rows of files that were looked through for their types.
    pub rows_inspected: usize,
    pub rows_fetched: usize,
    pub rows_written: usize,
    pub keys_sent: usize,
    /// The scans of sources that have started.
    pub scans: usize,
    /// About how many rows the scanned tables have, if that is known of all.
    pub source_rows: Option<usize>,
    /// What a person should know of how it went, such as why a refresh could not be pruned.
    pub notes: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Meter(Mutex<Progress>);

impl Meter {
    pub fn read(&self) -> Progress {
        self.0.lock().clone()
    }

    pub fn note(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.0.lock());
    }

    pub fn restart(&self) {
        *self.0.lock() = Progress { stage: "planning".to_owned(), source_rows: Some(0), ..Progress::default() };
    }

    pub fn enter(&self, stage: String) {
        self.note(|progress| progress.stage = stage);
    }
}
