//! Tables with a [`RowCache`] over them. It takes its memory from the block cache, as it needs it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fencekv_core::internal::Mutation;

use super::block_cache::BlockCache;
use super::buffered::Buffered;
use super::row_cache::{RowCache, Time};
use super::{Direction, Rows, Snapshot, Tables};
use crate::Result;
use crate::util::Mutex;

/// Many, so that two readers seldom want the same.
const SHARDS: usize = 256;

pub(super) struct Cached {
    tables: Buffered,
    caches: Arc<Caches>,
    /// Counts the writes, and is held throughout one.
    writes: Mutex<u64>,
}

struct Caches {
    rows: RowCache,
    blocks: Arc<BlockCache>,
    bytes_of_both: usize,
    /// What the block cache has given up.
    lent: AtomicUsize,
}

impl Cached {
    pub(super) fn new(tables: Buffered, blocks: Arc<BlockCache>, bytes: usize) -> Self {
        let rows = RowCache::new(0, (bytes >> 18).next_power_of_two().min(SHARDS));
        let caches = Caches { rows, blocks, bytes_of_both: bytes, lent: 0.into() };
        let this = Self { tables, caches: caches.into(), writes: Mutex::default() };
        this.limit_the_rows();
        this
    }

    /// The block cache keeps a quarter, and for large tables enough for their indexes and filters.
    fn limit_the_rows(&self) {
        let both = self.caches.bytes_of_both;
        let for_blocks = usize::try_from(self.tables.size().unwrap_or(0) / 32).unwrap_or(both);
        self.caches.rows.set_limit(both - for_blocks.clamp(both / 4, both - both / 16));
    }
}

impl Caches {
    fn fill(&self, key: &[u8], found: Option<Vec<u8>>, time: Time) -> Option<Vec<u8>> {
        self.rows.fill(key, found.as_ref()?, time);
        let needed = self.rows.bytes();
        if needed.abs_diff(self.lent.load(Relaxed)) > self.bytes_of_both / 64 {
            self.lent.store(needed, Relaxed);
            self.blocks.set_capacity(self.bytes_of_both.saturating_sub(needed));
        }
        found
    }
}

impl Tables for Cached {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.get_cached(key) {
            return Ok(Some(value));
        }
        let time = self.caches.rows.time();
        Ok(self.caches.fill(key, self.tables.get(key)?, time))
    }

    fn get_cached(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.caches.rows.get(key, Time::MAX)
    }

    fn get_flushed(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.tables.get_flushed(key)
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        let time = self.caches.rows.time();
        Ok(Arc::new(CachedSnapshot {
            time,
            snapshot: self.tables.snapshot()?,
            caches: self.caches.clone(),
        }))
    }

    fn apply(&self, mutations: &mut [Mutation<'_>]) -> Result<()> {
        let mut writes = self.writes.lock();
        *writes += 1;
        if writes.is_multiple_of(256) {
            self.limit_the_rows();
        }
        self.caches.rows.write(mutations, |mutations| self.tables.apply(mutations))
    }

    fn flush(&self) -> Result<()> {
        self.tables.flush()
    }

    fn compact(&self) -> Result<()> {
        self.tables.compact()?;
        self.limit_the_rows();
        Ok(())
    }

    fn pause_compactions(&self, is_paused: bool) {
        self.tables.pause_compactions(is_paused);
    }

    fn verify(&self) -> Result<()> {
        self.tables.verify()
    }

    fn size(&self) -> Result<u64> {
        self.tables.size()
    }

    fn unflushed_bytes(&self) -> Result<u64> {
        self.tables.unflushed_bytes()
    }

    fn live_bytes(&self, range: Range<Vec<u8>>) -> Result<u64> {
        self.tables.live_bytes(range)
    }

    fn stalled(&self) -> std::time::Duration {
        self.tables.stalled()
    }

    fn close(&self) {
        let _alone = self.writes.lock();
        self.caches.rows.close();
        self.tables.close();
        self.caches.blocks.set_capacity(0);
    }
}

struct CachedSnapshot {
    snapshot: Arc<dyn Snapshot>,
    caches: Arc<Caches>,
    /// From before the snapshot was taken. A row that has not changed since then is the snapshot's.
    time: Time,
}

impl Snapshot for CachedSnapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.caches.rows.get(key, self.time) {
            None => Ok(self.caches.fill(key, self.snapshot.get(key)?, self.time)),
            value => Ok(value),
        }
    }

    fn multi_get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let cached = Vec::from_iter(keys.iter().map(|key| self.caches.rows.get(key, self.time)));
        let missing = keys.iter().zip(&cached).filter(|(_, found)| found.is_none());
        let missing = Vec::from_iter(missing.map(|(key, _)| key.clone()));
        let mut stored = self.snapshot.multi_get(&missing)?.into_iter().zip(&missing);
        let mut next_stored =
            || stored.next().and_then(|(found, key)| self.caches.fill(key, found, self.time));
        Ok(cached.into_iter().map(|found| found.or_else(&mut next_stored)).collect())
    }

    fn scan(&self, range: Range<Vec<u8>>, direction: Direction) -> Result<Rows> {
        self.snapshot.scan(range, direction)
    }
}
