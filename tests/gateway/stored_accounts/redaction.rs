//! Keeping callers' tokens and secrets out of results.

use serde_json::json;

use super::{config, connect, database, keyed, legacy, modern, vault};
use crate::{
    fixture::{Script, Step},
    harness::{Client, Launch, MARKER, assert_omits, text_of},
    sign_in::flow::Page,
    upstream_oauth::rig::Rig,
};

/// What a client gets when the upstream answers with this text.
async fn echoed(client: &Client, text: &str) -> String {
    client.tools().await;
    text_of(&client.run("vault__run", &[Step::say(text)]).await.result().await).to_owned()
}

#[tokio::test]
async fn every_callers_tokens_are_redacted_for_all_even_before_they_have_called() {
    let rig = Rig::start().await;
    let names = ["ada", "bob", "cy", "dee", "eve"];
    let clients = names.map(|name| crate::harness::entry(name, json!({})));
    let launch = Launch::new(config(vault(&rig), json!({"clients": clients})));
    let mut gateway = launch.start().await;
    for name in names {
        connect(&rig, &gateway, name).await;
    }
    let tokens: Vec<_> = {
        let state = rig.state();
        state.access.keys().chain(state.refresh.keys()).cloned().collect()
    };
    for _ in ["at first", "after a restart"] {
        let ada = gateway.caller("ada", legacy()).await;
        assert_eq!(echoed(&ada, &tokens.join(" ")).await, [MARKER; 10].join(" "));
        gateway.stop().await;
        gateway = launch.start().await;
    }
}

#[tokio::test]
async fn a_key_is_redacted_for_its_owner_and_blanks_nothing_for_others() {
    const ADAS: &str = "the-quarterly-report";
    const BOBS: &str = "bobs-0123456789-key";
    let upstream = Script::remote("vault").start().await;
    let launch = Launch::new(config(upstream.with(keyed()), json!({})));
    let gateway = launch.start().await;
    Page::of_caller(&gateway, "ada").await.save("vault", "key", &format!(" {ADAS}\n")).await;
    Page::of_caller(&gateway, "bob").await.save("vault", "key", BOBS).await;
    let (ada, bob) = gateway.ada_and_bob(modern()).await;

    assert_eq!(echoed(&ada, ADAS).await, MARKER);
    assert_eq!(upstream.got("tools/call")[0].headers["x-key"], ADAS);
    assert_eq!(echoed(&bob, &format!("{ADAS} {BOBS}")).await, format!("{ADAS} {MARKER}"));
    let failure = Step::Fail(json!({"code": 1, "message": format!("{BOBS} is wrong")}));
    assert_eq!(bob.run("vault__run", &[failure]).await.error().await["message"], "*** is wrong");
    assert_eq!(gateway.journaled(3).await["error"].as_str().map(|error| error.contains("***")), Some(true));
    assert_omits(database(&launch), BOBS);
}
