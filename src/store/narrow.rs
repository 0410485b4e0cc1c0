//! Whole numbers, decimals, dates and times in a file, as their distances from the least value of their block.
//!
//! A scan is bound by memory, and most such columns then take a quarter of their bytes. A column is narrowed
//! if the file has it as an unsigned integer where the table has one of those types.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{ArrowNativeTypeOp, DataType, Field};
use arrow::error::ArrowError;
use itertools::Itertools;
use num_traits::AsPrimitive;

use super::segment::Bounds;

type Result<T> = std::result::Result<T, ArrowError>;

pub(super) fn can_narrow(data_type: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Int32, Int64, Time64, Timestamp};
    matches!(data_type, Int32 | Int64 | Date32 | Time64(_) | Timestamp(..) | Decimal128(..))
}

pub(super) fn value(values: &ArrayRef, position: usize) -> i128 {
    let data = values.to_data();
    match data.data_type().primitive_width() {
        Some(4) => data.buffer::<i32>(0)[position].into(),
        Some(8) => data.buffer::<i64>(0)[position].into(),
        _ => data.buffer::<i128>(0)[position],
    }
}

/// The values of `array` plus `shift`, in another width. Both ways wrap, so what lies under a NULL does no harm.
fn shifted(array: &ArrayRef, shift: i128, to: &DataType) -> Result<ArrayRef> {
    fn each<From, To, Wide>(data: &ArrayData, shift: i128) -> Buffer
    where
        From: ArrowNativeTypeOp + AsPrimitive<Wide>,
        Wide: ArrowNativeTypeOp + AsPrimitive<To>,
        To: ArrowNativeTypeOp + 'static,
        i128: AsPrimitive<Wide>,
    {
        let (values, shift): (&[From], Wide) = (&data.buffer(0)[..data.len()], shift.as_());
        Buffer::from_vec(values.iter().map(|value| value.as_().add_wrapping(shift).as_()).collect::<Vec<To>>())
    }
    fn between<Narrow, Wide>(data: &ArrayData, shift: i128) -> Buffer
    where
        Narrow: ArrowNativeTypeOp + AsPrimitive<Wide>,
        Wide: ArrowNativeTypeOp + AsPrimitive<Narrow> + AsPrimitive<Wide>,
        i128: AsPrimitive<Wide>,
    {
        let widens = data.data_type().is_unsigned_integer();
        if widens { each::<Narrow, Wide, Wide>(data, shift) } else { each::<Wide, Narrow, Wide>(data, shift) }
    }
    let (data, widths) = (array.to_data(), [array.data_type(), to].map(DataType::primitive_width));
    let convert = match widths.into_iter().flatten().minmax().into_option() {
        Some((1, 4)) => between::<u8, i32>,
        Some((2, 4)) => between::<u16, i32>,
        Some((1, 8)) => between::<u8, i64>,
        Some((2, 8)) => between::<u16, i64>,
        Some((4, 8)) => between::<u32, i64>,
        Some((1, 16)) => between::<u8, i128>,
        Some((2, 16)) => between::<u16, i128>,
        Some((4, 16)) => between::<u32, i128>,
        Some((8, 16)) => between::<u64, i128>,
        _ => return Err(ArrowError::CastError(format!("a stored {} cannot be read as {to}", array.data_type()))),
    };
    let builder = ArrayData::builder(to.clone()).len(data.len()).nulls(data.nulls().cloned());
    Ok(make_array(builder.add_buffer(convert(&data, shift)).build()?))
}

/// The narrowest type that holds the distances in every block.
fn narrow_type(field: &Field, bounds: &Bounds) -> Option<DataType> {
    let width = field.data_type().primitive_width().filter(|_| can_narrow(field.data_type()))?;
    let filled = (0..bounds.min.len()).filter(|block| bounds.min.is_valid(*block));
    let span = filled.map(|block| value(&bounds.max, block).abs_diff(value(&bounds.min, block))).max().unwrap_or(0);
    let fits = |narrow: &DataType| narrow.primitive_width().is_some_and(|own| own < width && span >> (8 * own) == 0);
    [DataType::UInt8, DataType::UInt16, DataType::UInt32, DataType::UInt64].into_iter().find(fits)
}

/// The type in which a file has a column of these blocks, and its values in each, if that is narrower than its own.
pub(super) fn narrowed(blocks: &[RecordBatch], column: usize, bounds: &Bounds) -> Option<(Field, Vec<ArrayRef>)> {
    let field = blocks[0].schema_ref().field(column);
    let narrow = narrow_type(field, bounds)?;
    let values = |(n, block): (usize, &RecordBatch)| {
        shifted(block.column(column), value(&bounds.min, n).wrapping_neg(), &narrow)
    };
    let values = blocks.iter().enumerate().map(values).try_collect().ok()?;
    Some((Field::new(field.name(), narrow, true), values))
}

pub(super) fn is_narrowed(in_file: &DataType, in_table: &DataType) -> bool {
    can_narrow(in_table) && in_file.is_unsigned_integer()
}

/// The rows of a narrowed column of one block whose values are in a range. A NULL may be among them.
pub(super) fn within(
    column: &ArrayRef,
    range: &RangeInclusive<i128>,
    bounds: &Bounds,
    block: usize,
) -> Option<BooleanBuffer> {
    fn each<T: ArrowNativeTypeOp + Into<i128> + TryFrom<i128>>(
        data: &ArrayData,
        [low, high]: [i128; 2],
    ) -> BooleanBuffer {
        let (low, high) = (low.max(0), high.min(T::MAX_TOTAL_ORDER.into()));
        let (Ok(span), Ok(low)) = (T::try_from(high.saturating_sub(low)), T::try_from(low)) else {
            return BooleanBuffer::new_unset(data.len());
        };
        let bits = |chunk: &[T]| {
            let mut flags = [0; 64];
            flags.iter_mut().zip(chunk).for_each(|(flag, value)| *flag = u8::from(value.sub_wrapping(low).is_le(span)));
            // The product gathers the lowest bit of each of eight bytes in its highest byte.
            let gathered = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gathered(eight)).to_le()
        };
        BooleanBuffer::new(
            data.buffer::<T>(0)[..data.len()].chunks(64).map(bits).collect::<Vec<u64>>().into(),
            0,
            data.len(),
        )
    }
    let (data, least) = (column.to_data(), value(&bounds.min, block));
    let ends = [range.start(), range.end()].map(|end| end.saturating_sub(least));
    match data.data_type() {
        DataType::UInt8 => Some(each::<u8>(&data, ends)),
        DataType::UInt16 => Some(each::<u16>(&data, ends)),
        DataType::UInt32 => Some(each::<u32>(&data, ends)),
        DataType::UInt64 => Some(each::<u64>(&data, ends)),
        _ => None,
    }
}

/// A narrowed column of one block, in its own type.
pub(super) fn widened(column: &ArrayRef, to: &DataType, bounds: &Bounds, block: usize) -> Result<ArrayRef> {
    shifted(column, value(&bounds.min, block), to)
}
