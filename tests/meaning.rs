//! SQL that stock DataFusion answers wrongly, with PostgreSQL's answers. Each runs on local and on remote tables.

use crate::lab::{Client, Kind, Source};

const TABLES: &str = "
    CREATE TABLE n (a int NOT NULL, c int NOT NULL); INSERT INTO n VALUES (1, 1), (2, 1), (5, 0);
    CREATE TABLE u (a int, c int); INSERT INTO u VALUES (1, 10), (1, 10), (2, NULL), (NULL, 5), (4, 1);
    CREATE TABLE e (a int, c int);
    CREATE TABLE f (x double precision, s text); INSERT INTO f VALUES (CAST('-0' AS double precision), NULL), (0.5, 'a');";

fn check_all(cases: &[(&str, &str)]) {
    let source = Source::new(Kind::Postgres, TABLES);
    let views = ["n", "u", "e", "f"].map(|table| format!("CREATE VIEW {table} AS FROM src.{table};")).concat();
    for client in [Client::new(TABLES), source.client(&views)] {
        for (sql, rows) in cases {
            client.check(sql, rows);
        }
    }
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
    for rows in ["OFFSET 1", "GROUP BY ROLLUP (c)"] {
        client
            .fails(&format!("DELETE FROM n WHERE EXISTS (SELECT 1 FROM u WHERE u.a = n.a {rows})"), &["not supported"]);
    }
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
        ("WITH w AS (SELECT random() r) SELECT r < 1 FROM w", "true"),
    ]);
    let client = Client::new(TABLES);
    client
        .fails("WITH w AS (SELECT random() r), v AS (FROM w) SELECT x.r = y.r FROM v x, v y", &["v has random values"]);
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
    Client::new("").fails("SELECT 2 ^ 3", &["power(a, b)"]);
}
