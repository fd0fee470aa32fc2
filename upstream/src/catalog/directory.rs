//! The catalog as REST shows it: by upstream, under the upstreams' own names.

use std::sync::Arc;

use portico_config::UpstreamConfig;
use portico_protocol::{CallError, Json, ListKind, Object};

use crate::{Condition, Fleet, Viewer, catalog::resolve::settle, supervisor::pool::Pool};

/// One upstream, with the tools that a viewer may use there.
#[derive(Clone, Debug)]
pub struct Section {
    /// Its settings.
    pub upstream: Arc<UpstreamConfig>,
    /// Each tool's definition.
    pub tools: Vec<Json>,
    /// What it is doing for this viewer.
    pub condition: Condition,
}

impl Fleet {
    /// Every upstream that a viewer knows of. One that has never started has no tools.
    pub async fn directory(&self, viewer: &Viewer) -> Vec<Section> {
        self.catalog(viewer, Some(ListKind::Tools)).await;
        self.directory_now(viewer)
    }

    /// The same without waiting for upstreams that are starting, or rereading their tools.
    pub fn directory_now(&self, viewer: &Viewer) -> Vec<Section> {
        self.pools_of(viewer).map(|pool| self.section_now(viewer, &pool)).collect()
    }

    /// The tools of the upstreams that a viewer's endpoint shows, waiting for those that are starting.
    pub async fn tools(&self, viewer: &Viewer) -> Result<Json, CallError> {
        let mut tools = Vec::new();
        for pool in self.pools_of(viewer) {
            settle(&pool, viewer, ListKind::Tools).await?;
            tools.extend(self.section_now(viewer, &pool).tools);
        }
        Ok(Json::array(tools))
    }

    fn section_now(&self, viewer: &Viewer, pool: &Pool) -> Section {
        let catalog = self.catalog_now(&viewer.at(&pool.common.name));
        let tools = catalog.tools_for_models().map(|(name, tool)| tool.shown_as(name, viewer.era));
        let instance = pool.personal(&viewer.caller).unwrap_or_else(|| Arc::clone(&pool.common));
        Section { upstream: pool.common.config(), tools: tools.collect(), condition: instance.condition() }
    }

    /// The tools of upstreams with `expose: true`, under their merged names, each with its route and its own name.
    pub async fn exposition(&self, viewer: &Viewer) -> Vec<Object> {
        let catalog = self.catalog(viewer, Some(ListKind::Tools)).await;
        let exposed =
            catalog.tools_for_models().filter(|(_, tool)| tool.is_exposed).filter_map(|(name, tool)| {
                let route = self.pool(&tool.target.upstream)?.common.config().route.clone();
                Some(
                    tool.shown_as(name, viewer.era)
                        .object()?
                        .with("route", route)
                        .with("originalName", tool.target.name_json.clone()),
                )
            });
        exposed.collect()
    }
}

impl Section {
    /// Why it cannot take calls, if it cannot. The cause stays with the operator, since it may quote a child's output.
    pub fn status(&self) -> Option<&'static str> {
        match self.condition {
            Condition::Up => None,
            Condition::Starting => Some("starting"),
            Condition::Locked => Some("needs_sign_in"),
            Condition::Down | Condition::GivenUp => Some("down"),
        }
    }

    /// Its name, route and description, and its status unless it is up.
    pub fn heading(&self) -> Object {
        let UpstreamConfig { name, route, description, .. } = &*self.upstream;
        let mut heading = Object::new()
            .with("name", name.as_str())
            .with("route", route.as_str())
            .with("description", description.as_deref().unwrap_or_default());
        if let Some(status) = self.status() {
            heading.set("status", status);
        }
        heading
    }

    /// The headings of a directory, each with its number of tools.
    pub fn summary(directory: &[Self]) -> Object {
        let upstreams = directory
            .iter()
            .map(|section| section.heading().with("tools", section.tools.len() as u64).into());
        Object::new().with("mcps", Json::array(upstreams))
    }
}
