//! All that another process can ask of a store.

use std::ops::Bound;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bytes::{End, Key, Prefix, Start};
use super::{Delivery, JsonBatch, Reply, Seen, Verb};
use crate::store::Wish;
use crate::words::millis;
use crate::{
    Batch, Change, Claim, Error, Grant, KeyRange, Position, PublicKey, Result, Takeover, Token,
    limits,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Request {
    /// Makes a claim, for a caller who cannot.
    Claim {
        scope: String,
        holder: String,
    },
    TakeOver {
        claim: Claim,
        terms: Terms,
    },
    Install {
        grant: Grant,
        terms: Terms,
    },
    /// Succeeds only if the token is still the owner's after `wait_ms`.
    Resume {
        token: Token,
        wait_ms: u64,
    },
    Renew {
        token: Token,
    },
    Release {
        token: Token,
    },
    /// Answered batch by batch, in order.
    Write {
        token: Token,
        batches: Vec<Sent>,
        stop_on_error: bool,
    },
    Outcome {
        token: Token,
        op_id: String,
        since: Position,
    },

    Get {
        reader: Reader,
        keys: Vec<Key>,
    },
    /// One page of at most `limit` entries.
    Scan {
        reader: Reader,
        bounds: Bounds,
        reverse: bool,
        limit: Option<usize>,
    },
    Sequence {
        reader: Reader,
        stream: String,
    },
    Effect {
        reader: Reader,
        key: String,
    },
    /// One page of the unresolved effects.
    Effects {
        reader: Reader,
        after: Option<String>,
    },

    Scope {
        scope: String,
    },
    /// One page of the scopes.
    Scopes {
        after: Option<String>,
    },
    History {
        scope: String,
    },
    Create {
        scope: String,
    },
    /// Creates the scope, and answers with its fence and not with the receipt.
    CreateAndShow {
        scope: String,
    },
    /// Without `seen`, it hits whatever incarnation and generation are current.
    Operate {
        verb: Verb,
        scope: String,
        seen: Option<Seen>,
    },
    Keys,
    /// Adds a public key, or removes it.
    Trust {
        key: PublicKey,
        trusted: bool,
        since: Option<Position>,
    },
    Stats,
    /// Does nothing. A client learns from it that its key works, and the store's position.
    Hello,
    Compact,
}

/// A batch, with the name that a client gave to this attempt at it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sent {
    pub(crate) batch: JsonBatch,
    pub(crate) delivery: Option<Delivery>,
}

/// What can go with a takeover.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Terms {
    pub(crate) ttl_ms: Option<u64>,
    pub(crate) if_free: bool,
    /// How long to wait for the scope to become free.
    pub(crate) wait_ms: u64,
    pub(crate) if_unmoved: Option<Seen>,
    pub(crate) batch: Sent,
}

/// Who reads: an owner, whose read is fenced, or anyone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reader {
    Token(Token),
    Scope(String),
}

/// A prefix, or the keys from `start` up to but not including `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Bounds {
    #[serde(flatten)]
    prefix: Prefix,
    #[serde(flatten)]
    start: Start,
    #[serde(flatten)]
    end: End,
}

impl Bounds {
    pub(crate) fn new(
        prefix: Option<Vec<u8>>,
        start: Option<Vec<u8>>,
        end: Option<Vec<u8>>,
    ) -> Self {
        Self { prefix: Prefix(prefix), start: Start(start), end: End(end) }
    }

    pub(crate) fn range(self) -> Result<KeyRange> {
        match (self.prefix.0, self.start.0, self.end.0) {
            (Some(prefix), None, None) => Ok(KeyRange::prefix(prefix)),
            (Some(_), ..) => Err(Error::invalid("give a prefix, or a start and an end, not both")),
            (None, start, end) => {
                let start = start.map_or(Bound::Unbounded, Bound::Included);
                Ok((start, end.map_or(Bound::Unbounded, Bound::Excluded)).into())
            }
        }
    }
}

impl Reader {
    pub(crate) fn new(scope: String, token: Option<Token>) -> Result<Self> {
        match token {
            Some(token) => token_for(&scope, token).map(Self::Token),
            None => Ok(Self::Scope(scope)),
        }
    }
}

/// A command or a URL names its scope apart from the token, and the two must agree.
pub(crate) fn token_for(scope: &str, token: Token) -> Result<Token> {
    same_scope("token", token.scope(), scope).map(|()| token)
}

pub(crate) fn same_scope(what: &str, its: &str, named: &str) -> Result<()> {
    let cause = || format!("the {what} is for scope {its:?}, not {named:?}");
    if its == named { Ok(()) } else { Err(Error::not_authorized(cause())) }
}

impl Terms {
    /// The terms of `acquire`.
    pub(crate) fn lease(ttl: Duration, wait: Duration) -> Self {
        Self {
            ttl_ms: Some(millis::of(ttl)),
            if_free: true,
            wait_ms: millis::of(wait),
            ..Self::default()
        }
    }
}

/// Far fewer than the deliveries that a scope keeps.
pub(crate) fn check_batches(batches: &[Sent]) -> Result<()> {
    limits::at_most(batches.len(), 10_000, "batches in one request")
}

impl From<JsonBatch> for Sent {
    fn from(batch: JsonBatch) -> Self {
        Self { batch, delivery: None }
    }
}

impl Sent {
    pub(super) fn into_batch(self) -> Result<Batch> {
        let mut batch = self.batch.into_batch()?;
        self.delivery.map(|delivery| batch.delivery(delivery));
        Ok(batch)
    }
}

impl From<Change> for Request {
    fn from(change: Change) -> Self {
        match change.0 {
            Wish::Create(scope) => Self::Create { scope },
            Wish::Release(token) => Self::Release { token },
            Wish::Operate(verb, scope, seen) => Self::Operate { verb, scope, seen: Some(seen) },
            Wish::Trust { key, trusted, since } => Self::Trust { key, trusted, since },
        }
    }
}

impl Request {
    pub(crate) fn write(token: Token, batch: JsonBatch) -> Self {
        Self::Write { token, batches: vec![batch.into()], stop_on_error: false }
    }

    pub(crate) fn take_over(takeover: Takeover, wait: Duration) -> Result<Self> {
        let terms = Terms {
            ttl_ms: takeover.ttl.map(millis::of),
            if_free: takeover.only_if_free,
            wait_ms: millis::of(wait),
            if_unmoved: takeover.seen,
            batch: JsonBatch::try_from(takeover.batch)?.into(),
        };
        Ok(match takeover.grant {
            Some(grant) => Self::Install { grant, terms },
            None => Self::TakeOver { claim: takeover.claim, terms },
        })
    }

    /// How long it asks the store to wait before answering, if it can ask that.
    pub(crate) fn wait_ms(&mut self) -> Option<&mut u64> {
        match self {
            Self::TakeOver { terms, .. } => Some(&mut terms.wait_ms),
            Self::Resume { wait_ms, .. } => Some(wait_ms),
            _ => None,
        }
    }

    /// Keeps a waiting takeover from growing too old to be told from a copy of itself.
    pub(crate) fn not_delivered_by(&mut self, position: Position) {
        if let Self::TakeOver { terms, .. } = self
            && let Some(delivery) = &mut terms.batch.delivery
        {
            delivery.since = position;
        }
    }

    /// The request for the page after `reply`, if there is one.
    pub(crate) fn next_page(&self, reply: &Reply) -> Option<Self> {
        let mut next = self.clone();
        match (&mut next, reply) {
            (Self::Scan { bounds, limit, .. }, Reply::Entries { entries, rest }) => {
                *bounds = rest.clone()?;
                *limit = limit.map(|limit| limit.saturating_sub(entries.len()));
                (*limit != Some(0)).then_some(next)
            }
            (Self::Effects { after, .. }, Reply::Effects { after: last, .. })
            | (Self::Scopes { after }, Reply::Scopes { after: last, .. }) => {
                *after = Some(last.clone()?);
                Some(next)
            }
            _ => None,
        }
    }
}
