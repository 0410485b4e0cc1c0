//! A database in a folder: what outlives a process, and what faults leave.

use std::path::{Path, PathBuf};
use std::process::Command;

use farjoin::Database;
use itertools::Itertools;

use crate::command_line::{Outcome, farjoin};
use crate::lab::{Client, Kind, Source};
use crate::support::process::output;

pub fn open(folder: impl AsRef<Path>) -> Client {
    Client::of(Database::open(folder).unwrap())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    glob::glob(&format!("{}/**/*", folder.display())).unwrap().flatten().filter(|path| path.is_file()).collect()
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    files(&folder.join("segments"))
}

fn copy(from: &Path) -> tempfile::TempDir {
    let to = tempfile::tempdir().unwrap();
    output(Command::new("cp").arg("-r").arg(from.join(".")).arg(to.path()), "").unwrap();
    to
}

const EVERY_TYPE: &str = "SELECT n, CAST(n % 100 AS smallint) AS \"Small\", n / 7.0 AS exact, CAST(n AS numeric) AS wide, \
    CAST(n AS double) AS x, n % 2 = 0 AS even, nullif('é' || n % 3, 'é0') AS s, DATE '2024-02-29' + CAST(n % 9 AS int) AS day, \
    TIMESTAMPTZ '2024-01-01 10:00+02' AS at, INTERVAL '1 month 2 days' AS span, [n, NULL] AS list, {a: n, b: 'x'} AS pair, \
    CAST('ab' AS bytea) AS bytes, TIME '01:02:03' AS clock FROM generate_series(1, 20000) g(n)";

#[test]
fn all_that_was_made_is_there_again() {
    let (folder, source) = (tempfile::tempdir().unwrap(), Source::new(Kind::Postgres, ""));
    let address = source.address().replace("postgres@", "postgres:s3cret-marker@");
    let before = open(&folder).run(&format!(
        "ATTACH '{address}' AS src (MAX_CONNECTIONS 3); CREATE SCHEMA Work;
         CREATE TABLE work.\"Mixed Case\" PARTITION BY (s) ORDER BY (day DESC) AS {EVERY_TYPE};
         DELETE FROM work.\"mixed case\" WHERE n % 5 = 0; CREATE TEMP TABLE mine AS SELECT 1 AS k;
         CREATE VIEW v (total, quoted) AS SELECT sum(n), 'it''s \\' FROM src.series; -- the end
         SELECT * FROM work.\"mixed case\" ORDER BY n"
    ));
    let client = open(&folder);
    assert_eq!(client.run("SELECT * FROM work.\"mixed case\" ORDER BY n"), before);
    assert!(
        before.starts_with(
            "1|1|0.1428571428571429|1|1.0|false|é1|2024-03-01|2024-01-01 08:00:00+00|1 mon 2 days|[1, NULL]"
        )
    );
    client.check("SELECT * FROM v", "450015000|it's \\");
    client.check(
        "SELECT table_name, rows, partition_by, order_by FROM system.tables",
        "v|NULL|NULL|NULL; Mixed Case|16000|s|day DESC",
    );
    client.check("SELECT source, max_connections FROM system.sources", "src|3");
    assert!(
        files(folder.path())
            .iter()
            .all(|file| memchr::memmem::find(&std::fs::read(file).unwrap(), b"s3cret").is_none())
    );
}

/// Each in `tests/formats` was written by the first farjoin of its format, from `make.sql`.
#[test]
fn a_database_of_each_earlier_format_opens() {
    for format in ["1", "2"] {
        let folder = copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(format));
        let client = open(&folder);
        client
            .check("SELECT count(*), sum(n), min(day), max(note) FROM work.fact", "8000|40000000|2024-01-02|row 9999");
        client.check("SELECT * FROM named", "it's|4000");
        client.run("UPDATE work.fact SET n = 0 WHERE n = 1; REFRESH MATERIALIZED VIEW totals PRUNE");
        client.check("SELECT * FROM totals", "0|20000000; 1|19999999");
        client.check("SELECT source FROM system.sources", "shop");
        let catalog = rusqlite::Connection::open(folder.path().join("catalog.sqlite")).unwrap();
        assert_eq!(catalog.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(2));
        open(&folder).check("SELECT sum(n) FROM work.fact", "39999999");
    }
}

#[test]
fn numbers_of_every_spread_are_stored_exactly() {
    let (folder, memory) = (tempfile::tempdir().unwrap(), Client::new(""));
    let spreads = [
        "0",
        "255",
        "256",
        "65535",
        "65536",
        "4294967295",
        "4294967296",
        "18446744073709551615",
        "18446744073709551616",
    ];
    let types =
        [("integer", "-2147483648", 6), ("bigint", "-9223372036854775808", 8), ("decimal(38, 0)", "-1e37::numeric", 9)];
    let columns = types.into_iter().flat_map(|(declared, least, count)| {
        let value =
            move |spread| format!("CAST(CAST({least} AS numeric) + n % 2 * CAST({spread} AS numeric) AS {declared})");
        spreads[..count].iter().map(move |spread| {
            format!("CASE WHEN n % 7 > 0 AND n NOT BETWEEN 8000 AND 17000 THEN {} END", value(spread))
        })
    });
    let create = format!(
        "CREATE TABLE t AS SELECT n, DATE '1969-12-01' + CAST(n AS int) AS day, to_timestamp(n * n) AS at, \
         CASE WHEN n = 5 THEN TIMESTAMP 'infinity' ELSE TIMESTAMP '0001-01-01' END AS far, CAST(NULL AS bigint) AS none, nullif(repeat('é', CAST(n % 20 AS int)), 'é') AS s, {} \
         FROM generate_series(1, 30000) g(n)",
        columns.enumerate().map(|(n, column)| format!("{column} AS c{n}")).join(", ")
    );
    open(&folder).run(&create);
    let all = "FROM t ORDER BY n";
    assert!(open(&folder).run(all) == memory.run(&format!("{create}; {all}")));
    open(&folder).check("SELECT c5, c13, far FROM t WHERE n = 5", "2147483647|9223372036854775807|infinity");
    let (stored, changes) = (
        open(&folder),
        "DELETE FROM t WHERE n % 3 = 0 AND day < DATE '1970-02-01'; UPDATE t SET none = n WHERE n > 29990 AND c1 < 0",
    );
    assert_eq!(stored.run(changes), memory.run(changes));
    let ends = [
        ("n", "9"),
        ("n", "8192"),
        ("n", "29999"),
        ("c1", "-2147483393"),
        ("c13", "9223372036854775807"),
        ("c21", "-1e37::numeric::decimal(38, 0)"),
        ("day", "DATE '1970-01-01'"),
        ("at", "to_timestamp(100)"),
    ];
    for ((column, end), operator) in ends.into_iter().cartesian_product(["=", "<", "<=", ">", ">="]) {
        let sql = format!(
            "SELECT count(*), sum(n), sum(none), max(s), min(at) FROM t WHERE {column} {operator} {end} AND c3 < -2147483000"
        );
        assert_eq!(stored.run(&sql), memory.run(&sql), "{sql}");
    }
    let bytes = |sql| {
        let folder = tempfile::tempdir().unwrap();
        open(&folder).run(&format!("CREATE TABLE t AS SELECT {sql} AS v FROM generate_series(1, 500000) g(n)"));
        segments(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>()
    };
    assert!(bytes("n") * 3 < bytes("CAST(n AS double)"));
}

#[test]
fn a_fault_at_any_step_leaves_one_whole_state_and_no_litter() {
    let scratch = tempfile::tempdir().unwrap();
    let (shim, log) = (scratch.path().join("faults.so"), scratch.path().join("log"));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/support/faults.c");
    output(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&shim).arg(source).arg("-ldl"), "").unwrap();
    let start = scratch.path().join("start");
    let fill = |table, n| format!("CREATE OR REPLACE TABLE {table} AS SELECT {n} AS v FROM generate_series(1, 20000);");
    open(&start).run(&format!("{} {}", fill("a", 1), fill("b", 1)));
    let change = format!("BEGIN; {} UPDATE b SET v = 2; COMMIT", fill("a", 2));
    for kind in ["kill", "full"] {
        let mut states = Vec::new();
        for at in 1.. {
            let (folder, _) = (copy(&start), std::fs::remove_file(&log));
            let mut command = farjoin();
            command.arg("--db").arg(folder.path()).env("LD_PRELOAD", &shim).env("FAULT_LOG", &log);
            command.env("FAULT_FOLDER", folder.path()).env("FAULT_KIND", kind).env("FAULT_AT", at.to_string());
            let outcome = Outcome::of(&mut command, &change);
            let state = open(&folder).run("SELECT (SELECT sum(v) FROM a), (SELECT sum(v) FROM b)");
            assert!(
                state == "40000|40000" || (state == "20000|20000" && outcome.status != 0),
                "{kind} at {at}: {state}"
            );
            assert!(!outcome.stderr.contains("panic"), "{}", outcome.stderr);
            assert_eq!(
                (segments(folder.path()).len(), files(&folder.path().join("locks")).len()),
                (2, 0),
                "{kind} at {at}"
            );
            states.push(state);
            let calls = std::fs::read_to_string(&log).unwrap();
            if calls.lines().count() < at {
                let last = |call: &str, end: &str| {
                    calls.lines().positions(|line| line.starts_with(call) && line.ends_with(end)).last()
                };
                let first = |call: &str, end: &str| {
                    calls.lines().position(|line| line.starts_with(call) && line.ends_with(end))
                };
                let steps = [
                    last("write", ".arrow"),
                    last("sync", ".arrow"),
                    last("sync", "segments"),
                    last("write", "-wal"),
                    first("unlink", ".arrow"),
                ];
                assert!(steps[0].is_some() && steps.is_sorted(), "{calls}");
                let mut commit = calls.lines().take(steps[4].unwrap()).skip(steps[3].unwrap());
                assert!(commit.any(|line| line.starts_with("sync") && line.ends_with("-wal")), "{calls}");
                break;
            }
        }
        assert_eq!(states.into_iter().dedup().collect_vec(), ["20000|20000", "40000|40000"], "{kind}");
    }
}

#[test]
fn what_is_damaged_or_not_ours_is_refused_and_left_alone() {
    let whole = tempfile::tempdir().unwrap();
    open(&whole).run("CREATE TABLE t AS SELECT n, 'text ' || n AS s FROM generate_series(1, 50000) g(n); CREATE TABLE small AS SELECT 'a marked value' AS s");
    let refused = |harm: &dyn Fn(&Path), parts: &[&str]| {
        let folder = copy(whole.path());
        harm(folder.path());
        let contents =
            || files(folder.path()).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)).collect_vec();
        let before = contents();
        let read = Database::open(&folder)
            .and_then(|database| Client::of(database).cells("SELECT max(s), max(n) FROM t; FROM small"));
        let error = read.unwrap_err().to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        assert!(contents() == before, "{error}");
    };
    let edit = |file: &Path, change: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = std::fs::read(file).unwrap();
        change(&mut bytes);
        std::fs::write(file, bytes).unwrap();
    };
    let length = segments(whole.path())[0].metadata().unwrap().len().try_into().unwrap();
    for at in (0..length).step_by(99_991).chain([length - 8, length - 40]) {
        refused(&|folder| edit(&segments(folder)[0], &|bytes| bytes[at] ^= 1), &[".arrow", "damaged"]);
    }
    refused(&|folder| edit(&segments(folder)[0], &|bytes| bytes.truncate(5000)), &[".arrow", "damaged"]);
    refused(&|folder| std::fs::remove_file(&segments(folder)[0]).unwrap(), &[".arrow", "No such file"]);
    let catalog = |folder: &Path| folder.join("catalog.sqlite");
    let run = |folder: &Path, sql| rusqlite::Connection::open(catalog(folder)).unwrap().execute_batch(sql).unwrap();
    refused(&|folder| run(folder, "PRAGMA user_version = 3"), &["format 3", "newer"]);
    refused(&|folder| run(folder, "PRAGMA application_id = 7"), &["not a farjoin database"]);
    refused(
        &|folder| run(folder, "UPDATE records SET definition = replace(definition, 'small', 'smell')"),
        &["catalog.sqlite", "damaged"],
    );
    refused(
        &|folder| run(folder, "DELETE FROM records WHERE definition LIKE '%\"t\"%'"),
        &["catalog.sqlite", "damaged"],
    );
    refused(
        &|folder| run(folder, "UPDATE segments SET contents = CAST(contents || 'x' AS BLOB) WHERE file = ''"),
        &["catalog.sqlite", "damaged"],
    );
    refused(&|folder| edit(&catalog(folder), &|bytes| bytes.fill(7)), &["catalog.sqlite", "damaged"]);
    refused(&|folder| edit(&catalog(folder), &Vec::clear), &["not a farjoin database"]);
    refused(&|folder| std::fs::remove_file(catalog(folder)).unwrap(), &["not a farjoin database"]);
}

#[test]
fn a_reader_keeps_its_version_and_clean_up_spares_a_writer() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, writer) = (open(&folder), open(&folder));
    let fill = |n| format!("CREATE OR REPLACE TABLE t AS SELECT {n} AS v FROM generate_series(1, 50000)");
    writer.run(&fill(1));
    reader.run("BEGIN");
    writer.run(&format!("{}; BEGIN; {}", fill(2), fill(3)));
    assert_eq!(open(&folder).run("CHECKPOINT; SELECT sum(v) FROM t"), "100000");
    assert_eq!(reader.run("SELECT sum(v) FROM t; COMMIT; SELECT sum(v) FROM t"), "50000; 100000");
    writer.run("COMMIT");
    assert_eq!((reader.run("SELECT sum(v) FROM t").as_str(), segments(folder.path()).len()), ("150000", 1));
    writer.run(&format!("BEGIN; {}; ROLLBACK", fill(4)));
    writer.fails("INSERT INTO t SELECT 1 / (n - 90000) FROM generate_series(1, 90000) g(n)", &["division by zero"]);
    writer.run("CREATE TEMP TABLE mine AS FROM t; DROP TABLE t");
    assert_eq!(segments(folder.path()).len(), 1);
    drop(writer);
    assert_eq!(files(folder.path()).iter().filter(|file| !file.to_str().unwrap().contains("catalog")).count(), 0);
}

#[test]
fn writers_side_by_side_lose_no_update() {
    let folder = tempfile::tempdir().unwrap();
    let work = |writer: usize| {
        let client = open(folder.path().join("new"));
        client.run("CREATE TABLE IF NOT EXISTS counter AS SELECT 0 AS n; CREATE TABLE IF NOT EXISTS log (writer int)");
        for _ in 0..15 {
            client.run(&format!("INSERT INTO log VALUES ({writer})"));
            while let Err(error) = client.cells("UPDATE counter SET n = n + 1") {
                assert!(
                    matches!(error, farjoin::Error::Conflict(_)) && error.to_string().contains("counter"),
                    "{error}"
                );
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|writer| drop(scope.spawn(move || work(writer)))));
    let all = "SELECT n FROM counter; SELECT count(*) FROM log; SELECT max(segments) < 20 FROM system.tables";
    assert_eq!(open(folder.path().join("new")).run(all), "60; 60; true");
}
