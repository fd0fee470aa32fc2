use insta::assert_snapshot;
use serde_json::json;

use super::printed::Printed;
use crate::harness::{Launch, http_client};

fn token(config: &str) -> Launch {
    Launch::command(&["token"]).file("portico.yaml", config)
}

#[tokio::test]
async fn a_generated_token_is_new_each_time_and_works_when_wired_in_as_told() {
    let generate = Launch::command(&["token", "--generate"]);
    let printed = Printed::by(&generate).await;
    let other = Printed::by(&generate).await;
    let token = printed.success().trim();
    assert_ne!(token, other.success().trim());
    assert_snapshot!("generated", printed.to_string().replace(token, "[token]"));

    let gateway = Launch::new(json!({})).file(".env", format!("PORTICO_AUTH_TOKEN={token}")).start().await;
    assert_eq!(gateway.status_of("/mcps").await, 401);
    assert_eq!(
        http_client().get(gateway.url("/mcps")).bearer_auth(token).send().await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn the_configured_token_is_printed_alone() {
    let launch = token("clients: [{name: ci, token: of-ci}]\nauth_token: ${T}").file(".env", "T=of-all");
    assert_eq!(Printed::by(&launch).await.success(), "of-all\n");
    assert_eq!(Printed::by(&launch.args(&["ci"])).await.success(), "of-ci\n");
    assert_eq!(Printed::by(&token("").env("ALLOWED_TOKENS", "one, two")).await.success(), "one\n");
}

#[tokio::test]
async fn a_token_that_cannot_be_printed_is_explained() {
    let hashed = format!("clients: [{{name: ci, token_sha256: {}}}]", "ab".repeat(32));
    for (launch, code, words) in [
        (token(""), 1, "portico token --generate"),
        (token("transport: stdio\nauth_token: t"), 1, "stdio"),
        (token(&hashed), 1, "no token has full access; name one of: ci"),
        (token(&hashed).args(&["ci"]), 1, "only the SHA-256"),
        (token("auth_token: t").args(&["nobody"]), 1, "name one of: default"),
        (token("").args(&["ci", "--generate"]), 2, "--generate"),
    ] {
        Printed::by(&launch).await.assert_fails(code, words);
    }
}
