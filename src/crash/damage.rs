//! Hurts one file of a store at a time. The store answers rightly, or refuses and names the file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::checker::require;
use super::history::{Event, Survey};
use super::kill::Killer;
use super::round::{Judged, Round, Trouble, unprovoked};
use super::workload::Mood;
use crate::{Error, Loss, Result, Store};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    FlipBit,
    ZeroSector,
    Truncate,
    Delete,
    OlderCopy,
}

/// A store's files, by their paths within it.
#[derive(Clone, PartialEq)]
struct Files(BTreeMap<PathBuf, Vec<u8>>);

struct Patient {
    whole: Files,
    killed: bool,
    /// What the whole files hold.
    survey: Survey,
}

pub(super) fn round(round: &mut Round) -> Judged {
    let (store, options) = (round.dir.join("store"), Mood::new(round.seed).options());
    let (mut killer, mut rng) = (Killer::new(round.seed), Rng::with_seed(round.seed));
    let mut older = Vec::new();
    while older.len() < 3 {
        if killer.run_and_kill(round, &store)? {
            older.push(Files::read(&store)?);
        }
    }
    let killed = Files::read(&store)?;
    let survey = options.open(&store).and_then(|it| Survey::of(&it)).map_err(unprovoked)?;
    round.conclude()?;

    for (whole, killed) in [(killed, true), (Files::read(&store)?, false)] {
        let patient = Patient { whole, killed, survey: survey.clone() };
        for file in patient.whole.0.keys() {
            use Harm::*;
            for harm in [FlipBit, FlipBit, ZeroSector, Truncate, Delete, OlderCopy] {
                let Some(files) = patient.whole.harmed(file, harm, &older, &mut rng) else {
                    continue;
                };
                files.write(&store)?;
                patient.examine(round, &files, file, harm).map_err(|trouble| match trouble {
                    Trouble::Violation(broken) => {
                        let state = if killed { "killed" } else { "closed" };
                        Trouble::Violation(format!(
                            "{broken}, after {harm:?} on {file:?} of a {state} store"
                        ))
                    }
                    error => error,
                })?;
                round.count_crash(false);
                if !round.goes_on() {
                    return Ok(());
                }
            }
        }
        // The closed store is judged by all that the killed one recovered.
        round.history.push(Event::Found(patient.survey));
    }
    Ok(())
}

impl Patient {
    fn examine(&self, round: &mut Round, files: &Files, file: &Path, harm: Harm) -> Judged {
        let (store, mood) = (round.dir.join("store"), Mood::new(round.seed));
        let options = mood.options();
        let verified = options.verify(&store);
        let salvaged = round.dir.join("salvaged");
        let salvage = verified.is_err().then(|| options.salvage(&store, &salvaged));
        let opened = options.open(&store);
        // An open that succeeds recovers, and so writes.
        if opened.is_err() && Files::read(&store)? != *files {
            return Err(Trouble::Violation("the evidence was altered".into()));
        }

        // The stated limit: with a kill, damage to the WAL can cost the latest plain writes.
        let allowance = match harm {
            _ if !(self.killed && file.starts_with("wal")) => 0,
            Harm::FlipBit => (mood.clients * mood.window) as u64,
            _ => u64::MAX,
        };
        match opened.and_then(|store| Survey::of(&store)) {
            Ok(survey) => {
                round.history.extend([Event::TailDamaged(allowance), Event::Found(survey)]);
                round.judge()?;
                round.history.truncate(round.history.len() - 2);
            }
            Err(refusal) => {
                check_refusal(&refusal, verified.is_ok(), file, harm)
                    .map_err(Trouble::Violation)?;
                round.counts.damage_refused += 1;
            }
        }
        if let Some(salvage) = salvage {
            let (store, report) = salvage.map_err(unprovoked)?;
            self.check_salvage(&store, &report.losses, allowance > 0)?;
            drop(store);
            fs::remove_dir_all(&salvaged).map_err(Error::io(&salvaged))?;
        }
        Ok(())
    }

    /// Whatever a salvaged store lacks or has wrong must be among the losses that it owned up to.
    fn check_salvage(&self, store: &Store, losses: &[Loss], tail_damaged: bool) -> Judged {
        let found = Survey::of(store).map_err(unprovoked)?;
        let vague = |loss: &Loss| matches!(loss, Loss::Commits { .. } | Loss::Anything);
        if tail_damaged || losses.iter().any(vague) {
            return Ok(());
        }
        for (scope, (old, contents)) in &self.survey.scopes {
            let Some((new, kept)) = found.scopes.get(scope) else {
                if losses.contains(&Loss::Scopes) {
                    continue;
                }
                return Err(Trouble::Violation(format!("a salvage lost {scope} without a word")));
            };
            let owned_up = |key: &[u8]| {
                losses.iter().any(|loss| {
                    matches!(loss, Loss::Keys { scope: its, start, end }
                        if its == scope && key >= &start[..] && end.as_deref().is_none_or(|end| key < end))
                })
            };
            let wrong = contents.keys().chain(kept.keys()).find(|&key| match kept.get(key) {
                Some(kept) => contents.get(key) != Some(kept),
                None => !owned_up(key.as_bytes()),
            });
            if wrong.is_some() || new.generation <= old.generation || new.owned {
                return Err(Trouble::Violation(format!(
                    "a salvage made {new:?} of {old:?}, wrong at {wrong:?}"
                )));
            }
        }
        Ok(())
    }
}

fn check_refusal(refusal: &Error, verified: bool, file: &Path, harm: Harm) -> Result<(), String> {
    require!(matches!(refusal, Error::Damaged { .. }), "damage was reported as: {refusal}");
    require!(!verified, "verify found nothing, and yet: {refusal}");
    // Of a file that is gone or out of date, only the kind may be known.
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let kind = if file.starts_with("wal") && harm == Harm::Delete { "wal" } else { &name };
    let kind = kind.split('-').next().unwrap_or(kind);
    require!(refusal.to_string().contains(kind), "the file is not named in: {refusal}");
    Ok(())
}

impl Files {
    fn read(store: &Path) -> Result<Self> {
        let (mut files, mut dirs) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(store.join(&dir)).map_err(Error::io(store))? {
                let name = dir.join(entry.map_err(Error::io(store))?.file_name());
                let path = store.join(&name);
                if path.is_dir() {
                    dirs.push(name);
                } else {
                    files.insert(name, fs::read(&path).map_err(Error::io(&path))?);
                }
            }
        }
        Ok(Self(files))
    }

    fn write(&self, store: &Path) -> Result<()> {
        let write = || {
            fs::remove_dir_all(store)?;
            ["wal", "tables"].iter().try_for_each(|dir| fs::create_dir_all(store.join(dir)))?;
            self.0.iter().try_for_each(|(name, bytes)| fs::write(store.join(name), bytes))
        };
        write().map_err(Error::io(store))
    }

    /// `None` if the harm would change nothing.
    fn harmed(&self, file: &Path, harm: Harm, older: &[Self], rng: &mut Rng) -> Option<Self> {
        let mut files = self.clone();
        let bytes = files.0.get_mut(file)?;
        // A segment is mostly zeros that nobody reads.
        let at = rng.usize(..=bytes.iter().rposition(|&byte| byte != 0)?);
        match harm {
            Harm::FlipBit => bytes[at] ^= 1 << rng.u8(..8),
            Harm::ZeroSector => bytes.chunks_mut(512).nth(at / 512)?.fill(0),
            Harm::Truncate => bytes.truncate(at),
            Harm::Delete => _ = files.0.remove(file),
            Harm::OlderCopy => {
                let copies = older.iter().filter_map(|older| older.0.get(file));
                *bytes =
                    rng.choice(copies.filter(|copy| *copy != bytes).collect::<Vec<_>>())?.clone();
            }
        }
        (files != *self).then_some(files)
    }
}
