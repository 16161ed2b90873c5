//! What a store takes on disk, however long it is used.

use fencekv::{Change, Claim, Options, Owner, Store, Takeover};

use crate::helpers::*;

fn bytes_of(store: &Fixture) -> usize {
    files(&store.path()).values().map(Vec::len).sum()
}

fn compacted_bytes(store: &Store) -> u64 {
    store.compact().unwrap();
    store.stats().unwrap().table_bytes
}

#[test]
fn an_empty_store_takes_under_8_mib() {
    assert!(bytes_of(&Fixture::new()) < 8 << 20);
}

#[test]
fn a_thousand_open_put_close_cycles_leave_a_bounded_number_of_files() {
    let mut store = Fixture::new();
    let token = store.owner("a").token().clone();
    for n in 0..1000 {
        store.reopen();
        store.resume(&token).unwrap().put(n.to_string(), "v").unwrap();
    }
    assert_eq!(store.keys().len(), 1000);
    store.close().unwrap();
    let left = files(&store.path());
    assert!(left.len() < 64, "{:?}", left.keys());
    assert!(bytes_of(&store) < 8 << 20);
}

#[test]
fn the_wal_stays_within_its_limit() {
    const LIMIT: u64 = 256 << 10;
    let store = Fixture::with(Options::new().wal_limit(LIMIT));
    let owner = store.owner("a");
    for n in 0..300 {
        owner.put(n.to_string(), [0; 10_000]).unwrap();
        assert!(store.stats().unwrap().wal_bytes <= LIMIT, "{:?}", store.stats());
    }
    store.close().unwrap();
    assert!(
        files(&store.path().join("wal")).values().map(Vec::len).sum::<usize>() <= LIMIT as usize
    );
}

#[test]
fn a_flood_of_stale_writes_changes_no_file() {
    let store = Fixture::new();
    let (old, _new) = (store.owner("a"), store.owner("b"));
    // Otherwise RocksDB may still be rewriting a new store's first table.
    store.compact().unwrap();
    let before = files(&store.path());
    let flood = (0..10_000).map(|n| old.submit(batch(|it| it.op_id(n.to_string()).put("k", "v"))));
    assert!(flood.collect::<Vec<_>>().into_iter().all(|it| refusal(it.wait()) == "stale"));
    let after = files(&store.path());
    let changed = before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it));
    assert_eq!(changed.clone().count(), 0, "{:?}", Vec::from_iter(changed));
    assert_eq!(store.stats().unwrap().counters.refusals["stale"], 10_000);
}

#[test]
fn what_a_compaction_spares_for_a_view_goes_once_the_view_ends_without_another_write() {
    fn keys() -> impl Iterator<Item = String> {
        (0..100).map(|n| n.to_string())
    }
    let removals: [fn(&Store, &Owner); 4] = [
        |store, owner| {
            store.change(Change::drop(SCOPE, owner.incarnation(), owner.generation())).unwrap();
        },
        |_, owner| _ = owner.delete_range(..).unwrap(),
        |_, owner| keys().for_each(|key| _ = owner.delete(key).unwrap()),
        |_, owner| keys().for_each(|key| _ = owner.put(key, "").unwrap()),
    ];
    let mut noise = vec![0; 10_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    for remove in removals {
        let store = Fixture::new();
        let owner = store.owner("a");
        commit_all(&owner, keys().map(|key| put(key, &noise)));
        let view = store.view(SCOPE).unwrap();
        remove(&store, &owner);
        assert!(compacted_bytes(&store) > 1_000_000);
        assert_eq!(view.get("99").unwrap().unwrap(), noise);

        drop(view);
        eventually(|| store.stats().unwrap().table_bytes < 20_000);
    }
}

#[test]
fn receipts_and_streams_stay_flat_over_ten_times_the_retention() {
    const RETENTION: u64 = 500;
    let store = Fixture::with(
        Options::new().retention(RETENTION).retention_time(std::time::Duration::ZERO),
    );
    let owner = store.owner("a");
    let sizes = Vec::from_iter((0..12).map(|round| {
        let operation = |n| batch(|it| it.op_id(format!("{n:08}")).advance("s", n, n + 1));
        commit_all(&owner, (round * RETENTION..(round + 1) * RETENTION).map(operation));
        compacted_bytes(&store)
    }));
    // Up to twice the retention is kept, so the second round reaches the plateau.
    assert!(sizes.iter().all(|&size| size <= sizes[1] * 5 / 4), "{sizes:?}");
}

#[test]
fn a_hundred_thousand_short_lived_scopes_leave_only_the_latest_names_and_their_tokens_stay_dead() {
    let mut store = Fixture::with(Options::new().retention_time(std::time::Duration::ZERO));
    let mut tokens = Vec::new();
    for round in 0..100 {
        let takeovers = (0..1000).map(|n| {
            let claim = Claim::new(&format!("job-{round}-{n}"), "a").unwrap();
            store.submit_takeover(Takeover::claim(&claim).with_batch(put("k", "v")))
        });
        let owners = wait_all(takeovers.collect());
        let drops =
            owners.iter().map(|it| Change::drop(it.scope(), it.incarnation(), it.generation()));
        wait_all(drops.map(|drop| store.submit_change(drop)).collect());
        tokens.push(owners[round].token().clone());
    }

    store.reopen();
    assert_eq!(store.scopes().unwrap().count(), 0);
    let left = compacted_bytes(&store);
    // 20,000 claims, each with a hash of its scope's name, and as many drops.
    assert!(left < 20_000 * (40 + 32), "{left} bytes are left");
    for token in tokens {
        assert_eq!(refusal(store.resume(&token)), "dropped");
        drop(store.submit_change(Change::create(token.scope())));
        assert_eq!(refusal(store.resume(&token)), "other_incarnation");
        assert!(store.take_over(token.scope(), "b").unwrap().generation() > token.generation());
    }
}
