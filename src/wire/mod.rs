//! Requests and replies as JSON, and [`execute`], which answers one with the other.
//!
//! The command line and the server both speak this, so they cannot drift apart.

mod batch;
mod bytes;
mod execute;
mod reply;
mod request;

pub(crate) use batch::{Check, JsonBatch, Op};
pub(crate) use bytes::{Key, Value};
pub(crate) use execute::execute;
pub(crate) use reply::{Failure, Reply, Written};
pub(crate) use request::{Bounds, Operation, Reader, Request, Seen, Terms, same_scope, token_for};
