//! Suspending and resuming users.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::keys::KeyReport;
use super::{Office, Rejection};
use crate::config::ANONYMOUS;
use crate::identity::Time;

#[derive(Args, Deserialize, Serialize, JsonSchema)]
pub struct User {
    /// The user's id with its prefix, as in the audit log and `check --token -`
    user: String,
}

#[derive(Args, Deserialize, Serialize, JsonSchema)]
pub struct Suspension {
    /// The user's id with its prefix, as in the audit log and `check --token -`
    user: String,
    /// Why, for the audit log
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct UserReport {
    pub user: String,
    /// `active` or `suspended`.
    pub state: String,
    pub suspended: Option<String>,
    pub resumed: Option<String>,
    pub reason: Option<String>,
    pub keys: Vec<KeyReport>,
    /// The suspension was stored, but seems to stop nobody.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Office {
    pub async fn user(&self, User { user }: User) -> Result<UserReport, Rejection> {
        let roster = self.roster().await?;
        let suspension = roster.suspension(&user);
        let is_suspended = suspension.is_some_and(|suspension| suspension.resumed.is_none());
        let time = |time| Time(time).to_string();
        Ok(UserReport {
            state: if is_suspended { "suspended" } else { "active" }.into(),
            suspended: suspension.map(|suspension| time(suspension.suspended)),
            resumed: suspension.and_then(|suspension| suspension.resumed).map(time),
            reason: suspension.and_then(|suspension| suspension.reason.clone()),
            keys: KeyReport::all(&roster, Some(&user)),
            warning: None,
            user,
        })
    }

    pub async fn suspend(&self, suspension: Suspension) -> Result<UserReport, Rejection> {
        let Suspension { user, reason } = suspension;
        if user == ANONYMOUS || !self.config.auth.is_on() {
            return Err(Rejection::invalid("callers without a credential cannot be suspended"));
        }
        let details = json!({"user": user, "reason": reason});
        let suspend = self.database.suspend(user.clone(), reason, Time::now().0);
        self.withdraw("user_suspended", details, suspend).await?;
        let report = self.user(User { user }).await?;
        Ok(UserReport { warning: self.doubt_about(&report), ..report })
    }

    pub async fn resume(&self, User { user }: User) -> Result<UserReport, Rejection> {
        let roster = self.roster().await?;
        if roster.suspension(&user).is_none_or(|suspension| suspension.resumed.is_some()) {
            return Err(Rejection::conflict(format!("{user} is not suspended")));
        }
        let resume = self.database.resume(user.clone(), Time::now().0);
        self.grant("user_resumed", json!({"user": user}), resume).await?;
        self.user(User { user }).await
    }

    /// Suspending a name without its prefix stops nobody, and must not look as if it had.
    fn doubt_about(&self, UserReport { user, keys, .. }: &UserReport) -> Option<String> {
        let auth = &self.config.auth;
        let provider = auth.provider();
        let issuers = auth.issuers.iter().chain(&provider).map(|issuer| issuer.prefixes().user);
        let prefixes: Vec<_> =
            issuers.chain(auth.certificates.iter().map(|each| each.prefixes().user)).collect();
        if !keys.is_empty() || prefixes.iter().any(|prefix| user.starts_with(prefix)) {
            return None;
        }
        let prefixes =
            prefixes.iter().chain([&auth.key_user_prefix]).filter(|each| !each.is_empty());
        let guesses: String =
            prefixes.map(|prefix| format!("; did you mean `{prefix}{user}`?")).collect();
        Some(format!("that stops no credential that is configured now{guesses}"))
    }
}
