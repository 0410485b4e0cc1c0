//! What SQL means here, on local data.

use itertools::Itertools;

use crate::lab::{Client, RUNTIME};

#[test]
fn arithmetic_is_exact_or_an_error() {
    let client = Client::new(
        "CREATE TABLE t (v bigint, i int); INSERT INTO t VALUES (9223372036854775807, 2147483647), (1, -2147483648)",
    );
    for (sql, rows) in [
        ("0.1 + 0.2 = 0.3, 7 / 2, -7 / 2, -7 % 3", "true|3|-3|-1"),
        ("2 / 3.0, -1.5 * 1.25", "0.6666666666666667|-1.875"),
        (
            "1e-20 = 0.0, CAST('NaN' AS double) > 1.5, 0.1e0 + 0.2, 0.1 IN (0.1e0)",
            "false|true|0.30000000000000004|true",
        ),
        (
            "CAST(1 AS numeric) / 3 * 1.5, CAST('1e-25' AS double)::numeric / 4",
            "0.49999999999999995|0.000000000000000000000000025",
        ),
        (
            r"'\x00fF'::bytea = x'00ff', 'a\\\001'::bytea, x'00ff'::text, '1E-7'::numeric, '1.25e1'::decimal(3, 0)",
            r"true|\x615c01|\x00ff|0.0000001|13",
        ),
        (
            "'1 day 02:00:03'::interval, '90 minutes'::interval, '2024-01-02 +01'::date",
            "1 day 02:00:03|01:30:00|2024-01-02",
        ),
        ("'{0000000000000000000000000000000A}'::uuid", "00000000-0000-0000-0000-00000000000a"),
        ("CAST(2.5 AS int), CAST(-2.5 AS int), CAST(2.5e0 AS int), CAST(0.1e0 AS numeric)", "3|-3|2|0.1"),
        ("18446744073709551615 + 1, -9223372036854775808", "18446744073709551616|-9223372036854775808"),
        ("avg(v), sum(i) FROM t", "4611686018427387904.0000000000000000|-1"),
        ("count(*) FROM t WHERE CAST(i / 1000000000.0 AS int) = 2", "1"),
        ("sum(n) OVER (ORDER BY n ROWS 1 PRECEDING) FROM generate_series(1, 3) g(n)", "1; 3; 5"),
        (
            "sum(DISTINCT n % 3), avg(DISTINCT n % 2), count(*) FROM generate_series(1, 9) g(n)",
            "3|0.5000000000000000|9",
        ),
        ("* FROM (SELECT 0.5 UNION ALL SELECT 1e-30) u ORDER BY 1", "1e-30; 0.5"),
    ] {
        assert_eq!(client.run(&format!("SELECT {sql}")), rows, "{sql}");
    }
    for sql in [
        "v + 1 FROM t",
        "sum(v) FROM t",
        "i + i FROM t",
        "-i FROM t",
        "9223372036854775807 * 2",
        "CAST(1e37 AS numeric) * 100",
    ] {
        assert!(
            client.cells(&format!("SELECT {sql}")).unwrap_err().to_string().to_lowercase().contains("overflow"),
            "{sql}"
        );
    }
    for sql in ["1 / 0", "1.5 / 0", "1e0 / 0", "v % (v - v) FROM t"] {
        client.fails(&format!("SELECT {sql}"), &["zero"]);
    }
}

#[test]
fn moments_span_all_years_and_follow_the_sessions_zone() {
    let client = Client::new("");
    for (sql, rows) in [
        (
            "'9999-12-31 23:59:59.999999'::timestamp, DATE '0001-01-01' < TIMESTAMP '9999-01-01 00:00:00'",
            "9999-12-31 23:59:59.999999|true",
        ),
        ("'infinity'::date > '9999-12-31', 'infinity'::date::timestamp + INTERVAL '1 day'", "true|infinity"),
        (
            "DATE '2024-01-31' + INTERVAL '1 month 1 hour', DATE '2024-03-01' - 1, DATE '2024-03-01' - DATE '2024-02-01'",
            "2024-02-29 01:00:00|2024-02-29|29",
        ),
        (
            "date_trunc('month', DATE '9999-12-31'), TIMESTAMP '2024-01-03 06:00:00' - TIMESTAMP '2024-01-01 00:00:00'",
            "9999-12-01 00:00:00|2 days 06:00:00",
        ),
        (
            "TIMESTAMPTZ '2024-01-01 00:30:00+02', CAST(TIMESTAMP '2024-01-01 10:00:00.5' AS text)",
            "2023-12-31 22:30:00+00|2024-01-01 10:00:00.5",
        ),
    ] {
        assert_eq!(client.run(&format!("SELECT {sql}")), rows, "{sql}");
    }
    client.run("CREATE TABLE t AS SELECT TIMESTAMPTZ '2024-03-30 23:30:00+00' AS at; SET time_zone = 'Europe/Paris'");
    assert_eq!(
        client.run("SELECT at, at::date, extract(hour FROM at), at + INTERVAL '1 day' FROM t"),
        "2024-03-31 00:30:00+01|2024-03-31|0|2024-04-01 00:30:00+02"
    );
    assert_eq!(client.run("SELECT count(*) FROM t WHERE at = '2024-03-31 00:30:00'"), "1");
}

#[test]
fn names_match_in_any_case_and_keep_their_spelling() {
    let client = Client::new(
        r#"CREATE SCHEMA Work; CREATE TABLE work.Both ("Id" int, "ID" int, Größe int); INSERT INTO WORK.both VALUES (1, 2, 3)"#,
    );
    assert_eq!(client.run(r#"SELECT "ID", b."Id", GRÖßE FROM work.both b"#), "2|1|3");
    client.fails("SELECT id FROM work.both", &["ambiguous", "\"Id\"", "\"ID\""]);
    let headings = |sql: &str| {
        client.cells(&format!("DESCRIBE {sql}")).unwrap().into_iter().map(|row| row[0].clone()).collect::<Vec<_>>()
    };
    assert_eq!(headings("SELECT * FROM work.both"), ["Id", "ID", "Größe"]);
    assert_eq!(headings("SELECT größe AS Size, 1, 1, größe + 1 FROM work.both"), ["Size", "1", "1", "größe + 1"]);
    assert_eq!(client.run("SELECT größe, größe, größe::text, * FROM work.both ORDER BY größe"), "3|3|3|1|2|3");
}

#[test]
fn using_merges_its_columns() {
    let client = Client::new(
        "CREATE TABLE a AS SELECT 'a' AS x, 1 AS k; CREATE TABLE b AS SELECT 2 AS k; CREATE TABLE c AS SELECT 2 AS k, 'c' AS y",
    );
    assert_eq!(
        client.run("SELECT * FROM a FULL JOIN b USING (k) FULL JOIN c USING (k) ORDER BY k"),
        "1|a|NULL; 2|NULL|c"
    );
    assert_eq!(client.run("SELECT k, a.k, k + 1 FROM a RIGHT JOIN b USING (k) WHERE k > 1"), "2|NULL|3");
    assert_eq!(client.run("SELECT k, count(*) FROM b JOIN c USING (k) WHERE k < 3 GROUP BY k ORDER BY k"), "2|1");
    assert_eq!(client.run("SELECT k * 2, y FROM b NATURAL JOIN c"), "4|c");
    client.fails("SELECT * FROM a NATURAL FULL JOIN b", &["write it with ON"]);
}

#[test]
fn a_failed_statement_changes_nothing() {
    let client = Client::new(
        "CREATE TABLE t (k int NOT NULL, s text); INSERT INTO t (k) VALUES (1); CREATE VIEW v (n) AS SELECT k FROM t",
    );
    client.fails("INSERT INTO t VALUES (2, 'a'), (NULL, 'b')", &["\"k\"", "NOT NULL"]);
    client.fails("INSERT INTO t SELECT 9000000000, 'a'", &["\"k\"", "9000000000"]);
    client.fails("INSERT INTO t VALUES (1)", &["1 values", "2 columns"]);
    client.fails("CREATE OR REPLACE TABLE t AS SELECT 1 / (k - 1) FROM t", &["zero"]);
    client.fails("DROP TABLE t, absent", &["absent"]);
    client.fails("CREATE TABLE t (k int)", &["already exists"]);
    client.fails("SET pushdwn = off", &["pushdwn", "pushdown"]);
    client.fails("SET join_reduction = 'fast'", &["fast", "staged"]);
    assert_eq!(client.run("SELECT * FROM t; SELECT n FROM v; SHOW join_reduction"), "1|NULL; 1; auto");
}

#[test]
fn parameters_are_values() {
    let client = Client::new("");
    let query = client
        .session
        .query("SELECT $2 || $name, $1 + 1 WHERE $1 = '41' LIMIT $1")
        .bind(41)
        .bind("'; --")
        .bind_named("NAME", "!");
    let printed = farjoin::arrow::util::pretty::pretty_format_batches(&RUNTIME.block_on(query.collect()).unwrap())
        .unwrap()
        .to_string();
    assert!(printed.contains("'; --!") && printed.contains("42"), "{printed}");
    client.fails("SELECT $absent", &["$absent"]);
}

#[test]
fn sql_past_the_limits_is_refused() {
    let client = Client::new("");
    client.fails(&format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), &["limit", "nesting"]);
    client.fails(&format!("SELECT 1{}", " + 1".repeat(100_000)), &["limit", "operators"]);
    client.fails(&format!("SELECT {}true", "NOT ".repeat(100_000)), &["limit"]);
    client.fails(&format!("SELECT 1{}", " UNION SELECT 1".repeat(100_000)), &["limit"]);
    client.fails(&format!("SELECT '{}'", "x".repeat(17 << 20)), &["limit", "bytes"]);
    let nested = |form: &str| (0..25).fold("k".to_owned(), |inner, _| form.replace("{}", &inner));
    for form in ["CAST({} BETWEEN k AND 2 AS int)", "coalesce(abs({}), k)", "CAST({} = k AS int)", "nvl2({}, 1, k)"] {
        client.fails(&format!("SELECT {} FROM generate_series(1, 2) g(k)", nested(form)), &["limit", "tests"]);
    }
    for form in [
        "1 = ANY (ARRAY[{}])",
        "({}, 1) IN ((1, 1), (2, 2))",
        "({}, 1) < (1, 2)",
        "({}) || '' LIKE ANY (ARRAY['a', 'b'])",
    ] {
        client.fails(&format!("SELECT {} FROM generate_series(1, 2) g(k)", nested(form)), &["limit", "repeat"]);
    }
    let layers =
        format!("{}FROM generate_series(1, 2) g(n){}", "SELECT n + n AS n FROM (".repeat(40), ") x".repeat(40));
    client.fails(&format!("FROM ({layers}) x WHERE n > 2"), &["limit", "repeated"]);
    let doubling: String =
        (1..60).map(|n| format!(", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1)).collect();
    client.fails(&format!("WITH t0 AS (SELECT 1){doubling} SELECT * FROM t59"), &["limit", "tables"]);
    client.fails(
        "CREATE VIEW v AS SELECT 1; CREATE OR REPLACE VIEW v AS SELECT * FROM v; SELECT * FROM v",
        &["would read itself"],
    );
}

#[test]
fn the_deepest_sql_within_the_limits_runs() {
    let client = Client::new("");
    let chain: String = (1..480).map(|k| format!(" OR n > {k}")).collect();
    assert_eq!(client.run(&format!("SELECT count(*) FROM generate_series(1, 9) g(n) WHERE n < 0{chain}")), "8");
    assert_eq!(client.run(&format!("SELECT n{} FROM generate_series(1, 1) g(n)", "+n".repeat(240))), "241");
    assert_eq!(
        client.run(&format!("{}SELECT 1 AS n{}", "SELECT n + 1 AS n FROM (".repeat(60), ") x".repeat(60))),
        "61"
    );
    let firsts = format!("{}NULL{}", "coalesce(nvl(".repeat(30), ", nullif(n, 1)), 7)".repeat(30));
    assert_eq!(client.run(&format!("SELECT {firsts} FROM generate_series(1, 2) g(n)")), "7; 2");
    let joins = (2..=24).map(|n| format!("FULL JOIN generate_series({n}, {n} + 1) t{n}(k) USING (k)")).join(" ");
    assert_eq!(client.run(&format!("SELECT count(*), sum(k) FROM generate_series(1, 2) t1(k) {joins}")), "25|325");
}

#[test]
fn steps_that_are_spelled_alike_each_count() {
    let client = Client::new("CREATE TABLE t AS SELECT 1 AS n, 5 AS m");
    let stacked = |columns: &str| format!("{}FROM t{}", format!("SELECT {columns} FROM (").repeat(4), ")".repeat(4));
    client.check(&stacked("n + 1 AS n"), "5");
    client.check(&stacked("m AS n, n AS m"), "1|5");
    client.check(&format!("SELECT n FROM ({}) WHERE true", stacked("n * 2 AS n, m")), "16");
    client.check(&format!("SELECT m FROM t WHERE m IN ({})", stacked("n + 1 AS n")), "5");
    client.check("SELECT n FROM t |> SELECT n + 1 AS n |> WHERE true |> SELECT n + 1 AS n |> SELECT n + 1 AS n", "4");
}

#[test]
fn a_query_may_start_with_from_and_concatenation_binds_loosely() {
    let client = Client::new("CREATE TABLE t AS SELECT 1 AS k, ' a' AS s");
    client.check("FROM t WHERE k IS DISTINCT FROM 2 UNION ALL FROM (FROM t) EXCEPT FROM t WHERE k = 2", "1| a");
    client.check("WITH u AS (FROM t) FROM u SELECT trim(BOTH ' ' FROM s), substring(s FROM 2), extract(year FROM DATE '2024-01-01')", "a|a|2024");
    client.fails("SELECT k INTO u FROM t", &["CREATE TABLE … AS"]);
    client.check("SELECT '1' || 2 * 3, 'no. ' || k + 1 || '!', 5 - 1 || '' || 2 - 1 FROM t", "16|no. 2!|41");
}

/// One thread leaves all of a GROUP BY to DataFusion.
#[test]
fn groups_are_the_same_whether_few_or_many() {
    let folder = tempfile::tempdir().unwrap();
    let (memory, stored) = (Client::new(""), crate::durability::open(&folder));
    let create = "CREATE TABLE t AS SELECT n, nullif(n % 5 - 1, 2) AS small, nullif(repeat('é', CAST(n % 11 AS int)), 'éé') AS s, \
         CASE WHEN n % 3 > 0 THEN repeat(chr(0), CAST(n % 18 AS int)) END AS zeros, n % 2 = 0 AS even, DATE '2024-01-01' + CAST(n % 9 AS int) AS day, \
         CASE WHEN n > 100000 THEN n ELSE 0 END AS late, repeat('x', CAST(n / 149990 * 300 AS int)) AS long FROM generate_series(1, 150000) g(n); DELETE FROM t WHERE n % 10 = 0; INSERT INTO t FROM t WHERE n % 10 = 5";
    memory.run(create);
    stored.run(create);
    for keys in
        ["small", "s", "zeros, length(zeros)", "zeros, small, even, day", "zeros, late", "long", "n % 200, n % 199"]
    {
        let totals = "count(*), sum(n), avg(small), max(s), min(n) FILTER (WHERE small > 0), cardinality(array_agg(n))";
        for columns in [keys.to_owned(), format!("{keys}, {totals}")] {
            let rows = |client: &Client, threads| {
                let mut rows =
                    client.cells(&format!("SET threads = {threads}; SELECT {columns} FROM t GROUP BY {keys}")).unwrap();
                rows.sort();
                rows
            };
            assert!([rows(&memory, 1), rows(&memory, 3), rows(&stored, 3)].iter().all_equal(), "{columns}");
        }
    }
    stored.check("SELECT small, count(*) FROM t GROUP BY 1", "-1|30000; 0|30000; 1|30000; NULL|30000; 3|30000");
}
