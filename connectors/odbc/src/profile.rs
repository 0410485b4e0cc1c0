//! What is known of each driver: its dialect, and where it would bend a value.

use arrow::datatypes::DataType;
use farjoin_connector::Dialect;
use farjoin_connector::dialect::{mysql, postgres, sqlite, vendors};
use farjoin_connector::query::Form;

use crate::address::Address;

/// Starts text that is sent in hexadecimal. No UTF-8 has this byte.
pub(crate) const HEX_MARK: u8 = 0xff;

#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub dialect: &'static Dialect,
    /// Has the source print a value itself, so that the driver cannot convert it.
    pub printed: fn(&DataType) -> Form,
    /// Whether the user's own query can be printed so too. It must keep its order as a subquery.
    pub prints_queries: bool,
    /// Whether the driver's narrow text holds all of a wide value, and all of a float's digits.
    pub text_holds: bool,
    /// Whether a column's reported size bounds its values.
    pub sizes_hold: bool,
    /// Whether an integer column holds nothing else.
    pub typed: bool,
    /// Whether a date is printed as a number, such as 20240229.
    pub numbers_dates: bool,
    pub buffers_results: bool,
    /// Whether a parameter is as long as it says, and not cut at a zero byte or filled up to its buffer's size.
    pub lengths_hold: bool,
    pub stop: Stop,
    /// A query that returns why the database cannot be read, if it cannot.
    pub refusal: Option<&'static str>,
}

/// How a running statement is stopped. The SQLCancel of MariaDB's and SQLite's drivers frees a result that is still being read,
/// and that of an unknown driver may be no safer.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Cancel,
    /// This query returns a statement that stops the session's, from another connection.
    Kill(&'static str),
    /// It runs until it has its next rows.
    AtNextRows,
}

/// Adds what a driver needs before it connects, by a part of its library's name.
pub(crate) fn set_attributes(library: &str, address: &mut Address) {
    type Attributes = &'static [(&'static str, &'static str)];
    // Without the first, answers would be wrong. The second may be overruled.
    let (needed, defaults): (Attributes, Attributes) =
        match library.rsplit('/').next().unwrap_or_default().to_lowercase() {
            // Leave values as they are, put no savepoint around each statement, and stream rows.
            name if name.contains("psqlodbc") => (
                &[("LFConversion", "0"), ("BoolsAsChar", "0"), ("Protocol", "7.4-0")],
                &[("UseDeclareFetch", "1"), ("Fetch", "10000"), ("UseServerSidePrepare", "0")],
            ),
            name if name.contains("sqlite") => (&[("NoWCHAR", "1")], &[("StepAPI", "1"), ("NoCreat", "1")]),
            // With callbacks, version 3.2.6 writes a NULL in an array of parameters as 0 or ''.
            name if name.contains("maodbc") => (&[("CHARSET", "utf8mb4"), ("PCALLBACK", "0")], &[]),
            // While it streams, it takes the server's error for the end of the rows.
            name if name.contains("myodbc") => (&[("CHARSET", "utf8mb4"), ("NO_CACHE", "0")], &[]),
            _ => (&[], &[]),
        };
    needed.iter().for_each(|(key, _)| address.remove(key));
    defaults.iter().chain(needed).for_each(|(key, value)| address.default_to(key, value));
}

impl Profile {
    /// Picks by the name that the driver gives its database.
    pub fn of(system: &str, quote: Option<char>) -> Self {
        let plain = |dialect| Self {
            dialect,
            printed: |_| Form::SAME,
            prints_queries: false,
            text_holds: true,
            sizes_hold: true,
            typed: true,
            numbers_dates: false,
            buffers_results: false,
            lengths_hold: true,
            stop: Stop::Cancel,
            refusal: None,
        };
        fn is_plain(data_type: &DataType) -> bool {
            data_type.is_signed_integer() || matches!(data_type, DataType::Utf8 | DataType::Binary)
        }
        fn printed_by_mysql(data_type: &DataType) -> Form {
            match data_type {
                DataType::Date32 => Form("CAST({0} AS SIGNED)"),
                _ if is_plain(data_type) => Form::SAME,
                _ => Form("CONCAT({0})"),
            }
        }
        let like_mysql = |dialect| Self {
            printed: printed_by_mysql,
            numbers_dates: true,
            buffers_results: true,
            stop: Stop::Kill("SELECT CONCAT('KILL QUERY ', CONNECTION_ID())"),
            ..plain(dialect)
        };
        let untested = |dialect| Self { text_holds: false, ..plain(dialect) };
        match system.to_lowercase() {
            // The driver turns infinity into the year 9999, and reports 255 for text of any length.
            name if name.contains("postgres") => Self {
                printed: |data_type| if is_plain(data_type) { Form::SAME } else { Form("CAST({0} AS text)") },
                prints_queries: true,
                sizes_hold: false,
                ..plain(&postgres::TEXT)
            },
            name if name.contains("mariadb") => like_mysql(&mysql::MARIADB),
            name if name.contains("mysql") => Self {
                printed: |data_type| match data_type {
                    DataType::Float64 => mysql::WHOLE_DOUBLE,
                    _ => printed_by_mysql(data_type),
                },
                ..like_mysql(&mysql::MYSQL)
            },
            // The driver prints 15 digits of a float, ends text at a zero byte, and spells out bytes, which are to be refused.
            name if name.contains("sqlite") => Self {
                printed: |data_type| match data_type {
                    DataType::Float64 => Form("CASE typeof({0}) WHEN 'real' THEN printf('%!.20e', {0}) ELSE {0} END"),
                    DataType::Utf8 => Form(
                        "CASE WHEN typeof({0}) = 'blob' THEN x'fe' || '' WHEN instr(CAST({0} AS BLOB), x'00') THEN x'ff' || hex({0}) ELSE {0} END",
                    ),
                    _ => Form::SAME,
                },
                sizes_hold: false,
                typed: false,
                lengths_hold: false,
                stop: Stop::AtNextRows,
                refusal: Some(
                    "SELECT 'this file is in UTF-16, which the driver would alter; attach it as sqlite:PATH' WHERE hex('a') <> '61'",
                ),
                ..plain(&sqlite::SQLITE)
            },
            name if name.contains("sql server") => untested(&vendors::SQL_SERVER),
            name if name.contains("oracle") => untested(&vendors::ORACLE),
            name if name.contains("snowflake") => untested(&vendors::SNOWFLAKE),
            name if name.starts_with("db2") => untested(&vendors::DB2),
            _ => Self {
                sizes_hold: false,
                typed: false,
                stop: Stop::AtNextRows,
                ..untested(if quote == Some('`') { &vendors::STANDARD_BACKTICKS } else { &vendors::STANDARD })
            },
        }
    }
}
