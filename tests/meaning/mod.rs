//! SQL that stock DataFusion answers wrongly, with PostgreSQL's answers. Each runs on local and on remote tables.

use farjoin::Script;
use itertools::Itertools;

use crate::lab::{Client, Kind, Oracle, Source};
use crate::support::tpch::agree;

const TABLES: &str = "
    CREATE TABLE n (a int NOT NULL, c int NOT NULL); INSERT INTO n VALUES (1, 1), (2, 1), (5, 0);
    CREATE TABLE u (a int, c int); INSERT INTO u VALUES (1, 10), (1, 10), (2, NULL), (NULL, 5), (4, 1);
    CREATE TABLE e (a int, c int);
    CREATE TABLE f (x double precision, s text); INSERT INTO f VALUES (CAST('-0' AS double precision), NULL), (0.5, 'a');
    CREATE TABLE t (a int, b int, s text, f double precision, d decimal(6, 2), ts timestamp);
    INSERT INTO t VALUES (1, 1, 'a', 1.5, 1.5, '2020-01-01 10:00:00.5'), (1, 2, 'ab', 0, -1.25, '2020-12-31 23:59:59'),
        (2, NULL, 'a_', -2.5, 2, '2021-01-01'), (NULL, 3, NULL, NULL, NULL, NULL), (3, 3, '', CAST('NaN' AS double precision), 0, '1969-12-31 23:59:59.5');";

/// A source of the tables, and a client for each of: all here, all there, and some of each.
fn placed() -> (Source, [Client; 3]) {
    let source = Source::new(Kind::Postgres, TABLES);
    let views = |tables: &[&str]| {
        tables.iter().map(|table| format!("DROP TABLE {table}; CREATE VIEW {table} AS FROM src.{table};")).join("")
    };
    let clients = [&[][..], &["n", "u", "e", "f", "t"], &["u", "e"]]
        .map(|there| source.client(&format!("{TABLES}{}", views(there))));
    (source, clients)
}

fn check_all(cases: &[(&str, &str)]) {
    let (_source, clients) = placed();
    for (client, (sql, rows)) in clients.iter().cartesian_product(cases) {
        client.check(sql, rows);
    }
}

fn compare_all(script: &str) {
    let (source, clients) = placed();
    let oracle = Oracle::of(&source);
    for (sql, client) in Script::new(script).cartesian_product(&clients) {
        let rows = client.cells(sql).unwrap_or_else(|error| panic!("{sql}\n{error}"));
        let expected = oracle.rows(sql).unwrap();
        assert!(agree(&rows, &expected), "{sql}\n{rows:?}\n{expected:?}");
    }
}

#[test]
fn subqueries_answer_as_in_postgres() {
    compare_all(include_str!("subqueries.sql"));
}

#[test]
fn functions_answer_as_in_postgres() {
    compare_all(include_str!("functions.sql"));
}

/// The rows are enough to be thinned.
#[test]
fn existence_among_crowded_keys_is_as_in_postgres() {
    let table = "CREATE TABLE t AS SELECT n, nullif(n % 7, 3) AS k, CAST(nullif(n * 7919 % 5003, 9) AS int) AS v,
        CASE WHEN n % 7 = 1 THEN 'one' ELSE 's' || n % 11 END AS s FROM generate_series(1, 9000) g(n)";
    let source = Source::new(Kind::Postgres, table);
    let (client, oracle) = (Client::new(table), Oracle::of(&source));
    let ties = [
        "u.k = t.k AND u.v > t.v",
        "u.k = t.k AND t.n >= u.v + 0",
        "u.k = t.k AND u.s <> t.s",
        "u.v < t.n - 3",
        "u.k = t.k + 1",
    ];
    for (tie, test) in ties.iter().cartesian_product(["EXISTS", "NOT EXISTS", "n = 5 OR NOT EXISTS"]) {
        let sql = format!("SELECT count(*), sum(n) FROM t WHERE {test} (SELECT 1 FROM t u WHERE {tie})");
        assert_eq!(client.cells(&sql).unwrap(), oracle.rows(&sql).unwrap(), "{sql}");
    }
}

/// The rows are several batches, whose ends fall inside partitions and among peers.
#[test]
fn windows_answer_as_in_postgres() {
    let source = Source::new(Kind::Postgres, "");
    let (client, oracle) = (Client::new(""), Oracle::of(&source));
    let rows = "SELECT n, nullif(n % 7, 3) AS v, CAST(nullif(n % 5, 0) AS double precision) / 4 AS f, \
                CAST(n % 11 AS numeric(4, 1)) AS d FROM generate_series(1, 20000) g(n)";
    let keys = [
        "",
        "PARTITION BY n % 2",
        "PARTITION BY n / 3 ORDER BY v",
        "PARTITION BY CAST(v AS text) ORDER BY n / 100 DESC",
        "ORDER BY n / 19000",
        "PARTITION BY f ORDER BY n ROWS UNBOUNDED PRECEDING",
        "PARTITION BY v ORDER BY d RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    ];
    for window in keys {
        for chosen in [
            "rank() OVER w, dense_rank() OVER w",
            "count(*) OVER w, sum(v) OVER w, rank() OVER w",
            "sum(f) OVER w, round(avg(d) OVER w, 3), count(v) FILTER (WHERE d > 3) OVER w",
            "avg(f) OVER w, sum(10 / (n % 2)) FILTER (WHERE n % 2 = 1) OVER w",
            "max(CAST(v AS text)) OVER w, min(f) OVER w",
            "sum(d) OVER w, row_number() OVER (PARTITION BY n % 9 ORDER BY n)",
        ] {
            let sql = format!("SELECT n, {chosen} FROM ({rows}) x WINDOW w AS ({window})");
            assert!(agree(&client.cells(&sql).unwrap(), &oracle.rows(&sql).unwrap()), "{sql}");
        }
    }
}

#[test]
fn what_would_be_misread_is_refused() {
    let client = Client::new(TABLES);
    let doubling = (0..20).fold("FROM n".to_owned(), |rows, _| format!("SELECT (SELECT x.a + 1) a FROM ({rows}) x"));
    for (sql, part) in [
        ("SELECT 2 ^ 3", "power(a, b)"),
        ("FROM n WHERE (a, c) NOT IN (FROM u)", "NOT EXISTS"),
        ("SELECT (a, c) IN (FROM u) FROM n", "NOT EXISTS"),
        ("FROM n WHERE EXISTS (FROM u WHERE n.b = 1)", "no column \"n.b\""),
        ("SELECT CAST(20240105 AS date)", "cannot become date"),
        ("INSERT INTO t (ts) VALUES (1700000000)", "cannot become timestamp"),
        ("INSERT INTO t (a) SELECT DATE '2024-01-05'", "cannot become"),
        ("CREATE TABLE r (x real); INSERT INTO r VALUES (1e300)", "out of range for real"),
        ("INSERT INTO r SELECT 1e-300", "out of range for real"),
        ("SELECT 1_000", "a number is followed"),
        ("SELECT 5 #3", "a number is followed"),
        ("SELECT count(u.*) FROM n LEFT JOIN u USING (a)", "name a column"),
        ("SELECT (SELECT c FROM u WHERE u.a = n.a) FROM n", "more than one row"),
        ("DELETE FROM n WHERE EXISTS (SELECT 1 FROM u WHERE u.a = n.a GROUP BY ROLLUP (c))", "not supported"),
        (
            "WITH RECURSIVE r(y) AS (SELECT 1.0 UNION SELECT y * 1.5 FROM r WHERE y < 4) FROM r",
            "cast its start to numeric",
        ),
        ("SELECT to_char(DATE '2024-01-01', 'DDth')", "\"th\""),
        ("SELECT to_date('2024-02-30', 'YYYY-MM-DD')", "is no date"),
        ("SELECT (SELECT sum(n.c)) FROM n", "outer query's columns alone"),
        ("SELECT 1 | 2 & 4", "add parentheses"),
        ("SELECT now() AT TIME ZONE '+02:00'", "name the zone"),
        ("SELECT c FROM n GROUP BY c WITH ROLLUP", "ROLLUP (…)"),
        ("FROM generate_series(5, 6) WITH ORDINALITY", "ORDINALITY"),
        ("FROM (FROM n) z TABLESAMPLE BERNOULLI (0)", "TABLESAMPLE"),
        ("FROM n PARTITION (p0)", "PARTITION"),
        ("SELECT a FROM n START WITH a = 1 CONNECT BY a = c", "CONNECT BY"),
        (
            "SELECT (WITH w AS (SELECT n.a k) SELECT (SELECT k FROM w) FROM n WHERE n.a = 5) FROM n",
            "reads the outer query",
        ),
        (&doubling, "limit of 5000 steps"),
    ] {
        client.fails(sql, &[part]);
    }
}

#[test]
fn instants_are_taken_apart_in_the_zone_that_is_asked_for() {
    let client = Client::new("SET time_zone = 'America/New_York'");
    client.check("SELECT to_timestamp(0)::date, to_timestamp(1.5)", "1969-12-31|1969-12-31 19:00:01.5-05");
    client.check(
        "SELECT TIMESTAMPTZ '2020-01-01 00:00+00' AT TIME ZONE 'Asia/Tokyo', TIMESTAMP '2020-01-01' AT TIME ZONE 'UTC'",
        "2020-01-01 09:00:00|2019-12-31 19:00:00-05",
    );
    client.check("SELECT count(*) FROM generate_series(TIMESTAMPTZ '2024-03-08 02:30', '2024-03-12', '1 day')", "4");
    client.check(
        "SELECT count(*) FROM generate_series(DATE '2024-06-01', TIMESTAMPTZ '2024-06-01 02:00', '1 hour')",
        "3",
    );
    client.check("SELECT [TIMESTAMPTZ '2024-06-01 12:00', DATE '2024-01-01'][1]", "2024-06-01 12:00:00-04");
    let frame = "count(*) OVER (ORDER BY x RANGE INTERVAL '1 day' PRECEDING)";
    client.fails(&format!("SELECT {frame} FROM (VALUES (TIMESTAMPTZ '2024-03-11 02:30')) v(x)"), &["change of clocks"]);
    let spans = "(VALUES (0e0, INTERVAL '1 month'), (CAST('-0' AS double), INTERVAL '30 days')) v(x, span)";
    client.check(&format!("SELECT count(DISTINCT x) OVER (), count(DISTINCT span) OVER () FROM {spans}"), "1|1; 1|1");
}

#[test]
fn subqueries() {
    let cases = [
        ("a = ANY (SELECT a FROM n WHERE c = 0)", "5"),
        ("a >= ALL (SELECT a FROM n)", "5"),
        ("a > ANY (SELECT a FROM n)", "2; 5"),
        ("c < ALL (SELECT c FROM u WHERE u.a = n.a)", "1; 5"),
        ("EXISTS (SELECT count(*) FROM e WHERE e.a = n.a)", "1; 2; 5"),
        ("EXISTS (SELECT 1 FROM u WHERE u.a = n.a HAVING count(*) = 0)", "5"),
        ("NOT EXISTS (SELECT 1 FROM u WHERE u.a = n.a HAVING count(*) > 1)", "2; 5"),
        ("0 IN (SELECT count(*) FROM u WHERE u.a = n.a)", "5"),
        ("c NOT IN (SELECT count(*) FROM u WHERE u.a = n.a HAVING count(*) > 0)", "1; 5"),
        ("a > ALL (SELECT max(a) FROM e WHERE e.a = n.a)", ""),
        ("0 NOT IN (SELECT c FROM u WHERE u.a = n.a)", "1; 5"),
        ("c NOT IN (SELECT u.c FROM u WHERE u.a = n.a)", "1; 5"),
        ("EXISTS (SELECT 1 FROM u WHERE u.a = n.a LIMIT 1)", "1; 2"),
        ("EXISTS (SELECT 1 FROM (SELECT c FROM u WHERE u.a = n.a AND u.a > 0) x WHERE x.c > 0)", "1"),
        ("a IN (SELECT x.a FROM (SELECT * FROM (SELECT * FROM u WHERE u.c > n.c) y) x)", "1"),
    ];
    let cases = cases.map(|(condition, rows)| (format!("SELECT a FROM n WHERE {condition}"), rows));
    check_all(&cases.each_ref().map(|(sql, rows)| (sql.as_str(), *rows)));
    let client = Client::new(TABLES);
    assert_eq!(client.run("DELETE FROM n WHERE a = ANY (SELECT a FROM n WHERE c = 0); SELECT sum(a) FROM n"), "3");
}

#[test]
fn clauses() {
    check_all(&[
        ("SELECT DISTINCT a FROM (SELECT a, unnest([1, 2]) z FROM n GROUP BY a) x", "1; 2; 5"),
        ("SELECT a, unnest([1, 2]) z FROM n WHERE a = 1 GROUP BY a ORDER BY a, z DESC", "1|2; 1|1"),
        (
            "SELECT count(*) FROM (SELECT a, z FROM (SELECT DISTINCT a, [1, 2] l FROM n) w, (SELECT unnest([1, 2]) z) x GROUP BY a, z) y",
            "6",
        ),
        (
            "SELECT count(*) FROM (SELECT a, z FROM (SELECT a, unnest([1, 2]) z FROM n GROUP BY a) x GROUP BY a, z) y",
            "6",
        ),
        ("SELECT count(*) FROM n LEFT JOIN (SELECT a, unnest([1, 2]) z FROM n GROUP BY a) x USING (a)", "6"),
        ("SELECT DISTINCT ON (1) a, c FROM n", "1|1; 2|1; 5|0"),
        ("SELECT DISTINCT ON (1) c, a FROM n ORDER BY c, a DESC", "0|5; 1|2"),
        ("SELECT c, sum(a) a FROM n GROUP BY c ORDER BY sum(a) DESC", "0|5; 1|3"),
        ("SELECT -a AS a FROM n ORDER BY a + 0", "-1; -2; -5"),
        ("SELECT -a AS a, c FROM n ORDER BY n.a DESC, a * 2 LIMIT 2", "-5|0; -2|1"),
        ("SELECT CAST(x.a AS text) FROM n x JOIN n y ON x.a = y.a ORDER BY x.a DESC LIMIT 2", "5; 2"),
        ("SELECT c, sum(a) a FROM n GROUP BY c ORDER BY -sum(a) / 2", "0|5; 1|3"),
        ("SELECT sum(a) FROM (SELECT -a AS a FROM n ORDER BY n.a LIMIT 2) x", "-3"),
        ("SELECT count(*) BETWEEN 1 AND 599 FROM n, generate_series(1, 200) WHERE random() < 0.5 AND c >= 0", "true"),
        ("SELECT count(*) BETWEEN 1 AND 199 FROM (SELECT 1) a, generate_series(1, 200) WHERE random() < 0.5", "true"),
        ("SELECT count(*) < 2000 FROM generate_series(1, 10000) WHERE floor(random() * 10) = 5", "true"),
        ("SELECT a FROM n ORDER BY (SELECT max(c) FROM u WHERE u.a = n.a) NULLS FIRST, 1 DESC", "5; 2; 1"),
        (
            "SELECT a, sum(a) OVER (w ORDER BY a), sum(a) OVER v FROM n WINDOW w AS (PARTITION BY c), v AS (w ORDER BY a DESC) ORDER BY a",
            "1|1|3; 2|3|2; 5|5|5",
        ),
        (
            "SELECT x.c, a, count(*) FROM (SELECT DISTINCT c FROM n) x, n WHERE x.c = 1 GROUP BY x.c, a ORDER BY x.c, a DESC",
            "1|5|1; 1|2|1; 1|1|1",
        ),
        ("SELECT count(DISTINCT n.c) FROM (SELECT c FROM n GROUP BY c) x, n GROUP BY x.c, n.a", "1; 1; 1; 1; 1; 1"),
        (
            "SELECT count(*) FROM n LEFT JOIN (SELECT x.c, a FROM (SELECT c FROM n GROUP BY c) x, n GROUP BY x.c, a) y USING (c)",
            "9",
        ),
        ("SELECT '10' UNION ALL SELECT 9 ORDER BY 1", "9; 10"),
    ]);
}

#[test]
fn operators() {
    check_all(&[
        (
            "SELECT 'abc' SIMILAR TO 'a%', 'abc' SIMILAR TO 'b', 'a.c' SIMILAR TO '(a|b).[b-d]', 'abc' SIMILAR TO 'a.c'",
            "true|false|true|false",
        ),
        (
            "SELECT 'a%' NOT SIMILAR TO 'a#%' ESCAPE '#', 'ab' SIMILAR TO 'a\\%', 'ab' SIMILAR TO 'a|ab_*'",
            "false|false|true",
        ),
        (
            "SELECT true IS DISTINCT FROM false AND false, NOT 1 IS DISTINCT FROM 1 AND false, false AND 1 IS DISTINCT FROM 2 OR true",
            "false|false|true",
        ),
        (
            "SELECT count(*) FROM u JOIN u v ON u.a IS NOT DISTINCT FROM v.a AND u.c IS NOT DISTINCT FROM v.c AND u.c > 1",
            "5",
        ),
        (
            "SELECT (1, NULL::int) = (1, NULL::int), (1, NULL::int) <> (2, 3), (1, NULL::int) < (1, 2), (1, 2) <= (1, 2), (2, 0) > (1, 9)",
            "NULL|true|NULL|true|true",
        ),
        ("SELECT count(*) FROM u JOIN u v ON (u.a, u.c) = (v.a, v.c)", "5"),
        ("SELECT a FROM u WHERE (a, c) NOT IN ((1, 10), (2, 7))", "NULL; 4"),
        ("SELECT (NULL::int, NULL::int) IS NULL, (1, NULL::int) IS NOT NULL, mod(-7, 3)", "true|false|-1"),
        ("SELECT 2 = ANY ([1, NULL]), 1 = ANY ([1, NULL]), 2 = ANY ([1, 3])", "NULL|true|false"),
        ("SELECT a FROM n WHERE a = ANY ([1, 5, 7])", "1; 5"),
        ("SELECT x FROM f WHERE NOT (s ~ '.*')", ""),
        ("SELECT count(*) FROM f WHERE x IN (0, 7, 8, 9)", "1"),
        ("SELECT count(*) FROM f WHERE x NOT IN (0, 7, 8, 9)", "1"),
        (
            "SELECT INTERVAL '25 hours' > INTERVAL '1 day', INTERVAL '1 day' = INTERVAL '24 hours', INTERVAL '1 month' > INTERVAL '40 days'",
            "true|true|false",
        ),
        ("SELECT k FROM (VALUES (1, INTERVAL '40 days'), (2, INTERVAL '1 month')) v(k, span) ORDER BY span", "2; 1"),
    ]);
}
