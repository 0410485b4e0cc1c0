//! The messages of `pgoutput`, in its first version. It sends each transaction whole, once it has committed.

use bytes::{Buf, Bytes};
use farjoin_connector::Result;

use super::Lsn;
use super::wire::malformed;
use crate::decode::{Input, Malformed};

/// The prefix of the marks that farjoin puts in the log.
pub(super) const MARK_PREFIX: &str = "farjoin";

#[derive(Debug)]
pub enum Message {
    Begin {
        xid: u32,
    },
    Commit {
        end: Lsn,
    },
    /// How the rows of a table are laid out from here on.
    Relation(Relation),
    /// An insert, an update or a delete, for [`Change::parse`].
    Change {
        table: u32,
        bytes: Bytes,
    },
    Truncate(Vec<u32>),
    Mark {
        at: Lsn,
        text: Bytes,
    },
    /// Every transaction that committed before `end` has been sent.
    Idle {
        end: Lsn,
        wants_reply: bool,
    },
}

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Relation {
    pub table: u32,
    /// The name, the type and the type's modifier of each.
    pub columns: Vec<(String, u32, i32)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    Null,
    /// A large value that an update left as it was.
    Unchanged,
    Text(&'a [u8]),
}

/// The old row has only its key's values, and is left out of an update that keeps its key.
#[derive(Debug, Default)]
pub struct Change<'a> {
    pub old: Vec<Value<'a>>,
    pub new: Vec<Value<'a>>,
    pub removes: bool,
    pub adds: bool,
}

type Read<T> = std::result::Result<T, Malformed>;

impl<'a> Input<'a> {
    fn byte(&mut self) -> Read<u8> {
        Ok(self.take(1)?[0])
    }

    fn oid(&mut self) -> Read<u32> {
        self.i32().map(i32::cast_unsigned)
    }

    fn lsn(&mut self) -> Read<Lsn> {
        Ok(Lsn(u64::from(self.oid()?) << 32 | u64::from(self.oid()?)))
    }

    fn string(&mut self) -> Read<&'a [u8]> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0).ok_or(Malformed::SHORT)?)?;
        self.byte().map(|_| text)
    }
}

impl Message {
    /// One of the replication stream. There is none for what says nothing of rows or positions.
    pub fn parse(mut body: Bytes) -> Result<Option<Self>> {
        let mut input = Input(&body);
        if input.byte().map_err(malformed)? == b'k' {
            let (end, _clock, wants_reply) = (input.lsn(), input.take(8), input.byte());
            return Ok(Some(Self::Idle {
                end: end.map_err(malformed)?,
                wants_reply: wants_reply.map_err(malformed)? != 0,
            }));
        }
        let _positions_and_clock = input.take(24).map_err(malformed)?;
        body.advance(25);
        Self::decoded(body)
    }

    /// What `pgoutput` wrote.
    pub(super) fn decoded(body: Bytes) -> Result<Option<Self>> {
        if let [b'I' | b'U' | b'D', a, b, c, d, ..] = body[..] {
            return Ok(Some(Self::Change { table: u32::from_be_bytes([a, b, c, d]), bytes: body }));
        }
        let mut input = Input(&body);
        let mut read = || -> Read<_> {
            Ok(Some(match input.byte()? {
                b'B' => Self::Begin { xid: input.take(16).and_then(|_commit| input.oid())? },
                b'C' => Self::Commit { end: input.take(9).and_then(|_flags_and_start| input.lsn())? },
                b'I' | b'U' | b'D' => return Err(Malformed::SHORT),
                b'T' => {
                    let (count, _options) = (input.i32()?, input.byte()?);
                    Self::Truncate((0..count).map(|_| input.oid()).collect::<Read<_>>()?)
                }
                b'R' => {
                    let (table, _schema, _name, _identity) =
                        (input.oid()?, input.string()?, input.string()?, input.byte()?);
                    let count = input.i16()?;
                    let column = |_| {
                        let (_flags, name) = (input.byte()?, input.string()?);
                        Ok((String::from_utf8_lossy(name).into_owned(), input.oid()?, input.i32()?))
                    };
                    Self::Relation(Relation { table, columns: (0..count).map(column).collect::<Read<_>>()? })
                }
                b'M' => match (input.byte()?, input.lsn()?, input.string()?, input.value()?) {
                    (1, at, prefix, Some(text)) if prefix == MARK_PREFIX.as_bytes() => {
                        Self::Mark { at, text: body.slice_ref(text) }
                    }
                    _ => return Ok(None),
                },
                _ => return Ok(None),
            }))
        };
        read().map_err(malformed)
    }
}

impl<'a> Change<'a> {
    /// Reads a change of a table of this many columns, in place of the last.
    pub fn parse(&mut self, bytes: &'a [u8], width: usize) -> Result<()> {
        let mut input = Input(bytes);
        let mut read = || -> Read<()> {
            let (kind, _table) = (input.byte()?, input.oid()?);
            (self.removes, self.adds) = (kind != b'I', kind != b'D');
            self.old.clear();
            self.new.clear();
            while !input.0.is_empty() {
                let row = if input.byte()? == b'N' { &mut self.new } else { &mut self.old };
                for _ in 0..input.i16()? {
                    row.push(match input.byte()? {
                        b'n' => Value::Null,
                        b'u' => Value::Unchanged,
                        _ => Value::Text(input.value()?.ok_or(Malformed::SHORT)?),
                    });
                }
            }
            let is_whole = self.new.len() == width * usize::from(self.adds)
                && (self.old.len() == width || (self.old.is_empty() && self.adds));
            is_whole.then_some(()).ok_or(Malformed::SHORT)
        };
        read().map_err(malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whatever a server sends, it is read or refused.
    #[test]
    fn no_message_panics() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..100_000 {
            let mut body = [&b"w"[..], &[0; 24], &[b"BCIUDTRM"[random.usize(..8)]]].concat();
            body.extend(
                (0..random.usize(..40))
                    .map(|_| [0, 0, 0, 1, 0xff, b'N', b'K', b't', b'u', random.u8(..)][random.usize(..10)]),
            );
            read += usize::from(match Message::parse(body.into()) {
                Ok(Some(Message::Change { bytes, .. })) => Change::default().parse(&bytes, 1).is_ok(),
                other => other.is_ok(),
            });
        }
        assert!((1000..99_000).contains(&read), "{read}");
    }
}
