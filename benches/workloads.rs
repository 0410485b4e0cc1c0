//! The workloads, as cases for the contestants to run.

use itertools::Itertools;

use crate::contestants::{self, Case, Floor, Outcome, Peer, Way};
use crate::server::{SCHEMA, Server};
use crate::support::mariadb::{self, MariaDb};
use crate::support::relay::Relay;
use crate::support::tpch;
use crate::{Options, Result};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    Headline,
    Lookup,
    Rollup,
    Aggregate,
    Pull,
    Tpch,
    Sweep,
    Odbc,
    Csv,
    Write,
    Scan,
    Swap,
    Append,
    Prune,
    Subscribe,
    Survey,
}

pub const COLUMNS: &str = "id, day, var2, var3, var4";
pub const JOIN: &str =
    "SELECT {hint} a.id, b.day, b.var2, b.var3, b.var4 FROM keys a LEFT JOIN src.transactions b ON a.id = b.id";
const CHECK: &str =
    "SELECT count(var4), count(*), sum(id), sum(var2), sum(var3), sum(var4), min(day), max(day) FROM result";
const SLOW_LINK_MEGABITS: f64 = 200.0;

pub struct Lab<'a> {
    pub options: &'a Options,
    pub server: Server,
    pub folder: tempfile::TempDir,
    mariadb: Option<MariaDb>,
}

/// `count` distinct keys spread over `1..=most`: the SQL that makes them a table, and their list.
pub fn keys(count: u64, most: u64) -> (String, Vec<u64>) {
    /// A prime that divides none of the sizes.
    const STRIDE: u64 = 15_485_863;
    let sql = format!(
        "CREATE TABLE keys AS SELECT n * {STRIDE} % {most} + 1 AS id, n % 10 AS segment FROM generate_series(1, {count}) s(n);"
    );
    (sql, (1..=count).map(|n| n * STRIDE % most + 1).sorted().collect())
}

impl<'a> Lab<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        Ok(Self { options, server: Server::start(options)?, folder: tempfile::tempdir()?, mariadb: None })
    }

    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
    pub fn scaled(&self, rows: u64) -> u64 {
        ((rows as f64 * self.options.scale) as u64).max(1000)
    }

    pub fn load(&self, table: &str, script: &str, rows: u64) -> Result<u64> {
        let rows = self.scaled(rows);
        let sql = script.replace("{table}", table).replace("{rows}", &rows.to_string());
        self.server.load(table, &format!("{rows} rows"), || self.server.psql.run(&sql).map(drop)).map(|()| rows)
    }

    pub fn postgres_peer(&self) -> Peer {
        let attach = format!("ATTACH '{}' AS src (TYPE postgres, SCHEMA '{SCHEMA}');", self.server.url);
        Peer { extension: "postgres", attach, query: None }
    }

    /// The server's address by way of a relay.
    pub fn relayed(&self) -> Result<(url::Url, Relay)> {
        let mut url = url::Url::parse(&self.server.url)?;
        let relay = Relay::to(url.host_str().unwrap_or("localhost"), url.port().unwrap_or(5432));
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(relay.port)).map_err(|()| "the URL cannot take a port")?;
        Ok((url, relay))
    }

    fn case(&self, name: &str, local: &str, query: &str, check: &str) -> Case {
        Case {
            name: name.to_owned(),
            address: self.server.url.clone(),
            peer: Some(self.postgres_peer()),
            local: local.to_owned(),
            query: query.to_owned(),
            check: check.to_owned(),
            ways: vec![Way::UNREDUCED, Way::REDUCED, Way::HINTED],
            floors: Vec::new(),
            as_process: false,
        }
    }

    fn copy(&self, queries: &[String]) -> Floor {
        Floor::Psql(self.server.psql.clone(), queries.to_vec())
    }

    pub fn run(&mut self, workload: Workload, each: impl Fn(&Outcome)) -> Result<Vec<Outcome>> {
        let outcomes = match workload {
            Workload::Csv => vec![self.csv()?],
            Workload::Write => vec![self.write()?],
            Workload::Scan => self.scans()?,
            Workload::Swap => vec![self.swap()?],
            Workload::Append => vec![self.append()?],
            Workload::Prune => vec![self.prune()?],
            Workload::Subscribe => self.subscribe()?,
            Workload::Survey => return self.survey(each),
            _ => {
                let cases = self.cases(workload)?.into_iter().filter(|case| case.name.ends_with(&self.options.only));
                return cases.map(|case| contestants::run(&case, self.options).inspect(&each)).collect();
            }
        };
        outcomes.iter().for_each(each);
        Ok(outcomes)
    }

    fn cases(&mut self, workload: Workload) -> Result<Vec<Case>> {
        let transactions = include_str!("../sql/bench/transactions.sql");
        let accounts = include_str!("../sql/bench/accounts.sql");
        if matches!(workload, Workload::Headline | Workload::Rollup | Workload::Aggregate) {
            self.load("transactions", transactions, 100_000_000)?;
        }
        Ok(match workload {
            Workload::Headline => [("headline: scattered keys", 100_000), ("headline: keys under 10,000", 10_000)]
                .map(|(name, most)| self.headline(name, most))
                .into(),
            Workload::Lookup => vec![self.lookup(self.load("accounts", accounts, 20_000_000)?)],
            Workload::Rollup => vec![self.rollup()],
            Workload::Aggregate => {
                let query = "SELECT var2, count(*) AS n, sum(var3) AS total, max(day) AS latest FROM src.transactions GROUP BY var2";
                let case =
                    self.case("aggregate", "", query, "SELECT count(*), sum(n), sum(total), min(latest) FROM result");
                vec![Case {
                    ways: vec![Way::REFERENCE, Way::REDUCED],
                    floors: vec![self.copy(&[query.replace("src.", "")])],
                    ..case
                }]
            }
            Workload::Pull => self.load("recent", transactions, 10_000_000).and_then(|_| self.pulls())?,
            Workload::Tpch => self.tpch()?,
            Workload::Sweep => self.sweep(self.load("accounts", accounts, 20_000_000)?),
            Workload::Odbc => self.odbc(),
            _ => Vec::new(),
        })
    }

    fn headline(&self, name: &str, most: u64) -> Case {
        let (local, keys) = keys(1000, most);
        let select = |range: &str| {
            format!("SELECT {COLUMNS} FROM transactions WHERE {range} id IN ({})", keys.iter().join(", "))
        };
        let floors =
            [select(""), select(&format!("id <= {} AND", keys[keys.len() - 1]))].map(|query| self.copy(&[query]));
        Case { floors: floors.into(), as_process: most > 10_000, ..self.case(name, &local, JOIN, CHECK) }
    }

    fn lookup(&self, rows: u64) -> Case {
        let (local, keys) = keys(1000, rows);
        let floor =
            self.copy(&[format!("SELECT id, opened, balance FROM accounts WHERE id IN ({})", keys.iter().join(", "))]);
        let query = "SELECT {hint} a.id, b.opened, b.balance FROM keys a JOIN src.accounts b ON a.id = b.id";
        Case {
            floors: vec![floor],
            as_process: true,
            ..self.case("lookup", &local, query, "SELECT count(*), sum(id), sum(balance), max(opened) FROM result")
        }
    }

    fn rollup(&self) -> Case {
        let (local, keys) = keys(18_000, 100_000);
        let floor = format!(
            "SELECT id, count(*), sum(var2) FROM transactions WHERE id = ANY ('{{{}}}') GROUP BY id",
            keys.iter().join(",")
        );
        let query = "SELECT {hint} segment, count(*) AS n, sum(var2) AS total, count(DISTINCT a.id) AS ids FROM keys a JOIN src.transactions b ON a.id = b.id GROUP BY segment";
        Case {
            floors: vec![self.copy(&[floor])],
            ..self.case(
                "rollup",
                &local,
                query,
                "SELECT sum(ids), count(*), sum(n * segment), sum(total * segment) FROM result",
            )
        }
    }

    fn pulls(&self) -> Result<Vec<Case>> {
        let middle = self.server.psql.run("SELECT pg_relation_size('recent') / 8192 / 2")?;
        let halves =
            ["<", ">="].map(|side| format!("SELECT {COLUMNS} FROM recent WHERE ctid {side} '({},0)'", middle.trim()));
        let pull = |name| Case { ways: vec![Way::REDUCED], ..self.case(name, "", "SELECT * FROM src.recent", CHECK) };
        let (relayed, relay) = self.relayed()?;
        relay.limit(SLOW_LINK_MEGABITS);
        let mut slow = Case { address: relayed.to_string(), ..pull("pull: 200 Mbit/s") };
        slow.peer.iter_mut().for_each(|peer| peer.attach = peer.attach.replace(&self.server.url, relayed.as_str()));
        Ok(vec![Case { floors: vec![self.copy(&halves)], as_process: true, ..pull("pull") }, slow])
    }

    fn tpch(&self) -> Result<Vec<Case>> {
        let (scale, psql, (remote, local)) = (self.options.scale, &self.server.psql, tpch::TABLES.split_at(3));
        self.server.load("lineitem", &format!("scale factor {scale}"), || {
            psql.run(&format!("DROP TABLE IF EXISTS {}; {}", tpch::TABLES.join(", "), tpch::SCHEMA))?;
            remote.iter().for_each(|table| tpch::load(psql.command(), table, scale));
            psql.run(include_str!("../sql/tpch/indexes.sql")).map(drop)
        })?;
        let mut views =
            remote.iter().map(|table| format!("CREATE VIEW {table} AS SELECT * FROM src.{table};")).join("\n");
        let session = farjoin::Database::in_memory()?.session();
        for table in local {
            let path = self.folder.path().join(format!("{table}.parquet")).display().to_string();
            tokio::runtime::Runtime::new()?.block_on(async {
                session.register_batches(table, tpch::batches(table, scale)).await?;
                session.execute(&format!("COPY {table} TO '{path}'")).await
            })?;
            views.push_str(&format!("CREATE VIEW {table} AS SELECT * FROM '{path}';"));
        }
        let case = |(n, query)| Case {
            ways: vec![Way::REDUCED],
            ..self.case(&format!("tpch: q{n}"), &views, query, "SELECT * FROM result")
        };
        Ok((1..).zip(tpch::queries()).map(case).collect())
    }

    fn sweep(&self, rows: u64) -> Vec<Case> {
        let counts = [1, 4500, 20_000, 200_000, 1_000_000, 5_000_000].into_iter().filter(|count| *count <= rows / 4);
        let case = |((column, label), count)| {
            let query =
                format!("SELECT a.id, b.opened, b.balance FROM keys a JOIN src.accounts b ON a.id = b.{column}");
            let case = self.case(
                &format!("sweep, {label}: {count}"),
                &keys(count, rows).0,
                &query,
                "SELECT count(*), sum(id), sum(balance) FROM result",
            );
            Case { peer: None, ways: vec![Way::UNREDUCED, Way::REDUCED, Way::STAGED, Way::BATCHES], ..case }
        };
        itertools::iproduct!([("id", "index"), ("code", "no index")], counts).map(case).collect()
    }

    fn odbc(&mut self) -> Vec<Case> {
        let rows = self.scaled(5_000_000);
        let port = self
            .mariadb
            .get_or_insert_with(|| {
                eprintln!("Loading transactions into MariaDB ({rows} rows)");
                let server = MariaDb::start(&["--innodb-buffer-pool-size=2G"]);
                server.sql(&include_str!("../sql/bench/mariadb.sql").replace("{rows}", &rows.to_string()));
                server
            })
            .port;
        let (address, (local, keys)) = (mariadb::address(port, "bench"), keys(1000, 100_000));
        let floor = Floor::MariaDb(
            port,
            format!("SELECT {COLUMNS} FROM bench.transactions WHERE id IN ({})", keys.iter().join(", ")),
        );
        let by_mysql = Peer {
            extension: "mysql",
            attach: format!("ATTACH 'host=127.0.0.1 port={port} user=root database=bench' AS src (TYPE mysql);"),
            query: None,
        };
        let through_odbc = format!(
            "SELECT * FROM odbc_query('{}', 'SELECT * FROM transactions')",
            address.trim_start_matches("odbc:")
        );
        let by_odbc = Peer { extension: "odbc", attach: String::new(), query: Some(through_odbc) };
        vec![
            Case {
                address: address.clone(),
                peer: Some(by_mysql),
                floors: vec![floor],
                ..self.case("odbc: 1,000 keys", &local, JOIN, CHECK)
            },
            Case {
                address,
                peer: Some(by_odbc),
                ways: vec![Way::REDUCED],
                ..self.case("odbc: all rows", "", "SELECT * FROM src.transactions", CHECK)
            },
        ]
    }
}
