//! Inserts rows as arrays of parameters.

use std::ops::Range;

use arrow::array::{Array, RecordBatch};
use farjoin_connector::{Error, Load, Parameters, Result};
use odbc_api::handles::{AsStatementRef, Record, Statement, StatementImpl};
use odbc_api::{BindParamDesc, Prepared, sys};

use crate::failure;
use crate::profile::Profile;

/// Each parameter takes the room of its column's longest value, so long values go in fewer rows.
const ARRAY_BYTES: usize = 2 << 20;
/// The statuses of a row that went in.
const SUCCEEDED: [u16; 2] = [0, 6];

fn widest(column: &Parameters, rows: &Range<usize>) -> usize {
    let offsets = match column {
        Parameters::Integers(_) | Parameters::Floats(_) => return 8,
        Parameters::Text(values) => values.offsets(),
        Parameters::Bytes(values) => values.offsets(),
    };
    offsets.slice(rows.start, rows.len()).lengths().max().unwrap_or_default().max(1)
}

pub(crate) fn insert(
    statement: &mut Prepared<StatementImpl<'_>>,
    load: &Load,
    batch: &RecordBatch,
    profile: &Profile,
) -> Result<()> {
    let columns = batch
        .columns()
        .iter()
        .zip(&load.columns)
        .map(|(values, column)| Parameters::new(values, column, profile.dialect));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let is_bent = |(values, _): &(&Parameters, _)| match values {
        Parameters::Bytes(values) => values.null_count() < values.len(),
        Parameters::Text(values) => values.iter().flatten().any(|text| text.contains('\0')),
        _ => false,
    };
    if let Some((_, column)) = columns.iter().zip(&load.columns).filter(|_| !profile.lengths_hold).find(is_bent) {
        return Err(Error::value(&column.name, "holds bytes, or text with a zero byte, which this driver would alter"));
    }
    let mut parts = Vec::from([0..batch.num_rows(); 1]);
    while let Some(rows) = parts.pop() {
        if rows.len() > 1
            && rows.len() * columns.iter().map(|column| widest(column, &rows)).sum::<usize>() > ARRAY_BYTES
        {
            let middle = rows.start.midpoint(rows.end);
            parts.extend([middle..rows.end, rows.start..middle]);
        } else if !rows.is_empty() {
            send(statement, &columns, &rows)?;
        }
    }
    Ok(())
}

fn send(statement: &mut Prepared<StatementImpl<'_>>, columns: &[Parameters], rows: &Range<usize>) -> Result<()> {
    let describe = |column: &Parameters| match column {
        Parameters::Integers(_) => BindParamDesc::i64(true),
        Parameters::Floats(_) => BindParamDesc::f64(true),
        Parameters::Text(_) => BindParamDesc::text(widest(column, rows)),
        Parameters::Bytes(_) => BindParamDesc::binary(widest(column, rows)),
    };
    // A driver may report a row that failed only here, and the call itself as a success.
    let mut statuses = vec![SUCCEEDED[0]; rows.len()];
    let handle = statement.as_stmt_ref().as_sys();
    // SAFETY: the array has a place for each row, and is withdrawn before it is freed.
    let report_to = |to: *mut u16| unsafe {
        let _ = sys::SQLSetStmtAttr(handle, sys::StatementAttribute::ParamStatusPtr, to.cast(), 0);
    };
    let mut inserter = statement.column_inserter(rows.len(), columns.iter().map(describe)).map_err(failure)?;
    inserter.set_num_rows(rows.len());
    for (n, column) in columns.iter().enumerate() {
        let (buffer, rows) = (inserter.column_mut(n), rows.clone().enumerate());
        macro_rules! fill {
            ($cells:expr, $values:expr, $cell:expr) => {{
                let mut cells = $cells.expect("the buffer was made for this column");
                rows.for_each(|(at, row)| cells.set_cell(at, $values.is_valid(row).then(|| $cell($values.value(row)))));
            }};
        }
        match column {
            Parameters::Integers(values) => fill!(buffer.as_nullable_slice(), values, i64::from),
            Parameters::Floats(values) => fill!(buffer.as_nullable_slice(), values, f64::from),
            Parameters::Text(values) => fill!(buffer.as_text(), values, str::as_bytes),
            Parameters::Bytes(values) => fill!(buffer.as_binary(), values, std::convert::identity),
        }
    }
    report_to(statuses.as_mut_ptr());
    let outcome = inserter.execute().map(drop).map_err(failure);
    drop(inserter);
    let (failed, mut record) = (statuses.iter().position(|status| !SUCCEEDED.contains(status)), Record::default());
    let has_reason = failed.is_some() && record.fill_from(&statement.as_stmt_ref(), 1);
    report_to(std::ptr::null_mut());
    match outcome.map(|()| failed.map(|row| rows.start + row))? {
        None => Ok(()),
        Some(_) if has_reason => Err(failure(odbc_api::Error::Diagnostics { record, function: "SQLExecute" })),
        // A later row that went in has cleared the reason, which the row gives again by itself.
        Some(row) => {
            if rows.len() > 1 {
                send(statement, columns, &(row..row + 1))?;
            }
            Err(Error::refused("it did not take every row"))
        }
    }
}
