//! Values as the log has them, in text, read as the very values that a scan gives.
//!
//! The log's binary form is no use here: a scan has the server print the types that only it knows.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, IntervalMonthDayNanoArray, ListArray, RecordBatch, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema};
use farjoin_connector::dialect::postgres::{BINARY, local_settings};
use farjoin_connector::values::{parse_bytes, parse_interval};
use farjoin_connector::{BatchBuilder, Cell, Error, Link, Purpose, Result};
use itertools::Itertools;

use super::catalog::Description;
use crate::encode::input_text;

const ROWS_PER_QUERY: usize = 2000;

type Text<'a> = Option<Cow<'a, [u8]>>;

/// Reads `{1,"a \"b\"",NULL}`.
fn elements(text: &[u8]) -> Option<Vec<Text<'_>>> {
    let (mut rest, mut found) = (text.strip_prefix(b"{")?.strip_suffix(b"}")?, Vec::new());
    while let Some(first) = rest.first() {
        if *first == b'"' {
            let (mut bytes, mut value) = (rest[1..].iter(), Vec::new());
            while let Some(byte) = Some(bytes.next()?).filter(|byte| **byte != b'"') {
                value.push(*if *byte == b'\\' { bytes.next()? } else { byte });
            }
            found.push(Some(value.into()));
            rest = bytes.as_slice();
        } else {
            let value = rest.split_off(..rest.iter().position(|byte| *byte == b',').unwrap_or(rest.len()))?;
            found.push(
                Some(Some(value).filter(|value| !value.starts_with(b"{"))?)
                    .filter(|value| *value != b"NULL")
                    .map(Cow::Borrowed),
            );
        }
        rest = if rest.is_empty() { rest } else { rest.strip_prefix(b",")? };
    }
    Some(found)
}

/// A column of this field's type. With `padded`, blanks at the end of text are no part of it.
pub fn decode(values: &mut dyn Iterator<Item = Option<&[u8]>>, field: &Field, padded: bool) -> Result<ArrayRef> {
    let unfit = || Error::value(field.name(), "holds a value that has no form in its type here");
    match field.data_type() {
        DataType::List(element) => {
            let lists: Vec<_> =
                values.map(|text| text.map(|text| elements(text).ok_or_else(unfit)).transpose()).try_collect()?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
            let named = element.as_ref().clone().with_name(field.name());
            let all = decode(&mut lists.iter().flatten().flatten().map(Option::as_deref), &named, padded)?;
            let nulls: NullBuffer = lists.iter().map(Option::is_some).collect();
            Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, all, Some(nulls))?))
        }
        DataType::Interval(_) => {
            let spans = values.map(|text| {
                text.map(|text| std::str::from_utf8(text).ok().and_then(parse_interval).ok_or_else(unfit)).transpose()
            });
            Ok(Arc::new(spans.collect::<Result<IntervalMonthDayNanoArray>>()?))
        }
        data_type => {
            let (mut builder, mut rows) =
                (BatchBuilder::new(Arc::new(Schema::new(vec![field.clone().with_nullable(true)]))), 0);
            for text in values.inspect(|_| rows += 1) {
                match text {
                    None => builder.push(0, Cell::Null),
                    Some(text) if *data_type == DataType::Binary => {
                        builder.push(0, Cell::Bytes(&parse_bytes(text).ok_or_else(unfit)?))
                    }
                    Some(text) if padded => {
                        builder.push(0, Cell::Text(&text[..text.iter().rposition(|b| *b != b' ').map_or(0, |n| n + 1)]))
                    }
                    Some(text) => builder.push(0, Cell::Text(text)),
                }?;
            }
            let batch = builder.end_rows(rows)?.map_or_else(|| builder.flush(), |batch| Ok(Some(batch)))?;
            Ok(batch.map_or_else(|| new_empty_array(data_type), |batch| Arc::clone(batch.column(0))))
        }
    }
}

/// The text of the `wanted` generated columns, for each of these rows. The log leaves them out, so the source computes them again.
pub async fn generate(
    link: &mut Link,
    table: &Description,
    wanted: &[usize],
    rows: &RecordBatch,
) -> Result<Vec<farjoin_connector::Row>> {
    let formulas = wanted
        .iter()
        .filter_map(|n| Some((table.columns[*n].formula.as_ref()?, &table.columns[*n].declared)))
        .collect_vec();
    let is_read = |name: &str| formulas.iter().any(|(formula, _)| formula.contains(&name.replace('"', "\"\"")));
    let read = table
        .columns
        .iter()
        .zip(rows.columns())
        .filter(|(column, _)| column.formula.is_none() && is_read(&column.name));
    let read: Vec<_> = read.map(|(column, values)| Ok::<_, Error>((column, input_text(values)?))).try_collect()?;
    let results = formulas.iter().map(|(formula, declared)| format!("CAST(({formula}) AS {declared})")).join(", ");
    let names = read.iter().map(|(column, _)| format!(", {}", BINARY.quote(&column.name))).join("");
    let row = |n: usize| {
        let values = read.iter().map(|(column, texts)| {
            let text = if texts.is_null(n) { "NULL".to_owned() } else { BINARY.text(texts.value(n)) };
            format!(
                ", CAST({text} AS {}){}",
                column.declared,
                column.collation.iter().map(|name| format!(" COLLATE {name}")).join("")
            )
        });
        format!("({n}{})", values.format(""))
    };
    let mut statements = local_settings().collect_vec();
    for chunk in &(0..rows.num_rows()).chunks(ROWS_PER_QUERY) {
        statements.push(format!(
            "SELECT {results} FROM (VALUES {}) t(xmin{names}) ORDER BY t.xmin",
            chunk.map(row).join(", ")
        ));
    }
    link.run(Purpose::Scan, statements).await
}
