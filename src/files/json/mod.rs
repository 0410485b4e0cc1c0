//! JSON files: objects one after another, or in one array. Types fit the whole file.

mod blocks;
mod numbers;
mod shape;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::common::hash_utils::RandomState;
use itertools::Itertools;
use serde_json::Value;

use super::table::{Contents, FileTable, Parts, inspected};
use crate::run::Run;
use crate::{Error, Result};
use blocks::Block;
use numbers::Needs;
use shape::RowShape;

#[derive(Debug)]
struct JsonFiles {
    paths: Vec<PathBuf>,
    schema: SchemaRef,
}

/// Work on each block of each file.
fn each_block<T>(
    paths: Vec<PathBuf>,
    work: impl Fn(&Block) -> Result<T, String> + Send + Sync + 'static,
) -> impl Iterator<Item = Result<Box<dyn FnOnce() -> Result<T> + Send>>> + Send {
    let work = Arc::new(work);
    let open = |path: PathBuf| Ok(blocks::blocks(super::text(&path, None)?).map(move |block| (path.clone(), block)));
    paths.into_iter().map(open).flatten_ok().map_ok(move |(path, block)| {
        let work = Arc::clone(&work);
        let job = move || block.map_err(|error| error.to_string()).and_then(|block| work(&block));
        Box::new(move || job().map_err(|problem| Error::file(&path, problem))) as _
    })
}

/// A block's number of rows, the first row of each shape, and what its numbers need.
fn samples(block: &Block) -> Result<(usize, (Vec<Object>, Needs)), String> {
    let mut shapes = serde_json::Deserializer::from_slice(&block.bytes).into_iter::<RowShape>();
    let (mut seen, mut samples, mut rows, mut start) = (HashSet::<_, RandomState>::default(), Vec::new(), 0, 0);
    let (mut needs, mut precise) = (Needs::default(), numbers::precise(&block.bytes).peekable());
    while let Some(shape) = shapes.next() {
        let (is_new, end) = (seen.insert(shape.map_err(|error| block.explain(&error))?), shapes.byte_offset());
        let own = numbers::by_value(precise.peeking_take_while(|number| number.at < end));
        if is_new || !own.is_empty() {
            let object: Object = serde_json::from_slice(&block.bytes[start..end]).map_err(|error| error.to_string())?;
            object.0.iter().for_each(|(key, value)| needs.note(key, value, &own));
            samples.extend(is_new.then_some(object));
        }
        (rows, start) = (rows + 1, end);
    }
    Ok((rows, (samples, needs)))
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
        f.write_str("an object")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

pub(super) fn open(paths: Vec<PathBuf>, run: &Run) -> Result<FileTable> {
    let (mut rows, mut positions, mut needs, mut failure) = (0, HashMap::new(), Needs::default(), None);
    let blocks = inspected(each_block(paths.clone(), samples), run);
    let objects = blocks.map_while(|block| block.map_err(|error| failure = Some(error)).ok()).flat_map(
        |(count, (samples, own))| {
            rows += count;
            needs.merge(own);
            samples
        },
    );
    let values = objects.map(|Object(members)| {
        for (key, _) in &members {
            let next = positions.len();
            positions.entry(key.clone()).or_insert(next);
        }
        Ok::<_, ArrowError>(members.into_iter().collect::<Value>())
    });
    let schema = infer_json_schema_from_iterator(values).map_err(|error| Error::file(&paths[0], error))?;
    if let Some(failure) =
        failure.or_else(|| (rows == 0).then(|| Error::file(&paths[0], "it has no objects to take columns from")))
    {
        return Err(failure);
    }
    let fields = schema.fields().iter().map(|field| needs.fit(field));
    let schema = Arc::new(Schema::new(fields.sorted_by_key(|field| positions[field.name()]).collect_vec()));
    Ok(FileTable { schema: Arc::clone(&schema), rows, contents: Arc::new(JsonFiles { paths, schema }) })
}

impl Contents for JsonFiles {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        // The rows are counted by the first column if none is wanted.
        let read = if columns.is_empty() { (0..self.schema.fields().len()).take(1).collect() } else { columns.clone() };
        let schema = Arc::new(Schema::new(read.iter().map(|n| self.schema.field(*n).clone()).collect_vec()));
        let as_read = Arc::new(Schema::new(schema.fields().iter().map(numbers::as_read).collect_vec()));
        let decode = move |block: &Block| {
            let mut decoder = ReaderBuilder::new(Arc::clone(&as_read)).with_coerce_primitive(true).build_decoder()?;
            let (mut rest, mut batches) = (&block.bytes[..], Vec::new());
            while !rest.is_empty() {
                rest = &rest[decoder.decode(rest)?..];
                batches.extend(decoder.flush()?);
            }
            let batch = arrow::compute::concat_batches(&as_read, &batches)?;
            let own = batch.columns().iter().zip(schema.fields());
            let own = own.map(|(values, field)| numbers::parsed(values, field.data_type())).try_collect()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            RecordBatch::try_new_with_options(Arc::clone(&schema), own, &options)?
                .project(&(0..columns.len()).collect_vec())
        };
        Box::new(each_block(self.paths.clone(), move |block| decode(block).map_err(|error| error.to_string())))
    }
}
