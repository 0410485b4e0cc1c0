//! Logical replication, through `pgoutput`.

mod backlog;
pub mod catalog;
mod message;
mod stream;
mod values;
mod wire;

pub use backlog::Backlog;
pub use message::{Change, Message, Relation, Value};
pub use stream::LogStream;
pub use values::{decode, generate};
pub use wire::Wire;

/// The changes that a slot has for a publication.
pub struct Feed {
    pub slot: String,
    pub publication: String,
}

impl Feed {
    /// Those of `pgoutput`.
    fn options(&self) -> [(&'static str, String); 3] {
        let names = farjoin_connector::dialect::postgres::BINARY.quote(&self.publication);
        [("proto_version", "1".to_owned()), ("publication_names", names), ("messages", "true".to_owned())]
    }
}

/// A position in the server's log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Lsn(pub u64);

impl std::str::FromStr for Lsn {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let half = |half| u32::from_str_radix(half, 16).map(u64::from).map_err(drop);
        text.split_once('/').ok_or(()).and_then(|(high, low)| Ok(Self(half(high)? << 32 | half(low)?)))
    }
}

impl std::fmt::Display for Lsn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & 0xffff_ffff)
    }
}

/// Which transactions a read of the tables saw.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The oldest that was still running, and the first that had not begun.
    oldest: u64,
    next: u64,
    running: Vec<u64>,
}

impl std::str::FromStr for Snapshot {
    type Err = std::num::ParseIntError;

    /// Reads `10:20:10,14`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split([':', ',']).map(str::parse);
        let [oldest, next] = [(); 2].map(|()| numbers.next().unwrap_or("".parse()));
        Ok(Self { oldest: oldest?, next: next?, running: numbers.flatten().collect() })
    }
}

impl Snapshot {
    /// Whether it saw a transaction that has committed. The log gives only the low 32 bits of that one's id.
    #[expect(clippy::cast_possible_truncation, reason = "ids are compared on a circle of 32 bits")]
    pub fn saw(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.next as u32).cast_signed() < 0
            && !self.running.iter().any(|running| *running as u32 == xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_holds_across_the_wrap_of_ids() -> Result<(), std::num::ParseIntError> {
        let snapshot: Snapshot = "4294967294:4294967301:4294967294,4294967299".parse()?;
        assert_eq!(
            [u32::MAX - 2, u32::MAX - 1, u32::MAX, 3, 4, 5].map(|xid| snapshot.saw(xid)),
            [true, false, true, false, true, false]
        );
        Ok(())
    }
}
