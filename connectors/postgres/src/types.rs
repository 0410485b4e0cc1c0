//! The PostgreSQL type that stands for each Arrow type.

use arrow::datatypes::{DataType, IntervalUnit};
use farjoin_connector::values::{NUMERIC, TIME, TIMESTAMP, UTC, decimal_type, timestamp_in};
use tokio_postgres::types::Kind;
pub use tokio_postgres::types::Type;

/// A type modifier counts the header of a variable-length value.
const MODIFIER_OFFSET: i32 = 4;

/// Each type with that of its arrays, and its form here.
pub fn scalars() -> [(Type, Type, DataType); 14] {
    [
        (Type::BOOL, Type::BOOL_ARRAY, DataType::Boolean),
        (Type::INT2, Type::INT2_ARRAY, DataType::Int16),
        (Type::INT4, Type::INT4_ARRAY, DataType::Int32),
        (Type::INT8, Type::INT8_ARRAY, DataType::Int64),
        (Type::FLOAT4, Type::FLOAT4_ARRAY, DataType::Float32),
        (Type::FLOAT8, Type::FLOAT8_ARRAY, DataType::Float64),
        (Type::NUMERIC, Type::NUMERIC_ARRAY, NUMERIC),
        (Type::TEXT, Type::TEXT_ARRAY, DataType::Utf8),
        (Type::BYTEA, Type::BYTEA_ARRAY, DataType::Binary),
        (Type::DATE, Type::DATE_ARRAY, DataType::Date32),
        (Type::TIME, Type::TIME_ARRAY, TIME),
        (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, TIMESTAMP),
        (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, timestamp_in(UTC)),
        (Type::INTERVAL, Type::INTERVAL_ARRAY, DataType::Interval(IntervalUnit::MonthDayNano)),
    ]
}

/// A type and its modifier.
pub fn type_of(data_type: &DataType) -> Option<(Type, i32)> {
    let (element, is_list) = match data_type {
        DataType::List(element) => (element.data_type(), true),
        scalar => (scalar, false),
    };
    let (plain, modifier) = match element {
        DataType::Decimal128(precision, scale @ 0..) | DataType::Decimal256(precision, scale @ 0..)
            if *element != NUMERIC =>
        {
            (NUMERIC, (i32::from(*precision) << 16 | i32::from(*scale)) + MODIFIER_OFFSET)
        }
        DataType::Timestamp(unit, Some(_)) => (DataType::Timestamp(*unit, Some(UTC.into())), -1),
        other => (other.clone(), -1),
    };
    let (scalar, array, _) = scalars().into_iter().find(|(.., known)| *known == plain)?;
    Some((if is_list { array } else { scalar }, modifier))
}

/// The Arrow type that a type's binary form is decoded into.
pub fn data_type(of: &Type, modifier: i32) -> Option<DataType> {
    match (of.kind(), modifier - MODIFIER_OFFSET) {
        (Kind::Array(element), _) => Some(DataType::new_list(data_type(element, modifier)?, true)),
        (_, digits @ 0..) if *of == Type::NUMERIC => Some(decimal_type(digits >> 16, digits & 0x7ff)),
        _ if [Type::VARCHAR, Type::BPCHAR, Type::NAME, Type::CHAR, Type::JSON].contains(of) => Some(DataType::Utf8),
        _ if *of == Type::OID => Some(DataType::Int32),
        _ => scalars().into_iter().find(|(known, ..)| known == of).map(|(.., data_type)| data_type),
    }
}
