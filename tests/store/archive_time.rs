//! An archive whose store has a wrong wall clock.
#![cfg(feature = "log-s3")]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use fencekv::{Clock, Options, Owner, Store, Until};

use crate::archive::{Dirs, at, await_shipped};
use crate::helpers::{SCOPE, eventually};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// It runs, and a test can let more time pass, or set the wall clock alone.
#[derive(Clone)]
pub struct MovableClock(Arc<Mutex<(Instant, Duration, i64)>>);

impl MovableClock {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), Duration::ZERO, 0))))
    }

    pub fn let_pass(&self, time: Duration) {
        self.0.lock().unwrap().1 += time;
    }

    pub fn make_wrong_by(&self, seconds: i64) {
        self.0.lock().unwrap().2 = seconds;
    }
}

impl Clock for MovableClock {
    fn elapsed(&self) -> Duration {
        let (started, passed, _) = *self.0.lock().unwrap();
        started.elapsed() + passed
    }

    fn wall(&self) -> SystemTime {
        let start = 1_900_000_000 + self.0.lock().unwrap().2;
        SystemTime::UNIX_EPOCH + seconds(start) + self.elapsed()
    }
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count as u64)
}

struct Archived {
    owner: Owner,
    store: Store,
    clock: MovableClock,
    dirs: Dirs,
}

impl Archived {
    fn new(options: fn(Options) -> Options) -> Self {
        let (dirs, clock) = (Dirs::new(), MovableClock::new());
        let store =
            options(dirs.options()).clock(clock.clone()).create(dirs.path("store")).unwrap();
        let owner = store.take_over(SCOPE, "a").unwrap();
        await_shipped(&store);
        Self { owner, store, clock, dirs }
    }

    /// It is given no option of the archive.
    fn reopen(&mut self) {
        self.store.close().unwrap();
        self.store =
            Options::new().clock(self.clock.clone()).open(self.dirs.path("store")).unwrap();
        self.owner = self.store.resume(self.owner.token()).unwrap();
    }

    /// Lets the time pass, sets `n`, and lets the archive finish its work. Returns the commit's position.
    fn later(&mut self, time: i64, n: u64) -> u64 {
        self.clock.let_pass(seconds(time));
        let position = self.owner.put("n", n.to_string()).unwrap().position.get();
        await_shipped(&self.store);
        self.reopen();
        position
    }

    fn first_position(&self) -> u64 {
        self.store.close().unwrap();
        self.dirs.spans()[0].0
    }
}

#[test]
fn a_time_that_the_clock_showed_twice_is_refused_with_both_positions() {
    // The second time no commit shows how far the clock had come before it was set back.
    for has_a_commit_between in [true, false] {
        let mut store = Archived::new(|it| it.archive_retention(seconds(2 * HOUR)));
        let early = store.clock.wall();
        let good = store.later(60, 1);
        let before_the_mistake = store.clock.wall() + seconds(HOUR / 2);
        if has_a_commit_between {
            store.later(HOUR, 1);
        } else {
            store.clock.let_pass(seconds(HOUR));
            store.reopen();
        }
        store.clock.make_wrong_by(-HOUR);
        let mistake = store.later(60, 666);
        store.later(HOUR / 2, 667);

        let refusal = store.dirs.restore(Until::Time(before_the_mistake)).unwrap_err().to_string();
        assert!(refusal.ends_with(&format!(": {good}, {mistake}")), "{refusal}");
        assert_eq!(store.dirs.restore(at(good)), Ok((good, 1)));
        assert_eq!(store.dirs.restore(Until::Time(early)), Ok((1, 0)));
    }
}

#[test]
fn a_time_after_the_last_commit_is_restored_only_if_the_store_was_known_to_be_idle_then() {
    let mut store = Archived::new(|it| it);
    let last = store.later(1, 1);
    let idle = Until::Time(store.clock.wall() + seconds(HOUR));
    let restore = |options: Options| store.dirs.restore_with(options, idle);
    let on_the_same_clock = || restore(Options::new().clock(store.clock.clone()));
    assert_eq!(on_the_same_clock().unwrap_err().name(), "invalid");
    store.clock.let_pass(seconds(2 * HOUR));
    eventually(|| on_the_same_clock() == Ok((last, 1)));
    // By this clock the store's was ahead, and may have been set back before commits that are lost.
    assert_eq!(restore(Options::new().clock(MovableClock::new())).unwrap_err().name(), "invalid");
}

#[test]
fn a_clock_that_is_ahead_deletes_nothing() {
    let mut store = Archived::new(|it| it);
    for day in 1..=6 {
        store.later(DAY, day);
    }
    for error in [30 * DAY, 365 * DAY, 0] {
        store.clock.make_wrong_by(error);
        store.later(2, 7);
    }
    assert_eq!(store.first_position(), 0);
}

#[test]
fn snapshots_and_trimming_go_on_after_a_commit_from_next_year_and_with_a_clock_that_stays_behind() {
    for lasting_error in [0, -365 * DAY] {
        let mut store = Archived::new(|it| it);
        store.clock.make_wrong_by(365 * DAY);
        let from_next_year = store.later(4 * DAY, 1);
        store.clock.make_wrong_by(lasting_error);
        let positions = [2, 3, 4, 5].map(|n| store.later(4 * DAY, n));
        // The last week began between the second of these and the third.
        assert!((from_next_year + 1..=positions[1]).contains(&store.first_position()));
    }
}

#[test]
fn the_retention_is_remembered_also_while_the_archive_is_switched_off() {
    let mut store = Archived::new(|it| it.archive_retention(seconds(90 * DAY)));
    store.later(50 * DAY, 1);
    store.store.close().unwrap();
    for options in [Options::new().no_archive(), store.dirs.options()] {
        options.clock(store.clock.clone()).open(store.dirs.path("store")).unwrap();
    }
    store.reopen();
    store.later(30 * DAY, 2);
    assert_eq!(store.first_position(), 0);
    store.reopen();
    store.later(61 * DAY, 3);
    assert!(store.first_position() > 0);
}
