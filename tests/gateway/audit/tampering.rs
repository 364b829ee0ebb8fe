//! What `audit verify` finds, on a machine that has only a copy of the log and the public key.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};

use super::*;

struct Evidence {
    lines: Vec<String>,
    key: String,
    /// The gateway's ordinary log.
    log: String,
}

impl Evidence {
    /// A checkpoint, two events, four calls with their results, and a checkpoint.
    async fn gather() -> Self {
        let (_upstream, mut gateway, client) = start(json!({"checkpoint_interval": "1h"})).await;
        echo(&client, 0..4).await;
        stop(&mut gateway).await;
        let text = fs::read_to_string(&files(&chains(&gateway)[0])[0]).unwrap();
        let key = gateway.folder.run(&["audit", "key"]).await.stdout.trim().to_owned();
        assert!(gateway.log().contains(&key));
        let lines: Vec<_> = text.lines().map(String::from).collect();
        assert_eq!(lines.len(), 12);
        Self { lines, key, log: gateway.log() }
    }

    /// The exit status and the faults, once `change` has been at the lines.
    async fn verify(&self, more: &[&str], change: impl FnOnce(&mut Vec<String>)) -> (i32, Value) {
        let mut lines = self.lines.clone();
        change(&mut lines);
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let folder = Folder::new().file("copy.jsonl", &text).file("gateway.log", &self.log);
        let arguments = [&["audit", "verify", "--json", "--key", &self.key, "copy.jsonl"], more];
        let finished = folder.run(&arguments.concat()).await;
        (finished.code.unwrap(), finished.json()["faults"].take())
    }

    async fn assert_fault(&self, seq: u64, words: &str, change: impl FnOnce(&mut Vec<String>)) {
        let (code, faults) = self.verify(&[], change).await;
        assert_eq!((code, &faults[0]["seq"]), (1, &json!(seq)), "{faults}");
        assert_mentions(faults[0]["message"].as_str().unwrap(), &[words]);
    }
}

/// Computes every hash anew, as `docs/audit.md` says.
fn relink(lines: &mut Vec<String>) {
    let mut hash = "0".repeat(64);
    for line in lines {
        let text = line.rsplit_once(r#","hash":""#).unwrap().0;
        hash = hex::encode(digest(&SHA256, format!("{hash}{text}").as_bytes()));
        *line = format!(r#"{text},"hash":"{hash}"}}"#);
    }
}

fn edit(lines: &mut [String]) {
    lines[5] = lines[5].replace("anonymous", "bob");
}

#[tokio::test]
async fn the_documented_recipe_reproduces_the_hashes_and_checks_the_signatures() {
    let evidence = Evidence::gather().await;
    assert_eq!(evidence.verify(&["--checkpoint", "gateway.log"], |_| ()).await, (0, json!([])));
    let mut relinked = evidence.lines.clone();
    relink(&mut relinked);
    assert_eq!(relinked, evidence.lines);

    let [.., before, last] = &parse(&evidence.lines.join("\n"))[..] else { unreachable!() };
    let parts = ["chain", "seq", "time", "reason", "first", "prev"];
    let parts = parts.map(|key| last[key].to_string().replace('"', ""));
    let message = format!("tollhouse-checkpoint/1/{}", parts.join("/"));
    let signature = hex::decode(last["signature"].as_str().unwrap()).unwrap();
    let key = UnparsedPublicKey::new(&ED25519, hex::decode(&evidence.key).unwrap());
    key.verify(message.as_bytes(), &signature).unwrap();
    assert_eq!(last["prev"], before["hash"]);
}

#[tokio::test]
async fn an_edited_removed_inserted_or_reordered_record_is_named() {
    let evidence = Evidence::gather().await;
    evidence.assert_fault(6, "edited", |lines| edit(lines)).await;
    evidence.assert_fault(7, "record 6 was removed", |lines| drop(lines.remove(5))).await;
    evidence.assert_fault(4, "inserted", |lines| lines.insert(7, lines[3].clone())).await;
    evidence.assert_fault(7, "record 6 was removed or moved", |lines| lines.swap(5, 6)).await;
    evidence.assert_fault(4, "earlier records were removed", |lines| drop(lines.drain(..3))).await;

    let (code, faults) = evidence.verify(&[], |lines| lines.insert(4, "{}".into())).await;
    assert_eq!((code, column(&faults, "place")), (1, vec!["copy.jsonl:5".to_owned()]));
    assert_eq!(evidence.verify(&[], |lines| edit(lines)).await.1.as_array().unwrap().len(), 1);
    assert_eq!(evidence.verify(&[], Vec::clear).await.0, 1);
}

#[tokio::test]
async fn new_hashes_do_not_get_past_a_checkpoint() {
    let evidence = Evidence::gather().await;
    let forge = |lines: &mut Vec<String>| {
        edit(lines);
        relink(lines);
    };
    evidence.assert_fault(12, "rewritten", forge).await;
    let forge_checkpoint_too = |lines: &mut Vec<String>| {
        let hash = |line: &str| parse(line)[0]["hash"].as_str().unwrap().to_owned();
        let old = hash(&lines[10]);
        forge(lines);
        lines[11] = lines[11].replace(&old, &hash(&lines[10]));
        relink(lines);
    };
    evidence.assert_fault(12, "not signed", forge_checkpoint_too).await;
    let add_to_checkpoint = |lines: &mut Vec<String>| {
        lines[11] = lines[11].replace(r#""first""#, r#""user":"bob","first""#);
        relink(lines);
    };
    evidence.assert_fault(12, "rewritten", add_to_checkpoint).await;
}

#[tokio::test]
async fn another_key_verifies_nothing() {
    let (ours, theirs) = (Evidence::gather().await, Evidence::gather().await);
    Evidence { key: theirs.key, ..ours }.assert_fault(1, "not signed", |_| ()).await;
}

#[tokio::test]
async fn a_made_up_checkpoint_neither_vouches_for_a_log_nor_fails_it() {
    let mut evidence = Evidence::gather().await;
    let made_up = format!("tollhouse-checkpoint/1/x/9/2026/stop/1/{0}/{0}{0}", "0".repeat(64));
    assert_eq!(evidence.verify(&["--checkpoint", &made_up], |_| ()).await.0, 1);
    evidence.log += &made_up;
    assert_eq!(evidence.verify(&["--checkpoint", "gateway.log"], |_| ()).await.0, 0);
}

#[tokio::test]
async fn a_cut_off_tail_is_found_with_a_later_checkpoint() {
    let evidence = Evidence::gather().await;
    let word =
        evidence.log.split_whitespace().rfind(|word| word.starts_with("tollhouse-checkpoint"));
    assert_eq!(evidence.verify(&[], |lines| lines.truncate(7)).await.0, 0);
    for given in ["gateway.log", word.unwrap(), &evidence.lines[11]] {
        let (code, faults) =
            evidence.verify(&["--checkpoint", given], |lines| lines.truncate(7)).await;
        assert_eq!(code, 1);
        assert_mentions(&faults.to_string(), &["cut off", "ends at record 7"]);
    }
    let (_, faults) = evidence.verify(&["--checkpoint", "gateway.log"], Vec::clear).await;
    assert_mentions(&faults.to_string(), &["the whole chain is missing"]);
}

#[tokio::test]
async fn a_tail_that_was_cut_and_then_continued_is_found_too() {
    let (_upstream, mut gateway, client) = start(json!({"checkpoint_interval": "1ms"})).await;
    echo(&client, 0..1).await;
    gateway.logged("/interval/").await;
    gateway.signal(Signal::KILL);
    fs::write(gateway.folder.path().join("earlier.log"), gateway.log()).unwrap();
    let file = files(&chains(&gateway)[0]).remove(0);
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, text.split_inclusive('\n').next().unwrap()).unwrap();

    gateway.restart().await;
    echo(&client.moved_to(&gateway), 1..5).await;
    assert_verifies(&gateway).await;
    let verified = gateway.folder.run(&["audit", "verify", "--checkpoint", "earlier.log"]).await;
    verified.expect(1, &["cut back and continued"]);
}

#[tokio::test]
async fn a_record_added_after_a_clean_stop_is_a_fault_even_with_a_good_hash() {
    let evidence = Evidence::gather().await;
    let forge = |lines: &mut Vec<String>| {
        lines.push(lines[3].replace(r#""seq":4,"#, r#""seq":13,"#));
        relink(lines);
    };
    evidence.assert_fault(13, "the chain had been closed", forge).await;
}

#[tokio::test]
async fn a_forgery_that_poses_as_a_torn_line_is_a_fault_and_is_never_shown() {
    let evidence = Evidence::gather().await;
    let (unhashed, _) = evidence.lines[3].rsplit_once(r#","hash":""#).unwrap();
    let forged = format!("{}}}", unhashed.replace("anonymous", "mallory"));
    let folder = Folder::new()
        .file("log/real.jsonl", &(evidence.lines.join("\n") + "\n"))
        .file("log/x.jsonl", &forged);
    folder.run(&["audit", "verify", "--key", &evidence.key, "log"]).await.expect(1, &["x.jsonl"]);
    let found = folder.run(&["audit", "search", "--json", "log"]).await;
    assert!(found.stdout.contains("anonymous") && !found.stdout.contains("mallory"));
}

#[tokio::test]
async fn a_restart_signs_no_deletion_that_someone_without_the_key_has_claimed() {
    let (_upstream, mut gateway, client) = start(json!({})).await;
    echo(&client, 0..1).await;
    stop(&mut gateway).await;
    let file = &files(&chains(&gateway)[0])[0];
    fs::write(
        file,
        fs::read_to_string(file)
            .unwrap()
            .replace(r#""reason":"stop","first":1"#, r#""reason":"stop","first":4"#),
    )
    .unwrap();
    assert!(fs::read_to_string(file).unwrap().contains(r#""first":4"#));

    gateway.start_again().await;
    let starts = recorded(&gateway, 2, "reason", "start").await;
    assert_eq!(starts[1]["first"], 1);
}

#[tokio::test]
async fn padding_and_escapes_do_not_keep_a_uri_out_of_the_record() {
    let (_upstream, gateway, client) = start(json!({})).await;
    client.read(&format!("up+file:///{}hr/%73alaries.csv", "./".repeat(1500))).await;
    let calls = recorded(&gateway, 1, "type", "call").await;
    assert!(calls[0]["target"].as_str().unwrap().ends_with("hr/salaries.csv"));
}

#[tokio::test]
async fn a_record_of_a_later_format_fails_and_is_not_called_an_edit() {
    let evidence = Evidence::gather().await;
    let add_later = |lines: &mut Vec<String>| lines.push(r#"{"v":2,"seq":{"n":13}}"#.into());
    let (code, faults) = evidence.verify(&[], add_later).await;
    assert_eq!(code, 1);
    assert_eq!(column(&faults, "message"), ["its version, 2, needs a newer Tollhouse"]);
}
