//! The snapshots of scans that have more pages to come, kept for a bounded time and in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fencekv_core::internal::{Entropy, OsEntropy};
use fencekv_core::protocol::Bounds;
use tokio::time::{Instant, sleep};

use crate::util::Mutex;
use crate::{Result, View};

/// A cursor lasts this long unused. Until then its snapshot keeps old data on the disk.
const CURSOR_LIFE: Duration = Duration::from_secs(3600);
/// A compaction is there to free the disk, so the cursors from before it last only this long unused.
const LIFE_AT_A_COMPACTION: Duration = Duration::from_secs(60);
/// For all cursors together. Each counts as its keys and this fixed amount, so there are 1,024 at most.
const MEMORY: usize = 16 << 20;
const CURSOR_BYTES: usize = 16 << 10;

/// Where a scan has got to.
#[derive(Clone, Debug)]
pub(crate) struct ScanCursor {
    /// The name of the API key that began the scan. No other can use the cursor.
    pub(crate) key: Arc<str>,
    pub(crate) scope: String,
    pub(crate) view: View,
    pub(crate) rest: Bounds,
    /// The cursor of the page before, which is kept until this one is used, for a retry.
    pub(crate) previous: Option<CursorId>,
}

type CursorId = [u8; 16];

#[derive(Debug, Default)]
pub(crate) struct Cursors(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    /// Each with the moment at which it was made.
    cursors: HashMap<CursorId, (ScanCursor, Instant)>,
    last_compaction: Option<Instant>,
    has_sweeper: bool,
}

impl Cursors {
    pub(crate) fn find(&self, id: CursorId, key: &str, scope: &str) -> Option<ScanCursor> {
        let cursors = &mut self.0.lock().cursors;
        let (cursor, _) =
            cursors.get(&id).filter(|(it, _)| *it.key == *key && it.scope == scope)?;
        let cursor = cursor.clone();
        if let Some(previous) = &cursor.previous {
            cursors.remove(previous);
        }
        Some(cursor)
    }

    pub(crate) fn prepare_to_compact(&self) {
        let mut table = self.0.lock();
        table.last_compaction = Some(Instant::now());
        table.expire(Instant::now());
    }

    pub(crate) fn keep(self: &Arc<Self>, cursor: ScanCursor) -> Result<CursorId> {
        let id = OsEntropy.secret()?;
        let mut table = self.0.lock();
        table.cursors.insert(id, (cursor, Instant::now()));
        table.evict();
        if !std::mem::replace(&mut table.has_sweeper, true) {
            crate::server::connection::blocking::shared_runtime().spawn(self.clone().sweep());
        }
        Ok(id)
    }

    /// Drops expired cursors until there are none, so that an idle server holds no snapshot.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(LIFE_AT_A_COMPACTION).await;
            let mut table = self.0.lock();
            table.expire(Instant::now());
            if table.cursors.is_empty() {
                table.has_sweeper = false;
                return;
            }
        }
    }
}

impl Table {
    fn expire(&mut self, now: Instant) {
        self.cursors.retain(|_, (_, made)| {
            let is_compacted = self.last_compaction.is_some_and(|at| *made <= at);
            now - *made < if is_compacted { LIFE_AT_A_COMPACTION } else { CURSOR_LIFE }
        });
    }

    /// Takes room from the key and scope that hold the most, so that they cannot end others' scans.
    fn evict(&mut self) {
        let size = |(cursor, _): &(ScanCursor, Instant)| CURSOR_BYTES + cursor.rest.size();
        while self.cursors.values().map(size).sum::<usize>() > MEMORY {
            let (mut by_key, mut by_scope) =
                (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
            for entry @ (cursor, _) in self.cursors.values() {
                *by_key.entry(&cursor.key).or_default() += size(entry);
                *by_scope.entry(&cursor.scope).or_default() += size(entry);
            }
            let victim = self.cursors.iter().max_by_key(|(_, (it, made))| {
                (by_key[&it.key], by_scope[&it.scope], std::cmp::Reverse(*made))
            });
            let id = victim.map(|(id, _)| *id).unwrap_or_default();
            self.cursors.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn a_cursor_from_just_before_a_compaction_ends_after_a_minute_and_a_later_one_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::create(dir.path()).unwrap();
        store.take_over("billing", "a").unwrap();
        let cursor = ScanCursor {
            key: "reader".into(),
            scope: "billing".into(),
            view: store.view("billing").unwrap(),
            rest: Bounds::default(),
            previous: None,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _for_the_sweeper = runtime.enter();
        let cursors = Arc::new(Cursors::default());
        let is_kept = |id| cursors.find(id, "reader", "billing").is_some();

        let earlier = cursors.keep(cursor.clone()).unwrap();
        cursors.prepare_to_compact();
        assert!(is_kept(earlier));
        std::thread::sleep(Duration::from_millis(1));
        let later = cursors.keep(cursor).unwrap();
        cursors.0.lock().expire(Instant::now() + LIFE_AT_A_COMPACTION);
        assert!(!is_kept(earlier) && is_kept(later));
    }
}
