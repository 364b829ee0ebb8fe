//! An OAuth client, as an MCP client has one.

use super::*;

#[derive(Clone)]
pub struct App {
    pub id: String,
    pub secret: Option<String>,
    pub redirect: String,
}

impl App {
    pub const REDIRECT: &str = "http://localhost/callback";
    pub const VERIFIER: &str = "a-verifier-that-is-long-enough-for-the-rfc-7636";

    /// The one in the configuration.
    pub fn editor() -> Self {
        Self::named("editor")
    }

    pub fn named(id: &str) -> Self {
        Self { id: id.into(), secret: None, redirect: Self::REDIRECT.into() }
    }

    pub async fn registration(site: &Site, metadata: Value) -> Reply {
        let usual = json!({"client_name": "Notes", "redirect_uris": [Self::REDIRECT], "token_endpoint_auth_method": "none"});
        site.next().http("POST", "/oauth/register").body(merged(usual, metadata)).send().await
    }

    pub async fn register(site: &Site, metadata: Value) -> Self {
        let Reply { status, body, .. } = Self::registration(site, metadata).await;
        assert_eq!(status, 201, "{body}");
        let secret = body["client_secret"].as_str().map(String::from);
        Self {
            id: string(&body["client_id"]).into(),
            secret,
            redirect: string(&body["redirect_uris"][0]).into(),
        }
    }

    /// A good authorization request, with `changes`.
    pub fn url(&self, changes: Value) -> String {
        let usual = json!({
            "response_type": "code", "client_id": self.id, "redirect_uri": self.redirect, "state": "a b&c",
            "code_challenge": challenge_of(Self::VERIFIER), "code_challenge_method": "S256",
            "resource": format!("{PUBLIC}/mcp"),
        });
        format!("/oauth/authorize?{}", encoded(&merged(usual, changes)))
    }

    /// What a new browser is sent back with, once its user has pasted this key.
    pub async fn answer_for(&self, site: &Site, key: &str, changes: Value) -> Value {
        let mut browser = Browser::default();
        let page = browser.open(site, &self.url(changes)).await;
        query_of(
            browser
                .press(site, &page, "Sign in and allow", json!({"key": key}))
                .await
                .header("location"),
        )
    }

    pub async fn sign_in(&self, site: &Site, user: &str) -> Value {
        self.tokens_for(site, &self.answer_for(site, &key_of(user), json!({})).await).await
    }

    pub async fn tokens_for(&self, site: &Site, answer: &Value) -> Value {
        let reply = self.redeem(site, answer, json!({})).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.body
    }

    pub async fn redeem(&self, site: &Site, answer: &Value, changes: Value) -> Reply {
        let usual = json!({"grant_type": "authorization_code", "code": answer["code"], "code_verifier": Self::VERIFIER});
        self.post(site, "/oauth/token", merged(usual, changes)).await
    }

    pub async fn refresh(&self, site: &Site, tokens: &Value) -> Reply {
        let form = json!({"grant_type": "refresh_token", "refresh_token": string(&tokens["refresh_token"])});
        self.post(site, "/oauth/token", form).await
    }

    pub async fn post(&self, site: &Site, path: &str, form: Value) -> Reply {
        let form = merged(json!({"client_id": self.id, "client_secret": self.secret}), form);
        site.next().http("POST", path).body(encoded(&form)).send().await
    }
}
