//! An upstream's lists in a form that can leave the process.

use std::{sync::Arc, time::Duration};

use portico_protocol::{Json, ListKind, redact::Redactor};
use serde::{Deserialize, Serialize};

use super::{
    ByEra, List, Listed, Listing, Source,
    entry::redact_names,
    listing::{Introduction, SkillSupport, redacted},
};

/// What an upstream listed and said of itself, before any rule or redaction. So it may hold secrets.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SavedLists {
    legacy: SavedListing,
    /// This is left out if it is the same, as it is wherever one link serves both eras.
    modern: Option<SavedListing>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct SavedListing {
    instructions: Option<String>,
    declares_resources: bool,
    apps: Option<JsonText>,
    #[serde(default)]
    skills: Option<SkillSupport>,
    /// Indexed by `kind as usize`, with `None` for a list that the upstream does not have.
    lists: [Option<SavedList>; 4],
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct SavedList {
    pages: Vec<JsonText>,
    needs_headers: bool,
    #[serde(default)]
    makes_tasks: bool,
}

/// JSON that is stored as a string, so that it comes back byte for byte and is checked as a message would be.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct JsonText(Json);

impl TryFrom<String> for JsonText {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Json::check(&text).map(Self)
    }
}

impl From<JsonText> for String {
    fn from(JsonText(json): JsonText) -> Self {
        json.text().to_owned()
    }
}

impl SavedLists {
    pub fn of([legacy, modern]: &ByEra<Arc<Listing>>) -> Self {
        let legacy = SavedListing::of(legacy);
        let modern = Some(SavedListing::of(modern)).filter(|modern| *modern != legacy);
        Self { legacy, modern }
    }

    /// The lists under the present settings.
    pub fn restore(&self, source: &Source<'_>) -> ByEra<Arc<Listing>> {
        let legacy = self.legacy.restore(source);
        let modern = self.modern.as_ref().map_or_else(|| Arc::clone(&legacy), |own| own.restore(source));
        [legacy, modern]
    }

    /// The same lists without the secrets that this redactor knows, for a process that may not know them.
    pub fn redacted(mut self, redactor: &Redactor) -> Self {
        if redactor.marks_content() {
            [&mut self.legacy]
                .into_iter()
                .chain(&mut self.modern)
                .for_each(|listing| listing.redact(redactor));
        }
        self
    }

    /// About how many bytes they take.
    pub fn size(&self) -> usize {
        self.legacy.size() + self.modern.as_ref().map_or(0, SavedListing::size)
    }
}

impl SavedListing {
    fn of(listing: &Listing) -> Self {
        let Introduction { instructions, declares_resources, apps, skills } =
            Introduction::clone(&listing.introduction);
        let save = |list: &List| {
            let Listed { pages, needs_headers, makes_tasks, .. } = list.listed()?;
            let pages = pages.iter().cloned().map(JsonText).collect();
            Some(SavedList { pages, needs_headers: *needs_headers, makes_tasks: *makes_tasks })
        };
        let lists = listing.lists.each_ref().map(save);
        Self { instructions, declares_resources, apps: apps.map(JsonText), skills, lists }
    }

    fn restore(&self, source: &Source<'_>) -> Arc<Listing> {
        let introduction = Introduction {
            instructions: self.instructions.clone(),
            declares_resources: self.declares_resources,
            apps: self.apps.clone().map(|apps| apps.0),
            skills: self.skills,
        };
        let mut listing = Listing::new(introduction, source);
        listing.lists = ListKind::ALL.map(|kind| {
            self.lists[kind as usize].as_ref().map(|list| list.restore(kind, source)).unwrap_or_default()
        });
        Arc::new(listing)
    }

    fn redact(&mut self, redactor: &Redactor) {
        self.instructions = redacted(self.instructions.as_deref(), redactor);
        for (kind, list) in ListKind::ALL.into_iter().zip(&mut self.lists) {
            let redact_entry = |entry: Json| {
                let mut definition = entry.object()?;
                redactor.content(&mut definition);
                let key = definition.string(kind.key())?.into_owned();
                redact_names(kind, &key, &mut definition, redactor).ok().map(|()| definition.to_json())
            };
            for JsonText(page) in list.iter_mut().flat_map(|list| &mut list.pages) {
                *page = Json::array(page.items().into_iter().flatten().filter_map(redact_entry));
            }
        }
    }

    fn size(&self) -> usize {
        let pages = self.lists.iter().flatten().flat_map(|list| &list.pages);
        let json: usize = pages.chain(&self.apps).map(|page| page.0.text().len()).sum();
        json + self.instructions.as_ref().map_or(0, String::len)
    }
}

impl SavedList {
    fn restore(&self, kind: ListKind, source: &Source<'_>) -> List {
        let pages = self.pages.iter().map(|page| page.0.clone()).collect();
        let listed = Listed { kind, pages, needs_headers: self.needs_headers, makes_tasks: self.makes_tasks };
        // The lifetime that the upstream gave it has long passed, so no client may cache it.
        let ttl = (!self.pages.is_empty()).then_some(Duration::ZERO);
        List::new(listed, ttl, source).indexed(source)
    }
}
