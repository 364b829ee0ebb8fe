//! Subscriptions on a link. One upstream subscription serves all who watch its topic, and is made
//! again after a reconnect.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Backoff, Failure, Fault, Lease, Link};
use crate::config::Bounds;
use crate::identity::UserId;
use crate::mcp::{Method, Notification, RpcError};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Resource(String),
    Task(String),
}

type Watcher = Box<dyn Fn(&Notification) + Send + Sync>;
type Verdict = Result<Result<(), RpcError>, Failure>;

#[derive(Default)]
pub(super) struct Topics(Mutex<HashMap<Topic, Arc<Watched>>>);

struct Watched {
    watchers: watch::Sender<Watchers>,
    /// `None` while the upstream is being asked.
    verdict: watch::Sender<Option<Verdict>>,
}

#[derive(Default)]
struct Watchers {
    last_key: u64,
    all: HashMap<u64, Watcher>,
}

/// Dropping it unsubscribes.
pub struct Subscription {
    watched: Arc<Watched>,
    key: u64,
}

impl Subscription {
    /// Resolves once the upstream has agreed or refused.
    pub async fn granted(&self) -> Verdict {
        let mut verdict = self.watched.verdict.subscribe();
        let verdict =
            verdict.wait_for(Option::is_some).await.ok().and_then(|verdict| verdict.clone());
        verdict.expect("the subscription holds the sender")
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watched.watchers.send_modify(|watchers| drop(watchers.all.remove(&self.key)));
    }
}

impl Lease {
    /// The upstream is asked in the background, and again until it agrees.
    pub fn watch(
        &self,
        topic: Topic,
        user: &UserId,
        watcher: impl Fn(&Notification) + Send + Sync + 'static,
    ) -> Result<Subscription, Failure> {
        let mut topics = self.topics.0.lock();
        let host = &self.upstream.host;
        let place = (!topics.contains_key(&topic))
            .then(|| host.subscriptions.take(user, &host.bounds))
            .transpose()?;
        let watched = topics.entry(topic.clone()).or_insert_with(|| {
            let watched = Arc::new(Watched {
                watchers: watch::Sender::default(),
                verdict: watch::Sender::new(None),
            });
            host.spawn(keep(self.clone(), topic, watched.clone()).map(|()| drop(place)));
            watched
        });
        let mut key = 0;
        watched.watchers.send_modify(|watchers| {
            watchers.last_key += 1;
            key = watchers.last_key;
            watchers.all.insert(key, Box::new(watcher));
        });
        Ok(Subscription { watched: watched.clone(), key })
    }
}

impl Topics {
    pub fn is_watched(&self, topic: &Topic) -> bool {
        self.0.lock().get(topic).is_some_and(|watched| !watched.watchers.borrow().all.is_empty())
    }

    /// An update may name a part of the resource that was subscribed to.
    pub fn deliver(&self, notice: &Notification) {
        let is_task = notice.method == Method::TaskUpdated;
        let Some(subject) = notice.params.str(if is_task { "taskId" } else { "uri" }) else {
            return;
        };
        let covers = |topic: &Topic| match topic {
            Topic::Task(id) => is_task && *id == subject,
            Topic::Resource(uri) => {
                let rest = subject.strip_prefix(uri.as_str()).filter(|_| !is_task);
                rest.is_some_and(|rest| {
                    rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?'])
                })
            }
        };
        for (_, watched) in self.0.lock().iter().filter(|(topic, _)| covers(topic)) {
            watched.watchers.borrow().all.values().for_each(|watcher| watcher(notice));
        }
    }
}

/// The topics that are held on all links, by the user who asked for each first.
#[derive(Default)]
pub(super) struct Tally(Mutex<HashMap<UserId, usize>>);

struct Place(Arc<Tally>, UserId);

impl Tally {
    pub(super) fn by_user(&self) -> Vec<usize> {
        self.0.lock().values().copied().collect()
    }

    fn take(self: &Arc<Self>, user: &UserId, bounds: &Bounds) -> Result<Place, Failure> {
        let mut held = self.0.lock();
        if held.get(user).is_some_and(|own| *own >= bounds.upstream_subscriptions_per_user.get())
            || held.values().sum::<usize>() >= bounds.upstream_subscriptions.get()
        {
            return Err(Failure::new(
                Fault::Crowded,
                "too many subscriptions are held (bounds.upstream_subscriptions)",
            ));
        }
        *held.entry(user.clone()).or_default() += 1;
        Ok(Place(self.clone(), user.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut held = self.0.0.lock();
        match held.get_mut(&self.1) {
            Some(own @ 2..) => *own -= 1,
            _ => drop(held.remove(&self.1)),
        }
    }
}

/// Holds the upstream's subscription for as long as anyone watches. The topic stays in the map
/// until it is released, so that a release cannot overtake the next subscription.
async fn keep(link: Lease, topic: Topic, watched: Arc<Watched>) {
    let mut watchers = watched.watchers.subscribe();
    let mut backoff = Backoff::default();
    loop {
        {
            let mut topics = link.topics.0.lock();
            if watchers.borrow().all.is_empty() {
                topics.remove(&topic);
                return;
            }
        }
        let started = Instant::now();
        let mut unwatched = std::pin::pin!(async {
            watchers.wait_for(|watchers| watchers.all.is_empty()).await.ok();
        });
        let is_wanted = match ask(&link, &topic).await {
            Ok(Ok((connection, mut hold))) => {
                watched.verdict.send_replace(Some(Ok(Ok(()))));
                let is_wanted = tokio::select! {
                    () = hold.ended(&connection) => true,
                    () = &mut unwatched => false,
                };
                watched.verdict.send_replace(None);
                if !is_wanted {
                    hold.release(&connection).await;
                }
                is_wanted
            }
            refused => {
                watched.verdict.send_replace(Some(refused.map(|refused| refused.map(drop))));
                true
            }
        };
        if is_wanted {
            tokio::select! {
                () = sleep(backoff.wait_after(started.elapsed())) => {}
                () = unwatched => {}
            }
        }
    }
}

async fn ask(
    link: &Link,
    topic: &Topic,
) -> Result<Result<(Arc<super::Connection>, super::connection::Hold), RpcError>, Failure> {
    let attempts = async {
        let mut may_retry = true;
        loop {
            let connection = link.connection().await?;
            match connection.subscribe(topic).await {
                Err(failure) if failure.fault == Fault::Stale && may_retry => {
                    may_retry = false;
                    connection.wire.close(failure);
                }
                verdict => return Ok(verdict?.map(|hold| (connection, hold))),
            }
        }
    };
    let patience = link.upstream.config.connect_timeout;
    let late = || Failure::new(Fault::Timeout, format!("it did not answer within {patience}"));
    timeout(patience.0, attempts).await.unwrap_or_else(|_| Err(late()))
}
