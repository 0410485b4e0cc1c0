//! Maps the types that a driver reports.

use arrow::datatypes::DataType;
use farjoin_connector::values::{NUMERIC, TIME, TIMESTAMP, UTC, decimal_type, timestamp_in};
use farjoin_connector::{Column, Compares};
use odbc_api::handles::{AsStatementRef, Statement};
use odbc_api::{DataType as Odbc, ResultSetMetadata, sys};

use crate::calls::Calls;
use crate::profile::Profile;

pub(crate) fn columns(
    result: &mut impl ResultSetMetadata,
    profile: &Profile,
    calls: Calls,
) -> Result<Vec<Column>, odbc_api::Error> {
    let count = u16::try_from(result.num_result_cols()?).unwrap_or_default();
    let column = |n| {
        let (reported, type_name) = (result.col_data_type(n)?, type_name(result, n));
        let data_type = match reported {
            // PostgreSQL's driver reports these as what would lose a part of them.
            _ if profile.prints_queries && matches!(&*type_name, "money" | "timetz") => DataType::Utf8,
            Odbc::Timestamp { .. } if type_name == "timestamptz" => timestamp_in(UTC),
            Odbc::BigInt if result.column_is_unsigned(n)? => DataType::UInt64,
            Odbc::TinyInt | Odbc::SmallInt | Odbc::Integer | Odbc::BigInt => DataType::Int64,
            Odbc::Numeric { precision, scale } | Odbc::Decimal { precision, scale } => match i32::try_from(precision) {
                Ok(precision @ 1..) if profile.sizes_hold => decimal_type(precision, scale.into()),
                _ => NUMERIC,
            },
            // Oracle reports a NUMBER with no scale as a float.
            Odbc::Float { .. } | Odbc::Double if type_name.eq_ignore_ascii_case("NUMBER") => NUMERIC,
            Odbc::Float { .. } | Odbc::Double => DataType::Float64,
            Odbc::Real => DataType::Float32,
            Odbc::Bit => DataType::Boolean,
            Odbc::Date => DataType::Date32,
            Odbc::Time { .. } => TIME,
            Odbc::Timestamp { .. } => TIMESTAMP,
            Odbc::Binary { .. } | Odbc::Varbinary { .. } | Odbc::LongVarbinary { .. } => DataType::Binary,
            _ => DataType::Utf8,
        };
        let (length, padded) = match reported {
            Odbc::Char { length } | Odbc::WChar { length } => (length, true),
            Odbc::Varchar { length } | Odbc::WVarchar { length } => (length, false),
            _ => (None, false),
        };
        Ok(Column {
            length: length.map(Into::into),
            padded,
            ..Column::new(data_type, Compares::LOCALLY_ONLY).named(&calls.column_name(result, n)?, &type_name)
        })
    };
    (1..=count).map(column).collect()
}

/// The source's own name for a column's type, or nothing if the driver does not say.
fn type_name(result: &mut impl AsStatementRef, column: u16) -> String {
    const SIZE: u8 = 128;
    let (mut name, mut length) = ([0_u8; SIZE as usize], 0);
    // SAFETY: the statement is alive, and `name` has the size that is passed.
    let _ = unsafe {
        sys::SQLColAttribute(
            result.as_stmt_ref().as_sys(),
            column,
            sys::Desc::TypeName,
            name.as_mut_ptr().cast(),
            SIZE.into(),
            &raw mut length,
            std::ptr::null_mut(),
        )
    };
    String::from_utf8_lossy(name.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}
