//! The suite that every connector runs. Each check also runs with pushdown off.

use ::farjoin::Purpose;

use crate::lab::{Client, Kind, Source};

macro_rules! on_every_connector {
    ($($test:ident),* $(,)?) => {
        on_every_connector!(@kinds [$($test),*] postgres Postgres, sqlite Sqlite, mariadb MariaDb, odbc_postgres OdbcPostgres, odbc_sqlite OdbcSqlite, farjoin Farjoin);
    };
    (@kinds $tests:tt $($module:ident $kind:ident),*) => { $(on_every_connector!(@module $module $kind $tests);)* };
    (@module $module:ident $kind:ident [$($test:ident),*]) => {
        mod $module {
            $(#[test] fn $test() { super::$test(super::Kind::$kind) })*
        }
    };
}

on_every_connector!(
    joins_fetch_only_matching_rows,
    kept_rows_are_never_reduced,
    every_strategy_fetches_each_row_once,
    text_stays_data_and_compares_by_bytes,
    keys_take_the_columns_type,
    whole_subqueries_run_at_the_source,
    names_match_in_any_case,
    the_users_own_sql_reads_and_cannot_write,
    one_connection_is_enough,
);

const NUMBERS: &str = "CREATE TABLE t (k integer, v integer); INSERT INTO t SELECT n, n * 10 FROM series; INSERT INTO t VALUES (4, 1), (NULL, 2);";

fn joins_fetch_only_matching_rows(kind: Kind) {
    let source = Source::new(kind, NUMBERS);
    let client = source.client("CREATE TABLE a (k int, tag text); INSERT INTO a VALUES (2, 'p'), (2, 'q'), (4, 'r'), (-1, 'gone'), (NULL, 'null')");
    let matched = "p|20; q|20; r|40; r|1";
    for (sql, rows) in [
        ("SELECT tag, v FROM a JOIN src.t t ON a.k = t.k", matched),
        ("SELECT tag, v FROM src.t t, a WHERE t.k = a.k", matched),
        ("SELECT tag, v FROM a LEFT JOIN src.t t USING (k)", &format!("{matched}; gone|NULL; null|NULL")),
        ("SELECT tag, v FROM src.t t RIGHT JOIN a ON a.k = t.k AND v > 30 WHERE tag > 'p'", "q|NULL; r|40"),
        ("SELECT v FROM src.t WHERE k IN (SELECT k FROM a)", "20; 40; 1"),
        ("SELECT v FROM src.t WHERE k IN (2, 4, 5, 6, NULL)", "20; 40; 1; 50; 60"),
        ("SELECT tag FROM a WHERE NOT EXISTS (SELECT 1 FROM src.t t WHERE t.k = a.k)", "gone; null"),
        ("SELECT tag FROM a WHERE tag = 'gone' OR EXISTS (SELECT 1 FROM src.t t WHERE t.k = a.k AND v = 1)", "gone; r"),
        (
            "SELECT tag FROM (SELECT * FROM a WHERE tag <> 'null') a WHERE k NOT IN (SELECT k FROM src.t WHERE v > 2)",
            "gone",
        ),
        ("SELECT tag, v FROM a JOIN src.t t ON a.k IS NOT DISTINCT FROM t.k WHERE tag < 'q'", "null|2; p|20"),
        ("SELECT tag, v FROM a JOIN src.t t ON t.k + 1 = a.k * 2 WHERE tag > 'p'", "q|30; r|70"),
        ("SELECT tag, v FROM a JOIN src.t t ON t.k = a.k AND t.v = a.k * 10", "p|20; q|20; r|40"),
        ("SELECT tag, n FROM a JOIN (SELECT k, count(*) AS n FROM src.t GROUP BY k) g USING (k)", "p|1; q|1; r|2"),
        ("SELECT count(*) FROM a JOIN (SELECT k FROM src.t UNION ALL SELECT n FROM src.series) u USING (k)", "7"),
        ("SELECT v FROM src.t WHERE k > (SELECT max(k) + 29995 FROM a)", "300000"),
    ] {
        client.check(sql, rows).fetched(6);
    }
    let plain = client.check("SELECT tag, v FROM a JOIN src.t t USING (k)", matched).with(" IN (-1, 2, 4)");
    // Another farjoin lists its tables with their sizes.
    assert!(plain.of(Purpose::Probe).count() > 0 || kind == Kind::Farjoin);
    for hinted in [
        "SELECT /*+ LARGE(t) */ tag, v FROM a JOIN src.t t USING (k)",
        "SELECT tag, v FROM a JOIN src.t (dblargetable=yes) t USING (k)",
    ] {
        assert_eq!(client.check(hinted, matched).fetched(3).of(Purpose::Probe).count(), 0);
    }
    assert_eq!(client.check("SELECT v FROM a JOIN src.t USING (k) WHERE tag = 'absent'", "").sql(), "");
    client.check("SELECT count(*) FROM (SELECT * FROM src.t LIMIT 7) x", "7").fetched(7);
}

fn kept_rows_are_never_reduced(kind: Kind) {
    let source = Source::new(
        kind,
        "CREATE TABLE t (k integer); INSERT INTO t VALUES (2), (3), (NULL); CREATE TABLE u (k integer); INSERT INTO u VALUES (9)",
    );
    let client = source.client("CREATE TABLE a (k int); INSERT INTO a VALUES (1), (2); CREATE TABLE n (k int); INSERT INTO n VALUES (1), (NULL)");
    for (sql, rows) in [
        ("SELECT /*+ LARGE(t) */ t.k, a.k FROM src.t t LEFT JOIN a ON a.k = t.k", "2|2; 3|NULL; NULL|NULL"),
        ("SELECT /*+ LARGE(t) */ t.k, a.k FROM a FULL JOIN src.t t ON a.k = t.k", "2|2; 3|NULL; NULL|NULL; NULL|1"),
        ("SELECT /*+ LARGE(t) */ k FROM src.t t WHERE k NOT IN (SELECT k FROM a)", "3"),
        ("SELECT /*+ LARGE(t) */ k FROM a WHERE k NOT IN (SELECT k FROM src.t t)", ""),
        ("SELECT /*+ LARGE(u) */ k FROM n WHERE k NOT IN (SELECT k FROM src.u u)", "1"),
        ("SELECT k FROM n EXCEPT SELECT /*+ LARGE(t) */ k FROM src.t t", "1"),
        ("SELECT /*+ LARGE(x) */ k, r FROM a JOIN (SELECT k, count(*) OVER () AS r FROM src.t) x USING (k)", "2|3"),
        (
            "SELECT /*+ LARGE(x) */ k FROM a JOIN (SELECT k FROM src.t WHERE k > 0 ORDER BY k DESC LIMIT 1) x USING (k)",
            "",
        ),
        (
            "SELECT /*+ LARGE(x) */ c FROM a JOIN (SELECT coalesce(t.k, 1) AS c FROM src.u u LEFT JOIN src.t t ON u.k > t.k) x ON c = a.k",
            "2",
        ),
    ] {
        client.check(sql, rows);
    }
}

fn every_strategy_fetches_each_row_once(kind: Kind) {
    let source = Source::new(
        kind,
        &format!(
            "{NUMBERS} CREATE TABLE s (k varchar(9), v integer); INSERT INTO s VALUES ('xy', 1), ('XY', 2), ('xy ', 4), (NULL, 8), ('z', 16)"
        ),
    );
    let client = source.client("CREATE TABLE a AS SELECT (n % 4500 + 1) * 6 AS k FROM generate_series(1, 9000) g(n); CREATE TABLE b AS SELECT DISTINCT k FROM a UNION ALL SELECT 1");
    let join = |table| {
        format!(
            "CREATE OR REPLACE TABLE r AS SELECT v FROM {table} JOIN src.t USING (k); SELECT count(*), sum(v) FROM r"
        )
    };
    client.run("SET join_reduction = 'in_clause'");
    assert_eq!(
        client.check(&join("a"), "9000|1215270000").fetched(4500).of(Purpose::Scan).map(|scan| scan.keys).max(),
        Some(4500)
    );
    assert_eq!(client.check(&join("b"), "4501|607635010").rows(), 30_002);
    for (strategy, most_keys) in [("batches", 4500), ("staged", if kind == Kind::Farjoin { 4500 } else { 4501 })] {
        let sent =
            client.check(&format!("SET join_reduction = '{strategy}'; {}", join("b")), "4501|607635010").fetched(4501);
        assert_eq!(sent.of(Purpose::Scan).map(|scan| scan.keys).max(), Some(most_keys));
        let loose = "SELECT /*+ LARGE(s) */ v FROM (VALUES ('xy'), ('XY'), ('xy '), (NULL)) a(k) JOIN src.s s ON a.k IS NOT DISTINCT FROM s.k";
        client.check(&format!("SET in_clause_max_keys = 1; {loose}; RESET in_clause_max_keys"), "1; 2; 4; 8");
    }
    let guarded = Client::new(&format!(
        "ATTACH '{}' AS src (TEMP_TABLES false, IN_CLAUSE_MAX_KEYS 2, JOIN_REDUCTION 'staged')",
        source.address()
    ));
    let sent = guarded.check("SELECT v FROM generate_series(1, 3) a(k) JOIN src.t USING (k)", "10; 20; 30").fetched(3);
    assert_eq!(sent.of(Purpose::Stage).count(), 0);
}

fn text_stays_data_and_compares_by_bytes(kind: Kind) {
    let awkward = [
        "it's",
        "''",
        "tail\\",
        "\\'); DROP TABLE t; --",
        "Åsa 東京 🙂",
        "",
        "{a,\"b\"}",
        "NULL",
        "{d '2020'}?",
        "two\nlines",
        "100%_",
    ];
    let values = awkward
        .iter()
        .zip(1..)
        .map(|(text, n)| format!("('{}', {n})", text.replace('\'', "''")))
        .collect::<Vec<_>>()
        .join(", ");
    let source = Source::new(
        kind,
        &format!(
            "CREATE TABLE t (s varchar(30), v integer); INSERT INTO t SELECT 'row ' || n, 0 FROM series; INSERT INTO t VALUES {values}, ('IT''S', -1);
             CREATE TABLE c (s varchar(9)); INSERT INTO c VALUES ('a'), ('B'), ('no'), ('NO'), ('no '), ('nö'), ('n_'), (NULL)"
        ),
    );
    let client = source.client(&format!("CREATE TABLE a AS SELECT * FROM (VALUES {values}) v(s, n)"));
    for setting in ["RESET in_clause_max_keys", "SET in_clause_max_keys = 2; SET join_reduction = 'staged'"] {
        client
            .check(&format!("{setting}; SELECT n - v FROM a JOIN src.t USING (s)"), &["0"; 11].join("; "))
            .fetched(12);
    }
    client
        .check(
            "SELECT v FROM (VALUES ('It''s'), ('åSA 東京 🙂')) a(s) JOIN src.t t ON lower(a.s) = lower(t.s)",
            "1; -1; 5",
        )
        .fetched(3);
    for (sql, rows, most) in [
        ("SELECT s FROM src.c WHERE s < 'a'", "B; NO", 2),
        ("SELECT s FROM src.c WHERE s = 'no'", "no", 1),
        ("SELECT count(*) FROM src.c WHERE s NOT IN ('no', 'b')", "6", 1),
        ("SELECT s FROM src.c WHERE s LIKE 'n_'", "no; nö; n_", 3),
        ("SELECT s FROM src.c WHERE s LIKE 'n\\_'", "n_", 1),
        ("SELECT s FROM src.c WHERE s ILIKE 'No'", "no; NO", 3),
        ("SELECT count(DISTINCT s), min(s), max(s) FROM src.c", "7|B|nö", 8),
        ("SELECT s FROM src.c ORDER BY s DESC NULLS LAST LIMIT 3", "nö; no ; no", 3),
        ("SELECT count(*) FROM src.c x JOIN src.c y USING (s)", "7", 1),
    ] {
        client.check(sql, rows).fetched(most);
    }
}

fn keys_take_the_columns_type(kind: Kind) {
    let timestamp = if kind == Kind::MariaDb { "datetime(6)" } else { "timestamp" };
    let source = Source::new(
        kind,
        &format!(
            "CREATE TABLE t (i smallint, m decimal(9, 2), d date, at {timestamp}, x double precision, b boolean);
             INSERT INTO t SELECT n, -n, '2001-01-01', '2001-01-01 00:00:00', -n, false FROM series;
             INSERT INTO t VALUES (-7, 0.3, '1999-12-31', '1999-12-31 23:59:59.999999', 0.1, true)"
        ),
    );
    let client = source.client("");
    for (keys, column) in [
        ("(-7), (65529), (9000000000)", "i"),
        ("(-7.00), (5.5)", "i"),
        ("(-7e0), (0.5e0)", "i"),
        ("('-7'), ('007')", "CAST(i AS text)"),
        ("(0.300), (0.301), (123456789012.0)", "m"),
        ("(DATE '1999-12-31'), (DATE '9999-12-31')", "d"),
        ("(TIMESTAMP '1999-12-31 00:00:00'), (TIMESTAMP '2001-01-01 00:00:01')", "d"),
        ("(TIMESTAMP '1999-12-31 23:59:59.999999')", "at"),
        ("(0.1e0), (1e300)", "x"),
    ] {
        client.check(&format!("SELECT i FROM (VALUES {keys}) a(k) JOIN src.t ON a.k = {column}"), "-7").fetched(1);
    }
}

fn whole_subqueries_run_at_the_source(kind: Kind) {
    let source = Source::new(
        kind,
        "CREATE TABLE f (k integer, v integer); INSERT INTO f SELECT n % 3, n FROM series; INSERT INTO f VALUES (5, NULL);
         CREATE TABLE d (k integer, w integer); INSERT INTO d VALUES (0, 10), (1, 20), (2, 20), (7, 30);
         CREATE TABLE huge (v bigint); INSERT INTO huge VALUES (9223372036854775807), (9223372036854775807), (-9223372036854775807)",
    );
    let client = source.client("CREATE TABLE a (k int, tier text, price decimal(5, 2)); INSERT INTO a VALUES (1, 'x', 0.5), (1, 'x', 1), (2, 'y', 2), (8, 'z', 3), (5, 'n', 4)");
    for (sql, rows, most) in [
        ("SELECT count(*), count(v), sum(v), avg(v) FROM src.f", "30001|30000|450015000|15000.5000000000000000", 1),
        ("SELECT w, count(*) FROM src.f JOIN src.d USING (k) GROUP BY w", "10|10000; 20|20000", 2),
        ("SELECT k FROM src.d WHERE NOT EXISTS (SELECT 1 FROM src.f WHERE f.k = d.k)", "7", 1),
        ("SELECT k FROM src.f GROUP BY k HAVING count(*) < 9", "5", 1),
        ("SELECT DISTINCT k FROM src.f", "0; 1; 2; 5", 4),
        ("SELECT v FROM src.f ORDER BY v DESC LIMIT 2 OFFSET 1", "30000; 29999", 3),
        ("SELECT k, count(*) FROM src.f WHERE k > 1 GROUP BY ROLLUP (k)", "2|10000; 5|1; NULL|10001", 2),
        ("SELECT count(*) FILTER (WHERE v <= 9), max(v % 7) FROM src.f", "9|6", 1),
        ("SELECT sum(v), avg(v) FROM src.huge", "9223372036854775807|3074457345618258602.3333333333333333", 2),
        ("SELECT count(*), sum(v) FROM a JOIN src.f USING (k) WHERE tier = 'z'", "0|NULL", 0),
        (
            "SELECT tier, count(*), count(v), sum(v), max(v), sum(price) FROM a LEFT JOIN src.f USING (k) GROUP BY tier",
            "x|20000|20000|299990000|29998|15000.00; y|10000|10000|150005000|29999|20000.00; z|1|0|NULL|NULL|3.00; n|1|0|NULL|NULL|4.00",
            3,
        ),
    ] {
        client.check(sql, rows).fetched(most);
    }
    client.check("SELECT median(v), count(DISTINCT v % 10) FROM src.f WHERE v < 4", "2.0|3");
}

fn names_match_in_any_case(kind: Kind) {
    let source = Source::new(
        kind,
        r#"CREATE TABLE "Äpfel List" ("ID" integer, "from" integer, "a.""b`" integer); INSERT INTO "Äpfel List" VALUES (1, 2, 3)"#,
    );
    let client = source.client("");
    client.check(r#"SELECT id, "FROM", "a.""b`" FROM SRC."äpfel list" WHERE Id = 1 AND "a.""b`" = 3"#, "1|2|3");
    assert_eq!(client.run(r#"DESCRIBE SELECT id FROM src."Äpfel List""#).split('|').next(), Some("ID"));
    assert!(client.run("SHOW TABLES FROM src").contains("Äpfel List"));
    client.fails("SELECT * FROM src.seires", &["seires", "series"]);
    client.fails("SELECT * FROM scr.series", &["scr", "src"]);
    client.fails(r#"SELECT form FROM src."Äpfel List""#, &["form", "from"]);
}

fn the_users_own_sql_reads_and_cannot_write(kind: Kind) {
    let source = Source::new(kind, "");
    let client = source.client("");
    client.check("SELECT n * 2 FROM remote_query('src', 'SELECT n FROM series WHERE n < 3 -- why')", "2; 4");
    for sql in [
        "DELETE FROM series",
        "DELETE FROM series RETURNING n",
        "SELECT 1 AS n; DELETE FROM series",
        "SELECT 1 AS n) q; COMMIT; DELETE FROM series; SELECT * FROM (SELECT 1 AS n",
        "WITH gone AS (DELETE FROM series RETURNING n) SELECT n FROM gone",
    ] {
        client.fails(&format!("SELECT * FROM remote_query('src', '{sql}')"), &["src"]);
    }
    client.fails("INSERT INTO src.series VALUES (1)", &["read-only"]);
    client.check("SELECT count(*) FROM src.series", "30000");
}

fn one_connection_is_enough(kind: Kind) {
    let source =
        Source::new(kind, "CREATE TABLE t AS SELECT a.n * 8 + b.n AS k FROM series a, series b WHERE b.n <= 8");
    let client = Client::new(&format!("ATTACH '{}' AS src (MAX_CONNECTIONS 1)", source.address()));
    let sql = "SELECT count(*), count(DISTINCT k) FROM (SELECT k FROM src.t UNION ALL SELECT k FROM src.t
               UNION ALL (SELECT 9 FROM src.t WHERE md5(CAST(k AS text)) <> '' LIMIT 1)) u";
    client.check(sql, "480001|240000");
}
