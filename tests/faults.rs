//! A fault gives a clear error or the right answer, and the next query works.

use futures::TryStreamExt;

use crate::lab::{Client, Kind, MARIADB, POSTGRES, RUNTIME, Source};
use crate::support::postgres::Postgres;
use crate::support::process::wait_until;
use crate::support::relay::Relay;

const SERVERS: [Kind; 3] = [Kind::Postgres, Kind::OdbcPostgres, Kind::MariaDb];

/// The ids of a source's other sessions, or of those that sleep.
pub fn sessions(source: &Source, sleeping: bool) -> Vec<String> {
    let name = &source.database;
    let ids = match source.kind {
        Kind::MariaDb => MARIADB.sql(&format!("SELECT id FROM information_schema.processlist WHERE db = '{name}' AND (state = 'User sleep' OR NOT {sleeping})")),
        _ => POSTGRES.sql("postgres", &format!("SELECT pid FROM pg_stat_activity WHERE datname = '{name}' AND backend_type = 'client backend' AND (wait_event = 'PgSleep' OR NOT {sleeping})")),
    };
    ids.lines().map(str::to_owned).collect()
}

fn kill_sessions(source: &Source) {
    for id in sessions(source, false) {
        source.run(&if source.kind == Kind::MariaDb {
            format!("KILL {id}")
        } else {
            format!("SELECT pg_terminate_backend({id}, 5000)")
        });
    }
}

pub fn slow_source(kind: Kind) -> Source {
    Source::new(
        kind,
        if kind == Kind::MariaDb {
            "CREATE VIEW slow AS SELECT SLEEP(600) AS k"
        } else {
            "CREATE VIEW slow AS SELECT 1 AS k FROM pg_sleep(600)"
        },
    )
}

#[test]
fn a_cut_link_never_passes_for_a_short_table() {
    for kind in SERVERS {
        let source = Source::new(kind, "");
        let (relay, folder) = (Relay::to("127.0.0.1", source.port()), tempfile::tempdir().unwrap());
        let client = Client::new(&format!("ATTACH '{}' AS src", source.address_at(relay.port)));
        relay.cut_after(Some(100_000));
        let error = client.fails(&format!("COPY src.series TO '{}/out.csv'", folder.path().display()), &["src"]);
        assert!(error.is_transient(), "{kind:?}: {error}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        relay.cut_after(None);
        client.check("SELECT count(*) FROM src.series", "30000");
    }
}

#[test]
fn a_killed_backend_fails_only_the_statement_that_it_ran() {
    for kind in SERVERS {
        let source = slow_source(kind);
        let client = source.client("");
        kill_sessions(&source);
        client.check("SELECT count(*) FROM src.series", "30000");
        std::thread::scope(|scope| {
            let running = scope.spawn(|| client.fails("SELECT * FROM src.slow", &["src"]));
            wait_until("the statement runs", || !sessions(&source, true).is_empty());
            kill_sessions(&source);
            let error = running.join().unwrap();
            assert!(error.is_transient(), "{kind:?}: {error}");
        });
        client.check("SELECT count(*) FROM src.series", "30000");
    }
}

#[test]
fn a_restarted_server_is_connected_to_again() {
    let server = Postgres::start(&[], &[], |_| {});
    server.sql("postgres", "CREATE TABLE t AS SELECT 1 AS k; CHECKPOINT");
    let client = Client::new(&format!("ATTACH '{}' AS src", server.url("postgres")));
    client.check("SELECT * FROM src.t", "1");
    server.crash();
    client.check("SELECT * FROM src.t", "1");
}

#[test]
fn a_timeout_or_a_dropped_stream_stops_the_remote_statement() {
    for kind in SERVERS {
        let source = slow_source(kind);
        let client = source.client("");
        let mut rows = RUNTIME.block_on(client.session.query("SELECT * FROM src.slow").stream()).unwrap();
        let reading = RUNTIME.spawn(async move { rows.try_next().await });
        wait_until("the statement runs", || !sessions(&source, true).is_empty());
        reading.abort();
        wait_until("the statement stops", || sessions(&source, true).is_empty());
        client.fails("SET statement_timeout = '1500ms'; SELECT * FROM src.slow", &["timed out"]);
        wait_until("the statement stops", || sessions(&source, true).is_empty());
        client.check("RESET statement_timeout; SELECT count(*) FROM src.series", "30000");
    }
    for kind in [Kind::Sqlite, Kind::OdbcSqlite] {
        let source = Source::new(kind, "CREATE VIEW slow AS SELECT count(*) AS k FROM series a, series b, series c");
        let client = source.client("");
        client.fails("SET statement_timeout = 500; SELECT * FROM src.slow", &["timed out"]);
        // A reader that still ran would keep this writer out.
        source.run("PRAGMA busy_timeout = 60000; DELETE FROM series");
    }
}

#[test]
fn a_changed_column_is_read_as_what_it_is_now() {
    let source = Source::new(Kind::Postgres, "CREATE TABLE t AS SELECT 3 AS k");
    let client = source.client("CREATE VIEW v AS SELECT * FROM src.t");
    client.check("SELECT * FROM v", "3");
    source.run("ALTER TABLE t ALTER k TYPE real USING k / 2.0, ADD added text DEFAULT 'new'");
    client.check("SELECT * FROM v", "1.5|new");
}

#[test]
fn one_statement_sees_one_moment() {
    for kind in [Kind::Postgres, Kind::OdbcPostgres, Kind::MariaDb] {
        let source =
            Source::new(kind, "CREATE TABLE a AS SELECT n FROM series; CREATE TABLE b AS SELECT n FROM series");
        let client = source.client("");
        let sql = "SELECT n FROM src.a UNION ALL SELECT b.n FROM src.b JOIN generate_series(1, 9) g(n) USING (n)";
        let rows = RUNTIME.block_on(client.session.query(sql).stream()).unwrap();
        source.run("DELETE FROM a; DELETE FROM b");
        assert_eq!(
            RUNTIME.block_on(rows.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()))).unwrap(),
            30_009,
            "{kind:?}"
        );
    }
}

#[test]
fn a_runaway_pull_is_stopped() {
    let source = Source::new(Kind::Postgres, "");
    let client = source.client("SET max_remote_rows = 100");
    client.fails("SELECT * FROM src.series", &["max_remote_rows"]);
    assert_eq!(client.run("SELECT count(*) FROM src.series"), "30000");
}

#[test]
fn fifty_sessions_share_four_connections() {
    let (one, two) = (Source::new(Kind::Postgres, ""), Source::new(Kind::Postgres, ""));
    let shared = Client::new(&format!(
        "ATTACH '{}' AS a (MAX_CONNECTIONS 4); ATTACH '{}' AS b (MAX_CONNECTIONS 4)",
        one.address(),
        two.address()
    ));
    std::thread::scope(|scope| {
        for n in 1..=50 {
            let client = Client::of(shared.database.clone());
            scope.spawn(move || {
                let (x, y) = if n % 2 == 0 { ("a", "b") } else { ("b", "a") };
                let sql = format!("SELECT sum(n) FROM (SELECT n FROM {x}.series JOIN {y}.series USING (n) WHERE n <= {n} UNION ALL SELECT n FROM {x}.series WHERE n = 1) u");
                (0..3).for_each(|_| assert_eq!(client.run(&sql), (n * (n + 1) / 2 + 1).to_string()));
            });
        }
    });
    RUNTIME.block_on(shared.database.settle());
    assert_eq!(
        one.run("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'")
            .trim(),
        "0"
    );
    wait_until("no more than the pool is open", || sessions(&one, false).len() <= 4);
    drop(shared);
    wait_until("all are closed", || sessions(&one, false).is_empty() && sessions(&two, false).is_empty());
}
