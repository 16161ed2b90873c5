//! Becoming the log's writer, appending, and confirming that nobody else has.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::connection::SharedLog;
use super::reading::Verdict;
use super::records::{Header, PARTS_AT_ONCE, Parts, SnapshotRecord, Tail};
use super::root::Purpose;
use crate::clock::unix_micros;
use crate::engine::log::SideConfirms;
use crate::{Error, Position, Result};

/// The primary's hold on the log, for one term. It does one thing at a time, so a confirm never
/// starts while an append is unresolved. After any error it must not be used again.
pub(crate) struct Writer {
    pub(super) log: SharedLog,
    id: [u8; 16],
    tail: Tail,
    pub(crate) side_confirms: Arc<SideConfirms>,
}

impl SharedLog {
    /// Tries to become the primary, with a lead entry right after `tail`. The inner error says why not.
    pub(crate) async fn lead(
        &self,
        tail: Tail,
        writer_id: [u8; 16],
    ) -> Result<Result<(Writer, SnapshotRecord), Verdict>> {
        // A trim frees numbers. So winning one proves nothing unless it is above every snapshot, both
        // before the lead and after it.
        if let Some(verdict) = self.judge_end(tail).await? {
            return Ok(Err(verdict));
        }
        self.require_no_gap_up_to(tail).await?;
        let mut writer = Writer::new(self.clone(), writer_id, tail);
        if !writer.try_append(tail.number + 1, &[], tail.position, None).await? {
            return Ok(Err(Verdict::Behind));
        }
        let snapshot = self.newest_snapshot().await?;
        if snapshot.tail.number >= writer.tail.number {
            return Ok(Err(Verdict::Trimmed));
        }
        Ok(Ok((writer, snapshot)))
    }
}

impl Writer {
    pub(super) fn new(log: SharedLog, id: [u8; 16], tail: Tail) -> Self {
        Self { log, id, tail, side_confirms: Arc::default() }
    }

    pub(crate) fn tail(&self) -> Tail {
        self.tail
    }

    /// `position` is that of the frame's last commit. After an error the frame may be in the log.
    pub(crate) async fn append(&mut self, frame: &[u8], position: Position) -> Result<()> {
        let previous = self.tail;
        // Looking first keeps a stray entry out of a directory that is not the log.
        self.notice_a_swap(previous).await?;
        if !self.try_append(previous.term, frame, position, None).await? {
            return Err(replaced());
        }
        // After a swap during the append, the two entries are in different directories.
        self.notice_a_swap(previous).await?;
        self.notice_a_swap(self.tail).await
    }

    /// Fails if the storage was swapped for one that lacks `tail`.
    async fn notice_a_swap(&self, tail: Tail) -> Result<()> {
        let log = &self.log;
        if !log.can_be_swapped() || log.storage.inner.shows(&log.entry_name(tail.number)).await {
            return Ok(());
        }
        log.require(tail).await
    }

    /// A successor's first entry is the one after our last, and is never deleted.
    pub(crate) async fn confirm(&mut self) -> Result<()> {
        match self.log.storage.get(&self.log.entry_name(self.tail.number + 1)).await? {
            None => Ok(()),
            Some(_) => Err(replaced()),
        }
    }

    /// A confirm goes beside each part, so that readers and holders need not wait for them all. The
    /// entry itself is not sent until the last of those is over.
    async fn put_parts(&self, number: u64, frame: &[u8]) -> Result<Parts> {
        let log = &self.log;
        let pieces = frame.chunks(log.storage.inner.piece_bytes());
        let parts = Parts { count: pieces.len() as u32, frame_hash: blake3::hash(frame).into() };
        let is_next = || async move {
            log.purpose == Purpose::Log
                && log.storage.inner.get(&log.entry_name(number)).await == Ok(None)
        };
        let puts = (0..).zip(pieces).map(|(index, piece)| async move {
            let name = log.part_name(number, parts, index);
            let put = log.storage.put(&name, Bytes::copy_from_slice(piece));
            join(self.side_confirms.make(is_next), put).await.1
        });
        stream::iter(puts).buffer_unordered(PARTS_AT_ONCE).try_collect().await.map(|()| parts)
    }

    pub(crate) fn holds_snapshots(&self) -> bool {
        self.log.holds_snapshots()
    }

    pub(super) async fn try_append(
        &mut self,
        term: u64,
        frame: &[u8],
        position: Position,
        epoch: Option<u64>,
    ) -> Result<bool> {
        let (log, number) = (&self.log, self.tail.number + 1);
        let is_large = frame.len() > log.storage.inner.piece_bytes();
        let parts = if is_large { Some(self.put_parts(number, frame).await?) } else { None };
        let header = Header {
            number,
            term,
            previous_term: self.tail.term,
            writer: self.id,
            unix_micros: unix_micros(&*log.storage.clock),
            previous: self.tail.hash,
            position,
            frame_bytes: frame.len() as u64,
            parts,
            epoch,
        };
        let stored = header.encode(if parts.is_some() { &[] } else { frame });
        let tail = self.tail.after(&header, &stored);
        let previous = (number > 1).then(|| log.entry_name(number - 1));
        let (name, previous) = (log.entry_name(number), previous.as_deref());
        let is_ours = log.storage.append(&name, previous, stored).await?;
        if is_ours {
            self.tail = tail;
        }
        Ok(is_ours)
    }
}

fn replaced() -> Error {
    Error::unavailable("another node has become the primary")
}
