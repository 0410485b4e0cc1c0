//! The shell, through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::command_line::farjoin;
use crate::faults::{sessions, slow_source};
use crate::lab::Kind;
use crate::support::postgres::Postgres;
use crate::support::process::wait_until;

struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    folder: tempfile::TempDir,
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Terminal {
    fn open(variables: &[(&str, &str)]) -> Self {
        let (mut outer, mut inner, folder) = (0, 0, tempfile::tempdir().unwrap());
        let size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let mut command = farjoin();
        command
            .current_dir(&folder)
            .env("HOME", folder.path())
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .envs(variables.iter().copied());
        // SAFETY: the descriptors are new, and the child calls only what is safe after a fork.
        let keyboard = unsafe {
            assert_eq!(libc::openpty(&mut outer, &mut inner, std::ptr::null_mut(), std::ptr::null(), &size), 0);
            let inner = OwnedFd::from_raw_fd(inner);
            command.stdin(inner.try_clone().unwrap()).stdout(inner.try_clone().unwrap()).stderr(inner);
            command.pre_exec(|| Ok(_ = (libc::setsid(), libc::ioctl(0, libc::TIOCSCTTY, 0))));
            File::from_raw_fd(outer)
        };
        let terminal = Self { child: command.spawn().unwrap(), keyboard, screen: Arc::default(), folder };
        let (mut line, screen) = (terminal.keyboard.try_clone().unwrap(), Arc::clone(&terminal.screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 65536];
            while let Ok(length @ 1..) = line.read(&mut buffer) {
                // The editor asks where the cursor is.
                memchr::memmem::find_iter(&buffer[..length], b"\x1b[6n")
                    .for_each(|_| drop(line.write_all(b"\x1b[1;1R")));
                screen.lock().extend(&buffer[..length]);
            }
        });
        terminal.shows(&["farjoin> "]);
        terminal
    }

    fn raw(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).into_owned()
    }

    fn text(&self) -> String {
        console::strip_ansi_codes(&self.raw()).replace("\u{1b}7", "").replace("\u{1b}8", "")
    }

    /// Waits for these pieces, in their order.
    #[track_caller]
    fn shows(&self, parts: &[&str]) -> String {
        let has_all = |text: &str| parts.iter().try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until("the screen", || has_all(&self.text()))
        }));
        assert!(waited.is_ok(), "wanted {parts:?} in:\n{}", self.text());
        self.text()
    }

    #[track_caller]
    fn press(&self, keys: &str, parts: &[&str]) -> String {
        self.screen.lock().clear();
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        self.shows(parts)
    }

    /// Enters a line, and waits for the next prompt too.
    #[track_caller]
    fn enter(&self, line: &str, parts: &[&str]) -> String {
        self.press(&format!("{line}\r"), &[parts, &["\n", "> "]].concat())
    }
}

#[test]
fn tables_fit_the_screen_and_obey_no_control_character() {
    let mut terminal = Terminal::open(&[("NO_COLOR", "1"), ("PAGER", "wc -l")]);
    let sql = "SELECT n, repeat('wide ', 40) AS s, chr(27) || '[31m' AS red\rFROM generate_series(1, 1000) g(n);";
    let screen =
        terminal.enter(sql, &["…> FROM", "bigint", "│      7 │ wide", "⋮", "│   1000 │", "1,000 rows (14 shown)"]);
    assert!(screen.contains("\\u{1b}[31m") && !terminal.raw().contains("\u{1b}[3"), "{}", terminal.raw());
    assert!(screen.lines().filter(|line| line.contains('│')).all(|line| line.trim().chars().count() == 80), "{screen}");
    terminal.enter("\\x", &["Expanded display is on"]);
    terminal.enter("SELECT NULL AS a, 2 AS long_name;", &["row 1", "a         │ NULL", "long_name │ 2", "1 row"]);
    terminal.enter("\\pager on", &["pager is on"]);
    terminal.enter("FROM generate_series(1, 500);", &["1000", "500 rows"]);
    terminal.enter(".mode csv", &[]);
    terminal.enter("SELECT chr(7) AS bell;", &["bell\r\n\\u{7}", "1 row"]);
    terminal.enter(
        "SELECT 1 +\r  nope FROM generate_series(1, 2);",
        &["no column \"nope\"", "2 |   nope FROM", "|   ^^^^"],
    );
    terminal.press("\x04", &[]);
    assert!(terminal.child.wait().unwrap().success());
}

#[test]
fn a_federated_query_is_completed_summed_up_and_cancelled() {
    let source = slow_source(Kind::Postgres);
    source.run("ANALYZE series");
    let terminal = Terminal::open(&[]);
    std::fs::write(terminal.folder.path().join("my list.csv"), "customer\n1\n2\n").unwrap();
    terminal.enter(&format!("ATTACH '{}' AS src;", source.address()), &["ATTACH ·"]);
    terminal.press("sel\t", &["select"]);
    terminal.press(" * FROM 'my\t", &["'my list.csv'"]);
    terminal.press(" JOIN src.ser\t", &["src.series"]);
    terminal.press(" ON n = cust\t", &["= customer"]);
    terminal.enter(";", &["2 rows · 2 keys sent · 2 rows fetched of about 30,000 · "]);
    terminal.enter("\\dt src", &["series", "slow", "└"]);
    terminal.enter("\\d src.series", &["integer", "└"]);
    terminal.press("FROM src.slow;\r", &["fetching from src.slow"]);
    wait_until("the statement runs", || !sessions(&source, true).is_empty());
    terminal.press("\x03", &["cancelled", "farjoin> "]);
    wait_until("the statement stops", || sessions(&source, true).is_empty());
    terminal.press("\x12my list", &["JOIN src.series"]);
}

#[test]
fn a_password_is_asked_for_and_neither_shown_nor_kept() {
    let server = Postgres::start(&[], &[], |data| {
        std::fs::write(data.join("pg_hba.conf"), "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
            .unwrap();
    });
    server.sql("postgres", "ALTER USER postgres PASSWORD 's3cret${X}'; CREATE TABLE t AS SELECT 42 AS k");
    let (terminal, url) = (Terminal::open(&[]), server.url("postgres"));
    terminal.press(&format!("ATTACH '{url}' AS src;\r"), &["Password for src: "]);
    wait_until("echo is off", || {
        // SAFETY: the call fills the structure, for which zeros are a valid start.
        let mut modes = unsafe { std::mem::zeroed() };
        unsafe { libc::tcgetattr(std::os::fd::AsRawFd::as_raw_fd(&terminal.keyboard), &mut modes) };
        modes.c_lflag & libc::ECHO == 0
    });
    assert!(!terminal.enter("s3cret${X}", &["ATTACH ·"]).contains("s3cret"));
    terminal.enter("FROM src.t;", &["42", "1 row"]);
    terminal.enter(&format!("ATTACH '{}' AS other;", url.replace('@', ":wrong-s3cret@")), &["authentication failed"]);
    let history = std::fs::read_to_string(terminal.folder.path().join(".farjoin_history")).unwrap();
    assert!(history.contains("AS src") && !history.contains("s3cret"), "{history}");
}
