//! A snapshot in a shared log or an archive: a backup's file, stored and fetched a chunk at a time.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use fencekv_core::internal::{BackupReader, Identity};
use futures_lite::future::block_on;

use super::protocol::{SharedLog, SnapshotRecord, Tail};
use crate::clock::unix_micros;
use crate::engine::tables::Snapshot;
use crate::store::backup::Destination;
use crate::store::options::Components;
use crate::{Error, Options, Result, StoreId};

/// However small the store, its log grows to this before a snapshot, or to `wal_limit` if that is less.
const LEAST_LOG_BYTES: u64 = 16 << 20;

/// How much log after `newest` makes another snapshot worth its cost.
pub(super) fn log_bytes_due(newest: &SnapshotRecord, options: &Options) -> u64 {
    newest.bytes.max(LEAST_LOG_BYTES.min(options.wal_limit))
}

/// Stores the tables as a backup in chunks, and then publishes `snapshot`. An error of `go_on` ends it.
pub(super) fn upload(
    log: &SharedLog,
    identity: &Identity,
    tables: &dyn Snapshot,
    snapshot: SnapshotRecord,
    options: &Options,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<SnapshotRecord> {
    let path = log.snapshot_path(&snapshot);
    let mut chunks = ChunkWriter { log, snapshot, unsent: Vec::new(), go_on, failure: None };
    if let Err(error) =
        options.backup_snapshot(identity, tables, Destination::Stream(&mut chunks, &path))
    {
        // Otherwise each failed attempt would leave the next less room.
        let _ = block_on(log.discard_chunks(&chunks.snapshot));
        return Err(chunks.failure.unwrap_or(error));
    }
    block_on(log.publish(&chunks.snapshot)).map(|()| chunks.snapshot)
}

/// The record of a log's snapshot at `tail`, yet to be uploaded.
pub(super) fn record_at(tail: Tail, options: &Options) -> Result<SnapshotRecord> {
    let Components { clock, entropy, .. } = &options.components;
    Ok(SnapshotRecord::new(tail, unix_micros(&**clock), entropy.secret()?))
}

struct ChunkWriter<'a> {
    log: &'a SharedLog,
    snapshot: SnapshotRecord,
    unsent: Vec<u8>,
    go_on: &'a dyn Fn() -> Result<()>,
    /// Why a write failed, which an `io::Error` would turn into text.
    failure: Option<Error>,
}

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == self.log.chunk_bytes() {
            self.flush()?;
        }
        let taken = bytes.len().min(self.log.chunk_bytes() - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.unsent).into();
        let sent =
            (self.go_on)().and_then(|()| block_on(self.log.add_chunk(&mut self.snapshot, chunk)));
        self.failure = sent.err();
        self.failure.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::Other.into()))
    }
}

/// Gives `take` each row. Returns false if the snapshot was trimmed meanwhile.
pub(crate) fn download(
    log: &SharedLog,
    store: StoreId,
    snapshot: &SnapshotRecord,
    take: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<bool> {
    let (path, stop) = (log.snapshot_path(snapshot), Rc::new(RefCell::new(None)));
    let chunks = ChunkReader {
        log: log.clone(),
        snapshot: snapshot.clone(),
        next: 0,
        unread: Bytes::new(),
        stop: stop.clone(),
    };
    let copied = BackupReader::new(Box::new(chunks), &path).and_then(|backup| {
        if (backup.identity.id, backup.last.position) != (store, snapshot.tail.position) {
            return Err(Error::damaged(&path, "it is not the snapshot that its record names"));
        }
        backup.each_row(take)
    });
    match stop.take() {
        Some(Stop::Replaced) => Ok(false),
        Some(Stop::Failed(error)) => Err(error),
        None => copied.map(|()| true),
    }
}

/// A snapshot's chunks as one file.
struct ChunkReader {
    log: SharedLog,
    snapshot: SnapshotRecord,
    next: u64,
    unread: Bytes,
    /// Why a read failed, which an `io::Error` would turn into text.
    stop: Rc<RefCell<Option<Stop>>>,
}

enum Stop {
    Replaced,
    Failed(Error),
}

impl Read for ChunkReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let chunk = block_on(self.log.chunk(&self.snapshot, self.next));
            let chunk = chunk.map_err(Stop::Failed).and_then(|it| it.ok_or(Stop::Replaced));
            self.unread = chunk.map_err(|stop| {
                self.stop.replace(Some(stop));
                io::ErrorKind::Other
            })?;
            self.next += 1;
        }
        (&mut self.unread).reader().read(bytes)
    }
}
