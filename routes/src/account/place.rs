//! The page that a person is on, to which they come back after a form or a sign-in elsewhere.

use serde::{Deserialize, Serialize};

use crate::admin::words::escaped;

/// One of the pages. It is never a URL from the request, so nothing can lead a person to another site by it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[default]
    Overview,
    /// The page of one upstream, with the tag of the caller for whom the link to it was made.
    Link { upstream: String, tag: Option<String> },
    /// The step in the gateway's own sign-in, with the id of the request that waits for it.
    Step(String),
}

impl Place {
    /// The page's path and query. `notice` is a signed message for it to show.
    pub fn url(&self, base: &str, notice: Option<&str>) -> String {
        let (path, parameter) = match self {
            Self::Overview => (String::new(), None),
            Self::Link { upstream, tag } => {
                (format!("/connect/{}", escaped(upstream)), tag.as_deref().map(|tag| ("for", tag)))
            }
            Self::Step(id) => ("/continue".into(), Some(("request", id.as_str()))),
        };
        let parameters = parameter.into_iter().chain(notice.map(|notice| ("notice", notice)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        format!("{base}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}
