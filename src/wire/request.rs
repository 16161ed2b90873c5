//! All that another process can ask of a store.

use std::ops::Bound;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bytes::{End, Key, Prefix, Start};
use super::{JsonBatch, Reply};
use crate::words::millis;
use crate::{
    Claim, Error, Generation, Grant, Incarnation, KeyRange, Position, PublicKey, Result, Token,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Request {
    TakeOver {
        claim: Claim,
        terms: Terms,
    },
    Install {
        grant: Grant,
        terms: Terms,
    },
    Resume {
        token: Token,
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
        batches: Vec<JsonBatch>,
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
    /// Without `seen`, it hits whatever incarnation and generation are current.
    Operate {
        operation: Operation,
        scope: String,
        seen: Option<Seen>,
    },
    Keys,
    AddKey {
        key: PublicKey,
    },
    RemoveKey {
        key: PublicKey,
    },
    Stats,
    Compact,
    Backup {
        to: PathBuf,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    Revoke,
    Reincarnate,
    Drop,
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
    pub(crate) batch: Option<JsonBatch>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Seen {
    pub(crate) incarnation: Incarnation,
    pub(crate) generation: Generation,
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

impl Request {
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
