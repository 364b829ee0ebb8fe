//! Counts the memory that large messages hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Failure, Host};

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
    host: &'a Host,
    charge: Option<Charge>,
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
    pub fn new(host: &'a Host) -> Self {
        Self { host, charge: None }
    }

    /// Says whether there is room for it at this size. Its call has run, so it gets twice the room
    /// at which new requests are refused.
    pub fn grow(&mut self, size: usize) -> bool {
        self.charge = None;
        if size <= SMALL {
            return true;
        }
        let Host { bounds, buffered, arriving, .. } = self.host;
        let most = bounds.buffered_bytes.0.max(bounds.message_size.0).saturating_mul(2);
        if buffered.get() + arriving.get() + size <= most {
            self.charge = Some(arriving.charge(size));
        }
        self.charge.is_some()
    }

    pub fn no_room() -> Failure {
        Failure::unknown("there was no room for its reply (bounds.buffered_bytes)")
    }
}
