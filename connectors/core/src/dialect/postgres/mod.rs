//! PostgreSQL, reached by its own protocol or through ODBC.

mod catalog;
mod types;

use arrow::datatypes::DataType;

pub use catalog::describe_types;

use super::{CaseFolding, Dialect, Escapes, Functions, Limit, Literals, RowHash, Staging, Sum, same_pattern};
use crate::query::Form;

/// A quoted constant takes the type of the column beside it, which keeps both the index and the
/// hashing of a long list.
const QUOTED: Form = Form("'{0}'");

/// What decides how the server prints a value.
pub const SETTINGS: [(&str, &str); 5] = [
    ("timezone", "UTC"),
    ("datestyle", "ISO, MDY"),
    ("intervalstyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
];

/// The statements that make [`SETTINGS`] hold until the open transaction ends.
pub fn local_settings() -> impl Iterator<Item = String> {
    SETTINGS.into_iter().map(|(name, value)| format!("SET LOCAL {name} = '{value}'"))
}

pub(super) const CASE_FOLDING: CaseFolding = CaseFolding {
    lower: Form("lower({0})"),
    upper: Form("upper({0})"),
    beyond_ascii: Form("(octet_length({0}) <> char_length({0}))"),
};

const fn dialect(catalog: &'static catalog::PostgresCatalog) -> Dialect {
    Dialect {
        name: "PostgreSQL",
        quotes: ('"', '"'),
        literals: Literals {
            escapes: Escapes::Postgres,
            text_prefix: "",
            booleans: ["FALSE", "TRUE"],
            small_integer: QUOTED,
            float: QUOTED,
            binary: Form(r"E'\\x{0}'"),
            date: QUOTED,
            time: QUOTED,
            timestamp: QUOTED,
            // The transaction's zone is UTC.
            instant: QUOTED,
            infinities: true,
        },
        limit: Limit::Clause,
        nulls_clause: true,
        empty_is_null: false,
        max_in_list: usize::MAX,
        max_statement_bytes: 256 << 20,
        staging: Staging::Array,
        // Through a pooler, settings made outside a transaction would leak to other clients.
        on_connect: &[],
        functions: Functions {
            relational: true,
            cast,
            integer_arithmetic: true,
            decimal_places: Some(i8::MAX),
            divide: Some(Form("({0} / {1})")),
            remainder: Some(Form("({0} % {1})")),
            like: Some((Form("({0} LIKE {1})"), same_pattern, None)),
            bytewise: Some(Form("({0} COLLATE \"C\")")),
            substring: Some(Form("substr({0}, {1}, {2})")),
            year: Some(Form("CASE WHEN isfinite({0}) THEN CAST(date_part('year', {0}) AS integer) END")),
            date_trunc: Some(Form("date_trunc({0}, {1})")),
            case_folding: Some(CASE_FOLDING),
            count: Form("count({0})"),
            sum: Sum::Exact { integers: Form("sum({0})"), decimals: Form("sum({0})") },
            // The hash of a record itself is weak: its sum misses most swaps of two values.
            row_hash: Some(RowHash {
                value: |_| Form::SAME,
                sum: Form(
                    "CAST(sum(hashtextextended(CAST(ROW({0}) AS text) COLLATE \"C\", 0)) % 9223372036854775807 AS bigint)",
                ),
            }),
        },
        writing: super::writing::POSTGRES,
        catalog,
    }
}

/// For a connection that receives values in binary.
pub static BINARY: Dialect = dialect(&catalog::PostgresCatalog { transfer: types::Transfer::Binary });
/// For a connection that receives values as text, and whose encoding its user may have set.
pub static TEXT: Dialect = Dialect {
    on_connect: &["SET client_encoding = 'UTF8'"],
    ..dialect(&catalog::PostgresCatalog { transfer: types::Transfer::Text })
};

/// Gives a value the PostgreSQL type that stands for an Arrow type.
pub fn cast(data_type: &DataType) -> Option<Form> {
    Some(Form(match data_type {
        DataType::Boolean => "CAST({0} AS boolean)",
        DataType::Int16 => "CAST({0} AS smallint)",
        DataType::Int32 => "CAST({0} AS integer)",
        DataType::Int64 => "CAST({0} AS bigint)",
        DataType::Float32 => "CAST({0} AS real)",
        DataType::Float64 => "CAST({0} AS float8)",
        DataType::Decimal128(..) | DataType::Decimal256(..) => "CAST({0} AS numeric)",
        DataType::Utf8 => "CAST({0} AS text)",
        DataType::Date32 => "CAST({0} AS date)",
        DataType::Timestamp(_, None) => "CAST({0} AS timestamp)",
        DataType::Timestamp(_, Some(_)) => "CAST({0} AS timestamptz)",
        _ => return None,
    }))
}
