//! The OAuth resource server: discovery, and which tokens it takes.

use http::Method;
use serde_json::{Value, json};

use crate::{
    fixture::{Issuer, Key, RESOURCE, Script, in_seconds},
    harness::{Client, Gateway, Profile, assert_has, assert_omits, column, merged, token},
};

const METADATA: &str = "/.well-known/oauth-protected-resource";

async fn challenge(gateway: &Gateway, path: &str, token: Option<&str>) -> (u16, String) {
    let endpoint = gateway.endpoint(path);
    let response = token.map_or(endpoint.clone(), |token| endpoint.with_bearer(token)).post("{}").await;
    let challenge = response.headers().get("www-authenticate").map(|value| value.to_str().unwrap().into());
    (response.status().as_u16(), challenge.unwrap_or_default())
}

#[tokio::test]
async fn a_challenge_leads_to_metadata_that_any_origin_may_read() {
    let issuer = Issuer::start().await;
    for prefix in ["", "/tools"] {
        let base = format!("https://gw.example.com{prefix}");
        let gateway = issuer.trusted(json!({"scopes": ["mcp"]}), json!({"public_url": base})).start().await;
        for resource in ["/mcp", "/mcp/up"] {
            let expected = format!(r#"Bearer resource_metadata="{base}{METADATA}{resource}", scope="mcp""#);
            assert_eq!(challenge(&gateway, &format!("{prefix}{resource}"), None).await, (401, expected));
            // The paths are the challenge's, that one after an ingress has stripped the prefix, and RFC
            // 9728's.
            for (before, after) in [(prefix, ""), ("", ""), ("", prefix)] {
                let page = gateway.endpoint(&format!("{before}{METADATA}{after}{resource}"));
                let response = page.with("origin", "https://claude.example").send(Method::GET).await;
                assert_eq!(response.headers()["access-control-allow-origin"], "https://claude.example");
                let expected = json!({
                    "resource": format!("{base}{resource}"),
                    "authorization_servers": [issuer.url],
                    "scopes_supported": ["mcp"],
                });
                assert_has(&response.json().await.unwrap(), expected);
            }
        }
        assert_eq!(gateway.status_of(METADATA).await, 200);
        assert_eq!(gateway.status_of(&format!("{METADATA}/other")).await, 404);
    }
}

#[tokio::test]
async fn each_kind_of_key_signs_and_unusable_keys_beside_it_do_no_harm() {
    let issuer = Issuer::start().await;
    let keys = ["RS256", "PS256", "ES256", "EdDSA"].map(|algorithm| Key::new(algorithm, algorithm));
    let unlabelled = Key::new("unlabelled", "RS256");
    let encrypting = Key::new("encrypting", "RS256");
    let mut bare = unlabelled.jwk();
    bare.as_object_mut().unwrap().retain(|member, _| member != "alg" && member != "use");
    let others = [
        bare,
        merged(encrypting.jwk(), json!({"use": "enc", "alg": "RSA-OAEP"})),
        json!({"kty": "oct", "kid": "shared", "k": "AAAA"}),
    ];
    issuer.published.lock().keys = keys.iter().map(Key::jwk).chain(others).collect();
    let gateway = issuer.trusted(json!({}), json!({})).start().await;
    let status = async |key: &Key| gateway.status_for_token(&key.sign(&issuer.claims(json!({})))).await;
    for key in keys.iter().chain([&unlabelled]) {
        assert_eq!(status(key).await, 200, "{}", key.jwk());
    }
    assert_eq!(status(&encrypting).await, 401);
}

#[tokio::test]
async fn a_bad_token_gets_401_and_only_the_journal_says_exactly_why() {
    let issuer = Issuer::start().await;
    let rsa = Key::new("rsa", "RS256");
    issuer.published.lock().keys.push(rsa.jwk());
    let gateway = issuer.trusted(json!({}), json!({})).start().await;
    let good = issuer.claims(json!({}));
    let name = &issuer.url;
    let unsigned = "the token is not a JWT signed with an RSA, EC or EdDSA key";
    let signatures = [
        (rsa.sign_as(json!({"alg": "none"}), &good), unsigned),
        (rsa.sign_as(json!({"alg": "HS256"}), &good), unsigned),
        (
            rsa.sign_as(json!({"alg": "PS256"}), &good),
            "the token's algorithm is PS256, which its key is not for (key rsa)",
        ),
        (Key::new("first", "ES256").sign(&good), "the token's signature is wrong (key first)"),
        (Key::new("other", "ES256").sign(&good), "the issuer publishes no usable key with the id other"),
        ("opaque".into(), "the token is neither a configured one nor a JWT"),
    ];
    let claims = [
        (json!({"aud": null}), format!("the token's audience is missing; expected {RESOURCE}")),
        (
            json!({"aud": ["account", "b"]}),
            format!("the token's audience is account, b; expected {RESOURCE}"),
        ),
        (
            json!({"aud": format!("{RESOURCE}x")}),
            format!("the token's audience is {RESOURCE}x; expected {RESOURCE}"),
        ),
        (json!({"iss": null}), format!("the token names no issuer; expected {name}")),
        (json!({"iss": format!("{name}/")}), format!("the token's issuer is {name}/; expected {name}")),
        (json!({"exp": null}), "the token has no expiry".into()),
        (json!({"exp": "never"}), "the token's exp is not a time".into()),
        (json!({"exp": 86_400}), "the token expired at 1970-01-02T00:00:00Z".into()),
        (json!({"nbf": 4_102_444_800_u64}), "the token is not valid before 2100-01-01T00:00:00Z".into()),
        (json!({"sub": null}), "the token has no usable subject".into()),
    ];
    let rows = signatures.map(|(token, why)| (token, why.to_owned()));
    let expected =
        format!(r#"Bearer error="invalid_token", resource_metadata="https://gw.example.com{METADATA}/mcp""#);
    for (token, why) in rows.into_iter().chain(claims.map(|(changes, why)| (issuer.token(changes), why))) {
        assert_eq!(challenge(&gateway, "/mcp", Some(&token)).await, (401, expected.clone()), "{why}");
        assert_omits(gateway.endpoint("/mcp").with_bearer(&token).exchange("{}").await.1, &why);
        assert_eq!(gateway.reported("auth_failed", &why).await["detail"], why);
        assert_omits(Value::from(gateway.launch.journal()), &token);
    }
    assert_eq!(gateway.status_for_token(&issuer.token(json!({"nbf": in_seconds(20)}))).await, 200);
    assert_eq!(gateway.status_of(&format!("/sse?key={}", issuer.token(json!({})))).await, 401);
}

#[tokio::test]
async fn a_listed_audience_is_accepted_as_a_string_or_in_an_array_beside_static_tokens() {
    let issuer = Issuer::start().await;
    let launch = issuer.trusted(json!({"audiences": ["client-id"]}), json!({"auth_token": token("ada")}));
    let gateway = launch.start().await;
    for audience in [json!("client-id"), json!(["account", "client-id"]), json!([format!("{RESOURCE}/")])] {
        assert_eq!(
            gateway.status_for_token(&issuer.token(json!({"aud": audience}))).await,
            200,
            "{audience}"
        );
    }
    assert_eq!(gateway.status_for_token(&issuer.token(json!({"aud": "other-id"}))).await, 401);
    assert_eq!(gateway.status_for_token(&token("ada")).await, 200);
}

#[tokio::test]
async fn every_scope_is_required_in_whichever_shape_it_comes() {
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({"scopes": ["mcp", "tools"]}), json!({})).start().await;
    for claim in ["scope", "scp"] {
        for scopes in [json!("openid tools mcp"), json!(["mcp", "tools"])] {
            assert_eq!(
                gateway.status_for_token(&issuer.token(json!({claim: scopes}))).await,
                200,
                "{claim} {scopes}"
            );
        }
    }
    let expected = format!(
        r#"Bearer error="insufficient_scope", resource_metadata="https://gw.example.com{METADATA}/mcp", scope="mcp tools""#
    );
    let narrow = issuer.token(json!({"scope": "mcp toolshed"}));
    assert_eq!(challenge(&gateway, "/mcp", Some(&narrow)).await, (403, expected));
    let why = "the token's scopes are [mcp toolshed]; required are [mcp tools]";
    assert_eq!(gateway.reported("auth_failed", why).await["subject"], "oauth:ada");
}

#[tokio::test]
async fn a_token_for_one_upstream_opens_that_upstream_and_nothing_else() {
    let issuer = Issuer::start().await;
    let up = Script::child("up").start().await;
    let upper = Script::child("upper").start().await;
    let upstreams = json!({"upstreams": [up.upstream(), upper.upstream()]});
    let gateway = issuer.trusted(json!({}), upstreams).start().await;
    let narrow = issuer.token(json!({"aud": format!("{RESOURCE}/up")}));
    let wide = issuer.token(json!({}));
    let client = Client::over_http(gateway.endpoint("/mcp/up").with_bearer(&narrow), Profile::LEGACY).await;
    assert_eq!(client.call("run").await["upstream"], "up");
    assert_eq!(client.run("upper__run", &[]).await.error().await["code"], -32602);
    for path in ["/mcp", "/mcp/", "/mcp/upper", "/mcp/up%70er", "/sse", "/metrics"] {
        let status = async |token| gateway.endpoint(path).with_bearer(token).send(Method::GET).await.status();
        assert_eq!([status(&narrow).await, status(&wide).await], [401, 200], "{path}");
    }
}

#[tokio::test]
async fn the_first_entry_whose_claims_match_applies_and_no_match_is_403() {
    let issuer = Issuer::start().await;
    let up = Script::child("up").tools(&["a", "b", "c"]).start().await;
    let clients = json!([
        {"name": "a", "claims": {"groups": ["eng", "sre"], "email_verified": true}, "allow": ["up/a"]},
        {"name": "b", "claims": {"realm_access.roles": "staff"}, "allow": ["up/b"]},
        {"name": "c", "claims": {"https://example.com/roles": "admin"}, "allow": ["up/c"]},
    ]);
    let launch = issuer.trusted(json!({}), json!({"clients": clients, "upstreams": [up.upstream()]}));
    let gateway = launch.start().await;
    let staff = json!({"roles": ["guest", "staff"]});
    for (claims, tool) in [
        (json!({"groups": "sre", "email_verified": true, "realm_access": staff}), "up__a"),
        (json!({"groups": ["eng"], "email_verified": false, "realm_access": staff}), "up__b"),
        (json!({"https://example.com/roles": ["admin"]}), "up__c"),
    ] {
        assert_eq!(
            gateway.client_with_token(&issuer.token(claims), Profile::MODERN).await.tools().await,
            [tool]
        );
    }
    let outsider = issuer.token(json!({"groups": ["sales"]}));
    assert_eq!(challenge(&gateway, "/mcp", Some(&outsider)).await, (403, String::new()));
    assert_eq!(gateway.reported("auth_failed", "match no entry").await["subject"], "oauth:ada");
}

#[tokio::test]
async fn two_people_under_one_entry_share_nothing_and_a_new_token_keeps_its_session() {
    let issuer = Issuer::start().await;
    let up = Script::child("up").start().await;
    let clients = json!([{"name": "everyone", "claims": {}, "rate_limit": {"rps": 0.0001}}]);
    let upstreams = [up.with(json!({"instance": "per_caller"}))];
    let mut gateway =
        issuer.trusted(json!({}), json!({"clients": clients, "upstreams": upstreams})).start().await;
    let tokens = [json!({}), json!({"sub": "bob"}), json!({"sub": null, "client_id": "ada"})]
        .map(|claims| issuer.token(claims));
    let ada = gateway.client_with_token(&tokens[0], Profile::LEGACY).await;
    let own = ada.call("up__run").await["pid"].take();
    let ping = Profile::LEGACY.request(1, "ping", json!({}));
    for other in &tokens[1..] {
        assert_eq!(ada.endpoint().with_bearer(other).exchange(&ping).await.0, 404);
        assert_ne!(gateway.client_with_token(other, Profile::LEGACY).await.call("up__run").await["pid"], own);
    }
    assert_eq!(
        ada.endpoint().with_bearer(&issuer.token(json!({"jti": "next"}))).exchange(&ping).await.0,
        200
    );
    let callers = column(&gateway.final_calls().await.into(), "caller");
    assert_eq!(callers, ["oauth:ada", "oauth:bob", "oauth-client:ada"]);
}

#[tokio::test]
async fn the_keys_are_found_wherever_an_issuer_keeps_its_metadata() {
    for (suffix, metadata_path) in [
        ("/", "/.well-known/openid-configuration"),
        ("", "/.well-known/oauth-authorization-server"),
        ("/realms/a", "/realms/a/.well-known/openid-configuration"),
        ("/o/app/", "/.well-known/oauth-authorization-server/o/app"),
        ("/silent", ""),
    ] {
        let issuer = Issuer::start().await;
        issuer.published.lock().name += suffix;
        issuer.published.lock().metadata_path = metadata_path;
        let oauth = json!({"jwks_uri": metadata_path.is_empty().then(|| format!("{}/keys", issuer.url))});
        let gateway = issuer.trusted(oauth, json!({})).start().await;
        assert_eq!(gateway.status_for_token(&issuer.token(json!({}))).await, 200, "{suffix}");
    }
}

#[tokio::test]
async fn entra_ids_scopes_are_asked_for_in_full_and_granted_by_their_short_names() {
    let issuer = Issuer::start().await;
    let gateway =
        issuer.trusted(json!({"scopes": ["api://app/mcp"], "audiences": ["app"]}), json!({})).start().await;
    assert!(challenge(&gateway, "/mcp", None).await.1.ends_with(r#"scope="api://app/mcp""#));
    for (claims, status) in [
        (json!({"aud": "app", "scp": "read mcp"}), 200),
        (json!({"scope": "api://app/mcp"}), 200),
        (json!({"aud": "other", "scp": "mcp"}), 401),
        (json!({"scp": "read api://other/mcp"}), 403),
        (json!({"scope": "mcp"}), 403),
        (json!({"roles": ["mcp"]}), 403),
    ] {
        assert_eq!(gateway.status_for_token(&issuer.token(claims.clone())).await, status, "{claims}");
    }

    let gateway = issuer.trusted(json!({"scopes": ["api://app/.default"]}), json!({})).start().await;
    assert_eq!(gateway.status_for_token(&issuer.token(json!({"scp": "read"}))).await, 200);
    assert_eq!(gateway.status_for_token(&issuer.token(json!({}))).await, 403);
}

#[tokio::test]
async fn cognitos_access_tokens_have_their_client_as_their_audience() {
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({"audiences": ["app"]}), json!({})).start().await;
    let cognito = json!({"aud": null, "token_use": "access", "client_id": "app"});
    assert_eq!(gateway.status_for_token(&issuer.token(cognito.clone())).await, 200);
    for changes in [json!({"client_id": "other"}), json!({"aud": "other"}), json!({"token_use": null})] {
        assert_eq!(gateway.status_for_token(&issuer.token(merged(cognito.clone(), changes))).await, 401);
    }
}
