//! As much of a Kubernetes API server as lists and watches Services, and breaks when it is told to.
//! `tests/interop/kubernetes.test.js` has the real one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::harness::*;

pub const TOKEN: &str = "token-of-the-service-account";
/// Small, so that most lists have several pages.
const PAGE: usize = 2;

pub struct ApiServer {
    address: SocketAddr,
    cluster: Arc<Mutex<Cluster>>,
}

#[derive(Default)]
struct Cluster {
    services: Vec<Value>,
    /// In place of [`PAGE`].
    page: Option<usize>,
    /// An event's resource version is its place here, from 1.
    history: Vec<Value>,
    watches: Vec<(String, UnboundedSender<String>)>,
    refusal: Option<Refusal>,
    refused: usize,
    /// When each request came, and its query.
    requests: Vec<(Instant, HashMap<String, String>)>,
    /// The one that has replaced [`TOKEN`].
    new_token: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Refusal {
    Everything(u16),
    LaterPages,
    /// As priority and fairness does it: 429 in plain text, with `Retry-After: 2`.
    Overload,
    /// Each watch ends as soon as it has begun.
    Watches,
}

impl ApiServer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap(), cluster: Arc::default() };
        let routes = Router::new()
            .route("/api/v1/namespaces/{namespace}/services", routing::get(answer))
            .with_state(server.cluster.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        server
    }

    pub fn kubeconfig(&self) -> Value {
        json!({
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", self.address)}}],
            "users": [{"name": "u", "user": {"token": self.cluster.lock().token()}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        })
    }

    /// Creates or changes `NAMESPACE.NAME`. Each is created a second after the last.
    pub fn apply(&self, name: &str, more: Value) {
        let cluster = &mut *self.cluster.lock();
        let before = cluster.take(name);
        let (minute, second) = (cluster.history.len() / 60, cluster.history.len() % 60);
        let created = json!(format!("2026-01-01T00:{minute:02}:{second:02}Z"));
        let created = before.as_ref().map_or(&created, |it| &it["metadata"]["creationTimestamp"]);
        let service = merged(service(name, created), more);
        cluster.services.push(service.clone());
        cluster.announce(if before.is_some() { "MODIFIED" } else { "ADDED" }, service);
    }

    /// Creates many Services with no event, so before a gateway starts. Pages grow to fit them.
    pub fn fill(&self, names: &[String]) {
        let (cluster, created) = (&mut *self.cluster.lock(), json!("2026-01-01T00:00:00Z"));
        cluster.services.extend(names.iter().map(|name| service(name, &created)));
        cluster.page = Some(500);
    }

    pub fn delete(&self, name: &str) {
        let cluster = &mut *self.cluster.lock();
        let service = cluster.take(name).unwrap();
        cluster.announce("DELETED", service);
    }

    /// Deletes a Service with no event, and tells each watch that its history is gone.
    pub async fn delete_and_expire(&self, name: &str) {
        until("a watch", || !self.cluster.lock().watches.is_empty()).await;
        let cluster = &mut *self.cluster.lock();
        cluster.take(name).unwrap();
        cluster.break_watches(410);
    }

    pub fn refuse(&self, refusal: Option<Refusal>) {
        let cluster = &mut *self.cluster.lock();
        cluster.refusal = refusal;
        cluster.break_watches(500);
    }

    /// Ends each watch in good order, after a bookmark at this resource version.
    pub async fn end_watches_at(&self, version: &str) {
        until("a watch", || !self.cluster.lock().watches.is_empty()).await;
        let mark = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"resourceVersion": version}});
        for (_, watch) in self.cluster.lock().watches.drain(..) {
            watch.send(format!("{}\n", json!({"type": "BOOKMARK", "object": mark}))).ok();
        }
    }

    pub fn rotate_token(&self) {
        let cluster = &mut *self.cluster.lock();
        cluster.new_token = Some("the-next-token".into());
        cluster.watches.clear();
    }

    pub fn requests(&self) -> Vec<(Instant, HashMap<String, String>)> {
        self.cluster.lock().requests.clone()
    }

    pub fn refused(&self) -> usize {
        self.cluster.lock().refused
    }
}

impl Cluster {
    fn token(&self) -> String {
        self.new_token.clone().unwrap_or(TOKEN.into())
    }

    fn take(&mut self, name: &str) -> Option<Value> {
        let (namespace, name) = name.split_once('.')?;
        let is_it = |it: &Value| is_in(it, namespace) && it["metadata"]["name"] == name;
        Some(self.services.remove(self.services.iter().position(is_it)?))
    }

    fn announce(&mut self, kind: &str, mut service: Value) {
        service["metadata"]["resourceVersion"] = json!((self.history.len() + 1).to_string());
        let event = json!({"type": kind, "object": service});
        for (_, watch) in self.watches.iter().filter(|(namespace, _)| is_in(&service, namespace)) {
            watch.send(format!("{event}\n")).ok();
        }
        self.history.push(event);
    }

    fn break_watches(&mut self, code: u16) {
        for (_, watch) in self.watches.drain(..) {
            watch.send(format!("{}\n", json!({"type": "ERROR", "object": status(code)}))).ok();
        }
    }
}

async fn answer(
    State(cluster): State<Arc<Mutex<Cluster>>>,
    Path(namespace): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    assert_eq!(query["labelSelector"], "tollhouse/upstream=true");
    let cluster = &mut *cluster.lock();
    let number = |key| query.get(key).map_or(0, |text: &String| text.parse().unwrap());
    cluster.requests.push((Instant::now(), query.clone()));
    let refusal = match cluster.refusal {
        _ if headers["authorization"] != format!("Bearer {}", cluster.token()) => Some(401),
        Some(Refusal::Overload) => {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")], "Later")
                .into_response();
        }
        Some(Refusal::Watches) if query.contains_key("watch") => return ().into_response(),
        Some(Refusal::Everything(code)) => Some(code),
        Some(Refusal::LaterPages) if query.contains_key("continue") => Some(500),
        _ => None,
    };
    if let Some(code) = refusal {
        cluster.refused += 1;
        return (StatusCode::from_u16(code).unwrap(), Json(status(code))).into_response();
    }

    if query.contains_key("watch") {
        let (watch, mut lines) = unbounded_channel();
        let missed = cluster.history.iter().skip(number("resourceVersion"));
        for event in missed.filter(|event| is_in(&event["object"], &namespace)) {
            watch.send(format!("{event}\n")).unwrap();
        }
        cluster.watches.push((namespace, watch));
        let lines = futures_util::stream::poll_fn(move |context| {
            lines.poll_recv(context).map(|line| line.map(Ok::<_, Infallible>))
        });
        return Body::from_stream(lines).into_response();
    }

    let all = cluster.services.iter().filter(|service| is_in(service, &namespace));
    let rest: Vec<_> = all.skip(number("continue")).collect();
    let page = cluster.page.unwrap_or(PAGE);
    let next = (rest.len() > page).then(|| (number("continue") + page).to_string());
    let metadata = json!({"resourceVersion": cluster.history.len().to_string(), "continue": next});
    Json(json!({"metadata": metadata, "items": rest[..rest.len().min(page)]})).into_response()
}

fn service(name: &str, created: &Value) -> Value {
    let (namespace, name) = name.split_once('.').unwrap();
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": namespace, "name": name, "creationTimestamp": created},
        "spec": {"selector": {"app": name}, "ports": [{"port": 8000}]},
    })
}

fn is_in(service: &Value, namespace: &str) -> bool {
    service["metadata"]["namespace"] == namespace
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": "as the test wanted"})
}
