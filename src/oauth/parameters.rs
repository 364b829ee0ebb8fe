//! The parameters of a query or a form.

use serde::{Deserialize, Serialize};
use url::form_urlencoded::parse;

/// RFC 6749, 3.1: an empty one counts as absent, and none may come twice.
pub struct Parameters(Vec<(String, String)>);

/// Those that a client asks for.
#[derive(Default, Deserialize, Serialize)]
pub struct Scopes(pub Vec<String>);

impl Parameters {
    /// `None` if one is repeated with another value, or if there are absurdly many.
    pub fn read(encoded: &[u8]) -> Option<Self> {
        let mut all = Self(Vec::new());
        for (name, value) in parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()) {
            if all.0.len() == 64 || all.get(&name).is_some_and(|first| first != value) {
                return None;
            }
            all.0.push((name, value));
        }
        Some(all)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn scopes(&self) -> Scopes {
        Scopes(self.get("scope").unwrap_or_default().split_whitespace().map(String::from).collect())
    }
}

impl Scopes {
    /// Whether there are none, or only those that clients send without meaning anything by it.
    pub fn are_a_habit(&self) -> bool {
        self.0.iter().all(|it| ["openid", "profile", "email", "offline_access"].contains(&&**it))
    }

    /// What the client gets: never more than there is, and all of it if it has not chosen.
    pub fn out_of(&self, available: &[String]) -> Vec<String> {
        let chosen: Vec<_> = available.iter().filter(|it| self.0.contains(it)).cloned().collect();
        if chosen.is_empty() && self.are_a_habit() { available.to_vec() } else { chosen }
    }
}
