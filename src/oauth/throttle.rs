//! Bounds how often anyone can make the server fetch, refresh or record something.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::identity::source_of;

const MAX_COUNTS: u64 = 20_000;

/// The counts of the current minute.
pub struct Throttle(Cache<Deed, Arc<AtomicU32>>);

#[derive(PartialEq, Eq, Hash)]
pub enum Deed {
    /// A registration, or the fetch of a document.
    Introduction(IpAddr),
    /// A record that needs no credential. Past these the deed is still done, so that many sources
    /// together can neither fill the audit log nor keep others out.
    StrangersRecord,
    /// A record of a link for this user.
    LinkRecord(String),
    /// A token for this grant.
    Token(String),
    /// A refresh at the provider for this user.
    Refresh(String),
}

impl Default for Throttle {
    fn default() -> Self {
        let counts = Cache::builder().max_capacity(MAX_COUNTS).time_to_live(Duration::from_mins(1));
        Self(counts.eviction_policy(EvictionPolicy::lru()).build())
    }
}

impl Throttle {
    pub fn admits(&self, deed: Deed) -> bool {
        let (a_minute, deed) = match deed {
            Deed::Introduction(address) => (60, Deed::Introduction(source_of(address))),
            Deed::StrangersRecord => (600, deed),
            Deed::LinkRecord(_) | Deed::Token(_) => (20, deed),
            Deed::Refresh(_) => (60, deed),
        };
        self.0.get_with(deed, Arc::default).fetch_add(1, Ordering::Relaxed) < a_minute
    }
}
