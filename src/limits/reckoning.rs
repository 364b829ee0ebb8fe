//! Keeps Redis right about this replica's running calls, and about quota spent behind its back.
//!
//! Running calls count under a lease, so those of a dead replica stop counting by themselves. The
//! same mends every doubt, such as an answer that never came: the replica takes a new lease, states
//! under it what is really running, and ends the old one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::store::redis::{Meter, Redis};
use crate::store::{Spent, random};
use crate::telemetry::METRICS;

const LEASE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);

pub(super) struct Reckoning {
    redis: Arc<Redis>,
    books: Mutex<Books>,
    has_work: Notify,
}

#[derive(Default)]
struct Books {
    holder: Arc<str>,
    is_in_doubt: bool,
    /// By meter: the calls that are running, and changes to that which Redis has not been sent.
    running: HashMap<String, i64>,
    unsent: HashMap<String, i64>,
    /// By the quota's key. The counters that they were spent on bound them.
    owed: HashMap<String, Spent>,
}

/// A change to running calls, on its way to Redis. Dropped, nobody knows whether it arrived.
pub(super) struct Attempt<'a> {
    reckoning: &'a Reckoning,
    pub holder: Arc<str>,
    /// Emptied once the outcome is known.
    meters: &'a [Meter],
}

impl Reckoning {
    pub fn new(redis: Arc<Redis>) -> Self {
        let books = Books { holder: new_holder(), is_in_doubt: true, ..Books::default() };
        Self { redis, books: books.into(), has_work: Notify::new() }
    }

    pub fn attempt<'a>(&'a self, meters: &'a [Meter]) -> Attempt<'a> {
        Attempt { reckoning: self, holder: self.books.lock().holder.clone(), meters }
    }

    /// Resolves when every replica can give the call's places to another.
    pub async fn release(&self, meters: &[Meter]) {
        let holder = {
            let mut books = self.books.lock();
            add(&mut books.running, meters, -1);
            books.holder.clone()
        };
        let mut attempt = Attempt { reckoning: self, holder, meters };
        let ended: Vec<_> = capped(meters).map(|name| (name.clone(), -1)).collect();
        if ended.is_empty() || self.redis.adjust(&attempt.holder, &ended, None).await.is_ok() {
            attempt.meters = &[];
        }
    }

    /// For who cannot wait.
    pub fn release_soon(&self, meters: &[Meter]) {
        if capped(meters).next().is_some() {
            let mut books = self.books.lock();
            add(&mut books.running, meters, -1);
            add(&mut books.unsent, meters, -1);
            self.has_work.notify_one();
        }
    }

    pub fn owe(&self, more: Spent) {
        let mut books = self.books.lock();
        books.owed.entry(more.key.clone()).and_modify(|it| it.calls += more.calls).or_insert(more);
        self.has_work.notify_one();
    }

    /// It never ends.
    pub async fn keep(&self) {
        let mut renewed = Instant::now();
        loop {
            let is_due = renewed.elapsed() >= RENEWAL;
            match self.settle(is_due).await {
                Ok(()) if is_due => renewed = Instant::now(),
                Ok(()) => {}
                Err(_) => {
                    self.books.lock().is_in_doubt = true;
                    tokio::time::sleep(RETRY).await;
                }
            }
            timeout(RETRY, self.has_work.notified()).await.ok();
        }
    }

    /// Pays what is owed, and ends the lease.
    pub async fn close(&self) {
        let holder = self.books.lock().holder.clone();
        let closed =
            async { self.pay().await.and(self.redis.adjust("", &[], Some(&holder)).await) };
        if let Err(error) = closed.await {
            tracing::warn!("the shared limits could not be settled: {error:#}");
        }
    }

    async fn settle(&self, is_due: bool) -> anyhow::Result<()> {
        let (holder, mut is_in_doubt) = {
            let books = self.books.lock();
            (books.holder.clone(), books.is_in_doubt)
        };
        if is_due && !is_in_doubt {
            let (was_held, replicas) = self.redis.lease(&holder, LEASE).await?;
            METRICS.counted_replicas(replicas);
            is_in_doubt = !was_held;
        }
        if is_in_doubt {
            self.start_afresh(&holder).await?;
        } else {
            let unsent: Vec<_> = self.books.lock().unsent.drain().collect();
            if !unsent.is_empty() {
                self.redis.adjust(&holder, &unsent, None).await?;
            }
        }
        self.pay().await
    }

    async fn start_afresh(&self, retired: &str) -> anyhow::Result<()> {
        let holder = new_holder();
        self.redis.lease(&holder, LEASE).await?;
        let running: Vec<_> = {
            let mut books = self.books.lock();
            (books.holder, books.is_in_doubt) = (holder.clone(), false);
            books.unsent.clear();
            books.running.clone().into_iter().collect()
        };
        self.redis.adjust(&holder, &running, Some(retired)).await
    }

    /// If the answer is lost, it is paid twice: a quota errs towards spent.
    async fn pay(&self) -> anyhow::Result<()> {
        loop {
            let some: Vec<_> = {
                let owed = &mut self.books.lock().owed;
                owed.extract_if(|_, _| true).take(500).map(|(_, spent)| spent).collect()
            };
            if some.is_empty() {
                return Ok(());
            }
            if let Err(error) = self.redis.add_to_quotas(&some).await {
                some.into_iter().for_each(|spent| self.owe(spent));
                return Err(error);
            }
        }
    }
}

impl Attempt<'_> {
    /// The call runs, whether Redis granted it or was away.
    pub fn granted(mut self) {
        let mut books = self.reckoning.books.lock();
        add(&mut books.running, self.meters, 1);
        if books.holder != self.holder {
            add(&mut books.unsent, self.meters, 1);
            self.reckoning.has_work.notify_one();
        }
        self.meters = &[];
    }

    pub fn refused(mut self) {
        self.meters = &[];
    }

    pub fn doubt(&self) {
        if capped(self.meters).next().is_some() {
            self.reckoning.books.lock().is_in_doubt = true;
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.doubt();
    }
}

fn capped(meters: &[Meter]) -> impl Iterator<Item = &String> {
    meters.iter().filter(|meter| meter.concurrent.is_some()).map(|meter| &meter.name)
}

fn add(numbers: &mut HashMap<String, i64>, meters: &[Meter], calls: i64) {
    for name in capped(meters) {
        let sum = numbers.remove(name).unwrap_or(0) + calls;
        numbers.extend((sum != 0).then(|| (name.clone(), sum)));
    }
}

fn new_holder() -> Arc<str> {
    hex::encode(random::<8>()).into()
}
