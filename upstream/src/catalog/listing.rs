//! One upstream's lists, checked and shaped by its configuration.

use std::{borrow::Cow, collections::HashSet, sync::Arc, time::Duration};

use portico_config::{Rules, UpstreamConfig};
use portico_protocol::{Era, Incident, Json, ListKind, Object, Target, meta, redact::Redactor, translate};

use super::{names, template::Template, tool};
use crate::link::Server;

/// All that an upstream shows in one era.
#[derive(Clone)]
pub struct Listing {
    pub instructions: Option<String>,
    pub has_resources: bool,
    /// Its settings for the MCP Apps extension, if it declares that.
    pub apps: Option<Json>,
    lists: [List; 4],
}

impl Listing {
    pub fn new(server: &Server, redactor: &Redactor) -> Self {
        let mut introduction = Object::new().with("instructions", Json::of(&server.instructions));
        redactor.content(&mut introduction);
        Self {
            instructions: introduction.string("instructions").map(Cow::into_owned),
            has_resources: server.declares("resources", None),
            apps: server
                .capabilities
                .object("extensions")
                .and_then(|mut extensions| extensions.take(meta::APPS_EXTENSION)),
            lists: Default::default(),
        }
    }

    pub fn list(&self, kind: ListKind) -> &List {
        &self.lists[kind as usize]
    }

    pub fn entries(&self, kind: ListKind) -> &[Arc<Entry>] {
        &self.list(kind).entries
    }

    pub fn set(&mut self, kind: ListKind, list: List) {
        self.lists[kind as usize] = list;
    }
}

#[derive(Clone, Default)]
pub struct List {
    entries: Arc<[Arc<Entry>]>,
    /// How long it may be kept. `None` if the upstream has no such list.
    pub ttl: Option<Duration>,
}

/// Where a list came from.
pub struct Source<'a> {
    pub upstream: &'a Arc<str>,
    pub config: &'a UpstreamConfig,
    pub separator: &'a str,
    pub redactor: &'a Redactor,
    /// Whether calls to it must repeat arguments in headers.
    pub needs_headers: bool,
}

impl List {
    pub fn new(kind: ListKind, listed: &[Json], ttl: Option<Duration>, source: &Source<'_>) -> Self {
        if kind == ListKind::Tools {
            tool::report_unmatched_rules(listed, source);
        }
        let mut seen = HashSet::new();
        let entries = listed.iter().filter_map(|listed| Entry::new(kind, listed, source));
        // A server that repeats its cursor repeats a page.
        Self {
            entries: entries.filter(|entry| seen.insert(entry.target.name.clone())).map(Arc::new).collect(),
            ttl,
        }
    }
}

/// A tool, prompt, resource or template.
#[derive(PartialEq, Eq)]
pub struct Entry {
    pub kind: ListKind,
    pub target: Arc<Target>,
    /// Its name beside other upstreams'. URIs are never rewritten.
    pub merged_name: String,
    pub definition: Object,
    pub template: Option<Template>,
    /// Whether it is listed in `lazy` and `discovery` modes too.
    pub is_exposed: bool,
    /// The URI of the MCP App that shows this tool's results.
    pub app: Option<String>,
    /// Whether it is for its app alone, and not for a model.
    pub is_app_only: bool,
}

impl Entry {
    fn new(kind: ListKind, listed: &Json, source: &Source<'_>) -> Option<Self> {
        let mut definition = listed.object().unwrap_or_default();
        source.redactor.content(&mut definition);
        let Some(name) = definition.string(kind.key()).filter(|name| !name.is_empty()) else {
            let incident =
                if kind == ListKind::Tools { Incident::ToolWithheld } else { Incident::ListFailed };
            incident.report(
                source.upstream,
                kind.method(),
                format_args!("left out an entry that has no {}", kind.key()),
            );
            return None;
        };
        let template = (kind == ListKind::Templates)
            .then(|| Template::parse(&name))
            .transpose()
            .unwrap_or_else(|problem| {
                Incident::CatalogBadTemplate.report(
                    source.upstream,
                    &name,
                    format_args!("reads cannot be routed by it: {problem}"),
                );
                None
            });
        let entry = Self {
            kind,
            target: Arc::new(Target::new(Arc::clone(source.upstream), &name)),
            merged_name: names::merged(source.config, source.separator, kind, &name),
            template,
            is_exposed: source.config.expose,
            app: None,
            is_app_only: false,
            definition,
        };
        if kind == ListKind::Tools { tool::shape(entry, source) } else { Some(entry) }
    }

    /// One of the gateway's own tools.
    pub fn of_gateway(name: &str, definition: Object) -> Self {
        Self {
            kind: ListKind::Tools,
            target: Arc::new(Target::new(Target::GATEWAY.into(), name)),
            merged_name: name.to_owned(),
            definition,
            template: None,
            is_exposed: true,
            app: None,
            is_app_only: false,
        }
    }

    pub fn is_allowed_by(&self, rules: Option<&Rules>) -> bool {
        rules.is_none_or(|rules| {
            rules.allows(&self.target.upstream, (self.kind == ListKind::Tools).then_some(&self.target.name))
        })
    }

    /// The definition under this name, for a client of this era.
    pub fn shown_as(&self, name: &str, era: Era) -> Json {
        let mut definition = self.definition.clone();
        if name != self.target.name {
            definition.set(self.kind.key(), name);
        }
        if let Some(schema) =
            definition.get("outputSchema").filter(|_| self.target.wraps_output && era == Era::Legacy)
        {
            definition.set("outputSchema", translate::wrap_output_schema(schema));
        }
        definition.into()
    }

    pub fn description(&self) -> Cow<'_, str> {
        self.definition.string("description").unwrap_or_default()
    }

    /// What a search looks through besides the name.
    pub fn searchable_text(&self) -> String {
        let properties = self
            .definition
            .object("inputSchema")
            .and_then(|schema| schema.object("properties"))
            .unwrap_or_default();
        let (title, description) = (self.definition.string("title").unwrap_or_default(), self.description());
        [&*title, &*description]
            .into_iter()
            .chain(properties.iter().map(|(name, _)| name))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
