//! A primary's steps: beginning a term, showing that it is alive, and ending the term.

use std::sync::Arc;
use std::time::Duration;

use super::heart::beacon_life;
use super::local_copy::tail_of;
use super::roles::Replica;
use super::storage_room::StorageRoom;
use super::term::{Signs, StoreSize, Term};
use super::term_log::TermLog;
use crate::clock::unix_micros;
use crate::engine::commit::{AppliedTables, Config, Engine, Epoch};
use crate::replication::archive::Archive;
use crate::replication::protocol::{Entry, Pulse, Tail, Verdict};
use crate::util::Mutex;
use crate::{Error, Result, Role};

/// etcd tells a lease's age in whole seconds, which is too coarse for a quicker failover.
const LEAST_FAILOVER_WITH_A_BEACON: Duration = Duration::from_secs(3);
/// However slow the failover, a storage that has a quota is measured this often.
const LONGEST_UNMEASURED: Duration = Duration::from_secs(2);

impl Replica {
    pub(super) async fn try_to_lead(
        &mut self,
        tail: Tail,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Duration> {
        let id = self.copy.identity.id;
        if let Err(behind) = self.options.check_remembered(id, tail.position)
            && self.log.judge_end(tail).await?.is_none()
        {
            self.is_behind_the_remembered = true;
            return Err(behind);
        }
        let entropy = self.options.components.entropy.clone();
        let began = self.now();
        let led = self.log.lead(tail, entropy.secret()?).await;
        let failure = led.as_ref().err().filter(|it| matches!(it, Error::Unavailable { .. }));
        self.status.announce(|state| {
            state.cannot_append = failure.cloned();
            state.cannot_lead = failure.cloned();
        });
        let (writer, snapshot) = match led? {
            Ok(won) => won,
            Err(Verdict::Behind) => return Ok(Duration::ZERO),
            Err(Verdict::Trimmed) => return self.rebuild(progress),
        };
        let tail = writer.tail();
        self.copy.apply(&Entry::lead(tail))?;
        let epoch = self.copy.read(|tables| Epoch::draw(&*tables.snapshot()?, id, &*entropy))?;
        let Some((tables, epoch)) = self.copy.tables().zip(epoch) else {
            return Ok(Duration::ZERO);
        };

        let mut config = self.options.config(&self.copy.identity);
        if let Some(archive) = &self.archive {
            self.backlog.continue_from(tail.link(), unix_micros(&*config.clock));
            archive.ship_from(Some(tables.clone()));
            config = Config { backlog: Some(self.backlog.clone()), ..config };
        }
        let witness = self.copy.witness.clone();
        let (room, size) = (Arc::<StorageRoom>::default(), StoreSize::of(&snapshot));
        self.measure_the_storage(&room, size.at(tail)).await;
        let log = TermLog {
            writer,
            witness,
            lineage: epoch.lineage.clone(),
            disk: self.copy.hand_over_the_disk(),
            tables: Box::new(AppliedTables(tables.clone())),
            storage: room.clone(),
        };
        // Leases count from here, when the lead is known to be won.
        let engine = Engine::start(Box::new(log), epoch, tables.clone(), &config)?;
        if let Err(error) = self.options.remember_archive(&engine, &*tables) {
            // The first pulse then ends the term, and the next term tries again.
            engine.halt(&error);
        }
        let pulse = Pulse {
            term: tail.term,
            counter: 0,
            last_entry: tail.number,
            url: self.options.log.advertised.clone(),
            failover_after: self.options.log.failover_after,
            log_bytes: tail.log_bytes.saturating_sub(snapshot.tail.log_bytes),
            has_stopped: false,
            unix_micros: None,
            age: None,
            beacon: None,
        };
        let term = Arc::new(Term {
            number: tail.term,
            engine: engine.clone(),
            tables: tables.clone(),
            room,
            newest_snapshot: Mutex::new(snapshot),
            size: Mutex::new(size),
            signs: Mutex::new(Signs { pulse, is_stored: false, sent: began }),
        });
        let store = self.store(engine.clone(), tables, Role::Primary)(Box::new(move || {
            close_term(&engine)
        }));
        self.pulsed = Some((0, tail));
        tracing::info!(term = tail.term, position = %tail.position, "this node is the primary");
        let standbys_store = self.status.announce(|state| {
            (state.term_number, state.log_bytes) = (tail.term, term.log_bytes(tail));
            (state.term, state.primary_url) = (Some(term), self.options.log.advertised.clone());
            state.store.replace(store)
        });
        if let Some(store) = standbys_store {
            store.shared().engine.fire_all_latches();
        }
        Ok(Duration::ZERO)
    }

    pub(super) async fn pulse(&mut self, term: &Term) -> Result<Duration> {
        let started = self.now();
        let time = unix_micros(&*self.options.components.clock);
        // A later primary may have shipped it, unless the confirm that follows succeeds.
        let archived = self.archive.as_ref().and_then(Archive::found_end);
        if self.copy.tables().is_none() || term.engine.confirm().await.is_err() {
            return self.step_down(term).await.map(|()| Duration::ZERO);
        }
        self.status.lock().caught_up = started;
        // This tail is read before the last one is looked for. So whenever the log is lost, one of the
        // two was in it then.
        let tail = tail_of(self.copy.identity.id, &*term.tables.snapshot()?)?;
        self.notice_a_rollback(term).await?;
        let lineage = term.engine.lineage();
        if let Some(archived) = archived {
            lineage.require(archived.of(lineage.origin), tail.position, "its archive")?;
        }
        self.copy.witness.advance(lineage.at(tail.position))?;
        let size = term.size.lock().at(tail);
        self.measure_the_storage(&term.room, size).await;
        self.show_life(term, tail, time).await?;
        // By default that is over a second, since R2 takes only one write a second to a name.
        let mut period = self.options.log.failover_after * 2 / 5;
        if term.room.left_for_data().is_some() {
            period = period.min(LONGEST_UNMEASURED);
        }
        Ok(period.saturating_sub(self.now().saturating_sub(started)))
    }

    /// After a failure the last measurement stands.
    async fn measure_the_storage(&self, room: &StorageRoom, store_bytes: u64) {
        if let Ok(found) = self.log.without_retries().room().await {
            room.measured(found, if self.log.holds_snapshots() { store_bytes } else { 0 });
        }
    }

    /// Stores a pulse, unless touching the beacon says as much.
    async fn show_life(&mut self, term: &Term, tail: Tail, time: u64) -> Result<()> {
        let failover_after = self.options.log.failover_after;
        if failover_after < LEAST_FAILOVER_WITH_A_BEACON {
            return self.put_pulse(term, tail, time, false).await;
        }
        let (sent, known) = (self.now(), term.signs.lock().pulse.beacon);
        let touched = self.log.without_retries().touch(known, beacon_life(failover_after)).await;
        if let Ok(Some(beacon)) = touched {
            let mut signs = term.signs.lock();
            let is_current = (signs.pulse.last_entry, signs.pulse.log_bytes)
                == (tail.number, term.log_bytes(tail));
            if known == Some(beacon)
                && (signs.is_stored && is_current || term.room.refuses_writes())
            {
                signs.sent = sent;
                return Ok(());
            }
            signs.pulse.beacon = Some(beacon);
            signs.is_stored = false;
        }
        self.put_pulse(term, tail, time, false).await
    }

    /// A log that was deleted or put back lacks the entry of the last pulse. One that has been filled
    /// again shows an earlier pulse. So does a pulse that landed late, and only the entries tell which.
    async fn notice_a_rollback(&self, term: &Term) -> Result<()> {
        let Some((counter, tail)) = self.pulsed else { return Ok(()) };
        let log = self.log.without_retries();
        match log.pulse().await? {
            // In a log that was put back, a rival's entries need not follow this node's.
            Some(stored) if stored.term > term.number => {
                let replaced = Error::unavailable("another node has become the primary");
                term.engine.halt(&replaced);
                Err(replaced)
            }
            Some(stored) if (stored.term, stored.counter) == (term.number, counter) => {
                log.require_own(tail, &term.newest_snapshot()).await
            }
            _ => {
                term.signs.lock().is_stored = false;
                log.require(tail).await
            }
        }
    }

    pub(super) async fn step_down(&mut self, term: &Term) -> Result<()> {
        self.end_term(term).await;
        if let Some(archive) = &self.archive {
            archive.ship_from(None);
        }
        self.show_as_standby()
    }

    pub(super) async fn end_term(&mut self, term: &Term) {
        term.engine.closable().await;
        let halt = term.engine.running().err();
        // Its error has reached the callers, and the log.
        let _ = term.engine.close();
        let cause = halt.clone().map(|it| {
            if let Error::Halted { cause, .. } = it { Error::unavailable(cause) } else { it }
        });
        self.status.announce(|state| {
            (state.term, state.primary_url, state.cannot_append) = (None, None, cause)
        });
        self.suspicion = self.options.suspicion(Some(term.number));
        self.is_verified = false;
        tracing::info!(term = term.number, "this node is no longer the primary");
        let tail = term.tables.snapshot().and_then(|it| tail_of(self.copy.identity.id, &*it));
        let Ok(tail) = tail else { return };
        let time = unix_micros(&*self.options.components.clock);
        if halt.is_none() {
            // Without the pulse the standbys only wait longer, and without the witness the tables tell.
            let _ = self.copy.witness.advance(term.engine.lineage().at(tail.position));
            let _ = self.put_pulse(term, tail, time, true).await;
        } else if self.is_on_an_older_copy(term, tail).await == Ok(true) {
            // A standby that had not read the lost entries would lead the copy, unless a pulse has reached them.
            let _ = self.put_pulse(term, tail, time, false).await;
        }
    }

    /// Whether the log was swapped for a copy that lacks `tail`, and that no rival leads yet.
    async fn is_on_an_older_copy(&self, term: &Term, tail: Tail) -> Result<bool> {
        let log = &self.log;
        Ok(log.can_be_swapped()
            && log.has_begun().await?
            && matches!(log.require(tail).await, Err(Error::RolledBack { .. }))
            && log.pulse().await?.is_none_or(|stored| stored.term <= term.number))
    }

    /// The entries up to `tail` have every commit that was acknowledged by `time`.
    async fn put_pulse(
        &mut self,
        term: &Term,
        tail: Tail,
        time: u64,
        has_stopped: bool,
    ) -> Result<()> {
        let log_bytes = term.log_bytes(tail);
        let pulse = term.next_pulse(self.now(), |pulse| {
            pulse.last_entry = tail.number;
            pulse.log_bytes = log_bytes;
            pulse.has_stopped = has_stopped;
            pulse.unix_micros = Some(time);
        });
        self.status.lock().log_bytes = pulse.log_bytes;
        self.log.without_retries().put_pulse(&pulse).await?;
        term.signs.lock().is_stored = true;
        self.pulsed = Some((pulse.counter, tail));
        Ok(())
    }
}

/// The node closes the engine at the end of each term, so that it may be closed already.
fn close_term(engine: &Engine) -> Result<()> {
    if engine.is_stopped() { Ok(()) } else { engine.close() }
}
