//! What a list of mutations amounts to, once later ones have overridden earlier ones.

use fencekv_core::internal::Mutation;
use rangemap::{RangeMap, RangeSet};

/// Deleting the `ranges` and then applying the `points` does what the mutations do in order.
pub(crate) struct NetEffect<'m, 'a> {
    pub(crate) ranges: RangeSet<&'a [u8]>,
    /// Puts and deletes in key order, with one for each key.
    pub(crate) points: &'m [Mutation<'a>],
}

impl<'m, 'a> NetEffect<'m, 'a> {
    /// Computes the net effect in place, so it reorders and overwrites `mutations`.
    pub(crate) fn of(mutations: &'m mut [Mutation<'a>]) -> Self {
        let mut ranges = RangeSet::new();
        let points = retain_from_the_end(mutations, |mutation| match *mutation {
            Mutation::Put { key, .. } | Mutation::Delete { key } => !ranges.contains(&key),
            Mutation::DeleteRange { start, end } => {
                ranges.extend((start < end).then_some(start..end));
                false
            }
        });
        if points.is_sorted_by(|a, b| a.key() < b.key()) {
            return Self { ranges, points };
        }
        // The sort is stable, so a key's last write stays last.
        points.sort_by_key(Mutation::key);
        let mut later = None;
        let points = retain_from_the_end(points, |point| {
            std::mem::replace(&mut later, point.key()) != point.key()
        });
        Self { ranges, points }
    }

    /// Calls `found` with each key that is put inside a range of `map`. It may change the map.
    pub(super) fn each_put_within<V: Clone + Eq>(
        &self,
        map: &mut RangeMap<Vec<u8>, V>,
        mut found: impl FnMut(&mut RangeMap<Vec<u8>, V>, &[u8]),
    ) {
        let last = self.points.last().and_then(Mutation::key).filter(|_| !map.is_empty());
        let Some(end) = last.map(successor) else { return };
        let (mut rest, mut span) = (self.points, Vec::new()..end);
        while let Some((point, later)) = rest.split_first() {
            rest = later;
            let Mutation::Put { key, .. } = *point else { continue };
            key.clone_into(&mut span.start);
            let Some((next, _)) = map.overlapping(&span).next() else { return };
            if next.start[..] <= *key {
                found(map, key);
            } else {
                rest = &rest[rest.partition_point(|it| it.key() < Some(&next.start))..];
            }
        }
    }
}

/// The first key after `key`.
pub(super) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Asks about the items from last to first, and returns those that are kept, in their order.
fn retain_from_the_end<T: Copy>(items: &mut [T], mut keep: impl FnMut(&T) -> bool) -> &mut [T] {
    let mut first_kept = items.len();
    for index in (0..items.len()).rev() {
        if keep(&items[index]) {
            first_kept -= 1;
            items[first_kept] = items[index];
        }
    }
    &mut items[first_kept..]
}
