//! The command line.

mod demo;
mod output;
mod shell;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use farjoin::{Database, RemoteStatement, Script, Session};
use output::{Format, Output};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Statement(#[from] farjoin::Error),
    #[error("cannot read {0:?}: {1}")]
    Script(PathBuf, std::io::Error),
    #[error("cannot write the result: {0}")]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    Other(String),
    #[error("interrupted")]
    Interrupted,
}

impl Failure {
    fn status(&self) -> u8 {
        match self {
            Self::Statement(error) if error.is_transient() => 3,
            // The reader has all that it wanted.
            Self::Output(error) if error.kind() == std::io::ErrorKind::BrokenPipe => 0,
            Self::Script(..) => 2,
            Self::Interrupted => 130,
            _ => 1,
        }
    }

    fn report(&self) {
        if self.status() != 0 {
            note(&format!("error: {self}"));
        }
    }
}

/// Writes to standard error. Messages quote data, so control characters are shown and not obeyed.
fn note(message: &str) {
    let lines: Vec<_> = message.lines().map(output::visible).collect();
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}

fn trace(statement: &RemoteStatement) {
    let RemoteStatement { source, purpose, sql, keys, rows, elapsed, .. } = statement;
    note(&format!("[{source}] {purpose}: {keys} keys, {rows} rows, {elapsed:.1?}: {}", sql.replace('\n', " ")));
}

/// Runs statements and prints their rows.
struct Runner {
    session: Session,
    output: Output,
    variables: Vec<(String, String)>,
}

impl Runner {
    async fn script(&self, text: &str) -> Result<(), Failure> {
        for statement in Script::new(text) {
            let query = self
                .variables
                .iter()
                .fold(self.session.query(statement), |query, (name, value)| query.bind_named(name, value.as_str()));
            self.output.print(query.stream().await?).await?;
        }
        Ok(())
    }
}

/// Runs work until it ends or Ctrl-C is pressed. It runs as a task, so that this thread is free to hear that.
async fn interruptible<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    let mut task = tokio::spawn(work);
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

fn read_script(path: &PathBuf) -> Result<String, Failure> {
    let text =
        if path.as_os_str() == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    text.map_err(|error| Failure::Script(path.clone(), error))
}

async fn run(database: &Database) -> Result<(), Failure> {
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Some(Action::Demo(demo)) = arguments.action {
        return demo.run(database).await;
    }
    let session = database.session();
    session.on_trace(trace);
    let output = Output { format: arguments.format, header: !arguments.no_header, null: arguments.null };
    let runner = Runner { session, output, variables: arguments.variables };
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let mut scripts: Vec<_> = places("command").zip(arguments.command).collect();
    for (place, path) in places("file").zip(&arguments.file) {
        scripts.push((place, read_script(path)?));
    }
    scripts.sort();
    if scripts.is_empty() && std::io::stdin().is_terminal() {
        return shell::run(runner).await;
    } else if scripts.is_empty() {
        scripts.push((0, read_script(&"-".into())?));
    }
    interruptible(async move {
        for (_, script) in scripts {
            runner.script(&script).await?;
        }
        Ok(())
    })
    .await
}

fn main() -> ExitCode {
    let work = || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
        let database = Database::in_memory()?;
        let outcome = runtime.block_on(async {
            let outcome = run(&database).await;
            let _ = tokio::time::timeout(SETTLE_PATIENCE, database.settle()).await;
            outcome
        });
        // Threads that have called a driver must end before its exit handlers run: OpenSSL's would race with them.
        runtime.shutdown_timeout(SETTLE_PATIENCE);
        // Freeing the tables would only hold up the exit.
        std::mem::forget(database);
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
