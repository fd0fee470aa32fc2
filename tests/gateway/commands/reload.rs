use serde_json::json;

use super::{printed::Printed, status::gateways};
use crate::{
    fixture::Script,
    harness::{Gateway, Launch, Profile, assert_has, assert_mentions},
};

#[tokio::test]
async fn it_says_what_changed() {
    let (old, new) = tokio::join!(Script::child("old").start(), Script::child("new").start());
    let gateway = Gateway::of(&[&old]).await;
    let launch =
        gateway.launch.clone().file("portico.yaml", json!({"upstreams": [new.upstream()]}).to_string());
    let printed = Printed::beside(&launch, &["reload"]).await;
    assert_mentions(printed.success(), "the configuration is reloaded; started new; stopped old");
    assert_eq!(gateway.client(Profile::LEGACY).await.tools().await, ["new__run"]);
    assert_eq!(gateway.reported("admin_action", "asked for a reload").await["subject"], "(command line)");
}

#[tokio::test]
async fn a_file_that_no_longer_parses_is_refused_by_the_gateway_that_it_still_leads_to() {
    let launch = Launch::command(&["serve"]).unset("PORTICO_STATE_DIR");
    let gateway = launch.file("portico.yaml", "state_dir: kept\nupstreams: []\n").start().await;
    let launch = gateway.launch.clone().file("portico.yaml", "state_dir: kept\nupstreams: [{\n");
    let refusal = "the running configuration stays: [folder]/portico.yaml:";
    Printed::beside(&launch, &["reload"]).await.assert_fails(1, refusal);

    let printed = Printed::beside(&launch, &["reload", "--json"]).await;
    assert_eq!(printed.code, 1);
    let report: serde_json::Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_has(&report["gateways"][0], json!({"ok": false, "pid": gateway.child.id()}));
    assert_eq!(gateways(&launch).await.len(), 1);
}

#[tokio::test]
async fn the_demo_has_nothing_to_reload() {
    let gateway = Launch::command(&["serve", "--demo"]).start().await;
    Printed::beside(&gateway.launch, &["reload"]).await.assert_fails(1, "no config file");
}
