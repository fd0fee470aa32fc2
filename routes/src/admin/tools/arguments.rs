//! A form from a tool's schema, and the tool's arguments from that form.

use portico_protocol::{Json, Object};

use crate::admin::{AdminError, Result, fields::FieldList};

/// How many `$ref`s and `anyOf`s are looked through.
const MAX_INDIRECTIONS: usize = 4;

pub struct Argument {
    pub name: String,
    pub description: String,
    pub is_required: bool,
    /// The value that the tool uses if the argument is left out. It may be empty.
    pub default: String,
    pub input: Input,
}

#[derive(Debug, PartialEq)]
pub enum Input {
    Text,
    /// A number, with the name of its type.
    Number(&'static str),
    /// Each value as JSON, with its label.
    Choice(Vec<(String, String)>),
    /// Anything else, which is typed as JSON, with the name of its type.
    Json(&'static str),
}

fn label(value: &Json) -> String {
    value.string().map_or_else(|| value.text().to_owned(), Into::into)
}

/// Follows references, and choices between one schema and null, to the schema that they stand for.
fn resolve(root: &Object, mut schema: Object) -> Object {
    for _ in 0..MAX_INDIRECTIONS {
        let referred = schema.string("$ref").and_then(|path| {
            path.strip_prefix("#/")?.split('/').try_fold(root.clone(), |within, key| within.object(key))
        });
        let only = ["anyOf", "oneOf", "allOf"].into_iter().find_map(|key| {
            let mut choices: Vec<_> = schema.get(key)?.items()?.iter().filter_map(Json::object).collect();
            choices.retain(|choice| choice.string("type").as_deref() != Some("null"));
            choices.pop().filter(|_| choices.is_empty())
        });
        let Some(inner) = referred.or(only) else { break };
        schema = inner;
    }
    schema
}

impl Input {
    fn of(schema: &Object) -> Self {
        let choice = |values: &[Json]| {
            Self::Choice(values.iter().map(|value| (value.text().into(), label(value))).collect())
        };
        if let Some(values) = schema.get("enum").and_then(Json::items) {
            return choice(&values);
        }
        let written = schema.get("type").map(|kind| kind.items().unwrap_or_else(|| vec![kind.clone()]));
        let types: Vec<_> = written.iter().flatten().map(label).filter(|kind| kind != "null").collect();
        match &*types.join(" ") {
            "string" => Self::Text,
            "integer" => Self::Number("integer"),
            "number" => Self::Number("number"),
            "boolean" => choice(&[true.into(), false.into()]),
            "array" => Self::Json("JSON array"),
            "object" => Self::Json("JSON object"),
            _ => Self::Json("JSON"),
        }
    }
}

impl Argument {
    pub fn all_of(tool: &Object) -> Vec<Self> {
        let root = tool.object("inputSchema").unwrap_or_default();
        let required: Vec<String> = root.get("required").and_then(Json::read).unwrap_or_default();
        let properties = root.object("properties").unwrap_or_default();
        let arguments = properties.iter().map(|(name, schema)| {
            let outer = schema.object().unwrap_or_default();
            let inner = resolve(&root, outer.clone());
            let member =
                |key| outer.get(key).or(inner.get(key)).filter(|value| **value != Json::NULL).map(label);
            Self {
                name: name.to_owned(),
                description: member("description").unwrap_or_default(),
                is_required: required.iter().any(|known| known == name),
                default: member("default").unwrap_or_default(),
                input: Input::of(&inner),
            }
        });
        arguments.collect()
    }

    /// The argument's value, or `None` if it is left out. Numbers keep the digits that were typed.
    fn read(&self, typed: &str) -> Result<Option<Json>> {
        let refuse = |error: &str| AdminError::invalid(format_args!("{} {error}", self.name));
        match (&self.input, typed.trim()) {
            (Input::Text, _) => Ok((self.is_required || !typed.is_empty()).then(|| typed.into())),
            (_, "") if self.is_required => Err(refuse("is required.")),
            (_, "") => Ok(None),
            (Input::Number(_), typed) => {
                let number = Json::parse(typed).filter(|_| typed.parse::<f64>().is_ok());
                number.map(Some).ok_or_else(|| refuse("must be a number, such as 12 or 0.5."))
            }
            (_, typed) => Json::check(typed).map(Some).map_err(|why| refuse(&format!("is not JSON: {why}"))),
        }
    }
}

/// The arguments in either of a tool's two forms: one field of JSON, or a field `arg.NAME` for each.
pub fn read(tool: &Object, fields: &FieldList) -> Result<Json> {
    if let Some(json) = fields.all("json").next() {
        let json = Json::check(json.trim())
            .map_err(|why| AdminError::invalid(format_args!("That is not JSON: {why}")))?;
        return Some(json)
            .filter(Json::is_object)
            .ok_or_else(|| AdminError::invalid("The arguments must be an object."));
    }
    let mut arguments = Object::new();
    for argument in Argument::all_of(tool) {
        if let Some(value) = argument.read(fields.get(&format!("arg.{}", argument.name)))? {
            arguments.push(&argument.name, value);
        }
    }
    Ok(arguments.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tool() -> Object {
        let schema = r##"{"inputSchema": {"required": ["text"], "$defs": {"Mode": {"enum": ["fast", 2]}}, "properties": {
            "text": {"type": "string"},
            "note": {"type": ["string", "null"]},
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": null},
            "mode": {"$ref": "#/$defs/Mode"},
            "round": {"$ref": "#/properties/round"}
        }}}"##;
        Json::literal(schema).object().unwrap()
    }

    fn sent(fields: &[(&str, &str)]) -> Result<String, String> {
        let fields = FieldList(fields.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        read(&tool(), &fields).map(|json| json.text().to_owned()).map_err(|error| error.text)
    }

    #[test]
    fn optional_and_referred_types_get_the_input_of_what_they_stand_for() {
        let inputs: Vec<_> = Argument::all_of(&tool()).into_iter().map(|argument| argument.input).collect();
        let modes = vec![(r#""fast""#.into(), "fast".into()), ("2".into(), "2".into())];
        assert_eq!(
            inputs,
            [Input::Text, Input::Text, Input::Number("integer"), Input::Choice(modes), Input::Json("JSON")]
        );
    }

    #[test]
    fn empty_optional_fields_are_left_out_and_the_rest_keep_their_spelling() {
        let fields = [("arg.text", "12"), ("arg.note", ""), ("arg.count", " 12345678901234567890123 ")];
        assert_eq!(sent(&fields).unwrap(), r#"{"text":"12","count":12345678901234567890123}"#);
        assert_eq!(sent(&[("arg.count", "true")]).unwrap_err(), "count must be a number, such as 12 or 0.5.");
        assert!(sent(&[("arg.round", "{")]).unwrap_err().starts_with("round is not JSON"));
        assert_eq!(sent(&[("json", "[]")]).unwrap_err(), "The arguments must be an object.");
    }
}
