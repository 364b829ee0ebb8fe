//! Follows the labelled Services of one namespace.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::offer::{Services, Sight};
use super::service;
use crate::net::describe;
use crate::telemetry::Printable;
use crate::upstream::Backoff;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// For each page of a list.
const LIST_PATIENCE: Duration = Duration::from_secs(30);
/// A quiet watch cannot be told from a dead one, so after this long the namespace is listed anew.
const QUIET: Duration = Duration::from_secs(90);
/// A Role may be missing for a moment. After this long, it was taken away on purpose.
const FORBIDDEN_PATIENCE: Duration = Duration::from_secs(60);
/// Labelled Services in one namespace. Past it, the namespace counts as unreadable.
const MOST_SERVICES: usize = 2000;

/// It ends when dropped.
pub struct Watch {
    sight: Arc<Mutex<Sight>>,
    _task: AbortOnDropHandle<()>,
}

struct Follower {
    namespace: String,
    api: Api<Service>,
    sight: Arc<Mutex<Sight>>,
    news: Arc<Notify>,
}

enum Break {
    /// The watch is too old to go on, which is no fault.
    Expired,
    /// The gateway may not list the namespace.
    Forbidden(String),
    Failed(String),
}

impl Watch {
    /// Fails only where there is no way to an API server at all. `news` hears of each change.
    pub async fn start(namespace: &str, news: Arc<Notify>) -> anyhow::Result<Self> {
        let mut config = kube::Config::infer().await.context(
            "`kubernetes` needs a pod with its service account's token, or a kubeconfig",
        )?;
        config.connect_timeout = Some(CONNECT_PATIENCE);
        // Retries in the client would hide an outage, and HTTPS_PROXY is meant for upstreams.
        (config.default_retry, config.proxy_url) = (false, None);
        let client = Client::try_from(config).context("cannot use the Kubernetes credentials")?;
        Ok(Self::through(client, namespace, news))
    }

    fn through(client: Client, namespace: &str, news: Arc<Notify>) -> Self {
        let (api, sight) = (Api::namespaced(client, namespace), Arc::<Mutex<Sight>>::default());
        let follower = Follower { namespace: namespace.into(), api, sight: sight.clone(), news };
        Self { sight, _task: AbortOnDropHandle::new(tokio::spawn(follower.run())) }
    }

    pub fn sight(&self) -> Sight {
        self.sight.lock().clone()
    }
}

impl Follower {
    /// Each break is followed by a whole new list, so nothing that happened meanwhile is missed.
    async fn run(self) {
        let (mut backoff, mut forbidden_since) = (Backoff::default(), None);
        loop {
            let (began, since) = (Instant::now(), forbidden_since.take());
            match self.follow().await {
                Break::Expired => {}
                Break::Failed(why) => self.fail(why),
                Break::Forbidden(why) => {
                    self.fail(why);
                    if forbidden_since.insert(since.unwrap_or(began)).elapsed() > FORBIDDEN_PATIENCE
                    {
                        self.withdraw();
                    }
                }
            }
            sleep(backoff.wait_after(began.elapsed())).await;
        }
    }

    async fn follow(&self) -> Break {
        let config = watcher::Config::default().labels(service::SELECTOR);
        let mut events = pin!(watcher::watcher(self.api.clone(), config));
        let (mut services, mut is_listed) = (Services::new(), false);
        loop {
            let patience = if is_listed { QUIET } else { LIST_PATIENCE };
            let event = match timeout(patience, events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return error.into(),
                Err(_) if is_listed => return Break::Expired,
                Ok(None) | Err(_) => return Break::Failed("the API server does not answer".into()),
            };
            match event {
                Event::Init => (services, is_listed) = (Services::new(), false),
                Event::InitDone => is_listed = true,
                Event::InitApply(service) | Event::Apply(service) => {
                    services.extend(service::read(&self.namespace, &service));
                }
                Event::Delete(service) => {
                    service::read(&self.namespace, &service)
                        .map(|(name, _)| services.remove(&name));
                }
            }
            if services.len() > MOST_SERVICES {
                return Break::Failed(format!("it has over {MOST_SERVICES} labelled Services"));
            }
            // Half a list would remove upstreams that are still there.
            if is_listed {
                self.publish(services.clone());
            }
        }
    }

    fn publish(&self, services: Services) {
        let now = Sight { services: Some(Arc::new(services)), ..Sight::default() };
        if std::mem::replace(&mut *self.sight.lock(), now).outage.is_some() {
            tracing::info!("watching the namespace {} again", self.namespace);
        }
        self.news.notify_one();
    }

    fn withdraw(&self) {
        let mut sight = self.sight.lock();
        sight.services = Some(Arc::default());
        if !std::mem::replace(&mut sight.is_withdrawn, true) {
            tracing::warn!("the namespace {} stays forbidden, so its upstreams go", self.namespace);
        }
    }

    fn fail(&self, why: String) {
        if self.sight.lock().outage.replace(why.clone()).is_none() {
            let (namespace, why) = (&self.namespace, Printable(why));
            tracing::warn!("cannot watch the namespace {namespace}: {why}");
        }
        self.news.notify_one();
    }
}

impl From<watcher::Error> for Break {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};

        match error {
            InitialListFailed(kube::Error::Api(status)) if status.code == 403 => {
                Self::Forbidden(format!("403 {:.500}", status.message))
            }
            WatchError(status)
            | InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status)) => match status.code {
                410 => Self::Expired,
                code => Self::Failed(format!("{code} {:.500}", status.message)),
            },
            other => Self::Failed(describe(&other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::pending;

    use kube::client::Body;
    use serde_json::json;

    use super::*;

    /// An API server that lists one Service once, never answers a watch, and answers later lists
    /// with this status, or not at all.
    async fn watch_until(later: Option<u16>) -> Watch {
        let mut is_first = true;
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            let status = if std::mem::take(&mut is_first) { Some(200) } else { later };
            async move {
                let Some(status) = status.filter(|_| !is_watch) else { return pending().await };
                let list = json!({
                    "code": status,
                    "metadata": {"resourceVersion": "1"},
                    "items": [{"metadata": {"name": "search"}}],
                });
                let response = http::Response::builder().status(status);
                Ok::<_, Infallible>(
                    response.body(Body::from(list.to_string().into_bytes())).unwrap(),
                )
            }
        });
        let news = Arc::new(Notify::new());
        let watch = Watch::through(Client::new(server, "red"), "red", news.clone());
        while watch.sight().outage.is_none() {
            timeout(QUIET + LIST_PATIENCE * 2, news.notified()).await.expect("no outage was seen");
        }
        watch
    }

    fn known(watch: &Watch) -> usize {
        watch.sight().services.unwrap().len()
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_falls_silent_is_an_outage_and_the_services_stay() {
        let watch = watch_until(None).await;
        sleep(Duration::from_hours(1)).await;
        assert_eq!(known(&watch), 1);
        assert!(!watch.sight().is_current());
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_that_stays_forbidden_loses_its_services() {
        let watch = watch_until(Some(403)).await;
        sleep(FORBIDDEN_PATIENCE / 2).await;
        assert_eq!(known(&watch), 1);
        sleep(FORBIDDEN_PATIENCE).await;
        assert_eq!(known(&watch), 0);
        assert!(watch.sight().outage.is_some());
    }
}
