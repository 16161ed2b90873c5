//! A store's directory and options, its handles, and the backend that takes their requests to the engine.

mod api_keys;
pub(crate) mod backup;
mod commands;
pub(crate) mod create;
pub(crate) mod directory;
mod envelopes;
mod handle;
mod local;
mod measurements;
pub(crate) mod options;
pub(crate) mod queries;
mod renewals;
pub(crate) mod replay;
mod scan;
pub(crate) mod scopes;
pub(crate) mod shared;
mod sizes;
pub(crate) mod view;
mod waiters;
mod waits;
mod watcher;

pub(crate) use commands::Origin;
pub use handle::{Owner, Store};
pub use local::Local;
pub(crate) use measurements::Measurements;
pub(crate) use options::Components;
pub use options::Options;
pub use view::View;
pub(crate) use watcher::{Page, Then, Watcher};
