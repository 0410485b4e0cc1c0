//! Operators that the parser or DataFusion would read otherwise than SQL means them.

use sqlparser::ast::{
    BinaryOperator as Operator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};

use super::rewrite::{call, is_named};
use crate::{Error, Reason, Result};

pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub(super) fn binary(left: Expr, op: Operator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }))
}

fn not(expr: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) }
}

/// As a balanced tree, so that a long list is not deep.
pub(super) fn joined(terms: impl Iterator<Item = Expr>, op: &Operator) -> Expr {
    itertools::Itertools::tree_reduce(terms, |left, right| binary(left, op.clone(), right))
        .unwrap_or(Expr::value(Value::Null))
}

/// Changes one expression whose parts have been seen to.
pub(super) fn mend(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::BinaryOp { op: Operator::BitwiseXor, .. } => {
            return Err(Error::of(
                Reason::Unsupported,
                "^ is a power in some databases and XOR in others; write power(a, b)",
            ));
        }
        Expr::BinaryOp { left, op, right } if let (Expr::Tuple(left), Expr::Tuple(right)) = (&**left, &**right) => {
            *expr = compared(left, op, right)?;
        }
        Expr::InList { expr: subject, list, negated } if let Expr::Tuple(row) = &**subject => {
            let equal = |member: &Expr| match member {
                Expr::Tuple(member) => compared(row, &Operator::Eq, member),
                _ => Err(Error::invalid("a row can be compared only with rows")),
            };
            let any = joined(list.iter().map(equal).collect::<Result<Vec<_>>>()?.into_iter(), &Operator::Or);
            *expr = if *negated { not(any) } else { any };
        }
        Expr::BinaryOp { left, op, right }
            if is_bitwise(op)
                && [&**left, &**right].iter().any(
                    |side| matches!(side, Expr::BinaryOp { op: inner, .. } if inner != op && is_bitwise(inner)),
                ) =>
        {
            return Err(Error::of(
                Reason::Unsupported,
                "databases differ on which of &, |, << and >> comes first; add parentheses",
            ));
        }
        // `a = b IN (…)` compares `a` with the outcome of the test.
        Expr::InList { expr: subject, .. }
        | Expr::InSubquery { expr: subject, .. }
        | Expr::Between { expr: subject, .. }
            if matches!(**subject, Expr::BinaryOp { op: Operator::Eq | Operator::NotEq, .. }) =>
        {
            if let Expr::BinaryOp { left, op, right } = take(subject) {
                *subject = right;
                *expr = binary(*left, op, take(expr));
            }
        }
        // Between brackets DataFusion knows no outer query.
        Expr::Array(list) if !list.elem.is_empty() => *expr = call("make_array", std::mem::take(&mut list.elem)),
        Expr::IsNull(row) if let Expr::Tuple(parts) = &**row => {
            *expr = joined(parts.iter().map(|part| Expr::IsNull(part.clone().into())), &Operator::And);
        }
        Expr::IsNotNull(row) if let Expr::Tuple(parts) = &**row => {
            *expr = joined(parts.iter().map(|part| Expr::IsNotNull(part.clone().into())), &Operator::And);
        }
        // DataFusion's is false where nothing matches, even if a NULL might have.
        Expr::AnyOp { right, .. } if !matches!(**right, Expr::Subquery(_)) => {
            let has_any = not(call("array_empty", [Expr::clone(right)]));
            let has_null =
                Expr::IsNotNull(call("array_position", [Expr::clone(right), Expr::value(Value::Null)]).into());
            let any = binary(take(expr), Operator::Or, binary(Expr::value(Value::Null), Operator::And, has_null));
            *expr = binary(any, Operator::And, has_any);
        }
        Expr::SimilarTo { pattern, escape_char, .. } => {
            let text = |value: &Value| value.clone().into_string();
            let written = if let Expr::Value(pattern) = &**pattern { text(&pattern.value) } else { None };
            let written = written
                .ok_or_else(|| Error::of(Reason::Unsupported, "the pattern of SIMILAR TO must be a constant"))?;
            let escape = escape_char.take().map_or(Some('\\'), |escape| text(&escape.value)?.chars().next());
            **pattern = Expr::value(Value::SingleQuotedString(as_regex(&written, escape)));
        }
        Expr::Function(function)
            if is_named(function, "mod")
                && let FunctionArguments::List(list) = &function.args
                && let [
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(a)),
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(b)),
                ] = &list.args[..] =>
        {
            *expr = binary(a.clone(), Operator::Modulo, b.clone());
        }
        // DataFusion would count all rows, also those that an outer join found no partner for.
        Expr::Function(function)
            if let FunctionArguments::List(list) = &function.args
                && let [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table))] = &list.args[..] =>
        {
            return Err(Error::of(
                Reason::Unsupported,
                format!("not supported: {table}.* as an argument; name a column"),
            ));
        }
        Expr::Substring { expr: text, substring_from: Some(pattern), substring_for: None, .. } if matches!(&**pattern, Expr::Value(own) if matches!(&own.value, Value::SingleQuotedString(own) if own.parse::<i64>().is_err())) =>
        {
            let first = Expr::value(Value::Number("1".to_owned(), false));
            *expr = call("array_element", [call("regexp_match", [take(text), take(pattern)]), first]);
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. }
            if let Expr::Value(own) = &**pattern
                && let Some((own, escape)) = own
                    .value
                    .clone()
                    .into_string()
                    .zip(escape_char.as_ref().and_then(|escape| escape.value.clone().into_string())) =>
        {
            **pattern = Expr::value(Value::SingleQuotedString(with_backslashes(&own, escape.chars().next())));
            *escape_char = None;
        }
        _ => regroup(expr),
    }
    Ok(())
}

fn is_bitwise(op: &Operator) -> bool {
    matches!(
        op,
        Operator::BitwiseAnd | Operator::BitwiseOr | Operator::PGBitwiseShiftLeft | Operator::PGBitwiseShiftRight
    )
}

/// Rows compare part by part. DataFusion would make structs of them, in which NULL equals NULL.
fn compared(left: &[Expr], op: &Operator, right: &[Expr]) -> Result<Expr> {
    const MAX_PARTS: usize = 64;
    if left.len() != right.len() || left.len() > MAX_PARTS {
        return Err(Error::invalid(format!("rows that are compared must have one number of parts, up to {MAX_PARTS}")));
    }
    let pairs = || left.iter().cloned().zip(right.iter().cloned());
    let strict = match op {
        Operator::Eq | Operator::Spaceship => {
            return Ok(joined(pairs().map(|(a, b)| binary(a, op.clone(), b)), &Operator::And));
        }
        Operator::NotEq => return Ok(joined(pairs().map(|(a, b)| binary(a, op.clone(), b)), &Operator::Or)),
        Operator::Lt | Operator::LtEq => Operator::Lt,
        Operator::Gt | Operator::GtEq => Operator::Gt,
        _ => return Err(Error::invalid(format!("rows have no operator {op}"))),
    };
    let ordered = pairs().rev().fold(None, |later, (a, b)| match later {
        None => Some(binary(a, op.clone(), b)),
        Some(later) => {
            let tie = binary(binary(a.clone(), Operator::Eq, b.clone()), Operator::And, later);
            Some(binary(binary(a, strict.clone(), b), Operator::Or, tie))
        }
    });
    Ok(ordered.unwrap_or(Expr::value(Value::Null)))
}

/// The parser takes all that follows `IS DISTINCT FROM` for its right side. This gives it only what precedes
/// the first AND or OR, and then does the same for a NOT or an AND in front of it.
#[recursive::recursive]
fn regroup(expr: &mut Expr) {
    let (operand, looser): (_, &[Operator]) = match expr {
        Expr::IsDistinctFrom(_, operand)
        | Expr::IsNotDistinctFrom(_, operand)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: operand } => (operand, &[Operator::And, Operator::Or]),
        Expr::BinaryOp { op: Operator::And, right, .. } => (right, &[Operator::Or]),
        _ => return,
    };
    match take(operand) {
        Expr::BinaryOp { left, op, right } if looser.contains(&op) => {
            *operand = left;
            regroup(expr);
            *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
        }
        whole => **operand = whole,
    }
}

/// A pattern of `LIKE`, with the one escape that DataFusion knows in place of its own.
fn with_backslashes(pattern: &str, escape: Option<char>) -> String {
    let (mut escaped, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => escaped.extend(['\\'].into_iter().chain(characters.next())),
            '\\' => escaped.push_str(r"\\"),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// The regular expression for a pattern of `SIMILAR TO`.
fn as_regex(pattern: &str, escape: Option<char>) -> String {
    let (mut regex, mut characters, mut in_class) = (String::new(), pattern.chars(), 0_usize);
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => regex.extend(['\\'].into_iter().chain(characters.next())),
            '[' | ']' => {
                in_class = if character == '[' { in_class + 1 } else { in_class.saturating_sub(1) };
                regex.push(character);
            }
            '\\' => regex.push_str(r"\\"),
            _ if in_class > 0 => regex.push(character),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    format!("(?s)^(?:{regex})$")
}
