//! Recent puts and deletes, in memory, with the older versions that snapshots need.
//!
//! A hash table finds a key. Only a scan or a drain needs the keys [in order](super::order).

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use fencekv_core::internal::Mutation;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Where a record starts. Records are only appended, so a later one has a higher offset, and the
/// buffer's [`end`](Buffer::end) at some moment identifies its contents at that moment.
pub(super) type Offset = u32;

/// A key in the buffer, known by the offset of its first record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyId(Offset);

/// The numbers with which a record starts. Its key and its value follow them.
#[derive(Clone, Copy)]
enum Field {
    KeyBytes,
    /// `DELETED` for a delete.
    ValueBytes,
    /// In a key's first record, the offset of its latest.
    Latest,
}

const HEADER_BYTES: usize = 3 * size_of::<u32>();
const DELETED: u32 = u32::MAX;
/// About what the indexes take for a key, or for a version that is kept.
const INDEX_BYTES: usize = 38;

#[derive(Default)]
pub(super) struct Buffer {
    records: Vec<u8>,
    /// In order of arrival.
    keys: Vec<KeyId>,
    by_hash: HashTable<(ShortHash, KeyId)>,
    hasher: RandomState,
    /// The overwritten versions that a snapshot may see.
    kept: BTreeSet<(KeyId, Offset)>,
    deletes: usize,
}

/// It is stored so that the table can grow without reading the keys.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ShortHash(u32);

impl ShortHash {
    /// A table goes by the highest and the lowest bits.
    fn widened(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

impl Buffer {
    pub(super) fn end(&self) -> Offset {
        self.records.len() as Offset
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        self.records.len() + (self.keys.len() + self.kept.len()) * INDEX_BYTES
    }

    /// An empty buffer that keeps this one's allocations.
    pub(super) fn emptied(mut self) -> Self {
        self.records.clear();
        self.keys.clear();
        self.by_hash.clear();
        Self { kept: BTreeSet::new(), deletes: 0, ..self }
    }

    pub(super) fn deletes(&self) -> usize {
        self.deletes
    }

    /// Adds a put, or without a value a delete. The key's last version is kept if it is before
    /// `last_snapshot`, the end that the latest snapshot saw.
    pub(super) fn insert(&mut self, key: &[u8], value: Option<&[u8]>, last_snapshot: Offset) {
        let record = self.end();
        let hash = self.hash(key);
        if let Some(id) = self.find(hash, key) {
            let replaced = self.field(id.0, Field::Latest);
            if replaced < last_snapshot {
                self.kept.insert((id, replaced));
            }
            self.records[place(id.0, Field::Latest)].copy_from_slice(&record.to_le_bytes());
        } else {
            self.by_hash.insert_unique(hash.widened(), (hash, KeyId(record)), |it| it.0.widened());
            self.keys.push(KeyId(record));
        }
        let header = [key.len() as u32, value.map_or(DELETED, |it| it.len() as u32), record];
        self.records.extend_from_slice(header.map(u32::to_le_bytes).as_flattened());
        self.records.extend_from_slice(key);
        self.records.extend_from_slice(value.unwrap_or_default());
        self.deletes += usize::from(value.is_none());
    }

    /// The key's last version before `end`: `Some(None)` if that is a delete.
    pub(super) fn get(&self, key: &[u8], end: Offset) -> Option<Option<&[u8]>> {
        self.version(self.find(self.hash(key), key)?, end)
    }

    /// Like `get`, for a key that has been found.
    pub(super) fn version(&self, id: KeyId, end: Offset) -> Option<Option<&[u8]>> {
        self.record_before(id, end).map(|record| self.value(record))
    }

    pub(super) fn key(&self, id: KeyId) -> &[u8] {
        &self.records[id.0 as usize + HEADER_BYTES..][..self.field(id.0, Field::KeyBytes) as usize]
    }

    /// The keys that were written before `end`, in order of arrival.
    pub(super) fn keys_before(&self, end: Offset) -> &[KeyId] {
        match self.keys.last() {
            Some(last) if last.0 >= end => &self.keys[..self.keys.partition_point(|it| it.0 < end)],
            _ => &self.keys,
        }
    }

    /// The changes to `keys`, divided at the ascending offsets in `ends`. So there is one more part
    /// than there are ends. A part has only a key's last change, and keeps the order of `keys`.
    pub(super) fn split_at(
        &self,
        ends: &[Offset],
        keys: impl Iterator<Item = KeyId>,
    ) -> Vec<Vec<Mutation<'_>>> {
        let mut parts = vec![Vec::new(); ends.len() + 1];
        for id in keys {
            let key = self.key(id);
            let mut end = Offset::MAX;
            while let Some(record) = self.record_before(id, end) {
                let part = ends.partition_point(|end| *end <= record);
                parts[part].push(match self.value(record) {
                    Some(value) => Mutation::Put { key, value },
                    None => Mutation::Delete { key },
                });
                end = ends[..part].last().copied().unwrap_or(0);
            }
        }
        parts
    }

    fn record_before(&self, id: KeyId, end: Offset) -> Option<Offset> {
        let latest = self.field(id.0, Field::Latest);
        if latest < end {
            Some(latest)
        } else if id.0 < end {
            self.kept.range((id, 0)..(id, end)).next_back().map(|(_, record)| *record)
        } else {
            None
        }
    }

    fn hash(&self, key: &[u8]) -> ShortHash {
        ShortHash(self.hasher.hash_one(key) as u32)
    }

    fn find(&self, hash: ShortHash, key: &[u8]) -> Option<KeyId> {
        let found = self.by_hash.find(hash.widened(), |it| it.0 == hash && self.key(it.1) == key);
        found.map(|(_, id)| *id)
    }

    fn value(&self, record: Offset) -> Option<&[u8]> {
        let start = record as usize + HEADER_BYTES + self.field(record, Field::KeyBytes) as usize;
        let bytes = self.field(record, Field::ValueBytes);
        (bytes != DELETED).then(|| &self.records[start..][..bytes as usize])
    }

    fn field(&self, record: Offset, field: Field) -> u32 {
        let bytes = &self.records[place(record, field)];
        u32::from_le_bytes(std::array::from_fn(|index| bytes[index]))
    }
}

fn place(record: Offset, field: Field) -> std::ops::Range<usize> {
    let start = record as usize + field as usize * size_of::<u32>();
    start..start + size_of::<u32>()
}
