//! Where ids and secrets come from.

use crate::fence::Secret;
use crate::{Claim, Error, Result};

pub(crate) trait Entropy: Send + Sync {
    fn fill(&self, bytes: &mut [u8]) -> Result<()>;

    fn secret(&self) -> Result<Secret> {
        let mut secret = Secret::default();
        self.fill(&mut secret).map(|()| secret)
    }
}

pub(crate) struct OsEntropy;

impl Entropy for OsEntropy {
    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        getrandom::fill(bytes).map_err(|e| Error::unavailable(format_args!("no randomness: {e}")))
    }
}

impl Claim {
    /// Makes a claim with a fresh secret.
    pub fn new(scope: &str, holder: &str) -> Result<Self> {
        Self::with_secret(scope, holder, OsEntropy.secret()?)
    }
}
