//! Worker A is paused or killed before each of its steps, and B takes over.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;
use std::{env, thread};

use fencekv::{EffectState, Error, ErrorClass, Protection};
use tempfile::TempDir;

use crate::payments::Result;
use crate::payments::service::{Client, Service};
use crate::payments::worker::{self, SCOPE, Site, Step};

type Orders = &'static [(&'static str, &'static str)];

const ONE_ORDER: Orders = &[("7", "1200")];
const TWO_ORDERS: Orders = &[("7", "1200"), ("8", "350")];
const SOCKET: &str = "payments.sock";

#[test]
fn a_worker_paused_at_any_step_and_resumed_after_its_successor_changes_nothing() {
    let steps = steps_of_a_whole_run(TWO_ORDERS);
    for pause in 0..steps.len() {
        let site = pause_and_resume(TWO_ORDERS, pause, usize::MAX).0;
        assert_issuers(&site.site, TWO_ORDERS, &steps[..pause]);
    }
}

#[test]
fn a_worker_paused_at_any_step_and_resumed_at_any_step_of_its_successor_does_no_harm() {
    for pause in 0..steps_of_a_whole_run(ONE_ORDER).len() {
        let resumptions = (0..).take_while(|&resume| pause_and_resume(ONE_ORDER, pause, resume).1);
        assert!(resumptions.count() >= 4, "B takes four steps even with nothing left to do");
    }
}

#[test]
fn a_worker_killed_at_any_step_leaves_a_journal_from_which_its_successor_finishes() {
    if let (Some(dir), Ok(step)) = (env::var_os("VICTIM_DIR"), env::var("VICTIM_STEP")) {
        return work_until_killed(dir.as_ref(), step.parse().unwrap());
    }
    let steps = steps_of_a_whole_run(TWO_ORDERS);
    for kill in 0..steps.len() {
        println!("A is killed before step {kill}, {:?}", steps[kill]);
        let (dir, service) = start_service();
        kill_a_worker(dir.path(), kill);

        let site = Site::open(dir.path(), service.client()).unwrap();
        assert_journal_is_true(&site, TWO_ORDERS);
        assert_journal_lists_what_a_left(&site, &steps[..kill]);
        worker::run(&site, "B", &mut |_| Ok(())).unwrap();
        assert_all_is_done_once(&site, TWO_ORDERS);
        assert_issuers(&site, TWO_ORDERS, &steps[..kill]);
    }
}

/// Dropped in this order.
struct Stage {
    site: Site,
    _service: Service,
    _dir: TempDir,
}

impl Stage {
    fn new(orders: Orders) -> Self {
        let (dir, service) = start_service();
        Self { site: site_with(dir.path(), orders), _service: service, _dir: dir }
    }
}

fn start_service() -> (TempDir, Service) {
    let dir = tempfile::tempdir().unwrap();
    let service = Service::start(crate::payments_program(), &dir.path().join(SOCKET)).unwrap();
    (dir, service)
}

fn site_with(dir: &Path, orders: Orders) -> Site {
    let site = Site::open(dir, Client(dir.join(SOCKET))).unwrap();
    let shop = site.orders.take_over(SCOPE, "shop").unwrap();
    for (id, cents) in orders {
        shop.put(format!("due/{id}"), cents).unwrap();
    }
    site
}

/// Taken from a real run, so that a step added to the worker is interrupted too.
fn steps_of_a_whole_run(orders: Orders) -> Vec<Step> {
    let (stage, mut steps) = (Stage::new(orders), Vec::new());
    let mut note = |step| {
        steps.push(step);
        Ok(())
    };
    worker::run(&stage.site, "A", &mut note).unwrap();
    assert_all_is_done_once(&stage.site, orders);
    steps
}

/// Runs a worker that calls `interrupt` before its step of that number.
fn run_with(site: &Site, name: &str, number: usize, mut interrupt: impl FnMut()) -> Result<()> {
    let mut numbers = 0..;
    worker::run(site, name, &mut |step| {
        if numbers.next() == Some(number) {
            println!("{name} stops before {step:?}");
            interrupt();
        }
        Ok(())
    })
}

/// A pauses before its step `pause`, and wakes before B's step `resume` or else when B is done.
/// Also says whether B had such a step.
fn pause_and_resume(orders: Orders, pause: usize, resume: usize) -> (Stage, bool) {
    let stage = Stage::new(orders);
    let site = &stage.site;
    let woke_meanwhile = thread::scope(|threads| {
        let ((paused, has_paused), (wake, woken)) = (mpsc::channel(), mpsc::channel());
        let mut a = Some(threads.spawn(move || {
            run_with(site, "A", pause, || {
                paused.send(()).unwrap();
                woken.recv().unwrap()
            })
        }));
        has_paused.recv().unwrap();
        assert_journal_is_true(site, orders);

        let mut wake_a = || {
            let Some(a) = a.take() else { return false };
            let published = invoices(site, orders);
            wake.send(()).unwrap();
            let refusal = a.join().unwrap().unwrap_err();
            let class = refusal.downcast_ref().map(Error::class);
            assert_eq!(class, Some(ErrorClass::Fenced), "{refusal}");
            for (before, after) in published.into_iter().zip(invoices(site, orders)) {
                assert!(before.is_none() || before == after, "{before:?} became {after:?}");
            }
            assert_journal_is_true(site, orders);
            true
        };
        run_with(site, "B", resume, || assert!(wake_a())).unwrap();
        !wake_a()
    });
    assert_all_is_done_once(site, orders);
    (stage, woke_meanwhile)
}

fn kill_a_worker(dir: &Path, step: usize) {
    let mut command = crate::only(
        "interrupted::a_worker_killed_at_any_step_leaves_a_journal_from_which_its_successor_finishes",
    );
    command.env("VICTIM_DIR", dir).env("VICTIM_STEP", step.to_string());
    let mut victim = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(victim.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("A stops before")));
    victim.kill().unwrap();
    assert_eq!(victim.wait().unwrap().signal(), Some(9));
}

fn work_until_killed(dir: &Path, step: usize) {
    let wait = || {
        // This returns only if the test has died first.
        io::read_to_string(io::stdin()).unwrap();
        std::process::exit(1)
    };
    run_with(&site_with(dir, TWO_ORDERS), "A", step, wait).unwrap();
}

fn invoices(site: &Site, orders: Orders) -> Vec<Option<String>> {
    let invoice = |id| site.bucket.get(&format!("invoice/{id}")).unwrap();
    orders.iter().map(|(id, _)| invoice(id).map(|it| String::from_utf8(it).unwrap())).collect()
}

/// The ids of the payments that the service made for an order.
fn payments(site: &Site, id: &str, cents: &str) -> Vec<String> {
    let (statement, ending) = (site.payments.statement().unwrap(), format!(" charge/{id} {cents}"));
    statement.iter().filter_map(|line| line.strip_suffix(&ending)).map(String::from).collect()
}

/// At any moment: nothing has happened that the journal does not list, and an outcome is what did.
fn assert_journal_is_true(site: &Site, orders: Orders) {
    let view = site.orders.view(SCOPE).unwrap();
    for ((id, cents), invoice) in orders.iter().zip(invoices(site, orders)) {
        let billed = view.get(format!("billed/{id}")).unwrap().is_some();
        assert_eq!(view.get(format!("due/{id}")).unwrap().is_none(), billed);

        let charge = (format!("charge/{id}"), payments(site, id, cents));
        for (key, happened) in [charge, (format!("invoice/{id}"), Vec::from_iter(invoice))] {
            let entry = view.effect(&key).unwrap();
            assert_eq!(entry.is_some(), billed, "{key}");
            match entry {
                None => assert!(happened.is_empty(), "{key} happened with no intent"),
                Some(EffectState::Unresolved(effect)) => {
                    assert_eq!(effect.intent, cents.as_bytes())
                }
                Some(EffectState::Resolved { outcome, .. }) => {
                    assert_eq!(happened, [String::from_utf8(outcome).unwrap()], "{key}");
                }
                Some(other) => panic!("{other:?}"),
            }
        }
    }
}

fn assert_journal_lists_what_a_left(site: &Site, taken: &[Step]) {
    let a = site.orders.scope(SCOPE).unwrap();
    let left = site.orders.view(SCOPE).unwrap().unresolved_effects().unwrap();
    let left: Vec<_> = left.map(|effect| effect.unwrap()).collect();
    assert!(left.iter().all(|it| (it.incarnation, it.generation) == (a.incarnation, a.generation)));
    for (protection, record) in
        [(Protection::Idempotent, Step::RecordCharge), (Protection::Fenced, Step::RecordInvoice)]
    {
        let listed = left.iter().filter(|effect| effect.protection == protection).count();
        assert_eq!(listed, times(Step::Bill, taken) - times(record, taken), "{protection}");
    }
}

fn assert_all_is_done_once(site: &Site, orders: Orders) {
    assert_journal_is_true(site, orders);
    let view = site.orders.view(SCOPE).unwrap();
    assert_eq!(view.prefix("billed/").unwrap().count(), orders.len());
    assert_eq!(view.unresolved_effects().unwrap().count(), 0);
    assert_eq!(site.payments.statement().unwrap().len(), orders.len());
}

/// The invoices that A published before it stopped stay its own, and all the others are B's.
fn assert_issuers(site: &Site, orders: Orders, taken: &[Step]) {
    let expected = orders.iter().enumerate().map(|(index, (_, cents))| {
        let issuer = if index < times(Step::Publish, taken) { "A" } else { "B" };
        Some(format!("{cents} cents, issued by {issuer}"))
    });
    assert_eq!(invoices(site, orders), expected.collect::<Vec<_>>());
}

fn times(step: Step, taken: &[Step]) -> usize {
    taken.iter().filter(|&&it| it == step).count()
}
