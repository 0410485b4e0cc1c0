//! A segment as an Arrow IPC file, with a checksum for each page of it.
//!
//! The file is mapped and read in place. A page is checked the first time that a process reads
//! from it, which takes the place of Arrow's own checks and leaves other columns untouched.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayData, ArrayRef, AsArray, DictionaryArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema, SchemaRef, UInt16Type};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use arrow::ipc::writer::FileWriter;
use arrow::ipc::{Block, MetadataVersion};
use memmap2::Mmap;
use parking_lot::Mutex;

use super::folder::{Folder, Staged};
use super::segment::Bounds;
use super::{Id, dictionary, narrow};
use crate::{Error, Result};

const PAGE_BYTES: usize = 16 << 10;
/// A segment up to this size is kept in the catalog, which saves it a file and a sync of its own.
const INLINE_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct Encoded {
    /// The name of its file, if it has one.
    pub file: Option<String>,
    /// The file that a message should name.
    path: PathBuf,
    /// A file that cannot be opened fails those who read it, and nobody else.
    pub bytes: Result<Buffer>,
    pub checksums: Vec<u32>,
    checked: Vec<AtomicBool>,
    pub schema: SchemaRef,
    footer: OnceLock<Result<Footer>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct Footer {
    /// The columns as the file has them: [narrow], or as codes for a [dictionary] of these entries.
    schema: SchemaRef,
    entries: Vec<Option<ArrayRef>>,
    blocks: Vec<Block>,
}

#[derive(Debug)]
enum State {
    Staged(Option<Staged>),
    Committed,
}

/// Passes bytes on, and sums each page of them.
struct Summing<W> {
    out: W,
    page: crc32fast::Hasher,
    written: usize,
    checksums: Vec<u32>,
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.out.write(bytes)?;
        let mut rest = &bytes[..length];
        while let Some(piece) =
            rest.split_off(..rest.len().min(PAGE_BYTES - self.written % PAGE_BYTES)).filter(|piece| !piece.is_empty())
        {
            self.page.update(piece);
            self.written += piece.len();
            if self.written.is_multiple_of(PAGE_BYTES) {
                self.checksums.push(std::mem::take(&mut self.page).finalize());
            }
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn encode(out: impl Write, blocks: &[RecordBatch], bounds: &[Option<Bounds>]) -> Result<Vec<u32>, ArrowError> {
    let column = |(n, bounds): (usize, &Option<Bounds>)| {
        let shorter = dictionary::coded(blocks, n).or_else(|| narrow::narrowed(blocks, n, bounds.as_ref()?));
        let (field, values) = (blocks[0].schema_ref().field(n), blocks.iter().map(|block| Arc::clone(block.column(n))));
        shorter.unwrap_or_else(|| (field.clone().with_metadata(HashMap::new()), values.collect()))
    };
    let (fields, columns): (Vec<_>, Vec<_>) = bounds.iter().enumerate().map(column).unzip();
    let schema = Arc::new(Schema::new(fields));
    let mut out = Summing { out, page: crc32fast::Hasher::new(), written: 0, checksums: Vec::new() };
    let mut writer = FileWriter::try_new(&mut out, &schema)?;
    for (n, block) in blocks.iter().enumerate() {
        let (columns, rows) = (columns.iter().map(|column| Arc::clone(&column[n])).collect(), Some(block.num_rows()));
        writer.write(&RecordBatch::try_new_with_options(
            Arc::clone(&schema),
            columns,
            &RecordBatchOptions::new().with_row_count(rows),
        )?)?;
    }
    writer.finish()?;
    drop(writer);
    out.flush()?;
    out.checksums.extend((!out.written.is_multiple_of(PAGE_BYTES)).then(|| out.page.finalize()));
    Ok(out.checksums)
}

/// Letting go of the last map of a removed file frees its pages, which a reader should not wait for.
struct Mapped(Option<Mmap>);

impl Drop for Mapped {
    fn drop(&mut self) {
        if let (Some(map), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(map));
        }
    }
}

fn map(file: &File) -> io::Result<Buffer> {
    // SAFETY: farjoin never changes a segment's file, and the buffer keeps the map.
    unsafe {
        let map = Mmap::map(file)?;
        let (start, length) = (NonNull::from(&map[..]).cast(), map.len());
        Ok(Buffer::from_custom_allocation(start, length, Arc::new(Mapped(Some(map)))))
    }
}

fn damaged(path: &Path) -> Error {
    Error::file(path, "it is damaged, as it does not match its checksums; restore it, or replace the table")
}

impl Encoded {
    fn new(
        file: Option<String>,
        path: PathBuf,
        bytes: Result<Buffer>,
        checksums: Vec<u32>,
        schema: &SchemaRef,
    ) -> Self {
        let checked = checksums.iter().map(|_| AtomicBool::new(false)).collect();
        let (schema, footer, state) = (Arc::clone(schema), OnceLock::new(), Mutex::new(State::Committed));
        Self { file, path, bytes, checksums, checked, schema, footer, state }
    }

    pub fn write(id: Id, blocks: &[RecordBatch], bounds: &[Option<Bounds>], folder: &Folder) -> Result<Self> {
        let schema = blocks[0].schema_ref();
        if blocks.iter().map(|block| farjoin_connector::used_bytes(block) + 512).sum::<usize>() <= INLINE_BYTES {
            let mut bytes = Vec::new();
            let checksums = encode(&mut bytes, blocks, bounds)?;
            return Ok(Self {
                state: Mutex::new(State::Staged(None)),
                ..Self::inline(&bytes, checksums, schema, folder)
            });
        }
        let (staged, file) = folder.stage(id)?;
        let failed = |error: io::Error| Error::file(&staged.path, error);
        let checksums =
            encode(BufWriter::with_capacity(1 << 20, &file), blocks, bounds).map_err(|error| match error {
                ArrowError::IoError(_, error) => failed(error),
                other => other.into(),
            })?;
        let bytes = file.sync_data().and_then(|()| map(&file)).map_err(failed)?;
        let written = Self::new(Some(staged.name.clone()), staged.path.clone(), Ok(bytes), checksums, schema);
        Ok(Self { state: Mutex::new(State::Staged(Some(staged))), ..written })
    }

    pub fn inline(bytes: &[u8], checksums: Vec<u32>, schema: &SchemaRef, folder: &Folder) -> Self {
        Self::new(None, folder.catalog(), Ok(Buffer::from_slice_ref(bytes)), checksums, schema)
    }

    pub fn open(name: String, length: usize, checksums: Vec<u32>, schema: &SchemaRef, folder: &Folder) -> Self {
        let path = folder.segment(&name);
        let bytes = File::open(&path).and_then(|file| map(&file)).map_err(|error| Error::file(&path, error));
        let bytes = bytes.and_then(|bytes| if bytes.len() == length { Ok(bytes) } else { Err(damaged(&path)) });
        Self::new(Some(name), path, bytes, checksums, schema)
    }

    pub fn is_staged(&self) -> bool {
        matches!(*self.state.lock(), State::Staged(_))
    }

    /// Keeps the file from now on. Clean-up spares it until the returned value is dropped.
    pub fn keep(&self) -> Option<Staged> {
        match std::mem::replace(&mut *self.state.lock(), State::Committed) {
            State::Staged(staged) => staged.map(Staged::kept),
            State::Committed => None,
        }
    }

    fn check(&self, bytes: &Buffer, start: usize, length: usize) -> Result<()> {
        for page in start / PAGE_BYTES..(start + length).div_ceil(PAGE_BYTES) {
            let checked = self.checked.get(page).ok_or_else(|| damaged(&self.path))?;
            if !checked.load(Ordering::Relaxed) {
                let contents = bytes.chunks(PAGE_BYTES).nth(page).unwrap_or_default();
                if crc32fast::hash(contents) != self.checksums[page] {
                    return Err(damaged(&self.path));
                }
                checked.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    fn check_array(&self, bytes: &Buffer, data: &ArrayData) -> Result<()> {
        for buffer in data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())).filter(|b| !b.is_empty()) {
            self.check(bytes, buffer.as_ptr().addr().wrapping_sub(bytes.as_ptr().addr()), buffer.len())?;
        }
        data.child_data().iter().try_for_each(|child| self.check_array(bytes, child))
    }

    fn footer(&self, bytes: &Buffer) -> Result<Footer> {
        let (rest, trailer) = bytes.split_last_chunk().ok_or_else(|| damaged(&self.path))?;
        self.check(bytes, rest.len(), trailer.len())?;
        let start = rest.len() - read_footer_length(*trailer)?;
        self.check(bytes, start, rest.len() - start)?;
        let footer = arrow::ipc::root_as_footer(&rest[start..]).map_err(|_| damaged(&self.path))?;
        let stored = arrow::ipc::convert::fb_to_schema(footer.schema().ok_or_else(|| damaged(&self.path))?);
        let entries: Vec<_> = stored.fields().iter().map(|field| dictionary::entries(field)).collect();
        let fields = itertools::izip!(self.schema.fields(), stored.fields(), &entries).map(|(own, stored, entries)| {
            let is_shorter = entries.is_some() || narrow::is_narrowed(stored.data_type(), own.data_type());
            if is_shorter {
                Arc::new(Field::new(own.name(), stored.data_type().clone(), true))
            } else {
                Arc::clone(own)
            }
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Footer { schema, entries, blocks: footer.recordBatches().into_iter().flatten().copied().collect() })
    }

    /// Some columns of a block, as [narrow] as the file has them. Text that it has as codes comes as a dictionary.
    pub fn read(&self, number: usize, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let bytes = self.bytes.as_ref().map_err(Error::clone)?;
        let Footer { schema, entries, blocks } =
            self.footer.get_or_init(|| self.footer(bytes)).as_ref().map_err(Error::clone)?;
        let block = blocks[number];
        let [start, header, body] = [block.offset(), block.metaDataLength().into(), block.bodyLength()]
            .map(|number| usize::try_from(number).unwrap_or_default());
        self.check(bytes, start, header)?;
        let decoder = FileDecoder::new(Arc::clone(schema), MetadataVersion::V5)
            .with_projection(columns.to_vec())
            .with_require_alignment(true);
        // SAFETY: we wrote these arrays, and no value is read before its bytes are known to be those that we wrote.
        let decoder = unsafe { decoder.with_skip_validation(true) };
        let batch = decoder.read_record_batch(&block, &bytes.slice_with_length(start, header + body))?;
        let batch = batch.ok_or_else(|| damaged(&self.path))?;
        let column = |(values, n): (&ArrayRef, &usize)| -> Result<ArrayRef> {
            self.check_array(bytes, &values.to_data())?;
            Ok(match &entries[*n] {
                // SAFETY: we wrote each code for one of these entries.
                Some(entries) => Arc::new(unsafe {
                    DictionaryArray::<UInt16Type>::new_unchecked(values.as_primitive().clone(), Arc::clone(entries))
                }),
                None => Arc::clone(values),
            })
        };
        batch.columns().iter().zip(columns).map(column).collect()
    }
}
