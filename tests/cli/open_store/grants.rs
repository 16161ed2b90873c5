//! Signed stores.

use serde_json::json;

use crate::helpers::{Owner, Place, assert_has, assert_says, column};

/// A grant for `billing`, which is created if need be.
fn sign(store: &Place, key: &str, generation: u64) -> String {
    let scope = store.run("scope create billing").json();
    let words = format!("sign billing --holder w --key {key} --generation {generation}");
    store.shell.run(&words).arg("--incarnation").arg(scope["incarnation"].as_str().unwrap()).ok()
}

fn install<'a>(store: &'a Place, grant: &str) -> Owner<'a> {
    store.owner(store.run("install").arg(grant))
}

pub fn generation_41_writes_until_the_grant_for_42_is_installed(store: &Place) {
    let old = install(store, &sign(store, "authority", 41));
    let grant = sign(store, "authority", 42);
    assert_eq!(old.run("put billing k v").json()["generation"], 41);
    store.run("put billing k v --token").arg(&grant).refused(3, "not_installed");

    let new = store.owner(store.run("install -").input(grant));
    old.run("put billing k v").refused(3, "stale");
    assert_eq!(new.run("put billing k v").json()["generation"], 42);
}

pub fn a_generation_is_installed_once_and_only_its_claimant_may_retry(store: &Place) {
    let [first, rival, delayed] = [7, 7, 6].map(|generation| sign(store, "authority", generation));
    let receipt = store.run("install").arg(&first).json();
    store.run("install").arg(rival).refused(3, "stale");
    store.run("install").arg(delayed).refused(3, "stale");
    let retry =
        json!({ "repeat": true, "position": receipt["position"], "token": receipt["token"] });
    assert_has(&store.run("install").arg(&first).json(), retry);
}

pub fn a_signed_store_mints_no_generation_and_takes_no_other_signer(store: &Place) {
    store.shell.run("keygen stranger").ok();
    store.run("install").arg(sign(store, "stranger", 1)).refused(3, "not_authorized");
    store.run("take-over billing --holder a").refused(3, "not_authorized");
    store.run("acquire billing --holder a --ttl 1h").refused(3, "not_authorized");
    assert_eq!(store.fence()["generation"], 0);
}

pub fn keys_are_rotated_without_deposing_the_owner(store: &Place) {
    let listed = || column(&store.run("public-keys list").json_lines(), "public_key");
    let owner = install(store, &sign(store, "authority", 1));
    store.shell.run("keygen next").ok();
    store.run("public-keys add next.pub").ok();
    assert_eq!(listed(), ["authority.pub", "next.pub"].map(|file| store.shell.read(file)));
    store.run("public-keys remove authority.pub").ok();
    assert_eq!(store.run("public-keys list").ok(), store.shell.read("next.pub"));

    owner.run("put billing k v").ok();
    store.run("install").arg(sign(store, "authority", 2)).refused(3, "not_authorized");
    assert_eq!(store.run("install").arg(sign(store, "next", 2)).json()["generation"], 2);
}

pub fn reincarnating_is_the_way_out_of_a_rebuilt_authority(store: &Place) {
    let old = sign(store, "authority", 100);
    install(store, &old);
    assert_says(&store.run("install").arg(sign(store, "authority", 1)).fails(3), "reincarnate");
    store.run("scope reincarnate billing --force").ok();
    store.run("install").arg(old).refused(3, "other_incarnation");
    assert_eq!(store.run("install").arg(sign(store, "authority", 1)).json()["generation"], 1);
}

pub fn a_local_store_takes_neither_grants_nor_keys(store: &Place) {
    store.shell.run("keygen key").ok();
    store.run("install").arg(sign(store, "key", 5)).refused(3, "not_authorized");
    store.run("public-keys add key.pub").refused(1, "wrong_scheme");
    store.run("public-keys list").refused(1, "wrong_scheme");
    assert_eq!(store.fence()["generation"], 0);
}
