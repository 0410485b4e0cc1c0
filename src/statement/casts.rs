//! Casts and typed constants.

use sqlparser::ast::{CastKind, CharacterLength, DataType, Expr, TypedString, UnaryOperator, Value};

use super::notation::take;
use super::rewrite::call;
use crate::semantics::library::{AT_ZONE, ROUNDED};
use crate::semantics::{cast, text};
use crate::{Error, Reason, Result};

pub(super) fn cast(expr: &mut Expr, data_type: DataType) {
    *expr = Expr::Cast { kind: CastKind::Cast, expr: Box::new(take(expr)), data_type, array: false, format: None };
}

/// Changes one expression whose parts have been seen to.
pub(super) fn mend(expr: &mut Expr) -> Result<()> {
    let number = |number: u64| Expr::value(Value::Number(number.to_string(), false));
    match expr {
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon, expr: operand, data_type: DataType::Uuid, ..
        } => {
            *expr = call(text::UUID, [take(operand)]);
        }
        Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr: operand, data_type, .. } => {
            let to = data_type.clone();
            if !matches!(**operand, Expr::Value(_)) {
                *expr = call(cast::WRITTEN, [take(operand), expr.clone()]);
            }
            // The types themselves have no length or precision.
            *expr = match to {
                DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
                | DataType::CharacterVarying(Some(CharacterLength::IntegerLength { length, .. })) => {
                    call("left", [take(expr), number(length)])
                }
                DataType::Char(Some(CharacterLength::IntegerLength { length, .. }))
                | DataType::Character(Some(CharacterLength::IntegerLength { length, .. })) => {
                    call("rtrim", [call("left", [take(expr), number(length)])])
                }
                DataType::Char(None) | DataType::Character(None) => {
                    call("rtrim", [call("left", [take(expr), number(1)])])
                }
                DataType::Timestamp(Some(places @ ..6), _) => call(ROUNDED, [take(expr), number(places)]),
                DataType::Time(Some(..6), _) => {
                    return Err(Error::of(
                        Reason::Unsupported,
                        "not supported: a cast to a time with fewer than 6 places",
                    ));
                }
                _ => take(expr),
            };
        }
        Expr::TypedString(TypedString { data_type, value, .. }) => {
            let to = data_type.clone();
            if matches!(to, DataType::Varchar(Some(_)) | DataType::Char(Some(_)) | DataType::Timestamp(Some(_), _)) {
                *expr = Expr::Value(value.clone());
                cast(expr, to);
                return mend(expr);
            }
        }
        Expr::AtTimeZone { time_zone, .. }
            if time_zone.to_string().starts_with("'+") || time_zone.to_string().starts_with("'-") =>
        {
            let problem = "AT TIME ZONE with an offset means east in some databases and west in others; name the zone";
            return Err(Error::of(Reason::Unsupported, problem));
        }
        Expr::AtTimeZone { timestamp, .. } => {
            let moment = take(timestamp);
            *expr = call(AT_ZONE, [take(expr), moment]);
        }
        // DataFusion would put the minus before the text, where it belongs to the first field alone.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: span } if matches!(**span, Expr::Interval(_)) => {
            **span = Expr::Nested(Box::new(take(span)));
        }
        // It cannot read a time of day in one, or a sign that stands apart.
        Expr::Interval(span) if span.leading_field.is_none() => {
            if let Expr::Value(written) = &mut *span.value
                && let Value::SingleQuotedString(written) = &mut written.value
                && let Some(read) =
                    text::interval(written).filter(|_| [":", "- ", "+ "].iter().any(|odd| written.contains(odd)))
            {
                *written = format!("{} months {} days {} nanoseconds", read.months, read.days, read.nanoseconds);
            }
        }
        _ => {}
    }
    Ok(())
}
