//! Works on the parts of a file side by side, and gives the outcomes in order.
//!
//! Each worker reads a part itself and then decodes it. So no worker waits for another to be woken,
//! and a part's bytes stay in the cache of one core.

use std::sync::Arc;

use futures::channel::oneshot;
use futures::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{Error, Result};

/// How many outcomes of each worker may wait for their reader.
const AHEAD: usize = 4;

struct Queue<I, T> {
    jobs: I,
    places: mpsc::Sender<oneshot::Receiver<Result<T>>>,
}

/// The workers stop when the stream is dropped.
pub(super) fn in_order<T, Job, I>(jobs: I, workers: usize) -> impl Stream<Item = Result<T>> + Send
where
    T: Send + 'static,
    Job: FnOnce() -> Result<T>,
    I: Iterator<Item = Result<Job>> + Send + 'static,
{
    let (places, outcomes) = mpsc::channel(AHEAD * workers);
    // One more keeps the cores busy while another waits for its turn to read.
    hire(Arc::new(Mutex::new(Some(Queue { jobs, places }))), workers + usize::from(workers > 1));
    stream::unfold(outcomes, |mut outcomes| async move {
        let outcome = outcomes.recv().await?.await;
        Some((outcome.unwrap_or_else(|_| Err(Error::invalid("a file is damaged, or not of its format"))), outcomes))
    })
}

/// Each worker hires the next once it has a job, so a small file takes two.
fn hire<T, Job, I>(shared: Arc<Mutex<Option<Queue<I, T>>>>, mut wanted: usize)
where
    T: Send + 'static,
    Job: FnOnce() -> Result<T>,
    I: Iterator<Item = Result<Job>> + Send + 'static,
{
    std::thread::spawn(move || {
        loop {
            let mut turn = shared.lock();
            // It is put back only if there was a job. A panic leaves its place empty, and so is not taken for the end.
            let Some(mut queue) = turn.take() else { return };
            let Ok(permit) = futures::executor::block_on(queue.places.clone().reserve_owned()) else { return };
            let (outcome, place) = oneshot::channel();
            let job = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| queue.jobs.next()));
            let Some(job) = job.transpose() else { return };
            permit.send(place);
            let Ok(job) = job else { return };
            *turn = Some(queue);
            drop(turn);
            if wanted > 1 {
                hire(Arc::clone(&shared), std::mem::take(&mut wanted) - 1);
            }
            let _ = outcome.send(job.and_then(|job| job()));
        }
    });
}
