//! Records kept by count: a scope's receipts, and its resolved effects.
//!
//! Records fill a block. When the block is full the one before it goes, in one range delete. So
//! between one and two blocks are kept, and a look-up is at most two point reads.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::keys::{self, Area, Space};
use super::{Draft, Lookup};
use crate::{Position, Result};

pub(crate) struct Ledger {
    space: Space,
    area: Area,
    head: Head,
}

#[derive(Default, Serialize, Deserialize)]
struct Head {
    block: u64,
    records_in_block: u64,
    /// The latest position in this block, in the one before, and in any that is gone.
    latest: Position,
    previous_latest: Position,
    horizon: Position,
}

impl Ledger {
    pub(crate) fn open(space: Space, area: Area, state: &mut impl Lookup) -> Result<Self> {
        let head = state.record(&keys::prefix(space, area))?;
        Ok(Self { space, area, head: head.map(|(head, _)| head).unwrap_or_default() })
    }

    /// Every record written after this position is still kept.
    pub(crate) fn horizon(&self) -> Position {
        self.head.horizon
    }

    pub(crate) fn find<T: DeserializeOwned>(
        &self,
        id: &str,
        state: &mut impl Lookup,
    ) -> Result<Option<(T, Position)>> {
        for block in (self.head.block.saturating_sub(1)..=self.head.block).rev() {
            if let Some(found) = state.record(&self.key(block, id))? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Adds the records of one commit. They share a block, so a commit turns at most one over.
    pub(crate) fn append<'a, T: Serialize>(
        mut self,
        records: impl IntoIterator<Item = (&'a str, T)>,
        block_size: u64,
        draft: &mut Draft,
    ) {
        let Head { block, records_in_block, latest, previous_latest, .. } = self.head;
        if records_in_block >= block_size {
            if let Some(oldest) = block.checked_sub(1) {
                draft.delete_range(&(self.key(oldest, "")..self.key(block, "")));
            }
            self.head = Head {
                block: block + 1,
                records_in_block: 0,
                latest,
                previous_latest: latest,
                horizon: previous_latest,
            };
        }
        for (id, record) in records {
            draft.put_record(&self.key(self.head.block, id), &record);
            self.head.records_in_block += 1;
        }
        self.head.latest = draft.position();
        draft.put_record(&keys::prefix(self.space, self.area), &self.head);
    }

    fn key(&self, block: u64, id: &str) -> Vec<u8> {
        [&keys::prefix(self.space, self.area)[..], &block.to_be_bytes(), id.as_bytes()].concat()
    }
}
