//! How the console itself is served.

use std::path::Path;

use super::*;

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|it| it != "rs" && it != "ts")).collect()
}

#[tokio::test]
async fn every_file_is_in_the_binary_and_served_under_a_strict_policy() {
    let gateway = start(&Upstream::start(Modern, Http), json!({})).await;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/admin/console");
    let files = sources(&folder);
    assert!(files.len() > 10);
    for file in files {
        let name = file.strip_prefix(&folder).unwrap().to_str().unwrap().replace("index.html", "");
        let reply = gateway.admin("GET", &format!("/console/{name}")).send().await;
        assert!(reply.text == fs::read_to_string(file).unwrap(), "{name}: {}", reply.status);
        let policy = reply.header("content-security-policy");
        assert_mentions(policy, &["default-src 'none'", "frame-ancestors 'none'", "trusted-types"]);
        assert!(!policy.contains("unsafe"));
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
    }
    let url = format!("Console:  http://{}/console/", gateway.admin_address());
    assert_mentions(&gateway.stdout(), &[&url, "state/admin-token"]);
    assert_eq!(gateway.admin("GET", "/").send().await.header("location"), "console/");
    assert_eq!(gateway.http("GET", "/console/").send().await.status, 404);
}

#[tokio::test]
async fn what_another_site_can_make_a_browser_send_changes_nothing() {
    let gateway = start(&Upstream::start(Modern, Http), json!({})).await;
    let token = generated_token(&gateway);
    let session = api(&gateway, &token, "GET", "/session").send().await;
    assert!(!session.headers.contains_key("set-cookie"));

    let from_elsewhere = |verb| {
        let request = gateway.admin(verb, "/api/v1/upstreams/disable");
        request.header("origin", "https://elsewhere.example").header("cookie", &token)
    };
    let form = from_elsewhere("POST").header("content-type", "text/plain");
    assert_eq!(form.body(json!({"target": "up"})).send().await.status, 401);
    let preflight = from_elsewhere("OPTIONS").header("access-control-request-method", "POST");
    assert!(!preflight.send().await.headers.contains_key("access-control-allow-origin"));
    assert_eq!(get(&gateway, "/upstreams").await["disabled"], json!([]));
}

#[tokio::test]
async fn a_session_names_its_user_and_their_role() {
    let gateway = start(&Upstream::start(Modern, Http), staff()).await;
    for (token, user, role) in [
        (&*generated_token(&gateway), Value::Null, "admin"),
        ("alice-key", json!("alice"), "admin"),
        ("bob-key", json!("bob"), "auditor"),
    ] {
        let session = api(&gateway, token, "GET", "/session").send().await.body;
        assert_eq!((&session["user"], &session["role"]), (&user, &json!(role)));
    }
    assert_eq!(api(&gateway, "carol-key", "GET", "/session").send().await.status, 403);
}

#[tokio::test]
async fn each_profile_has_snippets_that_fit_how_callers_sign_in() {
    let profiles = json!({"profiles": {"review": {"tools": ["up/echo"]}}});
    let gateway = start(&Upstream::start(Modern, Http), profiles).await;
    let snippet = |connections: &Value, client: &str| {
        let mut all = connections["endpoints"][1]["snippets"].as_array().unwrap().iter();
        all.find(|it| it["client"] == client).unwrap()["text"].as_str().unwrap().to_owned()
    };
    let url = format!("http://{}/mcp/review", gateway.address);
    let open = get(&gateway, "/connect").await;
    assert_eq!(column(&open["endpoints"], "profile"), ["", "review"]);
    let cursor: Value = serde_json::from_str(&snippet(&open, "Cursor")).unwrap();
    assert_eq!(cursor, json!({"mcpServers": {"tollhouse-review": {"url": url}}}));

    gateway.reconfigure(|config| config["auth"] = staff()["auth"].take()).await;
    let keyed = get(&gateway, "/connect").await;
    assert_eq!((&open["sign_in"], &keyed["sign_in"]), (&json!("none"), &json!("api_key")));
    for client in column(&keyed["endpoints"][1]["snippets"], "client") {
        assert_mentions(&snippet(&keyed, &client).to_lowercase(), &[&url, "bearer"]);
    }
}
