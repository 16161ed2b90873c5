//! `Remote`: the backend of a store that a server has open.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fencekv_core::internal::{
    Mode, Releases, RenewalPace, Renewed, Sending, Session, as_unavailable, entry_pages,
    in_the_pool, on_its_own_thread,
};
use fencekv_core::protocol::{Answer, Bearer, Command, Query, Reply, Viewer};
use fencekv_core::{
    Backend, Entry, FeedEvent, ItemStream, KeyRange, Pending, Receipt, Result, Scan, Versioned,
    WatchOptions,
};
use futures_lite::future::block_on;

use crate::Owner;
use crate::commands::Channels;
use crate::gets::{Get, Gets};
use crate::outbox::Write;
use crate::scan::Entries;
use crate::session::{Renewals, renew_one};
use crate::transport::Transport;
use crate::writes::Writes;

/// The [`Backend`] of a [`Client`](crate::Client).
#[derive(Clone)]
pub struct Remote {
    pub(crate) shared: Arc<Shared>,
    pub(crate) patience: Duration,
    _drain: Arc<Drain>,
}

/// What a client's handles share with the threads that work for them.
pub(crate) struct Shared {
    pub(crate) transport: Arc<Transport>,
    pub(crate) writes: Arc<Writes>,
    gets: Arc<Gets>,
    channels: Channels,
    releases: Releases,
    session: Session,
    renewals: Arc<Renewals>,
    cached_bytes: Arc<AtomicUsize>,
}

/// Waits for the writes in flight when the last handle is dropped.
struct Drain(Arc<Writes>);

impl Drop for Drain {
    fn drop(&mut self) {
        self.0.drain();
    }
}

impl Remote {
    pub(crate) fn new(transport: Transport, patience: Duration) -> Result<Self> {
        let transport = Arc::new(transport);
        let writes = Arc::new(Writes::new(transport.clone())?);
        let shared = Shared {
            gets: Gets::new(transport.clone()).into(),
            transport,
            writes: writes.clone(),
            channels: Channels::default(),
            releases: Releases::default(),
            session: Session::default(),
            renewals: Arc::default(),
            cached_bytes: Arc::default(),
        };
        Ok(Self { shared: shared.into(), patience, _drain: Drain(writes).into() })
    }

    pub(crate) fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }
}

impl Shared {
    /// Completes once the submits under this token have their results.
    async fn catch_up(&self, token: Option<&Bearer>) {
        if let Some(token) = token {
            self.writes.answered(token.submitted().load(SeqCst)).await;
        }
    }
}

impl Backend for Remote {
    type Owner = Owner;

    async fn submit<T>(
        &self,
        command: Command,
        Sending { mode, chain, submitted, report }: Sending<'_>,
        finish: impl FnOnce(Answer) -> Result<T> + Send + Sync + 'static,
    ) -> Pending<T> {
        let patience = self.patience;
        if let Command::Write { token, batch } = command {
            let writes = &self.shared.writes;
            let (ticket, receipt) =
                writes.push(Write { token, chain, batch, patience }, report).await;
            if let Some(submitted) = submitted {
                submitted.fetch_max(ticket, SeqCst);
            }
            match mode {
                Mode::Blocking => writes.send_up_to(ticket),
                Mode::Async => writes.send_in_background(),
            }
            return Pending::new(async { finish(receipt.await?.into()) });
        }
        let shared = self.shared.clone();
        // A renewal cannot wait for the writes before it.
        if !matches!(command, Command::Renew { .. }) {
            shared.catch_up(command.token()).await;
        }
        let send = move || {
            command.check()?;
            let Command::Renew { token } = &command else {
                return shared.channels.send(command, &shared.transport, patience);
            };
            renew_one(&shared.transport, token, patience).map_err(as_unavailable)?;
            Ok(Receipt::repeated(0.into(), token.credential().generation).into())
        };
        let answer = match mode {
            Mode::Blocking => Pending::new(std::future::ready(send())),
            Mode::Async => in_the_pool(send),
        };
        Pending::new(async { finish(answer.await?) })
    }

    async fn query(&self, query: Query, mode: Mode) -> Result<Reply> {
        query.check()?;
        self.shared.catch_up(query.reader().and_then(Viewer::token)).await;
        let (transport, patience) = (self.shared.transport.clone(), self.patience);
        let waits = !query.wait().is_zero();
        let ask = move || transport.ask(query, patience).map_err(as_unavailable);
        match mode {
            Mode::Blocking => ask(),
            Mode::Async if waits => on_its_own_thread(ask).await,
            Mode::Async => in_the_pool(ask).await,
        }
    }

    async fn get(&self, viewer: &Viewer, key: &[u8], mode: Mode) -> Result<Option<Versioned>> {
        self.shared.catch_up(viewer.token()).await;
        let get = Get { viewer: viewer.clone(), key: key.into(), patience: self.patience };
        self.shared.gets.push(get, mode == Mode::Blocking).await
    }

    fn scan(&self, viewer: &Viewer, range: KeyRange, reverse: bool) -> Result<Scan> {
        let (remote, viewer) = (self.clone(), viewer.clone());
        let start = move |is_turned| {
            block_on(entry_pages(
                &remote,
                &viewer,
                range.clone(),
                reverse != is_turned,
                Mode::Blocking,
            ))
        };
        let mut entries = Entries::new(start)?;
        Ok(Scan::new(move |is_from_the_back, entry| {
            let Some(next) = entries.advance(is_from_the_back) else { return Ok(false) };
            *entry = next?;
            Ok(true)
        }))
    }

    async fn stream(
        &self,
        viewer: &Viewer,
        range: KeyRange,
        reverse: bool,
    ) -> Result<ItemStream<Entry>> {
        entry_pages(self, viewer, range, reverse, Mode::Async).await
    }

    async fn watch(&self, scope: &str, options: WatchOptions) -> Result<ItemStream<FeedEvent>> {
        crate::watch::watch(self.shared.transport.apart().into(), self.patience, scope, options)
            .await
    }

    async fn renew(&self, tokens: Vec<Bearer>, pace: RenewalPace) -> Result<Renewed> {
        self.shared
            .renewals
            .renew(&self.shared.transport, tokens, pace)
            .await
            .map_err(as_unavailable)
    }

    fn session(&self) -> &Session {
        &self.shared.session
    }

    fn cached_bytes(&self) -> Option<&Arc<AtomicUsize>> {
        Some(&self.shared.cached_bytes)
    }

    fn releases(&self) -> &Releases {
        &self.shared.releases
    }

    fn with_patience_at_most(&self, patience: Duration) -> Self {
        self.with_patience(patience.min(self.patience))
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("url", &self.shared.transport.url()).finish_non_exhaustive()
    }
}
