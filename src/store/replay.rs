//! Inspects a store's files, and replays its log into its tables.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fencekv_core::internal::Identity;

use super::directory::Directory;
use crate::engine::commit::{AppliedTables, applied_in, applied_link, apply_frame, lineage_in};
use crate::engine::fence::{Ages, ArchiveSetting, keys};
use crate::engine::log::wal::{Extent, Inspection, Wal};
use crate::engine::log::{LocalLog, Log, room_for_a_compaction};
use crate::engine::tables::{Access, Tables};
use crate::{Error, Options, Position, Result, Scheme, StoreId};

/// A store whose log has been replayed into its tables, but which does not take writes yet.
pub(crate) struct Replayed {
    pub(crate) identity: Identity,
    pub(crate) tables: Arc<dyn Tables>,
    pub(crate) log: Box<dyn Log>,
    /// It has the latest groups, which a crash may have kept from the archive.
    pub(crate) inspection: Inspection,
}

impl Options {
    /// Leaves every commit of a plain store durable in its tables.
    pub(crate) fn replay_and_flush(&self, directory: &Directory) -> Result<Arc<dyn Tables>> {
        let Replayed { tables, .. } = self.replay(directory)?;
        tables.flush().map(|()| tables)
    }

    pub(crate) fn replay(&self, directory: &Directory) -> Result<Replayed> {
        // Inspect read-only first: a writable open would delete the table files that a damaged
        // MANIFEST no longer lists.
        let (identity, inspected, inspection) = self.open_read_only(directory)?;
        // These are read after the replay. Damage there has to show now, while nothing is changed.
        let snapshot = inspected.snapshot()?;
        lineage_in(&*snapshot, identity.id)?;
        ArchiveSetting::read(&mut &*snapshot)?;
        Ages::read(&mut &*snapshot, None, Position::default(), Duration::ZERO)?;
        let table_bytes = inspected.size()?;
        drop((snapshot, inspected));

        let (tables, log) = self.recover(directory, &inspection, table_bytes)?;
        for (body, end) in inspection.unapplied() {
            apply_frame(&*tables, body, end)?;
        }
        if applied_in(&*tables.snapshot()?)? != log.end() {
            let cause = "it changed while the store was opening";
            return Err(Error::damaged(directory.tables(), cause));
        }
        Ok(Replayed { identity, tables, log, inspection })
    }

    /// Erases a torn tail from the WAL, and opens the tables for writing.
    fn recover(
        &self,
        directory: &Directory,
        inspection: &Inspection,
        table_bytes: u64,
    ) -> Result<(Arc<dyn Tables>, Box<dyn Log>)> {
        directory.sync()?;
        let mut reserve = directory.reserve();
        let is_disk_full =
            reserve.capacity().is_some_and(|it| it.free < reserve.size().max(1 << 20));
        if is_disk_full {
            reserve.resize(0);
        }
        let wal = Wal::recover(inspection, self.wal_limit, is_disk_full)?;
        let can_compact =
            reserve.capacity().is_none_or(|it| it.free >= room_for_a_compaction(table_bytes));
        let access = if can_compact { Access::Write } else { Access::WriteOnAFullDisk };
        let tables = self.open_tables(&directory.tables(), access)?;
        let checkpoints = Box::new(AppliedTables(tables.clone()));
        let log = LocalLog::new(wal, reserve, checkpoints, self.wal_limit, self.has_threads());
        Ok((tables, Box::new(log)))
    }

    /// Checks that a store's tables and its WAL agree, and changes neither.
    pub(crate) fn open_read_only(
        &self,
        directory: &Directory,
    ) -> Result<(Identity, Arc<dyn Tables>, Inspection)> {
        let identity = directory.identity()?;
        self.check_scheme(&identity.scheme)?;
        let tables = self.open_tables(&directory.tables(), Access::Inspect)?;
        let inspection = inspect(directory, identity.id, &*tables, Extent::Needed)?;
        inspection.verdict(&directory.tables())?;
        self.check_remembered(identity.id, inspection.end().position)?;
        Ok((identity, tables, inspection))
    }

    pub(crate) fn open_tables(&self, dir: &Path, access: Access) -> Result<Arc<dyn Tables>> {
        self.components.backend.open(dir, access, self.cache_bytes)
    }

    pub(crate) fn check_scheme(&self, recorded: &Scheme) -> Result<()> {
        self.policy.scheme().map_or(Ok(()), |requested| recorded.require(&requested))
    }

    /// Checks that a backup or a damaged store has the remembered id. The position is not checked,
    /// since such a copy may end before the remembered position.
    pub(crate) fn check_origin(&self, id: StoreId) -> Result<()> {
        self.check_remembered(id, Position::new(u64::MAX))
    }

    pub(crate) fn check_remembered(&self, id: StoreId, end: Position) -> Result<()> {
        let cause = match self.remembered {
            Some((wanted, _)) if wanted != id => format!("its id is {id}, not {wanted}"),
            Some((_, seen)) if seen > end => format!("it ends at position {end}, before {seen}"),
            _ => return Ok(()),
        };
        Err(Error::rolled_back(cause))
    }
}

/// Inspects the WAL, given the tables' applied position, and changes neither.
pub(crate) fn inspect(
    directory: &Directory,
    id: StoreId,
    tables: &dyn Tables,
    extent: Extent,
) -> Result<Inspection> {
    let Some(applied) = tables.get(&keys::applied())? else {
        let cause = "it has no applied position: its MANIFEST is cut short or an older copy";
        return Err(Error::damaged(directory.tables(), cause));
    };
    Ok(Inspection::of(directory.wal(id), applied_link(Some(applied))?, extent))
}
