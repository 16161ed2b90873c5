//! Three real servers on one shared log, each behind a [`Proxy`].

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fencekv_core::internal::{Access, Mode, NamedKey};
use fencekv_core::protocol::Command;
use futures_lite::future::block_on;
use rustix::process::{Pid, Signal, kill_process};

use super::history::StoreDump;
use super::proxy::Proxy;
use super::round::{RoundError, RoundResult, broken_log};
use super::server_process::ServerProcess;
use crate::client::Client;
use crate::{ApiKey, Error, ErrorClass, Options, Result};

pub(super) const FAILOVER_AFTER: Duration = Duration::from_millis(250);
/// For a takeover or a start. It outlasts the stalls of storage that is being hurt too.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(90);

/// Where the rounds keep their logs, and how to reach that.
#[derive(Clone, Default)]
pub(crate) struct LogPlace {
    /// Each round makes a log under it, and deletes that if it passes. By default it is in the round's directory.
    pub(crate) url: Option<String>,
    pub(crate) options: Options,
    /// What gives the servers the same credentials as `options`.
    pub(crate) environment: Vec<(&'static str, std::ffi::OsString)>,
}

pub(super) struct Nodes {
    pub(super) all: Vec<Node>,
    /// Of the proxies.
    pub(super) urls: String,
    pub(super) key: ApiKey,
    /// With which to join the log.
    pub(super) options: Options,
}

impl Nodes {
    /// Makes the store, with its nodes' directories in `dir`, and starts no node yet.
    pub(super) fn create(
        dir: &Path,
        log: &str,
        place: &LogPlace,
        archive: Option<PathBuf>,
        seed: u64,
    ) -> RoundResult<(Self, StoreDump)> {
        let options = place.options.clone().log(log).failover_after(FAILOVER_AFTER);
        let key = ApiKey::generate()?;
        let dump = retry(|| create(&options, &dir.join("0"), &key))?;
        let node = |index: u64| {
            Ok(Node {
                dir: dir.join(index.to_string()),
                log: log.into(),
                archive: archive.clone(),
                key: key.clone(),
                place: place.clone(),
                proxy: Proxy::start(seed ^ index).map_err(Error::io("the crash test's proxy"))?,
                process: None,
            })
        };
        let all = (0..3).map(node).collect::<Result<Vec<_>>>()?;
        let urls = Vec::from_iter(all.iter().map(|node| node.proxy.url.clone())).join(",");
        Ok((Self { all, urls, key, options }, dump))
    }

    pub(super) fn start(&mut self) -> RoundResult {
        self.all.iter_mut().try_for_each(Node::start)
    }

    pub(super) fn await_primary(&mut self, but: Option<usize>) -> RoundResult<usize> {
        let started = Instant::now();
        while started.elapsed() < LONGEST_WAIT {
            for (index, node) in self.all.iter_mut().enumerate() {
                if Some(index) != but && node.is_primary()? {
                    return Ok(index);
                }
            }
            sleep(Duration::from_millis(20));
        }
        Err(RoundError::Violation("no node took over".into()))
    }
}

pub(crate) fn directory_url(dir: &Path) -> Result<String> {
    const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'/');
    let dir = std::path::absolute(dir).map_err(Error::io(dir))?;
    Ok(format!("file://{}", percent_encoding::utf8_percent_encode(&dir.to_string_lossy(), ESCAPED)))
}

fn create(options: &Options, dir: &Path, secret: &ApiKey) -> Result<StoreDump> {
    let store = if dir.exists() { options.replicate(dir) } else { options.create(dir) }?;
    add_admin_key(&store, secret).and_then(|()| StoreDump::of(&store))
}

pub(crate) fn add_admin_key(store: &crate::Store, secret: &ApiKey) -> Result<()> {
    let key = NamedKey {
        name: "admin".into(),
        access: Access::Admin,
        prefix: None,
        scope: None,
        expires_unix_ms: None,
    };
    let add = Command::AddApiKey { key: key.into(), secret: secret.to_string() };
    block_on(store.shared().run(add, Mode::Blocking, Default::default())).map(drop)
}

/// Tries again while the storage is away. Damage is a violation.
pub(super) fn retry<T>(mut work: impl FnMut() -> Result<T>) -> RoundResult<T> {
    let started = Instant::now();
    loop {
        match work() {
            Err(
                Error::Unavailable { .. } | Error::OutcomeUnknown { .. } | Error::Halted { .. },
            ) if started.elapsed() < LONGEST_WAIT => sleep(Duration::from_millis(20)),
            Err(error) if error.class() == ErrorClass::Damaged => return Err(broken_log(error)),
            done => return Ok(done?),
        }
    }
}

/// Dropping it sends SIGKILL.
pub(super) struct Node {
    dir: PathBuf,
    log: String,
    archive: Option<PathBuf>,
    key: ApiKey,
    place: LogPlace,
    proxy: Proxy,
    /// With a client that goes round the proxy.
    process: Option<(ServerProcess, Client)>,
}

impl Node {
    pub(super) fn start(&mut self) -> RoundResult {
        let failover_after = format!("{}ms", FAILOVER_AFTER.as_millis());
        let server = retry(|| {
            let mut server = ServerProcess::start(&self.dir, |command| {
                // A small limit, so that snapshots and trims happen all the time.
                command.args(["--log-level", "off", "--wal-limit", "16384", "--log", &self.log]);
                command.args(["--failover-after", &failover_after]);
                if let Some(archive) = &self.archive {
                    command.arg("--archive").arg(archive);
                }
                command.envs(self.place.environment.clone())
            })?;
            if !server.url.is_empty() {
                return Ok(server);
            }
            Err(match server.child.wait().map_err(Error::io(&self.dir))? {
                status if status.code() == Some(1) => Error::unavailable("a node cannot start"),
                status => Error::damaged(&self.dir, format_args!("its node ended with {status}")),
            })
        })?;
        self.proxy.set_upstream(&server.url);
        let client = Client::new(&server.url, &self.key)?.with_patience(Duration::from_secs(3));
        self.process = Some((server, client));
        Ok(())
    }

    fn is_primary(&mut self) -> RoundResult<bool> {
        let Some((server, client)) = &mut self.process else { return Ok(false) };
        match server.child.try_wait() {
            Ok(Some(status)) => {
                Err(RoundError::Violation(format!("a node ended by itself, with {status}")))
            }
            _ => Ok(client.hello_once().is_ok()),
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        if signal != Signal::STOP && signal != Signal::CONT {
            // Some other program could get the port next.
            self.proxy.set_upstream("");
        }
        if let Some((server, _)) = &self.process {
            let _ = kill_process(Pid::from_child(&server.child), signal);
        }
    }

    pub(super) fn kill(&mut self) {
        self.proxy.set_upstream("");
        self.process = None;
    }

    pub(super) fn wipe(&self) -> Result<()> {
        std::fs::remove_dir_all(&self.dir).map_err(Error::io(&self.dir))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
