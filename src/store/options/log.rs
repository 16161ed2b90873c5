//! The options of a replicated store.

use std::sync::Arc;
use std::time::Duration;

use crate::replication::protocol::{Retrying, Storage};
use crate::replication::storage::{self, Credentials, LogUrl};
use crate::{Error, Options, Result};

/// It outlasts an election in etcd.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct LogOptions {
    pub(crate) url: Option<String>,
    pub(crate) snapshots: Option<String>,
    pub(crate) advertised: Option<String>,
    pub(crate) failover_after: Duration,
    credentials: Credentials,
    /// A simulation's storage, each in place of its URL's.
    pub(crate) simulated: Option<Vec<Arc<dyn Storage>>>,
    /// For a simulation: any new entry makes a snapshot due.
    pub(crate) snapshots_all_the_time: bool,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            url: None,
            snapshots: None,
            advertised: None,
            failover_after: Duration::from_secs(3),
            credentials: Credentials::default(),
            simulated: None,
            snapshots_all_the_time: false,
        }
    }
}

/// Replication, with the feature `log-etcd` or `log-s3`.
impl Options {
    /// Where a replicated store's log is, for [`create`](Options::create),
    /// [`replicate`](Options::replicate) and [`join`](Options::join).
    ///
    /// It is `etcd://HOST:PORT[,HOST:PORT…]/PREFIX`, `etcds://…` for TLS, `s3://BUCKET/PREFIX` with
    /// the `AWS_*` variables, or `file:///DIR`. After an etcd URL, `?compact` says that the
    /// cluster holds nothing else, so that its history may be compacted.
    ///
    /// A directory remembers its log. Giving another URL of the same store replaces that.
    pub fn log(mut self, url: impl Into<String>) -> Self {
        self.log.url = Some(url.into());
        self
    }

    /// Where a new log keeps its snapshots, if not beside its entries. The log remembers it.
    pub fn snapshots(mut self, url: impl Into<String>) -> Self {
        self.log.snapshots = Some(url.into());
        self
    }

    /// The URL that standbys name to their clients while this node is the primary.
    pub fn advertise(mut self, url: impl Into<String>) -> Self {
        self.log.advertised = Some(url.into());
        self
    }

    /// How long a standby waits for a sign of the primary before it takes over. The default is 3
    /// seconds, the least 50 milliseconds, and the most an hour.
    pub fn failover_after(mut self, time: Duration) -> Self {
        self.log.failover_after = time;
        self
    }

    /// The certificates and the account for a log on etcd.
    #[cfg(feature = "log-etcd")]
    pub fn etcd_credentials(mut self, credentials: crate::etcd::Credentials) -> Self {
        self.log.credentials.etcd = credentials;
        self
    }

    pub(crate) fn storage(&self, url: &str) -> Result<Retrying> {
        let open = || storage::open(url, &self.log.credentials);
        let simulated = self.log.simulated.iter().flatten().find(|it| it.url() == url);
        let engine = simulated.cloned().map_or_else(open, Ok)?;
        Ok(Retrying::new(engine, self.components.clock.clone(), self.log.patience()))
    }
}

impl LogOptions {
    /// How long an engine may fail before a call gives up. Closing waits for that.
    pub(crate) fn patience(&self) -> Duration {
        self.failover_after.clamp(LEAST_PATIENCE, 2 * LEAST_PATIENCE)
    }

    /// A standby that is further behind has lost the log.
    pub(crate) fn most_lag(&self) -> Duration {
        self.failover_after.max(LEAST_PATIENCE)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.url.iter().chain(&self.snapshots).try_for_each(|url| LogUrl::parse(url).map(drop))?;
        if self.snapshots.is_some() && self.url.is_none() {
            return Err(Error::invalid("a place for snapshots needs a log"));
        }
        if !(Duration::from_millis(50)..=Duration::from_secs(3600)).contains(&self.failover_after) {
            return Err(Error::invalid("failover_after must be from 50 ms to an hour"));
        }
        let url = self.advertised.as_deref().unwrap_or_default();
        crate::limits::at_most(url.len(), 255, "bytes in the advertised URL")
    }
}
