//! Finds the places in a file's objects that have numbers which a float would change, and gives them a type that does not.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use farjoin_connector::values::{NUMERIC, NUMERIC_SCALE};
use itertools::Itertools;
use serde_json::Value;

use crate::semantics::cast::convert;

/// A float keeps any number with fewer digits than this.
const UNSAFE_DIGITS: usize = 16;
/// So many tell all floats apart.
const FLOAT_DIGITS: usize = 17;

/// What a number's size says of its type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Size {
    Usual,
    /// A float would lose digits of what is more likely a long code.
    Code,
    /// A decimal has no room for it.
    Extreme,
}

impl Size {
    pub fn of(number: f64) -> Self {
        match number.abs() {
            0.0 | 1e-20..9_007_199_254_740_992.0 => Self::Usual,
            1.0..1e40 => Self::Code,
            _ => Self::Extreme,
        }
    }
}

/// A number that no program would write for a float.
pub(super) struct Precise {
    pub at: usize,
    float: f64,
    fits_decimal: bool,
}

fn significant(digits: &str) -> impl Iterator<Item = u8> {
    digits.trim_matches(['0', '.']).bytes().filter(|byte| *byte != b'.')
}

/// The runs of digits and points that are long enough for a float to change.
fn long_runs(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (is_part, mut at) = (|byte: &&u8| byte.is_ascii_digit() || **byte == b'.', 0);
    std::iter::from_fn(move || {
        loop {
            at += UNSAFE_DIGITS;
            let after = bytes.get(at..)?.iter().take_while(is_part).count();
            let run = at - bytes[..at].iter().rev().take_while(is_part).count()..at + after;
            at = run.end;
            if run.len() > UNSAFE_DIGITS {
                return Some(run);
            }
        }
    })
}

/// In order. Some may be inside strings.
pub(super) fn precise(bytes: &[u8]) -> impl Iterator<Item = Precise> {
    long_runs(bytes).filter_map(|run| {
        let exponent = bytes[run.end..].iter().take_while(|byte| b"eE+-0123456789".contains(byte)).count();
        let written = std::str::from_utf8(&bytes[run.start..run.end + exponent]).ok()?;
        let (digits, places) = (&written[..run.len()], written[..run.len()].split_once('.')?.1);
        let (float, count) = (written.parse::<f64>().ok()?, significant(digits).count());
        let is_spelled =
            |own: String| own.split('e').next().is_some_and(|own| significant(digits).eq(significant(own)));
        let is_float = count <= FLOAT_DIGITS
            && (is_spelled(format!("{float:e}")) || is_spelled(format!("{float:.0$e}", count.saturating_sub(1))));
        let power: i64 = written.get(run.len() + 1..).map_or(Ok(0), str::parse).ok()?;
        (!is_float).then_some(Precise {
            at: run.start,
            // As the objects are parsed, which may be off in the last bit.
            float: serde_json::from_str(written).ok()?,
            fits_decimal: i64::try_from(places.len()).ok()?.saturating_sub(power) <= NUMERIC_SCALE.into(),
        })
    })
}

/// What the numbers at one place need, and those at the places inside it. A list's members are at the list's place.
#[derive(Default)]
pub(super) struct Needs {
    text: bool,
    digits: bool,
    range: bool,
    members: HashMap<String, Self>,
}

impl Needs {
    /// `precise` are those of the value's row.
    pub fn note(&mut self, key: &str, value: &Value, precise: &[Precise]) {
        match value {
            Value::Number(number) if let Some(number) = number.as_f64() => {
                let (own, size) = (self.member(key), Size::of(number));
                own.text |= size == Size::Code;
                own.range |= size == Size::Extreme;
                let first = precise.partition_point(|other| other.float < number.abs());
                if let Some(precise) = precise.get(first).filter(|precise| precise.float == number.abs()) {
                    own.digits = true;
                    own.range |= !precise.fits_decimal;
                }
            }
            Value::Array(members) => members.iter().for_each(|member| self.note(key, member, precise)),
            Value::Object(members) => {
                let own = self.member(key);
                members.iter().for_each(|(key, member)| own.note(key, member, precise));
            }
            _ => {}
        }
    }

    fn member(&mut self, key: &str) -> &mut Self {
        self.members.entry(key.to_owned()).or_default()
    }

    pub fn merge(&mut self, other: Self) {
        (self.text, self.digits, self.range) =
            (self.text || other.text, self.digits || other.digits, self.range || other.range);
        other.members.into_iter().for_each(|(key, member)| self.members.entry(key).or_default().merge(member));
    }

    /// The member with its floats replaced, where they would change a number.
    pub fn fit(&self, member: &FieldRef) -> FieldRef {
        self.members.get(member.name()).map_or_else(|| Arc::clone(member), |own| own.retyped(member))
    }

    fn retyped(&self, field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Float64 if self.text || (self.digits && self.range) => DataType::Utf8,
            DataType::Float64 if self.digits => NUMERIC,
            DataType::List(member) => DataType::List(self.retyped(member)),
            DataType::Struct(members) => DataType::Struct(members.iter().map(|member| self.fit(member)).collect()),
            other => other.clone(),
        };
        Arc::new(Field::clone(field).with_data_type(data_type))
    }
}

/// In the order in which [`Needs::note`] looks them up.
pub(super) fn by_value(precise: impl Iterator<Item = Precise>) -> Vec<Precise> {
    precise.sorted_by(|a, b| a.float.total_cmp(&b.float).then(a.fits_decimal.cmp(&b.fits_decimal))).collect()
}

/// The same column with text for its `numeric`s, of which Arrow's reader cannot parse all, such as `0E-8`.
pub(super) fn as_read(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(member) => DataType::List(as_read(member)),
        DataType::Struct(members) => DataType::Struct(members.iter().map(as_read).collect()),
        own if *own == NUMERIC => DataType::Utf8,
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// Undoes [`as_read`].
pub(super) fn parsed(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let members = match to {
        _ if values.data_type() == to => return Ok(Arc::clone(values)),
        DataType::List(member) => std::slice::from_ref(member),
        DataType::Struct(members) => members,
        _ => return convert(values, to),
    };
    let data = values.to_data();
    let parse = |(own, member): (&ArrayData, &FieldRef)| {
        parsed(&make_array(own.clone()), member.data_type()).map(|own| own.to_data())
    };
    let members = data.child_data().iter().zip(members).map(parse).try_collect()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(members).build()?))
}
