//! `farjoin serve`, through real clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use tokio_postgres::NoTls;
use tokio_postgres::types::Type;

use crate::command_line::{Outcome, farjoin};
use crate::connecting::certificate;
use crate::faults::{sessions, slow_source};
use crate::lab::{Client, Kind, RUNTIME, Source};
use crate::support::postgres::psql;
use crate::support::process::{output, wait_until};

const NUMBERS: &str = "CREATE TABLE t AS SELECT n AS k, n * 10 AS v FROM series; ANALYZE t";
const LIST: &str = "CREATE TABLE a (k int NOT NULL, tag text); INSERT INTO a VALUES (2, 'p'), (4, 'q')";

struct Served {
    child: Child,
    port: u16,
    folder: tempfile::TempDir,
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Served {
    fn start(arguments: &[&str]) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), farjoin());
        command.env("FARJOIN_PASSWORD", "sesame").current_dir(&folder).args(["serve", "--db", "db"]).args(arguments);
        command.args((!arguments.contains(&"--listen")).then_some("--listen=127.0.0.1:0"));
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { port: line.trim().rsplit(':').next().unwrap().parse().expect(&line), child, folder }
    }

    fn over(source: &Source, arguments: &[&str]) -> Self {
        let served = Self::start(arguments);
        served.sql(&format!("ATTACH '{}' AS src; {LIST}", source.address()));
        served
    }

    fn url(&self, user: &str) -> String {
        format!("postgresql://{user}:sesame@127.0.0.1:{}/any", self.port)
    }

    #[track_caller]
    fn sql(&self, script: &str) -> String {
        output(&mut psql(&self.url("admin")), script).unwrap()
    }

    async fn connect(&self, user: &str) -> tokio_postgres::Client {
        let (client, connection) = tokio_postgres::connect(&self.url(user), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

async fn state(client: &tokio_postgres::Client, sql: &str) -> String {
    let error = client.simple_query(sql).await.expect_err(sql);
    error.code().unwrap_or_else(|| panic!("{sql}: {error}")).code().to_owned()
}

#[test]
fn psql_lists_describes_and_copies() {
    let source = Source::new(
        Kind::Postgres,
        &format!("{NUMBERS}; CREATE SCHEMA other; CREATE TABLE other.u AS SELECT 1.5::numeric(4, 1) AS x"),
    );
    let served = Served::over(&source, &[]);
    assert_eq!(
        served.sql("CREATE VIEW w AS FROM a;\n\\d\n\\dt src.*"),
        "main|a|table|admin\nmain|w|view|admin\nsrc|series|table|admin\nsrc|t|table|admin\n"
    );
    assert_eq!(
        served.sql("\\d a\n\\d \"src.other\".u\nFROM \"src.other\".u"),
        "k|integer||not null|\ntag|text|||\nx|numeric(4,1)|||\n1.5\n"
    );
    served.sql("\\d+ a\n\\d+ w\n\\dt+\n\\dn\n\\l\n\\du\n\\df\n\\di");
    assert_eq!(served.sql("SELECT /*+ LARGE(t) */ v FROM a JOIN src.t t USING (k) ORDER BY 1; SELECT purpose, keys FROM system.remote_queries WHERE purpose <> 'catalog'"), "20\n40\nscan|2\n");
    let copied = served.sql(
        "CREATE TEMP TABLE c (k int, s text, d date, l int[]);\nCOPY c FROM STDIN CSV HEADER;\nk,s,d,l\n1,\"a,\"\"b\nc\",2024-02-29,\"{1,NULL}\"\n2,\"\",,\n\\.\n\
         COPY c (s, k) FROM STDIN;\nx\\ty\\\\\t3\n\\.\nCOPY c TO STDOUT; COPY (SELECT s FROM c WHERE k < 3) TO STDOUT (FORMAT csv, HEADER)",
    );
    assert_eq!(
        copied,
        "1\ta,\"b\\nc\t2024-02-29\t{1,NULL}\n2\t\t\\N\t\\N\n3\tx\\ty\\\\\t\\N\t\\N\ns\n\"a,\"\"b\nc\"\n\"\"\n"
    );
    let file = served.folder.path().join("rows.bin").display().to_string();
    let round_trip = format!(
        "\\copy (FROM src.t) TO '{file}' binary\nCREATE TEMP TABLE b (k int, v int);\n\\copy b FROM '{file}' binary\nSELECT count(*), sum(v) FROM b"
    );
    assert_eq!(served.sql(&round_trip), "30000|4500150000\n");
    let ragged = output(&mut psql(&served.url("admin")), "COPY a FROM STDIN;\n7\tx\n8\n\\.\n").unwrap_err();
    assert!(ragged.contains("line 2 of the COPY") && served.sql("SELECT count(*) FROM a") == "2\n", "{ragged}");
}

#[test]
fn parameters_portals_transactions_and_states() {
    let source = Source::new(Kind::Postgres, NUMBERS);
    let served = Served::over(&source, &[]);
    RUNTIME.block_on(async {
        let (mut client, other) = (served.connect("admin").await, served.connect("admin").await);
        let join = client
            .prepare("SELECT tag, v FROM a JOIN src.t t USING (k) WHERE v > $2 AND tag <> $1 AND k = ANY($3) LIMIT $4")
            .await
            .unwrap();
        assert_eq!(join.params(), [Type::TEXT, Type::INT4, Type::INT4_ARRAY, Type::INT8]);
        let row = client.query_one(&join, &[&"x", &20, &vec![2, 4], &5_i64]).await.unwrap();
        assert_eq!((row.get::<_, &str>(0), row.get::<_, i32>(1)), ("q", 40));
        let listed = client
            .query("SELECT table_name FROM information_schema.tables WHERE table_schema = $1 ORDER BY 1", &[&"src"])
            .await
            .unwrap();
        assert_eq!(listed.iter().map(|row| row.get(0)).collect::<Vec<&str>>(), ["series", "t"]);
        assert_eq!(client.execute("INSERT INTO a VALUES ($1, $2)", &[&9, &"r"]).await.unwrap(), 1);
        assert_eq!(client.execute("UPDATE a SET k = $1 WHERE k > $2", &[&8, &4]).await.unwrap(), 1);

        let transaction = client.transaction().await.unwrap();
        transaction.batch_execute("DELETE FROM a; SET LOCAL time_zone = 'Asia/Tokyo'").await.unwrap();
        let portal = transaction.bind("SELECT n FROM src.series WHERE n <= $1", &[&5]).await.unwrap();
        for expected in [3, 2, 0] {
            assert_eq!(transaction.query_portal(&portal, 3).await.unwrap().len(), expected);
        }
        assert_eq!(other.query("FROM a", &[]).await.unwrap().len(), 3);
        // An error in the middle of the rows fails the transaction too.
        assert_eq!(
            state(transaction.client(), "SELECT 1 / (n - 20000) FROM generate_series(1, 30000) g(n)").await,
            "22012"
        );
        assert_eq!(state(transaction.client(), "SELECT 1").await, "25P02");
        transaction.rollback().await.unwrap();
        assert_eq!(client.query_one("SHOW timezone", &[]).await.unwrap().get::<_, &str>(0), "UTC");

        client.batch_execute("CREATE TEMP TABLE mine AS SELECT 1 AS x").await.unwrap();
        let stale = client.prepare("FROM mine").await.unwrap();
        client.batch_execute("CREATE OR REPLACE TEMP TABLE mine AS SELECT 'text' AS x").await.unwrap();
        assert_eq!(client.query(&stale, &[]).await.unwrap_err().code().unwrap().code(), "0A000");
        for (sql, expected) in [
            ("FROM mine", "42P01"),
            ("SELECT nope FROM a", "42703"),
            ("SELEC", "42601"),
            ("CREATE TABLE a (k int)", "42P07"),
            ("SELECT 'x'::int", "22P02"),
            ("INSERT INTO a VALUES (NULL, '')", "23502"),
            ("SET DateStyle = 'German'", "0A000"),
            ("BEGIN READ ONLY; DELETE FROM a", "25006"),
        ] {
            assert_eq!(state(&other, sql).await, expected, "{sql}");
        }
    });
}

#[test]
fn python_jdbc_and_odbc() {
    let source = Source::new(Kind::Postgres, NUMBERS);
    let served = Served::over(&source, &[]);
    let (drivers, port) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drivers"), served.port.to_string());
    let java = output(
        Command::new("java").args(["-cp", "/usr/share/java/postgresql.jar", &format!("{drivers}/Jdbc.java"), &port]),
        "",
    );
    assert_eq!(java.unwrap(), "[series, t]\n[int4, int4]\n[]\n[[20, 40]]\n");
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");
    output(Command::new(python).args([&format!("{drivers}/python.py"), &port]), "").unwrap();
}

#[test]
fn a_cancelled_or_vanished_client_stops_its_remote_statement() {
    let source = slow_source(Kind::Postgres);
    let mut served = Served::over(&source, &[]);
    let (runs, stops) = (
        || wait_until("it runs", || !sessions(&source, true).is_empty()),
        || wait_until("it stops", || sessions(&source, true).is_empty()),
    );
    let client = RUNTIME.block_on(served.connect("admin"));
    let token = client.cancel_token();
    let slow = RUNTIME
        .spawn(async move { (state(&client, "FROM src.slow").await, client.simple_query("SELECT 1").await.is_ok()) });
    runs();
    RUNTIME.block_on(token.cancel_query(NoTls)).unwrap();
    assert_eq!(RUNTIME.block_on(slow).unwrap(), ("57014".to_owned(), true));
    stops();
    let mut vanishing = psql(&served.url("admin")).args(["-c", "FROM src.slow"]).spawn().unwrap();
    runs();
    vanishing.kill().and_then(|()| vanishing.wait()).unwrap();
    stops();
    let client = RUNTIME.block_on(served.connect("admin"));
    let slow = RUNTIME.spawn(async move { state(&client, "BEGIN; DELETE FROM a; FROM src.slow").await });
    runs();
    output(Command::new("kill").arg(served.child.id().to_string()), "").unwrap();
    assert!(served.child.wait().unwrap().success());
    assert_eq!(RUNTIME.block_on(slow).unwrap(), "57P01");
    stops();
    assert_eq!(
        Client::of(farjoin::Database::open(served.folder.path().join("db")).unwrap()).run("SELECT count(*) FROM a"),
        "2"
    );
}

#[test]
fn a_read_only_user_reads_and_no_more() {
    let source = Source::new(Kind::Postgres, NUMBERS);
    let served = Served::over(&source, &["--set", "max_remote_rows=100"]);
    served.sql(&format!("CREATE USER ana PASSWORD 'sesame'; COPY a TO 'a.csv'; CREATE VIEW filed AS FROM 'a.csv'; ATTACH '{}' AS rw (READ_WRITE)", source.address()));
    let allowed = "SELECT count(*) FROM filed JOIN src.t USING (k); SET max_remote_rows = 50; RESET ALL; CREATE TEMP TABLE own (k int);\n\
        COPY own FROM STDIN;\n3\n\\.\nSELECT v FROM own JOIN src.t USING (k); SHOW max_remote_rows; ALTER USER ana PASSWORD 'sesame'; SELECT current_user";
    assert_eq!(output(&mut psql(&served.url("ana")), allowed).unwrap(), "2\n30\n100\nana\n");
    RUNTIME.block_on(async {
        let ana = served.connect("ana").await;
        ana.batch_execute("CREATE TEMP TABLE own AS SELECT 1 AS k").await.unwrap();
        for sql in [
            "FROM 'a.csv'",
            "DESCRIBE 'a.csv'",
            "SELECT (SELECT count(*) FROM read_csv('a.csv'))",
            "CREATE TEMP VIEW v AS FROM 'a.csv'",
            "INSERT INTO own SELECT k FROM 'a.csv'",
            "COPY a TO 'b.csv'",
            "COPY a FROM STDIN",
            "FROM remote_query('src', 'SELECT 1')",
            "FROM src.pg_stat_activity",
            "ATTACH 'sqlite:x.db' AS x",
            "DETACH src",
            "CREATE TABLE b AS SELECT 1",
            "DELETE FROM a",
            "TRUNCATE own, a",
            "DROP TABLE a",
            "ALTER TABLE own PROMOTE AS a",
            "INSERT INTO rw.t VALUES (1, 1)",
            "DROP TABLE rw.t",
            "CREATE USER eve PASSWORD 'x'",
            "DROP USER ana",
            "CHECKPOINT",
            "SET max_remote_rows = 0",
            "SET memory_limit = '1TB'",
            "SET threads = 1000",
        ] {
            assert_eq!(state(&ana, sql).await, "42501", "{sql}");
        }
        assert_eq!(state(&ana, "FROM src.t").await, "54000");
        assert!(
            tokio_postgres::connect(&format!("{}?options=-cmax_remote_rows%3D0", served.url("ana")), NoTls)
                .await
                .is_err()
        );
        let (admin, busy) = (served.connect("admin").await, served.connect("ana").await);
        busy.batch_execute("BEGIN").await.unwrap();
        admin.batch_execute("DROP USER ana").await.unwrap();
        assert_eq!(state(&ana, "FROM a").await, "42501");
        admin.batch_execute("CREATE USER ana PASSWORD 'new'").await.unwrap();
        assert_eq!(state(&ana, "ALTER USER ana PASSWORD 'sesame'").await, "42501");
        assert_eq!(state(&busy, "FROM a").await, "42501");
    });
    assert!(output(&mut psql(&served.url("ana")), "").unwrap_err().contains("password authentication failed"));
    let stored = glob::glob(&format!("{}/db/catalog*", served.folder.path().display())).unwrap().flatten();
    assert!(
        stored.map(|path| std::fs::read(path).unwrap()).all(|bytes| memchr::memmem::find(&bytes, b"sesame").is_none())
    );
}

#[test]
fn it_is_safe_by_default() {
    let refusal = |password, listen| {
        Outcome::of(farjoin().env("FARJOIN_PASSWORD", password).args(["serve", "--listen", listen]), "")
    };
    for (outcome, why) in [(refusal("", "127.0.0.1:0"), "FARJOIN_PASSWORD"), (refusal("x", "0.0.0.0:0"), "needs TLS")] {
        assert!(outcome.status == 2 && outcome.stderr.contains(why), "{}", outcome.stderr);
    }
    let keys = tempfile::tempdir().unwrap();
    [("ca", true), ("server", false)]
        .iter()
        .for_each(|(name, is_authority)| certificate(keys.path(), name, *is_authority));
    let [ca, chain, key] =
        ["ca.crt", "server.crt", "server.key"].map(|name| keys.path().join(name).display().to_string());
    let served = Served::start(&["--listen", "0.0.0.0:0", "--tls-cert", &chain, "--tls-key", &key]);
    let login = |url: String| output(&mut psql(&url), "SELECT 1");
    let secure = served.url("admin").replace("127.0.0.1", "localhost")
        + &format!("?sslmode=verify-full&sslrootcert={ca}&channel_binding=require");
    assert_eq!(login(secure.clone()).unwrap(), "1\n");
    assert!(login(secure.replace("sesame", "wrong")).unwrap_err().contains("password authentication failed"));
    assert!(login(served.url("admin") + "?sslmode=disable").unwrap_err().contains("only connections with TLS"));
}

#[test]
fn limits_and_malformed_packets_end_only_their_connection() {
    let served = Served::start(&["--max-connections", "1"]);
    let client = RUNTIME.block_on(served.connect("admin"));
    assert!(output(&mut psql(&served.url("admin")), "").unwrap_err().contains("too many clients"));
    let (mut random, startup) = (fastrand::Rng::with_seed(3), b"\0\0\0\x14\0\x03\0\0user\0admin\0\0");
    let mut packets = vec![
        b"\x7f\xff\xff\xff".to_vec(),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        [startup, &b"Q\0\0\0\x0dSELECT 1\0"[..]].concat(),
    ];
    packets.extend(
        (0..50).map(|_| startup.iter().copied().chain(*b"p\0\0\0\x0c").chain((0..8).map(|_| random.u8(..))).collect()),
    );
    for packet in packets {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", served.port)).unwrap(), Vec::new());
        socket.write_all(&packet).unwrap();
        let _ = socket.read_to_end(&mut reply);
        assert!(!reply.ends_with(b"Z\0\0\0\x05I"));
    }
    assert_eq!(RUNTIME.block_on(state(&client, &format!("SELECT '{}'", "x".repeat(17 << 20)))), "54000");
    assert!(RUNTIME.block_on(client.simple_query("SELECT 1")).is_ok());
}

/// Every version of both tables sums to zero, and has all its rows.
#[test]
fn a_hundred_clients_read_through_swaps_and_refreshes() {
    let served = Served::start(&[]);
    let version =
        |n: usize| format!("SELECT k, k % 4 AS part, (k * 2 - 1001) * {n} AS v FROM generate_series(1, 1000) g(k)");
    served.sql(&format!("CREATE TABLE fact AS {}; CREATE MATERIALIZED VIEW cube PARTITION BY (part) AS SELECT part, count(*) AS n, sum(v) AS v FROM fact GROUP BY part", version(1)));
    // One after another, as a hundred proofs of a password at once would outlast the time to log in.
    let clients: Vec<_> = (0..100).map(|_| RUNTIME.block_on(served.connect("admin"))).collect();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let readers = scope.spawn(|| {
            let read = async |client: tokio_postgres::Client| {
                loop {
                    let was_done = is_done.load(Ordering::Relaxed);
                    let rows = client.query("SELECT count(*), sum(v)::bigint FROM fact UNION ALL SELECT sum(n)::bigint, sum(v)::bigint FROM cube", &[]).await?;
                    assert!(rows.len() == 2 && rows.iter().all(|row| (row.get(0), row.get(1)) == (1000_i64, 0_i64)));
                    if was_done {
                        return Ok::<_, tokio_postgres::Error>(());
                    }
                }
            };
            RUNTIME.block_on(try_join_all(clients.into_iter().map(read))).unwrap();
        });
        let writer = scope.spawn(|| {
            for n in 2..5 {
                served.sql(&format!(
                    "CREATE OR REPLACE TABLE staged AS {}; ALTER TABLE fact SWAP WITH staged",
                    version(n)
                ));
                let refresh = Outcome::of(
                    farjoin().current_dir(&served.folder).args([
                        "--db",
                        "db",
                        "-c",
                        "REFRESH MATERIALIZED VIEW cube PRUNE",
                    ]),
                    "",
                );
                assert_eq!(refresh.status, 0, "{}", refresh.stderr);
            }
        });
        let written = writer.join();
        is_done.store(true, Ordering::Relaxed);
        written.and(readers.join()).unwrap();
    });
    assert_eq!(served.sql("SELECT max(v) FROM cube"), "3000\n");
}

#[test]
fn subscriptions_flow_and_one_server_feeds_another() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t (k int PRIMARY KEY, amount numeric(9, 2), at timestamptz, tags text[], s text)",
    );
    let (first, second) = (Served::start(&[]), Served::start(&[]));
    first.sql(&format!(
        "ATTACH '{}' AS src (READ_WRITE); CREATE SUBSCRIPTION live FROM src FOR TABLE t",
        source.address()
    ));
    source.run("INSERT INTO t SELECT n, n / 4.0, '2024-01-01'::timestamptz + n * interval '1 h', ARRAY['a b', NULL], 'it''s \\' || n FROM series");
    wait_until("the rows flow", || {
        output(&mut psql(&first.url("admin")), "SELECT count(*) FROM live.t").is_ok_and(|count| count == "30000\n")
    });
    first.sql("CREATE TABLE staged AS FROM live.t; DROP SUBSCRIPTION live");
    second.sql(&format!("ATTACH '{}' AS first; CREATE TABLE fact (k int); CREATE TABLE new AS FROM first.staged; ALTER TABLE fact SWAP WITH new", first.url("admin")));
    assert_eq!(second.sql("FROM fact WHERE k = 3"), "3|0.75|2024-01-01 03:00:00+00|{\"a b\",NULL}|it's \\3\n");
    let client = Client::new(&format!(
        "ATTACH '{}' AS far (READ_WRITE); {LIST}; CREATE TABLE far.back AS FROM far.fact",
        second.url("admin")
    ));
    client
        .check("SELECT tag, amount, tags FROM a JOIN far.back USING (k)", "p|0.50|[a b, NULL]; q|1.00|[a b, NULL]")
        .fetched(2);
    client
        .check(
            "SELECT count(*), sum(amount), sum(k) FROM far.back WHERE at < '2024-01-01 03:00+00' AND s LIKE 'it%'",
            "2|0.75|3",
        )
        .fetched(1);
    client.check("SELECT k FROM far.back WHERE s IN ('it''s \\7', 'x') AND amount > 0.5", "7").fetched(1);
}
