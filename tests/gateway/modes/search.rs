//! What `gate_search_tools` finds by words alone.

use serde_json::json;

use super::{found, look_up, server};
use crate::{
    fixture::Fixture,
    harness::{Gateway, Profile, assert_mentions},
};

async fn typical_gateway() -> (Gateway, [Fixture; 4]) {
    let servers = [
        server("net", &[("fetch", "Fetches a URL and returns its contents as markdown.")]).await,
        server("graph", &[("add_observations", "Adds facts to entities in the knowledge graph.")]).await,
        server(
            "acme",
            &[("list_deals", "Lists them, newest first."), ("get_invoice", "You can have it by id.")],
        )
        .await,
        server("asia", &[("forecast", "查询城市的天气预报"), ("deliver", "メールを送信します")]).await,
    ];
    let mut upstreams = servers.each_ref().map(Fixture::upstream);
    upstreams[2] = servers[2].with(json!({"prefix": "", "description": "Customer accounts"}));
    (Gateway::start(json!({"catalog_mode": "lazy", "upstreams": upstreams})).await, servers)
}

#[tokio::test]
async fn requests_are_understood_in_everyday_words_with_typos_and_without_spaces() {
    let (gateway, _servers) = typical_gateway().await;
    let client = gateway.client(Profile::MODERN).await;
    for (query, tool) in [
        ("Open this website", "net__fetch"),
        ("remember that my sister was born in June", "graph__add_observations"),
        ("can you tell me about my deals?", "list_deals"),
        ("invocie", "get_invoice"),
        ("明天北京的天气怎么样", "asia__forecast"),
        ("メールを送りたい", "asia__deliver"),
    ] {
        assert_eq!(found(&client, query).await, [tool], "{query}");
    }
}

#[tokio::test]
async fn an_upstreams_name_and_description_find_its_tools_and_follow_a_reload() {
    let (gateway, servers) = typical_gateway().await;
    let client = gateway.client(Profile::LEGACY).await;
    for query in ["acme", "customers"] {
        assert_eq!(found(&client, query).await, ["get_invoice", "list_deals"], "{query}");
    }
    let upstream = servers[2].with(json!({"prefix": "", "description": "Sales"}));
    gateway.reload(json!({"catalog_mode": "lazy", "upstreams": [upstream]})).await;
    assert_eq!(found(&client, "sales").await.len(), 2);
    assert_eq!(found(&client, "customers").await.len(), 0);
}

#[tokio::test]
async fn the_answer_says_when_nothing_fits_and_when_it_only_guesses() {
    let (gateway, _servers) = typical_gateway().await;
    let client = gateway.client(Profile::LEGACY).await;
    let search = async |query| look_up(&client, "gate_search_tools", json!({"query": query})).await;
    let nothing = search("can you bake me a cake?").await;
    assert_eq!((&nothing["tools"], &nothing["matches"]), (&json!([]), &json!(0)));
    assert_mentions(&nothing["note"], "No tool fits");
    assert_mentions(&search("invocie").await["note"], "may not fit");
    let tool = json!({"name": "get_invoice", "description": "You can have it by id."});
    assert_eq!(search("invoice").await, json!({"tools": [tool], "matches": 1}));
}
