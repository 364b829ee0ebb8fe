//! A replica's dealings with the store on its own behalf.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::audit::Audit;
use crate::store::Database;
use crate::upstream::Host;

const MEETING_PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);
const REGISTER_INTERVAL: Duration = Duration::from_mins(1);

/// Keeps in touch with the other replicas from now on, and waits a moment for the first contact.
pub(super) async fn meet_peers(host: &Host) {
    if let Some(cluster) = &host.cluster {
        host.spawn(cluster.peers.clone().run());
        tokio::time::timeout(MEETING_PATIENCE, cluster.peers.era_after(None)).await.ok();
    }
}

/// Keeps the replica's audit chain registered, and tells of a store that was emptied. It never ends.
pub(super) async fn keep(database: Database, audit: Arc<Audit>) {
    let Some(redis) = database.redis() else { return };
    let (mut reported, mut registered) = (None, None::<Instant>);
    let mut upsets = database.upsets();
    loop {
        let emptied_at = redis.lost_data_at();
        if std::mem::replace(&mut reported, emptied_at) != emptied_at && emptied_at.is_some() {
            let is_whole_loss = redis.emptied_at() == emptied_at;
            if is_whole_loss {
                tracing::error!("the store has lost its data; `tollhouse store restore` a backup");
            } else {
                tracing::error!("the store has lost its latest writes, as after a failover");
            }
            audit.event("store_emptied", json!({"found_at": emptied_at, "wholly": is_whole_loss}));
            registered = None;
        }
        if registered.is_none_or(|at| at.elapsed() >= REGISTER_INTERVAL) {
            registered = audit.register(&database).await.ok().map(|()| Instant::now());
        }
        let due = registered.map_or(RETRY, |at| REGISTER_INTERVAL.saturating_sub(at.elapsed()));
        tokio::time::timeout(due, upsets.next()).await.ok();
    }
}
