//! A PostgreSQL server from the machine's own binaries. `PG_BIN` picks their folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{Keeper, find_program, free_port, output, server_folder, unprivileged, wait_until};

pub fn program(name: &str) -> PathBuf {
    let version = |folder: &PathBuf| folder.parent()?.file_name()?.to_str()?.parse::<u32>().ok();
    let debian = || {
        glob::glob("/usr/lib/postgresql/*/bin")
            .ok()?
            .flatten()
            .filter(|bin| bin.join(name).is_file())
            .max_by_key(version)
    };
    let folder = std::env::var_os("PG_BIN").map(PathBuf::from).or_else(debian);
    folder.map(|folder| folder.join(name)).or_else(|| find_program(name)).unwrap_or(name.into())
}

pub fn psql(address: &str) -> Command {
    let mut psql = Command::new(program("psql"));
    psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", address]).env("PGCLIENTENCODING", "UTF8");
    psql
}

pub struct Postgres {
    pub port: u16,
    pub folder: PathBuf,
    _keeper: Keeper,
}

impl Postgres {
    /// `prepare` may add to the data folder before the server starts.
    pub fn start(initdb: &[&str], settings: &[&str], prepare: impl FnOnce(&Path)) -> Self {
        let folder = server_folder();
        let mut init = unprivileged(program("initdb"));
        output(
            init.args(["-N", "-Atrust", "-Upostgres", "-EUTF8", "--locale=C"]).args(initdb).arg(folder.join("data")),
            "",
        )
        .expect("initdb works");
        prepare(&folder.join("data"));
        Self::run(folder, settings)
    }

    /// A hot standby of this server.
    pub fn standby(&self) -> Self {
        let folder = server_folder();
        let mut copy = unprivileged(program("pg_basebackup"));
        output(copy.args(["-RN", "-cfast", "-d", &self.url("postgres"), "-D"]).arg(folder.join("data")), "")
            .expect("pg_basebackup works");
        Self::run(folder, &[])
    }

    fn run(folder: PathBuf, settings: &[&str]) -> Self {
        let (port, postgres) = (free_port(), program("postgres").display().to_string());
        let place = [format!("--port={port}"), format!("--unix_socket_directories={}", folder.display())];
        let settings: Vec<String> = settings.iter().map(|setting| format!("--{setting}")).chain(place).collect();
        let mut command = vec![postgres.as_str(), "-D", "data", "--listen_addresses=127.0.0.1", "--fsync=off"];
        command.extend(settings.iter().map(String::as_str));
        let server = Self { _keeper: Keeper::server(&folder, "QUIT", &command), port, folder };
        server.wait();
        server
    }

    pub fn wait(&self) {
        wait_until("PostgreSQL answers", || output(&mut psql(&self.socket("postgres")), "SELECT 1").is_ok());
    }

    /// When one backend dies uncleanly, the server ends all the others and starts again.
    pub fn crash(&self) {
        let starts = || {
            std::fs::read_to_string(self.folder.join("log")).expect("it has a log").matches("ready to accept").count()
        };
        let before = starts();
        assert!(output(&mut psql(&self.socket("postgres")), "COPY (SELECT 1) TO PROGRAM 'kill -KILL $PPID'").is_err());
        wait_until("it has restarted", || starts() > before);
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/{database}", self.port)
    }

    pub fn socket(&self, database: &str) -> String {
        format!("host={} port={} user=postgres dbname={database}", self.folder.display(), self.port)
    }

    pub fn sql(&self, database: &str, sql: &str) -> String {
        output(&mut psql(&self.socket(database)), sql).unwrap_or_else(|complaint| panic!("{complaint}"))
    }
}
