//! Opens a connection: each host in turn, with and without TLS as `sslmode` allows.

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use farjoin_connector::{Error, Result, Secret};
use tokio_postgres::Config;
use tokio_postgres::config::{self, ChannelBinding, TargetSessionAttrs};

use tokio_postgres_rustls::MakeRustlsConnect;

use crate::address::{Address, Host};
use crate::connection::{PostgresConnection, failure, with_causes};
use crate::password_file;
use crate::socket::Endpoint;
use crate::tls::{self, SslMode};

const DEFAULT_CONNECT_SECONDS: u64 = 10;
/// A link that dies silently is noticed within about a minute and a half.
const DEFAULT_KEEPALIVE: (u64, u64, u32) = (30, 10, 6);

pub(crate) async fn connect(address: &Address) -> Result<PostgresConnection> {
    let mut last = Error::Address("the PostgreSQL address names no host".to_owned());
    for host in address.hosts()? {
        // A request to cancel must reach the very server that the connection did.
        let found = match host.ip {
            None if !host.is_socket() => tokio::net::lookup_host((host.name.as_str(), host.port))
                .await
                .map(|found| found.map(|at| Some(at.ip())).collect()),
            known => Ok(vec![known]),
        };
        let unknown = |error| last = Error::unreachable(format!("cannot connect to {}: {error}", host.name));
        for ip in found.map_err(unknown).unwrap_or_default() {
            match connect_to(address, &Host { ip, ..host.clone() }).await {
                Err(error @ Error::Unreachable { .. }) => last = error,
                outcome => return outcome,
            }
        }
    }
    Err(last)
}

async fn connect_to(address: &Address, host: &Host) -> Result<PostgresConnection> {
    let mode = if host.is_socket() { SslMode::Disable } else { SslMode::of(address)? };
    let tls = tls::connector(address, mode)?;
    let mut config = config(address, host)?;
    let attempts: &[config::SslMode] = match mode {
        SslMode::Disable => &[config::SslMode::Disable],
        SslMode::Allow => &[config::SslMode::Disable, config::SslMode::Require],
        SslMode::Prefer => &[config::SslMode::Prefer, config::SslMode::Disable],
        _ => &[config::SslMode::Require],
    };
    let seconds = address.number("connect_timeout")?.unwrap_or(DEFAULT_CONNECT_SECONDS);
    let limit = if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds) };
    let place = format!("cannot connect to {}:{}", host.name, host.port);
    let mut first = None;
    for attempt in attempts {
        let Ok(outcome) =
            tokio::time::timeout(limit, config.ssl_mode(*attempt).connect(MakeRustlsConnect::new(tls.clone()))).await
        else {
            return Err(Error::unreachable(format!("{place}: no answer in {seconds} s")));
        };
        match outcome {
            Ok((client, connection)) => {
                let endpoint = Endpoint { host: host.clone(), tls: tls.into(), config };
                let is_farjoin = connection.parameter("farjoin_version").is_some();
                return Ok(PostgresConnection::new(client, tokio::spawn(connection), endpoint, is_farjoin));
            }
            Err(error) => {
                // Only a failed handshake or a pg_hba.conf rule can turn out differently the other way.
                let by_rule = error.code().is_some_and(|code| code.code() == "28000");
                let again = by_rule || is_tls_failure(&error);
                first.get_or_insert(error);
                if !again {
                    break;
                }
            }
        }
    }
    let error = first.expect("there is always an attempt");
    let password = Secret::new(String::from_utf8_lossy(config.get_password().unwrap_or_default()));
    let message = format!("{place}: {}", with_causes(&error));
    // The driver's own complaints, such as a missing password, have neither a code nor an I/O error.
    let is_network = error.source().is_some_and(|cause| cause.is::<std::io::Error>()) && !is_tls_failure(&error);
    let passing = is_network || error.is_closed() || error.code().is_some();
    Err(match failure(error) {
        Error::Unreachable { cause, .. } if passing => Error::Unreachable { message, cause },
        _ if config.get_password().is_none() && message.ends_with("password missing") => Error::NeedsPassword(format!(
            "{place}: it wants a password; give one in PGPASSWORD, .pgpass or the address"
        )),
        // A password that is also the user's name would be told by hiding it.
        _ if config.get_user() == Some(password.expose()) => Error::Address(message),
        _ => Error::Address(password.scrub(&message)),
    })
}

fn is_tls_failure(error: &tokio_postgres::Error) -> bool {
    let inner =
        error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()).and_then(std::io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<rustls::Error>())
}

fn config(address: &Address, host: &Host) -> Result<Config> {
    let mut config = Config::new();
    let user = match address.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|error| Error::Address(format!("the address names no user: {error}")))?,
    };
    let database = address.get("dbname").unwrap_or(&user);
    config.host(&host.name).port(host.port).user(&user).dbname(database);
    config.application_name(address.get("application_name").unwrap_or("farjoin"));
    if let Some(ip) = host.ip {
        config.hostaddr(ip);
    }
    if let Some(options) = address.get("options") {
        config.options(options);
    }
    let from_file = || {
        let path =
            address.get("passfile").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
        let find = |name| password_file::find(&path, [name, &host.port.to_string(), database, &user]);
        find(&host.name).or_else(|| host.is_socket().then(|| find("localhost"))?)
    };
    if let Some(password) = address.get("password").map(Secret::new).or_else(from_file) {
        config.password(password.expose());
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    config.channel_binding(address.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer));
    let targets = [
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("read-only", TargetSessionAttrs::ReadOnly),
    ];
    config.target_session_attrs(address.choice("target_session_attrs", &targets)?.unwrap_or(TargetSessionAttrs::Any));
    let (idle, interval, count) = DEFAULT_KEEPALIVE;
    config
        .keepalives(address.number::<u8>("keepalives")? != Some(0))
        .keepalives_idle(Duration::from_secs(address.number("keepalives_idle")?.unwrap_or(idle)))
        .keepalives_interval(Duration::from_secs(address.number("keepalives_interval")?.unwrap_or(interval)))
        .keepalives_retries(address.number("keepalives_count")?.unwrap_or(count));
    if let Some(millis) = address.number("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(millis));
    }
    Ok(config)
}
