use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::measure::{Latencies, Measure};
use crate::{Error, Result};

/// Overwrites a small record and calls `fdatasync`, again and again: the least that one durable
/// commit at a time can cost on this disk.
pub(crate) fn device_limit(dir: &Path, duration: Duration) -> Result<Measure> {
    const PAGE: u64 = 4 << 10;
    const SIZE: u64 = 4 << 20;
    const RECORD: [u8; 128] = [1; _];

    let path = dir.join("device");
    let measure = || {
        let file = File::create(&path)?;
        (0..SIZE / PAGE)
            .try_for_each(|page| file.write_all_at(&[0; PAGE as usize], page * PAGE))?;
        file.sync_all()?;

        let (mut latencies, began) = (Latencies::default(), Instant::now());
        for offset in
            (0..SIZE).step_by(RECORD.len()).cycle().take_while(|_| began.elapsed() < duration)
        {
            let started = Instant::now();
            file.write_all_at(&RECORD, offset)?;
            file.sync_data()?;
            latencies.record_since(started);
        }
        Ok(latencies.over(began.elapsed()))
    };
    measure().map_err(Error::io(&path))
}
