//! Who may use the API.

use std::net::IpAddr;
use std::path::PathBuf;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::{HeaderMap, StatusCode};
use serde::Serialize;

use super::Rejection;
use crate::config::{Config, KeyDigest, Secret};
use crate::edge::{Edge, bearer_token};
use crate::identity::{Denied, Presented, UserId};
use crate::store::{Keys, StateDir};

const GENERATED_TOKEN: &str = "admin-token";

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Change,
}

/// Someone who was let in, as the audit log names them.
#[derive(Clone, Serialize)]
pub struct Operator {
    /// `admin_token` or `group`.
    via: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserId>,
    address: IpAddr,
}

impl Operator {
    /// Loopback is not trusted: a child, or a page in a browser, can reach it too.
    pub async fn admit(
        edge: &Edge,
        sent: &HeaderMap,
        address: IpAddr,
        access: Access,
    ) -> Result<Self, Rejection> {
        let refuse = |denied: Denied| {
            edge.note_failed_admin_sign_in(address, &denied);
            match denied {
                Denied::Unverifiable(_) => {
                    Rejection::unavailable("the credential cannot be checked now; try again")
                }
                _ => Rejection::new(StatusCode::UNAUTHORIZED, "the credential is not accepted"),
            }
        };
        let token = bearer_token(sent).map_err(refuse)?.ok_or_else(|| {
            let why = "send the admin token, or your own credential, as a Bearer token";
            Rejection::new(StatusCode::UNAUTHORIZED, why)
        })?;
        let config = edge.gateway.config.clone();
        let expected = tokio::task::spawn_blocking(move || admin_token(&config)).await;
        let expected = expected.map_err(anyhow::Error::from).flatten();
        match expected {
            Ok(expected) if is_same(token, &expected) => {
                return Ok(Self { via: "admin_token", user: None, address });
            }
            Ok(_) => {}
            Err(error) => tracing::error!("no admin token is accepted: {error:#}"),
        }

        let admin = &edge.gateway.config.admin;
        if admin.groups.is_empty() && admin.auditors.is_empty() {
            return Err(refuse(Denied::Invalid("it is not the admin token".into())));
        }
        let credential = edge.identity.identify(Presented::Bearer(token), "", address).await;
        let caller = credential.map_err(refuse)?.caller.clone();
        let is_in = |groups: &[String]| groups.iter().any(|group| caller.groups.contains(group));
        if is_in(&admin.groups) || access == Access::Read && is_in(&admin.auditors) {
            return Ok(Self { via: "group", user: Some(caller.id.clone()), address });
        }
        let or_auditors = if access == Access::Read { " or admin.auditors" } else { "" };
        let why = format!("{} is in none of admin.groups{or_auditors}", caller.id);
        edge.note_failed_admin_sign_in(address, &Denied::Invalid(why.clone()));
        Err(Rejection::new(StatusCode::FORBIDDEN, why))
    }

    pub fn name(&self) -> &str {
        self.user.as_deref().unwrap_or("admin token")
    }
}

/// The configured token, or else the one in the state folder, which is generated on first use.
pub fn admin_token(config: &Config) -> anyhow::Result<Secret> {
    config.admin.token.clone().map_or_else(|| generated_token(config), Ok)
}

/// In a cluster it derives from `secret`, so that every replica takes it.
pub fn generated_token(config: &Config) -> anyhow::Result<Secret> {
    let state = StateDir::open(config.state_dir()?)?;
    match Keys::new(&config.secret).derive("admin token").next().filter(|_| config.store.is_some())
    {
        Some(derived) => state.show_secret(GENERATED_TOKEN, hex::encode(derived).into()),
        None => state.secret(GENERATED_TOKEN),
    }
}

pub fn generated_token_path(config: &Config) -> anyhow::Result<PathBuf> {
    Ok(config.state_dir()?.join(GENERATED_TOKEN))
}

fn is_same(token: &str, expected: &Secret) -> bool {
    let [sent, expected] = [token, expected.expose()].map(|text| KeyDigest::of(text.as_bytes()));
    verify_slices_are_equal(&sent.0, &expected.0).is_ok()
}
