//! Runs statements, prints their rows, and says how they went.

use std::io::{IsTerminal, stderr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use farjoin::connector::Secret;
use farjoin::{Database, Progress, RemoteStatement, Script, Session};
use indicatif::HumanCount;

use crate::output::{Output, Printed};
use crate::progress::{Spinner, count};
use crate::terminal::{self, Excerpt, faint_note, note};
use crate::{Failure, SETTLE_PATIENCE};

#[derive(Clone)]
pub struct Runner {
    pub session: Arc<Session>,
    pub output: Output,
    pub variables: Vec<(String, String)>,
    /// Whether each statement ends in a line that says what it did, and whether that has its time.
    pub summary: Option<bool>,
    spinner: Spinner,
}

/// Runs work until it ends or Ctrl-C is pressed. It runs as a task, so that this thread is free to hear that.
pub async fn interruptible<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    struct Aborting(tokio::task::AbortHandle);
    impl Drop for Aborting {
        fn drop(&mut self) {
            self.0.abort();
        }
    }
    let mut task = tokio::spawn(work);
    let _aborting = Aborting(task.abort_handle());
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => {
            task.abort();
            let _ = tokio::time::timeout(SETTLE_PATIENCE, task).await;
            Err(Failure::Interrupted)
        }
        outcome = &mut task => outcome.map_err(|error| Failure::Other(error.to_string()))?,
    }
}

pub fn read_script(path: &Path) -> Result<String, Failure> {
    let text =
        if path.as_os_str() == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    text.map_err(|error| Failure::Script(path.to_owned(), error))
}

fn trace(statement: &RemoteStatement) {
    let RemoteStatement { source, purpose, sql, keys, rows, elapsed, .. } = statement;
    note(&format!("[{source}] {purpose}: {keys} keys, {rows} rows, {elapsed:.1?}: {}", sql.replace('\n', " ")));
}

/// `1,000 keys sent · 52 rows fetched of about 100,000,000`.
fn traffic(progress: &Progress) -> Option<String> {
    let of = progress
        .source_rows
        .filter(|all| *all >= progress.rows_fetched)
        .map(|all| format!(" of about {}", HumanCount(all as u64)));
    let (keys, rows) = (count(progress.keys_sent, "key"), count(progress.rows_fetched, "row"));
    (progress.scans > 0).then(|| format!("{keys} sent · {rows} fetched{}", of.unwrap_or_default()))
}

fn time(elapsed: Duration) -> String {
    match elapsed.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}

impl Runner {
    pub fn new(database: &Database, output: Output, variables: Vec<(String, String)>) -> Self {
        let (session, spinner) = (database.session(), Spinner::default());
        let (for_trace, for_password) = (spinner.clone(), spinner.clone());
        session.on_trace(move |statement| for_trace.aside(|| trace(statement)));
        // Only a statement that someone is waiting for may ask, and completion never does.
        database.on_password(move |source| {
            let ask = || rpassword::prompt_password(format!("Password for {}: ", terminal::visible(source))).ok();
            (stderr().is_terminal() && for_password.is_watching()).then(|| for_password.aside(ask))?.map(Secret::new)
        });
        Self { session: Arc::new(session), output, variables, summary: None, spinner }
    }

    /// Runs a script up to its first error. `path` names its file.
    pub async fn script(&self, text: &str, path: Option<&Path>) -> Result<(), Failure> {
        for sql in Script::new(text) {
            match self.statement(sql).await {
                Err(Failure::Statement(error, _)) => {
                    let start = sql.as_ptr().addr() - text.as_ptr().addr();
                    let origin = path.map(|path| (path.display().to_string(), text[..start].matches('\n').count() + 1));
                    let excerpt =
                        error.place(sql).map(|place| Box::new(Excerpt { sql: sql.to_owned(), place, origin }));
                    return Err(Failure::Statement(error, excerpt));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn statement(&self, sql: &str) -> Result<(), Failure> {
        let (runner, sql, started) = (self.clone(), sql.to_owned(), Instant::now());
        let watch = self.spinner.watch(&self.session);
        let outcome = interruptible(async move {
            let mut query = runner.session.query(sql);
            for (name, value) in &runner.variables {
                query = query.bind_named(name, value.as_str());
            }
            let rows = query.stream().await?;
            let done = rows.schema().fields().is_empty().then(|| (rows.command(), rows.rows_changed()));
            Ok((runner.output.print(rows, &runner.spinner).await?, done))
        });
        let (outcome, elapsed) = (outcome.await, started.elapsed());
        drop(watch);
        let (printed, done) = outcome?;
        printed.page.as_deref().map(terminal::page).transpose()?;
        self.report(&printed, done, elapsed);
        Ok(())
    }

    fn report(&self, printed: &Printed, done: Option<(&str, Option<usize>)>, elapsed: Duration) {
        let progress = self.session.progress();
        progress.notes.iter().for_each(|text| note(&format!("note: {text}")));
        let traffic = traffic(&progress);
        if self.summary.is_none() && (traffic.is_none() || !stderr().is_terminal()) {
            return;
        }
        let what = match done {
            Some((command, rows)) => {
                rows.map_or(command.to_owned(), |rows| format!("{command} · {}", count(rows, "row")))
            }
            None if printed.shown < printed.rows => format!("{} ({} shown)", count(printed.rows, "row"), printed.shown),
            None => count(printed.rows, "row"),
        };
        let parts = [Some(what), traffic, (self.summary != Some(false)).then(|| time(elapsed))];
        faint_note(&parts.into_iter().flatten().collect::<Vec<_>>().join(" · "));
        if self.summary.is_some() && !self.output.pages && (printed.is_cut || printed.shown < printed.rows) {
            faint_note("\\pager shows whole results, and \\x a line for each value");
        }
    }
}
