//! Reads all of an archive or a log, and finds what it can restore.

use fencekv_core::internal::Mutations;
use futures_lite::future::block_on;

use super::source::{Source, point_after, point_of};
use crate::replication::chunked;
use crate::replication::protocol::Tail;
use crate::{Error, Options, Result, Span, Verified};

/// The spans found so far.
#[derive(Default)]
struct Spans {
    closed: Vec<Span>,
    open: Option<Span>,
}

impl Spans {
    fn close(&mut self) {
        self.closed.extend(self.open.take());
    }
}

impl Options {
    pub(crate) fn verify_archive(&self, url: &str) -> Result<Verified> {
        let source = Source::open(self, url)?;
        let records = source.records()?;
        // The store has reported what was lost before this snapshot. That is now a gap like any other.
        let mended = records.iter().rfind(|it| it.follows_a_loss).map_or(0, |it| it.tail.number);
        for listed in source.snapshots.iter().filter(|listed| listed.number >= mended) {
            block_on(source.log.snapshot(listed))?;
        }
        let end = source.end()?;
        end.proof?;

        let mut spans = Spans::default();
        for (index, record) in records.iter().enumerate() {
            let is_whole = |read: Result<()>| match read {
                Err(Error::Damaged { .. }) if record.tail.number < mended => Ok(false),
                read => read.map(|()| true),
            };
            let downloaded = chunked::download(&source.log, source.root.id, record, |_, _| Ok(()));
            if is_whole(downloaded.and_then(|it| it.then_some(()).ok_or_else(|| source.trimmed())))?
            {
                spans.open.get_or_insert(Span { first: point_of(record), last: point_of(record) });
            }
            let last = records.get(index + 1).map_or(end.number, |next| next.tail.number);
            if !is_whole(source.verify_entries(record.tail, last, &mut spans))? {
                spans.close();
            }
        }
        spans.close();
        let position = spans.closed.last().map(|span| span.last.position).unwrap_or_default();
        Ok(Verified { id: source.root.id, position, spans: spans.closed })
    }
}

impl Source {
    /// Reads the entries after `tail`, up to number `last`.
    fn verify_entries(&self, tail: Tail, last: u64, spans: &mut Spans) -> Result<()> {
        let read = self.each_entry(tail, last, |entry| {
            if self.follows_a_gap(entry) {
                spans.close();
            }
            for group in self.groups(entry)? {
                Mutations::decode(group.body).try_for_each(|mutation| mutation.map(drop))?;
                if let Some(span) = &mut spans.open {
                    span.last = point_after(&group);
                }
            }
            Ok(true)
        });
        read.map(drop)
    }
}
