//! Keeps the bodies of requests and answers within bounds on size, memory and time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::StatusCode;
use axum::response::Response;
use futures_lite::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::answer::Problem;
use crate::{Error, limits, wire};

/// Up to here a body needs no share of the memory, so that large ones cannot starve a renewal.
pub(super) const SMALL_BODY: usize = 64 << 10;
/// For all larger bodies together.
const MEMORY: usize = 2 * wire::REQUEST_BYTES;
/// A body gets the client timeout, and a second for each this many bytes that have arrived.
const SLOWEST_RATE: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(super) struct Intake {
    pub(super) timeout: Duration,
    memory: Arc<Semaphore>,
}

/// Held until the request is answered.
pub(super) type Share = Option<OwnedSemaphorePermit>;

impl Intake {
    pub(super) fn new(timeout: Duration) -> Self {
        // Far enough to mean never, and near enough to add to any instant.
        let timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        Self { timeout, memory: Arc::new(Semaphore::new(MEMORY)) }
    }

    pub(super) async fn read(&self, body: Body, most: usize) -> Result<(Vec<u8>, Share), Problem> {
        let fits = |bytes| limits::at_most(bytes, most, "bytes in this request's body");
        fits(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;

        let (mut chunks, started) = (body.into_data_stream(), Instant::now());
        let (mut bytes, mut share) = (Vec::new(), Share::None);
        loop {
            let earned = Duration::from_secs((bytes.len() / SLOWEST_RATE) as u64);
            let left = (self.timeout + earned).saturating_sub(started.elapsed());
            let Ok(next) = timeout(left.min(self.timeout), chunks.next()).await else {
                let error = Error::invalid("the body came too slowly");
                return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, error));
            };
            let Some(chunk) = next else { return Ok((bytes, share)) };
            let chunk = chunk.map_err(|_| Error::invalid("the body was cut short"))?;
            fits(bytes.len() + chunk.len())?;
            if bytes.len() + chunk.len() > SMALL_BODY {
                let more = self.take(chunk.len())?;
                match &mut share {
                    Some(held) => held.merge(more),
                    None => share = Some(more),
                }
            }
            bytes.extend_from_slice(&chunk);
        }
    }

    /// Makes a large answer hold its share of the memory until it has been sent.
    pub(super) async fn charge(&self, answer: Response) -> Result<Response, Problem> {
        let size = answer.body().size_hint().lower() as usize;
        if size <= SMALL_BODY {
            return Ok(answer);
        }
        let (_share, (parts, body)) = (self.take(size)?, answer.into_parts());
        let bytes = to_bytes(body, size).await.map_err(Error::unavailable)?;
        Ok(Response::from_parts(parts, Bytes::from_owner(Charged { bytes, _share }).into()))
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let share = self.memory.clone().try_acquire_many_owned(bytes.min(MEMORY) as u32);
        share.map_err(|_| Problem::busy("too many large bodies are in flight"))
    }
}

struct Charged {
    bytes: Bytes,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
