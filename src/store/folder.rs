//! The files of a database, and their clean-up.
//!
//! A reader maps a file when it learns of it, so removing one harms no reader. A writer's files are
//! in no catalog until it commits: their names start with that of a lease, a file that it keeps locked.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Id, new_id};
use crate::{Error, Result};

const CATALOG: &str = "catalog.sqlite";
const SEGMENTS: &str = "segments";
const LOCKS: &str = "locks";

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    lease: Mutex<Weak<Lock>>,
}

/// A name that one holder has, among all processes. The system frees it however that process ends.
#[derive(Debug)]
pub(crate) struct Lock {
    name: String,
    path: PathBuf,
    _file: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// A segment's file that is removed when this is dropped, unless it has been kept.
#[derive(Debug)]
pub(super) struct Staged {
    pub name: String,
    pub path: PathBuf,
    is_kept: bool,
    _lease: Arc<Lock>,
}

impl Staged {
    pub fn kept(mut self) -> Self {
        self.is_kept = true;
        self
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
    }
}

/// Makes the names in a folder durable.
fn sync(folder: &Path) -> Result<()> {
    if cfg!(unix) { File::open(folder).and_then(|folder| folder.sync_all()) } else { Ok(()) }
        .map_err(|error| Error::file(folder, error))
}

#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let own = file.metadata()?.ino();
    Ok(path.metadata().is_ok_and(|found| found.ino() == own))
}

#[cfg(not(unix))]
fn is_at(_: &File, path: &Path) -> io::Result<bool> {
    Ok(path.exists())
}

impl Folder {
    /// Makes the folder if there is none, for its owner alone. One with other files in it and no catalog is refused.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error| Error::file(path, error);
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        if path.is_file() {
            return Err(Error::file(path, "it is a file, and a farjoin database is a folder"));
        }
        builder.recursive(true).create(path).map_err(failed)?;
        let folder = Self { path: path.canonicalize().map_err(failed)?, lease: Mutex::default() };
        if !folder.is_bare()? && !folder.catalog().exists() {
            return Err(folder.foreign());
        }
        Ok(folder)
    }

    /// Whether it has nothing but a catalog that is being made.
    pub(super) fn is_bare(&self) -> Result<bool> {
        let names = names_in(&self.path).map_err(|error| Error::file(&self.path, error))?;
        Ok(names.iter().all(|name| name.starts_with(CATALOG) || name == "lost+found"))
    }

    pub(super) fn foreign(&self) -> Error {
        Error::file(
            &self.path,
            format!("it is not a farjoin database, or has lost its {CATALOG}; name a new or empty folder"),
        )
    }

    pub(super) fn sync_creation(&self) -> Result<()> {
        self.path.parent().map_or(Ok(()), sync)
    }

    pub(super) fn sync_segments(&self) -> Result<()> {
        sync(&self.path.join(SEGMENTS)).and_then(|()| sync(&self.path))
    }

    pub(super) fn catalog(&self) -> PathBuf {
        self.path.join(CATALOG)
    }

    pub(super) fn segment(&self, name: &str) -> PathBuf {
        self.path.join(SEGMENTS).join(name)
    }

    /// Takes a lock, unless someone has it.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let path = self.path.join(LOCKS).join(name);
        let take = || loop {
            std::fs::create_dir_all(self.path.join(LOCKS))?;
            let file = File::options().write(true).create(true).truncate(false).open(&path)?;
            match file.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => return Ok(None),
                Err(std::fs::TryLockError::Error(error)) => return Err(error),
                Ok(()) if is_at(&file, &path)? => return Ok(Some(file)),
                // Its last holder removed it meanwhile.
                Ok(()) => {}
            }
        };
        let file = take().map_err(|error| Error::file(&path, error))?;
        Ok(file.map(|file| Lock { name: name.to_owned(), path, _file: file }))
    }

    pub(super) fn stage(&self, id: Id) -> Result<(Staged, File)> {
        let mut shared = self.lease.lock();
        let lease = loop {
            if let Some(lease) = shared.upgrade() {
                break lease;
            } else if let Some(lease) = self.try_lock(&format!("{:016x}", new_id()))?.map(Arc::new) {
                *shared = Arc::downgrade(&lease);
                break lease;
            }
        };
        let name = format!("{}-{id:016x}.arrow", lease.name);
        let path = self.segment(&name);
        let file = std::fs::create_dir_all(self.path.join(SEGMENTS)).and_then(|()| File::create_new(&path));
        let file = file.map_err(|error| Error::file(&path, error))?;
        Ok((Staged { name, path, is_kept: false, _lease: lease }, file))
    }

    /// Removes the files that no writer is staging and that are not among those `in_use`.
    ///
    /// That is asked last: a writer that had let go of its lease by then had also committed.
    pub(super) fn clean(&self, in_use: impl FnOnce() -> Result<HashSet<String>>) -> Result<()> {
        let list = |name| names_in(&self.path.join(name)).map_err(|error| Error::file(self.path.join(name), error));
        let is_id = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (files, mut leases) = (list(SEGMENTS)?, list(LOCKS)?);
        leases.retain(|lease| is_id(lease) && !matches!(self.try_lock(lease), Ok(Some(_))));
        let in_use = in_use()?;
        for file in files.iter().filter(|file| !in_use.contains(*file)) {
            let parts = file.strip_suffix(".arrow").and_then(|stem| stem.split_once('-'));
            if parts.is_some_and(|(lease, id)| is_id(lease) && is_id(id) && !leases.iter().any(|held| held == lease)) {
                let _ = std::fs::remove_file(self.segment(file));
            }
        }
        Ok(())
    }
}
