//! The gateway as the OAuth client of an upstream.

mod issuers;
mod renewal;
pub mod rig;
mod signing_in;

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use self::rig::{MARK, Rig, SECRET};
use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Client, Era, MARKER, Profile, assert_has, assert_mentions, assert_omits, text_of, until},
};

const ADVICE: &str = "run `portico login vault`";

async fn failure(client: &Client) -> Value {
    client.run("vault__run", &[]).await.error().await
}

async fn assert_needs_sign_in(client: &Client) {
    let error = failure(client).await;
    assert_mentions(&error["message"], ADVICE);
    assert_eq!(error["data"]["reason"], "upstream_needs_sign_in", "{error}");
}

#[tokio::test]
async fn saved_lists_belong_to_one_sign_in() {
    let rig = Rig::start().await;
    let list = async || {
        let mut gateway = rig.command(&["serve"]).listening().await;
        let tools = gateway.client(Profile::LEGACY).await.tools().await;
        gateway.stop().await;
        tools
    };
    rig.sign_in().await;
    assert_eq!(list().await, ["vault__run"]);
    rig.upstream.script.lock().preludes.insert("initialize", vec![Step::hang()]);
    rig.configure(json!({"startup_wait": "0s"}), json!({"oauth": {}}));
    assert_eq!(list().await, ["vault__run"]);

    rig.command(&["logout", "vault"]).success().await;
    assert!(list().await.is_empty());
    rig.sign_in().await;
    assert!(list().await.is_empty());
}

#[tokio::test]
async fn a_running_gateway_notices_a_login_and_a_logout_on_every_transport() {
    for (server_transport, era) in [
        (ServerTransport::Json, Era::Legacy),
        (ServerTransport::Events, Era::Modern),
        (ServerTransport::Sse, Era::Legacy),
    ] {
        let rig = Rig::with(Script::new("vault", server_transport, &[era]), json!({})).await;
        let (gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
        gateway.reported("upstream_needs_sign_in", ADVICE).await;
        assert_needs_sign_in(&client).await;
        assert_eq!(rig.upstream.received.all().len(), 0);

        rig.sign_in().await;
        client.notified("notifications/tools/list_changed").await;
        assert_eq!(client.tools().await, ["vault__run"]);
        client.call("vault__run").await;
        rig.state().access.clear();
        client.call("vault__run").await;
        assert_eq!(rig.refreshes(), 1);

        // An issuer that revokes nothing leaves it to the gateway to notice.
        let valid_tokens = rig.state().access.clone();
        assert_mentions(rig.command(&["logout", "vault"]).success().await, "revoked");
        assert!(rig.state().access.is_empty());
        assert!(rig.state().refresh.is_empty());
        rig.state().access = valid_tokens;
        until("the logout", async || client.invoke("vault__run", json!({})).await["error"].is_object()).await;
        assert_needs_sign_in(&client).await;
        assert_mentions(rig.command(&["logout", "vault"]).success().await, "Nobody is signed in");
    }
}

#[tokio::test]
async fn doctor_call_and_catalog_use_the_login_under_the_configured_key() {
    let rig = Rig::start().await;
    let keyed = |key: &str| rig.configure(json!({"secret_key": key}), json!({"oauth": {}}));
    keyed("the-first-key-0123456789");
    let report = rig.command(&["doctor"]).failure().await;
    assert_mentions(report.lines().find(|line| line.starts_with("vault")).unwrap(), "needs sign-in");
    assert_mentions(report, ADVICE);
    assert_mentions(rig.command(&["doctor", "--json"]).failure().await, r#""needs_sign_in": true"#);
    assert_mentions(rig.command(&["call", "vault__run"]).failure().await, ADVICE);

    rig.sign_in().await;
    assert_mentions(rig.command(&["doctor"]).success().await, "1 OK");
    assert_mentions(rig.command(&["catalog"]).success().await, "vault");
    rig.command(&["call", "vault__run"]).success().await;
    assert_eq!(rig.upstream.got("tools/call").len(), 1);
    rig.command(&["serve"]).connect(Profile::MODERN).await.1.call("vault__run").await;

    keyed("the-second-key-0123456789");
    let report = rig.command(&["doctor"]).failure().await;
    assert_mentions(&report, "another secret_key");
    assert_mentions(&report, ADVICE);
    rig.sign_in().await;
    rig.command(&["doctor"]).success().await;
}

#[tokio::test]
async fn an_upstream_without_oauth_is_told_to_add_it() {
    let rig = Rig::start().await;
    rig.configure(json!({}), json!({}));
    assert_mentions(
        rig.command(&["doctor"]).failure().await,
        "add `oauth: {}` to it and run `portico login`",
    );
    assert_mentions(rig.command(&["login", "vault"]).failure().await, "add `oauth: {}`");
    assert_mentions(rig.command(&["logout", "other"]).failure().await, "no enabled upstream named `other`");
}

#[tokio::test]
async fn a_token_goes_to_its_own_url_alone() {
    let rig = Rig::start().await;
    let other = Script::remote("other").start().await;
    rig.configure(json!({}), json!({"oauth": {}, "relay_url": format!("http://{}", other.address)}));
    rig.sign_in().await;
    let (gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    client.call("vault__run").await;
    gateway.status_of("/vault/http/page").await;

    rig.configure(json!({}), json!({"oauth": {}, "url": other.upstream()["url"]}));
    gateway.signal(Signal::HUP);
    gateway.reported("config_reloaded", "restarted vault").await;
    assert_needs_sign_in(&client).await;
    let [relayed] = &other.received.all()[..] else { panic!("{:?}", other.received.all()) };
    assert_eq!(relayed.headers.get("authorization"), None);
}

#[tokio::test]
async fn tokens_appear_in_no_output_and_no_file_even_after_a_reload() {
    let rig = Rig::start().await;
    rig.configure(
        json!({"debug_payload_log": "state/payloads.jsonl", "log_level": "trace"}),
        json!({"oauth": {}}),
    );
    rig.sign_in().await;
    let (mut gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    rig.state().access.clear();
    client.call("vault__run").await;
    gateway.signal(Signal::HUP);
    gateway.reported("config_reloaded", "").await;

    let leaked_text = {
        let state = rig.state();
        format!("{} {} {SECRET}", state.access.keys().next().unwrap(), state.refresh.keys().next().unwrap())
    };
    assert_eq!(
        text_of(&client.run("vault__run", &[Step::say(&leaked_text)]).await.result().await),
        [MARKER; 3].join(" ")
    );
    let error = client
        .run("vault__run", &[Step::Fail(json!({"code": 1, "message": leaked_text}))])
        .await
        .error()
        .await;
    assert_eq!(error["message"], "*** *** ***");
    // The issuer quotes the refresh token that it refuses.
    rig.state().access.clear();
    rig.state().refresh.clear();
    assert_mentions(failure(&client).await, "invalid_grant: ***");

    gateway.stop().await;
    assert_omits(gateway.whole_log().await, MARK);
    let entries = fs::read_dir(rig.portico.path("state")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = entries.filter(|path| path.is_file()).collect();
    assert!(files.iter().any(|file| file.ends_with("state.db")), "{files:?}");
    files.iter().for_each(|file| assert_omits(String::from_utf8_lossy(&fs::read(file).unwrap()), MARK));
}

#[tokio::test]
async fn a_demand_for_more_scope_is_met_by_the_next_login() {
    let rig = Rig::start().await;
    assert_eq!(rig.sign_in().await["scope"], "read");
    rig.state().scope = Some("write");
    let (_gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    assert_mentions(failure(&client).await, &format!("needs the scope `write` for this; {ADVICE}"));
    assert_eq!(rig.sign_in().await["scope"], "read write");
    until("the new token", async || client.invoke("vault__run", json!({})).await["result"].is_object()).await;

    rig.configure(json!({}), json!({"oauth": {"scopes": ["list"]}}));
    assert_eq!(rig.sign_in().await["scope"], "list");
    assert_mentions(rig.command(&["call", "vault__run"]).failure().await, "to its `oauth.scopes`");
}

#[tokio::test]
async fn client_credentials_need_no_person() {
    let oauth =
        |secret: &str| json!({"grant": "client_credentials", "client_id": "robot", "client_secret": secret});
    let rig = Rig::with(Script::remote("vault"), oauth(SECRET)).await;
    let (mut gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    client.call("vault__run").await;
    rig.state().access.clear();
    client.call("vault__run").await;
    let requests = rig.issuer.requests.all();
    assert_eq!(requests.len(), 2);
    assert_has(&json!(requests[1]), json!({"grant_type": "client_credentials", "scope": "read"}));
    gateway.stop().await;
    assert_mentions(rig.command(&["login", "vault"]).success().await, "Signed in to vault");
    // A file where the state's folder should be.
    rig.command(&["call", "vault__run"])
        .env("PORTICO_STATE_DIR", rig.portico.path("portico.yaml"))
        .success()
        .await;

    rig.configure(json!({}), json!({"oauth": oauth("mistyped-s3cr3t")}));
    rig.state().access.clear();
    for command in [&["doctor"][..], &["login", "vault"]] {
        let complaint = rig.command(command).failure().await;
        assert_mentions(&complaint, "the issuer said invalid_grant");
        assert_omits(complaint, MARK);
    }
}
