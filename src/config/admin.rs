//! `admin`: the listener for operators.

use std::net::{Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::file::Findings;
use super::{Address, Config, HttpUrl, OneOrMany, Secret, is_loopback};

/// The listener for health checks, metrics, the admin API and the console.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AdminConfig {
    /// Its address. Default: there is no admin listener.
    pub listen: Option<Address>,
    /// Where browsers reach it, for signing in to the console through `auth.server`. Default: loopback.
    pub public_url: Option<HttpUrl>,
    /// The Bearer token that opens the whole API. Default: generated into the state folder.
    pub token: Option<Secret>,
    /// Callers in one of these groups may use the whole API.
    pub groups: OneOrMany<String>,
    /// Callers in one of these groups may read, and change nothing.
    pub auditors: OneOrMany<String>,
}

impl AdminConfig {
    /// Where a sign-in returns to. Without `public_url` it stands for any port on loopback.
    pub fn console_url(&self) -> Option<String> {
        let public = self.public_url.as_ref().map(|url| &url[..url::Position::AfterPath]);
        let base = public.unwrap_or("http://127.0.0.1").trim_end_matches('/');
        self.listen.map(|_| format!("{base}/console/"))
    }

    /// Where to open the console of a listener that is bound to this address.
    pub fn console_url_at(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let public = self.console_url().filter(|_| self.public_url.is_some());
        public.unwrap_or_else(|| format!("http://{address}/console/"))
    }
}

pub(super) fn check(config: &Config, findings: &mut Findings) {
    let admin = &config.admin;
    let is_sound = |token: &str| {
        token.len() >= Secret::SHORTEST && token.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if admin.token.as_ref().is_some_and(|token| !is_sound(token.expose())) {
        let message =
            format!("the token has at least {} visible ASCII characters", Secret::SHORTEST);
        findings.error(&["admin", "token"], message, "make one with `openssl rand -hex 32`");
    }
    if admin.listen.is_some_and(|listen| listen.0 == config.listen.0 && listen.0.port() != 0) {
        findings.error(&["admin", "listen"], "that is the address of `listen`", "use another port");
    }
    let is_remote =
        admin.public_url.as_ref().is_some_and(|url| !url.host_str().is_some_and(is_loopback));
    if is_remote && config.auth.server.is_some() && config.public_url.is_none() {
        let problem = "browsers would be sent to their own loopback to sign in";
        findings.warn(&["admin", "public_url"], problem, "set the top-level public_url too");
    }
    let takes_tokens = config.auth.takes_tokens();
    for (key, groups) in [("groups", &admin.groups), ("auditors", &admin.auditors)] {
        if !groups.is_empty() && !takes_tokens {
            let help = "add auth.issuers or auth.api_keys";
            findings.error(&["admin", key], "no token or key can put a caller in a group", help);
        }
    }
}
