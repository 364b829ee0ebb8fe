//! How far a page reads for results, and how many pages are read at once.

use futures_util::future::{join_all, select_all};

use super::*;

const FILE: &str = "000000000001-20260101T000000.000Z.jsonl";

#[tokio::test]
async fn a_page_lacks_a_result_that_is_over_4_mib_away_and_the_record_has_it() {
    let gateway = start(&Upstream::start(Modern, Http), staff()).await;
    for (distance, outcome) in [(63, "ok"), (64, "")] {
        write_chain(&gateway, [vec![call(0)], filler(distance), vec![result(0)]].concat());
        assert_eq!(outcomes(&gateway).await, [outcome]);
    }
    assert_eq!(get(&gateway, "/audit/record?chain=old&seq=1").await["record"]["outcome"], "ok");
}

#[tokio::test]
async fn a_page_looks_for_no_more_results_once_it_has_read_64_mib_for_them() {
    let gateway = start(&Upstream::start(Modern, Http), staff()).await;
    // The search for the result of each call that has none reads its full 4 MiB.
    for (unanswered, outcome) in [(15, "ok"), (16, "")] {
        let earlier = (1..=unanswered).map(call).collect();
        write_chain(&gateway, [earlier, filler(65), vec![call(0), result(0)]].concat());
        assert_eq!(outcomes(&gateway).await[0], outcome);
    }
}

#[tokio::test]
async fn while_two_pages_wait_for_the_disk_a_third_gets_503_and_reports_go_on() {
    let gateway = start(&Upstream::start(Modern, Http), staff()).await;
    let (file, aside) = (old_chain(&gateway).join(FILE), gateway.folder.path().join("aside"));
    // Whoever opens a pipe for reading waits until it has a writer.
    drop(pipe_at(&file));
    let page = || api(&gateway, "bob-key", "GET", "/audit/page").send();
    let (first, _, waiting) = select_all([page(), page(), page()].map(Box::pin)).await;
    assert_eq!(first.status, 503);
    assert_mentions(&first.text, &["too many reports"]);
    get(&gateway, "/calls").await;

    fs::rename(&file, &aside).unwrap();
    let _writer = fs::File::options().read(true).write(true).open(&aside).unwrap();
    assert!(join_all(waiting).await.iter().all(|page| page.status == 200));
}

fn call(id: u64) -> Value {
    json!({"type": "call", "id": format!("{id:016x}"), "user": "alice"})
}

fn result(id: u64) -> Value {
    json!({"type": "result", "id": format!("{id:016x}"), "outcome": "ok"})
}

/// Events of just over 64 KiB.
fn filler(count: usize) -> Vec<Value> {
    vec![padded(json!({"type": "event"}), 64 << 10); count]
}

/// Of alice's calls, newest first.
async fn outcomes(gateway: &Gateway) -> Vec<String> {
    column(&get(gateway, "/audit/page?user=alice").await["records"], "outcome")
}

fn write_chain(gateway: &Gateway, records: Vec<Value>) {
    let lines = records.into_iter().zip(1..).map(|(record, seq)| {
        let head =
            json!({"v": 1, "chain": "old", "seq": seq, "time": "2026-01-01T00:00:00.000000Z"});
        format!("{}\n", merged(head, record))
    });
    fs::write(old_chain(gateway).join(FILE), lines.collect::<String>()).unwrap();
}

/// The folder of a chain beside the gateway's own.
fn old_chain(gateway: &Gateway) -> PathBuf {
    let folder = gateway.folder.path().join("state/audit/old");
    fs::create_dir_all(&folder).unwrap();
    folder
}
