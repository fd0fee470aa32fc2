//! End to end: a tool has the bridge clone its repository through the relay.

use std::fs;

use serde_json::json;

use super::{
    commands::asking,
    rig::{Rig, TOKEN, saying, upstream},
};
use crate::{
    fixture::{Forge, tool},
    harness::{assert_mentions, assert_omits, text_of},
};

#[tokio::test]
async fn a_tool_has_its_repository_cloned_through_the_relay_with_both_placeholders() {
    let forge = Forge::start().await;
    forge.git("init project").await;
    fs::write(forge.path("project/README"), "from afar").unwrap();
    forge.git("-C project add .").await;
    forge.git("-C project commit -m first").await;

    let script = upstream(tool("run"), |given| {
        let clone = json!({
            "command": "git",
            "args": ["--config-env=http.{{GATEWAY_URL}}/.extraHeader=HEADER", "clone", "{{GATEWAY_URL}}/up/http/project/.git", "copy"],
            "env": {"HEADER": "Authorization: Bearer {{GATEWAY_TOKEN}}"},
        });
        Some(match &given["_gateway_exec"]["continuation"]["results"][0] {
            result if result.is_null() => asking(json!({"id": "clone", "steps": [clone]})),
            result => saying(&format!("git exited with {}: {}", result["code"], result["stderr"])),
        })
    });
    let rig = Rig::start(script, json!({"relay_port": forge.port})).await;
    let agent = rig.machine().env("GATEWAY_EXEC_ROUTES", "/up");
    let bridge = agent.bridge().await;
    assert_mentions(text_of(&bridge.call(json!({})).await), "git exited with 0");
    assert_eq!(agent.read("copy/README"), "from afar");
    assert_omits(agent.read("copy/.git/config"), TOKEN);
    assert_omits(format!("{:?}", forge.requests.all()), TOKEN);
    assert_mentions(bridge.process.logged("running").await, "Bearer {{GATEWAY_TOKEN}}");
}
