//! `policy explain`, `policy test`, `tools` and `check`.

use super::*;

fn folder(upstream: &Upstream) -> Folder {
    upstream.script().tools[1]["annotations"] = json!({"readOnlyHint": true});
    let rules = json!([
        {"name": "eng", "effect": "allow", "who": {"groups": "eng"}},
        {"name": "robots", "effect": "allow", "who": {"users": "ci"}, "when": "tool.annotations.readOnlyHint"},
        {"name": "main", "effect": "deny", "tools": "up/reply", "when": "args.branch == 'main'"},
        {"name": "interns", "effect": "deny", "who": {"groups": "interns"}, "tools": "up/manual"},
        {"name": "writing", "effect": "allow", "who": {"groups": "eng"}, "tools": "up/ask", "require_scopes": "write"},
        {"name": "weekend", "effect": "deny", "mode": "shadow", "prompts": "*", "when": "now.getDayOfWeek() == 0"},
    ]);
    Folder::configured(merged(
        json!({"upstreams": {"up": upstream.entry()}, "auth": keys()}),
        policy(rules),
    ))
}

#[tokio::test]
async fn explain_names_the_deciding_rule_and_what_each_other_made_of_the_request() {
    let upstream = Upstream::start(Modern, Http);
    let folder = folder(&upstream);
    let explain = async |line: &str| {
        folder
            .run(&["policy", "explain"].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
            .await
    };
    explain(r#"up/reply --user alice --args {"branch":"main"}"#).await.expect(
        0,
        &[
            "deny: the rule `main` denies it",
            "`args.branch == 'main'` is true",
            "not for this caller",
            "not for this target",
        ],
    );
    explain("up/reply --group eng")
        .await
        .expect(0, &["cannot be evaluated: there is no key `branch`"]);
    explain("up/manual --user bob").await.expect(0, &["hidden: the rule `interns` denies it"]);
    explain("up/ask --user bob").await.expect(0, &["step_up: the rule `writing` requires write"]);
    explain("up/greet --prompt --user bob --at 2026-03-01T12:00:00Z")
        .await
        .expect(0, &["allow: the rule `eng`", "without shadow mode, deny: the rule `weekend`"]);
    explain("up/echo --user ci").await.expect(0, &["unknown", "--connect"]);
    explain("up__echo").await.expect(2, &["upstream/original-name"]);
    assert!(upstream.journal().is_empty());

    let report = explain("up/echo --user ci --connect --json").await.json();
    assert_eq!((&report["decision"], &report["rule"]), (&json!("allow"), &json!("robots")));
}

#[tokio::test]
async fn explain_reads_a_uri_in_each_spelling_that_the_gateway_does() {
    let denied = ["up/https://inner.test/*", "up/file:///etc/*"];
    let rules = json!([
        {"name": "all", "effect": "allow"},
        {"name": "inner", "effect": "deny", "resources": denied},
        {"name": "soon", "effect": "deny", "resources": ["up/file:///srv/*"], "mode": "shadow"},
        {"name": "own", "effect": "deny", "resources": ["up/file:///home/*"], "when": "user.claims.unit != 'ops'"},
    ]);
    let entry = Upstream::start(Modern, Http)
        .entry_with(json!({"resources": {"exclude": ["https://gone.test/*"]}}));
    let folder = Folder::configured(merged(json!({"upstreams": {"up": entry}}), policy(rules)));
    for (target, words) in [
        ("up/https://inner.test", "the rule `inner` denies it"),
        ("up/file://host/etc/a", "the rule `inner` denies it"),
        ("up/file://host/srv/a", "without shadow mode, deny: the rule `soon`"),
        ("up/file://host/home/a", "the rule `own`"),
        ("up/https://gone.test", "does not expose it"),
        ("up/https://outer.test", "allow: the rule `all`"),
    ] {
        folder.run(&["policy", "explain", target, "--resource"]).await.expect(0, &[words]);
    }
}

#[tokio::test]
async fn test_passes_on_true_expectations_and_names_each_false_one() {
    let good = "
version: 1
tests:
  - {user: alice, tool: up/reply, args: {branch: main}, expect: deny, rule: main}
  - {groups: [eng], tool: up/reply, args: {branch: fix}, expect: allow}
  - {user: bob, tool: up/manual, expect: hidden}
  - {user: bob, tool: up/manual, expect: deny}
  - {user: bob, tool: up/ask, expect: step_up}
  - {user: ci, tool: up/echo, annotations: {readOnlyHint: true}, expect: allow}
  - {user: bob, resource: 'up/file:///a', expect: allow}
  - {name: sunday, user: bob, prompt: up/greet, at: '2026-03-01T12:00:00Z', expect: allow}
";
    let bad = "
version: 1
tests:
  - {name: wrong decision, user: bob, tool: up/manual, expect: allow}
  - {name: wrong rule, user: bob, tool: up/manual, expect: deny, rule: main}
  - {name: not known, user: ci, tool: up/echo, expect: allow}
";
    let folder = folder(&Upstream::start(Modern, Http))
        .file("good.yaml", good)
        .file("bad.yaml", bad)
        .file("typo.yaml", &good.replace("groups", "group"))
        .file("later.yaml", &good.replace("version: 1", "version: 2"));
    let test = async |file| folder.run(&["policy", "test", file]).await;
    test("good.yaml").await.expect(0, &["8 passed, 0 failed"]);
    test("bad.yaml")
        .await
        .expect(1, &["FAILED wrong decision", "FAILED wrong rule", "FAILED not known"]);
    test("typo.yaml").await.expect(2, &["typo.yaml", "group"]);
    test("later.yaml").await.expect(2, &["version 1"]);
    folder
        .run(&["policy", "test", "good.yaml", "--enforce-shadow"])
        .await
        .expect(1, &["FAILED sunday"]);
}

#[tokio::test]
async fn tools_shows_the_catalog_of_one_caller() {
    let upstream = Upstream::start(Modern, Http);
    let folder = folder(&upstream);
    for (caller, expected) in [
        (&["--user", "ci"][..], &["up__echo"][..]),
        (&["--user", "bob"], &["up__ask", "up__echo", "up__reply"]),
        (&["--user", "bob", "--group", "eng"], &["up__ask", "up__echo", "up__manual", "up__reply"]),
        (&[], &[]),
    ] {
        let catalog = folder.run(&[&["tools", "--json"], caller].concat()).await.json();
        assert_eq!(column(&catalog["tools"], "name"), expected, "{caller:?}");
    }
}

#[tokio::test]
async fn a_mistake_in_a_rule_or_limit_is_found_at_load_with_its_line() {
    let rule =
        |keys: &str| format!("policy:\n  rules:\n  - {{name: a, effect: allow}}\n  - {{{keys}}}");
    let deny = |keys: &str| rule(&format!("name: b, effect: deny, {keys}"));
    let limit =
        |keys: &str| format!("\nlimits:\n  - {{name: a, rate: 1/s}}\n  - {{name: b, {keys}}}");
    for (text, problem) in [
        (rule("name: a, effect: deny"), "used twice"),
        (rule("name: b, effect: permit"), "unknown value"),
        (rule("name: b, effect: allow, require_scopes: 'a b'"), "not a scope"),
        (deny("require_scopes: a"), "allow rule"),
        (deny("who: {groups: }"), "selects nothing"),
        (deny("tools: []"), "selects nothing"),
        (deny("upstreams: upp"), "did you mean `up`"),
        (deny("tools: up__echo"), "upstream/original-name"),
        (deny("when: 'args.a =='"), "not valid CEL"),
        (deny("when: arg.a == 1"), "unknown variable `arg`"),
        (deny("when: size(user.group) == 1"), "did you mean `groups`"),
        (deny("when: args.a.startWith('x')"), "unknown function `startWith`"),
        (deny("when: args.a.matches('(')"), "not a regular expression"),
        (deny("when: "), "expected"),
        (limit("per: user"), "limits nothing"),
        (limit("concurrent: 1, burst: 2"), "needs a rate"),
        (limit("rate: 0/min"), "600/min"),
        (limit("rate: 1/year, burst: 4000000000"), "century"),
        (limit("quota: 5/week"), "1000/day"),
        (limit("rate: 1/s, status: 503"), "200 or 429"),
    ] {
        let text = format!("upstreams: {{up: {{command: sh}}}}\n{text}\n");
        let checked = Folder::new().file("tollhouse.yaml", &text).run(&["check"]).await;
        checked.expect(2, &[problem, "tollhouse.yaml:5"]);
    }
}

#[tokio::test]
async fn the_lack_of_a_policy_is_a_warning_only_with_auth() {
    let open = json!({"upstreams": {"up": {"command": "sh"}}});
    let closed = merged(open.clone(), json!({"auth": keys()}));
    for (config, is_warned) in [
        (merged(closed.clone(), policy(json!([allow_all()]))), false),
        (closed, true),
        (open, false),
    ] {
        let checked = Folder::configured(config).run(&["check"]).await;
        assert_eq!(checked.expect(0, &[]).output().contains("there is no policy"), is_warned);
    }
}

#[tokio::test]
async fn the_examples_in_the_docs_load_and_hold() {
    let examples = |page: &'static str| {
        let blocks = page.split("```yaml").skip(1).map(|rest| rest.split("```").next().unwrap());
        blocks.map(|block| block.split_once('\n').unwrap().1)
    };
    let policy: Vec<_> = examples(include_str!("../../../docs/policy.md")).collect();
    let folder = Folder::new().file("tollhouse.yaml", policy[0]).file("tests.yaml", policy[1]);
    folder.run(&["policy", "test", "tests.yaml"]).await.expect(0, &["4 passed"]);

    let limits = examples(include_str!("../../../docs/limits.md")).next().unwrap();
    for config in [limits, include_str!("../../../config/team.yaml")] {
        let checked =
            Folder::new().file("tollhouse.yaml", config).run(&["check", "--no-secrets"]).await;
        let mut warnings = checked.expect(0, &[]).stderr.lines();
        assert!(warnings.all(|line| line.contains("run_as")), "{}", checked.stderr);
    }
}
