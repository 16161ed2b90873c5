//! Answers a request from a store.

use std::time::Duration;

use super::reply::{JsonEffect, JsonEntry};
use super::{Bounds, JsonBatch, Key, Operation, Reader, Reply, Request, Seen, Terms, Value};
use crate::{Change, Entry, Result, Store, Takeover, Token, View, limits};

/// A page ends at this many items, or with the item that takes it past this many bytes.
const PAGE_ITEMS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

/// Blocks until the answer is durable.
pub(crate) fn execute(store: &Store, request: Request) -> Result<Reply> {
    Ok(match request {
        Request::TakeOver { claim, terms } => take_over(store, Takeover::claim(&claim), terms)?,
        Request::Install { grant, terms } => take_over(store, Takeover::grant(&grant), terms)?,
        Request::Resume { token } => store.resume(&token)?.into(),
        Request::Renew { token } => store.resume(&token)?.renew().map(|()| Reply::Done {})?,
        Request::Release { token } => Reply::Receipt(store.change(Change::release(&token))?),
        Request::Write { token, batches, stop_on_error } => {
            futures_lite::future::block_on(write(store, &token, batches, stop_on_error))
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
        Request::Create { scope } => Reply::Scope(store.create_scope(&scope)?),
        Request::Operate { operation, scope, seen } => operate(store, operation, &scope, seen)?,
        Request::Keys => Reply::Keys { keys: store.public_keys()? },
        Request::AddKey { key } => Reply::Receipt(store.change(Change::add_key(key))?),
        Request::RemoveKey { key } => Reply::Receipt(store.change(Change::remove_key(key))?),
        Request::Stats => Reply::Stats(store.stats()?),
        Request::Compact => store.compact().map(|()| Reply::Done {})?,
        Request::Backup { to } => Reply::Backup(store.backup(to)?),
    })
}

/// Answers a [`Request::Write`] without blocking.
pub(crate) async fn write(
    store: &Store,
    token: &Token,
    batches: Vec<JsonBatch>,
    stop_on_error: bool,
) -> Reply {
    let batches = batches.into_iter().map(JsonBatch::into_batch);
    let mut results = Vec::new();
    for pending in store.submit_all(token, batches, stop_on_error).await {
        results.push(pending.await.into());
    }
    Reply::Written { results }
}

fn take_over(store: &Store, mut takeover: Takeover, terms: Terms) -> Result<Reply> {
    if let Some(ttl) = terms.ttl_ms {
        takeover = takeover.with_lease(Duration::from_millis(ttl));
    }
    if terms.if_free {
        takeover = takeover.if_free();
    }
    if let Some(Seen { incarnation, generation }) = terms.if_unmoved {
        takeover = takeover.if_unmoved(incarnation, generation);
    }
    if let Some(batch) = terms.batch {
        takeover = takeover.with_batch(batch.into_batch()?);
    }
    Ok(store.take_over_within(takeover, Duration::from_millis(terms.wait_ms))?.into())
}

fn operate(store: &Store, operation: Operation, scope: &str, seen: Option<Seen>) -> Result<Reply> {
    let (incarnation, generation) = match seen {
        Some(seen) => (seen.incarnation, seen.generation),
        None => store.scope(scope).map(|now| (now.incarnation, now.generation))?,
    };
    let change = match operation {
        Operation::Revoke => Change::revoke(scope, incarnation, generation),
        Operation::Reincarnate => Change::reincarnate(scope, incarnation, generation),
        Operation::Drop => Change::drop(scope, incarnation, generation),
    };
    store.change(change).map(Reply::Receipt)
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
