//! `StoreHandle`: a store's methods, wherever it is.

use std::time::Duration;

use futures_lite::future::block_on;

use super::iterate::pages;
use super::{Backend, ItemStream, Items, Lease, Mode, OwnerHandle, Pending, Reader, contend};
use crate::protocol::{Answer, Bearer, Command, Install, Query, Reply, Viewer};
use crate::runtime::Moment;
use crate::types::scope::Scope;
use crate::{
    Change, Error, FeedEvent, Grant, HistoryEntry, Outcome, Position, PublicKey, QuotaInfo,
    Receipt, Result, ScopeInfo, Stats, Takeover, Token, WatchOptions,
};

/// What a store can do, in this process or behind a server. `Store` and `client::Client` dereference
/// to it.
///
/// A method that blocks has a twin that ends in `_async`, for any runtime. A takeover that is
/// cancelled may still commit. If it was given a scope and a holder, and not a claim or a grant of
/// yours, the scope is then released again.
#[derive(Clone, Debug)]
pub struct StoreHandle<B>(#[doc(hidden)] pub B);

/// Becoming an owner.
impl<B: Backend> StoreHandle<B> {
    twins! { mode;
        /// Becomes the scope's owner at the next generation, whoever owns it now. The scope is made on
        /// first use.
        ///
        /// When this returns, the new mark is durable and no earlier owner can commit.
        fn take_over, take_over_async(&self, scope: &str, holder: &str) -> Result<B::Owner> {
            self.win(self.own_claim(scope, holder).0?, Takeover::IMPORT_WAIT, mode).await
        }

        /// Becomes the scope's owner with a lease of `ttl`, which the caller renews, if the scope is
        /// free: it has no owner, or the owner's lease has run out. Otherwise the answer is
        /// [`Error::LeaseHeld`].
        ///
        /// ```
        /// # use std::time::Duration;
        /// # let dir = tempfile::tempdir()?;
        /// # let store = fencekv::Store::create(dir.path())?;
        /// let ttl = Duration::from_secs(600);
        /// let owner = store.acquire("billing", "worker-a", ttl)?;
        /// assert!(store.acquire("billing", "worker-b", ttl).is_err());
        /// owner.release()?;
        /// assert!(store.acquire("billing", "worker-b", ttl).is_ok());
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        fn acquire, acquire_async(&self, scope: &str, holder: &str, ttl: Duration) -> Result<B::Owner> {
            self.win(self.if_free(scope, holder, ttl)?, Duration::ZERO, mode).await
        }

        /// Like [`acquire`](Self::acquire), but waits up to `timeout` for the scope to become free.
        fn acquire_within, acquire_within_async(&self, scope: &str, holder: &str, ttl: Duration, timeout: Duration) -> Result<B::Owner> {
            self.win(self.if_free(scope, holder, ttl)?, timeout, mode).await
        }

        /// Waits up to `timeout` for the scope, and then holds it with a lease that renews itself.
        fn hold, hold_async(&self, scope: &str, holder: &str, ttl: Duration, timeout: Duration) -> Result<Lease<B::Owner>> {
            let asked = Moment::now();
            let owner = self.win(self.if_free(scope, holder, ttl)?, timeout, mode).await?;
            Lease::keep(owner, ttl, asked).await
        }

        /// Installs an outside authority's grant. Until this returns, the previous owner still writes.
        fn install, install_async(&self, grant: &Grant) -> Result<B::Owner> {
            self.win(Takeover::grant(grant).0?, Duration::ZERO, mode).await
        }

        /// Makes a takeover, and returns when it is durable. An [only if free](Takeover::if_free)
        /// takeover waits up to `timeout` for the scope, in order of arrival. Any other waits only for
        /// an import that holds the scope's name.
        fn contend, contend_async(&self, takeover: Takeover, timeout: Duration) -> Result<B::Owner> {
            self.win(takeover.0?, timeout, mode).await
        }

        /// Returns the owner for `token`, if that is the installed token.
        fn resume, resume_async(&self, token: &Token) -> Result<B::Owner> {
            let check = Command::Check { token: token.into() };
            self.0.submit(check, mode.into(), self.owner_of(token.clone())).await.await
        }

        /// Whether the batch with this operation id has committed. `since` is any position from before
        /// the first attempt, such as [`position`](Self::position) then.
        ///
        /// The token may be the current one or the replaced one that sent the batch. A replaced token
        /// is refused where the receipt is another owner's.
        fn outcome, outcome_async(&self, token: &Token, op_id: &str, since: Position) -> Result<Outcome> {
            outcome(&self.0, token.into(), op_id, since, mode).await
        }
    }

    /// Queues a takeover, blocking only while the queue is full. Many in flight share their syncs.
    ///
    /// With an authority of your own, the takeover joins the queue once the authority has answered.
    /// A slow answer delays no other takeover. At most 1,024 takeovers can be waiting for an answer.
    pub fn submit_takeover(&self, takeover: Takeover) -> Pending<B::Owner> {
        block_on(self.submit_takeover_async(takeover))
    }

    /// Like [`submit_takeover`](Self::submit_takeover), without blocking.
    pub async fn submit_takeover_async(&self, takeover: Takeover) -> Pending<B::Owner> {
        match takeover.0 {
            Ok(install) => self.attempt(install, Mode::Async).await,
            Err(malformed) => Pending::refused(malformed),
        }
    }
}

/// Looking at scopes, and changing their fences.
impl<B: Backend> StoreHandle<B> {
    twins! { mode;
        /// A scope's fence.
        fn scope, scope_async(&self, scope: &str) -> Result<ScopeInfo> {
            self.fence(Scope::new(scope)?, mode).await
        }

        /// Makes a scope unless it exists, and returns its fence. Under an outside authority this is
        /// how a contender learns the incarnation.
        fn create_scope, create_scope_async(&self, scope: &str) -> Result<ScopeInfo> {
            let scope = Scope::new(scope)?;
            run(&self.0, Command::Create { scope: scope.clone(), revives: false }, mode).await?;
            self.fence(scope, mode).await.map_err(Error::after_a_creation)
        }

        /// A scope's latest [fence changes](crate::limits::HISTORY_ENTRIES), oldest first.
        fn history, history_async(&self, scope: &str) -> Result<Vec<HistoryEntry>> {
            let query = Query::History { scope: Scope::new(scope)? };
            expect_reply!(self.0.query(query, mode).await?, Reply::History { history } => history)
        }

        /// Makes a change, and returns when it is durable. On a server, every change but creating and
        /// releasing needs an admin key.
        fn change, change_async(&self, change: Change) -> Result<Receipt> {
            run(&self.0, change.0?, mode).await
        }

        /// The keys whose grants a signed store accepts.
        fn public_keys, public_keys_async(&self) -> Result<Vec<PublicKey>> {
            expect_reply!(self.0.query(Query::PublicKeys, mode).await?, Reply::Keys { keys } => keys)
        }

        /// The [quotas](Change::quota), in the order of their prefixes.
        fn quotas, quotas_async(&self) -> Result<Vec<QuotaInfo>> {
            expect_reply!(self.0.query(Query::Quotas, mode).await?, Reply::Quotas { quotas } => quotas)
        }

        /// The position of the last commit. Whatever is sent after this call gets a higher one.
        fn position, position_async(&self) -> Result<Position> {
            expect_reply!(self.0.query(Query::Hello, mode).await?, Reply::Hello { position } => position)
        }

        /// The store's size and activity.
        fn stats, stats_async(&self) -> Result<Stats> {
            expect_reply!(self.0.query(Query::Stats, mode).await?, Reply::Stats(stats) => stats)
        }

        /// Reclaims the disk space of deleted, dropped or overwritten data now, instead of gradually as
        /// writing goes on. It rewrites all the tables, while the store stays in use. What an open
        /// view, scan or backup still shows goes when that ends.
        fn compact, compact_async(&self) -> Result<()> {
            self.0.query(Query::Compact, mode).await.map(drop)
        }
    }

    /// Queues a change, blocking only while the queue is full.
    pub fn submit_change(&self, change: Change) -> Pending {
        block_on(self.submit_change_async(change))
    }

    /// Like [`submit_change`](Self::submit_change), without blocking.
    pub async fn submit_change_async(&self, change: Change) -> Pending {
        match change.0 {
            Ok(command) => self.0.submit(command, Mode::Async.into(), |it| Ok(it.receipt)).await,
            Err(malformed) => Pending::refused(malformed),
        }
    }

    /// A scope's reads, which need no token and are not fenced.
    pub fn reader(&self, scope: &str) -> Reader<B> {
        let viewer = Scope::new(scope).map(Viewer::Scope).map_err(Box::new);
        Reader { backend: self.0.clone(), viewer }
    }

    /// Every scope's fence, in the order of their names.
    pub fn scopes(&self) -> Result<Items<ScopeInfo>> {
        block_on(self.list(Mode::Blocking)).map(ItemStream::blocking)
    }

    /// Like [`scopes`](Self::scopes), without blocking.
    pub async fn scopes_async(&self) -> Result<ItemStream<ScopeInfo>> {
        self.list(Mode::Async).await
    }

    /// Gives each commit of a scope that has a [feed](Change::feed) once, whole, in order and only
    /// when it is durable. Where that is no longer possible the items end with an error.
    ///
    /// A client goes on by itself across a server's restart or a failover.
    ///
    /// ```
    /// use fencekv::{Change, Feed, FeedEvent, WatchOptions};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = fencekv::Store::create(dir.path())?;
    ///
    /// let owner = store.take_over("billing", "worker-a")?;
    /// store.change(Change::feed("billing", Feed::keep(100_000)))?;
    /// let mut events = store.watch("billing", WatchOptions::new())?;
    /// assert!(matches!(events.next(), Some(Ok(FeedEvent::Checkpoint { .. }))));
    ///
    /// owner.put("invoice/7", "sent")?;
    /// assert!(matches!(events.next(), Some(Ok(FeedEvent::Commit(it))) if it.ops().count() == 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn watch(&self, scope: &str, options: WatchOptions) -> Result<Items<FeedEvent>> {
        block_on(self.watch_async(scope, options)).map(ItemStream::blocking)
    }

    /// Like [`watch`](Self::watch), without blocking.
    pub async fn watch_async(
        &self,
        scope: &str,
        options: WatchOptions,
    ) -> Result<ItemStream<FeedEvent>> {
        self.0.watch(scope, options).await
    }
}

#[doc(hidden)]
impl<B: Backend> StoreHandle<B> {
    /// An owner whose token is not checked first, since a replaced owner's retry has to find its receipt.
    pub fn unchecked(&self, token: &Token) -> B::Owner {
        let unknown = Receipt::new(0.into(), token.generation());
        OwnerHandle::new(self.0.clone(), token.into(), unknown).into()
    }

    pub async fn win(
        &self,
        install: Box<Install>,
        timeout: Duration,
        mode: Mode,
    ) -> Result<B::Owner> {
        let attempt = |install| async move { self.attempt(install, mode).await.await };
        // A server that does not answer must not hold the timeout up for the whole patience.
        let impatient = &self.0.with_patience_at_most(timeout.max(Duration::from_secs(1)));
        let await_turn = |turn| async move { impatient.query(turn, mode).await.map(drop) };
        contend(install, timeout, false, attempt, await_turn).await
    }

    async fn attempt(&self, install: Box<Install>, mode: Mode) -> Pending<B::Owner> {
        let may_be_abandoned = install.has_own_claim && mode == Mode::Async;
        let finish = self.owner_of(install.asked_token());
        let pending = self.0.submit(Command::TakeOver(install), mode.into(), finish).await;
        if may_be_abandoned { self.0.releases().unless_claimed(pending) } else { pending }
    }

    fn owner_of(&self, asked: Token) -> impl FnOnce(Answer) -> Result<B::Owner> + use<B> {
        let backend = self.0.clone();
        move |answer| {
            let bearer = Bearer::new(&answer.token(asked), answer.admitted);
            Ok(OwnerHandle::new(backend, bearer, answer.receipt).into())
        }
    }

    pub fn own_claim(&self, scope: &str, holder: &str) -> Takeover {
        Takeover::with_secret(scope, holder, self.0.secret())
    }

    fn if_free(&self, scope: &str, holder: &str, ttl: Duration) -> Result<Box<Install>> {
        self.own_claim(scope, holder).with_lease(ttl).if_free().0
    }

    async fn fence(&self, scope: Scope, mode: Mode) -> Result<ScopeInfo> {
        expect_reply!(self.0.query(Query::Scope { scope }, mode).await?, Reply::Scope(it) => it)
    }

    async fn list(&self, mode: Mode) -> Result<ItemStream<ScopeInfo>> {
        let items = |reply| expect_reply!(reply, Reply::Scopes { scopes, .. } => scopes);
        pages(&self.0, Query::Scopes { prefix: String::new(), after: None }, mode, items).await
    }
}

pub(super) async fn run(backend: &impl Backend, command: Command, mode: Mode) -> Result<Receipt> {
    backend.submit(command, mode.into(), |answer| Ok(answer.receipt)).await.await
}

pub(super) async fn outcome(
    backend: &impl Backend,
    token: Bearer,
    op_id: &str,
    since: Position,
    mode: Mode,
) -> Result<Outcome> {
    Outcome::of(run(backend, Command::Outcome { token, op_id: op_id.into(), since }, mode).await)
}
