//! The running stream. A task of its own reads ahead and answers the server, however long applying takes.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use farjoin_connector::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, watch};

use super::wire::{broke, frame};
use super::{Backlog, Feed, Lsn, Message, Wire};

const READ_BYTES: usize = 256 << 10;
/// How many reads may wait for their reader.
const READS_AHEAD: usize = 256;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The server is asked to answer every so many reports, and taken for gone after this long.
const REPORTS_PER_PING: u32 = 10;
const SILENCE: Duration = Duration::from_secs(90);

pub(super) type Chunks = mpsc::Sender<Result<Vec<Message>>>;

pub struct LogStream {
    chunks: mpsc::Receiver<Result<Vec<Message>>>,
    durable: watch::Sender<Lsn>,
    task: tokio::task::JoinHandle<()>,
}

async fn read(mut socket: impl AsyncRead + Unpin, mut input: BytesMut, chunks: &Chunks, asked: &Notify) -> Result<()> {
    loop {
        let mut messages = Vec::new();
        while let Some((tag, body)) = frame(&mut input)? {
            match tag {
                b'd' => messages.extend(Message::parse(body)?),
                b'c' | b'C' => return Err(Error::unreachable("the server ended the replication stream")),
                _ => {}
            }
        }
        if messages.iter().any(|message| matches!(message, Message::Idle { wants_reply: true, .. })) {
            asked.notify_one();
        }
        // The server writes each message by itself. Letting some gather spares it waking this task for each.
        let gathers = (1..1000).contains(&messages.len());
        if !messages.is_empty() && chunks.send(Ok(messages)).await.is_err() {
            return Ok(());
        } else if gathers {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        if input.capacity() - input.len() < READ_BYTES / 4 {
            input.reserve(READ_BYTES);
        }
        match tokio::time::timeout(SILENCE, socket.read_buf(&mut input)).await {
            Err(_) => return Err(Error::unreachable("the link broke: the server has fallen silent")),
            Ok(Ok(0)) => return Err(broke(std::io::ErrorKind::UnexpectedEof.into())),
            Ok(read) => drop(read.map_err(broke)?),
        }
    }
}

fn status(durable: Lsn, wants_reply: bool) -> Bytes {
    let mut out = BytesMut::from(&b"d\0\0\0\x26r"[..]);
    // Received, stored and applied, and then a clock that only statistics use.
    [durable.0, durable.0, durable.0, 0].into_iter().for_each(|field| out.put_u64(field));
    out.put_u8(wants_reply.into());
    out.freeze()
}

/// Reports what is durable, until nobody holds the stream.
async fn report(mut socket: impl AsyncWrite + Unpin, mut durable: watch::Receiver<Lsn>, asked: &Notify) -> Result<()> {
    for count in 1_u32.. {
        let is_open = tokio::select! {
            changed = durable.changed() => changed.is_ok(),
            () = asked.notified() => true,
            () = tokio::time::sleep(STATUS_INTERVAL) => true,
        };
        let status = status(*durable.borrow_and_update(), count.is_multiple_of(REPORTS_PER_PING));
        socket
            .write_all(&[&status[..], if is_open { &b""[..] } else { b"X\0\0\0\x04" }].concat())
            .await
            .map_err(broke)?;
        socket.flush().await.map_err(broke)?;
        if !is_open {
            // Closing with rows unread could reset the link before the server has read this.
            tokio::time::sleep(STATUS_INTERVAL).await;
            break;
        }
    }
    Ok(())
}

impl LogStream {
    /// The transactions that commit from a position on. With a backlog, that must be where the slot stands.
    pub fn start(mut wire: Wire, feed: Feed, from: Lsn, backlog: Option<Backlog>) -> Self {
        let ((sender, chunks), (durable, reported)) = (mpsc::channel(READS_AHEAD), watch::channel(from));
        let task = tokio::spawn(async move {
            let flow = async {
                let passed = match backlog {
                    Some(backlog) => backlog.pass_on(&feed, &sender).await?,
                    None => None,
                };
                wire.start(&feed, passed.unwrap_or(from)).await?;
                let ((input, output), asked) = (tokio::io::split(wire.socket), Notify::new());
                tokio::select! {
                    outcome = read(input, wire.input, &sender, &asked) => outcome,
                    outcome = report(output, reported, &asked) => outcome,
                }
            };
            let outcome = tokio::select! {
                outcome = flow => outcome,
                () = sender.closed() => Ok(()),
            };
            if let Err(error) = outcome {
                let _ = sender.send(Err(error)).await;
            }
        });
        Self { chunks, durable, task }
    }

    /// The next messages. Dropping this future loses none.
    pub async fn next(&mut self) -> Result<Vec<Message>> {
        self.chunks.recv().await.unwrap_or_else(|| Err(Error::unreachable("the replication stream has ended")))
    }

    /// Lets the server forget its log up to here.
    pub fn acknowledge(&self, durable: Lsn) {
        self.durable.send_replace(durable);
    }

    /// Waits until the server has heard the last acknowledgement and let go of the slot.
    pub async fn close(self) {
        let Self { mut chunks, durable, task } = self;
        drop(durable);
        while chunks.recv().await.is_some() {}
        let _ = task.await;
    }
}
