//! Programs that end, and are cleaned up after, when this one does, however it ends.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// A shell that waits on a pipe from this process, and cleans up when the pipe closes.
pub struct Keeper(Child);

impl Keeper {
    /// Runs `start`, and later `stop`. Both see `arguments` as `"$@"`.
    pub fn new(mut shell: Command, start: &str, stop: &str, arguments: &[&str]) -> Self {
        let script = format!("{start}\ncat >/dev/null\n{stop}");
        shell
            .arg("-c")
            .arg(script)
            .arg("keeper")
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // In a group of its own it outlives the Ctrl-C that ends this process.
        Self(shell.process_group(0).spawn().expect("sh starts"))
    }

    /// Runs a server, and removes its folder after it.
    pub fn server(folder: &Path, signal: &str, command: &[&str]) -> Self {
        let mut shell = unprivileged("sh");
        shell.current_dir(folder).env("FOLDER", folder);
        Self::new(
            shell,
            "\"$@\" >>log 2>&1 & server=$!",
            &format!("kill -{signal} $server; wait; rm -rf \"$FOLDER\""),
            command,
        )
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

const NOBODY: u32 = 65_534;

fn is_root() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// Database servers refuse to run as root.
pub fn unprivileged(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/");
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Makes a path that of the user whom servers run as.
pub fn hand_over(path: &Path) {
    if is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give a file away");
    }
}

pub fn server_folder() -> PathBuf {
    let folder = tempfile::Builder::new().prefix("farjoin-server-").tempdir().expect("a temporary folder").keep();
    hand_over(&folder);
    folder
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port").port()
}

/// A program on the path or in a system folder.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}

/// Runs a command to its end and returns its output, or else its complaint.
pub fn output(command: &mut Command, input: &str) -> Result<String, String> {
    let name = command.get_program().display().to_string();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        child.map_err(|error| format!("cannot run {name}: {error}; scripts/test installs what the tests need"))?;
    let mut stdin = child.stdin.take().expect("it is piped");
    let done = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().map_err(|error| error.to_string())
    })?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if done.status.success() { Ok(text(&done.stdout)) } else { Err(format!("{name}: {}", text(&done.stderr))) }
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
