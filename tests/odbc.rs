//! What is particular to ODBC drivers.

use farjoin::Purpose;

use crate::command_line::{Outcome, farjoin};
use crate::lab::{Client, Kind, MARIADB, POSTGRES, Source};
use crate::support::process::output;

#[test]
fn a_missing_driver_lists_the_installed_ones() {
    let client = Client::new("");
    client.fails("ATTACH 'odbc:Driver={Absent};PWD=x' AS src", &["Absent", "MariaDB Unicode", "SQLite3"]);
    client.fails("ATTACH 'odbc:DSN=absent' AS src", &["data source \"absent\""]);
}

#[test]
fn long_and_wide_text_is_whole_through_a_dsn_in_any_locale() {
    let folder = tempfile::tempdir().unwrap();
    for kind in [Kind::MariaDb, Kind::OdbcPostgres, Kind::OdbcSqlite] {
        let (long, wide) = ("大🙂".repeat(100_000), "€".repeat(300));
        let text = if kind == Kind::MariaDb { "longtext" } else { "text" };
        let source = Source::new(
            kind,
            &format!(
                "CREATE TABLE t (\"名\" varchar(300), doc {text}); INSERT INTO t VALUES ('{wide}', '{long}'), ('大', 'x')"
            ),
        );
        let attributes = source.address().replace("odbc:", "").replace(['{', '}'], "").replace(';', "\n");
        std::fs::write(
            folder.path().join("odbc.ini"),
            format!("[warehouse]\n{}\n", attributes.replace("Uid=", "Username=")),
        )
        .unwrap();
        for locale in ["C", "C.UTF-8"] {
            let sql = "ATTACH 'odbc:DSN=warehouse' AS w; SELECT * FROM w.t WHERE 名 <> '大'; SELECT max(名) FROM w.t WHERE doc > '大'";
            let mut command = farjoin();
            command.env("ODBCINI", folder.path().join("odbc.ini")).env("LC_ALL", locale).args([
                "--format=csv",
                "--no-header",
                "-c",
                sql,
            ]);
            let outcome = Outcome::of(&mut command, "");
            assert!(
                outcome.stdout == format!("{wide},{long}\n{wide}\n"),
                "{kind:?} in {locale}: {} {:.80}",
                outcome.stderr,
                outcome.stdout
            );
        }
    }
}

#[test]
fn a_buffering_driver_reads_in_pages() {
    let source = Source::new(
        Kind::MariaDb,
        "CREATE TABLE t (day date, name varchar(9), n int, PRIMARY KEY (day, name));
         INSERT INTO t SELECT IF(n % 2, '0000-00-00', '2024-01-01'), CONCAT(IF(n % 3, 'a', 'B'), n), n FROM series",
    );
    let sent = source
        .client("")
        .check("CREATE OR REPLACE TABLE r AS SELECT n FROM src.t; SELECT count(*), sum(n) FROM r", "30000|450015000");
    assert!(sent.of(Purpose::Scan).count() > 2 && sent.rows() == 30_000, "{}", sent.sql());
}

#[test]
fn a_source_that_refuses_temporary_tables_gets_batches() {
    let source = Source::new(Kind::MariaDb, "");
    MARIADB
        .sql(&format!("CREATE USER reader@'127.0.0.1'; GRANT SELECT ON {}.* TO reader@'127.0.0.1'", source.database));
    let join =
        "SET join_reduction = 'staged'; SELECT sum(n) FROM generate_series(1, 5000) g(n) JOIN src.series USING (n)";
    let client = Client::new(&format!("ATTACH '{}' AS src", source.address().replace("root", "reader")));
    assert_eq!(client.check(join, "12502500").fetched(5000).of(Purpose::Scan).count(), 2);
    // The same name is free again in the same session, so the table was dropped.
    let client = Client::new(&format!("ATTACH '{}' AS src (MAX_CONNECTIONS 1)", source.address()));
    (0..2).for_each(|_| assert_eq!(client.check(join, "12502500").of(Purpose::Scan).count(), 1));
}

#[test]
fn a_drivers_message_shows_no_password() {
    let address = format!(
        "odbc:Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={};Uid=postgres;Pwd=hunter2;Database=hunter2",
        POSTGRES.port
    );
    let error = Client::new("").fails(&format!("ATTACH '{address}' AS src"), &["does not exist"]);
    assert!(!format!("{error} {error:?}").contains("hunter2") && !error.is_transient(), "{error}");
}

/// A client of this MariaDB source, through a driver that has only wide calls and takes it for another system.
fn disguised(source: &Source, system: &str) -> Client {
    let folder = tempfile::tempdir().unwrap();
    let driver = folder.path().join("libmaodbc-wide.so");
    let real = format!("-DDRIVER=\"/usr/lib/{}-linux-gnu/odbc/libmaodbc.so\"", std::env::consts::ARCH);
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-shared", "-fPIC", &real, &format!("-DSYSTEM=\"{system}\""), "-xc", "-", "-ldl", "-o"]);
    output(compiler.arg(&driver), include_str!("drivers/wide_only.c")).unwrap();
    let address = source.address().replace("{MariaDB Unicode}", &driver.display().to_string());
    Client::new(&format!("ATTACH '{address}' AS src (READ_WRITE, MAX_CONNECTIONS 1)"))
}

#[test]
fn untested_drivers_are_asked_for_wide_text_and_whole_floats() {
    let source = Source::new(
        Kind::MariaDb,
        "CREATE TABLE t (n int, s varchar(9), x double); INSERT INTO t VALUES (1, 'é大🙂', 0.1e0 + 0.2e0), (2, NULL, NULL)",
    );
    let rows = "1|é大🙂|0.30000000000000004; 2|NULL|NULL";
    let sent = disguised(&source, "Other").check("SELECT t.* FROM (VALUES (1), (2)) v(n) JOIN src.t USING (n)", rows);
    assert!(sent.sql().contains("`n` IN (1, 2)"), "{}", sent.sql());
    disguised(&source, "DB2").check("FROM remote_query('src', 'SELECT * FROM t')", rows);
}

#[test]
fn a_driver_with_only_wide_calls_gets_text_whole() {
    let source =
        Source::new(Kind::MariaDb, "CREATE TABLE t (\"名\" varchar(9)); INSERT INTO t VALUES ('é'), ('大'), ('e')");
    let client = disguised(&source, "MariaDB");
    client.check("SELECT count(*) FROM src.t WHERE 名 IN ('é', '大')", "2");
    client.check("SELECT größe FROM remote_query('src', 'SELECT CHAR_LENGTH(''大é'') AS größe')", "2");
    client.check("CREATE OR REPLACE TABLE src.ü AS SELECT 'ß' AS ö; SELECT ö FROM src.ü", "ß");
}

#[test]
fn a_views_text_of_another_collation_is_filtered() {
    let source = Source::new(
        Kind::MariaDb,
        "SET collation_connection = utf8mb4_unicode_ci;
         CREATE TABLE t (n int, name varchar(9)); INSERT INTO t VALUES (1, 'a'), (2, 'b');
         CREATE VIEW v AS SELECT name, CASE WHEN n > 1 THEN 'hi' ELSE 'lo' END AS size FROM t",
    );
    let sent = source.client("").check("SELECT name FROM src.v WHERE size = 'lo' AND name = 'a'", "a");
    assert!(sent.sql().contains("`name` = 'a'"), "{}", sent.sql());
}

#[test]
fn no_option_of_postgresqls_driver_alters_a_value() {
    let source = Source::new(Kind::OdbcPostgres, "CREATE TABLE t (s text); INSERT INTO t VALUES ('Zoë'), (E'a\\nb')");
    let options = "LFConversion=1;Protocol=7.4;ConnSettings=set client_encoding=latin1";
    let client = Client::new(&format!("ATTACH '{};{options}' AS src", source.address()));
    client.check("SELECT sum(length(s)) FROM src.t WHERE s IN ('Zoë', E'a\\nb')", "6");
    client.check(
        "FROM remote_query('src', 'SELECT DATE ''0044-03-15 BC'' a, TIMESTAMP ''infinity'' b, true c, TIMESTAMPTZ ''2024-01-01 00:00+02'' d')",
        "-0043-03-15|infinity|true|2023-12-31 22:00:00+00",
    );
}
