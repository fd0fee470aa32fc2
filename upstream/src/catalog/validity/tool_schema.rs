//! A tool's `inputSchema` and `outputSchema`.
//!
//! Clients check the top level of both, and compile an `outputSchema` in order to check results by it.

use portico_protocol::{Json, Object, printable, translate};

use super::{
    Repairs,
    compilable::{self, Identifiers, TYPES},
    fields::is_null_or_empty,
    json_limits::with_finite_numbers,
};

/// A tool's schemas where the legacy era, which allows less, needs them in another form.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct LegacySchemas {
    input: Option<Json>,
    output: Option<Json>,
}

impl LegacySchemas {
    /// Puts the legacy forms in place of the schemas that a definition has.
    pub fn apply(&self, tool: &mut Object) {
        for (key, schema) in [("inputSchema", &self.input), ("outputSchema", &self.output)] {
            if let Some(schema) = schema.as_ref().filter(|_| tool.get(key).is_some()) {
                tool.set(key, schema.clone());
            }
        }
    }
}

/// Makes both schemas valid in the modern era. An unusable `outputSchema` is left out, since a tool works without
/// one.
pub fn repair_schemas(
    tool: &mut Object,
    repairs: &mut Repairs,
) -> Result<(LegacySchemas, Identifiers), String> {
    let input =
        input_schema(tool.get("inputSchema"), repairs).map_err(|why| format!("its inputSchema {why}"))?;
    let legacy_input = for_legacy(&input, repairs);
    tool.set("inputSchema", input);
    let (legacy_output, identifiers) = repair_output_schema(tool, repairs).unwrap_or_else(|why| {
        repairs.add(format_args!("`outputSchema` is left out, because it {why}"));
        tool.take("outputSchema");
        Default::default()
    });
    Ok((LegacySchemas { input: legacy_input, output: legacy_output }, identifiers))
}

fn input_schema(given: Option<&Json>, repairs: &mut Repairs) -> Result<Json, String> {
    let stands_for_any =
        |schema: &Json| !schema.is_object() && (is_null_or_empty(schema) || *schema == Json::TRUE);
    let given = given.filter(|schema| !stands_for_any(schema)).cloned().unwrap_or(Json::EMPTY);
    let schema = repair_top_level(&given, repairs)?;
    if translate::is_object_schema(&schema) {
        return Ok(schema);
    }
    let keywords = schema.object().unwrap_or_default();
    // Arguments are always an object, so it changes nothing to rule out other types.
    let allows_objects = keywords.get("type").is_none_or(|types| {
        *types == Json::NULL || types.items().is_some_and(|types| types.contains(&"object".into()))
    });
    if !allows_objects {
        return Err("is not of type object".into());
    }
    // To leave the type out is too common, and too harmless, to be worth a warning.
    if keywords.get("type").is_some() {
        repairs.add("`inputSchema` is given the type object");
    }
    Ok(keywords.with("type", "object").into())
}

/// Repairs a tool's `outputSchema`, and returns its legacy form, if that differs, with its `$id`s.
fn repair_output_schema(
    tool: &mut Object,
    repairs: &mut Repairs,
) -> Result<(Option<Json>, Identifiers), String> {
    let Some(given) = tool.get("outputSchema") else { return Ok(Default::default()) };
    let modern = repair_top_level(given, repairs)?;
    let identifiers = compilable::check(&modern)?;
    tool.set("outputSchema", modern.clone());
    if translate::is_object_schema(&modern) {
        return Ok((for_legacy(&modern, repairs), identifiers));
    }
    let wrapped = with_finite_numbers(&translate::wrap_output_schema(&modern));
    compilable::check(&wrapped)?;
    Ok((Some(wrapped), identifiers))
}

/// Repairs the keywords that MCP itself gives a type.
fn repair_top_level(schema: &Json, repairs: &mut Repairs) -> Result<Json, String> {
    let given = schema.object().ok_or("is not an object")?;
    let mut keywords = given.clone();
    for key in ["$schema", "properties", "required"] {
        let Some(value) = given.get(key) else { continue };
        let repaired = match key {
            "$schema" => value.string().map(|_| value.clone()),
            "properties" => properties(value)?,
            _ => required(value)?,
        };
        if repaired.as_ref() != Some(value) {
            repairs.add(format_args!("a schema's invalid `{key}` is repaired"));
        }
        match repaired {
            Some(value) => keywords.set(key, value),
            None => drop(keywords.take(key)),
        }
    }
    Ok(if keywords == given { schema.clone() } else { keywords.into() })
}

fn properties(value: &Json) -> Result<Option<Json>, String> {
    let Some(given) = value.object() else {
        let error = "has `properties` that are not an object";
        return if is_null_or_empty(value) { Ok(None) } else { Err(error.into()) };
    };
    let mut properties = given.clone();
    for (name, schema) in properties.iter_mut() {
        if schema.is_object() || matches!(schema.text(), "true" | "false") {
            continue;
        }
        *schema = match schema.string() {
            Some(word) if TYPES.contains(&&*word) => Object::new().with("type", &*word).into(),
            _ if is_null_or_empty(schema) => Json::EMPTY,
            _ => return Err(format!("has no schema for the property `{}`", printable(name, 64))),
        };
    }
    Ok(Some(if properties == given { value.clone() } else { properties.into() }))
}

fn required(value: &Json) -> Result<Option<Json>, String> {
    if value.read::<Vec<String>>().is_some() {
        Ok(Some(value.clone()))
    } else if value.string().is_some() {
        Ok(Some(Json::array([value.clone()])))
    } else if is_null_or_empty(value) || value.read::<bool>().is_some() {
        // In early drafts of JSON Schema, a boolean here says whether the object itself is required.
        Ok(None)
    } else {
        Err("has a `required` that is not a list of names".into())
    }
}

/// The schema's legacy form, if that differs. The legacy era allows only an object as a property's schema, and its
/// TypeScript SDK allows only finite numbers there.
fn for_legacy(schema: &Json, repairs: &mut Repairs) -> Option<Json> {
    let keywords = schema.object()?;
    let given = keywords.object("properties")?;
    let mut properties = given.clone();
    for (_, property) in properties.iter_mut() {
        *property = match property.text() {
            "true" => Json::EMPTY,
            "false" => Json::literal(r#"{"not":{}}"#),
            _ => with_finite_numbers(property),
        };
    }
    (properties != given).then(|| {
        repairs.add("a property's schema is rewritten for clients before 2026-07-28");
        keywords.with("properties", properties).into()
    })
}
