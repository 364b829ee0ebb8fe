//! The console's files, and the operations of the admin API that its pages are made from.
//! `tests/interop/console.test.js` drives the pages themselves.

mod audit;
mod bounds;
mod catalog;
mod chains;
mod files;
mod overview;
mod trial;

use std::fs;
use std::path::PathBuf;

use crate::admin::{api, generated_token, get, signed_in, staff, staff_with_policy, start};
use crate::harness::*;

async fn post(gateway: &Gateway, token: &str, path: &str, input: Value) -> Value {
    let reply = api(gateway, token, "POST", path).body(input).send().await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.body
}

/// A result is written just after its call is answered.
async fn written(gateway: &Gateway, results: usize) {
    until("the results to be written", || {
        let files = log_files(gateway).into_iter().map(|file| fs::read_to_string(file).unwrap());
        files.map(|text| text.matches(r#""outcome":"#).count()).sum::<usize>() >= results
    })
    .await;
}

/// Of the gateways' chains, oldest first.
fn log_files(gateway: &Gateway) -> Vec<PathBuf> {
    let list = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        list(gateway.folder.path().join("state/audit")).flat_map(list).collect();
    files.retain(|file| file.extension().is_some() && file.to_string_lossy().contains("gateway-"));
    files.sort();
    files
}
