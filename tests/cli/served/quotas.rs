//! Scopes' sizes, and quotas for a prefix.

use fencekv::client::Owner;
use fencekv::{Batch, Change, Error, ErrorClass, Quota, WatchOptions};
use serde_json::json;

use crate::helpers::{Place, assert_has, assert_says, column, eventually, noise};

const MIB: u64 = 1 << 20;

/// Returns how many MiB it wrote, and the refusal.
fn fill(owner: &Owner) -> (u64, Error) {
    (0..200).find_map(|n| Some((n, owner.put(n.to_string(), noise(n)).err()?))).unwrap()
}

#[test]
fn a_scopes_size_is_within_a_quarter_through_overwrites_deletes_and_compaction() {
    let store = Place::local().served();
    let client = store.client();
    let [large, small] = ["t/large", "t/small"].map(|scope| client.take_over(scope, "a").unwrap());
    client.take_over("other", "a").unwrap();
    let assert_size = |scope: &str, bytes: u64| {
        let estimate = client.scope(scope).unwrap().bytes;
        assert!(estimate.abs_diff(bytes) <= bytes / 4, "{estimate} for {bytes} in {scope}");
    };
    for round in 0..3 {
        (0..40).for_each(|n| _ = large.put(format!("{n:02}"), noise(40 * round + n)).unwrap());
    }
    for start in (0..80_000).step_by(10_000) {
        let mut batch = Batch::new();
        (start..start + 10_000).for_each(|n| _ = batch.put(format!("{n:010}"), [b'x'; 90]));
        small.write(batch).unwrap();
    }
    assert_size("t/large", 40 * MIB);
    assert_size("t/small", 8_000_000);
    let listed =
        |flags: &str| column(&store.run(&format!("scope list {flags}")).json_lines(), "scope");
    assert_eq!(listed("--sort bytes"), ["t/large", "t/small", "other"]);

    large.write(Batch::new().delete_range("05"..)).unwrap();
    client.compact().unwrap();
    eventually("the size is new", || {
        (client.scope("t/large").unwrap().bytes < 20 * MIB).then_some(())
    });
    assert_size("t/large", 5 * MIB);
    assert_size("t/small", 8_000_000);
    assert_eq!(listed("--prefix t/ --sort bytes"), ["t/small", "t/large"]);
}

#[test]
fn past_its_bytes_a_tenant_can_do_all_but_add_data_and_resumes_after_a_delete() {
    let store = Place::local().served();
    store.run("quota set t/ --bytes 32MiB").ok();
    let client = store.client();
    let [owner, sibling, other] =
        ["t/a", "t/b", "u/a"].map(|it| client.take_over(it, "a").unwrap());
    let (written, refusal) = fill(&owner);
    assert_eq!((refusal.name(), refusal.class()), ("over_quota", ErrorClass::Conflict));
    assert!((24..=41).contains(&written), "{written} MiB");
    assert_eq!(owner.get(written.to_string()), Ok(None));
    let put = store.http("PUT /v1/scopes/t%2Fb/keys/k").token(&sibling.token().to_string());
    assert_eq!(put.body(vec![7; 16 << 20]).refused(409, "over_quota")["prefix"], "t/");
    other.put("k", noise(0)).unwrap();

    let owner = client.take_over("t/a", "b").unwrap();
    owner.write(Batch::new().delete_range(""..)).unwrap();
    eventually("writing resumes", || sibling.put("k", vec![7; 16 << 20]).ok());
}

#[test]
fn overwrites_do_not_use_up_a_quota() {
    let store = Place::local().served();
    store.run("quota set t/ --bytes 32MiB").ok();
    let owner = store.client().take_over("t/a", "a").unwrap();
    (0..150).for_each(|n| _ = owner.put((n % 4).to_string(), noise(n)).unwrap());
}

#[test]
fn a_quota_counts_what_was_there_before_it_and_outlives_the_server() {
    let mut store = Place::local().served();
    let owner = store.client().take_over("t/a", "a").unwrap();
    (0..20).for_each(|n| _ = owner.put(n.to_string(), noise(n)).unwrap());
    store.run("quota set t/ --bytes 10MB --scopes 1").ok();
    let token = owner.token().clone();
    for _ in 0..2 {
        let client = store.client();
        eventually("it is measured", || {
            (client.quotas().unwrap()[0].bytes > 15 * MIB).then_some(())
        });
        assert_eq!(client.resume(&token).unwrap().put("k", "v").unwrap_err().name(), "over_quota");
        assert_eq!(client.take_over("t/b", "a").unwrap_err().name(), "over_quota");
        store.server = None;
        store = store.served();
    }
    store.run("quota remove t/").ok();
    store.client().resume(&token).unwrap().put("k", "v").unwrap();
    assert!(store.run("quota list").json_lines().is_empty());
}

#[test]
fn no_way_of_making_a_scope_or_adding_data_passes_a_quota() {
    let store = Place::local().served();
    let source = store.client().take_over("source", "a").unwrap();
    (0..24).for_each(|n| _ = source.put(n.to_string(), noise(n)).unwrap());
    store.shell.write("export", store.run("export source").exits(0).stdout);
    let import = |scope: &str| store.run("import").arg(scope).input(store.shell.read("export"));

    store.run("quota set few/ --scopes 1").ok();
    store.run("scope create few/1").ok();
    for command in ["scope create", "take-over --holder a", "acquire --holder a --ttl 5s"] {
        store.run(command).arg("few/2").refused(4, "over_quota");
    }
    import("few/2").refused(4, "over_quota");
    store.run("scope drop few/1 --force").ok();
    store.run("scope create few/2").ok();

    store.run("quota set source --bytes 28MiB").ok();
    store.run("import source --replace").input(store.shell.read("export")).ok();

    store.run("quota set small/ --bytes 4MiB").ok();
    import("small/1").refused(4, "over_quota");
    let owner = store.client().take_over("small/2", "a").unwrap();
    eventually("the import's room is back", || owner.put("k", noise(0)).ok());
}

#[test]
fn watchers_are_limited_and_one_that_is_dropped_frees_its_place() {
    let store = Place::local().served();
    let client = store.client();
    client.change(Change::quota("t/\"", Quota::default().watchers(1))).unwrap();
    client.take_over("t/\"a", "a").unwrap();
    store.run("scope feed t/\"a --keep 10").ok();
    let watch = || client.watch("t/\"a", WatchOptions::default());
    let first = watch().unwrap();
    assert_eq!(watch().err().unwrap().name(), "over_quota");
    let metrics = store.http("GET /metrics").send();
    for metric in ["limit", "used"] {
        assert_says(
            metrics.text(),
            &format!(r#"quota_{metric}{{prefix="t/\"",resource="watchers"}} 1"#),
        );
    }
    drop(first);
    eventually("the place is free", || watch().ok());
}

#[test]
fn only_an_admin_sets_a_quota_and_a_size_is_read_as_people_type_it() {
    let store = Place::local().served();
    store
        .http("PUT /v1/quotas?prefix=t/")
        .json(json!({ "scopes": 1 }))
        .refused(403, "access_denied");
    store.admin("PUT /v1/quotas?prefix=t/").json(json!({ "scope": 1 })).refused(400, "invalid");
    for (text, bytes) in [("10GiB", 10u64 << 30), ("1.5 mb", 1_500_000), (" 4096 ", 4096)] {
        store.run("quota set t/ --bytes").arg(text).ok();
        assert_has(&store.run("quota list").json()["limits"], json!({ "bytes": bytes }));
    }
    for text in ["1,5GB", "ten", ""] {
        assert_says(&store.run("quota set t/ --bytes").arg(text).fails(2), "10GiB");
    }
}

#[test]
fn setting_one_limit_keeps_the_others_of_that_prefix_even_beside_another_admin() {
    let store = Place::local().served();
    store.run("quota set t --watchers 9").ok();
    for round in 1..=5 {
        let set = |limit| store.run(&format!("quota set t/ --{limit} {round}")).converse();
        assert_eq!(["bytes", "scopes"].map(set).map(|it| it.end()), [Some(0); 2]);
        let quotas = store.client().quotas().unwrap();
        assert_eq!(quotas[1].limits, fencekv::Quota::default().bytes(round).scopes(round));
    }
}
