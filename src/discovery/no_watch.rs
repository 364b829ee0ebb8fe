//! Stands in for `watch.rs` in a build without the feature `kubernetes`, where a configuration that
//! names a namespace does not load.

use std::sync::Arc;

use tokio::sync::Notify;

use super::offer::Sight;

pub enum Watch {}

impl Watch {
    pub async fn start(_: &str, _: Arc<Notify>) -> anyhow::Result<Self> {
        anyhow::bail!("this build of Tollhouse has no discovery")
    }

    pub fn sight(&self) -> Sight {
        match *self {}
    }
}
