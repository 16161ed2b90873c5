//! Seeded random runs against the model. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

use fencekv::Options;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::model::step::{Advance, Edit, Journal, Operation, Require, Verb, Who};
use crate::model::{Step, check};

/// Mostly the latest token, or few writes would commit.
fn who() -> impl Strategy<Value = Who> {
    (0..3u8, prop_oneof![5 => Just(0), 1 => 1..4u8]).prop_map(|(scope, age)| Who { scope, age })
}

fn edit() -> impl Strategy<Value = Edit> {
    let (key, value) = (0..8u8, || prop_oneof![0..2u8, Just(255)]);
    let operation = prop_oneof![
        12 => (key.clone(), value()).prop_map(|(key, value)| Operation::Put(key, value)),
        3 => key.clone().prop_map(Operation::Delete),
        2 => (0..5u8, weighted(0.8, 2..8u8))
            .prop_map(|(from, to)| Operation::DeleteRange(from, to)),
    ];
    let require = prop_oneof![
        Just(Require::Absent),
        Just(Require::Present),
        value().prop_map(Require::Value),
        prop::bool::weighted(0.3).prop_map(|outdated| Require::Version { outdated }),
    ];
    let conditions = prop_oneof![3 => Just(vec![]), 1 => vec((key, require), 1..3)];
    let advance = (0..2u8, prop_oneof![3 => Just(0), 1 => 1..3u8], 0..2u8)
        .prop_map(|(stream, behind, gap)| Advance { stream, behind, gap });
    let effect =
        prop_oneof![(0..8u8).prop_map(Journal::Begin), (0..8u8).prop_map(Journal::Resolve)];
    let retry = (weighted(0.4, 0..12u8), weighted(0.3, 0..60u8));
    (vec(operation, 0..4), conditions, retry, weighted(0.25, advance), weighted(0.3, effect))
        .prop_map(|(operations, conditions, (op_id, since), advance, effect)| Edit {
            operations,
            conditions,
            op_id,
            since,
            advance,
            effect,
        })
}

fn step() -> impl Strategy<Value = Step> {
    let verb = prop_oneof![Just(Verb::Revoke), Just(Verb::Reincarnate), Just(Verb::Drop)];
    prop_oneof![
        200 => (who(), edit()).prop_map(|(who, edit)| Step::Write(who, edit)),
        40 => (who(), 0..6u8).prop_map(|(who, ago)| Step::Resend(who, ago)),
        35 => (0..3u8, prop_oneof![Just(Edit::default()), edit()])
            .prop_map(|(scope, edit)| Step::TakeOver { scope, edit }),
        10 => (who(), any::<bool>()).prop_map(|(who, if_unmoved)| Step::Retake { who, if_unmoved }),
        3 => who().prop_map(Step::Release),
        8 => (who(), verb).prop_map(|(who, verb)| Step::Operate(who, verb)),
        15 => (who(), 0..8u8, weighted(0.7, 0..8u8))
            .prop_map(|(who, from, to)| Step::Read { who, from, to }),
        10 => (who(), 0..12u8, 0..60u8)
            .prop_map(|(who, op_id, commits_ago)| Step::Outcome { who, op_id, commits_ago }),
        3 => Just(Step::Audit),
        1 => Just(Step::Compact),
        2 => Just(Step::Reopen),
    ]
}

fn run(seed: u64, options: Options, steps: impl Strategy<Value = Vec<Step>>) {
    let mut config =
        Config { failure_persistence: None, max_shrink_time: 60_000, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 16;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(seed);
    }
    let verdict = TestRunner::new(config).run(&steps, |steps| {
        check(&options, tempfile::tempdir().unwrap().path(), &steps);
        Ok(())
    });
    verdict.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_store_agrees_with_the_model_one_commit_at_a_time() {
    let one_at_a_time = |steps: Vec<_>| steps.into_iter().flat_map(|it| [it, Step::Wait]).collect();
    run(1, Options::new(), vec(step(), 0..400).prop_map(one_at_a_time));
}

#[test]
fn the_store_agrees_with_the_model_with_many_commits_in_flight() {
    run(2, Options::new(), vec(step(), 0..800));
}

#[test]
fn the_store_agrees_with_the_model_when_its_wal_queue_and_caches_are_tiny() {
    let tiny = Options::new().wal_limit(16 << 10).queue_limit(3).cached_fences(1).cache_bytes(0);
    run(3, tiny, vec(step(), 0..400));
}
