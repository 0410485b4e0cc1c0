//! Sources with given contents, and a session to query them from.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::runtime::SpawnedTask;
use farjoin::connector::Secret;
use farjoin::server::{Options, Server};
use farjoin::{Database, Purpose, RemoteStatement, Script, Session, ValueText};
use itertools::Itertools;
use tokio_postgres::SimpleQueryMessage;

use crate::support::mariadb::{self, MariaDb};
use crate::support::postgres::{Postgres, psql};
use crate::support::process::output;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Its collation, time zone and date style all differ from ours.
pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| {
    let settings = [
        "timezone=America/Denver",
        "datestyle=SQL, DMY",
        "max_connections=200",
        "wal_level=logical",
        "max_replication_slots=30",
        "max_wal_senders=30",
        "standard_conforming_strings=on",
    ];
    Postgres::start(&["--locale-provider=icu", "--icu-locale=en-US"], &settings, |_| {})
});
pub static MARIADB: LazyLock<MariaDb> = LazyLock::new(|| MariaDb::start(&["--default-time-zone=-05:00"]));

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Postgres,
    Sqlite,
    MariaDb,
    OdbcPostgres,
    OdbcSqlite,
    Farjoin,
}

pub const KINDS: [Kind; 6] =
    [Kind::Postgres, Kind::Sqlite, Kind::MariaDb, Kind::OdbcPostgres, Kind::OdbcSqlite, Kind::Farjoin];

/// A database of its own. It has a table `series` of the numbers `n` from 1 to 30,000.
pub struct Source {
    pub kind: Kind,
    pub database: String,
    folder: tempfile::TempDir,
    /// The port of a farjoin that is the source, and its task.
    served: Option<(u16, SpawnedTask<()>)>,
}

async fn serve() -> (u16, SpawnedTask<()>) {
    let options = Options { listen: "127.0.0.1:0".to_owned(), ..Options::new(Secret::new("sesame")) };
    let server = Server::bind(Database::in_memory().unwrap(), options).await.unwrap();
    (server.address().port(), SpawnedTask::spawn(server.run(std::future::pending())))
}

impl Source {
    pub fn new(kind: Kind, setup: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let source = Self {
            kind,
            database: format!("lab{}", COUNT.fetch_add(1, Ordering::Relaxed)),
            folder: tempfile::tempdir().unwrap(),
            served: (kind == Kind::Farjoin).then(|| RUNTIME.block_on(serve())),
        };
        let create = format!("CREATE DATABASE {}", source.database);
        let series = match kind {
            Kind::Postgres | Kind::OdbcPostgres => {
                (POSTGRES.sql("postgres", &create), "SELECT generate_series(1, 30000) AS n").1
            }
            Kind::MariaDb => (MARIADB.sql(&create), "SELECT CAST(seq AS SIGNED) AS n FROM seq_1_to_30000").1,
            Kind::Farjoin => "SELECT CAST(n AS integer) AS n FROM generate_series(1, 30000) g(n)",
            _ => {
                "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 30000) SELECT CAST(n AS integer) AS n FROM r"
            }
        };
        source.run(&format!("CREATE TABLE series AS {series}; {setup}"));
        source
    }

    /// Runs standard SQL at the source.
    pub fn run(&self, sql: &str) -> String {
        match self.kind {
            Kind::Postgres | Kind::OdbcPostgres => POSTGRES.sql(&self.database, &format!("SET datestyle = ISO; SET timezone = UTC; {sql}")),
            Kind::MariaDb => MARIADB.sql(&format!("USE {}; SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT';\n{sql}", self.database)),
            Kind::Farjoin => output(&mut psql(&self.address()), sql).unwrap(),
            _ => rusqlite::Connection::open(self.folder.path().join("source.db")).unwrap().execute_batch(sql).map(|()| String::new()).unwrap(),
        }
    }

    pub fn port(&self) -> u16 {
        match &self.served {
            Some((port, _)) => *port,
            None if self.kind == Kind::MariaDb => MARIADB.port,
            None => POSTGRES.port,
        }
    }

    pub fn address(&self) -> String {
        let path = self.folder.path().join("source.db");
        match self.kind {
            Kind::Sqlite => format!("sqlite:{}", path.display()),
            Kind::OdbcSqlite => format!("odbc:Driver={{SQLite3}};Database={}", path.display()),
            _ => self.address_at(self.port()),
        }
    }

    pub fn address_at(&self, port: u16) -> String {
        match self.kind {
            Kind::MariaDb => mariadb::address(port, &self.database),
            Kind::OdbcPostgres => format!(
                "odbc:Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={port};Uid=postgres;Database={}",
                self.database
            ),
            Kind::Farjoin => format!("postgresql://admin:sesame@127.0.0.1:{port}"),
            _ => format!("postgresql://postgres@127.0.0.1:{port}/{}", self.database),
        }
    }

    /// A client to which this source is `src`, after it has run `local`.
    pub fn client(&self, local: &str) -> Client {
        Client::new(&format!("ATTACH '{}' AS src; {local}", self.address()))
    }
}

/// PostgreSQL's own answers, spelled as ours are.
pub struct Oracle(tokio_postgres::Client);

impl Oracle {
    pub fn of(source: &Source) -> Self {
        RUNTIME.block_on(async {
            let (client, connection) = tokio_postgres::connect(&source.address(), tokio_postgres::NoTls).await.unwrap();
            tokio::spawn(connection);
            let settings =
                farjoin::connector::dialect::postgres::SETTINGS.map(|(name, value)| format!("SET {name} = '{value}';"));
            client.batch_execute(&(settings.concat() + "SET standard_conforming_strings = on")).await.unwrap();
            Self(client)
        })
    }

    pub fn rows(&self, query: &str) -> Result<Vec<Vec<String>>, tokio_postgres::Error> {
        let cell = |cell| match cell {
            Some("t") => "true".to_owned(),
            Some("f") => "false".to_owned(),
            other => other.unwrap_or("NULL").to_owned(),
        };
        let messages = RUNTIME.block_on(self.0.simple_query(query))?;
        let rows = messages
            .iter()
            .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None });
        Ok(rows.map(|row| (0..row.len()).map(|n| cell(row.get(n))).collect()).collect())
    }
}

pub struct Client {
    pub database: Database,
    pub session: Session,
}

impl Client {
    pub fn new(script: &str) -> Self {
        let client = Self::of(Database::in_memory().unwrap());
        client.run(script);
        client
    }

    pub fn of(database: Database) -> Self {
        Self { session: database.session(), database }
    }

    /// The rows of a script's statements.
    pub fn cells(&self, script: &str) -> farjoin::Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for statement in Script::new(script) {
            for batch in RUNTIME.block_on(self.session.query(statement).collect())? {
                let columns: Vec<_> = batch.columns().iter().map(ValueText::new).try_collect()?;
                let cell = |column: &ValueText, row| column.get(row).unwrap().unwrap_or("NULL".to_owned());
                rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| cell(column, row)).collect()));
            }
        }
        Ok(rows)
    }

    /// Rows as `a|b; c|d`.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.cells(script)
            .unwrap_or_else(|error| panic!("{script}\n{error}"))
            .iter()
            .map(|row| row.join("|"))
            .join("; ")
    }

    /// Checks a query's rows, in any order unless it ends in ORDER BY, with pushdown off and on. Returns what the second run sent.
    #[track_caller]
    pub fn check(&self, sql: &str, expected: &str) -> Sent {
        let is_ordered = sql.rsplit(')').next().unwrap().contains("ORDER BY");
        let canonical = |rows: &str| if is_ordered { rows.to_owned() } else { rows.split("; ").sorted().join("; ") };
        assert_eq!(
            canonical(&self.run(&format!("SET pushdown = off; {sql}"))),
            canonical(expected),
            "with pushdown off: {sql}"
        );
        let earlier = self.session.remote_statements().len();
        let rows = self.run(&format!("SET pushdown = on; {sql}"));
        let sent = Sent(self.session.remote_statements().split_off(earlier));
        assert_eq!(canonical(&rows), canonical(expected), "{sql}\nsent: {}", sent.sql());
        sent
    }

    #[track_caller]
    pub fn fails(&self, script: &str, parts: &[&str]) -> farjoin::Error {
        let error = self.cells(script).expect_err(script);
        assert!(parts.iter().all(|part| error.to_string().contains(part)), "{script}\nwanted {parts:?} in: {error}");
        error
    }
}

pub struct Sent(pub Vec<RemoteStatement>);

impl Sent {
    pub fn of(&self, purpose: Purpose) -> impl Iterator<Item = &RemoteStatement> {
        self.0.iter().filter(move |statement| statement.purpose == purpose)
    }

    pub fn sql(&self) -> String {
        self.of(Purpose::Scan).map(|scan| &scan.sql[..scan.sql.floor_char_boundary(1500)]).join("\n")
    }

    pub fn rows(&self) -> usize {
        self.of(Purpose::Scan).map(|scan| scan.rows).sum()
    }

    #[track_caller]
    pub fn fetched(self, most: usize) -> Self {
        assert!(self.rows() <= most, "fetched {} rows, not at most {most}: {}", self.rows(), self.sql());
        self
    }

    #[track_caller]
    pub fn with(self, part: &str) -> Self {
        assert!(self.sql().contains(part), "no {part} in: {}", self.sql());
        self
    }
}
