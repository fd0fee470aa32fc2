//! The catalog's part in pins: what of an upstream's lists is pinned, and what `pins: enforce` lets clients have.

use portico_config::{PinKey, PinMode, Pins};
use portico_protocol::{Json, ListKind, Object};

use super::{
    Listing, Source,
    meaning::{Likeness, closest},
    validity::{self, Repairs},
};

/// The lists that are pinned.
pub const PINNED_KINDS: [ListKind; 2] = [ListKind::Tools, ListKind::Prompts];

fn key_of(kind: ListKind, name: &str) -> Option<PinKey> {
    match kind {
        ListKind::Tools => Some(PinKey::Tool(name.into())),
        ListKind::Prompts => Some(PinKey::Prompt(name.into())),
        ListKind::Resources | ListKind::Templates => None,
    }
}

/// The lock file is committed, so it must hold no secret even where clients are sent them. `definition` has been
/// redacted for clients already.
fn without_secrets(mut definition: Object, source: &Source<'_>) -> Object {
    if !source.settings.gateway.secrets.in_results {
        source.redactor.everything(&mut definition);
    }
    definition
}

fn instructions_without_secrets(text: &str, source: &Source<'_>) -> Option<Json> {
    without_secrets(Object::new().with("instructions", text), source).take("instructions")
}

/// What the listings have, as the upstream wrote it but for secrets. Tools that the configuration hides are left out.
pub fn as_pins<'a>(listings: impl IntoIterator<Item = &'a Listing>, source: &Source<'_>) -> Pins {
    let mut pins = Pins::default();
    let mut add = |key, definition: Json| {
        let known = pins.definitions.entry(key).or_default();
        if closest(known, &definition).is_none_or(|(likeness, _)| likeness != Likeness::Same) {
            known.push(definition);
        }
    };
    for listing in listings {
        let instructions =
            listing.introduction.redacted_instructions(source.redactor).filter(|it| !it.is_empty());
        if let Some(text) = instructions.and_then(|text| instructions_without_secrets(&text, source)) {
            add(PinKey::Instructions, text);
        }
        for listed in PINNED_KINDS.into_iter().filter_map(|kind| listing.list(kind).listed()) {
            let mut names = std::collections::HashSet::new();
            let each =
                listed.entries().into_iter().filter_map(|entry| pinned_entry(listed.kind, &entry, source));
            // Of two entries with one name, clients get the first.
            each.filter(|(key, _)| names.insert(key.clone()))
                .for_each(|(key, definition)| add(key, definition));
        }
    }
    pins
}

fn pinned_entry(kind: ListKind, original: &Json, source: &Source<'_>) -> Option<(PinKey, Json)> {
    let mut definition = validity::readable(original, &mut Repairs::default()).ok()?.object()?;
    source.redactor.content(&mut definition);
    let name = definition.string("name").filter(|name| !name.is_empty())?.into_owned();
    if kind == ListKind::Tools && !source.settings.upstream.tools.shows_listed(&name, &definition) {
        return None;
    }
    // This is the text that comes back from the lock file, so an unchanged definition is known at a glance.
    let value: serde_json::Value = without_secrets(definition, source).to_json().read()?;
    Some((key_of(kind, &name)?, Json::of(&value)))
}

/// What the lock file has of one thing, if the lock file decides.
fn accepted<'a>(key: &PinKey, source: &'a Source<'_>) -> Option<&'a [Json]> {
    let upstream = &source.settings.upstream;
    let pins = source.settings.gateway.lock.upstreams.get(&upstream.name);
    (upstream.pins == PinMode::Enforce).then(|| pins.map_or(&[][..], |pins| pins.get(key)))
}

/// The definition that clients may have of an entry. The error says why it is withheld.
///
/// Under `enforce` it is always the lock file's own, so that nothing which compares as equal can carry other words.
pub fn permitted_definition(
    kind: ListKind,
    name: &str,
    listed: Object,
    source: &Source<'_>,
) -> Result<Object, String> {
    let Some(accepted) = key_of(kind, name).and_then(|key| accepted(&key, source)) else { return Ok(listed) };
    let problem = match closest(accepted, &without_secrets(listed, source).into()) {
        Some((Likeness::Same | Likeness::Reworded, accepted)) => {
            let mut definition = accepted.object().unwrap_or_default();
            source.redactor.content(&mut definition);
            return Ok(definition);
        }
        Some((Likeness::Different, _)) => "it differs from its pin in more than its wording",
        None => "portico.lock does not have it",
    };
    Err(format!("{problem}; `portico pins` shows it"))
}

/// The instructions that clients may have, given those of the upstream.
pub fn permitted_instructions(listed: String, source: &Source<'_>) -> Option<String> {
    let Some(accepted) = accepted(&PinKey::Instructions, source) else { return Some(listed) };
    let (_, accepted) = closest(accepted, &instructions_without_secrets(&listed, source)?)?;
    accepted.string().map(Into::into)
}
