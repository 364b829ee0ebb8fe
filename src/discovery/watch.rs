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
/// A watch is renewed after this many seconds, which bounds how long a dead one goes unnoticed.
const WATCH_SECONDS: u32 = 60;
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
    /// The API server no longer has the history since the last event.
    Expired,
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

        let (api, sight) = (Api::namespaced(client, namespace), Arc::<Mutex<Sight>>::default());
        let follower = Follower { namespace: namespace.into(), api, sight: sight.clone(), news };
        Ok(Self { sight, _task: AbortOnDropHandle::new(tokio::spawn(follower.run())) })
    }

    pub fn sight(&self) -> Sight {
        self.sight.lock().clone()
    }
}

impl Follower {
    /// Each break is followed by a whole new list, so nothing that happened meanwhile is missed.
    async fn run(self) {
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            if let Break::Failed(why) = self.follow().await {
                self.fail(why);
            }
            sleep(backoff.wait_after(began.elapsed())).await;
        }
    }

    async fn follow(&self) -> Break {
        let config = watcher::Config::default().labels(service::SELECTOR).timeout(WATCH_SECONDS);
        let mut events = pin!(watcher::watcher(self.api.clone(), config));
        let (mut services, mut is_listed) = (Services::new(), false);
        loop {
            let patience = if is_listed { Duration::MAX } else { LIST_PATIENCE };
            let event = match timeout(patience, events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return error.into(),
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
        let now = Sight { services: Some(Arc::new(services)), outage: None };
        if std::mem::replace(&mut *self.sight.lock(), now).outage.is_some() {
            tracing::info!("watching the namespace {} again", self.namespace);
        }
        self.news.notify_one();
    }

    fn fail(&self, why: String) {
        if self.sight.lock().outage.replace(why.clone()).is_none() {
            let (namespace, why) = (&self.namespace, Printable(why));
            tracing::warn!("cannot watch the namespace {namespace}, whose upstreams stay: {why}");
        }
        self.news.notify_one();
    }
}

impl From<watcher::Error> for Break {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};

        match error {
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
