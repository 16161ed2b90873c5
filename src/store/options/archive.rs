//! The options of a store's archive.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fencekv_core::internal::check_directory_name;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::engine::commit::Engine;
use crate::engine::fence::{ArchiveSetting, Request};
use crate::engine::tables::Tables;
use crate::replication::storage::LogUrl;
use crate::{Error, Options, Result};

#[derive(Clone)]
pub(crate) struct ArchiveOptions {
    place: Place,
    /// `None` leaves what the store remembers.
    retention: Option<Duration>,
    /// For a command that only reads: it has nothing to ship, and does not wait for the archive.
    pub(crate) is_left_alone: bool,
    /// The time between two entries, unless much is waiting. The crash tests shorten it.
    pub(crate) interval: Duration,
}

#[derive(Clone)]
enum Place {
    Remembered,
    /// A URL or a directory.
    Given(String),
    Nowhere,
}

impl Default for ArchiveOptions {
    fn default() -> Self {
        let interval = Duration::from_millis(500);
        Self { place: Place::Remembered, retention: None, is_left_alone: false, interval }
    }
}

/// Archives, with the feature `log-s3`.
impl Options {
    /// Ships the store's commits and snapshots to a directory or to `s3://BUCKET/PREFIX`, normally
    /// within a second, so that it can be [restored to a moment](Options::restore_until).
    ///
    /// The store remembers the place, on every node, until it is given another or
    /// [`no_archive`](Options::no_archive). Such a change is a commit.
    ///
    /// No write waits for the archive. [`Stats::archive`](crate::Stats::archive) says how far it has come.
    /// Opening fails if the archive is another store's, or has commits that this store lacks.
    pub fn archive(mut self, place: impl Into<String>) -> Self {
        self.archive.place = Place::Given(place.into());
        self
    }

    /// Makes the store stop shipping to the archive that it remembers. What is there stays.
    pub fn no_archive(mut self) -> Self {
        self.archive.place = Place::Nowhere;
        self
    }

    /// How far back the archive can restore, at least. Only time in which the store is open counts.
    /// The store remembers it. At first it is a week, and the least is a second.
    pub fn archive_retention(mut self, time: Duration) -> Self {
        self.archive.retention = Some(time);
        self
    }
}

impl Options {
    pub(crate) fn check_archive(&self) -> Result<()> {
        if self.archive.retention.is_some_and(|time| time < Duration::from_secs(1)) {
            return Err(Error::invalid("the archive's retention must be a second or more"));
        }
        let Place::Given(place) = &self.archive.place else { return Ok(()) };
        if LogUrl::parse(&url(place)?)?.is_etcd() {
            Err(Error::invalid("an archive is in a directory or a bucket, and not in etcd"))
        } else if !self.has_threads() && self.log.simulated.is_none() {
            Err(Error::invalid("a store on a simulated machine cannot have an archive"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn first_archive_setting(&self) -> Result<ArchiveSetting> {
        self.archive.applied_to(ArchiveSetting::default())
    }

    /// The archive that the store with these tables has under these options.
    pub(crate) fn archive_setting(&self, tables: &dyn Tables) -> Result<ArchiveSetting> {
        self.archive.applied_to(ArchiveSetting::read(&mut &*tables.snapshot()?)?)
    }

    /// Commits the archive's setting, if the options change it.
    pub(crate) fn remember_archive(&self, engine: &Arc<Engine>, tables: &dyn Tables) -> Result<()> {
        let remembered = ArchiveSetting::read(&mut &*tables.snapshot()?)?;
        let wanted = self.archive.applied_to(remembered.clone())?;
        if wanted == remembered {
            return Ok(());
        }
        tracing::info!(url = wanted.url, retention = ?wanted.retention, "the archive's setting changes");
        engine.send(Request::Archive(Box::new(wanted))).wait().map(drop)
    }
}

impl ArchiveOptions {
    fn applied_to(&self, remembered: ArchiveSetting) -> Result<ArchiveSetting> {
        let url = match &self.place {
            Place::Remembered => remembered.url,
            Place::Given(place) => Some(url(place)?),
            Place::Nowhere => None,
        };
        Ok(ArchiveSetting { url, retention: self.retention.unwrap_or(remembered.retention) })
    }
}

fn url(place: &str) -> Result<String> {
    let url = if place.contains("://") { place.into() } else { file_url(place.as_ref())? };
    // Two ways to write one place must not count as a change.
    Ok(url.trim().trim_end_matches('/').into())
}

pub(crate) fn file_url(dir: &Path) -> Result<String> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b' ');
    check_directory_name(dir)?;
    // A URL has no `..`. What exists of the path is resolved, and the rest is made later.
    let absolute = std::path::absolute(dir).map_err(Error::io(dir))?;
    let resolve =
        |known: &Path| Some(known.canonicalize().ok()?.join(absolute.strip_prefix(known).ok()?));
    let resolved = absolute.ancestors().find_map(resolve).unwrap_or_else(|| absolute.clone());
    Ok(format!("file://{}", percent_encode(resolved.as_os_str().as_encoded_bytes(), ESCAPED)))
}
