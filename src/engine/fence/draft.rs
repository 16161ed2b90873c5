//! The draft in which the rule writes the mutations of one commit.

use std::ops::Range;

use fencekv_core::codec;
use fencekv_core::internal::{Mutation, Mutations};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Ledger, Tag};
use crate::{Position, Result};

/// Buffers up to this size are kept and used again.
const ORDINARY_BYTES: usize = 1 << 20;

/// The mutations of the commit being decided. After a refusal it is thrown away.
#[derive(Default)]
pub(crate) struct Draft {
    position: Position,
    mutations: Mutations,
    /// The new state of each ledger that this commit changes, yet to be [stored](Ledger::store).
    /// `tags` identifies the added records.
    pub(crate) ledgers: Vec<Ledger>,
    pub(crate) tags: Vec<Tag>,
    /// Whether the commit has the operations of the request's batch.
    pub(crate) applies_the_batch: bool,
    /// Those operations, if the batch has additions, with a put in place of each.
    pub(crate) resolved: Mutations,
    value: Vec<u8>,
}

impl Draft {
    /// Clears the draft for the commit at `position`. Buffers of an ordinary size are reused.
    pub(crate) fn begin(&mut self, position: Position) {
        if self.value.capacity() > ORDINARY_BYTES {
            self.value = Vec::new();
        }
        self.position = position;
        self.mutations.clear();
        self.ledgers.clear();
        self.tags.clear();
        self.resolved.clear();
        self.applies_the_batch = false;
    }

    pub(crate) fn position(&self) -> Position {
        self.position
    }

    pub(crate) fn mutations(&self) -> &Mutations {
        &self.mutations
    }

    /// At most how many bytes the commit adds to its frame, once its ledgers are stored.
    pub(crate) fn size(&self) -> usize {
        self.mutations.as_bytes().len() + self.ledgers.len() * Ledger::MOST_ROW_BYTES
    }

    pub(crate) fn move_into(&mut self, body: &mut Mutations) {
        body.append(&mut self.mutations);
    }

    /// The key is in two parts, such as an area's prefix and the rest.
    pub(crate) fn put(&mut self, key: [&[u8]; 2], value: &[u8]) {
        self.mutations.push_put(key, [value, &stamp(self.position)]);
    }

    pub(crate) fn put_record(&mut self, key: &[u8], record: &impl Serialize) {
        self.put_record_at([key, &[]], record, self.position);
    }

    /// Writes a record about an earlier commit, stamped with that commit's position `at`.
    pub(crate) fn put_record_at(&mut self, key: [&[u8]; 2], record: &impl Serialize, at: Position) {
        self.value.clear();
        codec::append(&mut self.value, record);
        self.mutations.push_put(key, [&self.value, &stamp(at)]);
    }

    /// Copies a value that already carries its position.
    pub(crate) fn put_stored(&mut self, key: &[u8], stored: &[u8]) {
        self.mutations.push(Mutation::Put { key, value: stored });
    }

    pub(crate) fn delete(&mut self, key: &[u8]) {
        self.mutations.push(Mutation::Delete { key });
    }

    pub(crate) fn delete_range(&mut self, Range { start, end }: &Range<Vec<u8>>) {
        self.mutations.push(Mutation::DeleteRange { start, end });
    }
}

/// A commit's position follows each value, so that a reader can strip it without moving bytes.
fn stamp(position: Position) -> [u8; 8] {
    position.get().to_le_bytes()
}

/// Splits a stored value into what was put and the position of its commit.
#[inline]
pub(crate) fn unstamp(stored: &[u8]) -> Result<(&[u8], Position)> {
    let (value, position) =
        stored.split_last_chunk().ok_or_else(|| codec::undecodable("it has no position"))?;
    Ok((value, Position::new(u64::from_le_bytes(*position))))
}

/// Reads what [`Draft::put_record`] wrote.
pub(crate) fn decode_record<T: DeserializeOwned>(stored: &[u8]) -> Result<(T, Position)> {
    let (record, position) = unstamp(stored)?;
    Ok((codec::decode(record)?, position))
}
