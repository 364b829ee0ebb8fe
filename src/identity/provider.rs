//! Requests to an issuer, and finding out where to send them.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::request::Builder;
use http::{Request, StatusCode};
use http_body_util::Full;
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::config::{HttpUrl, IssuerConfig, IssuerUrl, is_protected};
use crate::net::{Client, describe, read_body};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 1 << 20;

pub struct Provider {
    pub issuer: IssuerUrl,
    pub client: Client,
}

type Document = Map<String, Value>;

impl Provider {
    pub fn new(config: &IssuerConfig) -> anyhow::Result<Self> {
        Ok(Self { issuer: config.issuer.clone(), client: Client::new(&config.tls)? })
    }

    /// The URL under `key` in the issuer's metadata.
    pub async fn discover(&self, key: &str) -> anyhow::Result<HttpUrl> {
        self.read_url(&self.metadata_with(key).await?, key)
    }

    /// The first of the issuer's metadata documents that has a URL under `key`.
    pub async fn metadata_with(&self, key: &str) -> anyhow::Result<Document> {
        let mut fault = None;
        for place in self.metadata_places() {
            match self.get(&place).await.and_then(|found| self.read_url(&found, key).and(Ok(found)))
            {
                Ok(metadata) => return Ok(metadata),
                // Most issuers have only one of the documents, so its absence says the least.
                Err(error) if fault.is_some() && error.is::<StatusCodeError>() => {}
                Err(error) => fault = Some(error.context(format!("discovery at {place} failed"))),
            }
        }
        Err(fault.unwrap_or_else(|| anyhow!("discovery failed")))
    }

    pub async fn get(&self, url: &str) -> anyhow::Result<Document> {
        self.send(Request::get(url), Bytes::new()).await
    }

    pub async fn send(&self, request: Builder, body: Bytes) -> anyhow::Result<Document> {
        let request = request.header(ACCEPT, "application/json").header(USER_AGENT, "tollhouse");
        let exchange = async {
            let response = self.client.send(request.body(Full::new(body))?).await;
            let mut response = response.map_err(|error| anyhow!(describe(&error)))?;
            if response.status() != StatusCode::OK {
                bail!(StatusCodeError(response.status()));
            }
            let text = read_body(response.body_mut(), MAX_ANSWER).await?;
            serde_json::from_slice(&text).ok().context("the answer is not a JSON object")
        };
        timeout(PATIENCE, exchange).await.ok().context("there was no answer in 5 s")?
    }

    /// OpenID Connect appends to the issuer's path, and RFC 8414 goes before it.
    fn metadata_places(&self) -> Vec<String> {
        let origin = self.issuer.url.origin().ascii_serialization();
        let path = self.issuer.url.path().trim_end_matches('/');
        let mut places = vec![
            format!("{origin}{path}/.well-known/openid-configuration"),
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
        ];
        if !path.is_empty() {
            places.push(format!("{origin}/.well-known/openid-configuration{path}"));
        }
        places
    }

    pub fn read_url(&self, metadata: &Document, key: &str) -> anyhow::Result<HttpUrl> {
        let text = |key| metadata.get(key).and_then(Value::as_str).unwrap_or_default();
        ensure!(
            text("issuer") == self.issuer.text,
            "it names the issuer `{:.200}`, and the two must be the same to the letter",
            text("issuer")
        );
        let url = HttpUrl::parse(text(key)).ok().with_context(|| format!("it has no {key}"))?;
        let is_downgrade = url.scheme() != "https" && self.issuer.url.scheme() == "https";
        ensure!(is_protected(&url) && !is_downgrade, "its {key} is not https");
        Ok(url)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the answer has status {0}")]
struct StatusCodeError(StatusCode);
