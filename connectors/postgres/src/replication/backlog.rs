//! Reads a long stretch of the log by a query.
//!
//! The replication stream costs the server a write to its socket for each change, which is most of its
//! work. A query's rows are sent in bulk. It only peeks, so the slot moves by acknowledgements alone.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use farjoin_connector::dialect::postgres::{BINARY, local_settings};
use farjoin_connector::{Error, Layout, Link, Purpose, Request, Result};
use futures::TryStreamExt;
use itertools::Itertools;

use super::stream::Chunks;
use super::{Feed, Lsn, Message};

/// Less log than this is streamed as soon.
const LEAST_BYTES: u64 = 4 << 20;
/// The server holds the query's rows in a temporary file until it has them all.
const MOST_BYTES: u64 = 1 << 30;

pub struct Backlog {
    pub link: Link,
    pub until: Lsn,
}

impl Backlog {
    /// Where a query should read to, from where the slot stands, if one is worth it.
    pub fn end(confirmed: Lsn, end_of_log: Lsn) -> Option<Lsn> {
        let bytes = end_of_log.0.saturating_sub(confirmed.0);
        (bytes >= LEAST_BYTES).then(|| Lsn(confirmed.0 + bytes.min(MOST_BYTES)))
    }

    /// Returns the end of the last transaction that it passed on. If the server refuses, all is left to the stream.
    pub(super) async fn pass_on(mut self, feed: &Feed, chunks: &Chunks) -> Result<Option<Lsn>> {
        self.link.defer("ROLLBACK");
        self.link.run(Purpose::Catalog, ["BEGIN".to_owned()].into_iter().chain(local_settings()).collect()).await?;
        let options = feed.options().into_iter().map(|(name, value)| format!("'{name}', {}", BINARY.text(&value)));
        let sql = format!(
            "COPY (SELECT data FROM pg_catalog.pg_logical_slot_peek_binary_changes({}, '{}', NULL, {})) TO STDOUT (FORMAT binary)",
            BINARY.text(&feed.slot),
            self.until,
            options.format(", ")
        );
        let schema = Arc::new(Schema::new(vec![Field::new("data", DataType::Binary, false)]));
        let (mut batches, mut end) = (self.link.fetch(Request { sql, schema, layout: Layout::Verbatim }, 0), None);
        let mut next = match batches.try_next().await {
            Err(Error::Refused { .. }) => {
                drop(batches);
                // The server reports an error first and lets go of the slot second, but before it answers again.
                return self.link.query(Purpose::Catalog, "ROLLBACK".to_owned()).await.map(|_| None);
            }
            first => first?,
        };
        while let Some(batch) = next {
            let rows = batch.column(0).as_binary::<i32>();
            let bytes = Bytes::copy_from_slice(rows.value_data());
            let mut messages = Vec::with_capacity(batch.num_rows());
            for ends in rows.value_offsets().windows(2) {
                let [start, end] = [ends[0], ends[1]].map(|at| at.cast_unsigned() as usize);
                messages.extend(Message::decoded(bytes.slice(start..end))?);
            }
            let commit = |message: &Message| if let Message::Commit { end } = message { Some(*end) } else { None };
            end = messages.iter().rev().find_map(commit).or(end);
            chunks.send(Ok(messages)).await.map_err(|_| Error::unreachable("nobody reads the log"))?;
            next = batches.try_next().await?;
        }
        Ok(end)
    }
}
