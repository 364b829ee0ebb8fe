//! `bounds`: limits on what the process holds.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Period, Size};

/// The memory that the defaults are meant for.
const AMPLE_MEMORY: u64 = 4 << 30;
/// Under this, one burst of large messages would end a gateway with its defaults. Above it, they
/// shrink only if the operator says so, since a load that fits would be refused.
const TOO_LITTLE_MEMORY: usize = 512 << 20;

/// Limits on what the process holds.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Bounds {
    /// Below 4 GiB, the defaults that decide memory shrink in proportion. Default: the cgroup's limit,
    /// if that is under 512 MiB.
    memory: Option<Size>,
    /// The largest message from a client or an upstream. A call holds about twice its size.
    pub message_size: Size,
    /// Open connections of clients, at about 20 KiB each.
    pub client_connections: NonZeroUsize,
    /// Requests in flight, not counting streams that only listen.
    pub requests: NonZeroUsize,
    /// Open `subscriptions/listen` streams.
    pub listen_streams: NonZeroUsize,
    /// Bytes of large requests in flight, and of large answers that clients have not yet taken.
    pub buffered_bytes: Size,
    /// How long a client has for its TLS handshake with its first headers, for each body, and
    /// to take a large answer.
    pub read_timeout: Period,
    /// The most messages in a JSON-RPC batch.
    pub batch_size: NonZeroUsize,
    /// Legacy sessions with something in memory, at about 300 bytes each.
    pub sessions: NonZeroUsize,
    /// Upstream sessions and children that belong to a session or a user.
    pub upstream_connections: NonZeroUsize,
    /// The same, for one user.
    pub upstream_connections_per_user: NonZeroUsize,
    /// The most entries in one list of one upstream.
    pub catalog_entries: NonZeroUsize,
    /// The most subscriptions of one session or one listening stream.
    pub subscriptions: NonZeroUsize,
    /// Different resources and tasks that are watched upstream. Each may hold a connection.
    pub upstream_subscriptions: NonZeroUsize,
    /// The same, for those that one user asked for first.
    pub upstream_subscriptions_per_user: NonZeroUsize,
    /// How often a modern upstream may ask a legacy client for input within one call.
    pub input_rounds: NonZeroUsize,
    /// How long a client has to answer a question.
    pub input_timeout: Period,
    /// Calls of one user that wait upstream for a modern client's answer.
    pub parked_calls_per_user: NonZeroUsize,
    /// Memory for finished legacy streams that a client may still resume.
    pub resume_buffer: Size,
}

impl Bounds {
    /// The memory that the gateway must fit, if that is less than ample.
    pub fn scarce_memory(&self) -> Option<Size> {
        self.memory.filter(|memory| (memory.0 as u64) < AMPLE_MEMORY)
    }

    /// What becomes of a number or size that suits ample memory.
    pub fn share(&self, ample: usize) -> usize {
        let memory = self.scarce_memory().map_or(AMPLE_MEMORY, |memory| memory.0 as u64);
        (ample as u128 * u128::from(memory) / u128::from(AMPLE_MEMORY)) as usize
    }

    /// Shrinks the defaults that decide memory.
    pub(super) fn fit_memory(&mut self, cgroup: Option<usize>, is_written: impl Fn(&str) -> bool) {
        let too_little = cgroup.filter(|limit| *limit < TOO_LITTLE_MEMORY);
        self.memory = self.memory.or(too_little.map(Size));
        let given = self.clone();
        for (key, count) in [
            ("client_connections", &mut self.client_connections),
            ("requests", &mut self.requests),
            ("listen_streams", &mut self.listen_streams),
            ("sessions", &mut self.sessions),
        ] {
            if !is_written(key) {
                *count = NonZeroUsize::new(given.share(count.get())).unwrap_or(NonZeroUsize::MIN);
            }
        }
        for (key, size) in [
            ("buffered_bytes", &mut self.buffered_bytes),
            ("resume_buffer", &mut self.resume_buffer),
        ] {
            // The largest message must still fit.
            if !is_written(key) {
                size.0 = given.share(size.0).max(given.message_size.0).min(size.0);
            }
        }
    }
}

impl Default for Bounds {
    fn default() -> Self {
        let count = |count| NonZeroUsize::new(count).expect("no default is zero");
        Self {
            memory: None,
            message_size: Size(16 << 20),
            client_connections: count(100_000),
            requests: count(10_000),
            listen_streams: count(100_000),
            buffered_bytes: Size(256 << 20),
            read_timeout: Period::minutes(1),
            batch_size: count(64),
            sessions: count(100_000),
            upstream_connections: count(1024),
            upstream_connections_per_user: count(64),
            catalog_entries: count(20_000),
            subscriptions: count(256),
            upstream_subscriptions: count(10_000),
            upstream_subscriptions_per_user: count(1024),
            input_rounds: count(10),
            input_timeout: Period::minutes(10),
            parked_calls_per_user: count(64),
            resume_buffer: Size(64 << 20),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cgroup_of_under_512_mib_shrinks_the_defaults() {
        for (cgroup, requests) in
            [(None, 10_000), (Some(512 << 20), 10_000), (Some(256 << 20), 625)]
        {
            let mut bounds = Bounds::default();
            bounds.fit_memory(cgroup, |_| false);
            assert_eq!(bounds.requests.get(), requests, "{cgroup:?}");
        }
    }
}
