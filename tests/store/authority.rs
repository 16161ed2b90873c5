//! An authority of the user's own, which may be slow, down or broken.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fencekv::{Authority, Change, Claim, Grant, Options, Store, Takeover, Vouch};

use crate::helpers::*;

/// Answers as the holder's name tells it to.
#[derive(Clone, Default)]
struct Coordinator {
    name: &'static str,
    asked: Arc<AtomicUsize>,
    gate: Gate,
}

impl Authority for Coordinator {
    fn name(&self) -> &str {
        self.name
    }

    fn vouch(&self, grant: &Grant) -> Vouch {
        self.asked.fetch_add(1, SeqCst);
        match grant.token().holder() {
            "loser" => return Vouch::No("it lost the election".into()),
            "unlucky" => return Vouch::Unavailable("no quorum".into()),
            "fatal" => panic!("the coordinator has a bug"),
            "slow" => self.gate.pass(),
            _ => {}
        }
        Vouch::Yes
    }
}

fn coordinated() -> (Fixture, Coordinator) {
    let coordinator = Coordinator { name: "coordinator", ..Coordinator::default() };
    (Fixture::with(Options::new().authority(coordinator.clone())), coordinator)
}

fn grant(store: &Store, scope: &str, holder: &str, generation: u64) -> Grant {
    let incarnation = store.create_scope(scope).unwrap().incarnation;
    Grant::new(&Claim::new(scope, holder).unwrap(), incarnation, generation)
}

#[test]
fn an_authority_that_refuses_fails_or_panics_admits_nobody() {
    let (store, _) = coordinated();
    let owner = store.install(&grant(&store, SCOPE, "a", 1)).unwrap();
    for (holder, name, cause) in [
        ("loser", "not_authorized", "it lost the election"),
        ("unlucky", "unavailable", "no quorum"),
        ("fatal", "unavailable", "panicked"),
    ] {
        let grant = grant(&store, SCOPE, holder, 2);
        for answer in [store.install(&grant), store.attempt(Takeover::grant(&grant))] {
            let error = answer.unwrap_err();
            assert!(error.name() == name && error.to_string().contains(cause), "{error}");
        }
    }
    assert_eq!(refusal(store.take_over(SCOPE, "b")), "not_authorized");
    assert_eq!(owner.put("k", "v").unwrap().generation, 1);
}

#[test]
fn an_authority_is_not_asked_about_writes_retries_or_stale_grants() {
    let (mut store, coordinator) = coordinated();
    let current = grant(&store, SCOPE, "a", 7);
    let owner = store.install(&current).unwrap();
    owner.put("k", "v").unwrap();
    store.reopen();

    assert_repeats(store.install(&current).map(|it| it.receipt()), owner.receipt());
    assert_eq!(refusal(store.install(&grant(&store, SCOPE, "b", 6))), "stale");
    assert_eq!(coordinator.asked.load(SeqCst), 1);
}

#[test]
fn a_slow_authority_delays_neither_another_scope_nor_the_current_owner() {
    let (store, coordinator) = coordinated();
    let old = store.install(&grant(&store, SCOPE, "a", 41)).unwrap();
    let shut = coordinator.gate.shut();
    let slow = store.submit_takeover(Takeover::grant(&grant(&store, SCOPE, "slow", 42)));
    coordinator.gate.wait_until_it_holds(1);

    let other = store.attempt(Takeover::grant(&grant(&store, "other", "b", 1))).unwrap();
    other.put("k", "v").unwrap();
    old.put("k", "still mine").unwrap();
    drop(shut);
    assert_eq!(slow.wait().unwrap().get("k").unwrap().unwrap(), b"still mine");
}

#[test]
fn the_mark_and_the_incarnation_are_compared_again_after_the_authority_answers() {
    let (store, coordinator) = coordinated();
    let overtaken_by = |generation, rival: &dyn Fn()| {
        let shut = coordinator.gate.shut();
        let slow =
            store.submit_takeover(Takeover::grant(&grant(&store, SCOPE, "slow", generation)));
        coordinator.gate.wait_until_it_holds(1);
        rival();
        drop(shut);
        refusal(slow.wait())
    };
    let install = || drop(store.install(&grant(&store, SCOPE, "b", 42)).unwrap());
    assert_eq!(overtaken_by(41, &install), "stale");
    assert_eq!(overtaken_by(43, &|| _ = store.operate(Change::reincarnate)), "other_incarnation");
    assert_eq!(store.mark(), 0);
}

#[test]
fn a_hung_authority_does_not_hold_up_close_and_installs_nothing_afterwards() {
    let (mut store, coordinator) = coordinated();
    let shut = coordinator.gate.shut();
    let slow = store.submit_takeover(Takeover::grant(&grant(&store, SCOPE, "slow", 1)));
    coordinator.gate.wait_until_it_holds(1);
    store.reopen();
    drop(shut);
    assert_eq!((refusal(slow.wait()), store.mark()), ("closed", 0));
}

#[test]
fn an_install_that_succeeds_is_not_counted_as_a_refusal() {
    let (store, _) = coordinated();
    store.install(&grant(&store, SCOPE, "a", 1)).unwrap();
    assert_eq!(store.stats().unwrap().counters.refusals, [].into());
}

#[test]
fn a_store_does_not_open_under_an_authority_of_another_name() {
    let (store, coordinator) = coordinated();
    store.close().unwrap();
    let other = Options::new().authority(Coordinator { name: "other", ..coordinator });
    assert_eq!(refusal(other.open(store.path())), "wrong_scheme");
    assert_eq!(refusal(Store::open(store.path())), "wrong_scheme");
}
