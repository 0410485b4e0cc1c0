//! The shell's history, in a file that only its owner can read and that never holds a password.

use std::path::PathBuf;

use farjoin::Script;
use reedline::{FileBackedHistory, HistoryItem, HistoryItemId, HistorySessionId, Result, SearchQuery};

const ENTRIES: usize = 5000;

pub(super) struct History(FileBackedHistory);

fn file() -> Option<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(".farjoin_history"));
    let path = std::env::var_os("FARJOIN_HISTORY").map(PathBuf::from).or_else(default)?;
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(&path).ok().map(|_| path)
}

impl History {
    /// Without a file that can be written, it lasts as long as the shell.
    pub fn open() -> Self {
        Self(file().and_then(|path| FileBackedHistory::with_file(ENTRIES, path).ok()).unwrap_or_default())
    }
}

impl reedline::History for History {
    fn save(&mut self, item: HistoryItem) -> Result<HistoryItem> {
        if Script::holds_secret(&item.command_line) { Ok(item) } else { self.0.save(item) }
    }

    fn load(&self, id: HistoryItemId) -> Result<HistoryItem> {
        self.0.load(id)
    }

    fn count(&self, query: SearchQuery) -> Result<i64> {
        self.0.count(query)
    }

    fn search(&self, query: SearchQuery) -> Result<Vec<HistoryItem>> {
        self.0.search(query)
    }

    fn update(&mut self, id: HistoryItemId, updater: &dyn Fn(HistoryItem) -> HistoryItem) -> Result<()> {
        self.0.update(id, updater)
    }

    fn clear(&mut self) -> Result<()> {
        self.0.clear()
    }

    fn delete(&mut self, id: HistoryItemId) -> Result<()> {
        self.0.delete(id)
    }

    fn sync(&mut self) -> std::io::Result<()> {
        self.0.sync()
    }

    fn session(&self) -> Option<HistorySessionId> {
        self.0.session()
    }
}
