//! The changes of one table that come while it is being copied, in a temporary file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use farjoin_postgres::replication::Relation;

use super::changes::Event;

pub(super) struct Queue {
    file: BufWriter<File>,
    /// The layouts that its rows come in. A record names one by its place here, or is a truncation.
    relations: Vec<Arc<Relation>>,
}

const TRUNCATION: u32 = u32::MAX;

impl Queue {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile()?), relations: Vec::new() })
    }

    pub fn push(&mut self, xid: u32, event: &Event) -> io::Result<()> {
        let (relation, bytes) = match event {
            Event::Truncate => (TRUNCATION as usize, &[][..]),
            Event::Row(relation, bytes) => {
                if self.relations.last().is_none_or(|last| last != relation) {
                    self.relations.push(Arc::clone(relation));
                }
                (self.relations.len() - 1, &bytes[..])
            }
        };
        for number in [xid as usize, relation, bytes.len()] {
            self.file.write_all(&u32::try_from(number).map_err(io::Error::other)?.to_le_bytes())?;
        }
        self.file.write_all(bytes)
    }

    /// Each event with its transaction.
    pub fn replay(self) -> io::Result<impl Iterator<Item = io::Result<(u32, Event)>>> {
        let mut file = self.file.into_inner()?;
        let mut file = file.rewind().map(|()| BufReader::new(file))?;
        let mut next = move || {
            if file.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let mut header = [[0; 4]; 3];
            file.read_exact(header.as_flattened_mut())?;
            let [xid, relation, length] = header.map(u32::from_le_bytes);
            let mut bytes = vec![0; length as usize];
            file.read_exact(&mut bytes)?;
            let row = |relation: &Arc<Relation>| Event::Row(Arc::clone(relation), Bytes::from(bytes));
            Ok(Some((xid, self.relations.get(relation as usize).map_or(Event::Truncate, row))))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}
