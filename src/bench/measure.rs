//! Rates and latencies.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Measure {
    pub(crate) count: u64,
    pub(crate) per_second: u64,
    pub(crate) p50_micros: f64,
    pub(crate) p99_micros: f64,
    pub(crate) p999_micros: f64,
}

/// In nanoseconds, to two significant digits.
pub(super) struct Latencies(Histogram<u64>);

impl Default for Latencies {
    #[expect(clippy::expect_used, reason = "the bounds are constants")]
    fn default() -> Self {
        Self(Histogram::new_with_max(3_600_000_000_000, 2).expect("valid bounds"))
    }
}

impl Latencies {
    pub(super) fn record_since(&mut self, started: Instant) {
        self.0.saturating_record(started.elapsed().as_nanos() as u64);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    pub(super) fn over(&self, elapsed: Duration) -> Measure {
        let micros = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        Measure {
            count: self.0.len(),
            per_second: (self.0.len() as f64 / elapsed.as_secs_f64()) as u64,
            p50_micros: micros(0.5),
            p99_micros: micros(0.99),
            p999_micros: micros(0.999),
        }
    }
}
