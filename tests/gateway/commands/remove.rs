use serde_json::json;

use super::{add::add, printed::Printed};
use crate::{
    fixture::Script,
    harness::{Launch, Profile, assert_mentions, entry},
};

#[tokio::test]
async fn the_last_upstream_leaves_the_gateway_and_its_secret_stays_for_the_next_add() {
    let up = Script::child("up").start().await;
    let launch = Launch::command(&["serve"]);
    let flags = ["-e", "TOKEN=hunter2-hunter2"];
    add(&launch, "up", &up, &flags).await.success();
    let secrets = launch.read(".env");
    let gateway = launch.start().await;

    let printed = Printed::beside(&launch, &["remove", "up"]).await;
    assert_mentions(printed.success(), "no longer used: UPSTREAM_UP_TOKEN");
    assert_mentions(printed.success(), "stopped up");
    let client = gateway.client(Profile::LEGACY).await;
    assert!(client.tools().await.is_empty());

    add(&launch, "up", &up, &flags).await.success();
    assert_eq!(client.tools().await, ["up__run"]);
    assert_eq!(launch.read(".env"), secrets);
}

#[tokio::test]
async fn a_missing_file_or_name_is_a_failure() {
    let launch = Launch::command(&["remove", "gh"]);
    Printed::by(&launch).await.assert_fails(1, "there is no config file");
    let launch = launch.file("portico.yaml", "upstreams: [{ name: github, command: github }]");
    Printed::by(&launch).await.assert_fails(1, "no upstream named `gh`; it has github");
}

#[tokio::test]
async fn it_says_which_clients_and_profiles_still_name_the_upstream() {
    let launch = Launch::new(json!({
        "upstreams": [{"name": "git", "command": "git"}, {"name": "github", "command": "github"}],
        "clients": [entry("ada", json!({"deny": ["git/push"]})), entry("bob", json!({"allow": ["github", "*"]}))],
        "profiles": [{"name": "code", "allow": ["git"]}],
    }));
    assert_eq!(
        Printed::beside(&launch, &["remove", "git"]).await.success(),
        "Removed git from [folder]/portico.yaml\nStill named by client `ada`, profile `code`\n"
    );
}
