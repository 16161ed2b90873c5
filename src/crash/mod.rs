//! Crash tests: one workload, one checker, and several ways to hurt a store.
//!
//! A round runs the [`workload`] on a new store through some crashes, and records a [`history`].
//! The [`checker`] then judges that history.

mod checker;
mod child;
mod client;
mod damage;
mod harm;
mod history;
mod kill;
mod power;
mod proxy;
mod round;
mod serve;
mod sim;
mod survey;
mod volume;
mod workload;

pub(crate) use child::serve_as_child;
pub(crate) use round::{Counts, Mode, Round, Trouble};
