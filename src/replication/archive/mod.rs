//! Shipping a store's commits to an archive.

mod shipper;
mod snapshots;
mod task;
mod thread;

pub(crate) use thread::Archive;
