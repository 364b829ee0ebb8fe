//! One refresh at a time, among all replicas: a server that rotates refresh tokens takes a second
//! use of one for theft.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::store::{Database, Edit, Table, random};

/// Who has the turn.
const TURNS: Table<String> = Table::new("refresh_turns");
/// Longer than any refresh. After it, the turn of a process that died passes on.
const LONGEST_TURN: Duration = Duration::from_secs(45);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` while no other does under this key. It must not be dropped halfway.
pub async fn in_turn<T>(
    database: &Database,
    key: &str,
    work: impl Future<Output = T>,
) -> anyhow::Result<T> {
    let (holder, deadline) = (hex::encode(random::<8>()), Instant::now() + LONGEST_TURN);
    while !database.add(&TURNS, key, &holder, Some(LONGEST_TURN)).await? {
        anyhow::ensure!(Instant::now() < deadline, "another refresh does not end");
        sleep(LOOK_INTERVAL).await;
    }
    let done = work.await;
    let release = |held: Option<String>| {
        (if held.as_ref() == Some(&holder) { Edit::Remove } else { Edit::Keep }, ())
    };
    database.update(&TURNS, key, release).await.ok();
    Ok(done)
}
