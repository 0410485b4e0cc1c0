//! Merges small segments, and rewrites those that have lost many rows.

use std::ops::Range;

use futures::{StreamExt, stream};

use super::load::{Loader, MAX_RUN_BYTES};
use super::{Part, Table};
use crate::Result;

/// Small segments are merged once there are this many in a row.
const FAN_IN: usize = 8;
const SMALL_BYTES: usize = MAX_RUN_BYTES / 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// Only what pays for itself: a row is rewritten a few times in its life, however it came.
    Due,
    Thorough,
}

fn live_bytes(part: &Part) -> usize {
    part.segment.bytes / part.segment.rows.max(1) * part.rows() + 1024
}

/// The neighbours that should become one.
pub(crate) fn due(parts: &[Part], effort: Effort) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut end = parts.len();
    while end > 0 {
        // A segment joins its later neighbours only if it does not dwarf them.
        let (mut start, mut bytes) = (end - 1, live_bytes(&parts[end - 1]));
        let joins = |part: &Part, bytes: usize| {
            live_bytes(part) < SMALL_BYTES && (effort == Effort::Thorough || live_bytes(part) <= 2 * bytes)
        };
        while start > 0 && live_bytes(&parts[end - 1]) < SMALL_BYTES && joins(&parts[start - 1], bytes) {
            start -= 1;
            bytes += live_bytes(&parts[start]);
        }
        let is_worn = |part: &Part| part.deleted > if effort == Effort::Due { part.segment.rows / 3 } else { 0 };
        if end - start < if effort == Effort::Due { FAN_IN } else { 2 } {
            start = end - 1;
        }
        ranges.extend((end - start > 1 || is_worn(&parts[start])).then_some(start..end));
        end = start;
    }
    ranges
}

/// The same rows in the same order of segments. `ranges` are those of [`due`], the last first.
pub(crate) async fn rewritten(table: &Table, ranges: Vec<Range<usize>>, loader: &Loader) -> Result<Table> {
    let mut compacted = table.clone();
    for range in ranges {
        let batches = Table { parts: table.parts[range.clone()].to_vec(), ..table.clone() }.batches();
        compacted.parts.splice(range, loader.load(stream::iter(batches).boxed()).await?.into_iter().map(Part::new));
    }
    Ok(compacted)
}
