//! Backing the store up, and restoring it.

use serde_json::json;

use super::{Office, Rejection};
use crate::store::{Backup, Keys, Restored};

impl Office {
    pub fn own_keys(&self) -> anyhow::Result<Keys> {
        Keys::of(&self.config)
    }

    pub async fn backup(&self) -> anyhow::Result<Backup> {
        self.database.backup(&self.own_keys()?).await
    }

    pub async fn restore(&self, backup: Backup, overwrite: bool) -> Result<Restored, Rejection> {
        if !overwrite && self.database.has_outgrown(&backup).await? {
            return Err(Rejection::conflict(
                "the backup is of this store, which has lost nothing since; restoring it would undo \
                 revocations. --overwrite does so all the same",
            ));
        }
        let details = json!({"entries": backup.len(), "overwrite": overwrite});
        let mut restored = Restored::default();
        let restore =
            async { self.database.restore(backup, overwrite).await.map(|it| restored = it) };
        self.grant("store_restored", details, restore).await?;
        Ok(restored)
    }
}
