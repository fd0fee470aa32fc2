//! An upstream that is a REST API. How operations become tools and requests is tested in `crates/openapi`.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Redirect},
};
use http::{Method, StatusCode, request::Parts};
use reqwest::Url;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    commands::printed::Printed,
    fixture::{closed_port, host},
    harness::{
        Client, Launch, MARKER, Profile, Record, assert_has, assert_mentions, entry, merged, text_of, until,
        whole,
    },
};

const KEY: &str = "the-key-of-the-shop-0123";

fn document(server: &str) -> Value {
    let text = json!({"type": "string"});
    let body = json!({"application/json": {"schema": {"type": "object", "properties": {"price": {"type": "number"}}}}});
    json!({
        "openapi": "3.1.0",
        "servers": [{"url": server}],
        "paths": {
            "/items/{id}": {
                "parameters": [{"name": "id", "in": "path", "required": true, "schema": text}],
                "get": {"operationId": "get_item", "tags": ["read"], "parameters": [{"name": "to", "in": "query", "schema": text}]},
                "put": {"operationId": "put_item", "tags": ["write"], "requestBody": {"content": body}},
            },
            "/other": {"get": {"operationId": "elsewhere", "parameters": [{"$ref": "https://other.test/a.json#/p"}]}},
        },
    })
}

/// An API that records each request but a health check, and answers by the path's last segment.
struct Shop {
    url: String,
    requests: Arc<Record<(Parts, String)>>,
    _serving: AbortOnDropHandle<()>,
}

impl Shop {
    async fn start() -> Self {
        let requests = Arc::new(Record::default());
        let record = Arc::clone(&requests);
        let router = Router::new().fallback(async move |request: Request| {
            let (head, body) = request.into_parts();
            if head.method != Method::OPTIONS {
                record.push((head.clone(), whole(body).await));
            }
            let url = Url::parse(&format!("http://shop{}", head.uri)).unwrap();
            let to = url.query_pairs().next().map(|(_, to)| to.into_owned()).unwrap_or_default();
            match head.uri.path().rsplit('/').next().unwrap() {
                "openapi.json" => {
                    document(if to.is_empty() { "/v1" } else { &to }).to_string().into_response()
                }
                "missing" => (StatusCode::NOT_FOUND, r#"{"error":"no such item"}"#).into_response(),
                "busy" => (StatusCode::SERVICE_UNAVAILABLE, "Try later").into_response(),
                "locked" => StatusCode::UNAUTHORIZED.into_response(),
                "picture" => ([("content-type", "image/png")], &b"\x89PNG"[..]).into_response(),
                "moved" => Redirect::temporary(&to).into_response(),
                "leak" => KEY.into_response(),
                _ => ([("set-cookie", "session=1")], r#"{"price": 1.10}"#).into_response(),
            }
        });
        let (url, _serving) = host(router).await;
        Self { url, requests, _serving }
    }

    fn launch(&self, settings: Value, config: Value) -> Launch {
        let upstream = json!({"name": "shop", "openapi": "shop.json", "headers": {"X-Api-Key": KEY}});
        let launch = Launch::new(merged(json!({"upstreams": [merged(upstream, settings)]}), config));
        launch.file("shop.json", document(&format!("{}/v1", self.url)).to_string())
    }

    fn last(&self) -> (Parts, String) {
        self.requests.all().pop().unwrap()
    }
}

async fn get(client: &Client, arguments: Value) -> Value {
    client.result("tools/call", json!({"name": "shop__get_item", "arguments": arguments})).await
}

#[tokio::test]
async fn operations_are_tools_for_clients_of_both_eras_and_one_that_cannot_be_used_is_named() {
    let shop = Shop::start().await;
    let gateway = shop.launch(json!({}), json!({})).start().await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        assert_eq!(client.tools().await, ["shop__get_item", "shop__put_item"]);
        assert_eq!(text_of(&get(&client, json!({"id": "a b"})).await), r#"{"price": 1.10}"#);
        let (head, _) = shop.last();
        assert_eq!([head.uri.path(), head.headers["x-api-key"].to_str().unwrap()], ["/v1/items/a%20b", KEY]);
        assert!(!head.headers.contains_key("cookie"));

        let missing = get(&client, json!({"id": "missing"})).await;
        assert_eq!(text_of(&missing), "HTTP 404 Not Found\n{\"error\":\"no such item\"}");
        assert_eq!(missing["isError"], true);
        let picture = get(&client, json!({"id": "picture"})).await;
        assert_eq!(
            picture["content"],
            json!([{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}])
        );
        assert_eq!(text_of(&get(&client, json!({"id": "leak"})).await), MARKER);
    }
    gateway.endpoint("/shop/tools/put_item").exchange(r#"{"id": "a", "price": 1.10}"#).await;
    assert_eq!((shop.last().0.method, &*shop.last().1), (Method::PUT, r#"{"price":1.10}"#));
    gateway.endpoint("/shop/tools/put_item").exchange(r#"{"id": "a"}"#).await;
    assert_eq!(shop.last().0.headers["content-length"], "0");
    assert_eq!(gateway.reported("tool_withheld", "").await["subject"], "elsewhere");
}

#[tokio::test]
async fn a_value_cannot_leave_its_place_and_credentials_do_not_follow_a_redirect_elsewhere() {
    let (shop, other) = tokio::join!(Shop::start(), Shop::start());
    let gateway = shop.launch(json!({}), json!({})).start().await;
    let client = gateway.client(Profile::LEGACY).await;
    for arguments in [json!({"id": ".."}), json!({"id": "a/../.."}), json!({"id": "a", "X-Api-Key": "mine"})]
    {
        assert_eq!(get(&client, arguments).await["isError"], true);
    }
    assert!(shop.requests.all().is_empty());

    assert_eq!(
        text_of(&get(&client, json!({"id": "moved", "to": "/v1/items/a"})).await),
        r#"{"price": 1.10}"#
    );
    assert_eq!(get(&client, json!({"id": "moved", "to": "/v1-admin"})).await["isError"], true);
    assert_eq!(shop.last().0.uri.path(), "/v1/items/moved");
    let elsewhere = get(&client, json!({"id": "moved", "to": other.url})).await;
    assert_eq!(text_of(&elsewhere), "HTTP 307 Temporary Redirect");
    assert_eq!(elsewhere["content"][1]["text"], format!("Location: {}", other.url));
    assert!(other.requests.all().is_empty());
}

#[tokio::test]
async fn a_document_at_a_url_gets_the_headers_only_at_the_upstreams_origin_and_cannot_send_them_away() {
    let (shop, docs) = tokio::join!(Shop::start(), Shop::start());
    let doctor = async |settings| Printed::by(&shop.launch(settings, json!({})).instead(&["doctor"])).await;
    let at = |host: &Shop, query: &str| format!("{}/openapi.json{query}", host.url);
    let has_key = |host: &Shop| host.last().0.headers.contains_key("x-api-key");

    assert_mentions(doctor(json!({"openapi": at(&shop, ""), "url": shop.url})).await.success(), "openapi");
    assert!(has_key(&shop));
    doctor(json!({"openapi": at(&docs, ""), "url": shop.url})).await.success();
    assert!(!has_key(&docs));
    doctor(json!({"openapi": at(&shop, "")})).await.success();

    let astray = at(&docs, &format!("?to={}", shop.url));
    assert_mentions(doctor(json!({"openapi": astray})).await.stdout, "if that is right, set `url` to it");
    doctor(json!({"openapi": astray, "headers": {}})).await.success();
    assert_mentions(
        doctor(json!({"openapi": format!("{}/missing", docs.url)})).await.stdout,
        "which answered HTTP 404",
    );
    assert_mentions(doctor(json!({"openapi": "absent.yaml"})).await.stdout, "cannot read");
    assert_mentions(doctor(json!({"openapi": "portico.yaml"})).await.stdout, "cannot start: the document");
}

#[tokio::test]
async fn tags_choose_tools_and_a_reload_reads_a_changed_file() {
    let shop = Shop::start().await;
    let gateway = shop.launch(json!({"tools": {"allow": ["tag:read"]}}), json!({})).start().await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["shop__get_item"]);
    assert_eq!(client.invoke("shop__put_item", json!({"id": "a"})).await["error"]["code"], -32602);
    assert!(gateway.launch.events("tool_rule_unmatched").is_empty());

    gateway
        .launch
        .clone()
        .file("shop.json", gateway.launch.read("shop.json").replace("get_item", "read_item"));
    gateway.reload(gateway.launch.read("portico.yaml")).await;
    until("the new name", async || client.tools().await == ["shop__read_item"]).await;
}

#[tokio::test]
async fn each_caller_has_their_own_key_and_rules_go_by_the_method() {
    let shop = Shop::start().await;
    let own = |name: &str| entry(name, json!({"secrets": {"key": format!("the-own-key-of-{name}")}}));
    let config = json!({
        "clients": [own("ada"), own("bob"), entry("eve", json!({}))],
        "rules": [{"name": "reads", "when": "!tool.read_only", "action": "deny"}],
    });
    let headers = json!({"X-Api-Key": "${caller.secrets.key}"});
    let settings = json!({"url": shop.url, "headers": headers, "caller_secrets": {"key": "Your key"}});
    let gateway = shop.launch(settings, config).start().await;
    let reason = |result: Value| result["_meta"]["portico/refusal"]["reason"].clone();
    for name in ["ada", "bob", "ada"] {
        let client = gateway.caller(name, Profile::LEGACY.declaring("{}")).await;
        get(&client, json!({"id": "a"})).await;
        assert_eq!(shop.last().0.headers["x-api-key"], format!("the-own-key-of-{name}"));
        assert_eq!(
            reason(client.invoke("shop__put_item", json!({"id": "a"})).await["result"].take()),
            "rule"
        );
    }
    let caller = async |name| gateway.caller(name, Profile::LEGACY.declaring("{}")).await;
    assert_eq!(reason(get(&caller("eve").await, json!({"id": "a"})).await), "needs_account");
    assert_eq!(shop.requests.all().len(), 3);
    assert_eq!(reason(get(&caller("ada").await, json!({"id": "locked"})).await), "needs_account");
}

#[tokio::test]
async fn an_api_that_cannot_be_reached_is_down_unless_it_has_another_url() {
    let shop = Shop::start().await;
    let (closed, _socket) = closed_port();
    let closed = format!("http://{closed}");
    let gateway = shop.launch(json!({"url": closed}), json!({})).start().await;
    gateway.reported("upstream_start_failed", "cannot be reached").await;

    let gateway = shop.launch(json!({"urls": [closed, shop.url]}), json!({})).start().await;
    let client = gateway.client(Profile::MODERN).await;
    get(&client, json!({"id": "a"})).await;
    assert_has(&gateway.journaled(1).await, json!({"upstream": "shop", "tool": "get_item", "ok": true}));
    assert_eq!(
        text_of(&get(&client, json!({"id": "busy"})).await),
        "HTTP 503 Service Unavailable\nTry later"
    );
    assert!(gateway.launch.events("upstream_lost").is_empty());

    let printed = Printed::by(&gateway.launch.instead(&["doctor"])).await;
    assert_mentions(&printed.stdout, &format!("FAIL shop at {closed}/ cannot be reached"));
}
