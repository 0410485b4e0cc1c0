//! Every feature through each interface, at three sizes. Ten times the rows should take at most ten times as long.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::TryStreamExt;

use crate::Result;
use crate::contestants::{Contestant, FARJOIN, Lap, Outcome, PEER, duckdb, in_duckdb, peer_prelude, served};
use crate::stored::{Store, facts};
use crate::support::process::output;
use crate::workloads::Lab;

const USUAL_ROWS: u64 = 500_000;
/// A workbook holds about a million.
const WORKBOOK_SHARE: u64 = 5;
const ROUND_TRIP: Duration = Duration::from_millis(20);

struct Feature {
    name: String,
    sql: String,
    /// DuckDB's spelling, if it has one.
    peer: Option<String>,
    /// What the command line prints its rows as.
    format: &'static str,
}

fn ours(name: &str, sql: &str) -> Feature {
    Feature { name: name.to_owned(), sql: sql.to_owned(), peer: None, format: "csv" }
}

fn shared(name: &str, sql: &str) -> Feature {
    Feature { peer: Some(sql.to_owned()), ..ours(name, sql) }
}

fn kept(query: &str) -> String {
    format!("CREATE OR REPLACE TEMP TABLE result AS {query}")
}

fn features(folder: &str, rows: u64) -> Vec<Feature> {
    let join =
        |name, on| shared(name, &kept(&format!("SELECT b.id, b.amount FROM picks a JOIN src.varied_{rows} b ON {on}")));
    let query = |name, sql: &str| shared(name, &kept(sql));
    let mut all = vec![
        join("text keys", "a.code = b.code"),
        join("uuid keys", "a.token = b.token"),
        join("composite keys", "a.region = b.region AND a.place = b.place"),
        join("skewed keys", "a.place = b.hot"),
        query("wide rows", &format!("FROM src.wide_{rows}")),
        query("text and uuids", &format!("FROM src.varied_{rows}")),
        ours(
            "a join over 20 ms",
            &kept(&format!("SELECT b.amount FROM picks a JOIN far.varied_{rows} b ON a.code = b.code")),
        ),
        ours("writing back", "CREATE OR REPLACE TABLE src.surveyed AS FROM facts"),
        query("a local join", "SELECT a.city, b.amount FROM facts a JOIN facts b ON a.id = b.id + 1"),
        query("many groups", "SELECT id - id % 3 AS k, city, sum(amount) AS total FROM facts GROUP BY 1, 2"),
        query("a sort", "FROM facts ORDER BY city, amount"),
        query("a window", "SELECT id, sum(amount) OVER (PARTITION BY city ORDER BY id) AS running FROM facts"),
        ours("10,000 partitions", "CREATE OR REPLACE TABLE cut PARTITION BY (id % 10000) AS FROM facts"),
        ours("appending to them", "INSERT INTO cut FROM facts WHERE id % 101 = 0"),
        ours("scanning them", "SELECT city, sum(amount) FROM cut GROUP BY city"),
        shared("an update", "UPDATE changing SET amount = -amount WHERE id % 10 = 0"),
        ours("a complete refresh", "REFRESH MATERIALIZED VIEW cube"),
        ours("a pruned refresh", "REFRESH MATERIALIZED VIEW cube PRUNE"),
    ];
    for extension in ["csv", "csv.gz", "jsonl", "parquet", "arrow", "xlsx"] {
        let (path, share) =
            (format!("{folder}/facts.{extension}"), if extension == "xlsx" { WORKBOOK_SHARE } else { 1 });
        let feature = if ["arrow", "xlsx"].contains(&extension) { ours } else { shared };
        all.push(feature(
            &format!("writing {extension}"),
            &format!("COPY (FROM facts WHERE id <= {}) TO '{path}'", rows / share),
        ));
        all.push(feature(&format!("reading {extension}"), &kept(&format!("FROM '{path}'"))));
    }
    let printed = |format| Feature { format, ..ours(&format!("printing {format}"), "FROM facts") };
    all.extend(["csv", "json", "markdown", "table"].map(printed));
    all
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Option<Lap>> {
    let started = Instant::now();
    work().map(|()| Some(Lap { seconds: started.elapsed().as_secs_f64(), answer: Vec::new(), rows_fetched: None }))
}

impl Lab<'_> {
    pub fn survey(&self, each: impl Fn(&Outcome)) -> Result<Vec<Outcome>> {
        let (far, relay) = self.relayed()?;
        relay.delay(ROUND_TRIP / 2);
        let (mut outcomes, folder) = (Vec::new(), self.folder.path().display().to_string());
        for rows in [1000, self.scaled(USUAL_ROWS), self.scaled(10 * USUAL_ROWS)] {
            let script = include_str!("../sql/bench/varied.sql").replace("{rows}", &rows.to_string());
            self.server.load(&format!("varied_{rows}"), "the survey", || self.server.psql.run(&script).map(drop))?;
            let local = format!(
                "CREATE TABLE facts AS {}; CREATE TABLE changing AS FROM facts; \
                 CREATE TABLE picks AS FROM src.varied_{rows} WHERE id % {} = 0;",
                facts(1, rows),
                rows / 1000
            );
            let store = Store::new(&format!(
                "ATTACH '{}' AS src (READ_WRITE); ATTACH '{far}' AS far; {local} \
                 CREATE MATERIALIZED VIEW cube PARTITION BY (region) AS SELECT region, hot, sum(amount) AS total FROM src.varied_{rows} GROUP BY 1, 2",
                self.server.url
            ))?;
            let (file, prelude) =
                (format!("{folder}/{rows}.duckdb"), peer_prelude(&self.postgres_peer(), "", self.options));
            prelude
                .as_ref()
                .map(|prelude| output(duckdb(self.options).arg(&file), &format!("{prelude}{local}")))
                .transpose()?;
            let (client, _server) = store.runtime.block_on(served(&store.database))?;
            for Feature { name, sql, peer, format } in
                features(&folder, rows).iter().filter(|feature| feature.name.contains(&self.options.only))
            {
                let in_process = |_| {
                    let mut command = Command::new(env!("CARGO_BIN_EXE_farjoin"));
                    command
                        .arg("--db")
                        .arg(store.folder.path())
                        .args(["--format", format, "-c", sql])
                        .stdout(Stdio::null());
                    timed(|| Ok(command.status()?.success().then_some(()).ok_or("the command line failed")?))
                };
                let through_server =
                    || async { client.simple_query_raw(sql).await?.try_for_each(async |_| Ok(())).await };
                let mut contestants: Vec<Contestant> = vec![
                    (FARJOIN.to_owned(), Box::new(|_| timed(|| store.seconds(sql).map(drop)))),
                    (format!("{FARJOIN}, whole process"), Box::new(in_process)),
                    (
                        format!("{FARJOIN}, served"),
                        Box::new(|_| timed(|| Ok(store.runtime.block_on(through_server())?))),
                    ),
                ];
                if let Some((sql, prelude)) = peer.as_ref().zip(prelude.as_ref()) {
                    let (sql, file) = (format!("{sql};"), &file);
                    contestants.push((
                        PEER.to_owned(),
                        Box::new(move |_| in_duckdb(duckdb(self.options).arg(file), prelude, &sql, "").map(Some)),
                    ));
                }
                outcomes.push(self.raced(&format!("{name}: {rows}"), FARJOIN, contestants).inspect(&each)?);
            }
        }
        self.server.psql.run("DROP TABLE IF EXISTS surveyed").map(|_| outcomes)
    }
}
