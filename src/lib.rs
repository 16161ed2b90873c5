//! An embedded key-value engine in which a replaced owner cannot write.
//!
//! A lock or a lease only tells a process what it once held: it can pause, lose ownership, wake
//! and send its write. So the store itself keeps, for each scope, the highest generation
//! installed, and checks it in the same atomic step as the write. Every commit is durable before
//! it is answered.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path();
//! let store = fencekv::Store::create(path)?;
//! let old = store.take_over("billing", "worker-a")?; // Generation 1.
//! old.put("invoice/7", "draft")?;
//!
//! let new = store.take_over("billing", "worker-b")?; // Generation 2.
//! assert!(matches!(old.put("invoice/7", "late"), Err(fencekv::Error::Stale { .. })));
//!
//! let mut batch = fencekv::Batch::new();
//! batch.put("invoice/7", "sent").delete("draft/7");
//! let receipt = new.submit(batch).wait()?; // Or `.await`, on any runtime.
//! assert_eq!(receipt.generation, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | open a store | [`Store`], [`Options`] |
//! | become an owner | [`StoreHandle::take_over`], [`StoreHandle::acquire`], [`StoreHandle::install`], [`Takeover`] |
//! | write and read | [`Owner`], [`Batch`], [`Pending`], [`View`] |
//! | hold a lease that renews itself | [`StoreHandle::hold`], [`Lease`] |
//! | use async, or write code for both a directory and a URL | [`StoreApi`], [`OwnerApi`] |
//! | retry safely | [`Batch::op_id`], [`Batch::advance`], [`StoreHandle::outcome`] |
//! | act outside the store | [`Batch::begin_effect`] |
//! | follow a scope's commits | [`Change::feed`], [`StoreHandle::watch`] |
//! | move a scope | [`Change::retire`]; `Store::export` and `Store::import`, behind the feature `json` |
//! | take generations from elsewhere | [`Signer`], [`Authority`] |
//! | reach it from other processes | the modules `server`, `client` and `etcd`, behind features of those names |
//! | survive the loss of a machine | `Options::log`, `Options::join` and `Node`, behind the features `log-etcd` and `log-s3` |
//! | restore to a moment | `Options::archive` and `Options::restore_until`, behind the feature `log-s3` |
//! | crash-test your own code | the module `testing`, behind the feature of that name |
//! | operate it | [`Change`], [`Store::backup`], [`StoreHandle::stats`] |

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
// Only the build with every feature can tell what is unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod authority;
#[cfg(any(feature = "etcd", feature = "log-s3"))]
mod background;
mod clock;
mod engine;
#[cfg(feature = "etcd")]
pub mod etcd;
mod histogram;
#[cfg(feature = "json")]
mod lines;
mod maintenance;
mod opening;
#[cfg(feature = "_shared-log")]
mod replication;
#[cfg(feature = "server")]
pub mod server;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "cli")]
mod tools;
mod util;

pub use authority::{Authority, Vouch};
pub use clock::Clock;
pub use fencekv_core::{
    ApiKey, ArchiveStatus, Backend, Backup, Batch, Change, ChangeKind, Claim, Commit, Condition,
    Counters, Cursor, Effect, EffectRecovery, EffectState, Entry, Error, ErrorClass, Feed,
    FeedEvent, Generation, Grant, HistoryEntry, Incarnation, ItemStream, Items, KeyRange, Lease,
    Op, Outcome, OwnerApi, OwnerHandle, Pending, Pipeline, Position, Protection, PublicKey, Quota,
    QuotaInfo, Reader, Receipt, Replication, Result, Role, Scan, Scheme, ScopeInfo, Signer, Stats,
    StoreApi, StoreHandle, StoreId, Takeover, Token, Transaction, TransactionScan, Versioned,
    WatchOptions, limits,
};
#[cfg(feature = "_shared-log")]
pub use maintenance::archive::Until;
pub use maintenance::losses::Loss;
pub use maintenance::salvage::Salvage;
pub use maintenance::verify::{RestorePoint, Span, Verified};
#[cfg(feature = "_shared-log")]
pub use replication::node::Node;
pub use store::{Local, Options, Owner, Store, View};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use tools::cli;

/// A store that a server has open, with the embedded API's shape.
///
/// A program that needs nothing else can use the crate `fencekv-client`, which builds no RocksDB.
#[cfg(feature = "client")]
pub mod client {
    pub use fencekv_client::{Client, Owner, Remote};
}

/// The Rust in the manual is tested too.
#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/authorities.md")]
#[doc = include_str!("../docs/client.md")]
#[doc = include_str!("../docs/recipes.md")]
#[doc = include_str!("../docs/retries.md")]
#[doc = include_str!("../docs/transactions.md")]
struct Manual;
