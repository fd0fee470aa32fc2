//! The conventions in order, and why each is where it is.

use std::sync::Arc;

use portico_protocol::Object;
use tower::{ServiceBuilder, service_fn};

use super::{
    convention::{Call, Convention, ToolService},
    exec::Commands,
    files::{Downloads, Uploads},
    rest::RestClient,
    settings::Settings,
    tool::Tool,
    watch::Watching,
};

/// The one service for direct calls and `call_tool`, outermost layer first.
pub fn calls(settings: Settings, rest: RestClient) -> ToolService {
    let Settings { access, reading, writing, commands, watch_dir } = settings;
    let post = service_fn(move |Call { tool, arguments }| {
        let rest = rest.clone();
        async move { rest.call(&tool.route, &tool.name, &arguments).await }
    });
    ServiceBuilder::new()
        // First, because reading changes nothing: a refused file leaves no trace, and an allowed one
        // is read once however many rounds follow.
        .layer(Uploads { allowed: reading, access: Arc::clone(&access) }.into_layer())
        // Outside every layer that calls the tool, so that a folder is refused before the tool has done anything.
        .layer(Downloads { allowed: writing, access: Arc::clone(&access) }.into_layer())
        // Outside the commands, so that a tool may run some and then ask to be watched.
        .layer(Watching::new(watch_dir, access).into_layer())
        // Last, because it turns one call into many. The other layers see one call and its final result.
        .layer(commands.into_layer())
        .service(ToolService::new(post))
}

/// A tool's definition as the agent sees it, without the parameters that the bridge fills in.
pub fn visible_definition(tool: &Tool) -> Object {
    let filled =
        [Uploads::fills, Downloads::fills, Watching::fills, Commands::fills].map(|fills| fills(tool));
    let mut definition = tool.without(&filled.concat());
    if Watching::may_replace_results_of(tool) {
        // Clients reject a result without `structuredContent` from a tool that has a schema for it.
        definition.take("outputSchema");
    }
    definition
}
