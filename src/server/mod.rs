//! A database behind PostgreSQL's wire protocol. Each connection is one [`Session`](crate::Session).
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> farjoin::Result<()> {
//! use farjoin::connector::Secret;
//! use farjoin::server::{Options, Server};
//!
//! let options = Options { listen: "127.0.0.1:0".to_owned(), ..Options::new(Secret::new("sesame")) };
//! let server = Server::bind(farjoin::Database::in_memory()?, options).await?;
//! let address = format!("postgresql://admin:sesame@{}", server.address());
//! tokio::spawn(server.run(std::future::pending()));
//!
//! farjoin::Database::in_memory()?.session().execute(&format!("ATTACH '{address}' AS far")).await?;
//! # Ok(())
//! # }
//! ```

mod command;
mod connection;
mod copy;
mod cursor;
mod execute;
mod login;
mod parameters;
mod pg_catalog;
mod values;
mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use farjoin_connector::Secret;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;

use crate::settings::{Setting, Settings};
use crate::{Database, Error, Result};

/// Connections that have not logged in yet are counted apart, so that a request to cancel reaches a full server.
const MAX_LOGGING_IN: usize = 512;
/// How long a shutdown waits for clients to take its notice.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);
/// A client that vanishes without a word is noticed within about a minute.
const KEEPALIVE: socket2::TcpKeepalive =
    socket2::TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(5));

#[derive(Debug, Clone)]
pub struct Options {
    /// `host:port`.
    pub listen: String,
    /// That of the user `admin`.
    pub password: Secret,
    /// The PEM files of a certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Takes connections without TLS though it listens off loopback.
    pub allow_plaintext: bool,
    pub max_connections: usize,
    pub login_timeout: Duration,
    /// What every session starts with, as for `SET`.
    pub settings: Vec<(String, String)>,
}

impl Options {
    pub fn new(password: Secret) -> Self {
        Self {
            listen: "127.0.0.1:5433".to_owned(),
            password,
            tls: None,
            allow_plaintext: false,
            max_connections: 200,
            login_timeout: Duration::from_secs(10),
            settings: Vec::new(),
        }
    }
}

/// A server that listens, and answers once it is [run](Self::run).
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    database: Database,
    gate: login::Gate,
    defaults: Settings,
    seats: Arc<Semaphore>,
    /// What stops each connection's statement, by the two numbers of its key.
    cancels: Mutex<HashMap<(i32, i32), Weak<Notify>>>,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Server {
    pub async fn bind(database: Database, options: Options) -> Result<Self> {
        let failed = |error| Error::invalid(format!("cannot listen on {}: {error}", options.listen));
        let places: Vec<_> = tokio::net::lookup_host(&options.listen).await.map_err(failed)?.collect();
        let gate = login::Gate::new(&options, places.iter().all(|place| place.ip().is_loopback()))?;
        let mut defaults = Settings::default();
        for (name, value) in &options.settings {
            Setting::named(name)?.set(&mut defaults, Some(value), &Settings::default())?;
        }
        let listener = TcpListener::bind(&places[..]).await.map_err(failed)?;
        let seats = Arc::new(Semaphore::new(options.max_connections.min(Semaphore::MAX_PERMITS)));
        let shared = Arc::new(Shared { database, gate, defaults, seats, cancels: Mutex::default() });
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, shared })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown`, and then cancels what runs and rolls back what is open. Subscriptions flow meanwhile.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let (stop, stopped) = watch::channel(());
        let (mut connections, logging_in) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_LOGGING_IN)));
        self.shared.database.follow();
        let accept = async {
            while let Ok(turn) = Arc::clone(&logging_in).acquire_owned().await {
                while connections.try_join_next().is_some() {}
                match self.listener.accept().await.and_then(|(socket, _)| tuned(socket)) {
                    Ok(socket) => drop(connections.spawn(connection::serve(
                        Arc::clone(&self.shared),
                        socket,
                        turn,
                        stopped.clone(),
                    ))),
                    // As when the process is out of file descriptors, until a connection ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        };
        tokio::select! {
            () = accept => {}
            () = shutdown => {}
        }
        drop((self.listener, stop));
        let _ =
            tokio::time::timeout(SHUTDOWN_PATIENCE, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
    }
}

fn tuned(socket: TcpStream) -> std::io::Result<TcpStream> {
    socket2::SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    socket.set_nodelay(true).map(|()| socket)
}
