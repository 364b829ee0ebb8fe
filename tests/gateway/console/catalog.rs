//! Searching the catalog, and seeing it as somebody else.

use super::*;

async fn entries(gateway: &Gateway, query: &str) -> Value {
    get(gateway, "/catalog").await;
    get(gateway, &format!("/catalog/entries?{query}")).await
}

#[tokio::test]
async fn a_search_needs_every_word_puts_names_first_and_comes_in_pages() {
    let upstream = Upstream::start(Modern, Http);
    let described = |name, text| merged(tool(name), json!({"description": text}));
    upstream.script().tools = vec![
        described("merge", "Joins a Pull request"),
        described("pull_request", "Opens one"),
        described("pull", "Fetches"),
    ];
    let gateway = start(&upstream, json!({"profiles": {"few": {"tools": ["up/m*"]}}})).await;

    let found = entries(&gateway, "search=PULL+request").await;
    assert_eq!(column(&found["entries"], "name"), ["up__pull_request", "up__merge"]);
    assert_eq!(found["totals"], json!({"tool": 2, "prompt": 0, "resource": 0, "template": 0}));
    assert_eq!(found["entries"][0]["finding"], Value::Null);
    for (query, targets) in [
        ("offset=1&limit=1", &["up/pull_request"][..]),
        ("kind=resource&search=plans", &["up/file:///plans.txt"]),
        ("profile=few", &["up/merge"]),
        ("upstream=other", &[]),
    ] {
        assert_eq!(column(&entries(&gateway, query).await["entries"], "target"), targets);
    }
}

#[tokio::test]
async fn each_entry_names_the_rule_that_decides_it_for_a_caller() {
    let gateway = start(&Upstream::start(Modern, Http), staff_with_policy()).await;
    let decided = async |query: &str| {
        let finding = entries(&gateway, query).await["entries"][0]["finding"].take();
        json!([finding["decision"], finding["rule"]])
    };
    assert_eq!(decided("search=ask&user=carol").await, json!(["allow", "engineers"]));
    assert_eq!(decided("search=echo&groups=eng").await, json!(["unknown", "protect-main"]));
    assert_eq!(decided("search=ask&user=bob").await, json!(["hidden", null]));
    assert_eq!(entries(&gateway, "user=bob&listed_only=true").await["totals"]["tool"], 0);

    let echo = get(&gateway, "/catalog/entry?target=up/echo&user=carol").await;
    assert_eq!(column(&echo["rules"], "rule"), ["engineers", "protect-main"]);
    let definition: Value = serde_json::from_str(echo["definition"].as_str().unwrap()).unwrap();
    assert_eq!(definition, tool("up__echo"));
}

#[tokio::test]
async fn a_disabled_tool_stays_in_sight_with_its_reason() {
    let gateway = start(&Upstream::start(Modern, Http), staff()).await;
    let switch = json!({"target": "up/echo", "reason": "frozen"});
    post(&gateway, "alice-key", "/upstreams/disable", switch).await;
    assert_eq!(entries(&gateway, "search=echo").await["entries"][0]["disabled"], "frozen");
    assert_eq!(entries(&gateway, "user=carol&listed_only=true").await["totals"]["tool"], 3);
}
