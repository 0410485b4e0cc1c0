//! The prompt on a terminal. Its history stays in memory, since a statement may hold a password.

use std::sync::Arc;
use std::time::Instant;

use farjoin::Script;
use reedline::{DefaultPrompt, DefaultPromptSegment, Reedline, Signal, ValidationResult, Validator};

use crate::{Failure, Runner, interruptible, note};

const WAYS_OUT: [&str; 5] = ["\\q", ".quit", ".exit", "quit", "exit"];

struct EndsInSemicolon;

impl Validator for EndsInSemicolon {
    fn validate(&self, text: &str) -> ValidationResult {
        if Script::is_complete(text) || WAYS_OUT.contains(&text.trim()) {
            ValidationResult::Complete
        } else {
            ValidationResult::Incomplete
        }
    }
}

pub async fn run(runner: Runner) -> Result<(), Failure> {
    note(concat!("farjoin ", env!("CARGO_PKG_VERSION"), ". End a statement with a semicolon; Ctrl-D leaves."));
    let (runner, mut editor) =
        (Arc::new(runner), Reedline::create().with_validator(Box::new(EndsInSemicolon)).use_bracketed_paste(true));
    let prompt = DefaultPrompt::new(DefaultPromptSegment::Basic("farjoin".to_owned()), DefaultPromptSegment::Empty);
    loop {
        match editor.read_line(&prompt)? {
            Signal::CtrlD => return Ok(()),
            Signal::Success(text) if WAYS_OUT.contains(&text.trim().trim_end_matches(';')) => return Ok(()),
            Signal::Success(text) if Script::new(&text).next().is_some() => {
                let (runner, started) = (Arc::clone(&runner), Instant::now());
                match interruptible(async move { runner.script(&text).await }).await {
                    Ok(()) => note(&format!("({:.1?})", started.elapsed())),
                    Err(failure) => failure.report(),
                }
            }
            _ => {}
        }
    }
}
