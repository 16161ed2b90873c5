//! One local store as the authority for two signed stores.
//!
//! The local store counts the generations, and its keeper signs each into a grant for the others.
//! They hold only the public key, so they can check a generation and cannot mint one. Each is
//! fenced when its own grant is installed: a takeover of two stores is two steps.
//!
//! Run it with `cargo run --example two_stores`.

use fencekv::{Claim, Error, Grant, Options, Result, Signer, Store};

const SCOPE: &str = "billing";

/// The local store, and the key that speaks for it.
struct Registry {
    store: Store,
    signer: Signer,
}

impl Registry {
    /// Gives `holder` the next generation, as a grant for each of the stores.
    fn elect(&self, holder: &str, stores: [&Store; 2]) -> Result<[Grant; 2]> {
        // Read before contending, or a paused winner could carry an old number into a new life.
        let lives = [stores[0].scope(SCOPE)?.incarnation, stores[1].scope(SCOPE)?.incarnation];
        let generation = self.store.take_over(SCOPE, holder)?.generation();
        let claim = Claim::new(SCOPE, holder)?;
        Ok(lives.map(|incarnation| self.signer.sign(&claim, incarnation, generation)))
    }
}

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::create(dir.path().join("registry"))?;
    let registry = Registry { store, signer: Signer::generate()? };

    let signed = Options::new().signed([registry.signer.public_key()]);
    let ledger = signed.create(dir.path().join("ledger"))?;
    let index = signed.create(dir.path().join("index"))?;
    ledger.create_scope(SCOPE)?;
    index.create_scope(SCOPE)?;

    let [for_ledger, for_index] = registry.elect("A", [&ledger, &index])?;
    let (a_ledger, a_index) = (ledger.install(&for_ledger)?, index.install(&for_index)?);
    a_ledger.put("invoice/7", "draft")?;
    a_index.put("latest", "invoice/7")?;
    println!("A is elected at generation {}, and writes to both stores.", a_ledger.generation());

    let [for_ledger, for_index] = registry.elect("B", [&ledger, &index])?;
    a_ledger.put("invoice/8", "draft")?;
    println!("B is elected. A still writes: a grant excludes nobody until it is installed.");

    let b_ledger = ledger.install(&for_ledger)?;
    assert!(matches!(a_ledger.put("invoice/8", "late"), Err(Error::Stale { .. })));
    a_index.put("latest", "invoice/8")?;
    println!("B installs at the ledger. A is refused there, and not yet at the index.");

    let b_index = index.install(&for_index)?;
    let refusal = a_index.put("latest", "late").unwrap_err();
    assert!(matches!(refusal, Error::Stale { .. }));
    println!("B installs at the index, and A is out of both: {refusal}.");

    assert_eq!(b_ledger.get("invoice/8")?, Some(b"draft".to_vec()));
    assert_eq!(b_index.get("latest")?, Some(b"invoice/8".to_vec()));
    println!("Only now does B read, and it sees all that A committed.");

    assert!(matches!(index.install(&for_ledger), Err(Error::OtherIncarnation { .. })));
    assert!(matches!(index.take_over(SCOPE, "A"), Err(Error::NotAuthorized { .. })));
    let own = Signer::generate()?.sign(&Claim::new(SCOPE, "A")?, b_index.incarnation(), 3);
    assert!(matches!(index.install(&own), Err(Error::NotAuthorized { .. })));
    println!("The index takes neither the ledger's grant, nor a bare claim, nor another signer.");
    Ok(())
}
