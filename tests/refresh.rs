//! Materialized views.

use itertools::Itertools;

use crate::durability::open;
use crate::lab::{Client, KINDS, Kind, Source};
use crate::support::relay::Relay;

const LAST: &str = "SELECT partitions_rebuilt FROM system.refreshes ORDER BY id DESC LIMIT 1";
const SALES: &str = "CREATE TABLE sales (id integer, month integer, shop integer, amount integer, note varchar(9), day date);
    CREATE TABLE shops (shop integer, region varchar(9)); INSERT INTO shops VALUES (0, 'north'), (1, 'south'), (2, 'North');
    INSERT INTO sales SELECT n, n % 6, n % 4, n % 10, 'a', '2024-01-31' FROM series WHERE n <= 120;";

/// Each with its partition keys.
const VIEWS: [(&str, &str); 10] = [
    ("month", "SELECT * FROM {}sales WHERE amount < 9"),
    ("month", "SELECT month, shop, sum(amount) AS total, max(note) AS note FROM {}sales GROUP BY month, ROLLUP(shop)"),
    ("month", "SELECT month, shop, count(*) AS n FROM {}sales GROUP BY CUBE(month, shop)"),
    (
        "region, month",
        "SELECT region, month, sum(amount) AS total FROM {}sales JOIN {}shops USING (shop) GROUP BY 1, 2",
    ),
    ("date_trunc('month', day)", "SELECT day, amount, sum(amount) OVER (PARTITION BY day) AS total FROM {}sales"),
    ("month", "SELECT month, amount * 1000 / (SELECT sum(amount) FROM {}sales) AS share FROM {}sales"),
    ("note", "SELECT note, id FROM {}sales UNION ALL SELECT region, shop FROM {}shops"),
    ("upper(note)", "SELECT a.note, s.region FROM {}sales a LEFT JOIN {}shops s ON a.shop = s.shop"),
    ("shop", "SELECT s.shop, count(id) AS n FROM {}shops s LEFT JOIN {}sales a ON a.shop = s.shop GROUP BY 1"),
    ("month / 2", "SELECT month, id FROM {}sales ORDER BY amount, id, month LIMIT 30"),
];

fn random_change(random: &mut fastrand::Rng, next_id: &mut i32) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let (month, note) =
        (pick(&["0", "1", "2", "5", "9", "NULL"]), pick(&["'a'", "'A'", "'a '", "''", "'north'", "NULL"]));
    let (day, amount) =
        (pick(&["'2024-01-31'", "'2024-02-01'", "'2025-02-28'", "NULL"]), pick(&["0", "3", "9", "NULL"]));
    let (id, shop) = (random.i32(1..*next_id), random.i32(0..4));
    *next_id += 1;
    match random.u8(..9) {
        0 | 1 => format!("INSERT INTO sales VALUES ({next_id}, {month}, {shop}, {amount}, {note}, {day})"),
        2 => format!("UPDATE sales SET month = {month}, day = {day} WHERE id = {id}"),
        3 => format!("UPDATE sales SET note = {note} WHERE id = {id}"),
        4 => format!(
            "UPDATE sales SET amount = CASE id WHEN {id} THEN ({id} + 6) % 10 ELSE {id} % 10 END WHERE id IN ({id}, {id} + 6)"
        ),
        5 => format!("DELETE FROM sales WHERE id = {id}"),
        6 => format!("DELETE FROM sales WHERE month = {month} AND id % 2 = {}", id % 2),
        7 => format!("UPDATE shops SET region = {note} WHERE shop = {shop}"),
        _ => format!("UPDATE sales SET amount = {amount}, shop = {shop} WHERE id = {id}"),
    }
}

fn prune_equals_complete(client: &Client, prefix: &str, seed: u64, change: &dyn Fn(&str)) {
    let queries = VIEWS.map(|(_, query)| query.replace("{}", prefix));
    for (n, ((keys, _), query)) in VIEWS.iter().zip(&queries).enumerate() {
        client.run(&format!("CREATE MATERIALIZED VIEW v{n} PARTITION BY ({keys}) AS {query}"));
    }
    let (mut random, mut next_id) = (fastrand::Rng::with_seed(seed), 120);
    let rounds = std::env::var("FARJOIN_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let changes = (0..random.u8(1..4)).map(|_| random_change(&mut random, &mut next_id)).join("; ");
        change(&changes);
        for (n, query) in queries.iter().enumerate() {
            let rows = |sql: &str| client.cells(sql).unwrap().into_iter().sorted().collect_vec();
            assert_eq!(
                rows(&format!("REFRESH MATERIALIZED VIEW v{n} PRUNE; FROM v{n}")),
                rows(query),
                "{query} after {changes}"
            );
        }
    }
    assert_eq!(
        client.run("SELECT view_name, note FROM system.refreshes WHERE note <> '' AND view_name IN ('v0', 'v1', 'v4', 'v6', 'v8')"), "");
}

#[test]
fn pruned_and_complete_refreshes_are_equal_on_every_connector() {
    for (kind, seed) in KINDS.into_iter().zip(0..) {
        let source = Source::new(kind, SALES);
        prune_equals_complete(&source.client(""), "src.", seed, &|sql| drop(source.run(sql)));
    }
    let client = Client::new(&format!("CREATE TABLE series AS FROM generate_series(1, 120) g(n); {SALES}"));
    prune_equals_complete(&client, "", 9, &|sql| drop(client.run(sql)));
}

#[test]
fn only_the_changed_partition_travels_and_an_index_can_find_it() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE t AS SELECT n, DATE '2020-01-01' + n / 20 AS day, n % 3 AS shop FROM series",
    );
    let client = source.client("");
    for (key, range) in [
        ("date_trunc('month', day)", "\"day\" >= '2020-02-01' AND \"day\" < '2020-03-01'"),
        (
            "extract(year FROM day) * 100 + extract(month FROM day)",
            "\"day\" >= '2020-02-01' AND \"day\" < '2020-03-01'",
        ),
        ("to_char(day, '%Y-%m')", "\"day\" >= '2020-02-01' AND \"day\" < '2020-03-01'"),
        ("n / 500", "\"n\" >= 500 AND \"n\" < 1000"),
    ] {
        client.run(&format!("CREATE OR REPLACE MATERIALIZED VIEW v PARTITION BY (k) AS SELECT k, shop, sum(n) AS total FROM (SELECT {key} AS k, * FROM src.t) GROUP BY k, ROLLUP(shop)"));
        source.run("UPDATE t SET shop = shop + 1 WHERE n = 700");
        assert!(client.run("EXPLAIN REFRESH MATERIALIZED VIEW v PRUNE").contains("1 partition by k"));
        client.run("REFRESH MATERIALIZED VIEW v PRUNE");
        let fetch = client.session.remote_statements().pop().unwrap();
        assert!(fetch.sql.contains(range) && fetch.rows <= 580, "{fetch:?}");
        assert_eq!(client.run(LAST), "1");
    }
}

#[test]
fn a_named_partition_is_not_mistaken_for_current_later() {
    let source = Source::new(Kind::Sqlite, SALES);
    let client = source.client(
        "CREATE MATERIALIZED VIEW v (m, total) PARTITION BY (m) AS SELECT month, sum(amount) FROM src.sales GROUP BY 1",
    );
    for refresh in ["WHERE m = 1 AND total > 0", "PRUNE USING (VALUES ('1'))"] {
        source.run("UPDATE sales SET amount = amount + 1 WHERE id IN (1, 2)");
        assert_eq!(
            client.run(&format!("REFRESH MATERIALIZED VIEW v {refresh}; FROM v WHERE m IN (1, 2) ORDER BY m; {LAST}")),
            "1|101; 2|80; 1"
        );
        source.run("UPDATE sales SET amount = amount - 1 WHERE id IN (1, 2)");
        assert_eq!(client.run(&format!("REFRESH MATERIALIZED VIEW v PRUNE; FROM v WHERE m = 1; {LAST}")), "1|100; 1");
    }
    client.fails("REFRESH MATERIALIZED VIEW v PRUNE USING (SELECT 1, 2)", &["a column for each partition key", "m"]);
    client.fails("REFRESH MATERIALIZED VIEW v WHERE random() < 0.5", &["random()"]);
    client.fails("DELETE FROM v", &["materialized view", "REFRESH"]);
    client.fails("DETACH src", &["materialized view \"v\" needs source \"src\""]);
}

#[test]
fn what_cannot_be_traced_is_rebuilt_with_the_reason() {
    let client = Client::new(
        "CREATE TABLE t AS SELECT n % 3 AS p, n FROM generate_series(1, 9) g(n); CREATE TABLE d AS SELECT 1 AS f; CREATE VIEW w AS FROM t",
    );
    for (query, change, reason) in [
        ("SELECT p, n * f FROM t, d", "UPDATE d SET f = 2", "d has changed"),
        ("SELECT p, now() FROM t", "SELECT 1", "now()"),
        ("SELECT p, sum(n) FROM t GROUP BY ROLLUP(p)", "DELETE FROM t WHERE n = 1", "t has changed"),
        ("FROM w", "CREATE OR REPLACE VIEW w AS SELECT p, -n AS n FROM t", "definition"),
        ("FROM w", "CREATE OR REPLACE VIEW w AS SELECT 'new' AS added, p FROM t", "definition"),
    ] {
        client.run(&format!("CREATE OR REPLACE MATERIALIZED VIEW v PARTITION BY (p) AS {query}; {change}; REFRESH MATERIALIZED VIEW v PRUNE"));
        assert!(client.session.progress().notes[0].contains(reason), "{query}");
        assert!(client.run("SELECT note FROM system.refreshes ORDER BY id DESC LIMIT 1").contains(reason), "{query}");
    }
    assert_eq!(client.run("SELECT DISTINCT added FROM v"), "new");
}

#[test]
fn a_cascade_commits_together_or_not_at_all() {
    let (source, folder) = (
        Source::new(Kind::Postgres, "CREATE TABLE t AS SELECT n % 10 AS p, n FROM series"),
        tempfile::tempdir().unwrap(),
    );
    let (relay, client) = (Relay::to("127.0.0.1", source.port()), open(&folder));
    client.run(&format!(
        "ATTACH '{}' AS src; CREATE MATERIALIZED VIEW a PARTITION BY (p) AS FROM src.t; CREATE VIEW between_them AS FROM a;
         CREATE MATERIALIZED VIEW b PARTITION BY (p) AS SELECT p, 1000 / min(n) AS r FROM between_them GROUP BY p;
         CREATE MATERIALIZED VIEW c AS SELECT sum(r), (SELECT count(*) FROM a) FROM b",
        source.address_at(relay.port)
    ));
    source.run("INSERT INTO t VALUES (3, 0)");
    client.fails("REFRESH MATERIALIZED VIEW a PRUNE CASCADE", &["division by zero"]);
    relay.cut_after(Some(50_000));
    assert!(client.fails("REFRESH MATERIALIZED VIEW a", &["src"]).is_transient());
    relay.cut_after(None);
    assert_eq!(open(&folder).run("SELECT count(*) FROM a; FROM c"), "30000; 2927|30000");
    source.run("UPDATE t SET n = 1 WHERE n = 0");
    assert_eq!(open(&folder).run("REFRESH MATERIALIZED VIEW a PRUNE CASCADE; FROM c"), "3594|30001");
    assert_eq!(
        client.run(
            "SELECT id, view_name, mode, partitions_rebuilt, rows, error IS NOT NULL FROM system.refreshes ORDER BY id"
        ),
        "1|a|prune|0|0|true; 2|b|prune|0|0|true; 3|a|complete|0|0|true; 4|a|prune|1|3001|false; 5|b|prune|1|1|false; 6|c|prune|1|1|false"
    );
    client.fails("DROP MATERIALIZED VIEW b", &["\"c\" needs materialized view \"b\""]);
    assert_eq!(client.run("DROP MATERIALIZED VIEW a CASCADE; SHOW TABLES"), "");
}
