//! Chooses a column's type from all of its values, and reads them in it.
//!
//! A type is kept only while every value reads back as itself: `01234` and a 23-digit account stay
//! text, and `0.10` is a decimal.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use farjoin_connector::values::{
    TIMESTAMP, UTC, decimal_type, parse_timestamp, short_date, short_number, timestamp_in,
};

const MAX_WHOLE_DIGITS: usize = 18;
const MAX_PLACES: usize = 38;
const NAMED_MONTHS: [&str; 4] = ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%d%B%Y"];

/// One way to read a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum Reading {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
    Float,
    Boolean,
    YearFirst,
    DayFirst,
    MonthFirst,
}

const READINGS: [Reading; 7] = {
    use Reading::*;
    [Point, Comma, Float, Boolean, YearFirst, DayFirst, MonthFirst]
};

impl Reading {
    /// The value in the plain notation of its type.
    pub fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Point => amount(text, b'.', b','),
            Self::Comma => amount(text, b',', b'.'),
            Self::Float => {
                let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, ""));
                // Without a point or a sign, `12E45` is more likely a code.
                let is_number = number(digits, b'.', b'.').is_some()
                    && (digits.len() == text.len() || digits.contains('.') || exponent.starts_with(['+', '-']));
                let is_word = matches!(text, "NaN" | "Infinity" | "-Infinity" | "inf" | "-inf");
                ((is_number || is_word) && text.parse::<f64>().is_ok()).then_some(text.into())
            }
            Self::Boolean => [("true", "t"), ("false", "f")]
                .into_iter()
                .find(|(word, _)| text.eq_ignore_ascii_case(word))
                .map(|(_, plain)| plain.into()),
            Self::YearFirst if parse_timestamp(text).is_some() => Some(text.into()),
            Self::YearFirst | Self::DayFirst | Self::MonthFirst if let Some(text) = on_full_clock(text) => {
                Some(self.plain(&text)?.into_owned().into())
            }
            Self::YearFirst if text.contains(|c: char| c.is_ascii_alphabetic()) => {
                let date = NAMED_MONTHS.iter().find_map(|format| chrono::NaiveDate::parse_from_str(text, format).ok());
                date.map(|date| date.to_string().into()).filter(|plain: &Cow<str>| !plain.starts_with("00"))
            }
            Self::YearFirst | Self::DayFirst | Self::MonthFirst => {
                let (date, time) = text.split_at(text.find(' ').unwrap_or(text.len()));
                let mut parts = date.splitn(3, date.chars().find(|c| "./-".contains(*c))?);
                let (year, month, day) = match (self, parts.next()?, parts.next()?, parts.next()?) {
                    (Self::YearFirst, year, month, day) | (Self::DayFirst, day, month, year) => (year, month, day),
                    (_, month, day, year) => (year, month, day),
                };
                // Nobody writes the month first with dots.
                let plausible = year.len() == 4 && !(self == Self::MonthFirst && date.contains('.'));
                let time = if time.find(':') == Some(2) { format!(" 0{}", &time[1..]) } else { time.to_owned() };
                Some(format!("{year}-{month:0>2}-{day:0>2}{time}"))
                    .filter(|plain| plausible && parse_timestamp(plain).is_some())
                    .map(Cow::Owned)
            }
        }
    }
}

/// `1/13/2024 13:05:00` for `1/13/2024 1:05 PM`.
fn on_full_clock(text: &str) -> Option<String> {
    let (date, time) = text.split_once(' ').filter(|_| text.ends_with(['M', 'm']))?;
    let time =
        ["%I:%M:%S%.f %p", "%I:%M %p"].iter().find_map(|form| chrono::NaiveTime::parse_from_str(time, form).ok())?;
    Some(format!("{date} {time}"))
}

/// A number, also as ledgers write it: `(1.50)`, `1.50-`, `−1 234,50`. Only one with a decimal mark
/// may be so written, since `(030)` and `555 123` are more likely parts of an address.
fn amount(text: &str, point: u8, separator: u8) -> Option<Cow<'_, str>> {
    number(text, point, separator).or_else(|| {
        let plain = |c| match c {
            '−' => '-',
            ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’' if text.contains(char::from(point)) => separator.into(),
            c => c,
        };
        let text: String = text.chars().map(plain).collect();
        let negative = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(text.strip_suffix('-'));
        let text = negative
            .filter(|digits| digits.contains(char::from(point)))
            .map_or(text.clone(), |digits| format!("-{digits}"));
        number(&text, point, separator).map(|plain| plain.into_owned().into())
    })
}

fn number(text: &str, point: u8, separator: u8) -> Option<Cow<'_, str>> {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (whole, fraction) =
        unsigned.split_at(unsigned.iter().position(|byte| *byte == point).unwrap_or(unsigned.len()));
    let digits = |part: &[u8]| part.iter().all(u8::is_ascii_digit);
    let is_code =
        (whole.len() > 1 && whole[0] == b'0') || whole.len() > MAX_WHOLE_DIGITS && text.parse::<i64>().is_err();
    if is_code
        || unsigned.is_empty()
        || fraction.len() == 1
        || fraction.len() > MAX_PLACES
        || !digits(fraction.get(1..).unwrap_or_default())
    {
        return None;
    } else if digits(whole) && (point == b'.' || fraction.is_empty()) {
        return Some(text.into());
    }
    let mut groups = whole.split(|byte| *byte == separator);
    let grouped = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && digits(first))
        && groups.all(|group| group.len() == 3 && digits(group));
    (digits(whole) || grouped).then(|| text.replace(char::from(separator), "").replace(char::from(point), ".").into())
}

/// What the values of a column seen so far allow.
#[derive(Debug, Clone, Default)]
pub(super) struct Evidence {
    ruled_out: [bool; READINGS.len()],
    /// Whether a reading writes any value otherwise than the file does.
    respelled: [bool; READINGS.len()],
    any_value: bool,
    /// The places after the point, read with a point and with a comma.
    places: [usize; 2],
    has_time: bool,
    has_zone: bool,
    /// A value that two readings take differently, and its line.
    doubtful: Option<(usize, String)>,
}

impl Evidence {
    /// `line` gives the line of a cell by its position.
    pub fn add<'a>(&mut self, cells: impl Iterator<Item = Option<&'a str>>, line: impl Fn(usize) -> usize) {
        let mut values = cells.enumerate().filter_map(|(row, cell)| Some((row, cell?)));
        while let Some((row, text)) = self.add_plain(&mut values) {
            self.add_any(text.trim_ascii(), &|| line(row));
        }
    }

    /// Takes values in plain notation, where no other reading is left that could take them differently. Returns the first other one.
    #[inline]
    fn add_plain<'a>(&mut self, values: &mut impl Iterator<Item = (usize, &'a str)>) -> Option<(usize, &'a str)> {
        match self.ruled_out {
            [true, true, true, true, true, true, true] => None,
            [true, true, true, true, false, true, true] if self.has_time => values.find(|(_, text)| {
                !matches!(text.as_bytes().get(13..), Some([b':', _, _, b':', _, _])) || parse_timestamp(text).is_none()
            }),
            [true, true, true, true, false, true, true] => {
                values.find(|(_, text)| short_date(text.as_bytes()).is_none())
            }
            [_, has_no_comma, _, true, true, true, true] => {
                let mut most = self.places[Reading::Point as usize];
                let other = values.find(|(_, text)| {
                    let is_code = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..]);
                    let plain =
                        short_number(text.as_bytes()).filter(|(_, places)| !is_code && (has_no_comma || *places == 0));
                    plain.inspect(|(_, places)| most = most.max(*places)).is_none()
                });
                self.places[Reading::Point as usize] = most;
                other
            }
            _ => values.next(),
        }
    }

    fn add_any(&mut self, text: &str, line: &dyn Fn() -> usize) {
        if text.is_empty() {
            return;
        }
        self.any_value = true;
        let (mut first, mut differs) = (None, false);
        for reading in READINGS {
            // Every decimal is a float too.
            if self.ruled_out[reading as usize] || (reading == Reading::Float && first == Some(Cow::Borrowed(text))) {
                continue;
            }
            let Some(plain) = reading.plain(text) else {
                self.ruled_out[reading as usize] = true;
                continue;
            };
            self.respelled[reading as usize] |= plain != text;
            match reading {
                Reading::Point | Reading::Comma => {
                    let places = &mut self.places[reading as usize];
                    *places = (*places).max(plain.find('.').map_or(0, |point| plain.len() - point - 1));
                }
                Reading::Float | Reading::Boolean => continue,
                _ => {
                    self.has_time |= plain.contains(':');
                    self.has_zone |= plain.get(11..).is_some_and(|time| time.contains(['Z', '+', '-']));
                }
            }
            differs |= *first.get_or_insert_with(|| plain.clone()) != plain;
        }
        if differs && self.doubtful.is_none() {
            self.doubtful = Some((line(), text.to_owned()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.ruled_out = std::array::from_fn(|n| self.ruled_out[n] || other.ruled_out[n]);
        self.places = std::array::from_fn(|n| self.places[n].max(other.places[n]));
        self.respelled = std::array::from_fn(|n| self.respelled[n] || other.respelled[n]);
        self.any_value |= other.any_value;
        self.has_time |= other.has_time;
        self.has_zone |= other.has_zone;
        self.doubtful = self.doubtful.take().into_iter().chain(other.doubtful).min();
    }

    pub fn rule_out(&mut self, reading: Reading) {
        self.ruled_out[reading as usize] = true;
    }

    pub fn allows(&self, reading: Reading) -> bool {
        self.any_value && !self.ruled_out[reading as usize]
    }

    pub fn has_decimal_comma(&self) -> bool {
        self.allows(Reading::Comma) && self.places[Reading::Comma as usize] > 0
    }

    /// The value that leaves these two readings undecided, with its line.
    pub fn doubt(&self, a: Reading, b: Reading) -> Option<&(usize, String)> {
        self.doubtful.as_ref().filter(|_| self.allows(a) && self.allows(b))
    }

    /// The first reading that every value allows, unless the values are plain as they are, and its type.
    pub fn conclude(&self) -> (Option<Reading>, DataType) {
        let reading = READINGS.into_iter().find(|reading| self.allows(*reading));
        let data_type = match reading {
            None => DataType::Utf8,
            Some(number @ (Reading::Point | Reading::Comma)) => {
                match i32::try_from(self.places[number as usize]).unwrap_or_default() {
                    0 => DataType::Int64,
                    places => decimal_type(19 + places, places),
                }
            }
            Some(Reading::Float) => DataType::Float64,
            Some(Reading::Boolean) => DataType::Boolean,
            Some(_) if self.has_zone => timestamp_in(UTC),
            Some(_) if self.has_time => TIMESTAMP,
            Some(_) => DataType::Date32,
        };
        (reading.filter(|reading| self.respelled[*reading as usize]), data_type)
    }
}
