//! Streams a backup to the client, so that no request names a path on the server.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

use super::answer::Problem;
use super::call::Call;
use crate::server::auth::Sender;
use crate::server::limits::response_body;
use crate::server::state::State;
use crate::store::backup::Destination;

/// Streams a backup. A failure aborts the stream; readers refuse a backup that lacks its end.
pub(crate) fn stream(server: &State, call: Call, sender: Sender) -> Result<Response, Problem> {
    call.finish()?;
    let permit = server.backups.clone().try_acquire_owned();
    let permit = permit.map_err(|_| Problem::busy("two backups are under way already"))?;
    let (store, keys) = (server.store.clone(), server.authenticator.clone());
    let body = response_body::written_by(move |out| {
        let _permit = permit;
        let out = &mut keys.guarding(&sender.principal, out);
        let backup = store.backup_to(Destination::Stream(out, "the client".as_ref()));
        backup.map(drop).inspect_err(|error| tracing::warn!("a backup broke off: {error}"))
    });
    let file = (CONTENT_DISPOSITION, "attachment; filename=BACKUP");
    Ok(([(CONTENT_TYPE, "application/octet-stream"), file], body).into_response())
}
