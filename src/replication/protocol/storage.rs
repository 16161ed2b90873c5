//! What the protocol asks of the log's storage, and how it tries again.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{Clock, Error, Result};

/// One attempt. After an error it may have taken effect, and may do so later, even twice.
pub(crate) type Call<'a, T> = BoxFuture<'a, Result<T>>;

/// On etcd, a lease's id.
pub(crate) type Beacon = u64;

#[derive(Clone)]
pub(crate) struct StorageUse {
    /// By every program that uses it.
    pub(crate) used: u64,
    pub(crate) quota: u64,
    /// It takes no write at all.
    pub(crate) refuses_writes: bool,
    /// What frees room.
    pub(crate) advice: &'static str,
}

/// Values under names. It keeps what it has acknowledged, and a read sees every earlier write.
pub(crate) trait Storage: Send + Sync {
    /// The URL, for errors.
    fn url(&self) -> &str;

    /// The most bytes of a frame or a snapshot to put in one value.
    fn piece_bytes(&self) -> usize;

    /// Stores the value unless the name exists. False may also mean a conflict with a create that then fails.
    fn create(&self, name: &str, value: Bytes) -> Call<'_, bool>;

    /// Like `create`, for an entry. Storage that can do so also refuses it unless `previous` is the
    /// last entry that it took, so that nothing is appended to a log that has lost its end.
    fn append(&self, name: &str, _previous: Option<&str>, value: Bytes) -> Call<'_, bool> {
        self.create(name, value)
    }

    fn put(&self, name: &str, value: Bytes) -> Call<'_, ()>;

    /// `None` only on the storage's own word that the name does not exist.
    fn get(&self, name: &str) -> Call<'_, Option<Bytes>>;

    /// True if the name exists, without fetching its value. False proves nothing.
    fn shows(&self, name: &str) -> BoxFuture<'_, bool>;

    /// The names under `dir` that sort after `after`, without `dir`.
    fn list(&self, dir: &str, after: &str) -> Call<'_, Vec<String>>;

    /// Deletes values under `dir` whose names, without `dir`, are in one of the ranges: as many as
    /// the storage takes without strain. If more are left, it says how long to pause before those.
    fn delete(&self, dir: &str, names: Vec<Range<String>>) -> Call<'_, Option<Duration>>;

    /// How full it is, if it has a quota.
    fn room(&self) -> Call<'_, Option<StorageUse>> {
        Box::pin(async { Ok(None) })
    }

    /// Shows that the caller is alive without storing anything, if the storage has a way. Returns the
    /// beacon that it touched, which is a new one if `beacon` was untouched for longer than `life`.
    fn touch(&self, _beacon: Option<Beacon>, _life: Duration) -> Call<'_, Option<Beacon>> {
        Box::pin(async { Ok(None) })
    }

    /// The beacon was touched no longer ago than this. `None` if it is gone.
    fn untouched_for(&self, _beacon: Beacon) -> Call<'_, Option<Duration>> {
        Box::pin(async { Ok(None) })
    }

    /// Gives back the space of what was deleted or overwritten, where that takes a request.
    fn reclaim(&self) -> Call<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Why this storage cannot hold a log, if that is known of its service.
    fn flaw(&self) -> Call<'_, Option<&'static str>> {
        Box::pin(async { Ok(None) })
    }

    /// Whether `create` can be relied on without a trial.
    fn is_known_to_create_conditionally(&self) -> bool;

    /// Whether another place can take this one's name between two calls, as when a directory is
    /// moved or its volume is unmounted.
    fn can_be_swapped(&self) -> bool {
        false
    }

    /// Waits between two attempts.
    fn pause(&self, time: Duration) -> BoxFuture<'_, ()>;
}

/// A [`Storage`] whose calls are made again until they succeed or the patience is over.
#[derive(Clone)]
pub(crate) struct Retrying {
    /// A call on this is a single attempt.
    pub(crate) inner: Arc<dyn Storage>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) patience: Duration,
    under_way: Arc<Operations>,
}

/// Counts operations: each holds a clone of the inner `Arc` while it lasts.
#[derive(Default)]
struct Operations(Arc<()>);

/// The attempts at one operation.
struct Attempts<'a> {
    storage: &'a Retrying,
    first_failure: Option<Duration>,
    pause: Duration,
    _under_way: Arc<()>,
}

impl Retrying {
    pub(crate) fn new(inner: Arc<dyn Storage>, clock: Arc<dyn Clock>, patience: Duration) -> Self {
        Self { inner, clock, patience, under_way: Arc::default() }
    }

    pub(super) fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// Whether any user of this or of its clones is waiting for the storage.
    pub(crate) fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.under_way.0) > 1
    }

    fn attempts(&self) -> Attempts<'_> {
        Attempts {
            storage: self,
            first_failure: None,
            pause: Duration::from_millis(5),
            _under_way: self.under_way.0.clone(),
        }
    }

    pub(super) async fn retry<'a, T>(
        &'a self,
        call: impl Fn(&'a dyn Storage) -> Call<'a, T>,
    ) -> Result<T> {
        let mut attempts = self.attempts();
        loop {
            match call(&*self.inner).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => attempts.back_off(failure).await?,
            }
        }
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.retry(|storage| storage.get(name)).await
    }

    /// Returns once the name exists, and says whether it has our value.
    pub(super) async fn create(&self, name: &str, ours: Bytes) -> Result<bool> {
        self.until_it_exists(name, &ours, || self.inner.create(name, ours.clone())).await
    }

    /// The same for an entry.
    pub(super) async fn append(
        &self,
        name: &str,
        previous: Option<&str>,
        ours: Bytes,
    ) -> Result<bool> {
        self.until_it_exists(name, &ours, || self.inner.append(name, previous, ours.clone())).await
    }

    async fn until_it_exists<'a>(
        &self,
        name: &str,
        ours: &[u8],
        create: impl Fn() -> Call<'a, bool>,
    ) -> Result<bool> {
        let mut attempts = self.attempts();
        loop {
            let failure = match create().await {
                Ok(true) => return Ok(true),
                Ok(false) => Error::unavailable(format_args!(
                    "{:?} is refused although it does not exist: the log was trimmed past it, or has lost its end",
                    self.path(name)
                )),
                Err(failure) => failure,
            };
            // Even a conflict may be with an earlier attempt of our own, which may yet fail.
            if let Ok(Some(found)) = self.inner.get(name).await {
                return Ok(found == ours);
            }
            attempts.back_off(failure).await?;
        }
    }

    pub(super) async fn put(&self, name: &str, value: Bytes) -> Result<()> {
        self.retry(|storage| storage.put(name, value.clone())).await
    }

    pub(super) async fn list(&self, dir: &str, after: &str) -> Result<Vec<String>> {
        self.retry(|storage| storage.list(dir, after)).await
    }

    pub(crate) async fn delete(&self, dir: &str, names: Vec<Range<String>>) -> Result<()> {
        self.delete_while(dir, names, &|| Ok(())).await
    }

    /// An error of `go_on` ends it.
    pub(super) async fn delete_while(
        &self,
        dir: &str,
        names: Vec<Range<String>>,
        go_on: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        while let Some(pause) = self.retry(|storage| storage.delete(dir, names.clone())).await? {
            self.inner.pause(pause).await;
            go_on()?;
        }
        Ok(())
    }

    /// What an error calls a value.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        format!("{}/{name}", self.inner.url()).into()
    }
}

impl Attempts<'_> {
    /// Pauses before the next attempt, or gives up with `failure`.
    async fn back_off(&mut self, failure: Error) -> Result<()> {
        let Retrying { inner, clock, patience, .. } = self.storage;
        let now = clock.elapsed();
        if now.saturating_sub(*self.first_failure.get_or_insert(now)) >= *patience {
            return Err(failure);
        }
        inner.pause(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(200));
        Ok(())
    }
}
