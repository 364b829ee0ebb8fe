//! `docs/bounds.md`. The harness fails any test whose gateway has held more than 256 MiB.

mod backlog;
mod catalog;
mod clients;
mod fixed;
mod lifetimes;
mod manual;
mod memory;
mod sessions;
mod upstreams;

use crate::harness::*;

/// A gateway whose metrics can be read.
async fn watched(config: Value) -> Gateway {
    Gateway::start(merged(json!({"admin": {"listen": "127.0.0.1:0"}}), config)).await
}

/// The sum of a metric's series.
async fn gauge(gateway: &Gateway, name: &str) -> u64 {
    let (metrics, name) =
        (gateway.admin("GET", "/metrics").send().await, format!("tollhouse_{name}"));
    let series = metrics.text.lines().filter(|line| line.split([' ', '{']).next() == Some(&name));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

async fn still_serves(client: &Client) {
    eventually("the gateway to serve again", async || {
        let reply = client.tool("up__echo", json!({})).send().await;
        reply.body["result"]["content"][0]["text"] == "echo"
    })
    .await;
}
