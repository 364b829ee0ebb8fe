//! The fixed bounds of searches, masks, approvals and pins.

use std::collections::BTreeSet;

use super::pins::{changes, enforcing};
use super::search::{names, search, searcher, searching};
use super::*;

#[tokio::test]
async fn a_search_leaves_out_what_is_past_its_bounds() {
    let upstream = Upstream::start(Modern, Http);
    let filler = |terms| "filler ".repeat(terms);
    let long = |last, beyond| format!("{}{last} {beyond}", filler(1999));
    let parts = json!({
        "description": long("heron", "stork"),
        "inputSchema": {"description": long("otter", "beaver")},
    });
    upstream.script().tools = (0..21).map(|n| tool(&format!("t{n}"))).collect();
    upstream.script().tools.push(merged(tool("long"), parts));
    let gateway = searching(&upstream, json!({})).await;
    let client = searcher(&gateway, "alice", Modern).await;

    for (query, is_found) in [
        (format!("{:>1024}", "heron"), true),
        (format!("{:>1025}", "heron"), false),
        ("unknown ".repeat(31) + "heron", true),
        ("unknown ".repeat(32) + "heron", false),
        ("stork".into(), false),
        ("otter".into(), true),
        ("beaver".into(), false),
    ] {
        assert_eq!(
            names(&client, &query).await,
            Vec::from_iter(is_found.then_some("up__long")),
            "{query:?}"
        );
    }
    let matches = search(&client, json!({"query": "up", "limit": 21})).await;
    assert_eq!(column(&matches, "name").len(), 20);
}

#[tokio::test]
async fn json_in_strings_is_masked_as_json_for_six_levels_and_as_text_below() {
    let staff = json!({"name": "staff", "fields": ["tax_id"]});
    let gateway =
        start(&Upstream::start(Modern, Http), json!({"guard": {"mask": ["pii", staff]}})).await;
    let nested = |levels, tax_id, mail| {
        let core = json!({"tax_id": tax_id, "note": format!("Ask {mail} first")});
        (0..levels).fold(core, |inner, _| json!({"text": inner.to_string()}))
    };

    for (levels, tax_id) in [(6, "[masked:staff]"), (7, "1234")] {
        let sent = nested(levels, "1234", "bob@example.com");
        let result = user(&gateway, "alice").call("up__echo", sent).await;
        assert_eq!(result["echoed"], nested(levels, tax_id, "[masked:email]"));
    }
}

#[tokio::test]
async fn past_2000_requests_for_approval_denied_ones_too_nobody_can_make_another() {
    let gateway = start(&Upstream::start(Modern, Http), held_for_leads("1ms")).await;
    let [alice, bob, erin] = ["alice", "bob", "erin"].map(|name| user(&gateway, name));
    assert_eq!(echo(&alice).await, "approval_pending");
    let id = waiting(&gateway).await;
    gateway.folder.run(&["approvals", "deny", &id]).await.expect(0, &["denied"]);
    // Copies of that denial stand in for the requests of a hundred users.
    let copy =
        "WITH RECURSIVE copies(n) AS (SELECT 1 UNION SELECT n + 1 FROM copies WHERE n < 1998)
        INSERT INTO records SELECT name, n || '/', value, expires FROM records, copies
        WHERE name = 'approvals'";
    let database = rusqlite::Connection::open(gateway.folder.path().join("state/state.db"));
    assert_eq!(database.unwrap().execute(copy, ()).unwrap(), 1998);

    assert_eq!(echo(&bob).await, "approval_pending");
    assert_eq!(echo(&erin).await, "too_many_approvals");
    assert_eq!([echo(&alice).await, echo(&bob).await], ["approval_denied", "approval_pending"]);
    assert_eq!(attempt(&erin, "up__reply", json!({"result": text("free")})).await, "ok");
}

#[tokio::test]
async fn a_pin_keeps_its_newest_16_approved_versions_waiting_changes_and_denials() {
    let upstream = Upstream::start(Modern, Http);
    upstream.script().offer(&["approved", "denied", "waiting"]);
    let gateway = start(&upstream, enforcing()).await;

    for version in 1..=17 {
        for tool in &mut upstream.script().tools {
            tool["description"] = format!("version {version}").into();
        }
        upstream.announce("tools").await;
        until("three changes", || gateway.log().matches("not as pinned").count() == 3 * version)
            .await;
        for (path, target) in [("/pins/approve", "up/approved"), ("/pins/deny", "up/denied")] {
            let reply = api(&gateway, "carol", path, Some(json!({"target": target}))).await;
            assert_eq!(reply.status, 200, "{}", reply.text);
        }
    }

    let events = recorded(&gateway, "event", json!("pin_changed")).await;
    let details: Value = events.iter().map(|event| event["details"].clone()).collect();
    let newest = |target| BTreeSet::from_iter(hashes_of(&details, target).split_off(1));
    let mut pins = api(&gateway, "dave", "/pins/export", None).await.body;
    let approved = serde_json::from_value(pins["upstreams"]["up"]["tool/approved"].take()).unwrap();
    let changes = changes(&gateway).await;
    for (target, kept) in [
        ("up/approved", approved),
        ("up/denied", hashes_of(&changes, "up/denied")),
        ("up/waiting", hashes_of(&changes, "up/waiting")),
    ] {
        assert_eq!((kept.len(), BTreeSet::from_iter(kept)), (16, newest(target)), "{target}");
    }
}

#[tokio::test]
async fn past_the_bytes_of_waiting_changes_one_is_reported_and_stored_once_there_is_room() {
    const MOST: usize = 16 << 20;
    let upstream = Upstream::start(Modern, Http);
    upstream.script().page_size = 1;
    let gateway = start(&upstream, enforcing()).await;
    let large = |name| merged(tool(name), json!({"description": "x".repeat(MOST / 2)}));
    upstream.script().tools.extend(["first", "second"].map(large));
    upstream.announce("tools").await;
    gateway.logged("tool up/second: not as pinned").await;
    let approve = async |target| gateway.folder.run(&["pins", "approve", target]).await;
    let call = async |tool| attempt(&user(&gateway, "alice"), tool, json!({})).await;

    approve("up/second").await.expect(1, &[]);
    approve("up/first").await.expect(0, &["approved tool up/first"]);
    eventually("the approval", async || call("up__first").await == "ok").await;
    assert_eq!(call("up__second").await, "not_pinned");

    upstream.announce("tools").await;
    counted(&gateway, r#"pin_changes_waiting{upstream="up"} 1"#).await;
    approve("up/second").await.expect(0, &["approved tool up/second"]);
}

#[tokio::test]
async fn of_the_changes_in_one_listing_100_get_an_event_each_and_the_rest_share_one() {
    let upstream = Upstream::start(Modern, Http);
    let gateway = start(&upstream, json!({})).await;
    upstream.script().tools.extend((0..102).map(|n| tool(&format!("t{n}"))));
    upstream.announce("tools").await;

    gateway.logged("2 more definitions of up are not as pinned").await;
    recorded(&gateway, "details", json!({"target": "up", "more": 2})).await;
    assert_eq!(recorded(&gateway, "event", json!("pin_changed")).await.len(), 101);
    counted(&gateway, r#"pin_changes_waiting{upstream="up"} 102"#).await;
}

fn hashes_of(changes: &Value, target: &str) -> Vec<String> {
    let all = changes.as_array().unwrap().iter();
    column(&all.filter(|change| change["target"] == target).cloned().collect(), "hash")
}
