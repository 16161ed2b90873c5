//! The way of a write.
//!
//! ```text
//!          ┌──────────── logger ────────────┐   ┌───────── applier ──────────┐
//! queue →  decide in order → WAL → witness  →  publish fences → apply → answer
//! ```
//!
//! Each stage takes one group at a time, so the next group syncs while this one is applied.

mod applier;
mod clock;
mod conveyor;
mod decider;
mod engine;
mod job;
mod logger;
mod overlay;
mod pending;
mod queue;
mod recent;
mod reply;
mod stages;
mod watch;

pub use clock::Clock;
pub use logger::Counters;
pub use pending::Pending;

pub(crate) use applier::{applied_link, apply_frame};
pub(crate) use clock::{SystemClock, unix_ms};
pub(crate) use engine::{Config, Engine, Haste};
pub(crate) use job::{Answer, Chain, Job};
pub(crate) use reply::Reply;
pub(crate) use watch::Watch;

/// What `conveyor` synchronises with. Its model-checking test puts shuttle's in their place.
mod sync {
    pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
}

/// Drops a map's dead entries just before it would grow, which costs O(1) for each insert.
fn sweep<K: Eq + std::hash::Hash, V>(map: &mut foldhash::HashMap<K, V>, live: impl Fn(&V) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| live(value));
        map.reserve(map.len() / 2);
    }
}
