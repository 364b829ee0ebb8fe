//! A replica's copy of what withholds access. If Redis loses its data, or goes back to an earlier
//! state, this is put back before anyone is told of the change, so that no suspension ends by accident.

use std::collections::HashMap;

use super::backend::{Backend, Expected, Revisions, Stored};
use super::credentials;
use super::redis::Redis;
use super::schema::Keeping;

#[derive(Default)]
pub(super) struct Keepsake {
    store_id: String,
    revisions: Revisions,
    rows: HashMap<&'static str, Vec<(String, Stored)>>,
}

impl Keepsake {
    pub async fn keep_up(&mut self, store: &Redis, revisions: &Revisions) -> anyhow::Result<()> {
        let (store_id, known) = (store.store_id(), &self.revisions);
        let is_same_store = store_id == self.store_id;
        let went_back = |table: &str| is_same_store && revisions.get(table) < known.get(table);
        if known.keys().any(|table| went_back(table)) {
            store.mark_rewound().await?;
        }
        for (table, rows) in
            self.rows.iter().filter(|(table, _)| !is_same_store || went_back(table))
        {
            // What a new store has is newer than the copy, and what an earlier state has is older.
            let expected = if is_same_store { Expected::Anything } else { Expected::Exactly(None) };
            for (key, Stored { value, .. }) in rows {
                let row = Stored { value: value.clone(), lifetime: None };
                store.swap(table, key, expected, Some(row)).await?;
            }
        }
        // Others read these tables too, but at a moment when the store may have gone back again.
        let has_changed = |table: &&str| revisions.get(*table) != known.get(*table);
        for table in Keeping::Withholding.tables().filter(has_changed) {
            let mut rows = store.scan(table, "").await?;
            if table == credentials::API_KEYS.name {
                rows.retain(|(_, key)| credentials::is_revoked(&key.value));
            }
            self.rows.insert(table, rows);
        }
        (self.store_id, self.revisions) = (store_id, revisions.clone());
        Ok(())
    }
}
