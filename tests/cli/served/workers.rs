//! Workers that are stopped with SIGSTOP, and go on as if nothing had happened.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::helpers::{Place, assert_says, eventually};

/// A has read and is about to write. It stops past its lease, B takes over, and A goes on.
pub fn a_pauses_and_b_takes_over(store: &Place, flags: &str, meanwhile: impl FnOnce()) {
    let write = "echo $$; read go; fencekv put billing k late 2>&1; echo status $?";
    let mut a = store.job(&format!("--holder a --ttl 3s {flags}"), write).converse();
    let its_group = Pid::from_raw(a.hear().parse().unwrap()).unwrap();
    a.signal(Signal::STOP);
    kill_process_group(its_group, Signal::STOP).unwrap();
    a.tell("go\n");

    meanwhile();
    store.job(&format!("--holder b {flags}"), "fencekv put billing k new").ok();

    // The command goes on before its `run` can end it, so only the fence is in its way.
    kill_process_group(its_group, Signal::CONT).unwrap();
    assert_says(&a.hear(), "installed by \"b\"");
    assert_eq!(a.hear(), "status 3");
    a.signal(Signal::CONT);
    a.status();
    assert_eq!(store.run("get billing k").ok(), "new");
}

#[test]
fn a_worker_that_was_stopped_past_its_lease_cannot_write() {
    a_pauses_and_b_takes_over(&Place::local().served(), "", || {});
}

/// It never looks at its lease, and prints each value that it was told it wrote. On a busy
/// machine a lease can be too short for one write, so it then asks for twice as long.
const COUNTING: &str = r#"
    ttl=100
    until [ -e stop ]; do
        FENCEKV_TOKEN=$(fencekv acquire billing --holder $$ --ttl ${ttl}ms --timeout 1s) || continue
        export FENCEKV_TOKEN
        ttl=$((2 * ttl))
        while [ ! -e stop ] && n=$(fencekv get billing counter); do
            sleep 0.0$((RANDOM % 5))
            if fencekv put billing counter $((n + 1)); then ttl=100; echo $((n + 1))
            else echo refused; fi >> log
        done
    done 2> /dev/null > /dev/null
"#;

#[test]
fn five_workers_under_random_pauses_lose_no_acknowledged_increment() {
    let store = Place::local().served();
    store.take_over("a").run("put billing counter 0").ok();
    store.run("scope revoke billing --force").ok();
    store.shell.write("log", "");
    let workers = [(); 5].map(|()| {
        let worker = store.shell.script(COUNTING).env("FENCEKV_STORE", store.url());
        worker.env("FENCEKV_API_KEY", store.key("api")).converse()
    });
    let log = || store.shell.read("log");
    let increments = || Vec::from_iter(log().lines().filter_map(|line| line.parse::<usize>().ok()));

    let mut rng = fastrand::Rng::with_seed(1);
    eventually("enough has happened", || {
        let worker = &workers[rng.usize(..workers.len())];
        worker.signal(Signal::STOP);
        sleep(Duration::from_millis(rng.u64(..250)));
        worker.signal(Signal::CONT);
        (increments().len() >= 30 && log().matches("refused").count() >= 5).then_some(())
    });
    store.shell.write("stop", "");
    workers.into_iter().for_each(|worker| _ = worker.end());

    let mut acknowledged = increments();
    acknowledged.sort();
    assert_eq!(acknowledged, Vec::from_iter(1..=acknowledged.len()));
    assert_eq!(store.run("get billing counter").ok(), acknowledged.len().to_string());
}
