//! Numbers the distinct keys of a stream in the order in which they come, while they are few and short.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Int64Type, UInt16Type};
use datafusion::common::Result;
use datafusion::common::hash_utils::RandomState;
use itertools::Itertools;

const MAX_KEYS: usize = 16 << 10;
const MAX_TEXT_BYTES: usize = 256;
/// No text or integer is packed as this.
const NULL: u128 = u128::MAX;
const UNSEEN: usize = usize::MAX;

/// The numbers of one column's values, or of pairs of numbers.
#[derive(Default)]
struct Numbers {
    packed: HashMap<u128, usize, RandomState>,
    long: HashMap<Box<[u8]>, usize, RandomState>,
    /// The latest dictionary, and the numbers of those of its entries that have come.
    entries: Option<(ArrayRef, Vec<usize>)>,
}

impl Numbers {
    fn count(&self) -> usize {
        self.packed.len() + self.long.len()
    }

    #[inline(always)]
    fn of(&mut self, key: u128) -> usize {
        self.packed.get(&key).copied().unwrap_or_else(|| self.add(key))
    }

    #[cold]
    fn add(&mut self, key: u128) -> usize {
        self.packed.insert(key, self.count());
        self.count() - 1
    }

    fn of_long(&mut self, text: &[u8]) -> Option<usize> {
        self.long.get(text).copied().or_else(|| {
            (text.len() <= MAX_TEXT_BYTES).then(|| self.long.insert(text.into(), self.count()))?;
            Some(self.count() - 1)
        })
    }

    fn of_texts(&mut self, texts: &StringArray, numbers: &mut [usize]) -> Option<()> {
        let bytes = texts.value_data();
        for (row, (number, ends)) in numbers.iter_mut().zip(texts.value_offsets().windows(2)).enumerate() {
            let (start, length) = (ends[0].cast_unsigned() as usize, (ends[1] - ends[0]).cast_unsigned() as usize);
            *number = if texts.is_null(row) {
                self.of(NULL)
            } else if length < 16 {
                let window = bytes[start..].first_chunk().copied().unwrap_or_else(|| padded(&bytes[start..]));
                self.of(u128::from_le_bytes(window) & MASKS[length] | (length as u128) << 120)
            } else {
                self.of_long(&bytes[start..start + length])?
            };
        }
        Some(())
    }

    fn of_codes(&mut self, codes: &DictionaryArray<UInt16Type>, numbers: &mut [usize]) -> Option<()> {
        let known = self.entries.take().filter(|(known, _)| Arc::ptr_eq(known, codes.values()));
        let (entries, mut known) =
            known.unwrap_or_else(|| (Arc::clone(codes.values()), vec![UNSEEN; codes.values().len()]));
        let (codes, mut any) = (codes.keys().values(), 0);
        // This loop has no branch. Only the first few batches have entries that are new.
        for (number, code) in numbers.iter_mut().zip(codes) {
            *number = known.get(usize::from(*code)).copied().unwrap_or(UNSEEN);
            any |= *number;
        }
        if any == UNSEEN {
            for (number, code) in numbers.iter_mut().zip(codes) {
                let code = usize::from(*code);
                if known[code] == UNSEEN {
                    self.of_texts(&entries.as_string().slice(code, 1), &mut known[code..=code])?;
                }
                *number = known[code];
            }
        }
        self.entries = Some((entries, known));
        Some(())
    }

    fn of_column(&mut self, keys: &ArrayRef, numbers: &mut Vec<usize>) -> Result<Option<()>> {
        numbers.resize(keys.len(), 0);
        if let Some(texts) = keys.as_string_opt() {
            return Ok(self.of_texts(texts, numbers));
        } else if let Some(codes) = keys.as_dictionary_opt() {
            return Ok(self.of_codes(codes, numbers));
        }
        let keys = arrow::compute::cast(keys, &DataType::Int64)?;
        for (number, key) in numbers.iter_mut().zip(keys.as_primitive::<Int64Type>()) {
            *number = self.of(key.map_or(NULL, |key| key.cast_unsigned().into()));
        }
        Ok(Some(()))
    }
}

/// For each length, the bits of that many bytes.
const MASKS: [u128; 16] = {
    let (mut masks, mut length) = ([0; 16], 0);
    while length < 16 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[cold]
fn padded(bytes: &[u8]) -> [u8; 16] {
    std::array::from_fn(|n| bytes.get(n).copied().unwrap_or_default())
}

#[derive(Default)]
pub(crate) struct Numbering {
    /// For each column its own numbers, and those of it together with the columns before it.
    columns: Vec<(Numbers, Numbers)>,
    numbers: Vec<usize>,
    own: Vec<usize>,
    count: usize,
}

pub(crate) struct Numbered<'a> {
    /// One for each row.
    pub numbers: &'a [usize],
    /// The rows whose keys had not come before.
    pub firsts: UInt64Array,
    /// How many keys have come in all.
    pub count: usize,
}

impl Numbering {
    /// Whether two values of a type are equal just when their bytes are, and fit.
    pub fn takes(data_type: &DataType) -> bool {
        data_type.is_signed_integer()
            || matches!(data_type, DataType::Utf8 | DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
    }

    /// There is no answer once the keys are too many or too long. Text may come in a dictionary whose codes are never NULL.
    pub fn of(&mut self, keys: &[ArrayRef]) -> Result<Option<Numbered<'_>>> {
        self.columns.resize_with(keys.len(), Default::default);
        let mut count = 0;
        for (n, ((alone, together), keys)) in self.columns.iter_mut().zip(keys).enumerate() {
            if alone.of_column(keys, if n == 0 { &mut self.numbers } else { &mut self.own })?.is_none() {
                return Ok(None);
            } else if n > 0 {
                for (number, own) in self.numbers.iter_mut().zip(&self.own) {
                    *number = together.of((*number as u128) << 64 | *own as u128);
                }
            }
            count = alone.count().max(together.count());
        }
        let mut seen = std::mem::replace(&mut self.count, count);
        let rows = if (seen + 1..=MAX_KEYS).contains(&count) { &self.numbers[..] } else { &[] };
        let firsts = rows.iter().positions(|number| (*number == seen).then(|| seen += 1).is_some());
        let firsts = UInt64Array::from_iter_values(firsts.map(|row| row as u64).collect_vec());
        Ok((count <= MAX_KEYS).then_some(Numbered { numbers: &self.numbers, firsts, count }))
    }
}
