//! A tool as the REST API knows it: a route, a name, and the parameters that it declares.

use std::fmt;

use portico_protocol::{Json, Object};

/// An upstream's route in canonical form, so that two routes are equal exactly when their URLs are.
#[derive(Clone, PartialEq, Eq)]
pub struct Route(String);

impl Route {
    pub fn parse(text: &str) -> Option<Self> {
        let path = text.trim_matches('/');
        let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
        let climbs = path.split('/').any(|segment| matches!(segment, "" | "." | ".."));
        (is_plain && !climbs).then(|| Self(format!("/{path}")))
    }

    /// Whether it could be a path on the relay of a shorter route.
    pub fn may_be_relayed(&self) -> bool {
        self.0.split('/').skip(2).any(|segment| segment == "http")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Tool {
    pub route: Route,
    /// The upstream's own name for the tool.
    pub name: String,
    definition: Object,
    schema: Object,
    properties: Object,
}

impl Tool {
    pub fn new(route: Route, name: String, definition: Object) -> Self {
        let schema = definition.object("inputSchema").unwrap_or_default();
        Self { route, name, definition, properties: schema.object("properties").unwrap_or_default(), schema }
    }

    pub fn declares(&self, parameter: &str) -> bool {
        self.properties.get(parameter).is_some()
    }

    pub fn requires(&self, parameter: &str) -> bool {
        self.required().iter().any(|name| name.string().as_deref() == Some(parameter))
    }

    fn required(&self) -> Vec<Json> {
        self.schema.get("required").and_then(Json::items).unwrap_or_default()
    }

    /// Every `<x>` for which it declares both `<x>_path` and `<x>_<partner>`.
    pub fn paired_with(&self, partner: &str) -> Vec<&str> {
        let stems = self.properties.iter().filter_map(|(name, _)| name.strip_suffix("_path"));
        stems.filter(|stem| self.declares(&format!("{stem}_{partner}"))).collect()
    }

    /// Its definition, with these parameters gone from the schema.
    pub fn without(&self, hidden: &[String]) -> Object {
        let mut properties = self.properties.clone();
        if hidden.iter().filter_map(|name| properties.take(name)).count() == 0 {
            return self.definition.clone();
        }
        let mut schema = self.schema.clone().with("properties", properties);
        let mut required = self.required();
        required.retain(|name| !hidden.iter().any(|hidden| name.string().as_deref() == Some(hidden)));
        if required.is_empty() {
            schema.take("required");
        } else {
            schema.set("required", Json::array(required));
        }
        self.definition.clone().with("inputSchema", schema)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name, self.route)
    }
}
