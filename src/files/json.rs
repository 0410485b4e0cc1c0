//! JSON files: objects one after another, or in one array. Types fit the whole file.

use std::collections::HashSet;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use itertools::Itertools;
use serde_json::Value;

use super::table::{Contents, FileTable, Part, Parts};
use crate::{Error, Result};

#[derive(Debug)]
struct JsonFiles {
    paths: Vec<PathBuf>,
    schema: SchemaRef,
}

/// Blanks out the brackets and commas of an array around the objects, so that they can be read one at a time.
struct Unwrapped<R> {
    text: R,
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.text.read(buffer)?;
        for byte in &mut buffer[..length] {
            match *byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'"' => self.in_string ^= true,
                other if self.in_string => self.escaped = other == b'\\',
                b'{' => self.depth += 1,
                b'}' => self.depth = self.depth.saturating_sub(1),
                b'[' if self.depth == 0 && !self.in_array => (self.in_array, *byte) = (true, b' '),
                b',' | b']' if self.depth == 0 && self.in_array => (self.in_array, *byte) = (*byte == b',', b' '),
                _ => {}
            }
        }
        if length == 0 && self.in_array && !buffer.is_empty() {
            return Err(std::io::Error::other("the file ends inside its array"));
        }
        Ok(length)
    }
}

fn objects(path: &Path) -> Result<BufReader<impl Read + Send + use<>>> {
    Ok(BufReader::new(Unwrapped {
        text: super::text(path, None)?,
        depth: 0,
        in_array: false,
        in_string: false,
        escaped: false,
    }))
}

pub(super) fn open(paths: Vec<PathBuf>) -> Result<FileTable> {
    let (mut rows, mut too_long, mut failure) = (0, HashSet::new(), None);
    let mut values = Vec::new();
    for path in &paths {
        let objects = std::iter::once_with(|| objects(path))
            .map_ok(|text| serde_json::Deserializer::from_reader(text).into_iter::<Value>());
        values.push(objects.flatten_ok().map(move |value| match value?.map_err(|error| Error::file(path, error))? {
            Value::Object(object) => Ok(object),
            _ => Err(Error::file(path, "each of its values must be an object, as in {\"id\": 1}")),
        }));
    }
    let values =
        values.into_iter().flatten().map_while(|object| object.map_err(|error| failure = Some(error)).ok()).map(
            |object| {
                rows += 1;
                let is_long =
                    |value: &Value| value.as_f64().is_some_and(|number| (2_f64.powi(53)..1e40).contains(&number.abs()));
                too_long.extend(object.iter().filter(|(_, value)| is_long(value)).map(|(key, _)| key.clone()));
                Ok::<_, ArrowError>(Value::Object(object))
            },
        );
    let schema = infer_json_schema_from_iterator(values).map_err(|error| Error::file(&paths[0], error))?;
    if let Some(failure) =
        failure.or_else(|| (rows == 0).then(|| Error::file(&paths[0], "it has no objects to take columns from")))
    {
        return Err(failure);
    }
    // A float would lose digits of a long code.
    let fields = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Float64 if too_long.contains(field.name()) => field.as_ref().clone().with_data_type(DataType::Utf8),
        _ => field.as_ref().clone(),
    });
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    Ok(FileTable { schema: Arc::clone(&schema), rows, contents: Arc::new(JsonFiles { paths, schema }) })
}

impl Contents for JsonFiles {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        let batches = self.paths.clone().into_iter().map(move |path| {
            let reader =
                ReaderBuilder::new(Arc::clone(&self.schema)).with_coerce_primitive(true).build(objects(&path)?)?;
            Ok::<_, Error>(reader.map(move |batch| batch.map_err(|error| Error::file(&path, error))))
        });
        Box::new(batches.flatten_ok().map(move |batch| {
            let batch = batch??.project(&columns)?;
            Ok(Box::new(move || Ok(batch)) as Part)
        }))
    }
}
