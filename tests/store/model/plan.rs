//! An [`Edit`] with its numbers made concrete, from which both the store and the model work.

use fencekv::{Batch, Condition, Protection};

use super::state::Scope;
use super::step::{Edit, Journal, Operation, Require};

/// Few, so that steps collide; in order; and with the awkward neighbours of byte order.
pub const KEYS: [&[u8]; 8] = [b"", b"\0", b"a", b"a\0", b"ab", b"b", b"\xff", b"\xff\xff"];
pub const SCOPES: u8 = 3;
pub const OP_IDS: u8 = 12;
pub const STREAMS: u8 = 2;
pub const EFFECTS: u8 = 8;

pub fn key_index(key: u8) -> u8 {
    key % KEYS.len() as u8
}

pub fn key(key: u8) -> &'static [u8] {
    KEYS[usize::from(key_index(key))]
}

/// From empty to large enough that a small WAL rolls.
pub fn value(value: u8) -> Vec<u8> {
    vec![value; usize::from(value)]
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub op_id: Option<u8>,
    pub since: Option<u64>,
    pub contents: Contents,
}

/// What makes two batches the same batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub operations: Vec<Operation>,
    pub conditions: Vec<(u8, Condition)>,
    /// A stream, from, to.
    pub advance: Option<(u8, u64, u64)>,
    pub effect: Option<Journal>,
}

impl Plan {
    pub fn new(edit: &Edit, scope: &Scope, position: u64) -> Self {
        // An empty range does nothing, so whether it makes another batch is not promised.
        let operations = edit.operations.iter().filter_map(|&operation| match operation {
            Operation::Put(key, value) => Some(Operation::Put(key_index(key), value)),
            Operation::Delete(key) => Some(Operation::Delete(key_index(key))),
            Operation::DeleteRange(from, to) => {
                let (from, to) = (key_index(from), to.map(key_index));
                (to != Some(from)).then_some(Operation::DeleteRange(from, to))
            }
        });
        let conditions = edit.conditions.iter().map(|&(key, require)| {
            let key = key_index(key);
            let version = scope.data.get(&key).map_or(position, |&(_, version)| version);
            let condition = match require {
                Require::Absent => Condition::Absent,
                Require::Present => Condition::Present,
                Require::Value(wanted) => Condition::Value(value(wanted)),
                Require::Version { outdated } => {
                    Condition::Version(version.saturating_sub(outdated.into()).into())
                }
            };
            (key, condition)
        });
        let advance = edit.advance.map(|advance| {
            let stream = advance.stream % STREAMS;
            let from = scope.sequence(stream).saturating_sub(advance.behind.into());
            (stream, from, from + u64::from(advance.gap) + 1)
        });
        let effect = edit.effect.map(|journal| match journal {
            Journal::Begin(effect) => Journal::Begin(effect % EFFECTS),
            Journal::Resolve(effect) => Journal::Resolve(effect % EFFECTS),
        });
        let (operations, conditions) = (operations.collect(), conditions.collect());
        Self {
            op_id: edit.op_id.map(|id| id % OP_IDS),
            since: edit.op_id.and(edit.since).map(|ago| position.saturating_sub(ago.into())),
            contents: Contents { operations, conditions, advance, effect },
        }
    }

    pub fn has_reversed_range(&self) -> bool {
        let reversed = |it: &_| matches!(*it, Operation::DeleteRange(from, Some(to)) if from > to);
        self.contents.operations.iter().any(reversed)
    }

    pub fn batch(&self) -> Batch {
        let mut batch = Batch::new();
        for &operation in &self.contents.operations {
            match operation {
                Operation::Put(at, to) => batch.put(key(at), value(to)),
                Operation::Delete(at) => batch.delete(key(at)),
                Operation::DeleteRange(from, Some(to)) => batch.delete_range(key(from)..key(to)),
                Operation::DeleteRange(from, None) => batch.delete_range(key(from)..),
            };
        }
        for (at, condition) in &self.contents.conditions {
            batch.require(key(*at), condition.clone());
        }
        if let Some(id) = self.op_id {
            batch.op_id(id.to_string());
        }
        if let Some(since) = self.since {
            batch.since(since.into());
        }
        if let Some((stream, from, to)) = self.contents.advance {
            batch.advance(stream.to_string(), from, to);
        }
        if let Some(journal) = self.contents.effect {
            match journal {
                Journal::Begin(it) => batch.begin_effect(it.to_string(), Protection::Fenced, [it]),
                Journal::Resolve(it) => batch.resolve_effect(it.to_string(), [it]),
            };
        }
        batch
    }
}
