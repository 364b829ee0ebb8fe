//! The admin API, under `/api/v1`. Each operation is declared once, for the router and for the
//! OpenAPI description.

mod guard;
mod input;
mod table;

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use self::table::{Table, Visit};
use super::access::Access::{Change, Read};
use super::calls::CallList;
use super::court::Court;
use super::{AuditSearch, CatalogReport, Explanation, Question, Rejection, WhoseCatalog};
use crate::config::Current;
use crate::edge::Edge;

pub const BASE: &str = "/api/v1";
const JSON_LINES: &str = "application/x-ndjson";
/// Just after start, for the upstreams' first listings.
const LISTING_PATIENCE: Duration = Duration::from_secs(10);
/// How often the credential behind a stream is checked again.
const RECHECK: Duration = Duration::from_secs(1);
const READER_PATIENCE: Duration = Duration::from_mins(1);

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct Configuration {
    version: &'static str,
    /// As in the audit log.
    config_hash: Option<String>,
    /// The keys that are set, with includes merged, variables expanded and secrets hidden.
    config: Value,
}

pub fn router() -> Router<Current<Edge>> {
    let mut api = Table::new();
    api.get(
        "/upstreams",
        "List the upstreams with their health",
        async |visit: Visit, Nothing {}| visit.office.upstreams(Some(&visit.edge.gateway)).await,
    );
    api.post(
        "/upstreams/disable",
        Change,
        "Switch off an upstream or a tool",
        async |visit: Visit, input| visit.office.disable(input, Some(&visit.edge.gateway)).await,
    );
    api.post("/upstreams/enable", Change, "Switch it on again", async |visit: Visit, input| {
        visit.office.enable(input, Some(&visit.edge.gateway)).await
    });
    api.get("/catalog", "Show the catalog as a caller sees it", catalog);
    api.get("/calls", "List the calls in flight", async |visit: Visit, Nothing {}| {
        aside(move || Ok(CallList::of(&visit.edge.gateway))).await
    });
    api.get("/config", "Show the configuration in use, without secrets", configuration);
    api.get("/keys", "List API keys", async |visit: Visit, input| visit.office.keys(input).await);
    api.post("/keys", Change, "Make an API key", async |visit: Visit, input| {
        visit.office.new_key(input).await
    });
    api.post("/keys/revoke", Change, "Revoke an API key", async |visit: Visit, input| {
        visit.office.revoke_key(input).await
    });
    api.get("/users", "Show a user", async |visit: Visit, input| visit.office.user(input).await);
    api.post("/users/suspend", Change, "Suspend a user", async |visit: Visit, input| {
        visit.office.suspend(input).await
    });
    api.post("/users/resume", Change, "Resume a user", async |visit: Visit, input| {
        visit.office.resume(input).await
    });
    api.post("/policy/explain", Read, "Show which rule decides a request", explain);
    api.get_lines("/audit", "Search the audit log", search);
    guard::declare(&mut api);
    api.finish()
}

async fn catalog(visit: Visit, whose: WhoseCatalog) -> Result<CatalogReport, Rejection> {
    let gateway = &visit.edge.gateway;
    timeout(LISTING_PATIENCE, gateway.catalog.first_listings(|_| true)).await.ok();
    aside(move || whose.report(&visit.edge.gateway, |failure| failure.summary.clone())).await
}

async fn configuration(visit: Visit, Nothing {}: Nothing) -> Result<Configuration, Rejection> {
    let gateway = &visit.edge.gateway;
    let running = gateway.config.clone();
    let mut config = aside(move || Ok(running.written.without_secrets())).await?;
    // The command line may have overridden it.
    config["listen"] = gateway.config.listen.0.to_string().into();
    let (version, config_hash) = (env!("CARGO_PKG_VERSION"), gateway.config_hash.clone());
    Ok(Configuration { version, config_hash, config })
}

async fn explain(visit: Visit, question: Question) -> Result<Explanation, Rejection> {
    aside(move || {
        let gateway = &visit.edge.gateway;
        let mut court = Court::new(gateway.config.clone(), question.enforce_shadow)
            .map_err(Rejection::invalid)?;
        court.learn(&gateway.catalog.snapshot());
        question.put_to(&court).map_err(Rejection::invalid)
    })
    .await
}

async fn search(visit: Visit, search: AuditSearch) -> Result<Response, Rejection> {
    let mut found = search.start(&visit.edge.gateway.config)?;
    let (lines, mut sent) = mpsc::channel(16);
    // A task of its own, so that a reader who stalls cannot keep the search or its access.
    tokio::spawn(async move {
        let relay = async {
            while let Some(line) = found.recv().await {
                lines.send_timeout(line, READER_PATIENCE).await.ok()?;
            }
            Some(())
        };
        let shut_out = async {
            while visit.knock.admit(Read).await.is_ok() {
                sleep(RECHECK).await;
            }
        };
        let why = tokio::select! {
            ended = relay => ended.is_none().then_some("the reader was too slow"),
            () = shut_out => Some("the credential is no longer accepted"),
            () = lines.closed() => None,
        };
        drop(found);
        if let Some(why) = why {
            lines.send(format!("{}\n", json!({"error": why})).into()).await.ok();
        }
    });
    let body = Body::from_stream(
        stream::poll_fn(move |task| sent.poll_recv(task)).map(Ok::<_, Infallible>),
    );
    Ok(([(CONTENT_TYPE, JSON_LINES)], body).into_response())
}

/// The admin listener shares its thread with children's pipes, so long work goes elsewhere.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Rejection> + Send + 'static,
) -> Result<T, Rejection> {
    static TURNS: Semaphore = Semaphore::const_new(2);
    let _turn = TURNS.acquire().await;
    tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from)?
}
