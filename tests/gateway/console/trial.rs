//! An operator's own call of a tool.

use super::*;

/// Carol is an admin as well as an engineer.
async fn with_carol_as_admin(upstream: &Upstream) -> Gateway {
    let limits = json!([{"name": "pace", "per": ["user"], "rate": "1/h", "burst": 1}]);
    let more = json!({"admin": {"groups": "eng"}, "limits": limits});
    start(upstream, merged(staff_with_policy(), more)).await
}

#[tokio::test]
async fn it_passes_the_policy_the_limits_and_the_audit_log_as_its_caller() {
    let upstream = Upstream::start(Legacy, Http);
    let gateway = with_carol_as_admin(&upstream).await;
    let call = async |branch| {
        let trial = json!({"name": "up__echo", "arguments": {"branch": branch}});
        let report = post(&gateway, "carol-key", "/tools/call", trial).await;
        json!([report["user"], report["outcome"], report["rule"]])
    };
    assert_eq!(call("main").await, json!(["carol", "refused", "protect-main"]));
    assert_eq!(call("topic").await, json!(["carol", "ok", null]));
    assert_eq!(call("topic").await, json!(["carol", "refused", "pace"]));
    assert_eq!(upstream.received("tools/call").len(), 1);

    written(&gateway, 3).await;
    let records = &get(&gateway, "/audit/page?user=carol").await["records"];
    assert_eq!(column(records, "decision"), ["deny", "allow", "deny"]);
    assert_eq!(column(records, "client_name"), ["Tollhouse admin API"; 3]);
}

#[tokio::test]
async fn the_admin_token_is_a_user_of_its_own_whom_no_rule_favours() {
    let upstream = Upstream::start(Modern, Http);
    let gateway = with_carol_as_admin(&upstream).await;
    let (token, trial) = (generated_token(&gateway), json!({"name": "up__echo"}));
    let report = post(&gateway, &token, "/tools/call", trial).await;
    assert_eq!((&report["user"], &report["outcome"]), (&json!("tollhouse:admin"), &json!("error")));
    assert!(upstream.received("tools/call").is_empty());
}

#[tokio::test]
async fn its_arguments_go_upstream_as_they_were_written() {
    let upstream = Upstream::start(Modern, Http);
    let gateway = start(&upstream, staff()).await;
    let arguments = r#"{"n": 12345678901234567890123}"#;
    let trial = format!(r#"{{"name": "up__echo", "arguments": {arguments}}}"#);
    api(&gateway, "alice-key", "POST", "/tools/call").body(trial).send().await;
    assert_mentions(&upstream.last("tools/call").text, &[arguments]);
}

#[tokio::test]
async fn it_is_cancelled_when_its_caller_is_suspended() {
    let upstream = Upstream::start(Modern, Http);
    let gateway = with_carol_as_admin(&upstream).await;
    let trial = api(&gateway, "carol-key", "POST", "/tools/call");
    let running = trial.body(json!({"name": "up__manual"})).start();
    let _call = upstream.next_call().await;
    post(&gateway, &generated_token(&gateway), "/users/suspend", json!({"user": "carol"})).await;
    assert_eq!(running.finish().await.body["reason"], "credential_revoked");
}
