//! A log, or a node's directory, that has lost something.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::nodes::Nodes;
use crate::helpers::{assert_says, eventually};

/// The directory `a` has all of a log whose last entries are writes. Returns their token too.
fn written() -> (Nodes, String) {
    let mut nodes = Nodes::with_a_file_log().init("");
    nodes.start_all(&["a"], "");
    let token = nodes.ask("take-over billing --holder a").ok().trim().to_owned();
    for value in ["1", "2", "3"] {
        nodes.ask("put billing k --token").arg(&token).arg(value).ok();
    }
    nodes.end("a", Signal::TERM);
    (nodes, token)
}

/// Backs up the directory `a`, restores that, and reads the key that `written` writes.
fn value_in_a_backup(nodes: &Nodes) -> String {
    nodes.run("backup saved --store a").ok();
    nodes.run("restore saved --store restored").ok();
    nodes.run("get billing k --store restored").ok()
}

fn flip_a_bit(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_deleted_or_damaged_record_is_named_and_nothing_is_appended() {
    let delete: fn(&Path) = |file| fs::remove_file(file).unwrap();
    for (kind, from_the_end, harm, cause) in [
        ("entries", 2, delete, "it is missing, and the log goes on"),
        ("entries", 2, flip_a_bit, "checksum"),
        ("entries", 1, flip_a_bit, "checksum"),
        ("chunks", 1, delete, "it is missing"),
        ("chunks", 1, flip_a_bit, "checksum"),
        ("snapshots", 1, flip_a_bit, "checksum"),
        ("snapshots", 1, delete, "it is missing"),
    ] {
        let (nodes, _) = written();
        let files = nodes.files(kind);
        let file = &files[files.len() - from_the_end];
        harm(file);
        let entries = nodes.files("entries");
        let failure = nodes.serve("b", "--failover-after 100ms").refused(6, "damaged");
        assert_says(failure["message"].as_str().unwrap(), cause);
        let named = failure["file"].as_str().unwrap().strip_prefix("file://").unwrap();
        assert!(file.to_str().unwrap().starts_with(named), "{failure}");
        assert_eq!(nodes.files("entries"), entries);
    }
}

#[test]
fn a_log_that_ends_before_its_pulse_is_rolled_back() {
    let (nodes, _) = written();
    fs::remove_file(nodes.files("entries").last().unwrap()).unwrap();
    let failure = nodes.serve("b", "--failover-after 100ms").refused(6, "rolled_back");
    assert_says(failure["message"].as_str().unwrap(), "its primary had reached");
    assert_eq!(nodes.shell.list("b"), ["FENCEKV", "log-witness", "tables"]);
}

#[test]
fn a_node_that_is_ahead_of_its_log_keeps_its_directory_and_can_be_backed_up() {
    let (mut nodes, token) = written();
    nodes.shell.script("cp -a log earlier").ok();
    nodes.start_all(&["a", "b"], "--failover-after 300ms");
    nodes.ask("put billing k last --token").arg(&token).ok();
    nodes.end("b", Signal::KILL);
    nodes.end("a", Signal::TERM);
    nodes.shell.script("rm -r log b; mv earlier log").ok();
    nodes.serve("a", "--failover-after 100ms").refused(6, "rolled_back");

    // A new node cannot know, and takes the log past where `a` is.
    nodes.start_all(&["c"], "--failover-after 100ms --wal-limit 4096");
    (0..20).for_each(|_| _ = nodes.ask("put billing k other --token").arg(&token).ok());
    assert_says(&nodes.serve("a", "").fails(6), "AHEAD-OF-THE-LOG");

    nodes.run("verify --store a").ok();
    assert_eq!(value_in_a_backup(&nodes), "last");
}

#[test]
fn a_standby_whose_log_is_rolled_back_stops() {
    let (mut nodes, _) = written();
    nodes.start_all(&["a", "b"], "--failover-after 2s");
    nodes.end("a", Signal::KILL);
    fs::remove_file(nodes.files("entries").last().unwrap()).unwrap();
    assert_eq!(nodes.await_end("b"), Some(6));
}

#[test]
fn damaged_tables_are_rebuilt_from_the_log() {
    for harm in [
        "rm -r a/tables",
        "truncate -s 40 a/tables/MANIFEST-*",
        "rm a/tables/*.sst",
        "rm a/tables/CURRENT",
    ] {
        let (nodes, token) = written();
        nodes.shell.script(harm).ok();
        assert_eq!(nodes.run("get billing k --store a --token").arg(token).ok(), "3", "{harm}");
    }
}

#[test]
fn tables_in_which_a_read_finds_damage_are_rebuilt() {
    let (mut nodes, token) = written();
    let mut value = vec![0; 200_000];
    fastrand::fill(&mut value);
    nodes.shell.write("value", &value);
    nodes.run("put billing large --file value --store a --token").arg(token).ok();
    let tables =
        nodes.shell.list("a/tables").into_iter().map(|it| nodes.shell.path("a/tables").join(it));
    let tables = tables.filter(|it| it.extension().is_some_and(|it| it == "sst"));
    flip_a_bit(&tables.max_by_key(|it| it.metadata().unwrap().len()).unwrap());

    nodes.start_all(&["a"], "--failover-after 300ms");
    let get = || nodes.http("a", "GET ~/keys/large").send();
    eventually("it is read whole", || (get().body == value).then_some(()));
}

#[test]
fn a_primary_whose_log_is_rolled_back_stops() {
    let (mut nodes, token) = written();
    nodes.shell.script("cp -a log earlier").ok();
    nodes.start_all(&["a"], "--failover-after 300ms");
    nodes.ask("put billing k last --token").arg(&token).ok();
    nodes.signal("a", Signal::STOP);
    nodes.shell.script("rm -r log; mv earlier log").ok();
    nodes.signal("a", Signal::CONT);
    assert_eq!(nodes.await_end("a"), Some(6));
    assert!(nodes.shell.path("a/AHEAD-OF-THE-LOG").exists());
}

#[test]
fn a_primary_whose_log_is_deleted_acknowledges_nothing_and_stops() {
    for harm in ["mv log gone", "mv log/*/ gone"] {
        let (mut nodes, _) = written();
        nodes.start_all(&["a"], "--failover-after 1s");
        nodes.shell.script(harm).ok();
        assert_ne!(nodes.ask("take-over billing --holder b --patience 1s").ends().status, Some(0));
        assert_eq!(nodes.await_end("a"), Some(6), "{harm}");
        assert_eq!(value_in_a_backup(&nodes), "3");
    }
}

#[test]
fn a_primary_that_finds_an_older_copy_keeps_a_node_that_saw_less_from_leading_it() {
    let (mut nodes, old) = written();
    nodes.start_all(&["a"], "");
    nodes.ask("put billing k copied --token").arg(&old).ok();
    nodes.signal("a", Signal::STOP);
    nodes.shell.script("cp -a log earlier").ok();
    nodes.signal("a", Signal::CONT);
    let new = nodes.ask("take-over billing --holder new").ok();
    nodes.ask("put billing k last --token").arg(new.trim()).ok();
    nodes.signal("a", Signal::STOP);
    nodes.shell.script("rm -r log; mv earlier log").ok();
    nodes.signal("a", Signal::CONT);

    let put = nodes.ask("put billing k unanswered --patience 1s --token").arg(new.trim());
    assert_ne!(put.ends().status, Some(0));
    assert_eq!(nodes.await_end("a"), Some(6));
    assert!(nodes.shell.path("a/AHEAD-OF-THE-LOG").exists());
    let failure = nodes.serve("b", "--failover-after 100ms").refused(6, "rolled_back");
    assert_says(failure["message"].as_str().unwrap(), "its primary had reached");
    assert_eq!(value_in_a_backup(&nodes), "last");
}

#[test]
fn no_node_leads_a_log_that_goes_on_after_entries_that_it_has_lost() {
    let (mut nodes, token) = written();
    nodes.start_all(&["a"], "");
    let put = |value: &str| nodes.ask("put billing k --token").arg(&token).arg(value).ok();
    put("lost");
    let lost = nodes.files("entries").pop().unwrap();
    put("last");
    nodes.end("a", Signal::TERM);
    // This is how an older copy looks once the primary has put one more entry into it.
    fs::remove_file(lost).unwrap();

    let entries = nodes.files("entries");
    let failure = nodes.serve("a", "").refused(6, "rolled_back");
    assert_says(failure["message"].as_str().unwrap(), "which this node has replayed");
    assert_eq!(nodes.files("entries"), entries);
    assert!(nodes.shell.path("a/AHEAD-OF-THE-LOG").exists());
    assert_eq!(value_in_a_backup(&nodes), "last");
}

/// The nodes `a` and `b` have seen a takeover and were killed, and the log is from before that.
fn killed_and_rewound() -> (Nodes, String) {
    let (mut nodes, old) = written();
    nodes.shell.script("cp -a log earlier").ok();
    nodes.start_all(&["a", "b"], "--failover-after 2s");
    nodes.ask("take-over billing --holder new").ok();
    let holder = || nodes.http("b", "GET ~").header("Fence-Stale", "allow").ok()["holder"].clone();
    eventually("the standby has it", || (holder() == "new").then_some(()));
    eventually("and has looked again", || {
        let witness = fs::read(nodes.shell.path("b/log-witness")).unwrap();
        [8, 4096 + 8].iter().any(|at| witness[*at] == 6).then_some(())
    });
    for node in ["b", "a"] {
        nodes.end(node, Signal::KILL);
    }
    nodes.shell.script("rm -r log; mv earlier log").ok();
    (nodes, old)
}

#[test]
fn a_killed_node_refuses_a_log_that_lacks_a_takeover_that_it_has_seen() {
    let (nodes, old) = killed_and_rewound();
    assert_says(&nodes.run("backup saved --store a").fails(6), "salvage");
    let lost = nodes.run("salvage salvaged --store a").json_lines();
    assert_eq!(lost[0]["loss"], "commits");
    for node in ["a", "b"] {
        nodes.serve(node, "--failover-after 100ms").refused(6, "rolled_back");
        nodes.run("put billing k late --token").arg(&old).arg("--store").arg(node).fails(6);
    }
    assert_says(&nodes.run("backup saved --store a").exits(0).stderr, "has seen position 6");
}

#[test]
fn it_also_refuses_once_another_node_has_written_other_commits_at_those_positions() {
    // The second time a snapshot takes the place of those commits' entries.
    for flags in ["--failover-after 100ms", "--failover-after 100ms --wal-limit 4096"] {
        let (mut nodes, old) = killed_and_rewound();
        nodes.start_all(&["c"], flags);
        (0..20).for_each(|_| _ = nodes.ask("put billing k other --token").arg(&old).ok());
        let failure = nodes.serve("a", "").refused(6, "rolled_back");
        assert_says(failure["message"].as_str().unwrap(), "another commit at position 6");
    }
}

#[test]
fn a_backup_of_a_killed_node_has_all_that_its_log_has_or_is_refused() {
    let (mut nodes, token) = written();
    nodes.start_all(&["a"], "");
    let batches = (0..5000).map(|n| format!("{}\n", crate::helpers::put(&n.to_string())));
    nodes.ask("apply billing --token").arg(&token).input(String::from_iter(batches)).ok();
    let position = nodes.ask("stats").json()["position"].clone();
    nodes.end("a", Signal::KILL);

    nodes.shell.script("mv log away; touch log").ok();
    assert_says(&nodes.run("backup saved --store a").fails(1), "salvage");
    nodes.shell.script("rm log; mkdir log").ok();
    assert_says(&nodes.run("backup saved --store a").fails(6), "salvage");
    nodes.shell.script("rmdir log; mv away log").ok();
    let entries = nodes.files("entries");
    assert_eq!(nodes.run("backup saved --store a").json()["position"], position);
    assert_eq!(nodes.files("entries"), entries);
}

#[test]
fn an_empty_node_refuses_a_log_that_is_behind_the_archive_and_ships_no_fork() {
    let (mut nodes, token) = written();
    nodes.start_all(&["a"], "--archive archive");
    nodes.end("a", Signal::TERM);
    nodes.shell.script("cp -a log earlier").ok();
    nodes.run("put billing k true --store a --token").arg(&token).ok();
    nodes.shell.script("rm -r log a; mv earlier log").ok();
    let failure = nodes.serve("b", "--failover-after 100ms").refused(6, "rolled_back");
    assert_says(failure["message"].as_str().unwrap(), "its archive has seen");

    // With the archive away the node cannot know, until that is back.
    nodes.shell.script("mv archive away; touch archive").ok();
    nodes.start_all(&["b"], "--failover-after 100ms");
    (0..3).for_each(|_| _ = nodes.ask("put billing forked v --token").arg(&token).ok());
    nodes.shell.script("ln -s away link; mv -T link archive").ok();
    assert_eq!(nodes.await_end("b"), Some(6));
    nodes.run("restore archive --store restored").ok();
    assert_eq!(nodes.run("get billing k --store restored").ok(), "true");
    nodes.run("get billing forked --store restored").fails(5);
}
