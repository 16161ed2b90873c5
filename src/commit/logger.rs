//! The first stage: decides a group and makes it durable.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::applier::{Logged, Verdict, applied_link};
use super::decider::Decider;
use super::queue::Group;
use super::{Answer, Clock, Config, Job, unix_ms};
use crate::fence::{Consequence, Context, Mutations, keys};
use crate::tables::Tables;
use crate::wal::Wal;
use crate::{Error, Position, Result, StoreId};

/// What a store has done since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// Commits made durable.
    pub commits: u64,
    /// How many of them were fence changes.
    pub fence_changes: u64,
    /// Groups that they shared: each is one write and one sync of the WAL.
    pub groups: u64,
    /// Time spent writing and syncing the WAL and the witness, in microseconds.
    pub sync_micros: u64,
    /// Requests refused in commit order, by the error's [name](crate::Error::name).
    pub refusals: BTreeMap<String, u64>,
}

pub(super) struct Logger {
    decider: Decider,
    wal: Wal,
    tables: Arc<dyn Tables>,
    clock: Arc<dyn Clock>,
    opened: Duration,
    store: StoreId,
    retention: Option<u64>,
    wal_limit: u64,
}

/// One group's share of the [`Counters`].
#[derive(Default)]
pub(super) struct Tally {
    commits: u32,
    fence_changes: u64,
    sync: Duration,
    refusals: BTreeMap<&'static str, u64>,
}

impl Logger {
    pub(super) fn new(wal: Wal, tables: Arc<dyn Tables>, config: &Config) -> Self {
        Self {
            decider: Decider::new(tables.clone(), wal.end().position, config.cached_fences),
            wal,
            tables,
            clock: config.clock.clone(),
            opened: config.clock.elapsed(),
            store: config.store,
            retention: config.retention,
            wal_limit: config.wal_limit,
        }
    }

    pub(super) fn wal_size(&self) -> u64 {
        self.wal.size()
    }

    /// Refusals and repeats are answered with the group, since they may rest on its commits.
    /// The result says whether the group is durable.
    pub(super) fn log(&mut self, group: Group<Job>, applied: Position) -> (Logged, Result<Tally>) {
        self.decider.forget_up_to(applied);
        let cx = Context {
            store: self.store,
            now: self.clock.elapsed().saturating_sub(self.opened),
            unix_ms: unix_ms(&*self.clock),
            retention: self.retention,
        };
        self.decider.warm_up(group.jobs.iter().map(|job| &job.request));
        let mut tally = Tally::default();
        let verdicts =
            group.jobs.into_iter().map(|job| self.decide(job, &cx, &mut tally)).collect();
        let mut logged = Logged { verdicts, frame: None, last_ticket: group.last_ticket };
        if tally.commits == 0 {
            return (logged, Ok(tally));
        }

        let body = self.decider.seal();
        let written = self.write(&body, &mut tally);
        logged.frame = Some((body, self.wal.end()));
        (logged, written.map(|()| tally))
    }

    pub(super) fn settle(&mut self, applied: Position) -> Result<()> {
        self.decider.forget_up_to(applied);
        self.wal.move_witness()
    }

    /// Flushes the tables, and removes the segments that this frees.
    pub(super) fn trim(&mut self) -> Result<()> {
        self.wal.move_witness()?;
        self.tables.flush()?;
        self.raise_floor()?;
        self.wal.trim()
    }

    fn decide(&mut self, job: Job, cx: &Context, tally: &mut Tally) -> Verdict {
        let Job { request, reply, wants_watch, is_trial, chain } = job;
        let decision = match chain {
            Some(chain) => chain.link(|| self.decider.decide(&request, cx)),
            None => self.decider.decide(&request, cx),
        };
        let consequence = decision.as_ref().map_or(&Consequence::Nothing, |it| &it.consequence);
        tally.commits += u32::from(consequence.is_commit());
        tally.fence_changes += u64::from(consequence.is_fence_change());
        match &decision {
            Err(Error::NotAuthorized { .. }) if is_trial => {}
            Err(refusal) => *tally.refusals.entry(refusal.name()).or_default() += 1,
            Ok(_) => {}
        }

        let scope_if = |wanted: bool| request.scope().filter(|_| wanted).cloned();
        Verdict {
            changed: scope_if(consequence.is_fence_change()),
            watched: scope_if(wants_watch),
            answer: decision.map(|it| Answer { receipt: it.receipt, life: it.life, watch: None }),
            reply,
        }
    }

    fn write(&mut self, body: &Mutations, tally: &mut Tally) -> Result<()> {
        if self.wal.would_roll(body.as_bytes()) {
            self.make_room()?;
        }
        let started = self.clock.elapsed();
        self.wal.append(body.as_bytes(), tally.commits)?;
        if tally.fence_changes > 0 {
            self.wal.move_witness()?;
        }
        tally.sync = self.clock.elapsed().saturating_sub(started);
        Ok(())
    }

    /// The tables mostly flush by themselves. If they lag, the WAL's limit makes them.
    fn make_room(&mut self) -> Result<()> {
        self.raise_floor()?;
        if self.wal.live_size_after_roll() > self.wal_limit {
            self.tables.flush()?;
            self.raise_floor()?;
        }
        Ok(())
    }

    fn raise_floor(&mut self) -> Result<()> {
        let flushed = applied_link(self.tables.get_flushed(&keys::applied())?)?;
        self.wal.raise_floor(flushed.position);
        Ok(())
    }
}

impl Counters {
    pub(super) fn add(&mut self, tally: &Tally) {
        self.commits += u64::from(tally.commits);
        self.fence_changes += tally.fence_changes;
        self.groups += u64::from(tally.commits > 0);
        self.sync_micros += tally.sync.as_micros() as u64;
        for (&name, count) in &tally.refusals {
            *self.refusals.entry(name.into()).or_default() += count;
        }
    }
}
