//! RocksDB's cache of blocks, and which reads leave theirs in it.
//!
//! Most blocks that miss are cold, and caching one costs more than reading it. So one read in eight
//! caches its blocks. A block that is read often soon gets there, and a cold one seldom pushes another out.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rocksdb::Cache;

pub(super) struct BlockCache {
    pub(super) cache: Cache,
    capacity: AtomicUsize,
}

impl BlockCache {
    /// A clock cache takes no lock. But it maps memory in proportion to its size at once, and aborts
    /// the process if that is none or too much.
    pub(super) fn new(bytes: usize) -> Self {
        let cache = match bytes >> 20 {
            1..=16_384 => Cache::new_hyper_clock_cache(bytes, 0),
            _ => Cache::new_lru_cache(bytes),
        };
        Self { cache, capacity: bytes.into() }
    }

    pub(super) fn set_capacity(&self, bytes: usize) {
        self.capacity.store(bytes, Relaxed);
        self.cache.clone().set_capacity(bytes);
    }

    /// A scan is long enough to be worth a look at whether the cache has room.
    pub(super) fn takes_next_scan(&self) -> bool {
        takes_next_read() || self.cache.get_usage() < self.capacity.load(Relaxed) / 4 * 3
    }
}

pub(super) fn takes_next_read() -> bool {
    thread_local!(static READS: Cell<u64> = const { Cell::new(0) });
    is_one_in_eight(READS.replace(READS.get() + 1))
}

/// It goes by a hash of the count, so that no periodic workload is always missed.
pub(super) fn is_one_in_eight(count: u64) -> bool {
    count.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 61 == 0
}
