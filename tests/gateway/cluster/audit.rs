//! The audit chains of a cluster.

use std::fs;

use super::*;

#[tokio::test]
async fn verify_names_a_chain_that_is_missing_altogether_or_has_lost_its_close() {
    let volume = Folder::new();
    let mut pair = Pair::start(Modern, json!({"audit": {"dir": volume.path()}})).await;
    let (at_a, at_b) = pair.client(Modern).await;
    assert_eq!([echo(&at_a).await, echo(&at_b).await], ["ok", "ok"]);
    let chain_of = |gateway: &Gateway| {
        gateway.log().split_once("audit chain ").unwrap().1.split(',').next().unwrap().to_owned()
    };
    let (closed, killed) = (chain_of(&pair.a), chain_of(&pair.b));
    let registered =
        async || pair.valkey.command::<u32>(&["HLEN", "tollhouse:table:audit_chains:values"]).await;
    eventually("both chains to be registered", async || registered().await == 2).await;
    end(&mut pair.a, Signal::TERM).await;
    end(&mut pair.b, Signal::KILL).await;
    let verify =
        async |more: &[&str]| pair.a.folder.run(&[&["audit", "verify"], more].concat()).await;
    verify(&[]).await.expect(0, &[&closed, &killed, "OK"]);

    fs::remove_dir_all(volume.path().join(&killed)).unwrap();
    verify(&[]).await.expect(1, &[&format!("{killed}: the whole chain is missing")]);
    verify(&["--no-store"]).await.expect(0, &["OK"]);

    let files = fs::read_dir(volume.path().join(&closed)).unwrap().map(|it| it.unwrap().path());
    let file = files.into_iter().find(|path| path.extension().is_some()).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    let collected = text.trim_end().rsplit_once('\n').unwrap().0.to_owned() + "\n";
    let verified = pair.a.folder.run_with_input(&["audit", "verify", "-"], &collected).await;
    verified.expect(1, &[&format!("{closed}: the tail is cut off"), &killed]);

    pair.valkey.stop().await;
    pair.a.folder.run(&["audit", "verify"]).await.expect(2, &["--no-store"]);
}

#[tokio::test]
async fn the_chain_of_a_command_is_registered_too_and_one_can_be_forgotten() {
    let pair = Pair::start(Modern, json!({})).await;
    let registered =
        async || pair.valkey.command::<u32>(&["HLEN", "tollhouse:table:audit_chains:values"]).await;
    eventually("both chains to be registered", async || registered().await == 2).await;
    pair.b.folder.run(&["users", "suspend", "bob"]).await.expect(0, &[]);
    pair.a
        .folder
        .run(&["audit", "verify"])
        .await
        .expect(1, &["of commands-", "the whole chain is missing"]);

    let report = pair.a.folder.run(&["audit", "verify", "--json"]).await.json();
    let server = format!("--server=http://{}", pair.a.admin_address());
    for chain in column(&report["faults"], "chain") {
        pair.a
            .folder
            .run(&["audit", "forget", &chain, &server])
            .await
            .expect(0, &["no longer expected"]);
    }
    pair.a.folder.run(&["audit", "verify"]).await.expect(0, &["OK"]);
    pair.a
        .folder
        .run(&["audit", "search", "--event", "chain_forgotten"])
        .await
        .expect(0, &["commands-"]);
}
