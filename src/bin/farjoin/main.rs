//! The command line.

mod allocator;
mod demo;
mod output;
mod progress;
mod runner;
#[cfg(feature = "server")]
mod serve;
mod shell;
mod table;
mod terminal;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use farjoin::Database;
use output::{Format, Output};
use runner::{Runner, read_script};
use terminal::Excerpt;

/// Room for the deepest statement that the library accepts. Pages that go unused cost nothing.
const STACK_BYTES: usize = 64 << 20;
/// How long an exit waits for sources to hear that their statements are cancelled.
const SETTLE_PATIENCE: Duration = Duration::from_secs(2);

/// Joins a short list here to a huge table over there.
///
/// With no -c or -f it is a shell on a terminal, and otherwise runs the script on standard input.
/// Exit status: 0 done, 1 a statement failed, 2 wrong usage, 3 a source was unreachable or the link
/// broke, 130 interrupted.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    /// The folder that keeps tables, views and sources [default: all in memory]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    db: Option<PathBuf>,
    /// Statements to run; may be repeated, and mixed with -f
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,
    /// A script to run, or - for standard input
    #[arg(short, long)]
    file: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Leave out the row of column names
    #[arg(long)]
    no_header: bool,
    /// What NULL is printed as [default: NULL in a table or Markdown, else nothing]
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,
    /// Gives $NAME a value, as text
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Runs the headline join three ways, with times and rows moved
    Demo(demo::Demo),
    /// Serves a database to psql, drivers and BI tools, as the user admin with the password in FARJOIN_PASSWORD
    #[cfg(feature = "server")]
    Serve(serve::Serve),
    /// Prints the script that completes farjoin's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Statement(farjoin::Error, Option<Box<Excerpt>>),
    #[error("cannot read {0:?}: {1}")]
    Script(PathBuf, std::io::Error),
    #[error("cannot write the result: {0}")]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    Other(String),
    #[cfg(feature = "server")]
    #[error("{0}")]
    Usage(String),
    #[error("interrupted")]
    Interrupted,
}

impl From<farjoin::Error> for Failure {
    fn from(error: farjoin::Error) -> Self {
        Self::Statement(error, None)
    }
}

impl Failure {
    fn status(&self) -> u8 {
        match self {
            Self::Statement(error, _) if error.is_transient() => 3,
            // The reader has all that it wanted.
            Self::Output(error) if error.kind() == std::io::ErrorKind::BrokenPipe => 0,
            Self::Script(..) => 2,
            #[cfg(feature = "server")]
            Self::Usage(_) => 2,
            Self::Interrupted => 130,
            _ => 1,
        }
    }

    fn report(&self) {
        if self.status() != 0 {
            terminal::error(
                &self.to_string(),
                if let Self::Statement(_, excerpt) = self { excerpt.as_deref() } else { None },
            );
        }
    }
}

async fn run(database: &Database, arguments: Arguments, matches: &ArgMatches) -> Result<(), Failure> {
    match arguments.action {
        Some(Action::Demo(demo)) => return demo.run(database).await,
        #[cfg(feature = "server")]
        Some(Action::Serve(serve)) => return serve.run(database).await,
        Some(Action::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "farjoin", &mut script);
            return Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?);
        }
        None => {}
    }
    let Arguments { format, no_header, null, .. } = arguments;
    let output = Output { format, header: !no_header, null, preview: None, pages: false };
    let runner = Runner::new(database, output, arguments.variables);
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let mut scripts: Vec<_> = places("command").zip(arguments.command).map(|(place, sql)| (place, sql, None)).collect();
    for (place, path) in places("file").zip(&arguments.file) {
        scripts.push((place, read_script(path)?, Some(path.as_path())));
    }
    scripts.sort();
    if scripts.is_empty() && std::io::stdin().is_terminal() {
        return shell::run(database, runner).await;
    } else if scripts.is_empty() {
        scripts.push((0, read_script("-".as_ref())?, Some("stdin".as_ref())));
    }
    // A signal that comes between two statements is heard too.
    let all = async {
        for (_, script, path) in scripts {
            runner.script(&script, path).await?;
        }
        match runner.session.transaction_state() {
            farjoin::TransactionState::None => Ok(()),
            _ => Err(Failure::Other("the script ended without COMMIT, so its transaction was rolled back".to_owned())),
        }
    };
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(Failure::Interrupted),
        outcome = all => outcome,
    }
}

fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let work = || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
        let folder = match &arguments.action {
            #[cfg(feature = "server")]
            Some(Action::Serve(serve)) => &serve.db,
            _ => &arguments.db,
        };
        let (database, in_memory) =
            (folder.as_ref().map_or_else(Database::in_memory, Database::open)?, folder.is_none());
        let outcome = runtime.block_on(async {
            let outcome = run(&database, arguments, &matches).await;
            let _ = tokio::time::timeout(SETTLE_PATIENCE, database.close()).await;
            outcome
        });
        // Threads that have called a driver must end before its exit handlers run: OpenSSL's would race with them.
        runtime.shutdown_timeout(SETTLE_PATIENCE);
        // Freeing the tables would only hold up the exit.
        if in_memory {
            std::mem::forget(database);
        }
        outcome
    };
    work().map_or_else(
        |failure: Failure| {
            failure.report();
            failure.status().into()
        },
        |()| ExitCode::SUCCESS,
    )
}
