//! A join of two sides that are both too large for memory: each is cut by key into files, and
//! each pair of files is joined by itself.

use std::sync::Arc;

use arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;

use super::spool::{Spool, SpoolWriter};

/// Most files that are open at once.
pub(crate) const MAX_BUCKETS: usize = 128;
const ROWS_PER_WRITE: usize = 512;

/// Cuts rows by the hash of their keys. A bucket that is cut again needs another `seed`.
pub(crate) async fn cut(
    rows: &Arc<Spool>,
    keys: &[PhysicalExprRef],
    buckets: usize,
    seed: u64,
    context: &TaskContext,
) -> Result<Vec<Arc<Spool>>> {
    let schema = &rows.schema;
    let bucket = |_| {
        (BatchCoalescer::new(Arc::clone(schema), ROWS_PER_WRITE), SpoolWriter::on_disk(Arc::clone(schema), context))
    };
    let mut writers: Vec<_> = (0..buckets).map(bucket).collect();
    for batch in rows.batches() {
        let batch = batch?;
        let values =
            keys.iter().map(|key| key.evaluate(&batch)?.into_array(batch.num_rows())).collect::<Result<Vec<_>>>()?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&values, &RandomState::with_seed(seed), &mut hashes)?;
        let mut members = vec![Vec::new(); buckets];
        for (row, hash) in (0_u32..).zip(hashes) {
            members[usize::try_from((hash >> 32) % buckets as u64).unwrap_or_default()].push(row);
        }
        for ((pending, writer), members) in writers.iter_mut().zip(members) {
            pending.push_batch_with_indices(batch.clone(), &arrow::array::UInt32Array::from(members))?;
            std::iter::from_fn(|| pending.next_completed_batch()).try_for_each(|full| writer.push(full))?;
        }
        tokio::task::yield_now().await;
    }
    let finish = |(mut pending, mut writer): (BatchCoalescer, SpoolWriter)| {
        pending.finish_buffered_batch()?;
        pending.next_completed_batch().map(|rest| writer.push(rest)).transpose()?;
        writer.finish()
    };
    writers.into_iter().map(finish).collect()
}
