//! The way of one HTTP request: key, body, request, reply, answer.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_lite::future::block_on;
use serde_json::json;

use super::answer::{self, Preconditions, Problem};
use super::call::Call;
use super::intake::SMALL_BODY;
use super::keys::Rank;
use super::routes::{Action, Route};
use super::{Server, backup, metrics, waiting};
use crate::wire::{self, Reply, Request};
use crate::{Error, Result, Store};

pub(super) const OPENAPI: &str = include_str!("openapi.json");

pub(super) async fn handle(
    server: &Server,
    route: &'static Route,
    request: axum::extract::Request,
) -> Response {
    let rank = server.guard.rank(request.headers());
    let mut response = try_handle(server, route, rank, request).await.into_response();
    let headers = response.headers_mut();
    // A cached read would be an unfenced one, and a value is never a page to show.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if rank > Rank::Anyone {
        headers.insert(wire::POSITION_HEADER, server.store.position().get().into());
    }
    response
}

async fn try_handle(
    server: &Server,
    route: &'static Route,
    rank: Rank,
    request: axum::extract::Request,
) -> Result<Response, Problem> {
    let store = &server.store;
    let (parts, body) = request.into_parts();
    let build: fn(&mut Call) -> Result<Request> = match route.action {
        Action::Health => {
            return Ok(store.health().map(|()| answer::json(&json!({ "ok": true })))?);
        }
        Action::Description => {
            return Ok(([(CONTENT_TYPE, "application/json")], OPENAPI).into_response());
        }
        _ if rank == Rank::Anyone => {
            let cause = "this needs the server's API key".into();
            return Err(Problem::new(StatusCode::UNAUTHORIZED, Error::AccessDenied { cause }));
        }
        Action::Metrics => return Ok(metrics::render(&store.stats()?)),
        Action::Backup => {
            admins_only(rank)?;
            return Ok(Call::new(parts, Vec::new()).finish().map(|()| backup::stream(store))?);
        }
        Action::Ask(build) => build,
        Action::Relay => |call| call.json(),
    };

    let (body, _share) = server.intake.read(body, route.most_body_bytes).await?;
    let large = body.len() > SMALL_BODY;
    let parse = move || {
        let mut call = Call::new(parts, body);
        let request = build(&mut call)?;
        let preconditions = Preconditions::of(&request, &mut call)?;
        call.finish().map(|()| (request, preconditions))
    };
    let (request, preconditions) = if large { off_the_runtime(parse).await } else { parse() }?;
    if is_administration(&request) {
        admins_only(rank)?;
    }

    let only_reads = matches!(
        request,
        Request::Get { .. }
            | Request::Scan { .. }
            | Request::Effect { .. }
            | Request::Effects { .. }
    );
    let reply = waiting::execute(server, request).await?;
    let response = match route.action {
        Action::Relay => answer::json(&reply),
        _ => answer::plain(reply, preconditions)?,
    };
    // Any other answer is small, and cannot be taken back.
    if only_reads { server.intake.charge(response).await } else { Ok(response) }
}

pub(super) async fn execute(store: &Store, request: Request) -> Result<Reply> {
    if !request.blocks() {
        return wire::execute(store, request).await;
    }
    let store = store.clone();
    off_the_runtime(move || block_on(wire::execute(&store, request))).await
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(Error::OutcomeUnknown { cause: error.to_string() }))
}

fn is_administration(request: &Request) -> bool {
    use Request::{Compact, Operate, Trust};
    matches!(request, Operate { .. } | Trust { .. } | Compact)
}

fn admins_only(rank: Rank) -> Result<(), Problem> {
    let cause = "this needs the server's admin key".into();
    if rank == Rank::Admin { Ok(()) } else { Err(Error::AccessDenied { cause }.into()) }
}
