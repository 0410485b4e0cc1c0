//! Whole numbers, decimals, dates and times in a file, as their distances from the least value of their block.
//!
//! A scan is bound by memory, and most such columns then take a quarter of their bytes. A column is narrowed
//! if the file has it as an unsigned integer where the table has one of those types.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeTypeOp, DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use itertools::Itertools;
use num_traits::AsPrimitive;

use super::segment::Bounds;

type Result<T> = std::result::Result<T, ArrowError>;

fn can_narrow(data_type: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Int32, Int64, Time64, Timestamp};
    matches!(data_type, Int32 | Int64 | Date32 | Time64(_) | Timestamp(..) | Decimal128(..))
}

fn value(values: &ArrayRef, position: usize) -> i128 {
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

fn retyped(field: &FieldRef, data_type: Option<DataType>) -> FieldRef {
    data_type.map_or(Arc::clone(field), |data_type| Arc::new(field.as_ref().clone().with_data_type(data_type)))
}

/// The table's columns in the types that a file has them in.
pub(super) fn schema_in(file: &Schema, table: &Schema) -> SchemaRef {
    let field = |(own, stored): (&FieldRef, &FieldRef)| {
        let stored = stored.data_type();
        retyped(own, (can_narrow(own.data_type()) && stored.is_unsigned_integer()).then(|| stored.clone()))
    };
    Arc::new(Schema::new(table.fields().iter().zip(file.fields()).map(field).collect_vec()))
}

/// A block in other types. `least` gives a column's least value in each block.
fn converted<'a>(
    block: &RecordBatch,
    number: usize,
    schema: SchemaRef,
    least: impl Fn(usize) -> Option<&'a ArrayRef>,
) -> Result<RecordBatch> {
    let column = |(n, (values, field)): (usize, (&ArrayRef, &FieldRef))| match least(n) {
        Some(least) if values.data_type() != field.data_type() => {
            let (least, to) = (value(least, number), field.data_type());
            shifted(values, if to.is_unsigned_integer() { least.wrapping_neg() } else { least }, to)
        }
        _ => Ok(Arc::clone(values)),
    };
    let columns = block.columns().iter().zip(schema.fields()).enumerate().map(column).try_collect()?;
    RecordBatch::try_new(schema, columns)
}

/// The columns of a file of these blocks, and each block as it is written there.
pub(super) fn narrowed<'a>(
    blocks: &'a [RecordBatch],
    bounds: &'a [Option<Bounds>],
) -> (SchemaRef, impl Iterator<Item = Result<RecordBatch>> + 'a) {
    let field = |(field, bounds): (&FieldRef, &Option<Bounds>)| {
        retyped(field, bounds.as_ref().and_then(|bounds| narrow_type(field, bounds)))
    };
    let schema = Arc::new(Schema::new(blocks[0].schema_ref().fields().iter().zip(bounds).map(field).collect_vec()));
    let (own, least) = (Arc::clone(&schema), |column: usize| Some(&bounds[column].as_ref()?.min));
    (schema, blocks.iter().enumerate().map(move |(number, block)| converted(block, number, Arc::clone(&own), least)))
}

/// Some columns of a block that was read from a file, in the types of `schema`.
pub(super) fn widened<'a>(
    block: RecordBatch,
    number: usize,
    schema: Schema,
    least: impl Fn(usize) -> Option<&'a ArrayRef>,
) -> Result<RecordBatch> {
    if block.num_columns() == 0 { Ok(block) } else { converted(&block, number, Arc::new(schema), least) }
}
