//! Accepts connections, and hands each to one of the worker threads.
//!
//! A worker is a runtime of its own, with its own upstream connections, so a plain call never
//! crosses threads.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::peer::Peer;
use super::{Edge, Shared};
use crate::config::{Bounds, Config};
use crate::net::Acceptor;
use crate::telemetry::METRICS;

/// Connections past the limit that are kept for a moment, to be told 503.
const SURPLUS: usize = 64;
const SURPLUS_PATIENCE: Duration = Duration::from_secs(2);
const RELEASE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Listener {
    socket: TcpListener,
    tls: Option<Arc<Acceptor>>,
    workers: usize,
    limit: usize,
    patience: Duration,
}

/// The threads that serve clients.
pub struct Workers {
    all: Vec<Worker>,
    shared: Arc<Shared>,
}

struct Worker {
    runtime: Handle,
    connections: TaskTracker,
    closing: CancellationToken,
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Listener {
    pub fn bind(config: &Config, tls: Option<Arc<Acceptor>>) -> anyhow::Result<Self> {
        let address = config.listen.0;
        let bind = || {
            let socket =
                if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(4096)
        };
        let workers = config.workers.or_else(|| std::thread::available_parallelism().ok());
        Ok(Self {
            socket: bind().with_context(|| {
                format!("cannot listen on {address}; pick another address with --listen")
            })?,
            tls,
            workers: workers.map_or(1, NonZeroUsize::get),
            limit: Self::most_connections(&config.bounds),
            patience: config.bounds.read_timeout.0,
        })
    }

    pub fn most_connections(bounds: &Bounds) -> usize {
        // The other descriptors are for upstreams, the audit log and the admin listener.
        let files =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize / 4 * 3);
        bounds.client_connections.get().min(files)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn start_workers(&self, edge: &Edge) -> io::Result<Workers> {
        let all =
            (0..self.workers).map(|_| Worker::start(&edge.shared)).collect::<Result<_, _>>()?;
        METRICS.count_tasks_of(&Handle::current());
        tokio::spawn(release_memory());
        Ok(Workers { all, shared: edge.shared.clone() })
    }

    /// Never ends. Dropping it closes the socket, and leaves the connections open.
    pub async fn accept(self, workers: &Workers) {
        loop {
            match self
                .socket
                .accept()
                .await
                .and_then(|(stream, from)| Ok((stream.into_std()?, from)))
            {
                Ok((stream, from)) => self.hand_over(workers, stream, from),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn hand_over(&self, workers: &Workers, stream: std::net::TcpStream, from: SocketAddr) {
        let open = workers.shared.connections.len();
        let worker = workers.all.iter().min_by_key(|worker| worker.connections.len());
        let Some(worker) = worker.filter(|_| open < self.limit.saturating_add(SURPLUS)) else {
            return METRICS.overloaded("bounds.client_connections");
        };
        let is_surplus = open >= self.limit;
        let connection = Connection {
            edge: workers.shared.current.clone(),
            peer: Peer { address: from.ip().to_canonical(), certificate: None },
            deadline: Instant::now() + if is_surplus { SURPLUS_PATIENCE } else { self.patience },
            patience: self.patience,
            is_surplus,
            closing: worker.closing.clone(),
        };
        match self.tls.clone() {
            Some(tls) => worker.spawn(&workers.shared, connection.serve_tls(stream, tls)),
            None => worker.spawn(&workers.shared, connection.serve_plain(stream)),
        }
    }
}

impl Workers {
    /// The gateway is unready from now on, and asks each client to reconnect after its response.
    pub fn begin_to_drain(&self) {
        self.shared.is_draining.store(true, Ordering::Relaxed);
    }

    /// Closes idle connections and listening streams, and resolves when no request is in flight.
    pub async fn drain(&self) {
        self.shared.closing.cancel();
        self.shared.connections.close();
        self.shared.connections.wait().await;
        // A legacy call runs on without its connection.
        let awaits_peers =
            || self.shared.current.get().is_some_and(|edge| edge.gateway.awaits_peers());
        while self.requests_in_flight() > 0
            || awaits_peers()
            || !self.shared.sessions.for_peers.is_empty()
        {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn requests_in_flight(&self) -> usize {
        self.shared.room.requests_in_flight()
    }

    /// Cancels whatever is still in flight.
    pub async fn stop(self) {
        for Worker { stop, thread, .. } in self.all {
            drop(stop);
            tokio::task::spawn_blocking(|| thread.join()).await.ok();
        }
    }
}

impl Worker {
    fn start(shared: &Shared) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        METRICS.count_tasks_of(&handle);
        handle.spawn(release_memory());
        let thread = std::thread::Builder::new().name("worker".into()).spawn(move || {
            runtime.block_on(stopped).ok();
            runtime.shutdown_timeout(Duration::ZERO);
        })?;
        Ok(Self {
            runtime: handle,
            connections: TaskTracker::new(),
            closing: shared.closing.child_token(),
            stop,
            thread,
        })
    }

    fn spawn(
        &self,
        shared: &Shared,
        connection: impl Future<Output = Option<()>> + Send + 'static,
    ) {
        self.connections.spawn_on(shared.connections.track_future(connection), &self.runtime);
    }
}

/// The allocator returns freed memory to the system only while a thread goes on allocating, so an
/// idle gateway would keep what its last burst took.
async fn release_memory() {
    loop {
        sleep(RELEASE_INTERVAL).await;
        mimalloc::collect(false);
    }
}
