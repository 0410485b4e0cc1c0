//! How each dialect's tables are made and filled.

use arrow::datatypes::DataType;

use crate::Column;
use crate::query::Form;
use crate::values::NUMERIC;

pub struct Writing {
    /// The type of a new column.
    pub column_type: fn(&DataType) -> Option<String>,
    /// How the source would spell a name that has no quotes.
    pub spell: fn(&str) -> String,
    pub definitions: Definitions,
    /// Whether a driver must be kept from committing by itself.
    pub holds_commits: bool,
    pub begin: &'static [&'static str],
    /// Statements that undo what `begin` set for the session.
    pub afterwards: &'static [&'static str],
    /// The significant digits that a decimal keeps, where its declared type does not say.
    pub decimal_digits: Option<usize>,
    /// Whether a column that is read as text stores text that looks like a number as one.
    pub makes_numbers: fn(&Column) -> bool,
}

/// How a new table appears only once it is full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Definitions {
    Transactional,
    /// It is filled under another name. The form renames `{0}` to `{1}`, which is `{2}` without its schema.
    Renamed(Form),
    /// No table is made.
    Unknown,
}

/// The names of a source's types. An empty one is a type that it lacks.
struct Types {
    boolean: &'static str,
    integers: [&'static str; 3],
    floats: [&'static str; 2],
    /// Takes a precision and a scale.
    decimal: &'static str,
    max_precision: u8,
    /// For a number with no declared scale, or more digits than a decimal has.
    numeric: &'static str,
    text: &'static str,
    binary: &'static str,
    time: &'static str,
    timestamp: &'static str,
    instant: &'static str,
    interval: &'static str,
}

impl Types {
    fn of(&self, data_type: &DataType) -> Option<String> {
        let name = match data_type {
            DataType::Boolean => self.boolean,
            DataType::Int16 => self.integers[0],
            DataType::Int32 => self.integers[1],
            DataType::Int64 => self.integers[2],
            DataType::Float32 => self.floats[0],
            DataType::Float64 => self.floats[1],
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                if *data_type != NUMERIC && *precision <= self.max_precision && *scale >= 0 {
                    return Some(format!("{}({precision}, {scale})", self.decimal));
                }
                self.numeric
            }
            DataType::Utf8 => self.text,
            DataType::Binary => self.binary,
            DataType::Date32 => "DATE",
            DataType::Time64(_) => self.time,
            DataType::Timestamp(_, None) => self.timestamp,
            DataType::Timestamp(_, Some(_)) => self.instant,
            DataType::Interval(_) => self.interval,
            _ => "",
        };
        Some(name.to_owned()).filter(|name| !name.is_empty())
    }
}

const TYPES: Types = Types {
    boolean: "BOOLEAN",
    integers: ["SMALLINT", "INTEGER", "BIGINT"],
    floats: ["REAL", "DOUBLE PRECISION"],
    decimal: "DECIMAL",
    max_precision: 38,
    numeric: "DECIMAL(38, 16)",
    text: "TEXT",
    binary: "BLOB",
    time: "TIME(6)",
    timestamp: "TIMESTAMP(6)",
    instant: "",
    interval: "",
};

pub(super) const STANDARD: Writing = Writing {
    column_type: |_| None,
    spell: str::to_owned,
    definitions: Definitions::Unknown,
    holds_commits: true,
    begin: &[],
    afterwards: &[],
    decimal_digits: None,
    makes_numbers: |_| false,
};

pub(super) const POSTGRES: Writing = Writing {
    column_type: |data_type| {
        let types = Types {
            max_precision: u8::MAX,
            numeric: "NUMERIC",
            binary: "BYTEA",
            time: "TIME",
            timestamp: "TIMESTAMP",
            instant: "TIMESTAMPTZ",
            interval: "INTERVAL",
            ..TYPES
        };
        match data_type {
            DataType::List(element) => Some(types.of(element.data_type())? + "[]"),
            other => types.of(other),
        }
    },
    spell: str::to_ascii_lowercase,
    definitions: Definitions::Transactional,
    begin: &["BEGIN READ WRITE", "SET LOCAL timezone = 'UTC'", "SET LOCAL intervalstyle = 'postgres'"],
    ..STANDARD
};

pub(super) const FARJOIN: Writing =
    Writing { spell: str::to_owned, begin: &["BEGIN READ WRITE", "SET LOCAL time_zone = 'UTC'"], ..POSTGRES };

pub(super) const SQLITE: Writing = Writing {
    column_type: |data_type| {
        Types { max_precision: u8::MAX, numeric: "NUMERIC", instant: "TIMESTAMP", ..TYPES }.of(data_type)
    },
    definitions: Definitions::Transactional,
    holds_commits: false,
    begin: &["BEGIN IMMEDIATE"],
    // It stores a decimal as a float.
    decimal_digits: Some(15),
    makes_numbers: |column| {
        column.data_type == DataType::Utf8 && column.read != Form::SAME && !column.remote_type.is_empty()
    },
    ..STANDARD
};

pub(super) const MYSQL: Writing = Writing {
    // Its TIMESTAMP ends in 2038, so an instant is a DATETIME in UTC.
    column_type: |data_type| {
        let types = Types {
            floats: ["FLOAT", "DOUBLE"],
            max_precision: 65,
            numeric: "DECIMAL(65, 30)",
            text: "LONGTEXT CHARACTER SET utf8mb4",
            binary: "LONGBLOB",
            timestamp: "DATETIME(6)",
            instant: "DATETIME(6)",
            ..TYPES
        };
        types.of(data_type)
    },
    definitions: Definitions::Renamed(Form("RENAME TABLE {0} TO {1}")),
    holds_commits: false,
    // Any other mode cuts a value to fit its column.
    begin: &["SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'", "START TRANSACTION"],
    afterwards: &["SET sql_mode = ''"],
    ..STANDARD
};

pub(super) const SQL_SERVER: Writing = Writing {
    column_type: |data_type| {
        let (text, binary, timestamp) = ("NVARCHAR(MAX)", "VARBINARY(MAX)", "DATETIME2(6)");
        Types { boolean: "BIT", text, binary, timestamp, instant: "DATETIMEOFFSET(6)", ..TYPES }.of(data_type)
    },
    definitions: Definitions::Transactional,
    ..STANDARD
};

pub(super) const ORACLE: Writing = Writing {
    column_type: |data_type| {
        let types = Types {
            boolean: "NUMBER(1)",
            integers: ["NUMBER(5)", "NUMBER(10)", "NUMBER(19)"],
            floats: ["BINARY_FLOAT", "BINARY_DOUBLE"],
            numeric: "NUMBER",
            text: "VARCHAR2(4000 CHAR)",
            time: "",
            instant: "TIMESTAMP(6) WITH TIME ZONE",
            ..TYPES
        };
        types.of(data_type)
    },
    spell: str::to_ascii_uppercase,
    definitions: Definitions::Renamed(Form("ALTER TABLE {0} RENAME TO {2}")),
    begin: &["ALTER SESSION SET NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' \
              NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'"],
    ..STANDARD
};

pub(super) const SNOWFLAKE: Writing = Writing {
    column_type: |data_type| {
        Types { binary: "BINARY", timestamp: "TIMESTAMP_NTZ(6)", instant: "TIMESTAMP_LTZ(6)", ..TYPES }.of(data_type)
    },
    spell: str::to_ascii_uppercase,
    definitions: Definitions::Renamed(Form("ALTER TABLE {0} RENAME TO {1}")),
    ..STANDARD
};

pub(super) const DB2: Writing = Writing {
    column_type: |data_type| {
        let types = Types { max_precision: 31, numeric: "DECIMAL(31, 12)", text: "VARCHAR(2000)", time: "", ..TYPES };
        Types { instant: types.timestamp, ..types }.of(data_type)
    },
    spell: str::to_ascii_uppercase,
    definitions: Definitions::Transactional,
    ..STANDARD
};
