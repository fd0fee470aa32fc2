//! A catalog so large that what is derived from it is made off the runtime.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, Step, tool},
    harness::{Gateway, Profile, merged, text_of},
};

const TOOLS: usize = 1000;

#[tokio::test]
async fn it_is_listed_searched_described_and_called_like_a_small_one() {
    let described = |number| {
        merged(
            tool(&format!("tool{number}")),
            json!({"description": format!("word{number} {}", "filler ".repeat(30))}),
        )
    };
    let up = Script { tools: (0..TOOLS).map(described).collect(), ..Script::child("up") }.start().await;
    let upstream = up.with(json!({"expose": true, "max_result_bytes": 1000}));
    let gateway = Gateway::start(json!({"catalog_mode": "lazy", "upstreams": [upstream]})).await;
    let client = gateway.client(Profile::LEGACY).await;

    assert_eq!(client.tools().await.iter().filter(|name| name.starts_with("up__")).count(), TOOLS);
    let found = client.invoke("gate_search_tools", json!({"query": "word777"})).await;
    let found: Value = serde_json::from_str(text_of(&found["result"])).unwrap();
    assert_eq!((&found["tools"][0]["name"], &found["matches"]), (&json!("up__tool777"), &json!(1)));
    let description: Value = serde_json::from_str(&gateway.endpoint("/openapi.json").page().await).unwrap();
    assert!(description["paths"]["/up/tools/tool999"]["post"].is_object());
    let result = client.run("up__tool1", &[Step::Progress(1), Step::Bulk(1 << 20)]).await.result().await;
    assert_eq!(result["_meta"]["portico/truncated"], true);
}
