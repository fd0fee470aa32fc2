//! What a schema says about the top level of a value, gathered through its references and combinations.

use std::{collections::HashSet, ptr};

use indexmap::IndexMap;

use crate::{
    document::{Document, Node},
    types::Types,
};

#[derive(Default)]
pub struct Outline<'a> {
    pub types: Types,
    /// Each property has a schema from every part that names it.
    pub properties: IndexMap<&'a str, Vec<&'a Node<'a>>>,
    /// What every alternative requires.
    pub required: HashSet<&'a str>,
    pub items: Vec<&'a Node<'a>>,
    pub has_alternatives: bool,
    pub is_binary: bool,
    has_additional_properties: bool,
}

impl<'a> Outline<'a> {
    pub fn of(document: &Document<'a>, schemas: &[&'a Node<'a>]) -> Result<Self, String> {
        let mut outline = Self::default();
        let mut seen = HashSet::new();
        let mut pending: Vec<_> = schemas.iter().rev().map(|schema| (*schema, false)).collect();
        while let Some((schema, is_alternative)) = pending.pop() {
            document.charge(0)?;
            if !seen.insert(ptr::from_ref(schema)) {
                continue;
            }
            outline.add(document, schema, is_alternative)?;
            for keyword in ["oneOf", "anyOf", "allOf"] {
                for part in schema.items_of(keyword).iter().rev() {
                    document.charge(0)?;
                    pending.push((part, is_alternative || keyword != "allOf"));
                }
            }
            if let Some(reference) = schema.text_of("$ref") {
                pending.push((document.target(reference)?, is_alternative));
            }
        }
        Ok(outline)
    }

    /// Whether an object may have members that are not among its properties. JSON Schema allows that by default,
    /// but an author who lists properties and says no more seldom means it.
    pub fn is_open(&self) -> bool {
        self.has_additional_properties || self.properties.is_empty()
    }

    fn add(
        &mut self,
        document: &Document<'a>,
        schema: &'a Node<'a>,
        is_alternative: bool,
    ) -> Result<(), String> {
        for name in schema.get("type").into_iter().chain(schema.items_of("type")) {
            document.charge(0)?;
            self.types |= Types::named(name.text().unwrap_or_default());
        }
        for (name, property) in schema.members_of("properties") {
            document.charge(name.len())?;
            self.properties.entry(name).or_default().push(property);
            self.types |= Types::OBJECT;
        }
        if let Some(items) = schema.get("items") {
            self.items.push(items);
            self.types |= Types::ARRAY;
        }
        if !is_alternative {
            for name in schema.items_of("required") {
                document.charge(name.source().len())?;
                self.required.extend(name.text());
            }
        }
        self.has_alternatives |= is_alternative;
        self.is_binary |= is_binary(schema);
        self.has_additional_properties |=
            ["additionalProperties", "patternProperties", "unevaluatedProperties"]
                .into_iter()
                .any(|keyword| schema.get(keyword).is_some_and(|value| value.boolean() != Some(false)));
        Ok(())
    }
}

/// Each version of OpenAPI has its own way to describe a file.
fn is_binary(schema: &Node<'_>) -> bool {
    schema.text_of("type") == Some("file")
        || schema.text_of("format") == Some("binary")
        || schema.get("contentMediaType").is_some() && schema.get("contentEncoding").is_none()
}
