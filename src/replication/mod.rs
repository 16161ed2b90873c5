//! Commits that leave the machine: to a log that several nodes share, or to an archive.

pub(crate) mod archive;
pub(crate) mod chunked;
pub(crate) mod node;
pub(crate) mod protocol;
pub(crate) mod storage;
