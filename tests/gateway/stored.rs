//! What earlier releases wrote, in `tests/stored/`, and what later ones may.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::harness::*;

const SECRET: &str = "the secret that the stored fixtures were made under";
const CHAIN: &str = "gateway-8717f3faf7dc";

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name)
}

#[tokio::test]
async fn an_audit_log_of_version_1_is_searched_continued_and_verified() {
    let file = fs::read_dir(stored("audit-1").join(CHAIN)).unwrap().next().unwrap().unwrap();
    let (name, text) = (file.file_name(), fs::read_to_string(file.path()).unwrap());
    let config = json!({"secret": SECRET, "audit": {"dir": "audit"}, "upstreams": {}});
    let folder =
        Folder::configured(config).file(&format!("audit/{CHAIN}/{}", name.display()), &text);
    folder.run(&["audit", "verify"]).await.expect(0, &["records 1 to 7, all signed"]);
    folder.run(&["audit", "search"]).await.expect(0, &["time/get_current_time", "time__nothing"]);

    let mut gateway = folder.serve().await;
    gateway.signal(Signal::TERM);
    gateway.exited().await;
    let report = gateway.folder.run(&["audit", "verify", "--json"]).await.expect(0, &[]).json();
    assert_eq!(column(&report["chains"], "chain"), [CHAIN]);
    assert!(report["chains"][0]["last"].as_u64() > Some(7));
}

#[tokio::test]
async fn a_database_of_a_later_release_is_refused_and_left_as_it_is() {
    let folder = Folder::configured(json!({"upstreams": {}})).file("state/state.db", "");
    let path = folder.path().join("state/state.db");
    fs::copy(stored("schema-3/state.db"), &path).unwrap();
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = fs::read(&path).unwrap();
    for command in [&["key", "list"][..], &["serve", "--listen", "127.0.0.1:0"]] {
        folder.run(command).await.expect(2, &["schema version 999", "newer Tollhouse"]);
    }
    assert!(fs::read(&path).unwrap() == before);
}
