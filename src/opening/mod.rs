//! Opening a store, in three steps: lock its directory, replay its log, and start the commit path.
//!
//! The last step depends on what the directory turns out to be: a plain store, a copy, or a node.

#[cfg(not(feature = "_shared-log"))]
mod no_archive;
mod start;

use std::path::Path;

use crate::store::directory::Directory;
use crate::{Error, Options, Result, Store};

/// Opening.
impl Store {
    /// [`Options::create`] with the defaults.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().create(path)
    }

    /// [`Options::open`] with the defaults.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    /// [`Options::open_or_create`] with the defaults.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open_or_create(path)
    }
}

impl Options {
    /// Makes a store in a directory that is empty or does not exist, and opens it.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<Store> {
        self.check()?;
        #[cfg(feature = "_shared-log")]
        if self.has_a_shared_log() {
            return self.create_with_a_shared_log(path.as_ref()).and_then(|()| self.open(path));
        }
        let settings = self.first_settings()?;
        let mut directory = Directory::make(&self.components.disk, path.as_ref())?;
        self.create_in(&mut directory, settings)?;
        self.open_in(directory)
    }

    /// Opens a store, and recovers it if it was not closed. It never creates one: an empty mount
    /// must not become a healthy store at generation 1.
    ///
    /// A directory that was copied opens for reading only, and answers [`Error::Copied`] to all that
    /// needs a fence. See [`adopt`](Options::adopt).
    ///
    /// A replicated store opens by becoming the primary, and answers [`Error::InUse`] if one is alive.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        self.check()?;
        self.open_in(Directory::lock(&self.components.disk, path.as_ref())?)
    }

    /// Opens a store, or makes one if the directory is empty or does not exist.
    pub fn open_or_create(&self, path: impl AsRef<Path>) -> Result<Store> {
        self.check()?;
        let settings = match self.first_settings() {
            Ok(settings) => settings,
            // Options that cannot make a store do not make its directory either.
            Err(unfit) => {
                return self.open(path).map_err(|error| match error {
                    Error::NoSuchStore { .. } if self.remembered.is_none() => unfit,
                    error => error,
                });
            }
        };
        let mut directory = Directory::make(&self.components.disk, path.as_ref())?;
        if let Err(Error::NoSuchStore { .. }) = directory.identity() {
            if self.has_a_shared_log() {
                drop(directory);
                return self.create(path);
            }
            self.create_in(&mut directory, settings)?;
        }
        self.open_in(directory)
    }

    /// Moves a closed store's log to the [shared one](Options::log), and opens the store as its
    /// primary. Its id and its tokens stay. After an interruption, call this again.
    ///
    /// There is no way back but a backup and a restore.
    #[cfg(feature = "_shared-log")]
    pub fn replicate(&self, path: impl AsRef<Path>) -> Result<Store> {
        self.prepare_to_replicate(path.as_ref()).and_then(|()| self.open(path))
    }

    pub(crate) fn open_in(&self, locked: Directory) -> Result<Store> {
        if self.has_a_shared_log() || locked.identity()?.log.is_some() {
            return self.open_replicated(locked);
        }
        let replayed = self.replay(&locked)?;
        if locked.is_a_copy(&replayed.identity) {
            return self.start_read_only(replayed, locked);
        }
        self.start(replayed, locked)
    }

    #[cfg(not(feature = "_shared-log"))]
    fn open_replicated(&self, directory: Directory) -> Result<Store> {
        let cause = "is replicated, which needs a build with the feature log-etcd or log-s3";
        Err(Error::invalid(format_args!("the store at {:?} {cause}", directory.path)))
    }
}
