//! Gives room back: the primary takes snapshots and trims the log, and each node compacts its tables.

use std::sync::Arc;
use std::time::Duration;

use fencekv_core::internal::Identity;
use futures_lite::future::block_on;

use super::catching_up::Stragglers;
use super::local_copy::tail_of;
use super::sizing::Sizing;
use super::status::Status;
use super::term::{StoreSize, Term};
use crate::replication::chunked::{log_bytes_due, record_at, upload};
use crate::replication::protocol::{SharedLog, SnapshotRecord, Tail};
use crate::{Error, Options, Result};

/// Pulses add to the storage's history, and so do other programs.
const RECLAIM_EVERY: Duration = Duration::from_secs(600);
/// Replaying an entry takes a request, which is about as slow as this many bytes of a snapshot.
const BYTES_FOR_AN_ENTRY: u64 = 4 << 10;
const LEAST_ENTRIES: u64 = 2000;
/// What was deleted is worth a snapshot or a compaction once it outweighs the rest by this.
const LEAST_GARBAGE: u64 = 16 << 20;
/// A node that is catching up is waited for until the log has grown this many times as large as is due.
const LONGEST_WAIT: u64 = 32;

/// It runs beside the node and the commit path, so that a long upload delays neither.
pub(crate) struct Snapshotter {
    options: Options,
    identity: Identity,
    log: SharedLog,
    status: Arc<Status>,
    /// The last term that it has worked in.
    term: u64,
    untrimmed: Option<SnapshotRecord>,
    reclaimed: Duration,
    stragglers: Stragglers,
    sizing: Sizing,
    /// The same for compactions, which keep a pace of their own.
    garbage_sizing: Sizing,
    /// The last entry at the step before.
    last_entry: u64,
}

impl Snapshotter {
    pub(super) fn new(
        options: Options,
        identity: Identity,
        log: SharedLog,
        status: Arc<Status>,
    ) -> Self {
        Self {
            reclaimed: options.components.clock.elapsed(),
            options,
            identity,
            log,
            status,
            term: 0,
            untrimmed: None,
            stragglers: Stragglers::default(),
            sizing: Sizing::default(),
            garbage_sizing: Sizing::default(),
            last_entry: 0,
        }
    }

    /// Does what is due, and returns how soon to call it again.
    pub(crate) fn step(&mut self) -> Duration {
        let failover_after = self.options.log.failover_after.min(Duration::from_secs(10));
        match self.try_step() {
            Ok(()) if self.untrimmed.is_none() => failover_after / 4,
            // Standbys get this long to read the last entries below the snapshot.
            Ok(()) => failover_after / 2,
            Err(Error::Closed | Error::Halted { .. }) => failover_after / 4,
            Err(error) => {
                tracing::warn!("the log cannot be trimmed for now: {error}");
                self.status.lock().trim_failures += 1;
                failover_after * 2
            }
        }
    }

    fn try_step(&mut self) -> Result<()> {
        // The node's own steps report damage.
        let _ = self.compact_if_due();
        let Some(term) = self.status.term() else { return self.trim() };
        if term.number != self.term {
            // An earlier primary may have stopped between its snapshot and its trim.
            self.untrimmed = block_on(self.log.is_untrimmed())?.then(|| term.newest_snapshot());
            self.term = term.number;
            self.sizing = Sizing::default();
        }
        let tail = tail_of(self.identity.id, &*term.tables.snapshot()?)?;
        self.measure(&term, tail)?;
        if self.waits_for_a_straggler(&term, tail)? {
            return Ok(());
        }
        // Snapshots go on while trims fail, so that joining stays quick.
        let trimmed = self.trim();
        self.snapshot_if_due(&term).and(trimmed)
    }

    fn measure(&mut self, term: &Term, tail: Tail) -> Result<()> {
        let is_short =
            term.room.left_for_data().is_some_and(|left| left < term.size.lock().at(tail));
        let clock = &*self.options.components.clock;
        if let Some(bytes) = self.sizing.measure(&*term.tables, tail.number, is_short, clock)? {
            *term.size.lock() = StoreSize { bytes, log_bytes: tail.log_bytes };
        }
        Ok(())
    }

    fn waits_for_a_straggler(&mut self, term: &Term, tail: Tail) -> Result<bool> {
        let Some(snapshot) = &self.untrimmed else { return Ok(false) };
        let (log_bytes, due) = (term.log_bytes(tail), log_bytes_due(snapshot, &self.options));
        let can_wait =
            log_bytes < LONGEST_WAIT * due && !term.room.is_short_beside(log_bytes + due);
        Ok(can_wait
            && !self.options.log.snapshots_all_the_time
            && self.stragglers.are_there(&self.log, &self.options)?)
    }

    fn trim(&mut self) -> Result<()> {
        let now = self.options.components.clock.elapsed();
        let status = &self.status;
        let go_on = || {
            if !status.has_a_term() && status.lock().is_closing {
                Err(Error::Closed)
            } else {
                Ok(())
            }
        };
        match &self.untrimmed {
            Some(snapshot) => block_on(self.log.trim(snapshot, &go_on))?,
            None if !status.has_a_term() || now.saturating_sub(self.reclaimed) < RECLAIM_EVERY => {
                return Ok(());
            }
            None => block_on(self.log.reclaim())?,
        }
        self.untrimmed = None;
        self.reclaimed = now;
        Ok(())
    }

    fn is_due(&self, term: &Term, tail: Tail) -> bool {
        let newest = term.newest_snapshot();
        let (entries, log_bytes) =
            (tail.number.saturating_sub(newest.tail.number), term.log_bytes(tail));
        let size = term.size.lock().at(tail);
        let garbage = (newest.bytes + log_bytes).saturating_sub(size);
        let freed = if self.log.holds_snapshots() { garbage } else { log_bytes };
        entries > 0
            && (log_bytes >= log_bytes_due(&newest, &self.options)
                || entries >= LEAST_ENTRIES.max(newest.bytes / BYTES_FOR_AN_ENTRY)
                || garbage >= size + LEAST_GARBAGE
                || term.room.is_short_beside(freed)
                || self.options.log.snapshots_all_the_time)
    }

    fn snapshot_if_due(&mut self, term: &Term) -> Result<()> {
        let tables = term.tables.snapshot()?;
        let tail = tail_of(self.identity.id, &*tables)?;
        // The term may have ended, and the tables moved on as a standby's.
        if tail.term != term.number || !self.is_due(term, tail) {
            return Ok(());
        }
        let go_on = || term.engine.is_stopped().then_some(Error::Closed).map_or(Ok(()), Err);
        let record = record_at(tail, &self.options)?;
        let size = term.size.lock().at(tail);
        term.room.begin_a_snapshot(if self.log.holds_snapshots() { size } else { 0 })?;
        let uploaded = upload(&self.log, &self.identity, &*tables, record, &self.options, &go_on);
        term.room.end_the_snapshot();
        let snapshot = uploaded?;
        tracing::info!(entry = tail.number, bytes = snapshot.bytes, "published a snapshot");
        *term.size.lock() = StoreSize::of(&snapshot);
        *term.newest_snapshot.lock() = snapshot.clone();
        self.untrimmed = Some(snapshot);
        Ok(())
    }

    /// `compact` reaches only the primary, so each node looks for garbage by itself.
    /// Under writes RocksDB compacts by itself, so this waits for a lull.
    fn compact_if_due(&mut self) -> Result<()> {
        let Some(store) = self.status.lock().store.clone() else { return Ok(()) };
        let tables = &*store.shared().tables;
        let entry = tail_of(self.identity.id, &*tables.snapshot()?)?.number;
        let size = tables.size()?;
        let free = store.shared().location.free_bytes().unwrap_or(u64::MAX);
        let is_quiet = std::mem::replace(&mut self.last_entry, entry) == entry;
        if size < LEAST_GARBAGE.min(free) || !(is_quiet || free < size) {
            return Ok(());
        }
        let live = self.garbage_sizing.measure(
            tables,
            entry,
            free < size,
            &*self.options.components.clock,
        )?;
        match live {
            Some(live) if size > 2 * live + LEAST_GARBAGE.min(free / 4) && free > 2 * live => {
                tables.compact()
            }
            _ => Ok(()),
        }
    }
}
