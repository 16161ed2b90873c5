//! A child process is killed at random moments. Each test runs again as its own child.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use fencekv::{Batch, Change, Options, Store, Takeover, Token};
use rustix::process::Signal;

use crate::helpers::*;

const CHILD_STORE: &str = "FENCEKV_TEST_CHILD_STORE";
const MARKER: &str = "acknowledged: ";

/// A small WAL, so that kills also land in rolls, flushes and recycling.
fn options() -> Options {
    Options::new().wal_limit(64 << 10)
}

fn store_if_child() -> Option<Store> {
    env::var_os(CHILD_STORE).map(|path| options().open_or_create(path).unwrap())
}

/// Panics once the parent is gone, so no child outlives it.
fn acknowledge(what: impl std::fmt::Display) {
    println!("{MARKER}{what}");
}

/// Runs the current test as a child, kills it a random moment after it has acknowledged `lines`
/// things, and returns all that it acknowledged.
fn run_and_kill(path: &Path, lines: usize, rng: &mut Rng, meanwhile: impl FnOnce()) -> Vec<String> {
    let mut child = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD_STORE, path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let output = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut output = output.filter_map(|line| Some(line.split_once(MARKER)?.1.to_owned()));
    let mut acknowledged: Vec<_> = output.by_ref().take(lines).collect();
    meanwhile();

    // With no line to wait for, the kill is meant to land in creation or recovery.
    thread::sleep(Duration::from_micros(rng.u64(..if lines == 0 { 40_000 } else { 3_000 })));
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
    acknowledged.extend(output);
    acknowledged
}

fn new_path() -> (tempfile::TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    (dir, path)
}

/// Batch `n` touches three keys and a stream, so half of it would show.
fn numbered(n: u64) -> Batch {
    let mut batch = put("first", n.to_string());
    batch.put(format!("row/{n:08}"), [n as u8; 300]).put("zenith", n.to_string());
    batch.advance("batches", n - 1, n);
    batch
}

fn write_for_ever(store: &Store) -> ! {
    let mut n = store.view(SCOPE).map_or(0, |view| view.sequence("batches").unwrap());
    let mut rng = Rng::with_seed(n);
    loop {
        n += 1;
        let takeover = Takeover::claim(&claim("child")).with_batch(numbered(n));
        let owner = store.submit_takeover(takeover).wait().unwrap();
        acknowledge(format_args!("{n} {}", owner.token()));

        let (window, end) = (rng.usize(1..16), n + rng.u64(..30));
        let mut in_flight = VecDeque::new();
        while n < end || !in_flight.is_empty() {
            if n < end && in_flight.len() < window {
                n += 1;
                in_flight.push_back((n, owner.submit(numbered(n))));
            } else if let Some((n, pending)) = in_flight.pop_front() {
                pending.wait().unwrap();
                acknowledge(format_args!("{n} {}", owner.token()));
            }
        }
    }
}

#[test]
fn after_a_kill_every_acknowledged_write_and_fence_is_there_and_no_half_batch() {
    if let Some(store) = store_if_child() {
        write_for_ever(&store);
    }
    let ((_dir, path), mut rng) = (new_path(), Rng::with_seed(1));
    let (mut acknowledged, mut tokens) = (0, Vec::<Token>::new());
    for _ in 0..12 {
        // Twice, so that one child recovers from another's kill and may be killed doing so.
        for lines in [rng.usize(1..200), rng.usize(..2) * 20] {
            for line in run_and_kill(&path, lines, &mut rng, || ()) {
                let (n, token) = line.split_once(' ').unwrap();
                acknowledged = n.parse().unwrap();
                tokens.push(token.parse().unwrap());
            }
        }

        let store = options().open(&path).unwrap();
        let view = store.view(SCOPE).unwrap();
        let stored = view.sequence("batches").unwrap();
        assert!(stored >= acknowledged, "{stored} batches of {acknowledged}");
        assert_eq!(["first", "zenith"].map(|key| number(view.get(key).unwrap())), [stored; 2]);
        let rows = view.prefix("row/").unwrap().map(|row| row.unwrap().value().to_vec());
        assert!(rows.eq((1..=stored).map(|n| vec![n as u8; 300])));

        tokens.dedup();
        assert!(tokens.is_sorted_by(|a, b| a.generation() < b.generation()));
        let mark = store.scope(SCOPE).unwrap().generation;
        for token in &tokens {
            match store.resume(token) {
                Ok(owner) => assert_eq!(owner.generation(), mark),
                Err(error) => {
                    assert_eq!((error.name(), token.generation() < mark), ("stale", true))
                }
            }
        }
    }
}

fn drop_scope(store: &Store) {
    let seen = store.create_scope(SCOPE).unwrap();
    store.change(Change::drop(SCOPE, seen.incarnation, seen.generation)).unwrap();
}

#[test]
fn after_a_kill_amid_drops_a_recreated_scope_is_whole_and_shows_nothing_old() {
    if let Some(store) = store_if_child() {
        loop {
            let mut rows = Batch::new();
            (0..200).for_each(|n| _ = rows.put(format!("old/{n}"), [0; 50]));
            let takeover = Takeover::claim(&claim("child")).with_batch(rows);
            acknowledge(store.submit_takeover(takeover).wait().unwrap().token());
            drop_scope(&store);
        }
    }
    let ((_dir, path), mut rng) = (new_path(), Rng::with_seed(2));
    for _ in 0..6 {
        let tokens = run_and_kill(&path, rng.usize(1..12), &mut rng, || ());
        let store = options().open(&path).unwrap();
        if let Ok(view) = store.view(SCOPE) {
            assert_eq!(view.prefix("old/").unwrap().count(), 200);
            drop_scope(&store);
        }

        let owner = store.take_over(SCOPE, "parent").unwrap();
        owner.put("new", "").unwrap();
        store.compact().unwrap();
        assert_eq!(keys(owner.range(..).unwrap()), ["new"]);
        for token in tokens {
            assert_eq!(refusal(store.resume(&token.parse().unwrap())), "other_incarnation");
        }
    }
}

#[test]
fn a_creation_killed_at_any_moment_can_be_run_again() {
    if let Some(store) = store_if_child() {
        write_for_ever(&store);
    }
    let mut rng = Rng::with_seed(3);
    for _ in 0..10 {
        let (_dir, path) = new_path();
        run_and_kill(&path, 0, &mut rng, || ());
        let store = options().open_or_create(&path).unwrap();
        assert!(store.take_over(SCOPE, "parent").unwrap().put("k", "v").is_ok());
    }
}

#[test]
fn a_store_is_in_use_while_another_process_has_it_and_free_once_that_is_killed() {
    if let Some(store) = store_if_child() {
        write_for_ever(&store);
    }
    let (_dir, path) = new_path();
    run_and_kill(&path, 1, &mut Rng::with_seed(4), || {
        assert_eq!(refusal(Store::open(&path)), "in_use");
    });
    assert!(Store::open(&path).is_ok());
}
