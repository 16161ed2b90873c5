//! The second fenced resource: a store of objects whose generations are those of the orders' store.

use std::path::Path;

use fencekv::{Authority, Grant, Options, Owner, Result, Store, Token, Vouch};

use super::worker::SCOPE;

pub(crate) struct Bucket(Store);

impl Bucket {
    pub(crate) fn open(path: &Path, orders: &Store) -> Result<Self> {
        // Generations compare only within an incarnation. With that in the authority's name, the
        // bucket does not open under another.
        let name = format!("orders of {}", orders.create_scope(SCOPE)?.incarnation);
        let authority = OwnerOfOrders { name, orders: orders.clone() };
        let store = Options::new().authority(authority).open_or_create(path)?;
        store.create_scope(SCOPE)?;
        Ok(Self(store))
    }

    /// Installs the generation of the orders' owner here, which shuts out every earlier one.
    pub(crate) fn fence(&self, orders: &Owner) -> Result<Owner> {
        let (token, incarnation) = (orders.token(), self.0.scope(SCOPE)?.incarnation);
        let grant = Grant::new(token.claim(), incarnation, token.generation());
        self.0.install(&grant.with_evidence(token.to_string())?)
    }

    pub(crate) fn get(&self, object: &str) -> Result<Option<Vec<u8>>> {
        self.0.view(SCOPE)?.get(object)
    }
}

/// Vouches for whoever shows the orders' current token.
struct OwnerOfOrders {
    name: String,
    orders: Store,
}

impl Authority for OwnerOfOrders {
    fn name(&self) -> &str {
        &self.name
    }

    fn vouch(&self, grant: &Grant) -> Vouch {
        let shown = String::from_utf8_lossy(grant.evidence()).parse::<Token>();
        let wanted = (grant.token().claim(), grant.token().generation());
        match shown.and_then(|token| self.orders.resume(&token)) {
            Ok(owner) if (owner.token().claim(), owner.generation()) == wanted => Vouch::Yes,
            Ok(_) => Vouch::No("the token is for another claim or generation".into()),
            Err(error) if error.class() == fencekv::ErrorClass::Failed => {
                Vouch::Unavailable(error.to_string())
            }
            Err(refusal) => Vouch::No(refusal.to_string()),
        }
    }
}
