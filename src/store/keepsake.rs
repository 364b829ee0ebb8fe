//! A replica's copy of what withholds access. If Redis loses its data, this is put back before
//! anyone is told of the change, so that no suspension ends by accident.

use std::collections::HashMap;

use super::backend::{Backend, Expected, Revisions, Stored};
use super::{credentials, switches};

const TABLES: [&str; 3] =
    [credentials::SUSPENSIONS.name, credentials::CONFIGURED_KEYS.name, switches::DISABLED.name];

#[derive(Default)]
pub(super) struct Keepsake {
    store_id: String,
    tables: HashMap<&'static str, Copy>,
}

struct Copy {
    revision: Option<i64>,
    rows: Vec<(String, Stored)>,
}

impl Keepsake {
    pub async fn keep_up(
        &mut self,
        store: &dyn Backend,
        store_id: String,
        revisions: &Revisions,
    ) -> anyhow::Result<()> {
        if store_id != self.store_id {
            for (table, copy) in &self.tables {
                for (key, Stored { value, .. }) in &copy.rows {
                    let row = Stored { value: value.clone(), lifetime: None };
                    store.swap(table, key, Expected::Exactly(None), Some(row)).await?;
                }
            }
            self.store_id = store_id;
        }
        for table in TABLES {
            let revision = revisions.get(table).copied();
            if self.tables.get(table).is_none_or(|copy| copy.revision != revision) {
                self.tables.insert(table, Copy { revision, rows: store.scan(table, "").await? });
            }
        }
        Ok(())
    }
}
