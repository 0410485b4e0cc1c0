//! The one table that maps PostgreSQL's types.

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit};

use crate::query::Form;
use crate::values::{NUMERIC, TIME, TIMESTAMP, UTC, decimal_type, timestamp_in};
use crate::{Column, Compares, Domain, Lookup};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transfer {
    Binary,
    /// Arrays and intervals are then read as text too.
    Text,
}

/// A column's type, with domains resolved.
pub(super) struct PgType<'a> {
    /// The name of a built-in type, or `citext`. For an array, that of its elements.
    pub name: &'a str,
    pub modifier: i32,
    pub is_array: bool,
    pub labels: Option<Vec<String>>,
    /// Whether the collation calls only identical text equal.
    pub deterministic: bool,
    pub server_is_utf8: bool,
    /// Whether it is a domain or an array.
    pub is_derived: bool,
}

const AS_TEXT: Form = Form("CAST({0} AS text)");
const BYTEWISE: Form = Form("(CAST({0} AS text) COLLATE \"C\")");
/// The type's output function, which a cast to text is not always: `inet` gains a mask.
const PRINTED: Form = Form("CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END");
/// A type modifier counts the header of a variable-length value.
const MODIFIER_OFFSET: i32 = 4;

impl PgType<'_> {
    pub(super) fn column(&self, transfer: Transfer) -> Column {
        let Some(scalar) = self.scalar(transfer) else {
            return Column::new(DataType::Utf8, Compares::LOCALLY_ONLY).read_as(PRINTED);
        };
        let list = |element| Column::new(DataType::new_list(element, true), Compares::LOCALLY_ONLY);
        match (self.is_array, transfer, scalar.data_type.clone()) {
            (false, ..) => scalar,
            (true, Transfer::Binary, DataType::Utf8) => {
                Column { padded: scalar.padded, ..list(DataType::Utf8).read_as(Form("CAST({0} AS text[])")) }
            }
            (true, Transfer::Binary, element) if scalar.read == Form::SAME => list(element),
            (true, ..) => Column::new(DataType::Utf8, Compares::LOCALLY_ONLY).read_as(PRINTED),
        }
    }

    fn scalar(&self, transfer: Transfer) -> Option<Column> {
        let plain = |data_type| Column::new(data_type, Compares::IDENTICALLY);
        let collated = if self.deterministic { Lookup::EXACT } else { Lookup::LOOSE };
        let modifier = (self.modifier >= MODIFIER_OFFSET).then(|| self.modifier - MODIFIER_OFFSET);
        let length = modifier.and_then(|length| usize::try_from(length).ok());
        if let Some(labels) = &self.labels {
            // A domain over an enum has no operators.
            let lookup = Lookup { column: if self.is_derived { AS_TEXT } else { Form::SAME }, ..Lookup::EXACT };
            return Some(self.text(lookup, Domain::Labels(Arc::from(labels.as_slice()))).read_as(AS_TEXT));
        }
        Some(match self.name {
            "bool" => plain(DataType::Boolean),
            "int2" => plain(DataType::Int16),
            "int4" => plain(DataType::Int32),
            "int8" => plain(DataType::Int64),
            "oid" => Column::new(DataType::Int64, Compares::LOCALLY_ONLY).read_as(Form("CAST({0} AS bigint)")),
            "float4" => plain(DataType::Float32),
            "float8" => plain(DataType::Float64),
            // The scale is the low 11 bits, and signed.
            "numeric" => plain(modifier.map_or(NUMERIC, |m| decimal_type(m >> 16, ((m & 0x7ff) ^ 1024) - 1024))),
            "date" => plain(DataType::Date32),
            "time" => plain(TIME),
            "timestamp" => plain(TIMESTAMP),
            "timestamptz" if transfer == Transfer::Text => {
                plain(timestamp_in(UTC)).read_as(Form("CAST({0} AS timestamp)"))
            }
            "timestamptz" => plain(timestamp_in(UTC)),
            // The server holds a month equal to 30 days.
            "interval" if transfer == Transfer::Binary => {
                Column::new(DataType::Interval(IntervalUnit::MonthDayNano), Compares::LOCALLY_ONLY)
            }
            "bytea" => plain(DataType::Binary),
            "text" | "varchar" => Column { length, ..self.text(collated, Domain::Any) },
            "bpchar" => Column { length, padded: true, ..self.text(collated, Domain::Unpadded).read_as(AS_TEXT) },
            // A longer constant would be cut to a name's length.
            "name" | "citext" => self.text(Lookup::LOOSE, Domain::Any).read_as(AS_TEXT),
            "uuid" => Column { length: Some(36), ..self.text(Lookup::EXACT, Domain::Uuid).read_as(AS_TEXT) },
            "json" | "jsonb" => Column::new(DataType::Utf8, Compares::LOCALLY_ONLY).read_as(AS_TEXT),
            _ => return None,
        })
    }

    fn text(&self, lookup: Lookup, domain: Domain) -> Column {
        // In another encoding the bytes sort differently, and a constant may have no form at all.
        let compares = match domain {
            _ if self.server_is_utf8 => Compares::new(Some(BYTEWISE), Some(lookup)).within(domain),
            Domain::Uuid | Domain::Labels(_) => Compares::new(None, Some(lookup)).within(domain),
            _ => Compares::new(None, Some(Lookup::LOOSE)).within(Domain::Ascii),
        };
        Column::new(DataType::Utf8, compares)
    }
}
