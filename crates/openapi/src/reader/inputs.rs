//! An object's schema while its properties are collected.

use serde_json::Value;

use crate::schema::Schema;

#[derive(Default)]
pub struct Inputs {
    properties: Schema,
    required: Vec<String>,
}

impl Inputs {
    pub fn add(&mut self, name: &str, mut schema: Schema, description: Option<&str>, is_required: bool) {
        if let Some(description) = description.filter(|text| !text.is_empty()) {
            schema.insert("description".into(), description.into());
        }
        self.properties.insert(name.into(), schema.into());
        self.required.extend(is_required.then(|| name.into()));
    }

    pub fn append(&mut self, mut other: Self) {
        self.properties.append(&mut other.properties);
        self.required.append(&mut other.required);
    }

    /// Makes the required properties optional, and returns their names.
    pub fn take_required(&mut self) -> Vec<String> {
        std::mem::take(&mut self.required)
    }

    pub fn into_schema(self, is_open: bool) -> Schema {
        let mut schema = Schema::new();
        schema.insert("type".into(), "object".into());
        schema.insert("properties".into(), self.properties.into());
        if !self.required.is_empty() {
            schema.insert("required".into(), self.required.into());
        }
        if !is_open {
            schema.insert("additionalProperties".into(), Value::Bool(false));
        }
        schema
    }
}
