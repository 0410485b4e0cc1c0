//! A MariaDB server from the machine's own binaries.

use std::process::Command;

use super::process::{Keeper, find_program, free_port, output, server_folder, unprivileged, wait_until};

pub struct MariaDb {
    pub port: u16,
    _keeper: Keeper,
}

impl MariaDb {
    pub fn start(settings: &[&str]) -> Self {
        let (folder, port) = (server_folder(), free_port());
        let data = format!("--datadir={}/data", folder.display());
        let scratch = format!("--tmpdir={}", folder.display());
        let install = ["--no-defaults", &data, &scratch, "--auth-root-authentication-method=normal", "--skip-test-db"];
        output(unprivileged("mariadb-install-db").args(install), "").expect("mariadb-install-db works");
        let (server, listen) =
            (find_program("mariadbd").expect("mariadbd is installed").display().to_string(), format!("--port={port}"));
        let fixed = [
            &server,
            "--no-defaults",
            &data,
            &scratch,
            &listen,
            "--bind-address=127.0.0.1",
            "--socket=socket",
            "--pid-file=pid",
        ];
        let command =
            [&fixed[..], &["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0"], settings].concat();
        let server = Self { port, _keeper: Keeper::server(&folder, "KILL", &command) };
        wait_until("MariaDB answers", || output(&mut server.client(), "SELECT 1").is_ok());
        server
    }

    pub fn client(&self) -> Command {
        let mut client = Command::new("mariadb");
        client.args([
            "--no-defaults",
            "-h127.0.0.1",
            &format!("-P{}", self.port),
            "-uroot",
            "-NB",
            "--default-character-set=utf8mb4",
        ]);
        client
    }

    pub fn sql(&self, sql: &str) -> String {
        output(&mut self.client(), sql).unwrap_or_else(|complaint| panic!("{complaint}"))
    }
}

pub fn address(port: u16, database: &str) -> String {
    format!("odbc:Driver={{MariaDB Unicode}};Server=127.0.0.1;Port={port};User=root;Database={database}")
}
