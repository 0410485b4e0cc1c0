//! Workbooks. A cell holds a float, which is exact to 15 digits, and a date is a number of days.

pub(super) mod read;
pub(super) mod write;

use farjoin_connector::values::MICROS_PER_DAY;

const EXACT_DIGITS: usize = 15;
/// The number of 1 January 1970.
const UNIX_EPOCH: i64 = 25_569;

fn significant_digits(number: &str) -> usize {
    number.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

/// The part of a day that a cell holds, in microseconds.
///
/// Programs write as few as 15 digits of it, so a time this near a whole second is that second.
#[expect(clippy::cast_possible_truncation, reason = "it is less than a day")]
fn time_of_day(days: f64) -> i64 {
    const NEAR: i64 = 50;
    let micros = (days.fract() * MICROS_PER_DAY as f64).round() as i64;
    let second = (micros + 500_000) / 1_000_000 * 1_000_000;
    if (micros - second).abs() <= NEAR { second } else { micros }
}
