//! What reaches a terminal, a log or a pipe.

use crate::helpers::{Place, assert_says, put};

pub fn control_characters_in_names_stay_text(store: &Place) {
    let name = "a\x1b[2J\u{9b}\x07\x7f\r\nb";
    let take_over = || store.owner(store.run("take-over").arg(name).arg("--holder").arg(name));
    let (old, new) = (take_over(), take_over());
    let printed = [
        new.run("put").arg(name).arg(name).arg(name).ok(),
        store.run("scope list").ok(),
        store.run("scope show").arg(name).ok(),
        store.run("scope history").arg(name).ok().lines().last().unwrap().to_owned() + "\n",
        store.run("scan").arg(name).ok(),
        store.run("get --json").arg(name).arg(name).ok(),
        store.run("get").arg(name).arg(name.repeat(2)).fails(5),
        store.run("scope show").arg(name.repeat(2)).fails(5),
        new.run("put --if-absent").arg(name).arg(name).arg("v").fails(4),
        old.run("release").arg(name).fails(3),
        old.run("release --json").arg(name).fails(3),
    ];
    for text in printed {
        assert!(!text.strip_suffix('\n').unwrap().contains(char::is_control), "{text:?}");
    }
    assert_eq!(store.run("scope list").json()["holder"], name);
}

pub fn a_refused_or_malformed_token_is_never_quoted(store: &Place) {
    let token = store.take_over("a").token;
    store.take_over("b");
    let (head, tail) = token.split_at(token.len() - 4);
    let mut messages = Vec::new();
    for (given, status) in
        [(&*token, 3), (head, 2), (&token[1..], 2), (&format!("{head}!{tail}"), 2)]
    {
        for command in ["put billing k v --token", "get audit k --json --token", "install"] {
            messages.push(store.run(command).arg(given).fails(status));
        }
    }
    for message in messages {
        // The claim's secret lies among these characters.
        assert!(!message.contains(&token[20..40]), "{message}");
    }
}

pub fn a_token_in_place_of_a_scope_is_not_quoted(store: &Place) {
    let owner = store.take_over("a");
    let message = owner.run("release").arg(&owner.token).fails(3);
    assert!(!message.contains(&owner.token), "{message}");
}

pub fn a_reader_that_has_gone_is_no_failure(store: &Place) {
    store.take_over("a").apply((0..2000).map(|it| put(&it.to_string()))).ok();
    for command in ["scan billing", "get billing 7", "scope list", "stats --json"] {
        assert_eq!(store.run(command).unread().exits(0).stderr, "", "{command}");
    }
}

pub fn apply_stops_and_says_so_when_nobody_reads_its_answers(store: &Place) {
    let apply = store.take_over("a").apply((0..5000).map(|it| put(&it.to_string())));
    let message = apply.unread().fails(1);
    assert_says(&message, &format!("after line {}\n", store.keys().len()));
}

/// The old owner is deposed and nobody has the new token, which a script must not take for success.
pub fn a_takeover_whose_token_nobody_received_does_not_exit_0(store: &Place) {
    let message = store.run("take-over billing --holder a").unread().fails(1);
    assert!(!message.contains("fkv1_"), "{message}");
}
