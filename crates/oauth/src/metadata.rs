//! Where resources (RFC 9728) and issuers (RFC 8414, OpenID Connect) describe themselves.

use portico_protocol::printable;
use serde_json::Value;
use url::Url;

use crate::Web;

/// A metadata document. A member of the wrong type counts as absent.
#[derive(Clone, Debug)]
pub struct Metadata(pub Value);

impl Metadata {
    /// A member that is a string.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0[name].as_str()
    }

    /// A member that is an `http` or `https` URL.
    pub fn url(&self, name: &str) -> Option<Url> {
        Url::parse(self.text(name)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    /// The strings of a member that is a list.
    pub fn list(&self, name: &str) -> Option<Vec<&str>> {
        Some(self.0[name].as_array()?.iter().filter_map(Value::as_str).collect())
    }

    /// Whether a member is a list that holds this string.
    pub fn lists(&self, name: &str, value: &str) -> bool {
        self.list(name).is_some_and(|values| values.contains(&value))
    }

    /// Whether a member is `true`.
    pub fn flag(&self, name: &str) -> bool {
        self.0[name] == true
    }
}

fn places(base: &Url, paths: impl IntoIterator<Item = String>) -> Vec<Url> {
    let mut places = Vec::new();
    for path in paths {
        let mut place = base.clone();
        place.set_path(&path);
        place.set_query(None);
        place.set_fragment(None);
        if !places.contains(&place) {
            places.push(place);
        }
    }
    places
}

/// Where an issuer's metadata may be, in the order in which to look.
pub fn issuer_places(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    places(issuer, paths)
}

/// Where a resource's metadata may be if its challenge does not say, in the order in which to look.
pub fn resource_places(resource: &Url) -> Vec<Url> {
    let paths = [resource.path().trim_end_matches('/'), ""];
    places(resource, paths.map(|path| format!("/.well-known/oauth-protected-resource{path}")))
}

/// Why an issuer's metadata could not be had. It is safe to show.
#[derive(Debug, thiserror::Error)]
pub enum IssuerError {
    /// There is none in any of the places.
    #[error("{0}")]
    Absent(String),
    /// It has another issuer's name.
    #[error("the issuer's metadata calls it \"{}\", not {}", printable(found, 300), printable(expected, 300))]
    Misnamed {
        /// The name in the document.
        found: String,
        /// The name under which it was looked up.
        expected: String,
    },
    /// It cannot be read, or lacks something.
    #[error("{0}")]
    Unusable(String),
}

impl Web {
    /// What `take` makes of the first document that names exactly this issuer and that it accepts.
    pub async fn issuer<T>(
        &self,
        issuer: &str,
        take: impl Fn(Metadata) -> Result<T, String>,
    ) -> Result<T, String> {
        self.issuer_named(issuer, |name| name == issuer, take).await.map_err(|error| error.to_string())
    }

    /// The same, where `is_right` judges the name that a document gives its issuer.
    pub async fn issuer_named<T>(
        &self,
        issuer: &str,
        is_right: impl Fn(&str) -> bool,
        take: impl Fn(Metadata) -> Result<T, String>,
    ) -> Result<T, IssuerError> {
        let url = Url::parse(issuer).map_err(|error| {
            IssuerError::Unusable(format!("the issuer {} is not a URL: {error}", printable(issuer, 300)))
        })?;
        // What is wrong with a document says more than that another is missing.
        let (mut failure, mut absence) = (None, None);
        for place in issuer_places(&url) {
            match self.document(&place).await.map(|(document, _)| Metadata(document)) {
                Ok(metadata) => match metadata.text("issuer") {
                    Some(name) if is_right(name) => match take(metadata) {
                        Ok(taken) => return Ok(taken),
                        Err(lack) => failure = Some(IssuerError::Unusable(lack)),
                    },
                    Some(name) => {
                        failure = Some(IssuerError::Misnamed { found: name.into(), expected: issuer.into() });
                    }
                    None => drop(
                        absence.get_or_insert(format!("{} names no issuer", printable(place.as_str(), 500))),
                    ),
                },
                Err(error) if error.is_absence() => drop(absence.get_or_insert(error.to_string())),
                Err(error) => {
                    failure.get_or_insert(IssuerError::Unusable(error.to_string()));
                    // A host that does not answer would only be waited for again.
                    if error.status.is_none() {
                        break;
                    }
                }
            }
        }
        Err(failure.unwrap_or(IssuerError::Absent(absence.unwrap_or_default())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(places: fn(&Url) -> Vec<Url>, url: &str) -> Vec<String> {
        places(&url.parse().unwrap()).into_iter().map(String::from).collect()
    }

    #[test]
    fn an_issuer_with_a_path_has_three_places_and_one_without_has_two() {
        assert_eq!(
            listed(issuer_places, "https://h/a/b/"),
            [
                "https://h/.well-known/oauth-authorization-server/a/b",
                "https://h/.well-known/openid-configuration/a/b",
                "https://h/a/b/.well-known/openid-configuration",
            ]
        );
        assert_eq!(
            listed(issuer_places, "https://h"),
            [
                "https://h/.well-known/oauth-authorization-server",
                "https://h/.well-known/openid-configuration"
            ]
        );
        assert!(listed(issuer_places, "https://h//other/x").iter().all(|url| url.starts_with("https://h/")));
    }

    #[test]
    fn a_resource_is_looked_up_with_its_path_and_then_without() {
        let root = "https://h/.well-known/oauth-protected-resource";
        assert_eq!(listed(resource_places, "https://h/a/mcp?key=1"), [&format!("{root}/a/mcp"), root]);
        assert_eq!(listed(resource_places, "https://h/"), [root]);
    }
}
