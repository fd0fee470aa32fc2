//! A model reads something that holds a secret, and writes it back.

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, Step},
    harness::{Gateway, Launch, MARKER, Profile, assert_has, assert_mentions, assert_omits, text_of},
};

const SECRET: &str = "the-key-0123456789";

async fn with_secret(redact: Value) -> (Fixture, Gateway) {
    let up = Script::child("up").start().await;
    let config = json!({"redact": redact, "upstreams": [up.with(json!({"env": {"API_KEY": SECRET}}))]});
    (up, Gateway::start(config).await)
}

#[tokio::test]
async fn a_call_that_holds_the_marker_is_refused_and_the_model_is_told_why() {
    let (up, gateway) = with_secret(json!({})).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        up.script.lock().preludes.insert("tools/call", vec![Step::say(&format!("KEY={SECRET}\n"))]);
        let read = client.invoke("up__run", json!({})).await;
        let read = text_of(&read["result"]);
        assert_eq!(read, format!("KEY={MARKER}\n"));

        let edited = json!({"files": [{"text": format!("{read}MORE=1\n")}]});
        let refusal = client.invoke("up__run", edited.clone()).await["result"].take();
        assert_eq!(refusal["isError"], true);
        assert_has(&refusal["_meta"], json!({"portico/refusal": {"reason": "redacted_argument"}}));
        assert_mentions(text_of(&refusal), "would destroy the secret");

        let prompt = json!({"name": "up__greet", "arguments": {"text": read}});
        assert_mentions(client.error("prompts/get", prompt).await, "would destroy the secret");
        let over_rest = gateway.endpoint("/up/tools/run").post(edited).await.text().await.unwrap();
        assert_mentions(over_rest, "redacted_argument");
    }
    assert_eq!((up.got("tools/call").len(), up.got("prompts/get").len()), (2, 0));
}

#[tokio::test]
async fn an_answer_that_holds_the_marker_does_not_reach_the_upstream_either() {
    let (_up, gateway) = with_secret(json!({})).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        let mut call = client.run("up__run", &[Step::sample()]).await;
        let question = call.question().await;
        let text = json!({"type": "text", "text": MARKER});
        call.answer(&question, &json!({"role": "assistant", "model": "m", "content": text})).await;
        let answers = call.call_info().await["answers"].take();
        assert_mentions(&answers, "withheld");
        assert_omits(&answers, MARKER);
    }
}

#[tokio::test]
async fn stars_pass_and_so_does_the_marker_where_results_are_not_redacted() {
    for (redact, text) in [(json!({}), "a *** b"), (json!({"results": false}), MARKER)] {
        let (up, gateway) = with_secret(redact).await;
        gateway.client(Profile::LEGACY).await.invoke("up__run", json!({"text": text})).await;
        assert_eq!(up.got("tools/call")[0].message["params"]["arguments"]["text"], text);
    }
}

#[tokio::test]
async fn what_redaction_leaves_is_no_credential() {
    let up = Script::child("up").start().await;
    let config = json!({"auth_token": "${GATEWAY_TOKEN}", "upstreams": [up.with(json!({"env": {"API_KEY": "${API_KEY}"}}))]});
    let dotenv = |token: &str, key: &str| format!("GATEWAY_TOKEN={token}\nAPI_KEY={key}\n");
    let token = "a-real-token-0123456789";
    let launch = Launch::new(config.clone());
    let gateway = launch.clone().file(".env", dotenv(token, SECRET)).start().await;
    for left in ["***", MARKER] {
        for (name, contents) in [("GATEWAY_TOKEN", dotenv(left, SECRET)), ("API_KEY", dotenv(token, left))] {
            let launch = launch.clone().file(".env", contents);
            let reload_line = gateway.reload(&config).await;
            assert_mentions(&reload_line, "config_rejected");
            assert_mentions(&reload_line, name);
            assert_mentions(launch.failure().await, "put the real value back");
        }
        assert_eq!((gateway.status_for_token(left).await, gateway.status_for_token(token).await), (401, 200));
    }
    for name in ["PORTICO_AUTH_TOKEN", "ALLOWED_TOKENS", "PORTICO_SECRET_KEY"] {
        let launch = Launch::new(json!({"upstreams": [up.upstream()]})).env(name, MARKER);
        assert_mentions(launch.failure().await, "put the real value back");
    }
}
