//! Every type is read exactly or as text. Both runs of a check share the decoders, so the values here are literal.

use crate::lab::{Kind, Source};

/// Reads a table that has a column of each type, with one row of these values and one of NULLs.
fn read_each(kind: Kind, prelude: &str, cases: &[(&str, &str, &str)]) {
    let columns =
        cases.iter().enumerate().map(|(n, (declared, ..))| format!("c{n} {declared}")).collect::<Vec<_>>().join(", ");
    let values = cases.iter().map(|(_, value, _)| *value).collect::<Vec<_>>().join(", ");
    let nulls = vec!["NULL"; cases.len()].join(", ");
    let source = Source::new(
        kind,
        &format!("{prelude} CREATE TABLE t (n int, {columns}); INSERT INTO t VALUES (1, {values}), (2, {nulls})"),
    );
    let client = source.client("");
    for (n, (declared, _, expected)) in cases.iter().enumerate() {
        assert_eq!(
            client.run(&format!("SELECT c{n} FROM src.t ORDER BY n")),
            format!("{expected}; NULL"),
            "{declared} on {kind:?}"
        );
        if !expected.starts_with('[') {
            let join = format!("SELECT /*+ LARGE(t) */ n FROM own JOIN src.t t ON t.c{n} = own.k");
            client.check(&format!("CREATE OR REPLACE TABLE own AS SELECT c{n} AS k FROM src.t; {join}"), "1");
            client.check(&format!("SELECT n FROM src.t WHERE c{n} IS NULL"), "2");
        }
    }
}

#[test]
fn postgres() {
    let prelude =
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok', 'Bad'); CREATE TYPE pair AS (a int, b text);
                   CREATE DOMAIN cents AS numeric(6, 2); CREATE DOMAIN price AS cents; CREATE DOMAIN temper AS mood;";
    let widest = "123456789012345678901234567890.123456789012345678901234567891";
    let scalars = [
        ("boolean", "true", "true"),
        ("smallint", "-32768", "-32768"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("oid", "4294967295", "4294967295"),
        ("real", "0.1", "0.1"),
        ("float8", "0.30000000000000004", "0.30000000000000004"),
        ("float8", "'NaN'", "NaN"),
        ("numeric", widest, widest),
        ("numeric", "-0.00001", "-0.00001"),
        ("numeric(38, 0)", "-99999999999999999999999999999999999999", "-99999999999999999999999999999999999999"),
        ("numeric(50, 3)", "10000", "10000.000"),
        ("numeric(2, -3)", "12000", "12000"),
        ("price", "-1.5", "-1.50"),
        ("date", "'0001-01-01'", "0001-01-01"),
        ("date", "'-infinity'", "-infinity"),
        ("timestamp", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
        ("timestamptz", "'2024-03-10 02:30-07'", "2024-03-10 09:30:00+00"),
        ("timestamptz", "'infinity'", "infinity"),
        ("time", "'23:59:59.5'", "23:59:59.5"),
        ("interval", "'1 year 2 mons 3 days 04:05:06.5'", "1 year 2 mons 3 days 04:05:06.5"),
        ("char(5)", "'ab'", "ab"),
        ("text", "repeat('é', 3)", "ééé"),
        ("citext", "'MiXed'", "MiXed"),
        ("name", "'x'", "x"),
        ("bytea", "'\\x00ff5c'", "\\x00ff5c"),
        ("uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("mood", "'Bad'", "Bad"),
        ("temper", "'Bad'", "Bad"),
        ("jsonb", "'{\"a\":1}'", "{\"a\": 1}"),
        ("inet", "'127.0.0.1'", "127.0.0.1"),
        ("pair", "ROW(NULL, NULL)", "(,)"),
        ("int4range", "'(0,5)'", "[1,5)"),
        ("bit(3)", "B'101'", "101"),
        ("timetz", "'10:00+02'", "10:00:00+02"),
    ];
    let arrays = [
        ("int[]", "'{1,NULL}'", "[1, NULL]"),
        ("mood[]", "'{ok}'", "[ok]"),
        ("price[]", "'{2}'", "[2.00]"),
        ("point[]", "'{\"(1,2)\"}'", "{\"(1,2)\"}"),
    ];
    read_each(Kind::Postgres, prelude, &[&scalars[..], &arrays].concat());
    read_each(Kind::OdbcPostgres, prelude, &[&scalars[..], &[("int[]", "'{1,NULL}'", "{1,NULL}")]].concat());
}

#[test]
fn mariadb() {
    let cases = [
        ("tinyint(1)", "2", "2"),
        ("int unsigned", "4294967295", "4294967295"),
        ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
        ("int(5) zerofill", "42", "42"),
        ("decimal(65, 30)", "-0.000000000000000000000000000001", "-0.000000000000000000000000000001"),
        ("float", "16777215", "16777215.0"),
        ("double", "0.30000000000000004", "0.30000000000000004"),
        ("double(5, 2)", "1.1", "1.1"),
        ("bit(9)", "257", "257"),
        ("year", "1999", "1999"),
        ("date", "'1000-01-01'", "1000-01-01"),
        ("datetime(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
        ("timestamp NULL", "'2024-01-01 12:00:00'", "2024-01-01 12:00:00+00"),
        ("time", "'-838:59:59'", "-838:59:59"),
        ("char(5)", "'ab'", "ab"),
        ("varchar(5) CHARACTER SET latin1", "'café'", "café"),
        ("varchar(5) CHARACTER SET cp1251", "'да'", "да"),
        ("longtext", "'🙂'", "🙂"),
        ("enum('b', 'a')", "'a'", "a"),
        ("set('x', 'y')", "'x,y'", "x,y"),
        ("json", "'{\"a\": 1}'", "{\"a\": 1}"),
        ("varbinary(4)", "x'00ff'", "\\x00ff"),
        ("blob", "x'00ff'", "\\x00ff"),
        ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("point", "POINT(1, 2)", "POINT(1 2)"),
    ];
    read_each(Kind::MariaDb, "", &cases);
    let source = Source::new(
        Kind::MariaDb,
        "CREATE TABLE t (d date PRIMARY KEY); INSERT INTO t VALUES ('0000-00-00'), ('2020-00-07'), ('2020-05-06')",
    );
    source.client("").check("SELECT count(*) FROM src.t WHERE d IS NULL", "2");
    source.client("").check(
        "SELECT count(d), min(d), count(*) FROM src.t; SELECT d FROM src.t WHERE d < '2021-01-01' OR d <> '2020-05-06'",
        "1|2020-05-06|3; 2020-05-06",
    );
}

#[test]
fn sqlite() {
    let cases = [
        ("int", "9000000000", "9000000000"),
        ("real", "0.1 + 0.2", "0.30000000000000004"),
        ("varchar(1)", "'long' || char(0) || 'er'", "long\0er"),
        ("text COLLATE NOCASE", "'Ab'", "Ab"),
        ("blob", "x'00ff'", "\\x00ff"),
        ("real", "1.7976931348623157e308", "1.7976931348623157e308"),
        ("boolean", "true", "true"),
        ("boolean", "'t'", "true"),
        ("decimal(9, 2)", "0.1 + 0.2", "0.30"),
        ("numeric", "1e-7", "0.0000001"),
        ("date", "'2024-02-29 00:00:00'", "2024-02-29"),
        ("datetime", "'2024-01-01T02:00:00.25+02:00'", "2024-01-01 00:00:00.25"),
        ("", "12", "12"),
    ];
    read_each(Kind::Sqlite, "", &cases);
    read_each(Kind::OdbcSqlite, "", &cases);
}

#[test]
fn mariadb_is_not_asked_about_what_is_read_otherwise_than_it_is_stored() {
    let source = Source::new(
        Kind::MariaDb,
        "CREATE TABLE j (v varchar(20) CHARSET sjis PRIMARY KEY, pad varchar(2000));
         INSERT INTO j SELECT concat(x'5c', seq), repeat('x', 2000) FROM seq_1_to_10000; ANALYZE TABLE j;
         CREATE TABLE a (v varchar(2) CHARSET cp932); INSERT INTO a VALUES (x'81e0'), (x'8790'), ('a');
         CREATE TABLE q (v varchar(2) CHARSET cp1250); INSERT INTO q VALUES (x'81'), ('?');
         CREATE VIEW thirds AS SELECT n, n / 3 AS v FROM series WHERE n IN (1, 4)",
    );
    let client = source.client("");
    client.check("SELECT count(*) FROM src.j; SELECT v FROM src.j WHERE v = '\\7'", "10000; \\7");
    client.check("SELECT count(*) FROM src.a x JOIN src.a y ON x.v = y.v", "5");
    client.check("SELECT count(*) FROM src.q WHERE v = '?'", "2");
    client.check("SELECT sum(v) FROM src.thirds", "1.6666");
    client.check("SELECT /*+ LARGE(t) */ n FROM (VALUES (0.3333), (0.5)) a(v) JOIN src.thirds t USING (v)", "1");
}

#[test]
fn sqlite_is_not_asked_about_what_is_read_otherwise_than_it_is_stored() {
    for kind in [Kind::Sqlite, Kind::OdbcSqlite] {
        let source = Source::new(
            kind,
            "CREATE TABLE t (n int, flag boolean, s text, b text);
             INSERT INTO t VALUES (1, 'true', 'a' || char(0) || 'b', x'61'), (2, 1, 'a', NULL), (10, 'f', 'c', NULL), (9, 0, 'c', NULL);
             CREATE VIEW u AS SELECT n FROM t UNION ALL SELECT CAST(n AS text) FROM t",
        );
        let client = source.client("");
        client.check("SELECT n FROM src.t WHERE flag", "1; 2");
        client.check("SELECT flag, count(*) FROM src.t GROUP BY flag", "false|2; true|2");
        client.check("SELECT n FROM src.t WHERE s LIKE '%b'", "1");
        client.check("SELECT n FROM src.t WHERE s NOT LIKE '_'", "1");
        client.check("SELECT n FROM src.t WHERE substr(s, 3, 1) = 'b'", "1");
        client.check("SELECT count(*) FROM (SELECT n FROM src.u GROUP BY n) x", "4");
        client.fails("SELECT b FROM src.t", &["column \"b\""]);
    }
    let source = Source::new(Kind::OdbcSqlite, "");
    let path = source.address().rsplit('=').next().unwrap().replace("source.db", "wide.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA encoding = 'UTF-16'; CREATE TABLE t (s)").unwrap();
    source
        .client("")
        .fails(&format!("ATTACH '{}' AS wide", source.address().replace("source.db", "wide.db")), &["UTF-16"]);
}

#[test]
fn sqlite_finds_a_moment_in_every_spelling_that_is_read() {
    for kind in [Kind::Sqlite, Kind::OdbcSqlite] {
        let source = Source::new(
            kind,
            "CREATE TABLE t (at timestamp, day date); INSERT INTO t VALUES ('2020-01-01 00:00:00+00', '2020-01-01 00:00:00+00'),
            ('2020-01-01T05:30+05:30', '2020-01-01'), ('2019-12-31 22:00:00.0-02', 'infinity')",
        );
        let client = source.client("");
        client.check("SELECT count(*) FROM src.t WHERE at = '2020-01-01'", "3");
        client.check("SELECT count(*) FROM src.t WHERE day >= '2020-01-01'", "3");
    }
}

#[test]
fn a_value_that_cannot_be_held_names_its_column() {
    for kind in [Kind::Postgres, Kind::OdbcPostgres] {
        let source = Source::new(
            kind,
            "CREATE TABLE t AS SELECT 1 AS id, 'NaN'::numeric(5, 1) AS nan, 1e40 AS vast, 1e-40 AS fine, '294276-01-01'::timestamp AS far",
        );
        let client = source.client("");
        for column in ["nan", "vast", "fine", "far"] {
            client.fails(&format!("SELECT {column} FROM src.t"), &[&format!("column \"{column}\"")]);
        }
        client.check("SELECT id FROM src.t", "1");
    }
    for kind in [Kind::Sqlite, Kind::OdbcSqlite] {
        let source = Source::new(
            kind,
            "CREATE TABLE t (amount integer, day date); INSERT INTO t VALUES (1, '2024-02-30'), ('n/a', NULL)",
        );
        for (sql, column) in [("amount", "amount"), ("sum(amount)", "amount"), ("day", "day")] {
            source.client("").fails(&format!("SELECT {sql} FROM src.t"), &[column]);
        }
    }
}

/// A long scan takes them as their bytes.
#[test]
fn many_uuids() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t AS SELECT nullif(md5(n::text), md5('7'))::uuid AS u, n::text AS s FROM generate_series(1, 60000) n; ANALYZE t",
    );
    let client = source.client("CREATE TABLE t AS FROM src.t");
    assert!(client.session.remote_statements().iter().any(|sent| sent.sql.contains(r#"SELECT "u", "s""#)));
    client.check("SELECT u FROM t WHERE s IN ('1', '7')", "c4ca4238-a0b9-2382-0dcc-509a6f75849b; NULL");
    client.check("SELECT count(*) FROM t WHERE replace(u, '-', '') = md5(s)", "59999");
}
