//! A backup: one file of every row at one position, in checksummed chunks.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::directory::{BACKUP, Directory, Labour};
use super::identity::Identity;
use crate::commit::applied_link;
use crate::fence::{Mutations, keys, limits};
use crate::tables::Direction;
use crate::wal::Link;
use crate::words::Mutation;
use crate::{Error, Options, Position, Result, Store, StoreId};

/// A chunk is written once it has this many bytes, so it has at most one row more.
const CHUNK_BYTES: usize = 1 << 20;
const LARGEST_CHUNK: usize = CHUNK_BYTES + 2 * limits::VALUE_BYTES;

/// What a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backup {
    /// The store that it was taken from.
    pub store: StoreId,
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
        let applied = applied_link(snapshot.get(&keys::applied())?)?;
        let directory = Directory::make(&self.0.options.parts.disk, to.as_ref())?;
        let path = directory.begin(Labour::Backup)?;

        let file = File::create(&path).map_err(Error::io(&path))?;
        let mut out = Chunks { file, path, checksum: 0, bytes: 0 };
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
        out.write(b"")?;

        out.file.sync_all().map_err(Error::io(&out.path))?;
        directory.finish(&out.path, BACKUP)?;
        Ok(Backup { store: self.id(), position: applied.position, bytes: out.bytes })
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
        let path = from.as_ref().join(BACKUP);
        let file = File::open(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                let cause = "it is not the directory of a finished backup".into();
                Error::NoSuchStore { path: from.as_ref().into(), cause }
            }
            _ => Error::io(&path)(error),
        })?;
        let mut chunks = Chunks { file: BufReader::new(file), path, checksum: 0, bytes: 0 };
        let identity = Identity::decode(&chunks.read()?, &chunks.path)?;
        let last =
            Link::from_bytes(&chunks.read()?).ok_or_else(|| chunks.damaged("has no position"))?;

        self.reborn(to.as_ref(), identity.scheme, last.position, |heir| {
            loop {
                let chunk = chunks.read()?;
                if chunk.is_empty() {
                    return Ok(());
                }
                for row in Mutations::decode(&chunk) {
                    let Ok(Mutation::Put { key, value }) = row else {
                        return Err(chunks.damaged("holds something other than rows"));
                    };
                    heir.inherit(key, value)?;
                }
            }
        })
    }
}

/// Each chunk is its length, its bytes, and a checksum of the whole file so far. The last is empty.
struct Chunks<F> {
    file: F,
    path: PathBuf,
    checksum: u32,
    bytes: u64,
}

impl<F> Chunks<F> {
    fn account_for(&mut self, length: [u8; 4], chunk: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(&length);
        hasher.update(chunk);
        self.checksum = hasher.finalize();
        self.bytes += chunk.len() as u64 + 8;
        self.checksum.to_le_bytes()
    }

    fn damaged(&self, cause: &str) -> Error {
        Error::damaged(&self.path, format_args!("near byte {} it {cause}", self.bytes))
    }
}

impl Chunks<File> {
    fn write(&mut self, chunk: &[u8]) -> Result<()> {
        let length = (chunk.len() as u32).to_le_bytes();
        let checksum = self.account_for(length, chunk);
        self.file.write_all(&[&length, chunk, &checksum].concat()).map_err(Error::io(&self.path))
    }
}

impl Chunks<BufReader<File>> {
    fn read(&mut self) -> Result<Vec<u8>> {
        let (mut length, mut checksum) = ([0; 4], [0; 4]);
        self.fill(&mut length)?;
        let size = u32::from_le_bytes(length) as usize;
        if size > LARGEST_CHUNK {
            return Err(self.damaged("has an impossible length"));
        }
        let mut chunk = vec![0; size];
        self.fill(&mut chunk)?;
        self.fill(&mut checksum)?;
        if checksum != self.account_for(length, &chunk) {
            return Err(self.damaged("has a wrong checksum"));
        }
        Ok(chunk)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("is cut short"),
            _ => Error::io(&self.path)(error),
        })
    }
}
