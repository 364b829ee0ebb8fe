//! A caller who is only described.

use std::sync::Arc;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::Config;
use crate::identity::Caller;

/// A caller whom a command is asked about.
#[derive(Args, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(inline)]
pub struct Persona {
    /// The caller's id. Alone, it brings the groups, scopes and client of that user's first key in auth.api_keys
    #[arg(long)]
    pub user: Option<String>,
    /// A group of the caller; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    pub groups: Vec<String>,
    /// A scope of the caller's token; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    pub scopes: Vec<String>,
    /// The OAuth client that holds the token
    #[arg(long)]
    pub client: Option<String>,
    /// The token's claims, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    pub claims: Option<Map<String, Value>>,
}

impl Persona {
    pub fn is_given(&self) -> bool {
        self.user.is_some() || self.is_described()
    }

    pub fn caller(&self, config: &Config) -> Caller {
        let mut keys = config.auth.api_keys.iter().flatten();
        let key = keys.find(|key| self.user.as_ref() == Some(&key.user) && !self.is_described());
        let (groups, scopes, client) = match key {
            Some(key) => (&key.groups, &key.scopes, &key.client),
            None => (&self.groups, &self.scopes, &self.client),
        };
        let mut caller = Caller {
            id: self.user.as_deref().map_or(Caller::anonymous().id, Arc::from),
            groups: groups.clone(),
            scopes: scopes.clone(),
            client: client.clone(),
            claims: self.claims.clone().unwrap_or_default(),
            ..Caller::default()
        };
        caller.add_implied_scopes(&config.auth);
        caller
    }

    fn is_described(&self) -> bool {
        !self.groups.is_empty()
            || !self.scopes.is_empty()
            || self.client.is_some()
            || self.claims.is_some()
    }
}
