//! Counts the memory that large messages hold, and messages that wait for a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::flight::EVENT_OVERHEAD;
use super::{Events, Failure, Host, Upstream};
use crate::mcp::{Json, Object};
use crate::telemetry::METRICS;

/// Messages up to this size are bounded by their number alone.
pub const SMALL: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct ByteCount(Arc<AtomicUsize>);

/// Bytes that count until it is dropped.
pub struct Charge {
    count: ByteCount,
    bytes: usize,
}

/// A message that an upstream is still sending. It keeps no request out, since one upstream that
/// stalls in mid-reply would then stop the calls of all.
pub(super) struct Arrival<'a> {
    upstream: &'a Upstream,
    /// To its upstream, and to all.
    charges: Option<[Charge; 2]>,
}

impl ByteCount {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Charge { count: self.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.count.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl<'a> Arrival<'a> {
    pub fn new(upstream: &'a Upstream) -> Self {
        Self { upstream, charges: None }
    }

    /// Says whether there is room for it at this size. Its call has run, so its upstream gets twice
    /// the room at which new requests are refused. As much once more is kept for the others.
    pub fn grow(&mut self, size: usize) -> bool {
        self.charges = None;
        if size <= SMALL {
            return true;
        }
        let Upstream { host, arriving, .. } = self.upstream;
        let fits = |count: &ByteCount, shares| {
            host.buffered.get() + count.get() + size <= host.share().saturating_mul(shares)
        };
        if fits(arriving, 2) && fits(&host.arriving, 3) {
            self.charges = Some([arriving.charge(size), host.arriving.charge(size)]);
        }
        self.charges.is_some()
    }

    pub fn no_room() -> Failure {
        Failure::unknown("there was no room for its reply (bounds.buffered_bytes)")
    }
}

impl Host {
    /// The same params of a notice or a question, which now count for as long as any part of them
    /// is in memory. `None` if there is no room. What is small, and next in line, does not count.
    ///
    /// Clients who are behind fill no more than half of the room, and each no more than is left of that.
    pub fn keep_for(&self, client: &Events, params: Object) -> Option<Object> {
        let (size, behind) = (params.size(), client.unread_bytes());
        if size <= SMALL && behind <= SMALL {
            return Some(params);
        }
        let room = if behind > SMALL { self.share() / 2 } else { self.share() };
        if self.unread_bytes() + behind + size > room {
            METRICS.unread_dropped.inc();
            return None;
        }
        let text = Json::from(params).bytes().clone();
        Json::parse(tied_to(text, self.unread.charge(size + EVENT_OVERHEAD))).ok()?.as_object()
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.get()
    }

    /// The size of a budget: no less than the largest message, which must fit an idle gateway.
    pub fn share(&self) -> usize {
        self.bounds.buffered_bytes.0.max(self.bounds.message_size.0)
    }
}

/// The same bytes. `guard` is dropped when the last of them is.
pub fn tied_to(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Tied<G> {
        bytes: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Tied<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Tied { bytes, _guard: guard })
}
