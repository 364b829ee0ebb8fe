//! How much of a client's text is handed on or exported.

use super::*;

#[tokio::test]
async fn a_tracestate_or_baggage_that_is_too_long_is_left_out() {
    let (collector, upstream) = (Collector::start().await, Upstream::start(Modern, Http));
    let gateway = collector.watch(before(&upstream, json!({}))).await;
    let client = gateway.client(Modern).await;
    // A member of a `tracestate` has a limit of its own, so the length needs several.
    let members = ["a", "b", "c", "d"].map(|key| format!("{key}={},", "x".repeat(200))).concat();
    let list = |length| format!("{:x<length$}", format!("{members}e="));
    for (key, longest) in [("tracestate", 1 << 10), ("baggage", 8 << 10)] {
        for (length, handed_on) in [(longest + 1, Value::Null), (longest, json!(list(longest)))] {
            echo_with(&client, json!({"traceparent": traceparent(), key: list(length)})).await;
            assert_eq!(upstream.last("tools/call").params()["_meta"][key], handed_on, "{key}");
        }
    }
}

#[tokio::test]
async fn a_span_keeps_256_bytes_of_a_clients_text() {
    let (collector, upstream) = (Collector::start().await, Upstream::start(Modern, Http));
    let gateway = collector.watch(before(&upstream, json!({}))).await;
    let (client, id) = (gateway.client(Modern).await, json!("x".repeat(257)));
    client.rpc_with_id(id, "tools/list", json!({})).send().await.result();
    let span = collector.span("server", "tools/list").await;
    assert_eq!(span["jsonrpc.request.id"], "x".repeat(256));
}
