//! More than the gateway can take: the excess is refused at once, and the rest is served.

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::Method;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step},
    harness::{
        Endpoint, Era, Gateway, Launch, MARKER, Profile, Transport, assert_has, assert_mentions, entry,
        merged, response_on, sample, text_of, token, until,
    },
};

const MIB: usize = 1 << 20;

fn launch(up: &Fixture, settings: Value) -> Launch {
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    // On one link, a caller's flood has the most ways to harm the other.
    let upstream = up.with(json!({"instance": "shared"}));
    Launch::new(merged(json!({"clients": clients, "upstreams": [upstream]}), settings))
}

fn endpoint(gateway: &Gateway, caller: &str) -> Endpoint {
    gateway.endpoint("/mcp").with_bearer(&token(caller))
}

fn call(steps: &[Step]) -> Value {
    Profile::LEGACY.request(1, "tools/call", Step::call("up__run", steps))
}

fn padded(steps: &[Step], bytes: usize) -> String {
    let mut request = call(steps);
    request["params"]["arguments"]["padding"] = "PADDING".into();
    request.to_string().replace("PADDING", &"x".repeat(bytes))
}

#[track_caller]
fn assert_refused(response: &Value, code: i64, cap: &str) {
    let data = json!({"retryable": true, "reason": "concurrency_limit", "retryAfterMs": 1000});
    assert_has(&response["error"], json!({"code": code, "data": data}));
    assert_mentions(&response["error"]["message"], cap);
}

async fn held(gateway: &Gateway, what: &str) -> usize {
    sample(&gateway.metrics("bob").await, &format!("portico_buffered_bytes{{kind=\"{what}\"}}")) as usize
}

#[tokio::test]
async fn of_ten_times_the_calls_that_fit_the_excess_is_refused_while_a_slow_upstream_still_has_the_rest() {
    for (profile, code) in
        [(Profile::LEGACY, -32029), (Profile::MODERN, 429), (Profile::LEGACY.over(Transport::Sse), -32029)]
    {
        let up = Script::child("up").start().await;
        let mut gateway = launch(&up, json!({"max_calls": 16})).start().await;
        let (ada, bob) = gateway.ada_and_bob(profile).await;
        let slow = json!({"steps": [Step::wait("go")], "padding": "x".repeat(32 << 10)});
        #[cfg(target_os = "linux")]
        let before = gateway.peak_memory();
        let mut flood: FuturesUnordered<_> = (0..160).map(|_| ada.invoke("up__run", slow.clone())).collect();
        // One caller gets three quarters.
        for _ in 12..160 {
            assert_refused(&flood.next().await.unwrap(), code, "max_calls");
        }
        // The flood goes on, with more bytes than the gateway may take.
        for _ in 0..9 {
            let again = gateway.caller("ada", profile).await;
            for response in join_all((0..160).map(|_| again.invoke("up__run", slow.clone()))).await {
                assert_refused(&response, code, "max_calls");
            }
        }
        #[cfg(target_os = "linux")]
        {
            let rise = gateway.peak_memory() - before;
            assert!(rise < 40 * MIB, "50 MiB of calls took {} MiB", rise / MIB);
        }
        let rest = gateway.endpoint("/up/tools/run").with_bearer(&token("ada")).post("{}").await;
        assert_eq!((rest.status().as_u16(), rest.headers()["retry-after"].as_bytes()), (429, &b"1"[..]));
        assert_eq!((gateway.status_of("/readyz").await, ada.tools().await.len()), (200, 1));
        bob.call("up__run").await;
        assert_eq!(gateway.reported("overloaded", "cap").await["subject"], "max_calls");

        up.open("go");
        assert!(flood.all(async |response| response["result"].is_object()).await);
        ada.call("up__run").await;
        assert_eq!((up.got("tools/call").len(), gateway.final_calls().await.len()), (14, 1603));
    }
}

#[tokio::test]
async fn a_call_keeps_its_permit_when_its_client_has_left_and_while_it_is_parked() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"max_calls": 4})).start().await;
    let modern = gateway.caller("ada", Profile::MODERN).await;
    let parked = modern.run("up__run", &[Step::form()]).await;
    parked.question().await;
    for count in [2, 3] {
        let mut left = endpoint(&gateway, "ada").post_unread(call(&[Step::wait("go")])).await;
        up.wait_for(count, "tools/call").await;
        left.shutdown().await.unwrap();
        tokio::io::copy(&mut left, &mut tokio::io::sink()).await.unwrap();
    }
    assert_refused(&endpoint(&gateway, "ada").exchange(call(&[])).await.1, -32029, "max_calls");
    up.open("go");
    until("a place", async || endpoint(&gateway, "ada").exchange(call(&[])).await.1["result"].is_object())
        .await;
}

#[tokio::test]
async fn the_answer_to_a_parked_call_needs_no_permit_of_its_own() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"max_calls": 4})).start().await;
    let client = gateway.caller("ada", Profile::MODERN).await;
    let mut parked = Vec::new();
    for _ in 0..3 {
        let call = client.run("up__run", &[Step::form(), Step::form()]).await;
        parked.push((call.question().await, call));
    }
    assert_refused(&client.invoke("up__run", json!({})).await, 429, "max_calls");
    let answer = json!({"action": "accept"});
    for (question, mut call) in parked {
        call.answer(&question, &answer).await;
        let second = call.question().await;
        call.answer(&second, &answer).await;
        assert_eq!(call.call_info().await["answers"], json!([answer, answer]));
    }
}

#[tokio::test]
async fn calls_that_pile_up_at_one_upstream_leave_their_caller_room_at_another() {
    for (max_calls, share) in [(4, 3), (16, 12)] {
        let (up, healthy) = tokio::join!(Script::child("up").start(), Script::child("healthy").start());
        let settings = json!({"max_calls": max_calls, "upstreams": [up.upstream(), healthy.upstream()]});
        let gateway = launch(&up, settings).start().await;
        let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
        let _pending_calls =
            join_all((0..share).map(async |_| ada.run("up__run", &[Step::hang()]).await)).await;
        up.wait_for(share, "tools/call").await;
        assert_refused(&ada.invoke("up__run", json!({})).await, -32029, "max_calls");
        assert_eq!(ada.call("healthy__run").await["upstream"], "healthy");
        assert_eq!(bob.call("up__run").await["upstream"], "up");
    }
}

#[tokio::test]
async fn large_requests_that_pile_up_at_one_upstream_leave_their_caller_room_at_another() {
    let (up, healthy) = tokio::join!(Script::child("up").start(), Script::child("healthy").start());
    let settings = json!({"buffer_limit": "1MiB", "upstreams": [up.upstream(), healthy.upstream()]});
    let gateway = launch(&up, settings).start().await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let large = |steps: &[Step]| json!({"steps": steps, "padding": "x".repeat(100 << 10)});
    let mut pending_calls = Vec::new();
    for count in 1..=5 {
        pending_calls
            .push(endpoint(&gateway, "ada").post_unread(padded(&[Step::wait("go")], 100 << 10)).await);
        up.wait_for(count, "tools/call").await;
    }
    assert_refused(&ada.invoke("up__run", large(&[])).await, -32029, "buffer_limit");
    assert!(ada.invoke("healthy__run", large(&[])).await["result"].is_object());
    up.open("go");
    until("room", async || ada.invoke("up__run", large(&[])).await["result"].is_object()).await;
}

#[tokio::test]
async fn a_refusal_for_max_calls_does_not_queue_behind_its_callers_own_limits() {
    let up = Script::child("up").start().await;
    let clients = [entry("ada", json!({"max_concurrent": 3}))];
    let gateway =
        launch(&up, json!({"max_calls": 4, "queue_timeout": "5s", "clients": clients})).start().await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let _running = join_all((0..3).map(async |_| ada.run("up__run", &[Step::hang()]).await)).await;
    up.wait_for(3, "tools/call").await;
    assert_refused(&ada.invoke("up__run", json!({})).await, -32029, "max_calls");
}

#[tokio::test]
async fn calls_do_not_pile_up_behind_an_upstream_that_is_still_starting() {
    let up = Script::child("up").before("initialize", &[Step::wait("go")]).start().await;
    let gateway = launch(&up, json!({"max_calls": 4})).listening().await;
    let ada = endpoint(&gateway, "ada");
    let mut flood: FuturesUnordered<_> = (0..30).map(|_| ada.exchange(call(&[]))).collect();
    for _ in 3..30 {
        assert_refused(&flood.next().await.unwrap().1, -32029, "max_calls");
    }
    up.open("go");
    assert!(flood.all(async |(_, response)| response["result"].is_object()).await);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn many_near_limit_bodies_at_once_take_bounded_memory_and_another_caller_still_fits() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"body_limit": "4MiB", "buffer_limit": "16MiB"})).start().await;
    let ada = endpoint(&gateway, "ada");
    let before = gateway.peak_memory();
    let body = padded(&[Step::wait("go")], 4 * MIB - 1000);
    let upload = async || {
        let (reading, mut writing) = ada.announce(body.len()).await.into_split();
        tokio::join!(response_on(reading), writing.write_all(body.as_bytes())).0
    };
    let mut flood: FuturesUnordered<_> = (0..80).map(|_| upload()).collect();
    // One caller's share holds three of them.
    for _ in 3..80 {
        let (status, response) = flood.next().await.unwrap();
        assert_eq!(status, 429);
        assert_refused(&response, -32029, "buffer_limit");
    }
    let bobs = endpoint(&gateway, "bob");
    let others = async {
        assert!(ada.exchange(call(&[])).await.1["result"].is_object());
        assert!(bobs.exchange(padded(&[], 3 * MIB)).await.1["result"].is_object());
        up.open("go");
    };
    let (rest, ()) = tokio::join!(flood.collect::<Vec<_>>(), others);
    assert!(rest.iter().any(|(_, response)| response["result"].is_object()), "{rest:?}");
    let rise = gateway.peak_memory() - before;
    assert!(rise < 120 * MIB, "320 MiB of requests took {} MiB", rise / MIB);
    until("the bodies to go", async || held(&gateway, "requests").await == 0).await;
}

#[tokio::test]
async fn a_body_that_is_only_announced_holds_nothing_and_one_alone_is_never_refused() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"buffer_limit": "64KiB"})).start().await;
    let ada = endpoint(&gateway, "ada");
    let _announced = join_all((0..20).map(|_| ada.announce(32 * MIB))).await;
    let (status, response) = ada.exchange(padded(&[Step::Bulk(MIB)], MIB)).await;
    assert_eq!((status, text_of(&response["result"]).len()), (200, MIB));
}

#[tokio::test]
async fn large_results_wait_for_room_and_only_a_caller_that_does_not_read_loses_any() {
    let check = async |server_transport| {
        let up = Script::new("up", server_transport, &[Era::Legacy]).start().await;
        let gateway = launch(&up, json!({"buffer_limit": "4MiB"})).start().await;
        let ada = endpoint(&gateway, "ada");
        let large = |gate| call(&[Step::wait(gate), Step::Bulk(MIB - 1000)]);
        let begin = async |gate, earlier: usize| {
            let sockets = join_all((0..8).map(|_| ada.post_unread(large(gate)))).await;
            up.wait_for(earlier + 8, "tools/call").await;
            up.open(gate);
            sockets
        };
        for (_, response) in join_all(begin("read", 0).await.into_iter().map(response_on)).await {
            assert_eq!(text_of(&response["result"]).len(), MIB - 1000, "{server_transport:?}");
        }

        let unread = begin("unread", 8).await;
        gateway.journaled(16).await;
        assert!((2 * MIB..=4 * MIB).contains(&held(&gateway, "replies").await), "{server_transport:?}");
        let (_, bobs) = endpoint(&gateway, "bob").exchange(call(&[Step::Bulk(MIB / 2)])).await;
        assert_eq!(text_of(&bobs["result"]).len(), MIB / 2);
        let responses = join_all(unread.into_iter().map(response_on)).await;
        let lost: Vec<_> = responses.iter().filter_map(|(_, response)| response.get("error")).collect();
        assert!((4..=5).contains(&lost.len()), "{server_transport:?}: {lost:?}");
        assert!(
            lost.iter().all(|error| error["data"] == json!({"reason": "overloaded", "retryable": false}))
        );
        until("the replies to go", async || held(&gateway, "replies").await == 0).await;
    };
    join_all(
        [ServerTransport::Stdio, ServerTransport::Json, ServerTransport::Events, ServerTransport::Sse]
            .map(check),
    )
    .await;
}

#[tokio::test]
async fn an_unread_result_counts_once_whether_it_is_passed_on_or_written_anew() {
    let check = async |(server_transport, patterns): (_, &[&str])| {
        let up = Script::new("up", server_transport, &[Era::Legacy]).start().await;
        let gateway = launch(&up, json!({"redact": {"patterns": patterns}})).start().await;
        let unread = endpoint(&gateway, "ada").post_unread(call(&[Step::Bulk(8 * MIB)])).await;
        unread.readable().await.unwrap();
        until("it to count as 8 MiB", async || held(&gateway, "replies").await / MIB == 8).await;
        let (_, response) = response_on(unread).await;
        assert_eq!(text_of(&response["result"]).replace(MARKER, "xxx").len(), 8 * MIB);
        assert_eq!(text_of(&response["result"]).starts_with(MARKER), !patterns.is_empty());
        until("the reply to go", async || held(&gateway, "replies").await == 0).await;
    };
    join_all(
        [(ServerTransport::Stdio, &[][..]), (ServerTransport::Json, &[]), (ServerTransport::Json, &["^xxx"])]
            .map(check),
    )
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn many_large_results_that_nobody_reads_take_bounded_memory() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"buffer_limit": "4MiB"})).start().await;
    let ada = endpoint(&gateway, "ada");
    let before = gateway.peak_memory();
    let mut unread = Vec::new();
    // All begin before any result, since a caller with no room for replies is refused new calls.
    for count in 1..=128 {
        unread.push(ada.post_unread(call(&[Step::wait("go"), Step::Bulk(MIB)])).await);
        up.wait_for(count, "tools/call").await;
    }
    up.open("go");
    gateway.journaled(unread.len()).await;
    let rise = gateway.peak_memory() - before;
    assert!(rise < 48 * MIB, "128 MiB of results took {} MiB", rise / MIB);
}

#[tokio::test]
async fn a_caller_whose_replies_fill_its_share_is_refused_before_another_call_runs() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"buffer_limit": "1MiB"})).start().await;
    let ada = endpoint(&gateway, "ada");
    let unread = ada.post_unread(call(&[Step::Bulk(900 << 10)])).await;
    unread.readable().await.unwrap();
    assert_refused(&ada.exchange(call(&[])).await.1, -32029, "buffer_limit");
    assert!(endpoint(&gateway, "bob").exchange(call(&[])).await.1["result"].is_object());
    assert_eq!((response_on(unread).await.0, up.got("tools/call").len()), (200, 2));
    until("room", async || ada.exchange(call(&[])).await.1["result"].is_object()).await;
}

#[tokio::test]
async fn connections_past_the_cap_are_refused_and_unauthenticated_ones_and_probes_do_not_count() {
    let up = Script::child("up").start().await;
    let gateway = launch(&up, json!({"max_connections": 8})).start().await;
    let _strangers = join_all((0..50).map(|_| tokio::net::TcpStream::connect(&gateway.address))).await;
    let open = async |caller| endpoint(&gateway, caller).send(Method::GET).await;
    let mut streams = Vec::new();
    for _ in 0..6 {
        streams.push(open("ada").await.error_for_status().unwrap());
    }
    let refused = open("ada").await;
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].as_bytes()), (429, &b"1"[..]));
    assert_refused(&refused.json().await.unwrap(), -32029, "max_connections");
    let greeting = Profile::MODERN.opening_request();
    assert_refused(
        &endpoint(&gateway, "ada").mirroring(&greeting).exchange(greeting).await.1,
        429,
        "max_conn",
    );

    streams.push(open("bob").await.error_for_status().unwrap());
    assert_eq!(gateway.status_of("/healthz").await, 200);
    assert_eq!(
        sample(&gateway.metrics("ada").await, r#"portico_refusals_total{reason="concurrency_limit"}"#),
        2.0
    );
    streams.clear();
    until("a seat", async || open("ada").await.status() == 200).await;
}
