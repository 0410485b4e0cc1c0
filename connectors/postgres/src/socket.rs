//! Sockets for what the driver does not do itself.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::CancelToken;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::address::Host;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// The server that a connection reached.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: Host,
    pub tls: MakeRustlsConnect,
}

impl Endpoint {
    async fn open(&self) -> io::Result<Box<dyn Socket>> {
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

    async fn secure(&self, socket: Box<dyn Socket>) -> io::Result<impl TlsStream + Unpin + Send + use<>> {
        let connect = MakeTlsConnect::<Box<dyn Socket>>::make_tls_connect(&mut self.tls.clone(), &self.host.name);
        connect.map_err(io::Error::other)?.connect(socket).await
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
        Box::pin(async move { Ok(Lingering(Box::new(self.secure(socket.0).await?))) })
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
