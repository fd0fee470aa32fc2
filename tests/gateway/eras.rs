//! Which era an upstream is spoken to in.

use serde_json::json;

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Launch, Profile, Transport},
};

const BOTH: [Era; 2] = [Era::Legacy, Era::Modern];

#[tokio::test]
async fn an_http_upstream_with_both_eras_is_spoken_to_in_each_clients_own() {
    let up = Script::new("up", ServerTransport::Json, &BOTH).start().await;
    let gateway = Gateway::of(&[&up]).await;
    for profile in Profile::BOTH {
        assert_eq!(gateway.client(profile).await.call("up__run").await["era"], json!(profile.era()));
    }
}

#[tokio::test]
async fn a_shared_child_with_both_eras_gets_initialize_and_no_probe() {
    let up = Script::new("up", ServerTransport::Stdio, &BOTH).start().await;
    let gateway = Gateway::of(&[&up]).await;
    assert_eq!(gateway.client(Profile::MODERN).await.call("up__run").await["era"], json!(Era::Legacy));
    assert!(up.got("server/discover").is_empty());
}

#[tokio::test]
async fn a_child_that_serves_one_client_is_spoken_to_in_that_clients_era() {
    let up = Script::new("up", ServerTransport::Stdio, &BOTH).start().await;
    for (transport, instance) in [(Transport::Stdio, "shared"), (Transport::Http, "per_caller")] {
        for profile in Profile::BOTH {
            let launch = Launch::new(json!({"upstreams": [up.with(json!({"instance": instance}))]}));
            let (_gateway, client) = launch.connect(profile.over(transport)).await;
            assert_eq!(client.call("up__run").await["era"], json!(profile.era()));
        }
    }
}

#[tokio::test]
async fn a_configured_protocol_overrides_the_clients_era() {
    for server_transport in [ServerTransport::Stdio, ServerTransport::Json] {
        for (protocol, era) in [("legacy", Era::Legacy), ("modern", Era::Modern)] {
            let up = Script::new("up", server_transport, &BOTH).start().await;
            let gateway =
                Gateway::start(json!({"upstreams": [up.with(json!({"protocol": protocol}))]})).await;
            for profile in Profile::BOTH {
                assert_eq!(gateway.client(profile).await.call("up__run").await["era"], json!(era));
            }
        }
    }
}

#[tokio::test]
async fn an_old_child_that_exits_on_the_probe_or_ignores_it_comes_up_through_initialize() {
    for (reaction, processes) in [(vec![Step::Crash, Step::hang()], 2), (vec![Step::hang()], 1)] {
        let up = Script::child("up").before("server/discover", &reaction).start().await;
        let config = json!({"restart": {"enabled": false}, "upstreams": [up.upstream()]});
        let (_gateway, client) = Launch::new(config).connect(Profile::MODERN.over(Transport::Stdio)).await;
        assert_eq!(client.call("up__run").await["era"], json!(Era::Legacy));
        assert_eq!(up.processes.all().len(), processes);
    }
}

#[tokio::test]
async fn an_old_http_server_that_ignores_the_probe_comes_up_through_initialize() {
    let up = Script::new("up", ServerTransport::Json, &BOTH)
        .before("server/discover", &[Step::hang()])
        .start()
        .await;
    let gateway = Gateway::of(&[&up]).await;
    assert_eq!(gateway.client(Profile::MODERN).await.call("up__run").await["era"], json!(Era::Legacy));
}

#[tokio::test]
async fn a_modern_child_that_answers_the_probe_only_after_refusing_initialize_is_modern() {
    let up = Script::new("up", ServerTransport::Stdio, &[Era::Modern])
        .before("server/discover", &[Step::wait("awake")])
        .start()
        .await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let ((_gateway, client), ()) =
        tokio::join!(launch.connect(Profile::MODERN.over(Transport::Stdio)), async {
            up.wait_for(1, "initialize").await;
            up.open("awake");
        });
    assert_eq!(client.call("up__run").await["era"], json!(Era::Modern));
    assert_eq!(up.processes.all().len(), 1);
}

#[tokio::test]
async fn a_server_that_is_replaced_by_one_of_the_other_era_is_probed_again() {
    for (before, after) in [(Era::Legacy, Era::Modern), (Era::Modern, Era::Legacy)] {
        let mut up = Script::new("up", ServerTransport::Json, &[before]).start().await;
        let gateway =
            Gateway::start(json!({"restart": {"initial_backoff": "10ms"}, "upstreams": [up.upstream()]}))
                .await;
        up.script.lock().eras = vec![after];
        up.restart().await;
        gateway.log.nth(1, "a second start", |line| line.contains("up, speaking")).await;
        assert_eq!(gateway.client(Profile::LEGACY).await.call("up__run").await["era"], json!(after));
    }
}
