//! The planner's choices, how it explains them, and the memory that it takes.

use farjoin::Purpose;

use crate::lab::{Client, Kind, Source};

#[test]
fn explain_says_what_is_sent_and_why() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t AS SELECT n % 3000 AS k, n AS v, '{}'::json AS j FROM series; ANALYZE t",
    );
    let client = source.client("CREATE TABLE a AS SELECT * FROM generate_series(1, 123) g(k)");
    for (sql, parts) in [
        (
            "EXPLAIN SELECT v FROM a JOIN src.t USING (k)",
            &[r#"WHERE "k" IN (…keys…)"#, "30,000 rows", "about 123 rows"][..],
        ),
        ("EXPLAIN ANALYZE SELECT v FROM a JOIN src.t USING (k)", &["IN (1, 2, 3", "123 keys", "fetched 1,230 rows"]),
        ("EXPLAIN SELECT v FROM src.t LEFT JOIN a USING (k)", &["returns its rows whether they match or not"]),
        ("EXPLAIN SELECT v FROM a JOIN src.t ON a.k < t.k", &["no equality"]),
        (
            "EXPLAIN SELECT v FROM src.t WHERE j = '{}' AND md5(j) <> ''",
            &["compares j (json) differently", "\"md5\" is not known"],
        ),
        ("EXPLAIN SELECT median(v) FROM src.t", &["median() needs every row"]),
        ("EXPLAIN SELECT x.v, y.v FROM src.t x JOIN src.t y USING (k)", &["multiplies rows"]),
        (
            "SET in_clause_max_keys = 9; EXPLAIN ANALYZE SELECT v FROM a JOIN src.t USING (k)",
            &["past the cap of 9", "no index"],
        ),
        ("SET join_reduction = 'off'; EXPLAIN SELECT v FROM a JOIN src.t USING (k)", &["join_reduction is off"]),
    ] {
        let plan = client.run(sql);
        assert!(parts.iter().all(|part| plan.contains(part)), "{sql}\n{}", plan.replace("; ", "\n"));
    }
    client.fails("SELECT /*+ LARGE(tt) */ v FROM a JOIN src.t USING (k)", &["tt", "did you mean \"t\""]);
    client.fails("SELECT /*+ LARG(t) */ v FROM src.t", &["LARG", "LARGE"]);
    client.fails("SELECT v /*+ LARGE(t) */ FROM src.t", &["right after SELECT"]);
}

#[test]
fn keys_flow_from_the_smallest_input_in_any_written_order() {
    let orders = Source::new(
        Kind::Postgres,
        "CREATE TABLE orders AS SELECT n AS id, n % 15000 AS customer, n % 10000 AS flag FROM series",
    );
    let items = Source::new(
        Kind::Sqlite,
        "CREATE TABLE items (id integer, qty integer); INSERT INTO items SELECT n, n % 9 FROM series",
    );
    let client = orders.client(&format!(
        "ATTACH '{}' AS far; CREATE TABLE vip AS SELECT 12 AS customer; CREATE VIEW lines AS SELECT * FROM far.items",
        items.address()
    ));
    for from in ["vip v, src.orders o, lines i", "lines i, src.orders o, vip v", "lines i, vip v, src.orders o"] {
        client
            .check(
                &format!("SELECT o.id, qty FROM {from} WHERE o.id = i.id AND v.customer = o.customer"),
                "12|3; 15012|0",
            )
            .fetched(4);
    }
    client.check("SELECT qty FROM far.items JOIN src.orders USING (id) WHERE flag = 7", "7; 8; 0").fetched(6);
    client
        .check("SELECT customer FROM src.orders JOIN far.items USING (id) WHERE items.id % 29999 = 0", "14999")
        .fetched(2);
}

#[test]
fn a_join_at_the_source_takes_its_keys_in_one_statement() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE o AS SELECT n AS id, n % 3000 AS k FROM series; CREATE INDEX ON o (k); CREATE UNIQUE INDEX ON o (id);
        CREATE TABLE l AS SELECT n AS id, n % 7 AS v FROM series; CREATE INDEX ON l (id); ANALYZE",
    );
    let client = source.client("CREATE TABLE a AS FROM generate_series(1, 60) g(k); SET in_clause_max_keys = 50");
    let sent = client.check("SELECT count(DISTINCT v + a.k) FROM a JOIN src.o USING (k) JOIN src.l USING (id)", "66");
    assert_eq!(sent.with(" JOIN ").of(Purpose::Scan).count(), 1);
}

#[test]
fn a_correlated_subquery_is_sent_the_keys_that_it_is_asked_about() {
    let source = Source::new(Kind::Postgres, "CREATE TABLE t AS SELECT n % 3000 AS k, n AS v FROM series; ANALYZE t");
    let client = source.client("CREATE TABLE a AS FROM generate_series(1, 2) g(k)");
    client
        .check("SELECT (SELECT v FROM src.t WHERE t.k = a.k ORDER BY v DESC LIMIT 1) FROM a", "27001; 27002")
        .fetched(20);
    client
        .check("SELECT v FROM a, LATERAL (SELECT v FROM src.t WHERE t.k = a.k ORDER BY v LIMIT 1) x", "1; 2")
        .fetched(20);
    client.check("SELECT k IN (SELECT k FROM src.t WHERE k IS NOT NULL) FROM a", "true; true").fetched(25);
}

#[test]
fn a_split_scan_reads_every_row_once() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE whole (k int NOT NULL, i int, b bool, x float8, d date, m numeric(9, 2), s varchar(9), pad char(250)) WITH (autovacuum_enabled = false);
         INSERT INTO whole VALUES (0, -2147483648, true, '-Infinity', '-infinity', -0.01, '', ''); ANALYZE whole;
         INSERT INTO whole (k, pad) VALUES (-1, NULL); INSERT INTO whole (k, i) VALUES (-2147483648, 0), (-2, -5);
         INSERT INTO whole SELECT n + 30000 * half, n, n % 2 = 0, n, DATE '2000-01-01' + n, n, 'é' || n, '' FROM series, generate_series(0, 1) half;
         CREATE TABLE parts (LIKE whole) PARTITION BY RANGE (k);
         CREATE TABLE low PARTITION OF parts FOR VALUES FROM (MINVALUE) TO (900); CREATE TABLE high PARTITION OF parts DEFAULT;
         INSERT INTO parts SELECT * FROM whole",
    );
    let client = source.client("");
    for table in ["whole", "parts"] {
        let copy = format!("CREATE OR REPLACE TABLE r AS SELECT * FROM src.{table}");
        let sent = client
            .check(
                &format!("{copy}; SELECT count(*), sum(k), sum(m), max(s) FROM r"),
                "60004|-347453651|900029999.99|é9999",
            )
            .with("string_agg");
        assert!(sent.of(Purpose::Scan).count() > 1);
        assert_eq!(
            client.run("SELECT i, b, x, d, m, s FROM r WHERE k <= 1 ORDER BY k"),
            "0|NULL|NULL|NULL|NULL|NULL; -5|NULL|NULL|NULL|NULL|NULL; NULL|NULL|NULL|NULL|NULL|NULL; -2147483648|true|-Infinity|-infinity|-0.01|; 1|false|1.0|2000-01-02|1.00|é1"
        );
    }
}

#[test]
fn joins_and_sorts_spill_past_the_memory_limit() {
    let source = Source::new(Kind::Postgres, "");
    let client = source.client("SET memory_limit = '32MB'; CREATE VIEW wide AS SELECT n, repeat(CAST(n AS text), 30) AS pad FROM generate_series(1, 250000) g(n)");
    client.check(
        "SELECT /*+ LARGE(s) */ count(s.n), max(length(pad)) FROM wide w LEFT JOIN src.series s ON w.n = s.n",
        "30000|180",
    );
    let both = "SELECT count(*), count(a.pad), count(b.pad) FROM wide a FULL JOIN wide b ON a.n = b.n + 50000";
    assert_eq!(client.run(both), "300000|250000|250000");
    assert!(client.run(&format!("EXPLAIN ANALYZE {both}")).contains("joined on disk"));
    assert_eq!(
        client.run(
            "SELECT n FROM (SELECT n, row_number() OVER (ORDER BY pad DESC, n) AS r FROM wide) x WHERE r % 250000 = 1"
        ),
        "99999"
    );
}

#[test]
fn looking_a_table_up_reads_only_that_table() {
    let source =
        Source::new(Kind::Postgres, "SELECT format('CREATE TABLE t%s (k int)', n) FROM series WHERE n <= 500 \\gexec");
    let client = Client::new(&format!("ATTACH '{}' AS src", source.address()));
    assert!(client.session.remote_statements().is_empty());
    assert!(client.check("SELECT * FROM src.T77", "").of(Purpose::Catalog).all(|statement| statement.rows <= 2));
}

/// Finding the table, opening the transaction, a probe and the scan. The rollback is not waited for.
#[test]
fn a_small_join_waits_for_four_round_trips() {
    let source = Source::new(Kind::Postgres, "CREATE INDEX ON series (n); ANALYZE series");
    let relay = crate::support::relay::Relay::to("127.0.0.1", source.port());
    let client = crate::lab::Client::new(&format!(
        "ATTACH '{}' AS src; CREATE TABLE a AS SELECT 7 AS n",
        source.address_at(relay.port)
    ));
    for (hint, trips) in [("", 4), ("/*+ LARGE(s) */", 3)] {
        relay.round_trips();
        assert_eq!(client.run(&format!("SELECT {hint} n FROM a JOIN src.series s USING (n)")), "7");
        crate::lab::RUNTIME.block_on(client.database.settle());
        assert_eq!(relay.round_trips(), trips + 1);
    }
}
