//! Looking at scopes, which takes no token.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::named;
use crate::fence::keys::{self, Area};
use crate::fence::{Fence, Lookup, Scope, decode_record};
use crate::tables::{Direction, Snapshot};
use crate::{
    Change, Error, Generation, HistoryEntry, Incarnation, PublicKey, Result, Scheme, Store,
    StoreId, View,
};

/// A scope's fence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScopeInfo {
    /// The scope's name.
    pub scope: String,
    /// Its mark: the highest generation installed, or 0.
    pub generation: Generation,
    /// Who installed that generation.
    pub holder: Option<String>,
    /// Its current life.
    pub incarnation: Incarnation,
    /// Whether that generation can still write: it was neither released nor revoked.
    pub owned: bool,
    /// The time to live of the owner's lease, if it has one.
    #[serde(rename = "ttl_ms", with = "crate::words::millis")]
    pub ttl: Option<Duration>,
}

impl ScopeInfo {
    fn new(scope: String, fence: &Fence, store: StoreId) -> Self {
        Self {
            scope,
            generation: fence.mark,
            holder: fence.holder(),
            incarnation: fence.incarnation(store),
            owned: fence.owner().is_some(),
            ttl: fence.owner().and_then(|owner| owner.ttl),
        }
    }
}

impl Store {
    /// A read-only snapshot of a scope.
    pub fn view(&self, scope: &str) -> Result<View> {
        let (snapshot, fence) = self.look_at(scope)?;
        Ok(View::new(snapshot, fence.space))
    }

    /// A scope's fence.
    pub fn scope(&self, scope: &str) -> Result<ScopeInfo> {
        Ok(ScopeInfo::new(scope.into(), &self.look_at(scope)?.1, self.id()))
    }

    /// Makes a scope unless it exists, and returns its fence. Under an outside authority this is
    /// how a contender learns the incarnation.
    pub fn create_scope(&self, scope: &str) -> Result<ScopeInfo> {
        self.change(Change::create(scope))?;
        self.scope(scope)
    }

    /// Completes at the scope's first fence change after this call, or when the store halts or
    /// closes. Call it before you look at the scope, so that no change falls in between.
    pub fn fence_changed(&self, scope: &str) -> Result<impl Future<Output = ()> + use<>> {
        let watch = self.0.engine.watch(&Scope::new(scope)?);
        Ok(async move { watch.fired().await })
    }

    /// Every scope's fence, in the order of their names.
    pub fn scopes(&self) -> Result<impl Iterator<Item = Result<ScopeInfo>> + use<>> {
        self.scopes_after(None)
    }

    /// A scope's latest [fence changes](crate::limits::HISTORY_ENTRIES), oldest first.
    pub fn history(&self, scope: &str) -> Result<Vec<HistoryEntry>> {
        let (snapshot, fence) = self.look_at(scope)?;
        let rows = snapshot.scan(keys::area(fence.space, Area::History), Direction::Forward)?;
        let entries = rows.map(|row| Ok(decode_record(row?.value())?.0));
        let mut entries = entries.collect::<Result<Vec<HistoryEntry>>>()?;
        entries.sort_by_key(|entry| entry.position);
        Ok(entries)
    }

    /// The keys whose grants a signed store accepts.
    pub fn public_keys(&self) -> Result<Vec<PublicKey>> {
        self.0.identity.scheme.require(&Scheme::Signed)?;
        let settings = (&*self.0.tables.snapshot()?).settings()?;
        Ok(settings.public_keys.into_iter().map(PublicKey).collect())
    }

    pub(crate) fn scopes_after(
        &self,
        after: Option<&str>,
    ) -> Result<impl Iterator<Item = Result<ScopeInfo>> + use<>> {
        let store = self.id();
        named(&*self.0.tables.snapshot()?, keys::fences(), after, move |name, stored| {
            Ok(ScopeInfo::new(name, &decode_record(stored)?.0, store))
        })
    }

    fn look_at(&self, scope: &str) -> Result<(Arc<dyn Snapshot>, Fence)> {
        let (scope, snapshot) = (Scope::new(scope)?, self.0.tables.snapshot()?);
        let fence = (&*snapshot).stored_fence(&scope)?;
        Ok((snapshot, fence.ok_or_else(|| Error::NoSuchScope { scope: scope.name() })?))
    }
}
