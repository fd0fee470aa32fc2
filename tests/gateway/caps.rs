//! Fixed caps that take a whole gateway to reach, each at the value that the manual gives.

use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    fixture::{Received, Script, ServerTransport, Step, tool},
    harness::{Era, Gateway, Launch, Profile, Transport, assert_mentions, merged, until, within},
};

#[tokio::test]
async fn an_http1_head_may_have_64_kib_and_100_headers_and_gets_431_past_128_kib() {
    let gateway = Gateway::of(&[]).await;
    let served = "HTTP/1.1 200";
    let refused = "HTTP/1.1 431";
    for (size, count, status) in
        [(64 << 10, 100, served), ((128 << 10) + 1, 2, refused), (1 << 10, 101, refused)]
    {
        let start =
            format!("GET /healthz HTTP/1.1\r\nhost: localhost\r\n{}padding: ", "a: b\r\n".repeat(count - 2));
        let head = format!("{start}{}\r\n\r\n", "x".repeat(size - start.len() - 4));
        let mut socket = TcpStream::connect(&gateway.address).await.unwrap();
        let mut reply = [0; 12];
        // A refusal may come before all of it is written.
        drop(socket.write_all(head.as_bytes()).await);
        within("a status", socket.read_exact(&mut reply)).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&reply), status);
    }
}

#[tokio::test]
async fn an_upstreams_head_may_be_nearly_128_kib_and_not_256() {
    let pads_its_head = |_: &_, got: &Received| {
        let size = got.message["params"]["arguments"]["padding"].as_u64()?;
        let response = json!({"jsonrpc": "2.0", "id": got.message["id"], "result": {"content": []}});
        let headers =
            [("content-type", "application/json".to_owned()), ("padding", "x".repeat(size as usize))];
        Some((headers, response.to_string()).into_response())
    };
    let up = Script::remote("up").intercepting(pads_its_head).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let call = |size: usize| client.invoke("up__run", json!({"padding": size}));
    assert_eq!(call(127 << 10).await["result"], json!({"content": []}));
    assert_mentions(&call(256 << 10).await["error"]["message"], "head is too large");
}

#[tokio::test]
async fn http2_headers_get_431_from_16_kib_on() {
    let gateway = Gateway::of(&[]).await;
    let socket = TokioIo::new(TcpStream::connect(&gateway.address).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let fields = [":methodGET", ":schemehttp", ":authoritylocalhost", ":path/healthz", "padding"];
    let unpadded: usize = fields.iter().map(|field| field.len() + 32).sum();
    for (size, status) in [((16 << 10) - 1, 200), (16 << 10, 431)] {
        let request = Request::get("http://localhost/healthz").header("padding", "x".repeat(size - unpadded));
        let response = within("a status", sender.send_request(request.body(String::new()).unwrap())).await;
        assert_eq!(response.unwrap().status(), status);
    }
}

#[tokio::test]
async fn an_http2_client_is_told_to_keep_to_200_streams() {
    const SETTINGS: u8 = 4;
    const MAX_CONCURRENT_STREAMS: u8 = 3;
    let gateway = Gateway::of(&[]).await;
    let mut socket = TcpStream::connect(&gateway.address).await.unwrap();
    let mut head = [0; 9];
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    within("a frame", socket.read_exact(&mut head)).await.unwrap();
    let [0, 0, length, SETTINGS, ..] = head else { panic!("{head:?} begins no settings") };
    let mut settings = vec![0; length.into()];
    within("the settings", socket.read_exact(&mut settings)).await.unwrap();
    let streams = settings.chunks(6).find_map(|setting| setting.strip_prefix(&[0, MAX_CONCURRENT_STREAMS]));
    assert_eq!(streams.unwrap(), 200u32.to_be_bytes());
}

#[tokio::test]
async fn eight_questions_wait_for_their_callers_next_call_and_a_ninth_is_refused() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let (_gateway, client) = launch.connect(Profile::MODERN.over(Transport::Stdio)).await;
    client.tools().await;
    for id in 0..9 {
        up.ask(&id.to_string(), Step::roots());
    }
    let is_answer = |received: &Received| received.message["method"].is_null();
    assert_eq!(up.received.take("a refusal", is_answer).await.message["id"], "8");

    let mut call = client.run("up__run", &[]).await;
    let roots = json!({"roots": [{"uri": "file:///a"}]});
    for id in 0..8 {
        let question = call.question().await;
        call.answer(&question, &roots).await;
        let answer = up.received.take("an answer", is_answer).await.message;
        assert_eq!((&answer["id"], &answer["result"]), (&json!(id.to_string()), &roots));
    }
    call.call_info().await;
}

#[tokio::test]
async fn a_legacy_clients_call_may_have_32_rounds_of_questions() {
    let up = Script::new("up", ServerTransport::Json, &[Era::Modern]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let answering_32 = async |rounds| {
        let mut call = client.run("up__run", &vec![Step::form(); rounds]).await;
        for _ in 0..32 {
            let question = call.question().await;
            call.answer(&question, &json!({"action": "accept"})).await;
        }
        call
    };
    assert_eq!(answering_32(32).await.call_info().await["answers"].as_array().unwrap().len(), 32);
    assert_eq!(answering_32(33).await.error().await["data"]["reason"], "bad_response");
}

#[tokio::test]
async fn a_client_of_either_era_may_subscribe_to_1024_resources() {
    let uris: Vec<_> = (0..=1024).map(|id| format!("up://items/{id}")).collect();
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let legacy = gateway.client(Profile::LEGACY).await;
    let modern = gateway.client(Profile::MODERN).await;
    for uri in &uris[..1024] {
        legacy.watch(&[uri]).await;
        legacy.inbox.drain();
    }
    let listen = |uris: &[String]| json!({"notifications": {"resourceSubscriptions": uris}});
    let _listening = modern.begin("subscriptions/listen", listen(&uris[..1024])).await;
    let granted = modern.notified("notifications/subscriptions/acknowledged").await;
    assert_eq!(granted["notifications"]["resourceSubscriptions"].as_array().unwrap().len(), 1024);
    for error in [
        legacy.error("resources/subscribe", json!({"uri": uris[1024]})).await,
        modern.error("subscriptions/listen", listen(&uris)).await,
    ] {
        assert_eq!(error["code"], -32602);
        assert_mentions(&error["message"], "1024 resources at most");
    }
}

#[tokio::test]
async fn a_subscription_cannot_keep_a_huge_uri() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let uri = format!("up://items/{}", "x".repeat(10_000));
    let error = gateway.client(Profile::LEGACY).await.error("resources/subscribe", json!({"uri": uri})).await;
    assert_mentions(&error["message"], "8192 bytes at most");
}

#[tokio::test]
async fn an_upstream_at_its_cap_of_subscriptions_takes_only_those_that_it_has_already() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let many = gateway.client(Profile::MODERN).await;
    let one = gateway.client(Profile::LEGACY).await;
    one.watch(&["up://readme"]).await;
    let uris: Vec<_> = (1..4096).map(|id| format!("up://items/{id}")).collect();
    let uris: Vec<_> = uris.iter().map(String::as_str).collect();
    let _listening = join_all(uris.chunks(1024).map(|uris| many.watch(uris))).await;

    let subscribe =
        async || one.begin("resources/subscribe", json!({"uri": "up://items/new"})).await.response().await;
    assert_eq!(subscribe().await["error"]["data"]["reason"], "overloaded");
    one.watch(&uris[..1]).await;
    assert_eq!(up.got("resources/subscribe").len(), 4096);
    one.result("resources/unsubscribe", json!({"uri": "up://readme"})).await;
    until("room", async || subscribe().await["result"].is_object()).await;
}

/// Two tools whose pages, one for each, come to so many bytes.
fn tools_in_pages_of(bytes: usize, second: &str) -> Vec<Value> {
    let padded = |name, padding| merged(tool(name), json!({"description": "x".repeat(padding)}));
    let first = padded("first", bytes / 2);
    let pages = [json!({"tools": [first], "nextCursor": "1"}), json!({"tools": [padded(second, 0)]})];
    let unpadded: usize = pages.iter().map(|page| page.to_string().len()).sum();
    vec![first, padded(second, bytes - unpadded)]
}

#[tokio::test]
async fn a_list_whose_pages_outgrow_message_limit_leaves_the_previous_one_or_fails_the_start() {
    let tools = tools_in_pages_of(64 << 10, "fits");
    let up = Script { tools, page_size: 1, ..Script::child("up") }.start().await;
    let config = json!({"message_limit": "64KiB", "upstreams": [up.upstream()]});
    let gateway = Gateway::start(config.clone()).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["up__first", "up__fits"]);

    up.script.lock().tools = tools_in_pages_of((64 << 10) + 1, "over");
    up.announce("notifications/tools/list_changed", json!({}));
    gateway.reported("list_failed", "outgrows message_limit").await;
    assert_eq!(client.tools().await, ["up__first", "up__fits"]);
    Gateway::start(config).await.reported("upstream_start_failed", "outgrows message_limit").await;
}

/// A server whose one tool is on page `$1`. The fixture would keep every request.
const PAGER: &str = r#"
page=0
while read -r line; do
  case $line in
    *'"initialize"'*) result='"protocolVersion":"2025-11-25","capabilities":{"tools":{"listChanged":true}}' ;;
    *'"tools/list"'*)
      page=$((page + 1))
      result='"tools":[],"nextCursor":"'$page'"'
      [ $page = $1 ] && result='"tools":[{"name":"last","inputSchema":{"type":"object"}}]' ;;
    *) continue ;;
  esac
  id=${line#*'"id":'}
  echo '{"jsonrpc":"2.0","id":'"${id%%,*}"',"result":{'"$result"'}}'
done
"#;

#[tokio::test]
#[ignore = "its 200,000 round trips take half a minute, so .ci/run has a step for it"]
async fn a_list_may_have_100000_pages() {
    let common = json!({"command": "sh", "startup_timeout": "2m"});
    let pager = |name, pages| merged(common.clone(), json!({"name": name, "args": ["pager.sh", pages]}));
    let config = json!({"upstreams": [pager("fits", "100000"), pager("over", "100001")]});
    let gateway = Launch::new(config).file("pager.sh", PAGER).start().await;
    assert_eq!(gateway.reported("upstream_start_failed", "100000 pages").await["upstream"], "over");
    assert_eq!(gateway.client(Profile::LEGACY).await.tools().await, ["fits__last"]);
}
