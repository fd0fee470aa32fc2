//! One upstream's tools, prompts and instructions, in the form in which they are pinned.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use portico_protocol::Json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Names one thing that is pinned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PinKey {
    /// The upstream's instructions, whose definition is a JSON string.
    Instructions,
    /// A tool, by the upstream's own name for it.
    Tool(String),
    /// A prompt, likewise.
    Prompt(String),
}

impl PinKey {
    /// The tool's or the prompt's name, or `instructions`.
    pub fn name(&self) -> &str {
        match self {
            Self::Instructions => "instructions",
            Self::Tool(name) | Self::Prompt(name) => name,
        }
    }
}

impl fmt::Display for PinKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instructions => f.write_str("instructions"),
            Self::Tool(name) => write!(f, "tool {name}"),
            Self::Prompt(name) => write!(f, "prompt {name}"),
        }
    }
}

/// The definitions of each thing. One may have several, since an upstream may list it differently to each era of
/// client, or to each caller. They are kept as text, which takes a fraction of the memory of a tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Pins {
    /// Each thing's definitions, oldest first.
    pub definitions: BTreeMap<PinKey, Vec<Json>>,
    /// The things that the upstream lists only to some callers or at some times, whose absence is no change.
    pub not_always_listed: BTreeSet<PinKey>,
}

impl Pins {
    /// The definitions of one thing, of which there may be none.
    pub fn get(&self, key: &PinKey) -> &[Json] {
        self.definitions.get(key).map_or(&[], Vec::as_slice)
    }
}

/// The form in the lock file, where the lists look as an upstream gives them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    instructions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prompts: Vec<Value>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    not_always_listed: BTreeSet<PinKey>,
}

impl TryFrom<Written> for Pins {
    type Error = &'static str;

    fn try_from(
        Written { instructions, tools, prompts, not_always_listed }: Written,
    ) -> Result<Self, Self::Error> {
        let mut pins = BTreeMap::<_, Vec<_>>::new();
        for text in instructions {
            pins.entry(PinKey::Instructions).or_default().push(text.into());
        }
        for (key, definitions) in [(PinKey::Tool as fn(_) -> _, tools), (PinKey::Prompt, prompts)] {
            for definition in definitions {
                let name = definition["name"].as_str().ok_or("a tool or a prompt has no name")?;
                pins.entry(key(name.to_owned())).or_default().push(Json::of(&definition));
            }
        }
        Ok(Self { definitions: pins, not_always_listed })
    }
}

impl From<Pins> for Written {
    fn from(pins: Pins) -> Self {
        let mut written = Self { not_always_listed: pins.not_always_listed, ..Self::default() };
        for (key, definitions) in &pins.definitions {
            let definitions = definitions.iter();
            match key {
                PinKey::Instructions => written.instructions.extend(definitions.filter_map(Json::read)),
                PinKey::Tool(_) => written.tools.extend(definitions.filter_map(Json::read)),
                PinKey::Prompt(_) => written.prompts.extend(definitions.filter_map(Json::read)),
            }
        }
        written
    }
}
