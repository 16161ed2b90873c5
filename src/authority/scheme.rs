use std::fmt;

use serde::{Deserialize, Serialize};

/// The one way in which generations get into a store. It is recorded when the store is created.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scheme {
    /// The store counts them itself: [`take_over`](crate::Store::take_over) and
    /// [`acquire`](crate::Store::acquire).
    #[default]
    Local,
    /// A [`Signer`](crate::Signer) grants them, and the store holds only public keys.
    Signed,
    /// The [`Authority`](crate::Authority) of this name vouches for them.
    Outside(String),
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("local"),
            Self::Signed => f.write_str("signed"),
            Self::Outside(name) => write!(f, "{name:?}"),
        }
    }
}
