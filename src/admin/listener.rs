//! Accepts the admin listener's connections. It shares no worker and no bound with the MCP
//! listener, so it answers when that one is overloaded.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::routes::{router, waiting_router};
use super::traffic;
use crate::config::{Address, Current};
use crate::edge::Edge;

/// Past this the oldest connection without a credential is closed, so that idle strangers cannot
/// keep a health check waiting.
const MOST_CONNECTIONS: usize = 64;
const HEADER_PATIENCE: Duration = Duration::from_secs(3);
/// For the whole of a connection that has shown no credential.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);

pub struct AdminListener(TcpListener);

/// The other end of a connection, as an extension of its request.
#[derive(Clone)]
pub(super) struct Visitor {
    pub address: IpAddr,
    is_welcome: Arc<AtomicBool>,
}

impl Visitor {
    /// Lifts the connection's deadline, since a search may take long.
    pub fn welcome(&self) {
        self.is_welcome.store(true, Ordering::Relaxed);
    }

    fn is_welcome(&self) -> bool {
        self.is_welcome.load(Ordering::Relaxed)
    }
}

impl AdminListener {
    pub async fn bind(Address(address): Address) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        socket.map(Self).with_context(|| format!("cannot listen on {address}; change admin.listen"))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Never ends.
    pub async fn serve(self, current: Current<Edge>) {
        tokio::spawn(traffic::follow());
        self.accept(router(current)).await;
    }

    /// Until there is a gateway: alive, and not ready. Never ends.
    pub async fn hold(&self) {
        self.accept(waiting_router()).await;
    }

    async fn accept(&self, router: Router) {
        let mut open = Vec::<(Visitor, AbortHandle)>::new();
        loop {
            match self.0.accept().await {
                Ok((stream, from)) => {
                    // Those that were just accepted get to read their requests first.
                    tokio::task::yield_now().await;
                    open.retain(|(_, task)| !task.is_finished());
                    if open.len() >= MOST_CONNECTIONS {
                        let Some(oldest) =
                            open.iter().position(|(visitor, _)| !visitor.is_welcome())
                        else {
                            continue;
                        };
                        open.remove(oldest).1.abort();
                    }
                    let visitor =
                        Visitor { address: from.ip().to_canonical(), is_welcome: Arc::default() };
                    let task = tokio::spawn(converse(stream, visitor.clone(), router.clone()));
                    open.push((visitor, task.abort_handle()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept an admin connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

/// One request for each connection, so that no idle one holds a place.
async fn converse(stream: TcpStream, visitor: Visitor, router: Router) {
    let service = service_fn(|mut request: http::Request<_>| {
        request.extensions_mut().insert(visitor.clone());
        router.clone().oneshot(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_PATIENCE)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    let is_late = timeout(STRANGER_PATIENCE, &mut connection).await.is_err();
    if is_late && visitor.is_welcome() {
        connection.await.ok();
    }
}
