//! `max_result_bytes`, and reading on with `gate_read_result`.

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, Step, tool},
    harness::{Client, Gateway, MARKER, Profile, assert_has, assert_omits, entry, merged, text_of, token},
};

const LIMIT: usize = 1000;
const NOTICE: &str = "\n[truncated by portico: ";
const SECRET: &str = "ZQXJ-ZQXJ-ZQXJ-ZQXJ-ZQXJ";

async fn limited() -> (Gateway, Fixture) {
    let tools = vec![merged(tool("run"), json!({"outputSchema": {"type": "object"}}))];
    let up = Script { tools, ..Script::child("up") }.start().await;
    (Gateway::shared(up.with(json!({"max_result_bytes": LIMIT, "env": {"API_KEY": SECRET}}))).await, up)
}

/// The text before the notice, and the arguments for reading on if there is one.
fn split(result: &Value) -> (&str, Option<Value>) {
    assert!(result.to_string().len() <= LIMIT, "{result}");
    let Some((shown, notice)) = text_of(result).split_once(NOTICE) else { return (text_of(result), None) };
    assert_eq!(result["_meta"]["portico/truncated"], true);
    let offset: u64 = notice.strip_suffix(']').unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    (shown, Some(json!({"handle": notice.split('"').nth(1).unwrap(), "offset": offset})))
}

async fn read_through(client: &Client, mut result: Value) -> String {
    let mut whole = String::new();
    loop {
        let (shown, next) = split(&result);
        whole += shown;
        let Some(arguments) = next else { return whole };
        result = client.invoke("gate_read_result", arguments).await["result"].take();
    }
}

#[tokio::test]
async fn every_page_fits_is_cut_between_characters_and_nothing_is_lost() {
    let (gateway, _up) = limited().await;
    for profile in Profile::BOTH {
        let client = gateway.caller("ada", profile).await;
        for (shift, filler) in [(0, "🦀"), (1, "🦀"), (2, "🦀"), (3, "🦀"), (0, "\"\\\n\u{1}é")] {
            let text = "x".repeat(shift) + &filler.repeat(600);
            let result = client.run("up__run", &[Step::say(&text)]).await.result().await;
            assert_eq!(read_through(&client, result).await, text);
        }
        let small = client.run("up__run", &[]).await.result().await;
        assert!(small["structuredContent"].is_object() && small["_meta"]["portico/truncated"].is_null());
    }
}

#[tokio::test]
async fn structured_content_gives_way_to_text_and_no_output_schema_is_promised() {
    let (gateway, _up) = limited().await;
    let payload = json!({"rows": vec!["a row of the table"; 200]});
    for profile in Profile::BOTH {
        let client = gateway.caller("ada", profile).await;
        assert_omits(client.result("tools/list", json!({})).await, "outputSchema");
        for content in [json!([{"type": "text", "text": payload.to_string()}]), json!([])] {
            let returned = Step::Return(json!({"content": content, "structuredContent": payload}));
            let result = client.run("up__run", &[returned]).await.result().await;
            assert_eq!(result.get("structuredContent"), None);
            assert_eq!(read_through(&client, result).await, payload.to_string());
        }
    }
}

#[tokio::test]
async fn no_part_of_a_secret_across_the_limit_survives() {
    let (gateway, _up) = limited().await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    let cut = split(&client.run("up__run", &[Step::Bulk(3000)]).await.result().await).0.len();
    for before in (cut - 60..cut + 10).step_by(7) {
        let around = |middle| format!("{}{middle}{}", "x".repeat(before), "y".repeat(LIMIT));
        let result = client.run("up__run", &[Step::say(&around(SECRET))]).await.result().await;
        assert_eq!(read_through(&client, result).await, around(MARKER));
    }
}

#[tokio::test]
async fn a_handle_serves_only_its_caller() {
    let (gateway, _up) = limited().await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let arguments = split(&ada.run("up__run", &[Step::Bulk(1200)]).await.result().await).1.unwrap();
    let unknown = bob.invoke("gate_read_result", json!({"handle": "0123456789abcdef"})).await["error"].take();
    assert_eq!(unknown["code"], -32602);
    assert_eq!(bob.invoke("gate_read_result", arguments.clone()).await["error"], unknown);

    let again = gateway.caller("ada", Profile::MODERN).await;
    assert!(text_of(&again.invoke("gate_read_result", arguments.clone()).await["result"]).starts_with("xxx"));
    for offset in [json!(-1), json!(1201), json!("soon")] {
        let arguments = merged(arguments.clone(), json!({"offset": offset}));
        assert_eq!(again.invoke("gate_read_result", arguments).await["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn a_new_caller_with_a_removed_callers_name_cannot_read_on() {
    let (gateway, up) = limited().await;
    let result =
        gateway.caller("ada", Profile::LEGACY).await.run("up__run", &[Step::Bulk(1200)]).await.result().await;
    for callers in [["bob", "eve"], ["bob", "ada"]] {
        let clients = callers.map(|name| entry(name, json!({})));
        gateway
            .reload(json!({"clients": clients, "upstreams": [up.with(json!({"max_result_bytes": LIMIT}))]}))
            .await;
    }
    let newcomer = gateway.caller("ada", Profile::LEGACY).await;
    assert_eq!(newcomer.invoke("gate_read_result", split(&result).1.unwrap()).await["error"]["code"], -32602);
}

#[tokio::test]
async fn gate_read_result_exists_only_where_there_is_a_limit() {
    let (gateway, up) = limited().await;
    for (path, name) in [("/mcp", "up__run"), ("/mcp/up", "run")] {
        let endpoint = gateway.endpoint(path).with_bearer(&token("ada"));
        let client = Client::over_http(endpoint, Profile::LEGACY).await;
        let mut tools = client.tools().await;
        tools.sort();
        assert_eq!(tools, ["gate_read_result", name]);
        let result = client.run(name, &[Step::Bulk(3000)]).await.result().await;
        assert_eq!(read_through(&client, result).await.len(), 3000);
    }
    let unlimited = Gateway::of(&[&up]).await;
    let client = unlimited.client(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["up__run"]);
    assert_eq!(
        client.invoke("gate_read_result", json!({})).await["error"]["message"],
        "Unknown tool: gate_read_result"
    );
}

#[tokio::test]
async fn a_binary_block_is_never_cut_and_a_result_left_over_the_limit_says_so() {
    let (gateway, _up) = limited().await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    let image = json!({"type": "image", "mimeType": "image/png", "data": "QUJD".repeat(1000)});
    let original = json!({"content": [{"type": "text", "text": "x".repeat(5000)}, image]});
    let result = client.run("up__run", &[Step::Return(original.clone())]).await.result().await;
    assert_eq!(result["content"][1], image);
    assert!(text_of(&result).len() <= LIMIT && text_of(&result).contains(NOTICE), "{result}");
    let sizes = json!({"limitBytes": LIMIT, "resultBytes": original.to_string().len()});
    assert_has(&result["_meta"], json!({"portico/truncated": true, "portico/result-over-limit": sizes}));
    let event = gateway.reported("result_truncation_skipped", "max_result_bytes").await;
    assert_has(&event, json!({"upstream": "up", "subject": "run"}));
}

#[tokio::test]
async fn the_catalogs_own_tools_are_held_to_the_limit_too() {
    let tools = vec![merged(tool("run"), json!({"description": "word ".repeat(LIMIT)}))];
    let up = Script { tools, ..Script::child("up") }.start().await;
    let config = json!({"catalog_mode": "lazy", "max_result_bytes": LIMIT, "upstreams": [up.upstream()]});
    let gateway = Gateway::start(config).await;
    let client = gateway.client(Profile::MODERN).await;
    let described = client.invoke("gate_describe", json!({"name": "up__run"})).await["result"].take();
    assert!(read_through(&client, described).await.contains(&"word ".repeat(LIMIT)));
}
