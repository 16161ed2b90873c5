//! The results of a scan, a list or a watch: iterators for a thread, and a stream for a task.

use std::fmt;
use std::iter::FusedIterator;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_lite::{Stream, StreamExt, future, stream};

use super::{Backend, Mode};
use crate::protocol::{Bounds, JsonEntry, Query, Reply, Viewer};
use crate::{Entry, KeyRange, Result};

/// The entries of a range at one moment. It ends after its first error, and `.rev()` goes backwards.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let owner = fencekv::Store::create(dir.path())?.take_over("billing", "worker-a")?;
/// owner.put("invoice/7", "sent")?;
/// owner.put("invoice/8", "draft")?;
/// let latest = owner.prefix("invoice/")?.next_back().transpose()?;
/// assert_eq!(latest.as_ref().map(|entry| entry.key()), Some(&b"invoice/8"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scan {
    /// `None` after the end or an error.
    source: Option<Box<Source>>,
    lent: Entry,
}

/// Overwrites an entry with the next one, from the back if told so. Returns false at the end.
type Source = dyn FnMut(bool, &mut Entry) -> Result<bool> + Send;

/// The results of a list or a watch, for a thread. They end after the first error.
pub struct Items<T>(ItemStream<T>);

/// The results of a scan, a list or a watch, for a task. They end after the first error.
pub struct ItemStream<T>(Pin<Box<dyn Stream<Item = Result<T>> + Send>>);

impl Scan {
    #[doc(hidden)]
    pub fn new(source: impl FnMut(bool, &mut Entry) -> Result<bool> + Send + 'static) -> Self {
        Self { source: Some(Box::new(source)), lent: Entry::empty() }
    }

    /// Like `next`, but only lends the entry. An embedded store then allocates nothing for it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let owner = fencekv::Store::create(dir.path())?.take_over("billing", "worker-a")?;
    /// # owner.put("invoice/7", "sent")?;
    /// let mut invoices = owner.prefix("invoice/")?;
    /// while let Some(entry) = invoices.next_ref() {
    ///     assert_eq!(entry?.value(), b"sent");
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn next_ref(&mut self) -> Option<Result<&Entry>> {
        Some(self.advance(false)?.map(|()| &self.lent))
    }

    #[inline]
    fn next_owned(&mut self, is_from_the_back: bool) -> Option<Result<Entry>> {
        let advanced = self.advance(is_from_the_back)?;
        Some(advanced.map(|()| std::mem::replace(&mut self.lent, Entry::empty())))
    }

    #[inline]
    fn advance(&mut self, is_from_the_back: bool) -> Option<Result<()>> {
        match self.source.as_mut()?(is_from_the_back, &mut self.lent) {
            Ok(true) => Some(Ok(())),
            ended => {
                self.source = None;
                ended.err().map(Err)
            }
        }
    }
}

impl<T> ItemStream<T> {
    #[doc(hidden)]
    pub fn new(items: impl Stream<Item = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(items.fuse()))
    }

    /// The next item, with no `StreamExt` in scope. Cancelling it loses no item.
    pub async fn next_async(&mut self) -> Option<Result<T>> {
        self.0.next().await
    }

    pub(super) fn blocking(self) -> Items<T> {
        Items(self)
    }
}

/// Fetches the first page now, and each later one when it is reached.
pub(super) async fn pages<B: Backend, T: Send + 'static>(
    backend: &B,
    query: Query,
    mode: Mode,
    items: fn(Reply) -> Result<Vec<T>>,
) -> Result<ItemStream<T>> {
    let fetch = move |backend: B, query: Query| async move {
        let reply = backend.query(query.clone(), mode).await?;
        let next = query.next_page(&reply).map(|next| (backend, next));
        Ok((Vec::from_iter(items(reply)?.into_iter().map(Ok)), next))
    };
    let (first, next) = fetch(backend.clone(), query).await?;
    let later = stream::unfold(next, move |next| async move {
        let (backend, query) = next?;
        Some(fetch(backend, query).await.unwrap_or_else(|error| (vec![Err(error)], None)))
    });
    Ok(ItemStream::new(stream::once(first).chain(later).flat_map(stream::iter)))
}

/// A scan that is made of queries.
pub async fn entry_pages(
    backend: &impl Backend,
    viewer: &Viewer,
    range: KeyRange,
    reverse: bool,
    mode: Mode,
) -> Result<ItemStream<Entry>> {
    let (start, end) = range.half_open()?;
    let bounds = Bounds::new(None, Some(start), end);
    let query = Query::Scan { reader: viewer.clone(), bounds, reverse, limit: None, cursor: None };
    let items = |reply| {
        let entry = |it: &JsonEntry| Entry::new(&it.key.0, &it.value.0, it.version);
        expect_reply!(reply, Reply::Entries { entries, .. } => entries.iter().map(entry).collect())
    };
    pages(backend, query, mode, items).await
}

impl Iterator for Scan {
    type Item = Result<Entry>;

    #[inline]
    fn next(&mut self) -> Option<Result<Entry>> {
        self.next_owned(false)
    }
}

impl DoubleEndedIterator for Scan {
    fn next_back(&mut self) -> Option<Result<Entry>> {
        self.next_owned(true)
    }
}

impl FusedIterator for Scan {}

impl<T> Iterator for Items<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        future::block_on(self.0.next_async())
    }
}

impl<T> Stream for ItemStream<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.as_mut().poll_next(cx)
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ItemStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ItemStream").finish_non_exhaustive()
    }
}
