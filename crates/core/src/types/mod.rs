//! The values that every side speaks of: errors, numbers, tokens, batches, events and formats.

pub(crate) mod api_key;
pub(crate) mod backup;
pub(crate) mod batch;
pub(crate) mod change;
pub(crate) mod claim;
#[doc(hidden)]
pub mod codec;
pub(crate) mod condition;
pub(crate) mod effect;
pub(crate) mod entry;
pub(crate) mod error;
pub(crate) mod excerpt;
pub(crate) mod feed;
pub(crate) mod grant;
pub(crate) mod history;
#[doc(hidden)]
pub(crate) mod identity;
pub(crate) mod incarnation;
pub mod limits;
#[doc(hidden)]
pub(crate) mod link;
#[doc(hidden)]
pub mod millis;
#[doc(hidden)]
pub(crate) mod mutation;
#[doc(hidden)]
pub(crate) mod named_key;
pub(crate) mod numbers;
#[doc(hidden)]
pub(crate) mod operation;
pub(crate) mod path;
pub(crate) mod quota;
pub(crate) mod range;
pub(crate) mod reached;
#[doc(hidden)]
pub(crate) mod reads;
pub(crate) mod receipt;
#[doc(hidden)]
pub(crate) mod row;
pub(crate) mod scheme;
pub(crate) mod scope;
#[doc(hidden)]
pub(crate) mod scope_row;
pub(crate) mod signed;
pub(crate) mod stats;
pub(crate) mod takeover;
pub(crate) mod text;
pub(crate) mod token;
