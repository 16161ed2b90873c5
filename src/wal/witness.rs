//! The witness: a second file that says how far the WAL must reach.
//!
//! A WAL that was cut at a frame's end, or replaced by an older copy, looks whole. The witness is
//! what gives it away.

use super::{DiskFile, Home, Link};
use crate::{Error, Position, Result, StoreId};

/// The slots are written in turn, a page apart, so one is always whole.
const SLOT_SPACING: usize = 4096;
const SLOT_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Testimony {
    /// Counts the writes. The slot with the higher one is current.
    turn: u64,
    /// The WAL was synced up to here.
    pub(super) reached: Link,
    /// The tables were flushed up to here, and the WAL up to here may be gone.
    pub(super) floor: Position,
}

impl Testimony {
    pub(super) fn read(home: &Home) -> Result<Self> {
        let bytes = home.disk.read(&home.witness).map_err(Error::needed(&home.witness))?;
        Self::slots(&bytes, home.store)
            .max_by_key(|testimony| testimony.turn)
            .ok_or_else(|| Error::damaged(&home.witness, "neither slot has a right checksum"))
    }

    /// One slot is enough to open, and opening mends the other. Until then there is no spare.
    pub(super) fn verify_both_slots(home: &Home) -> Result<()> {
        let bytes = home.disk.read(&home.witness).map_err(Error::needed(&home.witness))?;
        let sound = Self::slots(&bytes, home.store).count() == 2;
        let cause = "one of its two slots has a wrong checksum; opening the store mends that";
        if sound { Ok(()) } else { Err(Error::damaged(&home.witness, cause)) }
    }

    fn slots(bytes: &[u8], store: StoreId) -> impl Iterator<Item = Self> {
        let slots = bytes.chunks(SLOT_SPACING).take(2);
        slots.filter_map(move |slot| Self::decode(slot.get(..SLOT_BYTES)?, store))
    }

    fn encode(self, store: StoreId) -> Vec<u8> {
        let mut slot = [self.turn, self.floor.get()].map(u64::to_le_bytes).concat();
        slot.extend(self.reached.to_bytes());
        slot.extend(crc32fast::hash(&[&store.0[..], &slot].concat()).to_le_bytes());
        slot
    }

    fn decode(slot: &[u8], store: StoreId) -> Option<Self> {
        let (turn, rest) = slot.split_first_chunk()?;
        let (floor, rest) = rest.split_first_chunk()?;
        let testimony = Self {
            turn: u64::from_le_bytes(*turn),
            floor: Position::new(u64::from_le_bytes(*floor)),
            reached: Link::from_bytes(rest.get(..Link::BYTES)?)?,
        };
        (testimony.encode(store) == slot).then_some(testimony)
    }
}

pub(super) struct Witness {
    home: Home,
    file: Box<dyn DiskFile>,
    said: Testimony,
}

impl Witness {
    pub(super) fn create(home: &Home, start: Link) -> Result<()> {
        let mut bytes = Vec::new();
        for turn in 0..2 {
            let testimony = Testimony { turn, reached: start, floor: start.position };
            bytes.extend(testimony.encode(home.store));
            bytes.resize(bytes.len().next_multiple_of(SLOT_SPACING), 0);
        }
        let file = home.disk.create(&home.witness);
        file.and_then(|file| file.write_at(0, &bytes).and_then(|()| file.sync()))
            .map_err(Error::io(&home.witness))
    }

    /// After a failed sync, `said` may be in the page cache alone. So it is written again before
    /// the other slot, which may be the only whole one on the device, is put at risk.
    pub(super) fn open(home: &Home, said: Testimony) -> Result<Self> {
        let file = home.disk.open(&home.witness).map_err(Error::io(&home.witness))?;
        let witness = Self { home: home.clone(), file, said };
        witness.write(said).map(|()| witness)
    }

    pub(super) fn said(&self) -> Testimony {
        self.said
    }

    pub(super) fn testify(&mut self, reached: Link, floor: Position) -> Result<()> {
        let next = Testimony { turn: self.said.turn.saturating_add(1), reached, floor };
        self.write(next).map(|()| self.said = next)
    }

    fn write(&self, testimony: Testimony) -> Result<()> {
        let offset = testimony.turn % 2 * SLOT_SPACING as u64;
        (self.file.write_at(offset, &testimony.encode(self.home.store)))
            .and_then(|()| self.file.sync())
            .map_err(Error::io(&self.home.witness))
    }
}
