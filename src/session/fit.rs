//! Gives a query's rows the columns of the table that takes them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use farjoin_connector::Name;
use itertools::Itertools;

use crate::semantics::cast::convert;
use crate::semantics::floats::with_one_nan;
use crate::semantics::in_zone;
use crate::{Error, Reason, Result};

/// Whether a number may lose places to fit its column. It may only if the user chose the column's type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    Allowed,
    Refused,
}

pub(crate) struct Fit {
    table: SchemaRef,
    /// For each column of the table, the one of the rows that fills it.
    given: Vec<Option<usize>>,
    /// The zone of a wall-clock time that becomes an instant.
    zone: Arc<str>,
    rounding: Rounding,
}

pub(super) fn check_width(given: usize, wanted: usize) -> Result<()> {
    if given == wanted {
        Ok(())
    } else {
        Err(Error::invalid(format!("the rows have {given} values, for {wanted} columns")))
    }
}

/// The positions of the columns that a statement names. With no names, all of them.
pub(super) fn positions(names: &[Name], columns: &[&str]) -> Result<Vec<usize>> {
    let position = |name: &Name| match name.select(columns.iter().enumerate(), |(_, column)| column)[..] {
        [(position, _)] => Ok(position),
        _ => Err(Error::unknown("column", &name.text, columns)),
    };
    let positions: Vec<usize> = names.iter().map(position).try_collect()?;
    match positions.iter().duplicates().next() {
        Some(twice) => Err(Error::invalid(format!("the statement names column \"{}\" twice", columns[*twice]))),
        None if names.is_empty() => Ok((0..columns.len()).collect()),
        None => Ok(positions),
    }
}

impl Fit {
    /// The rows fill these columns, and the others are NULL.
    pub fn new(rows: &Schema, table: SchemaRef, columns: &[usize], zone: Arc<str>) -> Result<Self> {
        check_width(rows.fields().len(), columns.len())?;
        let mut given = vec![None; table.fields().len()];
        columns.iter().enumerate().for_each(|(n, column)| given[*column] = Some(n));
        Ok(Self { table, given, zone, rounding: Rounding::Allowed })
    }

    pub fn whole(rows: &Schema, table: SchemaRef, zone: Arc<str>) -> Result<Self> {
        let columns = (0..table.fields().len()).collect_vec();
        Self::new(rows, table, &columns, zone)
    }

    pub fn with(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(field, given): (&Arc<Field>, &Option<usize>)| {
            let values = match given {
                Some(given) => self.cast(batch.column(*given), field.data_type()),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            };
            match values {
                Ok(values) if field.is_nullable() || values.null_count() == 0 => Ok(values),
                Ok(_) => Err(Error::of(Reason::NotNull, format!("column \"{}\" is NOT NULL", field.name()))),
                Err(error) => Err(Error::invalid(format!("column \"{}\": {error}", field.name()))),
            }
        };
        let columns = self.table.fields().iter().zip(&self.given).map(column).try_collect()?;
        Ok(RecordBatch::try_new(Arc::clone(&self.table), columns)?)
    }

    fn cast(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let cast = match (values.data_type(), to) {
            (from, _) if from == to => return Ok(with_one_nan(Arc::clone(values))),
            // A column that was made for instants and has no zone holds them in UTC.
            (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, None))
                if self.rounding == Rounding::Refused =>
            {
                convert(&convert(values, &DataType::Timestamp(*unit, Some("UTC".into())))?, to)?
            }
            _ => convert(&convert(values, &in_zone(to, &self.zone))?, to)?,
        };
        if self.rounding == Rounding::Refused
            && to.is_decimal()
            && convert(&cast, values.data_type())? != Arc::clone(values)
        {
            return Err(Error::invalid(format!(
                "a value has more places than {}; round it",
                crate::semantics::type_name(to)
            )));
        }
        Ok(cast)
    }
}
