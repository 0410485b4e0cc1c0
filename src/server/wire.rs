//! The messages of one connection, in and out.

use bytes::{BufMut, BytesMut};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

use crate::Error;

/// Before a client has logged in, and after.
pub(super) const MAX_LOGIN_BYTES: usize = 10_000;
pub(super) const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Rows are sent once this much has gathered.
const FLUSH_BYTES: usize = 64 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// What a client is told went wrong.
#[derive(Debug)]
pub(super) enum Fault {
    Statement(Error),
    /// With its SQLSTATE. The connection goes on.
    Refused(&'static str, String),
    Fatal(&'static str, String),
    /// There is nobody left to tell.
    Gone,
}

pub(super) type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    pub fn protocol(problem: impl std::fmt::Display) -> Self {
        Self::Fatal("08P01", format!("protocol violation: {problem}"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

impl From<farjoin_connector::Error> for Fault {
    fn from(error: farjoin_connector::Error) -> Self {
        Self::Refused("22000", error.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(_: std::io::Error) -> Self {
        Self::Gone
    }
}

pub(super) fn split(socket: Box<dyn Socket>) -> (Inbox, Outbox) {
    let (reader, writer) = tokio::io::split(socket);
    (Inbox(BufReader::new(reader)), Outbox { writer, pending: Vec::new(), sent: 0 })
}

/// Reads a length that counts itself, and appends what follows it. Memory is taken only as the bytes come.
pub(super) async fn read_body(from: &mut (impl AsyncRead + Unpin), limit: usize, into: &mut Vec<u8>) -> Outcome {
    let length = from.read_u32().await?;
    if !(4..=limit).contains(&(length as usize)) {
        return Err(Fault::protocol(format!("a message has {length} bytes, and the limit is {limit}")));
    }
    into.put_u32(length);
    let read = from.take((length - 4).into()).read_to_end(into).await?;
    (read + 4 == length as usize).then_some(()).ok_or(Fault::Gone)
}

pub(super) struct Inbox(BufReader<ReadHalf<Box<dyn Socket>>>);

impl Inbox {
    pub async fn next(&mut self, limit: usize) -> Outcome<PgWireFrontendMessage> {
        let mut frame = vec![self.0.read_u8().await?];
        read_body(&mut self.0, limit, &mut frame).await?;
        // The decoder would put a replacement in for such bytes, and so change a constant.
        let texts =
            frame[5..].split(|byte| *byte == 0).take(if frame[0] == b'P' { 2 } else { usize::from(frame[0] == b'Q') });
        if texts.into_iter().any(|text| std::str::from_utf8(text).is_err()) {
            return Err(Fault::Fatal("22021", "a statement is not in UTF-8".to_owned()));
        }
        let mut context = DecodeContext::default();
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
        let message = PgWireFrontendMessage::decode(&mut bytes::Bytes::from(frame).into(), &context);
        message.map_err(Fault::protocol)?.ok_or_else(|| Fault::protocol("a message is cut short"))
    }
}

pub(super) struct Outbox {
    writer: WriteHalf<Box<dyn Socket>>,
    /// Whole messages only, so that a statement can be dropped at any point.
    pending: Vec<u8>,
    sent: usize,
}

impl Outbox {
    pub fn send(&mut self, message: impl Message) -> Outcome {
        let mut encoded = BytesMut::new();
        message.encode(&mut encoded).map_err(|error| Fault::Refused("54000", error.to_string()))?;
        self.pending.extend_from_slice(&encoded);
        Ok(())
    }

    /// A message whose body is written in place.
    pub fn frame(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>) -> farjoin_connector::Result<()>) -> Outcome {
        let start = self.pending.len();
        self.pending.extend([tag, 0, 0, 0, 0]);
        let length = body(&mut self.pending).map_err(Fault::from).and_then(|()| {
            i32::try_from(self.pending.len() - start - 1)
                .map_err(|_| Fault::Refused("54000", "a row is over 2 GB".to_owned()))
        });
        let length = length.inspect_err(|_| self.pending.truncate(start))?;
        self.pending[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= FLUSH_BYTES
    }

    /// Waits for a client that reads slowly, which holds up its statement in turn.
    pub async fn flush(&mut self) -> Outcome {
        while self.sent < self.pending.len() {
            let written = self.writer.write(&self.pending[self.sent..]).await?;
            self.sent += Some(written).filter(|written| *written > 0).ok_or(Fault::Gone)?;
        }
        self.pending.clear();
        self.pending.shrink_to(4 * FLUSH_BYTES);
        self.sent = 0;
        Ok(self.writer.flush().await?)
    }

    pub fn notice(&mut self, message: &str) -> Outcome {
        self.send(NoticeResponse::new(fields("NOTICE", "00000", message)))
    }

    /// `place` is the text that the client sent, and the statement in it.
    pub fn report(&mut self, fault: &Fault, place: Option<(&str, &str)>) -> Outcome {
        self.send(ErrorResponse::new(match fault {
            Fault::Statement(error) => {
                let mut fields = fields("ERROR", error.sqlstate(), &error.to_string());
                fields
                    .extend(place.and_then(|(text, sql)| position(error, text, sql)).map(|at| (b'P', at.to_string())));
                fields
            }
            Fault::Refused(state, message) => fields("ERROR", state, message),
            Fault::Fatal(state, message) => fields("FATAL", state, message),
            Fault::Gone => return Err(Fault::Gone),
        }))
    }
}

/// In characters, from 1. A client shows the line there, so one with a password has none.
fn position(error: &Error, text: &str, sql: &str) -> Option<usize> {
    let start = sql.as_ptr().addr().checked_sub(text.as_ptr().addr()).filter(|_| !crate::Script::holds_secret(text))?;
    Some(text.get(..start + error.place(sql)?.start)?.chars().count() + 1)
}

fn fields(severity: &str, state: &str, message: &str) -> Vec<(u8, String)> {
    let message = crate::error::abridge(&message.replace('\0', "\\0"));
    vec![(b'S', severity.to_owned()), (b'V', severity.to_owned()), (b'C', state.to_owned()), (b'M', message)]
}
