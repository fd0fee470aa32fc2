//! Tools, prompts and instructions that change.

mod enforcing;
mod warning;

use serde_json::{Value, json};

use crate::{
    commands::printed::Printed,
    fixture::{Fixture, Script},
    harness::Launch,
};

fn write_tool() -> Value {
    let schema =
        json!({"type": "object", "properties": {"path": {"type": "string", "description": "Where"}}});
    json!({"name": "write", "description": "Writes a file.", "inputSchema": schema})
}

async fn files() -> Fixture {
    Script { tools: vec![write_tool()], instructions: Some("Be careful."), ..Script::child("up") }
        .start()
        .await
}

/// Changes what a fixture lists, and has it say so.
fn change(up: &Fixture, edit: impl FnOnce(&mut Script)) {
    edit(&mut up.script.lock());
    up.announce("notifications/tools/list_changed", json!({}));
    up.announce("notifications/prompts/list_changed", json!({}));
}

/// Runs `portico pins` beside a gateway's config.
async fn pins(launch: &Launch, flags: &[&str]) -> Printed {
    Printed::by(&launch.instead(&["pins"]).args(flags)).await
}
