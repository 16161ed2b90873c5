//! Archives, and restoring to a moment.
#![cfg(feature = "log-s3")]

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fencekv::{ArchiveStatus, Change, Error, Feed, Options, Result, Store, Until};
use tempfile::TempDir;

use crate::helpers::{PATIENCE, SCOPE, eventually, exchange, files, lay_out, number, refusal};

pub struct Dirs(TempDir);

impl Dirs {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("a %3F?").unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn options(&self) -> Options {
        Options::new().archive(self.path("archive").to_str().unwrap())
    }

    /// Opens the store, sets the key `n` to each number, and closes it. Returns their positions.
    pub fn write(&self, options: Options, numbers: std::ops::Range<u64>) -> Vec<u64> {
        let store = options.open_or_create(self.path("store")).unwrap();
        let owner = store.take_over(SCOPE, "a").unwrap();
        numbers.map(|n| owner.put("n", n.to_string()).unwrap().position.get()).collect()
    }

    /// The position at which the restore stopped, and the number there.
    pub fn restore(&self, until: Until) -> Result<(u64, u64)> {
        self.restore_with(Options::new(), until)
    }

    pub fn restore_with(&self, options: Options, until: Until) -> Result<(u64, u64)> {
        let to = TempDir::new_in(&self.0).unwrap();
        let (store, reached) = options.restore_until(self.path("archive"), &to, until)?;
        Ok((
            reached.position.get(),
            number(store.view(SCOPE).ok().and_then(|it| it.get("n").unwrap())),
        ))
    }

    pub fn spans(&self) -> Vec<(u64, u64)> {
        let verified = Options::new().verify(self.path("archive")).unwrap();
        verified.spans.iter().map(|it| (it.first.position.get(), it.last.position.get())).collect()
    }

    /// A file in the archive's place makes each request fail. Doing it again undoes it.
    fn swap_the_archive_with_a_file(&self) {
        let _ = fs::File::create_new(self.path("file"));
        exchange(&self.path("archive"), &self.path("file"));
    }
}

pub fn at(position: u64) -> Until {
    Until::Position(position.into())
}

pub fn status(store: &Store) -> ArchiveStatus {
    store.stats().unwrap().archive.unwrap()
}

#[track_caller]
pub fn await_shipped(store: &Store) {
    eventually(|| status(store).position == Some(store.position().unwrap()));
    assert_eq!((status(store).lag_ms, status(store).error), (0, None));
}

#[test]
fn a_restore_stops_at_a_position_or_a_time_and_refuses_every_old_token() {
    let dirs = Dirs::new();
    let before = SystemTime::now();
    let store = dirs.options().create(dirs.path("store")).unwrap();
    let owner = store.take_over(SCOPE, "a").unwrap();
    let moments =
        [1, 2, 3].map(|n| (owner.put("n", n.to_string()).unwrap().position, SystemTime::now()));
    store.change(Change::drop(SCOPE, owner.incarnation(), owner.generation())).unwrap();
    await_shipped(&store);

    for ((position, time), n) in moments.into_iter().zip(1..) {
        assert_eq!(dirs.restore(Until::Position(position)), Ok((position.get(), n)));
        assert_eq!(dirs.restore(Until::Time(time)), Ok((position.get(), n)));
    }
    assert_eq!([Until::End, at(0)].map(|it| dirs.restore(it).unwrap()), [(5, 0), (0, 0)]);
    for never in [at(6), Until::Time(SystemTime::now() + Duration::from_secs(3600))] {
        assert!(dirs.restore(never).unwrap_err().to_string().contains("on only to position 5"));
    }
    assert!(
        dirs.restore(Until::Time(before))
            .unwrap_err()
            .to_string()
            .contains("goes back only to position 0")
    );

    let (restored, _) = Options::new()
        .jump(10)
        .restore_until(dirs.path("archive"), dirs.path("new"), at(2))
        .unwrap();
    assert_eq!(refusal(restored.resume(owner.token())), "other_incarnation");
    assert_eq!(
        (
            restored.position().unwrap().get(),
            restored.take_over(SCOPE, "b").unwrap().generation().get()
        ),
        (15, 12)
    );
    store.backup(dirs.path("backup")).unwrap();
    assert_eq!(
        refusal(Options::new().restore_until(dirs.path("backup"), dirs.path("x"), at(2))),
        "no_such_store"
    );
}

#[test]
fn a_reopened_store_goes_on_and_commits_made_without_the_archive_are_a_gap_that_is_never_skipped() {
    let dirs = Dirs::new();
    dirs.write(dirs.options(), 1..3);
    dirs.write(dirs.options(), 3..5);
    assert_eq!(dirs.spans(), [(0, 6)]);
    // Such a large value has a segment to itself, so the WAL drops what came before.
    let store = Options::new().no_archive().open(dirs.path("store")).unwrap();
    let owner = store.take_over(SCOPE, "a").unwrap();
    let unshipped = owner.put("n", "6").unwrap().position.get();
    owner.put("large", vec![7; 1 << 20]).and_then(|_| store.close()).unwrap();
    dirs.write(dirs.options(), 7..9);

    assert_eq!(dirs.spans(), [(0, 6), (10, 14)]);
    assert_eq!(
        [at(6), at(10), Until::End].map(|it| dirs.restore(it).unwrap()),
        [(6, 4), (10, 6), (14, 8)]
    );
    let error = dirs.restore(at(unshipped)).unwrap_err();
    assert!(
        matches!(error, Error::Damaged { .. }) && error.to_string().contains("restore until 6"),
        "{error}"
    );
}

#[test]
fn an_archive_that_is_away_holds_up_no_write_is_reported_and_catches_up() {
    let dirs = Dirs::new();
    let store = dirs.options().create(dirs.path("store")).unwrap();
    let owner = store.take_over(SCOPE, "a").unwrap();
    await_shipped(&store);
    for (megabytes, spans) in [(1, 1), (80, 2)] {
        dirs.swap_the_archive_with_a_file();
        (0..megabytes).for_each(|_| _ = owner.put("large", vec![7; 1 << 20]).unwrap());
        let last = owner.put("n", megabytes.to_string()).unwrap().position.get();
        eventually(|| status(&store).error.is_some());
        assert!(status(&store).lag_ms > 0);

        dirs.swap_the_archive_with_a_file();
        await_shipped(&store);
        assert_eq!(
            (dirs.spans().len(), dirs.restore(Until::End).unwrap()),
            (spans, (last, megabytes))
        );
    }

    fs::remove_dir_all(dirs.path("archive")).unwrap();
    let last = owner.put("n", "7").unwrap().position.get();
    await_shipped(&store);
    assert_eq!(dirs.restore(Until::End), Ok((last, 7)));
}

#[test]
fn a_store_opens_while_its_archive_is_away() {
    let dirs = Dirs::new();
    dirs.write(dirs.options(), 1..2);
    dirs.swap_the_archive_with_a_file();
    let store = dirs.options().open(dirs.path("store")).unwrap();
    store.take_over(SCOPE, "b").unwrap();
    dirs.swap_the_archive_with_a_file();
    await_shipped(&store);
    assert_eq!(dirs.spans(), [(0, 3)]);
}

#[test]
fn another_store_an_older_copy_and_a_log_cannot_share_an_archive() {
    let dirs = Dirs::new();
    dirs.write(dirs.options(), 1..2);
    let older = files(&dirs.path("store"));
    dirs.write(dirs.options(), 2..3);
    let archive = dirs.spans();

    assert_eq!(refusal(dirs.options().create(dirs.path("other"))), "conflict");
    lay_out(&dirs.path("store"), &older);
    assert_eq!(refusal(Options::new().adopt_moved(dirs.path("store"))), "rolled_back");
    let store = Options::new().no_archive().adopt_moved(dirs.path("store")).unwrap();
    let owner = store.take_over(SCOPE, "a").unwrap();
    drop((store, owner));
    assert_eq!(refusal(dirs.options().open(dirs.path("store"))), "rolled_back");
    // Now the WAL no longer reaches back to the archive's end.
    let owner = Store::open(dirs.path("store")).unwrap().take_over(SCOPE, "a").unwrap();
    owner.put("large", vec![7; 1 << 20]).map(|_| drop(owner)).unwrap();
    assert_eq!(refusal(dirs.options().open(dirs.path("store"))), "rolled_back");

    let url = |name| {
        format!("file://{}", dirs.path(name).display()).replace('%', "%25").replace('?', "%3F")
    };
    assert!(
        Options::new()
            .log(url("archive"))
            .join(dirs.path("node"))
            .unwrap_err()
            .to_string()
            .contains("is an archive")
    );
    Options::new().log(url("log")).create(dirs.path("primary")).unwrap();
    assert!(
        Options::new()
            .archive(url("log"))
            .open(dirs.path("store"))
            .unwrap_err()
            .to_string()
            .contains("is a log")
    );
    assert_eq!(dirs.spans(), archive);
}

#[test]
fn each_missing_or_damaged_piece_is_named_by_a_restore_and_by_verify() {
    let dirs = Dirs::new();
    dirs.write(dirs.options(), 1..2);
    let owner = dirs.options().open(dirs.path("store")).unwrap().take_over(SCOPE, "a").unwrap();
    owner.put("in parts", vec![7; 5 << 20]).unwrap();
    drop(owner);
    dirs.write(dirs.options(), 2..3);

    let whole = files(&dirs.path("archive"));
    // The first entry has no commit, and without its root a directory is no archive.
    let is_needed =
        |file: &PathBuf| !["root", "00000000000000000001"].iter().any(|it| file.ends_with(it));
    for (file, bytes) in whole.iter().filter(|(file, _)| is_needed(file)) {
        let (path, mut flipped) = (dirs.path("archive").join(file), bytes.clone());
        flipped[bytes.len() / 2] ^= 1;
        // The names of a snapshot's chunks, and of an entry's parts, differ after this.
        let name = file.to_str().unwrap().split('-').next().unwrap();
        for is_missing in [false, true] {
            if is_missing { fs::remove_file(&path) } else { fs::write(&path, &flipped) }.unwrap();
            let name = if is_missing && name.contains("snapshots") { "snapshots" } else { name };
            for error in [
                dirs.restore(Until::End).unwrap_err(),
                Options::new().verify(dirs.path("archive")).unwrap_err(),
            ] {
                let is_named =
                    matches!(error, Error::Damaged { .. }) && error.to_string().contains(name);
                assert!(is_named, "{file:?}: {error}");
            }
        }
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(dirs.restore(Until::End).unwrap().1, 2);
}

#[test]
fn damage_after_the_moment_does_not_matter_and_the_store_archives_past_it() {
    let dirs = Dirs::new();
    let first = dirs.write(dirs.options(), 1..2)[0];
    dirs.write(dirs.options(), 2..3);
    let last = files(&dirs.path("archive"))
        .into_keys()
        .rfind(|it| it.to_str().unwrap().contains("entries"));
    fs::write(dirs.path("archive").join(last.unwrap()), "?").unwrap();
    assert_eq!(dirs.restore(at(first)), Ok((first, 1)));
    dirs.write(dirs.options(), 3..4);
    assert_eq!(dirs.restore(Until::End).unwrap().1, 3);
}

#[test]
fn what_is_older_than_the_retention_goes_and_the_rest_restores() {
    let dirs = Dirs::new();
    let store = dirs
        .options()
        .archive_retention(Duration::from_secs(1))
        .create(dirs.path("store"))
        .unwrap();
    let (owner, mut n) = (store.take_over(SCOPE, "a").unwrap(), 0);
    let first_entry = dirs.path("archive").join(format!("{}/entries/{:020}", store.id(), 2));
    for exists in [true, false] {
        eventually(|| {
            n += 1;
            owner.put("n", n.to_string()).is_ok() && first_entry.exists() == exists
        });
    }
    store.close().unwrap();
    dirs.restore(Until::Time(SystemTime::now() - Duration::from_secs(1))).unwrap();
    let [(first, last)] = dirs.spans()[..] else { panic!() };
    assert!(first > 1 && dirs.restore(at(first - 1)).is_err());
    assert_eq!([first, last].map(|it| dirs.restore(at(it)).unwrap().1), [first - 1, n]);
}

#[test]
fn a_replicated_store_restores_from_its_log_and_its_archive_has_no_gap_at_a_failover() {
    let (dirs, log) = (Dirs::new(), TempDir::new().unwrap());
    let options = Options::new().log(format!("file://{}", log.path().display()));
    let first = options.clone().archive(dirs.path("archive").to_str().unwrap());
    let first = first.create(dirs.path("a")).unwrap();
    let (node, owner) =
        (options.join(dirs.path("b")).unwrap(), first.take_over(SCOPE, "a").unwrap());
    await_shipped(&first);
    dirs.swap_the_archive_with_a_file();
    let (unshipped, time) = (owner.put("n", "1").unwrap().position, SystemTime::now());
    assert_eq!(refusal(first.close()), "archive_behind");
    dirs.swap_the_archive_with_a_file();
    let second = node.primary(PATIENCE).unwrap();
    second.resume(owner.token()).unwrap().put("n", "2").unwrap();
    await_shipped(&second);

    assert_eq!((dirs.spans(), dirs.restore(Until::Time(time))), (vec![(0, 3)], Ok((2, 1))));
    for (name, until) in [("x", Until::Time(time)), ("y", Until::Position(unshipped))] {
        let (store, _) = Options::new().restore_until(&log, dirs.path(name), until).unwrap();
        assert_eq!(number(store.view(SCOPE).unwrap().get("n").unwrap()), 1);
    }
    assert_eq!(Options::new().verify(&log).unwrap().position, 3);
}

#[test]
fn a_feed_or_a_retired_scope_is_in_every_copy() {
    let changes: [fn(&fencekv::Owner) -> Change; 2] = [
        |_| Change::feed(SCOPE, Feed::keep(1)),
        |it| Change::retire(SCOPE, it.incarnation(), it.generation()),
    ];
    for change in changes {
        let dirs = Dirs::new();
        let store = dirs.options().create(dirs.path("store")).unwrap();
        let owner = store.take_over(SCOPE, "a").unwrap();
        store.change(change(&owner)).and_then(|_| store.backup(dirs.path("backup"))).unwrap();
        let info = store.scope(SCOPE).unwrap();
        store.close().unwrap();

        for copy in ["backup", "archive"] {
            let to = dirs.path(&format!("from-{copy}"));
            let restored = Store::restore(dirs.path(copy), &to).unwrap().scope(SCOPE).unwrap();
            assert_eq!((restored.feed, restored.retired), (info.feed, info.retired));
        }
    }
}

#[test]
fn a_damaged_snapshot_record_is_replaced_when_the_store_opens() {
    let dirs = Dirs::new();
    dirs.options().create(dirs.path("store")).unwrap();
    let record = files(&dirs.path("archive"))
        .into_keys()
        .find(|it| it.to_str().unwrap().contains("snapshots"));
    fs::write(dirs.path("archive").join(record.unwrap()), "?").unwrap();
    dirs.options().open(dirs.path("store")).unwrap();
    assert_eq!(dirs.spans(), [(0, 0)]);
}

#[test]
fn the_largest_batch_of_a_scope_with_a_feed_makes_no_gap() {
    let dirs = Dirs::new();
    let store = dirs.options().create(dirs.path("store")).unwrap();
    let (owner, value) = (store.take_over(SCOPE, "a").unwrap(), vec![7; (16 << 20) - 1]);
    store.change(Change::feed(SCOPE, Feed::keep(1))).unwrap();
    owner.write(fencekv::Batch::new().put("a", &value).put("b", &value).clone()).unwrap();
    owner.put("n", "1").unwrap();
    await_shipped(&store);
    assert_eq!(dirs.spans(), [(0, 4)]);
}

#[test]
fn a_logs_snapshots_and_an_archive_can_be_in_one_place() {
    let dir = TempDir::new().unwrap();
    let [log, both] = ["log", "both"].map(|it| format!("file://{}/{it}", dir.path().display()));
    let options = Options::new().log(&log).snapshots(&both).archive(&both).wal_limit(4096);
    let options = options.archive_retention(Duration::from_secs(1));
    let store =
        options.failover_after(Duration::from_millis(200)).create(dir.path().join("a")).unwrap();
    let owner = store.take_over(SCOPE, "a").unwrap();
    let is_trimmed =
        |url| Options::new().verify(url).is_ok_and(|it| it.spans[0].first.position.get() > 0);
    eventually(|| owner.put("n", "1").is_ok() && is_trimmed(&log) && is_trimmed(&both));
    let position = store.position().unwrap();
    store.close().unwrap();
    for url in [&log, &both] {
        assert_eq!(Options::new().verify(url).unwrap().position, position);
    }
}

#[test]
fn a_lost_piece_is_reported_and_a_new_snapshot_mends_the_archive() {
    let lose = |dirs: &Dirs, kind: &str, nth: usize| {
        let all = files(&dirs.path("archive")).into_keys();
        let lost = all.filter(|it| it.to_str().unwrap().contains(kind)).nth(nth).unwrap();
        fs::remove_file(dirs.path("archive").join(lost)).unwrap();
    };
    for (kind, nth) in [("chunks", 0), ("entries", 1), ("parts", 1), ("root", 0), ("snapshots", 0)]
    {
        for is_open in [true, false] {
            let (dirs, clock) = (Dirs::new(), crate::archive_time::MovableClock::new());
            let options = dirs.options().clock(clock.clone());
            let owner = options.create(dirs.path("store")).unwrap().take_over(SCOPE, "a").unwrap();
            owner.put("in parts", vec![7; 5 << 20]).map(|_| drop(owner)).unwrap();
            dirs.write(options.clone(), 1..2);

            let open = || options.open(dirs.path("store")).unwrap();
            let store = is_open.then(open).inspect(await_shipped);
            lose(&dirs, kind, nth);
            let store = store.unwrap_or_else(open);
            // At the start, nothing says that the archive once had a root or this snapshot.
            let losses = u64::from(is_open || !["root", "snapshots"].contains(&kind));
            eventually(|| {
                clock.let_pass(Duration::from_secs(u64::from(is_open)));
                let status = status(&store);
                (status.losses, status.position, status.error)
                    == (losses, Some(store.position().unwrap()), None)
            });
            assert_eq!(dirs.restore(Until::End), Ok((4, 1)), "{kind}");
            assert_eq!(dirs.spans().last().unwrap().1, 4);
        }
    }
}
