//! `Command`: every request that the fence rule decides, in commit order.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Admitted, Bearer, Object, Reach};
use crate::types::batch::SealedBatch;
use crate::types::named_key::{Access, NamedKey};
use crate::types::scope::{ExpectedFence, Scope};
use crate::{
    ApiKey, Claim, Error, Feed, Grant, Incarnation, Position, PublicKey, Quota, Receipt, Result,
    Token, limits, millis,
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    Write {
        token: Bearer,
        batch: SealedBatch,
    },
    TakeOver(Box<Install>),
    /// Asks whether the token is the installed one.
    Check {
        token: Bearer,
    },
    Renew {
        token: Bearer,
    },
    Release {
        token: Bearer,
    },
    /// Asks whether the batch with this operation id has committed. If so, the receipt is a repeat.
    Outcome {
        token: Bearer,
        op_id: String,
        since: Position,
    },
    Create {
        scope: Scope,
        /// Whether it may end the retirement of a dropped scope. A contender's call must not.
        #[serde(default)]
        revives: bool,
    },
    /// Without `seen`, it hits whatever incarnation and generation are current.
    Operate {
        verb: AdminOp,
        scope: Scope,
        seen: Option<Box<ExpectedFence>>,
    },
    Feed {
        scope: Scope,
        feed: Feed,
    },
    /// Sets a prefix's quota, or removes it.
    Quota {
        prefix: String,
        limits: Option<Quota>,
        /// The limits that `limits` leaves out stay as they are.
        #[serde(default)]
        keeps_others: bool,
    },
    /// Adds a public key, or removes it.
    Trust {
        key: PublicKey,
        trusted: bool,
    },
    AddApiKey {
        key: Box<NamedKey>,
        secret: String,
    },
    RemoveApiKey {
        name: String,
    },
}

/// What an operator can do to a scope.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminOp {
    Revoke,
    /// With the address to which the scope moves.
    Retire(Option<String>),
    Reincarnate,
    Drop,
}

/// One attempt at a takeover.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Object<InstallFields>", into = "InstallFields")]
pub struct Install {
    pub claim: Claim,
    /// Without one, the generation is the next of the store's own counter.
    pub grant: Option<Grant>,
    pub seen: Option<ExpectedFence>,
    pub batch: SealedBatch,
    pub ttl: Option<Duration>,
    pub if_free: bool,
    /// Nobody else has the claim, so nobody could use or release an owner that the caller abandons.
    pub has_own_claim: bool,
    /// An `Idempotency-Key`. It wins once, although each API key makes another claim of it.
    pub retry_key: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct InstallFields {
    claim: Option<Claim>,
    grant: Option<Grant>,
    if_unmoved: Option<Object<ExpectedFence>>,
    #[serde(default)]
    batch: SealedBatch,
    ttl_ms: Option<u64>,
    #[serde(default)]
    if_free: bool,
}

/// What a command that was not refused is told.
pub struct Answer {
    pub receipt: Receipt,
    /// That of the scope, after a takeover or a check.
    pub incarnation: Option<Incarnation>,
    pub admitted: Option<Admitted>,
}

impl From<Receipt> for Answer {
    fn from(receipt: Receipt) -> Self {
        Self { receipt, incarnation: None, admitted: None }
    }
}

impl Answer {
    /// The token that a takeover has installed, or that a check has passed.
    pub fn token(&self, asked: Token) -> Token {
        let incarnation = self.incarnation.unwrap_or(asked.incarnation());
        asked.installed_as(incarnation, self.receipt.generation)
    }
}

impl Command {
    /// The access that a server's key needs for it.
    pub fn needs(&self) -> (Access, Reach<'_>) {
        let access = match self {
            Self::Check { .. } | Self::Outcome { .. } => Access::Read,
            Self::Write { .. }
            | Self::TakeOver(_)
            | Self::Renew { .. }
            | Self::Release { .. }
            | Self::Create { .. } => Access::Write,
            _ => Access::Admin,
        };
        (access, self.scope().map_or(Reach::WholeStore, |scope| Reach::Scope(scope.as_str())))
    }

    pub fn scope(&self) -> Option<&Scope> {
        match self {
            Self::TakeOver(install) => Some(&install.claim.scope),
            Self::Create { scope, .. } | Self::Operate { scope, .. } | Self::Feed { scope, .. } => {
                Some(scope)
            }
            _ => self.token().map(|token| &token.credential().scope),
        }
    }

    pub fn token(&self) -> Option<&Bearer> {
        match self {
            Self::Write { token, .. }
            | Self::Check { token }
            | Self::Renew { token }
            | Self::Release { token }
            | Self::Outcome { token, .. } => Some(token),
            _ => None,
        }
    }

    pub fn batch(&self) -> Option<&SealedBatch> {
        match self {
            Self::Write { batch, .. } => Some(batch),
            Self::TakeOver(install) => Some(&install.batch),
            _ => None,
        }
    }

    /// If its answer makes an owner: that owner's token, apart from what only the answer tells.
    pub fn asked_token(&self) -> Option<Token> {
        match self {
            Self::Check { token } => Some(token.token().clone()),
            Self::TakeOver(install) => Some(install.asked_token()),
            _ => None,
        }
    }

    /// Whether a copy of it does no harm, however late that comes.
    pub fn is_repeatable(&self) -> bool {
        matches!(self, Self::Check { .. } | Self::Renew { .. } | Self::Outcome { .. })
    }

    /// Refuses what no store would take.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::TakeOver(install) => install.check(),
            Self::Outcome { op_id, .. } => limits::check_name(op_id, "an operation id"),
            Self::Operate { verb: AdminOp::Retire(Some(address)), .. } => {
                limits::check_name(address, "a retired scope's new address")
            }
            Self::Feed { feed: Feed { keep_bytes: 0, .. }, .. } => Err(Error::invalid(
                "a feed's size must be more than zero; to remove the feed, keep 0 commits",
            )),
            Self::Quota { prefix, .. } => {
                limits::at_most(prefix.len(), limits::NAME_BYTES, "bytes in a prefix")
            }
            Self::AddApiKey { key, secret } => key.check().and(secret.parse::<ApiKey>().map(drop)),
            _ => Ok(()),
        }
    }
}

impl Install {
    pub fn new(claim: Claim, grant: Option<Grant>) -> Box<Self> {
        Box::new(Self {
            claim,
            grant,
            seen: None,
            batch: SealedBatch::default(),
            ttl: None,
            if_free: false,
            has_own_claim: false,
            retry_key: None,
        })
    }

    pub fn asked_token(&self) -> Token {
        match &self.grant {
            Some(grant) => grant.token().clone(),
            None => {
                let unknown = Incarnation::new(crate::StoreId([0; 16]), Position::new(0));
                Token::new(self.claim.clone(), unknown, 0.into())
            }
        }
    }

    fn check(&self) -> Result<()> {
        if self.grant.is_some() && (self.ttl.is_some() || self.if_free) {
            Err(Error::invalid("leases belong to the local authority, and a grant has none"))
        } else if self.ttl.is_some_and(|ttl| ttl.is_zero()) {
            Err(Error::invalid("a lease's time to live must be more than zero"))
        } else {
            Ok(())
        }
    }
}

impl TryFrom<Object<InstallFields>> for Install {
    type Error = &'static str;

    fn try_from(Object(fields): Object<InstallFields>) -> Result<Self, Self::Error> {
        let claim = match (fields.claim, &fields.grant) {
            (Some(claim), None) => claim,
            (None, Some(grant)) => grant.token().claim().clone(),
            _ => return Err("a takeover needs either `claim` or `grant`"),
        };
        Ok(Self {
            seen: fields.if_unmoved.map(|Object(seen)| seen),
            batch: fields.batch,
            ttl: fields.ttl_ms.map(Duration::from_millis),
            if_free: fields.if_free,
            ..*Self::new(claim, fields.grant)
        })
    }
}

impl From<Install> for InstallFields {
    fn from(install: Install) -> Self {
        Self {
            claim: install.grant.is_none().then_some(install.claim),
            grant: install.grant,
            if_unmoved: install.seen.map(Object),
            batch: install.batch,
            ttl_ms: install.ttl.map(millis::of),
            if_free: install.if_free,
        }
    }
}
