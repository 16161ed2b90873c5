//! Tables that collect small writes in a [`Layer`], and pass them on as one large sorted write.
//!
//! RocksDB inserts sorted keys several times faster than scattered ones, and they lie side by side in
//! its memtable, which makes scans and flushes fast as well. The tables underneath only ever hold the
//! state after some whole write, as they would without the layer.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLockReadGuard};

use fencekv_core::internal::Mutation;

use super::buffer::Offset;
use super::drain::Drain;
use super::layer::{Host, Layer};
use super::options::FLUSH_BYTES;
use super::rocks::{ENTRY_OVERHEAD, RocksTables};
use super::{Direction, Snapshot, Tables};
use crate::util::{Mutex, RwLock};
use crate::{Error, Result};

/// A write that is larger goes straight to the tables, since readers wait while a layer takes a write.
const SMALL_WRITE_BYTES: usize = 1 << 20;
const SMALL_WRITE_MUTATIONS: usize = 16_384;
/// The most writes that go straight to the tables before a flush starts. Their callers may be
/// short-lived threads, which unbalance RocksDB's skip list as `drain.rs` explains.
pub(super) const DIRECT_WRITES_PER_FLUSH: usize = 4096;

pub(super) struct Buffered(Arc<Shared>);

struct Shared {
    tables: RocksTables,
    layers: RwLock<Layers>,
    /// Held throughout a write.
    drain: Mutex<Drain>,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Layers {
    /// It takes the writes.
    open: Arc<Layer>,
    /// The one before it, until all of that is in the tables.
    draining: Option<Arc<Layer>>,
    /// The next to be open. It has the memory of an earlier one, which the allocator would otherwise
    /// keep once for each thread.
    spare: Layer,
}

impl Layers {
    fn bytes(&self) -> u64 {
        self.draining.iter().chain([&self.open]).map(|layer| layer.buffer().size() as u64).sum()
    }
}

impl Buffered {
    pub(super) fn new(tables: RocksTables) -> Self {
        Self(Arc::new(Shared {
            tables,
            layers: RwLock::default(),
            drain: Mutex::default(),
            is_closed: false.into(),
        }))
    }
}

impl Shared {
    fn layers(&self) -> Result<RwLockReadGuard<'_, Layers>> {
        let layers = self.layers.read();
        if self.is_closed() { Err(Error::Closed) } else { Ok(layers) }
    }

    /// Waits for the last drain, and then puts a new layer over the open one.
    fn rotate(&self, drain: &mut Drain) -> Result<()> {
        drain.wait()?;
        let mut layers = self.layers.write();
        let next = Arc::new(std::mem::take(&mut layers.spare));
        layers.draining = Some(std::mem::replace(&mut layers.open, next));
        Ok(())
    }

    fn drain(&self) -> Result<()> {
        let Some(layer) = self.layers()?.draining.clone() else { return Ok(()) };
        layer.drain_into(&self.tables)?;
        self.layers.write().draining = None;
        let written = layer.buffer().size();
        let spare = Arc::into_inner(layer).map(Layer::emptied);
        self.layers.write().spare = spare.unwrap_or_default();
        self.tables.start_a_flush_if_due(written)
    }

    fn drain_in_background(self: &Arc<Self>, drain: &mut Drain) -> Result<()> {
        self.rotate(drain)?;
        let shared = self.clone();
        drain.start(move || shared.drain());
        Ok(())
    }

    /// Leaves every write so far in the tables.
    fn drain_all(&self, drain: &mut Drain) -> Result<()> {
        drain.wait()?;
        if !self.layers()?.open.is_empty() {
            self.rotate(drain)?;
            drain.record(self.drain());
            drain.wait()?;
        }
        // The empty layer may have snapshots from during a drain. They must get theirs of the tables
        // now, before a write that goes past the layers.
        let open = self.layers()?.open.clone();
        open.drain_into(&self.tables)
    }

    fn drained(&self) -> Result<&RocksTables> {
        let mut drain = self.drain.lock();
        self.drain_all(&mut drain).map(|()| &self.tables)
    }
}

impl Host for Shared {
    fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    fn drain_soon(self: Arc<Self>, layer: &Arc<Layer>) {
        if let Some(mut drain) = self.drain.try_lock()
            && !drain.is_running()
            && self.layers().is_ok_and(|layers| Arc::ptr_eq(&layers.open, layer))
        {
            // The next write reports a failure.
            let _ = self.drain_in_background(&mut drain);
        }
    }
}

impl Tables for Buffered {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let layers = self.0.layers()?;
        let in_layer = |layer: &Arc<Layer>| layer.get(key, Offset::MAX);
        let buffered = in_layer(&layers.open).or_else(|| in_layer(layers.draining.as_ref()?));
        drop(layers);
        buffered.map_or_else(|| self.0.tables.get(key), Ok)
    }

    fn get_flushed(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.tables.get_flushed(key)
    }

    /// The layers stay locked, so the tables cannot move past what lies over them.
    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        let layers = self.0.layers()?;
        layers.open.snapshot(layers.draining.as_ref(), &self.0.tables, self.0.clone())
    }

    fn apply(&self, mutations: &mut [Mutation<'_>]) -> Result<()> {
        let mut drain = self.0.drain.lock();
        let bytes = mutations.iter().map(Mutation::size).sum::<usize>();
        let is_small = mutations.len() <= SMALL_WRITE_MUTATIONS && bytes <= SMALL_WRITE_BYTES;
        if !is_small || mutations.iter().any(|it| matches!(it, Mutation::DeleteRange { .. })) {
            self.0.drain_all(&mut drain)?;
            self.0.tables.apply(mutations)?;
            let written = bytes + mutations.len() * ENTRY_OVERHEAD;
            let least = FLUSH_BYTES / DIRECT_WRITES_PER_FLUSH;
            return self.0.tables.start_a_flush_if_due(written.max(least));
        }
        if !drain.is_running() {
            drain.wait()?;
        }
        let open = self.0.layers()?.open.clone();
        open.insert(mutations);
        if open.is_full() { self.0.drain_in_background(&mut drain) } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        self.0.drained()?.flush()
    }

    fn compact(&self) -> Result<()> {
        self.0.drained()?.compact()
    }

    fn pause_compactions(&self, is_paused: bool) {
        self.0.tables.pause_compactions(is_paused);
    }

    fn verify(&self) -> Result<()> {
        self.0.tables.verify()
    }

    fn size(&self) -> Result<u64> {
        self.0.tables.size()
    }

    fn unflushed_bytes(&self) -> Result<u64> {
        Ok(self.0.tables.unflushed_bytes()? + self.0.layers()?.bytes())
    }

    /// A small range is counted exactly, and leaves the buffer as it is.
    fn live_bytes(&self, range: Range<Vec<u8>>) -> Result<u64> {
        let mut bytes = 0;
        for row in self.snapshot()?.scan(range.clone(), Direction::Forward)? {
            bytes += row?.size() as u64;
            if bytes > 2 * super::sizes::SAMPLE_BYTES {
                return self.0.drained()?.live_bytes(range);
            }
        }
        Ok(bytes)
    }

    fn stalled(&self) -> std::time::Duration {
        self.0.tables.stalled()
    }

    fn close(&self) {
        let mut drain = self.0.drain.lock();
        self.0.is_closed.store(true, SeqCst);
        drain.stop();
        *self.0.layers.write() = Layers::default();
        self.0.tables.close();
    }
}

impl Drop for Buffered {
    /// A drain that ran on would keep the tables' files open.
    fn drop(&mut self) {
        self.0.drain.lock().stop();
    }
}
