//! The manual's examples run, and what it says of the tree is so.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::command_line::{Outcome, farjoin};
use crate::lab::{Client, Kind, Source};

const SHOP: &str = "
    CREATE TABLE trans AS SELECT n % 100 AS id, DATE '2024-01-01' + n % 90 AS day, n AS amount FROM series;
    CREATE TABLE sales AS SELECT 202401 + n % 6 AS month, n % 7 AS product, n AS amount FROM series;
    CREATE TABLE sales_log AS SELECT 202402 AS month;
    CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE items (LIKE orders INCLUDING ALL); CREATE TABLE refunds (LIKE orders INCLUDING ALL);
    CREATE TABLE visits AS SELECT 'city ' || n % 3 AS city, DATE '2024-01-01' + n % 90 AS day, n AS amount FROM series;";

fn files(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(&format!("{}/{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap().flatten()
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// A page's examples are one script, which has `shop` and `fact` unless it makes them.
#[test]
fn every_sql_example_runs() {
    let (warehouse, first) =
        (Source::new(Kind::MariaDb, ""), Source::new(Kind::Farjoin, "CREATE TABLE fact AS FROM series"));
    let mut pages = 0;
    for page in files("docs/*.md").chain(files("README.md")) {
        let script = read(&page).split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).join("\n");
        if script.is_empty() {
            continue;
        }
        let (shop, folder) = (Source::new(Kind::Postgres, SHOP), tempfile::tempdir().unwrap());
        let at = |name| folder.path().join(name).display().to_string();
        Client::new(&format!(
            "CREATE TABLE t AS SELECT 7 AS id, '01234' AS zip; COPY t TO '{}'; COPY t TO '{}' (DELIMITER ';'); COPY t TO '{}' (SHEET 'Q3')",
            at("customers.csv"),
            at("list.txt"),
            at("list.xlsx")
        ));
        rusqlite::Connection::open(at("crm.db")).unwrap().execute_batch("CREATE TABLE t (k int)").unwrap();
        let given = [
            ("AS shop", "ATTACH 'postgresql://app@db.example/shop' AS shop (READ_WRITE);"),
            ("TABLE fact PARTITION", "CREATE TABLE fact AS FROM shop.visits;"),
        ];
        let prelude =
            given.iter().filter(|(own, _)| !script.contains(own) && !script.contains("ATTACH 'postgresql://app"));
        let script = (prelude.map(|(_, sql)| sql).join("") + &script)
            .replace("postgresql://app@db.example/shop", &shop.address())
            .replace("sslmode=verify-full", "")
            .replace("odbc:DSN=warehouse", &warehouse.address())
            .replace("postgresql://admin@first:5433", &first.address());
        let outcome =
            Outcome::of(farjoin().current_dir(&folder).env("WH_PASSWORD", "").args(["-c", &script]), "id\n7\n");
        assert_eq!(outcome.status, 0, "{}: {}", page.display(), outcome.stderr);
        pages += 1;
    }
    assert!(pages >= 8);
}

#[test]
fn each_module_uses_only_those_that_the_architecture_lists_before_it() {
    let page = read("docs/architecture.md");
    let rows = page.lines().filter(|line| line.starts_with("| `src/")).collect_vec();
    let layer =
        |module: &str| rows.iter().position(|row| row.split('|').nth(1).unwrap().contains(&format!("`src/{module}`")));
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in files("src/**/*.rs") {
        let module = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "bin"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is not listed"));
        for path in read(&file).split("crate::").skip(1) {
            let names = path
                .strip_prefix('{')
                .map_or(path.split(|c: char| !c.is_alphanumeric()).next(), |list| list.split('}').next());
            for name in names.unwrap().split(',').map(|name| name.trim().to_lowercase()) {
                assert!(layer(&name).is_none_or(|used| used <= own), "{} uses {name}", file.display());
            }
        }
    }
}
