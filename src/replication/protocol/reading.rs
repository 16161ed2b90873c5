//! Reading the log, and telling a trim from damage.
//!
//! A verdict reads the evidence that the log goes on (the pulse, a listing), then entries, and the
//! newest snapshot's record last. An entry that was trimmed in between is then below that snapshot.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::connection::{Kind, SharedLog, digits, number_of};
use super::records::{Entry, Header, PARTS_AT_ONCE, SnapshotRecord, Tail};
use super::root::{self, find_root};
use crate::{Error, Result};

/// What follows a node's tail.
pub(crate) enum Next {
    Entries {
        entries: Vec<Entry>,
        is_end: bool,
    },
    /// The node has to start over from the newest snapshot.
    Trimmed,
}

/// Why a node's tail is not the end of a healthy log.
pub(crate) enum Verdict {
    /// There are more entries to replay.
    Behind,
    /// The node has to start over from the newest snapshot.
    Trimmed,
}

/// Why a stored entry cannot be replayed.
pub(super) enum Flaw {
    Missing,
    Damaged(String),
    OtherChain,
}

impl SharedLog {
    /// Reads up to `most` entries at once. `reached` is the last entry of a pulse that was read before.
    pub(crate) async fn read_after(&self, tail: Tail, most: u64, reached: u64) -> Result<Next> {
        let get = async |offset| self.record(&self.entry_name(tail.number + offset)).await;
        let (mut entries, mut last) = (Vec::new(), tail);
        for stored in try_join_all((1..=most).map(get)).await? {
            match self.follow(last, stored).await? {
                Ok(entry) => {
                    let is_large = entry.frame.len() > self.storage.inner.piece_bytes();
                    last = entry.tail;
                    entries.push(entry);
                    // This bounds the memory that one call takes.
                    if is_large {
                        break;
                    }
                }
                Err(Flaw::Missing) if reached <= last.number => {
                    return Ok(Next::Entries { entries, is_end: true });
                }
                Err(_) if !entries.is_empty() => break,
                Err(flaw) => return self.explain(tail, flaw, reached).await,
            }
        }
        Ok(Next::Entries { entries, is_end: false })
    }

    /// Returns `None` if the log ends with `tail`, whose chain passes through the newest snapshot.
    pub(crate) async fn judge_end(&self, tail: Tail) -> Result<Option<Verdict>> {
        let listed = self.last_listed_after(tail.number).await?;
        if self.storage.get(&self.entry_name(tail.number + 1)).await?.is_some() {
            return Ok(Some(Verdict::Behind));
        }
        if self.is_trimmed(tail).await? {
            return Ok(Some(Verdict::Trimmed));
        }
        listed.map_or(Ok(None), |last| Err(self.gap(tail, last)))
    }

    /// Whether the store's own directory has finished making the log.
    pub(crate) async fn has_begun(&self) -> Result<bool> {
        Ok(self.storage.get(&self.entry_name(1)).await?.is_some())
    }

    pub(super) async fn follow(
        &self,
        tail: Tail,
        stored: Option<Bytes>,
    ) -> Result<Result<Entry, Flaw>> {
        let Some(stored) = stored else { return Ok(Err(Flaw::Missing)) };
        let Some((header, mut frame)) = Header::decode(&stored) else {
            return Ok(Err(Flaw::Damaged("its checksum is wrong".into())));
        };
        if header.previous != tail.hash {
            return Ok(Err(Flaw::OtherChain));
        }
        if let Some(parts) = header.parts {
            let get =
                async |index| self.storage.get(&self.part_name(header.number, parts, index)).await;
            let pieces: Vec<_> =
                stream::iter(0..parts.count).map(get).buffered(PARTS_AT_ONCE).try_collect().await?;
            frame = Vec::from_iter(pieces.into_iter().flatten()).concat().into();
            if blake3::hash(&frame) != parts.frame_hash {
                let names = self.part_name(header.number, parts, 0);
                let cause = format!(
                    "one of its parts, {}*, is missing or damaged",
                    names.trim_end_matches('0')
                );
                return Ok(Err(Flaw::Damaged(cause)));
            }
        }
        Ok(Ok(Entry {
            frame,
            tail: tail.after(&header, &stored),
            unix_micros: header.unix_micros,
            epoch: header.epoch,
        }))
    }

    /// The entry after `tail` has a flaw, which is an error unless a trim explains it.
    async fn explain(&self, tail: Tail, flaw: Flaw, reached: u64) -> Result<Next> {
        if self.is_trimmed(tail).await? {
            return Ok(Next::Trimmed);
        }
        Err(match flaw {
            Flaw::Damaged(_) | Flaw::OtherChain => self.damage(tail.number + 1, flaw),
            Flaw::Missing => match self.last_listed_after(tail.number).await? {
                Some(last) => self.gap(tail, last),
                None => Error::rolled_back(format!(
                    "the log at {} ends at entry {}, and its primary had reached {reached}",
                    self.url(),
                    tail.number
                )),
            },
        })
    }

    /// Fails if the log has lost `tail`, which this primary appended or published in `snapshot`. It
    /// takes one small request while all is well, or two just after a snapshot.
    pub(crate) async fn require_own(&self, tail: Tail, snapshot: &SnapshotRecord) -> Result<()> {
        let storage = &self.storage.inner;
        if tail.number > snapshot.tail.number {
            if storage.shows(&self.entry_name(tail.number)).await {
                return Ok(());
            }
        // The snapshot may have been published after everything else was deleted.
        } else if storage.shows(&self.snapshot_name(snapshot)).await
            && storage.shows(root::NAME).await
        {
            return Ok(());
        }
        self.require(tail).await
    }

    /// Fails if the log has lost `tail`, or its root.
    pub(crate) async fn require(&self, tail: Tail) -> Result<()> {
        if find_root(&self.storage).await?.is_none() {
            return Err(Error::rolled_back(format!("there is no log at {} any more", self.url())));
        }
        self.is_trimmed(tail).await.map(drop)
    }

    /// Fails if an entry between the newest snapshot and `tail` is missing, as in an older copy that
    /// a primary has appended to. Only storage that can be swapped is searched for that.
    pub(crate) async fn require_no_gap_up_to(&self, tail: Tail) -> Result<()> {
        if !self.can_be_swapped() {
            return Ok(());
        }
        let listed = BTreeSet::from_iter(self.listed_after(0).await?);
        let Some(snapshot) = self.find_newest_snapshot().await? else { return Ok(()) };
        match (snapshot.tail.number + 1..=tail.number).find(|number| !listed.contains(number)) {
            Some(missing) => Err(self.lost("lacks", missing)),
            None => Ok(()),
        }
    }

    fn lost(&self, how: &str, number: u64) -> Error {
        Error::rolled_back(format!(
            "the log at {} {how} entry {number}, which this node has replayed",
            self.url()
        ))
    }

    /// Whether the newest snapshot makes `tail` useless. Otherwise `tail` has to be in the log.
    pub(crate) async fn is_trimmed(&self, tail: Tail) -> Result<bool> {
        let name = self.entry_name(tail.number);
        let own = self.storage.get(&name).await?;
        let Some(SnapshotRecord { tail: snapshot, .. }) = self.find_newest_snapshot().await? else {
            return Err(match own {
                Some(_) => self.no_snapshot(),
                None => Error::rolled_back(format!(
                    "the log at {} has lost its entries and its snapshots",
                    self.url()
                )),
            });
        };
        if snapshot.number >= tail.number {
            return Ok(snapshot != tail);
        }
        // Only numbers at or below a snapshot are ever used twice. So an entry above the snapshot that
        // has our hash is of the snapshot's chain.
        let cause = match own {
            Some(own) if blake3::hash(&own) == tail.hash => return Ok(false),
            Some(own) if Header::decode(&own).is_none() => {
                return Err(Error::damaged(self.storage.path(&name), "its checksum is wrong"));
            }
            Some(_) => "has another entry in place of",
            None => "lacks",
        };
        Err(self.lost(cause, tail.number))
    }

    pub(super) async fn last_listed_after(&self, number: u64) -> Result<Option<u64>> {
        Ok(self.listed_after(number).await?.into_iter().max())
    }

    pub(super) async fn listed_after(&self, number: u64) -> Result<Vec<u64>> {
        let names = self.storage.list(&self.dir(Kind::Entries), &digits(number)).await?;
        Ok(names.iter().filter_map(|name| number_of(name)).collect())
    }

    fn gap(&self, tail: Tail, last: u64) -> Error {
        let name = self.storage.path(&self.entry_name(tail.number + 1));
        Error::damaged(name, format_args!("it is missing, and the log goes on to entry {last}"))
    }
}
