//! A standby's step: it replays the log, checks it against what is known, and watches the primary.

use std::sync::Arc;
use std::time::Duration;

use fencekv_core::internal::Mutations;

use super::roles::{Aim, Replica};
use crate::engine::commit::Engine;
use crate::replication::archive::Archive;
use crate::replication::protocol::{Entry, Next, Tail, Verdict};
use crate::{Error, Result, Role};

/// The most entries to read at once. A standby that read one at a time would be no faster than the
/// primary appends, and so would never catch up.
const READ_AHEAD: u64 = 128;
/// Fewer are read at once, if they could then be larger than this.
const BYTES_AHEAD: u64 = 8 << 20;

impl Replica {
    pub(super) async fn follow(
        &mut self,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Duration> {
        let Some(mut tail) = self.copy.tail()? else { return self.rebuild(progress) };
        let (log, started) = (self.log.without_retries(), self.now());
        // A primary, perhaps this node, may have gone on appending after the log had lost its end.
        if !self.is_verified {
            if let Some((_, pulsed)) = self.pulsed {
                log.require(pulsed).await?;
            }
            log.require_no_gap_up_to(tail).await?;
        }
        let pulse = log.pulse().await?;
        if self.suspicion.has_gone_back(pulse.as_ref()) {
            self.is_verified = false;
        }
        let reached = pulse.as_ref().map_or(0, |pulse| pulse.last_entry);
        let Next::Entries { entries, is_end } =
            log.read_after(tail, self.read_ahead, reached).await?
        else {
            return self.rebuild(progress);
        };
        let untouched =
            match pulse.as_ref().and_then(|it| it.beacon.filter(|_| it.term >= tail.term)) {
                Some(beacon) if entries.is_empty() => log.untouched_for(beacon).await?,
                _ => None,
            };
        self.suspicion.on_read(pulse, !entries.is_empty(), self.now());
        if let Some(untouched) = untouched {
            self.suspicion.on_a_beacon(untouched);
        }
        let largest = entries.iter().map(|entry| entry.frame.len() as u64).max().unwrap_or(0);
        let wanted = if is_end { entries.len() as u64 + 1 } else { 2 * self.read_ahead };
        self.read_ahead = wanted.min(READ_AHEAD).min(BYTES_AHEAD / largest.max(1)).max(1);
        for entry in &entries {
            self.copy.make_room_for(entry.frame.len())?;
            self.copy.apply(entry)?;
            self.keep_for_the_archive(tail, entry);
            tail = entry.tail;
        }
        if tail.number < reached {
            self.catching_up.note_progress(&log, &self.options);
        } else {
            self.catching_up.end();
        }
        if self.copy.tables().is_none() {
            return Ok(Duration::ZERO);
        }
        if entries.is_empty() && !self.is_verified {
            match log.judge_end(tail).await? {
                Some(Verdict::Trimmed) => return self.rebuild(progress),
                Some(Verdict::Behind) => return Ok(Duration::ZERO),
                None => {}
            }
        }
        self.is_verified = true;
        if !entries.is_empty() {
            let mut state = self.status.lock();
            state.cannot_append = None;
            state.cannot_lead = None;
        }

        // Under heavy writes a node may never see the end, and it is enough to pass a new pulse.
        if self.suspicion.has_seen_a_live_primary {
            self.join_target.get_or_insert(reached);
        }
        let has_caught_up = is_end || self.join_target.is_some_and(|target| tail.number >= target);
        if has_caught_up || self.has_joined {
            self.follow_the_archive_setting()?;
        }
        let has_all = self.has_all_that_was_seen(tail, is_end).await?;
        self.has_joined |= has_caught_up && has_all;
        self.show_progress(tail, (is_end && has_all).then_some(started), progress);
        match self.suspicion.time_left(tail) {
            _ if !(is_end && has_all) || self.aim == Aim::CatchingUp => Ok(Duration::ZERO),
            Duration::ZERO => self.try_to_lead(tail, progress).await,
            left => Ok(left.min(self.poll_interval())),
        }
    }

    /// Whether the history up to `tail` has the commits that this node's witness and the archive
    /// know of. It fails if the log will never have them.
    async fn has_all_that_was_seen(&mut self, tail: Tail, is_end: bool) -> Result<bool> {
        let Some(lineage) = self.copy.lineage()? else { return Ok(false) };
        let origin = lineage.origin;
        let mut seen = vec![(self.copy.witness.witnessed().of(origin), "this node")];
        if let Some(end) = self.archive.as_ref().and_then(Archive::found_end) {
            seen.push((end.of(origin), "its archive"));
        }
        for (seen, who) in seen {
            if seen.position > tail.position {
                if !is_end {
                    return Ok(false);
                }
                // The end has to be seen after the evidence was.
                if self.log.without_retries().judge_end(tail).await?.is_some() {
                    self.is_verified = false;
                    return Ok(false);
                }
            }
            lineage.require(seen, tail.position, who)?;
        }
        self.copy.witness.advance(lineage.at(tail.position)).map(|()| true)
    }

    fn keep_for_the_archive(&self, before: Tail, entry: &Entry) {
        let may_be_archived = self.archive.is_some() || !self.has_joined;
        if may_be_archived && !entry.frame.is_empty() {
            let body = Arc::new(Mutations::from_encoded(&entry.frame));
            self.backlog.continue_from(before.link(), entry.unix_micros);
            self.backlog.push(body, entry.tail.link(), entry.unix_micros);
        }
    }

    /// Gets ready to ship to the archive that the store will have once this node is the primary.
    fn follow_the_archive_setting(&mut self) -> Result<()> {
        let options = &self.options;
        let Some(setting) = self.copy.read(|tables| options.archive_setting(tables))? else {
            return Ok(());
        };
        if self.archive.as_ref().is_some_and(|archive| archive.setting == setting) {
            return Ok(());
        }
        let backlog = self.backlog.clone();
        self.archive = Archive::start(options, &self.copy.identity, setting, backlog, None)?;
        match &self.archive {
            None => self.backlog = Arc::default(),
            // A node that serves already goes on, and reports the refusal as the primary.
            Some(archive) if !self.has_joined => archive.refusal()?,
            Some(_) => {}
        }
        Ok(())
    }

    pub(super) fn rebuild(&mut self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Duration> {
        self.copy.rebuild(&self.options, &self.log, &|done, total| {
            progress(done, total);
            self.catching_up.note_progress(&self.log, &self.options);
            if self.status.lock().is_closing { Err(Error::Closed) } else { Ok(()) }
        })?;
        self.suspicion.on_failure();
        self.show_as_standby().map(|()| Duration::ZERO)
    }

    pub(super) fn show_as_standby(&mut self) -> Result<()> {
        let Some(tables) = self.copy.tables() else { return Ok(()) };
        let config = self.options.config(&self.copy.identity);
        let refusal = Error::unavailable("this node is a standby");
        let Some(engine) =
            self.copy.read(|_| Engine::read_only(tables.clone(), refusal, &config))?
        else {
            return Ok(());
        };
        let store = self.store(engine, tables, Role::Standby)(Box::new(|| Ok(())));
        if let Some(replaced) = self.status.announce(|state| state.store.replace(store)) {
            replaced.shared().engine.fire_all_latches();
        }
        Ok(())
    }

    fn show_progress(&self, tail: Tail, caught_up: Option<Duration>, progress: &dyn Fn(u64, u64)) {
        let (pulse, mut state) = (self.suspicion.pulse(tail), self.status.lock());
        state.term_number = tail.term;
        state.caught_up = caught_up.unwrap_or(state.caught_up);
        state.primary_url =
            pulse.filter(|it| self.suspicion.may_be_alive(it)).and_then(|it| it.url.clone());
        state.log_bytes = pulse.map_or(state.log_bytes, |it| it.log_bytes);
        let store = state.store.clone();
        drop(state);
        if let Some(store) = store {
            store.shared().engine.replayed(tail.position);
        }
        if let Some(pulse) = pulse {
            progress(tail.number, pulse.last_entry);
        }
    }
}
