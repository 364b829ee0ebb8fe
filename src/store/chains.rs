//! The audit chains that a cluster has written, so that one that is missing altogether is noticed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Database, Table};

const CHAINS: Table<RegisteredChain> = Table::new("audit_chains");

#[derive(Clone, Deserialize, Serialize)]
pub struct RegisteredChain {
    pub chain: String,
    pub host: Option<String>,
    /// The signed checkpoint of its latest start, or of its close.
    pub checkpoint: String,
    pub is_closed: bool,
    /// When its writer last gave a sign of life, in seconds since 1970. That happens each minute.
    pub seen: i64,
}

impl Database {
    /// Empty on one node.
    pub async fn chains(&self) -> anyhow::Result<Vec<RegisteredChain>> {
        Ok(self.list(&CHAINS, "").await?.into_iter().map(|(_, chain)| chain).collect())
    }

    pub async fn forget_chain(&self, chain: &str) -> anyhow::Result<()> {
        self.take(&CHAINS, chain).await.map(drop)
    }

    /// It is forgotten once `retention` may have removed all of the chain.
    pub async fn register_chain(
        &self,
        chain: &RegisteredChain,
        retention: Option<Duration>,
    ) -> anyhow::Result<()> {
        if self.is_shared() {
            self.put(&CHAINS, &chain.chain, chain, retention).await
        } else {
            Ok(())
        }
    }
}
