//! A credential that has been verified, and why one may not be.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};

use super::access_token::Delegation;
use super::resources::Reach;
use super::{Caller, ClientCertificate};
use crate::config::KeyDigest;

pub struct Credential {
    pub caller: Arc<Caller>,
    pub expires: Option<Time>,
    pub(super) issued: Option<Time>,
    /// When its issuer must be asked about it again.
    pub(super) stale: Option<Time>,
    pub(super) reach: Reach,
    pub(super) basis: Basis,
}

/// What a credential stands on, and falls with.
#[derive(Clone)]
pub(super) enum Basis {
    ApiKey(KeyDigest),
    /// The fingerprint of the issuer's key.
    Signature(KeyDigest),
    Introspection,
    Certificate(Arc<ClientCertificate>),
    /// What a user granted a client, at the built-in server.
    Grant(Arc<Delegation>),
}

/// The cause is for the operator, and never for the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Denied {
    #[error("{0}")]
    Invalid(String),
    /// It is good, but for another profile.
    #[error("its audience is a profile, and not {0}")]
    Elsewhere(String),
    /// The issuer cannot be asked, so the credential may well be good.
    #[error("{0}")]
    Unverifiable(String),
}

impl Denied {
    /// As the metrics name it.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::Elsewhere(_) => "wrong_audience",
            Self::Unverifiable(_) => "unverifiable",
        }
    }
}

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Credential {
    /// Whether its user gave it to an MCP client, which is no leave to administer the gateway.
    pub fn is_for_mcp_alone(&self) -> bool {
        matches!(&self.basis, Basis::Grant(grant) if !grant.is_for_the_console)
    }

    /// The end of the time in which it needs no other look.
    pub(super) fn good_until(&self) -> Option<Time> {
        self.expires.into_iter().chain(self.stale).min()
    }

    pub(super) fn is_fresh(&self) -> bool {
        !self.caller.revocation.has_happened()
            && self.good_until().is_none_or(|until| Time::now() < until)
    }
}

impl Denied {
    pub(super) fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}

impl Time {
    pub fn now() -> Self {
        Self(Utc::now().timestamp_millis())
    }

    #[must_use]
    pub fn plus(self, period: Duration) -> Self {
        Self(self.0.saturating_add(period.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    /// Zero for a time that has passed.
    pub fn remaining(self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(Self::now().0).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_millis(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::Secs, true)),
            None => write!(f, "{} s from 1970", self.0 / 1000),
        }
    }
}

impl serde::Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
