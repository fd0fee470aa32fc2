//! Searching with `search.embeddings`.

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    embedding_endpoint::{Behaviour, EmbeddingEndpoint, KEY},
    found, look_up, server,
};
use crate::{
    fixture::Fixture,
    harness::{
        Client, Gateway, Launch, Profile, assert_mentions, assert_omits, column, entry, merged, until,
    },
};

const TOOLS: [(&str, &str); 3] =
    [("forecast", "The weather tomorrow"), ("payRoll", "Moves money"), ("play", "Starts music")];
const TEXTS: [&str; 3] = ["forecast: The weather tomorrow", "pay roll: Moves money", "play: Starts music"];

fn config(up: &Fixture, endpoint: &EmbeddingEndpoint) -> Value {
    json!({"catalog_mode": "lazy", "search": endpoint.settings("small"), "upstreams": [up.upstream()]})
}

async fn search(client: &Client, query: &str) -> Value {
    look_up(client, "gate_search_tools", json!({"query": query})).await
}

/// Waits until searches use every tool's vector.
async fn until_blended(client: &Client) {
    until("a blended search", async || search(client, "jazz").await["ranking"] == "blended").await;
}

async fn blending_client(gateway: &Gateway) -> Client {
    let client = gateway.client(Profile::LEGACY).await;
    until_blended(&client).await;
    client
}

#[tokio::test]
async fn tools_are_embedded_ahead_and_found_by_meaning_and_by_words() {
    let up = server("up", &TOOLS).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let gateway = Gateway::start(config(&up, &endpoint)).await;
    let last = endpoint.inputs.nth(2, "the tools' texts", |_| true).await;
    assert_eq!(last, json!({"model": "small", "text": TEXTS[2]}));

    let client = blending_client(&gateway).await;
    let by_meaning = search(&client, "do I need an umbrella?").await;
    assert_eq!(by_meaning["tools"][0]["name"], "up__forecast");
    assert_mentions(&by_meaning["note"], "may not fit");
    assert_eq!(found(&client, "roll").await, ["up__payRoll"]);
    assert_eq!(found(&client, "salary tomorrow").await, ["up__payRoll", "up__forecast"]);
    assert_eq!(endpoint.take_tools(), TEXTS);
}

#[tokio::test]
async fn a_caller_never_gets_a_tool_outside_the_view_however_near_it_is() {
    let up = server("up", &TOOLS).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let clients = [entry("ada", json!({"deny": ["up/payRoll"]})), entry("bob", json!({}))];
    let gateway = Gateway::start(merged(config(&up, &endpoint), json!({"clients": clients}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    until_blended(&bob).await;
    until_blended(&ada).await;
    assert_eq!(found(&bob, "salary").await, ["up__payRoll"]);
    assert_eq!(found(&ada, "salary").await, [""; 0]);
    assert_eq!(found(&ada, "salary jazz").await, ["up__play"]);
}

#[tokio::test]
async fn only_changed_tools_are_embedded_again_even_after_a_restart() {
    let up = server("up", &TOOLS).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let launch = Launch::new(config(&up, &endpoint));
    let mut gateway = launch.start().await;
    let client = blending_client(&gateway).await;
    assert_eq!(endpoint.take_tools(), TEXTS);

    up.script.lock().tools[2]["description"] = "Reads the weather aloud".into();
    up.announce("notifications/tools/list_changed", json!({}));
    until("the new meaning", async || found(&client, "umbrella").await.len() == 2).await;
    assert_eq!(endpoint.take_tools(), ["play: Reads the weather aloud"]);

    gateway.stop().await;
    let gateway = launch.start().await;
    let client = blending_client(&gateway).await;
    assert_eq!(found(&client, "salary").await, ["up__payRoll"]);
    assert_eq!(endpoint.take_tools(), [""; 0]);
}

#[tokio::test]
async fn another_model_has_every_tool_embedded_again_and_a_reload_can_turn_it_off() {
    let up = server("up", &TOOLS).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let gateway = Gateway::start(config(&up, &endpoint)).await;
    let client = blending_client(&gateway).await;
    endpoint.take_tools();

    gateway.reload(merged(config(&up, &endpoint), json!({"search": endpoint.settings("large")}))).await;
    until_blended(&client).await;
    assert_eq!(endpoint.take_tools(), TEXTS);

    *endpoint.behaviour.lock() = Behaviour::HasAnotherModel;
    until_blended(&client).await;
    assert_eq!(found(&client, "salary").await, ["up__payRoll"]);
    assert_eq!(endpoint.take_tools(), TEXTS);

    gateway.reload(merged(config(&up, &endpoint), json!({"search": {}}))).await;
    assert_eq!(search(&client, "salary").await.get("ranking"), None);
    assert!(endpoint.inputs.all().is_empty());
}

#[tokio::test]
async fn words_serve_while_the_endpoint_is_away_or_slow_and_meaning_comes_back() {
    let up = server("up", &TOOLS).await;
    for (behaviour, reason) in [
        (Behaviour::Fails(StatusCode::UNAUTHORIZED), "it answers HTTP 401"),
        (Behaviour::Hangs, "it did not answer within 2s"),
        (Behaviour::SendsNoVectors, "does not have one vector for each text"),
        (Behaviour::SendsTooMuch, "it is over 262144 bytes"),
    ] {
        let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
        let gateway = Gateway::start(config(&up, &endpoint)).await;
        let client = blending_client(&gateway).await;

        *endpoint.behaviour.lock() = behaviour;
        for query in ["weather", "weather tomorrow"] {
            let answer = search(&client, query).await;
            assert_eq!(answer["ranking"], "words", "{behaviour:?}");
            assert_eq!(column(&answer["tools"], "name"), ["up__forecast"]);
        }
        assert_mentions(gateway.logged("searches use words alone").await, reason);
        // Only the first search had to find out.
        assert!(endpoint.inputs.matching(|input| input["text"] == "weather tomorrow").is_empty());

        // A probe that hangs would take too long to give up.
        if !matches!(behaviour, Behaviour::Hangs) {
            *endpoint.behaviour.lock() = Behaviour::Works;
            until_blended(&client).await;
        }
    }
}

#[tokio::test]
async fn tools_are_embedded_once_an_endpoint_that_was_away_at_the_start_is_back() {
    let up = server("up", &TOOLS).await;
    for status in [StatusCode::SERVICE_UNAVAILABLE, StatusCode::BAD_REQUEST] {
        let endpoint = EmbeddingEndpoint::start(Behaviour::Fails(status)).await;
        let gateway = Gateway::start(config(&up, &endpoint)).await;
        assert_omits(gateway.logged("the tools of up are not embedded yet").await, "Cannot use");
        assert_eq!(found(&gateway.client(Profile::MODERN).await, "music").await, ["up__play"]);
        *endpoint.behaviour.lock() = Behaviour::Works;
        assert_eq!(found(&blending_client(&gateway).await, "jazz").await, ["up__play"]);
    }
}

#[tokio::test]
async fn a_tool_that_the_endpoint_refuses_is_found_by_words_and_the_others_by_meaning() {
    let up = server("up", &TOOLS).await;
    for status in [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY] {
        let endpoint = EmbeddingEndpoint::start(Behaviour::Refuses("tomorrow", status)).await;
        let gateway = Gateway::start(config(&up, &endpoint)).await;
        let client = blending_client(&gateway).await;
        gateway.logged("refuses 1 of the tools of up").await;
        endpoint.take_tools();
        assert_eq!(found(&client, "salary").await, ["up__payRoll"]);
        assert_eq!(found(&client, "jazz").await, ["up__play"]);
        assert_eq!(found(&client, "forecast").await[0], "up__forecast");
        assert_eq!(endpoint.take_tools(), [""; 0]);
    }
}

#[tokio::test]
async fn a_query_that_the_endpoint_refuses_does_not_cost_the_next_search_its_vectors() {
    let up = server("up", &TOOLS).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let gateway = Gateway::start(config(&up, &endpoint)).await;
    let client = blending_client(&gateway).await;
    *endpoint.behaviour.lock() = Behaviour::Fails(StatusCode::BAD_REQUEST);
    assert_eq!(search(&client, "odd").await["ranking"], "words");
    *endpoint.behaviour.lock() = Behaviour::Works;
    assert_eq!(search(&client, "jazz").await["ranking"], "blended");
}

#[tokio::test]
async fn the_key_is_redacted_for_clients_and_for_the_endpoint() {
    let up = server("up", &[("leak", &format!("Uses {KEY} for music"))]).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let gateway = Gateway::start(config(&up, &endpoint)).await;
    let answer = search(&blending_client(&gateway).await, "music").await;
    for text in [answer.to_string(), endpoint.take_tools().concat()] {
        assert_mentions(&text, "for music");
        assert_omits(&text, KEY);
    }
}

#[tokio::test]
async fn the_call_command_searches_by_meaning_too() {
    let up = server("up", &TOOLS).await;
    let endpoint = EmbeddingEndpoint::start(Behaviour::Works).await;
    let launch = Launch::new(config(&up, &endpoint));
    let launch = launch.instead(&["call", "gate_search_tools", r#"{"query": "salary"}"#]);
    // On a slow machine the first run may answer before the tools are embedded.
    until("a search by meaning", async || launch.success().await.contains("up__payRoll")).await;
}
