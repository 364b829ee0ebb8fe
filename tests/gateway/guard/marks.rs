//! Rules across calls.

use super::*;

/// After `reply`, `echo` gets this effect.
pub(super) fn after_reply(effect: Value, period: &str) -> Value {
    let second =
        merged(json!({"name": "then", "tools": "up/echo", "marked": "read-private"}), effect);
    rules(json!([
        {"name": "first", "effect": "mark", "tools": "up/reply", "mark": "read-private", "mark_for": period},
        second,
    ]))
}

pub(super) async fn read_private(client: &Client) {
    assert_eq!(attempt(client, "up__reply", json!({"result": text("rows")})).await, "ok");
}

#[tokio::test]
async fn after_one_call_another_needs_approval_in_every_session_of_that_user_alone() {
    let effect = json!({"effect": "require_approval", "approvers": {"groups": "leads"}});
    let config = merged(held_for_leads("1ms"), after_reply(effect, "1h"));
    let mut gateway = start(&Upstream::start(Modern, Http), config).await;
    let client = alice(&gateway, Legacy).await;
    assert_eq!(echo(&client).await, "ok");
    read_private(&client).await;
    counted(&gateway, "marks_set_total 1").await;
    assert_eq!(echo(&client).await, "approval_pending");

    gateway.restart().await;
    for era in ERAS {
        assert_eq!(echo(&alice(&gateway, era).await).await, "approval_pending");
    }
    assert_eq!(echo(&user(&gateway, "bob")).await, "ok");
    assert_eq!(
        recorded(&gateway, "marks_set", json!(["read-private"])).await[0]["target"],
        "up/reply"
    );
    assert_eq!(recorded(&gateway, "marked", json!(["read-private"])).await[0]["rule"], "then");
}

#[tokio::test]
async fn a_mark_holds_from_before_the_upstream_answers_and_a_refused_call_sets_none() {
    let upstream = Upstream::start(Modern, Http);
    let config = rules(json!([
        {"name": "first", "effect": "allow", "tools": "up/manual", "mark": "m"},
        {"name": "no", "effect": "deny", "tools": "up/manual", "when": "has(args.bad)"},
        {"name": "then", "effect": "deny", "tools": "up/echo", "marked": "m"},
    ]));
    let gateway = start(&upstream, config).await;
    let client = user(&gateway, "alice");
    assert_eq!(attempt(&client, "up__manual", json!({"bad": 1})).await, "denied");
    assert_eq!(echo(&client).await, "ok");
    let (_call, _held) = (client.begin("up__manual"), upstream.next_call().await);
    assert_eq!(echo(&client).await, "denied");
    assert!(client.sees("up__echo").await);
}

#[tokio::test]
async fn a_mark_ends_after_its_time() {
    let config = after_reply(json!({"effect": "deny"}), "300ms");
    let gateway = start(&Upstream::start(Modern, Http), config).await;
    let client = user(&gateway, "alice");
    read_private(&client).await;
    recorded(&gateway, "marks_set", json!(["read-private"])).await;
    eventually("the mark to end", async || echo(&client).await == "ok").await;
}

#[tokio::test]
async fn an_allow_can_ask_for_a_mark_and_the_effect_mark_grants_nothing() {
    let config = json!({"policy": {"rules": [
        {"name": "first", "effect": "mark", "mark": "briefed"},
        {"name": "briefing", "effect": "allow", "tools": "up/reply"},
        {"name": "then", "effect": "allow", "tools": "up/echo", "marked": "briefed"},
    ]}});
    let gateway = start(&Upstream::start(Modern, Http), config).await;
    let client = user(&gateway, "alice");
    assert_eq!(client.tool_names().await, ["up__echo", "up__reply"]);
    assert_eq!(echo(&client).await, "denied");
    read_private(&client).await;
    assert_eq!(echo(&client).await, "ok");
}
