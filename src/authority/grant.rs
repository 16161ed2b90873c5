//! Grants, and the trait of those who vouch for them.

use std::{fmt, str::FromStr};

use crate::words::serde_as_text;
use crate::{Claim, Error, Generation, Incarnation, Result, Token};

/// A token that an outside authority vouches for. It excludes nobody until it is installed.
///
/// It has the same string as its token, and is as secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant(pub(crate) Token);

impl Grant {
    /// Puts a claim together with the generation that an [`Authority`] gave it.
    ///
    /// Read the incarnation before you contend, or a paused winner could carry an old number into
    /// a new life of the scope.
    pub fn new(claim: &Claim, incarnation: Incarnation, generation: impl Into<Generation>) -> Self {
        Self(Token::new(claim.clone(), incarnation, generation.into()))
    }

    /// Adds whatever the authority needs in order to vouch, such as the name of a lock.
    pub fn with_evidence(self, evidence: impl AsRef<[u8]>) -> Result<Self> {
        self.0.with_evidence(evidence.as_ref()).map(Self)
    }

    /// The token that installing this grant makes current: its scope, generation and so on.
    pub fn token(&self) -> &Token {
        &self.0
    }

    /// What [`Grant::with_evidence`] added.
    pub fn evidence(&self) -> &[u8] {
        &self.0.evidence
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self)
    }
}

serde_as_text!(Grant);

/// Your own source of generations, such as a coordinator or a consensus log.
///
/// The store asks it once for each install, outside the commit path, and compares the generation
/// with the mark again when it commits. It is not asked about writes, retries or stale grants.
///
/// ```
/// use fencekv::{Authority, Claim, Grant, Options, Vouch};
///
/// /// Stands for a coordinator that gave generation 7 to one claim.
/// struct Coordinator(String);
///
/// impl Authority for Coordinator {
///     fn name(&self) -> &str {
///         "coordinator"
///     }
///
///     fn vouch(&self, grant: &Grant) -> Vouch {
///         match grant.token() {
///             token if token.generation() == 7 && token.claim().hash_hex() == self.0 => Vouch::Yes,
///             _ => Vouch::No("that is not the winner".into()),
///         }
///     }
/// }
///
/// # let dir = tempfile::tempdir()?;
/// let claim = Claim::new("billing", "worker-a")?;
/// let store = Options::new().authority(Coordinator(claim.hash_hex())).create(dir.path())?;
/// let incarnation = store.create_scope("billing")?.incarnation;
/// assert!(store.install(&Grant::new(&claim, incarnation, 8)).is_err());
/// assert!(store.install(&Grant::new(&claim, incarnation, 7)).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Authority: Send + Sync + 'static {
    /// The name under which a store records it. Opening under another name is refused.
    fn name(&self) -> &str;

    /// Did you give this generation of this scope and incarnation to this very claim?
    ///
    /// It may block, and is called from many threads at once. Give it a timeout.
    fn vouch(&self, grant: &Grant) -> Vouch;
}

/// An [`Authority`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vouch {
    /// The grant may be installed, if its generation is still above the mark.
    Yes,
    /// The install fails with [`Error::NotAuthorized`] and this cause.
    No(String),
    /// The install fails with [`Error::Unavailable`] and this cause.
    Unavailable(String),
}
