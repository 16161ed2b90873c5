//! Copying, checking and rescuing a store, and moving a scope between stores.

pub(crate) mod adopt;
#[cfg(feature = "_shared-log")]
pub(crate) mod archive;
pub(crate) mod backup;
pub(crate) mod losses;
pub(crate) mod restore;
pub(crate) mod salvage;
#[cfg(feature = "json")]
pub(crate) mod transfer;
pub(crate) mod verify;
