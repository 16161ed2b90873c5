//! Restores a round's archive at some positions, and checks each result against the history.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;

use super::checker::{CheckResult, Commit, Observations, require};
use super::history::{Call, Ending, Event, Op, StoreDump};
use super::round::{Round, RoundError, RoundResult};
use crate::{Error, Options, Position, Result, Until};

const RESTORES_OF_A_SPAN: usize = 2;

/// A store is archived if this directory exists.
pub(super) fn beside(store: &Path) -> PathBuf {
    store.with_file_name("archive")
}

pub(super) fn enable(store: &Path) -> RoundResult {
    Ok(std::fs::create_dir(beside(store)).map_err(Error::io(store))?)
}

/// Entries come much more often than usual, so that crashes land among them.
pub(super) fn archived(options: Options, store: &Path) -> Options {
    let mut options = options.archive(beside(store).to_string_lossy());
    options.archive.interval = Duration::from_millis(3);
    options
}

/// Adds the restored stores to the history. Returns the last position that can be restored.
pub(super) fn restore_some(round: &mut Round, archive: &Path) -> RoundResult<Position> {
    let dir = round.dir.join("restored");
    let remove = |dir: &Path| std::fs::remove_dir_all(dir).map_err(Error::io(dir));
    restore_some_with(round, archive, || (Options::new(), dir.clone()), remove)
}

/// The same, with each store restored where `place` says, and given to `remove` afterwards.
pub(super) fn restore_some_with(
    round: &mut Round,
    archive: &Path,
    place: impl Fn() -> (Options, PathBuf),
    remove: impl Fn(&Path) -> Result<()>,
) -> RoundResult<Position> {
    let broken = |error| RoundError::Violation(format!("the archive cannot be restored: {error}"));
    let (verified, mut rng) =
        (place().0.verify(archive).map_err(broken)?, Rng::with_seed(round.seed));
    for span in &verified.spans {
        let (first, last) = (span.first.position.get(), span.last.position.get());
        for asked in
            std::iter::repeat_with(|| rng.u64(first..=last)).take(RESTORES_OF_A_SPAN).chain([last])
        {
            let (options, dir) = place();
            let until = Until::Position(asked.into());
            let (store, reached) = options.restore_until(archive, &dir, until).map_err(broken)?;
            if reached.position.get() > asked || (asked == last && reached.position != last) {
                return Err(RoundError::Violation(format!(
                    "a restore until {asked} stopped at {reached}"
                )));
            }
            round.history.push(Event::Restored(StoreDump {
                position: reached.position,
                ..StoreDump::of(&store)?
            }));
            store.close()?;
            remove(&dir)?;
        }
    }
    Ok(verified.position)
}

impl<'h> Observations<'h> {
    /// A restored store has every commit up to its position, whole, and no later one.
    pub(super) fn check_restored(&mut self, dump: &'h StoreDump) -> CheckResult {
        let end = dump.position;
        for (&position, &(scope, commit)) in self.commits.range(..=end) {
            let contents = dump.scopes.get(scope).map(|(_, contents)| contents);
            let is_kept = match commit {
                Commit::Batch(op) => {
                    contents.is_some_and(|it| it.contains_key(&op.trace()))
                        || self.may_have_been_dropped(scope, position, end)
                }
                Commit::Dropped(_) => {
                    contents.iter().flat_map(|it| it.values()).all(|it| it.1 > position)
                }
                Commit::Ended(_) | Commit::Reincarnated(_) => true,
            };
            require!(is_kept, "a restore up to {end} lacks {commit:?} at position {position}");
        }
        for (info, contents) in dump.scopes.values() {
            require!(!info.owned, "a restored scope has an owner: {info:?}");
            let later = contents.iter().find(|(_, (_, version))| *version > end);
            require!(later.is_none(), "a restore up to {end} has {later:?}");
            self.check_batches(&info.scope, contents)
                .map_err(|cause| format!("in a restore up to {end}: {cause}"))?;
        }
        Ok(())
    }

    /// Whether a drop of the scope may have committed after `after`, and by `end`.
    fn may_have_been_dropped(&self, scope: &str, after: Position, end: Position) -> bool {
        self.endings.iter().map(|&number| &self.sent[number]).any(|sent| match sent.call {
            Call::End { token, how: Ending::Drop } if !sent.refused && token.scope() == scope => {
                let drop = Commit::Dropped(Op::from_token(token));
                let known = self.commits.iter().find(|(_, (_, commit))| *commit == drop);
                known.is_none_or(|(&position, _)| after < position && position <= end)
            }
            _ => false,
        })
    }
}
