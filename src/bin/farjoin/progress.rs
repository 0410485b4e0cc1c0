//! The line on a terminal that says how far a long statement has come.

use std::io::{IsTerminal, stderr, stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farjoin::{Progress, Session};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::terminal::visible;

/// A statement that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
enum State {
    #[default]
    Off,
    Waiting,
    Shown(ProgressBar),
}

/// Clones are the same line. Whatever else writes to the terminal goes through [`aside`](Self::aside).
#[derive(Clone, Default)]
pub struct Spinner(Arc<Mutex<State>>);

/// Takes the line away when dropped.
pub struct Watch(Spinner, Option<tokio::task::JoinHandle<()>>);

impl Drop for Watch {
    fn drop(&mut self) {
        self.1.iter().for_each(tokio::task::JoinHandle::abort);
        self.0.stop();
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

fn describe(progress: &Progress, elapsed: Duration) -> String {
    let counts =
        [(progress.rows_fetched, "fetched"), (progress.rows_written, "written"), (progress.rows_inspected, "read")];
    let rate =
        |rows: usize| HumanCount(u64::try_from(rows as u128 * 1000 / elapsed.as_millis().max(1)).unwrap_or_default());
    let rows = counts.into_iter().find(|(rows, _)| *rows > 0);
    let rows = rows.map(|(rows, what)| format!(" · {} {what} · {}/s", count(rows, "row"), rate(rows)));
    format!("{}{} · {:.1} s", visible(&progress.stage), rows.unwrap_or_default(), elapsed.as_secs_f64())
}

impl Spinner {
    pub fn watch(&self, session: &Arc<Session>) -> Watch {
        *self.0.lock() = State::Waiting;
        let (spinner, session, started) = (self.clone(), Arc::clone(session), Instant::now());
        let tick = async move {
            tokio::time::sleep(DELAY).await;
            loop {
                spinner.show(describe(&session.progress(), started.elapsed()));
                tokio::time::sleep(INTERVAL).await;
            }
        };
        Watch(self.clone(), stderr().is_terminal().then(|| tokio::spawn(tick)))
    }

    fn show(&self, message: String) {
        let Some(mut state) = self.0.try_lock() else { return };
        if let State::Waiting = *state {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
            *state = State::Shown(ProgressBar::new_spinner().with_style(style));
        }
        if let State::Shown(bar) = &*state {
            bar.set_message(message);
            bar.tick();
        }
    }

    fn stop(&self) {
        if let Some(State::Shown(bar)) = self.0.try_lock_for(INTERVAL).map(|mut state| std::mem::take(&mut *state)) {
            bar.finish_and_clear();
        }
    }

    /// Ends the line if rows are about to be printed beside it.
    pub fn make_way(&self) {
        if stdout().is_terminal() {
            self.stop();
        }
    }

    /// Hides the line while something else uses the terminal.
    pub fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        match &*self.0.lock() {
            State::Shown(bar) => bar.suspend(work),
            _ => work(),
        }
    }

    pub fn is_watching(&self) -> bool {
        !matches!(*self.0.lock(), State::Off)
    }
}
