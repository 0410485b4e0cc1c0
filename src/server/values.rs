//! Columns and parameters as a client sees them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::scalar::ScalarValue;
use farjoin_connector::ValueText;
use farjoin_connector::values::{NUMERIC, decimal_type, storable};
use farjoin_postgres::encode::Encoding;
use farjoin_postgres::types::{self, Type};
use farjoin_postgres::{binary_value, replication};
use itertools::Itertools;
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::wire::{Fault, Outcome};
use crate::files::text::nested_json;
use crate::semantics::cast::convert;
use crate::semantics::in_zone;
use crate::semantics::text::canonical_uuids;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub name: String,
    pub kind: Type,
    pub modifier: i32,
}

impl Column {
    /// What has no type in PostgreSQL, as a struct has not, is sent as JSON.
    pub fn of(field: &Field) -> Self {
        let (kind, modifier) = types::type_of(&storable(field.data_type())).unwrap_or((Type::JSON, -1));
        Self { name: field.name().replace('\0', ""), kind, modifier }
    }

    pub fn all(schema: &Schema) -> Vec<Self> {
        schema.fields().iter().map(|field| Self::of(field)).collect()
    }
}

/// The bytes of each value, or -1 if they vary.
pub(super) fn size_of(kind: &Type) -> i16 {
    let width = types::data_type(kind, -1)
        .filter(|data_type| *data_type != NUMERIC)
        .and_then(|data_type| data_type.primitive_width());
    if *kind == Type::BOOL { 1 } else { width.and_then(|width| width.try_into().ok()).unwrap_or(-1) }
}

/// The formats of a Bind: none is all text, and one stands for all.
#[derive(Clone, Default)]
pub(super) struct Formats(pub Vec<i16>);

impl Formats {
    pub fn of(&self, position: usize) -> Encoding {
        if self.0.get(if self.0.len() == 1 { 0 } else { position }) == Some(&1) {
            Encoding::Binary
        } else {
            Encoding::Text
        }
    }

    pub fn describe(&self, columns: &[Column]) -> RowDescription {
        let field = |(n, Column { name, kind, modifier }): (usize, &Column)| {
            FieldDescription::new(
                name.clone(),
                0,
                0,
                kind.oid(),
                size_of(kind),
                *modifier,
                (self.of(n) == Encoding::Binary).into(),
            )
        };
        RowDescription::new(columns.iter().enumerate().map(field).collect())
    }
}

/// The same rows, in types that have encoders.
pub(super) fn sendable(batch: &RecordBatch) -> Result<RecordBatch> {
    let column = |(field, values): (&Arc<Field>, &ArrayRef)| {
        let plain = storable(values.data_type());
        let values = match types::type_of(&plain) {
            _ if plain == *values.data_type() && !plain.is_nested() => Ok(Arc::clone(values)),
            Some(_) => convert(values, &plain),
            None => nested_json(values),
        };
        values.map(|values| (field.name().clone(), values))
    };
    let columns: Vec<_> = batch.schema_ref().fields().iter().zip(batch.columns()).map(column).try_collect()?;
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// Reads text as PostgreSQL's clients write it.
pub(super) fn parse(texts: ArrayRef, field: &Field, zone: &Arc<str>) -> Result<ArrayRef> {
    let strings: &StringArray = texts.as_string();
    match field.data_type() {
        DataType::List(element) => {
            let as_text = Field::new_list(field.name(), Field::new_list_field(DataType::Utf8, true), true);
            let lists = replication::decode(&mut strings.iter().map(|text| text.map(str::as_bytes)), &as_text, false);
            let (_, offsets, texts, nulls) =
                lists.map_err(|error| Error::invalid(error.to_string()))?.as_list::<i32>().clone().into_parts();
            let values = parse(texts, element, zone)?;
            Ok(Arc::new(ListArray::try_new(
                Field::new_list_field(values.data_type().clone(), true).into(),
                offsets,
                values,
                nulls,
            )?))
        }
        // The JDBC driver puts its zone after a time.
        DataType::Time64(_) => {
            let plain: StringArray = strings.iter().map(|text| text?.split(['+', '-']).next()).collect();
            Ok(convert(&(Arc::new(plain) as ArrayRef), field.data_type())?)
        }
        other => Ok(convert(&texts, &in_zone(other, zone))?),
    }
}

/// A decimal with no more digits than it needs, as if it had been written in the statement.
fn narrowed(values: ArrayRef) -> Result<ArrayRef> {
    let Some(text) = ValueText::new(&values)?.get(0)?.filter(|_| *values.data_type() == NUMERIC) else {
        return Ok(values);
    };
    let count = |digits: &str| i32::try_from(digits.bytes().filter(u8::is_ascii_digit).count()).unwrap_or(i32::MAX);
    Ok(convert(&values, &decimal_type(count(&text), count(text.split_once('.').unwrap_or_default().1)))?)
}

/// Text of no known type stays text, which takes a type where it stands as a constant in quotes does.
pub(super) fn parameter(
    number: usize,
    bytes: Option<&[u8]>,
    kind: Option<&Type>,
    encoding: Encoding,
    zone: &Arc<str>,
) -> Outcome<ScalarValue> {
    let data_type = kind.and_then(|kind| types::data_type(kind, -1));
    let field = Field::new(format!("${number}"), in_zone(data_type.as_ref().unwrap_or(&DataType::Utf8), zone), true);
    let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let values = match (bytes, encoding) {
        (None, _) => {
            return Ok(data_type
                .map_or(Ok(ScalarValue::Null), |_| ScalarValue::try_new_null(field.data_type()))
                .map_err(Error::from)?);
        }
        (Some(bytes), _) if kind == Some(&Type::UUID) => {
            let spelled = if encoding == Encoding::Binary {
                format!("{:02x}", bytes.iter().format(""))
            } else {
                String::from_utf8_lossy(bytes).into_owned()
            };
            Arc::new(canonical_uuids(text(&spelled).as_string()).map_err(Error::from)?)
        }
        (Some(_), Encoding::Binary) if let (Some(kind), None) = (kind, &data_type) => {
            return Err(Fault::Refused("0A000", format!("${number} is a {kind} in binary; send it as text")));
        }
        (Some(bytes), Encoding::Binary) if kind.is_some() => binary_value(bytes, &field)?,
        (Some(bytes), _) => {
            let given = std::str::from_utf8(bytes)
                .map_err(|_| Fault::Refused("22021", format!("${number} is not in UTF-8")))?;
            parse(text(given), &field, zone)?
        }
    };
    Ok(ScalarValue::try_from_array(&narrowed(values)?, 0).map_err(Error::from)?)
}
