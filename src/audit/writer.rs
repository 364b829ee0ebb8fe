//! The thread that moves batches from the queue to the chain, so that no worker waits for a disk.

use std::io;
use std::time::{Duration, Instant};

use serde_json::json;

use super::chain::Chain;
use super::queue::{Batch, Queue, Receipt};

/// How often the chain is tended, and a failed write is tried again.
const TICK: Duration = Duration::from_millis(250);
/// A larger buffer is not kept between batches.
const LARGEST_SPARE: usize = 1 << 20;

pub fn run(queue: &Queue, chain: &mut Chain) {
    let (mut spare, mut tended) = (Vec::new(), Instant::now());
    loop {
        let Batch { mut drafts, receipt, lost, is_last } = queue.take(spare, TICK);
        let mut rest = drafts.as_slice();
        if !persist(queue, &receipt, chain, |chain| chain.write(&mut rest)) {
            return;
        }
        if lost > 0 {
            tracing::error!("{lost} audit records were lost while the log was behind");
            chain.note("records_lost", &json!({"count": lost}));
        }
        if is_last {
            persist(queue, &receipt, chain, Chain::close);
            return;
        }
        if tended.elapsed() >= TICK {
            persist(queue, &Receipt::default(), chain, Chain::tend);
            tended = Instant::now();
        }
        drafts.clear();
        drafts.shrink_to(LARGEST_SPARE);
        spare = drafts;
    }
}

/// Tries until it works, or the gateway stops.
fn persist(
    queue: &Queue,
    receipt: &Receipt,
    chain: &mut Chain,
    mut work: impl FnMut(&mut Chain) -> io::Result<()>,
) -> bool {
    let mut first_error = None;
    while let Err(error) = work(chain) {
        first_error.get_or_insert_with(|| {
            tracing::error!("the audit log cannot be written: {error}");
            (error.to_string(), Instant::now())
        });
        if !queue.failed(receipt, TICK) {
            tracing::error!("stopping with audit records that could not be written");
            return false;
        }
    }
    if let Some((error, since)) = first_error {
        let details = json!({"error": error, "duration_ms": since.elapsed().as_millis() as u64});
        chain.note("write_failed", &details);
    }
    queue.written(receipt);
    true
}
