//! A directory as a log's storage, for trying replication on one machine.
//!
//! `object_store` has one too. But it shows a file before its name is synced, and a reader could then
//! replay an entry that a power cut takes back.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tempfile::NamedTempFile;

use super::s3::PIECE_BYTES;
use super::url::LogUrl;
use crate::Error;
use crate::replication::protocol::{Call, Storage};

pub(crate) struct Directory {
    url: String,
    root: PathBuf,
}

impl Directory {
    pub(super) fn new(url: &LogUrl) -> Self {
        Self { url: url.to_string(), root: Path::new("/").join(&url.prefix) }
    }

    /// Does the work on the caller's thread. Every caller blocks for it anyway.
    fn call<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Call<'_, T> {
        let path = self.root.join(name);
        Box::pin(std::future::ready(
            work(&path)
                .map_err(|error| Error::unavailable(format_args!("{}/{name}: {error}", self.url))),
        ))
    }
}

/// A synced file with a hidden name, beside `path`.
fn staged(path: &Path, value: &[u8]) -> io::Result<NamedTempFile> {
    let dir = parent(path);
    if !dir.exists() {
        let missing = dir.ancestors().take_while(|it| !it.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        dir.ancestors().take(missing).try_for_each(sync_name)?;
    }
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(value)?;
    file.as_file().sync_data().map(|()| file)
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_name(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn names(dir: &Path) -> io::Result<Vec<String>> {
    let entries = unless_absent(fs::read_dir(dir))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}

impl Storage for Directory {
    fn url(&self) -> &str {
        &self.url
    }

    fn piece_bytes(&self) -> usize {
        PIECE_BYTES
    }

    fn create(&self, name: &str, value: Bytes) -> Call<'_, bool> {
        self.call(name, |path| match staged(path, &value)?.persist_noclobber(path) {
            Ok(_) => sync_name(path).map(|()| true),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(failed) => Err(failed.error),
        })
    }

    fn put(&self, name: &str, value: Bytes) -> Call<'_, ()> {
        self.call(name, |path| {
            staged(path, &value)?.persist(path)?;
            sync_name(path)
        })
    }

    fn get(&self, name: &str) -> Call<'_, Option<Bytes>> {
        self.call(name, |path| match unless_absent(fs::read(path))? {
            // Its writer may not have synced the name yet.
            Some(value) => sync_name(path).map(|()| Some(value.into())),
            None => Ok(None),
        })
    }

    fn shows(&self, name: &str) -> BoxFuture<'_, bool> {
        Box::pin(std::future::ready(self.root.join(name).exists()))
    }

    fn list(&self, dir: &str, after: &str) -> Call<'_, Vec<String>> {
        self.call(dir, |dir| Ok(names(dir)?.into_iter().filter(|name| **name > *after).collect()))
    }

    fn delete(&self, dir: &str, ranges: Vec<Range<String>>) -> Call<'_, Option<Duration>> {
        self.call(dir, |dir| {
            let mut names = names(dir)?;
            names.retain(|name| ranges.iter().any(|range| range.contains(name)));
            let remove = |it: PathBuf| {
                if it.is_dir() { fs::remove_dir_all(it) } else { fs::remove_file(it) }
            };
            names.iter().try_for_each(|it| unless_absent(remove(dir.join(it))).map(drop))?;
            Ok(None)
        })
    }

    fn is_known_to_create_conditionally(&self) -> bool {
        true
    }

    fn can_be_swapped(&self) -> bool {
        true
    }

    fn pause(&self, time: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move { std::thread::sleep(time) })
    }
}
