//! Streams a backup to the client, so that no request names a path on the server.

use std::io::{self, ErrorKind, Write};

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc::{self, Sender};

use crate::{Result, Store};

/// A failure on the way breaks the stream off, and a backup without its end is never taken as whole.
pub(super) fn stream(store: &Store) -> Response {
    let (store, (sender, mut chunks)) = (store.clone(), mpsc::channel(1));
    tokio::task::spawn_blocking(move || {
        if let Err(error) = store.stream_backup(Pipe(&sender)) {
            tracing::warn!("a backup broke off: {error}");
            let _ = sender.blocking_send(Err(error));
        }
    });
    let body = Body::from_stream(futures_lite::stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    let file = (CONTENT_DISPOSITION, "attachment; filename=BACKUP");
    ([(CONTENT_TYPE, "application/octet-stream"), file], body).into_response()
}

struct Pipe<'a>(&'a Sender<Result<Vec<u8>>>);

impl Write for Pipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(bytes.into()));
        sent.map(|()| bytes.len()).map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
