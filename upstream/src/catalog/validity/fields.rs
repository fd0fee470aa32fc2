//! The members that MCP defines for each kind of entry, apart from a tool's schemas.

use std::sync::LazyLock;

use portico_protocol::{Json, ListKind, Object};
use regex::Regex;
use serde_json::Value;

use super::Repairs;

/// A member's key, the type of its value, and what happens if it is absent or invalid.
struct Field(&'static str, FieldType, Requirement);

enum FieldType {
    Text,
    Flag,
    AnyObject,
    OneOf(&'static [&'static str]),
    ByteCount,
    Priority,
    Timestamp,
    List(&'static FieldType),
    Record(&'static [Field]),
}

#[derive(PartialEq)]
enum Requirement {
    /// The holder is invalid without the member.
    Required,
    /// The member may be absent, but an invalid one cannot be left out, since its holder would then mean something
    /// else.
    Essential,
    /// An invalid member is left out, because it only describes or because its default is the cautious reading.
    Optional,
}

use self::{FieldType::*, Requirement::*};

const NAME: Field = Field("name", Text, Required);
const TITLE: Field = Field("title", Text, Optional);
const DESCRIPTION: Field = Field("description", Text, Optional);
const MIME_TYPE: Field = Field("mimeType", Text, Optional);

const ICON: &[Field] = &[
    Field("src", Text, Required),
    MIME_TYPE,
    Field("sizes", List(&Text), Optional),
    Field("theme", OneOf(&["light", "dark"]), Optional),
];
const HINTS: &[Field] = &[
    TITLE,
    Field("readOnlyHint", Flag, Optional),
    Field("destructiveHint", Flag, Optional),
    Field("idempotentHint", Flag, Optional),
    Field("openWorldHint", Flag, Optional),
];
const ANNOTATIONS: &[Field] = &[
    Field("audience", List(&OneOf(&["user", "assistant"])), Optional),
    Field("priority", Priority, Optional),
    Field("lastModified", Timestamp, Optional),
];
const ARGUMENT: &[Field] = &[NAME, TITLE, DESCRIPTION, Field("required", Flag, Optional)];

const EVERY_ENTRY: &[Field] = &[
    NAME,
    TITLE,
    DESCRIPTION,
    Field("icons", List(&Record(ICON)), Optional),
    Field("_meta", AnyObject, Optional),
];
const TOOL: &[Field] = &[Field("annotations", Record(HINTS), Optional)];
const PROMPT: &[Field] = &[Field("arguments", List(&Record(ARGUMENT)), Essential)];
const RESOURCE: &[Field] = &[
    Field("uri", Text, Required),
    MIME_TYPE,
    Field("size", ByteCount, Optional),
    Field("annotations", Record(ANNOTATIONS), Optional),
];
const TEMPLATE: &[Field] =
    &[Field("uriTemplate", Text, Required), MIME_TYPE, Field("annotations", Record(ANNOTATIONS), Optional)];

/// Gives each member of an entry the type that MCP defines for it.
pub fn repair_fields(kind: ListKind, entry: &mut Object, repairs: &mut Repairs) -> Result<(), String> {
    if entry.get("name").and_then(|name| Text.convert(name, repairs)).is_none()
        && let Some(uri) = entry.get(kind.key()).cloned()
    {
        repairs.add("it has no `name`, so its URI stands in");
        entry.set("name", uri);
    }
    let own = match kind {
        ListKind::Tools => TOOL,
        ListKind::Prompts => PROMPT,
        ListKind::Resources => RESOURCE,
        ListKind::Templates => TEMPLATE,
    };
    EVERY_ENTRY.iter().chain(own).try_for_each(|field| field.repair(entry, repairs))
}

impl Field {
    fn repair(&self, holder: &mut Object, repairs: &mut Repairs) -> Result<(), String> {
        let Self(key, expected, requirement) = self;
        let Some(given) = holder.get(key) else {
            return if *requirement == Required { Err(format!("it has no `{key}`")) } else { Ok(()) };
        };
        let repairs_before = repairs.count;
        match expected.convert(given, repairs) {
            Some(value) => {
                if value != *given && repairs.count == repairs_before {
                    repairs.add(format_args!("`{key}` is converted to its proper type"));
                }
                // Setting the member also removes any repeats of its key, which typed parsers refuse.
                holder.set(key, value);
            }
            None if *requirement == Optional || *requirement == Essential && is_null_or_empty(given) => {
                repairs.add(format_args!("an invalid `{key}` is left out"));
                holder.take(key);
            }
            None => return Err(format!("its `{key}` is invalid")),
        }
        Ok(())
    }
}

/// Whether a value is `null` or empty. PHP and Lua write an empty object and an empty array alike.
pub fn is_null_or_empty(value: &Json) -> bool {
    *value == Json::NULL
        || value.count() == Some(0)
        || value.object().is_some_and(|members| members.is_empty())
}

impl FieldType {
    /// Returns the value if it has this type, or else converts it if its meaning is plain.
    fn convert(&self, value: &Json, repairs: &mut Repairs) -> Option<Json> {
        let unchanged_if = |is_valid: bool| is_valid.then(|| value.clone());
        // Numbers and booleans often come in quotes.
        let unquoted = value.text().trim_matches('"');
        match self {
            Text if value.text().starts_with('"') => Some(value.clone()),
            Text => value.read::<f64>().map(|_| value.text().into()),
            Flag => match &*unquoted.to_ascii_lowercase() {
                "true" | "1" => Some(true.into()),
                "false" | "0" => Some(false.into()),
                _ => None,
            },
            AnyObject => unchanged_if(value.is_object()),
            OneOf(words) => unchanged_if(words.contains(&&*value.string()?)),
            ByteCount => {
                let whole = unquoted.strip_suffix(".0").unwrap_or(unquoted);
                whole.parse::<u64>().ok().map(Json::from)
            }
            Priority => Json::parse(unquoted)
                .filter(|number| number.read().is_some_and(|priority: f64| (0.0..=1.0).contains(&priority))),
            Timestamp => unchanged_if(is_timestamp(&value.string()?)),
            List(item) => {
                let given = value.items().unwrap_or_else(|| vec![value.clone()]);
                let items: Vec<_> =
                    given.iter().map(|one| item.convert(one, repairs)).collect::<Option<_>>()?;
                unchanged_if(items == given && value.text().starts_with('['))
                    .or_else(|| Some(Json::array(items)))
            }
            Record(fields) => {
                let given = value.object()?;
                let mut record = given.clone();
                fields.iter().try_for_each(|field| field.repair(&mut record, repairs)).ok()?;
                unchanged_if(record == given).or_else(|| Some(record.into()))
            }
        }
    }
}

/// The TypeScript SDK takes only this form of RFC 3339, and no time without a zone.
fn is_timestamp(text: &str) -> bool {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let minutes = r"(?:[01]\d|2[0-3]):[0-5]\d";
        Regex::new(&format!(r"(?-u)^(\d{{4}})-(\d\d)-(\d\d)T{minutes}:[0-5]\d(?:\.\d+)?(?:Z|[+-]{minutes})$"))
            .expect("the pattern is valid")
    });
    let Some(date) = FORM.captures(text) else { return false };
    let [year, month, day] = date.extract().1.map(|digits| digits.parse::<u32>().unwrap_or_default());
    let days = match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    };
    (1..=days).contains(&day)
}

/// What the gateway can declare for an extension that an upstream declared with these settings.
pub fn extension_settings(declared: Json) -> Option<Json> {
    /// The modern era allows neither `null` nor fractions in a capability.
    fn is_allowed(value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::Number(number) => !number.is_f64(),
            Value::Array(items) => items.iter().all(is_allowed),
            Value::Object(members) => members.values().all(is_allowed),
            Value::Bool(_) | Value::String(_) => true,
        }
    }
    if matches!(declared.text(), "null" | "false") {
        return None;
    }
    let settings = super::readable(&declared, &mut Repairs::default()).ok().filter(Json::is_object);
    let allowed = settings.filter(|settings| settings.read().is_some_and(|value| is_allowed(&value)));
    Some(allowed.unwrap_or(Json::EMPTY))
}
