//! `relay_headers` that differ from caller to caller, and the JWT that they can carry.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, Method, Request, StatusCode, request};
use serde_json::{Value, json};

use crate::{
    fixture::{Forge, Issuer, RelayTarget, Script, in_seconds},
    harness::{Gateway, Launch, Relay, assert_has, assert_mentions, assert_omits, entry, merged, token},
    sign_in::flow::{self, App, claims_of},
};

/// The claims of a JWT, which must verify with the key that this gateway publishes for it.
pub async fn verified(gateway: &Gateway, jwt: &str) -> Value {
    let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).unwrap();
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    let header: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().0)).unwrap();
    let keys: Value = gateway.endpoint("/oauth/jwks").send(Method::GET).await.json().await.unwrap();
    let key = keys["keys"].as_array().unwrap().iter().find(|key| key["kid"] == header["kid"]).unwrap();
    assert_eq!([&header["alg"], &key["alg"]], ["ES256"; 2]);
    let [x, y] = ["x", "y"].map(|name| decode(key[name].as_str().unwrap()));
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, [vec![4], x, y].concat());
    key.verify(signed.as_bytes(), &decode(signature)).unwrap();
    claims_of(jwt)
}

fn with_token(token: &str) -> request::Builder {
    Request::get("/up/http/a").header("authorization", format!("Bearer {token}"))
}

/// The headers that the target gets.
async fn sent(relay: &Relay, request: request::Builder) -> HeaderMap {
    relay.exchange(request, (), "").await.0.into_parts().0.headers
}

async fn start(headers: Value, launch: impl FnOnce(Value) -> Launch) -> Relay {
    Relay::to(RelayTarget::start(None).await, json!({"relay_headers": headers}), launch).await
}

#[tokio::test]
async fn git_clones_and_pushes_with_each_callers_own_key_and_never_with_another() {
    let forge = Forge::start().await;
    let up = Script::child("git").start().await;
    forge.git("init --bare project.git").await;
    let key = |name: &str| format!("forge-key-of-{name}");
    let with_key = |name| entry(name, json!({"secrets": {"forge": key(name)}}));
    let upstream = up.with(json!({
        "relay_url": format!("http://shared:password@127.0.0.1:{}", forge.port),
        "caller_secrets": {"forge": "Your token"},
        "relay_headers": {"Authorization": "Bearer ${caller.secrets.forge}", "X-User": "${caller.name}"},
    }));
    let clients = [with_key("ada"), with_key("bob"), entry("eve", json!({}))];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": [upstream]})).await;
    let url = |name, path| format!("http://git:{}@{}/git/http/{path}", token(name), gateway.address);

    for name in ["ada", "bob"] {
        let earlier = forge.requests.all().len();
        forge.git(&format!("clone {} {name}", url(name, "project.git"))).await;
        forge.git(&format!("-C {name} commit --allow-empty -m {name}")).await;
        forge.git(&format!("-C {name} push origin main")).await;
        for request in &forge.requests.all()[earlier..] {
            assert_eq!(request.headers["authorization"], format!("Bearer {}", key(name)));
            assert_eq!(request.headers["x-user"], name);
        }
    }
    assert_eq!(forge.git("-C project.git log --format=%s main").await.trim(), "bob\nada");

    // eve has no key, so nothing is sent for her. Below `locked`, the forge refuses the key that ada has.
    for (name, path, requests) in [("eve", "project.git", 0), ("ada", "locked/project.git", 1)] {
        let earlier = forge.requests.all().len();
        let output = forge.output(&["ls-remote", &url(name, path)]).await;
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert_mentions(&error, "needs your own forge");
        assert_mentions(&error, "/account/connect/git");
        assert_eq!(forge.requests.all().len(), earlier + requests);
    }
}

#[tokio::test]
async fn an_issuers_claims_reach_the_target_as_text_or_refuse_the_exchange() {
    let issuer = Issuer::start().await;
    let headers = json!({"X-Email": "${caller.email}", "X-Roles": "${caller.claims.realm.roles}"});
    let relay = start(headers, |base| issuer.trusted(json!({}), base)).await;
    let usual = json!({"email": "zoë@example.com", "email_verified": true, "realm": {"roles": ["a,b", 7]}});
    let request = |changes| with_token(&issuer.token(merged(usual.clone(), changes)));

    let forged = request(json!({})).header("x-email", "boss@example.com").header("x_roles", "admin");
    let headers = sent(&relay, forged).await;
    assert_eq!(Vec::from_iter(headers.get_all("x-email")), ["zo%C3%AB@example.com"]);
    assert_eq!(headers["x-roles"], "a%2Cb,7");
    assert!(!headers.contains_key("x_roles"));

    for (request, problem) in [
        (request(json!({"email_verified": false})), "has no verified address for `${caller.email}`"),
        (request(json!({"realm": null})), "has no claim for `${caller.claims.realm.roles}`"),
        (request(json!({"email": "a@b\r\nX-Admin: 1"})), "has a line break"),
        (with_token(&token("ada")), "has no verified address"),
    ] {
        let (status, text) = relay.refusal(request).await;
        assert_eq!(status, 403);
        assert_mentions(&text, problem);
        assert_omits(text, "X-Admin");
    }
    assert!(relay.target.has_no_requests().await);
}

#[tokio::test]
async fn a_claim_that_a_reload_asks_for_is_found_in_a_token_that_was_in_use() {
    let issuer = Issuer::start().await;
    let relay = start(json!({"X-A": "${caller.name}"}), |base| issuer.trusted(json!({}), base)).await;
    let token = issuer.token(json!({"team": "blue"}));
    assert_eq!(sent(&relay, with_token(&token)).await["x-a"], "oauth:ada");
    let config = relay.gateway.launch.read("portico.yaml").replace("caller.name", "caller.claims.team");
    assert_mentions(relay.gateway.reload(config).await, "config_reloaded");
    assert_eq!(sent(&relay, with_token(&token)).await["x-a"], "blue");
}

#[tokio::test]
async fn a_users_claims_come_from_the_config_and_their_jwt_does_not_open_the_gateway() {
    let headers = json!({"X-Team": "${caller.claims.team}", "X-Identity": "${caller.jwt}"});
    let ada = flow::user("ada", json!({"claims": {"team": ["blue", "red"], "email": "ada@example.com"}}));
    let login = json!({"public_url": flow::BASE, "login": {"users": [ada]}});
    let relay = start(headers, |base| Launch::new(merged(base, login))).await;
    let access = App::new(&relay.gateway).await.sign_in("ada").await.access;
    assert_omits(claims_of(&access), "blue");

    let headers = sent(&relay, with_token(&access)).await;
    assert_eq!(headers["x-team"], "blue,red");
    let jwt = headers["x-identity"].to_str().unwrap();
    let claims = verified(&relay.gateway, jwt).await;
    let audience = format!("{}/base/", relay.target.url);
    assert_has(
        &claims,
        json!({"iss": flow::BASE, "aud": audience, "sub": "user:ada", "email": "ada@example.com"}),
    );
    assert!((in_seconds(0)..=in_seconds(300)).contains(&claims["exp"].as_i64().unwrap()));
    assert_eq!(relay.gateway.status_for_token(jwt).await, 401);
}

#[tokio::test]
async fn the_jwt_needs_no_login_verifies_at_another_process_and_is_not_handed_back() {
    let launch =
        |base| Launch::new(merged(base, json!({"secret_key": "a secret key that both of them have"})));
    let start = async || start(json!({"X-Identity": "${caller.jwt}"}), launch).await;
    let (relay, other) = tokio::join!(start(), start());
    let jwt = sent(&relay, with_token(&token("ada"))).await["x-identity"].to_str().unwrap().to_owned();
    assert_has(&verified(&other.gateway, &jwt).await, json!({"iss": "portico", "sub": "ada"}));

    let response = relay.answered((StatusCode::OK, [("x-seen", format!("for {jwt}"))])).await;
    assert!(!response.headers().contains_key("x-seen"));
    assert_eq!(relay.refusal(Relay::request("TRACE", "/")).await.0, 400);
}

#[tokio::test]
async fn a_listed_token_keeps_its_name_when_its_position_changes() {
    let mut names = Vec::new();
    for list in [["ann", "ben"], ["ben", "ann"]] {
        let launch = |base| Launch::new(base).env("ALLOWED_TOKENS", list.map(token).join(","));
        let relay = start(json!({"X-User": "${caller.name}"}), launch).await;
        names.push(sent(&relay, with_token(&token("ann"))).await["x-user"].to_str().unwrap().to_owned());
        assert_eq!(relay.gateway.status_of("/oauth/jwks").await, 404);
    }
    assert!(names[0].starts_with("allowed_tokens:") && names[0] == names[1], "{names:?}");
}
