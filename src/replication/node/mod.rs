//! A store whose log is shared: making one, joining it, and being its primary or a standby.

mod backup;
mod catching_up;
mod handle;
mod heart;
mod local_copy;
mod primary;
mod roles;
mod setup;
mod sizing;
mod snapshotter;
mod standby;
mod status;
mod storage_room;
mod suspicion;
mod term;
mod term_log;

pub use handle::Node;
pub(crate) use {heart::Heart, roles::Replica, snapshotter::Snapshotter, status::Status};
