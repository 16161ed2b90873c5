//! Runs the fence rule over the latest state, and keeps that state up to date.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use quick_cache::UnitWeighter;
use quick_cache::unsync::Cache;

use super::overlay::Overlay;
use crate::fence::{
    Consequence, Context, Decision, Draft, Fence, Lookup, Mutations, Request, Scope, State, rule,
};
use crate::tables::Tables;
use crate::{Position, Result};

pub(super) struct Decider {
    state: Latest,
    draft: Draft,
    /// The position of the last commit decided.
    last: Position,
}

struct Latest {
    overlay: Overlay,
    /// Only a cache: each fence in it is also in the overlay or the tables.
    fences: Cache<Scope, Arc<Fence>, UnitWeighter, RandomState>,
    /// Kept nowhere else, so an entry stays at least until its lease is over.
    leases: HashMap<Scope, Lease>,
}

struct Lease {
    renewed: Duration,
    ttl: Duration,
}

impl Decider {
    pub(super) fn new(tables: Arc<dyn Tables>, last: Position, cached_fences: usize) -> Self {
        let (hasher, lifecycle) = Default::default();
        let fences =
            Cache::with(cached_fences, cached_fences as u64, UnitWeighter, hasher, lifecycle);
        let state = Latest { overlay: Overlay::new(tables), fences, leases: HashMap::default() };
        Self { state, draft: Draft::default(), last }
    }

    pub(super) fn decide(&mut self, request: &Request, cx: &Context) -> Result<Decision> {
        self.draft.begin(self.last.plus(1));
        let decision = rule::decide(request, &mut self.state, cx, &mut self.draft)?;
        if decision.consequence.is_commit() {
            self.state.overlay.add(self.draft.mutations());
            self.last = self.draft.position();
        }
        match (&decision.consequence, request.scope()) {
            (Consequence::Renewal(ttl), Some(scope)) => self.state.renew(scope, *ttl, cx.now),
            (Consequence::Fence(fence), Some(scope)) => self.state.change(scope, fence, cx.now),
            _ => {}
        }
        Ok(decision)
    }

    /// Returns the mutations of all commits since the last call.
    pub(super) fn seal(&mut self) -> Arc<Mutations> {
        self.state.overlay.seal(self.last)
    }

    pub(super) fn forget_up_to(&mut self, applied: Position) {
        self.state.overlay.forget_up_to(applied);
    }
}

impl Latest {
    fn change(&mut self, scope: &Scope, fence: &Option<Arc<Fence>>, now: Duration) {
        self.leases.remove(scope);
        self.fences.remove(scope);
        let Some(fence) = fence else { return };
        self.fences.insert(scope.clone(), fence.clone());
        if let Some(ttl) = fence.owner().and_then(|owner| owner.ttl) {
            self.renew(scope, ttl, now);
        }
    }

    fn renew(&mut self, scope: &Scope, ttl: Duration, now: Duration) {
        super::sweep(&mut self.leases, |lease| now.saturating_sub(lease.renewed) < lease.ttl);
        self.leases.insert(scope.clone(), Lease { renewed: now, ttl });
    }
}

impl Lookup for Latest {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.overlay.get(key)
    }
}

impl State for Latest {
    fn fence(&mut self, scope: &Scope) -> Result<Option<Arc<Fence>>> {
        if let Some(fence) = self.fences.get(scope) {
            return Ok(Some(fence.clone()));
        }
        let fence = self.stored_fence(scope)?.map(Arc::new);
        Ok(fence.inspect(|fence| self.fences.insert(scope.clone(), fence.clone())))
    }

    fn renewed(&self, scope: &Scope) -> Duration {
        self.leases.get(scope).map_or(Duration::ZERO, |lease| lease.renewed)
    }
}
