//! What fetching rows costs, in nanoseconds of processor time at both ends, as measured on PostgreSQL.
//! Only the ratios matter, and a wrong one costs time, never a row.

use arrow::datatypes::DataType;
use farjoin_connector::dialect::Staging;

use super::key_target::KeyTarget;
use super::remote_scan::RemoteScan;
use super::term::Term;

/// Reading a row of a table, and each column that it has.
const READ_ROW: f64 = 30.0;
const READ_COLUMN: f64 = 6.0;
/// Descending an index, and visiting a row that it found.
pub(super) const INDEX_LOOKUP: f64 = 1200.0;
pub(super) const INDEX_ROW: f64 = 600.0;
/// Writing, sending and planning one key; and testing one row against many.
const KEY: f64 = 700.0;
const KEY_IN_TABLE: f64 = 1500.0;
/// One long array is planned by one process, and then hashed again by each that scans.
const KEY_IN_ARRAY: f64 = 4000.0;
const LONG_ARRAY: f64 = 200_000.0;
const KEY_TEST: f64 = 25.0;
const STATEMENT: f64 = 300_000.0;
/// A hash join at the source, and here.
pub(super) const REMOTE_BUILD: f64 = 250.0;
pub(super) const REMOTE_PROBE: f64 = 90.0;
pub(super) const LOCAL_BUILD: f64 = 40.0;
pub(super) const LOCAL_ROW: f64 = 12.0;
/// A network makes a moved row dearer than the processor time that it takes.
const DISTANCE: f64 = 4.0;

pub(super) fn value(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Decimal128(..) | DataType::Decimal256(..) => 100.0,
        DataType::Utf8 | DataType::Binary => 80.0,
        _ => 40.0,
    }
}

pub(super) fn distance(scan: &RemoteScan) -> f64 {
    if scan.reader.source.nearby { 1.0 } else { DISTANCE }
}

/// Moving one row of these values.
pub(super) fn row<'a>(scan: &RemoteScan, terms: impl IntoIterator<Item = &'a Term>) -> f64 {
    (60.0 + terms.into_iter().map(|term| value(&term.data_type)).sum::<f64>()) * distance(scan)
}

fn moving(scan: &RemoteScan) -> f64 {
    scan.rows * row(scan, &scan.terms)
}

/// Finding the scan's rows at the source.
pub(super) fn reading(scan: &RemoteScan) -> f64 {
    let whole: f64 =
        scan.sizes.iter().map(|(table, rows)| rows * (READ_ROW + READ_COLUMN * table.columns.len() as f64)).sum();
    if scan.uses_index { whole.min(scan.rows * INDEX_ROW) } else { whole }
}

pub(super) fn unreduced(scan: &RemoteScan) -> f64 {
    reading(scan) + scan.work + moving(scan)
}

fn keyed_rows(scan: &RemoteScan, target: &KeyTarget) -> f64 {
    target.term.origin.as_ref().map_or(scan.rows, |(table, _)| scan.table_rows(table))
}

/// Finding the rows of these keys by an index, if there is one. Joined tables are taken to follow by theirs.
fn by_index(scan: &RemoteScan, target: &KeyTarget, keys: f64) -> Option<f64> {
    let rows = scan.share_of(target, keys) * keyed_rows(scan, target);
    let joined = (scan.sizes.len() as f64 - 1.0) * rows * (INDEX_LOOKUP + INDEX_ROW);
    target.is_indexed().then(|| keys * INDEX_LOOKUP / 2.0 + rows * INDEX_ROW + joined)
}

pub(crate) fn index_serves(scan: &RemoteScan, target: &KeyTarget, keys: f64) -> bool {
    by_index(scan, target, keys).is_some_and(|cost| cost < reading(scan))
}

/// A scan that is sent only the range of its keys, which holds `range_share` of its rows.
pub(crate) fn in_range(
    scan: &RemoteScan,
    target: &KeyTarget,
    other_share: f64,
    range_share: f64,
    narrowed: bool,
) -> f64 {
    let read = if narrowed {
        other_share
    } else if target.is_indexed() {
        (range_share * 2.0).min(1.0)
    } else {
        1.0
    };
    reading(scan) * read + (scan.work + moving(scan)) * other_share * range_share
}

/// One way of sending keys.
pub(crate) struct Reduced {
    pub keys: f64,
    pub statements: usize,
    pub staged: bool,
    /// The share of the rows that the scan's other keys keep, and whether an index finds those.
    pub other_share: f64,
    pub narrowed: bool,
}

impl Reduced {
    pub fn at_once(keys: f64) -> Self {
        Self { keys, statements: 1, staged: false, other_share: 1.0, narrowed: false }
    }

    pub fn cost(&self, scan: &RemoteScan, target: &KeyTarget) -> f64 {
        let key = match scan.reader.dialect.staging {
            Staging::Array if self.staged => KEY + (KEY_IN_ARRAY - KEY) * (self.keys / LONG_ARRAY).min(1.0),
            Staging::Table(_) if self.staged => KEY_IN_TABLE,
            _ => KEY,
        };
        let sending = self.keys * key + self.statements as f64 * STATEMENT * distance(scan);
        // A set that outgrows the processor's cache is slower to test against.
        let test = KEY_TEST * (1.0 + (self.keys / self.statements as f64 / 50_000.0).min(3.0));
        let pass =
            (reading(scan) + keyed_rows(scan, target) * test) * if self.narrowed { self.other_share } else { 1.0 };
        // A source may answer each statement of a join by a pass over the other tables, whatever indexes they have.
        let is_repeated = scan.sizes.len() > 1 && self.statements > 1;
        let by_index = by_index(scan, target, self.keys).filter(|_| !is_repeated);
        let finding = (pass * self.statements as f64).min(by_index.unwrap_or(f64::INFINITY));
        sending + finding + (scan.work + moving(scan)) * self.other_share * scan.share_of(target, self.keys)
    }
}
