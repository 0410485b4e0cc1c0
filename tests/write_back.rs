//! Writing to a source.

use crate::lab::{Client, KINDS, Kind, Source};

fn writer(source: &Source, options: &str) -> Client {
    Client::new(&format!("ATTACH '{}' AS src (READ_WRITE{options})", source.address()))
}

#[test]
fn a_new_table_reads_back_as_it_was_written() {
    let rows = "SELECT * FROM (VALUES
        (1, CAST(-32768 AS smallint), -9223372036854775807, true, 1e-1, -12345.67, 'Zoë ''\\ \t大\n?', DATE '0001-01-01', TIMESTAMP '9999-12-31 23:59:59.999999', CAST('a\\\\b' AS bytea)),
        (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
        (3, 0, 0, false, -1.2345678901234567e-30, 0.01, '', DATE '2024-02-29', TIMESTAMP '1969-12-31 00:00:00', CAST(chr(0) AS bytea))
        ) v(\"The Key\", small, big, flag, x, amount, \"select\", day, moment, bytes)";
    for kind in KINDS {
        let source = Source::new(kind, "");
        let client = writer(&source, "");
        let rows = if kind == Kind::OdbcSqlite { &rows.replace("bytea", "text").replace("chr(0)", "1") } else { rows };
        let expected = client.run(rows);
        let expected =
            if kind == Kind::MariaDb { expected.replace("true", "1").replace("false", "0") } else { expected };
        assert_eq!(
            client.run(&format!("CREATE TABLE src.Made AS {rows}; FROM src.made ORDER BY 1")),
            expected,
            "{kind:?}"
        );
        client.fails("CREATE TABLE src.made AS SELECT 1", &["already exists"]);
        client.run("CREATE TABLE IF NOT EXISTS src.made AS SELECT 1 / 0; CREATE OR REPLACE TABLE src.made AS SELECT repeat('é', 70000 * \"the key\") AS s FROM src.made");
        client.check("SELECT sum(length(s)) FROM src.made", "420000");
        client.run("DROP TABLE src.made; DROP TABLE IF EXISTS src.made");
        assert_eq!(client.run("SHOW TABLES FROM src").matches('|').count(), 1, "{kind:?}");
    }
}

#[test]
fn a_failed_write_leaves_nothing() {
    // A farjoin has no key to break.
    for kind in KINDS.into_iter().filter(|kind| *kind != Kind::Farjoin) {
        let source = Source::new(kind, "CREATE TABLE t (k integer PRIMARY KEY, s varchar(3) DEFAULT 'def')");
        let client = writer(&source, ", MAX_CONNECTIONS 1");
        client.run("INSERT INTO src.t (k) SELECT -n FROM src.series WHERE n <= 2");
        client.fails("INSERT INTO src.t (k) SELECT n % 9000 FROM generate_series(1, 9001) g(n)", &["src"]);
        client.fails("INSERT INTO src.t (k) VALUES (5), (-1), (6)", &["src"]);
        client.fails("INSERT INTO src.t VALUES (1, 'a', 2)", &["3 values"]);
        for verb in ["CREATE TABLE src.u", "CREATE OR REPLACE TABLE src.t"] {
            client.fails(
                &format!("{verb} AS SELECT 1 / (n - 9000) AS k FROM generate_series(1, 9000) g(n)"),
                &["division by zero"],
            );
        }
        if !matches!(kind, Kind::Sqlite | Kind::OdbcSqlite) {
            client.fails("INSERT INTO src.t VALUES (1, 'long')", &["too long"]);
        }
        client.check("FROM src.t", "-1|def; -2|def");
        assert_eq!(client.run("SHOW TABLES FROM src").matches('|').count(), 2, "{kind:?}");
        client.fails("BEGIN; DROP TABLE src.t", &["transaction"]);
        source.client("").fails("DROP TABLE src.t", &["READ_WRITE"]);
        writer(&source, "").fails("DELETE FROM src.t", &["only CREATE TABLE, INSERT and DROP TABLE"]);
    }
}

#[test]
fn a_value_that_a_source_would_alter_is_refused() {
    for (kind, value, problem) in [
        (Kind::Sqlite, "12345678901234.56", "digits"),
        (Kind::Sqlite, "CAST('NaN' AS double)", "NaN"),
        (Kind::MariaDb, "CAST('0.00000000000000000000000000000000001' AS numeric)", "places"),
        (Kind::MariaDb, "[1]", "cast it to text"),
        (Kind::OdbcSqlite, "CAST('' AS bytea)", "driver"),
        (Kind::OdbcPostgres, "'a' || chr(0) || 'b'", "zero byte"),
        (Kind::Postgres, "'a' || chr(0) || 'b'", "0x00"),
    ] {
        writer(&Source::new(kind, ""), "").fails(&format!("CREATE TABLE src.t AS SELECT {value} AS v"), &[problem]);
    }
}

#[test]
fn a_column_gets_the_value_and_not_its_spelling() {
    let source = Source::new(Kind::MariaDb, "CREATE TABLE t (one bit(1), all_bits bit(64))");
    let client = writer(&source, "");
    client.run("INSERT INTO src.t VALUES (1, 18446744073709551615), (0, 5), (NULL, 256)");
    client.check("FROM src.t", "1|18446744073709551615; 0|5; NULL|256");
    let source = Source::new(Kind::Sqlite, "CREATE TABLE t (code string)");
    writer(&source, "").fails("INSERT INTO src.t VALUES ('007')", &["would become a number"]);
    writer(&source, "").run("INSERT INTO src.t VALUES ('7'), ('nan')");
}

#[test]
fn postgres_takes_every_type_in_binary_and_in_text() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (n numeric, d numeric(30, 5), r real, at timestamptz, day date, span interval, clock time);
         INSERT INTO t SELECT n::numeric, n::numeric, 'NaN', '2024-01-01 10:00+02', 'infinity', '-1 mon 2 days 00:00:00.000001', '23:59:59.5'
         FROM unnest('{0, 1, -1, 10000, 0.0001, 0.00001, 1000000.5, -99999999.99999, 123456789012345678901234.5, 20}'::text[]) n;
         CREATE TABLE u AS SELECT t.*, gen_random_uuid() AS id, 'ok'::mood AS m, '{\"a\": \"\\t\"}'::jsonb AS j, '10.0.0.1'::inet AS ip,
         ARRAY['a\"\\', NULL, 'NULL', ''] AS words, ARRAY[1.5] AS numbers, 'x'::char(3) AS c, '\\x00ff'::bytea AS b FROM t;
         CREATE TABLE t2 (LIKE t); CREATE TABLE u2 (LIKE u)",
    );
    let client = writer(&source, "");
    client.run("SET time_zone = 'Asia/Kolkata'; INSERT INTO src.t2 FROM src.t; INSERT INTO src.u2 FROM src.u; CREATE TABLE src.t3 AS FROM src.t");
    for (copy, original) in [("t2", "t"), ("t3", "t"), ("u2", "u")] {
        assert_eq!(source.run(&format!("TABLE {copy}")), source.run(&format!("TABLE {original}")));
    }
    let types = |table| {
        source.run(&format!("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass ORDER BY attnum"))
    };
    assert_eq!(types("t3"), types("t"));
    client.run("INSERT INTO src.t2 (at) VALUES ('2030-01-01 05:30')");
    assert_eq!(source.run("SELECT max(at) FROM t2"), "2030-01-01 00:00:00+00\n");
}
