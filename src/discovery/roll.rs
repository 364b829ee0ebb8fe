//! The last known offers, and since when each has asked for its prefix.
//!
//! A Service's own dates cannot settle who came first: an old Service can ask for another prefix at
//! any time. So the gateway notes that itself, and keeps it in the store, where it holds across
//! restarts and replicas.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::offer::{Offer, Services, Sight};
use crate::store::{Database, Edit, Table};

const ROLLS: Table<Roll> = Table::new("discovery");
const KEY: &str = "kubernetes";
/// How long a namespace keeps the prefix of a Service that has gone, as in a reinstallation.
const GRACE_MS: i64 = 10 * 60 * 1000;
/// Of those, in one namespace. The most senior stay.
const MOST_GONE: usize = 500;

/// By upstream name.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Roll(BTreeMap<String, Claim>);

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Claim {
    pub offer: Offer,
    /// When a gateway first saw the Service ask for this prefix, in Unix milliseconds.
    since: i64,
    /// When the Service went, or stopped making sense.
    pub left: Option<i64>,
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
            let sight = if sight.is_current() { sight.clone() } else { Sight::default() };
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
        self.merged_at(chrono::Utc::now().timestamp_millis(), stored, sights)
    }

    /// Of those that were first seen together, the older Service comes first.
    pub fn by_seniority(&self) -> impl Iterator<Item = (&String, &Claim)> {
        let mut claims: Vec<_> = self.0.iter().collect();
        claims.sort_by_key(|(_, claim)| (claim.since, claim.offer.created));
        claims.into_iter()
    }

    fn merged_at(&self, now: i64, stored: &Self, sights: &BTreeMap<String, Sight>) -> Self {
        let mut claims = BTreeMap::new();
        for (namespace, sight) in sights {
            if let Some(services) = &sight.services {
                let earlier = stored.within(namespace).chain(self.within(namespace)).collect();
                claims.extend(claims_of(services, earlier, now));
            } else {
                let known = if stored.0.is_empty() { self } else { stored }.within(namespace);
                claims.extend(known.map(|(name, claim)| (name.clone(), claim.clone())));
            }
        }
        claims.retain(|_, claim: &mut Claim| claim.left.is_none_or(|left| now - left < GRACE_MS));
        Self(claims)
    }

    fn within(&self, namespace: &str) -> impl Iterator<Item = (&String, &Claim)> {
        self.0.iter().filter(move |(name, _)| namespace_of(name) == namespace)
    }
}

/// One namespace's claims. `earlier` may have two of one name, from two rolls.
fn claims_of(
    services: &Services,
    mut earlier: Vec<(&String, &Claim)>,
    now: i64,
) -> BTreeMap<String, Claim> {
    let (mut claims, mut dates, mut heirlooms) = (BTreeMap::new(), HashMap::new(), HashMap::new());
    earlier.sort_by_key(|(_, claim)| (claim.since, claim.left.unwrap_or(now)));
    for (name, claim) in earlier {
        let prefix = &claim.offer.prefix;
        if matches!(services.get(name), Some(Ok(_))) {
            dates.entry((name, prefix)).or_insert(claim.since);
        } else if claims.len() < MOST_GONE {
            heirlooms.entry(prefix).or_insert(claim.since);
            let left = claim.left.or(Some(now));
            claims.entry(name.clone()).or_insert(Claim { left, ..claim.clone() });
        }
    }
    for (name, offer) in services {
        let Ok(offer) = offer else { continue };
        // A Service that replaces another of its namespace takes that one's place in the line.
        let known =
            dates.get(&(name, &offer.prefix)).into_iter().chain(heirlooms.get(&offer.prefix));
        let since = known.copied().min().unwrap_or(now);
        claims.insert(name.clone(), Claim { offer: offer.clone(), since, left: None });
    }
    claims
}

pub fn namespace_of(upstream: &str) -> &str {
    upstream.split('.').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The roll after a look at these Services, which all ask for one prefix.
    fn after(roll: &Roll, now: i64, names: &[&str]) -> Roll {
        let offer = Offer { url: String::new(), prefix: "search".into(), created: 0 };
        let sight = |namespace: &str| {
            let within = names.iter().filter(|name| namespace_of(name) == namespace);
            let services: Services = within.map(|it| (it.to_string(), Ok(offer.clone()))).collect();
            (namespace.to_owned(), Sight { services: Some(services.into()), ..Sight::default() })
        };
        roll.merged_at(now, roll, &["blue", "red"].map(sight).into())
    }

    fn line(roll: &Roll) -> Vec<&str> {
        roll.by_seniority().map(|(name, _)| name.as_str()).collect()
    }

    #[test]
    fn a_claim_outlasts_its_service_by_the_grace_and_no_longer() {
        let roll = after(&after(&Roll::default(), 1, &["red.a"]), 2, &["blue.b"]);
        let roll = after(&roll, GRACE_MS + 1, &["blue.b"]);
        assert_eq!(line(&roll), ["red.a", "blue.b"]);
        assert_eq!(line(&after(&roll, GRACE_MS + 2, &["blue.b"])), ["blue.b"]);
    }

    #[test]
    fn a_successor_in_the_namespace_stays_ahead_of_those_that_waited() {
        let roll = after(&after(&Roll::default(), 1, &["red.a"]), 2, &["blue.b"]);
        let roll = after(&roll, 3, &["blue.b", "red.c"]);
        assert_eq!(line(&after(&roll, GRACE_MS * 2, &["blue.b", "red.c"])), ["red.c", "blue.b"]);
    }
}
