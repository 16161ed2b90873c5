//! Hurts one file of a store at a time. The store answers rightly, or refuses and names the file.

use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::checker::{Verdict, require};
use super::harm::{Files, Harm};
use super::history::{Event, Survey};
use super::kill::Killer;
use super::round::{Judged, Round, Trouble, unprovoked};
use super::workload::Mood;
use crate::{Error, Loss, Position, Salvage};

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
            for harm in [FlipBit, FlipBit, FlipLastFrame, ZeroSector, Truncate, Delete, OlderCopy] {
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
        let untouched = Files::read(&store)? == *files;
        let opened = options.open(&store);
        // An open that succeeds recovers, and so writes.
        if !untouched || (opened.is_err() && Files::read(&store)? != *files) {
            return Err(Trouble::Violation("the evidence was altered".into()));
        }

        // The stated limit: with a kill, damage to the WAL can cost the plain writes that came
        // after the witness last moved.
        let unwitnessed = self.survey.position.get() - self.whole.witnessed();
        let allowance = match harm {
            _ if !(self.killed && file.starts_with("wal")) => 0,
            Harm::FlipBit | Harm::FlipLastFrame => {
                unwitnessed.min((mood.clients * mood.window) as u64)
            }
            _ => unwitnessed,
        };
        match opened.and_then(|store| Survey::of(&store)) {
            Ok(survey) => {
                self.check_end(survey.position, allowance).map_err(Trouble::Violation)?;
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
            let found = Survey::of(&store).map_err(unprovoked)?;
            self.check_salvage(&found, &report, allowance).map_err(Trouble::Violation)?;
            drop(store);
            fs::remove_dir_all(&salvaged).map_err(Error::io(&salvaged))?;
        }
        Ok(())
    }

    fn check_end(&self, end: Position, allowance: u64) -> Verdict {
        let whole = self.survey.position;
        require!(
            end.get() + allowance >= whole.get(),
            "position {whole} is lost: the store ends at {end}"
        );
        Ok(())
    }

    /// Whatever a salvaged store lacks or has wrong must be among the losses that it owned up to.
    fn check_salvage(&self, found: &Survey, report: &Salvage, allowance: u64) -> Verdict {
        let Salvage { position: end, losses, .. } = report;
        require!(found.position > self.survey.position, "a salvage would use positions again");
        for (new, _) in found.scopes.values() {
            require!(!new.owned, "a salvage left an owner in {new:?}");
        }
        if losses.contains(&Loss::Anything) {
            return Ok(());
        } else if !losses
            .iter()
            .any(|loss| matches!(loss, Loss::Commits { after, .. } if after == end))
        {
            self.check_end(*end, allowance)?;
        }

        let is_whole = *end == self.survey.position;
        for (scope, (old, contents)) in &self.survey.scopes {
            let Some((new, kept)) = found.scopes.get(scope) else {
                let excused = losses.contains(&Loss::Scopes) || old.incarnation.born() > *end;
                require!(excused, "a salvage lost {scope} without a word");
                continue;
            };
            require!(new.generation > old.generation, "a salvage made {new:?} of {old:?}");
            let owned_up = |key: &[u8]| {
                losses.iter().any(|loss| {
                    matches!(loss, Loss::Keys { scope: its, start, end }
                        if its == scope && key >= &start[..] && end.as_deref().is_none_or(|end| key < end))
                })
            };
            let wrong = contents.keys().chain(kept.keys()).find(|&key| {
                match (contents.get(key), kept.get(key)) {
                    // A lost commit wrote it, or deleted it.
                    (Some((_, version)), _) if version > end => false,
                    (None, _) => is_whole,
                    (_, None) => !owned_up(key.as_bytes()),
                    (was, is) => was != is,
                }
            });
            require!(wrong.is_none(), "a salvage has {wrong:?} of {scope} wrong, without a word");
        }
        Ok(())
    }
}

fn check_refusal(refusal: &Error, verified: bool, file: &Path, harm: Harm) -> Verdict {
    require!(matches!(refusal, Error::Damaged { .. }), "damage was reported as: {refusal}");
    require!(!verified, "verify found nothing, and yet: {refusal}");
    // Of a file that is gone or out of date, only the kind may be known.
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let kind = if file.starts_with("wal") && harm == Harm::Delete { "wal" } else { &name };
    let kind = kind.split('-').next().unwrap_or(kind);
    require!(refusal.to_string().contains(kind), "the file is not named in: {refusal}");
    Ok(())
}
