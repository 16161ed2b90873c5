//! Iterating over a scope's data.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::fence::{keys, unstamp};
use crate::engine::tables::{Direction, Rows, Snapshot};
use crate::{Entry, Result, Scan};

/// The entries of a range in one snapshot.
pub(super) fn scan(snapshot: Arc<dyn Snapshot>, range: Range<Vec<u8>>, reverse: bool) -> Scan {
    let mut entries = Entries { snapshot, range, front: None, back: None };
    Scan::new(move |is_from_the_back, entry| entries.read(is_from_the_back != reverse, entry))
}

struct Entries {
    snapshot: Arc<dyn Snapshot>,
    range: Range<Vec<u8>>,
    front: Option<End>,
    back: Option<End>,
}

struct End {
    rows: Rows,
    /// The last key returned from this end. The scan from the other end stops at this key.
    reached: Vec<u8>,
}

impl Entries {
    #[inline]
    fn read(&mut self, is_from_the_back: bool, entry: &mut Entry) -> Result<bool> {
        let (this, other, direction) = if is_from_the_back {
            (&mut self.back, &self.front, Direction::Backward)
        } else {
            (&mut self.front, &self.back, Direction::Forward)
        };
        let this = match this {
            Some(end) => end,
            None => {
                let rows = self.snapshot.scan(self.range.clone(), direction)?;
                this.insert(End { rows, reached: Vec::new() })
            }
        };
        let row = entry.row_mut();
        if !this.rows.read(row)? || other.as_ref().is_some_and(|it| it.reached == row.key()) {
            return Ok(false);
        }
        row.key().clone_into(&mut this.reached);
        let (value, version) = unstamp(row.value())?;
        let value_bytes = value.len();
        entry.describe_row(keys::PREFIX_BYTES, value_bytes, version);
        Ok(true)
    }
}
