//! A replicated store in a simulation: three nodes with pauses, power cuts, wipes and partitions,
//! requests that land late, twice or with a gateway's answer or none, a wall clock that jumps, and
//! snapshots and trims all the while. In [`storage`], the log and the archive also lose things.
//! In [`progress`] nothing fails, but links are slow and room runs out.

mod cluster;
#[cfg(test)]
mod deposed;
#[cfg(test)]
mod every_step;
mod gateway;
mod ledger;
pub(super) mod progress;
mod simulated_storage;
pub(super) mod storage;
mod world;

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::archive::restore_some_with;
use super::client::Clients;
use super::history::{Event, StoreDump};
use super::round::{Round, RoundResult, broken_log, unexpected_failure};
use super::workload::WorkloadMix;
use crate::{ErrorClass, Options};
use cluster::{ARCHIVE, Cluster, DIR};
use world::Actor;

const CLIENTS: usize = 4;
const RETENTION: Duration = Duration::from_secs(60);

pub(super) fn round(round: &mut Round) -> RoundResult {
    let cluster = &Cluster::new(round.seed, WorkloadMix::new(round.seed).options());
    let dump = |options: &Options| cluster.as_the_primary(options, |store, _| StoreDump::of(store));
    let first = cluster.new_machine();
    let options = cluster.healthy_process(&first);
    let is_archived = cluster.world.chance(300);
    let first_options = if is_archived { archived(options.clone()) } else { options.clone() };
    first_options.create_with_a_shared_log(Path::new(DIR))?;
    round.history.push(Event::Found(dump(&options)?));

    let mut events = Vec::new();
    let mut record = |event| events.push(event);
    let clients = &Clients::new(round.seed, &round.history, &mut record);
    let mut actors: Vec<Actor> = Vec::new();
    for (slot, machine) in
        cluster.nodes.iter().zip([first, cluster.new_machine(), cluster.new_machine()])
    {
        actors.push(Box::new(move || cluster.run_node(slot, machine)));
        actors.push(Box::new(move || cluster.run_snapshots(slot)));
        actors.push(Box::new(move || cluster.run_heart(slot)));
    }
    for _ in 0..CLIENTS {
        let mut rng = cluster.world.random(fastrand::Rng::fork);
        actors.push(Box::new(move || {
            while cluster.goes_on() {
                // A call that failed is in the history as one that may have committed.
                let _ = clients.run_one(cluster, 8, &mut rng);
                cluster.world.sleep(simulated_storage::FAILOVER_AFTER / 10);
            }
        }));
    }
    actors.push(Box::new(|| cluster.run_reader(clients)));
    actors.push(Box::new(|| {
        while cluster.goes_on() {
            cluster.world.sleep(cluster.world.up_to(8 * simulated_storage::FAILOVER_AFTER));
            cluster.world.jump_the_wall_clock();
        }
    }));
    cluster.world.run(actors);
    round.history.append(&mut events);
    (0..cluster.failovers.load(SeqCst)).for_each(|_| round.count_crash(false));

    round.judge()?;
    if let Some(error) = cluster.violation.lock().take() {
        return Err(broken_log(error));
    }
    // Every node is lost, and a new one has to serve all that was acknowledged.
    let options = cluster.healthy_process(&cluster.new_machine());
    let found = dump(&options).map_err(|error| match error.class() {
        ErrorClass::Damaged => broken_log(error),
        _ => unexpected_failure(error),
    })?;
    round.history.push(Event::Found(found));
    if is_archived {
        let place = || (cluster.restorer(), PathBuf::from(DIR));
        restore_some_with(round, Path::new(ARCHIVE), place, |_| Ok(()))?;
    }
    round.conclude()
}

fn archived(options: Options) -> Options {
    options.archive(ARCHIVE).archive_retention(RETENTION)
}
