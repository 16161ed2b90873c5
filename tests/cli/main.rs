//! The `fencekv` binary, driven as a shell would drive it.
#![cfg(feature = "cli")]

mod backups;
mod crashtest;
mod directory;
mod helpers;
mod key_files;
mod open_store;
mod rescue;
mod showcases;
mod usage;
