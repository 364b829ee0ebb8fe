//! Ends the event streams that their clients have stopped reading, and so frees what waits behind
//! them. The connection stays, since over HTTP/2 it may carry the streams of others.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::body::Body;

/// The event streams of one connection.
#[derive(Default)]
pub struct Streams(Mutex<Vec<Weak<Mutex<Watched>>>>);

pub struct Watched {
    body: Body,
    /// `None` while it is the client that waits.
    untaken_since: Option<Instant>,
}

impl Streams {
    pub fn watch(&self, body: Body) -> Body {
        let watched = Arc::new(Mutex::new(Watched { body, untaken_since: Some(Instant::now()) }));
        let mut all = self.0.lock();
        all.retain(|stream| stream.strong_count() > 0);
        all.push(Arc::downgrade(&watched));
        Body::Watched(watched)
    }

    pub fn end_stalled(&self, patience: Duration) {
        for stream in self.0.lock().iter().filter_map(Weak::upgrade) {
            let mut stream = stream.lock();
            if stream.untaken_since.is_some_and(|since| since.elapsed() >= patience) {
                stream.body = Body::default();
            }
        }
    }
}

impl Watched {
    pub fn poll_frame(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = Pin::new(&mut self.body).poll_frame(cx);
        self.untaken_since = next.is_ready().then(Instant::now);
        next
    }
}
