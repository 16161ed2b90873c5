//! One round of a crash test: a new store, some crashes, and a verdict.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::embedded::Embedded;
use super::history::{Answer, Call, Event, Watched};
use super::judge;
use super::watcher::Watcher;
use crate::{Error, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    /// Real processes on real RocksDB, ended with SIGKILL at random, during recovery too
    Kill,
    /// A simulated disk on which every I/O in turn fails or loses power; a seed replays it exactly
    Sim,
    /// Power cuts on ext4, on a loop device of its own (Linux, root)
    Power,
    /// A disk that fills up, on a loop device of its own (Linux, root)
    Full,
    /// Each file of a store flipped, zeroed, cut short, deleted or replaced by an older copy
    Damage,
    /// A real server that is ended with SIGKILL, behind a proxy that delays requests and loses answers
    Serve,
    /// Batches at the limits, in a process with a cap on its memory that is ended with SIGKILL
    Extreme,
    /// Three real servers on one shared log, whose primary gets SIGKILL, SIGSTOP or SIGTERM
    Failover,
    /// The same through a client library, behind --driver, which also has to keep leases, scans and feeds right
    Client,
    /// Three simulated nodes with pauses, wipes, partitions and late appends; a seed replays it exactly
    SimFailover,
    /// A simulated log and archive that lose objects, are put back or give a gateway's answers, and a clock that jumps
    SimStorage,
    /// Three simulated nodes on a slow link, with disks and a quota that fill; the store has to keep serving
    SimProgress,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Counts {
    pub(crate) rounds: u64,
    /// Kills, power cuts, I/O faults, full disks, damaged stores or failovers.
    pub(crate) crashes: u64,
    /// How many of them came while the store was being created or recovered.
    pub(crate) while_opening: u64,
    /// How many damaged stores refused to answer. The others answered rightly.
    pub(crate) damage_refused: u64,
    pub(crate) commits: u64,
    pub(crate) fence_changes: u64,
    pub(crate) transactions: u64,
    pub(crate) repeats: u64,
    pub(crate) refusals: u64,
    /// Calls whose outcome a crash left unknown.
    pub(crate) unanswered: u64,
    /// Commits that a watcher got.
    pub(crate) watched: u64,
    /// Restores from an archive.
    pub(crate) restores: u64,
}

pub(crate) enum RoundError {
    /// The store broke a promise.
    Violation(String),
    /// The test could not go on.
    Error(Error),
}

pub(super) type RoundResult<T = ()> = Result<T, RoundError>;

impl From<Error> for RoundError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<String> for RoundError {
    fn from(broken: String) -> Self {
        Self::Violation(broken)
    }
}

pub(crate) struct Round<'a> {
    pub(super) seed: u64,
    /// An empty directory.
    pub(super) dir: PathBuf,
    pub(super) history: Vec<Event>,
    pub(super) counts: &'a mut Counts,
    /// Asked between crashes.
    go_on: &'a dyn Fn(&Counts) -> bool,
}

impl<'a> Round<'a> {
    pub(crate) fn new(
        seed: u64,
        dir: &Path,
        counts: &'a mut Counts,
        go_on: &'a dyn Fn(&Counts) -> bool,
    ) -> Self {
        Self { seed, dir: dir.into(), history: Vec::new(), counts, go_on }
    }

    /// One event a line, as JSON.
    pub(crate) fn write_history(&self, to: impl Write) -> io::Result<()> {
        let mut to = io::BufWriter::new(to);
        for event in &self.history {
            serde_json::to_writer(&mut to, event)?;
            writeln!(to)?;
        }
        to.flush()
    }

    /// Records what the store holds at the round's end, after the watcher has caught up with it.
    pub(super) fn add_last_dump(&mut self, store: &Store) -> Result<(), Error> {
        let watcher = Watcher::new(self.seed, &self.history);
        Embedded::found(store, Some(watcher), &mut |event| self.history.push(event)).map(drop)
    }

    pub(super) fn goes_on(&self) -> bool {
        (self.go_on)(self.counts)
    }

    pub(super) fn count_crash(&mut self, while_opening: bool) {
        self.counts.crashes += 1;
        self.counts.while_opening += u64::from(while_opening);
    }

    pub(super) fn judge(&self) -> RoundResult {
        judge::judge(&self.history).map_err(RoundError::Violation)
    }

    /// Judges the history, and adds it to the counts.
    pub(super) fn conclude(&mut self) -> RoundResult {
        let (mut calls, counts) = (Vec::new(), &mut *self.counts);
        for event in &self.history {
            let (number, answer) = match event {
                Event::Sent(call) => {
                    calls.push(call);
                    counts.unanswered += 1;
                    continue;
                }
                Event::Answered(_, Answer::Failed(_)) => continue,
                Event::Answered(number, answer) => (*number, answer),
                _ => {
                    counts.watched +=
                        u64::from(matches!(event, Event::Watched(Watched::Commit { .. })));
                    counts.restores += u64::from(matches!(event, Event::Restored(_)));
                    continue;
                }
            };
            counts.unanswered -= 1;
            match answer {
                Answer::Owned(_, receipt) | Answer::Committed(receipt) if receipt.repeat => {
                    counts.repeats += 1
                }
                Answer::Owned(..) | Answer::Committed(_) => {
                    counts.commits += 1;
                    counts.fence_changes += u64::from(!matches!(calls[number], Call::Write { .. }));
                }
                Answer::Transferred(_) => {
                    counts.commits += 1;
                    counts.transactions += 1;
                }
                Answer::Refused(_) | Answer::Overdrawn(_) => counts.refusals += 1,
                Answer::Read(_) | Answer::Failed(_) => {}
            }
        }
        self.judge()
    }
}

/// For a node that finds damage in a shared log which nothing has harmed.
pub(super) fn broken_log(error: Error) -> RoundError {
    RoundError::Violation(format!("a node found the log broken: {error}"))
}

/// For `map_err`, where nothing but the store itself can be at fault.
pub(super) fn unexpected_failure(error: Error) -> RoundError {
    RoundError::Violation(format!("the store failed with nothing wrong around it: {error}"))
}
