//! Secrets in what is sent to clients.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, Step},
    harness::{Client, Gateway, Launch, MARKER, Profile, assert_mentions, assert_omits, text_of},
};

const SECRET: &str = "sk/live\"é-0123456789";

async fn redacting(redact: Value) -> (Client, Fixture, Gateway) {
    let up = Script::child("up").start().await;
    let env = json!({"API_KEY": SECRET, "PIN_SECRET": "hunter2", "REGION": "${REGION}"});
    let launch = Launch::new(json!({"redact": redact, "upstreams": [up.with(json!({"env": env}))]}));
    let (gateway, client) = launch.env("REGION", "a-long-but-ordinary-value").connect(Profile::LEGACY).await;
    (client, up, gateway)
}

async fn echo(client: &Client, result: &Value) -> Value {
    client.run("up__run", &[Step::Return(result.clone())]).await.result().await
}

#[tokio::test]
async fn a_secret_is_found_however_the_json_escapes_it() {
    let (client, _up, _gateway) = redacting(json!({})).await;
    let all_escaped: String = SECRET.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
    let nested = json!(json!(SECRET).to_string()).to_string();
    for (spelt, expected) in [
        (r#""a sk/live\"é-0123456789 b""#.to_owned(), "a *** b"),
        (r#""sk\/live\"\u00e9-0123456789""#.into(), "***"),
        (format!(r#""{all_escaped}""#), "***"),
        (nested, r#""***""#),
        (r#""?key=sk%2Flive%22%C3%A9-0123456789""#.into(), "?key=***"),
    ] {
        // A large message has its escapes found by other code.
        for blanks in [0, 5000] {
            let content = format!(r#"[{:blanks$}{{"type":"text","text":{spelt}}}]"#, "");
            let raw = Step::raw_result(&format!(r#"{{"content":{content}}}"#));
            let result = client.run("up__run", &[raw, Step::hang()]).await.result().await;
            assert_eq!(
                (text_of(&result), &result["_meta"]["portico/redacted"]),
                (&*expected.replace("***", MARKER), &json!(true))
            );
        }
    }
}

#[tokio::test]
async fn short_secrets_and_long_variables_are_kept_out_of_errors_but_left_in_results() {
    let (client, _up, _gateway) = redacting(json!({})).await;
    let text = "hunter2 in a-long-but-ordinary-value";
    let result = json!({"content": [{"type": "text", "text": text}]});
    assert_eq!(echo(&client, &result).await, result);
    let error = |text| json!({"code": 7, "message": text, "data": {"cause": [text]}});
    assert_eq!(client.run("up__run", &[Step::Fail(error(text))]).await.error().await, error("*** in ***"));
}

#[tokio::test]
async fn no_reply_confirms_a_guess_at_a_secret_or_at_its_start() {
    let (client, _up, _gateway) = redacting(json!({})).await;
    let start = "sk/live\"é-01234…";
    assert_eq!(text_of(&client.run("up__run", &[Step::say(start)]).await.result().await), start);
    assert_eq!(client.run("hunter2", &[]).await.error().await["message"], "Unknown tool: hunter2");
}

#[tokio::test]
async fn what_the_bridge_acts_on_is_never_altered() {
    let (client, _up, _gateway) = redacting(json!({"patterns": ["[0-9a-f]{8}"]})).await;
    let result = |meta| json!({"content": [], "_meta": meta});
    for order in ["gateway/exec", "gateway/watch"] {
        let matched = result(json!({order: {"args": ["0123abcd"]}}));
        assert_eq!(echo(&client, &matched).await, matched);
        let leaking = Step::Return(result(json!({order: {"args": [SECRET]}})));
        assert_mentions(client.run("up__run", &[leaking]).await.error().await, "result is withheld");
    }
    let events = |text| json!({"cursor": "0123abcd", "events": [text]});
    let polled =
        echo(&client, &result(json!({"gateway/events": events("0123abcd"), "own": "0123abcd"}))).await;
    assert_eq!(
        (&polled["_meta"]["gateway/events"], &polled["_meta"]["own"]),
        (&events(MARKER), &json!(MARKER))
    );
}

#[tokio::test]
async fn patterns_replace_text_but_neither_binary_data_nor_protocol_fields() {
    let (client, _up, _gateway) = redacting(json!({"patterns": ["AKIA[A-Z]{4}", "image"]})).await;
    let result = |key: &str| {
        json!({
            "content": [
                {"type": "text", "text": key},
                {"data": "AKIAABCD", "type": "image", "mimeType": "image/png"},
                {"type": "resource", "resource": {"uri": "up://file", "blob": "AKIAABCD"}},
            ],
            "structuredContent": {"data": key, "count": 9_007_199_254_740_993_u64},
            "nextCursor": "AKIAABCD",
        })
    };
    let mut expected = result(MARKER);
    expected["_meta"] = json!({"portico/redacted": true});
    assert_eq!(echo(&client, &result("AKIAABCD")).await, expected);
}

/// A result that holds a file in each place where base64 travels.
fn with_file(base64: &str) -> Value {
    json!({
        "content": [
            {"type": "resource", "resource": {"uri": "up://.env", "blob": base64}},
            {"data": base64, "type": "image", "mimeType": "image/svg+xml"},
            {"type": "audio", "mimeType": "audio/wav", "data": base64},
        ],
        "structuredContent": {"copy": base64},
    })
}

/// The ways in which servers write base64: standard, for URLs, and in short lines.
fn encodings(file: &[u8]) -> [String; 3] {
    let lines: Vec<_> = file.chunks(12).map(|line| BASE64_STANDARD.encode(line)).collect();
    [BASE64_STANDARD.encode(file), BASE64_URL_SAFE_NO_PAD.encode(file), lines.join("\r\n")]
}

#[tokio::test]
async fn a_secret_in_a_blob_becomes_the_marker_and_the_rest_of_the_file_stays() {
    let (client, _up, _gateway) = redacting(json!({})).await;
    for offset in 0..3 {
        let file = |key: &str, pin: &str| {
            let text = format!("{:offset$}API_KEY={key}\nPIN_SECRET={pin}\n# hunter2\n", "");
            [b"\xfb\xff\xfe\0", text.as_bytes(), b"\xc3"].concat()
        };
        let mut expected = with_file(&BASE64_STANDARD.encode(file(MARKER, MARKER)));
        expected["_meta"] = json!({"portico/redacted": true});
        for base64 in encodings(&file(SECRET, "hunter2")) {
            assert_eq!(echo(&client, &with_file(&base64)).await, expected, "{base64}");
        }
        let escaped = with_file(&BASE64_STANDARD.encode(file(SECRET, "hunter2"))).to_string();
        let raw = Step::raw_result(&escaped.replace('/', r"\/").replace('+', r"\u002B"));
        assert_eq!(client.run("up__run", &[raw, Step::hang()]).await.result().await, expected);

        let written_back = json!({"file": expected["content"][0]["resource"]["blob"]});
        let refusal = client.invoke("up__run", written_back).await;
        assert_mentions(text_of(&refusal["result"]), "would destroy the secret");
    }
}

#[tokio::test]
async fn a_secret_in_the_blob_of_a_resource_that_is_read_becomes_the_marker() {
    let (client, up, _gateway) = redacting(json!({})).await;
    let contents = |key: &str| json!([{"uri": "up://readme", "blob": BASE64_STANDARD.encode(key)}]);
    let answer = vec![Step::Return(json!({"contents": contents(SECRET)}))];
    up.script.lock().preludes.insert("resources/read", answer);
    let result = client.result("resources/read", json!({"uri": "up://readme"})).await;
    assert_eq!(result["contents"], contents(MARKER));
}

#[tokio::test]
async fn a_secret_in_a_blob_is_found_in_a_data_url_and_despite_stray_bits_at_the_end() {
    let (client, _up, _gateway) = redacting(json!({})).await;
    let url = |key: &str| format!("data:image/svg+xml;base64,{}", BASE64_STANDARD.encode(key));
    assert_eq!(echo(&client, &with_file(&url(SECRET))).await["content"], with_file(&url(MARKER))["content"]);

    // The last byte is alone in its group, so `eA==` and `eB==` both stand for it.
    let spaces = " ".repeat(3 - SECRET.len() % 3);
    let file = |key: &str| BASE64_STANDARD.encode(format!("{key}{spaces}x"));
    let result = echo(&client, &with_file(&file(SECRET).replace("eA==", "eB=="))).await;
    assert_eq!(result["content"], with_file(&file(MARKER))["content"]);
}

#[tokio::test]
async fn a_blob_without_a_secret_keeps_every_byte() {
    let (client, _up, _gateway) = redacting(json!({"patterns": ["AKIA[A-Z]{4}"]})).await;
    let file = b"\xfb\xff\xfe AKIAABCD hunter2 sk/live 0123456789";
    for base64 in encodings(file).into_iter().chain(["not base64!".into(), String::new()]) {
        assert_eq!(echo(&client, &with_file(&base64)).await, with_file(&base64));
    }
}

#[tokio::test]
async fn with_results_off_only_errors_and_logs_are_redacted() {
    let (client, _up, gateway) = redacting(json!({"results": false})).await;
    let steps = [Step::Stderr(format!("using {SECRET}"), 1), Step::say(SECRET)];
    assert_eq!(text_of(&client.run("up__run", &steps).await.result().await), SECRET);
    assert_mentions(gateway.logged("using").await, "using ***");
    let error =
        client.run("up__run", &[Step::Fail(json!({"code": 1, "message": SECRET}))]).await.error().await;
    assert_eq!(error["message"], "***");
}

#[tokio::test]
async fn messages_outside_any_call_are_redacted_too() {
    let (client, up, _gateway) = redacting(json!({})).await;
    client.watch(&["up://readme"]).await;
    client.set_log_level("info").await;
    client.call("up__run").await;
    for (method, params) in [
        ("notifications/message", json!({"level": "error", "data": SECRET})),
        ("notifications/resources/updated", json!({"uri": "up://readme", "title": SECRET})),
    ] {
        up.announce(method, params);
        let heard = client.notified(method).await;
        assert_mentions(&heard, MARKER);
        assert_omits(heard, "0123456789");
    }
}

#[tokio::test]
async fn a_resource_whose_uri_holds_a_secret_is_not_listed_and_a_name_is_redacted() {
    let mut script = Script::child("up");
    let password = "database-password-0123";
    let address = format!("db://app:{password}@host");
    script.resources = vec![json!({"name": "a", "uri": address}), json!({"name": address, "uri": "up://b"})];
    script.templates = vec![json!({"name": "c", "uriTemplate": format!("{address}/{{table}}")})];
    let up = script.start().await;
    let gateway =
        Gateway::start(json!({"upstreams": [up.with(json!({"env": {"DB_PASSWORD": password}}))]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    let listed = json!([{"name": format!("db://app:{MARKER}@host"), "uri": "up://b"}]);
    assert_eq!(client.result("resources/list", json!({})).await["resources"], listed);
    assert_eq!(client.result("resources/templates/list", json!({})).await["resourceTemplates"], json!([]));
    assert_omits(gateway.reported("entry_withheld", "holds a secret").await, password);
}
