//! The catalog as REST and the `discovery` mode show it: by upstream, under the upstreams' own names.

use std::{collections::HashMap, sync::Arc};

use portico_config::UpstreamConfig;
use portico_protocol::{CallError, Json, ListKind, Object};

use super::{Lookup, Upstream};

/// One upstream, with the tools that a caller may use there.
#[derive(Clone, Debug)]
pub struct Section {
    /// The upstream's settings.
    pub upstream: Arc<UpstreamConfig>,
    /// Each tool's definition.
    pub tools: Vec<Json>,
    /// Why the upstream cannot take calls, if it cannot. The cause is left out, since it may quote a child's output.
    pub status: Option<&'static str>,
}

/// Every upstream that the caller knows of, as it is at this moment. One that has never started has no tools.
pub fn sections(lookup: &Lookup<'_>) -> Vec<Section> {
    let section = |upstream: Arc<Upstream>| {
        let status = upstream.provider.status(lookup.caller);
        let tools = tools_now(lookup, &upstream);
        Section { upstream: status.upstream, tools, status: status.state.names().code }
    };
    lookup.upstreams(ListKind::Tools).into_iter().map(section).collect()
}

/// The tools of the upstreams that the endpoint shows, waiting for those that are starting.
pub async fn tools(lookup: &Lookup<'_>) -> Result<Json, CallError> {
    let mut tools = Vec::new();
    for upstream in lookup.upstreams(ListKind::Tools) {
        lookup.require_list(&upstream, ListKind::Tools).await?;
        tools.extend(tools_now(lookup, &upstream));
    }
    Ok(Json::array(tools))
}

pub(super) fn tools_now(lookup: &Lookup<'_>, upstream: &Upstream) -> Vec<Json> {
    let catalog = lookup.at(upstream).catalog_now();
    catalog.tools_for_models().map(|(name, tool)| tool.shown_as(name, lookup.era)).collect()
}

/// The tools of upstreams with `expose: true`, under their merged names, each with its route and its own name.
pub async fn exposed_tools(lookup: &Lookup<'_>) -> Json {
    let catalog = lookup.catalog(ListKind::Tools).await;
    let exposed = catalog.tools_for_models().filter(|(_, tool)| tool.is_exposed);
    let upstreams = lookup.upstreams(ListKind::Tools);
    let by_name: HashMap<_, _> =
        upstreams.iter().map(|upstream| (&upstream.name, &upstream.config)).collect();
    Json::array(exposed.filter_map(|(name, tool)| {
        let upstream = by_name.get(tool.target.stands_for.as_ref().unwrap_or(&tool.target.upstream))?;
        let definition = tool.shown_as(name, lookup.era).object()?.with("route", upstream.route.as_str());
        Some(definition.with("originalName", tool.target.name_json.clone()).into())
    }))
}

impl Section {
    /// The upstream's name, route and description, and its status unless it is up.
    pub fn heading(&self) -> Object {
        let UpstreamConfig { name, route, description, .. } = &*self.upstream;
        let mut heading = Object::new()
            .with("name", name.as_str())
            .with("route", route.as_str())
            .with("description", description.as_deref().unwrap_or_default());
        if let Some(status) = self.status {
            heading.set("status", status);
        }
        heading
    }

    /// The headings of a directory, each with its number of tools.
    pub fn summary(directory: &[Self]) -> Object {
        let counted = |section: &Self| section.heading().with("tools", section.tools.len() as u64).into();
        Object::new().with("mcps", Json::array(directory.iter().map(counted)))
    }
}
