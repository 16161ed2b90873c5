//! The row with the store's quotas. The commit path holds commits to them.

use std::collections::BTreeMap;

use super::public_keys::settings_decision;
use super::{Decision, Draft, Lookup, keys};
use crate::{Quota, Result, limits};

pub(crate) fn read(state: &mut impl Lookup) -> Result<BTreeMap<String, Quota>> {
    Ok(state.record(&keys::quotas())?.map(|(quotas, _)| quotas).unwrap_or_default())
}

/// What the prefix's limits are after a command with these fields.
pub(crate) fn resulting(
    prefix: &str,
    given: Option<Quota>,
    keeps_others: bool,
    state: &mut impl Lookup,
) -> Result<Option<Quota>> {
    let (Some(mut limits), true) = (given, keeps_others) else { return Ok(given) };
    let earlier = read(state)?.remove(prefix).unwrap_or_default();
    limits.bytes = limits.bytes.or(earlier.bytes);
    limits.scopes = limits.scopes.or(earlier.scopes);
    limits.watchers = limits.watchers.or(earlier.watchers);
    Ok(Some(limits))
}

pub(super) fn set(
    prefix: &str,
    limits: Option<Quota>,
    state: &mut impl Lookup,
    draft: &mut Draft,
) -> Result<Decision> {
    let mut quotas = read(state)?;
    let earlier = match limits {
        Some(limits) => quotas.insert(prefix.into(), limits),
        None => quotas.remove(prefix),
    };
    limits::at_most(quotas.len(), limits::QUOTAS, "quotas")?;
    draft.put_record(&keys::quotas(), &quotas);
    Ok(settings_decision(earlier != limits, draft))
}
