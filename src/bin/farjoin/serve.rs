//! `farjoin serve`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use farjoin::Database;
use farjoin::connector::Secret;
use farjoin::server::{Options, Server};
use tokio::signal::unix::{SignalKind, signal};

use crate::Failure;

const PASSWORD: &str = "FARJOIN_PASSWORD";

#[derive(Args)]
pub struct Serve {
    /// The folder of the database [default: all in memory]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub db: Option<PathBuf>,
    /// [default: 127.0.0.1:5433]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Take connections without TLS though not on loopback
    #[arg(long)]
    allow_plaintext: bool,
    /// [default: 200]
    #[arg(long, value_name = "N")]
    max_connections: Option<std::num::NonZeroUsize>,
    /// A setting that every session starts with; read-only users cannot lift a limit
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = crate::variable)]
    settings: Vec<(String, String)>,
}

impl Serve {
    pub async fn run(self, database: &Database) -> Result<(), Failure> {
        let password = std::env::var(PASSWORD).ok().filter(|password| !password.is_empty());
        let password =
            password.ok_or_else(|| Failure::Usage(format!("set {PASSWORD} to the password of the user admin")))?;
        let usual = Options::new(Secret::new(password));
        let options = Options {
            listen: self.listen.unwrap_or(usual.listen),
            tls: self.tls_cert.zip(self.tls_key),
            allow_plaintext: self.allow_plaintext,
            max_connections: self.max_connections.map_or(usual.max_connections, usize::from),
            settings: self.settings,
            ..usual
        };
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let server =
            Server::bind(database.clone(), options).await.map_err(|error| Failure::Usage(error.to_string()))?;
        crate::terminal::note(&format!("listening on {}", server.address()));
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        server.run(stop).await;
        Ok(())
    }
}
