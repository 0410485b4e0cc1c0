//! The names of sources, tables and columns, looked up in the background for completion.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use farjoin::Session;
use farjoin::arrow::array::AsArray;
use parking_lot::{Condvar, Mutex};
use reedline::CompletionStatus;
use tokio::task::JoinHandle;

/// How long a key press waits for names. Those that come later appear when they do.
const PATIENCE: Duration = Duration::from_millis(80);

enum Lookup {
    Running(JoinHandle<()>),
    Done(Vec<String>),
}

#[derive(Default)]
struct State {
    /// By their statements.
    lookups: HashMap<String, Lookup>,
    /// Whether the last completion went without some names.
    is_awaited: bool,
}

impl State {
    fn is_running(&self) -> bool {
        self.lookups.values().any(|lookup| matches!(lookup, Lookup::Running(_)))
    }
}

#[derive(Clone)]
pub(super) struct Names {
    session: Arc<Session>,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Names {
    pub fn new(session: Session) -> Self {
        Self { session: Arc::new(session), state: Arc::default() }
    }

    async fn look_up(self, sql: String, column: usize) {
        let batches = self.session.query(&sql).collect().await.unwrap_or_default();
        let names = batches.iter().filter_map(|batch| batch.columns().get(column)?.as_string_opt::<i32>());
        let names = names.flatten().flatten().map(str::to_owned).collect();
        self.state.0.lock().lookups.insert(sql, Lookup::Done(names));
        self.state.1.notify_all();
    }

    /// What is known so far of a column of each statement's rows, and whether that is all.
    pub fn get(&self, wanted: &[(String, usize)]) -> (Vec<String>, bool) {
        let (mut state, deadline) = (self.state.0.lock(), Instant::now() + PATIENCE);
        for (sql, column) in wanted {
            let start = || Lookup::Running(tokio::spawn(self.clone().look_up(sql.clone(), *column)));
            state.lookups.entry(sql.clone()).or_insert_with(start);
        }
        let lacks =
            |state: &mut State| wanted.iter().any(|(sql, _)| !matches!(state.lookups.get(sql), Some(Lookup::Done(_))));
        self.state.1.wait_while_until(&mut state, lacks, deadline);
        state.is_awaited = lacks(&mut state);
        let known = wanted
            .iter()
            .filter_map(|(sql, _)| if let Lookup::Done(names) = state.lookups.get(sql)? { Some(names) } else { None });
        (known.flatten().cloned().collect(), !state.is_awaited)
    }

    pub fn status(&self) -> CompletionStatus {
        let mut state = self.state.0.lock();
        match (state.is_awaited, state.is_running()) {
            (false, _) => CompletionStatus::Idle,
            (true, true) => CompletionStatus::Pending,
            (true, false) => {
                state.is_awaited = false;
                CompletionStatus::Ready
            }
        }
    }

    /// Frees the sources' connections for what the user runs next, and forgets names if that may change them.
    pub fn give_way(&self, next: &str) {
        let only_reads = ["select", "explain", "show", "describe", "\\d"]
            .iter()
            .any(|word| next.trim_start().to_lowercase().starts_with(word));
        let mut state = self.state.0.lock();
        state.is_awaited = false;
        state.lookups.retain(|_, lookup| match lookup {
            Lookup::Running(task) => {
                task.abort();
                false
            }
            Lookup::Done(names) => only_reads && !names.is_empty(),
        });
    }
}
