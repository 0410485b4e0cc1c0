//! A subscription, beside PostgreSQL's own subscriber. Each job is timed once.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::Result;
use crate::contestants::{FARJOIN, FLOOR, Floor, Outcome};
use crate::server::{SCHEMA, SETTINGS};
use crate::stored::{Store, measured};
use crate::support::postgres::{Postgres, program};
use crate::workloads::{COLUMNS, JOIN, Lab, keys};

const PEER: &str = "PostgreSQL's subscriber";
const CHECK: &str = "SELECT count(*), sum(var2) FROM";
const PATIENCE: Duration = Duration::from_secs(600);

/// The seconds from `started` until a condition holds.
fn until(started: Instant, pause: Duration, holds: impl Fn() -> Result<bool>) -> Result<f64> {
    while !holds()? {
        if started.elapsed() > PATIENCE {
            return Err("a subscriber did not catch up".into());
        }
        std::thread::sleep(pause);
    }
    Ok(started.elapsed().as_secs_f64())
}

impl Lab<'_> {
    pub fn subscribe(&self) -> Result<Vec<Outcome>> {
        let logged = include_str!("../sql/bench/transactions.sql").replace("UNLOGGED ", "")
            + "ALTER TABLE {table} ADD PRIMARY KEY (var4);";
        let (rows, psql) = (self.load("followed", &logged, 10_000_000)?, &self.server.psql);
        psql.run("DROP TABLE IF EXISTS beat; CREATE TABLE beat (n int PRIMARY KEY); DROP PUBLICATION IF EXISTS bench; CREATE PUBLICATION bench FOR TABLE followed, beat")?;
        let (store, peer) = (
            Store::new(&format!("ATTACH '{}' AS src", self.server.url))?,
            Postgres::start(&[], &SETTINGS[1..], |_| {}),
        );
        let outcomes = self.follow(&store, &peer, rows);
        // A slot that is left would keep the source's log.
        let dropped = store.seconds("DROP SUBSCRIPTION IF EXISTS live");
        peer.sql("postgres", "DROP SUBSCRIPTION IF EXISTS bench");
        psql.run("DROP PUBLICATION bench").and(dropped).and(outcomes)
    }

    fn follow(&self, store: &Store, peer: &Postgres, rows: u64) -> Result<Vec<Outcome>> {
        let (psql, at_peer) =
            (&self.server.psql, |sql: &str| peer.sql("postgres", &format!("SET search_path = {SCHEMA}; {sql}")));
        let peer_until = |start: &str, done: &str| {
            let started = Instant::now();
            at_peer(start);
            until(started, Duration::from_millis(200), || Ok(at_peer(done) == "t\n"))
        };
        let agree = || {
            let theirs = psql.run(&format!("{CHECK} followed"))?;
            let is_same = store.answer(&format!("{CHECK} live.followed"))?[0].join("|") == theirs.trim()
                && at_peer(&format!("{CHECK} followed")) == theirs;
            is_same.then_some(()).ok_or_else(|| Box::<dyn std::error::Error>::from("the copies differ from the source"))
        };
        at_peer(&format!(
            "ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'; SELECT pg_reload_conf(); CREATE SCHEMA {SCHEMA}; CREATE TABLE beat (n int PRIMARY KEY); \
             CREATE TABLE followed (id int, day date, var2 int, var3 int, var4 int PRIMARY KEY)"
        ));
        let create = format!("CREATE SUBSCRIPTION bench CONNECTION '{}' PUBLICATION bench", self.server.url);
        let theirs = peer_until(&create, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel")?;
        at_peer("ALTER SUBSCRIPTION bench DISABLE; CHECKPOINT");
        let ours = store.seconds("CREATE SUBSCRIPTION live FROM src PUBLICATION bench; SYNC SUBSCRIPTION live")?;
        let first = agree().map(|()| measured("subscribe: first copy", &[(FARJOIN, ours), (PEER, theirs)]))?;

        let (local, list) = keys(1000, 100_000);
        let floor = Floor::Psql(
            psql.clone(),
            vec![format!("SELECT {COLUMNS} FROM followed WHERE id IN ({})", list.iter().join(", "))],
        );
        let join = format!(
            "CREATE OR REPLACE TEMP TABLE result AS {}",
            JOIN.replace("{hint}", "").replace("src.transactions", "live.followed")
        );
        store.seconds(&format!("{local} {join}")).and(floor.seconds())?;
        let joined =
            measured("subscribe: the headline join", &[(FARJOIN, store.seconds(&join)?), (FLOOR, floor.seconds()?)]);

        let updates = (0..100).map(|n| {
            format!(
                "UPDATE followed SET var2 = var2 + 1 WHERE var4 > {} AND var4 <= {};",
                n * rows / 1000,
                (n + 1) * rows / 1000
            )
        });
        psql.run(&format!("{} INSERT INTO beat VALUES (0)", updates.format("\n")))?;
        let ours = store.seconds("SYNC SUBSCRIPTION live")?;
        let theirs = peer_until("ALTER SUBSCRIPTION bench ENABLE", "SELECT count(*) = 1 FROM beat")?;
        let backlog = agree().map(|()| measured("subscribe: backlog", &[(FARJOIN, ours), (PEER, theirs)]))?;
        at_peer("DROP SUBSCRIPTION bench");
        Ok(vec![first, joined, backlog, self.lag(store, rows)?])
    }

    /// From a commit at the source until it is seen here, while pgbench updates rows as fast as it can.
    fn lag(&self, store: &Store, rows: u64) -> Result<Outcome> {
        let script = self.folder.path().join("update.sql");
        std::fs::write(
            &script,
            format!("\\set k random(1, {rows})\nUPDATE followed SET var2 = var2 + 1 WHERE var4 = :k;\n"),
        )?;
        store.runtime.block_on(async { store.database.follow() });
        // A follower that starts has the source read its latest log again, which is no lag of one that runs.
        store.seconds("SYNC SUBSCRIPTION live")?;
        let mut pgbench = Command::new(program("pgbench"));
        let mut pgbench = pgbench
            .args(["-n", "-c2", "-T15", "-f"])
            .arg(&script)
            .arg(&self.server.url)
            .stdout(Stdio::null())
            .spawn()?;
        let mut lags = Vec::new();
        while pgbench.try_wait()?.is_none() {
            let n = lags.len() + 1;
            self.server.psql.run(&format!("INSERT INTO beat VALUES ({n})"))?;
            let is_seen = || Ok(!store.answer(&format!("FROM live.beat WHERE n = {n}"))?.is_empty());
            lags.push(until(Instant::now(), Duration::from_millis(20), is_seen)?);
        }
        lags.sort_by(f64::total_cmp);
        let (median, worst) = lags.get(lags.len() / 2).zip(lags.last()).ok_or("pgbench did not run")?;
        Ok(measured("subscribe: lag under pgbench", &[("median", *median), ("worst", *worst)]))
    }
}
