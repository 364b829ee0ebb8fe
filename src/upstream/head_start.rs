//! How long the first calls on a connection are held for the stream that announces changes, so that
//! what they cause is heard.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_millis(500);
/// Enough for the stream's request to get ahead of the calls.
const MOMENT: Duration = Duration::from_millis(20);

/// Many servers send a stream's headers only with its first event. Once an upstream has shown that,
/// its later connections do not wait for them.
#[derive(Default)]
pub struct HeadStart {
    was_in_vain: AtomicBool,
}

impl HeadStart {
    pub async fn give(&self, opened: impl Future) {
        if self.was_in_vain.load(Ordering::Relaxed) {
            timeout(MOMENT, opened).await.ok();
        } else if timeout(PATIENCE, opened).await.is_err() {
            self.was_in_vain.store(true, Ordering::Relaxed);
        }
    }

    /// A stream has opened, and has taken this long.
    pub fn note_opening(&self, after: Duration) {
        if after < PATIENCE {
            self.was_in_vain.store(false, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_waited_for_unless_the_last_wait_was_in_vain() {
        let head_start = HeadStart::default();
        let wait = async || {
            let began = Instant::now();
            head_start.give(std::future::pending::<()>()).await;
            began.elapsed()
        };
        assert_eq!([wait().await, wait().await], [PATIENCE, MOMENT]);
        head_start.note_opening(PATIENCE * 2);
        assert_eq!(wait().await, MOMENT);
        head_start.note_opening(PATIENCE / 2);
        assert_eq!(wait().await, PATIENCE);
    }
}
