//! What a salvage could not read, in the user's terms.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::ops::Range;

use fencekv_core::internal::Scope;

use super::restore::RowImporter;
use crate::engine::fence::keys::{self, Area, Space};
use crate::engine::fence::{Fence, Lookup, Settings, decode_record, transfer};
use crate::engine::tables::{Direction, Gap, Snapshot};
use crate::store::view::named;
use crate::{Position, Result};

/// Something that a salvaged store may lack.
#[derive(Clone, Debug, PartialEq, Eq, strum::EnumDiscriminants)]
#[strum_discriminants(
    vis(),
    name(Kind),
    derive(strum::IntoStaticStr),
    strum(serialize_all = "snake_case")
)]
#[non_exhaustive]
pub enum Loss {
    /// Every commit after a position.
    #[non_exhaustive]
    Commits {
        /// The last commit that was kept.
        after: Position,
        /// How many later commits are known to have existed. There may have been more.
        known: u64,
    },
    /// Some of a scope's keys. The keys that were salvaged have their latest values.
    #[non_exhaustive]
    Keys {
        /// The scope.
        scope: String,
        /// The first key that may be missing.
        start: Vec<u8>,
        /// The exclusive end of the range that may be missing, or `None` if it runs to the scope's
        /// end.
        end: Option<Vec<u8>>,
    },
    /// Some of a scope's receipts, sequences, history and effects.
    #[non_exhaustive]
    Records {
        /// The scope.
        scope: String,
    },
    /// A scope's name and mark. The scope's contents are now under a made-up name.
    #[non_exhaustive]
    Name {
        /// The made-up name.
        scope: String,
    },
    /// Whole scopes, of which neither the name nor any row could be read.
    Scopes,
    /// A signed store's public keys. The new store has none, since a removed key must not come
    /// back.
    PublicKeys,
    /// The tables had to be rebuilt from their files. Any key, receipt or whole scope may be
    /// missing, or older, or back after its deletion.
    Anything,
}

impl Loss {
    /// The variant's name in snake case, as it appears in JSON.
    pub fn name(&self) -> &'static str {
        Kind::from(self).into()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commits { after, known } => {
                write!(f, "every commit after position {after}, of which {known} left a trace")
            }
            Self::Keys { scope, start, end } => {
                write!(f, "the keys of scope {scope:?} from \"{}\" ", start.escape_ascii())?;
                match end {
                    Some(end) => write!(f, "up to \"{}\"", end.escape_ascii()),
                    None => f.write_str("on"),
                }
            }
            Self::Records { scope } => {
                write!(f, "receipts, sequences, history and effects of scope {scope:?}")
            }
            Self::Name { scope } => write!(f, "the name and mark of what is now scope {scope:?}"),
            Self::Scopes => f.write_str("whole scopes"),
            Self::PublicKeys => f.write_str("the public keys, if the store is signed; add them again"),
            Self::Anything => f.write_str(
                "any key's latest write or deletion, any receipt and any scope, since the tables were rebuilt",
            ),
        }
    }
}

/// Recreates the settings and fences that the imported rows lack, and lists what the gaps held.
pub(super) fn account_for(
    gaps: &[Gap],
    keys_in_doubt: bool,
    importer: &mut RowImporter,
) -> Result<Vec<Loss>> {
    let imported = importer.tables()?.snapshot()?;
    let mut losses = Vec::new();
    let settings = (&*imported).record::<Settings>(&keys::settings())?.map(|(it, _)| it);
    losses.extend((settings.is_none() || keys_in_doubt).then_some(Loss::PublicKeys));
    let mut settings = settings.unwrap_or_default();
    settings.public_keys.retain(|_| !keys_in_doubt);
    importer.import_record(&keys::settings(), &settings);
    let first_mark = settings.first_mark;

    let space_and_name = |name, stored: &[u8]| Ok((decode_record::<Fence>(stored)?.0.space, name));
    let mut names: BTreeMap<Space, String> =
        named(&*imported, keys::fences(), None, space_and_name)?.collect::<Result<_>>()?;
    for space in spaces(&*imported)? {
        // The new store discards what an import left, when it opens.
        if let Entry::Vacant(nameless) = names.entry(space)
            && !transfer::is_under_way(space, &mut &*imported)?
        {
            let scope = Scope::new(&format!("salvaged-{space}"))?;
            importer.import_record(&keys::fence(&scope), &Fence::new(space, first_mark));
            losses.push(Loss::Name { scope: scope.name() });
            nameless.insert(scope.name());
        }
    }

    for Gap { keys: gap, .. } in gaps {
        for (&space, scope) in names.range(keys::space_of(&gap.start)..=keys::space_of(&gap.end)) {
            losses.extend(within(gap, space, scope));
        }
    }
    if gaps.iter().any(|gap| overlap(&gap.keys, &keys::fences()).is_some()) {
        losses.push(Loss::Scopes);
    }
    Ok(losses)
}

/// The scopes' spaces that hold a row.
fn spaces(snapshot: &dyn Snapshot) -> Result<Vec<Space>> {
    let mut spaces = Vec::new();
    // No space follows the store's own, so a seek could not get past a row in it.
    let mut rest = Vec::new()..keys::whole_space(keys::STORE).start;
    while let Some(row) = snapshot.scan(rest.clone(), Direction::Forward)?.next() {
        let space = keys::space_of(row?.key());
        rest.start = keys::whole_space(space).end;
        spaces.push(space);
    }
    Ok(spaces)
}

fn within(gap: &Range<Vec<u8>>, space: Space, scope: &str) -> impl Iterator<Item = Loss> {
    let data = keys::area(space, Area::Data);
    let keys = overlap(gap, &data).map(|lost| Loss::Keys {
        scope: scope.into(),
        start: lost.start[keys::PREFIX_BYTES..].into(),
        end: (lost.end != data.end).then(|| lost.end[keys::PREFIX_BYTES..].into()),
    });
    let records = overlap(gap, &(data.end..keys::whole_space(space).end));
    keys.into_iter().chain(records.map(|_| Loss::Records { scope: scope.into() }))
}

fn overlap(a: &Range<Vec<u8>>, b: &Range<Vec<u8>>) -> Option<Range<Vec<u8>>> {
    let (start, end) = ((&a.start).max(&b.start), (&a.end).min(&b.end));
    (start < end).then(|| start.clone()..end.clone())
}
