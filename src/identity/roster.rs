//! API keys and suspended users, from the configuration and the store, as of one moment.

use std::sync::Arc;

use indexmap::IndexMap;

use super::credential::Basis;
use super::names::Names;
use super::resources::Reach;
use super::revocation::Revocation;
use super::{Caller, Credential, Denied, Time, UserId};
use crate::config::{AuthConfig, KeyDigest};
use crate::store::credentials::{ApiKey, Credentials, Suspension};
use crate::store::{Database, random};

/// What a generated key starts with, for secret scanners, and so that none is sent to an issuer.
pub(super) const KEY_MARK: &str = "thk_";

pub struct Roster {
    keys: IndexMap<KeyDigest, ApiKey>,
    configured: Vec<KeyDigest>,
    stored: Arc<Credentials>,
    names: Names,
}

#[derive(Clone, Copy, PartialEq)]
pub enum KeyState {
    Active,
    Expired,
    Revoked,
    /// It works once its user is resumed.
    Suspended,
    /// It is older than a suspension of its user, and never works again.
    Void,
}

/// A difference between two rosters.
pub enum Change {
    KeyCreated { id: String, user: String },
    KeyRevoked { id: String, user: String },
    Suspended { user: UserId, reason: Option<String> },
    Resumed { user: UserId },
}

pub fn generate_key() -> String {
    format!("{KEY_MARK}{}", hex::encode(random::<32>()))
}

impl Roster {
    pub async fn load(auth: &AuthConfig, database: &Database) -> anyhow::Result<Self> {
        let configured: Vec<_> = auth.api_keys.iter().flatten().map(|key| key.sha256).collect();
        let stored = database.credentials(&configured, Time::now().0).await?;
        let from_file = auth.api_keys.iter().flatten().cloned().map(|key| ApiKey {
            created: stored.first_seen.get(&key.sha256).copied().unwrap_or_default(),
            digest: key.sha256,
            user: key.user,
            groups: key.groups,
            scopes: key.scopes,
            client: key.client,
            label: None,
            expires: None,
            revoked: None,
        });
        Ok(Self {
            // Of a key that is in both places the store's entry counts, since it can be revoked.
            keys: from_file
                .chain(stored.keys.iter().cloned())
                .map(|key| (key.digest, key))
                .collect(),
            configured,
            names: Names::unguarded(auth.key_prefixes()),
            stored,
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &ApiKey> {
        self.keys.values()
    }

    pub fn is_configured(&self, key: &ApiKey) -> bool {
        self.configured.contains(&key.digest)
    }

    /// The id that a key of this user gives its caller.
    pub fn user_id(&self, user: &str) -> Result<UserId, Denied> {
        self.names.user(user)
    }

    pub fn suspension(&self, user: &str) -> Option<&Suspension> {
        self.stored.suspensions.get(user)
    }

    /// Those who are suspended now.
    pub fn suspended(&self) -> impl Iterator<Item = (&String, &Suspension)> {
        self.stored.suspensions.iter().filter(|(_, suspension)| suspension.resumed.is_none())
    }

    pub fn state(&self, key: &ApiKey) -> KeyState {
        match self.user_id(&key.user).ok().and_then(|user| self.suspension(&user)) {
            _ if key.revoked.is_some() => KeyState::Revoked,
            _ if key.expires.is_some_and(|expires| expires <= Time::now().0) => KeyState::Expired,
            Some(suspension) if key.created <= suspension.suspended => KeyState::Void,
            Some(Suspension { resumed: None, .. }) => KeyState::Suspended,
            _ => KeyState::Active,
        }
    }

    /// `None` for what is no API key.
    pub(super) fn verify_key(&self, digest: &KeyDigest) -> Option<Result<Credential, Denied>> {
        let key = self.keys.get(digest)?;
        if self.state(key) == KeyState::Expired {
            return Some(Err(Denied::invalid(format!("the API key {} has expired", digest.id()))));
        }
        Some(self.user_id(&key.user).map(|id| Credential {
            caller: Arc::new(Caller {
                id,
                name: key.user.clone(),
                groups: self.names.groups(&key.groups),
                scopes: key.scopes.clone(),
                client: key.client.clone(),
                revocation: Revocation::possible(),
                ..Caller::default()
            }),
            issued: Some(Time(key.created)),
            expires: key.expires.map(Time),
            stale: None,
            reach: Reach::Everywhere,
            basis: Basis::ApiKey(*digest),
        }))
    }

    pub(super) fn check_key(&self, digest: &KeyDigest) -> Result<(), Denied> {
        match self.keys.get(digest) {
            Some(ApiKey { revoked: None, .. }) => Ok(()),
            _ => Err(Denied::invalid(format!("the API key {} is revoked", digest.id()))),
        }
    }

    /// A credential that does not say when it was issued may be from before a suspension.
    pub(super) fn check_user(&self, user: &str, issued: Option<Time>) -> Result<(), Denied> {
        match self.suspension(user) {
            Some(Suspension { resumed: None, .. }) => {
                Err(Denied::invalid(format!("{user} is suspended")))
            }
            Some(Suspension { suspended, .. }) if issued.is_none_or(|at| at.0 <= *suspended) => {
                let at = Time(*suspended);
                Err(Denied::invalid(format!(
                    "it was not issued after {user} was suspended at {at}"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for key in self.keys() {
            let before = earlier.keys.get(&key.digest);
            let user = || self.user_id(&key.user).map_or(key.user.clone(), |id| id.to_string());
            if before.is_none() {
                changes.push(Change::KeyCreated { id: key.digest.id(), user: user() });
            }
            if key.revoked != before.and_then(|before| before.revoked) {
                changes.push(Change::KeyRevoked { id: key.digest.id(), user: user() });
            }
        }
        for gone in earlier.keys().filter(|key| !self.keys.contains_key(&key.digest)) {
            changes.push(Change::KeyRevoked { id: gone.digest.id(), user: gone.user.clone() });
        }
        for (user, now) in &self.stored.suspensions {
            let before = earlier.suspension(user);
            if before.is_none_or(|before| before.suspended != now.suspended) {
                let reason = now.reason.clone();
                changes.push(Change::Suspended { user: user.as_str().into(), reason });
            }
            if now.resumed.is_some() && now.resumed != before.and_then(|before| before.resumed) {
                changes.push(Change::Resumed { user: user.as_str().into() });
            }
        }
        changes
    }
}

impl KeyState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::Suspended => "suspended",
            Self::Void => "void",
        }
    }
}
