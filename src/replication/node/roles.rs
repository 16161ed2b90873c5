//! A node's steps, and what it makes of their failures. As a [standby](super::standby) it replays and
//! watches, and as the [primary](super::primary) it pulses.
//!
//! It has no thread and no timer. [`Node`](super::Node) or a simulation calls `step`, and waits for
//! as long as that says.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::catching_up::CatchingUp;
use super::heart::Heart;
use super::local_copy::LocalCopy;
use super::snapshotter::Snapshotter;
use super::status::Status;
use super::suspicion::Suspicion;
use crate::engine::commit::{Backlog, Engine};
use crate::engine::tables::Tables;
use crate::replication::archive::Archive;
use crate::replication::protocol::{SharedLog, Tail};
use crate::store::directory::Directory;
use crate::store::shared::{Close, Membership, Shared};
use crate::{Error, Options, Result, Role, Store};

/// Storage can report an object missing that exists. So damage or a rollback counts only after
/// this many steps in a row.
const VERDICTS_IN_A_ROW: u32 = 3;

/// What a node was started for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    Serving,
    /// It was opened as a `Store`, which ends with its term.
    OneTerm,
    /// It only brings its tables up to date, for a backup.
    CatchingUp,
}

pub(crate) struct Replica {
    pub(super) options: Options,
    pub(super) aim: Aim,
    pub(super) copy: LocalCopy,
    pub(super) log: SharedLog,
    pub(crate) status: Arc<Status>,
    pub(super) suspicion: Suspicion,
    /// `None` until the node has caught up, and so knows whether the store has one.
    pub(super) archive: Option<Archive>,
    /// A standby fills the archive's backlog too, so that a failover leaves no gap.
    pub(super) backlog: Arc<Backlog>,
    pub(super) read_ahead: u64,
    /// The log has been seen to hold this node's tail, and has not failed since.
    pub(super) is_verified: bool,
    /// The last entry of a pulse that was written after this node started.
    pub(super) join_target: Option<u64>,
    /// It has replayed what the log had when it started.
    pub(super) has_joined: bool,
    /// The log lacks a position that the caller remembers, which says nothing of this directory.
    pub(super) is_behind_the_remembered: bool,
    verdicts: u32,
    /// When the first of the steps began that have failed in a row.
    failing_since: Option<Duration>,
    pub(super) catching_up: CatchingUp,
    /// The counter of the last pulse that was stored, and this node's tail then.
    pub(super) pulsed: Option<(u64, Tail)>,
}

impl Options {
    pub(crate) fn replica(&self, path: &Path) -> Result<Replica> {
        self.replica_in(Directory::lock(&self.components.disk, path)?, Aim::Serving)
    }

    pub(super) fn replica_in(&self, directory: Directory, aim: Aim) -> Result<Replica> {
        let (identity, log) = self.connect(&directory)?;
        let status = Status::new(self.components.clock.clone(), self.log.most_lag());
        let mut replica = Replica {
            options: self.clone(),
            aim,
            copy: LocalCopy::open(self, directory, identity)?,
            log,
            status: Arc::new(status),
            suspicion: self.suspicion(None),
            archive: None,
            backlog: Arc::default(),
            read_ahead: 1,
            is_verified: false,
            join_target: None,
            has_joined: false,
            is_behind_the_remembered: false,
            verdicts: 0,
            failing_since: None,
            catching_up: CatchingUp::default(),
            pulsed: None,
        };
        replica.show_as_standby()?;
        Ok(replica)
    }

    pub(super) fn suspicion(&self, own_term: Option<u64>) -> Suspicion {
        let [random, ..] = self.components.entropy.secret().unwrap_or_default();
        Suspicion::new(self.log.failover_after, random, own_term)
    }
}

impl Replica {
    /// Does what is due, and returns how soon to call it again. After an error the node has to close.
    /// `progress` is told how far a download or a replay has come, and how far it has to go.
    pub(crate) async fn step(&mut self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Duration> {
        let started = self.now();
        let stepped = match self.status.term() {
            Some(term) => self.pulse(&term).await,
            None => self.follow(progress).await,
        };
        match stepped {
            Ok(pause) => {
                self.verdicts = 0;
                self.failing_since = None;
                if self.status.lock().problem.take().is_some() {
                    tracing::info!("this node follows the log again");
                }
                Ok(pause)
            }
            Err(error) => {
                self.failing_since.get_or_insert(started);
                self.after_a_failure(error).await.map(|()| self.poll_interval())
            }
        }
    }

    /// Succeeds if the node goes on.
    async fn after_a_failure(&mut self, error: Error) -> Result<()> {
        self.suspicion.on_failure();
        self.read_ahead = 1;
        if matches!(error, Error::Damaged { .. } | Error::RolledBack { .. }) {
            self.is_verified = false;
            self.verdicts = self.verdicts.saturating_add(1);
        }
        // Ending a term is always safe, so one verdict is enough for that.
        if let Some(term) = self.status.term()
            && (matches!(error, Error::RolledBack { .. }) || self.has_lost_patience())
        {
            term.engine.halt(&error);
            self.step_down(&term).await?;
        }
        match error {
            error if self.is_behind_the_remembered => Err(error),
            Error::RolledBack { .. } if self.verdicts >= VERDICTS_IN_A_ROW => {
                if self.aim != Aim::CatchingUp && self.is_ahead_of_the_log().await? {
                    self.copy.mark_as_ahead_of_the_log()?;
                }
                Err(error)
            }
            Error::Damaged { .. } if self.verdicts >= VERDICTS_IN_A_ROW && !self.has_joined => {
                Err(error)
            }
            // The primary's next snapshot gets a node past a damaged entry.
            Error::Unavailable { .. } | Error::Damaged { .. } | Error::RolledBack { .. } => {
                if self.status.lock().problem.replace(error.clone()).is_none() {
                    tracing::warn!("the log fails: {error}");
                }
                Ok(())
            }
            Error::DiskFull { .. } => {
                if self.status.lock().problem.replace(error.clone()).is_none() {
                    tracing::warn!("this node stops following the log: {error}");
                }
                Ok(())
            }
            error => Err(error),
        }
    }

    /// Whether every step has failed for the whole patience.
    pub(super) fn has_lost_patience(&self) -> bool {
        let patience = self.options.log.patience();
        self.failing_since.is_some_and(|since| self.now().saturating_sub(since) >= patience)
    }

    /// Whether this node has seen commits that the log lacks.
    async fn is_ahead_of_the_log(&mut self) -> Result<bool> {
        let tail = self.copy.tail()?;
        let mut is_ahead = false;
        for tail in tail.into_iter().chain(self.pulsed.map(|(_, tail)| tail)) {
            let verdict = self.log.require(tail).await;
            let verdict = verdict.and(self.log.require_no_gap_up_to(tail).await);
            is_ahead |=
                matches!(verdict, Err(Error::RolledBack { .. } | Error::Unavailable { .. }));
        }
        if let Some((tail, lineage)) = tail.zip(self.copy.lineage()?) {
            let witnessed = self.copy.witness.witnessed().of(lineage.origin);
            is_ahead |= lineage.require(witnessed, tail.position, "this node").is_err();
        }
        Ok(is_ahead)
    }

    pub(crate) fn snapshotter(&self) -> Snapshotter {
        let (options, identity) = (self.options.clone(), self.copy.identity.clone());
        Snapshotter::new(options, identity, self.log.clone(), self.status.clone())
    }

    pub(crate) fn heart(&self) -> Heart {
        let failover_after = self.options.log.failover_after;
        Heart { log: self.log.without_retries(), status: self.status.clone(), failover_after }
    }

    /// In a simulation, this does what the archive's thread would.
    pub(crate) fn step_archive(&mut self) {
        if let Some(archive) = &mut self.archive {
            archive.step();
        }
    }

    /// A primary answers what is queued, tells the standbys to take over, and ships what is left.
    pub(crate) async fn close(mut self) -> Result<()> {
        if let Some(term) = self.status.term() {
            self.end_term(&term).await;
        }
        let shipped = self.archive.map_or(Ok(()), Archive::close);
        self.copy.close().and(shipped)
    }

    /// Makes a store on `engine`, once it is told what closing that store does.
    pub(super) fn store(
        &self,
        engine: Arc<Engine>,
        tables: Arc<dyn Tables>,
        role: Role,
    ) -> impl FnOnce(Close) -> Store + use<> {
        let identity = self.copy.identity.clone();
        let location = self.copy.directory.location();
        let (options, status) = (self.options.clone(), Arc::downgrade(&self.status));
        let figures = Box::new(move || status.upgrade().map(|status| status.figures()));
        let archive = self.archive.as_ref().filter(|_| role == Role::Primary).map(Archive::status);
        let membership = Some(Membership { role, figures });
        move |close| {
            let mut shared =
                Shared::new(identity, location, engine, tables, options, membership, close);
            shared.archive = archive;
            Store::new(shared)
        }
    }

    pub(super) fn poll_interval(&self) -> Duration {
        self.options.log.failover_after / 8
    }

    pub(super) fn now(&self) -> Duration {
        self.options.components.clock.elapsed()
    }
}
