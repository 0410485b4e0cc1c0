//! Arrow IPC, as a file or as a stream.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use itertools::Itertools;

use super::table::{Contents, FileTable, Parts, ready};
use crate::{Error, Result};

#[derive(Debug)]
struct ArrowFiles(Vec<PathBuf>);

fn reader(path: &Path, columns: Option<Vec<usize>>) -> Result<Box<dyn RecordBatchReader + Send>> {
    let open = || {
        let (mut file, mut start) = (BufReader::new(File::open(path)?), [0; 4]);
        file.read_exact(&mut start).and_then(|()| file.rewind())?;
        match &start {
            b"ARRO" => Ok(Box::new(FileReader::try_new(file, columns)?) as Box<dyn RecordBatchReader + Send>),
            [0xff, 0xff, 0xff, 0xff] => Ok(Box::new(StreamReader::try_new(file, columns)?) as _),
            _ => Err(ArrowError::IpcError("it is neither an Arrow file nor an Arrow stream".to_owned())),
        }
    };
    open().map_err(|error| Error::file(path, error))
}

pub(super) fn open(paths: Vec<PathBuf>) -> Result<FileTable> {
    let schema = super::common_schema(&paths, |path| Ok(reader(path, None)?.schema()))?;
    // Each row takes about this much of the file, for each column.
    let bytes: u64 = paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    let rows = usize::try_from(bytes / 8).unwrap_or(usize::MAX) / schema.fields().len().max(1);
    Ok(FileTable { schema, rows, contents: Arc::new(ArrowFiles(paths)) })
}

impl Contents for ArrowFiles {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        let batches = self.0.clone().into_iter().map(move |path| {
            let batches = reader(&path, Some(columns.clone()))?;
            Ok::<_, Error>(batches.map(move |batch| batch.map_err(|error| Error::file(&path, error))))
        });
        ready(batches.flatten_ok().map(Result::flatten))
    }
}
