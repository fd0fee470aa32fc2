//! Tokens over time: keys that come and go, expiry, and an issuer in trouble.

use std::time::Instant;

use futures_util::{StreamExt, stream::BoxStream};
use http::Method;
use serde_json::{Value, json};

use crate::{
    fixture::{Health, Issuer, Key, Script, Step, in_seconds},
    harness::{Gateway, Profile, Transport, messages, until, within},
};

/// A GET stream, an HTTP+SSE stream and a `subscriptions/listen` stream, if the token opens them all.
async fn streams(gateway: &Gateway, token: &str) -> Option<[BoxStream<'static, Value>; 3]> {
    let filter = json!({"notifications": {"toolsListChanged": true}});
    let listen = Profile::MODERN.request(1, "subscriptions/listen", filter);
    let mcp = gateway.endpoint("/mcp").with_bearer(token);
    let sse = gateway.endpoint("/sse").with_bearer(token);
    let responses = [
        mcp.send(Method::GET).await,
        sse.send(Method::GET).await,
        mcp.mirroring(&listen).post(&listen).await,
    ];
    responses.iter().all(|response| response.status() == 200).then(|| responses.map(messages))
}

async fn all_end(streams: [BoxStream<'static, Value>; 3]) {
    within("the streams to end", futures_util::stream::select_all(streams).count()).await;
}

/// An issuer whose keys are fetched every second.
async fn issuer_with_short_cache() -> Issuer {
    let issuer = Issuer::start().await;
    issuer.published.lock().max_age = 1;
    issuer
}

#[tokio::test]
async fn a_new_key_works_at_once_and_the_old_one_goes_on_working() {
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({}), json!({})).start().await;
    assert_eq!(gateway.status_for_token(&issuer.token(json!({}))).await, 200);
    let next = Key::new("next", "EdDSA");
    issuer.published.lock().keys.push(next.jwk());
    assert_eq!(gateway.status_for_token(&next.sign(&issuer.claims(json!({})))).await, 200);
    assert_eq!(gateway.status_for_token(&issuer.token(json!({"sub": "bob"}))).await, 200);
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_and_its_streams_end() {
    // An issuer may even give the new key the old one's id.
    for id in ["next", "first"] {
        let issuer = issuer_with_short_cache().await;
        let gateway = issuer.trusted(json!({}), json!({})).start().await;
        let old = issuer.token(json!({}));
        let next = Key::new(id, "ES256");
        let open = streams(&gateway, &old).await.unwrap();
        issuer.published.lock().keys = vec![next.jwk()];
        // New tokens keep the old key's look-up fresh up to the moment of its withdrawal.
        let fresh = || issuer.token(json!({"jti": format!("{:?}", Instant::now())}));
        until("the old key to be refused", async || gateway.status_for_token(&fresh()).await == 401).await;
        all_end(open).await;
        assert_eq!(gateway.status_for_token(&next.sign(&issuer.claims(json!({})))).await, 200, "{id}");
        assert_eq!(gateway.status_for_token(&old).await, 401, "{id}");
    }
}

#[tokio::test]
async fn a_call_in_flight_still_gets_its_result_when_its_key_is_withdrawn() {
    for profile in [Profile::LEGACY, Profile::MODERN, Profile::LEGACY.over(Transport::Sse)] {
        let issuer = issuer_with_short_cache().await;
        let up = Script::child("up").start().await;
        let gateway = issuer.trusted(json!({}), json!({"upstreams": [up.upstream()]})).start().await;
        let token = issuer.token(json!({}));
        let client = gateway.client_with_token(&token, profile).await;
        let call = client.run("up__run", &[Step::wait("go")]).await;
        up.wait_for(1, "tools/call").await;
        issuer.published.lock().keys.clear();
        until("the token to stop working", async || gateway.status_for_token(&token).await == 401).await;
        up.open("go");
        assert_eq!(call.call_info().await["tool"], "run");
    }
}

#[tokio::test]
async fn every_kind_of_stream_ends_when_its_token_expires() {
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({}), json!({})).start().await;
    // On a busy machine a short life may be over before the streams are open.
    for life in [2, 10, 60] {
        let token = issuer.token(json!({"exp": in_seconds(life)}));
        if let Some(open) = streams(&gateway, &token).await {
            all_end(open).await;
            until("the token to be refused", async || gateway.status_for_token(&token).await == 401).await;
            gateway.reported("auth_failed", "the token expired at").await;
            return;
        }
    }
    panic!("no token opened the streams");
}

#[tokio::test]
async fn a_flood_of_unknown_key_ids_causes_a_bounded_number_of_fetches() {
    let issuer = Issuer::start().await;
    let began = Instant::now();
    let gateway = issuer.trusted(json!({}), json!({})).start().await;
    let endpoint = gateway.endpoint("/mcp");
    let claims = issuer.claims(json!({}));
    let attempt = async |number: u32| {
        let token = issuer.key.sign_as(json!({"kid": number.to_string()}), &claims);
        assert_ne!(endpoint.with_bearer(&token).initialize_status().await, 200);
    };
    futures_util::stream::iter(0..300).for_each_concurrent(16, attempt).await;
    // The gateway may fetch once at the start, three times in a burst, and then once in ten seconds.
    let fetches = issuer.fetches.all().len() as u64;
    let allowed = 4 + began.elapsed().as_secs() / 10;
    assert!((2..=allowed).contains(&fetches), "{fetches} fetches");
    assert_eq!(gateway.status_for_token(&issuer.token(json!({}))).await, 200);
}

#[tokio::test]
async fn an_issuer_that_is_down_or_hanging_affects_only_keys_not_yet_seen() {
    let check = async |(health, cause)| {
        let issuer = issuer_with_short_cache().await;
        let gateway = issuer.trusted(json!({}), json!({})).start().await;
        let verified = issuer.token(json!({}));
        assert_eq!(gateway.status_for_token(&verified).await, 200);
        issuer.published.lock().health = health;
        issuer.fetches.nth(0, "a fetch that fails", |found| *found == health).await;
        assert_eq!(gateway.status_for_token(&verified).await, 200);

        let unseen = Key::new("unseen", "ES256").sign(&issuer.claims(json!({})));
        let refusal = gateway.endpoint("/mcp").with_bearer(&unseen).post("{}").await;
        assert_eq!(refusal.status(), 503);
        assert!(refusal.headers().contains_key("retry-after"));
        gateway.reported("issuer_unavailable", cause).await;
        for token in [verified, issuer.token(json!({"sub": "bob"}))] {
            assert_eq!(gateway.status_for_token(&token).await, 200);
        }
    };
    tokio::join!(check((Health::Down, "502")), check((Health::Hanging, "did not answer")));
}

#[tokio::test]
async fn a_gateway_starts_while_its_issuer_is_down_and_admits_nobody_until_it_is_back() {
    let issuer = Issuer::start().await;
    issuer.published.lock().health = Health::Down;
    let gateway = issuer.trusted(json!({}), json!({})).start().await;
    let token = issuer.token(json!({}));
    assert_eq!(gateway.status_for_token(&token).await, 503);
    issuer.published.lock().health = Health::Up;
    until("the token to work", async || gateway.status_for_token(&token).await == 200).await;
}
