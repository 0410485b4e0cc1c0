//! PostgreSQL's patterns for dates, such as `YYYY-MM-DD HH24:MI`. DataFusion knows only those of `strftime`.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::DateTime;
use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use datafusion::common::{Result, exec_datafusion_err, not_impl_err};

/// Each field before those that it starts with. One without a format is not supported.
const FIELDS: [(&str, &str); 36] = [
    ("YYYY", "%Y"),
    ("YYY", ""),
    ("YY", "%y"),
    ("Y,YYY", ""),
    ("IYYY", "%G"),
    ("IW", "%V"),
    ("IDDD", ""),
    ("ID", "%u"),
    ("IY", ""),
    ("MONTH", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("MI", "%M"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("DAY", "%A"),
    ("DY", "%a"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("SSSS", ""),
    ("SS", "%S"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("Q", "%q"),
    ("TZ", ""),
    ("TH", ""),
    ("OF", ""),
    ("FF", ""),
    ("WW", ""),
    ("CC", ""),
    ("RM", ""),
    ("BC", ""),
    ("AD", ""),
];
/// Fields of one letter that are not supported.
const LETTERS: &str = "YIDWJ";
/// The names of months and days are padded to this.
const LONGEST_NAME: usize = 9;

enum Piece<'a> {
    Text(&'a str),
    /// Its format, its spelling, whose case a name takes, and whether `FM` stood before it.
    Field(&'static str, &'a str, bool),
}

fn pieces(mut pattern: &str) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some(first) = pattern.chars().next() {
        let start = |text: &str, word: &str| text.get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word));
        let is_bare = start(pattern, "FM");
        let rest = if is_bare { &pattern[2..] } else { pattern };
        let (piece, after) = match FIELDS.iter().find(|(name, _)| start(rest, name)) {
            Some((name, format)) if !format.is_empty() => {
                (Piece::Field(format, &rest[..name.len()], is_bare), &rest[name.len()..])
            }
            known if known.is_some() || is_bare || LETTERS.contains(first.to_ascii_uppercase()) => {
                return not_impl_err!("the field at \"{pattern}\" in a pattern; plain text goes in double quotes");
            }
            _ if first == '"' => pattern[1..]
                .split_once('"')
                .map_or((Piece::Text(&pattern[1..]), ""), |(text, after)| (Piece::Text(text), after)),
            _ => (Piece::Text(&pattern[..first.len_utf8()]), &pattern[first.len_utf8()..]),
        };
        pieces.push(piece);
        pattern = after;
    }
    Ok(pieces)
}

/// Calls `each` with the pieces of each row's pattern, which is mostly that of the row before.
fn by_row<V, T, A: FromIterator<Option<T>>>(
    values: impl Iterator<Item = Option<V>>,
    patterns: &ArrayRef,
    each: impl Fn(V, &[Piece], &str) -> Result<Option<T>>,
) -> Result<A> {
    let mut last = ("", Vec::new());
    values
        .zip(patterns.as_string::<i32>())
        .map(|(value, pattern)| {
            let Some((value, pattern)) = value.zip(pattern) else { return Ok(None) };
            if last.0 != pattern {
                last = (pattern, pieces(pattern)?);
            }
            each(value, &last.1, pattern)
        })
        .collect()
}

/// Takes times on the wall, and patterns.
pub(super) fn print(values: &[ArrayRef]) -> Result<ArrayRef> {
    let print = |micros, pieces: &[Piece], _: &str| {
        let (Some(at), mut text) = (DateTime::from_timestamp_micros(micros), String::new()) else { return Ok(None) };
        for piece in pieces {
            let (format, spelling, is_bare) = match *piece {
                Piece::Field(format, spelling, is_bare) => (format, spelling.as_bytes(), is_bare),
                Piece::Text(own) => {
                    text.push_str(own);
                    continue;
                }
            };
            let field = at.format(format).to_string();
            let field = match spelling {
                [b'a'..=b'z', ..] => field.to_lowercase(),
                [_, b'A'..=b'Z', ..] => field.to_uppercase(),
                _ => field,
            };
            let zeros = if is_bare && !format.ends_with('f') {
                field.len() - field.trim_start_matches('0').len().max(1)
            } else {
                0
            };
            let width = if !is_bare && matches!(format, "%B" | "%A") { LONGEST_NAME } else { 0 };
            write!(text, "{:width$}", &field[zeros..])?;
        }
        Ok(Some(text))
    };
    Ok(Arc::new(by_row::<_, _, StringArray>(
        values[0].as_primitive::<TimestampMicrosecondType>().iter(),
        &values[1],
        print,
    )?))
}

fn parsed(mut text: &str, pieces: &[Piece]) -> Option<i64> {
    let mut found = Parsed::new();
    for piece in pieces {
        text = match piece {
            _ if text.is_empty() => break,
            Piece::Field(format, ..) => {
                parse_and_remainder(&mut found, text.trim_start(), StrftimeItems::new(format)).ok()?
            }
            // Any mark will do for any other.
            Piece::Text(own) => {
                text.strip_prefix(own).unwrap_or(text.trim_start_matches(|c: char| !c.is_alphanumeric()))
            }
        };
    }
    // Each of these leaves a field as it is if it has been set.
    if found.isoweek().is_some() {
        let _ = found.set_weekday(chrono::Weekday::Mon);
    } else if found.ordinal().is_none() {
        let _ = (found.set_month(1), found.set_day(1));
    }
    let _ = (found.set_ampm(false), found.set_hour12(12), found.set_minute(0), found.set_second(0));
    let at = found.to_naive_datetime_with_offset(0).ok().filter(|_| text.trim().is_empty())?;
    Some(at.and_utc().timestamp_micros())
}

/// Takes texts and patterns, and returns times on the wall.
pub(super) fn read(values: &[ArrayRef]) -> Result<ArrayRef> {
    let read = |text, pieces: &[Piece], pattern: &str| {
        parsed(text, pieces)
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("'{text}' is no date of the pattern '{pattern}'"))
    };
    Ok(Arc::new(by_row::<_, _, TimestampMicrosecondArray>(values[0].as_string::<i32>().iter(), &values[1], read)?))
}
