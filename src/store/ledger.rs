//! The catalog on disk: a set of records in SQLite, with the segments of those that are tables.
//!
//! One SQLite transaction is one commit. It is made only after every file that it names has been
//! synced, and files are removed only after it, so a crash at any point leaves one whole version.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::encoded::Encoded;
use super::segment::Segment;
use super::{Folder, Id, Layout, Part, SortKey, Table};
use crate::Error;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"FJDB");
/// Format 1 has no [narrowed](super::narrow) or [coded](super::dictionary) columns, and so reads as this one. Its next commit raises it.
const FORMAT_VERSION: i32 = 2;
/// A commit holds the write lock only while it writes its few rows.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

const TABLES: &str = "
    CREATE TABLE state (version INTEGER NOT NULL, stamps INTEGER NOT NULL) STRICT;
    INSERT INTO state VALUES (0, 0);
    CREATE TABLE records (stamp INTEGER PRIMARY KEY, definition TEXT NOT NULL, rows TEXT NOT NULL, columns BLOB NOT NULL,
        checksum INTEGER NOT NULL) STRICT;
    CREATE TABLE segments (id INTEGER PRIMARY KEY, file TEXT NOT NULL, length INTEGER NOT NULL, checksum INTEGER NOT NULL,
        pages BLOB NOT NULL, blocks BLOB NOT NULL, contents BLOB NOT NULL) STRICT;
    CREATE TABLE deletions (segment INTEGER, block INTEGER, left BLOB NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (segment, block)) STRICT;";

/// Something in the catalog. A change makes a record with a new stamp.
pub(crate) struct Record {
    pub stamp: Id,
    pub definition: String,
    pub table: Option<Arc<Table>>,
}

#[derive(Serialize, Deserialize)]
struct StoredTable {
    id: Id,
    partition_by: Vec<String>,
    order_by: Vec<SortKey>,
    zone: Arc<str>,
    /// Each with the number of its deleted rows.
    segments: Vec<(Id, usize)>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("it is damaged: {0}; restore it from a backup")]
    Damaged(&'static str),
    #[error(transparent)]
    Other(#[from] Error),
}

type Result<T, E = Fault> = std::result::Result<T, E>;

fn checksum(id: Id, pieces: &[&[u8]]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    std::iter::once(&id.to_le_bytes()[..]).chain(pieces.iter().copied()).for_each(|piece| sum.update(piece));
    sum.finalize()
}

fn verify(expected: u32, id: Id, pieces: &[&[u8]]) -> Result<()> {
    if checksum(id, pieces) == expected { Ok(()) } else { Err(Fault::Damaged("a row does not match its checksum")) }
}

fn to_ipc(schema: &SchemaRef, batch: Option<&RecordBatch>) -> Result<Vec<u8>, Error> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    batch.map(|batch| writer.write(batch)).transpose()?;
    Ok(writer.into_inner()?)
}

fn from_ipc(bytes: &[u8]) -> Result<(SchemaRef, Option<RecordBatch>), Error> {
    let mut reader = StreamReader::try_new(bytes, None)?;
    Ok((reader.schema(), reader.next().transpose()?))
}

fn parts<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> HashMap<Id, &'a Part> {
    tables.into_iter().flat_map(|table| &table.parts).map(|part| (part.segment.id, part)).collect()
}

pub(crate) struct Ledger {
    pub folder: Arc<Folder>,
    /// Apart from the writer's, so that no reader waits for a commit.
    reader: Mutex<Connection>,
    writer: Mutex<Option<Connection>>,
}

impl Ledger {
    pub fn open(folder: Folder) -> crate::Result<Self> {
        let reader = Self::connect(&folder)
            .and_then(|mut connection| Self::prepare(&mut connection, &folder).map(|()| connection));
        let reader = Mutex::new(reader.map_err(|fault| Self::failure(&folder, fault))?);
        Ok(Self { folder: Arc::new(folder), reader, writer: Mutex::default() })
    }

    fn failure(folder: &Folder, fault: Fault) -> Error {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match fault {
            Fault::Other(error) => error,
            Fault::Sqlite(error) if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)) => {
                Error::file(folder.catalog(), Fault::Damaged("SQLite cannot read it"))
            }
            other => Error::file(folder.catalog(), other),
        }
    }

    fn connect(folder: &Folder) -> Result<Connection> {
        let connection = Connection::open(folder.catalog())?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = 1; PRAGMA journal_size_limit = 4194304")?;
        Ok(connection)
    }

    fn prepare(connection: &mut Connection, folder: &Folder) -> Result<()> {
        const IDENTITY: &str = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema), journal_mode \
            FROM pragma_application_id, pragma_user_version, pragma_journal_mode";
        let identity = |connection: &Connection| connection.query_row(IDENTITY, [], |row| row.try_into());
        let is_bare = folder.is_bare()?;
        let mut found: (i32, i32, i64, String) = identity(connection)?;
        if let ((0, 0, 0, _), true) = (&found, is_bare) {
            connection.execute_batch("PRAGMA auto_vacuum = FULL")?;
            let creation = connection.transaction_with_behavior(TransactionBehavior::Exclusive)?;
            if let (0, 0, 0, _) = identity(&creation)? {
                let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}");
                creation.execute_batch(&format!("{TABLES} {marks}"))?;
            }
            creation.commit()?;
            folder.sync_creation()?;
            found = identity(connection)?;
        }
        match found {
            (APPLICATION_ID, 1..=FORMAT_VERSION, _, mode) if mode == "wal" => Ok(()),
            // Changing the mode does not wait for a lock, as other statements do.
            (APPLICATION_ID, 1..=FORMAT_VERSION, ..) => loop {
                match connection.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(())) {
                    Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    outcome => return Ok(outcome?),
                }
            },
            (APPLICATION_ID, newer, ..) => {
                let problem = format!(
                    "it has format {newer}, and this farjoin reads up to format {FORMAT_VERSION}; use a newer farjoin"
                );
                Err(Error::file(folder.catalog(), problem).into())
            }
            _ => Err(folder.foreign().into()),
        }
    }

    /// A number that rises with every commit.
    pub fn version(&self) -> crate::Result<i64> {
        let read =
            || Ok(self.reader.lock().prepare_cached("SELECT version FROM state")?.query_row([], |row| row.get(0))?);
        read().map_err(|fault| Self::failure(&self.folder, fault))
    }

    /// The latest version, its stamps, and the records of those that are not `known`. Segments are shared with `tables`.
    pub fn read(&self, known: &HashSet<Id>, tables: &[&Arc<Table>]) -> crate::Result<(i64, Vec<Id>, Vec<Record>)> {
        let read = || {
            let mut connection = self.reader.lock();
            let snapshot = connection.transaction()?;
            let (version, expected): (i64, Id) = snapshot.query_row("SELECT * FROM state", [], |row| row.try_into())?;
            let mut all = snapshot.prepare_cached("SELECT stamp FROM records")?;
            let stamps: Vec<Id> = all.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            if stamps.iter().fold(0, |all, stamp| all ^ stamp) != expected {
                return Err(Fault::Damaged("a record is missing"));
            }
            let (new, mut parts) = (stamps.iter().filter(|stamp| !known.contains(stamp)), None);
            let record = |stamp: &Id| {
                let parts = parts.get_or_insert_with(|| self::parts(tables.iter().copied()));
                self.record(&snapshot, *stamp, tables, parts)
            };
            let records = new.map(record).collect::<Result<Vec<_>>>()?;
            Ok((version, stamps, records))
        };
        loop {
            let (version, stamps, records) = read().map_err(|fault| Self::failure(&self.folder, fault))?;
            // A file that could not be opened may have been retired since.
            let is_lost = |part: &&Part| part.segment.encoded().is_some_and(|encoded| encoded.bytes.is_err());
            if !parts(records.iter().flat_map(|record| &record.table)).values().any(is_lost)
                || self.version()? == version
            {
                return Ok((version, stamps, records));
            }
        }
    }

    fn record(
        &self,
        from: &Connection,
        stamp: Id,
        tables: &[&Arc<Table>],
        known: &HashMap<Id, &Part>,
    ) -> Result<Record> {
        let sql = "SELECT definition, rows, columns, checksum FROM records WHERE stamp = ?";
        let (definition, rows, columns, sum): (String, String, Vec<u8>, u32) =
            from.prepare_cached(sql)?.query_row([stamp], |row| row.try_into())?;
        verify(sum, stamp, &[definition.as_bytes(), rows.as_bytes(), &columns])?;
        if rows.is_empty() {
            return Ok(Record { stamp, definition, table: None });
        }
        let StoredTable { id, partition_by, order_by, zone, segments } =
            serde_json::from_str(&rows).map_err(|_| Fault::Damaged("a table cannot be read"))?;
        let layout = match tables.iter().find(|table| table.id == id) {
            Some(table) => Arc::clone(&table.layout),
            None => Arc::new(Layout::new(from_ipc(&columns)?.0.fields(), partition_by, order_by, zone)?),
        };
        let part = |(id, deleted): (Id, usize)| match known.get(&id) {
            Some(part) if part.deleted == deleted => Ok(Part::clone(part)),
            Some(part) => Self::part(from, Arc::clone(&part.segment), deleted),
            None => Self::part(from, Arc::new(self.segment(from, id, &layout.schema)?), deleted),
        };
        let parts = segments.into_iter().map(part).collect::<Result<_>>()?;
        Ok(Record { stamp, definition, table: Some(Arc::new(Table { id, layout, parts })) })
    }

    fn segment(&self, from: &Connection, id: Id, schema: &SchemaRef) -> Result<Segment> {
        let sql = "SELECT file, length, checksum, pages, blocks, contents FROM segments WHERE id = ?";
        let (file, length, sum, pages, blocks, contents): (String, i64, u32, Vec<u8>, Vec<u8>, Vec<u8>) =
            from.prepare_cached(sql)?.query_row([id], |row| row.try_into()).map_err(|error| match error {
                rusqlite::Error::QueryReturnedNoRows => Fault::Damaged("a segment is missing"),
                other => other.into(),
            })?;
        verify(sum, id, &[file.as_bytes(), &length.to_le_bytes(), &pages, &blocks])?;
        let pages = pages.as_chunks().0.iter().map(|sum| u32::from_le_bytes(*sum)).collect();
        let encoded = match file.is_empty() {
            true => Encoded::inline(&contents, pages, schema, &self.folder),
            false => Encoded::open(file, usize::try_from(length).unwrap_or_default(), pages, schema, &self.folder),
        };
        let segment = from_ipc(&blocks)?.1.and_then(|index| Segment::restore(id, &index, schema, encoded));
        segment.ok_or(Fault::Damaged("a segment cannot be read"))
    }

    fn part(from: &Connection, segment: Arc<Segment>, deleted: usize) -> Result<Part> {
        let mut part = Part::new(segment);
        if deleted > 0 {
            let mut rows = from.prepare_cached("SELECT block, left, checksum FROM deletions WHERE segment = ?")?;
            for row in rows.query_map([part.segment.id], |row| row.try_into())? {
                let (block, left, sum): (u32, Vec<u8>, u32) = row?;
                verify(sum, part.segment.id, &[&block.to_le_bytes(), &left])?;
                let length = if left.is_empty() { 0 } else { part.segment.block_rows(block as usize) };
                part.keep(block as usize, BooleanBuffer::new(Buffer::from_vec(left), 0, length));
            }
        }
        if part.deleted == deleted { Ok(part) } else { Err(Fault::Damaged("a deletion is missing")) }
    }

    /// Takes the write lock, asks `change` for the records to remove and to add, and commits that.
    pub fn commit(&self, change: impl FnOnce() -> crate::Result<(Vec<Record>, Vec<Record>)>) -> crate::Result<()> {
        let write = || {
            let mut writer = self.writer.lock();
            let connection = match &mut *writer {
                Some(connection) => connection,
                none => none.insert(Self::connect(&self.folder)?),
            };
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let (removed, added) = change()?;
            let [before, after] =
                [&removed, &added].map(|records| parts(records.iter().flat_map(|record| &record.table)));
            let mut stamps: Id = transaction.query_row("SELECT stamps FROM state", [], |row| row.get(0))?;
            for record in &removed {
                transaction.prepare_cached("DELETE FROM records WHERE stamp = ?")?.execute([record.stamp])?;
            }
            added.iter().try_for_each(|record| add_record(&transaction, record))?;
            removed.iter().chain(&added).for_each(|record| stamps ^= record.stamp);
            after.values().try_for_each(|part| add_part(&transaction, part, before.get(&part.segment.id).copied()))?;
            let retired: Vec<_> = before.iter().filter(|(id, _)| !after.contains_key(id)).collect();
            for (id, _) in &retired {
                transaction.prepare_cached("DELETE FROM segments WHERE id = ?")?.execute([id])?;
                transaction.prepare_cached("DELETE FROM deletions WHERE segment = ?")?.execute([id])?;
            }
            transaction.execute("UPDATE state SET version = version + 1, stamps = ?", [stamps])?;
            if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))? < FORMAT_VERSION {
                transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
            }
            let new = || after.values().filter_map(|part| part.segment.encoded()).filter(|encoded| encoded.is_staged());
            if new().any(|encoded| encoded.file.is_some()) {
                self.folder.sync_segments()?;
            }
            // A commit that reports a failure may still have been written.
            let _leases: Vec<_> = new().map(Encoded::keep).collect();
            transaction.commit()?;
            drop(writer);
            for file in retired.iter().filter_map(|(_, part)| part.segment.encoded()?.file.as_ref()) {
                let _ = std::fs::remove_file(self.folder.segment(file));
            }
            Ok(())
        };
        write().map_err(|fault| Self::failure(&self.folder, fault))
    }

    /// Removes the files that a killed writer left. `tables` gives those of the latest version.
    pub fn clean(&self, tables: impl FnOnce() -> crate::Result<Vec<Arc<Table>>>) -> crate::Result<()> {
        self.folder
            .clean(|| Ok(parts(&tables()?).values().filter_map(|part| part.segment.encoded()?.file.clone()).collect()))
    }
}

fn add_record(to: &Connection, Record { stamp, definition, table }: &Record) -> Result<()> {
    let (mut rows, mut columns) = (String::new(), Vec::new());
    if let Some(table) = table {
        let Layout { schema, partition_by, order_by, zone, .. } = &*table.layout;
        let segments = table.parts.iter().map(|part| (part.segment.id, part.deleted)).collect();
        let (partition_by, order_by, zone) = (partition_by.clone(), order_by.clone(), Arc::clone(zone));
        rows = serde_json::json!(StoredTable { id: table.id, partition_by, order_by, zone, segments }).to_string();
        columns = to_ipc(schema, None)?;
    }
    let sum = checksum(*stamp, &[definition.as_bytes(), rows.as_bytes(), &columns]);
    to.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?
        .execute(params![stamp, definition, rows, columns, sum])?;
    Ok(())
}

/// Writes what a part has that the `known` state of it lacks.
fn add_part(to: &Connection, part: &Part, known: Option<&Part>) -> Result<()> {
    let id = part.segment.id;
    if known.is_none() {
        let encoded = part.segment.encoded().filter(|encoded| encoded.is_staged());
        let encoded = encoded.ok_or_else(|| Error::Conflict("a table's files were retired meanwhile".to_owned()))?;
        let (bytes, index) = (encoded.bytes.clone()?, part.segment.index()?);
        let (file, length) =
            (encoded.file.as_deref().unwrap_or_default(), i64::try_from(bytes.len()).unwrap_or_default());
        let pages: Vec<u8> = encoded.checksums.iter().flat_map(|sum| sum.to_le_bytes()).collect();
        let blocks = to_ipc(index.schema_ref(), Some(&index))?;
        let sum = checksum(id, &[file.as_bytes(), &length.to_le_bytes(), &pages, &blocks]);
        let contents = if file.is_empty() { bytes.as_slice() } else { &[] };
        to.prepare_cached("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![id, file, length, sum, pages, blocks, contents])?;
    }
    if known.map_or(0, |known| known.deleted) != part.deleted {
        for (block, left) in
            part.left.iter().filter(|(block, left)| known.and_then(|k| k.left_in(**block)) != Some(left))
        {
            let (block, left) = (u32::try_from(*block).unwrap_or_default(), left.sliced());
            let sum = checksum(id, &[&block.to_le_bytes(), &left]);
            to.prepare_cached("REPLACE INTO deletions VALUES (?, ?, ?, ?)")?.execute(params![
                id,
                block,
                left.as_slice(),
                sum
            ])?;
        }
    }
    Ok(())
}
