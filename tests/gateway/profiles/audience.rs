//! A token for a profile opens that profile's endpoint and nothing else.

use http::Method;
use serde_json::{Value, json};

use super::{SUPPORT_TOOLS, Setup};
use crate::{
    fixture::{Issuer, RESOURCE},
    harness::{Client, Gateway, Profile, assert_mentions},
    sign_in::flow::{self, App, Tokens, assert_refused},
};

/// The setup's configuration, with a second profile that has everything.
fn settings(setup: &Setup) -> Value {
    let mut config = setup.config(json!({}));
    config["profiles"].as_array_mut().unwrap().push(json!({"name": "all"}));
    config
}

async fn assert_opens_only_support(gateway: &Gateway, token: &str) {
    let at = |path| gateway.endpoint(path).with_bearer(token);
    assert_eq!(Client::over_http(at("/mcp/support"), Profile::MODERN).await.tools().await, SUPPORT_TOOLS);
    for path in ["/mcp", "/mcp/all", "/mcp/docs", "/crm/tools/get_deal"] {
        assert_eq!(at(path).initialize_status().await, 401, "{path}");
    }
    for path in ["/sse", "/mcps", "/docs/tools", "/docs/http/", "/support/tools", "/results/0", "/metrics"] {
        assert_eq!(at(path).send(Method::GET).await.status(), 401, "{path}");
    }
}

#[tokio::test]
async fn an_outside_issuers_token_for_a_profile_opens_nothing_wider() {
    let setup = Setup::new().await;
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({}), settings(&setup)).start().await;
    let resource = format!("{RESOURCE}/support");
    let metadata = "/.well-known/oauth-protected-resource/mcp/support";
    let refused = gateway.endpoint("/mcp/support").post("{}").await;
    assert_mentions(refused.headers()["www-authenticate"].to_str().unwrap(), metadata);
    let document: Value = gateway.endpoint(metadata).send(Method::GET).await.json().await.unwrap();
    assert_eq!(document["resource"], resource);

    assert_opens_only_support(&gateway, &issuer.token(json!({"aud": resource}))).await;
    for (audience, status) in [(RESOURCE.to_owned(), 200), (format!("{RESOURCE}/docs"), 401)] {
        let endpoint = gateway.endpoint("/mcp/support").with_bearer(&issuer.token(json!({"aud": audience})));
        assert_eq!(endpoint.initialize_status().await, status, "{audience}");
    }
}

#[tokio::test]
async fn a_grant_for_a_profile_opens_nothing_wider_and_cannot_be_refreshed_into_more() {
    let setup = Setup::new().await;
    let gateway = flow::start(settings(&setup)).await;
    let app = App::new(&gateway).await;
    let code = app.code("ada", json!({"resource": format!("{RESOURCE}/support")})).await;
    let tokens = Tokens::from(app.redeem(&code, json!({})).await);
    assert_opens_only_support(&gateway, &tokens.access).await;
    for wider in ["", "/all", "/crm"] {
        let asked = json!({"resource": format!("{RESOURCE}{wider}")});
        assert_refused(app.refresh(&tokens.refresh, asked).await, "invalid_target");
    }
    let refreshed = Tokens::from(app.refresh(&tokens.refresh, json!({})).await);
    assert_opens_only_support(&gateway, &refreshed.access).await;
}
