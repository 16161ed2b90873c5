//! [`Tables`] on RocksDB, with its own WAL off.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rocksdb::properties::{self, PropName};
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, ErrorKind, ReadOptions, ReadTier};
use rocksdb::{WriteBatch, WriteOptions};

use super::checksums::verify;
use super::errors::translate;
use super::handles::{Loans, RocksSnapshot, Slot};
use super::options::{LEVEL_0_STOP, options};
use super::{Access, Backend, Snapshot, Tables};
use crate::words::Mutation;
use crate::{Error, ErrorClass, Result};

pub(crate) struct Rocks;

impl Backend for Rocks {
    fn open(&self, dir: &Path, access: Access, cache_bytes: usize) -> Result<Arc<dyn Tables>> {
        if dir.to_str().is_none() {
            return Err(Error::invalid(format_args!("the path {dir:?} is not UTF-8")));
        }
        if access != Access::Create {
            // RocksDB would create the directory, even when told to create nothing.
            let current = dir.join("CURRENT");
            current.metadata().map_err(Error::needed(&current))?;
        }
        let db = options(cache_bytes).and_then(|mut options| {
            options.create_if_missing(access == Access::Create);
            match access {
                Access::Inspect => DB::open_for_read_only(&options, dir, false),
                Access::Create | Access::Write => DB::open(&options, dir),
            }
        });
        let db = Arc::new(db.map_err(|error| true_culprit(dir, translate(dir, &error)))?);

        let mut write = WriteOptions::default();
        write.disable_wal(true);
        write.set_no_slowdown(true);
        let read = ReadOptions::default();
        Ok(Arc::new(RocksTables { db: Slot::new(db), loans: Arc::default(), read, write }))
    }

    /// RocksDB's repair moves files about and changes none, so links serve as well as copies.
    fn rebuild(&self, dir: &Path, scratch: &Path) -> Result<()> {
        let options = options(1 << 20).map_err(|error| translate(dir, &error))?;
        self.open(scratch, Access::Create, 0)?.close();
        for entry in dir.read_dir().into_iter().flatten() {
            let name = entry.map_err(Error::io(dir))?.file_name();
            if name.as_encoded_bytes().ends_with(b".sst") {
                symlink(dir.join(&name), scratch.join(&name)).map_err(Error::io(scratch))?;
            }
        }
        DB::repair(&options, scratch).map_err(|error| translate(scratch, &error))
    }
}

/// RocksDB blames the MANIFEST for some damage to a table that the MANIFEST lists.
fn true_culprit(dir: &Path, blamed: Error) -> Error {
    let is_about_a_table = |error: &Error| matches!(error, Error::Damaged { file, .. } if file.extension().is_some_and(|it| it == "sst"));
    if blamed.class() != ErrorClass::Damaged || is_about_a_table(&blamed) {
        return blamed;
    }
    let lenient = options(1 << 20).and_then(|mut options| {
        options.set_paranoid_checks(false);
        DB::open_for_read_only(&options, dir, false)
    });
    lenient.ok().and_then(|db| verify(&db).err()).filter(is_about_a_table).unwrap_or(blamed)
}

struct RocksTables {
    db: Slot<Arc<DB>>,
    loans: Arc<Loans>,
    read: ReadOptions,
    write: WriteOptions,
}

impl RocksTables {
    fn call<T>(&self, call: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> Result<T> {
        self.db.with(|db| call(db).map_err(|error| translate(db.path(), &error)))
    }

    fn property(&self, name: &PropName) -> Result<u64> {
        Ok(self.call(|db| db.property_int_value(name))?.unwrap_or(0))
    }

    fn level_0_tables(&self) -> Result<u64> {
        self.property(&properties::num_files_at_level(0))
    }

    /// Gives background work a moment. RocksDB's own waits have no end when the disk is full.
    fn pause(&self) -> Result<()> {
        self.refuse_after_background_error()?;
        std::thread::sleep(Duration::from_millis(1));
        Ok(())
    }

    fn refuse_after_background_error(&self) -> Result<()> {
        if self.property(properties::BACKGROUND_ERRORS)? == 0 {
            return Ok(());
        }
        // A write is the only call that returns the error itself.
        self.call(|db| db.write_opt(WriteBatch::default(), &self.write).or_else(ignore_stall))?;
        let cause = "a flush or compaction failed; is the disk full?".into();
        self.db.with(|db| Err(Error::Io { path: db.path().into(), cause }))
    }
}

fn ignore_stall(error: rocksdb::Error) -> Result<(), rocksdb::Error> {
    if error.kind() == ErrorKind::Incomplete { Ok(()) } else { Err(error) }
}

impl Tables for RocksTables {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.call(|db| db.get_opt(key, &self.read))
    }

    fn get_flushed(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut flushed = ReadOptions::default();
        flushed.set_read_tier(ReadTier::Persisted);
        self.call(|db| db.get_opt(key, &flushed))
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        self.db.with(|db| Ok(Arc::new(RocksSnapshot::new(db, &self.loans)) as _))
    }

    fn apply(&self, mutations: &mut [Mutation<'_>]) -> Result<()> {
        sort_between_range_deletes(mutations);
        loop {
            let written = self.call(|db| match db.write_opt(batch_of(mutations), &self.write) {
                Ok(()) => Ok(true),
                Err(error) => ignore_stall(error).map(|()| false),
            })?;
            if written {
                return Ok(());
            }
            self.pause()?;
            while self.property(properties::IS_WRITE_STOPPED)? != 0 {
                self.pause()?;
            }
        }
    }

    fn flush(&self) -> Result<()> {
        // Many short-lived opens would each add a table and cancel the compaction that merges them.
        while self.level_0_tables()? >= LEVEL_0_STOP - 4 {
            self.pause()?;
        }
        self.call(DB::flush)
    }

    fn compact(&self) -> Result<()> {
        self.flush()?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.call(|db| {
            db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
            Ok(())
        })?;
        self.refuse_after_background_error()
    }

    fn verify(&self) -> Result<()> {
        self.db.with(|db| verify(db))
    }

    fn size(&self) -> Result<u64> {
        self.property(properties::LIVE_SST_FILES_SIZE)
    }

    fn close(&self) {
        let db = self.db.take();
        self.loans.recall_all();
        drop(db);
    }
}

/// Keys in order go into the memtable faster. The sort is stable, so a key's last write stays last.
fn sort_between_range_deletes(mutations: &mut [Mutation<'_>]) {
    for run in mutations.split_mut(|mutation| mutation.key().is_none()) {
        run.sort_by_key(Mutation::key);
    }
}

fn batch_of(sorted: &[Mutation<'_>]) -> WriteBatch {
    let mut batch = WriteBatch::default();
    // No reader can see between the writes of one batch, so only a key's last one matters.
    let same_key = |a: &Mutation, b: &Mutation| a.key().is_some() && a.key() == b.key();
    for mutation in sorted.chunk_by(same_key).filter_map(<[_]>::last) {
        match *mutation {
            Mutation::Put { key, value } => batch.put(key, value),
            Mutation::Delete { key } => batch.delete(key),
            Mutation::DeleteRange { start, end } => batch.delete_range(start, end),
        }
    }
    batch
}
