//! A replica's dealings with the store on its own behalf.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::audit::Audit;
use crate::config::Config;
use crate::store::{Cluster, Database, Keys, Sealer};

const MEETING_PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);
const REGISTER_INTERVAL: Duration = Duration::from_mins(1);

/// A replica's contact with the others, which begins before there is a gateway to keep it up.
pub struct Meeting {
    pub(super) cluster: Cluster,
    pub(super) running: AbortOnDropHandle<()>,
}

impl Meeting {
    /// Waits a moment for the first contact. `None` on one node.
    pub async fn begin(config: &Config, database: &Database) -> anyhow::Result<Option<Self>> {
        let sealer = Arc::new(Sealer::new(&Keys::of(config)?));
        let Some(cluster) = Cluster::on(database, &sealer) else { return Ok(None) };
        let running = AbortOnDropHandle::new(tokio::spawn(cluster.peers.clone().run()));
        tokio::time::timeout(MEETING_PATIENCE, cluster.peers.era_after(None)).await.ok();
        Ok(Some(Self { cluster, running }))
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
