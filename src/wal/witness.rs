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
        (bytes.chunks(SLOT_SPACING).take(2))
            .filter_map(|slot| Self::decode(slot.get(..SLOT_BYTES)?, home.store))
            .max_by_key(|testimony| testimony.turn)
            .ok_or_else(|| Error::damaged(&home.witness, "neither slot has a right checksum"))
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
        let mut bytes =
            Testimony { turn: 0, reached: start, floor: start.position }.encode(home.store);
        bytes.resize(2 * SLOT_SPACING, 0);
        let file = home.disk.create(&home.witness);
        file.and_then(|file| file.write_at(0, &bytes).and_then(|()| file.sync()))
            .map_err(Error::io(&home.witness))
    }

    pub(super) fn open(home: &Home, said: Testimony) -> Result<Self> {
        let file = home.disk.open(&home.witness).map_err(Error::io(&home.witness))?;
        Ok(Self { home: home.clone(), file, said })
    }

    pub(super) fn said(&self) -> Testimony {
        self.said
    }

    pub(super) fn testify(&mut self, reached: Link, floor: Position) -> Result<()> {
        let next = Testimony { turn: self.said.turn.saturating_add(1), reached, floor };
        let offset = next.turn % 2 * SLOT_SPACING as u64;
        (self.file.write_at(offset, &next.encode(self.home.store)))
            .and_then(|()| self.file.sync())
            .map_err(Error::io(&self.home.witness))?;
        self.said = next;
        Ok(())
    }
}
