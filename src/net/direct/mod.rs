//! HTTP/1.1 to one origin, with neither TLS nor a proxy: the usual way to an upstream in a cluster.
//!
//! A request does its own reading and writing. hyper's client hands each one to the task of its
//! connection and back, which costs a sixth of a whole call. Dropping a request, or a body that has
//! not ended, closes the connection.

mod connection;
pub mod framing;
pub mod head;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::{Request, Response, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::time::{Instant, sleep_until};
use tower::ServiceExt;

pub use self::connection::Body;
use self::connection::Connection;
use super::SendError;
use super::client::POOL_IDLE_TIMEOUT;

pub struct Direct {
    tcp: HttpConnector,
    /// One for each worker, so that a call never waits on another thread.
    pools: ThreadLocal<Arc<Pool>>,
}

#[derive(Default)]
struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first, each with the end of its use.
    connections: VecDeque<(Box<Connection>, Instant)>,
    is_swept: bool,
}

impl Direct {
    pub(super) fn new(tcp: HttpConnector) -> Self {
        Self { tcp, pools: ThreadLocal::new() }
    }

    /// Every request must be for the same origin. None is ever sent twice.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let pool = self.pools.get_or_default();
        let mut connection = match pool.take() {
            Some(connection) => connection,
            None => Box::pin(self.dial(request.uri())).await?,
        };
        connection.queue(request);
        let head = connection.head().await.map_err(|error| SendError::Broken(error.into()))?;
        Ok(head.map(|framing| Body::new(connection, framing, pool)))
    }

    async fn dial(&self, uri: &Uri) -> Result<Box<Connection>, SendError> {
        let dialled = self.tcp.clone().oneshot(uri.clone()).await;
        let stream = dialled.map_err(|error| SendError::Unreachable(error.into()))?;
        Ok(Box::new(Connection::new(stream.into_inner())))
    }
}

impl Pool {
    fn take(&self) -> Option<Box<Connection>> {
        let (mut idle, now) = (self.0.lock(), Instant::now());
        let mut newest_first = std::iter::from_fn(|| idle.connections.pop_back());
        let usable = newest_first.find(|(connection, end)| now < *end && connection.is_silent());
        usable.map(|(connection, _)| connection)
    }

    fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.0.lock();
        idle.connections.push_back((connection, Instant::now() + POOL_IDLE_TIMEOUT));
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(Self::sweep(Arc::downgrade(self)));
        }
    }

    /// Ends when no connection is idle.
    async fn sweep(pool: Weak<Self>) {
        while let Some(next) = pool.upgrade().and_then(|pool| pool.close_expired()) {
            sleep_until(next).await;
        }
    }

    /// Says when the next one expires.
    fn close_expired(&self) -> Option<Instant> {
        let (mut idle, now) = (self.0.lock(), Instant::now());
        idle.connections.retain(|(_, end)| now < *end);
        idle.is_swept = !idle.connections.is_empty();
        idle.connections.front().map(|(_, end)| *end)
    }
}

#[cfg(test)]
mod tests;
