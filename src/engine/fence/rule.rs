//! The fence rule.
//!
//! Requests are decided one at a time, each against the state that the ones before it left, and
//! commit in that same order. So the check and the effect are one step, and the promise rests on
//! three facts that can be read off this file:
//!
//! 1. A batch becomes mutations only if [`admit`] passes its token at the fence as it is now, or as
//!    part of the [`install`] it came with.
//! 2. [`admit`] passes one token: the one whose hash the fence holds, until that holding ends.
//! 3. [`install`] is the only way to a new holding, and it always raises the mark.
//!
//! The clock decides only whether a lease has lapsed, and that can only hold a takeover back: see
//! [`refuse_unless_free`].

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use fencekv_core::internal::{Credential, ExpectedFence, Scope, SealedBatch};
use fencekv_core::protocol::{Bearer, Command, Install};

use super::claims::{self, ClaimLookup, NewClaim};
use super::receipt::{self, PriorCommit};
use super::record::Holding;
use super::{
    Consequence, Context, Decision, Draft, Fence, Proof, Request, ScopeLocation, State, api_keys,
    drops, feed, lease, public_keys, quotas, retirement, scope_ops, transfer, write,
};
use crate::{
    ChangeKind, Error, Generation, Incarnation, Position, Receipt, Result, StoreId, Token,
};

/// Decides one request. If that makes a commit, its mutations are in `draft`.
pub(crate) fn decide(
    request: &Request,
    state: &mut impl State,
    cx: &Context,
    draft: &mut Draft,
) -> Result<Decision> {
    match request {
        Request::Command(command) => decide_command(command, state, cx, draft),
        Request::Import(scope, step) => transfer::import(scope, step, state, cx, draft),
        Request::DiscardImport(space) => transfer::discard(*space, state, draft),
        Request::Archive(setting) => setting.set(state, draft),
        Request::RecordLapse(scope) => {
            let fence = state.fence(scope)?.ok_or_else(|| Error::dropped(scope.name()))?;
            let consequence =
                lease::record_lapse(&fence, state.renewed(scope), cx.now, state, draft)?;
            Ok(Decision { consequence, ..scope_ops::already(fence.born, &fence) })
        }
    }
}

fn decide_command(
    command: &Command,
    state: &mut impl State,
    cx: &Context,
    draft: &mut Draft,
) -> Result<Decision> {
    match command {
        Command::Write { token, batch } => write(token, batch, state, cx, draft),
        Command::TakeOver(request) => install(request, state, cx, draft),
        Command::Check { token } => {
            let (token, fence) = with_its_fence(token, state, cx)?;
            Ok(repeat(&fence, admit(token, &fence)?, Consequence::Nothing))
        }
        Command::Renew { token } => {
            let (token, fence) = with_its_fence(token, state, cx)?;
            let holding = admit(token, &fence)?;
            let renewal = lease::renew(&fence, state.renewed(&token.scope), state, draft)?;
            Ok(repeat(&fence, holding, renewal))
        }
        Command::Release { token } => {
            let (token, fence) = with_its_fence(token, state, cx)?;
            holding_of(token, &fence)?;
            Ok(scope_ops::end(ChangeKind::Release, &token.scope, &fence, cx, draft))
        }
        Command::Outcome { token, op_id, since } => {
            let (token, fence) = with_its_fence(token, state, cx)?;
            let admitted = admit(token, &fence).map(drop);
            receipt::outcome(token, admitted, op_id, *since, &fence, state, draft)
        }
        Command::Create { scope, revives } => scope_ops::create(scope, *revives, state, cx, draft),
        Command::Operate { verb, scope, seen } => {
            let fence = match seen {
                Some(seen) => expected_fence(scope, **seen, state, cx)?,
                None => state.fence(scope)?.ok_or_else(|| Error::no_such_scope(scope.name()))?,
            };
            scope_ops::operate(verb, scope, &fence, state, cx, draft)
        }
        Command::Feed { scope, feed } => feed::set(scope, *feed, state, draft),
        Command::Quota { prefix, limits, keeps_others } => {
            let limits = quotas::resulting(prefix, *limits, *keeps_others, state)?;
            quotas::set(prefix, limits, state, draft)
        }
        Command::Trust { key, trusted } => public_keys::trust(key.0, *trusted, state, draft),
        Command::AddApiKey { key, secret } => api_keys::add(key, secret, state, cx, draft),
        Command::RemoveApiKey { name } => api_keys::remove(name, state, draft),
    }
}

/// Checks the incarnation, then for a receipt, then the fence, then the conditions. The receipt
/// comes before the fence so that a write that committed is never reported as failed.
fn write(
    bearer: &Bearer,
    batch: &SealedBatch,
    state: &mut impl State,
    cx: &Context,
    draft: &mut Draft,
) -> Result<Decision> {
    let token = bearer.credential();
    let (location, admitted) = match bearer.admitted_in() {
        // The fence is the one at which `admit` passed this token, so it need not be read again.
        Some(space) if !state.has_unpublished_change(&token.scope) => {
            (ScopeLocation { space, born: token.incarnation.born() }, Ok(()))
        }
        _ => {
            let fence = fence_of(&token.scope, token.incarnation, state, cx)?;
            (fence.location(), admit(token, &fence).map(drop))
        }
    };
    let earlier = receipt::earlier(token, &admitted, batch, location.space, state, cx, draft)?;
    let (receipt, consequence) = match earlier {
        PriorCommit::Committed(first) => (first, Consequence::Nothing),
        PriorCommit::ReceiptAdded(first) => (first, Consequence::Write),
        PriorCommit::Not(reads) => {
            admitted?;
            write::draft(token, batch, reads, location.space, state, cx, draft)?;
            if draft.applies_the_batch {
                (Receipt::new(draft.position(), token.generation), Consequence::Write)
            } else {
                (Receipt::new(Position::new(0), token.generation), Consequence::Nothing)
            }
        }
    };
    Ok(Decision { receipt, location, consequence })
}

/// Accepts only the installed token, and only until it is released or revoked.
fn admit<'f>(token: &Credential, fence: &'f Fence) -> Result<&'f Holding> {
    let holding = holding_of(token, fence)?;
    match holding.ended {
        None => Ok(holding),
        Some(_) => Err(Error::released(token.scope.name(), fence.mark)),
    }
}

/// The same for a read of the snapshot that `fence` is from. Returns the scope's space.
pub(crate) fn admit_reader(
    token: &Credential,
    fence: Option<Fence>,
    store: StoreId,
) -> Result<super::keys::Space> {
    let fence = in_incarnation(fence, &token.scope, token.incarnation, store)?;
    admit(token, &fence).map(|_| fence.space)
}

fn holding_of<'f>(token: &Credential, fence: &'f Fence) -> Result<&'f Holding> {
    match &fence.holding {
        Some(holding) if holding.token == token.digest => Ok(holding),
        _ => Err(not_the_mark(&token.scope, token.generation, fence)),
    }
}

fn install(
    request: &Install,
    state: &mut impl State,
    cx: &Context,
    draft: &mut Draft,
) -> Result<Decision> {
    let Install { claim, grant, batch, .. } = request;
    let scope = &claim.scope;
    let granted = grant.as_ref().map(|grant| grant.token().credential());
    let incarnation = granted.as_ref().map(|it| it.incarnation);
    let old = match incarnation.or(request.seen.map(|seen| seen.incarnation)) {
        Some(incarnation) => fence_of(scope, incarnation, state, cx)?,
        None => match state.fence(scope)? {
            Some(fence) => fence,
            None => {
                drops::refuse_if_reserved(scope, state)?;
                Arc::new(drops::new_scope(scope, draft.position(), state, cx, draft)?)
            }
        },
    };
    let token_for = |generation| match &granted {
        Some(granted) => granted.clone(),
        None => Token::new(claim.clone(), old.incarnation(cx.store), generation).credential(),
    };

    // A retry of the current install uses no generation, and needs no authority.
    let retried = token_for(old.mark);
    if holding_of(&retried, &old).is_ok() {
        let holding = admit(&retried, &old)?;
        if holding.batch != batch.fingerprint() {
            return Err(Error::conflict("this claim was installed with another batch"));
        } else if holding.ttl != request.ttl {
            return Err(Error::conflict("this claim was installed with another time to live"));
        }
        return Ok(repeat(&old, holding, lease::renew(&old, state.renewed(scope), state, draft)?));
    }
    // A grant needs no record: it names its generation, which the mark has passed.
    let new_claim = match granted {
        None => Some(refuse_if_it_has_won(request, &old, state, cx)?),
        Some(_) => None,
    };

    transfer::refuse_if_held(scope, state)?;
    if old.space != draft.position() {
        retirement::refuse_if_retired(scope.as_str(), &old, state)?;
    }
    if let Some(seen) = request.seen {
        expected_fence(scope, seen, state, cx)?;
    }
    if request.if_free {
        refuse_unless_free(scope, &old, state, cx)?;
    }
    let token = token_for(next_generation(scope, granted.as_ref(), &old, state, cx)?);

    let holding = Holding {
        holder: claim.holder().into(),
        token: token.digest,
        installed: draft.position(),
        batch: batch.fingerprint(),
        ttl: request.ttl,
        ended: None,
    };
    let new = Fence { mark: token.generation, holding: Some(holding), ..*old };
    let earlier = receipt::earlier(&token, &Ok(()), batch, new.space, state, cx, draft)?;
    if let PriorCommit::Not(reads) = earlier {
        write::draft(&token, batch, reads, new.space, state, cx, draft)?;
    }
    if let Some(claim) = new_claim {
        claim.record(&old, &new, cx, draft);
    }
    Ok(scope_ops::change(ChangeKind::Install, scope, old.mark, new, cx, draft))
}

/// A claim wins once. Otherwise a late copy of a takeover would depose whoever came after it.
fn refuse_if_it_has_won(
    install: &Install,
    fence: &Fence,
    state: &mut impl State,
    cx: &Context,
) -> Result<NewClaim> {
    let claim = &install.claim;
    match claims::find(install, fence, state, cx)? {
        ClaimLookup::New(new) => Ok(new),
        ClaimLookup::Won { born, generation } => {
            let fence = fence_of(&claim.scope, Incarnation::new(cx.store, born), state, cx)?;
            Err(stale(&claim.scope, generation, &fence))
        }
    }
}

/// A generation above the mark, from the store's counter or from a grant with proof.
fn next_generation(
    scope: &Scope,
    granted: Option<&Credential>,
    fence: &Fence,
    state: &mut impl State,
    cx: &Context,
) -> Result<Generation> {
    match (granted, cx.vetting.as_ref().map(|it| it.proof).unwrap_or_default()) {
        (None, Proof::Local) => {
            fence.mark.checked_add(1).ok_or_else(|| Error::exhausted(scope.name()))
        }
        (Some(grant), _) if grant.generation <= fence.mark => {
            Err(stale(scope, grant.generation, fence))
        }
        (Some(grant), Proof::Vouched) => Ok(grant.generation),
        (Some(grant), Proof::SignedBy(key)) => {
            if state.settings()?.public_keys.contains(&key) {
                Ok(grant.generation)
            } else {
                Err(Error::not_authorized("the grant's signer is not among the store's keys"))
            }
        }
        _ => Err(Error::not_authorized("nobody vouched for it")),
    }
}

fn refuse_unless_free(
    scope: &Scope,
    fence: &Fence,
    state: &mut impl State,
    cx: &Context,
) -> Result<()> {
    let remaining = lease::remaining(fence, state.renewed(scope), cx.now, state)?;
    if let Some(owner) = fence.owner().filter(|_| remaining != Some(Duration::ZERO)) {
        return Err(Error::lease_held(scope.name(), owner.holder.clone(), remaining));
    }
    match cx.vetting.as_ref().and_then(|it| it.yields_to.clone()) {
        Some(earlier) => Err(Error::lease_held(scope.name(), earlier, Some(Duration::ZERO))),
        None => Ok(()),
    }
}

fn with_its_fence<'t>(
    bearer: &'t Bearer,
    state: &mut impl State,
    cx: &Context,
) -> Result<(&'t Credential, Arc<Fence>)> {
    let token = bearer.credential();
    Ok((token, fence_of(&token.scope, token.incarnation, state, cx)?))
}

/// The scope's fence, if the scope is still in the incarnation that the request was made for.
fn fence_of(
    scope: &Scope,
    incarnation: Incarnation,
    state: &mut impl State,
    cx: &Context,
) -> Result<Arc<Fence>> {
    in_incarnation(state.fence(scope)?, scope, incarnation, cx.store)
}

pub(crate) fn in_incarnation<F: Borrow<Fence>>(
    fence: Option<F>,
    scope: &Scope,
    incarnation: Incarnation,
    store: StoreId,
) -> Result<F> {
    match fence {
        Some(fence) if fence.borrow().incarnation(store) == incarnation => Ok(fence),
        None if incarnation.store() == store => Err(Error::dropped(scope.name())),
        _ => Err(Error::other_incarnation(scope.name())),
    }
}

/// The scope's fence, if its incarnation and mark are still those that the sender expects.
fn expected_fence(
    scope: &Scope,
    seen: ExpectedFence,
    state: &mut impl State,
    cx: &Context,
) -> Result<Arc<Fence>> {
    let fence = fence_of(scope, seen.incarnation, state, cx)?;
    let ExpectedFence { generation, .. } = seen;
    if fence.mark == generation { Ok(fence) } else { Err(not_the_mark(scope, generation, &fence)) }
}

/// Answers with the receipt of the current install.
fn repeat(fence: &Fence, holding: &Holding, consequence: Consequence) -> Decision {
    let receipt = Receipt::repeated(holding.installed, fence.mark);
    Decision { receipt, location: fence.location(), consequence }
}

fn not_the_mark(scope: &Scope, generation: Generation, fence: &Fence) -> Error {
    if generation < fence.mark {
        stale(scope, generation, fence)
    } else {
        Error::not_installed(scope.name(), generation, fence.mark)
    }
}

fn stale(scope: &Scope, generation: Generation, fence: &Fence) -> Error {
    Error::stale(scope.name(), generation, fence.mark, fence.holder())
}
