//! Text with few distinct values in a file, as two-byte codes.
//!
//! The entries are a JSON list in the metadata of the file's field. NULL is an entry like any other.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, UInt16Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, UInt16Type};

use crate::batches::numbering::{Numbered, Numbering};

const ENTRIES: &str = "farjoin.entries";
/// A dictionary is made only if each entry stands for this many rows on average.
const ROWS_PER_ENTRY: usize = 32;
/// So many bytes are copied whatever an entry's length, which is much faster than copying just its own.
const STRIDE: usize = 16;

/// The field for a column of these blocks, and the codes for each block.
pub(super) fn coded(blocks: &[RecordBatch], column: usize) -> Option<(Field, Vec<ArrayRef>)> {
    let most = blocks.iter().map(RecordBatch::num_rows).sum::<usize>() / ROWS_PER_ENTRY;
    let (mut numbering, mut entries, mut codes) = (Numbering::default(), Vec::new(), Vec::new());
    for block in blocks {
        let texts = block.column(column).as_string_opt::<i32>()?;
        let Numbered { numbers, firsts, .. } =
            numbering.of(&block.columns()[column..=column]).ok()?.filter(|all| all.count <= most)?;
        for row in firsts.values() {
            entries.push(usize::try_from(*row).map(|row| texts.is_valid(row).then(|| texts.value(row))).ok()?);
        }
        let code = |number: &usize| u16::try_from(*number).unwrap_or(u16::MAX);
        codes.push(Arc::new(UInt16Array::from_iter_values(numbers.iter().map(code))) as ArrayRef);
    }
    let field = Field::new(blocks[0].schema_ref().field(column).name(), DataType::UInt16, false);
    Some((field.with_metadata([(ENTRIES.to_owned(), serde_json::json!(entries).to_string())].into()), codes))
}

/// The entries of a file's field that holds codes, and one more to copy from.
pub(super) fn entries(field: &Field) -> Option<ArrayRef> {
    let entries: Vec<Option<String>> = serde_json::from_str(field.metadata().get(ENTRIES)?).ok()?;
    Some(Arc::new(entries.into_iter().chain([Some(" ".repeat(STRIDE))]).collect::<StringArray>()))
}

/// The text of a dictionary that was read from a file. Any other column is returned as it is.
pub(crate) fn unpacked(column: &ArrayRef) -> ArrayRef {
    let Some(coded) = column.as_dictionary_opt::<UInt16Type>() else { return Arc::clone(column) };
    let (codes, entries) = (coded.keys().values(), coded.values().as_string::<i32>());
    let (starts, source) = (entries.value_offsets(), entries.value_data());
    let place = |code: &u16| [0, 1].map(|next| starts[usize::from(*code) + next]);
    let mut total = 0;
    let ends = codes.iter().map(place).map(|[start, end]| {
        total += end - start;
        total
    });
    let offsets: Vec<i32> = std::iter::once(0).chain(ends).collect();
    let index = |offset: i32| offset.cast_unsigned() as usize;
    let mut bytes = vec![0; index(total) + STRIDE];
    for (code, at) in codes.iter().zip(&offsets) {
        let ([start, end], at) = (place(code).map(index), index(*at));
        if end - start <= STRIDE {
            bytes[at..at + STRIDE].copy_from_slice(&source[start..start + STRIDE]);
        } else {
            bytes[at..at + end - start].copy_from_slice(&source[start..end]);
        }
    }
    bytes.truncate(index(total));
    let nulls =
        entries.nulls().map(|nulls| BooleanBuffer::collect_bool(codes.len(), |row| nulls.is_valid(codes[row].into())));
    // SAFETY: the offsets rise from zero, and between each two lies the whole of one entry.
    Arc::new(unsafe {
        StringArray::new_unchecked(
            OffsetBuffer::new_unchecked(offsets.into()),
            Buffer::from_vec(bytes),
            nulls.map(NullBuffer::new),
        )
    })
}
