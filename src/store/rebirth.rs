//! Makes a new store from the rows of an old one, as a restore and a salvage both do.

use std::path::{Path, PathBuf};

use super::directory::{Directory, Labour};
use crate::commit::{apply_frame, unix_ms};
use crate::fence::{Draft, Fence, Lookup, Settings, decode_record, keys};
use crate::tables::{Direction, Tables};
use crate::wal::Link;
use crate::{Error, Generation, Options, Position, Result, Scheme, Store};

/// The new store's directory, marked as half restored.
pub(super) struct Cradle<'a> {
    options: &'a Options,
    pub(super) directory: Directory,
    marker: PathBuf,
}

/// Takes the old store's rows.
pub(super) struct Heir<'a> {
    tables: &'a dyn Tables,
    start: Link,
    draft: Draft,
    unflushed: usize,
}

impl Options {
    /// A jump past the old store's last known position, so that nothing the world saw comes again.
    pub(super) fn start_after(&self, last: Position) -> Result<Position> {
        (last.checked_add(self.jump).filter(|start| *start <= Position::LATEST_START))
            .ok_or_else(|| Error::invalid("the jump takes positions past 2^63"))
    }

    pub(super) fn cradle(&self, path: &Path) -> Result<Cradle<'_>> {
        self.check()?;
        let directory = Directory::make(&self.parts.disk, path)?;
        Ok(Cradle { options: self, marker: directory.begin(Labour::Restore)?, directory })
    }
}

impl Cradle<'_> {
    /// The new store has a new id, so no old token works in it.
    pub(super) fn rear(
        self,
        scheme: Scheme,
        start: Position,
        copy: impl FnOnce(&mut Heir) -> Result<()>,
    ) -> Result<Store> {
        let Self { options, directory, marker } = self;
        // An outside authority's numbers are not ours to move.
        let mark_jump = if scheme == Scheme::Local { options.jump } else { 0 };
        options.build(&directory, &marker, scheme, start, |tables, start| {
            let mut heir = Heir { tables, start, draft: Draft::default(), unflushed: 0 };
            copy(&mut heir)?;
            heir.begin_new_lives(mark_jump, unix_ms(&*options.parts.clock))
        })?;
        Options { remembered: None, ..options.clone() }.open_in(directory)
    }
}

impl<'a> Heir<'a> {
    pub(super) fn inherit(&mut self, key: &[u8], stored: &[u8]) -> Result<()> {
        self.draft.put_stored(key, stored);
        self.apply_if_full()
    }

    pub(super) fn inherit_record(&mut self, key: &[u8], record: &impl serde::Serialize) {
        self.draft.put_record(key, record);
    }

    /// Applies a frame of the old store's WAL.
    pub(super) fn replay(&mut self, body: &[u8]) -> Result<()> {
        apply_frame(self.tables()?, body, self.start)
    }

    /// The tables, with all that was inherited so far.
    pub(super) fn tables(&mut self) -> Result<&'a dyn Tables> {
        apply_frame(self.tables, self.draft.mutations().as_bytes(), self.start)?;
        // No WAL's limit makes the tables flush here, and large values would pile up in memory.
        self.unflushed += self.draft.mutations().as_bytes().len();
        if self.unflushed >= 64 << 20 {
            self.tables.flush()?;
            self.unflushed = 0;
        }
        self.draft.begin(self.start.position);
        Ok(self.tables)
    }

    fn begin_new_lives(&mut self, mark_jump: u64, unix_ms: u64) -> Result<()> {
        let inherited = self.tables()?.snapshot()?;
        for row in inherited.scan(keys::fences(), Direction::Forward)? {
            let row = row?;
            let (fence, _) = decode_record::<Fence>(row.value())?;
            fence.restore(row.key(), mark_jump, unix_ms, &mut self.draft);
            self.apply_if_full()?;
        }
        let old = (&*inherited).settings()?;
        let first_mark = Generation::new(old.first_mark.get().saturating_add(mark_jump));
        let new = Settings { first_mark, horizon: self.start.position, ..old };
        self.inherit_record(&keys::settings(), &new);
        self.tables().map(drop)
    }

    fn apply_if_full(&mut self) -> Result<()> {
        let full = self.draft.mutations().as_bytes().len() >= 512 << 10;
        if full { self.tables().map(drop) } else { Ok(()) }
    }
}
