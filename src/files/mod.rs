//! Files as tables, and results as files.

mod arrow;
mod csv;
mod excel;
mod heading;
mod json;
mod options;
mod parquet;
mod sas;
mod table;
pub(crate) mod text;
mod workers;
pub(crate) mod write;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::batches::blocking;
use crate::run::{Run, pipe};
use crate::statement::Options;
use crate::{Error, Result};
use options::ReadOptions;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Csv,
    Tsv,
    Json,
    JsonLines,
    Parquet,
    Arrow,
    Excel,
    Sas,
}

const FORMATS: [(&str, Format); 19] = [
    ("csv", Format::Csv),
    ("txt", Format::Csv),
    ("tsv", Format::Tsv),
    ("json", Format::Json),
    ("jsonl", Format::JsonLines),
    ("ndjson", Format::JsonLines),
    ("parquet", Format::Parquet),
    ("arrow", Format::Arrow),
    ("arrows", Format::Arrow),
    ("feather", Format::Arrow),
    ("ipc", Format::Arrow),
    ("excel", Format::Excel),
    ("xlsx", Format::Excel),
    ("xlsm", Format::Excel),
    ("xlsb", Format::Excel),
    ("xls", Format::Excel),
    ("ods", Format::Excel),
    ("sas", Format::Sas),
    ("sas7bdat", Format::Sas),
];

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        let found = FORMATS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|(_, format)| *format)
            .ok_or_else(|| Error::unknown("file format", name, FORMATS.map(|(known, _)| known)))
    }

    /// The format that a file's extension says.
    pub fn of(path: &str) -> Result<Self> {
        if crate::statement::looks_like_address(path) {
            return Err(Error::invalid("a file is named by its path on this machine; ATTACH opens a database"));
        } else if pipe::is_stdin(path) {
            return Ok(Self::Csv);
        }
        let plain = if is_gzip(Path::new(path)) { Path::new(path).with_extension("") } else { path.into() };
        let extension = plain.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        Self::named(extension).map_err(|_| {
            Error::file(
                path,
                "its extension is none of .csv, .tsv, .xlsx, .json, .jsonl, .parquet, .arrow and .sas7bdat; read_csv() reads any name",
            )
        })
    }
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    }
}

fn other_columns(path: &Path, first: &Path) -> Error {
    Error::file(path, format!("its columns are not those of {}", first.display()))
}

/// For a library that has panicked on a file.
fn unreadable(path: impl AsRef<Path>) -> Error {
    Error::file(path, "it is damaged, or not of this format")
}

/// The columns that all these files have.
fn common_schema(paths: &[PathBuf], mut schema: impl FnMut(&Path) -> Result<SchemaRef>) -> Result<SchemaRef> {
    let first = schema(&paths[0])?;
    for path in &paths[1..] {
        if schema(path)?.fields() != first.fields() {
            return Err(other_columns(path, &paths[0]));
        }
    }
    Ok(first)
}

/// The file at a path, or those that it matches as a pattern.
fn paths(pattern: &str) -> Result<Vec<PathBuf>> {
    let path = expand_home(pattern);
    match path.metadata() {
        Ok(found) if found.is_file() => return Ok(vec![path]),
        Ok(_) => return Err(Error::file(pattern, "it is not a regular file")),
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(Error::file(pattern, error)),
        Err(_) => {}
    }
    let matches = glob::glob(&path.to_string_lossy()).into_iter().flatten().collect::<Result<Vec<_>, _>>();
    let files: Vec<_> =
        matches.map_err(|error| Error::file(pattern, error))?.into_iter().filter(|path| path.is_file()).collect();
    if files.is_empty() {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let neighbours = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned());
        let hint = crate::error::suggestion(&path.file_name().unwrap_or_default().to_string_lossy(), neighbours);
        return Err(Error::file(pattern, format!("there is no such file{hint}")));
    }
    Ok(files)
}

/// A file's text as UTF-8. A byte order mark names its encoding, and without one it is taken as given.
fn text(path: &Path, encoding: Option<&'static Encoding>) -> Result<impl Read + Send + use<>> {
    let file = File::open(path).map_err(|error| Error::file(path, error))?;
    let bytes: Box<dyn Read + Send> =
        if is_gzip(path) { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes))
}

pub(crate) async fn open(
    format: Format,
    pattern: &str,
    options: &Options,
    state: &SessionState,
    run: &Arc<Run>,
) -> Result<Arc<dyn TableProvider>> {
    run.handles.meter.enter(format!("reading {pattern}"));
    let (options, pipes, name) =
        (ReadOptions::new(format, options)?, Arc::clone(&run.handles.pipes), pattern.to_owned());
    let kept = blocking(move || pipes.kept(&name)).await?;
    let paths = kept.clone().map_or_else(|| paths(pattern), |kept| Ok(vec![kept]))?;
    let is_text = matches!(format, Format::Csv | Format::Tsv | Format::Json | Format::JsonLines);
    if let Some(path) = paths.iter().find(|path| !is_text && is_gzip(path)) {
        return Err(Error::file(path, "only text is read through gzip; unpack it first"));
    } else if format == Format::Parquet {
        return parquet::open(&paths, state).await.map_err(|error| Error::file(pattern, Error::from(error)));
    }
    let run = Arc::clone(run);
    let inspected = tokio::task::spawn_blocking(move || match format {
        Format::Csv | Format::Tsv => csv::open(paths, options, &run),
        Format::Excel => excel::read::open(&paths, &options),
        Format::Sas => sas::open(paths),
        Format::Arrow => arrow::open(paths),
        _ => json::open(paths, &run),
    });
    match inspected.await.map_err(|_| unreadable(pattern))? {
        Err(Error::File { cause, .. }) if kept.is_some() => Err(Error::File { path: pattern.to_owned(), cause }),
        table => Ok(Arc::new(table?)),
    }
}
