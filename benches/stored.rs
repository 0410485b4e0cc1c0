//! The workloads on files, stored tables and views, and writing back.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use farjoin::{Database, Session};
use tokio::runtime::Runtime;

use crate::Result;
use crate::contestants::{Contestant, FARJOIN, Lap, Outcome, PEER, Timing, answer, duckdb, in_duckdb, race};
use crate::support::process::output;
use crate::workloads::Lab;

/// A database in a folder of its own.
pub struct Store {
    pub database: Database,
    session: Session,
    pub runtime: Runtime,
    pub folder: tempfile::TempDir,
}

impl Store {
    pub fn new(setup: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let database = Database::open(&folder)?;
        let store = Self { session: database.session(), database, runtime: Runtime::new()?, folder };
        store.seconds(setup).map(|_| store)
    }

    pub fn seconds(&self, script: &str) -> Result<f64> {
        let started = Instant::now();
        self.runtime.block_on(self.session.execute(script))?;
        Ok(started.elapsed().as_secs_f64())
    }

    pub fn answer(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.runtime.block_on(answer(&self.session, sql))
    }

    /// Only `timed` is.
    fn lap(&self, before: &str, timed: &str, check: &str) -> Result<Option<Lap>> {
        let seconds = self.seconds(before).and_then(|_| self.seconds(timed))?;
        Ok(Some(Lap { seconds, answer: self.answer(check)?, rows_fetched: None }))
    }
}

pub fn measured(case: &str, timings: &[(&'static str, f64)]) -> Outcome {
    let timing = |(name, seconds): &(&str, f64)| Timing {
        contestant: (*name).to_owned(),
        seconds: Some(*seconds),
        rows_fetched: None,
    };
    Outcome { case: case.to_owned(), baseline: timings[0].0, timings: timings.iter().map(timing).collect() }
}

/// In SQL that DuckDB reads alike.
pub fn facts(from: u64, to: u64) -> String {
    format!(
        "SELECT n AS id, 'city ' || CAST(n * 7 % 100 AS text) AS city, DATE '2020-01-01' + CAST(n * 13 % 1461 AS integer) AS day, \
         n * 31 % 1009 AS quantity, CAST(n % 100000 AS decimal(9, 0)) * 0.01 AS amount FROM generate_series({from}, {to}) g(n)"
    )
}

impl Lab<'_> {
    pub fn raced(&self, case: &str, baseline: &'static str, mut contestants: Vec<Contestant>) -> Result<Outcome> {
        contestants.retain(|(name, _)| name != PEER || output(&mut duckdb(self.options), "").is_ok());
        Ok(Outcome { case: case.to_owned(), baseline, timings: race(&contestants, self.options.runs)? })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn csv(&self) -> Result<Outcome> {
        let path = self.file("facts.csv").display().to_string();
        let store = Store::new(&format!(
            "COPY (SELECT *, 'note on order ' || id AS note FROM ({})) TO '{path}'",
            facts(1, self.scaled(17_500_000))
        ))?;
        let statement = format!(
            "CREATE OR REPLACE TABLE result AS SELECT count(*) AS n, sum(id) AS a, max(city) AS b, max(day) AS c, sum(quantity) AS d, \
             sum(amount) AS e, max(note) AS f FROM '{path}';"
        );
        let ours = |_| store.lap("", &statement, "FROM result");
        let theirs = |_| in_duckdb(&mut duckdb(self.options), "", &statement, "FROM result").map(Some);
        let case = format!("csv: {} MB", std::fs::metadata(&path)?.len() / 1_000_000);
        self.raced(&case, PEER, vec![(FARJOIN.to_owned(), Box::new(ours)), (PEER.to_owned(), Box::new(theirs))])
    }

    pub fn write(&self) -> Result<Outcome> {
        const PSQL: &str = "psql's binary COPY";
        let (psql, file) = (&self.server.psql, self.file("rows.bin").display().to_string());
        let setup = format!(
            "ATTACH '{}' AS src (READ_WRITE); CREATE TABLE facts AS {}",
            self.server.url,
            facts(1, self.scaled(5_000_000))
        );
        let store = Store::new(&format!("{setup}; CREATE OR REPLACE TABLE src.written AS FROM facts"))?;
        psql.run(&format!("\\copy written TO '{file}' binary"))?;
        let (check, empty) =
            ("SELECT count(*), sum(amount) FROM src.written", || psql.run("TRUNCATE written; CHECKPOINT"));
        let ours = |_| empty().and_then(|_| store.lap("", "INSERT INTO src.written FROM facts", check));
        let theirs = |_| {
            let started = empty().map(|_| Instant::now())?;
            psql.run(&format!("\\copy written FROM '{file}' binary"))?;
            Ok(Some(Lap { seconds: started.elapsed().as_secs_f64(), answer: store.answer(check)?, rows_fetched: None }))
        };
        let outcome =
            self.raced("write", PSQL, vec![(FARJOIN.to_owned(), Box::new(ours)), (PSQL.to_owned(), Box::new(theirs))]);
        psql.run("DROP TABLE written").and(outcome)
    }

    pub fn scans(&self) -> Result<Vec<Outcome>> {
        let (create, file) =
            (format!("CREATE TABLE facts AS {};", facts(1, self.scaled(36_000_000))), self.file("facts.duckdb"));
        let store = Store::new(&create)?;
        let _ = output(duckdb(self.options).arg(&file), &create);
        let queries = [
            ("scan: totals", "SELECT count(*) AS n, sum(quantity) AS a, sum(amount) AS b, max(day) AS c FROM facts"),
            (
                "scan: filtered",
                "SELECT count(*) AS n, sum(amount) AS b FROM facts WHERE quantity < 10 AND day > DATE '2022-01-01'",
            ),
            ("scan: grouped", "SELECT city, sum(amount) AS b FROM facts GROUP BY city"),
        ];
        let scan = |(case, query): (&str, &str)| {
            let (statement, check) =
                (format!("CREATE OR REPLACE TEMP TABLE result AS {query};"), "SELECT * FROM result ORDER BY 1");
            let ours = |_| store.lap("", &statement, check);
            // Its first run fills its buffers, as ours maps the files.
            let theirs = |_| in_duckdb(duckdb(self.options).arg(&file), &statement, &statement, check).map(Some);
            self.raced(case, PEER, vec![(FARJOIN.to_owned(), Box::new(ours)), (PEER.to_owned(), Box::new(theirs))])
        };
        queries.into_iter().map(scan).collect()
    }

    pub fn swap(&self) -> Result<Outcome> {
        const SWAPS: usize = 100;
        let rows = self.scaled(36_000_000);
        let store =
            Store::new(&format!("CREATE TABLE facts AS {}; CREATE TABLE staged AS FROM facts", facts(1, rows)))?;
        let (is_done, query) =
            (AtomicBool::new(false), format!("SELECT count(*) FROM facts WHERE id > {}", rows - 1000));
        let read = |most: usize| {
            let (session, mut slowest) = (store.database.session(), 0_f64);
            for _ in (0..most).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let started = Instant::now();
                store.runtime.block_on(answer(&session, &query)).ok().filter(|found| found[0][0] == "1000")?;
                slowest = slowest.max(started.elapsed().as_secs_f64());
            }
            Some(slowest)
        };
        let alone = read(SWAPS);
        let (swaps, meanwhile) = std::thread::scope(|scope| {
            let reader = scope.spawn(|| read(usize::MAX));
            let swaps: Result<Vec<f64>> =
                (0..SWAPS).map(|_| store.seconds("ALTER TABLE facts SWAP WITH staged")).collect();
            is_done.store(true, Ordering::Relaxed);
            (swaps, reader.join().ok().flatten())
        });
        let ((alone, meanwhile), mut swaps) = (alone.zip(meanwhile).ok_or("a reader failed, or missed rows")?, swaps?);
        swaps.sort_by(f64::total_cmp);
        Ok(measured(
            "swap",
            &[
                ("slowest read, alone", alone),
                ("slowest read, meanwhile", meanwhile),
                ("median swap", swaps[SWAPS / 2]),
                ("slowest swap", swaps[SWAPS - 1]),
            ],
        ))
    }

    pub fn append(&self) -> Result<Outcome> {
        const BUILD: &str = "the build";
        let rows = self.scaled(10_000_000);
        let store = Store::new(&format!(
            "CREATE TABLE old AS {}; CREATE TABLE new AS {}",
            facts(1, rows),
            facts(rows + 1, rows + rows / 100)
        ))?;
        let check = format!("SELECT count(*) FROM facts WHERE id <= {rows}");
        let build = |_| {
            store.lap(
                "DROP TABLE IF EXISTS facts",
                "CREATE TABLE facts PARTITION BY (city) ORDER BY (day) AS FROM old",
                &check,
            )
        };
        let append = |_| store.lap("", "INSERT INTO facts FROM new", &check);
        self.raced(
            "append",
            BUILD,
            vec![(BUILD.to_owned(), Box::new(build)), ("1% more rows".to_owned(), Box::new(append))],
        )
    }

    pub fn prune(&self) -> Result<Outcome> {
        const COMPLETE: &str = "a complete refresh";
        self.load("sales", include_str!("../sql/bench/sales.sql"), 12_000_000)?;
        let store = Store::new(&format!(
            "ATTACH '{}' AS src; CREATE MATERIALIZED VIEW cube PARTITION BY (month) AS SELECT date_trunc('month', day) AS month, \
             product, store, count(*) AS n, sum(amount) AS total FROM src.sales GROUP BY 1, 2, 3",
            self.server.url
        ))?;
        let ways = [
            (COMPLETE, ""),
            ("PRUNE USING", "PRUNE USING (SELECT month FROM src.sales_log)"),
            ("WHERE", "WHERE month = '2022-06-01'"),
            ("PRUNE", "PRUNE"),
        ];
        let contestant = |(name, how): (&str, &'static str)| -> Contestant {
            let (store, psql) = (&store, &self.server.psql);
            let lap = move |_| {
                psql.run("UPDATE sales SET amount = -amount WHERE day = '2022-06-15' AND store = 1")?;
                store.lap("", &format!("REFRESH MATERIALIZED VIEW cube {how}"), "SELECT count(*), sum(n) FROM cube")
            };
            (name.to_owned(), Box::new(lap))
        };
        self.raced("prune", COMPLETE, ways.map(contestant).into())
    }
}
