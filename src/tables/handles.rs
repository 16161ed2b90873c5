//! Snapshots and scans that own what they borrow, and that closing can take back.
//!
//! Users keep views and iterators for as long as they like, yet `close` has to release RocksDB's
//! files. So each RocksDB object sits in a [`Slot`], and closing empties them all.

use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock, Weak};

use rocksdb::{DB, DBRawIterator, ReadOptions};
use self_cell::self_cell;

use super::{Direction, Row, Rows, Snapshot, errors::translate};
use crate::words::unpoisoned;
use crate::{Error, Result};

pub(super) struct Slot<T>(RwLock<Option<T>>);

impl<T> Slot<T> {
    pub(super) fn new(value: T) -> Self {
        Self(RwLock::new(Some(value)))
    }

    pub(super) fn with<R>(&self, use_it: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        use_it(unpoisoned(self.0.read()).as_ref().ok_or(Error::Closed)?)
    }

    fn with_mut<R>(&self, use_it: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        use_it(unpoisoned(self.0.write()).as_mut().ok_or(Error::Closed)?)
    }

    pub(super) fn take(&self) -> Option<T> {
        unpoisoned(self.0.write()).take()
    }
}

trait Recall: Send + Sync {
    fn recall(&self);
}

impl<T: Send + Sync> Recall for Slot<T> {
    fn recall(&self) {
        self.take();
    }
}

/// The slots that are out with users.
#[derive(Default)]
pub(super) struct Loans(Mutex<Vec<Weak<dyn Recall>>>);

impl Loans {
    fn lend<T: Send + Sync + 'static>(&self, value: T) -> Arc<Slot<T>> {
        let slot = Arc::new(Slot::new(value));
        let mut loans = unpoisoned(self.0.lock());
        if loans.len() == loans.capacity() {
            loans.retain(|loan| loan.strong_count() > 0);
            let live = loans.len();
            loans.reserve(live);
        }
        loans.push(Arc::downgrade(&slot) as _);
        slot
    }

    /// A snapshot may lend a scan just before it is recalled, hence the loop.
    pub(super) fn recall_all(&self) {
        let next = || unpoisoned(self.0.lock()).pop();
        while let Some(loan) = next() {
            loan.upgrade().inspect(|slot| slot.recall());
        }
    }
}

type BorrowedSnapshot<'db> = rocksdb::Snapshot<'db>;

self_cell!(
    struct OwnedSnapshot {
        owner: Arc<DB>,
        #[covariant]
        dependent: BorrowedSnapshot,
    }
);

self_cell!(
    struct OwnedIterator {
        owner: Arc<OwnedSnapshot>,
        #[covariant]
        dependent: DBRawIterator,
    }
);

pub(super) struct RocksSnapshot {
    slot: Arc<Slot<Arc<OwnedSnapshot>>>,
    loans: Arc<Loans>,
}

impl RocksSnapshot {
    pub(super) fn new(db: &Arc<DB>, loans: &Arc<Loans>) -> Self {
        let snapshot = OwnedSnapshot::new(db.clone(), |db| db.snapshot());
        Self { slot: loans.lend(Arc::new(snapshot)), loans: loans.clone() }
    }
}

impl OwnedSnapshot {
    fn error(&self, error: rocksdb::Error) -> Error {
        translate(self.borrow_owner().path(), &error)
    }
}

impl Snapshot for RocksSnapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.slot.with(|owned| owned.borrow_dependent().get(key).map_err(|e| owned.error(e)))
    }

    fn multi_get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.slot.with(|owned| {
            let values = owned.borrow_dependent().multi_get(keys);
            values.into_iter().map(|value| value.map_err(|e| owned.error(e))).collect()
        })
    }

    fn scan(&self, range: Range<Vec<u8>>, direction: Direction) -> Result<Rows> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(range.start);
        options.set_iterate_upper_bound(range.end);
        self.slot.with(|owned| {
            let iterator = OwnedIterator::new(owned.clone(), |owned| {
                owned.borrow_dependent().raw_iterator_opt(options)
            });
            let slot = Some(self.loans.lend(iterator));
            Ok(Box::new(RocksRows { slot, direction, started: false }) as Rows)
        })
    }
}

struct RocksRows {
    /// `None` after the end or an error, when RocksDB's iterator must not be moved again.
    slot: Option<Arc<Slot<OwnedIterator>>>,
    direction: Direction,
    started: bool,
}

impl Iterator for RocksRows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        let step = (std::mem::replace(&mut self.started, true), self.direction);
        let row = self.slot.as_ref()?.with_mut(|owned| {
            owned.with_dependent_mut(|snapshot, iterator| {
                match step {
                    (false, Direction::Forward) => iterator.seek_to_first(),
                    (false, Direction::Backward) => iterator.seek_to_last(),
                    (true, Direction::Forward) => iterator.next(),
                    (true, Direction::Backward) => iterator.prev(),
                }
                match iterator.item() {
                    Some((key, value)) => Ok(Some(Row::new(key, value))),
                    // Only the status tells the end from a read error.
                    None => iterator.status().map(|()| None).map_err(|e| snapshot.error(e)),
                }
            })
        });
        if !matches!(row, Ok(Some(_))) {
            self.slot = None;
        }
        row.transpose()
    }
}
