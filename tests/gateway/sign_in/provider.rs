//! Signing in at an OpenID Connect provider, which here says whatever a test wants.

use std::{collections::HashMap, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use axum::{
    Form, Json, Router,
    routing::{get, post},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    flow::{App, BASE, Page, Tokens, assert_refused, claims_of, config, start},
    mock_host::MockHost,
};
use crate::{
    fixture::{Key, RelayTarget, Script, host, in_seconds},
    harness::{Gateway, Launch, Profile, Relay, assert_mentions, assert_omits, merged},
};

const SECRET: &str = "the client's: secret";

/// What the provider will say of the sign-in under way.
#[derive(Default)]
struct Account {
    challenge: String,
    id_token: String,
    userinfo: Value,
}

struct Provider {
    url: String,
    key: Key,
    account: Arc<Mutex<Account>>,
    router: Router,
    _serving: AbortOnDropHandle<()>,
}

impl Provider {
    async fn start() -> Self {
        let key = Key::new("k", "RS256");
        let account = Arc::<Mutex<Account>>::default();
        let keys = json!({"keys": [key.jwk()]});
        let redeemed = Arc::clone(&account);
        let described = Arc::clone(&account);
        let metadata = async |headers: HeaderMap| {
            let host = headers["host"].to_str().unwrap();
            let url = |path| format!("{}://{host}{path}", if host.contains(':') { "http" } else { "https" });
            Json(json!({
                "issuer": url(""), "authorization_endpoint": url("/auth?tenant=1"), "token_endpoint": url("/token"),
                "userinfo_endpoint": url("/me"), "jwks_uri": url("/keys"), "authorization_response_iss_parameter_supported": true,
            }))
        };
        let token = async move |headers: HeaderMap, Form(form): Form<HashMap<String, String>>| {
            let account = redeemed.lock();
            let basic = BASE64_STANDARD.encode("portico:the+client%27s%3A+secret");
            let is_right = headers["authorization"] == format!("Basic {basic}")
                && form["code"] == "the-code"
                && BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()))
                    == account.challenge;
            Json(if is_right {
                json!({"access_token": "a", "id_token": account.id_token})
            } else {
                json!({"error": "invalid_grant"})
            })
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(metadata))
            .route("/keys", get(async move || Json(keys)))
            .route("/token", post(token))
            .route("/me", get(async move || Json(described.lock().userinfo.clone())));
        let (url, _serving) = host(router.clone()).await;
        Self { url, key, account, router, _serving }
    }

    fn settings(&self, allow: Value) -> Value {
        json!({"login": {"oidc": {"issuer": self.url, "client_id": "portico", "client_secret": SECRET, "allow": allow}}})
    }

    /// Consents, and returns the browser with the URL at which it will come back.
    async fn visit(&self, app: &App, key: &Key, claims: Value, userinfo: Value) -> (Page, String) {
        let browser = app.authorize(json!({})).await.submit(json!({"decision": "provider"})).await;
        let asked = browser.answer();
        assert!(browser.location().starts_with(&format!("{}/auth?tenant=1&", self.url)));
        assert_eq!(
            [&*asked["redirect_uri"], &asked["scope"]],
            [&format!("{BASE}/oauth/callback"), "openid email profile"]
        );
        let usual = json!({"iss": self.url, "aud": "portico", "sub": "42", "exp": in_seconds(300), "nonce": asked["nonce"]});
        *self.account.lock() = Account {
            challenge: asked["code_challenge"].clone(),
            id_token: key.sign(&merged(usual, claims)),
            userinfo: merged(json!({"sub": "42"}), userinfo),
        };
        (
            browser,
            format!("{}/oauth/callback?code=the-code&iss={}&state={}", app.origin, self.url, asked["state"]),
        )
    }

    async fn sign_in(&self, app: &App, claims: Value, userinfo: Value) -> Page {
        let (browser, back) = self.visit(app, &self.key, claims, userinfo).await;
        browser.open(&back).await
    }
}

fn verified(email: &str) -> Value {
    json!({"email": email, "email_verified": true})
}

async fn open_to_example_com() -> (Provider, Gateway, App) {
    let provider = Provider::start().await;
    let gateway = start(provider.settings(json!({"domains": ["example.com"]}))).await;
    let app = App::new(&gateway).await;
    (provider, gateway, app)
}

#[tokio::test]
async fn the_providers_claims_feed_the_policy_and_the_journal_until_allow_changes() {
    let provider = Provider::start().await;
    let upstream = Script::child("up").tools(&["read", "write"]).start().await;
    let clients = json!([{"name": "guests", "claims": {"groups": "guests"}, "allow": ["up/read"]}, {"name": "rest", "claims": {}}]);
    let settings = |allow| {
        merged(provider.settings(allow), json!({"clients": clients, "upstreams": [upstream.upstream()]}))
    };
    let gateway = start(settings(json!({"emails": ["ada@example.com"]}))).await;
    let app = App::new(&gateway).await;
    assert_omits(app.authorize(json!({})).await.html, "type=\"password\"");

    let back = provider
        .sign_in(&app, json!({}), merged(verified("Ada@example.com"), json!({"groups": ["guests"]})))
        .await;
    let tokens = Tokens::from(app.redeem(&back.answer()["code"], json!({})).await);
    let client = gateway.client_with_token(&tokens.access, Profile::MODERN).await;
    assert_eq!(client.tools().await, ["up__read"]);
    client.call("up__read").await;
    assert_eq!(gateway.journaled(1).await["caller"], "oidc:Ada@example.com/42");
    let tokens = Tokens::from(app.refresh(&tokens.refresh, json!({})).await);

    let changed = config(settings(json!({"emails": ["bob@example.com"]})));
    assert_mentions(gateway.reload(changed).await, "config_reloaded");
    assert_eq!(gateway.status_for_token(&tokens.access).await, 401);
    assert_refused(app.refresh(&tokens.refresh, json!({})).await, "invalid_grant");
}

#[tokio::test]
async fn a_token_carries_only_the_claims_that_upstreams_need_and_is_refreshed_for_more() {
    let provider = Provider::start().await;
    let mut settings = json!(null);
    let headers =
        json!({"relay_headers": {"X-Email": "${caller.email}", "X-Claim": "${caller.claims.team}"}});
    let relay = Relay::to(RelayTarget::start(None).await, headers, |base| {
        settings = config(merged(base, provider.settings(json!({"domains": ["example.com"]}))));
        Launch::new(settings.clone())
    })
    .await;
    let sent = async |tokens: &Tokens| {
        let request =
            http::Request::get("/up/http").header("authorization", format!("Bearer {}", tokens.access));
        let (request, _) = relay.exchange(request, (), "").await;
        ["x-email", "x-claim"].map(|name| request.headers()[name].clone())
    };
    let app = App::new(&relay.gateway).await;
    let back =
        provider.sign_in(&app, verified("ada@example.com"), json!({"team": "blue", "office": "Oslo"})).await;
    let tokens = Tokens::from(app.redeem(&back.answer()["code"], json!({})).await);
    assert_omits(claims_of(&tokens.access), "Oslo");
    assert_eq!(sent(&tokens).await, ["ada@example.com", "blue"]);

    relay.gateway.reload(settings.to_string().replace("claims.team", "claims.office")).await;
    assert_eq!(relay.gateway.status_for_token(&tokens.access).await, 401);
    let tokens = Tokens::from(app.refresh(&tokens.refresh, json!({})).await);
    assert_eq!(sent(&tokens).await, ["ada@example.com", "Oslo"]);
}

#[tokio::test]
async fn only_a_verified_address_or_the_listed_claims_let_an_account_in() {
    let provider = Provider::start().await;
    let gateway = start(
        provider.settings(json!({"domains": ["example.com"], "claims": {"tid": "t1", "roles": ["mcp"]}})),
    )
    .await;
    let app = App::new(&gateway).await;
    let email = json!({"email": "ada@example.com"});
    let with = |more| merged(email.clone(), more);
    for claims in [
        verified("ada@example.com"),
        with(json!({"email_verified": "true"})),
        with(json!({"xms_edov": true})),
        json!({"tid": "t1", "roles": ["a", "mcp"]}),
    ] {
        assert!(provider.sign_in(&app, claims, json!({})).await.answer().contains_key("code"));
    }
    for (claims, userinfo) in [
        (email.clone(), json!({})),
        (with(json!({"email_verified": false})), json!({})),
        (json!({"email_verified": true}), email.clone()),
        (email.clone(), verified("ada@other.example")),
        (verified("ada@notexample.com"), json!({})),
        (json!({"tid": "t1"}), json!({})),
    ] {
        provider.sign_in(&app, claims, userinfo).await.assert_says(403, "may not use the gateway");
    }
    gateway.reported("auth_failed", "no verified e-mail address").await;
}

#[tokio::test]
async fn an_id_token_must_be_the_providers_and_for_this_very_sign_in() {
    let (provider, gateway, app) = open_to_example_com().await;
    let ada = |more| merged(verified("ada@example.com"), more);
    for (claims, userinfo, cause) in [
        (json!({"aud": "another"}), json!({}), "for another client"),
        (json!({"iss": "https://other.example"}), json!({}), "issuer is https://other.example"),
        (json!({"exp": in_seconds(-5)}), json!({}), "expired"),
        (json!({"nonce": "old"}), json!({}), "nonce differs"),
        (json!({}), json!({"sub": "43"}), "another subject"),
    ] {
        provider.sign_in(&app, ada(claims), userinfo).await.assert_says(503, "the provider failed");
        gateway.reported("auth_failed", cause).await;
    }
    let (browser, back) = provider.visit(&app, &Key::new("k", "RS256"), ada(json!({})), json!({})).await;
    for (back, cause) in [
        (back.clone(), "signature is wrong"),
        (back.replace("&iss=", "&x="), "iss is missing"),
        (back.replace("the-code", "x"), "invalid_grant"),
    ] {
        browser.open(&back).await.assert_says(503, "the provider failed");
        gateway.reported("auth_failed", cause).await;
    }
}

#[tokio::test]
async fn the_callback_works_only_in_the_browser_that_consented() {
    let (provider, _gateway, app) = open_to_example_com().await;
    let (browser, back) = provider.visit(&app, &provider.key, verified("ada@example.com"), json!({})).await;
    let victim = app.authorize(json!({})).await;
    let unconsented = format!("{}state={}", back.split_once("state=").unwrap().0, victim.request());
    for url in [&back, &unconsented] {
        victim.open(url).await.assert_says(403, "not begun in this browser");
    }
    browser
        .open(&back.replace("code=the-code", "error=access_denied"))
        .await
        .assert_says(403, "error=access_denied");
    assert_eq!(browser.open(&back).await.answer()["state"], "a state&=");
}

#[tokio::test]
async fn a_sign_in_at_the_provider_offers_the_step_and_its_session_ends_when_allow_narrows() {
    let provider = Provider::start().await;
    let crm = json!({
        "name": "crm", "command": "true", "caller_secrets": {"key": "Key"}, "env": {"KEY": "${caller.secrets.key}"},
    });
    let allowing = |email| merged(provider.settings(json!({"emails": [email]})), json!({"upstreams": [crm]}));
    let gateway = start(allowing("ada@example.com")).await;
    let app = App::new(&gateway).await;
    let step = provider.sign_in(&app, verified("ada@example.com"), json!({})).await.follow().await;
    step.assert_says(200, "id=\"person\">ada@example.com<");

    gateway.reload(config(allowing("bob@example.com"))).await;
    step.press("continue", json!({})).await.assert_says(403, "no longer signed in");
}

#[tokio::test]
async fn a_domain_lets_in_no_personal_google_account() {
    let provider = Provider { url: "https://accounts.google.com".into(), ..Provider::start().await };
    let google = MockHost::start("accounts.google.com", provider.router.clone()).await;
    let allow = json!({"domains": ["example.com", "gmail.com"], "emails": ["guest@example.com"]});
    let gateway = google.reached_by(Launch::new(config(provider.settings(allow)))).start().await;
    let app = App::new(&gateway).await;
    let ada = |more| merged(verified("ada@example.com"), more);
    for (claims, cause) in
        [(ada(json!({})), "no hd claim"), (ada(json!({"hd": "other.example"})), "its hd claim")]
    {
        provider.sign_in(&app, claims, json!({})).await.assert_says(403, "may not use the gateway");
        gateway.reported("auth_failed", cause).await;
    }
    for claims in [
        ada(json!({"hd": "example.com"})),
        ada(json!({"hd": "example.com", "iss": "accounts.google.com"})),
        verified("guest@example.com"),
        verified("ada@gmail.com"),
    ] {
        assert!(provider.sign_in(&app, claims, json!({})).await.answer().contains_key("code"));
    }
}
