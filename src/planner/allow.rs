//! The allow-list: which expressions mean the same at a source. Whatever it does not name stays here.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{self as local, BinaryExpr, Case, Like};
use farjoin_connector::query::{Expr, Form, Operator};
use farjoin_connector::values::TIMESTAMP;
use farjoin_connector::{Dialect, Domain, Fit, Precision};
use itertools::Itertools;

use super::key_target::KeyTarget;
use super::remote_scan::RemoteScan;
use super::term::Term;
use crate::semantics::arithmetic::Operation;
use crate::semantics::cast;

/// Deeper expressions stay here, within every source's limit on nesting.
const MAX_DEPTH: usize = 24;

/// Why something is not sent.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum KeptLocal {
    #[error("{0} is not known to mean the same at the source")]
    Operation(String),
    #[error("the source compares {0} differently")]
    Comparison(String),
    #[error("a constant cannot be written for the source")]
    Constant,
    #[error("the source would keep too many rows, and so its opposite too few")]
    InexactUnderNot,
    #[error("it is computed by the source's GROUP BY")]
    Aggregated,
}

type Result<T> = std::result::Result<T, KeptLocal>;
/// A condition for the source, and how the rows that it keeps relate to ours.
pub(crate) type Verdict = Result<(Expr, Precision)>;

/// What a condition's result is used for.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// To keep rows. NULL is as good as false, and too many rows can be checked again.
    Filter,
    /// As a value, which must be right in all three of its states.
    Value,
}

#[derive(Clone, Copy)]
pub(crate) struct Allow<'a> {
    pub dialect: &'static Dialect,
    schema: &'a DFSchema,
    terms: &'a [Term],
    /// Whether columns stand for what they were before any grouping, as in WHERE.
    before_grouping: bool,
    depth: usize,
}

fn unknown(expr: &local::Expr) -> KeptLocal {
    KeptLocal::Operation(match expr {
        _ if let Some((_, to)) = cast::parts(expr) => format!("a cast to {to}"),
        local::Expr::ScalarFunction(call) => format!("\"{}\"", call.name()),
        local::Expr::BinaryExpr(binary) => format!("\"{}\"", binary.op),
        local::Expr::ScalarSubquery(_) => "a subquery".to_owned(),
        other => other.variant_name().to_uppercase(),
    })
}

pub(super) fn differs(term: &Term) -> KeptLocal {
    KeptLocal::Comparison(
        term.catalog_column().map_or(term.data_type.to_string(), |c| format!("{} ({})", c.name, c.remote_type)),
    )
}

fn constant(expr: &local::Expr) -> Option<ArrayRef> {
    expr.as_literal()?.to_array().ok()
}

fn text_constant(expr: &local::Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn comparison(operator: local::Operator) -> Option<Operator> {
    Some(match operator {
        local::Operator::Eq => Operator::Equal,
        local::Operator::NotEq => Operator::NotEqual,
        local::Operator::Lt => Operator::Less,
        local::Operator::LtEq => Operator::LessOrEqual,
        local::Operator::Gt => Operator::Greater,
        local::Operator::GtEq => Operator::GreaterOrEqual,
        _ => return None,
    })
}

impl<'a> Allow<'a> {
    pub fn new(dialect: &'static Dialect, schema: &'a DFSchema, terms: &'a [Term]) -> Self {
        Self { dialect, schema, terms, before_grouping: true, depth: 0 }
    }

    /// For the scan's WHERE clause.
    pub fn rows_of(scan: &'a RemoteScan) -> Self {
        Self::new(scan.reader.dialect, &scan.schema, &scan.terms)
    }

    /// For the scan's ORDER BY clause.
    pub fn output_of(scan: &'a RemoteScan) -> Self {
        Self { before_grouping: false, ..Self::rows_of(scan) }
    }

    fn deeper(&self) -> Result<Self> {
        let too_deep = || KeptLocal::Operation("so deep an expression".to_owned());
        (self.depth < MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..*self }).ok_or_else(too_deep)
    }

    pub fn filter(&self, expr: &local::Expr) -> Verdict {
        self.condition(expr, Use::Filter)
    }

    pub fn exact_condition(&self, expr: &local::Expr) -> Result<Expr> {
        match self.condition(expr, Use::Value)? {
            (condition, Precision::Exact) => Ok(condition),
            (_, Precision::Superset) => Err(KeptLocal::InexactUnderNot),
        }
    }

    fn condition(&self, expr: &local::Expr, usage: Use) -> Verdict {
        let inner = self.deeper()?;
        let exact = |condition| Ok((condition, Precision::Exact));
        let holds = |condition: Expr, wanted: bool| {
            let flag = |flag| Expr::Constant(Arc::new(Int32Array::from(vec![flag])));
            let case = Expr::Case { branches: vec![(condition, flag(1))], otherwise: Some(Box::new(flag(0))) };
            exact(case.binary(Operator::Equal, flag(wanted.into())))
        };
        match expr {
            local::Expr::Alias(alias) => self.condition(&alias.expr, usage),
            local::Expr::BinaryExpr(BinaryExpr { op: local::Operator::And, .. }) => {
                let (sent, kept): (Vec<_>, Vec<_>) = local::utils::split_conjunction(expr)
                    .into_iter()
                    .map(|part| inner.condition(part, usage))
                    .partition_result();
                match kept.into_iter().next() {
                    Some(reason) if sent.is_empty() || usage == Use::Value => Err(reason),
                    kept => {
                        let precision =
                            sent.iter().map(|(_, precision)| *precision).chain(kept.map(|_| Precision::Superset)).max();
                        Ok((
                            Expr::All(sent.into_iter().map(|(part, _)| part).collect()),
                            precision.unwrap_or(Precision::Exact),
                        ))
                    }
                }
            }
            local::Expr::BinaryExpr(BinaryExpr { op: local::Operator::Or, .. }) => {
                let parts = local::utils::split_binary(expr, local::Operator::Or);
                let (parts, precisions): (Vec<_>, Vec<_>) =
                    parts.into_iter().map(|part| inner.condition(part, usage)).collect::<Result<_>>()?;
                Ok((any(parts), precisions.into_iter().max().unwrap_or(Precision::Exact)))
            }
            local::Expr::Not(operand) => exact(!inner.exact_condition(operand)?),
            local::Expr::IsNull(operand) => exact(inner.term(operand)?.is_null()),
            local::Expr::IsNotNull(operand) => exact(!inner.term(operand)?.is_null()),
            local::Expr::IsTrue(operand) if usage == Use::Filter => inner.condition(operand, usage),
            local::Expr::IsTrue(operand) => holds(inner.exact_condition(operand)?, true),
            local::Expr::IsNotTrue(operand) => holds(inner.exact_condition(operand)?, false),
            local::Expr::IsFalse(operand) => holds(!inner.exact_condition(operand)?, true),
            local::Expr::IsNotFalse(operand) => holds(!inner.exact_condition(operand)?, false),
            local::Expr::Literal(ScalarValue::Boolean(Some(true)), _) => exact(Expr::All(Vec::new())),
            local::Expr::Literal(ScalarValue::Boolean(value), _) if value.is_some() || usage == Use::Filter => {
                exact(Expr::Any(Vec::new()))
            }
            local::Expr::Column(_) => inner.membership(expr, Arc::new(BooleanArray::from(vec![true])), usage),
            local::Expr::Like(like) => inner.like(like, usage),
            local::Expr::InList(list) => {
                let values = list.list.iter().map(|value| value.as_literal().cloned()).collect::<Option<Vec<_>>>();
                let values =
                    values.and_then(|values| ScalarValue::iter_to_array(values).ok()).ok_or_else(|| unknown(expr))?;
                if list.negated {
                    inner.exclusion(&list.expr, values)
                } else {
                    inner.membership(&list.expr, values, usage)
                }
            }
            local::Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                match (constant(left).and(op.swap()), constant(right)) {
                    (Some(swapped), None) => inner.compare(right, swapped, left, usage),
                    _ => inner.compare(left, *op, right, usage),
                }
            }
            _ => Err(unknown(expr)),
        }
    }

    /// `needle IN (values)`.
    fn membership(&self, needle: &local::Expr, values: ArrayRef, usage: Use) -> Verdict {
        if values.logical_null_count() > 0 && usage == Use::Value {
            return Err(KeptLocal::Constant);
        }
        let sent = |target: KeyTarget| {
            let values = target.sendable(&values, self.dialect).ok().flatten().ok_or(KeptLocal::Constant)?;
            Ok((target.equals_any(values, usage == Use::Value), target.precision()))
        };
        let target = KeyTarget::new(self, needle)?;
        match (target.bytewise(), usage) {
            (None, _) => sent(target),
            (Some(exact), Use::Value) => sent(exact),
            // The first lets an index find the rows, and the second is exact.
            (Some(exact), Use::Filter) => Ok((Expr::All(vec![sent(target)?.0, sent(exact)?.0]), Precision::Exact)),
        }
    }

    fn exclusion(&self, needle: &local::Expr, values: ArrayRef) -> Verdict {
        match self.membership(needle, values, Use::Value)? {
            (found, Precision::Exact) => Ok((!found, Precision::Exact)),
            (_, Precision::Superset) => Err(KeptLocal::InexactUnderNot),
        }
    }

    fn compare(&self, left: &local::Expr, op: local::Operator, right: &local::Expr, usage: Use) -> Verdict {
        let value = constant(right).filter(|value| value.logical_null_count() == 0);
        match (op, comparison(op), value) {
            (local::Operator::Eq, _, Some(value)) => self.membership(left, value, usage),
            (local::Operator::NotEq, _, Some(value)) => self.exclusion(left, value),
            (_, Some(operator), Some(value)) if let Some(verdict) = self.bound(left, operator, &value, usage) => {
                verdict
            }
            (_, Some(operator), _) => self.compare_terms(left, operator, right, usage),
            (local::Operator::IsNotDistinctFrom | local::Operator::IsDistinctFrom, ..) => {
                let (left_null, right_null) = (self.term(left)?.is_null(), self.term(right)?.is_null());
                let equal = self.exact_condition(&left.clone().eq(right.clone()))?;
                let both = Expr::All(vec![equal, !left_null.clone(), !right_null.clone()]);
                let same = Expr::Any(vec![both, Expr::All(vec![left_null, right_null])]);
                Ok((if op == local::Operator::IsDistinctFrom { !same } else { same }, Precision::Exact))
            }
            _ => Err(KeptLocal::Operation(format!("\"{op}\""))),
        }
    }

    /// `column < constant`, if the constant is a value of the column's own type.
    fn bound(&self, column: &local::Expr, operator: Operator, value: &ArrayRef, usage: Use) -> Option<Verdict> {
        let target = KeyTarget::new(self, column).ok().filter(KeyTarget::keeps_order)?;
        let (value, term) = (target.narrow(value).ok()?.filter(|value| value.null_count() == 0)?, &target.term);
        if self.dialect.fit(&value, 0, &term.compares.domain.of_bounds()) != Fit::Sendable {
            return Some(Err(KeptLocal::Constant));
        }
        let exact = term.exact().map(|exact| exact.binary(operator, Expr::Constant(Arc::clone(&value))));
        let lookup = term.compares.lookup.filter(|lookup| lookup.ranges && usage == Use::Filter);
        let indexed = lookup.map(|lookup| {
            lookup.column.of(term.value.clone()).binary(operator, lookup.constant.of(Expr::Constant(value)))
        });
        Some(match (indexed, exact) {
            (None, None) => Err(differs(term)),
            (Some(indexed), None) => Ok((indexed, Precision::Superset)),
            (indexed, Some(exact)) => {
                Ok((indexed.map_or(exact.clone(), |indexed| Expr::All(vec![indexed, exact])), Precision::Exact))
            }
        })
    }

    fn compare_terms(&self, left: &local::Expr, operator: Operator, right: &local::Expr, usage: Use) -> Verdict {
        // Every source compares integers of different widths, and a cast would hide an index.
        let side = |expr| match cast::parts(expr).map(|(inner, to)| (self.term(inner), to)) {
            Some((Ok(term), to)) if to.is_integer() && cast::widens(&term.data_type, to) => Ok(term),
            _ => self.term(expr),
        };
        let (left, right) = (side(left)?, side(right)?);
        let exact = |term: &Term| term.exact().ok_or_else(|| differs(term));
        let compared = exact(&left)?.binary(operator, exact(&right)?);
        // Columns of one type and collation are also compared as they are, so that an index can serve.
        let kind = |term: &Term| {
            Some((
                term.compares.lookup.filter(|lookup| lookup.column == Form::SAME)?,
                term.catalog_column()?.family.clone()?,
            ))
        };
        let as_they_are = left.value.clone().binary(operator, right.value.clone());
        let compared = match kind(&left)
            .filter(|own| operator == Operator::Equal && compared != as_they_are && Some(own) == kind(&right).as_ref())
        {
            Some((lookup, _)) if lookup.precision == Precision::Exact => as_they_are,
            Some(_) if usage == Use::Filter => Expr::All(vec![as_they_are, compared]),
            _ => compared,
        };
        Ok((compared, Precision::Exact))
    }

    fn like(&self, like: &Like, usage: Use) -> Verdict {
        let refused =
            || KeptLocal::Operation(if like.case_insensitive { "this ILIKE" } else { "this LIKE" }.to_owned());
        let (form, translate, unsure) = self
            .dialect
            .functions
            .like
            .filter(|_| like.escape_char.is_none_or(|escape| escape == '\\'))
            .ok_or_else(refused)?;
        let pattern = text_constant(&like.pattern).ok_or_else(refused)?;
        let matches = |text: Expr, pattern: &str| {
            Ok(Expr::Form(form, vec![text, self.text(&translate(pattern).ok_or_else(refused)?)?]))
        };
        let text = self.exact(&like.expr)?;
        match self.dialect.functions.case_folding {
            _ if !like.case_insensitive => {
                let found = matches(text.clone(), pattern).map(|found| if like.negated { !found } else { found })?;
                Ok(match unsure {
                    None => (found, Precision::Exact),
                    Some(unsure) => (Expr::Any(vec![found, unsure.of(text)]), Precision::Superset),
                })
            }
            Some(folding) if usage == Use::Filter && !like.negated && pattern.is_ascii() => {
                let found = matches(folding.lower.of(text.clone()), &pattern.to_ascii_lowercase())?;
                Ok((Expr::Any(vec![found, folding.beyond_ascii.of(text)]), Precision::Superset))
            }
            _ => Err(refused()),
        }
    }

    fn text(&self, text: &str) -> Result<Expr> {
        self.sendable(Arc::new(StringArray::from(vec![text])))
    }

    fn sendable(&self, value: ArrayRef) -> Result<Expr> {
        (self.dialect.fit(&value, 0, &Domain::Any) == Fit::Sendable)
            .then_some(Expr::Constant(value))
            .ok_or(KeptLocal::Constant)
    }

    pub fn exact(&self, expr: &local::Expr) -> Result<Expr> {
        let term = self.term(expr)?;
        term.exact().ok_or_else(|| differs(&term))
    }

    pub fn term(&self, expr: &local::Expr) -> Result<Term> {
        use datafusion::logical_expr::ExprSchemable;
        let (inner, functions) = (self.deeper()?, &self.dialect.functions);
        let refused = || unknown(expr);
        let data_type = expr.get_type(self.schema).map_err(|_| refused())?;
        let data_type = if data_type.is_string() { DataType::Utf8 } else { data_type };
        let typed = |value| (functions.cast)(&data_type).map(|form| form.of(value)).ok_or_else(refused);
        let value = match expr {
            local::Expr::Alias(alias) => return self.term(&alias.expr),
            local::Expr::Column(column) => {
                let term = &self.terms[self.schema.index_of_column(column).map_err(|_| refused())?];
                return if self.before_grouping { term.before_grouping() } else { Some(term) }
                    .cloned()
                    .ok_or(KeptLocal::Aggregated);
            }
            local::Expr::Literal(value, _) => {
                let value = value.to_array().ok().and_then(|value| cast::convert(&value, &data_type).ok());
                typed(self.sendable(value.ok_or(KeptLocal::Constant)?)?)?
            }
            _ if let Some((operand, _)) = cast::parts(expr) => {
                let operand = inner.term(operand)?;
                let is_day = data_type == DataType::Date32 && cast::widens(&operand.data_type, &TIMESTAMP);
                if operand.data_type == data_type {
                    return Ok(operand);
                } else if !is_day && !cast::widens(&operand.data_type, &data_type) {
                    return Err(refused());
                }
                typed(operand.exact().ok_or_else(|| differs(&operand))?)?
            }
            _ if let Some((operation, left, right)) = Operation::parts(expr) => {
                inner.arithmetic(operation, left, right, &data_type)?.ok_or_else(refused)?
            }
            local::Expr::Case(case) => inner.case(case)?,
            local::Expr::ScalarFunction(call) => inner.function(call.name(), &call.args)?.ok_or_else(refused)?,
            _ => return Err(refused()),
        };
        Ok(Term::computed(value, data_type, self.dialect))
    }

    fn arithmetic(
        &self,
        operation: Operation,
        left: &local::Expr,
        right: &local::Expr,
        result: &DataType,
    ) -> Result<Option<Expr>> {
        let functions = &self.dialect.functions;
        let on_integers = result.is_signed_integer() && functions.integer_arithmetic;
        let on_decimals = matches!(result, DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) if Some(*scale) <= functions.decimal_places);
        let (a, b) = (self.term(left)?, self.exact(right)?);
        let Some(a) = a.exact().filter(|_| a.data_type.is_numeric() && (on_integers || on_decimals)) else {
            return Ok(None);
        };
        // A source may divide rows that a filter would have spared here, so the divisor must be harmless.
        let harmless = right
            .as_literal()
            .is_some_and(|divisor| matches!(divisor.cast_to(&DataType::Int64), Ok(ScalarValue::Int64(Some(1..)))));
        let divided = |form: Option<Form>| {
            form.filter(|_| on_integers && harmless).map(|form| Expr::Form(form, vec![a.clone(), b.clone()]))
        };
        Ok(match operation {
            Operation::Divide => divided(functions.divide),
            Operation::Remainder => divided(functions.remainder),
            Operation::Add => Some(a.binary(Operator::Add, b)),
            Operation::Subtract => Some(a.binary(Operator::Subtract, b)),
            Operation::Multiply => Some(a.binary(Operator::Multiply, b)),
        })
    }

    fn case(&self, case: &Case) -> Result<Expr> {
        let branch = |(when, then): &(Box<local::Expr>, Box<local::Expr>)| {
            let when = case.expr.as_deref().map_or((**when).clone(), |subject| subject.clone().eq((**when).clone()));
            Ok((self.exact_condition(&when)?, self.exact(then)?))
        };
        let otherwise = case.else_expr.as_deref().map(|otherwise| self.exact(otherwise).map(Box::new)).transpose()?;
        Ok(Expr::Case { branches: case.when_then_expr.iter().map(branch).collect::<Result<_>>()?, otherwise })
    }

    fn function(&self, name: &str, args: &[local::Expr]) -> Result<Option<Expr>> {
        let functions = &self.dialect.functions;
        let positive = |expr: &local::Expr| match expr.as_literal()? {
            ScalarValue::Int64(Some(n @ 1..=1_000_000)) => {
                Some(Expr::Constant(Arc::new(Int32Array::from(vec![i32::try_from(*n).ok()?]))))
            }
            _ => None,
        };
        let in_utc = |expr: &local::Expr| {
            self.term(expr).map(|term| term.exact().filter(|_| cast::widens(&term.data_type, &TIMESTAMP)))
        };
        let unit = args.first().and_then(text_constant).map(str::to_lowercase);
        let call = |form: Option<Form>, arguments: Vec<Option<Expr>>| {
            Some(Expr::Form(form?, arguments.into_iter().collect::<Option<_>>()?))
        };
        Ok(match (name, args, unit.as_deref()) {
            ("substr", [text, start, length], _) => {
                call(functions.substring, vec![Some(self.exact(text)?), positive(start), positive(length)])
            }
            ("left", [text, length], _) => {
                call(functions.substring, vec![Some(self.exact(text)?), positive(&local::lit(1_i64)), positive(length)])
            }
            ("date_part", [_, moment], Some("year")) => call(functions.year, vec![in_utc(moment)?]),
            (
                "date_trunc",
                [_, moment],
                Some(unit @ ("year" | "quarter" | "month" | "week" | "day" | "hour" | "minute")),
            ) => call(functions.date_trunc, vec![Some(self.text(unit)?), in_utc(moment)?]),
            _ => None,
        })
    }
}

/// A balanced OR, since some sources count each one in a row as a level of nesting.
fn any(mut parts: Vec<Expr>) -> Expr {
    const MOST: usize = 32;
    while parts.len() > MOST {
        parts = parts
            .into_iter()
            .chunks(MOST)
            .into_iter()
            .map(|group| Expr::All(vec![Expr::Any(group.collect())]))
            .collect();
    }
    Expr::Any(parts)
}
