//! The link, at each way in.

use http::Method;
use serde_json::json;

use super::{KEY, gateway_of, keyed, link_in, plain_clients};
use crate::{
    fixture::{Forge, Script},
    harness::{
        Gateway, Launch, Profile, Transport, assert_has, assert_mentions, assert_omits, entry, sample, token,
    },
    sign_in::flow::Page,
};

#[tokio::test]
async fn a_call_is_refused_with_a_link_and_works_once_its_caller_has_followed_that() {
    let up = Script::remote("up").start().await;
    let gateway = gateway_of(&up, json!({})).await;
    let [legacy, modern] = plain_clients();
    let mut links = Vec::new();
    for profile in [legacy, modern, legacy.over(Transport::Sse)] {
        let ada = gateway.caller("ada", profile).await;
        assert_eq!(ada.tools().await, ["up__run"]);
        links.push(link_in(&ada.invoke("up__run", json!({})).await["result"]));
    }
    let over_rest = gateway.endpoint("/up/tools/run").with_bearer(&token("ada")).exchange("{}").await.1;
    let link = link_in(&over_rest);
    assert_eq!(links, [link.as_str(); 3]);
    assert!(link.starts_with(&gateway.url("/account/connect/up?for=")), "{link}");
    assert!(up.got("tools/call").is_empty());

    assert_has(
        &gateway.journaled(4).await,
        json!({"upstream": "up", "tool": "run", "ok": false, "refusal": "needs_account"}),
    );
    let series =
        r#"portico_calls_total{upstream="up",method="tools/call",tool="run",outcome="needs_account"}"#;
    assert_eq!(sample(&gateway.metrics("ada").await, series), 4.0);

    let page = Page::default().open(&link).await.with_token(&token("ada")).await;
    assert_eq!(page.save("up", "key", KEY).await.badge("up"), "Connected");
    let (ada, bob) = gateway.ada_and_bob(legacy).await;
    assert_eq!(ada.call("up__run").await["tool"], "run");
    assert_ne!(link_in(&bob.invoke("up__run", json!({})).await["result"]), link);
}

#[tokio::test]
async fn prompts_resources_completion_and_subscriptions_fail_with_the_link_under_the_public_url() {
    let up = Script::remote("up").start().await;
    let gateway = gateway_of(&up, json!({"public_url": "https://gw.example.com/team"})).await;
    let reference =
        json!({"ref": {"type": "ref/prompt", "name": "up__greet"}, "argument": {"name": "a", "value": ""}});
    let requests = [
        ("prompts/get", json!({"name": "up__greet"})),
        ("resources/read", json!({"uri": "up://readme"})),
        ("completion/complete", reference),
        ("resources/subscribe", json!({"uri": "up://readme"})),
    ];
    // The modern era has no `resources/subscribe`.
    for (profile, count) in plain_clients().into_iter().zip([4, 3]) {
        let ada = gateway.caller("ada", profile).await;
        for (method, params) in &requests[..count] {
            let error = ada.error(method, params.clone()).await;
            assert_eq!(error["code"], 403);
            assert_has(&error["data"], json!({"reason": "needs_account", "retryable": false}));
            let link = error["data"]["url"].as_str().unwrap();
            assert!(link.starts_with("https://gw.example.com/team/account/connect/up?for="), "{link}");
            assert_mentions(&error["message"], link);
            assert!(up.got(method).is_empty());
        }
    }
}

#[tokio::test]
async fn git_shows_the_link_and_does_not_ask_for_another_password() {
    let forge = Forge::start().await;
    let up = Script::child("up").start().await;
    let upstream = up.with(json!({
        "relay_url": format!("http://127.0.0.1:{}", forge.port),
        "caller_secrets": {"key": "Your token"},
        "relay_headers": {"Authorization": "Bearer ${caller.secrets.key}"},
    }));
    let gateway =
        Gateway::start(json!({"clients": [entry("ada", json!({}))], "upstreams": [upstream]})).await;
    let url = format!("http://git:{}@{}/up/http/project.git", token("ada"), gateway.address);
    let said = String::from_utf8(forge.output(&["clone", &url]).await.stderr).unwrap();
    assert_mentions(&said, "remote: Upstream up needs your own key");
    assert_mentions(&said, &gateway.url("/account/connect/up?for="));
    assert_eq!(
        gateway.endpoint("/up/http/a").with_bearer(&token("ada")).send(Method::GET).await.status(),
        403
    );
    assert!(forge.requests.all().is_empty());
}

#[tokio::test]
async fn a_gateway_on_stdio_gives_no_link_to_a_page_that_it_does_not_serve() {
    let up = Script::remote("up").start().await;
    let launch = Launch::new(json!({"public_url": "https://gw.example.com", "upstreams": [keyed(&up)]}));
    let (_gateway, client) = launch.connect(Profile::LEGACY.over(Transport::Stdio)).await;
    let result = client.invoke("up__run", json!({})).await["result"].take();
    assert_eq!(result["_meta"]["portico/refusal"], json!({"reason": "needs_account"}));
    assert_mentions(&result, "open /account there");
    assert_omits(&result, "gw.example.com");
}
