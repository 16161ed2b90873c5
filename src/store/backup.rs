//! A backup: one file of every row at one position, in checksummed chunks.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chunks::{Appender, CHUNK_BYTES, Chunks};
use super::directory::{BACKUP, Directory, Labour};
use super::identity::Identity;
use crate::commit::applied_link;
use crate::fence::{Mutations, keys};
use crate::tables::{Direction, Snapshot};
use crate::wal::{Disk, Link};
use crate::words::Mutation;
use crate::{Error, Options, Position, Result, Store, StoreId};

/// What a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backup {
    /// The id of the store that it was taken from.
    pub id: StoreId,
    /// It holds every commit up to this one, and no later one.
    pub position: Position,
    /// Its size.
    pub bytes: u64,
}

impl Store {
    /// Copies the store, as it is at one position, into a directory that is empty or does not
    /// exist. Writes go on meanwhile. The copy is not a store until it is
    /// [restored](Options::restore).
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let [data, backup, restored] = ["data", "backup", "restored"].map(|it| dir.path().join(it));
    /// let store = fencekv::Store::create(data)?;
    /// let owner = store.take_over("billing", "worker-a")?;
    /// owner.put("invoice/7", "sent")?;
    /// store.backup(&backup)?;
    ///
    /// let restored = fencekv::Store::restore(&backup, restored)?;
    /// assert!(restored.view("billing")?.get("invoice/7")?.is_some());
    /// assert!(restored.resume(owner.token()).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<Backup> {
        let snapshot = self.0.tables.snapshot()?;
        into_directory(&self.0.options.parts.disk, to.as_ref(), |out| self.copy(&*snapshot, out))
    }

    /// Writes what a backup's one file holds.
    #[cfg(feature = "server")]
    pub(crate) fn stream_backup(&self, to: impl Write) -> Result<Backup> {
        self.copy(&*self.0.tables.snapshot()?, Chunks::new(to, BACKUP.as_ref()))
    }

    fn copy(&self, snapshot: &dyn Snapshot, mut out: Chunks<impl Write>) -> Result<Backup> {
        let applied = applied_link(snapshot.get(&keys::applied())?)?;
        out.write(&self.0.identity.encode())?;
        out.write(&applied.to_bytes())?;
        let mut rows = Mutations::default();
        for row in snapshot.scan(keys::contents(), Direction::Forward)? {
            if rows.as_bytes().len() >= CHUNK_BYTES {
                out.write(std::mem::take(&mut rows).as_bytes())?;
            }
            let row = row?;
            rows.push(Mutation::Put { key: row.key(), value: row.value() });
        }
        out.write(rows.as_bytes())?;
        Ok(Backup { id: self.id(), position: applied.position, bytes: out.finish()? })
    }

    /// [`Options::restore`] with the defaults.
    pub fn restore(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Self> {
        Options::new().restore(from, to)
    }
}

impl Options {
    /// Makes a new store from a backup, in a directory that is empty or does not exist.
    ///
    /// The store has a new id, so every scope is in a new incarnation, has no owner, and refuses
    /// all earlier tokens and grants. Positions, and marks under the local authority,
    /// [jump](Options::jump) ahead.
    pub fn restore(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Store> {
        let backup = BackupFile::open(&*self.parts.disk, from.as_ref())?;
        let (scheme, last) = (backup.identity.scheme.clone(), backup.last.position);
        self.check_scheme(&scheme)?;
        self.check_origin(backup.identity.id)?;
        let start = self.start_after(last)?;
        self.cradle(to.as_ref())?
            .rear(scheme, start, |heir| backup.each_row(|key, value| heir.inherit(key, value)))
    }
}

#[cfg(feature = "client")]
impl Backup {
    /// Saves what [`Store::stream_backup`] wrote, and checks it on the way.
    pub(crate) fn receive(stream: Box<dyn Read>, source: &Path, to: &Path) -> Result<Self> {
        into_directory(&Options::new().parts.disk, to, |mut out| {
            let BackupFile { identity, last, mut chunks } = BackupFile::read(stream, source)?;
            out.write(&identity.encode())?;
            out.write(&last.to_bytes())?;
            while let Some(rows) = Some(chunks.read()?).filter(|rows| !rows.is_empty()) {
                out.write(&rows)?;
            }
            Ok(Self { id: identity.id, position: last.position, bytes: out.finish()? })
        })
    }
}

/// The directory counts as a backup only once `fill` has succeeded.
fn into_directory(
    disk: &Arc<dyn Disk>,
    to: &Path,
    fill: impl FnOnce(Chunks<Appender>) -> Result<Backup>,
) -> Result<Backup> {
    let directory = Directory::make(disk, to)?;
    let path = directory.begin(Labour::Backup)?;
    let file = disk.open(&path).map_err(Error::io(&path))?;
    let backup = fill(Chunks::new(Appender(file, 0), &path))?;
    directory.finish(&path, BACKUP).map(|()| backup)
}

/// A backup that is being read.
pub(super) struct BackupFile {
    pub(super) identity: Identity,
    pub(super) last: Link,
    chunks: Chunks<Box<dyn Read>>,
}

impl BackupFile {
    pub(super) fn open(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let path = std::path::absolute(dir).map_err(Error::io(dir))?.join(BACKUP);
        let file = disk.reader(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                let cause = "it is not the directory of a finished backup".into();
                Error::NoSuchStore { path: dir.into(), cause }
            }
            _ => Error::io(&path)(error),
        })?;
        Self::read(file, &path)
    }

    fn read(file: Box<dyn Read>, path: &Path) -> Result<Self> {
        let mut chunks = Chunks::new(file, path);
        let identity = Identity::decode(&chunks.read()?, path)?;
        let last =
            Link::from_bytes(&chunks.read()?).ok_or_else(|| chunks.damaged("has no position"))?;
        Ok(Self { identity, last, chunks })
    }

    pub(super) fn each_row(
        mut self,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        loop {
            let chunk = self.chunks.read()?;
            if chunk.is_empty() {
                return Ok(());
            }
            for row in Mutations::decode(&chunk) {
                let Ok(Mutation::Put { key, value }) = row else {
                    return Err(self.chunks.damaged("holds something other than rows"));
                };
                take(key, value)?;
            }
        }
    }
}
