//! Runs drivers that block on threads of their own.

use arrow::array::RecordBatch;
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::{Batches, Error, Result};

pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::unreachable(format!("its driver stopped: {error}")))?
}

/// Hands batches from a driver's thread to their reader.
pub struct BatchSender(mpsc::Sender<RecordBatch>);

impl BatchSender {
    /// Blocks while the reader is behind, and fails once it has gone.
    pub fn send(&self, batch: RecordBatch) -> Result<()> {
        self.0.blocking_send(batch).map_err(|_| Error::unreachable("the statement was cancelled"))
    }
}

/// The batches that `produce` sends. The stream ends well only if `produce` does.
pub fn blocking_batches(produce: impl FnOnce(BatchSender) -> Result<()> + Send + 'static) -> Batches<'static> {
    let (sender, mut receiver) = mpsc::channel(2);
    let outcome = tokio::spawn(run_blocking(move || produce(BatchSender(sender))));
    let batches = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
    let failure = futures::stream::once(outcome).filter_map(|outcome| async move {
        outcome.unwrap_or_else(|error| Err(Error::unreachable(error.to_string()))).err().map(Err)
    });
    batches.chain(failure).boxed()
}
