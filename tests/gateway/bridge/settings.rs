//! Where the bridge's settings come from, and which stop it.

use serde_json::json;

use super::rig::{Rig, TOKEN, assert_fails};
use crate::{
    fixture::tool,
    harness::{Profile, assert_omits, text_of},
};

#[tokio::test]
async fn a_wrong_setting_stops_the_start_and_is_named_but_not_quoted() {
    let rig = Rig::of(tool("run")).await;
    for (name, value) in [
        ("GATEWAY_URL", ""),
        ("GATEWAY_URL", "localhost:hunter2"),
        ("GATEWAY_URL", &format!("http://me:hunter2@{}", rig.gateway.address)),
        ("GATEWAY_TOKEN", "hunter2\nmore"),
        ("GATEWAY_INLINE_MAX_BYTES", "plenty"),
        ("GATEWAY_INLINE_MAX_BYTES", "0"),
        ("GATEWAY_EXEC_ROUTES", "/up,git"),
        ("GATEWAY_EXEC_TIMEOUT", "soon"),
        ("GATEWAY_EXEC_ALLOW_HTTP", "perhaps"),
    ] {
        let mut process = rig.machine().env(name, value).portico(&["bridge"]);
        assert_eq!(process.exited().await.code(), Some(1), "{name}={value}");
        assert_omits(process.logged(name).await, "hunter2");
    }
}

#[tokio::test]
async fn a_dotenv_counts_only_when_it_is_named_and_the_environment_beats_it() {
    let rig = Rig::of(tool("run")).await;
    let file = format!("GATEWAY_TOKEN={TOKEN}\nGATEWAY_EXEC_ROUTES=/up\nGATEWAY_URL=overridden\n");
    let machine = rig.machine().file(".env", file);
    machine.bridge().await.call(json!({})).await;
    assert_eq!(rig.sent(), [json!({})]);

    let machine = machine.unset("GATEWAY_TOKEN");
    assert_fails(&machine.bridge().await.call(json!({})).await, "The token is missing");
    let named = machine.portico(&["--mcp", "--env-file", "~/.env"]).connect(Profile::LEGACY).await;
    assert_eq!(text_of(&named.call(json!({})).await), "up");
    assert_eq!(rig.sent()[1]["_gateway_exec"]["version"], 1);

    let blank = machine.clone().env("GATEWAY_TOKEN", "").portico(&["--mcp", "--env-file", ".env"]);
    assert_eq!(text_of(&blank.connect(Profile::LEGACY).await.call(json!({})).await), "up");

    let mut missing = machine.portico(&["bridge", "--env-file", "absent.env"]);
    assert_eq!(missing.exited().await.code(), Some(1));
    missing.logged("absent.env").await;
}
