//! `put`, `delete`, `get` and `scan`.

use serde_json::json;

use crate::helpers::{Place, assert_has, assert_says, column, put};

pub fn a_value_is_put_read_and_deleted(store: &Place) {
    let owner = store.take_over("a");
    assert_eq!(owner.run("put billing k v").ok(), "position=2 generation=1 repeat=false\n");
    assert_eq!(store.run("get billing k").ok(), "v");
    assert_eq!(owner.run("get billing k").json(), json!({"key": "k", "value": "v", "version": 2}));
    let receipt = owner.run("delete billing k").json();
    assert_has(&receipt, json!({ "ok": true, "position": 3, "repeat": false }));
    store.run("get billing k").refused(5, "no_such_key");
}

pub fn reading_a_scope_that_does_not_exist_exits_5_and_makes_none(store: &Place) {
    for command in [
        "get billing k",
        "scan billing",
        "sequence billing offset",
        "effects billing",
        "scope show billing",
        "scope history billing",
        "scope drop billing --force",
    ] {
        store.run(command).refused(5, "no_such_scope");
    }
    assert_eq!(store.run("scope list").ok(), "");
}

pub fn a_write_without_a_token_says_how_to_give_one(store: &Place) {
    store.take_over("a");
    for command in ["put billing k v", "delete billing k", "apply billing", "release billing"] {
        assert_says(&store.run(command).fails(2), "FENCEKV_TOKEN");
    }
}

/// What a script has in the variable after a `take-over` that failed.
pub fn an_empty_token_does_not_turn_a_fenced_read_into_an_unfenced_one(store: &Place) {
    store.take_over("a").run("put billing k v").ok();
    store.run("get billing k").env("FENCEKV_TOKEN", "").refused(2, "invalid");
}

pub fn flags_win_over_variables(store: &Place) {
    let (old, new) = (store.take_over("a"), store.take_over("b"));
    let put = old.run("put billing k v --token").arg(&new.token).env("FENCEKV_STORE", "nowhere");
    assert_eq!(put.arg("--store").arg(&store.address).json()["generation"], 2);
}

pub fn a_value_from_a_file_or_standard_input_is_kept_byte_for_byte(store: &Place) {
    let owner = store.take_over("a");
    let value = [&b"\xef\xbb\xbf"[..], &Vec::from_iter(0..=255), b" \r\n"].concat();
    store.shell.write("value", &value);
    owner.run("put billing file --file value").ok();
    owner.run("put billing stdin --file -").input(value.clone()).ok();
    assert_eq!(store.run("get billing file").exits(0).stdout, value);
    assert_eq!(store.run("get billing stdin").exits(0).stdout, value);

    assert_says(&owner.run("put billing missing --file vaule").fails(1), "vaule");
    owner.run("put billing both v --file value").fails(2);
    owner.run("put billing neither").fails(2);
    assert_eq!(store.keys(), ["file", "stdin"]);
}

pub fn empty_and_dashed_keys_and_values_are_ordinary(store: &Place) {
    let owner = store.take_over("a");
    for (key, value) in [("", ""), ("-1", "-2.5"), ("-", "-")] {
        owner.run("put billing").arg(key).arg(value).ok();
        assert_eq!(store.run("get billing").arg(key).ok(), value);
    }
    owner.run("put billing -- --json --file").ok();
    assert_eq!(store.run("get billing -- --json").ok(), "--file");
}

pub fn bytes_that_are_not_utf8_travel_as_base64(store: &Place) {
    let owner = store.take_over("a");
    owner.run("put billing").bytes_arg(b"\xff\xfe").bytes_arg(b"\x80").ok();
    owner.apply([json!({"ops": [{"put": {"key_base64": "/w==", "value": "é"}}]})]).ok();
    assert_eq!(store.run("get billing").bytes_arg(b"\xff\xfe").exits(0).stdout, b"\x80");
    assert_eq!(
        store.run("scan billing --prefix").bytes_arg(b"\xff").json_lines(),
        [
            json!({ "key_base64": "/w==", "value": "é", "version": 3 }),
            json!({ "key_base64": "//4=", "value_base64": "gA==", "version": 2 }),
        ]
    );
}

pub fn keys_and_values_are_taken_up_to_their_limits_and_no_further(store: &Place) {
    let owner = store.take_over("a");
    let (key, value) = ("k".repeat(64 << 10), "v".repeat(16 << 20));
    owner.run("put billing").arg(key.clone() + "k").arg("v").refused(2, "too_large");
    owner.run("put billing k --file -").input(value.clone() + "v").refused(2, "too_large");
    assert_eq!(store.run("scan billing").ok(), "");

    owner.run("put billing --file -").arg(&key).input(value.clone()).ok();
    assert!(store.run("get billing").arg(&key).ok() == value);
}

pub fn scan_takes_a_prefix_a_range_a_direction_and_a_limit(store: &Place) {
    store.take_over("a").apply(["c", "b/2", "a", "b/1", "b0"].map(put)).ok();
    let scan = |flags| column(&store.run(&format!("scan billing {flags}")).exits(0).lines(), "key");
    assert_eq!(scan(""), ["a", "b/1", "b/2", "b0", "c"]);
    assert_eq!(scan("--prefix b/"), ["b/1", "b/2"]);
    assert_eq!(scan("--prefix b/ --reverse"), ["b/2", "b/1"]);
    assert_eq!(scan("--start b/2 --end c"), ["b/2", "b0"]);
    assert_eq!(scan("--end c --reverse --limit 2"), ["b0", "b/2"]);
    assert!(scan("--limit 0").is_empty() && scan("--prefix z").is_empty());
    store.run("scan billing --start c --end a").refused(2, "invalid");
    store.run("scan billing --prefix b --end c").fails(2);
}

pub fn a_scan_of_many_pages_shows_every_key_once(store: &Place) {
    let mut keys: Vec<_> = (0..2500).map(|number| format!("k{number:04}")).collect();
    store.take_over("a").apply(keys.iter().map(|key| put(key)).chain(["a", "z"].map(put))).ok();
    let scan =
        |flags| column(&store.run(&format!("scan billing --prefix k {flags}")).json_lines(), "key");
    assert_eq!(scan(""), keys);
    assert_eq!(scan("--limit 1001"), keys[..1001]);
    keys.reverse();
    assert_eq!(scan("--reverse"), keys);
    assert_eq!(scan("--reverse --limit 2000"), keys[..2000]);
}

pub fn stats_and_backup_tell_the_position_and_compact_keeps_the_data(store: &Place) {
    store.take_over("a").run("put billing k v").ok();
    let stats = store.run("stats").json();
    assert_has(&stats, json!({ "scheme": "local", "position": 2 }));
    assert!(store.incarnation().starts_with(stats["id"].as_str().unwrap()));
    assert_says(&store.run("stats").ok(), " position=2 ");

    let backup = || store.run("backup").arg(store.shell.path("copy"));
    assert_has(&backup().json(), json!({ "id": stats["id"], "position": 2 }));
    backup().refused(1, "not_empty");

    assert_eq!(store.run("compact").ok(), "");
    assert_eq!(store.keys(), ["k"]);
}
