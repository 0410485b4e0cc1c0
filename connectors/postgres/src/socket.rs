//! Sockets for what the driver does not do itself.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::CancelToken;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_rustls::TlsConnector;

use crate::address::Host;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// The server that a connection reached.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: Host,
    pub tls: Arc<rustls::ClientConfig>,
    /// With the way of using TLS that worked.
    pub config: tokio_postgres::Config,
}

impl Endpoint {
    pub async fn open(&self) -> io::Result<Box<dyn Socket>> {
        let Host { name, ip, port } = &self.host;
        match ip {
            Some(ip) => {
                let socket = tokio::net::TcpStream::connect((*ip, *port)).await?;
                socket.set_nodelay(true).map(|()| Box::new(socket) as _)
            }
            #[cfg(unix)]
            None => Ok(Box::new(tokio::net::UnixStream::connect(format!("{name}/.s.PGSQL.{port}")).await?)),
            #[cfg(not(unix))]
            None => Err(io::Error::other(format!("{name} is a Unix socket"))),
        }
    }

    /// Also returns the hash of the server's certificate, for SCRAM to be bound to.
    pub async fn secure(&self, socket: Box<dyn Socket>) -> io::Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
        let name = ServerName::try_from(self.host.name.clone()).map_err(io::Error::other)?;
        let socket = TlsConnector::from(Arc::clone(&self.tls)).connect(name, socket).await?;
        let hash = socket.get_ref().1.peer_certificates().and_then(|chain| crate::tls::end_point(chain.first()?));
        Ok((Box::new(socket), hash))
    }

    /// Asks the server to stop a statement, and waits until it has hung up, as libpq does. PgBouncer
    /// drops a request whose sender leaves before it has been passed on.
    pub async fn cancel(&self, token: &CancelToken) -> io::Result<()> {
        token.cancel_query_raw(Lingering(self.open().await?), self.clone()).await.map_err(io::Error::other)
    }
}

impl TlsConnect<Lingering> for Endpoint {
    type Stream = Lingering;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Lingering>>;

    fn connect(self, socket: Lingering) -> Self::Future {
        Box::pin(async move { Ok(Lingering(self.secure(socket.0).await?.0)) })
    }
}

/// A socket that is shut down by waiting for the other end to close it.
pub(crate) struct Lingering(Box<dyn Socket>);

impl TlsStream for Lingering {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Lingering {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    /// The server sends nothing, so the read ends when it closes, cleanly or not.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let _ = ready!(self.poll_read(context, &mut ReadBuf::new(&mut [0])));
        Poll::Ready(Ok(()))
    }
}
