//! Each example tells its story, and the payments worker is interrupted at every step.

mod interrupted;
#[path = "../../examples/partitions.rs"]
mod partitions;
#[path = "../../examples/payments/main.rs"]
#[allow(dead_code, reason = "its `main` would start this binary without a filter")]
mod payments;
#[path = "../../examples/two_stores.rs"]
mod two_stores;

use std::process::Command;

#[test]
fn a_rebalance_of_500_partitions_counts_every_record_once() {
    partitions::main().unwrap();
}

#[test]
fn one_local_store_is_the_authority_for_two_signed_ones() {
    two_stores::main().unwrap();
}

#[test]
fn a_successor_finishes_the_payment_that_a_paused_worker_began() {
    payments::run(payments_program()).unwrap();
}

/// Stands for the example's own binary, which `cargo test --test examples` does not build.
fn payments_program() -> Command {
    only("a_successor_finishes_the_payment_that_a_paused_worker_began")
}

/// This binary again, running one test.
fn only(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]);
    command
}
