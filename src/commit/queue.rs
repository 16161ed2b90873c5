//! A bounded queue that admits strictly in order of arrival.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

/// Counts arrivals, from 1.
pub(crate) type Ticket = u64;

#[derive(Clone, Copy)]
pub(crate) struct Bound {
    pub(crate) jobs: usize,
    pub(crate) weight: usize,
}

pub(super) struct Queue<J> {
    bound: Bound,
    admitted: VecDeque<Entry<J>>,
    weight: usize,
    /// Jobs whose callers wait for room. A newcomer cannot pass them, so none of them starves.
    waiting: BTreeMap<Ticket, (Entry<J>, Option<Waker>)>,
    last_ticket: Ticket,
}

struct Entry<J> {
    job: J,
    weight: usize,
    ticket: Ticket,
}

pub(super) struct Group<J> {
    pub(super) jobs: Vec<J>,
    pub(super) last_ticket: Ticket,
}

impl<J> Queue<J> {
    pub(super) fn new(bound: Bound) -> Self {
        Self {
            bound,
            admitted: VecDeque::new(),
            weight: 0,
            waiting: BTreeMap::new(),
            last_ticket: 0,
        }
    }

    /// How many jobs are admitted. If none is, none is waiting either.
    pub(super) fn len(&self) -> usize {
        self.admitted.len()
    }

    /// Returns the job's ticket, and whether it was admitted at once.
    pub(super) fn push(&mut self, job: J, weight: usize) -> (Ticket, bool) {
        self.last_ticket += 1;
        let entry = Entry { job, weight, ticket: self.last_ticket };
        let admitted = self.waiting.is_empty() && self.has_room(weight);
        if admitted {
            self.admit(entry);
        } else {
            self.waiting.insert(entry.ticket, (entry, None));
        }
        (self.last_ticket, admitted)
    }

    /// Whether the job still waits for room. If so, `waker` is woken when it has some.
    pub(super) fn still_waiting(&mut self, ticket: Ticket, waker: &Waker) -> bool {
        self.waiting.get_mut(&ticket).map(|(_, slot)| *slot = Some(waker.clone())).is_some()
    }

    /// Takes back a job that has not been admitted.
    pub(super) fn withdraw(&mut self, ticket: Ticket) -> Option<J> {
        self.waiting.remove(&ticket).map(|(entry, _)| entry.job)
    }

    /// Takes the admitted jobs, and returns with them the wakers of those admitted in their place.
    pub(super) fn take(&mut self) -> (Group<J>, Vec<Waker>) {
        let mut group = Group { jobs: Vec::with_capacity(self.len()), last_ticket: 0 };
        for Entry { job, weight, ticket } in self.admitted.drain(..) {
            self.weight -= weight;
            group.jobs.push(job);
            group.last_ticket = ticket;
        }

        let mut wakers = Vec::new();
        while self.waiting.values().next().is_some_and(|(next, _)| self.has_room(next.weight))
            && let Some((_, (entry, waker))) = self.waiting.pop_first()
        {
            self.admit(entry);
            wakers.extend(waker);
        }
        (group, wakers)
    }

    /// An empty queue has room for any one job.
    fn has_room(&self, weight: usize) -> bool {
        self.admitted.is_empty()
            || (self.admitted.len() < self.bound.jobs && self.weight + weight <= self.bound.weight)
    }

    fn admit(&mut self, entry: Entry<J>) {
        self.weight += entry.weight;
        self.admitted.push_back(entry);
    }
}
