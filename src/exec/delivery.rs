//! Runs a scan's statements on the connections that are at hand, and passes their rows on.
//!
//! A statement whose rows are not being read blocks its connection. So when another scan needs
//! that connection, the rest of the rows are put aside, on disk if need be.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use farjoin_connector::dialect::Staging;
use farjoin_connector::query::{Expr, Select};
use farjoin_connector::{BATCH_ROWS, Layout, Link, Request, used_bytes};
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::scan::RemoteScanExec;
use super::strategy::Job;
use crate::batches::spool::SpoolWriter;
use crate::batches::{relabel, sliced};
use crate::planner::remote_scan::recorded_rows;
use crate::run::reader::{Lease, Reader};
use crate::{Error, Result};

/// The batches that may wait for their reader. A large one takes a place for each of its megabytes.
const QUEUED_BATCHES: u32 = 16;

enum Message {
    Rows(RecordBatch, OwnedSemaphorePermit),
    /// A statement has delivered all its rows, and made this many more jobs.
    Done(usize),
    Failed(Error),
}

struct Delivery {
    exec: RemoteScanExec,
    jobs: Mutex<VecDeque<Job>>,
    context: Arc<TaskContext>,
    places: Arc<Semaphore>,
}

pub(super) fn start(
    exec: RemoteScanExec,
    jobs: Vec<Job>,
    context: Arc<TaskContext>,
) -> impl Stream<Item = datafusion::common::Result<RecordBatch>> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let (pending, run) = (jobs.len(), Arc::clone(&exec.run));
    run.handles.meter.note(|done| {
        let scan = &exec.scan;
        let known = !scan.sizes.is_empty()
            && scan.sizes.iter().all(|(table, rows)| table.rows.is_some() || *rows != recorded_rows(table));
        let rows = known.then(|| crate::planner::size::whole(scan.sizes.iter().map(|(_, rows)| rows).sum()));
        done.stage = format!("fetching from {}", scan.label);
        done.scans += 1;
        done.source_rows = done.source_rows.zip(rows).map(|(earlier, rows)| earlier + rows);
    });
    let places = Arc::new(Semaphore::new(QUEUED_BATCHES as usize));
    let delivery = Arc::new(Delivery { exec, jobs: Mutex::new(jobs.into()), context, places });
    for worker in 0..pending.min(run.settings.threads.get()) {
        let worker =
            Worker { delivery: Arc::clone(&delivery), sender: sender.clone(), aside: None, is_spare: worker > 0 };
        run.spawn(worker.work());
    }
    // The rows end when every job has, not when every worker has: a spare one may never get its connection.
    stream::try_unfold((receiver, pending), |(mut receiver, mut pending)| async move {
        while pending > 0 {
            match receiver.recv().await {
                Some(Message::Rows(batch, _places)) => return Ok(Some((batch, (receiver, pending)))),
                Some(Message::Done(more)) => pending = pending + more - 1,
                Some(Message::Failed(error)) => return Err(DataFusionError::from(error)),
                None => return Err(Error::invalid("a scan stopped short of its end").into()),
            }
        }
        Ok(None)
    })
}

struct Worker {
    delivery: Arc<Delivery>,
    sender: mpsc::UnboundedSender<Message>,
    aside: Option<SpoolWriter>,
    /// Whether it works only while a connection is free.
    is_spare: bool,
}

impl Worker {
    async fn work(mut self) {
        let reader = Arc::clone(&self.delivery.exec.scan.reader);
        if let Err(error) = self.run_jobs(&reader).await {
            let _ = self.sender.send(Message::Failed(error));
        }
    }

    async fn run_jobs(&mut self, reader: &Reader) -> Result<()> {
        while !self.sender.is_closed() && !self.delivery.jobs.lock().is_empty() {
            let mut lease: Lease = if self.is_spare {
                let Some(lease) = reader.spare().await else { break };
                lease
            } else {
                reader.lease().await?
            };
            let Some(job) = self.delivery.jobs.lock().pop_front() else { break };
            // Others learn the cause before they learn that the connection is gone.
            let more = self.run(job, &mut lease).await.inspect_err(|error| reader.fail(error.clone()))?;
            drop(lease);
            for batch in
                self.aside.take().map(SpoolWriter::finish).transpose()?.into_iter().flat_map(|spool| spool.batches())
            {
                if !self.queue(&batch?).await {
                    break;
                }
            }
            let _ = self.sender.send(Message::Done(more.len()));
            self.delivery.jobs.lock().extend(more);
        }
        Ok(())
    }

    /// Returns the jobs that take this one's place.
    async fn run(&mut self, job: Job, link: &mut Link) -> Result<Vec<Job>> {
        let scan = Arc::clone(&self.delivery.exec.scan);
        let schema = scan.source_schema();
        match job {
            Job::Verbatim(sql) => {
                self.fetch(link, Request { sql: sql.to_string(), schema, layout: Layout::Verbatim }, 0, Ok).await?
            }
            Job::Query { select, layout, keys, own_keys } => {
                let request = link.connection().request(*select, schema, layout);
                match own_keys.map(|own| own.filter(scan.schema.as_arrow())).transpose()? {
                    Some(own) => self.fetch(link, request, keys, |batch| Ok(own(batch)?)).await?,
                    None => self.fetch(link, request, keys, Ok).await?,
                }
            }
            Job::Staged { mut select, filter, keys, batch_keys } => {
                let (column, constant) = filter.target.sides();
                let like = Select {
                    columns: vec![column],
                    filters: vec![Expr::Any(Vec::new())],
                    ..Select::from(select.from.clone())
                };
                let staged = match &link.dialect().staging {
                    Staging::Table(sql) => link.stage(sql, like, &filter.values, constant).await,
                    _ => Err(farjoin_connector::Error::refused("it has no temporary tables")),
                };
                match staged {
                    Ok(set) => select.filters.push(filter.target.among(Some(set), filter.with_null)),
                    Err(refusal @ farjoin_connector::Error::Refused { .. }) => {
                        scan.report.lock().strategy.push(format!("sent in batches instead: {refusal}"));
                        return Ok(filter.batches(&scan, &select, batch_keys, keys, false));
                    }
                    Err(error) => return Err(scan.reader.failure(error)),
                }
                let request = link.connection().request(*select, schema, Layout::Rows);
                self.fetch(link, request, keys + filter.values.len(), Ok).await?;
            }
            Job::Paged { mut paging, keys } => {
                let key = &paging.schema.fields()[schema.fields().len()..];
                let with_key: SchemaRef = Arc::new(Schema::new([&schema.fields()[..], key].concat()));
                let request = link.connection().request(paging.page(), with_key, Layout::Rows);
                self.fetch(link, request, keys, |batch| Ok(paging.take(&batch)?)).await?;
                if paging.turn() {
                    return Ok(vec![Job::Paged { paging, keys }]);
                }
            }
        }
        Ok(Vec::new())
    }

    async fn fetch(
        &mut self,
        link: &mut Link,
        request: Request,
        keys: usize,
        mut keep: impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let delivery = Arc::clone(&self.delivery);
        let (scan, sql) = (&delivery.exec.scan, crate::error::abridge(&request.sql));
        scan.report.lock().sent(&sql);
        let mut batches = link.fetch(request, keys);
        while let Some(batch) = batches.next().await {
            let batch = batch.map_err(|cause| {
                let sql = matches!(cause, farjoin_connector::Error::Refused { .. }).then(|| sql.as_str().into());
                Error::Source { name: Arc::clone(&scan.reader.source.name), cause: Arc::new(cause), sql }
            })?;
            scan.report.lock().rows += batch.num_rows();
            delivery.exec.run.count_remote_rows(batch.num_rows())?;
            for batch in sliced(relabel(&keep(batch)?, scan.schema.inner())?, BATCH_ROWS) {
                self.pass_on(batch, &scan.reader).await?;
            }
        }
        Ok(())
    }

    /// Waits for room. Says whether the rows still have a reader.
    async fn queue(&self, batch: &RecordBatch) -> bool {
        let wanted = u32::try_from(used_bytes(batch) >> 20).unwrap_or(u32::MAX).clamp(1, QUEUED_BATCHES);
        let places = Arc::clone(&self.delivery.places).acquire_many_owned(wanted).await;
        places.is_ok_and(|places| self.sender.send(Message::Rows(batch.clone(), places)).is_ok())
    }

    async fn pass_on(&mut self, batch: RecordBatch, reader: &Reader) -> Result<()> {
        if self.aside.is_none() {
            tokio::select! {
                biased;
                true = self.queue(&batch) => return Ok(()),
                // Cancelling would end the transaction, so a statement that nobody reads waits here too.
                () = reader.contended() => {}
            }
        }
        if !self.sender.is_closed() {
            self.aside.get_or_insert_with(|| SpoolWriter::new(batch.schema(), &self.delivery.context)).push(batch)?;
        }
        Ok(())
    }
}
