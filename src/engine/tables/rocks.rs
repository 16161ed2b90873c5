//! [`Tables`] on RocksDB, with its own WAL off.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use fencekv_core::internal::Mutation;
use rocksdb::properties::{self, PropName};
use rocksdb::{
    BottommostLevelCompaction, CompactOptions, DB, FlushOptions, ReadOptions, ReadTier, WriteBatch,
    WriteOptions,
};

use super::backend::Database;
use super::block_cache::{BlockCache, takes_next_read};
use super::checksums::verify;
use super::errors::translate;
use super::handles::Slot;
use super::index::IndexKind;
use super::options::{FLUSH_BYTES, LEVEL_0_STOP, MEMTABLE_BYTES};
use super::snapshot::{Readers, RocksSnapshot};
use super::stall::{self, Stall};
use super::tombstones::Deleted;
use super::{Access, NetEffect, Snapshot, Tables};
use crate::Result;
use crate::util::Mutex;

pub(super) struct RocksTables {
    db: Slot<Arc<Database>>,
    readers: Arc<Readers>,
    /// Held throughout a write.
    deleted: Mutex<Deleted>,
    index: Mutex<IndexKind>,
    /// Whether automatic compactions are off.
    is_paused: AtomicBool,
    stalled: Mutex<Duration>,
    /// Bytes written since the memtables were last measured.
    unmeasured: AtomicUsize,
    /// Bytes written since the last flush that was asked for.
    unflushed: AtomicUsize,
    read: ReadOptions,
    read_past_the_cache: ReadOptions,
    write: WriteOptions,
}

impl RocksTables {
    pub(super) fn new(
        db: Arc<Database>,
        index: IndexKind,
        access: Access,
        blocks: Arc<BlockCache>,
    ) -> Self {
        let mut write = WriteOptions::default();
        write.disable_wal(true);
        write.set_no_slowdown(true);
        let mut read_past_the_cache = ReadOptions::default();
        read_past_the_cache.fill_cache(false);
        Self {
            db: Slot::new(db),
            readers: Arc::new(Readers::new(blocks)),
            deleted: Mutex::default(),
            stalled: Mutex::default(),
            index: Mutex::new(index),
            is_paused: AtomicBool::new(access == Access::WriteOnAFullDisk),
            unmeasured: AtomicUsize::new(0),
            unflushed: AtomicUsize::new(0),
            read: ReadOptions::default(),
            read_past_the_cache,
            write,
        }
    }

    fn call<T>(&self, call: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> Result<T> {
        self.db.with(|db| call(db).map_err(|error| translate(db.path(), &error)))
    }

    fn property(&self, name: &PropName) -> Result<u64> {
        self.db.with(|db| stall::property(db, name))
    }

    fn pause(&self, stall: &mut Stall) -> Result<()> {
        let (started, waited) = (Instant::now(), self.db.with(|db| stall.pause(db, &self.write)));
        *self.stalled.lock() += started.elapsed();
        waited
    }

    /// Runs `call`, and after each write stall waits and runs it again.
    fn retry(&self, call: impl Fn(&DB) -> Result<(), rocksdb::Error>) -> Result<()> {
        let mut stall = Stall::default();
        let attempt = |db: &DB| match call(db) {
            Err(error) if stall::is_retryable(&error) => Ok(false),
            done => done.map(|()| true),
        };
        while !self.call(attempt)? {
            self.pause(&mut stall)?;
            while self.property(properties::IS_WRITE_STOPPED)? != 0 {
                self.pause(&mut stall)?;
            }
        }
        Ok(())
    }

    fn require_index(&self, needed: IndexKind) -> Result<()> {
        let mut current = self.index.lock();
        if needed <= *current {
            return Ok(());
        }
        *current = needed;
        let options = format!("{{{}}}", needed.options());
        self.call(|db| {
            needed.remember_in(db.path());
            db.set_options(&[("block_based_table_factory", &options)])
        })
    }

    /// Flushes first if `bytes` more would exceed `MEMTABLE_BYTES`. RocksDB limits the number of
    /// memtables and not their size, and one large write makes one large memtable.
    fn make_room_for(&self, bytes: usize) -> Result<()> {
        if self.unmeasured.fetch_add(bytes, Relaxed) + bytes < MEMTABLE_BYTES / 16 {
            return Ok(());
        }
        self.unmeasured.store(0, Relaxed);
        let held = self.property(properties::CUR_SIZE_ALL_MEM_TABLES)? as usize;
        if held + bytes > MEMTABLE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Counts bytes that were committed. RocksDB's own count would miss those that were overwritten
    /// before they reached it, and a crash would leave all of them to replay.
    pub(super) fn start_a_flush_if_due(&self, written: usize) -> Result<()> {
        let is_due = self.unflushed.fetch_add(written, Relaxed) + written >= FLUSH_BYTES;
        // With level 0 nearly full, even this call would wait.
        if !is_due || self.is_level_0_nearly_full()? {
            return Ok(());
        }
        self.unflushed.store(0, Relaxed);
        let mut options = FlushOptions::default();
        options.set_wait(false);
        self.retry(|db| db.flush_opt(&options))
    }

    /// A compaction spares what open snapshots show. RocksDB compacts such a table again when a
    /// snapshot ends, but only if there has been a later write than the table's last. So this makes
    /// an empty write, and ends one snapshot in case the others ended during the compaction.
    fn compact_again_after_snapshots(&self) -> Result<()> {
        self.retry(|db| {
            let mut nothing = WriteBatch::default();
            nothing.delete_range([], []);
            db.write_opt(nothing, &self.write)
        })?;
        self.snapshot().map(drop)
    }

    fn is_level_0_nearly_full(&self) -> Result<bool> {
        Ok(self.property(&properties::num_files_at_level(0))? >= LEVEL_0_STOP - 4)
    }
}

impl Tables for RocksTables {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let options = if takes_next_read() { &self.read } else { &self.read_past_the_cache };
        self.call(|db| db.get_opt(key, options))
    }

    fn get_flushed(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut flushed = ReadOptions::default();
        flushed.set_read_tier(ReadTier::Persisted);
        self.call(|db| db.get_opt(key, &flushed))
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        self.db.with(|db| Ok(Arc::new(RocksSnapshot::new(db, &self.readers)) as _))
    }

    fn apply(&self, mutations: &mut [Mutation<'_>]) -> Result<()> {
        let write = NetEffect::of(mutations);
        let mut deleted = self.deleted.lock();
        let tombstones = deleted.tombstones_for(&write);
        let bytes = write.points.iter().map(|point| point.size() + ENTRY_OVERHEAD).sum();
        self.make_room_for(bytes)?;
        self.require_index(IndexKind::needed_for(&write))?;

        self.readers.gaps().begin_write(&write);
        self.retry(|db| db.write_opt(batch_of(&tombstones, write.points, bytes), &self.write))?;
        self.readers.gaps().end_write(&write);
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        // Wait for compaction if level 0 is nearly full. Otherwise many short-lived opens would
        // each add a table, and cancel on close the compaction that merges them.
        let mut stall = Stall::default();
        while !self.is_paused.load(Relaxed) && self.is_level_0_nearly_full()? {
            self.pause(&mut stall)?;
        }
        self.unflushed.store(0, Relaxed);
        self.retry(DB::flush)
    }

    fn compact(&self) -> Result<()> {
        self.flush()?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.with(|db| {
            let errors = || stall::property(db, properties::BACKGROUND_ERRORS);
            let before = errors()?;
            db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
            if errors()? == before {
                return Ok(());
            }
            Stall::default().pause(db, &self.write).and(Err(stall::failed(db)))
        })?;
        self.compact_again_after_snapshots()
    }

    fn pause_compactions(&self, is_paused: bool) {
        if self.is_paused.swap(is_paused, Relaxed) != is_paused {
            // On a full disk RocksDB fails to save its options, after they have taken effect.
            let _ = self
                .call(|db| db.set_options(&[("disable_auto_compactions", &is_paused.to_string())]));
        }
    }

    fn verify(&self) -> Result<()> {
        self.db.with(|db| verify(db))
    }

    fn size(&self) -> Result<u64> {
        self.property(properties::LIVE_SST_FILES_SIZE)
    }

    fn unflushed_bytes(&self) -> Result<u64> {
        self.property(properties::CUR_SIZE_ALL_MEM_TABLES)
    }

    fn live_bytes(&self, range: Range<Vec<u8>>) -> Result<u64> {
        self.call(|db| super::sizes::live_bytes(db, range))
    }

    fn stalled(&self) -> Duration {
        *self.stalled.lock()
    }

    fn close(&self) {
        let db = self.db.take();
        self.readers.handles.close_all();
        drop(db);
    }
}

/// About what a memtable takes for an entry beside its key and value.
pub(super) const ENTRY_OVERHEAD: usize = 32;

fn batch_of(tombstones: &[Range<Vec<u8>>], points: &[Mutation<'_>], bytes: usize) -> WriteBatch {
    let mut batch = WriteBatch::with_capacity_bytes(bytes);
    for Range { start, end } in tombstones {
        // A range of one key needs no range tombstone, which would overlap those around it.
        match end.strip_suffix(&[0]) {
            Some(key) if key == start => batch.delete(key),
            _ => {
                batch.delete_range(start, end);
                last_key_in(start, end).inspect(|key| batch.delete(key));
            }
        }
    }
    for point in points {
        match *point {
            Mutation::Put { key, value } => batch.put(key, value),
            Mutation::Delete { key } => batch.delete(key),
            Mutation::DeleteRange { start, end } => batch.delete_range(start, end),
        }
    }
    batch
}

/// A key near the end of a deleted range, which also gets a point delete. In a backward scan,
/// RocksDB skips everything under range tombstones before it checks the scan's bound, but it does
/// check at a point delete.
fn last_key_in(start: &[u8], end: &[u8]) -> Option<Vec<u8>> {
    let key = match end.split_last()? {
        (0, shorter) => shorter.into(),
        (last, shorter) => [shorter, &[last - 1], &[u8::MAX; 4]].concat(),
    };
    Some(key.max(start.into()))
}
