//! Standard input and named pipes. They can be read only once, so a session keeps what came.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::{Error, Result};

pub(crate) fn is_stdin(path: &str) -> bool {
    matches!(path, "-" | "/dev/stdin")
}

#[cfg(unix)]
fn is_named_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_fifo(&found.file_type()))
}

#[cfg(not(unix))]
fn is_named_pipe(_: &Path) -> bool {
    false
}

#[derive(Debug, Default)]
pub(crate) struct Pipes(Mutex<HashMap<String, NamedTempFile>>);

impl Pipes {
    /// A file with all that came through the pipe, if the path names one.
    pub(crate) fn kept(&self, path: &str) -> Result<Option<PathBuf>> {
        let name = if is_stdin(path) { "-" } else { path };
        if name != "-" && !is_named_pipe(Path::new(path)) {
            return Ok(None);
        }
        let mut kept = self.0.lock();
        if !kept.contains_key(name) {
            let drain = || {
                let mut file = tempfile::Builder::new().prefix("farjoin-").tempfile()?;
                match name {
                    "-" => std::io::copy(&mut std::io::stdin(), file.as_file_mut()),
                    _ => std::io::copy(&mut std::fs::File::open(path)?, file.as_file_mut()),
                }
                .map(|_| file)
            };
            kept.insert(name.to_owned(), drain().map_err(|error: std::io::Error| Error::file(path, error))?);
        }
        Ok(Some(kept[name].path().to_owned()))
    }
}
