//! What `check` says of `auth.server`, `user_oauth` and `user_token`.

use super::*;

#[tokio::test]
async fn check_names_what_is_wrong() {
    let server = |keys: Value| json!({"auth": {"server": keys}});
    let oauth = |keys: Value| {
        merged(server(json!({})), json!({"upstreams": {"up": {"auth": {"user_oauth": keys}}}}))
    };
    let oidc = |keys: Value| {
        server(
            json!({"oidc": merged(json!({"issuer": "https://login.test/", "client_id": "c"}), keys)}),
        )
    };
    let listed = json!({"auth": {"issuers": [{"issuer": "https://login.test/"}]}});
    for (config, words) in [
        (server(json!({"access_token_lifetime": "2h"})), "1s to 1h"),
        (server(json!({"key_rotation": "1m"})), "outlive their keys"),
        (server(json!({"sign_in_by_key": false})), "nobody could sign in"),
        (
            server(json!({"clients": {"a": {"redirect_uris": ["http://app.test/"]}}})),
            "loopback alone",
        ),
        (
            server(json!({"clients": {"registered:1": {"redirect_uris": [App::REDIRECT]}}})),
            "has no `:`",
        ),
        (
            merged(server(json!({})), json!({"public_url": "http://gateway.test"})),
            "anyone on the way",
        ),
        (merged(server(json!({})), json!({"listen": "0.0.0.0:8080"})), "needs public_url"),
        (oidc(json!({"issuer": "http://login.test/"})), "use https://"),
        (oidc(json!({"parameters": {"redirect_uri": "x"}})), "sets `redirect_uri` itself"),
        (merged(oidc(json!({"user_claim": "oid"})), listed), "its entry there counts"),
        (
            json!({"auth": {"api_keys": []}, "upstreams": {"up": {"auth": {"user_token": {}}}}}),
            "add auth.server",
        ),
        (oauth(json!({"client_secret": "s"})), "client_secret needs client_id"),
        (
            oauth(json!({"token_url": "https://login.test/t", "client_id": "c"})),
            "needs authorization_url",
        ),
        (
            merged(oauth(json!({})), json!({"upstreams": {"up": {"isolation": "shared"}}})),
            "cannot share",
        ),
    ] {
        let config = merged(json!({"upstreams": {"up": {"url": "https://up.test/mcp"}}}), config);
        Folder::configured(config).run(&["check"]).await.expect(2, &[words]);
    }
}

#[tokio::test]
async fn check_reads_a_token_of_the_built_in_server() {
    let site = Site::start(json!({})).await;
    let tokens = App::editor().sign_in(&site, "alice").await;
    let checked = site
        .next()
        .folder
        .run_with_input(&["check", "--token", "-"], string(&tokens["access_token"]))
        .await;
    checked.expect(0, &["alice", "eng", "editor"]);
}

#[tokio::test]
async fn the_examples_in_the_manual_are_valid() {
    for page in [
        include_str!("../../../docs/sign-in.md"),
        include_str!("../../../docs/connected-accounts.md"),
    ] {
        let examples: Vec<_> =
            page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!examples.is_empty());
        for example in examples {
            Folder::new()
                .file("tollhouse.yaml", example)
                .run(&["check", "--no-secrets"])
                .await
                .expect(0, &[]);
        }
    }
}
