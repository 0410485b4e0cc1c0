//! `farjoin demo`: the headline join, unreduced, reduced and hinted.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use comfy_table::{CellAlignment, Table, presets};
use farjoin::connector::{Connection, Secret};
use farjoin::{Database, Purpose, Session, ValueText};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

use crate::Failure;
use crate::runner::interruptible;
use crate::terminal::note;

const IDS: u64 = 100_000;
const KEYS: u64 = 1000;
const ROWS_PER_INSERT: u32 = 200_000;
const SHOWN_SQL_BYTES: usize = 150;

#[derive(clap::Args)]
pub struct Demo {
    /// A PostgreSQL address. The demo makes a scratch table there, and removes it [default: a temporary SQLite file]
    #[arg(long, value_name = "ADDRESS")]
    source: Option<String>,
    /// The size of the large table
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u64).range(1..=2_000_000_000))]
    rows: u64,
}

struct Way {
    name: &'static str,
    reduction: &'static str,
    hint: &'static str,
}

const WAYS: [Way; 3] = [
    Way { name: "unreduced", reduction: "off", hint: "" },
    Way { name: "reduced", reduction: "auto", hint: "" },
    Way { name: "hinted", reduction: "auto", hint: "/*+ LARGE(b) */ " },
];

fn at_source(error: farjoin::connector::Error) -> Failure {
    farjoin::Error::Source { name: "demo".into(), cause: Arc::new(error), sql: None }.into()
}

impl Demo {
    pub async fn run(self, database: &Database) -> Result<(), Failure> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("demo.db").display().to_string();
        let connector = match &self.source {
            Some(address) => farjoin::connector_for(&Secret::new(address)).map_err(at_source)?,
            None => Arc::new(farjoin_sqlite::Sqlite::create(&path)),
        };
        let table = format!("farjoin_demo_{}", std::process::id());
        let mut writer = connector.connect().await.map_err(at_source)?;
        let create = format!("CREATE TABLE {table} (id integer, day date, var2 integer, var3 integer, var4 integer)");
        writer.rows(&[create]).await.map_err(at_source)?;
        let (session, name, reader) = (database.session(), table.clone(), Arc::clone(&connector));
        let outcome = interruptible(async move {
            self.fill(writer.as_mut(), &name).await?;
            session.attach("src", reader).await?;
            compare(&session, &name).await
        });
        let outcome = outcome.await;
        database.settle().await;
        let removed = async { connector.connect().await?.rows(&[format!("DROP TABLE {table}")]).await }.await;
        outcome.and(
            removed.map(drop).map_err(|error| Failure::Other(format!("table {table} is left at the source: {error}"))),
        )
    }

    async fn fill(&self, writer: &mut dyn Connection, table: &str) -> Result<(), Failure> {
        note(&format!("Making a table of {} rows in {}.", HumanCount(self.rows), writer.dialect().name));
        let style =
            ProgressStyle::with_template("{bar:40} {human_pos} rows, {eta} left").expect("the template is valid");
        let progress = ProgressBar::new(self.rows).with_style(style);
        for first in (1..=self.rows).step_by(ROWS_PER_INSERT as usize) {
            let last = self.rows.min(first + u64::from(ROWS_PER_INSERT) - 1);
            let (numbers, day) = match writer.dialect().name {
                "PostgreSQL" => (
                    format!("SELECT generate_series({first}::bigint, {last})"),
                    "DATE '2024-01-01' + CAST(n % 365 AS integer)",
                ),
                "SQLite" => (
                    format!("SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last}"),
                    "date(2460311 + n % 365)",
                ),
                "MariaDB" => {
                    (format!("SELECT seq FROM seq_{first}_to_{last}"), "DATE '2024-01-01' + INTERVAL n % 365 DAY")
                }
                other => {
                    return Err(Failure::Other(format!("the demo fills PostgreSQL, MariaDB and SQLite, not {other}")));
                }
            };
            let rows = format!("SELECT n * 7919 % {IDS} + 1, {day}, n % 7, n % 11, n FROM numbers");
            writer
                .rows(&[format!("INSERT INTO {table} WITH RECURSIVE numbers(n) AS ({numbers}) {rows}")])
                .await
                .map_err(at_source)?;
            progress.set_position(last);
        }
        progress.finish_and_clear();
        if writer.dialect().name == "PostgreSQL" {
            writer.rows(&[format!("VACUUM ANALYZE {table}")]).await.map_err(at_source)?;
        }
        Ok(())
    }
}

async fn compare(session: &Session, table: &str) -> Result<(), Failure> {
    session
        .execute(&format!(
            "CREATE TABLE customers AS SELECT n * 97 % {IDS} + 1 AS id FROM generate_series(1, {KEYS}) s(n)"
        ))
        .await?;
    let mut summary = Table::new();
    summary.load_preset(presets::NOTHING).set_header([
        "",
        "time",
        "speed",
        "keys sent",
        "rows moved",
        "bytes moved",
        "probes",
    ]);
    let (mut answers, mut slowest) = (Vec::new(), None);
    for Way { name, reduction, hint } in WAYS {
        let join = format!(
            "SELECT {hint}a.id, b.day, b.var2, b.var3, b.var4 FROM customers a LEFT JOIN src.{table} b ON a.id = b.id"
        );
        note(&format!("\n{name}: {join}"));
        session.execute(&format!("SET join_reduction = '{reduction}'")).await?;
        let (earlier, spinner, started) =
            (session.remote_statements().len(), ProgressBar::new_spinner(), Instant::now());
        spinner.enable_steady_tick(Duration::from_millis(100));
        session.execute(&format!("CREATE OR REPLACE TABLE result AS {join}")).await?;
        let elapsed = started.elapsed();
        spinner.finish_and_clear();
        let sent = session.remote_statements().split_off(earlier);
        let (scans, probes) = (
            || sent.iter().filter(|s| s.purpose == Purpose::Scan),
            sent.iter().filter(|s| s.purpose == Purpose::Probe).count(),
        );
        if let Some(sql) = scans().map(|scan| &scan.sql).next() {
            note(&format!(
                "  sent: {}{}",
                &sql[..sql.floor_char_boundary(SHOWN_SQL_BYTES)],
                if sql.len() > SHOWN_SQL_BYTES { " …" } else { "" }
            ));
        }
        let total = |part: fn(&farjoin::RemoteStatement) -> usize| scans().map(part).sum::<usize>() as u64;
        summary.add_row([
            name.to_owned(),
            format!("{:.2} s", elapsed.as_secs_f64()),
            format!("{:.1}×", slowest.get_or_insert(elapsed).div_duration_f64(elapsed)),
            HumanCount(total(|scan| scan.keys)).to_string(),
            HumanCount(total(|scan| scan.rows)).to_string(),
            HumanBytes(total(|scan| scan.bytes)).to_string(),
            probes.to_string(),
        ]);
        answers.push(answer(session).await?);
    }
    summary.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    writeln!(std::io::stdout(), "\n{}\n", summary.trim_fmt())?;
    match &answers[..] {
        [first, others @ ..] if others.iter().all(|other| other == first) => {
            Ok(writeln!(std::io::stdout(), "The three answers agree: {} rows.", first[0])?)
        }
        _ => Err(Failure::Other(format!("the answers differ: {answers:?}"))),
    }
}

/// The result's row count, and sums that tie each of its columns to the others.
async fn answer(session: &Session) -> farjoin::Result<Vec<String>> {
    let sql = "SELECT count(*), count(var4), sum(id), sum(id * 1.0 * var4), sum((day - DATE '2024-01-01') * 1.0 * var4), sum((var2 * 11 + var3) * 1.0 * var4) FROM result";
    let batches = session.query(sql).collect().await?;
    batches
        .iter()
        .flat_map(|batch| batch.columns())
        .map(|column| Ok(ValueText::new(column)?.get(0)?.unwrap_or_default()))
        .collect()
}
