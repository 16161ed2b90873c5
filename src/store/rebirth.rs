//! Makes a new store from the rows of an old one, as a restore and a salvage both do.

use std::path::Path;

use super::directory::{Directory, Labour};
use crate::commit::{apply_frame, unix_millis};
use crate::fence::{Draft, Fence, Settings, decode_record, keys};
use crate::tables::Tables;
use crate::wal::Link;
use crate::{Error, Generation, Options, Position, Result, Scheme, Store};

/// Takes the old store's rows.
pub(super) struct Heir<'a> {
    tables: &'a dyn Tables,
    start: Link,
    /// How far marks move. An outside authority's numbers are not ours to move.
    mark_jump: u64,
    unix_millis: u64,
    draft: Draft,
}

impl Options {
    /// The new store has a new id, so no old token works in it. It starts a jump after `last`, the
    /// old one's last known position, so that nothing the world saw comes again.
    pub(super) fn reborn(
        &self,
        path: &Path,
        scheme: Scheme,
        last: Position,
        copy: impl FnOnce(&mut Heir) -> Result<()>,
    ) -> Result<Store> {
        self.check()?;
        self.check_scheme(&scheme)?;
        let start = (last.checked_add(self.jump).filter(|start| *start <= Position::LATEST_START))
            .ok_or_else(|| Error::invalid("the jump takes positions past 2^63"))?;
        let mark_jump = if scheme == Scheme::Local { self.jump } else { 0 };
        let unix_millis = unix_millis(&*self.parts.clock);

        let directory = Directory::make(&self.parts.disk, path)?;
        self.build(&directory, Labour::Restore, scheme, start, |tables, start| {
            let mut heir = Heir { tables, start, mark_jump, unix_millis, draft: Draft::default() };
            heir.draft.begin(start.position);
            copy(&mut heir)?;
            heir.apply()
        })?;
        Self { remembered: None, ..self.clone() }.open_in(directory)
    }
}

impl Heir<'_> {
    /// Rows come in key order, so a scope's history is in before its fence adds to it.
    pub(super) fn inherit(&mut self, key: &[u8], stored: &[u8]) -> Result<()> {
        if key.starts_with(&keys::fences().start) {
            let (fence, _) = decode_record::<Fence>(stored)?;
            fence.restore(key, self.mark_jump, self.unix_millis, &mut self.draft);
        } else if key == keys::settings() {
            self.inherit_settings(decode_record(stored)?.0);
        } else {
            self.draft.put_stored(key, stored);
        }
        if self.draft.mutations().as_bytes().len() >= 512 << 10 { self.apply() } else { Ok(()) }
    }

    pub(super) fn inherit_settings(&mut self, old: Settings) {
        let first_mark = Generation::new(old.first_mark.get().saturating_add(self.mark_jump));
        let new = Settings { first_mark, horizon: self.start.position, ..old };
        self.draft.put_record(&keys::settings(), &new);
    }

    fn apply(&mut self) -> Result<()> {
        apply_frame(self.tables, self.draft.mutations().as_bytes(), self.start)?;
        self.draft.begin(self.start.position);
        Ok(())
    }
}
