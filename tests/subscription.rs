//! Subscriptions.

use std::process::{Child, Command, Stdio};

use itertools::Itertools;

use crate::command_line::farjoin;
use crate::durability::open;
use crate::lab::{Client, Kind, RUNTIME, Source};
use crate::support::postgres::{Postgres, program, psql};
use crate::support::process::{output, wait_until};
use crate::support::relay::Relay;

const LEFT_THERE: &str = "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()), count(*) FROM pg_publication";

fn subscribe(address: &str, tables: &str) -> String {
    format!(
        "ATTACH IF NOT EXISTS '{address}' AS src (READ_WRITE); CREATE SUBSCRIPTION IF NOT EXISTS live FROM src FOR TABLE {tables};"
    )
}

#[track_caller]
fn assert_equal(client: &Client, table: &str) {
    let rows = |sql: String| client.cells(&sql).unwrap().into_iter().sorted().collect_vec();
    let (here, there) = (rows(format!("SYNC SUBSCRIPTION live; FROM live.{table}")), rows(format!("FROM src.{table}")));
    assert!(
        here == there,
        "{table}: {} and {} rows; {:.600?}",
        here.len(),
        there.len(),
        here.iter().zip(&there).find(|(a, b)| a != b)
    );
}

/// Changes when a table is copied again.
fn copy_ids(folder: &tempfile::TempDir) -> String {
    let catalog = rusqlite::Connection::open(folder.path().join("catalog.sqlite")).unwrap();
    catalog
        .query_row(
            "SELECT group_concat(id) FROM (SELECT rows ->> 'id' AS id FROM records WHERE rows <> '' ORDER BY 1)",
            [],
            |row| row.get(0),
        )
        .unwrap()
}

#[test]
fn changes_that_the_log_leaves_out_are_found() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF t DEFAULT; CREATE SCHEMA away;
         CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 9); INSERT INTO u TABLE t;
         CREATE PUBLICATION p FOR TABLES IN SCHEMA public WITH (publish_via_partition_root); DROP TABLE series",
    );
    let client = source.client("CREATE SUBSCRIPTION live FROM src PUBLICATION p; SYNC SUBSCRIPTION live");
    for (table, unseen) in [
        (
            "t",
            "ALTER TABLE t DETACH PARTITION leaf; DELETE FROM leaf WHERE id = 1; ALTER TABLE t ATTACH PARTITION leaf DEFAULT",
        ),
        ("u", "ALTER TABLE u SET SCHEMA away; DELETE FROM away.u WHERE id = 1; ALTER TABLE away.u SET SCHEMA public"),
        (
            "u",
            "ALTER PUBLICATION p DROP TABLES IN SCHEMA public; DELETE FROM u WHERE id = 2; ALTER PUBLICATION p ADD TABLES IN SCHEMA public",
        ),
        (
            "u",
            "ALTER PUBLICATION p SET (publish = 'insert'); DELETE FROM u WHERE id = 3; \
             ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')",
        ),
    ] {
        source.run(&format!("BEGIN; {unseen}; COMMIT"));
        assert_equal(&client, table);
    }
    RUNTIME.block_on(client.database.close());
}

#[test]
fn every_kind_of_change_arrives_without_a_new_copy() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TYPE mood AS ENUM ('ok', 'sad');
         CREATE TABLE typed (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), n numeric, x float8, r real, flag bool, c char(3), b bytea, day date,
            at timestamptz, clock time, span interval, m mood, ip inet, j jsonb, words char(2)[], spans interval[], during tstzrange, o oid);
         CREATE TABLE large (a int, b text, n int, doc text, twice int GENERATED ALWAYS AS (n * 2 + length(doc)) STORED, PRIMARY KEY (b, a));
         ALTER TABLE large ALTER doc SET STORAGE EXTERNAL;
         INSERT INTO large SELECT n, 'k' || n % 2, n, repeat(md5(n::text), 300) FROM generate_series(1, 9) n;
         CREATE TABLE bag (x float8, s text, l int[]); ALTER TABLE bag REPLICA IDENTITY FULL;
         INSERT INTO bag VALUES (0, NULL, '{1}'), ('-0', NULL, '{1}'), (1, 'a', NULL), (1, 'a', NULL), (1, 'a', NULL), (NULL, NULL, NULL);
         CREATE TABLE parts (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (v int, id int NOT NULL); ALTER TABLE parts ATTACH PARTITION high DEFAULT; INSERT INTO parts VALUES (1, 1), (20, 2)",
    );
    let folder = tempfile::tempdir().unwrap();
    let client = open(&folder);
    client.run(&format!("{} SYNC SUBSCRIPTION live", subscribe(&source.address(), "typed, Large, public.bag, parts")));
    let copies = copy_ids(&folder);
    for (table, change) in [
        (
            "typed",
            r#"INSERT INTO typed VALUES (DEFAULT, -0.50, 'NaN', 0.1, true, 'a ', '\x00ff', '0044-03-15 BC', '2024-01-01 10:00:00.5+02', '01:02',
            '-1 year 2 mons -3 days -100:00:00.5', 'sad', '10.0.0.1', '{"a": 1}', '{"", NULL, "\"", "\\", a, ","}', '{1 day, 1 sec}', '[2024-01-01,)', 4000000000),
            (DEFAULT, 1e20, '-Infinity', 1e-30, false, '', '', 'infinity', '-infinity', NULL, '0', NULL, NULL, 'null', '{}', NULL, 'empty', 0)"#,
        ),
        (
            "typed",
            "INSERT INTO typed DEFAULT VALUES; UPDATE typed SET n = n + 1; DELETE FROM typed WHERE m IS NULL AND flag",
        ),
        (
            "large",
            "UPDATE large SET n = -1 WHERE a = 2; UPDATE large SET a = 40 WHERE a = 4; UPDATE large SET n = 0 WHERE a = 40",
        ),
        (
            "large",
            "BEGIN; INSERT INTO large VALUES (50, 'z', 0, repeat('z', 30000)); UPDATE large SET a = 1, b = 'k1x' WHERE a = 50; DELETE FROM large WHERE b = 'k1'; COMMIT",
        ),
        (
            "large",
            "BEGIN; DELETE FROM large; ROLLBACK; BEGIN; UPDATE large SET a = -a; SAVEPOINT s; DELETE FROM large; ROLLBACK TO s; UPDATE large SET a = -a; COMMIT",
        ),
        ("bag", "DELETE FROM bag WHERE ctid IN ('(0,2)', '(0,3)', '(0,4)'); UPDATE bag SET s = 'b' WHERE x IS NULL"),
        ("bag", "INSERT INTO bag VALUES (1, 'a', NULL), (1, 'a', NULL); UPDATE bag SET l = '{2}' WHERE x = 1"),
        (
            "parts",
            "UPDATE parts SET id = 30 WHERE id = 1; UPDATE parts SET v = 9; INSERT INTO parts SELECT n, n FROM generate_series(100, 90000) n",
        ),
    ] {
        source.run(change);
        assert_equal(&client, table);
        assert_eq!(copy_ids(&folder), copies, "{change}");
    }
    client.fails("DELETE FROM live.bag", &["subscribed table", "read-only"]);
    client.fails("DETACH src CASCADE", &["subscription \"live\" needs source"]);
    client.fails("CREATE VIEW v AS FROM live.bag; DROP SUBSCRIPTION live", &["view \"v\" needs"]);
    client.run("DROP SUBSCRIPTION live CASCADE");
    assert_eq!(source.run(LEFT_THERE), "0|0\n");
}

#[test]
fn a_backlog_is_taken_once_whether_or_not_the_source_will_run_its_query() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t (n int, at timestamptz, x float8); ALTER TABLE t REPLICA IDENTITY FULL",
    );
    let folder = tempfile::tempdir().unwrap();
    let client = open(&folder);
    client.run(&format!("{} SYNC SUBSCRIPTION live", subscribe(&source.address(), "t")));
    let (copies, database) = (copy_ids(&folder), &source.database);
    // Only the query writes a temporary file.
    let written = || source.run("SELECT temp_files FROM pg_stat_database WHERE datname = current_database()");
    for (limit, is_queried) in [("-1", true), ("0", false)] {
        source.run(&format!(
            "ALTER DATABASE {database} SET work_mem = '1MB'; ALTER DATABASE {database} SET temp_file_limit = {limit}"
        ));
        let before = written();
        source.run(&"INSERT INTO t SELECT n, now(), 0.1::float8 * n FROM series;".repeat(3));
        source.run("DELETE FROM t WHERE n % 1000 = 0");
        assert_equal(&client, "t");
        wait_until("the query has run", || !is_queried || written() != before);
        source.run("INSERT INTO t VALUES (0)");
        assert_equal(&client, "t");
    }
    assert_eq!(copy_ids(&folder), copies);
    client.run("DROP SUBSCRIPTION live");
}

#[test]
fn a_changed_shape_or_a_lost_slot_is_copied_again() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, v int, m mood DEFAULT 'ok'); INSERT INTO t VALUES (1, 1), (2, 2);
         CREATE TABLE other (id int PRIMARY KEY)",
    );
    let folder = tempfile::tempdir().unwrap();
    let client = open(&folder);
    client.run(&subscribe(&source.address(), "t, other"));
    client.fails("FROM live.t", &["not loaded yet"]);
    let slots = "FROM pg_replication_slots WHERE database = current_database()";
    for change in [
        "ALTER TABLE t ADD extra int DEFAULT 7",
        "ALTER TABLE t ALTER v TYPE int USING v * 2",
        "ALTER TABLE t DROP extra; INSERT INTO t VALUES (3, 3); ALTER TABLE t ADD extra int DEFAULT 8",
        "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
        "INSERT INTO t VALUES (4); TRUNCATE t; INSERT INTO t VALUES (5)",
        "DROP TABLE t; CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('new')",
        &format!("SELECT pg_drop_replication_slot(slot_name) {slots}; INSERT INTO t VALUES ('lost')"),
        &format!(
            "INSERT INTO t VALUES ('skipped'); SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {slots}"
        ),
        "SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \\gexec\nINSERT INTO t VALUES ('unpublished')",
    ] {
        wait_until("the slot is free", || source.run(&format!("SELECT bool_or(active) {slots}")) == "f\n");
        source.run(change);
        assert_equal(&client, "t");
    }
    source.run("ALTER TABLE t RENAME TO u; INSERT INTO other VALUES (1)");
    client.fails("SYNC SUBSCRIPTION live", &["live.t", "is gone"]);
    client.fails("FROM live.t", &["has stopped following"]);
    client.check(
        "SELECT table_name, state, rows, retained_wal_bytes >= 0, error IS NULL FROM system.subscriptions",
        "other|live|1|true|true; t|failed|4|true|false",
    );
    client.fails(
        "ALTER SUBSCRIPTION live DROP TABLE t; ALTER SUBSCRIPTION live DISABLE; SYNC SUBSCRIPTION live",
        &["disabled"],
    );
    client.run("ALTER SUBSCRIPTION live ENABLE; ALTER SUBSCRIPTION live ADD TABLE u");
    assert_equal(&client, "u");
    client.run("DROP SUBSCRIPTION live");
}

#[test]
fn a_publications_filter_and_columns_hold_from_the_first_copy() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t AS SELECT n AS id, n AS v, 'x' AS secret FROM series; ALTER TABLE t ADD PRIMARY KEY (id); CREATE TABLE heir () INHERITS (t);
         INSERT INTO heir VALUES (1000); CREATE PUBLICATION \"It's\" FOR TABLE ONLY t (id, v) WHERE (id % 1000 = 0);
         CREATE PUBLICATION partly FOR TABLE ONLY t WITH (publish = 'insert')",
    );
    let client = source.client("");
    client.fails("CREATE SUBSCRIPTION live FROM src FOR TABLE t", &["READ_WRITE"]);
    client.fails("CREATE SUBSCRIPTION live FROM src PUBLICATION partly", &["leaves out some kinds"]);
    client.run("CREATE SUBSCRIPTION live FROM src PUBLICATION \"It's\"; SYNC SUBSCRIPTION live; CREATE MATERIALIZED VIEW m PARTITION BY (id / 10000) AS FROM live.t");
    source.run("UPDATE ONLY t SET id = -id WHERE id = 1000; UPDATE t SET id = 1 - id WHERE id = 3001; UPDATE t SET id = -1 WHERE id = 2000");
    let all = "SYNC SUBSCRIPTION live; REFRESH MATERIALIZED VIEW m PRUNE; FROM m WHERE id < 4000 ORDER BY id; SELECT partitions_rebuilt FROM system.refreshes";
    assert_eq!(client.run(all), "-3000|3001; -1000|1000; 3000|3000; 1");
    client.fails("ALTER SUBSCRIPTION live ADD TABLE series", &["not in publication"]);
    assert_eq!(source.run("SELECT temporary FROM pg_replication_slots WHERE database = current_database()"), "t\n");
    RUNTIME.block_on(client.database.close());
    assert_eq!(source.run(LEFT_THERE), "0|2\n");
}

#[test]
fn what_would_harm_the_source_is_refused_with_the_fix() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE VIEW v AS TABLE t;
         CREATE TABLE parts (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF parts DEFAULT; ALTER TABLE parts REPLICA IDENTITY FULL;
         CREATE TABLE elder (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (elder); CREATE USER plain; CREATE USER follower REPLICATION; GRANT SELECT ON t TO follower",
    );
    for (user, tables, fix) in [
        ("postgres", "t, series", "ALTER TABLE series REPLICA IDENTITY FULL"),
        ("postgres", "deferred", "replica identity"),
        ("postgres", "parts", "ALTER TABLE leaf REPLICA IDENTITY FULL"),
        ("postgres", "v", "not an ordinary"),
        ("postgres", "elder", "inherit"),
        ("plain", "t", "ALTER ROLE"),
        ("follower", "t", "ownership"),
    ] {
        let client = Client::new("");
        client.fails(&subscribe(&source.address().replace("postgres@", &format!("{user}@")), tables), &[fix]);
        assert_eq!((source.run(LEFT_THERE).as_str(), client.run("FROM system.subscriptions").as_str()), ("0|0\n", ""));
    }
    let plain = Postgres::start(&[], &[], |_| {});
    Client::new("").fails(&subscribe(&plain.url("postgres"), "t"), &["wal_level = logical"]);
}

#[test]
fn an_idle_subscription_frees_the_log_and_adding_a_table_pauses_no_other() {
    let source =
        Source::new(Kind::Postgres, "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE later (id int PRIMARY KEY)");
    let folder = tempfile::tempdir().unwrap();
    let (following, other) = (open(&folder), open(&folder));
    RUNTIME.block_on(async { following.database.follow() });
    other.run(&format!("{} SYNC SUBSCRIPTION live", subscribe(&source.address(), "t")));
    let end = source.run("UPDATE series SET n = 0; SELECT pg_current_wal_lsn()");
    let freed = format!(
        "SELECT confirmed_flush_lsn >= '{}' FROM pg_replication_slots WHERE database = current_database()",
        end.trim()
    );
    wait_until("the log is acknowledged", || source.run(&freed) == "t\n");
    // It writes before the table is published, and holds up its copy by staying open.
    let mut writer = psql(&source.address()).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    std::io::Write::write_all(writer.stdin.as_mut().unwrap(), b"BEGIN; INSERT INTO later VALUES (1);\n").unwrap();
    wait_until("it has written", || {
        source.run("SELECT count(*) FROM pg_locks WHERE relation = 'later'::regclass") == "1\n"
    });
    other.run("ALTER SUBSCRIPTION live ADD TABLE later");
    source.run("INSERT INTO t VALUES (1); INSERT INTO later VALUES (2)");
    wait_until("the other table flows", || other.run("FROM live.t") == "1");
    other.fails("FROM live.later", &["not loaded yet"]);
    std::io::Write::write_all(&mut writer.stdin.take().unwrap(), b"COMMIT;\n").unwrap();
    writer.wait().unwrap();
    assert_eq!(other.run("SYNC SUBSCRIPTION live; SELECT sum(id) FROM live.later; DROP SUBSCRIPTION live"), "3");
    assert_eq!(source.run(LEFT_THERE), "0|0\n");
}

#[test]
fn five_hundred_tables_share_one_slot() {
    let each = |sql: &str| (0..500).map(|n| sql.replace('#', &n.to_string())).collect_vec();
    let source =
        Source::new(Kind::Postgres, &each("CREATE TABLE t# (id int PRIMARY KEY); INSERT INTO t# VALUES (#);").concat());
    let client = Client::new(&subscribe(&source.address(), &each("t#").join(", ")));
    source.run(&each("INSERT INTO t# VALUES (1000); DELETE FROM t# WHERE id = # AND id % 2 = 0;").concat());
    assert_eq!(
        client.run("SYNC SUBSCRIPTION live; SELECT state, count(*), sum(rows) FROM system.subscriptions GROUP BY 1"),
        "live|500|750"
    );
    assert_eq!(
        (source.run(LEFT_THERE).as_str(), client.run("FROM live.t499 ORDER BY 1").as_str()),
        ("1|1\n", "499; 1000")
    );
    RUNTIME.block_on(client.database.close());
}

/// Ends its process when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// pgbench keeps three sums equal in every transaction, so a reader can tell a torn one.
#[test]
fn no_fault_in_any_phase_loses_or_repeats_a_change() {
    const TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_tellers", "pgbench_branches", "pgbench_history"];
    let server = Postgres::start(&[], &["wal_level=logical"], |_| {});
    let (url, relay) = (server.url("postgres"), Relay::to("127.0.0.1", server.port));
    output(Command::new(program("pgbench")).args(["-iq", &url]), "").unwrap();
    server.sql(
        "postgres",
        "DELETE FROM pgbench_accounts WHERE aid > 30000; ALTER TABLE pgbench_history REPLICA IDENTITY FULL",
    );
    let script = server.folder.join("transfer.sql");
    std::fs::write(&script, "\\set a random(1, 30000)\n\\set d random(-50, 50)\nBEGIN; UPDATE pgbench_accounts SET abalance = abalance + :d WHERE aid = :a;\n\
        UPDATE pgbench_tellers SET tbalance = tbalance + :d WHERE tid = :a % 10 + 1;\nINSERT INTO pgbench_history (aid, delta) VALUES (:a, :d);\nEND;\n").unwrap();
    let pgbench = || {
        Process(
            Command::new(program("pgbench"))
                .args(["-n", "-c2", "-R200", "-T600", "-f"])
                .arg(&script)
                .arg(&url)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let setup = subscribe(&url.replace(&server.port.to_string(), &relay.port.to_string()), &TABLES.join(", "));
    let sums = "SELECT (SELECT sum(abalance) FROM live.pgbench_accounts), (SELECT sum(tbalance) FROM live.pgbench_tellers), (SELECT coalesce(sum(delta), 0) FROM live.pgbench_history)";
    let mut writer = pgbench();
    for fault in ["kill", "cut", "restart"] {
        let folder = tempfile::tempdir().unwrap();
        let reader = open(&folder);
        let follow = || {
            Process(
                farjoin()
                    .arg("--db")
                    .arg(folder.path())
                    .args(["-c", &format!("{setup}{}", "SYNC SUBSCRIPTION live;".repeat(5000))])
                    .spawn()
                    .unwrap(),
            )
        };
        let mut follower = follow();
        let has = |sql: &str| output(&mut psql(&url), sql).is_ok_and(|rows| !rows.is_empty());
        let phases: [&dyn Fn() -> bool; 4] = [
            &|| has("SELECT 1 FROM pg_publication"),
            &|| {
                has("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'COPY%' AND application_name = 'farjoin'")
                    || reader.cells(sums).is_ok()
            },
            &|| reader.cells("FROM live.pgbench_tellers").is_ok(),
            &|| reader.cells(sums).is_ok(),
        ];
        for phase in phases {
            wait_until("the next phase", || {
                if follower.0.try_wait().unwrap().is_some() {
                    follower = follow();
                }
                phase()
            });
            match fault {
                "kill" => follower.0.kill().unwrap(),
                "cut" => relay.cut_all(),
                _ => writer = (server.crash(), pgbench()).1,
            }
            assert!(reader.cells(sums).map_or(true, |sums| sums[0].iter().all_equal()), "{fault}");
        }
        drop((follower, writer));
        wait_until("pgbench has left", || !has("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'"));
        let totals = |place| {
            TABLES.map(|table| format!("SELECT count(*) FROM (FROM src.{table} EXCEPT ALL FROM {place}.{table}); SELECT count(*) FROM {place}.{table};")).concat()
        };
        assert_eq!(
            reader.run(&format!("{setup} SYNC SUBSCRIPTION live; {}", totals("live"))),
            reader.run(&totals("src")),
            "{fault}"
        );
        assert_eq!(server.sql("postgres", LEFT_THERE), "1|1\n");
        reader.run("DROP SUBSCRIPTION live");
        writer = pgbench();
    }
}
