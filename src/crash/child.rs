//! The process that gets killed. It reads the history so far, and writes what it adds to it.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::client::Clients;
use super::history::{Event, Survey};
use super::round::{Judged, Round, Trouble};
use super::workload::Mood;
use crate::{Error, Result};

/// A child that says nothing for this long is taken to hang.
const PATIENCE: Duration = Duration::from_secs(60);

/// Works until it is killed, the store fails, or the parent is gone.
pub(crate) fn serve_as_child(seed: u64, store: &Path) -> Result<()> {
    let history: Vec<Event> =
        serde_json::from_reader(io::stdin().lock()).map_err(Error::invalid)?;
    // An empty line says that the store is about to be opened.
    let say = |line: Vec<u8>| {
        if io::stdout().write_all(&[&line, &b"\n"[..]].concat()).is_err() {
            process::exit(1);
        }
    };
    let mut record = |event| say(serde_json::to_vec(&event).unwrap_or_default());
    let clients = Clients::new(seed, &history, &mut record);

    say(Vec::new());
    let options = Mood::new(seed).options();
    let opened =
        if history.is_empty() { options.open_or_create(store) } else { options.open(store) };
    let worked = opened.and_then(|store| {
        clients.record(Event::Found(Survey::of(&store)?));
        clients.run_all(&store, usize::MAX, &mut Rng::with_seed(seed ^ history.len() as u64))
    });
    worked.or_else(|error| {
        clients.record(Event::Stopped(error));
        Ok(())
    })
}

/// The parent's end.
pub(super) struct Child {
    process: process::Child,
    lines: Receiver<String>,
    events: Vec<Event>,
}

impl Child {
    /// Returns as the child begins to open the store.
    pub(super) fn start(round: &Round, store: &Path) -> Judged<Self> {
        let failed = Error::io("the crash test's child process");
        let mut command = Command::new(std::env::current_exe().map_err(&failed)?);
        command.args(["crashtest", "--seed", &round.seed.to_string(), "--child"]).arg(store);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(&failed)?;

        let (pipes, (sender, lines)) =
            (process.stdin.take().zip(process.stdout.take()), mpsc::channel());
        let child = Self { process, lines, events: Vec::new() };
        if let Some((mut stdin, stdout)) = pipes {
            std::thread::spawn(move || {
                BufReader::new(stdout)
                    .lines()
                    .map_while(io::Result::ok)
                    .try_for_each(|it| sender.send(it))
            });
            let history = serde_json::to_vec(&round.history).map_err(Error::invalid)?;
            stdin.write_all(&history).map_err(&failed)?;
        }
        child.lines.recv().map_err(|_| Error::unavailable("the child process ended early"))?;
        Ok(child)
    }

    /// Listens until the child has recorded `events` more, or has ended.
    pub(super) fn await_events(&mut self, events: usize) -> Judged {
        for _ in 0..events {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.hear(&line),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    return Err(Trouble::Violation("the store hangs".into()));
                }
            }
        }
        Ok(())
    }

    /// Listens until the store is open, and returns how long that took.
    pub(super) fn await_opening(&mut self) -> Judged<Duration> {
        let started = Instant::now();
        self.await_events(1).map(|()| started.elapsed())
    }

    /// Sends SIGKILL and adds what the child recorded to the history. Returns whether the store
    /// had opened, and the error that had stopped the child, if one had.
    pub(super) fn kill(mut self, round: &mut Round) -> Judged<(bool, Option<Error>)> {
        let status = self.process.kill().and_then(|()| self.process.wait());
        let status = status.map_err(Error::io("the crash test's child process"))?;
        self.await_events(usize::MAX)?;

        let opened = matches!(self.events.first(), Some(Event::Found(_)));
        let stopped = match self.events.pop_if(|last| matches!(last, Event::Stopped(_))) {
            Some(Event::Stopped(error)) => Some(error),
            _ => None,
        };
        round.history.append(&mut self.events);
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        if status.success() || signal == Some(signal_hook::consts::SIGKILL) || !round.goes_on() {
            return Ok((opened, stopped));
        }
        Err(Trouble::Violation(format!("the process ended by itself, with {status}")))
    }

    /// The kill may cut the last line short. A call in it was not made, or its answer not acted on.
    fn hear(&mut self, line: &str) {
        self.events.extend(serde_json::from_str(line).ok());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
