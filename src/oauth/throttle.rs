//! Bounds what anyone can make the server do without a credential: register, or fetch a document.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::identity::source_of;

const PER_SOURCE_A_MINUTE: u32 = 60;
const RECORDS_A_MINUTE: NonZeroU32 = NonZeroU32::new(600).unwrap();
const MAX_SOURCES: u64 = 10_000;

pub struct Throttle {
    this_minute: Cache<IpAddr, Arc<AtomicU32>>,
    records: DefaultDirectRateLimiter,
}

impl Default for Throttle {
    fn default() -> Self {
        let counts =
            Cache::builder().max_capacity(MAX_SOURCES).time_to_live(Duration::from_mins(1));
        Self {
            this_minute: counts.eviction_policy(EvictionPolicy::lru()).build(),
            records: DefaultDirectRateLimiter::direct(Quota::per_minute(RECORDS_A_MINUTE)),
        }
    }
}

impl Throttle {
    pub fn admits(&self, address: IpAddr) -> bool {
        let count = self.this_minute.get_with(source_of(address), Arc::default);
        count.fetch_add(1, Ordering::Relaxed) < PER_SOURCE_A_MINUTE
    }

    /// Many sources together can neither fill the audit log nor keep others from registering.
    pub fn may_record(&self) -> bool {
        self.records.check().is_ok()
    }
}
