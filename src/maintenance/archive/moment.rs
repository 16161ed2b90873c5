//! Finds the position at which a store's clock showed a time.
//!
//! A clock that was set back has shown some times twice. So all of the history counts, and not only
//! the part that leads up to the first match. Most of it need not be read: between two snapshots with
//! the same count of setbacks, times only rise.

use super::source::{End, Source, point_after, point_of};
use crate::replication::protocol::Purpose;
use crate::{Error, Position, RestorePoint, Result};

/// The most positions that a refusal names.
const MOST_NAMED: usize = 12;
/// How far apart the clocks of two machines may be without either being wrong.
const SKEW_MICROS: u64 = 60_000_000;

/// The places at which the history's times go past `time`.
struct Crossings {
    time: u64,
    last: RestorePoint,
    /// Each has the last commit before it, and where the gap ends that it lies in, if it does.
    found: Vec<(RestorePoint, Option<Position>)>,
}

impl Crossings {
    fn pass(&mut self, next: RestorePoint, follows_a_gap: bool) {
        let (from, to) = (self.last.unix_micros, next.unix_micros);
        let is_set_back_from_it = from == self.time && to < from;
        let gap = Some(next.position).filter(|it| follows_a_gap && *it > self.last.position);
        // Nothing tells which times a clock showed in a gap in which it was set back.
        let may_be_in_the_gap = gap.is_some() && to < from;
        if (from..to).contains(&self.time) || is_set_back_from_it || may_be_in_the_gap {
            self.found.push((self.last, gap));
        }
        self.last = next;
    }
}

impl Source {
    /// The last commit by `time`, in microseconds since 1970, if there is only one answer.
    pub(super) fn position_at(&self, time: u64, end: &End, now: u64) -> Result<Position> {
        let records = self.records()?;
        let first = point_of(&records[0]);
        let mut crossings = Crossings { time, last: first, found: Vec::new() };
        let pulse = end.pulse.as_ref();
        for (index, from) in records.iter().enumerate() {
            let (last_entry, to, age) = match records.get(index + 1) {
                Some(next) => (next.tail.number, Some(point_of(next)), next.age),
                None => {
                    let told = pulse.filter(|pulse| pulse.last_entry == end.number);
                    (end.number, end.point, told.and_then(|pulse| pulse.age))
                }
            };
            let only_rises =
                from.age.zip(age).is_some_and(|(from, to)| from.setbacks == to.setbacks);
            let is_outside = time < from.unix_micros || to.is_some_and(|to| to.unix_micros <= time);
            if !(only_rises && is_outside) {
                self.each_entry(from.tail, last_entry, |entry| {
                    for group in self.groups(entry)? {
                        crossings.pass(point_after(&group), self.follows_a_gap(entry));
                    }
                    Ok(!only_rises || crossings.last.unix_micros <= time)
                })?;
            }
            if let Some(to) = to {
                crossings.pass(to, false);
            }
        }

        let Crossings { last, mut found, .. } = crossings;
        // A store that claims to know the future had a wrong clock, which it may have corrected since.
        let claim = pulse.and_then(|pulse| pulse.unix_micros);
        let complete_until = match self.log.purpose {
            Purpose::Archive => claim.filter(|it| *it <= now.saturating_add(SKEW_MICROS)),
            // A commit is in the log before it is acknowledged.
            Purpose::Log => Some(now),
        };
        let is_past_the_end = time > complete_until.unwrap_or(0).max(last.unix_micros);
        if last.unix_micros <= time {
            end.proof.clone()?;
            found.push((last, None));
        }
        found.dedup_by_key(|(point, _)| point.position);
        match found[..] {
            [] => Err(self.out_of_reach(end, "")),
            [(point, gap)] if first.unix_micros <= time => match gap {
                Some(up_to) => Err(self.gap(point, up_to)),
                None if is_past_the_end && point == last => Err(self.out_of_reach(
                    end,
                    "; it cannot tell what was committed later, so give a position or no moment",
                )),
                None => Ok(point.position),
            },
            _ => {
                let named =
                    found.iter().take(MOST_NAMED).map(|(point, _)| point.position.to_string());
                Err(Error::invalid(format_args!(
                    "the store's clock jumped, and passed that time more than once; restore until a \
                     position that it had then, of which the earlier come first: {}",
                    Vec::from_iter(named).join(", ")
                )))
            }
        }
    }
}
