//! Changing local tables, and reading only the part of one that a query needs.

use crate::durability::open;
use crate::lab::Client;

/// The same test in memory and in a folder.
fn both(test: impl Fn(&Client)) {
    test(&Client::new(""));
    let folder = tempfile::tempdir().unwrap();
    test(&open(&folder));
}

#[test]
fn rows_are_updated_and_deleted() {
    both(|client| {
        client.run("CREATE TABLE t (K int NOT NULL, s text, d decimal(5, 2)) PARTITION BY (s); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, NULL, 3)");
        assert_eq!(
            client.run("UPDATE t SET k = k + 10, s = 'b', d = k / 3.0 WHERE s IS DISTINCT FROM 'b'; FROM t ORDER BY k"),
            "2|b|2.00; 11|b|0.33; 13|b|1.00"
        );
        assert_eq!(client.run("SELECT partition, rows FROM system.partitions"), "b|3");
        client.run(
            "UPDATE t x SET (s, d) = (v.s, x.d + 1) FROM (VALUES (2, 'c'), (2, 'c'), (9, 'z')) v(k, s) WHERE v.k = x.k",
        );
        client.fails("UPDATE t SET k = NULL WHERE k = 13", &["\"K\" is NOT NULL"]);
        client.fails("UPDATE t SET d = 1000", &["column \"d\""]);
        client.fails("UPDATE t SET q = 1", &["no column \"q\""]);
        assert_eq!(
            client.run("DELETE FROM t WHERE k IN (SELECT max(k) FROM t); FROM t ORDER BY k"),
            "2|c|3.00; 11|b|0.33"
        );
        assert_eq!(client.run("DELETE FROM t USING generate_series(1, 5) g(n) WHERE n >= k; SELECT k FROM t"), "11");
        assert_eq!(client.run("CREATE TABLE u (LIKE t); INSERT INTO u FROM t; TRUNCATE t; SELECT table_name, rows FROM system.partitions"), "u|1");
    });
}

#[test]
fn a_transaction_is_all_or_nothing_and_conflicts_are_errors() {
    both(|client| {
        let other = Client::of(client.database.clone());
        client.run("CREATE TABLE a AS SELECT 1 AS v; CREATE TABLE b AS SELECT 1 AS v");
        assert_eq!(client.run("BEGIN; UPDATE a SET v = 2; DROP TABLE b; CREATE TEMP TABLE c AS SELECT 3; FROM a"), "2");
        assert_eq!(other.run("FROM a; FROM b"), "1; 1");
        assert_eq!(client.run("ROLLBACK; FROM a; FROM b"), "1; 1");
        client.fails("FROM c", &["no table"]);
        client.fails("BEGIN; DELETE FROM a; SAVEPOINT s; INSERT INTO b VALUES ('x')", &["x"]);
        client.fails("FROM a", &["ROLLBACK"]);
        assert_eq!(client.run("ROLLBACK TO s; INSERT INTO a VALUES (5); COMMIT; FROM a"), "5");
        let set = "BEGIN; SET threads = 7; SAVEPOINT s; SET threads = 8; SET LOCAL threads = 9; ROLLBACK TO s";
        assert_eq!(client.run(&format!("SET threads = 6; {set}; SHOW threads; ROLLBACK; SHOW threads")), "7; 6");
        client.fails("BEGIN; DELETE FROM a; SELEC", &["syntax"]);
        client.fails("COMMIT", &["rolled back"]);
        for (mine, theirs) in [
            ("UPDATE a SET v = v + 1", "UPDATE a SET v = v + 1"),
            ("CREATE OR REPLACE TABLE a AS FROM a", "INSERT INTO a VALUES (0)"),
            ("INSERT INTO a VALUES (7)", "ALTER TABLE a SWAP WITH b"),
        ] {
            client.run(&format!("BEGIN; CREATE TABLE never AS SELECT 1; {mine}"));
            other.run(theirs);
            client.fails("COMMIT", &["conflict", "table \"a\""]);
        }
        client.run("BEGIN; DELETE FROM b WHERE v = 0; INSERT INTO b VALUES (8)");
        other.run("INSERT INTO b VALUES (9); UPDATE a SET v = 4");
        assert_eq!(client.run("COMMIT; FROM b ORDER BY v; SHOW TABLES"), "6; 8; 9; main|a; main|b");
    });
}

#[test]
fn tables_are_swapped_renamed_and_promoted() {
    both(|client| {
        let other = Client::of(client.database.clone());
        client.run(
            "CREATE TABLE fact AS SELECT 1 AS v; CREATE TABLE staged AS SELECT 2 AS v; CREATE VIEW live AS FROM fact",
        );
        assert_eq!(
            client.run("ALTER TABLE fact SWAP WITH staged; FROM live; ALTER TABLE staged RENAME TO Old; FROM old"),
            "2; 1"
        );
        client.run("CREATE TEMP TABLE mine AS SELECT n AS v FROM generate_series(1, 30000) g(n)");
        other.fails("FROM mine", &["no table"]);
        client.fails("CREATE VIEW v AS FROM mine", &["TEMP"]);
        client.fails("CREATE TEMP TABLE fact AS SELECT 1", &["shared"]);
        client.fails("ALTER TABLE old PROMOTE AS fact", &["shared already"]);
        client.run("ALTER TABLE mine PROMOTE AS fact");
        assert_eq!(other.run("SELECT count(*) FROM live"), "30000");
        client.fails("DROP TABLE fact", &["view \"live\" needs table \"fact\""]);
        client.fails("ALTER TABLE fact RENAME TO x", &["view \"live\" needs"]);
        assert_eq!(client.run("BEGIN; DROP TABLE fact; ALTER TABLE old RENAME TO fact; COMMIT; FROM live"), "1");
        assert_eq!(client.run("DROP TABLE fact CASCADE; SHOW TABLES"), "");
    });
}

#[test]
fn filters_and_join_keys_prune() {
    both(|client| {
        client.run(
            "SET threads = 2; CREATE TABLE t PARTITION BY (date_trunc('month', day)) ORDER BY (n) AS
             SELECT n, n % 7 AS shop, DATE '2020-01-01' + CAST(n / 100 AS int) AS day FROM generate_series(0, 99999) g(n);
             CREATE TABLE cities PARTITION BY (city) AS SELECT n % 10 AS city, n FROM generate_series(1, 200000) g(n)",
        );
        for (condition, rows, blocks) in [
            ("date_trunc('month', day) = DATE '2020-02-01'", 2900, "1 block"),
            ("extract(year FROM day) = 2021", 36500, "12 blocks"),
            ("n BETWEEN 10 AND 20 OR n = 99999", 12, "2 blocks"),
            ("n IN (SELECT n * 50000 + 1 FROM generate_series(0, 1) g(n))", 2, "2 blocks"),
            ("shop = 1", 14286, "33 blocks"),
        ] {
            client.check(&format!("SELECT count(*) FROM t WHERE {condition}"), &rows.to_string());
            let plan = client.run(&format!("EXPLAIN ANALYZE SELECT shop FROM t WHERE {condition}"));
            assert!(plan.contains(&format!("reads {blocks} of 33")), "{condition}: {plan}");
        }
        let plan = client.run("EXPLAIN VERBOSE SELECT city, sum(n) FROM cities WHERE n > 5 GROUP BY city");
        assert!(plan.contains("SinglePartitioned") && !plan.contains("RepartitionExec"), "{plan}");
        client.check(
            "SELECT count(*), min(n), max(n) FROM (SELECT city, count(*) AS n FROM cities GROUP BY city)",
            "10|20000|20000",
        );
    });
}

#[test]
fn ten_thousand_partitions_load_in_little_memory() {
    both(|client| {
        client.run("SET memory_limit = '16MB'; CREATE TABLE t PARTITION BY (p) AS SELECT n % 10000 AS p, n FROM generate_series(1, 300000) g(n)");
        client.check("SELECT count(*), min(rows), max(rows) FROM system.partitions", "10000|30|30");
        client.check("SELECT sum(n) FROM t WHERE p = 1", "4350030");
        let plan = client.run("EXPLAIN FROM t WHERE p = 1");
        assert!(plan.contains("reads 1 block of 1") || plan.contains("reads 2 blocks of 1"), "{plan}");
    });
}

/// A list of rows is the model. Compaction, pruning and deletion must agree with it.
#[test]
fn random_changes_agree_with_a_list() {
    both(|client| {
        let (mut random, mut model) = (fastrand::Rng::with_seed(3), Vec::<(i64, Option<i64>)>::new());
        client.run("CREATE TABLE t (k bigint, p bigint) PARTITION BY (p) ORDER BY (k DESC)");
        for step in 0..120 {
            let (low, span, p) = (random.i64(0..3000), random.i64(0..400), Some(random.i64(0..5)).filter(|p| *p < 4));
            let (range, written) = (low..=low + span, p.map_or("NULL".to_owned(), |p| p.to_string()));
            let within = format!("k BETWEEN {low} AND {}", low + span);
            client.run(&match random.u8(..8) {
                0 => (model.retain(|row| !range.contains(&row.0)), format!("DELETE FROM t WHERE {within}")).1,
                1 => {
                    model.iter_mut().filter(|row| range.contains(&row.0)).for_each(|row| *row = (row.0 + 1, p));
                    format!("UPDATE t SET k = k + 1, p = {written} WHERE {within}")
                }
                2 if step % 3 == 0 => "CHECKPOINT".to_owned(),
                _ => {
                    (
                        model.extend(range.map(|k| (k, p))),
                        format!("INSERT INTO t SELECT n, {written} FROM generate_series({low}, {}) g(n)", low + span),
                    )
                        .1
                }
            });
            let bound = random.i64(0..3000);
            let kept = || model.iter().filter(|row| row.0 > bound && row.1 == p);
            let sql = format!(
                "SELECT count(*), coalesce(sum(k), 0) FROM t WHERE k > {bound} AND p IS NOT DISTINCT FROM {written}"
            );
            assert_eq!(
                client.run(&sql),
                format!("{}|{}", kept().count(), kept().map(|row| row.0).sum::<i64>()),
                "step {step}"
            );
        }
        assert_eq!(
            client.run("SELECT segments < 16 FROM system.tables; CHECKPOINT; SELECT rows, segments FROM system.tables"),
            format!("true; {}|1", model.len())
        );
    });
}

#[test]
fn each_inserted_value_takes_its_columns_type() {
    let client = Client::new("CREATE TABLE t (a bigint, b numeric, c bytea)");
    client.run(r"INSERT INTO t VALUES (9007199254740993, 1234567890123456789.01, '\x00ff'), (1e3, 1e-7, 'a')");
    client.check("FROM t", r"9007199254740993|1234567890123456789.01|\x00ff; 1000|0.0000001|\x61");
}
