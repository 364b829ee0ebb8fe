//! The last known offers, and since when each has asked for its prefix.
//!
//! A Service's own dates cannot settle who came first: an old Service can ask for another prefix at
//! any time. So the gateway notes that itself, and keeps it in the store, where it holds across
//! restarts and replicas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::offer::{Offer, Sight};
use crate::store::{Database, Edit, Table};

const ROLLS: Table<Roll> = Table::new("discovery");
const KEY: &str = "kubernetes";

/// By upstream name.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Roll(BTreeMap<String, Claim>);

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Claim {
    offer: Offer,
    /// When a gateway first saw the Service ask for this prefix, in Unix milliseconds.
    since: i64,
}

impl Roll {
    pub async fn read(database: &Database) -> anyhow::Result<Self> {
        Ok(database.get(&ROLLS, KEY).await?.unwrap_or_default())
    }

    /// Merges this roll into the store's, and returns the outcome.
    pub async fn share(
        &self,
        database: &Database,
        sights: &BTreeMap<String, Sight>,
    ) -> anyhow::Result<Self> {
        // What a replica that is cut off still remembers is no news to the others.
        let fresh = sights.iter().map(|(namespace, sight)| {
            let sight = if sight.outage.is_none() { sight.clone() } else { Sight::default() };
            (namespace.clone(), sight)
        });
        let (own, fresh) = (self.clone(), fresh.collect());
        let merge = move |stored: Option<Self>| {
            let stored = stored.unwrap_or_default();
            let merged = own.merged(&stored, &fresh);
            (if merged == stored { Edit::Keep } else { Edit::Put(merged.clone(), None) }, merged)
        };
        Ok(self.merged(&database.update(&ROLLS, KEY, merge).await?, sights))
    }

    /// The offers in `sights`, each with the earliest date that either roll has for it. A namespace
    /// that was never listed has what `stored` knows of it, or else what this roll does.
    pub fn merged(&self, stored: &Self, sights: &BTreeMap<String, Sight>) -> Self {
        let now = chrono::Utc::now().timestamp_millis();
        let mut claims = BTreeMap::new();
        for (namespace, sight) in sights {
            let Some(services) = &sight.services else {
                let known = if stored.0.is_empty() { self } else { stored };
                let within = known.0.iter().filter(|(name, _)| namespace_of(name) == namespace);
                claims.extend(within.map(|(name, claim)| (name.clone(), claim.clone())));
                continue;
            };
            for (name, offer) in services.iter() {
                let Ok(offer) = offer else { continue };
                let earlier = [self, stored].into_iter().filter_map(|roll| roll.0.get(name));
                let same = earlier.filter(|claim| claim.offer.prefix == offer.prefix);
                let since = same.map(|claim| claim.since).min().unwrap_or(now);
                claims.insert(name.clone(), Claim { offer: offer.clone(), since });
            }
        }
        Self(claims)
    }

    /// Of those that were first seen together, the older Service comes first.
    pub fn by_seniority(&self) -> impl Iterator<Item = (&String, &Offer)> {
        let mut claims: Vec<_> = self.0.iter().collect();
        claims.sort_by_key(|(_, claim)| (claim.since, claim.offer.created));
        claims.into_iter().map(|(name, claim)| (name, &claim.offer))
    }
}

pub fn namespace_of(upstream: &str) -> &str {
    upstream.split('.').next().unwrap_or_default()
}
