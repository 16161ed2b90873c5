//! Moves groups from the queue through the two stages, on whichever thread is at hand.
//!
//! A stage is a role, not a thread. Workers take the roles when there is work; so does a blocking
//! caller who finds the store idle, which saves it two thread switches; and so does a simulation.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use super::queue::{Bound, Group, Queue, Ticket};
use super::sync::{Condvar, Mutex, MutexGuard};
use crate::words::{shielded, unpoisoned};

/// After this long without a group, the store counts as idle.
const SHORT_IDLE: Duration = Duration::from_millis(100);
/// How many logged groups may wait to be applied.
const BACKLOG: usize = 2;
/// How many groups can be under way: queued, in either stage, or between the two.
const UNDER_WAY: usize = BACKLOG + 3;

/// Counts groups, from 1.
pub(super) type GroupNumber = u64;

/// Each method runs on one thread at a time, and `settle` never beside `log`.
pub(super) trait Stages {
    type Job;
    type Logged;

    fn log(&self, group: Group<Self::Job>) -> Self::Logged;
    fn apply(&self, logged: Self::Logged);
    /// Called once after a short idle.
    fn settle(&self);
}

pub(super) struct Conveyor<S: Stages> {
    pub(super) stages: S,
    belt: Mutex<Belt<S>>,
    work: Condvar,
    /// One for each group under way, so that finishing a group wakes only its own callers.
    done: [Condvar; UNDER_WAY],
}

struct Belt<S: Stages> {
    queue: Queue<S::Job>,
    logging: bool,
    logged: VecDeque<S::Logged>,
    applying: bool,
    /// The last group taken from the queue, the last applied, and the last before a `settle`.
    groups: GroupNumber,
    applied: GroupNumber,
    settled: GroupNumber,
    /// Callers in `await_group`.
    blocked: usize,
    sleepers: usize,
    /// A sleeper has been notified and has not run yet, so a second notice would be wasted.
    waking: bool,
    /// A sleeper is timing the idle.
    timing: bool,
    closed: bool,
}

type Guard<'a, S> = MutexGuard<'a, Belt<S>>;

impl<S: Stages> Belt<S> {
    fn can_log(&self) -> bool {
        !self.logging && self.queue.len() > 0 && self.logged.len() < BACKLOG
    }

    fn can_apply(&self) -> bool {
        !self.applying && !self.logged.is_empty()
    }

    fn idle(&self) -> bool {
        self.queue.len() == 0 && !self.logging && self.logged.is_empty() && !self.applying
    }

    fn needs_timer(&self) -> bool {
        self.groups != self.settled && !self.timing
    }
}

impl<S: Stages> Conveyor<S> {
    pub(super) fn new(stages: S, bound: Bound) -> Self {
        let belt = Belt {
            queue: Queue::new(bound),
            logging: false,
            logged: VecDeque::new(),
            applying: false,
            groups: 0,
            applied: 0,
            settled: 0,
            blocked: 0,
            sleepers: 0,
            waking: false,
            timing: false,
            closed: false,
        };
        Self { stages, belt: Mutex::new(belt), work: Condvar::new(), done: Default::default() }
    }

    /// Returns the job's ticket and, if there was room for it, its group; or the job once closed.
    ///
    /// With `lend_a_hand`, a job that finds the conveyor idle is done before this returns.
    pub(super) fn push(
        &self,
        job: S::Job,
        weight: usize,
        lend_a_hand: bool,
    ) -> Result<(Ticket, Option<GroupNumber>), S::Job> {
        let mut belt = self.lock();
        if belt.closed {
            return Err(job);
        }
        let alone = belt.idle();
        let (ticket, admitted) = belt.queue.push(job, weight);
        let group = admitted.then_some(belt.groups + 1);
        if alone && lend_a_hand {
            belt = self.log(belt);
            belt = self.apply(belt);
        }
        self.hand_over(belt);
        Ok((ticket, group))
    }

    /// Blocks until a group is answered. Callers who wait here are woken with one system call. Were
    /// they woken one by one, each would push the applier off its core.
    pub(super) fn await_group(&self, group: GroupNumber) {
        let mut belt = self.lock();
        belt.blocked += 1;
        while belt.applied < group {
            belt = unpoisoned(self.done(group).wait(belt));
        }
        belt.blocked -= 1;
    }

    pub(super) fn poll_room(&self, ticket: Ticket, cx: &Context<'_>) -> Poll<()> {
        let waiting = self.lock().queue.still_waiting(ticket, cx.waker());
        if waiting { Poll::Pending } else { Poll::Ready(()) }
    }

    pub(super) fn withdraw(&self, ticket: Ticket) -> Option<S::Job> {
        self.lock().queue.withdraw(ticket)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lock().closed
    }

    /// Runs one stage on one group, if any can run.
    pub(super) fn step(&self) -> bool {
        let (belt, stepped) = self.try_step(self.lock());
        self.hand_over(belt);
        stepped
    }

    /// A worker's life. It returns once the conveyor is closed and empty.
    pub(super) fn work(&self) {
        let mut belt = self.lock();
        while !(belt.closed && belt.idle()) {
            let stepped;
            (belt, stepped) = self.try_step(belt);
            if !stepped {
                belt = self.sleep(belt);
            }
        }
        self.work.notify_all();
    }

    /// Refuses new jobs, and returns when the earlier ones are done.
    pub(super) fn close(&self) {
        self.lock().closed = true;
        self.work();
    }

    fn try_step<'a>(&'a self, belt: Guard<'a, S>) -> (Guard<'a, S>, bool) {
        if belt.can_log() {
            (self.log(belt), true)
        } else if belt.can_apply() {
            (self.apply(belt), true)
        } else {
            (belt, false)
        }
    }

    fn log<'a>(&'a self, mut belt: Guard<'a, S>) -> Guard<'a, S> {
        belt.logging = true;
        belt.groups += 1;
        let (group, admitted) = belt.queue.take();
        self.hand_over(belt);
        admitted.into_iter().for_each(|waker| shielded(|| waker.wake()));

        let logged = self.stages.log(group);

        let mut belt = self.lock();
        belt.logging = false;
        belt.logged.push_back(logged);
        belt
    }

    fn apply<'a>(&'a self, mut belt: Guard<'a, S>) -> Guard<'a, S> {
        let Some(logged) = belt.logged.pop_front() else { return belt };
        belt.applying = true;
        self.hand_over(belt);

        self.stages.apply(logged);

        let mut belt = self.lock();
        belt.applying = false;
        belt.applied += 1;
        if belt.blocked == 0 {
            return belt;
        }
        let done = self.done(belt.applied);
        self.hand_over(belt);
        done.notify_all();
        self.lock()
    }

    fn sleep<'a>(&'a self, mut belt: Guard<'a, S>) -> Guard<'a, S> {
        let (groups, timing) = (belt.groups, belt.needs_timer());
        let mut timed_out = false;
        belt.sleepers += 1;
        if timing {
            belt.timing = true;
            let (woken, wait) = unpoisoned(self.work.wait_timeout(belt, SHORT_IDLE));
            (belt, timed_out) = (woken, wait.timed_out());
            belt.timing = false;
        } else {
            belt = unpoisoned(self.work.wait(belt));
        }
        belt.sleepers -= 1;
        belt.waking = false;

        if timed_out && belt.groups == groups && belt.idle() {
            belt.settled = groups;
            belt.logging = true;
            drop(belt);
            self.stages.settle();
            belt = self.lock();
            belt.logging = false;
        }
        belt
    }

    /// Unlocks, and wakes a worker if this thread leaves something undone.
    fn hand_over(&self, mut belt: Guard<'_, S>) {
        let undone = belt.can_log() || belt.can_apply();
        let last_duty = belt.idle() && (belt.closed || belt.needs_timer());
        if (undone || last_duty) && belt.sleepers > 0 && !belt.waking {
            belt.waking = true;
            drop(belt);
            self.work.notify_one();
        }
    }

    fn done(&self, group: GroupNumber) -> &Condvar {
        &self.done[(group % UNDER_WAY as u64) as usize]
    }

    fn lock(&self) -> Guard<'_, S> {
        unpoisoned(self.belt.lock())
    }
}
