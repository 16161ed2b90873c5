//! Loads that are long enough for compaction to matter: many keys, large values, and a steady rate.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use fencekv::{Batch, Pending, Store};
use rocksdb::{DB, Options, WriteBatch};
use tempfile::TempDir;

use crate::device::WriteCounter;
use crate::load::{Key, entry, figure, in_flight, owners, rate};
use crate::peers::{recycling, rocksdb_options, synced};
use crate::results::{self, Turn, median};

#[derive(Clone, Copy)]
struct Load {
    entries: u64,
    /// With fewer of these than entries, the later writes overwrite.
    keys: u64,
    value_bytes: usize,
}

/// Fills an empty directory, and returns the writes a second.
type Fill = fn(&Path, Load) -> Result<f64>;

const SMALL_VALUES: &[(&str, Fill)] = &[
    ("fencekv", fencekv),
    ("RocksDB, unsynced, unfenced", rocksdb_unsynced),
    ("RocksDB, synced batches, unfenced", |dir, load| batches(dir, &tuned(), load)),
];
const OPERATION_IDS: &[(&str, Fill)] =
    &[("fencekv", with_operation_ids), ("fencekv, without", fencekv)];
const LARGE_VALUES: &[(&str, Fill)] = &[
    ("fencekv", fencekv),
    ("RocksDB, synced batches, unfenced", |dir, load| batches(dir, &tuned(), load)),
    ("the same, with blob files", |dir, load| batches(dir, &with_blob_files(), load)),
];

pub fn report(dir: &Path, rounds: usize, only: &str) -> Result<()> {
    let of_2_gib = |value_bytes, writes_a_key| {
        let entries = (2 << 30) / value_bytes as u64;
        Load { entries, keys: entries / writes_a_key, value_bytes }
    };
    let small = Load { entries: 10_000_000, keys: 10_000_000, value_bytes: 100 };
    results::print_header(&["device bytes a byte", "MiB on disk"]);
    for (row, load, contenders) in [
        ("10 million keys", small, SMALL_VALUES),
        ("10 million operation ids", small, OPERATION_IDS),
        ("2 GiB in values of 4 KiB", of_2_gib(4 << 10, 1), LARGE_VALUES),
        ("2 GiB over 512 MiB of 4 KiB", of_2_gib(4 << 10, 4), LARGE_VALUES),
        ("2 GiB in values of 256 KiB", of_2_gib(256 << 10, 1), LARGE_VALUES),
        ("2 GiB over 512 MiB of 256 KiB", of_2_gib(256 << 10, 4), LARGE_VALUES),
    ] {
        let turn = |fill: Fill| {
            let (dir, device) = (TempDir::new_in(dir)?, WriteCounter::start(dir)?);
            let rate = fill(dir.path(), load)?;
            let user_bytes = load.entries * (size_of::<Key>() + load.value_bytes) as u64;
            let disk_mib = Some(bytes_in(dir.path())? >> 20);
            Ok(Turn { rate, amplification: device.per_byte_of(user_bytes), disk_mib })
        };
        if row.contains(only) {
            let turns = contenders.iter().map(|&(name, fill)| (name, move || turn(fill)));
            results::compare(row, rounds, &Vec::from_iter(turns))?;
        }
    }
    // One stall of the disk decides the tail of a single turn.
    if "latency".contains(only) { report_latency(dir, rounds.max(3)) } else { Ok(()) }
}

impl Load {
    /// Gives the entry with a number. Values are cut from random bytes that are drawn once, since
    /// drawing 2 GiB would take a good part of the time.
    fn entries(self) -> impl Fn(u64) -> (Key, &'static [u8]) {
        static RANDOM: std::sync::LazyLock<Vec<u8>> =
            std::sync::LazyLock::new(|| (0..2 << 20).map(|_| fastrand::u8(..)).collect());
        move |number| {
            let start = (number as usize * (self.value_bytes + 1)) % (1 << 20);
            (
                entry(if number < self.keys { number } else { fastrand::u64(..self.keys) }).0,
                &RANDOM[start..][..self.value_bytes],
            )
        }
    }
}

fn put((key, value): (Key, &[u8])) -> Batch {
    let mut batch = Batch::new();
    batch.put(key, value);
    batch
}

fn fencekv(dir: &Path, load: Load) -> Result<f64> {
    in_flight(&owners(&Store::create(dir)?, 1)?, (0..load.entries).map(load.entries()).map(put))
}

/// The default retention of 24 hours keeps every receipt.
fn with_operation_ids(dir: &Path, load: Load) -> Result<f64> {
    in_flight(&owners(&Store::create(dir)?, 1)?, (0..load.entries).map(crate::load::named_put))
}

fn bytes_in(path: &Path) -> Result<u64> {
    if path.is_dir() {
        path.read_dir()?.map(|entry| bytes_in(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}

fn rocksdb_unsynced(dir: &Path, load: Load) -> Result<f64> {
    let (db, entry) = (DB::open(&rocksdb_options(), dir)?, load.entries());
    let put = |(key, value)| Ok(db.put(key, value)?);
    rate(0..load.entries, |number| put(entry(number)))
}

/// With what fencekv sets to keep flushes and compactions out of the way of writes.
fn tuned() -> Options {
    let mut options = recycling();
    options.set_bytes_per_sync(1 << 20);
    options.set_max_write_buffer_number(3);
    options.set_level_zero_file_num_compaction_trigger(8);
    options.set_level_zero_slowdown_writes_trigger(36);
    options.set_soft_pending_compaction_bytes_limit(0);
    options
}

fn with_blob_files() -> Options {
    let mut options = tuned();
    options.set_enable_blob_files(true);
    options.set_min_blob_size(1024);
    options
}

/// A batch has 1,024 puts, or 4 MiB.
fn batches(dir: &Path, options: &Options, load: Load) -> Result<f64> {
    let (db, size) = (DB::open(options, dir)?, ((4 << 20) / load.value_bytes as u64).min(1024));
    let write = |number| write_batch(&db, load, number * size..(number + 1) * size);
    Ok(rate(0..load.entries / size, write)? * size as f64)
}

fn write_batch(db: &DB, load: Load, numbers: Range<u64>) -> Result<()> {
    let bytes = (numbers.end - numbers.start) as usize * (load.value_bytes + 32);
    let mut batch = WriteBatch::with_capacity_bytes(bytes);
    numbers.map(load.entries()).for_each(|(key, value)| batch.put(key, value));
    Ok(db.write_opt(batch, &synced())?)
}

/// Writes fall due at half fencekv's top rate, whether or not the store keeps up.
fn report_latency(dir: &Path, rounds: usize) -> Result<()> {
    const LOAD: Load = Load { entries: 4_000_000, keys: 4_000_000, value_bytes: 100 };
    let per_second = fencekv(TempDir::new_in(dir)?.path(), LOAD)? / 2.0;
    let ours = |dir: &Path| {
        let owner = Store::create(dir)?.take_over("bench", "bench")?;
        paced(LOAD.entries, per_second, |due| {
            let pending = Vec::from_iter(due.map(LOAD.entries()).map(|it| owner.submit(put(it))));
            Ok(pending.into_iter().map(Pending::wait).try_for_each(|it| it.map(drop))?)
        })
    };
    let theirs = |dir: &Path| {
        let db = DB::open(&tuned(), dir)?;
        paced(LOAD.entries, per_second, |due| write_batch(&db, LOAD, due))
    };
    let mut turns = [("fencekv", Vec::new()), ("RocksDB, synced batches, unfenced", Vec::new())];
    for _ in 0..rounds {
        rustix::fs::sync();
        turns[0].1.push(ours(TempDir::new_in(dir)?.path())?);
        rustix::fs::sync();
        turns[1].1.push(theirs(TempDir::new_in(dir)?.path())?);
    }
    println!(
        "\n| at {} writes a second | p50 | p99 | p99.9 | its least to most |",
        figure(per_second)
    );
    println!("| --- | ---: | ---: | ---: | ---: |");
    for (name, turns) in turns {
        let [p50, p99, p999] = [0, 1, 2].map(|index| {
            let mut millis = Vec::from_iter(turns.iter().map(|it| it[index].as_secs_f64() * 1e3));
            millis.sort_by(f64::total_cmp);
            millis
        });
        let (least, most) = (p999[0], p999[rounds - 1]);
        let [p50, p99, p999] = [p50, p99, p999].map(|millis| median(&millis));
        println!(
            "| {name} | {p50:.2} ms | {p99:.1} ms | {p999:.1} ms | {least:.1} to {most:.1} ms |"
        );
    }
    Ok(())
}

/// Has `write` make all that is due durable, again and again. Returns p50, p99 and p99.9 of the time
/// from when a write was due.
fn paced(
    entries: u64,
    per_second: f64,
    write: impl Fn(Range<u64>) -> Result<()>,
) -> Result<[Duration; 3]> {
    let (mut latencies, started) = (Vec::with_capacity(entries as usize), Instant::now());
    let due_at = |number: u64| Duration::from_secs_f64(number as f64 / per_second);
    while let first = latencies.len() as u64
        && first < entries
    {
        let end = (started.elapsed().as_secs_f64() * per_second) as u64;
        let due = first..end.clamp(first + 1, entries);
        write(due.clone())?;
        let now = started.elapsed();
        latencies.extend(due.map(|number| now.saturating_sub(due_at(number))));
    }
    latencies.sort_unstable();
    Ok([500, 990, 999].map(|per_mille| latencies[latencies.len() * per_mille / 1000]))
}
