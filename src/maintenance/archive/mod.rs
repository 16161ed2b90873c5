//! Verifying an archive or a log, and restoring to a moment from it.

mod moment;
mod restore;
mod source;
mod verify;

pub use restore::Until;
pub(crate) use source::url_of;
