//! The Arrow type for each SQL type name.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::planner::TypePlanner;
use farjoin_connector::values::{NUMERIC, TIME, TIMESTAMP, decimal_type, timestamp_in};
use sqlparser::ast::{DataType as Sql, ExactNumberInfo, TimezoneInfo};

#[derive(Debug)]
pub(crate) struct SqlTypes {
    pub time_zone: Arc<str>,
}

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql: &Sql) -> Result<Option<FieldRef>> {
        let data_type = match sql {
            Sql::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => timestamp_in(&self.time_zone),
            Sql::Timestamp(..) | Sql::Datetime(_) => TIMESTAMP,
            Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIME,
            Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => match *digits {
                ExactNumberInfo::None => NUMERIC,
                ExactNumberInfo::Precision(precision) => declared_decimal(precision, 0)?,
                ExactNumberInfo::PrecisionAndScale(precision, scale) => declared_decimal(precision, scale)?,
            },
            Sql::Float(ExactNumberInfo::Precision(..=24)) => DataType::Float32,
            Sql::Float(_) => DataType::Float64,
            Sql::Uuid | Sql::JSON | Sql::JSONB | Sql::Character(_) | Sql::CharacterVarying(_) => DataType::Utf8,
            Sql::Blob(_) => DataType::Binary,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

fn declared_decimal(precision: u64, scale: i64) -> Result<DataType> {
    match (i32::try_from(precision), i32::try_from(scale)) {
        (Ok(precision @ 1..=76), Ok(scale)) if (0..=precision).contains(&scale) => Ok(decimal_type(precision, scale)),
        _ => plan_err!("a decimal has 1 to 76 digits and a scale within them, not ({precision}, {scale})"),
    }
}

/// Instants are shown and taken apart in the session's zone, wherever they came from.
pub(crate) fn in_zone(data_type: &DataType, zone: &Arc<str>) -> DataType {
    match data_type {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(Arc::clone(zone))),
        other => other.clone(),
    }
}

/// The same columns, with each value written out where it stands.
pub(crate) fn without_dictionaries(fields: &Fields) -> Fields {
    fn plain(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Dictionary(_, values) => {
                return plain(&Arc::new(Field::new(field.name(), (**values).clone(), true)));
            }
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::List(element) => DataType::List(plain(element)),
            DataType::LargeList(element) => DataType::LargeList(plain(element)),
            DataType::FixedSizeList(element, size) => DataType::FixedSizeList(plain(element), *size),
            DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
            DataType::Struct(fields) => DataType::Struct(without_dictionaries(fields)),
            other => other.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    fields.iter().map(plain).collect()
}

/// The SQL name of an Arrow type.
pub fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        _ if *data_type == NUMERIC => "numeric",
        _ if data_type.is_string() => "text",
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("decimal({precision}, {scale})");
        }
        DataType::List(element) => return format!("{}[]", type_name(element.data_type())),
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "integer",
        DataType::Int64 => "bigint",
        DataType::UInt64 => "bigint unsigned",
        DataType::Float32 => "real",
        DataType::Float64 => "double precision",
        DataType::Date32 => "date",
        DataType::Time64(_) => "time",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        DataType::Interval(_) => "interval",
        DataType::Binary => "bytea",
        other => return other.to_string(),
    };
    name.to_owned()
}
