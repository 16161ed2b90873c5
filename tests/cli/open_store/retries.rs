//! Conditions, operation ids, sequences and effects.

use serde_json::{Value, json};

use crate::helpers::{Place, assert_has, assert_says, column};

pub fn a_write_whose_condition_fails_exits_4_and_changes_nothing(store: &Place) {
    let owner = store.take_over("a");
    owner.run("put billing k 0 --if-present").refused(4, "condition_failed");
    let version = owner.run("put billing k 1 --if-absent").json()["position"].to_string();
    for command in [
        "put billing k 0 --if-absent",
        "put billing k 0 --if-value 2",
        "put billing k 0 --if-version 99",
        "delete billing k --if-value 2",
    ] {
        assert_says(&owner.run(command).fails(4), "key \"k\"");
    }
    owner.run("put billing k 2 --if-present --if-value 1 --if-version").arg(version).ok();
    assert_eq!(store.run("get billing k").ok(), "2");
}

pub fn a_batch_says_which_of_its_conditions_failed(store: &Place) {
    let owner = store.take_over("a");
    owner.run("put billing k v").ok();
    let conditions = json!([
        { "present": { "key": "k" } },
        { "value": { "key": "k", "value": "v" } },
        { "version": { "key": "k", "version": 2 } },
        { "absent": { "key": "j" } },
    ]);
    let batch = json!({ "conditions": conditions, "ops": [{"put": {"key": "j", "value": "v"}}] });
    let answers = owner.apply([&batch, &batch]).exits(4).lines();
    assert_eq!(answers[0]["ok"], true);
    assert_has(&answers[1], json!({ "error": "condition_failed", "index": 3, "line": 2 }));
}

pub fn only_an_operation_id_makes_two_equal_writes_one(store: &Place) {
    let owner = store.take_over("a");
    let write = |flags| owner.run(&format!("put billing k v {flags}")).json();
    let receipts = ["", "", "--op-id a1", "--op-id a1"].map(write);
    assert_eq!(column(&receipts, "position"), [2, 3, 4, 4]);
    assert_eq!(column(&receipts, "repeat"), [false, false, false, true]);
    owner.run("put billing k other --op-id a1").refused(4, "conflict");
    assert_eq!(store.run("get billing k").ok(), "v");
}

pub fn a_replaced_owner_gets_its_own_receipt_and_never_its_successors(store: &Place) {
    let old = store.take_over("a");
    old.run("put billing k old --op-id a1").ok();
    let new = store.take_over("b");
    new.run("put billing k new --op-id b1").ok();

    for owner in [&old, &new] {
        let receipt = owner.run("put billing k old --op-id a1").json();
        assert_has(&receipt, json!({ "position": 2, "generation": 1, "repeat": true }));
    }
    old.run("put billing k new --op-id b1").refused(3, "stale");
    assert_eq!(store.run("get billing k").ok(), "new");
}

pub fn outcome_tells_a_replaced_owner_what_committed(store: &Place) {
    let old = store.take_over("a");
    old.run("put billing k v --op-id a1 --since 1").ok();
    store.take_over("b");
    let outcome = old.run("outcome billing a1 --since 1").json();
    assert_has(&outcome, json!({ "outcome": "committed", "position": 2 }));
    assert_eq!(old.run("outcome billing a2 --since 1").json()["outcome"], "not_committed");
}

pub fn a_sequence_moves_only_from_where_it_is_and_survives_a_takeover(store: &Place) {
    let step = |from: u64, to: u64, key| {
        let advance = json!({ "advance": { "stream": "offset", "from": from, "to": to } });
        json!({ "ops": [advance, { "put": { "key": key, "value": "v" } }] })
    };
    let owner = store.take_over("a");
    assert_eq!(owner.run("sequence billing offset").ok(), "0\n");
    let steps = [(0, 5, "a"), (0, 5, "a"), (0, 5, "x"), (5, 9, "b"), (0, 5, "a"), (9, 9, "x")];
    let ended = owner.apply(steps.map(|(from, to, key)| step(from, to, key))).exits(4);
    assert_eq!(
        ended.verdicts(),
        ["ok", "repeat", "conflict", "ok", "sequence_mismatch", "invalid"]
    );
    assert_eq!(ended.lines()[4]["current"], 9);

    store.take_over("b").apply([step(9, u64::MAX, "c")]).ok();
    assert_eq!(store.run("sequence billing offset").json(), json!({ "number": u64::MAX }));
    assert_eq!(store.keys(), ["a", "b", "c"]);
}

fn begin(key: &str, protection: &str) -> Value {
    json!({ "begin_effect": { "key": key, "protection": protection, "intent": "pay" } })
}

pub fn effects_lists_what_is_unresolved_and_what_may_be_done_about_it(store: &Place) {
    let protections = ["coordinated", "fenced", "idempotent", "transactional", "unprotected"];
    store.take_over("a").apply([json!({ "ops": protections.map(|it| begin(it, it)) })]).ok();

    let new = store.take_over("b");
    let effects = new.run("effects billing").json_lines();
    assert_eq!(column(&effects, "protection"), protections);
    assert_eq!(
        column(&effects, "recovery"),
        ["ask_coordinator", "fence_then_look", "repeat", "ask_coordinator", "reconcile"]
    );
    let origin = json!({ "intent": "pay", "generation": 1, "incarnation": store.incarnation() });
    assert_has(&effects[0], origin);

    let resolve = json!({ "ops": [{ "resolve_effect": { "key": "fenced", "outcome": "done" } }] });
    assert_eq!(new.apply([&resolve, &resolve]).exits(4).verdicts(), ["ok", "conflict"]);
    assert_eq!(store.run("effects billing").ok().lines().count(), 4);
}

pub fn a_journal_of_many_pages_shows_every_effect_once(store: &Place) {
    let keys: Vec<_> = (0..2001).map(|number| format!("e{number:04}")).collect();
    let ops: Vec<_> = keys.iter().map(|key| begin(key, "idempotent")).collect();
    store.take_over("a").apply([json!({ "ops": ops })]).ok();
    assert_eq!(column(&store.run("effects billing").json_lines(), "key"), keys);
}
