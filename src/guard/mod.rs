//! Guard rails for agents: what is kept for pins, approvals and marks, and what masks make of a
//! message. `catalog` and `gateway` decide when each applies.

pub mod approvals;
pub mod marks;
mod masks;
mod metrics;
pub mod pins;
mod show;

pub use masks::{Masks, sift_error, sift_json, sift_message};
pub use metrics::GUARD_METRICS;
pub use show::{diff, show};

fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// Times in the store are milliseconds since 1970.
fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn from_now(period: std::time::Duration) -> i64 {
    now().saturating_add(period.as_millis().try_into().unwrap_or(i64::MAX))
}

fn until(time: i64) -> std::time::Duration {
    std::time::Duration::from_millis(time.saturating_sub(now()).max(1).unsigned_abs())
}
