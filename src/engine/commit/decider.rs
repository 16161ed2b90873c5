//! Runs the fence rule over the latest state, and keeps that state up to date.

use std::hint::black_box;
use std::sync::Arc;

use fencekv_core::internal::{Chain, Mutations};
use fencekv_core::protocol::Command;

use super::feeds::Feeds;
use super::latest::Latest;
use super::leases::Leases;
use super::upkeep::Upkeep;
use super::usage::Growth;
use super::write_counts::WriteCounts;
use super::{Config, Stepping};
use crate::engine::fence::feed::Record;
use crate::engine::fence::keys::Space;
use crate::engine::fence::transfer::ImportStep;
use crate::engine::fence::{
    Consequence, Context, Decision, Draft, Lookup, Request, State, quotas, rule,
};
use crate::engine::log::{Log, Priority};
use crate::engine::tables::Tables;
use crate::{ChangeKind, Position, Quota, Result};

/// The most that is allocated for a frame before its commits are decided.
const RESERVED_BYTES: usize = 5 << 20;

pub(super) struct Decider {
    state: Latest,
    feeds: Feeds,
    draft: Draft,
    /// The position of the last commit decided.
    last: Position,
    /// The rows that begin this commit path's epoch, until its first frame has them.
    epoch: Option<Draft>,
    tables: Arc<dyn Tables>,
    upkeep: Arc<Upkeep>,
    pub(super) write_counts: Arc<WriteCounts>,
    has_quotas: bool,
    /// In a simulation no thread measures the scopes.
    measures_itself: bool,
}

impl Decider {
    pub(super) fn new(
        tables: Arc<dyn Tables>,
        last: Position,
        epoch: Draft,
        config: &Config,
        leases: Leases,
        upkeep: Arc<Upkeep>,
    ) -> Result<Self> {
        let feeds = Feeds::new(tables.clone(), config.cached_fences);
        let mut this = Self {
            state: Latest::new(tables.clone(), last, config, leases),
            feeds,
            draft: Draft::default(),
            last,
            epoch: Some(epoch),
            tables,
            upkeep,
            write_counts: WriteCounts::new(last).into(),
            has_quotas: false,
            measures_itself: config.stepping != Stepping::Threads,
        };
        for (prefix, limits) in quotas::read(&mut this.state)? {
            this.set_quota(&prefix, Some(limits))?;
        }
        Ok(this)
    }

    fn set_quota(&mut self, prefix: &str, limits: Option<Quota>) -> Result<()> {
        let scopes = || self.state.scopes_with(prefix, &*self.tables);
        self.upkeep.usage.set(prefix, limits, self.last, scopes)?;
        self.has_quotas = self.upkeep.usage.has_quotas();
        self.upkeep.urge();
        Ok(())
    }

    /// Gets ready for a group of this weight. It brings what the rule will read into the CPU cache,
    /// since with many scopes each decision would otherwise wait for its own cache misses.
    pub(super) fn prepare_for<'r>(
        &mut self,
        requests: impl Iterator<Item = &'r Request>,
        weight: usize,
    ) {
        self.state.overlay.reserve(weight.min(RESERVED_BYTES));
        let is_admitted = |request: &&Request| matches!(request, Request::Command(Command::Write { token, .. }) if token.admitted_in().is_some());
        let scopes = requests.filter(|it| !is_admitted(it)).filter_map(Request::scope);
        let fences = Vec::from_iter(scopes.filter_map(|scope| self.state.fences.peek(scope)));
        black_box(fences.iter().map(|it| (it.mark, it.owner().map(|it| it.token.0[0]))).max());
    }

    /// Decides one request. `log` can still refuse its commit, for lack of room. Returns `None`,
    /// with nothing changed, if the rule would read more than `read_limit`.
    pub(super) fn decide(
        &mut self,
        request: &Request,
        chain: Option<&Chain>,
        cx: &Context,
        read_limit: u64,
        log: &mut dyn Log,
    ) -> Result<Option<Decision>> {
        if let Some(chain) = chain {
            return chain.link(|| self.decide(request, None, cx, read_limit, log));
        }
        if let Request::Command(Command::Feed { .. }) = request {
            // The rule reads the feed's head.
            self.store_feeds();
        }
        self.draft.begin(self.last.plus(1).max(request.least_position()));
        self.state.read_limit = self.state.read_cost.saturating_add(read_limit);
        let decided = rule::decide(request, &mut self.state, cx, &mut self.draft);
        if decided.is_err() && self.state.read_cost > self.state.read_limit {
            return Ok(None);
        }
        let decision = decided?;
        if decision.consequence.is_commit() {
            self.keep_commit(request, &decision, log)?;
        }
        if let Some(scope) = request.scope() {
            self.state.take_note(scope, &decision.consequence, self.last, cx.now);
        }
        Ok(Some(decision))
    }

    /// Keeps the draft, and adds it to its scope's feed. After an error nothing has changed.
    fn keep_commit(
        &mut self,
        request: &Request,
        decision: &Decision,
        log: &mut dyn Log,
    ) -> Result<()> {
        let space = decision.location.space;
        self.state.read_limit = u64::MAX;
        let feed = self.feeds.find(space, &mut self.state)?;
        let fed = feed.as_ref().and_then(|_| Record::of(request, decision, &self.draft));
        let feed_bytes = fed.map_or(0, |(_, ops)| ops.len() + Record::MOST_OVERHEAD);
        self.admit(request, decision, self.draft.size() + feed_bytes, log)?;

        // A ledger's head has to be stored ahead of whatever deletes its space.
        if decision.consequence.is_fence_change() || matches!(request, Request::DiscardImport(_)) {
            self.state.store_ledgers();
        }
        let is_an_import = matches!(request, Request::Import(..) | Request::DiscardImport(_));
        if is_an_import || matches!(decision.consequence, Consequence::Settings) {
            self.state.settings.clear();
        }
        self.keep_draft();
        self.feeds.take_note(decision);
        if let Consequence::Write = decision.consequence {
            self.write_counts.add_one(space);
        }
        if let Some(feed) = feed
            && let Some((record, ops)) = Record::of(request, decision, &self.draft)
        {
            self.feeds.append(space, feed, &record, ops);
            self.state.overlay.add(&mut self.feeds.rows);
        }
        Ok(())
    }

    /// The one check for room: in the scope's quotas, on the disk, and in the log's storage.
    fn admit(
        &mut self,
        request: &Request,
        decision: &Decision,
        bytes: usize,
        log: &mut dyn Log,
    ) -> Result<()> {
        let priority = priority(request, decision);
        let position = self.draft.position();
        let growth =
            self.has_quotas.then(|| growth(request, decision, priority, bytes, position)).flatten();
        if let Some(growth) = &growth {
            let is_an_import = matches!(request, Request::Import(..));
            let replaced = if is_an_import { self.state.fence(growth.scope)? } else { None };
            self.upkeep.usage.admit(growth, replaced.map(|fence| fence.space))?;
        }
        if let Err(full) = log.admit(priority, bytes) {
            self.upkeep.note_a_full_disk();
            return Err(full);
        }
        let removes_a_scope =
            matches!(&decision.consequence, Consequence::Fence(it) if it.removed.is_some());
        if removes_a_scope || matches!(request, Request::DiscardImport(_)) {
            self.upkeep.note_a_drop();
        } else if priority == Priority::Removal {
            self.upkeep.note_a_removal();
        }
        if growth.is_some_and(|growth| self.upkeep.usage.count(&growth, position)) {
            self.upkeep.urge();
        }
        match request {
            Request::Command(Command::Quota { prefix, limits, keeps_others }) => {
                let limits = quotas::resulting(prefix, *limits, *keeps_others, &mut self.state)?;
                self.set_quota(prefix, limits)?
            }
            Request::DiscardImport(space) => self.upkeep.usage.discard(*space, position),
            _ => {}
        }
        Ok(())
    }

    /// The state after every decision so far.
    pub(super) fn latest(&mut self) -> &mut impl Lookup {
        self.state.read_limit = u64::MAX;
        &mut self.state
    }

    /// Makes a commit of the store's own rows, unless `has_room` refuses its size.
    pub(super) fn commit(
        &mut self,
        write: impl FnOnce(&mut Draft),
        has_room: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        self.draft.begin(self.last.plus(1));
        write(&mut self.draft);
        has_room(self.draft.size()).map(|()| self.keep_draft())
    }

    /// Adds rows to the last commit, which must not have been sealed.
    pub(super) fn add_to_last_commit(&mut self, write: impl FnOnce(&mut Draft)) {
        self.draft.begin(self.last);
        write(&mut self.draft);
        self.keep_draft();
    }

    fn keep_draft(&mut self) {
        self.state.keep(&mut self.draft);
        self.last = self.draft.position();
    }

    fn store_feeds(&mut self) {
        self.feeds.store();
        self.state.overlay.add(&mut self.feeds.rows);
    }

    pub(super) fn last(&self) -> Position {
        self.last
    }

    /// How much the rule has read so far.
    pub(super) fn read_cost(&self) -> u64 {
        self.state.read_cost
    }

    /// Returns the mutations of all commits since the last call, and the scopes whose feeds they change.
    pub(super) fn seal(&mut self) -> (Arc<Mutations>, Vec<Space>) {
        self.state.store_ledgers();
        self.store_feeds();
        if let Some(mut rows) = self.epoch.take() {
            self.state.overlay.add(&mut rows);
        }
        (self.state.overlay.seal(self.last), self.feeds.take_changed())
    }

    pub(super) fn forget_up_to(&mut self, applied: Position) {
        if self.measures_itself && applied == self.last {
            let _ = self.upkeep.measure(&*self.tables, |_| (), || true);
        }
        self.state.overlay.forget_up_to(applied);
        self.state.changing.retain(|_, changed| *changed > applied);
    }
}

fn priority(request: &Request, decision: &Decision) -> Priority {
    let is_new = !decision.receipt.repeat;
    match request.batch().filter(|batch| is_new && !batch.is_empty()) {
        Some(batch) if batch.adds_data() => Priority::Data,
        Some(_) => Priority::Removal,
        None if matches!(request, Request::Import(_, step) if matches!(**step, ImportStep::Rows(..))) => {
            Priority::Data
        }
        None if matches!(request, Request::DiscardImport(_)) => Priority::FenceChange,
        None if decision.consequence.is_fence_change() => Priority::FenceChange,
        None if decision.consequence.lease().is_some() => Priority::FenceChange,
        None => Priority::Removal,
    }
}

/// `None` for a commit that is no scope's.
fn growth<'r>(
    request: &'r Request,
    decision: &Decision,
    priority: Priority,
    bytes: usize,
    position: Position,
) -> Option<Growth<'r>> {
    let mut growth = Growth {
        scope: request.scope()?,
        space: decision.location.space,
        bytes: bytes as u64,
        adds_data: priority == Priority::Data,
        scopes: 0,
        removed: None,
    };
    match (&decision.consequence, request) {
        (Consequence::Fence(change), _) => {
            growth.removed = change.removed;
            growth.scopes = match &change.new {
                None => -1,
                Some((kind, fence)) => {
                    i64::from(*kind == ChangeKind::Create || fence.space == position)
                }
            };
        }
        (_, Request::Import(_, step)) => {
            let ImportStep::Rows(space, _) = **step else { return None };
            growth.space = space;
        }
        _ => {}
    }
    Some(growth)
}
