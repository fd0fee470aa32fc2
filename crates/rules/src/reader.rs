//! Reads JSON into CEL's values, and refuses any that an upstream could read in another way.
//!
//! Of two members with one name, some parsers take the first and some the last. Go's also takes a member whose name
//! differs in case from the one that it wants.

use std::{borrow::Cow, collections::HashMap, fmt};

use cel::common::{
    types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
    value::Val,
};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use unicase::UniCase;

/// A value takes some forty times the room of its JSON, so only so many are built.
const MAX_VALUES: usize = 100_000;
/// A condition may copy or split the text that it reads.
const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_MEMBERS: usize = 65_536;

/// A CEL value, whose strings may be slices of the JSON.
pub type Value<'a> = Box<dyn Val + 'a>;

/// Why arguments cannot be judged. It completes the sentence "The arguments ...", and quotes nothing of them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    /// An object has two members whose names are the same, or differ only in case.
    #[error("have a member twice, in the same or in another case")]
    Repeated(String),
    /// A member has the name that a condition reads, but in another case.
    #[error("have a member whose name differs only in case from the one that is expected")]
    OtherCase(String),
    /// An object has too many members to compare.
    #[error("have an object with over {MAX_MEMBERS} members")]
    TooManyMembers,
    /// What the conditions read is over the limits.
    #[error("have over {MAX_VALUES} values or {} MiB of text in the members that a rule reads", MAX_TEXT_BYTES >> 20)]
    TooLarge,
    /// They are some other JSON value.
    #[error("are not an object")]
    NotAnObject,
    /// Parsers do not agree on what they mean.
    #[error("have a number that is out of range, half a surrogate pair, or too many levels")]
    Unreadable,
}

impl ArgumentError {
    /// The name of the member at fault. Names can be data, as those of a map are.
    pub fn member(&self) -> Option<&str> {
        if let Self::Repeated(name) | Self::OtherCase(name) = self { Some(name) } else { None }
    }
}

/// Which members are read, and under which names.
pub trait Selection {
    /// Whether the value of this top-level member is needed.
    fn needs(&self, name: &str) -> bool;
    /// Whether a member's name differs only in case from one that is looked for at its level.
    fn is_in_other_case(&self, name: &str, is_top_level: bool) -> bool;
}

/// Whether two names are not the same, and yet a parser that ignores case could take one for the other.
pub fn differs_only_in_case(one: &str, other: &str) -> bool {
    one != other && UniCase::new(one) == UniCase::new(other)
}

/// Checks a whole JSON object, and returns a map of the members that are needed, with the length of its longest text.
pub fn read_object<'a>(
    json: &'a str,
    selection: &dyn Selection,
) -> Result<(Value<'a>, usize), ArgumentError> {
    if !json.trim_ascii_start().starts_with('{') {
        return Err(ArgumentError::NotAnObject);
    }
    let mut state = State::new(selection);
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let read =
        Reader { state: &mut state, is_needed: true, is_top_level: true }.deserialize(&mut deserializer);
    let object = read.ok().flatten().filter(|_| deserializer.end().is_ok());
    object
        .map(|object| (object, state.longest_text))
        .ok_or_else(|| state.error.unwrap_or(ArgumentError::Unreadable))
}

/// A value that has been parsed already, as a claim has.
pub fn convert(value: &serde_json::Value) -> Value<'_> {
    use serde_json::Value::{Array, Bool, Null, Number, Object, String};

    match value {
        Null => Box::new(CelNull),
        Bool(flag) => Box::new(CelBool::from(*flag)),
        Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => Box::new(CelInt::from(signed)),
            (_, Some(unsigned)) => Box::new(CelUInt::from(unsigned)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        String(string) => text(string.as_str()),
        Array(items) => Box::new(CelList::from(Vec::from_iter(items.iter().map(convert)))),
        Object(members) => map(members.iter().map(|(name, value)| (name.as_str(), convert(value)))),
    }
}

pub fn text<'a>(text: impl Into<Cow<'a, str>>) -> Value<'a> {
    Box::new(CelString::from(text.into()))
}

pub fn map<'a>(members: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Value<'a> {
    let members = members.into_iter().map(|(name, value)| (CelMapKey::from(name), value));
    Box::new(CelMap::from(HashMap::from_iter(members)))
}

struct State<'s> {
    selection: &'s dyn Selection,
    values: usize,
    text_bytes: usize,
    longest_text: usize,
    /// Serde's errors are only text, so the reason for one of these is kept here.
    error: Option<ArgumentError>,
}

impl<'s> State<'s> {
    fn new(selection: &'s dyn Selection) -> Self {
        Self { selection, values: 0, text_bytes: 0, longest_text: 0, error: None }
    }

    fn fail<E: de::Error>(&mut self, error: ArgumentError) -> E {
        E::custom(self.error.insert(error))
    }

    /// Counts one more value, which holds so much text.
    fn count<E: de::Error>(&mut self, text_bytes: usize) -> Result<(), E> {
        self.values += 1;
        self.text_bytes += text_bytes;
        self.longest_text = self.longest_text.max(text_bytes);
        if self.values > MAX_VALUES || self.text_bytes > MAX_TEXT_BYTES {
            return Err(self.fail(ArgumentError::TooLarge));
        }
        Ok(())
    }
}

/// A member's name, which is copied only if it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// Checks one value, and builds it if it is needed.
struct Reader<'r, 's> {
    state: &'r mut State<'s>,
    is_needed: bool,
    is_top_level: bool,
}

impl<'s> Reader<'_, 's> {
    fn inner(&mut self, is_needed: bool) -> Reader<'_, 's> {
        Reader { state: self.state, is_needed, is_top_level: false }
    }

    fn build<'a, E: de::Error>(
        self,
        text_bytes: usize,
        make: impl FnOnce() -> Value<'a>,
    ) -> Result<Option<Value<'a>>, E> {
        self.is_needed.then(|| self.state.count(text_bytes).map(|()| make())).transpose()
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
    type Value = Option<Value<'de>>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_, '_> {
    type Value = Option<Value<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        self.build(0, || Box::new(CelNull))
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
        self.build(0, || Box::new(CelBool::from(flag)))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        self.build(0, || Box::new(CelInt::from(number)))
    }

    /// CEL does no arithmetic between an `int` and a `uint`, and its plain literals are `int`s.
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        match i64::try_from(number) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => self.build(0, || Box::new(CelUInt::from(number))),
        }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        self.build(0, || Box::new(CelDouble::from(number)))
    }

    fn visit_borrowed_str<E: de::Error>(self, string: &'de str) -> Result<Self::Value, E> {
        self.build(string.len(), || text(string))
    }

    fn visit_str<E: de::Error>(self, string: &str) -> Result<Self::Value, E> {
        self.build(string.len(), || text(string.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self.inner(self.is_needed))? {
            list.extend(item);
        }
        self.build(0, || Box::new(CelList::from(list)))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut names = foldhash::HashSet::default();
        let mut built = HashMap::new();
        while let Some(Name(name)) = members.next_key()? {
            if !names.insert(UniCase::new(name.clone())) {
                return Err(self.state.fail(ArgumentError::Repeated(name.into())));
            }
            if names.len() > MAX_MEMBERS {
                return Err(self.state.fail(ArgumentError::TooManyMembers));
            }
            if self.is_needed && self.state.selection.is_in_other_case(&name, self.is_top_level) {
                return Err(self.state.fail(ArgumentError::OtherCase(name.into())));
            }
            let is_needed =
                if self.is_top_level { self.state.selection.needs(&name) } else { self.is_needed };
            if let Some(value) = members.next_value_seed(self.inner(is_needed))? {
                self.state.text_bytes += name.len();
                built.insert(CelMapKey::String(name.into()), value);
            }
        }
        self.build(0, || Box::new(CelMap::from(built)))
    }
}
