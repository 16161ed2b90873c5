//! Conditions, and pipelines that stop at the first failure.

use fencekv::{Condition, Error, Options};

use crate::helpers::*;

#[test]
fn each_condition_holds_exactly_when_it_says() {
    let store = Fixture::new();
    let owner = store.owner("a");
    let earlier = owner.put("k", "v").unwrap().position;
    let latest = owner.put("k", "v").unwrap().position;
    for (condition, of_the_key, of_a_missing_key) in [
        (Condition::Absent, false, true),
        (Condition::Present, true, false),
        (Condition::Value(b"v".into()), true, false),
        (Condition::Value(vec![]), false, false),
        (Condition::Version(latest), true, false),
        (Condition::Version(earlier), false, false),
        (Condition::Version(0.into()), false, false),
    ] {
        let holds = |key| owner.write(batch(|it| it.require(key, condition.clone()))).is_ok();
        assert_eq!((holds("k"), holds("missing")), (of_the_key, of_a_missing_key), "{condition:?}");
    }
}

#[test]
fn a_failure_says_which_condition_and_changes_nothing() {
    let store = Fixture::new();
    let owner = store.owner("a");
    // The batch's own put does not satisfy its condition.
    let mut failing = put("second", "v");
    failing.advance("s", 0, 1);
    failing.require("first", Condition::Absent).require("second", Condition::Present);

    let error = owner.write(failing).unwrap_err();
    assert!(matches!(error, Error::ConditionFailed { index: 1, .. }), "{error}");
    assert!(error.to_string().contains("second"), "{error}");
    assert_eq!((store.keys().len(), owner.sequence("s")), (0, Ok(0)));
}

#[test]
fn conditions_see_commits_still_in_flight_range_deletes_included() {
    let (store, gate) = Fixture::gated(Options::new());
    let owner = store.owner("a");
    owner.put("stored", "v").unwrap();
    let require = |key, condition| batch(|it| it.require(key, condition));

    let stalled = gate.stall(&owner);
    let steps = [
        (put("queued", "v"), true),
        (require("queued", Condition::Absent), false),
        (require("queued", Condition::Version(4.into())), true),
        (batch(|it| it.delete_range(..)), true),
        (require("stored", Condition::Present), false),
        (require("queued", Condition::Absent), true),
        (put("stored", "again"), true),
        (require("stored", Condition::Value(b"again".into())), true),
        (batch(|it| it.delete("stored")), true),
        (require("stored", Condition::Present), false),
    ];
    let in_flight = steps.map(|(batch, commits)| (owner.submit(batch), commits));
    drop(stalled);
    for (step, (pending, commits)) in in_flight.into_iter().enumerate() {
        assert_eq!(pending.wait().is_ok(), commits, "step {step}");
    }
}

#[test]
fn the_fence_is_checked_before_the_conditions() {
    let store = Fixture::new();
    let (old, _new) = (store.owner("a"), store.owner("b"));
    assert_eq!(refusal(old.write(batch(|it| it.require("k", Condition::Present)))), "stale");
}

#[test]
fn in_a_pipeline_an_offset_never_commits_past_a_hole() {
    let (store, gate) = Fixture::gated(Options::new());
    let owner = store.owner("a");
    for (hole, cause) in [
        (batch(|it| it.require("missing", Condition::Present)), "condition_failed"),
        (batch(|it| it.delete_range("z".."a")), "invalid"),
    ] {
        let (mut pipeline, stalled) = (owner.pipeline(), gate.stall(&owner));
        let [first, hole, third] =
            [put("offset", cause), hole, put("offset", "3")].map(|batch| pipeline.submit(batch));
        let outsider = owner.submit(put("outside", ""));
        drop(stalled);

        assert!(first.wait().is_ok() && outsider.wait().is_ok());
        assert_eq!(refusal(hole.wait()), cause);
        assert_eq!(refusal(third.wait()), "pipeline_broken");
        assert_eq!(refusal(pipeline.submit(put("offset", "4")).wait()), "pipeline_broken");
        assert_eq!(store.value("offset").unwrap(), cause);
    }
}

#[test]
fn a_repeat_does_not_break_a_pipeline() {
    let store = Fixture::new();
    let mut pipeline = store.owner("a").pipeline();
    let once = batch(|it| it.op_id("once").put("k", "1"));
    let in_flight = [once.clone(), once, put("k", "2")].map(|batch| pipeline.submit(batch));
    assert_eq!(in_flight.map(|pending| pending.wait().unwrap().repeat), [false, true, false]);
}
