//! The interactive shell.

mod commands;
mod complete;
mod highlight;
mod history;
mod names;

use std::borrow::Cow;
use std::io::stdout;
use std::ops::ControlFlow;

use farjoin::{Database, Script, TransactionState};
use reedline::{
    ColumnarMenu, Emacs, KeyCode, KeyModifiers, MenuBuilder, PromptEditMode, PromptHistorySearch,
    PromptHistorySearchStatus, Reedline, ReedlineEvent, ReedlineMenu, Signal, ValidationResult,
};

use crate::Failure;
use crate::runner::Runner;
use crate::terminal::{self, note};
use names::Names;

const MENU: &str = "completions";
const PREVIEW_ROWS: usize = 40;

struct EndsInSemicolon;

impl reedline::Validator for EndsInSemicolon {
    fn validate(&self, text: &str) -> ValidationResult {
        if commands::is_command(text) || Script::is_complete(text) {
            ValidationResult::Complete
        } else {
            ValidationResult::Incomplete
        }
    }
}

struct Prompt(TransactionState);

impl reedline::Prompt for Prompt {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        match self.0 {
            TransactionState::None => "farjoin".into(),
            TransactionState::Open => "farjoin*".into(),
            TransactionState::Failed => "farjoin!".into(),
        }
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "> ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        format!("{:>1$}> ", "…", self.render_prompt_left().len()).into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        let found = if matches!(search.status, PromptHistorySearchStatus::Failing) { "no match for" } else { "search" };
        format!(" ({found}: {})> ", search.term).into()
    }
}

fn editor(names: &Names) -> Reedline {
    let mut keys = reedline::default_emacs_keybindings();
    let open_or_next = ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.to_owned()), ReedlineEvent::MenuNext]);
    keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, open_or_next);
    keys.add_binding(KeyModifiers::SHIFT, KeyCode::BackTab, ReedlineEvent::MenuPrevious);
    let menu = ColumnarMenu::default().with_name(MENU).with_marker("> ");
    Reedline::create()
        .with_ansi_colors(terminal::has_colour(&stdout()))
        .use_bracketed_paste(true)
        .with_validator(Box::new(EndsInSemicolon))
        .with_highlighter(Box::new(highlight::Highlighter))
        .with_history(Box::new(history::History::open()))
        .with_completer(Box::new(complete::Completer(names.clone())))
        .with_quick_completions(true)
        .with_partial_completions(true)
        .with_menu(ReedlineMenu::EngineCompleter(Box::new(menu)))
        .with_edit_mode(Box::new(Emacs::new(keys)))
}

pub async fn run(database: &Database, mut runner: Runner) -> Result<(), Failure> {
    note(concat!(
        "farjoin ",
        env!("CARGO_PKG_VERSION"),
        ". End a statement with a semicolon. \\? is help, and Ctrl-D leaves."
    ));
    (runner.summary, runner.output.preview) =
        (Some(true), terminal::size().map(|(height, _)| height.saturating_sub(10).clamp(6, PREVIEW_ROWS)));
    database.follow();
    let names = Names::new(database.session());
    let mut editor = editor(&names);
    loop {
        let text = match editor.read_line(&Prompt(runner.session.transaction_state()))? {
            Signal::CtrlD => break,
            Signal::Success(text) => text,
            _ => continue,
        };
        let _ = editor.sync_history();
        names.give_way(&text);
        let outcome = match commands::is_command(&text) {
            true => commands::run(&mut runner, &text).await,
            false => runner.script(&text, None).await.map(ControlFlow::Continue),
        };
        match outcome {
            Ok(ControlFlow::Break(())) => break,
            Ok(ControlFlow::Continue(())) => {}
            Err(Failure::Interrupted) => note("cancelled"),
            Err(failure) => failure.report(),
        }
    }
    if runner.session.transaction_state() != TransactionState::None {
        note("The open transaction was rolled back.");
    }
    names.give_way("");
    Ok(())
}
