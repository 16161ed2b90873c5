//! A [`Buffer`]'s keys in order. Scans bring it up to date, so writes that nobody scans never search it.
//!
//! A skip list misses the CPU cache at nearly every step. This index is two levels of arrays that
//! hold the start of each key, so a search seldom has to look at the keys themselves.

use std::cmp::Ordering;
use std::ops::Range;

use super::Direction;
use super::buffer::{Buffer, KeyId, Offset};

const LEAF_SLOTS: usize = 64;

/// The first 24 bytes of a key, padded with zeros. Keys whose heads differ compare as their heads do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head(u64, u64, u64);

impl Head {
    fn of(key: &[u8]) -> Self {
        let mut words = [[0; 8]; 3];
        let length = key.len().min(24);
        words.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
        let [first, second, third] = words.map(u64::from_be_bytes);
        Self(first, second, third)
    }
}

#[derive(Clone, Copy)]
struct Slot {
    head: Head,
    id: KeyId,
}

impl Slot {
    fn of(id: KeyId, buffer: &Buffer) -> Self {
        Self { head: Head::of(buffer.key(id)), id }
    }

    fn compare(&self, head: Head, key: &[u8], buffer: &Buffer) -> Ordering {
        self.head.cmp(&head).then_with(|| buffer.key(self.id).cmp(key))
    }
}

/// The place in a leaf just before the slot with this index.
#[derive(Clone, Copy)]
struct Place {
    leaf: usize,
    index: usize,
}

pub(super) struct Order {
    /// Only the first leaf can be empty.
    leaves: Vec<Vec<Slot>>,
    /// The first slot of each leaf but the first.
    separators: Vec<Slot>,
    /// It has so many of the buffer's keys, those that arrived first.
    keys: usize,
}

impl Default for Order {
    fn default() -> Self {
        Self { leaves: vec![Vec::new()], separators: Vec::new(), keys: 0 }
    }
}

impl Order {
    pub(super) fn has_every_key_before(&self, end: Offset, buffer: &Buffer) -> bool {
        self.keys >= buffer.keys_before(end).len()
    }

    /// Adds the keys that the buffer has gained.
    pub(super) fn catch_up(&mut self, buffer: &Buffer) {
        let keys = buffer.keys_before(Offset::MAX);
        let added = &keys[self.keys..];
        // Sorting a key takes about a quarter of the time that inserting it does.
        if added.len() > LEAF_SLOTS.max(keys.len() / 4) {
            self.leaves = sorted(buffer).chunks(LEAF_SLOTS * 3 / 4).map(leaf_of).collect();
            self.separators = self.leaves[1..].iter().map(|leaf| leaf[0]).collect();
        } else {
            for id in added {
                self.insert(*id, buffer);
            }
        }
        self.keys = keys.len();
    }

    /// The keys of `range`, from the end at which a scan in that direction begins.
    pub(super) fn within<'a>(
        &'a self,
        range: &'a Range<Vec<u8>>,
        direction: Direction,
        buffer: &'a Buffer,
    ) -> impl Iterator<Item = KeyId> {
        let is_forward = direction == Direction::Forward;
        let (from, to) =
            if is_forward { (&range.start, &range.end) } else { (&range.end, &range.start) };
        let mut place = self.seek(Head::of(from), from, buffer);
        let head = Head::of(to);
        std::iter::from_fn(move || self.step(&mut place, direction))
            .take_while(move |slot| slot.compare(head, to, buffer).is_lt() == is_forward)
            .map(|slot| slot.id)
    }

    fn insert(&mut self, id: KeyId, buffer: &Buffer) {
        let slot = Slot::of(id, buffer);
        let Place { leaf, index } = self.seek(slot.head, buffer.key(id), buffer);
        let slots = &mut self.leaves[leaf];
        slots.insert(index, slot);
        if slots.len() == LEAF_SLOTS {
            let upper = leaf_of(&slots[LEAF_SLOTS / 2..]);
            slots.truncate(LEAF_SLOTS / 2);
            self.separators.insert(leaf, upper[0]);
            self.leaves.insert(leaf + 1, upper);
        }
    }

    /// The place after every slot that sorts before this key. The last of those slots is in the same
    /// leaf.
    fn seek(&self, head: Head, key: &[u8], buffer: &Buffer) -> Place {
        let is_before = |slot: &Slot| slot.compare(head, key, buffer).is_lt();
        let leaf = self.separators.partition_point(is_before);
        Place { leaf, index: self.leaves[leaf].partition_point(is_before) }
    }

    /// Moves `place` over one slot, and returns that slot.
    fn step(&self, place: &mut Place, direction: Direction) -> Option<&Slot> {
        if direction == Direction::Forward {
            if place.index == self.leaves[place.leaf].len() && place.leaf < self.separators.len() {
                *place = Place { leaf: place.leaf + 1, index: 0 };
            }
            let slot = self.leaves[place.leaf].get(place.index)?;
            place.index += 1;
            return Some(slot);
        }
        if place.index == 0 {
            let leaf = place.leaf.checked_sub(1)?;
            *place = Place { leaf, index: self.leaves[leaf].len() };
        }
        place.index -= 1;
        self.leaves[place.leaf].get(place.index)
    }
}

/// All of a buffer's keys, for a caller that needs them only once.
pub(super) fn keys_in_order(buffer: &Buffer) -> impl Iterator<Item = KeyId> {
    sorted(buffer).into_iter().map(|slot| slot.id)
}

fn sorted(buffer: &Buffer) -> Vec<Slot> {
    let keys = buffer.keys_before(Offset::MAX);
    let mut slots = Vec::from_iter(keys.iter().map(|id| Slot::of(*id, buffer)));
    slots.sort_unstable_by(|a, b| {
        a.head.cmp(&b.head).then_with(|| buffer.key(a.id).cmp(buffer.key(b.id)))
    });
    slots
}

fn leaf_of(slots: &[Slot]) -> Vec<Slot> {
    let mut leaf = Vec::with_capacity(LEAF_SLOTS);
    leaf.extend_from_slice(slots);
    leaf
}
