//! A replicated store, embedded.
#![cfg(feature = "log-s3")]

use std::time::Duration;

use fencekv::{Error, Node, Options, Role, Store};
use tempfile::TempDir;

use crate::helpers::{exchange, files, lay_out};

/// Only turns a hang into a failure.
const HANG: Duration = Duration::from_secs(90);

fn options(dir: &TempDir) -> Options {
    Options::new()
        .log(format!("file://{}/log", dir.path().display()))
        .failover_after(Duration::from_secs(2))
}

fn role(node: &Node) -> Role {
    node.stats().unwrap().replication.unwrap().role
}

#[test]
fn an_owner_ends_with_its_term_and_resume_gives_it_again() {
    let dir = TempDir::new().unwrap();
    options(&dir).create(dir.path().join("a")).unwrap().close().unwrap();
    let a =
        Options::new().failover_after(Duration::from_secs(2)).join(dir.path().join("a")).unwrap();
    let first = a.primary(HANG).unwrap();
    let owner = first.take_over("billing", "worker").unwrap();
    owner.put("k", "first").unwrap();

    let b = options(&dir).join(dir.path().join("b")).unwrap();
    assert_eq!((role(&a), role(&b)), (Role::Primary, Role::Standby));
    assert!(matches!(b.primary(Duration::ZERO), Err(Error::Unavailable { .. })));
    assert_eq!(b.stale_view("billing").unwrap().get("k"), Ok(Some(b"first".into())));

    first.close().unwrap();
    b.primary(HANG).unwrap().resume(owner.token()).unwrap().put("k", "second").unwrap();
    assert_eq!(
        (owner.get("k"), first.view("billing").err()),
        (Err(Error::Closed), Some(Error::Closed))
    );

    b.close().unwrap();
    assert_eq!(b.primary(HANG).unwrap_err(), Error::Closed);
    assert_eq!(b.stale_view("billing").unwrap_err(), Error::Closed);
    let again = a.primary(HANG).unwrap().resume(owner.token()).unwrap();
    assert_eq!(again.get("k"), Ok(Some(b"second".into())));
}

#[test]
fn dropping_the_last_handle_frees_the_directory() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("a");
    let token = options(&dir)
        .open_or_create(&path)
        .unwrap()
        .take_over("billing", "a")
        .unwrap()
        .token()
        .clone();
    let store = options(&dir).join(&path).unwrap().primary(HANG).unwrap();
    assert_eq!(store.resume(&token).unwrap_err(), Error::Closed);
    Store::open(&path).unwrap().resume(&token).unwrap();
}

#[test]
fn a_node_that_has_lost_its_log_gives_no_stale_view_and_a_primary_no_read() {
    let dir = TempDir::new().unwrap();
    let store = options(&dir).create(dir.path().join("a")).unwrap();
    let owner = store.take_over("billing", "worker").unwrap();
    let standby = options(&dir).join(dir.path().join("b")).unwrap();

    // A file in the directory's place makes each request fail.
    let log = dir.path().join("log");
    std::fs::write(dir.path().join("file"), "").unwrap();
    exchange(&log, &dir.path().join("file"));
    assert!(matches!(owner.get("k"), Err(Error::Unavailable { .. } | Error::Halted { .. })));
    assert!(store.view("billing").is_err() && store.scope("billing").is_err());
    let is_refused = |_| {
        std::thread::sleep(Duration::from_millis(100));
        matches!(standby.stale_view("billing"), Err(Error::Unavailable { .. }))
    };
    assert!((0..900).any(is_refused));

    exchange(&log, &dir.path().join("file"));
    standby.primary(HANG).unwrap().resume(owner.token()).unwrap();
}

#[test]
fn a_primary_acknowledges_nothing_once_its_log_is_an_empty_directory_or_an_older_copy() {
    for is_a_copy in [false, true] {
        let dir = TempDir::new().unwrap();
        let log = dir.path().join("log");
        let other = dir.path().join("other");
        // No pulse is due that could notice first.
        let options = options(&dir).failover_after(Duration::from_secs(3600));
        let store = options.create(dir.path().join("a")).unwrap();
        let owner = store.take_over("billing", "worker").unwrap();
        std::fs::create_dir(&other).unwrap();
        if is_a_copy {
            lay_out(&other, &files(&log));
        }
        owner.put("k", "acknowledged").unwrap();

        exchange(&log, &other);
        let answer = owner.put("k", "in doubt");
        assert!(
            matches!(answer, Err(Error::OutcomeUnknown { .. } | Error::Halted { .. })),
            "{answer:?}"
        );
    }
}

#[test]
fn a_remembered_position_that_the_log_lacks_is_refused() {
    let dir = TempDir::new().unwrap();
    let store = options(&dir).create(dir.path().join("a")).unwrap();
    let (id, position) = (store.id(), store.take_over("billing", "a").unwrap().receipt().position);
    store.close().unwrap();
    let open =
        |position: u64| Options::new().remembered(id, position.into()).open(dir.path().join("a"));
    assert!(matches!(open(position.get() + 1), Err(Error::RolledBack { .. })));
    open(position.get()).unwrap();
}
