//! One thing that an upstream lists, as clients get it.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use portico_protocol::{Era, Json, ListKind, Object, Target, TaskSupport, View, redact::Redactor};
use portico_telemetry::Incident;

use super::{
    ByEra, Listed, Source, apps, names, pinning,
    template::Template,
    tool,
    validity::{self, Identifiers, LegacySchemas, Repairs},
};

/// A tool, prompt, resource or template.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub kind: ListKind,
    pub target: Arc<Target>,
    /// Its name in a list that merges upstreams. A URI stays as it is, unless it is an App's that needs an alias.
    pub merged_name: String,
    /// Its definition for the modern era.
    pub definition: Object,
    pub(super) legacy_schemas: LegacySchemas,
    /// The `$id`s in a tool's `outputSchema`.
    pub(super) schema_ids: Identifiers,
    pub template: Option<Template>,
    /// Whether it is listed in `lazy` and `discovery` modes too.
    pub is_exposed: bool,
    /// The URIs of the MCP Apps that show a tool's results, or a resource's own if it is an App.
    pub apps: Vec<String>,
    /// Whether it is for its App alone, and not for a model.
    pub is_app_only: bool,
    pub(super) shown: ShownDefinitions,
}

/// An entry's definition as clients get it, serialised once for all the views that have the entry. It is derived from the
/// rest of the entry, so it counts for nothing in a comparison. An entry is cloned to be changed, so a clone starts empty.
#[derive(Default)]
pub(super) struct ShownDefinitions {
    under_own_name: ByEra<OnceLock<Json>>,
    under_merged_name: ByEra<OnceLock<Json>>,
}

impl Clone for ShownDefinitions {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for ShownDefinitions {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for ShownDefinitions {}

impl Entry {
    /// Returns `None` for an entry that is hidden or withheld, which then has no name to be called by.
    pub(super) fn new(listed: &Listed, original: &Json, source: &Source<'_>) -> Option<Self> {
        let kind = listed.kind;
        let withheld = if kind == ListKind::Tools { Incident::ToolWithheld } else { Incident::EntryWithheld };
        let mut repairs = Repairs::default();
        let readable = validity::readable(original, &mut repairs);
        let mut definition = readable.as_ref().unwrap_or(original).object().unwrap_or_default();
        source.redactor.content(&mut definition);

        // An entry is left out if its name had to be repaired, since the upstream would not know that name.
        let is_intact = repairs.is_empty() || original.strings([kind.key()])[0].is_some();
        let Some(name) = definition.string(kind.key()).filter(|name| is_intact && !name.is_empty()) else {
            let detail = format_args!("left out an entry that has no {}", kind.key());
            withheld.report(source.upstream, kind.method(), detail);
            return None;
        };
        let name = name.into_owned();
        if kind == ListKind::Tools && !source.settings.upstream.tools.shows_listed(&name, &definition) {
            return None;
        }
        let entry = readable
            .and_then(|_| pinning::permitted_definition(kind, &name, definition, source))
            .and_then(|definition| Self::build(listed, &name, definition, source, &mut repairs));
        let entry = entry.map_err(|reason| withheld.report(source.upstream, &name, reason)).ok()?;
        if !repairs.is_empty() {
            Incident::EntryRepaired.report(source.upstream, &name, repairs);
        }
        Some(entry)
    }

    /// Checks and repairs an entry, and applies the configuration to it. The error says why the entry is withheld.
    fn build(
        listed: &Listed,
        name: &str,
        mut definition: Object,
        source: &Source<'_>,
        repairs: &mut Repairs,
    ) -> Result<Self, String> {
        let kind = listed.kind;
        validity::repair_fields(kind, &mut definition, repairs)?;
        redact_names(kind, name, &mut definition, source.redactor)?;
        apps::rewrite_meta(&mut definition, &|_| None);
        let settings = source.settings;
        let target = Target::new(Arc::clone(source.upstream), name, Arc::clone(&settings.upstream.calls));
        let mut entry = Self {
            merged_name: names::merged(&settings.upstream, &settings.gateway.separator, kind, name),
            is_exposed: settings.upstream.expose,
            ..Self::unchecked(kind, target, definition)
        };
        match kind {
            ListKind::Tools => tool::shape(&mut entry, listed, source, repairs)?,
            ListKind::Resources | ListKind::Templates if apps::is_app(name) => entry.apps.push(name.into()),
            _ => {}
        }
        if kind == ListKind::Templates {
            let report = |reason: &&str| {
                let detail = format_args!("reads cannot be routed by it: {reason}");
                Incident::CatalogBadTemplate.report(source.upstream, name, detail);
            };
            entry.template = Template::parse(name).inspect_err(report).ok();
        }
        Ok(entry)
    }

    /// An entry with its definition as it stands, which is all that the gateway's own tools need.
    pub(super) fn unchecked(kind: ListKind, target: Target, definition: Object) -> Self {
        Self {
            kind,
            merged_name: target.name.clone(),
            target: Arc::new(target),
            definition,
            template: None,
            is_exposed: true,
            apps: Vec::new(),
            legacy_schemas: LegacySchemas::default(),
            schema_ids: Identifiers::default(),
            is_app_only: false,
            shown: ShownDefinitions::default(),
        }
    }

    /// Whether it is an upstream's tool that a model may be told of, or stands for such tools.
    pub fn is_for_models(&self) -> bool {
        !self.is_app_only && (!self.target.is_gateways() || self.target.stands_for.is_some())
    }

    pub fn is_allowed_by(&self, view: &View) -> bool {
        view.allows(&self.target.upstream, (self.kind == ListKind::Tools).then_some(&self.target.name))
    }

    /// The definition under this name, for a client of this era.
    pub fn shown_as(&self, name: &str, era: Era) -> Json {
        let serialise = || self.serialise(name, era);
        self.kept(name, era).map_or_else(serialise, |kept| kept.get_or_init(serialise).clone())
    }

    /// Whether [`Self::shown_as`] has nothing left to do for this name and era.
    pub(super) fn is_serialised(&self, name: &str, era: Era) -> bool {
        self.kept(name, era).is_some_and(|kept| kept.get().is_some())
    }

    fn kept(&self, name: &str, era: Era) -> Option<&OnceLock<Json>> {
        let by_era = match name {
            _ if name == self.merged_name => &self.shown.under_merged_name,
            _ if name == self.target.name => &self.shown.under_own_name,
            _ => return None,
        };
        Some(&by_era[era as usize])
    }

    fn serialise(&self, name: &str, era: Era) -> Json {
        let mut definition = self.definition.clone();
        if name != self.target.name {
            definition.set(self.kind.key(), name);
        }
        if era == Era::Legacy {
            self.legacy_schemas.apply(&mut definition);
            // No tool requires a task of its client, since the gateway can run one in the client's place.
            if self.target.task_support != TaskSupport::Forbidden {
                definition.set("execution", Json::literal(r#"{"taskSupport":"optional"}"#));
            }
        }
        definition.into()
    }

    pub fn description(&self) -> Cow<'_, str> {
        self.definition.string("description").unwrap_or_default()
    }

    /// What a search looks through besides the name.
    pub(super) fn searchable_text(&self) -> String {
        let schema = self.definition.object("inputSchema").unwrap_or_default();
        let properties = schema.object("properties").unwrap_or_default();
        let mut texts = vec![self.definition.string("title").unwrap_or_default(), self.description()];
        texts.extend(properties.iter().map(|(name, _)| name.into()));
        texts.join(" ")
    }
}

/// Redacts the name of a resource or a template, which is only shown. The error says why the entry is withheld.
pub(super) fn redact_names(
    kind: ListKind,
    key: &str,
    definition: &mut Object,
    redactor: &Redactor,
) -> Result<(), String> {
    if matches!(kind, ListKind::Resources | ListKind::Templates) {
        // A redacted URI would lead nowhere.
        if redactor.identifier(key).is_some() {
            return Err("left out, because its URI holds a secret".into());
        }
        if let Some(shown) = definition.string("name").and_then(|name| redactor.identifier(&name)) {
            definition.set("name", shown);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_view_gets_the_same_bytes_of_a_definition_and_a_changed_copy_gets_its_own() {
        let target = Target::new("up".into(), "run", Arc::default());
        let definition = Object::new().with("name", "run").with("title", "Run");
        let entry =
            Entry { merged_name: "up__run".into(), ..Entry::unchecked(ListKind::Tools, target, definition) };
        for name in ["run", "up__run"] {
            let [first, second] = [(); 2].map(|()| entry.shown_as(name, Era::Modern));
            assert_eq!(first.text(), format!(r#"{{"name":"{name}","title":"Run"}}"#));
            assert!(std::ptr::eq(first.text(), second.text()));
        }

        let mut changed = entry.clone();
        changed.definition.take("title");
        assert_eq!(changed.shown_as("up__run", Era::Modern).text(), r#"{"name":"up__run"}"#);
    }
}
