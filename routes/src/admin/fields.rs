//! A form whose fields are not known in advance, or come in rows.

/// The extractor, which dereferences to the list.
pub type Fields = axum::Form<FieldList>;

#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct FieldList(pub Vec<(String, String)>);

impl FieldList {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The first value of a field, or an empty text if there is none.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }
}
