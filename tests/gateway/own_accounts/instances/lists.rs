//! What each caller sees listed, where that depends on who asks.

use serde_json::json;

use super::{TOOLS_CHANGED, USUAL, guarded, header, is_up, keyed, refusal, team, tools};
use crate::harness::{Gateway, Launch, Profile, assert_mentions, until};

#[tokio::test]
async fn each_caller_sees_its_own_lists_without_calling_and_nobody_elses_after_a_restart_too() {
    let up = guarded().start().await;
    // A list that waited for the upstream would outlast the test.
    let mut config = team(USUAL, keyed(&up, json!({})));
    config["startup_wait"] = "1h".into();
    let launch = Launch::new(config);
    for profile in Profile::BOTH {
        let mut gateway = launch.start().await;
        let eve = gateway.caller("eve", profile.declaring("{}")).await;
        let (ada, bob) = gateway.ada_and_bob(profile).await;
        assert_eq!(tools(&ada).await, ["up__ada"]);
        // A client may have kept its list from before the restart.
        assert_eq!(bob.call("up__bob").await["tool"], "bob");
        assert_eq!(tools(&bob).await, ["up__bob"]);
        assert_mentions(bob.run("up__ada", &[]).await.error().await, "Unknown tool");
        assert_eq!(tools(&eve).await, [""; 0]);
        assert_eq!(refusal(&eve, "up__ada").await, "needs_account");
        assert!(is_up(&gateway).await);
        gateway.stop().await;
        assert_eq!(gateway.launch.events("upstream_start_failed").len(), 0);
    }
    let config = launch.read("portico.yaml");
    Launch::command(&["doctor"]).file("portico.yaml", config).success().await;
}

#[tokio::test]
async fn a_caller_is_told_when_a_key_comes_changes_and_goes() {
    let up = guarded().start().await;
    let gateway = Gateway::start(team(&[], keyed(&up, json!({})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    for owner in [Some("ada"), Some("other"), None] {
        ada.inbox.drain();
        let keys = Vec::from_iter(owner.map(|owner| ("ada", owner)));
        gateway.reload(team(&keys, keyed(&up, json!({})))).await;
        ada.notified(TOOLS_CHANGED).await;
        assert_eq!(tools(&ada).await, Vec::from_iter(owner.map(|owner| format!("up__{owner}"))));
    }
    assert_eq!(tools(&bob).await, [""; 0]);
    assert!(bob.notified_values(TOOLS_CHANGED, "").is_empty());
}

#[tokio::test]
async fn lists_outlast_an_idle_session_so_that_no_client_is_told_to_list_again() {
    let up = guarded().start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({"idle_timeout": "100ms"})))).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    assert_eq!(tools(&ada).await, ["up__ada"]);
    ada.notified(TOOLS_CHANGED).await;
    let ended = || up.received.matching(|got| got.verb == "DELETE" && header(got, "who") == "ada").len();
    until("the session to end", async || ended() == 1).await;
    ada.call("up__ada").await;
    until("the next to end", async || ended() == 2).await;
    assert!(ada.notified_values(TOOLS_CHANGED, "").is_empty());
}
