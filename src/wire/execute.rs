//! Answers a request from a store.

use std::time::Duration;

use super::reply::{JsonEffect, JsonEntry};
use super::{Bounds, Key, Reader, Reply, Request, Seen, Sent, Terms, Value};
use crate::store::Wish;
use crate::{Change, Entry, Error, Result, Store, Takeover, Token, View, limits};

/// A page ends at this many items, or with the item that takes it past this many bytes.
const PAGE_ITEMS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

impl Request {
    /// Whether [`execute`] blocks its thread over this: on the tables, or while it is asked to wait.
    pub(crate) fn blocks(&self) -> bool {
        match self {
            Self::TakeOver { terms: Terms { wait_ms, .. }, .. } | Self::Resume { wait_ms, .. } => {
                *wait_ms > 0
            }
            Self::Install { .. } | Self::Write { .. } | Self::Hello => false,
            Self::Renew { .. } | Self::Release { .. } => false,
            _ => true,
        }
    }
}

/// Completes when the answer is durable.
pub(crate) async fn execute(store: &Store, request: Request) -> Result<Reply> {
    let change = async |change| store.submit_change_async(change).await.await.map(Reply::Receipt);
    Ok(match request {
        Request::Claim { scope, holder } => Reply::Claim { claim: store.claim(&scope, &holder)? },
        Request::TakeOver { claim, terms } => {
            take_over(store, Takeover::claim(&claim), terms).await?
        }
        Request::Install { grant, terms } => {
            take_over(store, Takeover::grant(&grant), Terms { wait_ms: 0, ..terms }).await?
        }
        Request::Resume { token, wait_ms } => {
            let owner = store.resume_async(&token).await?;
            let wait = Some(Duration::from_millis(wait_ms)).filter(|wait| !wait.is_zero());
            wait.and_then(|wait| owner.wait_replaced(wait)).map_or(Ok(owner), Err)?.into()
        }
        Request::Renew { token } => {
            store.resume_async(&token).await?.renew_async().await.map(|()| Reply::Done {})?
        }
        Request::Release { token } => change(Change::release(&token)).await?,
        Request::Write { token, batches, stop_on_error } => {
            super::check_batches(&batches)?;
            write(store, &token, batches, stop_on_error).await
        }
        Request::Outcome { token, op_id, since } => {
            Reply::Outcome(store.outcome(&token, &op_id, since)?)
        }

        Request::Get { reader, keys } => get(&view(store, reader)?, keys)?,
        Request::Scan { reader, bounds, reverse, limit } => {
            scan(&view(store, reader)?, bounds, reverse, limit.unwrap_or(PAGE_ITEMS))?
        }
        Request::Sequence { reader, stream } => {
            Reply::Sequence { number: view(store, reader)?.sequence(&stream)? }
        }
        Request::Effect { reader, key } => {
            Reply::Effect { effect: view(store, reader)?.effect(&key)?.map(Into::into) }
        }
        Request::Effects { reader, after } => {
            let all = view(store, reader)?.unresolved_effects_after(after.as_deref())?;
            let all = all.map(|effect| effect.map(JsonEffect::from));
            let (effects, next) = page(all, PAGE_ITEMS, |effect| effect.intent.0.len())?;
            Reply::Effects { after: next.and(effects.last()).map(|last| last.key.clone()), effects }
        }

        Request::Scope { scope } => Reply::Scope(store.scope(&scope)?),
        Request::Scopes { after } => {
            let (scopes, next) = page(store.scopes_after(after.as_deref())?, PAGE_ITEMS, |_| 0)?;
            Reply::Scopes { after: next.and(scopes.last()).map(|last| last.scope.clone()), scopes }
        }
        Request::History { scope } => Reply::History { history: store.history(&scope)? },
        Request::Create { scope } => change(Change::create(&scope)).await?,
        Request::CreateAndShow { scope } => Reply::Scope(store.create_scope(&scope)?),
        Request::Operate { verb, scope, seen } => {
            let seen = seen.map_or_else(|| store.scope(&scope).map(Seen::from), Ok)?;
            change(Change(Wish::Operate(verb, scope, seen))).await?
        }
        Request::Keys => Reply::Keys { keys: store.public_keys()? },
        Request::Trust { key, trusted, since } => {
            change(Change(Wish::Trust { key, trusted, since })).await?
        }
        Request::Stats => Reply::Stats(store.stats()?),
        Request::Hello => Reply::Done {},
        Request::Compact => store.compact().map(|()| Reply::Done {})?,
    })
}

async fn write(store: &Store, token: &Token, batches: Vec<Sent>, stop_on_error: bool) -> Reply {
    let batches = batches.into_iter().map(Sent::into_batch);
    let mut results = Vec::new();
    for pending in store.submit_all(token, batches, stop_on_error).await {
        results.push(pending.await.into());
    }
    Reply::Written { results }
}

async fn take_over(store: &Store, takeover: Takeover, terms: Terms) -> Result<Reply> {
    if terms.batch.delivery.as_ref().is_some_and(|it| it.abandon) {
        return Err(Error::invalid("a takeover cannot be abandoned"));
    }
    let takeover = Takeover {
        ttl: terms.ttl_ms.map(Duration::from_millis),
        only_if_free: terms.if_free,
        seen: terms.if_unmoved,
        batch: terms.batch.into_batch()?,
        ..takeover
    };
    let owner = match terms.wait_ms {
        0 => store.submit_takeover_async(takeover).await.await,
        wait => store.contend(takeover, Duration::from_millis(wait)),
    };
    owner.map(Reply::from)
}

fn view(store: &Store, reader: Reader) -> Result<View> {
    match reader {
        Reader::Token(token) => store.resume(&token)?.snapshot(),
        Reader::Scope(scope) => store.view(&scope),
    }
}

fn get(view: &View, keys: Vec<Key>) -> Result<Reply> {
    let mut bytes = 0;
    let entries = keys.into_iter().map(|key| {
        let Some(found) = view.get_versioned(&key.0)? else { return Ok(None) };
        bytes += found.value.len();
        limits::at_most(bytes, limits::BATCH_BYTES, "bytes of values in one reply")?;
        Ok(Some(JsonEntry { key, value: Value(found.value), version: found.version }))
    });
    Ok(Reply::Found { entries: entries.collect::<Result<_>>()? })
}

fn scan(view: &View, bounds: Bounds, reverse: bool, limit: usize) -> Result<Reply> {
    let range = bounds.range()?;
    let mut scan = view.range(range.clone())?;
    let all = std::iter::from_fn(|| if reverse { scan.next_back() } else { scan.next() });
    let (entries, next) = page(all, limit.min(PAGE_ITEMS), |it| it.key().len() + it.value().len())?;

    let (start, end) = range.half_open()?;
    let rest = next.map(|next| match reverse {
        false => Bounds::new(None, Some(next.key().into()), end),
        true => {
            Bounds::new(None, Some(start), entries.last().map(|last| last.key().into()).or(end))
        }
    });
    let json = |entry: &Entry| JsonEntry {
        key: Key(entry.key().into()),
        value: Value(entry.value().into()),
        version: entry.version(),
    };
    Ok(Reply::Entries { entries: entries.iter().map(json).collect(), rest })
}

/// The first page, and the item after it.
fn page<T>(
    all: impl Iterator<Item = Result<T>>,
    limit: usize,
    size: impl Fn(&T) -> usize,
) -> Result<(Vec<T>, Option<T>)> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for item in all {
        let item = item?;
        if items.len() >= limit || bytes >= PAGE_BYTES {
            return Ok((items, Some(item)));
        }
        bytes += size(&item);
        items.push(item);
    }
    Ok((items, None))
}
