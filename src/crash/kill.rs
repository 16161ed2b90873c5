//! Real processes, ended with SIGKILL.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::child::Child;
use super::history::{Event, Survey};
use super::round::{Judged, Round, unprovoked};
use super::workload::Mood;

pub(super) const LIVES: usize = 12;

pub(super) fn round(round: &mut Round) -> Judged {
    let (store, mut killer) = (round.dir.join("store"), Killer::new(round.seed));
    for _ in 0..LIVES {
        let opened = killer.run_and_kill(round, &store)?;
        round.count_crash(!opened);
        if !round.goes_on() {
            break;
        }
    }
    last_look(round, &store)
}

pub(super) struct Killer {
    rng: Rng,
    /// How long the store last took to open, so that a kill can be aimed inside that time.
    opening: Duration,
}

impl Killer {
    pub(super) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), opening: Duration::from_millis(20) }
    }

    /// Returns whether the child lived to see the store open.
    pub(super) fn run_and_kill(&mut self, round: &mut Round, store: &Path) -> Judged<bool> {
        let mut child = Child::start(round, store)?;
        if self.rng.u8(..4) == 0 {
            sleep(self.opening.mul_f64(self.rng.f64()));
        } else {
            self.opening = child.await_opening()?;
            child.await_events(self.rng.usize(..400))?;
            // Otherwise the kill would always come just after an answer.
            sleep(Duration::from_micros(self.rng.u64(..1000)));
        }
        let (opened, stopped) = child.kill(round)?;
        stopped.map_or(Ok(opened), |error| Err(unprovoked(error)))
    }
}

/// Reopens the store after its last crash, and judges the round.
pub(super) fn last_look(round: &mut Round, store: &Path) -> Judged {
    if round.history.is_empty() {
        return Ok(());
    }
    let options = Mood::new(round.seed).options();
    let opened = options.verify(store).and_then(|_| options.open(store));
    let survey = opened.and_then(|store| Survey::of(&store)).map_err(unprovoked)?;
    round.history.push(Event::Found(survey));
    round.conclude()
}
