//! A connection in replication mode, which the driver lacks.

use std::any::Any;
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use farjoin_connector::dialect::postgres::{BINARY, SETTINGS};
use farjoin_connector::{Connection, Error, Result, Row};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::{ChannelBinding, SslMode};

use super::{Feed, Lsn};
use crate::connection::{PostgresConnection, refusal};
use crate::decode::Input;
use crate::socket::{Endpoint, Socket};

const LOGIN_PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

pub struct Wire {
    pub(super) socket: Box<dyn Socket>,
    pub(super) input: BytesMut,
}

pub(super) fn broke(error: io::Error) -> Error {
    Error::Unreachable { message: format!("the link broke: {error}"), cause: Some(error.into()) }
}

pub(super) fn malformed<E>(_: E) -> Error {
    Error::refused("its replication stream is malformed")
}

/// Takes the first message, with its tag, if all of it is there. One that reports an error is that error.
pub(super) fn frame(input: &mut BytesMut) -> Result<Option<(u8, Bytes)>> {
    let Some(&[tag, a, b, c, d]) = input.first_chunk() else { return Ok(None) };
    let length = usize::try_from(i32::from_be_bytes([a, b, c, d]))
        .ok()
        .filter(|length| *length >= 4)
        .ok_or_else(|| malformed(()))?;
    if input.len() <= length {
        return Ok(None);
    }
    input.advance(5);
    let body = input.split_to(length - 4).freeze();
    if tag != b'E' {
        return Ok(Some((tag, body)));
    }
    let field = |kind: u8| {
        body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[kind])).map(String::from_utf8_lossy)
    };
    let message = [b'M', b'D', b'H'].into_iter().filter_map(field).collect::<Vec<_>>().join("; ");
    Err(refusal(message, field(b'C').map(Into::into), None))
}

impl Wire {
    /// Connects to the very server that an ordinary connection reached, in the same way.
    pub fn open(like: &dyn Connection) -> impl Future<Output = Result<Self>> + Send + use<> {
        let endpoint = (like as &dyn Any).downcast_ref::<PostgresConnection>().map(|like| like.endpoint.clone());
        async move {
            let endpoint = endpoint.ok_or_else(|| {
                Error::refused("only a source that is attached as postgresql:// can be subscribed to")
            })?;
            let login = tokio::time::timeout(LOGIN_PATIENCE, Self::log_in(&endpoint)).await;
            login.map_err(|_| Error::unreachable("no answer to a connection for replication"))?
        }
    }

    async fn log_in(endpoint: &Endpoint) -> Result<Self> {
        let (config, mut certificate) = (&endpoint.config, None);
        let mut wire = Self { socket: endpoint.open().await.map_err(broke)?, input: BytesMut::new() };
        if config.get_ssl_mode() != SslMode::Disable {
            wire.send(|out| {
                frontend::ssl_request(out);
                Ok(())
            })
            .await?;
            if wire.socket.read_u8().await.map_err(broke)? == b'S' {
                (wire.socket, certificate) = endpoint.secure(wire.socket).await.map_err(broke)?;
            } else if config.get_ssl_mode() != SslMode::Prefer {
                return Err(Error::Address("the server does not offer TLS".to_owned()));
            }
        }
        let given = [("user", config.get_user()), ("database", config.get_dbname()), ("options", config.get_options())];
        let given = given.into_iter().chain([("application_name", config.get_application_name())]);
        let fixed = [("replication", "database"), ("client_encoding", "UTF8")].into_iter().chain(SETTINGS);
        let parameters: Vec<_> = given.filter_map(|(name, value)| Some((name, value?))).chain(fixed).collect();
        wire.send(|out| frontend::startup_message(parameters, out)).await?;
        wire.authenticate(config, certificate.filter(|_| config.get_channel_binding() != ChannelBinding::Disable))
            .await?;
        while wire.receive().await?.0 != b'Z' {}
        Ok(wire)
    }

    /// `certificate` is the hash of the server's, which SCRAM can bind the exchange to.
    async fn authenticate(&mut self, config: &tokio_postgres::Config, certificate: Option<Vec<u8>>) -> Result<()> {
        let (password, user) = (config.get_password().unwrap_or_default(), config.get_user().unwrap_or_default());
        let must_bind = config.get_channel_binding() == ChannelBinding::Require;
        let (mut scram, mut is_proven) = (None, !must_bind);
        let failed = |error: io::Error| Error::Address(format!("the server could not be authenticated: {error}"));
        loop {
            let (_, mut body) = self.receive().await?;
            match (body.try_get_i32().map_err(malformed)?, &mut scram) {
                (0, _) if is_proven => return Ok(()),
                (3, None) if !must_bind => self.send(|out| frontend::password_message(password, out)).await?,
                (5, None) if !must_bind => {
                    let hash = md5_hash(user.as_bytes(), password, body[..].try_into().map_err(malformed)?);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (10, None) => {
                    let can_bind =
                        body.split(|byte| *byte == 0).any(|offered| offered == sasl::SCRAM_SHA_256_PLUS.as_bytes());
                    let (mechanism, binding) = match certificate.clone() {
                        Some(hash) if can_bind => {
                            (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                        }
                        _ if must_bind => {
                            return Err(Error::Address("the server does not offer channel binding".to_owned()));
                        }
                        Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                        None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                    };
                    let exchange = scram.insert(sasl::ScramSha256::new(password, binding));
                    is_proven = false;
                    self.send(|out| frontend::sasl_initial_response(mechanism, exchange.message(), out)).await?;
                }
                (11, Some(exchange)) => {
                    exchange.update(&body).map_err(failed)?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (12, Some(exchange)) => is_proven = exchange.finish(&body).map(|()| true).map_err(failed)?,
                _ => {
                    return Err(Error::Address(
                        "the server asks for a way to log in that is not allowed here".to_owned(),
                    ));
                }
            }
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(|error| Error::refused(error.to_string()))?;
        self.socket.write_all(&out).await.map_err(broke)?;
        self.socket.flush().await.map_err(broke)
    }

    async fn receive(&mut self) -> Result<(u8, Bytes)> {
        loop {
            if let Some(message) = frame(&mut self.input)? {
                return Ok(message);
            } else if self.socket.read_buf(&mut self.input).await.map_err(broke)? == 0 {
                return Err(broke(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// Runs a command up to its end or its start of copying, and returns its last row.
    async fn command(&mut self, sql: &str) -> Result<Row> {
        self.send(|out| frontend::query(sql, out)).await?;
        let mut row = Row(Vec::new());
        loop {
            match self.receive().await? {
                (b'Z' | b'W', _) => return Ok(row),
                (b'D', body) => {
                    let mut input = Input(body.get(2..).unwrap_or_default());
                    let value = |_| {
                        Ok(input.value().map_err(malformed)?.map(|text| String::from_utf8_lossy(text).into_owned()))
                    };
                    row = Row((0..Input(&body).i16().map_err(malformed)?).map(value).collect::<Result<_>>()?);
                }
                _ => {}
            }
        }
    }

    /// What tells this cluster from all others, and the end of its log.
    pub async fn identify(&mut self) -> Result<(String, Lsn)> {
        let row = self.command("IDENTIFY_SYSTEM").await?;
        Ok((row.text(0).to_owned(), row.text(2).parse().map_err(malformed)?))
    }

    /// Returns the position from which it has every transaction. It waits for those that are open.
    pub async fn create_slot(&mut self, name: &str, temporary: bool) -> Result<Lsn> {
        let lasting = if temporary { "TEMPORARY" } else { "" };
        let sql =
            format!("CREATE_REPLICATION_SLOT {} {lasting} LOGICAL pgoutput NOEXPORT_SNAPSHOT", BINARY.quote(name));
        self.command(&sql).await?.text(1).parse().map_err(malformed)
    }

    /// Asks for the transactions that commit from a position on.
    pub(super) async fn start(&mut self, feed: &Feed, from: Lsn) -> Result<()> {
        // This grammar's strings know no backslash.
        let options = feed.options().map(|(name, value)| format!("{name} '{}'", value.replace('\'', "''"))).join(", ");
        let sql = format!("START_REPLICATION SLOT {} LOGICAL {from} ({options})", BINARY.quote(&feed.slot));
        match self.command(&sql).await {
            // Whoever holds the slot may move it, so the retry has to begin by looking at it again.
            Err(held) if held.has_state(&["55006"]) => Err(Error::unreachable(held.to_string())),
            outcome => outcome.map(drop),
        }
    }
}
