//! The conventions in order, and why each is where it is.

use std::sync::Arc;

use portico_protocol::Object;
use tower::{ServiceBuilder, service_fn};

use super::{
    Settings,
    convention::{Call, Calls, Convention, ConventionLayer},
    exec::Commands,
    files::{FilesIn, FilesOut},
    rest::Rest,
    tool::Tool,
    watch::Watching,
};

/// The one service for direct calls and `call_tool`, outermost layer first.
pub fn calls(Settings { access, reading, writing, commands, watch_dir }: Settings, rest: Rest) -> Calls {
    let post = service_fn(move |Call { tool, arguments }| {
        let rest = rest.clone();
        async move { rest.call(&tool.route, &tool.name, &arguments).await }
    });
    ServiceBuilder::new()
        // First, because reading changes nothing: a file that is refused leaves no trace, and one that is
        // not is read once however many rounds follow.
        .layer(ConventionLayer::new(FilesIn { allowed: reading, access: Arc::clone(&access) }))
        // Outside all that can send, so that a folder is refused before the tool has done anything.
        .layer(ConventionLayer::new(FilesOut { allowed: writing, access: Arc::clone(&access) }))
        // Outside the commands, so that a tool may run some and then ask to be watched.
        .layer(ConventionLayer::new(Watching::new(watch_dir, Arc::clone(&access))))
        // Last, because it turns one call into many. The other layers see one call and its final result.
        .layer(ConventionLayer::new(Commands { permission: commands, access }))
        .service(Calls::new(post))
}

/// A tool's definition as it is outside the stack.
pub fn shown(tool: &Tool) -> Object {
    let filled = [FilesIn::fills, FilesOut::fills, Watching::fills, Commands::fills].map(|fills| fills(tool));
    let mut definition = tool.without(&filled.concat());
    if Watching::may_replace_results_of(tool) {
        // Clients reject a result without `structuredContent` from a tool that has a schema for it.
        definition.take("outputSchema");
    }
    definition
}
