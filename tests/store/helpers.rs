//! What the topics share.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fencekv::{
    Batch, Change, Claim, Clock, Entry, Generation, Grant, Incarnation, Options, Owner, Pending,
    Receipt, Result, Signer, Store, Takeover,
};
use tempfile::TempDir;

pub const SCOPE: &str = "billing";
/// Only turns a hang into a failure. No test depends on how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A store in a temporary directory, with room beside it for copies.
pub struct Fixture {
    store: Store,
    options: Options,
    dir: TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(Options::new())
    }

    pub fn with(options: Options) -> Self {
        let dir = TempDir::new().unwrap();
        Self { store: options.create(dir.path().join("store")).unwrap(), options, dir }
    }

    /// A signed store in which [`SCOPE`] exists.
    pub fn signed() -> (Self, Signer) {
        let signer = Signer::generate().unwrap();
        let store = Self::with(Options::new().signed([signer.public_key()]));
        store.create_scope(SCOPE).unwrap();
        (store, signer)
    }

    /// A store whose commit path stops at the gate, where each group reads the clock.
    pub fn gated(options: Options) -> (Self, Gate) {
        let gate = Gate::default();
        (Self::with(options.clock(gate.clone())), gate)
    }

    pub fn path(&self) -> PathBuf {
        self.beside("store")
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn reopen(&mut self) {
        self.store.close().unwrap();
        self.store = self.options.open(self.path()).unwrap();
    }

    pub fn owner(&self, holder: &str) -> Owner {
        self.take_over(SCOPE, holder).unwrap()
    }

    pub fn incarnation(&self) -> Incarnation {
        self.scope(SCOPE).unwrap().incarnation
    }

    pub fn mark(&self) -> u64 {
        self.scope(SCOPE).unwrap().generation.get()
    }

    pub fn grant(&self, signer: &Signer, holder: &str, generation: u64) -> Grant {
        signer.sign(&claim(holder), self.incarnation(), generation)
    }

    pub fn attempt(&self, takeover: Takeover) -> Result<Owner> {
        self.submit_takeover(takeover).wait()
    }

    /// Revokes, reincarnates or drops [`SCOPE`] as it is now.
    pub fn operate(&self, change: fn(&str, Incarnation, Generation) -> Change) -> Receipt {
        self.change(change(SCOPE, self.incarnation(), self.mark().into())).unwrap()
    }

    /// An unfenced read in [`SCOPE`].
    pub fn value(&self, key: &str) -> Option<String> {
        self.view(SCOPE).unwrap().get(key).unwrap().map(text)
    }

    pub fn keys(&self) -> Vec<String> {
        keys(self.view(SCOPE).unwrap().range(..).unwrap())
    }
}

impl Deref for Fixture {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

pub fn claim(holder: &str) -> Claim {
    Claim::new(SCOPE, holder).unwrap()
}

pub fn batch(fill: impl FnOnce(&mut Batch) -> &mut Batch) -> Batch {
    let mut batch = Batch::new();
    fill(&mut batch);
    batch
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Batch {
    batch(|it| it.put(key, value))
}

/// Keeps all the batches in flight together, and expects each to commit.
pub fn commit_all(owner: &Owner, batches: impl IntoIterator<Item = Batch>) -> Vec<Receipt> {
    wait_all(batches.into_iter().map(|batch| owner.submit(batch)).collect())
}

pub fn wait_all<T>(in_flight: Vec<Pending<T>>) -> Vec<T> {
    in_flight.into_iter().map(|pending| pending.wait().unwrap()).collect()
}

/// The name of the error that a call must end in.
#[track_caller]
pub fn refusal<T: Debug>(result: Result<T>) -> &'static str {
    result.unwrap_err().name()
}

#[track_caller]
pub fn assert_repeats(again: Result<Receipt>, first: Receipt) {
    let again = again.unwrap();
    assert!(again.repeat && !first.repeat, "{again:?} after {first:?}");
    assert_eq!((again.position, again.generation), (first.position, first.generation));
}

pub fn text(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8(bytes.as_ref().into()).unwrap()
}

pub fn number(value: Option<Vec<u8>>) -> u64 {
    value.map_or(0, |value| text(value).parse().unwrap())
}

pub fn keys(scan: impl Iterator<Item = Result<Entry>>) -> Vec<String> {
    scan.map(|entry| text(entry.unwrap().key())).collect()
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Every file under `dir` but the lock's, by its path from there.
pub fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (name, path) = (PathBuf::from(entry.file_name()), entry.path());
        if name == Path::new("FENCEKV.in-use") {
            continue;
        }
        if path.is_dir() {
            found.extend(files(&path).into_iter().map(|(rest, bytes)| (name.join(rest), bytes)));
        } else if let Ok(bytes) = fs::read(path) {
            // Just after an open, RocksDB deletes obsolete files in the background.
            found.insert(name, bytes);
        }
    }
    found
}

/// Makes `dir` hold exactly these files.
pub fn lay_out(dir: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    if dir.exists() {
        fs::remove_dir_all(dir).unwrap();
    }
    for (name, bytes) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

/// Gives each the other's path, in one step.
#[cfg(feature = "log-s3")]
pub fn exchange(a: &Path, b: &Path) {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).unwrap();
}

pub fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}

/// A clock that moves only when the test says so.
#[derive(Clone, Default)]
pub struct TestClock(Arc<Mutex<Duration>>);

impl TestClock {
    pub fn advance(&self, by: Duration) {
        *self.0.lock().unwrap() += by;
    }
}

impl Clock for TestClock {
    fn elapsed(&self) -> Duration {
        *self.0.lock().unwrap()
    }
}

/// Holds threads at a known point, so that a test fixes an interleaving without sleeping.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    shut: bool,
    held: usize,
}

/// Opens the gate when dropped, so that a failed assertion does not hang the store's close.
pub struct Shut(Gate);

impl Gate {
    pub fn shut(&self) -> Shut {
        self.update(|state| *state = GateState { shut: true, held: 0 });
        Shut(self.clone())
    }

    /// Stops the commit path on an empty batch. What is submitted next is decided as one group.
    pub fn stall(&self, owner: &Owner) -> Shut {
        let shut = self.shut();
        drop(owner.submit(Batch::new()));
        self.wait_until_it_holds(1);
        shut
    }

    pub fn pass(&self) {
        self.update(|state| state.held += 1);
        self.wait_while(|state| state.shut);
    }

    pub fn wait_until_it_holds(&self, threads: usize) {
        self.wait_while(|state| state.held < threads);
    }

    fn update(&self, change: impl FnOnce(&mut GateState)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }

    fn wait_while(&self, blocked: impl FnMut(&mut GateState) -> bool) {
        let state = self.0.0.lock().unwrap();
        let wait = self.0.1.wait_timeout_while(state, PATIENCE, blocked).unwrap().1;
        assert!(!wait.timed_out(), "stuck at the gate");
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        self.0.update(|state| state.shut = false);
    }
}

impl Clock for Gate {
    fn elapsed(&self) -> Duration {
        self.pass();
        Duration::ZERO
    }
}
