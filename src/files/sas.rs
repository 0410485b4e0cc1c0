//! SAS data sets. A number with a date, datetime or time format is read as a date, a timestamp or an interval.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef};
use itertools::Itertools;
use sas7bdat::{BatchHint, Dataset, MojibakePolicy, StringDecodeOptions, Utf8ValidationMode};

use super::table::{Contents, FileTable, Parts, ready};
use crate::{Error, Result};

#[derive(Debug)]
struct SasFiles {
    paths: Vec<PathBuf>,
    schema: SchemaRef,
}

fn dataset(path: &Path) -> Result<Dataset> {
    Dataset::open(path).map_err(|error| Error::file(path, error))
}

pub(super) fn open(paths: Vec<PathBuf>) -> Result<FileTable> {
    let mut rows = 0_usize;
    let schema = super::common_schema(&paths, |path| {
        let dataset = dataset(path)?;
        rows = rows.saturating_add(usize::try_from(dataset.metadata().row_count).unwrap_or(usize::MAX));
        let field = |field: &Arc<Field>| match field.data_type() {
            // A time may be negative, or longer than a day.
            DataType::Duration(_) => Field::new(field.name(), DataType::Interval(IntervalUnit::MonthDayNano), true),
            other => Field::new(field.name(), other.clone(), true),
        };
        let schema = dataset.scan().arrow_schema().map_err(|error| Error::file(path, error))?;
        Ok(Arc::new(Schema::new(schema.fields().iter().map(field).collect_vec())))
    })?;
    Ok(FileTable { schema: Arc::clone(&schema), rows, contents: Arc::new(SasFiles { paths, schema }) })
}

impl SasFiles {
    fn read(&self, path: &Path, columns: &[usize], sender: &mpsc::SyncSender<Result<RecordBatch>>) -> Result<()> {
        let (dataset, schema) = (dataset(path)?, Arc::new(self.schema.project(columns)?));
        // By default the reader would replace bytes that it cannot decode, and guess at mending others.
        let text = StringDecodeOptions::builder()
            .utf8_validation(Utf8ValidationMode::Strict)
            .mojibake_fix(MojibakePolicy::Off)
            .build();
        let convert = |batch: RecordBatch| {
            let column = |n: &usize| arrow::compute::cast(batch.column(*n), self.schema.field(*n).data_type());
            let columns: Vec<ArrayRef> = columns.iter().map(column).try_collect()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        };
        let scan = dataset.scan().with_string_options(text).with_batch_hint(BatchHint::Rows(8192));
        scan.visit_arrow_batches(|batch| {
            Ok(if sender.send(convert(batch)).is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
        .map(drop)
        .map_err(|error| Error::file(path, error))
    }
}

impl Contents for SasFiles {
    fn parts(self: Arc<Self>, columns: Vec<usize>) -> Parts {
        let (sender, receiver) = mpsc::sync_channel(2);
        let first = self.paths[0].clone();
        let reader =
            std::thread::spawn(move || self.paths.iter().try_for_each(|path| self.read(path, &columns, &sender)));
        let outcome = std::iter::once_with(move || reader.join().unwrap_or_else(|_| Err(super::unreadable(&first))));
        ready(receiver.into_iter().chain(outcome.filter_map(|outcome| outcome.err().map(Err))))
    }
}
