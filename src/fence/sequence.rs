//! Named streams whose number only rises.

use serde::{Deserialize, Serialize};

use super::keys::{self, Area, Space};
use super::receipt::Authorship;
use super::{Draft, Lookup, SealedBatch};
use crate::{Error, Position, Result};

/// A batch's wish to move a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Step {
    pub(crate) from: u64,
    pub(crate) to: u64,
}

#[derive(Serialize, Deserialize)]
struct Latest {
    number: u64,
    by: Authorship,
}

fn key(space: Space, stream: &str) -> Vec<u8> {
    keys::key(space, Area::Sequences, stream.as_bytes())
}

/// A stream that never moved is at 0.
pub(crate) fn current_number(space: Space, stream: &str, state: &mut impl Lookup) -> Result<u64> {
    Ok(state.record::<Latest>(&key(space, stream))?.map_or(0, |(latest, _)| latest.number))
}

/// The commit that last moved one of the batch's streams, if it had the same contents.
pub(super) fn repeated(
    batch: &SealedBatch,
    space: Space,
    state: &mut impl Lookup,
) -> Result<Option<(Authorship, Position)>> {
    for stream in batch.extras().iter().flat_map(|extras| extras.steps.keys()) {
        if let Some((latest, position)) = state.record::<Latest>(&key(space, stream))?
            && latest.by.contents == batch.fingerprint()
        {
            return Ok(Some((latest.by, position)));
        }
    }
    Ok(None)
}

impl Step {
    pub(super) fn take(
        &self,
        stream: &str,
        by: Authorship,
        space: Space,
        state: &mut impl Lookup,
        draft: &mut Draft,
    ) -> Result<()> {
        match current_number(space, stream, state)? {
            current if current == self.from => {
                draft.put_record(&key(space, stream), &Latest { number: self.to, by });
                Ok(())
            }
            current if current == self.to => Err(Error::conflict(format_args!(
                "number {current} of stream {stream:?} was used for other contents"
            ))),
            current => {
                Err(Error::SequenceMismatch { stream: stream.into(), expected: self.from, current })
            }
        }
    }
}
