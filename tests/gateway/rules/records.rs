//! Verdicts in the audit log, and `policy replay` over it.

use rustix::process::Signal;

use super::*;

/// Stops the gateway, and gives these fields of each recorded call.
async fn recorded(team: &mut Team, fields: &[&str]) -> Vec<String> {
    team.gateway.signal(Signal::TERM);
    team.gateway.exited().await;
    let export = team.gateway.folder.run(&["audit", "export"]).await;
    let records = export.expect(0, &[]).stdout.lines();
    let records = records.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let summary = |record: Value| {
        let values = fields.iter().map(|field| record[field].as_str().unwrap_or("-"));
        values.collect::<Vec<_>>().join(" ")
    };
    records.filter(|record| record["type"] == "call").map(summary).collect()
}

/// Replays the gateway's log under these rules.
async fn replay(team: &Team, rules: Value) -> (Value, Vec<String>) {
    let config = merged(json!({"upstreams": {"up": team.upstream.entry()}}), policy(rules));
    let log = team.gateway.folder.path().join("state/audit");
    let folder = Folder::configured(config);
    let report = folder.run(&["policy", "replay", log.to_str().unwrap(), "--json"]).await.json();
    let row = |row: &Value| {
        ["change", "user", "target", "requests"]
            .map(|key| row[key].to_string())
            .join(" ")
            .replace('"', "")
    };
    let rows = report["changes"].as_array().unwrap().iter().map(row).collect();
    (report, rows)
}

#[tokio::test]
async fn each_verdict_is_recorded_with_its_rule_even_where_the_caller_learns_nothing() {
    let rules = json!([
        {"name": "eng", "effect": "allow", "who": {"groups": "eng"}},
        {"name": "interns", "effect": "deny", "who": {"groups": "interns"}},
        {"name": "trial", "effect": "deny", "mode": "shadow", "when": "has(args.force)"},
        {"name": "robots", "effect": "allow", "mode": "shadow", "who": {"users": "ci"}},
    ]);
    let limits = json!({"limits": [{"name": "two", "rate": "2/h"}]});
    let mut team = Team::start(merged(policy(rules), limits)).await;
    assert_eq!(attempt(&team.user("alice"), "up__echo", json!({"force": 1})).await, "ok");
    for user in ["alice", "alice", "bob", "ci"] {
        echo(&team.user(user)).await;
    }
    let fields = ["user", "target", "decision", "rule", "shadow_verdict", "shadow_rule"];
    assert_eq!(
        recorded(&mut team, &fields).await,
        [
            "alice up/echo allow eng deny trial",
            "alice up/echo allow eng - -",
            "alice up/echo deny two - -",
            "bob up/echo deny interns - -",
            "ci up/echo deny - allow robots",
        ]
    );
}

#[tokio::test]
async fn a_policy_in_shadow_mode_records_what_it_would_have_denied() {
    let rules = json!([{"name": "eng", "effect": "allow", "who": {"groups": "eng"}}]);
    let mut team = Team::start(json!({"policy": {"mode": "shadow", "rules": rules}})).await;
    assert_eq!([echo(&team.user("bob")).await, echo(&team.user("ci")).await], ["ok", "ok"]);
    let fields = ["user", "decision", "shadow_verdict"];
    assert_eq!(recorded(&mut team, &fields).await, ["bob allow -", "ci allow deny"]);
}

#[tokio::test]
async fn replay_reports_who_would_lose_and_gain_and_what_it_cannot_judge() {
    let old = json!([{"name": "eng", "effect": "allow", "who": {"groups": "eng"}}]);
    let mut team = Team::start(policy(old.clone())).await;
    for (user, arguments) in [
        ("alice", json!({"branch": "fix"})),
        ("alice", json!({"branch": "fix", "password": "not for the log"})),
        ("alice", json!({"branch": {"password": "not for the log"}})),
        ("alice", json!({"branch": "fix", "text": "long ".repeat(4000)})),
        ("bob", json!({"branch": "main"})),
        ("bob", json!({"branch": "main"})),
        ("ci", json!({"branch": "fix"})),
    ] {
        attempt(&team.user(user), "up__echo", arguments).await;
    }
    attempt(&team.user("bob"), "up__nothing", json!({})).await;
    assert_eq!(recorded(&mut team, &[]).await.len(), 8);

    let (report, rows) = replay(&team, old).await;
    assert_eq!((&report["unchanged"], rows.len()), (&json!(7), 0));

    let main = json!({"name": "main", "effect": "deny", "when": "args.branch == 'main'"});
    let (report, rows) = replay(&team, json!([allow_all(), main])).await;
    assert_eq!(rows, ["loses bob up/echo 2", "gains ci up/echo 1", "unjudged alice up/echo 2"]);
    assert_eq!(report["unchanged"], 2);
    assert_mentions(&report.to_string(), &["the rule `main` denies it", "needs args"]);

    let claims = json!({"name": "red", "effect": "allow", "when": "user.claims.team == 'red'"});
    assert_eq!(replay(&team, json!([claims])).await.0["unjudged"], 7);
    team.gateway.folder.run(&["policy", "replay"]).await.expect(0, &["7 unchanged, 0 lost"]);
}

#[tokio::test]
async fn replay_doubts_a_uri_whose_other_spelling_it_cannot_judge() {
    let host = json!({"name": "host", "effect": "allow", "resources": ["up/file://x/*"]});
    let mut team = Team::start(policy(json!([host]))).await;
    team.user("alice").read("up+file://x/etc/a").await;
    assert_eq!(recorded(&mut team, &["decision"]).await, ["allow"]);

    let ops = json!({"name": "ops", "effect": "deny", "resources": ["up/file:///etc/*"], "when": "user.claims.unit != 'ops'"});
    assert_eq!(replay(&team, json!([host, ops])).await.0["unjudged"], 1);
}
