//! The binary.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::faults::{sessions, slow_source};
use crate::lab::{Kind, Source};
use crate::support::process::wait_until;

pub fn farjoin() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farjoin"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

#[test]
fn each_format_keeps_text_and_null_apart() {
    let sql = "SELECT * FROM (VALUES (1.50, 'a,\"|\u{1b}', true), (NULL, '', NULL)) v(N, s, b)";
    for (options, expected) in [
        (&["--format=csv"][..], "N,s,b\n1.50,\"a,\"\"|\u{1b}\",true\n,\"\",\n"),
        (&["--format=tsv", "--no-header", "--null=-"], "1.50\t\"a,\"\"|\u{1b}\"\ttrue\n-\t\"\"\t-\n"),
        (
            &["--format=json"],
            "[{\"N\":1.50,\"s\":\"a,\\\"|\\u001b\",\"b\":true},\n{\"N\":null,\"s\":\"\",\"b\":null}]\n",
        ),
        (&["--format=jsonl"], "{\"N\":1.50,\"s\":\"a,\\\"|\\u001b\",\"b\":true}\n{\"N\":null,\"s\":\"\",\"b\":null}\n"),
        (
            &["--format=markdown"],
            "| N | s | b |\n|--:|---|---|\n| 1.50 | a,\"\\|\\u{1b} | true |\n| NULL |  | NULL |\n",
        ),
    ] {
        assert_eq!(Outcome::of(farjoin().args(options), sql).stdout, expected);
    }
    let table = Outcome::of(&mut farjoin(), sql).stdout;
    assert!(table.contains("│ 1.50 │ a,\"|\\u{1b} │ true │"), "{table}");
}

#[test]
fn scripts_run_in_order_up_to_the_first_error() {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, "\u{feff}INSERT INTO t VALUES ($n); -- a comment; and more\r\n").unwrap();
    let mut command = farjoin();
    command
        .args(["--format=csv", "--no-header", "--var", "n=7", "-c", "CREATE TABLE t (k int)", "-f"])
        .arg(script.path());
    let outcome = Outcome::of(command.args(["-c", "SELECT k + $n FROM t; SELEC 1; SELECT 2"]), "");
    assert_eq!((outcome.status, outcome.stdout.as_str()), (1, "14\n"));
    assert!(outcome.stderr.contains("syntax error"), "{}", outcome.stderr);
    for usage in [&["--format=xml"][..], &["--var=x"], &["-f", "absent.sql"]] {
        assert_eq!(Outcome::of(farjoin().args(usage), "").status, 2);
    }
}

#[test]
fn an_interrupt_stops_the_remote_statement() {
    for kind in [Kind::Postgres, Kind::OdbcPostgres, Kind::MariaDb] {
        let source = slow_source(kind);
        let mut child = farjoin()
            .args(["-c", &format!("ATTACH '{}' AS src; SELECT * FROM src.slow", source.address())])
            .spawn()
            .unwrap();
        wait_until("the statement runs", || !sessions(&source, true).is_empty());
        // SAFETY: the call has no preconditions, and the child has not been waited for.
        unsafe { libc::kill(child.id().try_into().unwrap(), libc::SIGINT) };
        assert_eq!(child.wait().unwrap().code(), Some(130), "{kind:?}");
        wait_until("the statement stops", || sessions(&source, true).is_empty());
    }
}

#[test]
fn the_demo_agrees_with_itself_and_cleans_up() {
    let source = Source::new(Kind::Postgres, "");
    for place in [vec![], vec!["--source".to_owned(), source.address()]] {
        let outcome = Outcome::of(farjoin().args(["demo", "--rows=100000"]).args(place), "");
        assert!(
            outcome.stdout.contains("The three answers agree: 1000 rows") && outcome.stderr.contains(" IN ("),
            "{}",
            outcome.stderr
        );
    }
    assert_eq!(
        source.run("SELECT string_agg(tablename, ',') FROM pg_tables WHERE schemaname = 'public'").trim(),
        "series"
    );
}

#[test]
fn the_example_scripts_run() {
    let source = Source::new(Kind::Postgres, &include_str!("../sql/headline-source.sql").replace("10000000", "100000"));
    let (folder, port) = (tempfile::tempdir().unwrap(), source.port().to_string());
    for (script, expected) in [
        (include_str!("../sql/headline.sql"), "unreduced,1000\nreduced,1000\nhinted,1000\n"),
        (include_str!("../sql/swap.sql"), "120000,1.10\n"),
        (include_str!("../sql/append.sql"), "city 2,30250\ncity 3,250\n"),
        (include_str!("../sql/cube.sql"), "1,8\n1,8\n"),
        (include_str!("../sql/subscribe.sql"), "live,2025-01-01\n"),
    ] {
        let mut command = farjoin();
        command.envs([
            ("PGDATABASE", &*source.database),
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "postgres"),
            ("PGPORT", &port),
        ]);
        let outcome = Outcome::of(
            command.arg("--format=csv").arg("--db").arg(folder.path().join(script.len().to_string())),
            script,
        );
        assert!(outcome.status == 0 && outcome.stdout.contains(expected), "{}{}", outcome.stdout, outcome.stderr);
    }
}

#[test]
fn a_list_comes_through_stdin_and_a_closed_pipe_is_no_error() {
    let sql = "SELECT sum(a.id * b.id) FROM '/dev/stdin' a JOIN read_csv('-') b USING (id); SELECT count(*) FROM '-'";
    assert_eq!(Outcome::of(farjoin().args(["--format=csv", "--no-header", "-c", sql]), "id\n2\n3\n").stdout, "13\n2\n");
    let ragged = Outcome::of(farjoin().args(["-c", "FROM '-'"]), "a,b\n1,2\n3,4\n5,6,7\n").stderr;
    assert!(ragged.contains("-: line 4"), "{ragged}");
    for format in ["--format=csv", "--format=table"] {
        let mut child = farjoin().args([format, "-c", "FROM generate_series(1, 1000000000)"]).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn an_error_shows_its_line_unless_a_password_is_there() {
    let stderr = Outcome::of(&mut farjoin(), "SELECT 1;\n\nSELECT 1\nFROM nowhere;").stderr;
    assert!(stderr.contains("stdin:4:6") && stderr.contains("4 | FROM nowhere\n  |      ^^^^^^^"), "{stderr}");
    for sql in [
        "ATACH 'postgresql://u:s3cret@h/d' AS x",
        "ATACH 'odbc:DSN=a;Token=s3cret' AS x",
        "CRATE USER u PASSWORD 's3cret'",
    ] {
        let stderr = Outcome::of(&mut farjoin(), sql).stderr;
        assert!(stderr.contains("syntax error") && !stderr.contains("s3cret"), "{stderr}");
    }
    assert_eq!(Outcome::of(&mut farjoin(), "BEGIN; CREATE TABLE t (k int)").status, 1);
    assert!(Outcome::of(farjoin().args(["completions", "fish"]), "").stdout.contains("-l format"));
}
