//! The PostgreSQL server that the workloads read.

use std::process::Command;

use crate::support::postgres::{self, Postgres};
use crate::support::process::{Keeper, find_program, free_port, output, wait_until};
use crate::{Options, Result};

pub const SCHEMA: &str = "farjoin_bench";
pub const SETTINGS: [&str; 5] =
    ["wal_level=logical", "shared_buffers=2GB", "work_mem=64MB", "maintenance_work_mem=512MB", "max_wal_size=4GB"];

/// A way to run psql against the server: the machine's own, or the container's.
#[derive(Clone)]
pub struct Psql(Vec<String>);

impl Psql {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).args(["-XqAt", "-v", "ON_ERROR_STOP=1"]);
        command
    }

    pub fn run(&self, sql: &str) -> Result<String> {
        Ok(output(&mut self.command(), sql)?)
    }
}

pub struct Server {
    /// Its address, with the harness's schema as the default one.
    pub url: String,
    pub psql: Psql,
    _local: Option<Postgres>,
    _keeper: Option<Keeper>,
}

fn in_schema(url: &str) -> String {
    format!("{url}{}options=-csearch_path%3D{SCHEMA}", if url.contains('?') { '&' } else { '?' })
}

impl Server {
    pub fn start(options: &Options) -> Result<Self> {
        let at = |url: &str| {
            let psql = Psql(vec![postgres::program("psql").display().to_string(), in_schema(url)]);
            Self { url: in_schema(url), psql, _local: None, _keeper: None }
        };
        let server = match options.server.as_str() {
            "container" => Self::container(&options.image, at)?,
            "local" => {
                let local = Postgres::start(&[], &SETTINGS, |_| {});
                let server = at(&local.url("postgres"));
                Self { _local: Some(local), ..server }
            }
            url if url.starts_with("postgres") && options.keep => at(url),
            url if url.starts_with("postgres") => {
                let server = at(url);
                let drop = format!("\"$@\" -c 'DROP SCHEMA IF EXISTS {SCHEMA} CASCADE'");
                let keeper = Keeper::new(Command::new("sh"), "", &drop, &[&server.psql.0[0], &server.url]);
                Self { _keeper: Some(keeper), ..server }
            }
            _ => return Err("--server takes container, local or a postgresql:// URL".into()),
        };
        server.psql.run(&format!("CREATE SCHEMA IF NOT EXISTS {SCHEMA}"))?;
        eprintln!("{}", server.psql.run("SELECT version()")?.trim());
        Ok(server)
    }

    fn container(image: &str, at: impl Fn(&str) -> Self) -> Result<Self> {
        let works = |engine: &&str| output(Command::new(engine).arg("info"), "").is_ok();
        let engine = ["docker", "podman"]
            .into_iter()
            .find(works)
            .ok_or("neither docker nor podman runs here; try --server local")?;
        let (name, port) = (format!("farjoin-bench-{}", std::process::id()), free_port());
        let password: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let keeper = Keeper::new(Command::new("sh"), "", "\"$@\"", &[engine, "rm", "--force", "--volumes", &name]);
        let mut run = Command::new(engine);
        run.args([
            "run",
            "--detach",
            "--name",
            &name,
            "--publish",
            &format!("127.0.0.1:{port}:{port}"),
            "--shm-size=1g",
        ]);
        run.args(["--env", "POSTGRES_PASSWORD", "--env", &format!("PGPORT={port}"), image, "postgres"])
            .env("POSTGRES_PASSWORD", &password);
        eprintln!("Starting {image} with {engine}");
        output(run.args(SETTINGS.map(|setting| format!("--{setting}"))), "")?;
        let mut server = at(&format!("postgresql://postgres:{password}@127.0.0.1:{port}/postgres"));
        if find_program("psql").is_none() {
            server.psql = Psql([engine, "exec", "--interactive", &name, "psql", &server.url].map(str::to_owned).into());
        }
        wait_until("the container's server answers", || server.psql.run("SELECT 1").is_ok());
        Ok(Self { _keeper: Some(keeper), ..server })
    }

    /// Makes a table by a script, unless it is there from an earlier run at this size.
    pub fn load(&self, table: &str, size: &str, load: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.psql.run(&format!("SELECT obj_description(to_regclass('{table}'))"))?.trim() != size {
            eprintln!("Loading {table} ({size})");
            self.psql.run(&format!("DROP TABLE IF EXISTS {table}"))?;
            load()?;
            self.psql.run(&format!("COMMENT ON TABLE {table} IS '{size}'"))?;
        }
        Ok(())
    }
}
