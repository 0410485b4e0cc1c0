//! JSON files: objects one after another, or in one array. Types fit the whole file.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use itertools::Itertools;
use serde_json::Value;

use super::table::{Contents, FileTable, Parts, ready};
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

/// An object's members, in the order of the file.
struct Object(Vec<(String, Value)>);

impl<'de> serde::Deserialize<'de> for Object {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> serde::de::Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object for each row, as in {\"id\": 1}")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

/// What a file's values say of a column besides its type.
struct Seen {
    position: usize,
    too_long: bool,
}

pub(super) fn open(paths: Vec<PathBuf>) -> Result<FileTable> {
    let (mut rows, mut columns, mut failure) = (0, HashMap::new(), None);
    let read = |path: &PathBuf| {
        let (objects, path) =
            (serde_json::Deserializer::from_reader(objects(path)?).into_iter::<Object>(), path.clone());
        Ok::<_, Error>(objects.map(move |object| object.map_err(|error| Error::file(&path, error))))
    };
    let objects = paths
        .iter()
        .map(read)
        .flatten_ok()
        .map_while(|object| object.flatten().map_err(|error| failure = Some(error)).ok());
    let values = objects.map(|Object(members)| {
        rows += 1;
        for (key, value) in &members {
            let position = columns.len();
            let seen = columns.entry(key.clone()).or_insert(Seen { position, too_long: false });
            seen.too_long |= value.as_f64().is_some_and(|number| (2_f64.powi(53)..1e40).contains(&number.abs()));
        }
        Ok::<_, ArrowError>(members.into_iter().collect::<Value>())
    });
    let schema = infer_json_schema_from_iterator(values).map_err(|error| Error::file(&paths[0], error))?;
    if let Some(failure) =
        failure.or_else(|| (rows == 0).then(|| Error::file(&paths[0], "it has no objects to take columns from")))
    {
        return Err(failure);
    }
    // A float would lose digits of a long code.
    let fields = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Float64 if columns[field.name()].too_long => field.as_ref().clone().with_data_type(DataType::Utf8),
        _ => field.as_ref().clone(),
    });
    let schema = Arc::new(Schema::new(fields.sorted_by_key(|field| columns[field.name()].position).collect_vec()));
    Ok(FileTable { schema: Arc::clone(&schema), rows, contents: Arc::new(JsonFiles { paths, schema }) })
}

impl Contents for JsonFiles {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        let batches = self.paths.clone().into_iter().map(move |path| {
            let reader =
                ReaderBuilder::new(Arc::clone(&self.schema)).with_coerce_primitive(true).build(objects(&path)?)?;
            Ok::<_, Error>(reader.map(move |batch| batch.map_err(|error| Error::file(&path, error))))
        });
        ready(batches.flatten_ok().map(move |batch| Ok(batch??.project(&columns)?)))
    }
}
