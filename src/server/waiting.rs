//! Requests that wait for a fence to change. They take no thread, and end when their client goes.

use std::time::{Duration, Instant};

use super::answer::Problem;
use super::{Server, handler};
use crate::Error;
use crate::wire::{Reply, Request};

pub(super) async fn execute(server: &Server, mut request: Request) -> Result<Reply, Problem> {
    let wait = Duration::from_millis(request.wait_ms().map_or(0, std::mem::take));
    let scope = match &request {
        Request::TakeOver { claim, .. } if !wait.is_zero() => claim.scope().to_owned(),
        Request::Resume { token, .. } if !wait.is_zero() => token.scope().to_owned(),
        _ => return Ok(handler::execute(&server.store, request).await?),
    };
    let (started, mut draining) = (Instant::now(), server.draining.subscribe());
    loop {
        let changed = server.store.fence_changed(&scope)?;
        let answer = handler::execute(&server.store, request.clone()).await;
        let left = wait.saturating_sub(started.elapsed());
        let nap = match (&request, &answer) {
            _ if left.is_zero() => return Ok(answer?),
            (_, Err(Error::LeaseHeld { remaining, .. })) => remaining.unwrap_or(left).min(left),
            (Request::Resume { .. }, Ok(_)) => left,
            _ => return Ok(answer?),
        };
        tokio::select! {
            _ = tokio::time::timeout(nap, changed) => {}
            _ = draining.wait_for(|draining| *draining) => {
                return Err(Problem::busy("the server is shutting down"));
            }
        }
        // A copy of it that had committed meanwhile would have woken us, so its record is still new.
        request.not_delivered_by(server.store.position());
    }
}
