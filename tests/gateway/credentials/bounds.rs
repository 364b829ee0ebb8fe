//! A token endpoint that says too much.

use super::tokens::grant;
use super::*;

#[tokio::test]
async fn a_token_in_an_answer_of_over_256_kib_is_not_taken() {
    let (upstream, endpoint) = (Upstream::start(Modern, Http), Upstream::start(Modern, Http));
    guard(&upstream, "authorization", |sent| sent == "Bearer token");
    let entry = upstream.entry_with(json!({"auth": {"client_credentials": grant(&endpoint)}}));
    let folder = Folder::configured(json!({"upstreams": {"up": entry}}));
    for (size, code, words) in [((256 << 10) + 1, 1, "too large"), (256 << 10, 0, MODERN)] {
        let answer = padded(json!({"access_token": "token"}), size);
        endpoint.script().intercept(move |_| Some(response(200, "application/json", &answer)));
        folder.run(&["check", "--connect"]).await.expect(code, &[words]);
    }
}
