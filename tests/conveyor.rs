//! The commit queue's own source under shuttle, which tries many schedules of its threads and
//! fails on any that leaves one asleep for good.

#[allow(dead_code)]
#[path = "../src/commit/conveyor.rs"]
mod conveyor;
#[allow(dead_code)]
#[path = "../src/commit/queue.rs"]
mod queue;

mod sync {
    pub use shuttle::sync::{Condvar, Mutex, MutexGuard};
}

mod words {
    pub fn shielded(call: impl FnOnce()) {
        call();
    }

    pub fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
        result.unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

use std::future::poll_fn;
use std::sync::Arc;

use conveyor::{Conveyor, Stages};
use queue::{Bound, Group, Ticket};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::{Mutex, mpsc};
use shuttle::thread::{self, JoinHandle};
use shuttle::{Config, Runner};

/// A job is the channel for its answer.
type Job = mpsc::Sender<()>;

/// Each lock is held while its stage runs, and holds the last ticket that passed it.
#[derive(Default)]
struct Relay {
    logged: Mutex<Ticket>,
    applied: Mutex<Ticket>,
}

fn pass(stage: &Mutex<Ticket>, group: &Group<Job>) {
    let mut last = stage.try_lock().expect("one thread in a stage at a time");
    thread::yield_now();
    assert!(group.last_ticket > *last, "groups keep their order");
    *last = group.last_ticket;
}

impl Stages for Relay {
    type Job = Job;
    type Logged = Group<Job>;

    fn log(&self, group: Group<Job>) -> Group<Job> {
        pass(&self.logged, &group);
        group
    }

    fn apply(&self, group: Group<Job>) {
        pass(&self.applied, &group);
        group.jobs.iter().for_each(|job| job.send(()).unwrap());
    }

    fn settle(&self) {}
}

fn spawn<T: Send + 'static>(
    conveyor: &Arc<Conveyor<Relay>>,
    work: impl FnOnce(&Conveyor<Relay>) -> T + Send + 'static,
) -> JoinHandle<T> {
    let conveyor = conveyor.clone();
    thread::spawn(move || work(&conveyor))
}

/// Runs `scenario` beside two workers, on a queue so short that callers have to wait for room.
fn explore(scenario: fn(&Arc<Conveyor<Relay>>)) {
    let run = move || {
        let conveyor = Arc::new(Conveyor::new(Relay::default(), Bound { jobs: 2, weight: 10 }));
        let workers = [(); 2].map(|()| spawn(&conveyor, Conveyor::work));
        scenario(&conveyor);
        conveyor.close();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    };
    Runner::new(RandomScheduler::new_from_seed(1, 1000), Config::new()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 4, 1000), Config::new()).run(run);
}

/// Sends `count` jobs, and waits for the answer to each that was not refused. Returns how many.
fn call(conveyor: &Conveyor<Relay>, count: usize, lend_a_hand: bool) -> usize {
    let (job, answers) = mpsc::channel();
    let pushed = (0..count).filter_map(|n| conveyor.push(job.clone(), 3 * n, lend_a_hand).ok());
    let admit =
        |(ticket, _)| shuttle::future::block_on(poll_fn(|cx| conveyor.poll_room(ticket, cx)));
    let accepted = pushed.map(admit).count();
    (0..accepted).for_each(|_| answers.recv().unwrap());
    accepted
}

#[test]
fn no_wake_up_is_lost() {
    explore(|conveyor| {
        let callers =
            [true, false, false].map(|helps| spawn(conveyor, move |it| call(it, 3, helps)));
        callers.into_iter().for_each(|caller| assert_eq!(caller.join().unwrap(), 3));
    });
}

#[test]
fn a_caller_who_awaits_its_group_wakes_to_find_its_answer() {
    fn block_thrice(conveyor: &Conveyor<Relay>) {
        for _ in 0..3 {
            let (job, answer) = mpsc::channel();
            let (_, group) = conveyor.push(job, 1, true).ok().unwrap();
            conveyor.await_group(group.expect("room for both callers"));
            answer.try_recv().unwrap();
        }
    }
    explore(|conveyor| {
        let callers = [(); 2].map(|()| spawn(conveyor, block_thrice));
        callers.into_iter().for_each(|caller| caller.join().unwrap());
    });
}

#[test]
fn closing_answers_all_that_it_accepted_and_never_deadlocks() {
    explore(|conveyor| {
        let callers = [true, false].map(|helps| spawn(conveyor, move |it| call(it, 3, helps)));
        let second_closer = spawn(conveyor, Conveyor::close);
        conveyor.close();
        assert_eq!(call(conveyor, 1, false), 0);
        second_closer.join().unwrap();
        callers.into_iter().for_each(|caller| _ = caller.join().unwrap());
    });
}

#[test]
fn a_job_that_is_withdrawn_while_it_waits_for_room_strands_nobody_behind_it() {
    explore(|conveyor| {
        let callers = [(); 2].map(|()| spawn(conveyor, |it| call(it, 3, false)));
        let (job, answer) = mpsc::channel();
        let (ticket, _) = conveyor.push(job, 10, false).ok().unwrap();
        if conveyor.withdraw(ticket).is_none() {
            answer.recv().unwrap();
        }
        callers.into_iter().for_each(|caller| assert_eq!(caller.join().unwrap(), 3));
    });
}
