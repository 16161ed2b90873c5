//! Changes to a scope or a store that make no owner.

use std::fmt;

use crate::protocol::{AdminOp, Command};
use crate::types::scope::{ExpectedFence, Scope};
use crate::{Feed, Generation, Incarnation, PublicKey, Quota, Result, Token};

/// A change that makes no owner and writes no data, for `Store::change` or `Store::submit_change`.
///
/// Revoking, retiring, reincarnating and dropping name the incarnation and generation that they mean, so
/// that a late one cannot hit a successor.
///
/// ```
/// use fencekv::Change;
/// # let dir = tempfile::tempdir()?;
/// # let store = fencekv::Store::create(dir.path())?;
///
/// let owner = store.take_over("billing", "worker-a")?;
/// let seen = store.scope("billing")?;
/// store.change(Change::revoke("billing", seen.incarnation, seen.generation))?;
/// assert!(owner.put("invoice/7", "late").is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Change(pub(crate) Result<Command>);

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change").finish_non_exhaustive()
    }
}

impl Change {
    /// Makes a scope with no owner. If it exists, the receipt is a repeat.
    ///
    /// Unlike `create_scope`, this also frees the name of a scope that was retired and dropped. On a
    /// server that takes an admin key.
    pub fn create(scope: &str) -> Self {
        Self(Scope::new(scope).map(|scope| Command::Create { scope, revives: true }))
    }

    /// Ends the token's generation for good, and frees the scope. Doing it again is a repeat.
    pub fn release(token: &Token) -> Self {
        Self(Ok(Command::Release { token: token.into() }))
    }

    /// Ends the current generation for good, without its token.
    pub fn revoke(
        scope: &str,
        incarnation: Incarnation,
        generation: impl Into<Generation>,
    ) -> Self {
        Self::operate(AdminOp::Revoke, scope, incarnation, generation.into())
    }

    /// Ends the current generation, and refuses every takeover and read, as moving the scope needs.
    /// It can still be exported. The retirement outlasts a drop, and ends with a reincarnation.
    pub fn retire(
        scope: &str,
        incarnation: Incarnation,
        generation: impl Into<Generation>,
    ) -> Self {
        Self::operate(AdminOp::Retire(None), scope, incarnation, generation.into())
    }

    /// Like [`retire`](Change::retire), and each refusal names `address` as the scope's new place.
    pub fn retire_to(
        scope: &str,
        incarnation: Incarnation,
        generation: impl Into<Generation>,
        address: &str,
    ) -> Self {
        Self::operate(AdminOp::Retire(Some(address.into())), scope, incarnation, generation.into())
    }

    /// Begins a new life: the data stays, and every older token and grant is dead. An exhausted mark
    /// goes back to 0, as does any under an outside authority, which may have been rebuilt.
    pub fn reincarnate(
        scope: &str,
        incarnation: Incarnation,
        generation: impl Into<Generation>,
    ) -> Self {
        Self::operate(AdminOp::Reincarnate, scope, incarnation, generation.into())
    }

    /// Removes the scope and all that it holds, in one step whatever its size. Under the local
    /// authority, a new scope of that name goes on above its mark.
    pub fn drop(scope: &str, incarnation: Incarnation, generation: impl Into<Generation>) -> Self {
        Self::operate(AdminOp::Drop, scope, incarnation, generation.into())
    }

    /// Gives a scope a feed that can be [watched](crate::StoreHandle::watch), changes how much that
    /// keeps, or with `Feed::keep(0)` removes it.
    pub fn feed(scope: &str, feed: Feed) -> Self {
        Self(Scope::new(scope).map(|scope| Command::Feed { scope, feed }))
    }

    /// Limits the scopes whose names begin with `prefix`, in place of that prefix's earlier quota. A
    /// scope is under every quota whose prefix it has, and the empty prefix is the whole store's.
    ///
    /// ```
    /// use fencekv::{Change, Error, Quota};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = fencekv::Store::create(dir.path())?;
    ///
    /// store.change(Change::quota("team-a/", Quota::default().bytes(10 << 30).scopes(1)))?;
    /// store.take_over("team-a/billing", "worker-a")?;
    /// assert!(matches!(store.take_over("team-a/audit", "worker-a"), Err(Error::OverQuota { .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn quota(prefix: &str, limits: Quota) -> Self {
        Self(Ok(Command::Quota {
            prefix: prefix.into(),
            limits: Some(limits),
            keeps_others: false,
        }))
    }

    /// Removes a prefix's quota. If it has none, the receipt is a repeat.
    pub fn remove_quota(prefix: &str) -> Self {
        Self(Ok(Command::Quota { prefix: prefix.into(), limits: None, keeps_others: false }))
    }

    /// Makes a signed store accept this key's grants as well.
    pub fn add_key(key: PublicKey) -> Self {
        Self(Ok(Command::Trust { key, trusted: true }))
    }

    /// Makes a signed store refuse this key's grants. Those already installed stay.
    pub fn remove_key(key: PublicKey) -> Self {
        Self(Ok(Command::Trust { key, trusted: false }))
    }

    fn operate(
        verb: AdminOp,
        scope: &str,
        incarnation: Incarnation,
        generation: Generation,
    ) -> Self {
        let seen = Some(Box::new(ExpectedFence { incarnation, generation }));
        Self(Scope::new(scope).map(|scope| Command::Operate { verb, scope, seen }))
    }
}
