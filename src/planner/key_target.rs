//! Looking for constants in a remote column: the keys of a join, or the list of a filter.
//!
//! The constants are given the column's own type, and never the other way round. That keeps the
//! source's index and its hashing of long lists, and drops what the column cannot hold.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::cmp;
use arrow::compute::{filter, nullif};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::utils::normalize_float_zero;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{self as local, Accumulator};
use farjoin_connector::query::{Expr, Form, Operator, Set};
use farjoin_connector::{Compares, Dialect, Fit, Lookup, Precision};

use super::allow::{Allow, KeptLocal, differs};
use super::remote_scan::RemoteScan;
use super::term::Term;
use crate::semantics::cast;

/// A list shorter than this is tested faster than its range.
const MIN_KEYS_FOR_RANGE: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct KeyTarget {
    pub term: Term,
    lookup: Lookup,
    /// Where the key is the column in lower or upper case: true of the rows that the source may fold differently.
    unsure: Option<Expr>,
    /// The type that constants come in.
    key_type: DataType,
}

/// The least and the greatest of some keys, as conditions.
pub(crate) struct Range {
    pub conditions: [Expr; 2],
    /// How many values lie in it, for whole numbers and dates.
    pub span: Option<f64>,
}

/// Whether no two values of one type become the same value of the other.
fn tells_apart(from: &DataType, to: &DataType) -> bool {
    cast::widens(from, to) || (from.is_integer() && (to.is_string() || *to == DataType::Float64))
}

impl KeyTarget {
    pub fn new(allow: &Allow, key: &local::Expr) -> Result<Self, KeptLocal> {
        let mut target = match key {
            _ if let Some((operand, to)) = cast::parts(key)
                && let Ok(target) = Self::new(allow, operand)
                && tells_apart(&target.term.data_type, to)
                && cast::widens(&target.term.data_type, &target.key_type) =>
            {
                return Ok(Self { key_type: to.clone(), ..target });
            }
            local::Expr::ScalarFunction(call)
                if let (Some(folding), "lower" | "upper") = (allow.dialect.functions.case_folding, call.name()) =>
            {
                let text = allow.exact(&call.args[0])?;
                let folded = if call.name() == "lower" { folding.lower } else { folding.upper }.of(text.clone());
                let term = Term::computed(folded, DataType::Utf8, allow.dialect);
                return Ok(Self {
                    term,
                    lookup: Lookup::LOOSE,
                    unsure: Some(folding.beyond_ascii.of(text)),
                    key_type: DataType::Utf8,
                });
            }
            _ => {
                let term = allow.term(key)?;
                Self { key_type: term.data_type.clone(), lookup: Lookup::LOOSE, unsure: None, term }
            }
        };
        match target.term.compares.lookup {
            Some(lookup) => target.lookup = lookup,
            None => target = target.bytewise().ok_or_else(|| differs(&target.term))?,
        }
        Ok(target)
    }

    /// The exact form of a target that is not exact, if it has one.
    pub fn bytewise(&self) -> Option<Self> {
        let column =
            self.term.compares.exact.filter(|_| self.unsure.is_none() && self.precision() == Precision::Superset)?;
        let domain = self.term.compares.domain.of_bounds();
        let term = Term { compares: Compares { domain, ..self.term.compares.clone() }, ..self.term.clone() };
        Some(Self { term, lookup: Lookup { column, ..Lookup::EXACT }, ..self.clone() })
    }

    pub fn precision(&self) -> Precision {
        self.lookup.precision
    }

    pub fn keeps_order(&self) -> bool {
        self.unsure.is_none() && !(self.term.data_type.is_integer() && self.key_type.is_string())
    }

    pub fn is_indexed(&self) -> bool {
        self.lookup.column == Form::SAME && self.term.catalog_column().is_some_and(|column| column.indexed)
    }

    pub fn takes_arrays(&self) -> bool {
        self.lookup.constant == Form::SAME
    }

    /// The most that a constant takes in SQL, besides its own bytes twice over.
    pub fn bytes_per_constant(&self) -> usize {
        self.lookup.constant.0.len() + if self.term.data_type.is_integer() { 4 } else { 28 }
    }

    /// The column in the form that is searched, and the form of a constant beside it.
    pub fn sides(&self) -> (Expr, Form) {
        (self.lookup.column.of(self.term.value.clone()), self.lookup.constant)
    }

    /// The constants in the column's type, with NULL for one that no value of it equals. Nothing, if that cannot be told.
    pub fn narrow(&self, values: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
        let values = match values.data_type() {
            DataType::Dictionary(_, plain) => arrow::compute::cast(values, plain)?,
            _ => normalize_float_zero(values),
        };
        let (wide, own) = (values.data_type(), &self.term.data_type);
        if wide == own || (wide.is_string() && own.is_string()) {
            return arrow::compute::cast(&values, own).map(Some);
        }
        // Past 2^53, several integers become one float.
        if let Some(floats) = values.as_primitive_opt::<Float64Type>().filter(|_| own.is_integer())
            && floats.iter().flatten().any(|x| x.abs() >= 2_f64.powi(53))
        {
            return Ok(None);
        }
        let narrowed =
            if own.is_temporal() { cast::convert(&values, own)? } else { arrow::compute::cast(&values, own)? };
        nullif(&narrowed, &cmp::distinct(&cast::convert(&narrowed, wide)?, &values)?).map(Some)
    }

    /// The constants that the source must be asked for. Nothing, if one of them cannot be written.
    pub fn sendable(&self, values: &ArrayRef, dialect: &Dialect) -> Result<Option<ArrayRef>, ArrowError> {
        let Some(values) = self.narrow(values)? else { return Ok(None) };
        if values.data_type().is_integer() && values.null_count() == 0 {
            return Ok(Some(values));
        }
        let mut keep = Vec::with_capacity(values.len());
        for row in 0..values.len() {
            match dialect.fit(&values, row, &self.term.compares.domain) {
                Fit::Unwritable => return Ok(None),
                fit => keep.push(fit == Fit::Sendable && values.is_valid(row)),
            }
        }
        filter(&values, &BooleanArray::from(keep)).map(Some)
    }

    pub fn list(&self, values: ArrayRef) -> Set {
        Set::List(values, self.lookup.constant)
    }

    /// The condition for a set of sendable keys, or for none.
    pub fn among(&self, set: Option<Set>, with_null: bool) -> Expr {
        let found = set.map(|set| Expr::In(Box::new(self.sides().0), set));
        self.or_unsure(found.into_iter().chain(with_null.then(|| self.term.is_null())).collect())
    }

    /// The condition for a filter's sendable constants. With `keeps_null` it is NULL where the column is.
    pub fn equals_any(&self, values: ArrayRef, keeps_null: bool) -> Expr {
        let (column, constant) = self.sides();
        match values.len() {
            0 if keeps_null => self.or_unsure(vec![column.clone().binary(Operator::NotEqual, column)]),
            0 => self.or_unsure(Vec::new()),
            1 => self.or_unsure(vec![column.binary(Operator::Equal, constant.of(Expr::Constant(values)))]),
            _ => self.among(Some(self.list(values)), false),
        }
    }

    fn or_unsure(&self, mut conditions: Vec<Expr>) -> Expr {
        conditions.extend(self.unsure.clone());
        if conditions.len() == 1 { conditions.swap_remove(0) } else { Expr::Any(conditions) }
    }

    pub fn range(&self, values: &ArrayRef) -> datafusion::common::Result<Option<Range>> {
        let own = &self.term.data_type;
        let ordered = self.term.compares.exact == Some(Form::SAME) || self.lookup.ranges;
        if values.is_empty() || !ordered || !(own.is_integer() || own.is_decimal() || own.is_temporal()) {
            return Ok(None);
        }
        let end = |mut end: Box<dyn Accumulator>| {
            end.update_batch(std::slice::from_ref(values)).and_then(|()| end.evaluate()?.to_array())
        };
        let (least, greatest) =
            (end(Box::new(MinAccumulator::try_new(own)?))?, end(Box::new(MaxAccumulator::try_new(own)?))?);
        let number = |value: &ArrayRef| {
            let whole = arrow::compute::cast(value, &DataType::Int64)
                .ok()
                .filter(|_| own.is_integer() || *own == DataType::Date32)?;
            whole.as_primitive::<arrow::datatypes::Int64Type>().iter().next()?.map(|n| n as f64)
        };
        let span = number(&least).zip(number(&greatest)).map(|(least, greatest)| greatest - least + 1.0);
        let (column, constant) = self.sides();
        let bound = |operator, value| column.clone().binary(operator, constant.of(Expr::Constant(value)));
        Ok(Some(Range {
            conditions: [bound(Operator::GreaterOrEqual, least), bound(Operator::LessOrEqual, greatest)],
            span,
        }))
    }

    /// The keys' range, where testing it ahead of the list is likely to save the source time.
    pub fn range_ahead(&self, values: &ArrayRef, with_null: bool, scan: &RemoteScan) -> Vec<Expr> {
        let useful =
            values.len() >= MIN_KEYS_FOR_RANGE && !with_null && !self.is_indexed() && self.term.origin.is_some();
        let range = self.range(values).ok().flatten().filter(|_| useful);
        // Without statistics, the keys' own density is the only hint of how wide the column's range is.
        let selective = |span: f64| {
            scan.distinct(&self.term).map_or(span <= 16.0 * values.len() as f64, |distinct| span <= distinct / 2.0)
        };
        let partitioned = self
            .term
            .origin
            .as_ref()
            .and_then(|(table, _)| table.pages)
            .is_some_and(|pages| pages.total > pages.largest_leaf);
        range
            .filter(|range| partitioned || range.span.is_some_and(selective))
            .map_or(Vec::new(), |range| range.conditions.into())
    }
}
