//! What the layers around the REST client have in common.

use std::sync::Arc;

use portico_protocol::{Json, Object};
use tower::{Layer, layer::layer_fn, service_fn, util::BoxCloneSyncService};

use crate::{
    error::{Outcome, ToolError},
    tool::Tool,
};

/// A call always carries its tool's definition, because that decides which conventions apply.
#[derive(Clone)]
pub struct Call {
    pub tool: Arc<Tool>,
    pub arguments: Object,
}

/// The stack, or the part of it inside a layer. Dropping a call's future cancels the call.
pub type ToolService = BoxCloneSyncService<Call, Object, ToolError>;

/// Something that a tool may have the bridge do on the agent's machine.
pub trait Convention: Send + Sync + Sized + 'static {
    /// The parameters of this tool that the bridge fills in. They are hidden from the agent, and removed from
    /// the arguments before [`call`](Self::call) gets them.
    fn fills(tool: &Tool) -> Vec<String>;

    /// Handles a call, using `inner` any number of times.
    fn call(self: Arc<Self>, call: Call, inner: ToolService) -> impl Future<Output = Outcome> + Send;

    fn into_layer(self) -> impl Layer<ToolService, Service = ToolService> {
        let convention = Arc::new(self);
        layer_fn(move |inner: ToolService| {
            let convention = Arc::clone(&convention);
            ToolService::new(service_fn(move |mut call: Call| {
                remove_arguments(&mut call.arguments, &Self::fills(&call.tool));
                Arc::clone(&convention).call(call, inner.clone())
            }))
        })
    }
}

/// Removes the arguments with these names, ignoring case as Go's JSON decoder does.
pub fn remove_arguments(arguments: &mut Object, names: &[String]) {
    for (name, value) in std::mem::take(arguments).iter() {
        if !names.iter().any(|filled| filled.eq_ignore_ascii_case(name)) {
            arguments.push(name, value.clone());
        }
    }
}

/// A member of a result's `_meta`, which is where a tool addresses the bridge.
pub fn meta_member(result: &Object, key: &str) -> Option<Json> {
    result.object("_meta")?.take(key).filter(|value| *value != Json::NULL)
}
