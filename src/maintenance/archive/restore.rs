//! Restores a store as it was at a position or a time.

use std::path::Path;
use std::time::SystemTime;

use fencekv_core::internal::Identity;
use futures_lite::future::block_on;

use super::source::{End, Source, point_after, point_of, url_of};
use crate::clock::{micros_since_1970, unix_micros};
use crate::maintenance::restore::RowImporter;
use crate::replication::chunked;
use crate::replication::protocol::{ListedSnapshot, SnapshotRecord};
use crate::{Error, Options, Position, RestorePoint, Result, Store};

/// Where [`Options::restore_until`] stops: at the last whole group of commits at or before this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// The last commit that there is.
    End,
    /// A commit's position.
    Position(Position),
    /// A time by the clock of the machine that made the commits.
    Time(SystemTime),
}

impl Options {
    /// Like [`restore`](Options::restore), from an [archive](Options::archive) or a replicated store's
    /// [log](Options::log), which `from` names by its URL or directory. It says where it stopped.
    ///
    /// It refuses a moment that the source does not reach, and a time that the store's clock passed
    /// more than once. A piece that is needed and is missing or damaged is an error too.
    ///
    /// ```
    /// use fencekv::{Change, Options, Until};
    /// # let dir = tempfile::tempdir()?;
    /// # let [data, restored] = ["data", "restored"].map(|it| dir.path().join(it));
    /// # let archive = format!("{}/archive", dir.path().display());
    ///
    /// let store = Options::new().archive(&archive).create(data)?;
    /// let owner = store.take_over("billing", "worker-a")?;
    /// let sent = owner.put("invoice/7", "sent")?;
    /// store.change(Change::drop("billing", owner.incarnation(), owner.generation()))?;
    /// store.close()?;
    ///
    /// let (store, _) = Options::new().restore_until(&archive, restored, Until::Position(sent.position))?;
    /// assert!(store.view("billing")?.get("invoice/7")?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn restore_until(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        until: Until,
    ) -> Result<(Store, RestorePoint)> {
        self.replay_until(from.as_ref(), until, |root, furthest, copy| {
            self.restore_target(to.as_ref())?.build(root, self.jump_past(furthest)?, copy)
        })
    }

    /// [`Store::export`] from an archive or a log, which is replayed into tables in `scratch`.
    #[cfg(feature = "cli")]
    pub(crate) fn export_until(
        &self,
        from: &Path,
        scope: &str,
        until: Until,
        scratch: &Path,
        out: &mut dyn std::io::Write,
    ) -> Result<RestorePoint> {
        let replayed = self.replay_until(from, until, |root, _, copy| {
            let dir = tempfile::tempdir_in(scratch).map_err(Error::io(scratch))?;
            let tables = self
                .open_tables(&dir.path().join("tables"), crate::engine::tables::Access::Create)?;
            let mut importer = RowImporter::new(
                &*tables,
                fencekv_core::internal::Link::first(root.id, Position::new(0)),
            );
            copy(&mut importer)?;
            importer.tables()?;
            Ok((tables, root.id, dir))
        });
        let ((tables, id, _dir), reached) = replayed?;
        let export = crate::maintenance::transfer::Export::at(
            tables.snapshot()?,
            id,
            scope,
            reached.position,
        );
        let written = export.and_then(|export| export.write(out));
        tables.close();
        written.map(|()| reached)
    }

    /// Has `build` make something of the rows that there were at `until`. It is given the source's
    /// identity, its last position, and what copies the rows.
    fn replay_until<T>(
        &self,
        from: &Path,
        until: Until,
        build: impl Fn(&Identity, Position, CopyRows) -> Result<T>,
    ) -> Result<(T, RestorePoint)> {
        let cause =
            "it has no file `root`, so it is no archive or log; only those restore to a moment";
        let url = url_of(from)?.ok_or_else(|| Error::no_such_store(from, cause))?;
        let source = Source::open(self, &url)?;
        self.check_scheme(&source.root.scheme)?;
        let end = source.end()?;
        let until = source.last_position_of(until, &end, unix_micros(&*self.components.clock))?;

        // An earlier snapshot can stand in for one that is damaged.
        let mut first_damage = None;
        let is_usable = |listed: &&ListedSnapshot| until.is_none_or(|last| listed.position <= last);
        for listed in source.snapshots.iter().rev().filter(is_usable) {
            match source.build_through(listed, &end, until, &build) {
                Ok(Ok(restored)) => return Ok(restored),
                Ok(Err(damage)) => first_damage = first_damage.or(Some(damage)),
                Err(error) => return Err(first_damage.unwrap_or(error)),
            }
        }
        Err(first_damage.unwrap_or_else(|| source.out_of_reach(&end, A_NUMBER)))
    }
}

type CopyRows<'a> = &'a mut dyn FnMut(&mut RowImporter) -> Result<()>;

const A_NUMBER: &str = "; a number is a position, and a time is written as 2030-01-31T12:00:00Z";

impl Source {
    /// The inner error is damage to the snapshot itself.
    fn build_through<T>(
        &self,
        listed: &ListedSnapshot,
        end: &End,
        until: Option<Position>,
        build: &impl Fn(&Identity, Position, CopyRows) -> Result<T>,
    ) -> Result<Result<(T, RestorePoint)>> {
        let mut reached = None;
        let built = block_on(self.log.snapshot(listed)).and_then(|snapshot| {
            let furthest = block_on(self.log.last_position(snapshot.tail, end.number))?;
            build(&self.root, furthest, &mut |importer| {
                let row = |key: &[u8], stored: &[u8]| importer.import_row(key, stored);
                if !chunked::download(&self.log, self.root.id, &snapshot, row)? {
                    return Err(self.trimmed());
                }
                self.replay(&snapshot, end, until, importer, reached.insert(point_of(&snapshot)))
            })
        });
        match (built, reached) {
            (Ok(built), Some(reached)) => Ok(Ok((built, reached))),
            (Err(damage @ Error::Damaged { .. }), None) => Ok(Err(damage)),
            (built, _) => Err(built.err().unwrap_or_else(|| self.trimmed())),
        }
    }

    /// `None` for the end.
    fn last_position_of(&self, until: Until, end: &End, now: u64) -> Result<Option<Position>> {
        match until {
            Until::End => Ok(None),
            Until::Time(time) => self.position_at(micros_since_1970(time), end, now).map(Some),
            Until::Position(last) => {
                // Where the end is damaged, the replay says so.
                if end.proof.is_ok() && end.point.is_some_and(|end| end.position < last) {
                    return Err(self.out_of_reach(end, A_NUMBER));
                }
                Ok(Some(last))
            }
        }
    }

    /// Applies the groups after `snapshot`, up to `until` or else to the end.
    fn replay(
        &self,
        snapshot: &SnapshotRecord,
        end: &End,
        until: Option<Position>,
        importer: &mut RowImporter,
        reached: &mut RestorePoint,
    ) -> Result<()> {
        if until == Some(reached.position) {
            return Ok(());
        }
        let has_stopped = self.each_entry(snapshot.tail, end.number, |entry| {
            if self.follows_a_gap(entry) {
                return Err(self.gap(*reached, entry.tail.position));
            }
            for group in self.groups(entry)? {
                if until.is_some_and(|last| group.end.position > last) {
                    return Ok(false);
                } else if !group.body.is_empty() {
                    importer.replay(group.body)?;
                }
                if group.end.position > reached.position {
                    *reached = point_after(&group);
                }
            }
            Ok(until != Some(reached.position))
        })?;
        match &end.proof {
            Err(Error::Damaged { file, cause, .. }) if !has_stopped => Err(Error::damaged(
                file,
                format_args!("{cause}; restore until {}", reached.position),
            )),
            _ => Ok(()),
        }
    }
}
