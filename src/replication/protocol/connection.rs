//! One store's log on its storage, and the names of its records.

use std::ops::Range;
use std::time::Duration;

use super::records::{self, Parts, Pulse};
use super::root::Purpose;
use super::storage::{Beacon, Retrying, StorageUse};
use crate::{Error, Result, StoreId};

#[derive(Clone)]
pub(crate) struct SharedLog {
    pub(crate) storage: Retrying,
    /// Where snapshots' chunks are. Their records are always in `storage`.
    pub(super) chunks: Retrying,
    store: StoreId,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Kind {
    Entries,
    Parts,
    Snapshots,
    Chunks,
    /// An archive's chunks. A log's snapshots can be in the same place, and each trims its own.
    ArchivedChunks,
}

impl SharedLog {
    pub(crate) fn new(store: StoreId, storage: Retrying, chunks: Retrying) -> Self {
        Self { storage, chunks, store, purpose: Purpose::Log }
    }

    pub(crate) fn archive(store: StoreId, storage: Retrying) -> Self {
        Self { chunks: storage.clone(), storage, store, purpose: Purpose::Archive }
    }

    pub(crate) fn url(&self) -> &str {
        self.storage.inner.url()
    }

    /// The same log, on which each call is tried once.
    pub(crate) fn without_retries(&self) -> Self {
        self.with_patience(Duration::ZERO)
    }

    pub(crate) fn with_patience(&self, patience: Duration) -> Self {
        Self { storage: self.storage.with_patience(patience), ..self.clone() }
    }

    /// A stored entry, pulse or snapshot record. One of a later format is an error.
    pub(super) async fn record(&self, name: &str) -> Result<Option<bytes::Bytes>> {
        let stored = self.storage.get(name).await?;
        stored
            .iter()
            .try_for_each(|it| records::refuse_if_newer(it, || self.storage.path(name)))?;
        Ok(stored)
    }

    /// A damaged pulse counts as none: the next replaces it.
    pub(crate) async fn pulse(&self) -> Result<Option<Pulse>> {
        Ok(self.record(&self.pulse_name()).await?.and_then(|it| records::decode(&it)))
    }

    pub(crate) async fn put_pulse(&self, pulse: &Pulse) -> Result<()> {
        self.storage.put(&self.pulse_name(), records::encode(pulse)).await
    }

    pub(crate) async fn touch(
        &self,
        beacon: Option<Beacon>,
        life: Duration,
    ) -> Result<Option<Beacon>> {
        self.storage.retry(|storage| storage.touch(beacon, life)).await
    }

    pub(crate) async fn untouched_for(&self, beacon: Beacon) -> Result<Option<Duration>> {
        self.storage.retry(|storage| storage.untouched_for(beacon)).await
    }

    pub(crate) async fn room(&self) -> Result<Option<StorageUse>> {
        self.storage.retry(|storage| storage.room()).await
    }

    /// Whether snapshots take the same room as the entries.
    pub(crate) fn holds_snapshots(&self) -> bool {
        self.chunks.inner.url() == self.url()
    }

    pub(crate) fn can_be_swapped(&self) -> bool {
        self.storage.inner.can_be_swapped()
    }

    /// Asks the primary to put off its trim. Each request has a new `nonce`.
    pub(crate) async fn say_catching_up(&self, nonce: [u8; 16]) -> Result<()> {
        self.storage.put(&self.catching_up_name(), nonce.to_vec().into()).await
    }

    /// It changes for as long as a node is catching up.
    pub(crate) async fn catching_up(&self) -> Result<Option<bytes::Bytes>> {
        self.storage.get(&self.catching_up_name()).await
    }

    /// A log from which nothing can be deleted would grow for good.
    pub(crate) async fn require_deletes(&self) -> Result<()> {
        let dir = format!("{}/trial", self.store);
        let apart = (!self.holds_snapshots()).then_some(&self.chunks);
        for storage in apart.into_iter().chain([&self.storage]) {
            storage.put(&format!("{dir}/delete"), "trial".into()).await?;
            storage.delete(&dir, vec!["d".into().."e".into()]).await.map_err(|error| {
                let url = storage.inner.url();
                Error::unavailable(format_args!(
                    "{url} has to allow deletes, or the log could never be trimmed: {error}"
                ))
            })?;
        }
        Ok(())
    }

    pub(crate) async fn reclaim(&self) -> Result<()> {
        self.storage.retry(|storage| storage.reclaim()).await
    }

    pub(super) fn dir(&self, kind: Kind) -> String {
        format!("{}/{kind}", self.store)
    }

    pub(super) fn entry_name(&self, number: u64) -> String {
        format!("{}/{}", self.dir(Kind::Entries), digits(number))
    }

    pub(super) fn part_name(&self, number: u64, parts: Parts, index: u32) -> String {
        let hash = blake3::Hash::from(parts.frame_hash);
        format!("{}/{}-{hash}-{index}", self.dir(Kind::Parts), digits(number))
    }

    fn catching_up_name(&self) -> String {
        format!("{}/catching-up", self.store)
    }

    fn pulse_name(&self) -> String {
        format!("{}/pulse", self.store)
    }
}

/// A name in a directory of the log begins with these, so that names sort by number.
pub(super) fn digits(number: u64) -> String {
    format!("{number:020}")
}

pub(super) fn number_of(name: &str) -> Option<u64> {
    name.get(..20)?.parse().ok()
}

pub(super) fn names_of(numbers: Range<u64>) -> Range<String> {
    digits(numbers.start)..digits(numbers.end)
}
