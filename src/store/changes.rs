//! Fence changes that make no owner.

use std::fmt;
use std::sync::Arc;

use crate::commit::Haste;
use crate::fence::{Request, Scope, Seen, Verb};
use crate::{
    Error, Generation, Incarnation, Pending, PublicKey, Receipt, Result, Scheme, Store, Token,
};

/// A fence change that makes no owner, for [`Store::change`] or [`Store::submit_change`].
///
/// Revoking, reincarnating and dropping name the incarnation and generation that they mean, so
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
#[must_use]
pub struct Change(Result<Request>);

impl Change {
    /// Makes a scope with no owner. If it exists, the receipt is a repeat.
    pub fn create(scope: &str) -> Self {
        Self(Scope::new(scope).map(Request::Create))
    }

    /// Ends the token's generation for good, and frees the scope. Doing it again is a repeat.
    pub fn release(token: &Token) -> Self {
        Self(Ok(Request::Release(Arc::new(token.credential()))))
    }

    /// Ends the current generation for good, without its token.
    pub fn revoke(
        scope: &str,
        incarnation: Incarnation,
        generation: impl Into<Generation>,
    ) -> Self {
        Self::operate(Verb::Revoke, scope, incarnation, generation.into())
    }

    /// Begins a new life: the data stays, the mark goes back to 0, and every older token and grant
    /// is dead. It is the way out of a rebuilt authority or an exhausted counter.
    pub fn reincarnate(
        scope: &str,
        incarnation: Incarnation,
        generation: impl Into<Generation>,
    ) -> Self {
        Self::operate(Verb::Reincarnate, scope, incarnation, generation.into())
    }

    /// Removes the scope and all that it holds, in one step whatever its size.
    pub fn drop(scope: &str, incarnation: Incarnation, generation: impl Into<Generation>) -> Self {
        Self::operate(Verb::Drop, scope, incarnation, generation.into())
    }

    /// Makes a signed store accept this key's grants as well.
    pub fn add_key(key: PublicKey) -> Self {
        Self(Ok(Request::AddKey(Box::new(key.0))))
    }

    /// Makes a signed store refuse this key's grants. Those already installed stay.
    pub fn remove_key(key: PublicKey) -> Self {
        Self(Ok(Request::RemoveKey(Box::new(key.0))))
    }

    fn operate(verb: Verb, scope: &str, incarnation: Incarnation, mark: Generation) -> Self {
        let seen = Box::new(Seen { incarnation, mark });
        Self(Scope::new(scope).map(|scope| Request::Operate(verb, scope, seen)))
    }

    fn for_store(self, store: &Store) -> Result<Request> {
        match (self.0?, &store.0.identity.scheme) {
            (Request::AddKey(_) | Request::RemoveKey(_), scheme) if *scheme != Scheme::Signed => {
                Err(Error::WrongScheme {
                    recorded: scheme.to_string(),
                    requested: Scheme::Signed.to_string(),
                })
            }
            (request, _) => Ok(request),
        }
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = self.0.as_ref().ok().and_then(Request::scope).map(Scope::as_str);
        f.debug_struct("Change").field("scope", &scope).finish_non_exhaustive()
    }
}

impl Store {
    /// Makes a change, and returns when it is durable.
    pub fn change(&self, change: Change) -> Result<Receipt> {
        self.send(change.for_store(self), Haste::Waits).wait()
    }

    /// Queues a change, blocking only while the queue is full.
    pub fn submit_change(&self, change: Change) -> Pending {
        self.send(change.for_store(self), Haste::MovesOn)
    }

    /// Like [`submit_change`](Store::submit_change), but waits for room without blocking.
    pub async fn submit_change_async(&self, change: Change) -> Pending {
        self.send_async(change.for_store(self)).await
    }
}
