//! One statement's hold on the world: its connections and its tasks.

pub(crate) mod pipe;
pub(crate) mod reader;
pub(crate) mod remote;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use farjoin_connector::{Log, Purpose, RemoteStatement};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use crate::catalog::source::Source;
use crate::catalog::system::History;
use crate::progress::Meter;
use crate::settings::Settings;
use crate::{Error, Reason, Result};
use pipe::Pipes;
use reader::Reader;

pub(crate) type Tracer = Arc<dyn Fn(&RemoteStatement) + Send + Sync>;

/// What a statement uses of its session.
#[derive(Clone, Default)]
pub(crate) struct SessionHandles {
    pub history: Arc<History>,
    pub meter: Arc<Meter>,
    pub pipes: Arc<Pipes>,
    pub tracer: Arc<Mutex<Option<Tracer>>>,
}

pub(crate) struct Run {
    pub settings: Settings,
    pub handles: SessionHandles,
    log: Log,
    sources: Mutex<Vec<Arc<Source>>>,
    readers: OnceCell<Vec<Arc<Reader>>>,
    /// Gone once the statement has ended.
    tasks: Mutex<Option<JoinSet<()>>>,
    next_id: AtomicU32,
    remote_rows: AtomicUsize,
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Run")
    }
}

/// Ends a run when dropped, which stops its remote statements and returns its connections.
pub(crate) struct RunGuard(pub Arc<Run>);

impl RunGuard {
    pub fn new(settings: Settings, handles: SessionHandles) -> Self {
        let (own, tracer) = (handles.clone(), handles.tracer.lock().clone().filter(|_| settings.trace));
        let log = Arc::new(move |statement: RemoteStatement| {
            tracer.iter().for_each(|tracer| tracer(&statement));
            if statement.purpose == Purpose::Scan {
                own.meter.note(|done| done.keys_sent += statement.keys);
            }
            own.history.push(statement);
        });
        let (sources, readers, remote_rows) = Default::default();
        let tasks = Mutex::new(Some(JoinSet::new()));
        Self(Arc::new(Run { settings, handles, log, sources, readers, tasks, next_id: AtomicU32::new(1), remote_rows }))
    }

    /// Ends the run, and waits until every remote statement of it is in the history.
    pub async fn finish(self) {
        let tasks = self.0.tasks.lock().take();
        if let Some(mut tasks) = tasks {
            tasks.shutdown().await;
        }
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        drop(self.0.tasks.lock().take());
        self.0.readers.get().into_iter().flatten().for_each(|reader| reader.close());
    }
}

impl Run {
    pub fn log(&self) -> Log {
        Arc::clone(&self.log)
    }

    /// Fails once the statement has ended, for work on a thread that nothing else would stop.
    pub fn check(&self) -> Result<()> {
        self.tasks.lock().as_ref().map(drop).ok_or_else(|| Error::invalid("the statement has ended"))
    }

    /// A number that nothing else in this statement has.
    pub fn next_id(&self) -> u32 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Names every source that the statement will read.
    pub fn choose_sources(&self, mut sources: Vec<Arc<Source>>) {
        sources.sort_by_key(|source| source.rank);
        sources.dedup_by_key(|source| source.rank);
        *self.sources.lock() = sources;
    }

    /// The reader of a chosen source. The first call takes a connection to each, in their order.
    pub async fn reader(&self, source: &Arc<Source>) -> Result<Arc<Reader>> {
        let connect = || async {
            let (sources, mut readers) = (self.sources.lock().clone(), Vec::new());
            for source in sources {
                readers.push(Arc::new(Reader::connect(source, Arc::clone(&self.log)).await?));
            }
            Ok::<_, Error>(readers)
        };
        let readers = self.readers.get_or_try_init(connect).await?;
        Ok(Arc::clone(readers.iter().find(|reader| reader.source.rank == source.rank).expect("the source was chosen")))
    }

    /// The sources to which the statement got its connections.
    pub fn connected(&self) -> impl Iterator<Item = &Source> {
        self.readers.get().into_iter().flatten().map(|reader| &*reader.source)
    }

    /// Opens one transaction at each source, once all tables are known.
    pub async fn begin(&self) -> Result<()> {
        futures::future::try_join_all(self.readers.get().into_iter().flatten().map(|reader| reader.begin()))
            .await
            .map(drop)
    }

    /// Runs a task until it ends or the statement does.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *self.tasks.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }

    pub fn count_remote_rows(&self, rows: usize) -> Result<()> {
        self.handles.meter.note(|done| done.rows_fetched += rows);
        let total = self.remote_rows.fetch_add(rows, Ordering::Relaxed) + rows;
        match self.settings.max_remote_rows {
            Some(limit) if total > limit.get() => Err(Error::of(
                Reason::Limit,
                format!("the statement fetches more than {limit} rows (max_remote_rows); EXPLAIN shows why"),
            )),
            _ => Ok(()),
        }
    }
}
