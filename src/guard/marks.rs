//! The labels that rules give a user for a while.
//!
//! They are read from the store by each request that a rule tests them for. A copy in memory would
//! be a moment behind, and an agent's next call may reach another replica within that moment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::lifetime_until;
use crate::identity::Time;
use crate::store::{Database, Edit, Table};

/// By user: each label, and when it ends.
const MARKS: Table<BTreeMap<String, i64>> = Table::new("marks");

pub async fn of(database: &Database, user: &str) -> anyhow::Result<Vec<String>> {
    let marks = database.get(&MARKS, user).await?.unwrap_or_default();
    Ok(marks.into_iter().filter(|(_, end)| *end > Time::now().0).map(|(label, _)| label).collect())
}

/// A label that the user has already is never shortened.
pub async fn set(
    database: &Database,
    user: &str,
    labels: &[(String, Duration)],
) -> anyhow::Result<()> {
    let add = |marks: Option<BTreeMap<String, i64>>| {
        let mut marks = marks.unwrap_or_default();
        marks.retain(|_, end| *end > Time::now().0);
        for (label, period) in labels {
            let end = marks.entry(label.clone()).or_default();
            *end = Time::now().plus(*period).0.max(*end);
        }
        let lifetime = marks.values().max().copied().map(lifetime_until);
        (Edit::Put(marks, lifetime), ())
    };
    database.update(&MARKS, user, add).await
}
