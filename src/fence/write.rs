//! From a batch that the fence has admitted to its mutations.

use super::keys::{self, Area, Space};
use super::ledger::Ledger;
use super::receipt::Authorship;
use super::{Condition, Context, Credential, Draft, Fence, Lookup, SealedBatch, effect};
use crate::words::Mutation;
use crate::{Error, Result};

/// Checks what the batch requires, and drafts its data together with its receipt.
pub(super) fn draft(
    token: &Credential,
    batch: &SealedBatch,
    receipts: Option<Ledger>,
    fence: &Fence,
    state: &mut impl Lookup,
    cx: &Context,
    draft: &mut Draft,
) -> Result<()> {
    let space = fence.space;
    if let Some(extras) = batch.extras() {
        for (stream, step) in &extras.steps {
            step.take(stream, Authorship::of(token, batch), space, state, draft)?;
        }
        for (index, (key, condition)) in extras.conditions.iter().enumerate() {
            check(index, key, condition, space, state)?;
        }
        effect::journal(&extras.effects, token, space, cx.retention, state, draft)?;
        if let (Some(op_id), Some(receipts)) = (&extras.op_id, receipts) {
            receipts.append([(op_id.as_str(), Authorship::of(token, batch))], cx.retention, draft);
        }
    }

    let data = |key| keys::key(space, Area::Data, key);
    for operation in batch.operations() {
        match operation? {
            Mutation::Put { key, value } => draft.put(&data(key), value),
            Mutation::Delete { key } => draft.delete(&data(key)),
            Mutation::DeleteRange { start, end } => {
                let end = Some(end).filter(|end| *end != SealedBatch::NO_END);
                draft.delete_range(&keys::span(space, Area::Data, start, end));
            }
        }
    }
    Ok(())
}

fn check(
    index: usize,
    key: &[u8],
    condition: &Condition,
    space: Space,
    state: &mut impl Lookup,
) -> Result<()> {
    let stored = state.get(&keys::key(space, Area::Data, key))?;
    let Some(objection) = condition.objection(stored.as_deref())? else { return Ok(()) };
    let key = String::from_utf8_lossy(key);
    Err(Error::ConditionFailed { index, cause: format!("key {key:?} {objection}") })
}
