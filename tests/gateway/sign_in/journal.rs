//! What `portico grants` leaves in the journal.

use std::fs;

use serde_json::json;

use super::flow::{App, start};
use crate::harness::{Launch, assert_mentions};

#[tokio::test]
async fn a_revocation_joins_the_gateways_journal_and_never_begins_one() {
    let mut gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    app.sign_in("ada").await;
    app.sign_in("bob").await;
    gateway.reported("signed_in", "").await;
    let launch = gateway.launch.clone();
    let revoke = async |caller| {
        let command = Launch::command(&[
            "grants",
            "--revoke",
            caller,
            "-c",
            launch.path("portico.yaml").to_str().unwrap(),
        ]);
        let output = command.env("PORTICO_STATE_DIR", launch.path("state")).output().await;
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    };
    revoke("user:ada").await;
    let [event] = &launch.events("grant_revoked")[..] else { panic!("not one event") };
    assert_eq!(event["subject"], "user:ada");
    assert_mentions(&event["detail"], "the operator ended it");

    gateway.stop().await;
    fs::remove_file(launch.path("state/calls.jsonl")).unwrap();
    revoke("user:bob").await;
    assert!(!launch.path("state/calls.jsonl").exists());
}
