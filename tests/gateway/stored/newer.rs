//! What a later release has written is refused with the reason, and stays as it is.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rusqlite::config::DbConfig;

use super::*;

const NEWER: &str = "newer Tollhouse";
const SERVE: &[&str] = &["serve", "--listen", "127.0.0.1:0"];

fn plain(more: Value) -> Folder {
    Folder::configured(merged(json!({"upstreams": {}, "auth": {"api_keys": []}}), more))
}

/// SQLite's `-shm` is an index that each reader may rebuild, and `lock` is empty.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|path| !path.ends_with("state.db-shm") && !path.ends_with("lock"));
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[tokio::test]
async fn a_database_is_refused_whatever_its_journal_and_also_after_a_crash() {
    for (journal, has_crashed) in [("wal", false), ("wal", true), ("delete", false)] {
        let (folder, backup) = (plain(json!({})), stored("backup-1/backup.jsonl"));
        let state = folder.path().join("state");
        copy_files(&stored("schema-4/state"), &state);
        let later = rusqlite::Connection::open(state.join("state.db")).unwrap();
        later.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_crashed).unwrap();
        later.pragma_update(None, "journal_mode", journal).unwrap();
        later.pragma_update(None, "user_version", 999).unwrap();
        drop(later);

        let before = contents(&state);
        for command in
            [&["key", "new", "carol"], &["store", "restore", backup.to_str().unwrap()], SERVE]
        {
            folder.run(command).await.expect(2, &["schema version 999", NEWER]);
        }
        assert!(contents(&state) == before, "{journal}, crashed: {has_crashed}");
    }
}

#[tokio::test]
async fn a_generated_secret_is_refused_and_none_is_made_beside_it() {
    let folder = plain(json!({})).file("state/secret-v2", "whatever that holds");
    for command in [&["key", "new", "carol"], &["audit", "key"][..], SERVE] {
        folder.run(command).await.expect(2, &["secret-v2", NEWER]);
    }
    assert_eq!(read(folder.path().join("state/secret-v2")), "whatever that holds");
    assert!(!folder.path().join("state/secret-v1").exists());
}

#[tokio::test]
async fn a_redis_store_is_refused_by_commands_and_keeps_a_replica_waiting() {
    let valkey = Valkey::start().await;
    load(&valkey, &read(stored("redis-1/commands.jsonl"))).await;
    valkey.command::<()>(&["DEL", "tollhouse:store"]).await;
    valkey.command::<()>(&["HSET", "tollhouse:store", "format", "2"]).await;
    let (before, folder) = (dump(&valkey).await, plain(valkey.config()));

    let backup = stored("backup-1/backup.jsonl");
    for command in [["users", "suspend", "bob"], ["store", "restore", backup.to_str().unwrap()]] {
        folder.run(&command).await.expect(2, &["format 2", NEWER]);
    }
    let log = folder.path().join("log");
    let _replica = folder.command(SERVE).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    until("the reason", || read(log.clone()).contains(NEWER)).await;
    assert_eq!(dump(&valkey).await, before);
}

#[tokio::test]
async fn a_backup_is_refused_whatever_else_its_header_has_and_changes_nothing() {
    let (valkey, backup) = (Valkey::start().await, read(stored("backup-1/backup.jsonl")));
    let header = json!({"tollhouse_backup": {"format": 2, "compression": "none"}});
    let folder = plain(valkey.config())
        .file("backup", &format!("{header}\n{}", backup.split_once('\n').unwrap().1));
    folder.run(&["store", "restore", "backup"]).await.expect(2, &["format 2", NEWER]);
    assert_eq!(dump(&valkey).await, "");
}

#[tokio::test]
async fn an_audit_chain_is_not_read_or_continued_and_is_not_called_forged() {
    let folder = plain(json!({"secret": SECRET, "audit": {"dir": "audit"}}));
    let chain = folder.path().join("audit").join(CHAIN);
    copy_files(&stored("audit-1").join(CHAIN), &chain);
    for file in contents(&chain).into_keys() {
        fs::write(&file, read(file.clone()).replace(r#"{"v":1,"#, r#"{"v":2,"#)).unwrap();
    }
    fs::write(chain.join("000000000008-20261226T000000.000Z.jsonl"), "").unwrap();
    let before = contents(&chain);

    for command in ["verify", "search", "export"] {
        let report = folder.run(&["audit", command]).await;
        assert!(!report.expect(1, &[NEWER]).output().contains("edited"), "{}", report.output());
    }
    let gateway = folder.serve().await;
    gateway.logged(NEWER).await;
    assert!(contents(&chain) == before);
}

#[tokio::test]
async fn a_pins_file_is_refused_whatever_fields_it_has() {
    let pins = read(stored("pins-1/pins.json"))
        .replace(r#""version": 1"#, r#""version": 2, "signed": true"#);
    let folder =
        plain(json!({"guard": {"approved_pins": "${file:pins.json}"}})).file("pins.json", &pins);
    for command in [&["check"], SERVE] {
        folder.run(command).await.expect(2, &["version 2", NEWER]);
    }
}

/// Nothing can show that such a token is genuine, so it is answered as any unknown one is.
#[tokio::test]
async fn a_sealed_token_tells_its_client_to_start_again_and_ends_nothing() {
    let upstream = Upstream::start(Modern, Http);
    let config = json!({"upstreams": {"up": upstream.entry()}, "catalog": {"page_size": 1}});
    let gateway = Gateway::start(config).await;
    let later = |token: &str| {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap();
        bytes[0] += 1;
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    };
    let client = gateway.client(Legacy).await;
    let mut ahead = client.clone();
    ahead.session = client.session.as_deref().map(later);
    let reply = ahead.http("DELETE").send().await;
    assert_eq!(reply.status, 404);
    assert_mentions(&reply.text, &["initialize again"]);

    let cursor = later(string(&client.request("tools/list", json!({})).await["nextCursor"]));
    let error = client.error("tools/list", json!({"cursor": cursor})).await;
    assert_mentions(string(&error["message"]), &["list again without it"]);
}
