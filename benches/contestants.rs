//! Times one case in every way, and checks that all give one answer.
//!
//! Contestants take turns, so that a machine whose speed drifts treats them alike.

use std::process::{Command, Stdio};
use std::time::Instant;

use datafusion::common::runtime::SpawnedTask;
use farjoin::server::Server;
use farjoin::{Database, Purpose, Session, ValueText};
use itertools::Itertools;

use crate::server::Psql;
use crate::support::process::output;
use crate::support::tpch::agree;
use crate::{Options, Result};

/// A forced strategy is given up at this many times the unreduced time, and a second more.
const PATIENCE: f64 = 1.5;
/// A contestant that takes this long is run only once.
const SLOW_SECONDS: f64 = 12.0;

pub struct Case {
    pub name: String,
    pub address: String,
    pub peer: Option<Peer>,
    /// Makes the local tables. It is not timed.
    pub local: String,
    /// What is timed, into a table `result`. `{hint}` marks the place for a hint.
    pub query: String,
    /// Sums up `result`. Its first value is the number of rows that the floor must return.
    pub check: String,
    pub ways: Vec<Way>,
    /// Ways to write the job by hand. The fastest counts.
    pub floors: Vec<Floor>,
    /// Whether the command-line programs are also timed from start to exit, and the server is.
    pub as_process: bool,
}

pub struct Peer {
    pub extension: &'static str,
    pub attach: String,
    /// Its own spelling of the query, if it needs one.
    pub query: Option<String>,
}

pub enum Floor {
    /// Queries that are copied side by side.
    Psql(Psql, Vec<String>),
    MariaDb(u16, String),
}

pub struct Way {
    name: &'static str,
    setting: &'static str,
    hint: &'static str,
}

impl Way {
    pub const REDUCED: Self = Self { name: "farjoin", setting: "", hint: "" };
    pub const HINTED: Self = Self { name: "farjoin, hinted", setting: "", hint: "/*+ LARGE(b) */" };
    pub const UNREDUCED: Self = Self { name: "farjoin, unreduced", setting: "SET join_reduction = 'off'", hint: "" };
    pub const REFERENCE: Self = Self { name: "farjoin, no pushdown", setting: "SET pushdown = off", hint: "" };
    pub const STAGED: Self = Self { name: "farjoin, staged", setting: "SET join_reduction = 'staged'", hint: "" };
    pub const BATCHES: Self = Self { name: "farjoin, batches", setting: "SET join_reduction = 'batches'", hint: "" };
}

pub const FARJOIN: &str = Way::REDUCED.name;
pub const FLOOR: &str = "hand-written SQL";
pub const PEER: &str = "DuckDB";

pub struct Timing {
    pub contestant: String,
    /// The median. There is none if it was given up.
    pub seconds: Option<f64>,
    pub rows_fetched: Option<usize>,
}

pub struct Outcome {
    pub case: String,
    /// The contestant that the others are measured against.
    pub baseline: &'static str,
    pub timings: Vec<Timing>,
}

impl Outcome {
    pub fn seconds(&self, contestant: &str) -> Option<f64> {
        self.timings.iter().find(|timing| timing.contestant == contestant)?.seconds
    }
}

/// One timed run.
pub struct Lap {
    pub seconds: f64,
    pub answer: Vec<Vec<String>>,
    pub rows_fetched: Option<usize>,
}

pub type Contestant<'a> = (String, Box<dyn Fn(Option<f64>) -> Result<Option<Lap>> + 'a>);

fn timed_statement(query: &str, hint: &str) -> String {
    format!("CREATE OR REPLACE TABLE result AS {};", query.replace("{hint}", hint))
}

fn cells(text: &str) -> Vec<Vec<String>> {
    text.lines().map(|line| line.split('\t').map(|cell| cell.trim_matches('"').to_owned()).collect()).collect()
}

async fn in_library(session: &Session, case: &Case, way: &Way, limit: Option<f64>) -> Result<Option<Lap>> {
    let limit = limit.filter(|_| !way.setting.is_empty()).unwrap_or(0.0);
    session.execute(&format!("DROP TABLE IF EXISTS result; RESET join_reduction; RESET pushdown; SET statement_timeout = '{limit:.0}s'; {}", way.setting)).await?;
    let fetched = std::sync::Arc::new(parking_lot::Mutex::new(0));
    let counter = std::sync::Arc::clone(&fetched);
    session.on_trace(move |statement| {
        *counter.lock() += if statement.purpose == Purpose::Scan { statement.rows } else { 0 }
    });
    let started = Instant::now();
    match session.execute(&timed_statement(&case.query, way.hint)).await {
        Err(farjoin::Error::Timeout(_)) => return Ok(None),
        outcome => outcome?,
    }
    let (seconds, answer) = (started.elapsed().as_secs_f64(), answer(session, &case.check).await?);
    Ok(Some(Lap { seconds, answer, rows_fetched: Some(*fetched.lock()) }))
}

pub async fn answer(session: &Session, sql: &str) -> Result<Vec<Vec<String>>> {
    let mut answer = Vec::new();
    for batch in session.query(sql).collect().await? {
        let columns: Vec<_> = batch.columns().iter().map(ValueText::new).try_collect()?;
        for row in 0..batch.num_rows() {
            answer.push(columns.iter().map(|column| column.get(row).map(Option::unwrap_or_default)).try_collect()?);
        }
    }
    Ok(answer)
}

/// A client of a server on this database, and the server.
pub async fn served(database: &Database) -> Result<(tokio_postgres::Client, SpawnedTask<()>)> {
    let options = farjoin::server::Options::new(farjoin::connector::Secret::new("bench"));
    let server =
        Server::bind(database.clone(), farjoin::server::Options { listen: "127.0.0.1:0".to_owned(), ..options })
            .await?;
    let address = format!("postgresql://admin:bench@{}", server.address());
    let serving = SpawnedTask::spawn(server.run(std::future::pending()));
    let (client, connection) = tokio_postgres::connect(&address, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok((client, serving))
}

async fn through_server(database: &Database, case: &Case) -> Result<Lap> {
    let (client, _server) = served(database).await?;
    client.batch_execute("DROP TABLE IF EXISTS result").await?;
    let started = Instant::now();
    client.batch_execute(&timed_statement(&case.query, "")).await?;
    Ok(Lap {
        seconds: started.elapsed().as_secs_f64(),
        answer: answer(&database.session(), &case.check).await?,
        rows_fetched: None,
    })
}

/// Times one statement in DuckDB, after a prelude.
pub fn in_duckdb(command: &mut Command, prelude: &str, statement: &str, check: &str) -> Result<Lap> {
    let mut lap = as_process(command, &format!("{prelude}\n.timer on\n{statement}\n.timer off\n{check};"))?;
    let timer = lap.answer.remove(0).concat();
    let seconds = timer.split_whitespace().skip_while(|word| *word != "real").nth(1).ok_or("DuckDB gave no time")?;
    Ok(Lap { seconds: seconds.parse()?, ..lap })
}

fn as_process(command: &mut Command, script: &str) -> Result<Lap> {
    let started = Instant::now();
    let answer = cells(&output(command, script)?);
    Ok(Lap { seconds: started.elapsed().as_secs_f64(), answer, rows_fetched: None })
}

impl Floor {
    fn mariadb(port: u16, sql: &str) -> Result<String> {
        let mut client = Command::new("mariadb");
        Ok(output(client.args(["--no-defaults", "-h127.0.0.1", &format!("-P{port}"), "-uroot", "-NBq"]), sql)?)
    }

    fn rows(&self) -> Result<usize> {
        let count = |query: &String| format!("SELECT count(*) FROM ({query}) q;");
        let counts = match self {
            Self::Psql(psql, queries) => psql.run(&queries.iter().map(count).join("\n"))?,
            Self::MariaDb(port, query) => Self::mariadb(*port, &count(query))?,
        };
        Ok(counts.lines().map(str::parse::<usize>).process_results(|counts| counts.sum())?)
    }

    /// psql's start-up is not timed, nor is filling its connection's caches.
    pub fn seconds(&self) -> Result<f64> {
        let (psql, queries) = match self {
            Self::Psql(psql, queries) => (psql, queries),
            Self::MariaDb(port, query) => {
                let started = Instant::now();
                return Self::mariadb(*port, query).map(|_| started.elapsed().as_secs_f64());
            }
        };
        let millis = |query: &String| {
            let script = format!(
                "SET jit = off;\n\\o /dev/null\nEXPLAIN {query};\n\\timing on\nCOPY ({query}) TO STDOUT (FORMAT binary);"
            );
            psql.run(&script).ok()?.split_whitespace().nth(1)?.parse::<f64>().ok()
        };
        let slowest = std::thread::scope(|scope| {
            let streams = queries.iter().map(|query| scope.spawn(|| millis(query))).collect_vec();
            streams.into_iter().try_fold(0_f64, |slowest, stream| Some(slowest.max(stream.join().ok()??)))
        });
        Ok(slowest.ok_or("psql failed")? / 1000.0)
    }
}

pub fn duckdb(options: &Options) -> Command {
    let mut duckdb = Command::new(&options.duckdb);
    duckdb.args(["-bail", "-list", "-separator", "\t", "-noheader", "-nullvalue", ""]).stderr(Stdio::null());
    duckdb
}

/// The script up to the timed statement, if DuckDB and its extension are there.
pub fn peer_prelude(peer: &Peer, local: &str, options: &Options) -> Option<String> {
    let extension = format!("{}_scanner", peer.extension);
    let load = match &options.duckdb_extensions {
        Some(folder) => format!("LOAD '{}/{extension}.duckdb_extension';", folder.display()),
        None => format!("LOAD {extension};"),
    };
    let install = if options.duckdb_extensions.is_none() { format!("INSTALL {extension};") } else { String::new() };
    let loaded = output(&mut duckdb(options), &format!("{install}{load}"));
    loaded.inspect_err(|why| eprintln!("DuckDB is left out: {}", why.split(';').next().unwrap_or_default())).ok()?;
    Some(format!("{load}\n{}\n{local}\n", peer.attach))
}

pub fn run(case: &Case, options: &Options) -> Result<Outcome> {
    let (runtime, database) = (tokio::runtime::Runtime::new()?, farjoin::Database::in_memory()?);
    let (session, prelude) = (database.session(), format!("ATTACH '{}' AS src; {}", case.address, case.local));
    runtime.block_on(session.execute(&format!("{prelude}; SET trace = on")))?;
    let mut contestants: Vec<Contestant> = Vec::new();
    for way in &case.ways {
        let (runtime, session, database) = (&runtime, &session, &database);
        let lap = move |limit| {
            runtime.block_on(async { (in_library(session, case, way, limit).await, database.settle().await).0 })
        };
        contestants.push((way.name.to_owned(), Box::new(lap)));
    }
    for floor in &case.floors {
        let rows = floor.rows()?;
        let lap = move |_| {
            Ok(Some(Lap { seconds: floor.seconds()?, answer: vec![vec![rows.to_string()]], rows_fetched: Some(rows) }))
        };
        contestants.push((FLOOR.to_owned(), Box::new(lap)));
    }
    if case.as_process {
        let script = format!("{prelude}; {} {}", timed_statement(&case.query, ""), case.check);
        let lap = move |_| {
            as_process(Command::new(env!("CARGO_BIN_EXE_farjoin")).args(["--format", "tsv", "--no-header"]), &script)
                .map(Some)
        };
        contestants.push((format!("{FARJOIN}, whole process"), Box::new(lap)));
        let served = |_| runtime.block_on(through_server(&database, case)).map(Some);
        contestants.push((format!("{FARJOIN}, served"), Box::new(served)));
    }
    if let Some((peer, prelude)) =
        case.peer.as_ref().and_then(|peer| Some((peer, peer_prelude(peer, &case.local, options)?)))
    {
        let statement = timed_statement(peer.query.as_ref().unwrap_or(&case.query), "");
        let whole = format!("{prelude}{statement}\n{};", case.check);
        let in_session = move |_| in_duckdb(&mut duckdb(options), &prelude, &statement, &case.check).map(Some);
        contestants.push((PEER.to_owned(), Box::new(in_session)));
        if case.as_process {
            contestants.push((
                format!("{PEER}, whole process"),
                Box::new(move |_| as_process(&mut duckdb(options), &whole).map(Some)),
            ));
        }
    }
    let timings = race(&contestants, options.runs).map_err(|error| format!("{}: {error}", case.name))?;
    Ok(Outcome { case: case.name.clone(), baseline: FLOOR, timings })
}

pub fn race(contestants: &[Contestant], runs: u8) -> Result<Vec<Timing>> {
    let mut laps: Vec<Option<Vec<Lap>>> = contestants.iter().map(|_| Some(Vec::new())).collect();
    for _ in 0..=runs {
        for (n, (name, run)) in contestants.iter().enumerate() {
            let first = laps[0].as_ref().and_then(|laps| laps.first());
            let (limit, expected) =
                (first.filter(|_| n > 0).map(|lap| lap.seconds * PATIENCE + 1.0), first.map(|lap| lap.answer.clone()));
            let Some(own) = laps[n].as_mut().filter(|own| own.first().is_none_or(|lap| lap.seconds < SLOW_SECONDS))
            else {
                continue;
            };
            let Some(lap) = run(limit)? else {
                laps[n] = None;
                continue;
            };
            let expected = expected.map(|answer| if name == FLOOR { vec![answer[0][..1].to_vec()] } else { answer });
            if expected.as_ref().is_some_and(|expected| !agree(expected, &lap.answer)) {
                return Err(format!("{name} answers {:?}, not {expected:?}", lap.answer).into());
            }
            own.push(lap);
        }
    }
    let timing = |((name, _), laps): (&Contestant, Option<Vec<Lap>>)| {
        let warm_up = laps.as_ref().map_or(0, |laps| usize::from(laps.len() > 1));
        let timed =
            laps.into_iter().flatten().skip(warm_up).sorted_by(|a, b| a.seconds.total_cmp(&b.seconds)).collect_vec();
        let median = timed.get(timed.len().saturating_sub(1) / 2);
        Timing {
            contestant: name.clone(),
            seconds: median.map(|lap| lap.seconds),
            rows_fetched: median.and_then(|lap| lap.rows_fetched),
        }
    };
    let faster = |a: Timing, b: Timing| {
        if a.contestant != b.contestant {
            Err((a, b))
        } else if a.seconds <= b.seconds {
            Ok(a)
        } else {
            Ok(b)
        }
    };
    Ok(contestants.iter().zip(laps).map(timing).coalesce(faster).collect())
}
