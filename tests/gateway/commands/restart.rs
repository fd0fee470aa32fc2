use serde_json::json;

use super::printed::Printed;
use crate::{
    fixture::{Script, Step},
    harness::{Gateway, assert_mentions},
};

#[tokio::test]
async fn it_returns_once_the_new_process_is_up_and_mentions_settings_that_wait_for_a_reload() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    assert_eq!(
        Printed::beside(&gateway.launch, &["restart", "up"]).await.success(),
        "up is up, with 1 tool\n"
    );
    assert_eq!(up.processes.all().len(), 2);
    gateway.reported("admin_action", "restarted the upstream").await;

    let changed = json!({"upstreams": [up.with(json!({"env": {"MODE": "new"}}))]});
    let launch = gateway.launch.clone().file("portico.yaml", changed.to_string());
    assert_mentions(Printed::beside(&launch, &["restart", "up"]).await.success(), "until `portico reload`");
}

#[tokio::test]
async fn a_failed_start_or_an_unknown_name_is_a_failure() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    Printed::beside(&gateway.launch, &["restart", "upp"]).await.assert_fails(1, "named `upp`; it has up");
    up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
    Printed::beside(&gateway.launch, &["restart", "up"]).await.assert_fails(1, "up exited (exit status: 3)");
}
