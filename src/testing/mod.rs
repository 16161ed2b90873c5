//! Crash-test your own code: a store on a simulated disk, whose power you cut.
//!
//! The fence rule, the commit path, the WAL and recovery are the real ones. Only the disk and the
//! tables are simulated. Such a store starts no thread, so a seed replays a run exactly.
//!
//! [`cut_power_everywhere`] is the usual way in, and [`Machine`] gives finer control.

mod disk;
mod everywhere;
mod file;
mod machine;
mod tables;
mod tree;

pub use everywhere::{Counterexample, cut_power_everywhere};
pub use machine::{Fault, Machine};
