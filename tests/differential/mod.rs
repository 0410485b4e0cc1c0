//! Random queries over tables placed at random, against the reference run and against PostgreSQL
//! holding every table under collation C.
//!
//! `FARJOIN_QUERIES` says how many, and `FARJOIN_SEED` from which seed on.

mod generate;

use itertools::Itertools;

use crate::lab::{Client, KINDS, Kind, Oracle, Source};
use crate::support::tpch::agree;
use generate::{COLUMNS, Case, Generator, TABLES};

/// The schema or source of each place: here, and then each kind of source.
const PLACES: [&str; 7] = ["main", "pg", "lite", "maria", "odbc_pg", "odbc_lite", "far"];

type Rows = Vec<Vec<String>>;

fn contents(text: &str) -> String {
    let mut random = fastrand::Rng::with_seed(11);
    let table = |n: usize| {
        let mut cell = |(name, of): &(&str, generate::Type)| {
            let constants = of.constants();
            let most = if *name == "k" { constants.len() - 1 } else { constants.len() };
            let among = if random.bool() { 3 } else { most };
            if random.usize(..6) == 0 { "NULL" } else { constants[random.usize(..among)] }
        };
        let rows = (0..[6, 14, 25][n]).map(|_| format!("({})", COLUMNS.iter().map(&mut cell).join(", "))).join(", ");
        format!(
            "CREATE TABLE t{n} (k integer, b bigint, m decimal(10, 2), s {text}, c {text}, d date, x double precision); INSERT INTO t{n} VALUES {rows};"
        )
    };
    (0..TABLES).map(table).collect()
}

struct Bench {
    client: Client,
    oracle: Oracle,
    _sources: Vec<Source>,
}

enum Verdict {
    Agreed {
        rows: usize,
    },
    /// The query overflows, or one of the engines cannot run it.
    Skipped,
    Differed(String),
}

impl Bench {
    fn new() -> Self {
        let indexes = "CREATE INDEX k1 ON t1 (k); CREATE INDEX s2 ON t2 (s); CREATE INDEX d2 ON t2 (d);";
        let text = |kind| if kind == Kind::Sqlite { "varchar(9) COLLATE NOCASE" } else { "varchar(9)" };
        let mut sources =
            KINDS.map(|kind| Source::new(kind, &(contents(text(kind)) + indexes))).into_iter().collect_vec();
        sources[0].run("ANALYZE t1, t2");
        let attach =
            |(source, place): (&Source, _)| format!("ATTACH '{}' AS {place} (MAX_CONNECTIONS 2);", source.address());
        // One local table has partitions, several segments and deleted rows.
        let local = contents("text") + "CREATE OR REPLACE TABLE whole AS FROM t2; CREATE OR REPLACE TABLE t2 PARTITION BY (k) ORDER BY (d) AS FROM whole;
            DELETE FROM t2 WHERE s > 'a'; INSERT INTO t2 FROM whole WHERE s > 'a';";
        let client = Client::new(&(local + &sources.iter().zip(&PLACES[1..]).map(attach).join("")));
        sources.push(Source::new(Kind::Postgres, &contents("text COLLATE \"C\"")));
        let oracle = Oracle::of(&sources[KINDS.len()]);
        Self { client, oracle, _sources: sources }
    }

    fn ask_oracle(&self, query: &str) -> Option<Rows> {
        // Under collation C it would fold only ASCII. Text that it computes takes the database's collation unless told.
        let query = query
            .replace("/*fold*/", "COLLATE \"default\"")
            .replace("/*unfold*/", " COLLATE \"C\"")
            .replace(" AS text)", " AS text) COLLATE \"C\"");
        let query = (0..8).fold(query, |query, n| query.replace(&format!("@{n}."), ""));
        self.oracle.rows(&query).ok()
    }

    fn judge(&self, case: &Case) -> Verdict {
        let placed = case.places.iter().enumerate().fold(case.query.clone(), |query, (n, place)| {
            query.replace(&format!("@{n}."), &format!("{}.", PLACES[*place]))
        });
        let sql = placed.replace("/*large*/", " (dblargetable=yes)").replace(" /*fold*/", "").replace("/*unfold*/", "");
        let run = |pushdown| self.client.cells(&format!("{}; SET pushdown = {pushdown}; {sql}", case.settings));
        let differed = |what: &str, a: &dyn std::fmt::Debug, b: &dyn std::fmt::Debug| {
            Verdict::Differed(format!("{what}\n{}; {sql}\n{a:.300?}\n{b:.300?}", case.settings))
        };
        let (reference, expected) = match (run("off"), self.ask_oracle(&case.query)) {
            (Ok(reference), expected) => (reference, expected),
            (Err(error), Some(_))
                if !["verflow", "out of range", "not supported"]
                    .iter()
                    .any(|cause| error.to_string().contains(cause)) =>
            {
                return differed("only PostgreSQL can run it", &error.to_string(), &());
            }
            _ => return Verdict::Skipped,
        };
        let sorted = |rows: &Rows| rows.iter().sorted().cloned().collect_vec();
        match (run("on"), expected) {
            (Err(error), _) => differed("it fails only with pushdown", &error.to_string(), &()),
            (Ok(rows), _) if sorted(&rows) != sorted(&reference) => {
                differed("pushdown changes the answer", &sorted(&rows), &sorted(&reference))
            }
            (Ok(rows), Some(expected)) if !agree(&rows, &expected) => {
                differed("PostgreSQL answers otherwise", &sorted(&rows), &sorted(&expected))
            }
            (Ok(rows), Some(_)) => Verdict::Agreed { rows: rows.len() },
            (Ok(_), None) => Verdict::Skipped,
        }
    }

    /// Drops and zeroes choices for as long as the query still fails in the same way.
    fn shrink(&self, mut choices: Vec<u8>, mut report: String) -> String {
        let mut seen = std::collections::HashSet::new();
        for size in [64, 16, 8, 4, 2, 1, 4, 2, 1] {
            for (start, drops) in (0..choices.len()).step_by(size).rev().cartesian_product([true, false]) {
                let (mut smaller, range) = (choices.clone(), start.min(choices.len())..choices.len().min(start + size));
                if drops {
                    drop(smaller.drain(range))
                } else {
                    smaller[range].fill(0)
                }
                let case = Generator::case(&smaller, PLACES.len());
                if case.query.len() <= Generator::case(&choices, PLACES.len()).query.len()
                    && seen.insert((case.query.clone(), case.places.clone(), case.settings.clone()))
                    && let Verdict::Differed(still) = self.judge(&case)
                    && still.lines().next() == report.lines().next()
                {
                    (choices, report) = (smaller, still);
                }
            }
        }
        report
    }
}

/// The shrunk queries that once failed, with their tables in each place.
#[test]
fn former_failures_agree() {
    let bench = Bench::new();
    for (query, place) in farjoin::Script::new(include_str!("regressions.sql")).cartesian_product(0..PLACES.len()) {
        let case = Case {
            query: (0..TABLES)
                .fold(query.to_owned(), |query, n| query.replace(&format!(" t{n} "), &format!(" @0.t{n} "))),
            settings: "SET in_clause_max_keys = 2".to_owned(),
            places: vec![place],
        };
        match bench.judge(&case) {
            Verdict::Agreed { .. } => {}
            Verdict::Skipped => panic!("it does not run: {query}"),
            Verdict::Differed(report) => panic!("{report}"),
        }
    }
}

#[test]
fn random_queries_agree() {
    let number = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (bench, first, count) = (Bench::new(), number("FARJOIN_SEED", 0), number("FARJOIN_QUERIES", 300));
    let (mut with_rows, mut skipped, mut failures) = (0, 0, 0);
    for seed in first..first + count {
        let mut random = fastrand::Rng::with_seed(seed);
        let choices = std::iter::repeat_with(|| random.u8(..)).take(400).collect_vec();
        match bench.judge(&Generator::case(&choices, PLACES.len())) {
            Verdict::Agreed { rows } => with_rows += u64::from(rows > 0),
            Verdict::Skipped => skipped += 1,
            Verdict::Differed(report) => {
                failures += 1;
                println!("seed {seed}: {}\n", bench.shrink(choices, report));
                assert!(failures < 12, "stopped at seed {seed}");
            }
        }
    }
    println!("{count} queries: {with_rows} agreed on some rows, {skipped} skipped, {failures} differed");
    assert!(failures == 0 && with_rows > count / 3 && skipped < count / 10);
}
