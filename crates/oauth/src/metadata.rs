//! Where resources (RFC 9728) and issuers (RFC 8414, OpenID Connect) describe themselves.

use portico_protocol::printable;
use serde_json::Value;
use url::Url;

use crate::fetch::{FetchError, fetch_document};

/// A metadata document. A member of the wrong type counts as absent.
#[derive(Clone, Debug)]
pub struct Metadata(pub Value);

impl Metadata {
    /// Fetches the document at this URL.
    pub async fn fetch(url: &Url) -> Result<Self, FetchError> {
        Ok(Self(fetch_document(url).await?.0))
    }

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

    /// Finds an issuer's metadata: the first document whose `issuer` passes `is_right_name`, and from which
    /// `extract` gets what it needs.
    pub async fn of_issuer<T>(
        issuer: &str,
        is_right_name: impl Fn(&str) -> bool,
        extract: impl Fn(Self) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        let url = Url::parse(issuer)
            .map_err(|error| format!("the issuer {} is not a URL: {error}", printable(issuer, 300)))?;
        // What is wrong with one document is reported before the absence of another, since it says more.
        let mut failure = None;
        let mut absences = Vec::new();
        for url in issuer_metadata_urls(&url) {
            match Self::fetch(&url).await {
                Ok(metadata) => match metadata.text("issuer") {
                    Some(name) if is_right_name(name) => match extract(metadata) {
                        Ok(extracted) => return Ok(extracted),
                        Err(error) => failure = Some(error),
                    },
                    Some(name) => {
                        failure = Some(IssuerError::Misnamed { found: name.into(), expected: issuer.into() });
                    }
                    None => absences.push(format!("{} names no issuer", printable(url.as_str(), 500)).into()),
                },
                Err(error) if error.is_absence() => absences.push(error.into()),
                Err(error) => {
                    // A host that does not answer would only be waited for again.
                    let has_answered = error.status.is_some();
                    failure.get_or_insert(error.into());
                    if !has_answered {
                        break;
                    }
                }
            }
        }
        Err(failure.unwrap_or_else(|| IssuerError::NoMetadata(Box::new(absences.swap_remove(0)))))
    }
}

fn with_paths(base: &Url, paths: &[String]) -> Vec<Url> {
    let mut url = base.clone();
    url.set_query(None);
    url.set_fragment(None);
    let mut urls = vec![url; paths.len()];
    urls.iter_mut().zip(paths).for_each(|(url, path)| url.set_path(path));
    urls.dedup();
    urls
}

/// Where an issuer's metadata may be, in the order in which to look.
fn issuer_metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    with_paths(issuer, &paths)
}

/// Where a resource's metadata may be if its challenge does not say, in the order in which to look.
pub fn resource_metadata_urls(resource: &Url) -> Vec<Url> {
    let paths = [resource.path().trim_end_matches('/'), ""];
    with_paths(resource, &paths.map(|path| format!("/.well-known/oauth-protected-resource{path}")))
}

/// Why an issuer cannot be used. It is safe to show.
#[derive(Clone, Debug, thiserror::Error)]
pub enum IssuerError {
    /// A request to the issuer failed.
    #[error(transparent)]
    Fetch(#[from] FetchError),
    /// None of the usual URLs has metadata. This holds what was found at the first.
    #[error(transparent)]
    NoMetadata(Box<Self>),
    /// The metadata has another issuer's name.
    #[error("the issuer's metadata calls it \"{}\", not {}", printable(found, 300), printable(expected, 300))]
    Misnamed {
        /// The name in the document.
        found: String,
        /// The name under which it was looked up.
        expected: String,
    },
    /// The issuer's answer is wrong, or lacks something.
    #[error("{0}")]
    Unusable(String),
}

impl From<String> for IssuerError {
    fn from(reason: String) -> Self {
        Self::Unusable(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(urls: fn(&Url) -> Vec<Url>, url: &str) -> Vec<String> {
        urls(&url.parse().unwrap()).into_iter().map(String::from).collect()
    }

    #[test]
    fn an_issuer_with_a_path_has_three_urls_and_one_without_has_two() {
        assert_eq!(
            listed(issuer_metadata_urls, "https://h/a/b/"),
            [
                "https://h/.well-known/oauth-authorization-server/a/b",
                "https://h/.well-known/openid-configuration/a/b",
                "https://h/a/b/.well-known/openid-configuration",
            ]
        );
        assert_eq!(
            listed(issuer_metadata_urls, "https://h"),
            [
                "https://h/.well-known/oauth-authorization-server",
                "https://h/.well-known/openid-configuration"
            ]
        );
        assert!(
            listed(issuer_metadata_urls, "https://h//other/x")
                .iter()
                .all(|url| url.starts_with("https://h/"))
        );
    }

    #[test]
    fn a_resource_is_looked_up_with_its_path_and_then_without() {
        let root = "https://h/.well-known/oauth-protected-resource";
        assert_eq!(listed(resource_metadata_urls, "https://h/a/mcp?key=1"), [&format!("{root}/a/mcp"), root]);
        assert_eq!(listed(resource_metadata_urls, "https://h/"), [root]);
    }
}
