//! The few things that the store asks of a file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Holds a directory until it is dropped.
pub(crate) type DirLock = Box<dyn Send + Sync>;

/// Nothing is durable until it is synced: bytes by [`DiskFile::sync`], names by [`Disk::sync_dir`].
pub(crate) trait Disk: Send + Sync {
    /// `None` if someone else holds it.
    fn lock(&self, dir: &Path) -> io::Result<Option<DirLock>>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Makes an empty file, in place of any that is there.
    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn reader(&self, file: &Path) -> io::Result<Box<dyn Read>>;
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(file)?.read_to_end(&mut bytes).map(|_| bytes)
    }
    fn size(&self, file: &Path) -> io::Result<u64>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
}

pub(crate) trait DiskFile: Send {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub(crate) struct OsDisk;

impl Disk for OsDisk {
    fn lock(&self, dir: &Path) -> io::Result<Option<DirLock>> {
        let dir = File::open(dir)?;
        match dir.try_lock() {
            Ok(()) => Ok(Some(Box::new(Flock(dir)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create(file)?))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().write(true).open(file)?))
    }

    fn reader(&self, file: &Path) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(file)?))
    }

    fn size(&self, file: &Path) -> io::Result<u64> {
        Ok(fs::metadata(file)?.len())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }
}

impl DiskFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

struct Flock(File);

impl Drop for Flock {
    /// Closing alone is not enough: a child that another thread has just forked shares the lock
    /// until it execs.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
