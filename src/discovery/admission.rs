//! Which offers become upstreams. None takes a name that is another's.

use std::collections::{BTreeMap, HashMap};

use super::offer::{Offer, Sight};
use super::roll::{Roll, namespace_of};
use crate::catalog::Snapshot;
use crate::config::{Config, HttpUrl, Prefix};
use crate::mcp::Kind;

/// Both are by upstream name.
#[derive(Clone, Default, PartialEq)]
pub struct Admission {
    pub admitted: BTreeMap<String, Offer>,
    /// The reason for each other labelled Service.
    pub skipped: BTreeMap<String, String>,
}

impl Admission {
    pub(super) fn new(
        file: &Config,
        roll: &Roll,
        sights: &BTreeMap<String, Sight>,
        listed: Option<&Snapshot>,
    ) -> Self {
        let mut admission = Self::default();
        let Some(kubernetes) = &file.kubernetes else { return admission };
        let is_watched =
            |name: &str| kubernetes.namespaces.iter().any(|it| it == namespace_of(name));
        let (mut holders, mut counts) = (configured_prefixes(file, listed), HashMap::new());
        let most = kubernetes.max_services();
        for (name, offer) in roll.by_seniority().filter(|(name, _)| is_watched(name)) {
            let Some((_, prefix)) = parse(offer) else { continue };
            let count = counts.entry(namespace_of(name)).or_insert(0);
            let why = if file.upstreams.contains_key(name) {
                "the configuration has an upstream of that name".into()
            } else if let Some(holder) = holders.get(&prefix.in_uri()) {
                format!("the prefix `{}` belongs to `{holder}`", offer.prefix)
            } else {
                // Also past the cap, or a namespace could later make room and push a junior out.
                holders.insert(prefix.in_uri(), name.as_str());
                *count += 1;
                if *count <= most {
                    admission.admitted.insert(name.clone(), offer.clone());
                    continue;
                }
                format!("its namespace has {most} already; see kubernetes.max_services")
            };
            admission.skipped.insert(name.clone(), why);
        }
        let seen = sights.values().filter_map(|sight| sight.services.as_deref()).flatten();
        for (name, service) in seen.filter(|(name, _)| is_watched(name)) {
            admission.skipped.extend(service.clone().err().map(|why| (name.clone(), why)));
        }
        admission
    }

    /// `file`, with the admitted upstreams after its own.
    pub fn added_to(&self, file: &Config) -> Config {
        let mut config = file.clone();
        for (name, offer) in &self.admitted {
            parse(offer)
                .into_iter()
                .for_each(|(url, prefix)| config.add_service(name, url, prefix));
        }
        config
    }
}

/// Only a damaged store holds an offer that this refuses.
fn parse(offer: &Offer) -> Option<(HttpUrl, Prefix)> {
    let prefix = Prefix::parse(&offer.prefix).ok().filter(|_| !offer.prefix.is_empty())?;
    Some((HttpUrl::parse(&offer.url).ok()?, prefix))
}

/// The holder of each prefix, spelt as in URIs, where the fewest differences survive. An upstream
/// without a prefix holds those that its own names start with.
fn configured_prefixes<'a>(
    file: &'a Config,
    listed: Option<&Snapshot>,
) -> HashMap<String, &'a str> {
    let mut holders = HashMap::new();
    for (name, upstream) in &file.upstreams {
        let prefix = upstream.prefix(name).in_uri();
        if !prefix.is_empty() {
            holders.insert(prefix, name.as_str());
            continue;
        }
        let shelf = listed.and_then(|listed| listed.shared_shelf(listed.upstream(name)?));
        let entries = shelf.into_iter().flat_map(|shelf| Kind::ALL.map(|kind| shelf.entries(kind)));
        for prefix in entries.flatten().filter_map(|it| seeming_prefix(it.kind, &it.exposed)) {
            holders.entry(prefix).or_insert(name.as_str());
        }
    }
    holders
}

fn seeming_prefix(kind: Kind, exposed: &str) -> Option<String> {
    let (start, _) = match exposed.strip_prefix("ui://") {
        _ if kind.is_named() => exposed.split_once("__"),
        Some(rest) => rest.split_once('/'),
        None => exposed.split_once('+'),
    }?;
    let prefix = Prefix::parse(start).ok().map(|prefix| prefix.in_uri());
    prefix.or_else(|| Some(start.to_ascii_lowercase()))
}
